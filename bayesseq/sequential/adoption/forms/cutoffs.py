"""Plain cut-offs: each verdict is a few conditions on the results themselves.

A step's patients start in one box, and slices are peeled off it, the most extreme in risk first.
The order of peeling is their score. So the patients on one side of any cut-off are a box, in
which every condition holds, and those on the other fail at least one.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, safe_action
from bayesseq.rules.stages import CutoffStage, ProtocolStage
from bayesseq.rules.stages.bands import Bands
from bayesseq.rules.stages.conditions import Clauses, Condition
from bayesseq.sequential.adoption.forms.paper import Grading, PaperLearner, Teacher
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["CutoffLearner"]

_EDGES = 60
_MOST_CONDITIONS = 3
_WORTH_A_CONDITION = 0.03  # of the attainable fall in loss
_SHORTLIST = 10  # sides that are tried together, of those that do best alone


class _Side(NamedTuple):
    """A face of the box, which moves in from a column's `top` grade, or else from its bottom."""

    grading: Grading
    top: bool

    def depth(self, values: Floats) -> Ints:
        """How many slices must go before each row's own."""
        grades = self.grading(values)
        return self.grading.size - 1 - grades if self.top else grades

    def condition(self, peeled: int, inside: bool) -> Condition:
        """Being within this side once some slices have gone, or else beyond it."""
        column, edges, order = self.grading
        grade, above = self.grading.size - peeled if self.top else peeled, inside != self.top
        if len(order):
            levels = sorted((order[grade:] if above else order[:grade]).tolist())
            return Condition(column=column, comparison="is", levels=tuple(levels))
        return Condition(
            column=column, comparison="at_least" if above else "below", value=edges[grade - 1]
        )


class _Peeling(NamedTuple):
    """The `turns` at which the `sides` lose each slice. Those peeled are `worse`, or better."""

    sides: tuple[_Side, ...]
    turns: tuple[Ints, ...]
    worse: bool

    @property
    def length(self) -> int:
        return sum(map(len, self.turns))

    def scores(self, values: Floats) -> Floats:
        turn = np.full(len(values), self.length)
        for side, turns in zip(self.sides, self.turns, strict=True):
            own = np.append(turns, self.length)[np.minimum(side.depth(values), len(turns))]
            turn = np.minimum(turn, own)
        return 1.0 * (self.length - turn if self.worse else turn)

    def clauses(self, cut: float, above: bool) -> Clauses:
        """The conditions for a score of at least `cut`, or else for one below it."""
        done, inside = self.length + 1 - cut if self.worse else cut, above != self.worse
        peeled = (int(np.sum(turns < done)) for turns in self.turns)
        faces = [side.condition(n, inside) for side, n in zip(self.sides, peeled, strict=True) if n]
        return (tuple(faces),) if inside else tuple((face,) for face in faces)


class CutoffLearner(PaperLearner):
    """Cuts the order of peeling."""

    def scored(self, step: int, values: Floats) -> Floats:
        return self._peelings[step].scores(values)

    def cuts(self, step: int, scores: Floats) -> Floats:
        return np.unique(scores)[1:]

    @cached_property
    def alike(self) -> list[Ints]:
        """None: a lottery is no condition on a result."""
        return []

    def stage(self, step: int, bands: tuple[Bands, ...]) -> CutoffStage:
        cells, peeling = self.pathway.cells, self._peelings[step]
        given = {action for own in bands for action in own.actions}
        # Where it can be, the verdict left to "otherwise" is the one that is not a box.
        unsaid = REFER if peeling.worse else RULE_OUT
        otherwise = TEST if TEST in given else unsaid if unsaid in given else min(given)
        clauses: dict[int, Clauses] = {REFER: (), RULE_OUT: ()}
        alike = len(set(bands)) == 1
        for own, levels in zip(
            bands[:1] if alike else bands, product(*map(range, cells.sizes)), strict=False
        ):
            pairs = () if alike else zip(cells.by, levels, strict=True)
            cell = tuple(
                Condition(column=at, comparison="is", levels=(code,)) for at, code in pairs
            )
            for verdict in set(own.actions) - {TEST, otherwise}:
                end = -1 if verdict == REFER else 0
                found = peeling.clauses(own.cuts[end], verdict == REFER) if own.cuts else ((),)
                clauses[verdict] += tuple(cell + clause for clause in found)
        return CutoffStage(refer=clauses[REFER], rule_out=clauses[RULE_OUT], otherwise=otherwise)

    def simplified(self, stages: Sequence[ProtocolStage]) -> tuple[ProtocolStage, ...]:
        """Drop each condition that changes no one's path, and makes no held-out verdict bolder."""
        kept, before = cast(list[CutoffStage], list(stages)), self.followed(stages)
        safe = safe_action(self.pathway.study.target)

        def harmless(step: int, stage: CutoffStage) -> bool:
            after = self.followed([*kept[:step], stage, *kept[step + 1 :]])
            bolder = (before.held_out.action == safe) & (after.held_out.action != safe)
            return np.array_equal(after.delivered, before.delivered) and not bolder.any()

        for step in range(len(kept)):
            while shorter := next(filter(partial(harmless, step), _shorter(kept[step])), None):
                kept[step] = shorter
        # No one has a test after which everyone gets the same verdict.
        for step in reversed(range(1, len(kept))):
            verdict, earlier = kept[step].otherwise, kept[step - 1]
            allowed = verdict != TEST and not self.pathway.problem.barred[step - 1, verdict]
            if allowed and not kept[step].parts and earlier.otherwise == TEST:
                unsaid = {"refer" if verdict == REFER else "rule_out": ()}
                kept[step - 1] = earlier.model_copy(update={"otherwise": verdict, **unsaid})
        return tuple(kept)

    @cached_property
    def _peelings(self) -> list[_Peeling]:
        directions = self.pathway.study.directions
        return [
            _best_peeling(teacher, self.gradings(step, teacher, _EDGES), directions)
            for step, teacher in enumerate(map(Teacher.focused, self.teachers))
        ]


