"""Arrays over draws as labelled datasets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.support.errors import InputError

__all__ = ["SAMPLE_DIMS", "check_draws", "coordinate", "over_draws"]

SAMPLE_DIMS = ("chain", "draw")


def over_draws(
    shape: tuple[int, int],
    variables: Mapping[str, tuple[tuple[str, ...], np.ndarray]],
    coords: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Label arrays whose first axis runs over all draws, chain by chain.

    `shape` is (chains, draws); `variables` maps names to (other dimensions, array).
    """
    return xr.Dataset(
        {
            name: (("chain", "draw", *dims), array.reshape(*shape, *array.shape[1:]))
            for name, (dims, array) in variables.items()
        },
        coords={"chain": np.arange(shape[0]), "draw": np.arange(shape[1]), **(coords or {})},
        attrs=attrs,
    )


def check_draws(result: xr.Dataset, shape: tuple[int, int], name: str) -> None:
    """Refuse a result whose chains and draws are not a fit's."""
    if tuple(map(result.sizes.get, SAMPLE_DIMS)) != shape:
        raise InputError(f"The {name} must come from this fit, with all of its chains and draws.")


def coordinate(index: pd.Index) -> np.ndarray:
    """Labels that netCDF can hold: numbers and dates as they are, and anything else as text."""
    labels = index.to_flat_index()
    plain = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM"
    return labels.to_numpy() if plain else np.array([str(label) for label in labels])
