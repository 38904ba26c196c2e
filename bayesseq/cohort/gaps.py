"""Refusing the ways round missing values that would change the result."""

from collections.abc import Sequence

import numpy as np

from bayesseq.cohort.columns import Column
from bayesseq.cohort.outcomes import Outcome
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, quoted

__all__ = ["check_dropped", "check_imputable"]

_BEYOND_CHANCE = 3.0  # standard errors


def check_dropped(
    columns: Sequence[Column], values: Floats, outcome: Outcome, kept: Bools, groups: Floats
) -> None:
    """Refuse to drop patients who would move a group's mean outcome by over a standard error.

    Those with a known outcome are compared on it, and the others on what their columns predict.
    """
    for group in np.unique(groups[kept]):
        stay, go = kept & outcome.known & (groups == group), ~kept & (groups == group)
        unknown, size = go & ~outcome.known, stay.sum() + go.sum()
        if stay.sum() < 2:
            continue
        predicted = _predicted(columns, values, outcome.values, stay, unknown)
        compared = (outcome.values, go & outcome.known), (predicted, unknown)
        shift = variance = 0.0
        for amounts, who in (pair for pair in compared if pair[1].any()):
            share = who.sum() / size
            shift += share * (amounts[who].mean() - amounts[stay].mean())
            variance += share**2 * amounts[stay | who].var() * (1 / who.sum() + 1 / stay.sum())
        seen = outcome.values[stay]
        if shift**2 > max(seen.var() / len(seen), _BEYOND_CHANCE**2 * variance):
            what, style = ("share with the outcome", ".1%") if outcome.binary else ("mean", ".4g")
            dropped = counted(int((~kept).sum()), "patient")
            raise InputError(
                f'missing="drop" would change the result: the {dropped} '
                f"with missing values differ from the rest. Without them the {what} "
                f"{'in one arm ' * bool(np.ptp(groups[kept]))}is {seen.mean():{style}}, and with "
                f'them it would be about {seen.mean() + shift:{style}}. Set missing="impute" to '
                "keep them and correct for what is missing. If their follow-up ended early, give "
                "`time` and `horizon`. If the rule is not meant for them, leave them out by "
                "`where`."
            )


def check_imputable(columns: Sequence[Column], values: Floats, outcome: Outcome) -> None:
    """Refuse a column that one class never had: its worth as a test would be made up."""
    for value in (0, 1):
        lacking = np.isnan(values[outcome.values == value]).all(axis=0)
        for column in np.array(columns, dtype=object)[lacking]:
            raise InputError(
                f"No patient whose outcome is {outcome.label(value)} has a value in column "
                f"{quoted(column.name)}, so nothing shows what theirs would be, and it cannot be "
                "imputed. Leave the column out, or add such patients who had the test."
            )


def _predicted(
    columns: Sequence[Column], values: Floats, outcome: Floats, fitted: Bools, others: Bools
) -> Floats:
    """A ridge regression of the outcome on the columns that most of the `others` have."""
    parts = [np.zeros((len(values), 1))]
    for column, own in zip(columns, values.T, strict=True):
        if others.any() and np.isnan(own[others]).mean() < 0.5:
            ranks = np.searchsorted(np.sort(own[fitted]), own)[:, None] / fitted.sum()
            part = own[:, None] == np.arange(len(column.levels)) if column.levels else 2 * ranks
            parts.append((part - part[fitted].mean(axis=0)) * ~np.isnan(own)[:, None])
    features = np.hstack(parts)
    seen = features[fitted]
    gram = seen.T @ seen + len(parts) * np.eye(features.shape[1])
    return features @ np.linalg.solve(gram, seen.T @ outcome[fitted])
