"""Tests in some order: the scores that they give at each step, and the chains of their risks."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayesseq.cohort.goals import Limit
from bayesseq.dual import CLIP, Chains, Layout, build_chains, solve
from bayesseq.evaluation.calibration import HeldOut
from bayesseq.features.feature_map import FeatureMap, map_features
from bayesseq.rules.stages.risk import Score, Strata
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.projection import MANY_ALIKE, Projection, histories
from bayesseq.sequential.risk import CompletedTable, RiskDraws
from bayesseq.sequential.strata import find_strata
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability
from bayesseq.support.notes import Note
from bayesseq.support.threads import single_blas_thread

__all__ = ["Pathway", "Scored", "StepDraws", "Subsets", "Tie", "step_draws"]

_FEWEST_NODES, _MOST_NODES, _MOST_ATOMS = 24, 128, 64
_SPACING = 4.0  # of nodes, over √patients: about the posterior sd of a patient's log-odds
_LARGE = 20_000
_PATIENTS_PER_ATOM = 10
_TIED_SHARE = 0.05  # equal patients in a smaller group than this move no rule far
_WORTH_STRATA = 0.01  # the fall in error, at some budget, for which a protocol is made more complex
_TRIAL_SPENDING = (0.05, 0.1, 0.2, 0.35, 0.5)
_FOREIGN = 0.05  # the unexplained share above which outside risks are projected at the last step
_GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly
_TRACE = 1e-3  # of a flattened step, which keeps its patients in order

type Tests = frozenset[int]


class Scored(NamedTuple):
    """A score and the training patients' values of it, through every imputed table in turn."""

    score: Score
    log_odds: Floats
    held_out: Floats


class Tie(NamedTuple):
    """Many patients with equal results, at a step whose other results are too many to list."""

    step: int
    stratum: int
    log_odds: float
    share: float


class Subsets:
    """What each set of tests says about the risk, worked out once."""

    def __init__(self, risk: RiskDraws) -> None:
        self.risk = risk
        self._designs: dict[Tests, FeatureMap] = {}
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

    def design(self, tests: Tests) -> FeatureMap:
        """The link's features of the tests' columns."""
        if tests not in self._designs:
            basis = self.risk.regression.basis.restricted(self.columns(tests))
            self._designs[tests] = map_features(basis, self.values[: len(self.risk.cohort)])
        return self._designs[tests]

    def projection(self, tests: Tests, table: CompletedTable) -> Projection:
        """The regression of one table's draws on the tests."""
        return Projection(table, self.design(tests), self.columns(tests))

    def scored(self, tests: Tests) -> Scored:
        """The posterior-mean risk given the tests."""
        if tests not in self._scored:
            projections = (self.projection(tests, self.risk.table(n)) for n in self.risk.tables)
            scores, shifts = zip(*((p.score, p.held_out_shift) for p in projections), strict=True)
            score = Score(
                basis=scores[0].basis,
                intercept=float(np.mean([each.intercept for each in scores])),
                coefficients=tuple(np.mean([each.coefficients for each in scores], axis=0)),
            )
            log_odds = score(self.values)
            self._scored[tests] = Scored(score, log_odds, log_odds + np.concatenate(shifts))
        return self._scored[tests]


