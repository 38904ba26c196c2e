"""One self-contained HTML page for a study or a trial."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

import pandas as pd
import xarray as xr

from bayesseq.cohort import TableSource
from bayesseq.evaluation.groups import By
from bayesseq.reporting.rendering import render
from bayesseq.reporting.study_page import study_page
from bayesseq.reporting.trial_page import trial_page
from bayesseq.reporting.validation import with_validation
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.sequential.fit import Fit
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike, replacing
from bayesseq.support.intervals import tails
from bayesseq.support.notes import Notes
from bayesseq.treatment.fit import TrialFit

__all__ = ["Report", "report"]


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A page, and what it was made from. A notebook shows the page.

    Attributes
    ----------
    html : str
    tables : dict of DataFrame
        The page's tables, unrounded and in full.
    results : dict of Dataset
        The draws behind them; keep them with ``fit.save(path, **report.results)``.
    failure : str or None
        Why the results must not be relied on, if they did not converge.
    notes : tuple of str
        What its first screen says beyond the rule's own notes.
    """

    html: str
    tables: Mapping[str, pd.DataFrame]
    results: Mapping[str, xr.Dataset]
    failure: str | None
    notes: Notes = ()

    def save(self, path: PathLike) -> None:
        """Write the page."""
        with replacing(path) as scratch:
            scratch.write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        verdict = f". {self.failure}" if self.failure else ""
        return f"<Report with the tables {', '.join(self.tables)}{verdict}>"

    def _repr_html_(self) -> str:
        look = "width: 100%; height: 46em; border: 0"
        return f'<iframe title="Report" style="{look}" srcdoc="{escape(self.html)}"></iframe>'


def report(
    fit: Fit | TrialFit,
    path: PathLike | None = None,
    *,
    protocol: Protocol | None = None,
    front: xr.Dataset | None = None,
    protocols: Mapping[str, Protocol] | None = None,
    rule: TreatmentRule | None = None,
    rules: xr.Dataset | None = None,
    validation: TableSource | None = None,
    by: By = None,
    ci_prob: float = 0.9,
) -> Report:
    """Make the page that a committee decides from. It holds no patient's row or identifier.

    Parameters
    ----------
    path
        Where to write the page, if anywhere.
    protocol
        A study's protocol to recommend, adopted from this fit. By default, the sweet spot.
    front
        A study's front, by default ``fit.front()``. One over `max_reach` is shown as a surface.
    protocols
        Further protocols to compare with it, by name, such as today's practice.
    rule, rules
        A trial's rule to recommend and its draws' own linear rules; by default ``fit.rule()`` and
        ``fit.owl_rules()``.
    validation, by
        Other patients on whom to evaluate the frozen rule, against any `protocols`, and the
        columns to group them by.
    ci_prob
        The probability of every interval.

    Examples
    --------
    >>> page = bs.report(fit, "report.html", protocol=fit.protocol(budget=2000))
    >>> page.tables["options"]
    """
    tails(ci_prob)
    if by is not None and validation is None:
        raise InputError("by groups the patients of validation=; give both.")
    if isinstance(fit, Fit):
        _refuse("study", rule=rule, rules=rules)
        page = study_page(fit, protocol, front, protocols or {}, ci_prob)
    elif isinstance(fit, TrialFit):
        _refuse("trial", protocol=protocol, front=front, protocols=protocols)
        page = trial_page(fit, rule, rules, ci_prob)
    else:
        raise InputError(f"A report needs a fit, from bayesseq.fit, not {type(fit).__name__}.")
    if validation is not None:
        page = with_validation(page, validation, by, protocols or {}, ci_prob)
    made = Report(
        render(page, ci_prob), page.tables, page.results, page.failure, page.facts.get("advice", ())
    )
    if path is not None:
        made.save(path)
    return made


def _refuse(kind: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name} does not apply to the report of a {kind}. Leave it out.")
