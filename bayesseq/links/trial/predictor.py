"""The features of a trial's outcome model, and its quick approximate fit. No PyMC here.

With a = 1 for treatment and 0 for control, and p the probability of treatment, the predictor is

    baseline(covariates, adjust) + (a - p) * effect(covariates).

Centring the arm on p makes the two parts nearly independent, so that shrinking the baseline
does not bias the effect. It is the outcome in standard units, or its log-odds if binary.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from bayesseq.cohort import Column, TrialCohort
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import Block, FeatureMap, map_features
from bayesseq.links.laplace import Laplace
from bayesseq.links.trial.horseshoe import approximate_horseshoe
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.logistic import chunks
from bayesseq.support.size_limits import check_limit

__all__ = ["MAX_CELLS", "MAX_SLOPES", "PARTS", "Features", "TrialPredictor"]

PARTS = ("baseline", "effect")
MAX_SLOPES = 750
MAX_CELLS = 250_000_000
_PAIR = Block("joint", -2)
_LOG_ODDS_UNIT = 2.0  # about the standard deviation of the logistic distribution


class Features(NamedTuple):
    """Both parts' features, each led by a column of ones, and the probability of treatment."""

    baseline: Floats
    effect: Floats
    propensity: Floats

    def take(self, rows: Bools | Ints | slice) -> "Features":
        """The features of some patients."""
        return Features(*(part[rows] for part in self))

    def regressors(self, treated: Bools, rows: Ints | None = None) -> Floats:
        """The columns whose coefficients are the baseline's and then the effect's."""
        rows = np.arange(len(treated)) if rows is None else rows
        result = np.empty((len(rows), self.baseline.shape[1] + self.effect.shape[1]))
        for chunk in chunks(len(rows)):
            baseline, effect, propensity = self.take(rows[chunk])
            contrast = (treated[rows[chunk]] - propensity)[:, None]
            result[chunk] = np.hstack([baseline, contrast * effect])
        return result


