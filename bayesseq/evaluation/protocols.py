"""The observed performance of a frozen protocol in other patients."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort import (
    Coding,
    Column,
    Outcome,
    Study,
    Trial,
    find_column,
    read_outcome,
)
from bayesseq.cohort.columns import infer_column
from bayesseq.cohort.design import Design, read_design
from bayesseq.cohort.outcomes import infer_coding
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.cohort.sample import origin_notes
from bayesseq.evaluation import rates as observed
from bayesseq.evaluation.ascertainment import design_notes, with_chances
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, Paths
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.formats import WIDTH, amount, chance
from bayesseq.support.intervals import tails
from bayesseq.support.messages import counted, quoted
from bayesseq.support.notes import Note, Notes
from bayesseq.support.size_limits import MAX_LEVELS, check_limit

__all__ = ["Evaluation", "evaluate", "groups_of"]

_ALL = "all"
_SMALLER_IS_BETTER = ("fpr", "expected_cost")
_PERCENT = "{:.1%}".format
_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "tpr": ("sensitivity", _PERCENT),
    "fpr": ("false-positive rate", _PERCENT),
    "expected_cost": ("cost per patient", amount),
    "ppv": ("PPV", _PERCENT),
    "npv": ("NPV", _PERCENT),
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

    def summary(self) -> pd.DataFrame:
        """The table as text: each estimate, or its bounds, with the interval in brackets."""
        counts = ["patients", "cases", "unresolved", "no_outcome"]
        shown = self.table[
            [name for name in counts if name in counts[:2] or self.table[name].any()]
        ]
        texts = {
            label: [_estimate(row, name, style) for _, row in self.table.iterrows()]
            for name, (label, style) in _SHOWN.items()
        }
        return shown.rename(columns={"no_outcome": "no outcome"}).assign(**texts)

    def __repr__(self) -> str:
        summary = self.summary().rename_axis(None)
        tables = [summary.iloc[:, :-3], summary.iloc[:, -3:]] if len(summary) > 1 else [summary.T]
        notes = "\n".join(textwrap.fill(note, WIDTH) for note in self.notes)
        return "\n\n".join([self._heading(), *(table.to_string() for table in tables), notes])

    def _repr_html_(self) -> str:
        heading, *notes = (f"<p>{escape(text)}</p>" for text in (self._heading(), *self.notes))
        return "".join([heading, self.summary().to_html(), *notes])

    def _heading(self) -> str:
        by = f", by {self.table.index.name}" if len(self.table) > 1 else ""
        patients = counted(len(self.decisions), "patient")
        return f"Observed performance in {patients}{by}, with {100 * self.ci_prob:g}% intervals."


class _Followed(NamedTuple):
    """The patients' outcomes and paths, and how they stand for the population."""

    study: Study
    outcome: Floats
    paths: Paths
    prevalence: float | None
    sampled: Floats  # the controls and the cases, as counted
    design: Design
    left_out: Bools  # of the rates, for want of an outcome


def evaluate(
    study: Study,
    steps_used: int,
    coding: Coding | None,
    follow: Callable[[pd.DataFrame], tuple[Paths, pd.DataFrame]],
    table: pd.DataFrame,
    by: str | None,
    ci_prob: float,
    prevalence: float | Literal["observed"] | None,
) -> Evaluation:
    """`follow` patients whose outcomes are known through a protocol, and count its errors."""
    tail, _ = tails(ci_prob)
    assumed = _assumed_prevalence(study, prevalence)
    table = table.loc[table.notna().any(axis="columns").to_numpy()]
    if not len(table):
        raise InputError("The table has a header but no patients.")
    read = read_outcome(table, study.outcome, coding or infer_coding(table, study))
    if np.isnan(outcome := read.values).all():
        raise InputError(
            f"The outcome {quoted(study.outcome)} is missing in every row, so there is nothing to "
            "evaluate against. For the actions alone, use decide."
        )
    paths, decided = follow(table)
    ordered = study.model_copy(update={"steps": study.steps[:steps_used]})
    # Unless the study says that the columns explain them, unknown outcomes are left out.
    if not read.known.all() and (study.time or study.missing == "impute"):
        design = _with_chances(study, table, read, read_design(study, table, read.known))
        left_out = design.unseen
    else:
        design, left_out = read_design(study, table, np.ones(len(table), dtype=bool)), ~read.known
    sampled = observed.counts_of(outcome, paths.action, design.counted).sum(axis=1)
    sample = _Followed(ordered, outcome, paths, assumed, sampled, design, left_out)
    groups = groups_of(study, table, by)
    rows = [_measures(sample, members, tail) for members in groups.values()]
    result = pd.DataFrame(rows, pd.Index(list(groups), name=by))
    flows = {name: _flow(sample, members) for name, members in groups.items()}
    return Evaluation(
        result,
        pd.concat(flows, names=[by]),
        decided.assign(outcome=outcome),
        assumed,
        ci_prob,
        (
            *_notes(sample, result, flows[_ALL]),
            *design_notes(study, design),
            *_absent_notes(study, table),
            *origin_notes(table),
        ),
    )


