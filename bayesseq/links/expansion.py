"""Sampling a large cohort at the cost of a small one.

With many outcomes to each coefficient, the log-likelihood is nearly quadratic. The sampler explores
the model with that quadratic in its place. The draws are then resampled by the ratio of the true
likelihood to the quadratic, with Pareto-smoothed weights, so that they are the true model's.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_stats.base import array_stats

from bayesseq.cohort.sample import Sample
from bayesseq.links.laplace import Laplace
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import chunks
from bayesseq.support.threads import threads

__all__ = [
    "EXPANSION",
    "LARGE",
    "add_expansion",
    "expansion_data",
    "local_log_density",
    "log_ratios",
    "resampled",
]

EXPANSION = ("expansion_centre", "expansion_slope", "expansion_curvature", "expansion_constants")
LARGE = 2000
"""Patients from which the likelihood is most of a gradient's cost."""
# Those that a model has, in this order.
_VARIABLES = ("coefficient", "intercept", "main_effect", "cluster_effect")
_OUTCOMES = 10  # of the rarer kind, to each coefficient
_WORST_PARETO_K = 0.7
_LEAST_EFFICIENCY = 0.5
_BLOCK = 100  # draws


def expansion_data(sample: Sample, approximation: Laplace, constants: Floats) -> dict[str, Floats]:
    """The log-likelihood that an approximate posterior implies; nothing if it would not do.

    The `constants`, (variable, patient), are what the intercept and any main effects multiply.
    """
    mean, covariance, prior_sd, _ = approximation
    outcome = sample.outcome.filled[sample.design.known]
    ample = min(outcome.sum(), (1 - outcome).sum()) >= _OUTCOMES * len(mean)
    if not (sample.outcome.binary and ample and len(sample) >= LARGE):
        return {}
    curvature = np.linalg.inv(covariance) - np.diag(prior_sd**-2.0)
    return dict(zip(EXPANSION, (mean, mean / prior_sd**2, curvature, constants), strict=True))


def add_expansion(data: Mapping[str, np.ndarray]) -> None:
    """Leave any expansion in the current model, for the sampler to find."""
    for name in EXPANSION:
        if name in data:
            pm.Data(name, data[name])


def local_log_density(model: pm.Model) -> Any:
    """The model's log-density, with the quadratic for its likelihood."""
    point = pt.concatenate([model[name].ravel() for name in _VARIABLES if name in model])
    (point,) = model.replace_rvs_by_values([point])
    return model.logp(model.free_RVs) + _quadratic(point, model)


def log_ratios(posterior: xr.Dataset, data: Mapping[str, np.ndarray]) -> Floats:
    """The true log-likelihood less the quadratic, up to a constant, (chain, draw)."""
    points = np.dstack([posterior[name] for name in _VARIABLES if name in posterior])
    flat, signs = points.reshape(-1, points.shape[2]), (1 - 2 * data["observed"]).astype("f4")
    features = data["features"] if data["features"].shape[1] == len(signs) else data["features"].T
    signed = np.vstack([features, data["expansion_constants"]], dtype="f4")
    signed *= signs
    weights = data.get("outcome_weight", np.ones(len(signs)))

    def exact(start: int) -> Floats:
        block, total = flat[start : start + _BLOCK].astype("f4"), np.zeros(1)
        for rows in chunks(len(signs)):
            loss = block[:, : len(signed)] @ signed[:, rows]
            if "cluster_of" in data:
                loss += block[:, len(signed) + data["cluster_of"][rows]] * signs[rows]
            loss = np.maximum(loss, 0) + np.log1p(np.exp(-np.abs(loss)))
            total = total - np.einsum("ij,j->i", loss, weights[rows])
        return total

    with ThreadPoolExecutor(threads()) as pool:
        found = np.concatenate(list(pool.map(exact, range(0, len(flat), _BLOCK))))
    return found.reshape(points.shape[:2]) - _quadratic(points, data)


def resampled(ratios: Floats, seed: int) -> Ints | None:
    """The draws to keep of each chain, or None if the weights cannot be trusted.

    They stay in order, so repeats show as autocorrelation, and R-hat and the ESS allow for them.
    """
    with np.errstate(all="ignore"):
        smoothed, shape = array_stats.psislw(-ratios.ravel())
    weights = np.exp(smoothed).reshape(ratios.shape)
    efficiency = weights.mean() ** 2 / (weights**2).mean()
    if not (shape < _WORST_PARETO_K and efficiency > _LEAST_EFFICIENCY):
        return None
    count, offsets = ratios.shape[1], np.random.default_rng(seed).random(len(ratios))
    return np.array(
        [
            np.searchsorted(own.cumsum()[:-1] / own.sum(), (np.arange(count) + offset) / count)
            for own, offset in zip(weights, offsets, strict=True)
        ]
    )


def _quadratic(point: Any, data: Any) -> Any:
    centre, slope, curvature = (data[name] for name in EXPANSION[:3])
    shift = point - centre
    return (shift * (slope - shift @ curvature / 2)).sum(axis=-1)