class TrialPredictor(NamedTuple):
    """The two parts' features, and the outcome's `centre` and `spread` (0 and 1 if binary)."""

    baseline: FeatureMap
    effect: FeatureMap
    binary: bool
    centre: float
    spread: float

    @classmethod
    def fit(cls, data: TrialCohort, values: Floats, propensity: Floats, *, smooth: bool) -> Self:
        """Learn both parts from complete `values`."""
        table, outcome = _baseline_table(values, propensity), data.outcome.filled
        columns = (*data.columns, Column(name="propensity", kind="numeric"))[: table.shape[1]]
        slopes = sum(max(len(column.levels) - 1, 1) for column in columns)
        check_limit(slopes, MAX_SLOPES, "columns and levels", "Group the rare levels.")
        baseline = map_features(Basis.fit(columns, table, smooth=smooth, outcome=outcome), table)
        covariates = data.columns[: len(data.trial.covariates)]
        basis = Basis.fit(covariates, values, smooth=smooth)
        additive = map_features(basis.with_terms(t for t in basis.terms if len(t) == 1), values)
        cells = len(values) * (len(baseline.block) + len(additive.block))
        check_limit(cells, MAX_CELLS, "patients × features", 'Use link="linear" or fewer columns.')
        first = cls(baseline, additive, data.outcome.binary, *data.outcome.units)
        if not smooth:
            return first
        # Where not all covariates can interact, those that matter most alone do.
        features = first.features(values, propensity)
        fitted = first.approximate(
            features.regressors(data.treated), outcome, data.likelihood_weights
        ).mean
        contrast = features.effect @ fitted[first.constants[1] :]
        basis = Basis.fit(covariates, values, smooth=True, outcome=contrast)
        return first._replace(effect=_with_sparse_pairs(basis, values))

    @property
    def parts(self) -> dict[str, FeatureMap]:
        """The feature maps by name, in the order of their coefficients."""
        return dict(zip(PARTS, (self.baseline, self.effect), strict=True))

    @property
    def constants(self) -> list[int]:
        """The positions of the intercept and the average effect among the regressors."""
        return [0, len(self.baseline.block) + 1]

    @property
    def unit(self) -> float:
        """The size of a large effect on the predictor."""
        return _LOG_ODDS_UNIT if self.binary else 1.0

    def features(self, values: Floats, propensity: Floats) -> Features:
        """The features of complete `values`."""
        baseline = np.insert(self.baseline.matrix(_baseline_table(values, propensity)), 0, 1.0, 1)
        effect = np.insert(self.effect.matrix(values), 0, 1.0, 1)
        return Features(baseline, effect, propensity)

    def standardise(self, outcome: Floats) -> Floats:
        """The outcome as the model sees it."""
        return (outcome - self.centre) / self.spread

    def blocks(self) -> Ints:
        """Each feature's block, counted through both parts."""
        return np.append(self.baseline.block, self.effect.block + len(self.baseline.blocks))

    def groups(self) -> list[str]:
        """Each block's part and kind, such as "effect_linear"."""
        return [
            f"{name}_{'pair' if block == _PAIR else block.kind}"
            for name, part in self.parts.items()
            for block in part.blocks
        ]

    def subjects(self) -> list[str]:
        """The column, or pair of slopes, that each block is about."""
        pairs = reversed(self.effect.basis.names())
        backwards = [
            next(pairs) if block == _PAIR else part.basis.columns[max(block.column, 0)].name
            for part in (self.effect, self.baseline)
            for block in reversed(part.blocks)
        ]
        return backwards[::-1]

    def names(self) -> list[str]:
        """A label for each feature."""
        names = [f"{name}: {own}" for name, part in self.parts.items() for own in part.names()]
        if pairs := self.effect.blocks.count(_PAIR):
            names[-pairs:] = [f"effect: {name}" for name in self.subjects()[-pairs:]]
        return names

    def amplitude(self) -> Floats:
        """Each feature's prior standard deviation at a scale and a relevance of 1."""
        _, group, sizes = np.unique(self.groups(), return_inverse=True, return_counts=True)
        own = np.append(self.baseline.amplitude, self.effect.amplitude)
        return self.unit * own / np.sqrt(sizes[group][self.blocks()])

    def approximate(self, regressors: Floats, outcome: Floats, weights: Floats) -> Laplace:
        """Fit without sampling, quickly enough to repeat on every fold."""
        at = [0, len(self.baseline.block)]
        return approximate_horseshoe(
            regressors,
            self.standardise(outcome),
            weights,
            binary=self.binary,
            amplitude=np.insert(self.amplitude(), at, 1.25 * self.unit),
            block=np.insert(self.blocks(), at, -1),
            group=np.unique(self.groups(), return_inverse=True)[1],
        )

    def at_arms(self, features: Features, treated: Bools, coefficients: Floats) -> Floats:
        """The predictor on the arm given, for coefficients (..., regressor)."""
        baseline, effect = np.split(coefficients, self.constants[1:], axis=-1)
        contrast = (treated - features.propensity) * (effect @ features.effect.T)
        return baseline @ features.baseline.T + contrast

    def outcomes(
        self, features: Features, coefficients: Floats, shift: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        """Expected outcomes under control and treatment, for coefficients (..., regressor).

        The `shift` of the predictor is that of the patient's cluster.
        """
        baseline, effect = np.split(coefficients, self.constants[1:], axis=-1)
        contrast = effect @ features.effect.T
        control = baseline @ features.baseline.T - features.propensity * contrast + shift
        if self.binary:
            return expit(control), expit(control + contrast)
        control = self.centre + self.spread * control
        return control, control + self.spread * contrast

    def effects(
        self, features: Features, coefficients: Floats, shift: Floats | float = 0.0
    ) -> Floats:
        """Treatment less control, in the outcome's units."""
        if not self.binary:
            return self.spread * coefficients[..., self.constants[1] :] @ features.effect.T
        control, treatment = self.outcomes(features, coefficients, shift)
        return treatment - control

    def projection(self, effect_features: Floats) -> Floats:
        """What takes patients' effects to coefficients: a light ridge, heavier on fine detail."""
        penalty = np.diag(np.append(0.0, self.effect.amplitude**-2.0))
        return np.linalg.solve(effect_features.T @ effect_features + penalty, effect_features.T).T


def _with_sparse_pairs(basis: Basis, values: Floats) -> FeatureMap:
    """A map that ends with the products of two slopes, each a block that can vanish alone."""
    slopes = {t[0] for t, kind in zip(basis.terms, basis.kinds(), strict=True) if kind == "linear"}
    pairs = [term for term in basis.terms if len(term) == 2 and slopes.issuperset(term)]
    rest = map_features(basis.with_terms(term for term in basis.terms if term not in pairs), values)
    return FeatureMap(
        basis=basis.with_terms([*rest.basis.terms, *pairs]),
        rotation=block_diag(rest.rotation, np.eye(len(pairs))),
        offset=np.append(rest.offset, basis.with_terms(pairs).features(values).mean(axis=0)),
        amplitude=np.append(rest.amplitude, np.ones(len(pairs))),
        block=np.append(rest.block, len(rest.blocks) + np.arange(len(pairs))),
        blocks=(*rest.blocks, *[_PAIR] * len(pairs)),
    )


def _baseline_table(values: Floats, propensity: Floats) -> Floats:
    """A propensity that varies is a column of the baseline, whose mean it shifts."""
    return np.column_stack([values, propensity]) if np.ptp(propensity) else values
