"""Sampling Normal(0, sd) coefficients in coordinates where their posterior is nearly standard.

Neither the centred nor the non-centred form suits a model in which the data pin down some
coefficients and say nothing of others. Here each coefficient is sampled relative to its
approximate posterior *given the current scales*, which is centred where the data speak and
non-centred where they do not. This is a change of variables only: the model is untouched, and a
poor approximation costs time, not accuracy.

By default the coefficients' correlations are held fixed as the scales move. In a large cohort the
data tie them too tightly for that. Each is then sampled given those after it, so that when a curve
or the interactions shrink, the slopes make up for it.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesseq.links.laplace import Laplace
from bayesseq.support.arrays import Floats, Ints

__all__ = ["FourthRoot", "whitened_normal", "whitening_data"]

_ROOT_TAU = float(np.sqrt(2 * np.pi))


def whitening_data(
    name: str, approximation: Laplace, blocks: Ints | None = None
) -> dict[str, Floats]:
    """The data that `whitened_normal` needs for the variable `name`.

    With `blocks`, the rising number of each coefficient's scale, they are sampled in sequence.
    """
    mean, covariance, prior_sd, _ = approximation
    if blocks is None:
        sd, mixing = _factored(covariance)
        precision, evidence, parts = sd**-2.0, mean / sd**2, {"mixing": mixing}
    else:
        turn = _decorrelating(covariance, prior_sd, blocks)
        back = np.linalg.inv(turn)
        sd, mixing = _factored((back @ covariance @ back.T)[::-1, ::-1])
        root = np.linalg.inv(mixing)[::-1, ::-1] / sd[::-1]
        rows = np.diag(root)[:, None] * root
        precision, evidence = np.diag(rows), rows @ back @ mean
        parts = {"coupling": np.triu(rows, 1), "turn": turn}
    parts |= {"information": np.maximum(precision - prior_sd**-2.0, 0.0), "evidence": evidence}
    return {f"{name}_{part}": value for part, value in parts.items()}


def _factored(covariance: Floats) -> tuple[Floats, Floats]:
    """The standard deviations, and the Cholesky factor of the correlations."""
    sd = np.sqrt(np.diag(covariance))
    return sd, np.linalg.cholesky(covariance / np.outer(sd, sd) + 1e-9 * np.eye(len(sd)))


def _decorrelating(covariance: Floats, prior_sd: Floats, blocks: Ints) -> Floats:
    """A map that keeps each block's prior, from coefficients independent given the later blocks."""
    turn = np.eye(len(blocks))
    for block in np.unique(blocks):
        own, rest = blocks == block, blocks >= block
        sd = prior_sd[own]
        precision = np.linalg.inv(covariance[np.ix_(rest, rest)])[: len(sd), : len(sd)]
        turn[np.ix_(own, own)] = sd[:, None] * np.linalg.eigh(precision * np.outer(sd, sd))[1] / sd
    return turn


def whitened_normal(name: str, sd: Any, data: dict[str, Floats], dims: str) -> Any:
    """Add the vector ``Normal(0, sd)`` to the current model, to be sampled whitened."""
    in_sequence = f"{name}_turn" in data
    parts = "information", "evidence", *(("coupling", "turn") if in_sequence else ("mixing",))
    # A transform sees only its variable's parameters, so the approximation travels among them.
    return pm.CustomDist(
        name,
        sd,
        *(pm.Data(f"{name}_{part}", data[f"{name}_{part}"]) for part in parts),
        dist=lambda sd, *_: pm.Normal.dist(0.0, sd),
        logp=lambda value, sd, *_: (-0.5 * (value / sd) ** 2 - pt.log(sd * _ROOT_TAU)).sum(),
        support_point=lambda variable, size, sd, *_: pt.zeros_like(sd),
        signature=f"(n),(n),(n){',(n,n)' * (1 + in_sequence)}->(n)",
        class_name="ZeroMeanNormal",
        dims=dims,
        default_transform=_InSequence() if in_sequence else _Whitening(),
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
    """The coefficients' approximate means and sds, and the matrix that ties them."""
    variance = prior_sd**2 / (1 + information * prior_sd**2)
    return evidence * variance, pt.sqrt(variance), mixing


class _InSequence(Transform):
    name = "whitened"

    def forward(self, value: Any, *inputs: Any) -> Any:
        mean, sd, coupling = _conditional(*inputs[1:5])
        turned = pt.linalg.solve(inputs[5], value)
        return (turned - mean) / sd + sd * (coupling @ turned)

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, sd, coupling = _conditional(*inputs[1:5])
        return inputs[5] @ pt.linalg.solve_triangular(
            sd[:, None] ** 2 * coupling, mean + sd * value, lower=False, unit_diagonal=True
        )

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(_conditional(*inputs[1:5])[1]).sum()  # the turn keeps volumes
