"""The PyMC model of a trial's outcome, with a regularised horseshoe on each column's part."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesseq.cohort import Outcome, TrialCohort
from bayesseq.links.clusters import add_intercepts, cluster_sums, with_intercepts
from bayesseq.links.design import design_data, observe
from bayesseq.links.expansion import add_expansion, expansion_data
from bayesseq.links.laplace import Laplace
from bayesseq.links.lock import one_at_a_time
from bayesseq.links.priors import Priors, add_prior, check_priors
from bayesseq.links.trial.horseshoe import DENSE_SCALE, DENSE_SHAPE
from bayesseq.links.trial.predictor import Features, TrialPredictor
from bayesseq.links.whitening import FourthRoot, whitened_normal, whitening_data
from bayesseq.support.arrays import Floats
from bayesseq.support.logistic import chunks

__all__ = ["DEFAULT_PRIORS", "add_effect", "model_data", "model_key", "outcome_model"]

# Everything is in standard deviations of a continuous outcome, or in units of 2 on the log-odds.
# A scale is shared by the columns; a relevance multiplies it for one of them. A dense scale
# adds a variance that every slope has. The clusters' scale alone is in plain log-odds.
_RELEVANCE = partial(pm.HalfCauchy, beta=1.0)
_DENSE = partial(pm.Gamma, alpha=DENSE_SHAPE, beta=1 / DENSE_SCALE, default_transform=FourthRoot())
DEFAULT_PRIORS: Priors = {
    "intercept": partial(pm.Normal, mu=0.0, sigma=1.25),
    "main_effect": partial(pm.Normal, mu=0.0, sigma=1.0),
    "noise": partial(pm.HalfNormal, sigma=1.0),
    "baseline_linear_scale": partial(pm.HalfNormal, sigma=0.5),
    "baseline_linear_relevance": _RELEVANCE,
    "baseline_dense_scale": _DENSE,
    "baseline_smooth_scale": partial(pm.HalfNormal, sigma=0.15),
    "baseline_smooth_relevance": _RELEVANCE,
    "baseline_joint_scale": partial(pm.Exponential, scale=0.2),
    "baseline_found_scale": partial(pm.HalfNormal, sigma=0.25),
    "baseline_found_relevance": _RELEVANCE,
    "effect_linear_scale": partial(pm.HalfNormal, sigma=0.2),
    "effect_linear_relevance": _RELEVANCE,
    "effect_dense_scale": _DENSE,
    "effect_smooth_scale": partial(pm.HalfNormal, sigma=0.1),
    "effect_smooth_relevance": _RELEVANCE,
    "effect_joint_scale": partial(pm.Exponential, scale=0.15),
    "effect_found_scale": partial(pm.HalfNormal, sigma=0.25),
    "effect_found_relevance": _RELEVANCE,
    "cluster_scale": partial(pm.HalfStudentT, nu=4, sigma=1.0),
}
_SLAB = 2.0  # the soft ceiling of a coefficient's prior standard deviation


def model_key(predictor: TrialPredictor) -> Hashable:
    """What models must share, their priors aside, to share a compilation."""
    return "trial", predictor.arms, tuple(predictor.groups()), len(predictor.blocks())


def model_data(
    predictor: TrialPredictor,
    features: Features,
    cohort: TrialCohort,
    excess: Floats,
    *,
    condense: bool,
) -> dict[str, np.ndarray]:
    """The values of the model's ``pm.Data`` for one complete table. Outcomes lose their `excess`.

    With `condense`, a continuous outcome gets a few rows in place of the patients'.
    """
    regressors, outcome = features.regressors(cohort.arm), cohort.outcome
    data, weights = design_data(cohort), cohort.likelihood_weights
    if not outcome.binary:
        data["observed"] = data["observed"] - excess
    mean, covariance, prior_sd, noise = predictor.approximate(
        regressors, 1.0 * data["observed"], weights
    )
    # From here on, the order and the units are those of the model's variables.
    width = len(mean) - predictor.arms
    order = np.append(np.delete(np.arange(len(mean)), predictor.constants), predictor.constants)
    units = np.where(np.arange(len(mean)) < width, 1.0, predictor.unit)
    for chunk in chunks(len(regressors)):
        regressors[chunk] = regressors[chunk, order] * units
    covariance = covariance[np.ix_(order, order)] / np.outer(units, units)
    approximation = Laplace(mean[order] / units, covariance, prior_sd[order] / units, noise)
    approximation, of_clusters = with_intercepts(
        approximation, regressors, data["observed"], cohort
    )
    data |= of_clusters | expansion_data(cohort, approximation, regressors[:, width:].T.copy())
    if condense and outcome.gaussian:
        rows = _condensed(np.column_stack([regressors, data["observed"]]), weights, cohort)
        regressors, data["observed"] = rows[:, :-1], rows[:, -1].copy()
        data["zero_rows"] = np.array([weights.sum() - len(rows)])
        data.pop("outcome_weight", None)
        if of_clusters:
            data["cluster_of"] = np.arange(len(rows)).clip(max=cohort.design.cluster_count - 1)
    return {
        **data,
        "features": regressors[:, :width].copy(),
        "ones": regressors[:, width] / predictor.unit,
        "contrast": regressors[:, width + 1 :] / predictor.unit,
        "amplitude": predictor.amplitude(),
        "block": predictor.blocks().astype(np.int64),
        **whitening_data("coefficient", approximation.first(width)),
    }


def _condensed(rows: Floats, weights: Floats, cohort: TrialCohort) -> Floats:
    """Few rows with the same weighted sums of squares and products, and so the same likelihood.

    Any clusters' means come first. What varies within clusters is rotated until all but a few rows
    are zero, and those are left out.
    """
    between = triangle = rows[:0]
    if (clusters := cohort.intercepts) is not None:
        totals = np.bincount(clusters, weights)[:, None]
        means = cluster_sums(clusters, weights) @ rows / totals.clip(1e-300)
        between, rows = np.sqrt(totals) * means, rows - means[clusters]
    for chunk in chunks(len(rows)):
        weighted = rows[chunk] * np.sqrt(weights[chunk, None])
        triangle = np.linalg.qr(np.vstack([triangle, weighted]), mode="r")
    return np.vstack([between, triangle])


@one_at_a_time()
def outcome_model(
    predictor: TrialPredictor,
    outcome: type[Outcome],
    data: dict[str, np.ndarray],
    priors: Priors | None = None,
) -> pm.Model:
    """Build the model of the outcome."""
    priors = check_priors(priors, DEFAULT_PRIORS)
    coords = {"patient": np.arange(len(data["observed"])), "feature": predictor.names()}
    coords["comparison"] = np.arange(1, predictor.arms)
    with pm.Model(coords=coords) as model:
        features = pm.Data("features", data["features"], dims=("patient", "feature"))
        ones = pm.Data("ones", data["ones"], dims="patient")
        contrast = pm.Data("contrast", data["contrast"], dims=("patient", "comparison"))
        amplitude, block = (
            pm.Data(name, data[name], dims="feature") for name in ("amplitude", "block")
        )
        spread = _block_scales(model, predictor, priors)[block] * amplitude
        spread = spread / pt.sqrt(1 + (spread / (_SLAB * predictor.unit)) ** 2)
        coefficient = whitened_normal("coefficient", spread, data, dims="feature")
        intercept = add_prior(priors, "intercept")
        main_effect = add_prior(priors, "main_effect", "comparison" if predictor.arms > 2 else None)
        total = predictor.unit * (intercept * ones + (main_effect * contrast).sum(axis=1))
        every = pt.concatenate([each.ravel() for each in (coefficient, intercept, main_effect)])
        total += features @ coefficient + ones * add_intercepts(data, priors, every)
        observe(outcome, total, data, priors)
        add_expansion(data)
    return model


@one_at_a_time()
def add_effect(model: pm.Model, predictor: TrialPredictor, features: Features) -> None:
    """Add `effect`: each patient's outcome under treatment less that under control."""
    split = len(predictor.baseline.block)
    with model:
        coefficient = model["coefficient"]
        effect = (
            features.effect[:, 1:] @ coefficient[split:] + predictor.unit * model["main_effect"]
        )
        if predictor.binary:
            control = features.baseline[:, 1:] @ coefficient[:split]
            control += predictor.unit * model["intercept"] - features.propensity[:, 1] * effect
            if "cluster_effect" in model:
                control += model["cluster_effect"][model["cluster_of"]]
            effect = pt.sigmoid(control + effect) - pt.sigmoid(control)
        pm.Deterministic("effect", predictor.spread * effect, dims="patient")


def _block_scales(model: pm.Model, predictor: TrialPredictor, priors: Priors) -> Any:
    groups, subjects, scales = np.array(predictor.groups()), np.array(predictor.subjects()), []
    for group in dict.fromkeys(predictor.groups()):
        scale = add_prior(priors, f"{group}_scale")
        if group.endswith("joint"):
            scales.append(scale[None])
            continue
        model.add_coord(f"{group}_column", subjects[groups == group].tolist())
        scale = scale * add_prior(priors, f"{group}_relevance", f"{group}_column")
        if group.endswith("linear"):
            dense = add_prior(priors, group.replace("linear", "dense_scale"))
            scale = pt.sqrt(scale**2 + dense**2)
        scales.append(scale)
    return pt.concatenate(scales)
