"""Sampling Normal(0, sd) coefficients in coordinates where their posterior is nearly standard.

Neither the centred nor the non-centred form suits a model in which the data pin down some
coefficients and say nothing of others. Here each coefficient is sampled relative to its
approximate posterior *given the current scales*, which is centred where the data speak and
non-centred where they do not. This is a change of variables only: the model is untouched, and a
poor approximation costs time, not accuracy.

By default the coefficients' correlations are held fixed as the scales move. With `exact` they
follow too, at the cost of a Cholesky factor for every gradient; large cohorts need that, and
hardly notice it.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesseq.links.laplace import Laplace
from bayesseq.support.arrays import Floats

__all__ = ["FourthRoot", "whitened_normal", "whitening_data"]

_ROOT_TAU = float(np.sqrt(2 * np.pi))


def whitening_data(name: str, approximation: Laplace, exact: bool = False) -> dict[str, Floats]:
    """The data that `whitened_normal` needs for the variable `name`."""
    mean, covariance, prior_sd, _ = approximation
    variance = np.diag(covariance)
    correlation = covariance / np.sqrt(np.outer(variance, variance)) + 1e-9 * np.eye(len(mean))
    if exact:
        precision = np.linalg.inv(correlation) / np.sqrt(np.outer(variance, variance))
        values, vectors = np.linalg.eigh(precision - np.diag(prior_sd**-2.0))
        information = vectors * values.clip(min=0) @ vectors.T
        return {f"{name}_information": information, f"{name}_evidence": precision @ mean}
    return {
        f"{name}_information": np.maximum(1 / variance - prior_sd**-2.0, 0.0),
        f"{name}_evidence": mean / variance,
        f"{name}_mixing": np.linalg.cholesky(correlation),
    }


def whitened_normal(name: str, sd: Any, data: dict[str, Floats], dims: str) -> Any:
    """Add the vector ``Normal(0, sd)`` to the current model, to be sampled whitened."""
    keys = [
        key for part in ("information", "evidence", "mixing") if (key := f"{name}_{part}") in data
    ]
    exact = len(keys) == 2
    # A transform sees only its variable's parameters, so the approximation travels among them.
    return pm.CustomDist(
        name,
        sd,
        *(pm.Data(key, data[key]) for key in keys),
        dist=lambda sd, *_: pm.Normal.dist(0.0, sd),
        logp=lambda value, sd, *_: (-0.5 * (value / sd) ** 2 - pt.log(sd * _ROOT_TAU)).sum(),
        support_point=lambda variable, size, sd, *_: pt.zeros_like(sd),
        signature="(n),(n,n),(n)->(n)" if exact else "(n),(n),(n),(n,n)->(n)",
        class_name="ZeroMeanNormal",
        dims=dims,
        default_transform=_ExactWhitening() if exact else _Whitening(),
    )


class FourthRoot(Transform):
    """Sample a scale as plus or minus its fourth root.

    A Gamma(1/4) prior is then flat through zero. On the log scale its mass near zero is a long
    tail, which a sampler enters and leaves slowly. Both signs give the same scale.
    """

    name = "root"

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value**0.25

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value**4

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(4 * pt.abs(value) ** 3)


class _Whitening(Transform):
    name = "whitened"

    def forward(self, value: Any, *inputs: Any) -> Any:
        mean, sd, mixing = _conditional(*inputs[1:5])
        return pt.linalg.solve_triangular(mixing, (value - mean) / sd, lower=True)

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, sd, mixing = _conditional(*inputs[1:5])
        return mean + sd * (mixing @ value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        _, sd, mixing = _conditional(*inputs[1:5])
        return pt.log(sd * pt.diag(mixing)).sum()


def _conditional(prior_sd: Any, information: Any, evidence: Any, mixing: Any) -> tuple[Any, ...]:
    """The coefficients' approximate means, sds and Cholesky factor of correlations."""
    variance = prior_sd**2 / (1 + information * prior_sd**2)
    return evidence * variance, pt.sqrt(variance), mixing


class _ExactWhitening(Transform):
    name = "whitened"

    def forward(self, value: Any, *inputs: Any) -> Any:
        sd, factor, shift = _factored(*inputs[1:4])
        return factor.T @ (value / sd) - shift

    def backward(self, value: Any, *inputs: Any) -> Any:
        sd, factor, shift = _factored(*inputs[1:4])
        return sd * pt.linalg.solve_triangular(factor.T, value + shift, lower=False)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        sd, factor, _ = _factored(*inputs[1:4])
        return pt.log(sd / pt.diag(factor)).sum()


def _factored(sd: Any, information: Any, evidence: Any) -> tuple[Any, ...]:
    """The prior sds, the Cholesky factor of the precision in their units, and the whitened mean."""
    factor = pt.linalg.cholesky(pt.eye(sd.shape[0]) + pt.outer(sd, sd) * information)
    return sd, factor, pt.linalg.solve_triangular(factor, sd * evidence, lower=True)
