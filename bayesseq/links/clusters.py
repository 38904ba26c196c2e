"""Varying intercepts for clusters.

A column that hardly varies within clusters, such as a school's district or the arm of a
cluster-randomised trial, can trade places with the intercepts. So each intercept is sampled
relative to what the coefficients leave for it. This is a change of variables only.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import ZeroSumTransform
from scipy import sparse

from bayesseq.cohort.sample import Sample
from bayesseq.links.laplace import Laplace
from bayesseq.links.priors import Priors, add_prior
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import chunks, invert_hessian, probability

__all__ = ["add_intercepts", "cluster_sums", "with_intercepts"]

_ROUNDS = 8
_FIRST_SCALE = 0.5


def cluster_sums(clusters: Ints, weights: Floats) -> sparse.csr_array:
    """What takes the patients' values to each cluster's weighted sum, (cluster, patient)."""
    return sparse.csr_array((weights, (clusters, np.arange(len(clusters)))))


def with_intercepts(
    approximation: Laplace, regressors: Floats, observed: Floats, sample: Sample
) -> tuple[Laplace, dict[str, np.ndarray]]:
    """Refit with any clusters' intercepts, which come last; and give `add_intercepts` its data."""
    if (clusters := sample.intercepts) is None:
        return approximation, {}
    count, width = sample.design.cluster_count, regressors.shape[1]
    weights, noise = sample.likelihood_weights, approximation.noise_sd
    mean, scale = np.pad(approximation.mean, (0, count)), _FIRST_SCALE
    for _ in range(_ROUNDS):
        fitted: Floats = regressors @ mean[:width] + mean[width:][clusters]
        if sample.outcome.binary:
            fitted = probability(fitted)
            precision, scores = weights * fitted * (1 - fitted), weights * (observed - fitted)
        else:
            noise = max(np.sqrt(np.average((observed - fitted) ** 2, weights=weights)), 1e-4)
            precision, scores = weights / noise**2, weights * (observed - fitted) / noise**2
        own = sum(regressors[c].T * precision[c] @ regressors[c] for c in chunks(len(clusters)))
        between = cluster_sums(clusters, precision) @ regressors
        totals = np.bincount(clusters, precision)
        prior_sd = np.append(approximation.prior_sd, np.full(count, scale))
        information = np.block([[own, between.T], [between, np.diag(totals)]])
        covariance = invert_hessian(information, prior_sd**-2.0)
        gradient = np.append(scores @ regressors, np.bincount(clusters, scores))
        step = covariance @ (gradient - mean / prior_sd**2)
        mean = mean + step / max(1.0, np.abs(step[width:]).max())
        determined = np.sum(1 - np.diag(covariance)[width:] / scale**2)
        scale = np.sqrt((mean[width:] @ mean[width:] + _FIRST_SCALE**2) / (determined + 1))
    return Laplace(mean, covariance, prior_sd, noise), {
        "cluster_of": clusters.astype(np.int64),
        "cluster_precision": totals,
        "cluster_features": between / totals.clip(1e-12)[:, None],
    }


def add_intercepts(data: Mapping[str, np.ndarray], priors: Priors, coefficients: Any) -> Any:
    """Add any intercepts to the current model, and return each patient's."""
    if "cluster_of" not in data:
        return 0.0
    count = len(data["cluster_precision"])
    pm.modelcontext(None).add_coord("cluster", range(count))
    scale = add_prior(priors, "cluster_scale")
    signal = scale**2 * pm.Data("cluster_precision", data["cluster_precision"])
    # Non-centred for small clusters and centred for large ones, so that neither has a funnel.
    stretch = pm.math.sqrt(1 + signal.mean())
    explained = pm.Data("cluster_features", data["cluster_features"]) @ coefficients
    shift = signal / (1 + signal) * (explained - explained.mean()) * stretch / scale
    shift -= shift.mean()
    offset = pm.CustomDist(
        "cluster_offset",
        shift,
        stretch,
        dist=lambda shift, sd, _: shift + pm.ZeroSumNormal.dist(sd, shape=(count,)),
        support_point=lambda variable, size, shift, sd: shift,
        signature="(n),()->(n)",
        class_name="ShiftedZeroSumNormal",
        dims="cluster",
        default_transform=ZeroSumTransform([-1]),
    )
    effect = pm.Deterministic("cluster_effect", (offset - shift) * scale / stretch, dims="cluster")
    return effect[pm.Data("cluster_of", data["cluster_of"], dims="patient")]
