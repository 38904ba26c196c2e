"""A protocol's verdicts on results that may be implausible, inexact or unobtainable."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from bayesseq.cohort import impute
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, Paths, follow_results, safe_action
from bayesseq.rules.protocol_definition import Definition
from bayesseq.rules.results import Results
from bayesseq.rules.words import remarks
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = [
    "MOST_TRIED",
    "Decided",
    "decided",
    "imputed_paths",
    "informative_steps",
    "possible_values",
]

MOST_TRIED = 5000
"""Combinations of values to try for one patient. With more, the verdict is the safe one."""
_FAR = 1e12  # stands for the end of an open range
_CHUNK = 200_000
_FEWEST_DONORS = 10


class Decided(NamedTuple):
    """Each patient's path, last risk and note, and whether a verdict was `withheld`."""

    paths: Paths
    risk: Floats
    notes: np.ndarray
    withheld: Bools


def decided(definition: Definition, results: Results) -> Decided:
    """Follow the patients. Anyone with an implausible value is left undecided."""
    values, columns = np.where(results.implausible, np.nan, results.values), definition.columns
    paths, risk = _follow(definition, values, results.lottery)
    notes = np.full(len(values), "", dtype=object)
    doubts = np.where(results.unobtainable, 2, results.beyond * ~results.implausible)
    doubtful = np.flatnonzero(doubts.any(axis=1))
    patterns, pattern = np.unique(doubts[doubtful], axis=0, return_inverse=True)
    for number, own in enumerate(patterns):
        rows = doubtful[pattern == number]
        lottery = None if results.lottery is None else results.lottery[rows]
        found = _whatever_the_value(definition, values[rows], own, lottery)
        paths.action[rows], paths.step[rows], risk[rows], notes[rows] = found
    for step in informative_steps(definition):
        against = _contradicted(definition, values, paths, step)
        remark = remarks.contradiction(definition, step)
        notes[against] = [f"{note} {remark}".lstrip() for note in notes[against]]
    odd = results.implausible.any(axis=1)
    withheld = odd & (paths.action != TEST)
    paths.action[odd], risk[withheld] = TEST, np.nan
    notes[odd] = definition.intake.objections(
        columns, np.where(results.implausible, results.values, np.nan)[odd]
    )
    return Decided(paths, risk, notes, withheld)


def possible_values(definition: Definition, column: int) -> Floats:
    """Increasing values that between them meet every action that a column can lead to."""
    if levels := definition.columns[column].levels:
        return np.arange(len(levels), dtype=float)
    low, high = definition.intake.ranges.get(definition.columns[column].name, (None, None))
    ends = -_FAR if low is None else low, _FAR if high is None else high
    marks = (mark for stage in definition.stages for mark in stage.landmarks(column))
    points = np.unique(np.clip([*ends, *marks], *ends))
    return np.union1d(points, (points[1:] + points[:-1]) / 2)


def informative_steps(definition: Definition) -> list[int]:
    """The later steps that refer some patients and not others, on their own results."""
    return [
        step
        for step, own in enumerate(definition.study.step_columns[: definition.steps_used])
        if step
        and {REFER} < definition.stages[step].actions(definition.known(step))
        and set(own) & set(definition.stages[step].used)
    ]


def _follow(definition: Definition, values: Floats, lottery: Floats | None) -> tuple[Paths, Floats]:
    def act(step: int, patients: Ints) -> tuple[Ints, Floats]:
        numbers = None if lottery is None else lottery[patients]
        return definition.stages[step].act(values[patients], numbers)

    return follow_results(definition.study, values, act)


def _whatever_the_value(
    definition: Definition, values: Floats, doubts: Floats, lottery: Floats | None
) -> tuple[Ints, Ints, Floats, np.ndarray]:
    """Actions, steps, risks and notes, from trying every value that could be the true one.

    Where those disagree, an unobtainable result (a `doubt` of 2) gets the safe verdict. One below
    (-1) or above (1) a limit gets the more cautious action of that limit and of its range's end.
    """
    at, safe = np.flatnonzero(doubts), safe_action(definition.study.target)
    grids = [possible_values(definition, column) for column in at.tolist()]
    for place, doubt in enumerate(doubts[at]):
        if doubt != 2:  # NaN stands for the value as read
            grids[place] = np.array([np.nan, grids[place][0 if doubt < 0 else -1]])
    too_many = prod(map(len, grids)) > MOST_TRIED
    tried = np.array(list(product(*(grid[:1] if too_many else grid for grid in grids))))
    parts = []
    for rows in np.array_split(np.arange(len(values)), 1 + len(values) * len(tried) // _CHUNK):
        copies = np.repeat(values[rows, None], len(tried), axis=1)
        copies[..., at] = np.where(np.isnan(tried), copies[..., at], tried)
        numbers = None if lottery is None else np.repeat(lottery[rows], len(tried))
        paths, risk = _follow(definition, copies.reshape(-1, values.shape[1]), numbers)
        found = np.reshape([*paths, risk], (3, len(rows), len(tried)))
        cautious = np.abs(found[0] - safe).argmin(axis=1)
        agree = ~np.ptp(np.where(found[0] == TEST, found[1] + 10, found[0]), axis=1).astype(bool)
        parts.append([*found[:, np.arange(len(rows)), cautious], agree, found[1].max(axis=1)])
    action, step, risk, agree, furthest = np.hstack(parts)
    notes = np.full(len(values), "", dtype=object)
    for number, own in enumerate(definition.study.step_columns):
        if (doubts[list(own)] == 2).any():
            reached = (furthest >= number) & (notes == "")
            unsure = reached & ((agree == 0) | too_many)
            action[unsure], step[unsure], risk[reached] = safe, number, np.nan
            notes[reached] = remarks.unobtainable(definition, number, agreed=True)
            notes[unsure] = remarks.unobtainable(definition, number, agreed=False)
    return action, step, risk, notes


def _contradicted(definition: Definition, values: Floats, paths: Paths, step: int) -> Ints:
    """Those ruled out before a step that would refer them, were any test between them typical."""
    own, stage = list(definition.study.step_columns[step]), definition.stages[step]
    rows = np.flatnonzero((paths.action == RULE_OUT) & (paths.step < step))
    rows = rows[~np.isnan(values[np.ix_(rows, own)]).any(axis=1)]
    typical = [definition.intake.typical.get(c.name, np.nan) for c in definition.columns]
    filled = np.where(np.isnan(values[rows]), typical, values[rows])
    known = ~np.isnan(filled[:, stage.used]).any(axis=1)
    return rows[known][stage.act(filled[known])[0] == REFER]


def imputed_paths(
    definition: Definition,
    results: Results,
    paths: Paths,
    outcome: Floats,
    rng: np.random.Generator,
) -> Paths:
    """The `paths`, with those of undecided patients under one imputation of what they lack.

    A column that too few of either class have is left blank, and so are the patients who need it.
    """
    values = np.where(results.implausible, np.nan, results.values)
    seen = np.min([(~np.isnan(values[outcome == each])).sum(axis=0) for each in (0, 1)], axis=0)
    known = [at for at in definition.asked if seen[at] >= _FEWEST_DONORS]
    given = np.where(np.isnan(outcome), np.nanmean(outcome), outcome)
    values[:, known] = impute(
        values[:, known], [definition.columns[at] for at in known], given, rng
    )
    completed, _ = _follow(definition, values, results.lottery)
    return Paths(*np.where(paths.action == TEST, completed, paths))
