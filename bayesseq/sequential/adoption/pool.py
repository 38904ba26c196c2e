"""The candidates for a protocol. They do not depend on the budget, so more of it is never worse.

The posterior-mean chain is solved on a grid of spending and boldness. Each solution says how many
lapses, and how many tests, to spend at each step; cut-offs among the real patients then spend just
that. The candidates of one spending form a *ladder*, whose *rungs* run from cautious to bold.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesseq.cohort.goals import Limit, Target
from bayesseq.dual import Chains, Solution, solve
from bayesseq.evaluation.paths import REFER, TEST, safe_action
from bayesseq.rules.stages import ProtocolStage
from bayesseq.rules.stages.bands import Bands
from bayesseq.sequential.adoption import placing
from bayesseq.sequential.adoption.learner import Learner
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.strata import MOST_STRATA
from bayesseq.support.arrays import Floats, Ints

__all__ = ["BOLDNESS", "Choice", "Pool"]

BOLDNESS = np.append(np.linspace(0, 1, 65), np.geomspace(1, 3, 17)[1:])
"""Each rung's lapses under the posterior-mean risk, as a multiple of those allowed."""
_ERROR_STEP = 0.002  # between one ladder's best error and the next's
_MOST_LADDERS = 64


class Choice(NamedTuple):
    """One candidate: a ladder, and each cell's rung on it."""

    ladder: int
    rungs: Ints


