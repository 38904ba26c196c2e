"""Dividing patients into folds."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort.cohorts import Cohort, load_cohort
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.tables import TableSource, find_column
from bayesseq.cohort.study import Study
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_rows, quoted
from bayesseq.support.size_limits import check_limit

__all__ = ["Fold", "Groups", "assign_folds", "load_grouped", "plan_folds"]

MAX_FITS = 2_000


class Fold(NamedTuple):
    """The patients held out of one fit, and that fit's seed."""

    repeat: int
    name: int | str
    held_out: Bools
    seed: int


class Groups(NamedTuple):
    """For each patient, the position of their group among `names`."""

    codes: Ints
    names: list[str]
    one_each: bool = True  # whether each group has a fold of its own by default


def assign_folds(kind: Bools | Ints, count: int, rng: np.random.Generator) -> Ints:
    """Number folds that share each arm or class evenly, however those are numbered."""
    # StratifiedKFold warns where one class is rarer than the folds, and refuses where all are.
    order = np.lexsort((rng.random(len(kind)), pd.factorize(kind)[0]))
    return np.argsort(order) % count


def load_grouped(
    study: Study, data: TableSource | Cohort, by: str | None
) -> tuple[Cohort, Groups | None]:
    """Load a cohort, and the groups that the column `by`, or else its clusters, make of it."""
    if by is None:
        cohort = load_cohort(study, data)
        design = cohort.design
        if design.clusters is None or design.cluster_count < 2:
            return cohort, None
        names = design.sites or map(str, range(1, design.cluster_count + 1))
        return cohort, Groups(design.clusters, list(names), one_each=design.units is None)
    if not isinstance(by, str):
        raise InputError(f"by must be the name of one column, not {quoted(by)}.")
    if isinstance(data, Cohort):
        raise InputError(f"by={quoted(by)} needs the table itself: pass a DataFrame or a path.")
    table = study.read(data, [by])
    cohort = load_cohort(study, table)
    cells = find_column(table, by).iloc[cohort.rows]
    levels = read_levels(cells)
    if (blank := levels.codes < 0).any():
        raise InputError(
            f"by: column {quoted(by)} is blank in {name_rows(cells.index[blank])}. "
            "Fill it in, or remove those rows."
        )
    if len(levels.keys) < 2:
        raise InputError(
            f"by: column {quoted(by)} is {quoted(levels.spellings[0])} for every patient in the "
            "study, so no group can be held out. Choose another column, or check `where`."
        )
    if (units := cohort.design.units) is not None and len(
        np.unique([units, levels.codes], axis=1).T
    ) > units.max() + 1:
        raise InputError(
            f"by: column {quoted(by)} divides clusters of {quoted(study.cluster)}, whose rows "
            f"would "
            "then be on both sides of a fold. Choose a column that is the same within each cluster."
        )
    return cohort, Groups(levels.codes, levels.spellings)


def plan_folds(
    outcome: Floats, groups: Groups | None, folds: int | None, repeats: int, seed: int
) -> list[Fold]:
    """Folds of whole `groups` or, without those, with the same share of cases."""
    units = len(outcome) if groups is None else len(groups.names)
    count = folds if folds is not None else units if groups and groups.one_each else 5
    if not isinstance(count, Integral) or not 2 <= count <= units:
        raise InputError(f"folds must be a whole number from 2 to {units:,}, not {quoted(count)}.")
    if not isinstance(repeats, Integral) or repeats < 1:
        raise InputError(f"repeats must be a whole number of at least 1, not {quoted(repeats)}.")
    check_limit(count * repeats, MAX_FITS, "fits", "Use fewer folds or repeats.")
    one_each = groups is not None and count == units
    if one_each and repeats > 1:
        raise InputError("With one fold for each group every repeat is the same; use repeats=1.")

    rng, plan = np.random.default_rng(seed), []
    for repeat in range(1, repeats + 1):
        if groups is None:
            assigned = assign_folds(outcome == 1, count, rng)
        else:
            assigned = groups.codes if one_each else (rng.permutation(units) % count)[groups.codes]
        for fold in range(count):
            name = groups.names[fold] if groups and one_each else fold + 1
            if not np.isin((0, 1), outcome[assigned != fold]).all():
                raise InputError(
                    f"Without fold {quoted(name)} the patients left all have the same outcome, so "
                    "there is nothing to train on. Choose other folds."
                )
            plan.append(Fold(repeat, name, assigned == fold, int(rng.integers(2**31))))
    return plan
