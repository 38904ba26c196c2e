"""The one simple condition that some patients' actions amount to, if there is one."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bayesseq.cohort import Column
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.rules.stages.conditions import Condition, CutoffStage
from bayesseq.sequential.adoption.learner import round_cuts
from bayesseq.support.arrays import Floats, Ints

__all__ = ["plain_stage"]

_FEWEST = 10  # with each action: fewer could be parted from the rest by chance


def plain_stage(
    values: Floats, actions: Ints, columns: Sequence[Column], directions: Ints
) -> CutoffStage | None:
    """Cut-offs on one of the columns that have `directions`, the latest first."""
    given, counts = np.unique(actions, return_counts=True)
    if len(given) < 2 or counts.min() < _FEWEST:
        return None
    otherwise = TEST if TEST in given else REFER
    for at in reversed(range(len(directions))):
        groups = {int(action): values[actions == action, at] for action in given}
        find = _by_level if columns[at].levels else _by_value
        mildest, worst = groups[given[0]].mean(), groups[given[-1]].mean()
        if directions[at] * (worst - mildest) >= 0 and (found := find(at, groups, columns[at])):
            said = {action: ((each,),) for action, each in found.items() if action != otherwise}
            return CutoffStage(
                refer=said.get(REFER, ()), rule_out=said.get(RULE_OUT, ()), otherwise=otherwise
            )
    return None


def _by_level(at: int, groups: dict[int, Floats], column: Column) -> dict[int, Condition]:
    levels = {action: tuple(np.unique(own).astype(int)) for action, own in groups.items()}
    if sorted(sum(levels.values(), ())) != list(range(len(column.levels))):
        return {}
    return {k: Condition(column=at, comparison="is", levels=own) for k, own in levels.items()}


def _by_value(at: int, groups: dict[int, Floats], _: Column) -> dict[int, Condition]:
    for order in (list(groups), list(groups)[::-1]):
        gaps = [np.array([groups[a].max(), groups[b].min()]) for a, b in pairwise(order)]
        if all(low < high for low, high in gaps):
            first, last = (round_cuts(gap, np.ones(2), 2)[0] for gap in (gaps[0], gaps[-1]))
            return {
                order[0]: Condition(column=at, comparison="below", value=first),
                order[-1]: Condition(column=at, comparison="at_least", value=last),
            }
    return {}
