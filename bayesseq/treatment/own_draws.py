"""Checks on a user's own model of a trial, or draws from one."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesseq.cohort import TrialData
from bayesseq.posterior import own_draws
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError

__all__ = ["check_model", "checked_effects"]

_CONTRARY_Z = -3.0


def check_model(model: Any, data: TrialData, has_priors: bool) -> None:
    """Refuse a model that cannot give these patients' effects."""
    meaning = "the expected outcome under treatment less that under control"
    own_draws.check_model(model, "effect", meaning, data, has_priors)
    if "contrast" in model and not np.array_equal(model["contrast"].get_value() > 0, data.treated):
        raise InputError("The model was built for other patients or arms, or in another order.")


def checked_effects(draws: ArrayLike, data: TrialData, propensity: Floats) -> Floats:
    """Draws of the effect as an array, (chain, draw, patient), in the patients' order."""
    effect = own_draws.by_patient(draws, "effect", data)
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