def _assumed_prevalence(study: Study, given: object) -> float | None:
    if given is None:
        return study.prevalence
    if isinstance(given, str) and given == "observed":
        return None
    if not isinstance(given, Real) or not 0 < float(given) < 1:
        raise InputError(
            f'prevalence must be above 0 and below 1, or "observed", not {quoted(given)}.'
        )
    return float(given)


def _with_chances(study: Study, table: pd.DataFrame, outcome: Outcome, design: Design) -> Design:
    """Estimate the chances of a known outcome from the recorded columns, and which are blank."""
    outcome.check_known()
    columns, values = [], []
    for name in study.columns:
        if (cells := column_if_present(table, name)) is None or cells.isna().all():
            continue
        column, own = infer_column(cells, name, study)
        columns += [column, Column(name=f"{name} is blank", kind="numeric")]
        values += [np.where(np.isnan(own), np.nanmin(own), own), 1.0 * np.isnan(own)]
    return with_chances(design, outcome, columns, np.column_stack(values))


def _absent_notes(study: Study, table: pd.DataFrame) -> Iterator[Note]:
    for name, taken in ((study.cluster, "independent"), (study.weight, "of equal weight")):
        if name and column_if_present(table, name) is None:
            yield Note("design", f"The table has no column {name}, so its rows count as {taken}.")


def groups_of(spec: Study | Trial, table: pd.DataFrame, by: str | None) -> dict[str, Ints]:
    """The positions of everyone, then of each group's patients."""
    groups: dict[str, Ints] = {_ALL: np.arange(len(table))}
    if by is None:
        return groups
    levels = read_levels(find_column(table, by), spec.codes_for(by))
    check_limit(len(levels.keys), 4 * MAX_LEVELS, f"groups in {quoted(by)}", "Band it first.")
    for code, name in (*enumerate(levels.spellings), (-1, "(missing)")):
        if len(members := np.flatnonzero(levels.codes == code)):
            groups[f"{by} = {name}" if name in groups else name] = members
    return groups


def _measures(sample: _Followed, members: Ints, tail: float) -> dict[str, float]:
    study, prevalence, sampled = sample.study, sample.prevalence, sample.sampled
    outcome, action = sample.outcome[members], sample.paths.action[members]
    counts = observed.counts_of(outcome, action)
    design, unverified = (
        sample.design.take(members),
        np.bincount(action[sample.left_out[members]], minlength=3),
    )
    weights = observed.weights_of(outcome, prevalence, sampled)
    weights *= design.inverse if prevalence else 1
    estimates, worth = observed.design_rates(outcome, action, design, tail, prevalence, sampled)
    estimates["expected_cost"] = observed.cost(
        study, action, sample.paths.step[members], weights, design, tail
    )
    row: dict[str, float] = {
        "patients": len(members),
        "cases": int(counts[1].sum()),
        "unresolved": int(np.sum(action == TEST)),
        "no_outcome": int(np.isnan(outcome).sum()),
    }
    for name in _SHOWN:
        value, lower, upper, worst, best = estimates[name]
        if name in _SMALLER_IS_BETTER:
            worst, best = best, worst
        row |= {name: value, f"{name}_lower": lower, f"{name}_upper": upper}
        row |= {f"{name}_worst": worst, f"{name}_best": best}
    least, most = observed.prob_on_target(worth, unverified, study.target)
    return row | {
        "caught": int(counts[1, REFER]),
        "missed": int(counts[1, RULE_OUT]),
        "false_alarms": int(counts[0, REFER]),
        "cleared": int(counts[0, RULE_OUT]),
        "prob_on_target": least,
        "prob_on_target_best": most,
    }


