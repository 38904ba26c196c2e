"""Following patients through a protocol's steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort import Study
from bayesseq.support.arrays import Floats, Ints

__all__ = ["ACTIONS", "REFER", "RULE_OUT", "TEST", "Paths", "StepRule", "decisions", "follow"]

ACTIONS = ("rule_out", "test", "refer")
RULE_OUT, TEST, REFER = range(3)

type StepRule = Callable[[int, Floats], tuple[Ints, Floats]]
"""Takes a step's number and the rows of patients who had it; returns their actions and risks."""


class Paths(NamedTuple):
    """Each patient's last action, the step that gave it (-1 before any) and the risk there."""

    action: Ints
    step: Ints
    risk: Floats


def follow(study: Study, values: Floats, rule: StepRule) -> Paths:
    """Apply `rule` step by step until each patient is decided or lacks the next test.

    Results of tests that the protocol would not have ordered are ignored.
    """
    action = np.full(len(values), TEST, dtype=np.int8)
    last = np.full(len(values), -1, dtype=np.int8)
    risk = np.full(len(values), np.nan)
    missing = np.isnan(values)
    waiting = np.arange(len(values))
    for step, columns in enumerate(study.step_columns):
        waiting = waiting[~missing[:, list(columns)].any(axis=1)[waiting]]
        if not len(waiting):
            break
        action[waiting], risk[waiting] = rule(step, values[waiting])
        last[waiting] = step
        waiting = waiting[action[waiting] == TEST]
    return Paths(action, last, risk)


def decisions(study: Study, paths: Paths, index: pd.Index) -> pd.DataFrame:
    """The table that ``decide`` returns."""
    names = [step.name for step in study.steps]
    next_test = np.where(paths.action == TEST, paths.step + 1, -1)
    return pd.DataFrame(
        {
            "action": pd.Categorical.from_codes(paths.action, ACTIONS),
            "step": pd.Categorical.from_codes(paths.step, names),
            "next_test": pd.Categorical.from_codes(next_test, names),
            "risk": paths.risk,
            "cost_so_far": np.append(0.0, np.cumsum(study.costs))[paths.step + 1],
        },
        index=index,
    )
