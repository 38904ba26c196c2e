"""The rules that the posterior-mean chain finds optimal, tried on the real patients."""

from typing import NamedTuple

import numpy as np

from bayesseq.cohort.goals import Limit
from bayesseq.dual import Chains, Program, Solution, cutoffs, solve
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, Paths, follow, safe_action
from bayesseq.rules.stages.bands import Bands, apply_bands
from bayesseq.rules.stages.risk import RiskStage
from bayesseq.sequential.pathway import Pathway, Tie
from bayesseq.sequential.performance import rule_outcomes
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = ["Candidate", "Family"]

_ADJUSTMENTS = 10
_BRANCHES = 60
_ENUMERATED = 4  # atoms at a step, up to which the search is not cut short
_WORTH_PATCHWORK = 0.02  # in error, or in spending
_WHOLE = 1 - 1e-5

type AllBands = tuple[tuple[Bands, ...], ...]


class Candidate(NamedTuple):
    """A rule, the training patients' leave-one-out paths under it, and its mean outcomes."""

    bands: AllBands
    paths: Paths
    outcomes: Floats


class Family:
    """For each allowance of lapses, the best rule whose real paths keep to the limits.

    Parameters
    ----------
    within
        Give up this much accuracy to save cost.
    lottery
        Whether a share of a level of step 1 may be tested.
    """

    def __init__(
        self, pathway: Pathway, limit: Limit, within: float, lottery: bool = False
    ) -> None:
        self.pathway, self.limit, self.limits = pathway, limit, pathway.problem.limit_bounds(limit)
        self.within, self.lottery = within, lottery
        self.problem = problem = pathway.problem
        self._accurate, self._cheap = problem.most_accurate(limit), problem.cheapest(limit)
        self._rows = problem.limit_rows(limit)
        self._chain, self._layout = pathway.mean_chain

    def __call__(self, allowance: float) -> Candidate:
        """The rule for a nominal `allowance`; it breaks the limits only if none can keep them."""
        if allowance <= 0:
            safe = safe_action(self.problem.target)
            everyone = Bands(cuts=(), actions=(safe,))
            return self.follow(tuple((everyone,) * count for count in self._layout.strata))
        candidate, bounds, error = self._within_limits(
            self.problem.bounds(self.limit, allowance)[0]
        )
        if not self.within:
            return candidate
        cheaper = self._solve_whole(self._cheap, np.append(bounds, error + self.within))
        thrifty = self.follow(self._bands(cheaper))
        sound = cheaper.violation[0, 0] < 1e-6 and self.excess(thrifty) <= self.excess(candidate)
        return thrifty if sound else candidate

    def excess(self, candidate: Candidate) -> float:
        """By how much a rule's spending breaks the limits."""
        return float(np.maximum(self._rows @ candidate.outcomes - self.limits - 1e-9, 0).sum())

    def stages(self, bands: AllBands) -> tuple[RiskStage, ...]:
        """A candidate's rule, ready to apply to new patients."""
        parts = zip(self.pathway.scored, self.pathway.strata, bands, strict=True)
        return tuple(RiskStage(score=s.score, strata=strata, bands=b) for s, strata, b in parts)

    def follow(self, bands: AllBands) -> Candidate:
        """Send the training patients through a rule, each scored as if left out."""
        pathway, subsets = self.pathway, self.pathway.subsets

        def act(step: int, rows: Ints) -> Ints:
            stratum = pathway.groups[step, rows] if pathway.strata[step] else None
            held_out = pathway.scored[step].held_out[rows]
            return apply_bands(bands[step], held_out, stratum, subsets.lottery[rows])

        paths = follow(act, len(bands), len(subsets.values))
        outcomes = rule_outcomes(paths, len(bands), subsets.weights, subsets.mean_risk)
        return Candidate(bands, paths, outcomes)

    def _within_limits(self, lapse: float) -> tuple[Candidate, Floats, float]:
        """Move the chain's limits until the real paths just keep to the real ones."""
        nominal = self.limits.copy()
        low, high = np.zeros_like(nominal), np.full_like(nominal, np.inf)
        one_patient = 1 / len(self.pathway.risk.cohort)
        tried = []
        for attempt in range(_ADJUSTMENTS + 1):
            bounds = np.append(lapse, nominal)
            solution = self._solve_whole(self._accurate, bounds)
            candidate = self.follow(self._bands(solution))
            error = float(solution.outcomes[0, 0] @ self.problem.error_row)
            tried.append((self.excess(candidate), error, attempt, candidate, bounds))
            room = self.limits - self._rows @ candidate.outcomes
            slack = self._rows @ solution.outcomes[0, 0] < nominal - 1e-6
            settled = (room > -1e-9) & (
                slack | (room < np.maximum(one_patient, 0.002 * self.limits))
            )
            if settled.all():
                break
            low, high = np.where(room >= 0, nominal, low), np.where(room < 0, nominal, high)
            # Rows disturb each other, so a bracket that has closed on a broken limit reopens.
            low = np.where(high - low < one_patient / 4, np.maximum(high - 2 * one_patient, 0), low)
            guess = nominal + room - (room < 0) * one_patient / 4
            guess = np.where((low < guess) & (guess < high), guess, (low + high) / 2)
            nominal = np.where(settled, nominal, guess)
            if attempt == _ADJUSTMENTS - 1 and min(tried)[0] > 0:
                nominal = np.zeros_like(nominal)
        _, error, _, candidate, bounds = min(tried)
        return candidate, bounds, error

    def _solve_whole(self, program: Program, bounds: Floats) -> Solution:
        """Solve so that equal patients are treated alike.

        Among many atoms a search that is cut short ends on a patchwork, so cut-offs are tried
        first, and kept unless a patchwork is clearly better.
        """
        best, value = None, np.inf
        if np.any(self._layout.nodes[: self._layout.discrete] > _ENUMERATED):
            best, value = self._search(program, bounds, best, value, by_cutoffs=True)
        best, _ = self._search(program, bounds, best, value - _WORTH_PATCHWORK, by_cutoffs=False)
        assert best is not None
        return best

    def _search(
        self,
        program: Program,
        bounds: Floats,
        best: Solution | None,
        best_value: float,
        by_cutoffs: bool,
    ) -> tuple[Solution | None, float]:
        """Branch and bound on split atoms and ties, for a solution better than the `best`."""
        _, steps, states = self._chain.risk.shape
        stack: list[Bools] = [np.zeros((steps, 3, states), dtype=bool)]
        stack[0][-1, TEST] = True
        visited = 0
        while stack and (best is None or visited < _BRANCHES):
            barred = stack.pop()
            solution = solve(self._chain, program, bounds[None], barred=barred)
            visited += 1
            value = solution.outcomes[0, 0] @ program.objective + 1e3 * solution.violation[0, 0]
            if value < best_value - 1e-9:
                branches = self._branches(solution, barred, by_cutoffs)
                branches = branches or self._sides(solution, barred)
                stack += branches
                if not branches:
                    best, best_value = solution, value
        return best, best_value

    def _branches(self, solution: Solution, barred: Bools, by_cutoffs: bool) -> list[Bools]:
        """The two ways to settle the first split atom, the likelier last."""
        for step in range(self._layout.discrete):
            shares = _shares(self._chain, solution, step)
            taken = shares > 1 - _WHOLE
            both_verdicts = taken[RULE_OUT] & taken[REFER]
            partly_tested = taken[TEST] & (taken[RULE_OUT] | taken[REFER])
            partly_tested &= not (self.lottery and step == 0)
            for atom in np.flatnonzero(both_verdicts | partly_tested)[:1]:
                first, second = barred.copy(), barred.copy()
                if partly_tested[atom] and by_cutoffs:
                    over = TEST if taken[RULE_OUT, atom] else REFER
                    group, count = slice(atom, atom + 1), shares.shape[1]
                    first, second = _either_side(barred, step, over, group, 0, count)
                    second_likelier = shares[:over, atom].sum() > 0.5
                elif partly_tested[atom]:
                    first[step, TEST, atom] = second[step, [RULE_OUT, REFER], atom] = True
                    second_likelier = shares[TEST, atom] > 0.5
                else:
                    # Barring a verdict on one whole side keeps verdicts in the order of risk.
                    first[step, REFER, : atom + 1] = second[step, RULE_OUT, atom:] = True
                    second_likelier = shares[REFER, atom] > shares[RULE_OUT, atom]
                branches = [first, second] if second_likelier else [second, first]
                return _viable(branches, barred)
        return []

    def _sides(self, solution: Solution, barred: Bools) -> list[Bools]:
        """The two ways to settle the first cut-off that parts a tie, the likelier last."""
        for tie in self.pathway.ties:
            nodes = self._chain.log_odds[0, tie.step, : self._chain.nodes[tie.step]]
            first, last = _tied_nodes(nodes, tie)
            found = cutoffs(self._chain, solution, tie.stratum)
            shares = _shares(self._chain, solution, tie.step, tie.stratum)[:, first : last + 1]
            start, margin = tie.stratum * len(nodes), 0.49 * (nodes[1] - nodes[0])
            for over, cuts in ((TEST, found.lower), (REFER, found.upper)):
                cut, under = cuts[0, 0, tie.step], shares[:over].sum(axis=0)
                clear_below = cut < nodes[first] - margin and under.max() < 1 - _WHOLE
                clear_above = cut > nodes[last] + margin and under.min() > _WHOLE
                if clear_below or clear_above:
                    continue
                tied = slice(start + first, start + last + 1)
                sides = _either_side(barred, tie.step, over, tied, start, len(nodes))
                if sides := _viable(sides if under.mean() > 0.5 else sides[::-1], barred):
                    return sides
        return []

    def _bands(self, solution: Solution) -> AllBands:
        chain = self._chain
        found = [cutoffs(chain, solution, stratum) for stratum in range(chain.strata.max())]
        return tuple(
            (
                _atom_bands(
                    chain.log_odds[0, step, : chain.nodes[step]], _shares(chain, solution, step)
                ),
            )
            if step < self._layout.discrete
            else tuple(
                _interval_bands(c.lower[0, 0, step], c.upper[0, 0, step]) for c in found[:count]
            )
            for step, count in enumerate(chain.strata)
        )


