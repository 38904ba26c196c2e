"""The performance of a frozen treatment rule in other patients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesseq.cohort import Coding, TableSource, Trial, TrialCohort, load_trial
from bayesseq.cohort.design import Design
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.evaluation.ascertainment import ascertained
from bayesseq.evaluation.doubly_robust import check_arms, gain_of, learnt_scores, on_arms
from bayesseq.evaluation.groups import By, group_index, grouping, groups_of
from bayesseq.evaluation.propensities import propensities
from bayesseq.evaluation.resampling import Resampling, mean_and_error
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.messages import counted, listing, name_rows, warn
from bayesseq.support.notes import about

__all__ = ["Tried", "observed_performance", "t_interval", "try_out"]


class Tried(NamedTuple):
    """Another trial's patients, with complete values, and the arm that a rule would give."""

    data: TrialCohort
    propensity: Floats
    given: Ints
    groups: dict[str, Ints]


def try_out(
    choose: Callable[[pd.DataFrame], Ints | Bools],
    used: Sequence[str],
    trial: Trial,
    arm_labels: tuple[str, ...],
    coding: Coding,
    patients: TableSource,
    propensity: float | str | None = None,
    by: By = None,
    intake: Intake = Intake(),  # noqa: B008
) -> Tried:
    """Read another trial's arms and outcome as in training, and let a rule `choose` their arms.

    Columns that neither the rule nor the propensities need only narrow the intervals. So they may
    be absent, and their gaps are filled without sight of the arm or the outcome.
    """
    table = intake.read(trial, patients, [*trial.needed_columns, *grouping(by)])
    if propensity is None and isinstance(trial.propensity, str):
        propensity = trial.propensity
    needed = list(trial.columns if propensity == "estimate" else used)
    keys = _definition(trial, coding, table, needed, propensity)
    data = load_trial(Trial(arms=arm_labels, **keys), table)
    odd = intake.implausible(data.columns, data.values)
    data = replace(data, values=np.where(odd, np.nan, data.values))
    if (lacking := np.isnan(data.values[:, : len(needed)])).any():
        blank = lacking.any(axis=1)
        warn(
            f"Left out {counted(int(blank.sum()), 'patient')} with a blank or implausible value in "
            f"{listing(np.compress(lacking.any(axis=0), needed).tolist())}: "
            f"{name_rows(table.index[data.rows[blank]])}."
        )
        data = data.take(~blank)
    check_arms(data)
    data = replace(data, values=data.blind_imputation(seed=0))
    data = ascertained(data, data.values, data.arm)
    for note in about("design", data.notes) if not data.design.known.all() else ():
        warn(note)
    kept = table.iloc[data.rows]
    return Tried(
        data,
        propensities(data, data.values, Resampling(data, 0))[0],
        choose(kept).astype(int),
        groups_of(trial, kept, by),
    )


def _definition(
    trial: Trial, coding: Coding, table: pd.DataFrame, needed: list[str], propensity: object
) -> dict[str, Any]:
    """The trial's keys for this table: the `needed` columns, then the others that it has."""

    def has(name: str) -> bool:
        cells = column_if_present(table, name)
        return cells is not None and bool(cells.notna().any())

    spare = [name for name in trial.columns if name not in needed and has(name)]
    columns = [*needed, *spare] or trial.covariates
    design = {
        key: name
        for key in ("id", "cluster", "weight")
        if (name := getattr(trial, key)) and has(name)
    }
    design |= {"time": trial.time} if trial.time else {}
    keys: dict[str, Any] = {
        "outcome": trial.outcome,
        "arm": trial.arm,
        "covariates": columns,
        "larger_is_better": trial.larger_is_better,
        "min_benefit": trial.min_benefit,
        "propensity": propensity,
        "missing": "impute",
        **design,
        "horizon": trial.horizon,
        "competing": trial.competing,
        **trial.keys_about([*columns, trial.outcome, trial.arm, propensity, *design.values()]),
    }
    # The training patients say what is plausible, and these do not.
    keys["ranges"] = (
        dict.fromkeys(columns, (None, None)) | trial.keys_about([trial.outcome])["ranges"]
    )
    if coding.binary:
        return keys | {"positive": coding.positive, "negative": coding.negative}
    if trial.declared_kind(trial.outcome) is None:
        keys["numeric"].append(trial.outcome)
    return keys


def observed_performance(tried: Tried, constant: int, by: By, tail: float) -> pd.DataFrame:
    """Doubly robust estimates with t intervals, overall and in each group."""
    data, propensity, given, groups = tried
    scores = learnt_scores(data, data.values, propensity, Resampling(data, 0))
    measures = {
        "value": on_arms(scores, given),
        "gain_over_constant": gain_of(data.trial, scores, given, constant),
        "share_treated": 1.0 * (given > 0),
    }
    for label, own in zip(data.arm_labels[1:], scores[1:], strict=True):
        measures["average_effect" + f"[{label}]" * (len(scores) > 2)] = own - scores[0]
    rows = []
    for members in groups.values():
        # A group that one arm barely reached says nothing of that arm.
        informative = (
            np.bincount(data.arm[members], data.design.known[members], len(scores)).min() >= 2
        )
        row: dict[str, float] = {"patients": len(members)}
        design = data.design.take(members)
        for name, by_patient in measures.items():
            known = informative or name == "share_treated"
            bounds = t_interval(by_patient[members], design, tail) if known else np.full(3, np.nan)
            if name == "share_treated" or (name == "value" and data.outcome.binary):
                bounds = np.clip(bounds, 0, 1)
            row |= dict(zip((name, f"{name}_lower", f"{name}_upper"), bounds, strict=True))
        rows.append(row)
    return pd.DataFrame(rows, group_index(list(groups), by))


def t_interval(values: Floats, design: Design, tail: float) -> Floats:
    """A weighted mean and its lower and upper bounds."""
    mean, error = mean_and_error(values, design)
    freedom = (len(values) if design.units is None else design.cluster_count) - 1
    return mean + np.array([0, -1, 1]) * stdtrit(max(freedom, 1), tail) * error
