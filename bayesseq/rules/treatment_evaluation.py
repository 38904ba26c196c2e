"""The performance of a frozen treatment rule in other patients."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesseq.arrays import Bools, Floats
from bayesseq.cohort import Coding, Trial, TrialData, find_column, load_trial
from bayesseq.cohort.levels import read_levels
from bayesseq.cohort.limits import MAX_LEVELS, check_limit
from bayesseq.cohort.messages import quoted
from bayesseq.cohort.tables import column_if_present
from bayesseq.rules.treatment_scores import check_arms, propensities, ridge_scores

__all__ = ["evaluation_data", "observed_performance"]


def evaluation_data(
    trial: Trial,
    arm_labels: tuple[str, str],
    coding: Coding,
    table: pd.DataFrame,
    propensity: float | str | None,
) -> TrialData:
    """Read another trial's arms and outcome as in training. Its gaps are never imputed."""
    keys = trial.model_dump()
    keys["control"], keys["treatment"] = arm_labels
    if coding.binary:
        keys |= {"positive": coding.positive, "negative": coding.negative}
    elif trial.declared_kind(trial.outcome) is None:
        keys["numeric"] = (*trial.numeric, trial.outcome)
    if propensity is not None or isinstance(trial.propensity, float):
        keys["propensity"] = propensity
    if trial.missing == "impute":
        keys["missing"] = "drop"
    if trial.id and column_if_present(table, trial.id) is None:
        keys["id"] = None
    data = load_trial(Trial(**keys), table)
    check_arms(data)
    return data


def observed_performance(
    data: TrialData, treat: Bools, constant: bool, table: pd.DataFrame, by: str | None, tail: float
) -> pd.DataFrame:
    """Doubly robust estimates with t intervals, overall and in each group of the column `by`."""
    groups = [("all", np.ones(len(data), dtype=bool))]
    if by is not None:
        levels = read_levels(find_column(table, by), data.trial.codes_for(by))
        check_limit(len(levels.keys), 4 * MAX_LEVELS, f"groups in {quoted(by)}", "Band it first.")
        groups += [(name, levels.codes == code) for code, name in enumerate(levels.spellings)]
        groups += [("(missing)", levels.codes < 0)] * bool((levels.codes < 0).any())
    rng = np.random.default_rng(0)
    propensity, _ = propensities(data, data.values, rng)
    scores = ridge_scores(data, data.values, propensity, rng)
    measures = {
        "value": scores.value(treat),
        "gain_over_constant": scores.gain(data.trial, treat, constant),
        "share_treated": treat.astype(float),
        "average_effect": scores.effect,
    }
    rows = []
    for _, members in groups:
        # A group that one arm barely reached says nothing of that arm.
        informative = np.bincount(data.treated[members], minlength=2).min() >= 2
        row: dict[str, float] = {"patients": int(members.sum())}
        for name, by_patient in measures.items():
            known = informative or name == "share_treated"
            bounds = _interval(by_patient[members], tail) if known else np.full(3, np.nan)
            if name == "share_treated" or (name == "value" and data.binary):
                bounds = np.clip(bounds, 0, 1)
            row |= dict(zip((name, f"{name}_lower", f"{name}_upper"), bounds, strict=True))
        rows.append(row)
    return pd.DataFrame(rows, pd.Index([name for name, _ in groups], name=by))


def _interval(values: Floats, tail: float) -> Floats:
    error = values.std() / np.sqrt(max(len(values) - 1, 1))
    return values.mean() + np.array([0, -1, 1]) * stdtrit(max(len(values) - 1, 1), tail) * error
