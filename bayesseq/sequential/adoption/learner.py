"""What each form of protocol supplies to the search."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesseq.evaluation.paths import Paths, follow
from bayesseq.rules.stages import ProtocolStage
from bayesseq.rules.stages.bands import Bands
from bayesseq.rules.stages.risk import Strata
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.performance import Followed
from bayesseq.sequential.projection import MANY_ALIKE
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.notes import Note

__all__ = ["Learner", "StepScore", "round_cuts"]


class StepScore(NamedTuple):
    """One step's score for every row, and where it may be cut.

    Attributes
    ----------
    cuts
        The cut-offs allowed, increasing, as the stage's `Bands` will hold them.
    bins
        How many of them lie below each row's score.
    log_odds
        The log-odds of the outcome that each row's score stands for.
    place, rank_shift
        A finer score in the same order, and how far it would move were the patient left out.
    """

    cuts: Floats
    bins: Ints
    log_odds: Floats
    place: Floats
    rank_shift: Floats


class Learner(ABC):
    """A form of protocol. It gives each step a score, and turns the cut-offs chosen into a stage.

    Nothing in it depends on the limit, so that one pool of candidates serves every budget.
    """

    def __init__(self, pathway: Pathway) -> None:
        self.pathway = pathway

    @abstractmethod
    def score(self, step: int) -> StepScore:
        """A step's score. It must rise with the risk, and obey the study's `directions`."""

    @abstractmethod
    def stage(self, step: int, bands: tuple[Bands, ...]) -> ProtocolStage:
        """The stage with these bands, one set for each cell and stratum."""

    def strata(self, step: int) -> Strata | None:
        """The subgroups that have cut-offs of their own at a step, if the form has any."""
        return None

    def simplified(self, stages: Sequence[ProtocolStage]) -> tuple[ProtocolStage, ...]:
        """Stages that are easier to read, and send every training patient the same way."""
        return tuple(stages)

    def notes(self) -> Iterable[Note]:
        """What a reader should know about the scores."""
        return ()

    @cached_property
    def scores(self) -> list[StepScore]:
        """Every step's score."""
        return [self.score(step) for step in range(len(self.pathway.known))]

    @cached_property
    def groups(self) -> Ints:
        """Each row's cell and stratum, (step, row), as `Pathway.groups` numbers them."""
        return self.pathway.groups([self.strata(step) for step in range(len(self.scores))])

    @cached_property
    def stand_ins(self) -> Ints:
        """For each step and row, the row of its group whose score it would have if left out.

        Any stage scores a patient without their own outcome by reading their stand-in's results.
        """
        stand_ins = np.empty_like(self.groups)
        for own, score, groups in zip(stand_ins, self.scores, self.groups, strict=True):
            for group in np.unique(groups):
                rows = np.flatnonzero(groups == group)
                scores, first = np.unique(score.place[rows], return_index=True)
                held_out = score.place[rows] + score.rank_shift[rows]
                own[rows] = rows[first[np.searchsorted((scores[1:] + scores[:-1]) / 2, held_out)]]
        return stand_ins

    @cached_property
    def alike(self) -> list[Ints]:
        """The large sets of rows that step 1 cannot tell apart, if a step follows it."""
        score = self.pathway.scored[0].log_odds.round(9)
        _, tie, sizes = np.unique(score, return_inverse=True, return_counts=True)
        large = sizes >= MANY_ALIKE * len(self.pathway.risk.tables)
        return [
            np.flatnonzero(tie == each) for each in np.flatnonzero(large & (len(self.scores) > 1))
        ]

    def followed(self, stages: Sequence[ProtocolStage]) -> Followed:
        """Send the training patients through stages that were learnt from them."""
        values, lottery = self.pathway.values, self.pathway.subsets.lottery

        def paths(stand_ins: Ints | None) -> Paths:
            def act(step: int, rows: Ints) -> Ints:
                scored = rows if stand_ins is None else stand_ins[step, rows]
                stage = stages[step] if stand_ins is None else stages[step].as_learnt
                return stage.act(values[scored], lottery[rows])[0]

            return follow(act, len(stages), len(values))

        return Followed(self.pathway.study, paths(None), paths(self.stand_ins))

    def round_cuts(self, values: Floats, most: int) -> Floats:
        """About `most` round cut-offs, spread evenly over both the rows and the guarded class."""
        subsets = self.pathway.subsets
        return round_cuts(values, subsets.weights + subsets.guarded_shares, most)


def round_cuts(values: Floats, weights: Floats, most: int) -> Floats:
    """The roundest number above each of some weighted quantiles, and no higher than the next."""
    marks, place = np.unique(values, return_inverse=True)
    if len(marks) > most:
        below = np.bincount(place, weights).cumsum()
        marks = np.unique(
            marks[np.searchsorted(below, np.linspace(0, below[-1], most)).clip(max=len(marks) - 1)]
        )
    low, high = marks[:-1], marks[1:]
    cuts, coarsest = high.copy(), int(np.log10(np.abs(marks).max() or 1.0)) + 1
    for decimals in range(14 - coarsest, -coarsest - 1, -1):
        for rounded in (np.round(high, decimals), np.round((low + high) / 2, decimals)):
            cuts = np.where((low < rounded) & (rounded <= high), rounded, cuts)
    return cuts + 0.0
