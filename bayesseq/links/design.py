"""A design's part in a model: varying intercepts for clusters, and a weighted likelihood."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayesseq.cohort import Outcome
from bayesseq.cohort.sample import Sample
from bayesseq.links.priors import Priors, add_prior

__all__ = ["design_data", "design_key", "observe"]


def design_data(sample: Sample) -> dict[str, np.ndarray]:
    """The model's data on the outcomes, and on any weights and clusters."""
    data, weights = sample.outcome.model_data(), sample.likelihood_weights
    if (weights != 1).any():
        data["outcome_weight"] = weights
    if (clusters := sample.intercepts) is not None:
        # Roughly, a cluster's precision about its own intercept.
        precision = (sample.outcome.filled.var() if sample.outcome.binary else 1.0) * weights.sum()
        data["cluster_of"] = clusters.astype(np.int64)
        data["cluster_precision"] = np.array([precision / sample.design.cluster_count])
    return data


def design_key(sample: Sample) -> Hashable:
    """What two samples must share for their models to share a compilation."""
    clusters = sample.design.cluster_count if sample.intercepts is not None else 0
    return type(sample.outcome), bool((sample.likelihood_weights != 1).any()), clusters


def observe(
    outcome: type[Outcome], predictor: Any, data: Mapping[str, np.ndarray], priors: Priors
) -> Any:
    """Add any intercepts and the likelihood to the current model; return the whole predictor."""
    if "cluster_of" in data:
        pm.modelcontext(None).add_coord("cluster", range(data["cluster_of"].max() + 1))
        scale = add_prior(priors, "cluster_scale")
        # Non-centred for small clusters and centred for large ones, so that neither has a funnel.
        stretch = pm.math.sqrt(
            1 + scale**2 * pm.Data("cluster_precision", data["cluster_precision"])[0]
        )
        offset = pm.ZeroSumNormal("cluster_offset", sigma=stretch, dims="cluster")
        effect = pm.Deterministic("cluster_effect", offset * scale / stretch, dims="cluster")
        predictor = predictor + effect[pm.Data("cluster_of", data["cluster_of"], dims="patient")]
    family, parameters = outcome.distribution(predictor, data, partial(add_prior, priors))
    observed = pm.Data("observed", data["observed"], dims="patient")
    if "outcome_weight" not in data:
        family("outcome", **parameters, observed=observed, dims="patient")
        return predictor

    def weighted(value: Any, weight: Any, *given: Any) -> Any:
        return weight * pm.logp(family.dist(**dict(zip(parameters, given, strict=True))), value)

    weight = pm.Data("outcome_weight", data["outcome_weight"], dims="patient")
    pm.CustomDist(
        "outcome",
        weight,
        *parameters.values(),
        logp=weighted,
        dtype=observed.dtype,
        observed=observed,
        dims="patient",
    )
    return predictor
