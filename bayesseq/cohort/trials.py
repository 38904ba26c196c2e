"""A trial's patients, checked and encoded."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesseq.cohort.columns import read_numbers
from bayesseq.cohort.imputation import impute
from bayesseq.cohort.reading.labels import (
    Label,
    display,
    is_number,
    label_key,
    match_labels,
    name_key,
    sides,
)
from bayesseq.cohort.reading.levels import Levels, read_levels, value_labels
from bayesseq.cohort.reading.tables import TableSource, find_column
from bayesseq.cohort.sample import Sample, build_sample, select_rows
from bayesseq.cohort.trial import Trial
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import listing, name_cells, nearest, quoted
from bayesseq.support.size_limits import MAX_LEVELS

_OTHER_ARM = -1.0
_RARE_ARM = 0.05  # of the largest


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrialCohort(Sample):
    """The patients in the compared arms of a `trial`.

    Attributes
    ----------
    arm : ndarray of int
        Each patient's place in `arm_labels`.
    arm_labels : tuple of str
        The control's label, then those of the other arms.
    arm_values : tuple
        The same, in the type that the table had.
    propensity : ndarray or None
        Each patient's probability of treatment, where a number or a column gave it.
    """

    trial: Trial
    arm: Ints
    arm_labels: tuple[str, ...]
    arm_values: tuple[Label, ...]
    propensity: Floats | None

    @property
    def spec(self) -> Trial:
        return self.trial

    @property
    def treated(self) -> Bools:
        """Who had an arm other than the control."""
        return self.arm > 0

    def imputation(self, seed: int, number: int) -> Floats:
        """It uses the outcome, the arm and their product, as a fit must."""
        rng = np.random.default_rng([seed, 2, number])
        # Arms are taken in the order in which they appear, whichever is called the control.
        arm = np.where(self.arm[:, None] == pd.unique(self.arm)[:-1], 1.0, -1.0)
        outcome = self.guessed_outcomes(arm, rng)
        known = np.column_stack([outcome, arm, arm * (outcome - outcome.mean())[:, None]])
        return impute(self.values, self.columns, known, rng)

    def blind_imputation(self, seed: int) -> Floats:
        """A completed copy of `values` that saw neither outcome nor arm, to judge a rule on."""
        rng = np.random.default_rng([seed, 1])
        return impute(self.values, self.columns, np.empty((len(self), 0)), rng)


def load_trial(trial: Trial, data: TableSource | TrialCohort) -> TrialCohort:
    """Read, check and encode the compared arms of a trial.

    A `TrialCohort` is not read again, but takes this trial's covariates and measure of benefit.
    """
    if isinstance(data, Sample):
        data.check_read_as(trial)
        return replace(cast(TrialCohort, data), trial=trial)
    selection = select_rows(trial, data)
    arm_labels = _choose_arms(trial, _arms(trial, selection.table))
    arm = _arm_codes(selection.table, trial.arm, arm_labels, trial.codes_for(trial.arm))
    compared = arm != _OTHER_ARM
    selection = selection.keep(compared, f"{trial.arm} is not {' or '.join(arm_labels[::-1])}")
    arm = arm[compared]
    essential = {trial.arm: arm}
    propensity = _propensity(trial, selection.table)
    if trial.propensity_column and propensity is not None:
        essential[trial.propensity_column] = propensity
    parts, kept = build_sample(trial, selection, essential, arm)
    sizes = np.bincount(arm[kept].astype(int), minlength=len(arm_labels))
    if not sizes.all():
        raise InputError(
            f"Every patient in arm {quoted(arm_labels[sizes.argmin()])} has a missing "
            'value. Leave out the columns that this arm lacks, or set missing="impute".'
        )
    return TrialCohort(
        trial=trial,
        arm=arm[kept].astype(int),
        arm_labels=arm_labels,
        arm_values=_as_given(find_column(selection.table, trial.arm), arm, arm_labels),
        propensity=None if propensity is None else propensity[kept],
        **parts,
    )


def arm_levels(trial: Trial, data: TableSource) -> tuple[str, ...]:
    """List every arm among the rows that `where` allows."""
    return tuple(_arms(trial, select_rows(trial, data).table).spellings)


def _as_given(cells: pd.Series, arm: Floats, labels: Sequence[str]) -> tuple[Any, ...]:
    """Each arm as a cell of the table. In a text file or a sheet, numbers are numbers."""
    if value_labels(cells):
        return tuple(labels)
    if "separator" in cells.attrs and all(map(is_number, labels)):
        return tuple(pd.to_numeric(pd.Series(labels)).tolist())
    given = (cells[arm == code].head(1).tolist()[0] for code in range(len(labels)))
    pairs = zip(given, labels, strict=True)
    return tuple(cell if isinstance(cell, int | float) else label for cell, label in pairs)


def _arms(trial: Trial, table: pd.DataFrame) -> Levels:
    return read_levels(find_column(table, trial.arm), trial.codes_for(trial.arm), trial.named_arms)


def _arm_codes(
    table: pd.DataFrame, name: str, arm_labels: Sequence[object], missing_codes: Collection[str]
) -> Floats:
    cells = find_column(table, name)
    found = read_levels(cells, missing_codes, arm_labels)
    matched = match_labels(found.keys, arm_labels)
    sizes = np.bincount(found.codes[found.codes >= 0], minlength=len(matched))
    rare = (np.array(matched) < 0) & (sizes <= max(1, _RARE_ARM * sizes.max(initial=0)))
    for place in np.flatnonzero(rare)[:MAX_LEVELS]:
        if near := _slip_for(found.keys[place], arm_labels):
            raise InputError(
                f"Column {quoted(name)} has {name_cells(cells, found.codes == place)}, which looks "
                f"like a slip for {quoted(near)}. Correct it, or leave out those rows."
            )
    return found.recode(matched)


def _slip_for(key: str, arm_labels: Sequence[object]) -> str | None:
    """Find the arm that a rare label holds or nearly spells: it is no third arm."""
    words = [str(label) for label in arm_labels if len(name_key(label)) > 2]
    held = [word for word in words if name_key(word) in name_key(key)]
    return held[0] if held else nearest(key, words, cutoff=0.75)


def _choose_arms(trial: Trial, found: Levels) -> tuple[str, ...]:
    """Return the labels of the arms, the control first."""
    if not found.keys:
        raise InputError(f"The arm {quoted(trial.arm)} is missing in every row.")
    arms = f"Column {quoted(trial.arm)} has the arms {listing(found.spellings)}"
    if len(found.keys) < 2:
        raise InputError(f"{arms}, and two are needed.")
    if trial.arms:
        return tuple(found.spellings[_named_arm("arms", arm, found)] for arm in trial.arms)
    control, treatment = (
        None if label is None else _named_arm(key, label, found)
        for key, label in (("control", trial.control), ("treatment", trial.treatment))
    )
    if control is None and treatment is None and (side := sides(found.keys)):
        control, treatment = side.index(0), side.index(1)
    elif len(found.keys) == 2:
        if control is None and treatment is not None:
            control = 1 - treatment
        if treatment is None and control is not None:
            treatment = 1 - control
    if control is None or treatment is None or control == treatment:
        raise InputError(
            f"{arms}. Say which two to compare with `treatment` and `control`, or list those to "
            "choose among under `arms`."
        )
    return found.spellings[control], found.spellings[treatment]


def _named_arm(key: str, label: object, found: Levels) -> int:
    (place,) = match_labels([label_key(label)], found.keys)
    if place < 0:
        raise InputError(
            f"{key}: no patient is in arm {quoted(display(label))}. The arms are "
            f"{listing(found.spellings)}."
        )
    return place


def _propensity(trial: Trial, table: pd.DataFrame) -> Floats | None:
    if isinstance(trial.propensity, float):
        return np.full(len(table), trial.propensity)
    if (name := trial.propensity_column) is None:
        return None
    cells = find_column(table, name)
    propensity = read_numbers(cells, trial.codes_for(name))
    if (impossible := (propensity <= 0) | (propensity >= 1)).any():
        raise InputError(
            f"Column {quoted(name)} has {name_cells(cells, impossible)}. A propensity is the "
            "probability of treatment, above 0 and below 1; leave out patients who had no choice."
        )
    return propensity