class Pool:
    """A learner's candidates, and what each does to the training patients.

    Parameters
    ----------
    lottery
        Whether a share of a large group of equal patients may be tested after step 1.
    reach
        Limits on several steps, which no single scale of spending can stand for.
    boldness
        The rungs. The first must be 0.

    Attributes
    ----------
    outcomes : (ladder, rung, cell, outcome)
        Each cell's part in the delivered rule's outcomes, under the posterior-mean risk.
    changes : sparse (ladder × rung, row)
        1 where a held-out patient gets the bold verdict and did not on the rung below, and -1 where
        the reverse. Sums over patients are cumulative sums of products with this.
    """

    def __init__(
        self,
        learner: Learner,
        lottery: bool = False,
        reach: tuple[float, ...] | None = None,
        boldness: Floats = BOLDNESS,
    ) -> None:
        self.learner, self.pathway, self.problem = learner, learner.pathway, learner.pathway.problem
        self._groups = np.unique(learner.groups)
        rows, terms = self._patients(lottery, reach)
        self.cell = rows.cell
        edges, drawn, outcomes, changes = [], [], [], []
        for plans in self._plans(reach, boldness):
            placed = self._place(rows, terms, plans)
            edges.append(placed.edges)
            drawn.append(placed.drawn)
            outcomes.append(self._outcomes(rows, placed))
            bold = placed.held_out_bold.view(np.int8)
            changes.append(sparse.csr_array(np.diff(bold, axis=0, prepend=np.int8(0))))
        self._edges, self._drawn, self.outcomes = map(np.array, (edges, drawn, outcomes))
        self.changes = sparse.vstack(changes).tocsc().astype(np.float32)

    def held_out_sums(self, amounts: Floats, rows: slice = slice(None)) -> Floats:
        """Sum `amounts`, (row, ...), over the held-out patients who get the bold verdict.

        Returns (ladder, rung, cell, ...).
        """
        ladders, rungs, cells = self.outcomes.shape[:3]
        changes, cell = self.changes[:, rows], self.cell[rows]
        sums = np.stack([changes[:, cell == own] @ amounts[cell == own] for own in range(cells)], 1)
        return sums.reshape(ladders, rungs, *sums.shape[1:]).cumsum(axis=1)

    def outcomes_of(self, choice: Choice) -> Floats:
        """A delivered rule's outcomes under the posterior-mean risk."""
        return self.outcomes[choice.ladder, choice.rungs, np.arange(len(choice.rungs))].sum(axis=0)

    def held_out_error(self, choice: Choice) -> float:
        """A candidate's error in the held-out patients, under the posterior-mean risk."""
        subsets = self.pathway.subsets
        others = subsets.weights * np.abs(self.problem.target.guarded - subsets.mean_risk)
        sums = self.held_out_sums(others / others.sum())[choice.ladder]
        return float(1 - sums[choice.rungs, np.arange(len(choice.rungs))].sum())

    def stages(self, choice: Choice) -> tuple[ProtocolStage, ...]:
        """A candidate, ready to apply to new patients."""
        stages = []
        for step in range(len(self.learner.scores)):
            strata = self.learner.strata(step)
            bands = (
                self._bands(choice, step, cell * MOST_STRATA + stratum)
                for cell in range(len(choice.rungs))
                for stratum in range(len(strata.edges) + 1 if strata else 1)
            )
            stages.append(self.learner.stage(step, tuple(bands)))
        return tuple(stages)

    def _patients(
        self, lottery: bool, reach: tuple[float, ...] | None
    ) -> tuple[placing.Rows, placing.Terms]:
        learner, subsets = self.learner, self.pathway.subsets
        rules_out, size = self.problem.target.rules_out, self._bin_count
        bins = np.array([s.bins if rules_out else size - 1 - s.bins for s in learner.scores])
        codes = (np.searchsorted(self._groups, learner.groups) * size + bins).astype(np.int32)
        rows = placing.Rows(
            codes,
            np.take_along_axis(codes, learner.stand_ins, axis=1),
            learner.groups[0] // MOST_STRATA,
            subsets.weights,
            subsets.guarded_shares,
            subsets.lottery,
        )
        divisible = np.zeros(len(self._groups) * size, dtype=bool)
        for alike in learner.alike if lottery else ():
            divisible[codes[0, alike]] = True
        allowed = np.ascontiguousarray(~self.problem.barred[:, :: 1 if rules_out else -1])
        most_tested = np.append(np.full(len(codes) - 1, np.inf) if reach is None else reach, 0.0)
        return rows, placing.Terms(
            size, self._groups // MOST_STRATA, allowed, most_tested, divisible
        )

    @property
    def _bin_count(self) -> int:
        return max(len(score.cuts) for score in self.learner.scores) + 1

    def _plans(self, reach: tuple[float, ...] | None, boldness: Floats) -> Iterator[placing.Plans]:
        """Each ladder's plans: the chain's optimum at every rung."""
        learner, problem, limit = self.learner, self.problem, Limit(reach=reach)
        chain = self.pathway.grid_chain([s.log_odds for s in learner.scores], learner.groups)
        program = problem.most_accurate(limit)
        program = program._replace(rows=np.insert(program.rows, 1, problem.cost_row, axis=0))

        def solved(spending: Floats | float, boldness: Floats | float) -> Solution:
            points = zip(*np.broadcast_arrays(spending, boldness), strict=True)
            bounds = [np.insert(problem.bounds(limit, bold), 1, spent) for spent, bold in points]
            return solve(chain, program, np.array(bounds))

        for spending in _spendings(solved, problem):
            lapses, tested = _spent(chain, solved(spending, boldness), problem.target)
            plans = placing.Plans(*np.zeros((2, len(boldness), len(lapses), len(self._groups))))
            for step, groups in enumerate(learner.groups):
                present = np.searchsorted(self._groups, np.unique(groups))
                plans.lapses[:, step, present], plans.tested[:, step, present] = (
                    lapses[step],
                    tested[step],
                )
            plans.lapses[0] = 0.0
            yield plans

    def _place(
        self, rows: placing.Rows, terms: placing.Terms, plans: placing.Plans
    ) -> placing.Placed:
        rungs, steps, groups = plans.lapses.shape
        cells = self.pathway.cells.members.shape[1]
        placed = placing.Placed(
            np.empty((rungs, steps, groups, 2), dtype=np.int32),
            np.zeros((rungs, groups, 2)),
            np.zeros((rungs, cells, steps)),
            np.zeros((rungs, cells)),
            np.zeros((rungs, cells)),
            np.empty((rungs, len(rows.cell)), dtype=bool),
        )
        placing.place_all(rows, terms, plans, placed)
        return placed

    def _outcomes(self, rows: placing.Rows, placed: placing.Placed) -> Floats:
        """Each rung's outcomes, cell by cell."""
        subsets, size = self.pathway.subsets, placed.reach[..., 0]
        prevalence = subsets.weights @ subsets.mean_risk
        referred: Floats
        if self.problem.target.rules_out:
            guarded = np.bincount(rows.cell, rows.guarded, size.shape[1])
            referred, caught = size - placed.bold, prevalence * (guarded - placed.lapses)
        else:
            referred, caught = placed.bold, placed.bold - (1 - prevalence) * placed.lapses
        rates = np.stack([(referred - caught) / (1 - prevalence), caught / prevalence, referred], 2)
        return np.concatenate([rates, placed.reach[..., 1:]], axis=2)

    def _bands(self, choice: Choice, step: int, group: int) -> Bands:
        """One group's bands. A group that no training patient is in never gets the bold verdict."""
        target, size = self.problem.target, self._bin_count
        safe = safe_action(target)
        if group not in self.learner.groups[step]:
            return Bands(cuts=(), actions=(TEST if self.problem.barred[step, safe] else safe,))
        at = choice.ladder, choice.rungs[group // MOST_STRATA]
        place = int(np.searchsorted(self._groups, group))
        lower, upper = self._edges[at][step, place]
        actions = np.repeat([REFER - safe, TEST, safe], [lower, upper - lower, size - upper])
        tested: np.ndarray = np.zeros(size)
        for bin_, share in zip((lower - 1, upper), self._drawn[at][place], strict=True):
            if share and not step:
                tested[bin_] = share
        cuts = self.learner.scores[step].cuts
        rising = np.arange(size)[:: 1 if target.rules_out else -1][: len(cuts) + 1]
        actions, tested = actions[rising], tested[rising]
        starts = np.flatnonzero(np.append(True, (np.diff(actions) != 0) | (np.diff(tested) != 0)))
        return Bands(
            cuts=tuple(cuts[starts[1:] - 1]),
            actions=tuple(actions[starts]),
            tested=tuple(tested[starts]) if tested.any() else (),
        )


def _spendings(solved: Callable[[Floats, float], Solution], problem: Programmes) -> Floats:
    """Spendings whose best errors are evenly spaced, from none to all that can be of use."""
    tried = np.append(0, np.geomspace(1e-5, 1, 100))
    errors = (
        np.mean([solved(tried, bold).outcomes[0] for bold in (0.5, 1)], axis=0) @ problem.error_row
    )
    gains = np.maximum.accumulate(errors.max() - errors)
    count = min(int(gains[-1] / _ERROR_STEP), _MOST_LADDERS)
    inner = np.interp(gains[-1] * np.arange(1, count) / max(count, 1), gains + 1e-12 * tried, tried)
    return np.array([0, *inner, 1] if len(problem.costs) > 1 else [1.0])


def _spent(chain: Chains, solution: Solution, target: Target) -> tuple[list[Floats], list[Floats]]:
    """The shares of the guarded class that lapse, and of all patients that go on.

    Each is a list over the steps of (point, stratum).
    """
    arrived, lapses, tested = chain.mass[0, 0], list[Floats](), list[Floats]()
    for step, (nodes, strata) in enumerate(zip(chain.nodes, chain.strata, strict=True)):
        ruled_out, referred = solution.ruled_out[0, :, step], solution.referred[0, :, step]
        going_on = arrived * np.clip(1 - ruled_out - referred, 0, 1)
        risk, prevalence = chain.risk[0, step], chain.prevalence[0]
        wrong = (
            ruled_out * risk / prevalence
            if target.rules_out
            else referred * (1 - risk) / (1 - prevalence)
        )
        for sums, by_state in ((lapses, arrived * wrong), (tested, going_on)):
            sums.append(
                by_state[:, : nodes * strata].reshape(-1, strata, nodes).sum(axis=2).round(7)
            )
        if step < len(chain.nodes) - 1:
            arrived = going_on @ chain.transition[0, step]
    return lapses, tested