def _flow(sample: _Followed, members: Ints) -> pd.DataFrame:
    names = pd.Index([step.name for step in sample.study.steps], name="step")
    action = sample.paths.action[members]
    last = sample.paths.step[members] + (action == TEST)
    ends = {"unresolved": TEST, "ruled_out": RULE_OUT, "referred": REFER}
    counts = {k: np.bincount(last[action == end], minlength=len(names)) for k, end in ends.items()}
    ordered = np.bincount(last, minlength=len(names))[::-1].cumsum()[::-1]
    return pd.DataFrame({"ordered": ordered, **counts}, names)


def _notes(sample: _Followed, table: pd.DataFrame, flow: pd.DataFrame) -> Iterator[Note]:
    study, overall = sample.study, table.iloc[0]
    if not np.isnan(overall["prob_on_target"]):
        target = (
            f"sensitivity is at least {100 * (study.min_tpr or 0):g}%"
            if study.target.rules_out
            else f"the false-positive rate is at most {100 * study.target.allowance:g}%"
        )
        worst, best = chance(overall["prob_on_target"]), chance(overall["prob_on_target_best"])
        odds = worst if worst == best else f"{worst} at worst and {best} at best"
        yield Note("target", f"The probability that {target} is {odds}.")
    if overall["unresolved"]:
        lacking = ", ".join(f"{step} {n:,}" for step, n in flow["unresolved"].items() if n)
        yield Note(
            "unresolved",
            f"Unresolved: {counted(int(overall['unresolved']), 'patient')} lacked a result that "
            f"the protocol asks for, or had an implausible one ({lacking}). A range runs over "
            f"whatever might become of them, "
            "and its interval allows for that.",
        )
        if overall[["tpr", "fpr"]].notna().all():
            yield Note(
                "unresolved",
                "Among resolved patients alone, who may be the easier ones, sensitivity is "
                f"{overall['tpr']:.1%} and the false-positive rate {overall['fpr']:.1%}.",
            )
    if sample.left_out.any():
        yield Note("unverified", _unverified_note(sample))
    yield Note("prevalence", _prevalence_note(sample))


def _prevalence_note(sample: _Followed) -> str:
    if sample.prevalence is None:
        return (
            "Costs and predictive values take the sample as it is, with a prevalence of "
            f"{sample.sampled[1] / sample.sampled.sum():.1%}. For a "
            f"case-control sample, give "
            "prevalence=."
        )
    if sample.sampled.all():
        return (
            "Costs and predictive values are weighted to a prevalence of "
            f"{100 * sample.prevalence:g}%; the sample's own is "
            f"{sample.sampled[1] / sample.sampled.sum():.1%}. To use that, give "
            'prevalence="observed".'
        )
    return (
        "Costs and predictive values cannot be weighted to the stated prevalence without both "
        'cases and controls. For this sample\'s own, give prevalence="observed".'
    )


def _unverified_note(sample: _Followed) -> str:
    """Outcomes are often missing because the patient was not referred, which hides missed cases."""
    action, unknown = sample.paths.action, sample.left_out
    note = f"Left out of the rates: {counted(int(unknown.sum()), 'patient')} with no outcome."
    if not (hidden := int(np.sum(unknown & (action != REFER)))) or not sample.sampled[1]:
        return note
    caught = sample.design.counted @ ((sample.outcome == 1) & (action == REFER))
    cases = sample.sampled[1] + sample.design.sampling @ (unknown & (action != REFER))
    return (
        f"{note} The protocol did not refer {hidden:,} of them; were those all cases, sensitivity "
        f"could be as low as {caught / cases:.1%}."
    )


def _estimate(row: pd.Series, name: str, style: Callable[[float], str]) -> str:
    if np.isnan(row[f"{name}_lower"]):
        return "–"
    bounds = dict.fromkeys(map(style, sorted([row[f"{name}_worst"], row[f"{name}_best"]])))
    return f"{'–'.join(bounds)} ({style(row[f'{name}_lower'])} to {style(row[f'{name}_upper'])})"