class Pathway:
    """An order of steps, each a group of the study's tests given together."""

    def __init__(self, subsets: Subsets, steps: Sequence[Sequence[int]]) -> None:
        self.subsets, self.risk = subsets, subsets.risk
        self.known = [frozenset(chain(*steps[: t + 1])) for t in range(len(steps))]
        self.costs = np.array([self.risk.cohort.study.costs[list(step)].sum() for step in steps])
        self.problem = Programmes(self.risk.cohort.study, self.costs)

    @cached_property
    def scored(self) -> list[Scored]:
        """The posterior-mean risk at each step."""
        return [self.subsets.scored(tests) for tests in self.known]

    @cached_property
    def _atoms(self) -> list[Ints]:
        """Each row's history at the leading steps whose histories are few enough to list."""
        most = min(_MOST_ATOMS, max(len(self.risk.cohort) // _PATIENTS_PER_ATOM, 3))
        atoms = []
        for tests in self.known:
            atom = histories(self.subsets.values, self.subsets.columns(tests))
            if atom.max() >= most:
                break
            atoms.append(atom)
        return atoms

    @cached_property
    def ties(self) -> list[Tie]:
        """The large groups that no cut-off can part, such as those below a limit of detection."""
        values, ties = self.subsets.values[: len(self.risk.cohort)], []
        least = max(_PATIENTS_PER_ATOM, _TIED_SHARE * len(values))
        for step in range(len(self._atoms), len(self.known)):
            history = histories(values, self.subsets.columns(self.known[step]))
            _, rows, counts = np.unique(history, return_index=True, return_counts=True)
            for row, count in zip(rows[counts >= least], counts[counts >= least], strict=True):
                stratum = self.mean_chain[1].group[step, row]
                log_odds = self.scored[step].log_odds[row]
                ties.append(Tie(step, stratum, log_odds, count / len(values)))
        return ties

    @cached_property
    def strata(self) -> list[Strata | None]:
        """The subgroups of each step, where there is evidence of any and they lower the front."""
        rows = slice(len(self.risk.cohort))
        strata: list[Strata | None] = [None] * len(self.known)
        for step in range(len(self._atoms), len(self.known) - 1):
            now, *later = (self.scored[t].log_odds[rows] for t in (step, step + 1, -1))
            features = self.subsets.design(self.known[step])
            found = find_strata(features, self.subsets.values[rows], now, np.stack(later))
            finer = [*strata[:step], found, *strata[step + 1 :]]
            if found and np.max(self._errors(strata) - self._errors(finer)) > _WORTH_STRATA:
                strata = finer
        return strata

    @cached_property
    def groups(self) -> Ints:
        """Each row's history at discrete steps and stratum at the others, (step, row)."""
        return self._groups(self.strata)

    def held_out_risks(self, step: int) -> HeldOut:
        """Each patient's risk at a step, estimated without their outcome."""
        scored, tables = self.scored[step], len(self.risk.tables)
        # Among equal patients, leaving one out ranks every case below every control.
        _, alike, sizes = np.unique(
            scored.log_odds.round(9), return_inverse=True, return_counts=True
        )
        shared = np.bincount(alike, scored.held_out) / sizes
        log_odds = np.where(sizes[alike] >= MANY_ALIKE * tables, shared[alike], scored.held_out)
        cases = np.tile(self.risk.cohort.cases, tables)
        return HeldOut(log_odds, cases, self.subsets.weights, tables)

    def layout(self, table: int) -> Layout:
        """The states of one imputed table's patients, on grids as fine as the data can resolve."""
        patients = len(self.risk.cohort)
        spans = np.maximum.accumulate([np.ptp(s.log_odds.clip(*self._clip)) for s in self.scored])
        nodes = 8 * np.ceil(spans * np.sqrt(patients) / _SPACING / 8).astype(int)
        nodes = nodes.clip(_FEWEST_NODES, _MOST_NODES if patients >= _LARGE else _MOST_NODES // 2)
        return self._layout(self.groups[:, self.risk.rows(table)], nodes)

    @cached_property
    def mean_chain(self) -> tuple[Chains, Layout]:
        """The chain of the posterior-mean risk, over all rows."""
        layout = self._layout(self.groups)
        return self._chain(layout), layout

    def projections(self, table: CompletedTable) -> list[Projection]:
        """The regressions for each step; the last needs none if the risk is already its own."""
        known = self.known if self._unexplained > _FOREIGN else self.known[:-1]
        return [self.subsets.projection(tests, table) for tests in known]

    @property
    def notes(self) -> list[Note]:
        """What a reader should know about how the risks were used."""
        if self._unexplained <= _FOREIGN:
            return []
        return [
            Note(
                "unexplained",
                f"The steps' columns leave {self._unexplained:.0%} of the variance of these risks "
                "unexplained. No protocol can use that part, so every result rests on the rest. "
                "If the "
                "model used another column, add it to a step.",
            )
        ]

    @cached_property
    def _unexplained(self) -> float:
        """The share of the variance of an outside model's risks that the last score misses."""
        if self.risk.regression.features:
            return 0.0
        with single_blas_thread():
            risk = self.subsets.mean_risk
            return float(np.var(risk - probability(self.scored[-1].log_odds)) / (risk.var() + 1e-9))

    @cached_property
    def _clip(self) -> tuple[float, float]:
        """Bounds on the log-odds, wider on the side where a rare outcome puts most patients."""
        centre = float(logit(self.risk.cohort.prevalence))
        return min(-CLIP, centre + 2 - CLIP), max(CLIP, centre - 2 + CLIP)

    def _groups(self, all_strata: Sequence[Strata | None]) -> Ints:
        groups = np.zeros((len(self.known), len(self.subsets.values)), dtype=np.int64)
        for step, strata in enumerate(all_strata):
            if step < len(self._atoms):
                groups[step] = self._atoms[step]
            elif strata:
                groups[step] = strata(self.subsets.values, self.scored[step].log_odds)
        return groups

    def _layout(self, groups: Ints, nodes: Ints | int = _MOST_NODES) -> Layout:
        groups = np.array([np.unique(group, return_inverse=True)[1] for group in groups])
        counts, discrete = groups.max(axis=1) + 1, len(self._atoms)
        atomic = np.arange(len(counts)) < discrete
        nodes = np.where(counts > 1, np.minimum(nodes, _MOST_NODES // 2), nodes)
        nodes, strata = np.where(atomic, counts, nodes), np.where(atomic, 1, counts)
        return Layout(
            nodes, strata, groups, discrete, self.risk.resampling.effective_size, self._clip
        )

    def _chain(self, layout: Layout) -> Chains:
        log_odds = np.array([[scored.log_odds] for scored in self.scored], dtype=np.float32)
        return build_chains(log_odds, self.subsets.weights[None].astype(np.float32), layout)

    def _errors(self, strata: Sequence[Strata | None]) -> Floats:
        """The posterior-mean chain's least error at a few budgets, under some strata."""
        problem = self.problem
        bounds = [[problem.bounds(Limit())[0], share] for share in _TRIAL_SPENDING]
        chains = self._chain(self._layout(self._groups(strata)))
        solution = solve(chains, problem.most_accurate(Limit()), np.array(bounds))
        return solution.outcomes[0] @ problem.error_row


class StepDraws(NamedTuple):
    """A block of draws, at every step."""

    log_odds: Floats  # (step, draw, patient)
    weights: Floats  # (draw, patient)
    coefficients: list[Floats]  # of each projection, (draw, feature + 1)


def step_draws(
    table: CompletedTable, projections: Sequence[Projection], draws: Ints, *, held_out: bool
) -> StepDraws:
    """Project a block of draws on each earlier step."""
    last, weights = table.draw(draws)
    mu = probability(last)
    fits = [projection.project(mu, weights, held_out=held_out) for projection in projections]
    steps = len(table.risk.cohort.study.steps)
    if steps > 1:
        # Any slope on a useless first test, of either sign, would lower a draw's front, so the
        # chance that it is useless gets its own share of the draws.
        flat = draws * _GOLDEN % 1 < projections[0].chance_uninformative
        level = logit(np.vecdot(mu[flat], weights[flat]))[:, None]
        log_odds, coefficients = fits[0]
        log_odds[flat] = level + _TRACE * log_odds[flat]
        coefficients[flat] *= _TRACE
        coefficients[flat, -1:] += level
    return StepDraws(
        np.stack([*(fit[0] for fit in fits), last][:steps]), weights, [f[1] for f in fits]
    )
