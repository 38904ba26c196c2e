"""Checks on a user's own model of a trial, or draws from one."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesseq.arrays import Floats
from bayesseq.cohort import TrialData
from bayesseq.errors import InputError

__all__ = ["check_model", "checked_effects"]

_CONTRARY_Z = -3.0


def check_model(model: Any, data: TrialData, has_priors: bool) -> None:
    """Refuse a model that cannot give these patients' effects."""
    if has_priors:
        raise InputError("Give model or priors, not both; build_model takes priors.")
    if "effect" not in [variable.name for variable in getattr(model, "deterministics", [])]:
        raise InputError(
            'model must be a PyMC model with pm.Deterministic("effect", ...): for each patient, '
            "the expected outcome under treatment less that under control."
        )
    if np.isnan(data.values).any():
        raise InputError(
            'Your own model cannot be refitted to each imputation. Set missing="drop", or impute '
            "within the model and pass its draws to from_draws."
        )
    if "contrast" in model and not np.array_equal(model["contrast"].get_value() > 0, data.treated):
        raise InputError("The model was built for other patients or arms, or in another order.")


def checked_effects(draws: ArrayLike, data: TrialData, propensity: Floats) -> Floats:
    """Draws of the effect as an array, (chain, draw, patient), in the patients' order."""
    if isinstance(draws, xr.DataArray) and draws.ndim == 3 and {"chain", "draw"} < set(draws.dims):
        draws = _in_order(draws.transpose("chain", "draw", ...), data.labels)
    effect = np.asarray(draws)
    if effect.ndim != 3 or effect.shape[2] != len(data) or effect[..., :1].size < 2:
        raise InputError(
            f"Draws of the effect must have the shape (chain, draw, {len(data)}), with a column "
            f"for each patient kept in the two arms, not {effect.shape}."
        )
    if effect.dtype.kind not in "fiu" or not np.isfinite([effect.min(), effect.max()]).all():
        raise InputError("Draws of the effect must be finite numbers.")
    if data.binary and max(effect.max(), -effect.min()) > 1:
        raise InputError(
            "For a binary outcome, draws of the effect are risk differences, from -1 to 1. "
            "Turn log-odds into probabilities under each arm, and subtract."
        )
    modified = (data.treated - propensity) * (data.outcome - data.outcome.mean())
    products = effect.mean(axis=(0, 1)) * modified
    if products.sum() < _CONTRARY_Z * np.linalg.norm(products):
        control, treatment = data.arm_labels
        raise InputError(
            "These effects run against the outcomes observed. They must be the outcome under "
            f"{treatment!r} less that under {control!r}, whichever direction is better."
        )
    return effect


def _in_order(draws: xr.DataArray, labels: pd.Index) -> xr.DataArray:
    """Follow the draws' own labels, unless they are mere positions."""
    index: pd.Index | None = draws.indexes.get(draws.dims[2])
    if index is None or not index.is_unique or index.equals(pd.RangeIndex(len(index))):
        return draws
    places = index.get_indexer(labels)
    return draws[:, :, places] if (places >= 0).all() else draws
