"""A likelihood that is weighted as the design requires."""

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
    """The model's data on the outcomes, and on any weights."""
    data, weights = sample.outcome.model_data(), sample.likelihood_weights
    if (weights != 1).any():
        data["outcome_weight"] = weights
    return data


def design_key(sample: Sample) -> Hashable:
    """What two samples must share for their models to share a compilation."""
    clusters = sample.design.cluster_count if sample.intercepts is not None else 0
    return type(sample.outcome), bool((sample.likelihood_weights != 1).any()), clusters


def observe(
    outcome: type[Outcome], predictor: Any, data: Mapping[str, np.ndarray], priors: Priors
) -> None:
    """Add the likelihood to the current model."""
    family, parameters = outcome.distribution(predictor, data, partial(add_prior, priors))
    observed = pm.Data("observed", data["observed"], dims="patient")
    if "outcome_weight" not in data:
        family("outcome", **parameters, observed=observed, dims="patient")
        return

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
