"""Choosing a trial model's features from its outcomes, in a way that a fold can repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesseq.cohort import Column, TrialCohort
from bayesseq.evaluation.outliers import capped
from bayesseq.features.basis import Basis, Factor, Scale, Term
from bayesseq.features.feature_map import FeatureMap, map_features
from bayesseq.features.steps import StepBasis
from bayesseq.links.trial.dictionary import Dictionary
from bayesseq.links.trial.predictor import FOUND, TrialPredictor, baseline_table
from bayesseq.links.trial.search import Found, search
from bayesseq.links.trial.tails import Tails, tails_of
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.size_limits import check_limit
from bayesseq.support.subsamples import some_rows

__all__ = ["MAX_CELLS", "MAX_SLOPES", "QuickFit", "Structure"]

MAX_SLOPES = 750
MAX_CELLS = 250_000_000
_SEARCHED_PATIENTS = 20_000
_JOINT_COLUMNS, _JOINT_DEGREE, _JOINT_TERMS = 4, 4, 160
_SLOTS = 8  # found terms come in multiples of this, so that most trials share a compiled model
_TAIL_ROUNDS = 3


class QuickFit(NamedTuple):
    """Features, their approximate coefficients, and the noise of the patients fitted."""

    predictor: TrialPredictor
    coefficients: Floats
    tails: Tails


@dataclass(frozen=True, eq=False)
class Structure:
    """What a model takes from the columns alone: slopes, and any curves and factors to search."""

    cohort: TrialCohort
    values: Floats
    propensity: Floats
    linear: TrialPredictor
    additive: TrialPredictor
    dictionary: Dictionary | None

    @classmethod
    def of(cls, cohort: TrialCohort, values: Floats, propensity: Floats, *, smooth: bool) -> Self:
        """Prepare complete `values`."""
        table, arms = baseline_table(values, propensity), propensity.shape[1]
        names = ["propensity"] if arms == 2 else [f"propensity {n}" for n in range(1, arms)]
        added = [Column(name=name, kind="numeric") for name in names]
        columns = (*cohort.columns, *added)[: table.shape[1]]
        slopes = sum(max(len(column.levels) - 1, 1) for column in columns)
        check_limit(slopes, MAX_SLOPES, "columns and levels", "Group the rare levels.")
        basis, sample = _basis(columns, table, smooth), table[some_rows(len(table))]

        def predictor(basis: Basis) -> TrialPredictor:
            parts = basis, basis.select(range(len(cohort.trial.covariates)))
            baseline, effect = (map_features(part, sample) for part in parts)
            outcome = cohort.outcome
            return TrialPredictor(baseline, effect, arms, outcome.binary, *outcome.units)

        linear, additive = predictor(basis.slopes()), predictor(basis)
        cells = len(values) * len(additive.blocks())
        check_limit(cells, MAX_CELLS, "patients × features", 'Use link="linear" or fewer columns.')
        dictionary = Dictionary.of(basis, table) if smooth else None
        return cls(cohort, values, propensity, linear, additive, dictionary)

    def fit(self, rows: Ints) -> QuickFit:
        """Choose and fit the features from the outcomes of these patients alone."""
        known = rows[self.cohort.likelihood_weights[rows] > 0]
        predictor, sample = self.linear, some_rows(len(known), _SEARCHED_PATIENTS)
        coefficients, fitted, tails = self._approximate(predictor, known)
        # A product that the model lacks looks like heavy tails, so the first search ignores them.
        outcome = self._outcome(known)
        seen = outcome if predictor.binary else fitted + capped(outcome - fitted)
        for _ in range(0 if self.dictionary is None else 2):
            predictor = self._searched(known[sample], seen[sample], fitted[sample])
            coefficients, fitted, tails = self._approximate(predictor, known)
            if tails.shape != "heavy":
                break
            seen = outcome - tails.excess
        excess = np.zeros(len(self.cohort))
        excess[known] = tails.excess
        return QuickFit(predictor, coefficients, tails._replace(excess=excess))

    def tails(self, residuals: Floats, rows: Ints) -> Tails:
        """Judge some patients' noise, in each arm and along each covariate's slope."""
        if self.linear.binary:
            return Tails("normal", np.zeros(len(rows)))
        arms = self.cohort.arm[rows] == np.arange(self.linear.arms)[:, None]
        contrasts = (arms - self.propensity[rows].T)[len(arms) == 2 :]
        modified = contrasts[..., None] * self.linear.effect.matrix(self.values[rows])
        return tails_of(residuals, np.hstack([arms.T, *modified]))

    def _outcome(self, rows: Ints) -> Floats:
        return (self.cohort.outcome.values[rows] - self.linear.centre) / self.linear.spread

    def _approximate(self, predictor: TrialPredictor, rows: Ints) -> tuple[Floats, Floats, Tails]:
        """The coefficients, the fitted predictor, and the noise about it."""
        arm, weights = self.cohort.arm[rows], self.cohort.likelihood_weights[rows]
        regressors = predictor.features(self.values, self.propensity).regressors(arm, rows)
        outcome = self._outcome(rows)
        tails = Tails("normal", np.zeros(len(rows)))
        for _ in range(1 + _TAIL_ROUNDS):
            coefficients = predictor.approximate(regressors, outcome - tails.excess, weights).mean
            fitted, before = regressors @ coefficients, tails
            tails = self.tails(outcome - fitted, rows)
            if np.abs(tails.excess - before.excess).max() < 0.1 * np.std(outcome - fitted):
                break
        return coefficients, fitted, tails

    def _searched(self, rows: Ints, outcome: Floats, fitted: Floats) -> TrialPredictor:
        """The additive model with what a search adds, given a first fit of these patients."""
        assert self.dictionary
        weights = self.cohort.likelihood_weights[rows]
        size = float(weights.sum())
        if self.linear.binary:  # Newton's working outcome, on the log-odds
            variance = np.maximum(expit(fitted) * expit(-fitted), 1e-3)
            outcome, weights = fitted + (outcome - expit(fitted)) / variance, weights * variance
        arms = (self.cohort.arm == np.arange(self.linear.arms)[:, None]) - self.propensity.T
        found = search(
            self.dictionary.take(rows),
            outcome,
            weights,
            arms[:, rows],
            covariates=len(self.cohort.trial.covariates),
            size=size,
        )
        sample = baseline_table(self.values, self.propensity)[some_rows(len(self.values))]
        baseline, effect = (
            _extended(part, own, self.dictionary.basis, sample)
            for part, own in zip(self.additive.parts.values(), found, strict=True)
        )
        return self.additive._replace(baseline=baseline, effect=effect)


def _basis(columns: Sequence[Column], table: Floats, smooth: bool) -> Basis:
    """Slopes and curves. A column without long tails keeps its own spacing, and not its ranks'."""

    def evenly_spaced(scale: Scale, values: Floats) -> Scale:
        if len(scale.knots) < 3:
            return scale
        clipped = values.clip(scale.knots[0], scale.knots[-1])
        scores = ((scale.knots - clipped.mean()) / clipped.std()).round(4)
        short = np.abs(scores).max() < 1.25 * np.abs(scale.scores).max()
        return scale.model_copy(update={"scores": tuple(scores.tolist())}) if short else scale

    basis = Basis.fit(columns, table, smooth=smooth)
    scales = tuple(map(evenly_spaced, basis.scales, table.T))
    additive = basis.with_terms(term for term in basis.terms if len(term) == 1)
    return additive.model_copy(update={"scales": scales})


