"""The features of a trial's outcome model, and its quick approximate fit. No PyMC here.

With a = 1 for treatment and 0 for control, and p the probability of treatment, the predictor is

    baseline(covariates, adjust) + (a - p) * effect(covariates).

Centring the arm on p makes the two parts nearly independent, so that shrinking the baseline
does not bias the effect. It is the outcome in standard units, or its log-odds if binary.

Among more arms, a has an entry for each of one fewer orthogonal contrasts. Their effects share
features and scales, so every two arms have the same prior for their difference.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import expit

from bayesseq.features.feature_map import Block, FeatureMap
from bayesseq.links.laplace import Laplace
from bayesseq.links.trial.horseshoe import approximate_horseshoe
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.logistic import chunks

__all__ = ["FOUND", "PARTS", "Features", "TrialPredictor", "arm_codes", "baseline_table"]

PARTS = ("baseline", "effect")
FOUND = Block("joint", -2)
"""A block of one step or product, which can vanish alone."""
_LOG_ODDS_UNIT = 2.0  # about the standard deviation of the logistic distribution


def arm_codes(arms: int) -> Floats:
    """Each arm's place on the contrasts, (arm, contrast). Every two are a distance of 1 apart."""
    return -helmert(arms).T / np.sqrt(2)


def baseline_table(values: Floats, propensity: Floats) -> Floats:
    """Propensities that vary are columns of the baseline, whose mean they shift."""
    varied = np.ptp(propensity, axis=0).any()
    return np.column_stack([values, propensity[:, 1:]]) if varied else values


class Features(NamedTuple):
    """Both parts' features, each led by a column of ones, and the probability of each arm."""

    baseline: Floats
    effect: Floats
    propensity: Floats

    def take(self, rows: Bools | Ints | slice) -> "Features":
        """The features of some patients."""
        return Features(*(part[rows] for part in self))

    def contrasts(self, arm: Ints | int) -> Floats:
        """An arm less its expectation, (patient, contrast)."""
        codes = arm_codes(self.propensity.shape[1])
        return codes[arm] - self.propensity @ codes

    def regressors(self, arm: Ints, rows: Ints | None = None) -> Floats:
        """The columns whose coefficients are the baseline's and then each contrast's.

        With `rows`, the arms and the result are of those patients alone.
        """
        rows = np.arange(len(arm)) if rows is None else rows
        width = self.baseline.shape[1] + (self.propensity.shape[1] - 1) * self.effect.shape[1]
        result = np.empty((len(rows), width))
        for chunk in chunks(len(rows)):
            own = self.take(rows[chunk])
            modified = own.contrasts(arm[chunk]).T[..., None] * own.effect
            result[chunk] = np.hstack([own.baseline, *modified])
        return result