def _either_side(
    barred: Bools, step: int, over: int, group: slice, start: int, count: int
) -> list[Bools]:
    """Put the cut-off under the action `over` below a group of states, or above it.

    The group's stratum has `count` states from `start`.
    """
    below, above = barred.copy(), barred.copy()
    below[step, :over, group.start : start + count] = above[step, over:, start : group.stop] = True
    return [below, above]


def _viable(branches: list[Bools], barred: Bools) -> list[Bools]:
    """The branches that bar something new, and leave every state an action."""
    return [b for b in branches if (b != barred).any() and not b.all(axis=1).any()]


def _tied_nodes(nodes: Floats, tie: Tie) -> tuple[int, int]:
    """The first and last nodes over which the chain spreads a tie: two, or four once it moves."""
    above, spread = int(np.searchsorted(nodes, tie.log_odds)), 2 if tie.step else 1
    return max(above - spread, 0), min(above + spread, len(nodes)) - 1


def _shares(chain: Chains, solution: Solution, step: int, stratum: int = 0) -> Floats:
    """The share of each node that gets each action, (action, node)."""
    nodes = slice(stratum * chain.nodes[step], (stratum + 1) * chain.nodes[step])
    ruled_out, referred = (
        solution.ruled_out[0, 0, step, nodes],
        solution.referred[0, 0, step, nodes],
    )
    return np.array([ruled_out, 1 - ruled_out - referred, referred], dtype=float)


def _atom_bands(nodes: Floats, shares: Floats) -> Bands:
    split = shares.max(axis=0) <= _WHOLE
    verdict = np.where(shares[REFER] > shares[RULE_OUT], REFER, RULE_OUT)
    actions = np.where(split, verdict, shares.argmax(axis=0))
    tested = shares[TEST] * split
    starts = np.flatnonzero(np.append(True, (np.diff(actions) != 0) | (np.diff(tested) != 0)))
    return Bands(
        cuts=tuple((nodes[starts[1:]] + nodes[starts[1:] - 1]) / 2),
        actions=tuple(actions[starts]),
        tested=tuple(tested[starts]) if split.any() else (),
    )


def _interval_bands(lower: float, upper: float) -> Bands:
    edges = (-np.inf, lower, upper, np.inf)
    actions = [action for action in (RULE_OUT, TEST, REFER) if edges[action] < edges[action + 1]]
    return Bands(cuts=tuple(edges[action] for action in actions[1:]), actions=tuple(actions))
