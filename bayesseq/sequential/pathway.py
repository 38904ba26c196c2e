"""Some of a study's tests in some order: the risk at each step, and the chains of those risks."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayesseq.cohort import Step
from bayesseq.cohort.cells import Cells
from bayesseq.cohort.goals import Limit
from bayesseq.dual import CLIP, Chains, Layout, build_chains, solve
from bayesseq.evaluation.calibration import HeldOut
from bayesseq.rules.stages.risk import Strata
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.projection import MANY_ALIKE, Projection, histories
from bayesseq.sequential.risk import CompletedTable
from bayesseq.sequential.strata import MOST_STRATA, find_strata
from bayesseq.sequential.subsets import Scored, Subsets
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability
from bayesseq.support.notes import Note
from bayesseq.support.threads import single_blas_thread

__all__ = ["Pathway", "StepDraws", "Steps", "step_draws"]

_FEWEST_NODES, _MOST_NODES, _MOST_ATOMS = 24, 128, 64
_SPACING = 4.0  # of nodes, over √patients: about the posterior sd of a patient's log-odds
_LARGE = 20_000
_PATIENTS_PER_ATOM = 10
_WORTH_STRATA = 0.01  # the fall in error, at some budget, for which a protocol is made more complex
_TRIAL_SPENDING = (0.05, 0.1, 0.2, 0.35, 0.5)
_FOREIGN = 0.05  # the unexplained share above which outside risks are projected at the last step

type Steps = tuple[tuple[int, ...], ...]
"""For each step of a pathway, the positions of the study's tests that are given together."""