class TrialPredictor(NamedTuple):
    """The two parts' features, and the outcome's `centre` and `spread` (0 and 1 if binary)."""

    baseline: FeatureMap
    effect: FeatureMap
    arms: int
    binary: bool
    centre: float
    spread: float

    @property
    def parts(self) -> dict[str, FeatureMap]:
        """The feature maps by name, in the order of their coefficients."""
        return dict(zip(PARTS, (self.baseline, self.effect), strict=True))

    @property
    def constants(self) -> list[int]:
        """The positions of the intercept and each contrast's average among the regressors."""
        first, width = len(self.baseline.block) + 1, len(self.effect.block) + 1
        return [0, *range(first, first + width * (self.arms - 1), width)]

    @property
    def gaps(self) -> Ints:
        """Where to insert the `constants` among the other coefficients."""
        return self.constants - np.arange(self.arms)

    @property
    def unit(self) -> float:
        """The size of a large effect on the predictor."""
        return _LOG_ODDS_UNIT if self.binary else 1.0

    def features(self, values: Floats, propensity: Floats) -> Features:
        """The features of complete `values`."""
        baseline = np.insert(self.baseline.matrix(baseline_table(values, propensity)), 0, 1.0, 1)
        effect = np.insert(self.effect.matrix(values), 0, 1.0, 1)
        return Features(baseline, effect, propensity)

    def blocks(self) -> Ints:
        """Each feature's block, counted through both parts."""
        effect = self.effect.block + len(self.baseline.blocks)
        return np.append(self.baseline.block, np.tile(effect, self.arms - 1))

    def groups(self) -> list[str]:
        """Each block's part and kind, such as "effect_linear"."""
        return [
            f"{name}_{'found' if block == FOUND else block.kind}"
            for name, part in self.parts.items()
            for block in part.blocks
        ]

    def subjects(self) -> list[str]:
        """The column, step or product that each block is about."""
        return [subject for part in self.parts.values() for subject in _subjects(part)]

    def names(self) -> list[str]:
        """A label for each feature."""
        titles = ["effect"] if self.arms == 2 else [f"effect {n}" for n in range(1, self.arms)]
        baseline, effect = map(_names, self.parts.values())
        return [f"baseline: {name}" for name in baseline] + [
            f"{title}: {name}" for title in titles for name in effect
        ]

    def amplitude(self) -> Floats:
        """Each feature's prior standard deviation at a scale and a relevance of 1."""
        _, group, sizes = np.unique(self.groups(), return_inverse=True, return_counts=True)
        own = np.append(self.baseline.amplitude, np.tile(self.effect.amplitude, self.arms - 1))
        return self.unit * own / np.sqrt(sizes[group][self.blocks()])

    def approximate(self, regressors: Floats, outcome: Floats, weights: Floats) -> Laplace:
        """Fit an `outcome` in standard units, quickly enough to repeat on every fold."""
        names, group = np.unique(self.groups(), return_inverse=True)
        return approximate_horseshoe(
            regressors,
            outcome,
            weights,
            binary=self.binary,
            amplitude=np.insert(self.amplitude(), self.gaps, 1.25 * self.unit),
            block=np.insert(self.blocks(), self.gaps, -1),
            group=group,
            dense=np.char.endswith(names, "linear"),
        )

    def on_arm(self, features: Features, arm: Ints, coefficients: Floats) -> Floats:
        """The predictor on the arm given, for coefficients (..., regressor)."""
        baseline, contrasts = self._split(coefficients)
        shifts = (contrasts @ features.effect.T * features.contrasts(arm).T).sum(axis=-2)
        return baseline @ features.baseline.T + shifts

    def differences(self, coefficients: Floats) -> Floats:
        """The predictor's coefficients for each arm less the first, (..., arm - 1, feature)."""
        codes = arm_codes(self.arms)
        return (codes[1:] - codes[0]) @ self._split(coefficients)[1]

    def outcomes(
        self, features: Features, coefficients: Floats, shift: Floats | float = 0.0
    ) -> Floats:
        """Expected outcomes, (..., arm, patient), for coefficients (..., regressor).

        The `shift` of the predictor is that of the patient's cluster.
        """
        others = self.differences(coefficients) @ features.effect.T
        first = self._split(coefficients)[0] @ features.baseline.T + shift
        first -= (others * features.propensity.T[1:]).sum(axis=-2)
        predictor = first[..., None, :] + np.insert(others, 0, 0.0, axis=-2)
        return expit(predictor) if self.binary else self.centre + self.spread * predictor

    def effects(
        self, features: Features, coefficients: Floats, shift: Floats | float = 0.0
    ) -> Floats:
        """Each arm less the first in the outcome's units, (..., arm - 1, patient)."""
        if not self.binary:
            return np.tensordot(self.spread * self.differences(coefficients), features.effect.T, 1)
        outcomes = self.outcomes(features, coefficients, shift)
        return outcomes[..., 1:, :] - outcomes[..., :1, :]

    def projection(self, effect_features: Floats) -> Floats:
        """What takes patients' effects to coefficients: a light ridge, heavier on fine detail."""
        penalty = np.diag(np.append(0.0, self.effect.amplitude**-2.0))
        return np.linalg.solve(effect_features.T @ effect_features + penalty, effect_features.T).T

    def importance(self, values: Floats, coefficients: Floats) -> Floats:
        """The spread among `values` of the effect's terms in each covariate, (..., covariate).

        The `coefficients` are as from `differences`. It is the root mean square over pairs of arms.
        """
        basis = self.effect.basis
        raw = basis.features(values)
        raw -= raw.mean(axis=0)
        on_terms = np.insert(coefficients[..., 1:] @ self.effect.rotation.T, 0, 0.0, axis=-2)
        on_terms -= on_terms.mean(axis=-2, keepdims=True)
        members: list[list[int]] = [[] for _ in basis.columns]
        for at, term in enumerate(basis.terms):
            for factor in term:
                members[factor.column].append(at)
        squares = [
            (on_terms[..., own] @ (raw[:, own].T @ raw[:, own]) * on_terms[..., own]).sum((-2, -1))
            for own in members
        ]
        return np.sqrt(np.maximum(np.stack(squares, -1), 0) * 2 / (self.arms - 1) / len(raw))

    def _split(self, coefficients: Floats) -> tuple[Floats, Floats]:
        baseline, rest = np.split(coefficients, self.constants[1:2], axis=-1)
        return baseline, rest.reshape(*rest.shape[:-1], self.arms - 1, -1)


def _subjects(part: FeatureMap) -> list[str]:
    terms, subjects = part.basis.names(), []
    for at, block in enumerate(part.blocks):
        if block != FOUND:
            subjects.append(part.basis.columns[max(block.column, 0)].name)
            continue
        own = np.flatnonzero(part.rotation[:, part.block == at])
        subjects.append(terms[own[0]] if len(own) else f"unused {len(part.blocks) - at}")
    return subjects


def _names(part: FeatureMap) -> list[str]:
    subjects, pairs = _subjects(part), zip(part.block, part.names(), strict=True)
    return [subjects[at] if part.blocks[at] == FOUND else name for at, name in pairs]
