"""Applying a saved protocol or treatment rule to a table, without PyMC.

Both functions return whether the rule's fit had converged.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from bayesseq.cli.console import say, tell, write_csv
from bayesseq.cohort import find_column, read_table
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.rules.loading import load_rule
from bayesseq.rules.protocol import Protocol
from bayesseq.support.errors import InputError
from bayesseq.support.formats import amount

__all__ = ["print_decisions", "print_evaluation"]


def print_decisions(
    path: Path, patients: Path, id_column: str | None, ci_prob: float | None
) -> bool:
    """Print each patient's next action as CSV, after what identifies their row."""
    rule: Any = load_rule(path)
    if isinstance(rule, Protocol) and ci_prob is not None:
        raise InputError("A protocol's decisions have no intervals. Leave out --ci-prob.")
    spec = rule.spec
    name = id_column or spec.id
    table = read_table(patients, [*spec.columns, *([name] if name else [])])
    find = find_column if id_column else column_if_present
    identifiers = find(table, name) if name else None
    decisions = rule.decide(table) if ci_prob is None else rule.decide(table, ci_prob)
    if "cost_so_far" in decisions:
        decisions["cost_so_far"] = decisions["cost_so_far"].round(8)
    first = table.index.to_series() if identifiers is None else identifiers
    write_csv(pd.concat([first, decisions], axis="columns"))
    return rule.convergence.converged


def print_evaluation(
    path: Path, patients: Path, by: str | None, ci_prob: float, csv: bool, **options: str | None
) -> bool:
    """Print how a frozen rule does; `options` are prevalence and propensity."""
    rule: Any = load_rule(path)
    kind, own = (
        ("protocol", "prevalence")
        if isinstance(rule, Protocol)
        else ("treatment rule", "propensity")
    )
    for name, value in options.items():
        if name != own and value is not None:
            raise InputError(f"--{name} does not apply to a {kind}. Leave it out.")
    found = rule.evaluate(patients, by, ci_prob, **{own: _as_number(options[own])})
    if isinstance(rule, Protocol):
        table, text, notes = found.table, repr(found), found.notes
    else:
        table, notes = found, ()
        text = f"Observed performance, with {100 * ci_prob:g}% intervals.\n\n{_as_text(table)}"
    if csv:
        write_csv(table.rename_axis(by or "group").reset_index(allow_duplicates=True))
        for note in notes:
            tell(note)
    else:
        say(text)
    return rule.convergence.converged


def _as_number(text: str | None) -> Any:
    """The number that `text` spells, or else `text`."""
    try:
        return float(text or "")
    except ValueError:
        return text


def _as_text(table: pd.DataFrame) -> str:
    """Each estimate with its interval, a column for each."""
    shown = table[["patients"]].rename_axis(None)
    for name in table.columns[table.columns.str.endswith("_lower")].str.removesuffix("_lower"):
        estimates = table[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()
        shown[name.replace("_", " ")] = [
            "–" if pd.isna(row).any() else "{} ({} to {})".format(*map(amount, row))
            for row in estimates
        ]
    return shown.to_string()
