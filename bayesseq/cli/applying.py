"""Applying a saved protocol or treatment rule to a table, without PyMC.

Both functions return whether the rule's fit had converged.
"""

from pathlib import Path

import pandas as pd

from bayesseq.cli.console import say, write_csv
from bayesseq.cohort import find_column, read_table
from bayesseq.cohort.tables import column_if_present
from bayesseq.errors import InputError
from bayesseq.rules.intervals import tails
from bayesseq.rules.protocol import Protocol
from bayesseq.storage import load_rule

__all__ = ["print_decisions", "print_evaluation"]


def print_decisions(
    path: Path, patients: Path, id_column: str | None, ci_prob: float | None
) -> bool:
    """Print each patient's next action as CSV, after what identifies their row."""
    rule = load_rule(path)
    if isinstance(rule, Protocol) and ci_prob is not None:
        raise InputError("A protocol's decisions have no intervals. Leave out --ci-prob.")
    spec = rule.study if isinstance(rule, Protocol) else rule.trial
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
    path: Path, patients: Path, by: str | None, ci_prob: float, *, as_csv: bool
) -> bool:
    """Print how a frozen rule does on patients with known outcomes."""
    tails(ci_prob)
    rule = load_rule(path)
    table = rule.evaluate(patients, by=by, ci_prob=ci_prob)
    if as_csv:
        write_csv(table.reset_index(allow_duplicates=True))
    else:
        say(f"Observed performance, with {100 * ci_prob:g}% intervals")
        for group, measures in table.iterrows():
            say(f"\n{group}\n{_with_intervals(measures)}")
    return rule.convergence.converged


def _with_intervals(measures: pd.Series) -> str:
    def number(name: str) -> str:
        value = measures[name]
        if pd.isna(value):
            return "unknown"
        return f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.3g}"

    names = [name for name in measures.index if not name.endswith(("_lower", "_upper"))]
    lines = []
    for name in names:
        bounded = f"{name}_lower" in measures and pd.notna(measures[name])
        bounds = f" ({number(f'{name}_lower')} to {number(f'{name}_upper')})" if bounded else ""
        lines.append(f"  {name:<{max(map(len, names))}}  {number(name)}{bounds}")
    return "\n".join(lines)