def _shorter(stage: CutoffStage) -> list[CutoffStage]:
    """The stage less one alternative, or less one condition of an alternative."""
    found = []
    for name in ("refer", "rule_out"):
        clauses = getattr(stage, name)
        for at, clause in enumerate(clauses):
            parts = [(clause[:k] + clause[k + 1 :],) for k in range(len(clause)) if len(clause) > 1]
            for part in ((), *parts):
                found.append(
                    stage.model_copy(update={name: clauses[:at] + part + clauses[at + 1 :]})
                )
    return found


def _best_peeling(teacher: Teacher, gradings: list[Grading], directions: Ints) -> _Peeling:
    """Add sides to a box of either kind for as long as each is worth another condition."""
    worth, found = _WORTH_A_CONDITION * teacher.attainable + 1e-9, []

    def judged(sides: tuple[_Side, ...], worse: bool) -> tuple[float, _Peeling]:
        peeling = _peel(teacher, sides, worse)
        scores = peeling.scores(teacher.values)
        fitted = probability(np.interp(scores, *teacher.calibrated(scores)))
        return teacher.loss(fitted) + worth * len(sides), peeling

    for worse in (True, False):
        sides = [
            _Side(grading, top)
            for grading, top in product(gradings, (True, False))
            if directions[grading.column] * (1 if top == worse else -1) >= 0
        ]
        alone = sorted((judged((side,), worse) for side in sides), key=lambda pair: pair[0])
        best, tried = judged((), worse), alone[:_SHORTLIST]
        unused = [peeling.sides[0] for _, peeling in tried]
        while tried and (better := min(tried, key=lambda pair: pair[0]))[0] < best[0]:
            best, used = better, better[1].sides
            unused = [side for side in unused if side is not used[-1]]
            tried = [
                judged((*used, side), worse) for side in unused if len(used) < _MOST_CONDITIONS
            ]
        found.append(best)
    return min(found, key=lambda pair: pair[0])[1]


def _peel(teacher: Teacher, sides: tuple[_Side, ...], worse: bool) -> _Peeling:
    """At each turn, take the outer slices of one side whose mean risk is the most extreme."""
    depths = np.reshape(
        [side.depth(teacher.values) for side in sides], (len(sides), len(teacher.risk))
    )
    weights, extreme = teacher.weights, teacher.weights * teacher.risk * (1 if worse else -1)
    turns: list[list[int]] = [[] for _ in sides]
    while True:
        options = []
        for at, depth in enumerate(depths):
            mass, total = (np.bincount(depth, each).cumsum()[:-1] for each in (weights, extreme))
            if (filled := np.flatnonzero(mass)).size:
                best = filled[(total[filled] / mass[filled]).argmax()]
                options.append((total[best] / mass[best], at, filled[0]))
        if not options:
            return _Peeling(sides, tuple(np.array(each, dtype=int) for each in turns), worse)
        _, at, last = max(options)
        start = sum(map(len, turns))
        turns[at] += range(start, start + last + 1 - len(turns[at]))
        inside = depths[at] > last
        depths, weights, extreme = depths[:, inside], weights[inside], extreme[inside]
