"""The PyMC model of a trial's outcome, with a regularised horseshoe on each column's part."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesseq.links.laplace import Laplace
from bayesseq.links.lock import one_at_a_time
from bayesseq.links.priors import Priors, add_prior, check_priors
from bayesseq.links.trial.predictor import Features, TrialPredictor
from bayesseq.links.whitening import whitened_normal, whitening_data
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.logistic import chunks

__all__ = ["DEFAULT_PRIORS", "add_effect", "model_data", "model_key", "outcome_model"]

# Everything is in standard deviations of a continuous outcome, or in units of 2 on the log-odds.
# A scale is shared by the columns; a relevance multiplies it for one of them.
_RELEVANCE = partial(pm.HalfCauchy, beta=1.0)
DEFAULT_PRIORS: Priors = {
    "intercept": partial(pm.Normal, mu=0.0, sigma=1.25),
    "main_effect": partial(pm.Normal, mu=0.0, sigma=1.0),
    "noise": partial(pm.HalfNormal, sigma=1.0),
    "baseline_linear_scale": partial(pm.HalfNormal, sigma=0.5),
    "baseline_linear_relevance": _RELEVANCE,
    "baseline_smooth_scale": partial(pm.HalfNormal, sigma=0.15),
    "baseline_smooth_relevance": _RELEVANCE,
    "baseline_joint_scale": partial(pm.Exponential, scale=0.2),
    "effect_linear_scale": partial(pm.HalfNormal, sigma=0.2),
    "effect_linear_relevance": _RELEVANCE,
    "effect_smooth_scale": partial(pm.HalfNormal, sigma=0.1),
    "effect_smooth_relevance": _RELEVANCE,
    "effect_pair_scale": partial(pm.HalfNormal, sigma=0.1),
    "effect_pair_relevance": _RELEVANCE,
    "effect_joint_scale": partial(pm.Exponential, scale=0.15),
}
_SLAB = 2.0  # the soft ceiling of a coefficient's prior standard deviation


def model_key(design: TrialPredictor) -> Hashable:
    """What models must share, their priors aside, to share a compilation."""
    return "trial", design.binary, tuple(design.groups()), len(design.blocks())


def model_data(
    design: TrialPredictor, features: Features, treated: Bools, outcome: Floats, *, condense: bool
) -> dict[str, np.ndarray]:
    """The values of the model's ``pm.Data`` for one complete table.

    With `condense`, a continuous outcome's rows are rotated until all but a few are zero, and
    those are left out. The likelihood is the same, and its cost no longer depends on the patients.
    """
    regressors = features.regressors(treated)
    mean, covariance, prior_sd, noise = design.approximate(regressors, outcome)
    slopes = np.delete(np.arange(len(mean)), design.constants)
    observed = outcome.astype(np.int64) if design.binary else design.standardise(outcome)
    condensed = {}
    if condense and not design.binary:
        triangle = np.empty((0, len(mean) + 1))
        for chunk in chunks(len(observed)):
            rows = np.column_stack([regressors[chunk], observed[chunk]])
            triangle = np.linalg.qr(np.vstack([triangle, rows]), mode="r")
        regressors, observed = triangle[:, :-1], triangle[:, -1].copy()
        condensed["zero_rows"] = np.array([len(outcome) - len(observed)], dtype=float)
    approximation = Laplace(
        mean[slopes], covariance[np.ix_(slopes, slopes)], prior_sd[slopes], noise
    )
    return {
        "features": regressors.take(slopes, axis=1),
        "ones": regressors[:, design.constants[0]].copy(),
        "contrast": regressors[:, design.constants[1]].copy(),
        "observed": observed,
        **condensed,
        "amplitude": design.amplitude(),
        "block": design.blocks().astype(np.int64),
        **whitening_data("coefficient", approximation),
    }


@one_at_a_time()
def outcome_model(
    design: TrialPredictor, data: dict[str, np.ndarray], priors: Priors | None = None
) -> pm.Model:
    """Build the model of the outcome: normal in standard units, or Bernoulli."""
    priors = check_priors(priors, DEFAULT_PRIORS)
    coords = {"patient": np.arange(len(data["observed"])), "feature": design.names()}
    with pm.Model(coords=coords) as model:
        features = pm.Data("features", data["features"], dims=("patient", "feature"))
        ones, contrast, observed = (
            pm.Data(name, data[name], dims="patient") for name in ("ones", "contrast", "observed")
        )
        amplitude, block = (
            pm.Data(name, data[name], dims="feature") for name in ("amplitude", "block")
        )
        spread = _block_scales(model, design, priors)[block] * amplitude
        spread = spread / pt.sqrt(1 + (spread / (_SLAB * design.unit)) ** 2)
        coefficient = whitened_normal("coefficient", spread, data, dims="feature")
        intercept, main_effect = (add_prior(priors, name) for name in ("intercept", "main_effect"))
        predictor = design.unit * (intercept * ones + main_effect * contrast)
        predictor += features @ coefficient
        if design.binary:
            pm.Bernoulli("outcome", logit_p=predictor, observed=observed, dims="patient")
            return model
        noise = add_prior(priors, "noise")
        pm.Normal("outcome", predictor, noise, observed=observed, dims="patient")
        if "zero_rows" in data:
            pm.Potential("condensed", -pm.Data("zero_rows", data["zero_rows"]) * pt.log(noise))
    return model


@one_at_a_time()
def add_effect(model: pm.Model, design: TrialPredictor, features: Features) -> None:
    """Add `effect`: each patient's outcome under treatment less that under control."""
    split = len(design.baseline.block)
    with model:
        coefficient = model["coefficient"]
        effect = features.effect[:, 1:] @ coefficient[split:] + design.unit * model["main_effect"]
        if design.binary:
            control = features.baseline[:, 1:] @ coefficient[:split] - features.propensity * effect
            control += design.unit * model["intercept"]
            effect = pt.sigmoid(control + effect) - pt.sigmoid(control)
        pm.Deterministic("effect", design.spread * effect, dims="patient")


def _block_scales(model: pm.Model, design: TrialPredictor, priors: Priors) -> Any:
    groups, subjects, scales = np.array(design.groups()), np.array(design.subjects()), []
    for group in dict.fromkeys(design.groups()):
        scale = add_prior(priors, f"{group}_scale")
        if group.endswith("joint"):
            scales.append(scale[None])
            continue
        model.add_coord(f"{group}_column", subjects[groups == group].tolist())
        scales.append(scale * add_prior(priors, f"{group}_relevance", f"{group}_column"))
    return pt.concatenate(scales)
