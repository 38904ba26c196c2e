"""Following patients through the steps of a sequential rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort import Study
from bayesseq.cohort.goals import Target
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = [
    "ACTIONS",
    "REFER",
    "RULE_OUT",
    "TEST",
    "Applied",
    "Paths",
    "decisions",
    "follow",
    "follow_results",
    "safe_action",
]

ACTIONS = ("rule_out", "test", "refer")
RULE_OUT, TEST, REFER = range(3)


class Paths(NamedTuple):
    """Each patient's last action, and the step that gave it (-1 before any)."""

    action: Ints
    step: Ints


class Applied(NamedTuple):
    """A protocol applied to a table.

    `study` has only the steps that it can order. `complete` takes the outcomes and a generator, and
    gives the paths under one imputation of the results that are lacking.
    """

    study: Study
    paths: Paths
    decisions: pd.DataFrame
    complete: Callable[[Floats, np.random.Generator], Paths]


def follow(
    act: Callable[[int, Ints], Ints], steps: int, patients: int, had: Bools | None = None
) -> Paths:
    """Take patients from step to step until each is decided, or lacks the next test.

    Parameters
    ----------
    act
        Takes a step's number and the positions of those who reach it; returns their actions.
    had
        (step, patient): who has each step's results; by default, everyone.
    """
    action = np.full(patients, TEST, dtype=np.int8)
    last = np.full(patients, -1, dtype=np.int8)
    waiting = np.arange(patients)
    for step in range(steps):
        waiting = waiting if had is None else waiting[had[step, waiting]]
        if not len(waiting):
            break
        action[waiting], last[waiting] = act(step, waiting), step
        waiting = waiting[action[waiting] == TEST]
    return Paths(action, last)


def follow_results(
    study: Study, values: Floats, act: Callable[[int, Ints], tuple[Ints, Floats]]
) -> tuple[Paths, Floats]:
    """`follow` patients whose `values` may be incomplete, with an `act` that also gives risks.

    Returns their paths and their last risks. Results that the rule did not order are ignored.
    """
    risk, missing = np.full(len(values), np.nan), np.isnan(values)

    def recording(step: int, patients: Ints) -> Ints:
        actions, risk[patients] = act(step, patients)
        return actions

    had = np.array([~missing[:, list(own)].any(axis=1) for own in study.step_columns])
    return follow(recording, len(had), len(values), had), risk


def decisions(study: Study, paths: Paths, risk: Floats, index: pd.Index) -> pd.DataFrame:
    """The table that ``decide`` returns."""
    names = [step.name for step in study.steps]
    next_test = np.where(paths.action == TEST, paths.step + 1, -1)
    return pd.DataFrame(
        {
            "action": pd.Categorical.from_codes(paths.action, ACTIONS),
            "step": pd.Categorical.from_codes(paths.step, names),
            "next_test": pd.Categorical.from_codes(next_test, names),
            "risk": risk,
            "cost_so_far": np.append(0.0, np.cumsum(study.costs))[paths.step + 1],
        },
        index=index,
    )


def safe_action(target: Target) -> int:
    """The verdict that can never be a lapse."""
    return REFER if target.rules_out else RULE_OUT
