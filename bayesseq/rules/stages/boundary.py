"""What a saved treatment rule is made of. No part holds a patient's row."""

from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from bayesseq.cohort import encode
from bayesseq.features.basis import Basis
from bayesseq.rules.stages.risk import Part
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_rows, quoted

__all__ = [
    "KERNELS",
    "MEASURES",
    "Boundary",
    "EffectCurve",
    "Evidence",
    "Inequality",
    "Kernel",
    "check_kernel",
    "gaussian_kernel",
]

type Kernel = Literal["linear", "gaussian"]
type Vector = tuple[float, ...]

KERNELS: tuple[Kernel, ...] = ("linear", "gaussian")
MEASURES = (
    "value",
    "gain_over_constant",
    "share_treated",
    "average_effect",
    "constant_value",
    "tailoring_gain",
)
_CHUNK = 20_000
_DECIMALS = 3  # of a written rule, where its weightiest term has a spread of 1 to 10
_TIE = 1e-8


def check_kernel(kernel: str, *others: str) -> None:
    """Refuse a name that is neither a kernel's nor among `others`."""
    if kernel not in (choices := [*others, *KERNELS]):
        raise InputError(f"kernel must be one of {choices}, not {quoted(kernel)}.")


def gaussian_kernel(points: Floats, centres: Floats) -> Floats:
    """``exp(-|point - centre|**2 / 2)``, (point, centre)."""
    exponent = points @ centres.T
    exponent -= 0.5 * (points**2).sum(axis=1)[:, None]
    exponent -= 0.5 * (centres**2).sum(axis=1)
    return np.exp(exponent, out=exponent)


class Inequality(NamedTuple):
    """Treat where ``scale * (terms @ factors - cut)`` is above zero. The `first` factor is 1."""

    scale: float
    factors: pd.Series
    first: int
    cut: float


class Boundary(Part):
    """A score that is positive for the patients to treat.

    The inputs are the basis' features times `weights`. The score is linear in them or, where
    there are `centres`, in their Gaussian kernels with those. Without terms it is a constant.
    """

    basis: Basis
    weights: Vector = ()
    centres: tuple[Vector, ...] = ()
    slopes: Vector = ()
    intercept: float

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        widths = {len(self.basis.terms), len(self.weights), *map(len, self.centres)}
        if len(widths) > 1 or len(self.slopes) != len(self.centres or self.weights):
            raise ValueError("the boundary's terms, weights, centres and slopes do not match")
        return self

    @property
    def used(self) -> list[int]:
        """The positions of the columns that the score needs, most important first."""
        return list(dict.fromkeys(term[0].column for term in self.basis.terms))

    def read(self, table: pd.DataFrame) -> Floats:
        """Encode the columns that the score needs, and refuse a blank there. The rest are NaN."""
        columns = [self.basis.columns[position] for position in self.used]
        needed = encode(table, columns, required=[column.name for column in columns])
        for column, blank in zip(columns, np.isnan(needed).T, strict=True):
            if blank.any():
                raise InputError(
                    f"The rule needs {quoted(column.name)}, which is blank in "
                    f"{name_rows(table.index[blank])}. Fill it in, or leave those patients out."
                )
        values = np.full((len(table), len(self.basis.columns)), np.nan)
        values[:, self.used] = needed
        return values

    def score(self, values: Floats) -> Floats:
        """Each patient's score."""
        weights, slopes, centres = map(np.array, (self.weights, self.slopes, self.centres))
        scores = np.full(len(values), self.intercept)
        for start in range(0, len(values), _CHUNK):
            inputs = self.basis.features(values[start : start + _CHUNK]) * weights
            expanded = gaussian_kernel(inputs, centres) if self.centres else inputs
            scores[start : start + _CHUNK] += expanded @ slopes
        return scores

    def in_own_units(self) -> tuple[float, pd.Series]:
        """A linear score's intercept, and its slope for each unit of a column or for a level."""
        origin = np.array([[-1.0 if column.levels else 0.0 for column in self.basis.columns]])
        probes = np.repeat(origin, len(self.basis.terms) + 1, axis=0)
        steps = [self.basis.scales[column].spread for ((column, _),) in self.basis.terms]
        for probe, ((column, order),), step in zip(
            probes[1:], self.basis.terms, steps, strict=True
        ):
            probe[column] = order if self.basis.columns[column].levels else step
        features = self.basis.features(probes)
        slopes = np.diag(features[1:] - features[0]) / steps * self.weights * self.slopes
        return float(self.score(origin)[0]), pd.Series(slopes, self.basis.names(), name="slope")

    def inequality(self) -> Inequality:
        """A linear score in round numbers, and in the units of its main numeric column if any."""
        intercept, slopes = self.in_own_units()
        scales = [(self.basis.scales[column], order) for ((column, order),) in self.basis.terms]
        means = np.array([s.shares[order] if s.shares else s.centre for s, order in scales])
        spreads = np.array([scale.spread for scale, _ in scales])
        sizes = np.abs(slopes.to_numpy()) * spreads
        numeric = (sizes > 0.01 * sizes.max()) & [not scale.shares for scale, _ in scales]
        first = int(numeric.argmax() if numeric.any() else sizes.argmax())
        scale = float(slopes.iloc[first])

        def rounded(value: float, spread: float) -> float:
            magnitude = np.log10(sizes.max() / abs(scale) / spread) + _TIE
            return round(float(value), _DECIMALS - int(np.floor(magnitude))) + 0.0

        factors = pd.Series(map(rounded, slopes / scale, spreads), slopes.index)
        factors.iloc[first] = 1.0
        # The average patient keeps their score, however far a column lies from zero.
        cut = factors @ means - (intercept + slopes @ means) / scale
        return Inequality(scale, factors, first, rounded(cut, 1.0))

    def as_written(self) -> Self:
        """The linear score that is exactly its `inequality`, without the columns that drop out.

        Whole-number covariates put patients on the boundary itself. Unrounded, the solver's noise
        would give them either arm, whatever the rule in words says.
        """
        scale, factors, _, cut = self.inequality()
        columns = np.array([term[0].column for term in self.basis.terms])
        kept = np.isin(columns, columns[factors != 0])
        unit = self.model_copy(
            update={
                "basis": self.basis.restricted(columns[kept]),
                "weights": tuple(np.array(self.weights)[kept].tolist()),
                "slopes": (1.0,) * kept.sum(),
            }
        )
        slopes = scale * factors[kept].to_numpy() / unit.in_own_units()[1].to_numpy()
        moved = unit.model_copy(update={"slopes": tuple(slopes.tolist())})
        intercept = self.intercept - moved.in_own_units()[0] - scale * cut - _TIE
        return moved.model_copy(update={"intercept": intercept})


