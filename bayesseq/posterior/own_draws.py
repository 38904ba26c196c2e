"""A user's own model, or draws from one, of a quantity that each patient has."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesseq.cohort.sample import Sample
from bayesseq.posterior.regression import Regression
from bayesseq.support.convergence import Convergence, assess
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws

__all__ = ["as_posterior", "check_model", "checked", "refuse_missing"]

_PATIENTS_CHECKED = 200


def check_model(model: Any, kind: type[Regression[Any]], sample: Sample, has_priors: bool) -> None:
    """Refuse a model that cannot give these patients' risks or effects."""
    name, meaning = kind.QUANTITY, kind.MEANING
    if has_priors:
        raise InputError("Give model or priors, not both; build_model takes priors.")
    if name not in [variable.name for variable in getattr(model, "deterministics", [])]:
        raise InputError(
            f'model must be a PyMC model with pm.Deterministic("{name}", ...): for each patient, '
            f"{meaning}."
        )
    refuse_missing(sample)


def refuse_missing(sample: Sample) -> None:
    """Refuse patients whose values would have to be imputed."""
    if np.isnan(sample.values).any():
        raise InputError(
            'Your own model cannot be refitted to each imputation. Set missing="drop", or give '
            "from_draws its draws and the completed table that it used."
        )


def checked(draws: ArrayLike, regression: Regression[Any]) -> np.ndarray:
    """Draws as an array, (chain, draw, patient), with the patients in the cohort's order."""
    name, sample = regression.QUANTITY, regression.cohort
    if isinstance(draws, xr.Dataset | xr.DataTree):
        raise InputError(f'Give the draws of one variable, such as trace.posterior["{name}"].')
    if isinstance(draws, xr.DataArray) and draws.ndim == 3 and {"chain", "draw"} < set(draws.dims):
        draws = _in_order(draws.transpose("chain", "draw", ...), sample.labels)
    array = np.asarray(draws)
    if array.ndim != 3 or array.shape[2] != len(sample) or array[..., :1].size < 2:
        raise InputError(
            f"Draws of the {name} must have the shape (chain, draw, {len(sample)}), with a column "
            f"for each patient kept, in the table's order, not {array.shape}."
        )
    regression.check_draws(array)
    return array


def as_posterior(
    draws: np.ndarray, name: str, sample: Sample, sample_stats: xr.Dataset | xr.DataTree | None
) -> tuple[xr.Dataset, xr.Dataset, Convergence]:
    """The posterior and sampler statistics of outside draws, and their checks, with a warning."""
    variables = {name: (("patient",), draws.reshape(-1, len(sample)))}
    posterior = over_draws((draws.shape[0], draws.shape[1]), variables, {"patient": sample.rows})
    statistics = xr.Dataset({} if sample_stats is None else sample_stats.data_vars)
    checked = posterior.isel(patient=slice(None, None, -(-len(sample) // _PATIENTS_CHECKED)))
    diverging = statistics["diverging"].values if "diverging" in statistics else None
    convergence = assess(checked, diverging)
    convergence.warn()
    return posterior, statistics, convergence


def _in_order(draws: xr.DataArray, labels: pd.Index) -> xr.DataArray:
    """Follow the draws' own labels where they are the patients'."""
    index: pd.Index | None = draws.indexes.get(draws.dims[2])
    # Positions 0, 1, ... are what PyMC and Bambi give unlabelled patients.
    if index is None or not index.is_unique or index.equals(pd.RangeIndex(len(index))):
        return draws
    places = index.get_indexer(labels)
    return draws[:, :, places] if (places >= 0).all() else draws
