"""What each set of a study's tests says about the risk."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesseq.features.feature_map import FeatureMap, map_features
from bayesseq.rules.stages.risk import Score
from bayesseq.sequential.projection import Projection, histories
from bayesseq.sequential.risk import CompletedTable, RiskDraws
from bayesseq.support.arrays import Floats

__all__ = ["Scored", "Subsets", "Tests"]

_GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly

type Tests = frozenset[int]


class Scored(NamedTuple):
    """A score and the training patients' values of it, through every completed table in turn.

    `held_out` is each patient's value had they been left out, and `rank_shift` the part of that
    change which moves them among the other patients.
    """

    score: Score
    log_odds: Floats
    held_out: Floats
    rank_shift: Floats


class Subsets:
    """What each set of tests says about the risk, worked out once."""

    def __init__(self, risk: RiskDraws) -> None:
        self.risk = risk
        self._features: dict[Tests, FeatureMap] = {}
        self._scored: dict[Tests, Scored] = {}

    @cached_property
    def values(self) -> Floats:
        """Every completed table, one under another."""
        return np.vstack([self.risk.values(number) for number in self.risk.tables])

    @cached_property
    def weights(self) -> Floats:
        """The weight of each row of `values`; they sum to 1."""
        return np.tile(self.risk.cohort.weights, len(self.risk.tables)) / len(self.values)

    @cached_property
    def mean_risk(self) -> Floats:
        """The posterior-mean risk of each row of `values`."""
        return np.concatenate([self.risk.table(number).mean_risk for number in self.risk.tables])

    @cached_property
    def guarded_shares(self) -> Floats:
        """Each row's expected share of the class that the target guards; they sum to 1."""
        rules_out = self.risk.cohort.study.target.rules_out
        shares = self.weights * (self.mean_risk if rules_out else 1 - self.mean_risk)
        return shares / shares.sum()

    @cached_property
    def lottery(self) -> Floats:
        """A lottery number for each row of `values`, evenly spread within each level of step 1."""
        patients = len(self.risk.cohort)
        level = histories(self.values[:patients], self.risk.cohort.study.step_columns[0])
        order = np.lexsort([np.random.default_rng(self.risk.seed).random(patients), level])
        numbers = np.argsort(order) * _GOLDEN % 1
        return np.tile(numbers, len(self.risk.tables))

    def columns(self, tests: Tests) -> list[int]:
        """The positions of the tests' columns."""
        return sorted(c for test in tests for c in self.risk.cohort.study.step_columns[test])

    def features(self, tests: Tests) -> FeatureMap:
        """The link's features of the tests' columns."""
        if tests not in self._features:
            basis = self.risk.regression.basis.restricted(self.columns(tests))
            self._features[tests] = map_features(basis, self.values[: len(self.risk.cohort)])
        return self._features[tests]

    def projection(self, tests: Tests, table: CompletedTable) -> Projection:
        """The regression of one table's draws on the tests."""
        return Projection(table, self.features(tests), self.columns(tests))

    def scored(self, tests: Tests) -> Scored:
        """The posterior-mean risk given the tests."""
        if tests not in self._scored:
            projections = (self.projection(tests, self.risk.table(n)) for n in self.risk.tables)
            scores, shifts = zip(*((p.score, p.shifts()) for p in projections), strict=True)
            score = Score(
                basis=scores[0].basis,
                intercept=float(np.mean([each.intercept for each in scores])),
                coefficients=tuple(np.mean([each.coefficients for each in scores], axis=0)),
            )
            log_odds = score(self.values)
            whole, in_rank = np.concatenate(shifts, axis=1)
            self._scored[tests] = Scored(score, log_odds, log_odds + whole, in_rank)
        return self._scored[tests]
