"""What a validation found, as tables and as text."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from html import escape

import numpy as np
import pandas as pd

from bayesseq.support.formats import WIDTH, money
from bayesseq.support.messages import counted
from bayesseq.support.notes import Notes

__all__ = ["MEASURES", "Evaluation"]

type _Styles = dict[str, tuple[str, Callable[[float], str] | None]]  # None for a cost

_PERCENT = "{:.1%}".format
MEASURES: _Styles = {
    "tpr": ("sensitivity", _PERCENT),
    "fpr": ("false-positive rate", _PERCENT),
    "expected_cost": ("cost per patient", None),
    "ppv": ("PPV", _PERCENT),
    "npv": ("NPV", _PERCENT),
}


_LESS = "less the other"
_DIFFERENCES: _Styles = {
    "tpr_difference": ("sensitivity, points", lambda value: f"{100 * value:+z.1f}"),
    "fpr_difference": ("false-positive rate, points", lambda value: f"{100 * value:+z.1f}"),
    "cost_difference": ("cost per patient", None),
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What a protocol did in a table of patients; see `Protocol.evaluate`.

    Attributes
    ----------
    table : DataFrame
        A row for "all" and for each group. `tpr`, `fpr`, `expected_cost`, `ppv` and `npv` each
        come with ``_worst`` and ``_best``, the bounds over whatever might become of unresolved
        patients, and ``_lower`` and ``_upper``, an interval that allows for those bounds. The rates
        themselves count resolved patients only, and are NaN with nobody to measure them on.
        `prob_on_target` is the probability that the study's target holds, in the worst case, and
        `prob_on_target_best` in the best.
        With unresolved patients, the first three measures also have an ``_imputed`` estimate and
        its interval.
    differences : DataFrame or None
        By group, this protocol less the one that it was evaluated `against`, in the same patients:
        `tpr_difference`, `fpr_difference` and `cost_difference`, with bounds as in `table`.
    flow : DataFrame
        By group and step: the patients for whom it was `ordered`, and how many of those were
        `unresolved` for want of its results, `ruled_out` there, or `referred` there.
    decisions : DataFrame
        As from `Protocol.decide`, with each patient's `outcome`.
    prevalence : float or None
        The prevalence to which costs and predictive values were weighted, if any.
    notes : tuple of str
        What was assumed, and what was left out.
    """

    table: pd.DataFrame
    flow: pd.DataFrame
    decisions: pd.DataFrame
    prevalence: float | None
    ci_prob: float
    notes: Notes
    differences: pd.DataFrame | None = None
    currency: str | None = None

    def summary(self) -> pd.DataFrame:
        """The table as text: each estimate, or its bounds, with the interval in brackets."""
        counts = ["patients", "cases", "unresolved", "no_outcome"]
        shown = self.table[
            [name for name in counts if name in counts[:2] or self.table[name].any()]
        ]
        return shown.rename(columns={"no_outcome": "no outcome"}).join(
            self._texts(self.table, MEASURES)
        )

    def summary_of_differences(self) -> pd.DataFrame:
        """The `differences` as text; those of rates are in percentage points."""
        table = pd.DataFrame() if self.differences is None else self.differences
        return self._texts(table, _DIFFERENCES)

    def _texts(self, table: pd.DataFrame, measures: _Styles) -> pd.DataFrame:
        cost = partial(money, currency=self.currency)
        texts = {
            label: [_estimate(row, name, style or cost) for _, row in table.iterrows()]
            for name, (label, style) in measures.items()
        }
        return pd.DataFrame(texts, table.index)

    def __repr__(self) -> str:
        summary = self.summary().rename_axis(None)
        tables = [summary.iloc[:, :-3], summary.iloc[:, -3:]] if len(summary) > 1 else [summary.T]
        if self.differences is not None:
            tables.append(
                self.summary_of_differences().rename_axis(_LESS, axis="columns").rename_axis(None)
            )
        notes = "\n".join(textwrap.fill(note, WIDTH) for note in self.notes)
        return "\n\n".join([self._heading(), *(table.to_string() for table in tables), notes])

    def _repr_html_(self) -> str:
        heading, *notes = (f"<p>{escape(text)}</p>" for text in (self._heading(), *self.notes))
        paired = (
            ""
            if self.differences is None
            else self.summary_of_differences().rename_axis(_LESS, axis="columns").to_html()
        )
        return "".join([heading, self.summary().to_html(), paired, *notes])

    def _heading(self) -> str:
        by = f", by {self.table.index.name}" if len(self.table) > 1 else ""
        patients = counted(len(self.decisions), "patient")
        return f"Observed performance in {patients}{by}, with {100 * self.ci_prob:g}% intervals."


def _estimate(row: pd.Series, name: str, style: Callable[[float], str]) -> str:
    if np.isnan(row[f"{name}_lower"]):
        return "–"
    bounds = dict.fromkeys(map(style, sorted([row[f"{name}_worst"], row[f"{name}_best"]])))
    joined = (" to " if min(row[f"{name}_worst"], row[f"{name}_best"]) < 0 else "–").join(bounds)
    return f"{joined} ({style(row[f'{name}_lower'])} to {style(row[f'{name}_upper'])})"