class Pathway:
    """An order of steps.

    Attributes
    ----------
    study : Study
        The fit's study with just these steps. Making it refuses an order that its constraints bar.
    positions : list of int
        Where this study's columns lie among the cohort's.
    """

    def __init__(self, subsets: Subsets, steps: Steps) -> None:
        self.subsets, self.risk, whole = subsets, subsets.risk, subsets.risk.cohort.study
        self.known = [frozenset(chain(*steps[: t + 1])) for t in range(len(steps))]
        self.study = whole.with_steps([_together([whole.steps[t] for t in step]) for step in steps])
        self.positions = [column for test in chain(*steps) for column in whole.step_columns[test]]
        self.cells = Cells.of(self.study, [self.risk.cohort.columns[at] for at in self.positions])
        self.problem = Programmes(self.study, self.cells.floors)

    @property
    def name(self) -> str:
        """The steps' names, in turn."""
        return " → ".join(step.name for step in self.study.steps)

    @property
    def values(self) -> Floats:
        """The pathway's own columns, through every completed table in turn."""
        whole = self.subsets.values
        return whole if self.positions == list(range(whole.shape[1])) else whole[:, self.positions]

    @cached_property
    def scored(self) -> list[Scored]:
        """The posterior-mean risk at each step."""
        return [self.subsets.scored(tests) for tests in self.known]

    def held_out_risks(self, step: int) -> HeldOut:
        """Each patient's risk at a step, estimated without their outcome."""
        scored, tables = self.scored[step], len(self.risk.tables)
        # Among equal patients, leaving one out ranks every case below every control.
        _, alike, sizes = np.unique(
            scored.log_odds.round(9), return_inverse=True, return_counts=True
        )
        shared = np.bincount(alike, scored.held_out) / sizes
        log_odds = np.where(sizes[alike] >= MANY_ALIKE * tables, shared[alike], scored.held_out)
        return HeldOut.of(self.risk.cohort, log_odds)

    @cached_property
    def strata(self) -> list[Strata | None]:
        """The subgroups of each step, where there is evidence of any and they lower the front."""
        rows = self.risk.rows(0)
        strata: list[Strata | None] = [None] * len(self.known)
        for step, tests in enumerate(self.known[:-1]):
            now, *later = (self.scored[t].log_odds[rows] for t in (step, step + 1, -1))
            features, values = self.subsets.features(tests), self.subsets.values[rows]
            found = find_strata(features, values, now, np.stack(later))
            finer = [*strata[:step], found, *strata[step + 1 :]]
            if found and np.max(self._errors(strata) - self._errors(finer)) > _WORTH_STRATA:
                strata = finer
        return strata

    def groups(self, strata: Sequence[Strata | None]) -> Ints:
        """Each row's cell and stratum, (step, row), as ``cell * MOST_STRATA + stratum``."""
        groups = np.tile(self.cells(self.values) * MOST_STRATA, (len(strata), 1))
        for own, found, scored in zip(groups, strata, self.scored, strict=True):
            if found:
                own += found(self.subsets.values, scored.log_odds)
        return groups

    def layout(self, table: int) -> Layout:
        """The states of one completed table's patients, on grids as fine as the data resolve."""
        patients = len(self.risk.cohort)
        spans = np.maximum.accumulate([np.ptp(s.log_odds.clip(*self._clip)) for s in self.scored])
        nodes = 8 * np.ceil(spans * np.sqrt(patients) / _SPACING / 8).astype(int)
        nodes = nodes.clip(_FEWEST_NODES, _MOST_NODES if patients >= _LARGE else _MOST_NODES // 2)
        return self._layout(self._states[:, self.risk.rows(table)], nodes, len(self._atoms))

    @cached_property
    def mean_chain(self) -> tuple[Chains, Layout]:
        """The chain of the posterior-mean risk, over all rows."""
        layout = self._layout(self._states, _MOST_NODES, len(self._atoms))
        return self._chain([scored.log_odds for scored in self.scored], layout), layout

    def grid_chain(self, log_odds: Sequence[Floats], groups: Ints) -> Chains:
        """The chain of any scores of the rows, with a grid for each of the `groups` present."""
        return self._chain(log_odds, self._layout(groups, _MOST_NODES, 0))

    def projections(self, table: CompletedTable) -> list[Projection]:
        """The regressions for each step; the last needs none if the risk is already its own."""
        clustered = self.risk.cohort.design.cluster_count > 1
        known = self.known if clustered or self._unexplained > _FOREIGN else self.known[:-1]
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
                "If the model used another column, add it to a step.",
            )
        ]

    @cached_property
    def _unexplained(self) -> float:
        """The share of the variance of an outside model's risks that the last score misses."""
        if self.risk.regression.features or self.risk.cohort.design.cluster_count > 1:
            return 0.0
        with single_blas_thread():
            risk = self.subsets.mean_risk
            return float(np.var(risk - probability(self.scored[-1].log_odds)) / (risk.var() + 1e-9))

    @cached_property
    def _clip(self) -> tuple[float, float]:
        """Bounds on the log-odds, wider on the side where a rare outcome puts most patients."""
        centre = float(logit(self.risk.cohort.prevalence))
        return min(-CLIP, centre + 2 - CLIP), max(CLIP, centre - 2 + CLIP)

    @cached_property
    def _atoms(self) -> list[Ints]:
        """Each row's history at the leading steps whose histories are few enough to list.

        Atoms are ordered by risk anew in each draw, so they cannot be the members of groups.
        """
        most = min(_MOST_ATOMS, max(len(self.risk.cohort) // _PATIENTS_PER_ATOM, 3))
        atoms = []
        for tests in () if self.cells.floors else self.known:
            atom = histories(self.subsets.values, self.subsets.columns(tests))
            if atom.max() >= most:
                break
            atoms.append(atom)
        return atoms

    @cached_property
    def _states(self) -> Ints:
        """Each row's history at discrete steps and group at the others, (step, row)."""
        discrete = len(self._atoms)
        if discrete == len(self.known):
            return np.array(self._atoms)
        return np.array([*self._atoms, *self.groups(self.strata)[discrete:]])

    def _layout(self, groups: Ints, nodes: Ints | int, discrete: int) -> Layout:
        present, numbers = zip(*(np.unique(g, return_inverse=True) for g in groups), strict=True)
        counts, atomic = np.array(list(map(len, present))), np.arange(len(groups)) < discrete
        # A chain's size is the square of its states, so many strata share out the nodes.
        shared = np.clip(2 * _MOST_NODES // counts, _FEWEST_NODES, _MOST_NODES // 2)
        nodes = np.where(counts > 1, np.minimum(nodes, shared), nodes)
        members = np.zeros((len(self.cells.floors), len(groups), counts.max()), dtype=bool)
        for step, own in enumerate(present if self.cells.floors else ()):
            members[:, step, : len(own)] = self.cells.members[:, own // MOST_STRATA]
        nodes, strata = np.where(atomic, counts, nodes), np.where(atomic, 1, counts)
        size = self.risk.resampling.effective_size
        return Layout(nodes, strata, np.array(numbers), discrete, size, self._clip, members)

    def _chain(self, log_odds: Sequence[Floats], layout: Layout) -> Chains:
        stacked = np.array(log_odds, dtype=np.float32)[:, None]
        return build_chains(stacked, self.subsets.weights[None].astype(np.float32), layout)

    def _errors(self, strata: Sequence[Strata | None]) -> Floats:
        """The posterior-mean chain's least error at a few budgets, under some strata."""
        problem = self.problem
        budgets = problem.costs[0] + problem.cost_scale * np.array(_TRIAL_SPENDING)
        bounds = np.array([problem.bounds(Limit(budget)) for budget in budgets])
        chains = self.grid_chain([scored.log_odds for scored in self.scored], self.groups(strata))
        return solve(chains, problem.most_accurate(Limit()), bounds).outcomes[0] @ problem.error_row


def _together(tests: Sequence[Step]) -> Step:
    """One step that gives several tests, and allows any verdict that one of them does."""
    return Step(
        " + ".join(test.name for test in tests),
        [column for test in tests for column in test.columns],
        sum(test.cost for test in tests),
        rule_out=any(test.rule_out for test in tests),
        refer=any(test.refer for test in tests),
    )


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
    steps = len(table.cohort.study.steps)
    return StepDraws(
        np.stack([*(fit[0] for fit in fits), last][:steps]), weights, [f[1] for f in fits]
    )
