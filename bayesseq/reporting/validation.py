"""The part of a report that shows how the rule did in other patients."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from bayesseq.cohort import TableSource
from bayesseq.cohort.reading.labels import name_key
from bayesseq.evaluation.groups import ALL, By, grouping
from bayesseq.reporting.designs import without_small_groups
from bayesseq.reporting.rendering import Page
from bayesseq.rules.protocol import Protocol
from bayesseq.sequential.alternatives import ADOPTED
from bayesseq.support.errors import InputError

__all__ = ["with_validation"]


def with_validation(
    page: Page, patients: TableSource, by: By, others: Mapping[str, Protocol], ci_prob: float
) -> Page:
    """Evaluate the page's rule, and any others beside it in the same patients."""
    spec, rule, columns = page.facts["spec"], page.facts["rule"], grouping(by)
    if spec.id and name_key(spec.id) in map(name_key, columns):
        raise InputError("A report never names patients, so by cannot be the identifier.")
    found = rule.evaluate(patients, by, ci_prob=ci_prob)
    table = found if isinstance(found, pd.DataFrame) else found.table
    groups = table.iloc[1:]
    column = groups.index.map(lambda name: name.partition(" = ")[0] if len(columns) > 1 else "")
    shown = (without_small_groups(rows) for _, rows in groups.groupby(column, sort=False))
    table = pd.concat([table.iloc[:1], *shown])
    tables = {**page.tables, "validation": table}
    facts = {**page.facts, "by": ", ".join(map(spec.name_of, columns))}
    if isinstance(rule, Protocol):
        facts["evaluation"] = replace(found, table=table)
    if others:
        own = {
            k: p.under(rule.definition.intake).evaluate(patients, ci_prob=ci_prob)
            for k, p in others.items()
        }
        paired = {k: rule.evaluate(patients, ci_prob=ci_prob, against=p) for k, p in others.items()}
        rates = {ADOPTED: table, **{name: each.table for name, each in own.items()}}
        differences = {name: each.differences for name, each in paired.items()}
        for name, rows in (("validation_rivals", rates), ("validation_differences", differences)):
            tables[name] = pd.DataFrame({key: each.loc[ALL] for key, each in rows.items()}).T
        facts["rivals"] = replace(
            found, table=tables["validation_rivals"], differences=tables["validation_differences"]
        )
    return page._replace(tables=tables, facts=facts)
