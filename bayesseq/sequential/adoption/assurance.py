"""Which candidates meet the target, and every floor, with assurance.

Each must be likely twice over: under the draws of the risk, and under the observed outcomes alone,
which guards against a wrong link. A ladder is climbed from its cautious end and left at the first
failure, so that no rule passes for having been lucky among many.
"""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import betainc

from bayesseq.cohort.cells import Cells
from bayesseq.cohort.goals import Target
from bayesseq.posterior.draws import Arrays
from bayesseq.sequential.adoption.pool import Pool
from bayesseq.sequential.performance import unseen_lapse
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["Chances", "Checks", "on_average", "patients_needed"]

_DRAW_CELLS = 6_000_000  # draws × candidates × cells to keep
_FEWEST_DRAWS = 400
_NEIGHBOURS = 11  # ladders, whose errors span 0.02: about what luck is worth


class Chances(NamedTuple):
    """The probabilities that the target, and then each floor, is met, (candidate, check)."""

    by_model: Floats
    by_outcomes: Floats


class _Drawn(NamedTuple):
    lapses: Floats  # (ladder, rung, cell, draw)
    guarded: Floats  # (check, draw)


class Checks:
    """The held-out lapses of a pool's candidates, under the draws and as they were observed."""

    def __init__(self, pool: Pool) -> None:
        self.pool, cells, risk = pool, pool.pathway.cells, pool.pathway.risk
        target, (ladders, rungs, count) = pool.problem.target, pool.outcomes.shape[:3]
        self._members, self._allowances = _checked(cells, target)

        def in_cells(table: int) -> Floats:
            return np.eye(count, dtype=np.float32)[pool.cell[risk.rows(table)]]

        design, observed = risk.cohort.design, risk.cohort.outcome.values == target.guarded
        standing_for = (observed * design.inverse).astype(np.float32)

        def work_on(number: int) -> Callable[[Ints], Arrays]:
            table, indicators = risk.table(number), in_cells(number)

            def lapses(amounts: Floats) -> Floats:
                sums = pool.held_out_sums(np.ascontiguousarray(amounts.T), risk.rows(number))
                return np.moveaxis(sums, 3, 0)

            def work(block: Ints) -> Arrays:
                log_odds, weights = table.draw(block)
                guarded = weights * probability(log_odds if target.rules_out else -log_odds)
                found = {"lapses": lapses(guarded), "guarded": guarded @ indicators}
                if not design.by_head:
                    found["seen_lapses"] = lapses(weights * (standing_for + design.unseen))
                    found["seen_guarded"] = weights * standing_for @ indicators
                return found

            return work

        size = max(ladders * rungs * count, len(risk.cohort))
        drawn = risk.map(
            work_on, "Checking the candidates", max(_DRAW_CELLS // size, _FEWEST_DRAWS)
        )

        def kept(name: str) -> _Drawn:
            lapses = np.ascontiguousarray(np.moveaxis(drawn.pop(f"{name}lapses"), 0, 3))
            return _Drawn(lapses, self._members @ drawn[f"{name}guarded"].T)

        self._by_model, self._resampled = kept(""), None if design.by_head else kept("seen_")
        if self._resampled:
            groups = observed & (self._members @ in_cells(0).T > 0)
            draws = len(drawn["guarded"])
            self._halves = np.array([unseen_lapse(risk, group, draws) for group in groups])
            self.guarded = np.array([[risk.resampling.outcomes_among(group)] for group in groups])
        else:
            by_table = [pool.held_out_sums(standing_for, risk.rows(t)) for t in risk.tables]
            self._observed = np.stack(by_table, axis=3)
            self.guarded = self._members @ np.transpose(
                [observed @ in_cells(t) for t in risk.tables]
            )

    def tightened(self, margin: float) -> Self:
        """The same checks, with every allowance smaller by `margin`."""
        tightened = copy(self)
        tightened._allowances = np.maximum(self._allowances - margin, 0)
        return tightened

    def chances(self, ladders: Ints, rungs: Ints) -> Chances:
        """The chances of some candidates, given their `rungs`, (candidate, cell).

        By the outcomes, the share of right verdicts is Beta(right, wrong + ½), averaged over any
        imputations. That is the Bayesian bootstrap's closed form; any other design is resampled.
        """
        at, allowed = (
            (ladders[:, None], rungs, np.arange(rungs.shape[1])),
            self._allowances[:, None],
        )
        by_model = self._members @ self._by_model.lapses[at] <= allowed * self._by_model.guarded
        if self._resampled:
            room = (allowed - (1 - allowed) * self._halves) * self._resampled.guarded
            by_outcomes = self._members @ self._resampled.lapses[at] < room
        else:
            wrong = self._members @ self._observed[at]
            by_outcomes = betainc(wrong + 0.5, np.maximum(self.guarded - wrong, 1e-9), allowed)
        # The first rung never gives the bold verdict, so it cannot lapse.
        certain = (rungs > 0) @ self._members.T == 0
        return Chances(*(np.where(certain, 1.0, p.mean(axis=2)) for p in (by_model, by_outcomes)))

    def assured(self, assurance: float) -> Ints:
        """Each cell's rung, (ladder, step of the climb, cell). Every one of these is assured.

        A group whose floor would fail stays where it is while the others climb on. No ladder goes
        higher than most of its neighbours.
        """
        count, top, cells = self.pool.outcomes.shape[:3]
        climb = np.zeros((count, top, cells), dtype=int)
        held = np.zeros((count, cells), dtype=bool)
        for rung in range(1, top):
            climb[:, rung] = climb[:, rung - 1]
            climbing = np.flatnonzero(~held.all(axis=1))
            while len(climbing):
                tried = np.where(held[climbing], climb[climbing, rung], rung)
                failed = np.minimum(*self.chances(climbing, tried)) < assurance
                passed = ~failed.any(axis=1)
                climb[climbing[passed], rung] = tried[passed]
                # The floors go first: holding their groups back may mend the target too.
                failed[:, 0] &= ~failed[:, 1:].any(axis=1)
                held[climbing] |= failed @ self._members > 0
                climbing = climbing[~passed & ~held[climbing].all(axis=1)]
        # The best of many ladders would otherwise be the luckiest.
        usual = median_filter(climb.max(axis=(1, 2)), _NEIGHBOURS, mode="mirror")
        return np.take_along_axis(climb, np.minimum(np.arange(top), usual[:, None])[..., None], 1)


def on_average(pool: Pool) -> Ints:
    """As `Checks.assured`, for the rungs that meet the target and floors on average."""
    cells, shares = pool.pathway.cells, pool.pathway.subsets.guarded_shares
    members, allowances = _checked(cells, pool.problem.target)
    lapses = pool.held_out_sums(shares)
    allowed = allowances * (members @ np.bincount(pool.cell, shares, lapses.shape[2]))
    sound = (lapses @ members.T <= allowed + 1e-6).all(axis=2)
    rungs = np.maximum.accumulate(sound * np.arange(sound.shape[1]), axis=1)
    return np.broadcast_to(rungs[..., None], lapses.shape)


def _checked(cells: Cells, target: Target) -> tuple[Floats, Floats]:
    """The cells that the target and each floor cover, (check, cell), and their allowances."""
    members = np.vstack([np.ones(cells.members.shape[1]), cells.members]).astype(np.float32)
    return members, np.array([target.allowance, *(1 - floor for floor in cells.floors)])


def patients_needed(allowance: float, assurance: float, prior_lapses: float = 0.5) -> int:
    """The fewest guarded patients who, with no lapse among them, give the assurance."""
    counts = np.arange(1, int(-2 * np.log1p(-assurance) / allowance) + 3)
    return int(counts[np.argmax(betainc(prior_lapses, counts, allowance) >= assurance)])