class EffectCurve(Part):
    """A normal approximation to the posterior of the effect at any covariates.

    `loadings` has a row for the constant and one for each term. Its first column gives the
    posterior mean, and the squares of the others sum to the variance.
    """

    basis: Basis
    loadings: tuple[Vector, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        widths = set(map(len, self.loadings))
        if len(self.loadings) != len(self.basis.terms) + 1 or len(widths) > 1 or 0 in widths:
            raise ValueError("the effect's terms and loadings do not match")
        return self

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """The effect's mean and standard deviation; NaN for patients with a blank."""
        loadings = np.array(self.loadings)
        mean, sd = np.empty((2, len(values)))
        for start in range(0, len(values), _CHUNK):
            rows = slice(start, start + _CHUNK)
            parts = self.basis.combine(values[rows], loadings[1:])
            parts += loadings[0]
            mean[rows] = parts[:, 0]
            sd[rows] = np.sqrt(np.einsum("ij,ij->i", parts[:, 1:], parts[:, 1:]))
        blank = np.isnan(values).any(axis=1)
        mean[blank] = sd[blank] = np.nan
        return mean, sd


class Evidence(Part):
    """Why the rule was adopted, and how it should perform.

    Attributes
    ----------
    patients, chains : int
    constant_treats : bool
        Whether the better constant rule treats everyone, or no one.
    heterogeneity_z : float
        How well effects predicted without a patient agree with that patient's outcome. It is
        near 0 if the effect is the same for all.
    prob_gain : float
        The posterior probability that the best tailored rule beats the constant one.
    differing : int
        The patients for whom a tailored rule, learnt without them, differs from the constant.
    draws : dict
        Each measure of performance, chain by chain.
    """

    patients: int
    chains: int
    constant_treats: bool
    heterogeneity_z: float
    prob_gain: float
    differing: int
    draws: dict[str, Vector]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        lengths = set(map(len, self.draws.values()))
        whole = (
            set(self.draws) == set(MEASURES)
            and len(lengths) == 1
            and 0 < self.chains <= min(lengths)
        )
        if not whole or min(lengths) % self.chains:
            raise ValueError("the draws of performance are incomplete")
        return self
