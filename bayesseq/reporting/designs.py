"""The parts of a report that show how the study was run."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from bayesseq.cohort.sample import Sample
from bayesseq.cross_validation import cross_validate
from bayesseq.evaluation.summaries import participants
from bayesseq.reporting.plots.survival import incidence
from bayesseq.reporting.rendering import Page, Plot
from bayesseq.rules.protocol import Protocol
from bayesseq.sequential.fit import Fit
from bayesseq.support.arrays import Bools
from bayesseq.support.disclosure import FEWEST_SHOWN, pooled
from bayesseq.support.errors import ConvergenceWarning, InputError

__all__ = ["with_participants", "with_sites", "without_small_groups"]


def with_participants(page: Page, sample: Sample, groups: Mapping[str, Bools]) -> Page:
    """Add the flow of participants into two groups, and the groups' events over any time."""
    plots = dict(page.plots)
    if sample.spec.time:
        plots["incidence"] = Plot(partial(incidence, sample, groups), (7.6, 3.4))
    tables = {**page.tables, "participants": participants(sample, groups)}
    return page._replace(tables=tables, plots=plots)


def with_sites(page: Page, fit: Fit, protocol: Protocol, ci_prob: float) -> Page:
    """Where the sites are few, add how the whole procedure does at each one left out."""
    design, (chains, draws) = fit.cohort.design, fit.draws.shape
    if design.units is not None or design.cluster_count < 2:
        return page
    options: dict[str, Any] = dict(protocol.definition.request) | {
        "link": fit.link,
        "seed": fit.seed,
    }
    try:
        # The table says which fits converged.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            sites = cross_validate(
                fit.study,
                fit.cohort,
                ci_prob=ci_prob,
                chains=chains,
                draws=max(draws, 10),
                **options,
            )
    except InputError as error:
        return page._replace(facts={**page.facts, "no_sites": str(error)})
    together = sites.pooled.set_axis(["All, each left out"]).assign(converged=sites.converged)
    table = pd.concat([without_small_groups(sites.folds.droplevel(["method", "repeat"])), together])
    return page._replace(tables={**page.tables, "sites": table})


def without_small_groups(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of results by group from which no one patient's can be told."""
    return table.iloc[
        [
            group[0]
            for group in pooled(table["patients"].tolist())
            if len(group) == 1 and table["patients"].iloc[group[0]] >= FEWEST_SHOWN
        ]
    ]
