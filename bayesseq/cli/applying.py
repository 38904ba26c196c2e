"""Applying a saved protocol or treatment rule to a table, without PyMC."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayesseq.cli.console import IMPLAUSIBLE, NOT_CONVERGED, say, tell, write_csv
from bayesseq.cohort import File, find_column, read_study_file, read_table
from bayesseq.cohort.reading.labels import name_key
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.cohort.sample import refuse_repeated
from bayesseq.evaluation.groups import By
from bayesseq.rules.loading import load_rule
from bayesseq.rules.practice import stated_practice
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.rule import Rule
from bayesseq.support.errors import InputError
from bayesseq.support.formats import amount
from bayesseq.support.messages import counted

__all__ = ["print_decisions", "print_evaluation", "write_calculator"]

_FOR_PROTOCOLS = ("prevalence", "unobtainable", "against")


def print_decisions(path: Path, patients: File, id_column: str | None, **options: Any) -> int:
    """Print each patient's next action as CSV, and return the exit status.

    `options` are ci_prob and unobtainable."""
    rule: Any = load_rule(path)
    given, spec = _given(rule, options), rule.spec
    name = id_column or spec.id
    table = read_table(patients, [*spec.columns, *([name] if name else [])])
    find = find_column if id_column else column_if_present
    identifiers = find(table, name) if name else None
    if identifiers is not None and name_key(name) != name_key(spec.cluster):
        refuse_repeated(identifiers)
    decisions = rule.decide(table, **given)
    skipped, implausible = decisions.attrs["skipped"], decisions.attrs["implausible"]
    if "cost_so_far" in decisions:
        decisions["cost_so_far"] = decisions["cost_so_far"].round(8)
    first = table.index.to_series() if identifiers is None else identifiers
    write_csv(pd.concat([first, decisions], axis="columns"))
    if skipped:
        tell(skipped)
    if implausible:
        tell(
            f"No verdict for {counted(implausible, 'patient')} with an implausible value; see note."
        )
    return IMPLAUSIBLE * bool(implausible) if rule.convergence.converged else NOT_CONVERGED


def print_evaluation(
    path: Path, patients: File, by: By, ci_prob: float, csv: bool, **options: Any
) -> int:
    """Print how a frozen rule does, and return the exit status.

    `options` are prevalence, propensity and against."""
    rule: Any = load_rule(path)
    given = {
        name: _other_protocol(value) if name == "against" else _as_number(value)
        for name, value in _given(rule, options).items()
    }
    found = rule.evaluate(patients, by, ci_prob, **given)
    if isinstance(rule, Protocol):
        table, text, notes = (
            pd.concat([found.table, found.differences], axis=1),
            repr(found),
            found.notes,
        )
    else:
        table, notes = found, ()
        text = f"Observed performance, with {100 * ci_prob:g}% intervals.\n\n{_as_text(table)}"
    if csv:
        write_csv(table.rename_axis(table.index.name or "group").reset_index(allow_duplicates=True))
        for note in notes:
            tell(note)
    else:
        say(text)
    return 0 if rule.convergence.converged else NOT_CONVERGED


def write_calculator(path: Path, out: Path) -> bool:
    """Write a rule's page, and return whether its fit had converged."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must name an .html file, not {out}.")
    rule: Any = load_rule(path)
    rule.calculator(out)
    say(f"Wrote {out}")
    return rule.convergence.converged


def _given(rule: Rule, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, each of which must be for this kind of rule."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if (name in _FOR_PROTOCOLS) != isinstance(rule, Protocol):
            flag, kind = name.replace("_", "-"), rule.KIND.replace("_", " ")
            raise InputError(f"--{flag} does not apply to a {kind}. Leave it out.")
    return given


def _other_protocol(path: Path) -> Rule:
    """A saved protocol, or the practice in a study file."""
    is_study = path.suffix.lower() == ".toml"
    return stated_practice(read_study_file(path)) if is_study else load_rule(path)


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
