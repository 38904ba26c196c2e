"""Sampling Normal(0, sd) coefficients in coordinates where their posterior is nearly standard.

Neither the centred nor the non-centred form suits a model in which the data pin down some
coefficients and say nothing of others. Here each coefficient is sampled relative to its
approximate posterior *given the current scales*, which is centred where the data speak and
non-centred where they do not. This is a change of variables only: the model is untouched, and a
poor approximation costs time, not accuracy.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesseq.arrays import Floats
from bayesseq.links.laplace import Laplace

__all__ = ["whitened_normal", "whitening_data"]

_ROOT_TAU = float(np.sqrt(2 * np.pi))


def whitening_data(name: str, approximation: Laplace) -> dict[str, Floats]:
    """The data that `whitened_normal` needs for the variable `name`."""
    variance = np.diag(approximation.covariance)
    correlation = approximation.covariance / np.sqrt(np.outer(variance, variance))
    return {
        f"{name}_information": np.maximum(1 / variance - approximation.prior_sd**-2.0, 0.0),
        f"{name}_evidence": approximation.mean / variance,
        f"{name}_mixing": np.linalg.cholesky(correlation + 1e-9 * np.eye(len(variance))),
    }


def whitened_normal(name: str, sd: Any, data: dict[str, Floats], dims: str) -> Any:
    """Add the vector ``Normal(0, sd)`` to the current model, to be sampled whitened."""
    keys = (f"{name}_{part}" for part in ("information", "evidence", "mixing"))
    # A transform sees only its variable's parameters, so the approximation travels among them.
    return pm.CustomDist(
        name,
        sd,
        *(pm.Data(key, data[key]) for key in keys),
        dist=lambda sd, *_: pm.Normal.dist(0.0, sd),
        logp=lambda value, sd, *_: (-0.5 * (value / sd) ** 2 - pt.log(sd * _ROOT_TAU)).sum(),
        support_point=lambda variable, size, sd, information, evidence, mixing: pt.zeros_like(sd),
        signature="(n),(n),(n),(n,n)->(n)",
        class_name="ZeroMeanNormal",
        dims=dims,
        default_transform=_Whitening(),
    )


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