def _extended(additive: FeatureMap, found: Found, steps: StepBasis, values: Floats) -> FeatureMap:
    """Add a joint Gaussian process of the columns that matter most, and the terms `found`."""
    basis = additive.basis
    leading = np.argsort(-found.strength[: len(basis.columns)], kind="stable")[:_JOINT_COLUMNS]
    own = basis.restricted(leading.tolist())
    joint = map_features(own.with_terms([*own.terms, *_joint_terms(own)]), values)
    kept = joint.kinds() == "joint"
    new = [term for term in found.terms if len(term) > 1 or term[0].order < 0]
    raw = steps.with_terms(new).features(values)
    spread, slots = np.maximum(raw.std(axis=0), 0.1), _SLOTS * max(1, -(-len(new) // _SLOTS))
    pieces = [
        (basis.terms, additive.rotation),
        (joint.basis.terms, joint.rotation[:, kept]),
        (new, np.eye(len(new), slots) / spread[:, None]),
    ]
    place = {term: at for at, term in enumerate({t: 0 for terms, _ in pieces for t in terms})}
    rotations = [np.zeros((len(place), rotation.shape[1])) for _, rotation in pieces]
    for whole, (terms, rotation) in zip(rotations, pieces, strict=True):
        whole[[place[term] for term in terms]] = rotation
    blocks = (*additive.blocks, *joint.blocks[-1:] * bool(kept.any()))
    offset = np.pad(raw.mean(axis=0) / spread, (0, slots - len(new)))
    return FeatureMap(
        basis=steps.keeping(len(basis.columns), list(place)),
        rotation=np.hstack(rotations),
        offset=np.concatenate([additive.offset, joint.offset[kept], offset]),
        amplitude=np.concatenate([additive.amplitude, joint.amplitude[kept], np.ones(slots)]),
        block=np.r_[
            additive.block, np.full(kept.sum(), len(blocks) - 1), len(blocks) + np.r_[:slots]
        ],
        blocks=(*blocks, *[FOUND] * slots),
    )


def _joint_terms(basis: Basis) -> list[Term]:
    """Products of any number of the columns' factors, by degree. A slope stands for cosine 1."""
    by_column: dict[int, list[tuple[int, Factor]]] = {}
    for (factor,), kind in zip(basis.terms, basis.kinds(), strict=True):
        degree = 1 if kind == "linear" else factor.order
        if kind == "linear" or 1 < degree < _JOINT_DEGREE:
            by_column.setdefault(factor.column, []).append((degree, factor))
    ranked = sorted(
        (sum(degree for degree, _ in factors), tuple(factor for _, factor in factors))
        for order in range(2, len(by_column) + 1)
        for group in combinations(by_column.values(), order)
        for factors in product(*(own[:12] for own in group))
    )
    return [term for degree, term in ranked if degree <= _JOINT_DEGREE][:_JOINT_TERMS]
