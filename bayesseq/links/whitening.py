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
    """Add ``Normal(name, 0, sd)`` to the current model, to be sampled in whitened coordinates."""
    keys = (f"{name}_{part}" for part in ("information", "evidence", "mixing"))
    transform = _Whitening(*(pm.Data(key, data[key]) for key in keys))
    return pm.Normal(name, 0.0, sd, dims=dims, default_transform=transform)


class _Whitening(Transform):
    name = "whitened"

    def __init__(self, information: Any, evidence: Any, mixing: Any) -> None:
        self.information, self.evidence, self.mixing = information, evidence, mixing

    def _moments(self, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
        prior_variance = inputs[-1] ** 2
        variance = prior_variance / (1 + self.information * prior_variance)
        return self.evidence * variance, pt.sqrt(variance)

    def forward(self, value: Any, *inputs: Any) -> Any:
        mean, sd = self._moments(inputs)
        return pt.linalg.solve_triangular(self.mixing, (value - mean) / sd, lower=True)

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, sd = self._moments(inputs)
        return mean + sd * (self.mixing @ value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self._moments(inputs)[1]) + pt.log(pt.diag(self.mixing))
