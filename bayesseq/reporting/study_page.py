"""What the report of a diagnostic study shows."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import pandas as pd
import xarray as xr

from bayesseq.cohort.study import FORM_NAMES
from bayesseq.evaluation.calibration import accuracy, calibration_groups
from bayesseq.evaluation.sample_size import ValidationSize
from bayesseq.evaluation.summaries import characteristics, summarise
from bayesseq.reporting import plots
from bayesseq.reporting.designs import with_participants, with_sites
from bayesseq.reporting.plots.pathways import flow_chart, flow_size
from bayesseq.reporting.rendering import Page, Plot, diagnostics
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.stages.stage import Span
from bayesseq.rules.words.kinds import kinds_of_patient
from bayesseq.rules.words.protocol import aim, instruction
from bayesseq.sequential import alternatives, summaries
from bayesseq.sequential.alternatives import ADOPTED, Results
from bayesseq.sequential.fit import Fit
from bayesseq.support.errors import InputError
from bayesseq.support.notes import Notes, apart_from

__all__ = ["study_page"]

type Tables = dict[str, pd.DataFrame]

_STRATEGIES_SHOWN = 8  # of each kind
_LONGEST_NAMES = 70  # characters, of all steps together


def study_page(
    fit: Fit,
    protocol: Protocol | None,
    front: xr.Dataset | None,
    protocols: Mapping[str, Protocol],
    ci_prob: float,
) -> Page:
    """Work out whatever was not given, and lay out the tables and plots."""
    protocol = fit.protocol() if protocol is None else protocol
    forms = alternatives.forms(fit, protocol)
    results = alternatives.fixed_rules(fit, protocol, forms, protocols)
    results |= alternatives.fronts(fit, protocol, front) | alternatives.more_patients(fit, protocol)
    chosen = protocol.definition.request.form != "full"
    paper = protocol if chosen else alternatives.on_paper(forms, fit.study.target)
    cost = float(protocol.performance["expected_cost"].mean())
    point = summaries.at_budget(summaries.affordable(results["front"], ci_prob), cost)
    made = _tables(fit, results, point, ci_prob)
    if paper:
        made |= {"paper": paper.scorecard(), "paper_price": summarise(paper.price, ci_prob)}
    if card := forms["scorecard"]:
        made |= {"scorecard": card.scorecard(), "price": summarise(card.price, ci_prob)}
    if "plan" in results:
        made["plan"] = summarise(results["plan"], ci_prob, "patients")
    if len(subgroups := protocol.subgroups_at(ci_prob)):
        made["subgroups"] = subgroups
    error = summaries.error_of(point)
    compared = _abridged(results["comparison"], [step.name for step in fit.study.steps])
    facts = {
        "fit": fit,
        "spec": fit.study,
        "sample": fit.cohort,
        "rule": protocol,
        "aim": aim(protocol.definition),
        "instructions": _instructions(protocol),
        "paper": paper,
        "paper_instructions": _instructions(paper),
        "form_names": FORM_NAMES,
        "kinds": kinds_of_patient(protocol.definition),
        "next_study": _next_study(protocol, ci_prob),
        "error": error,
        "point": point,
        "comparison": results["comparison"].attrs,
        "strategies": _strategies(summaries.comparison(compared, ci_prob), error),
        "numbered": compared is not results["comparison"],
        "notes": _notes(protocol),
        "advice": alternatives.better_order(fit, protocol),
        "by_risk": _uses_risk(protocol),
        "paper_notes": [n for n in _notes(paper) if n not in protocol.notes],
    }
    shown = _plots(fit, protocol, results | {"comparison": compared}, point, ci_prob)
    referred = alternatives.referred(fit, protocol)
    page = Page("study.html", made, results, shown, facts)
    page = with_participants(page, fit.cohort, {"Referred": referred, "Ruled out": ~referred})
    return with_sites(page, fit, protocol, ci_prob)


def _tables(fit: Fit, results: Results, point: xr.Dataset, ci_prob: float) -> Tables:
    performance, names = results["performance"], [step.name for step in fit.study.steps]
    counted = partial(
        summaries.rules_per_thousand, prevalence=performance.prevalence, ci_prob=ci_prob
    )
    risks = [fit.pathway.held_out_risks(step) for step in range(len(names))]
    cohort, options, forms = fit.cohort, results["options"], results["forms"]
    groups = {"Cases": cohort.cases, "Controls": cohort.controls}
    if not cohort.design.known.all():
        groups["Outcome unknown"] = ~cohort.design.known
    made = {
        "options": counted(options, dim="option"),
        "differences": summaries.differences(results["comparison"], ADOPTED, ci_prob),
        "flow": summarise(results["flow"], ci_prob, "step"),
        "performance": summaries.clinical_measures(performance, ci_prob),
        "front": summarise(summaries.affordable(results["front"], ci_prob), ci_prob, "budget"),
        "sweet_spot": summarise(results["front"][["sweet_spot"]], ci_prob),
        "assurance_levels": counted(results["assurance_levels"], dim="assurance"),
        "comparison": summaries.comparison(results["comparison"], ci_prob),
        "forms": counted(forms, dim="form"),
        "thresholds": summaries.thresholds(point, names[-1], ci_prob),
        "accuracy": pd.DataFrame(
            [accuracy(each, ci_prob) for each in risks], pd.Index(names, name="step")
        ),
        "calibration": calibration_groups(risks[-1], ci_prob),
        "diagnostics": diagnostics(fit.convergence),
        "patients": characteristics(cohort, groups),
    }
    return {name: table for name, table in made.items() if len(table)}


def _plots(
    fit: Fit, protocol: Protocol, results: Results, point: xr.Dataset, ci_prob: float
) -> dict[str, Plot]:
    steps, front = len(fit.study.steps), results["front"]
    marked = partial(plots.front, protocol=protocol, comparison=results["comparison"])
    shown = {
        "flow": Plot(partial(flow_chart, results["flow"], protocol), flow_size(protocol)),
        "thresholds": Plot(
            partial(plots.thresholds, point, ci_prob=ci_prob), (7.6, 0.7 + 0.56 * steps)
        ),
        "actions": Plot(partial(plots.actions, fit, point), (7.6, 2.5)),
        "calibration": Plot(partial(plots.calibration, fit, ci_prob=ci_prob), (3.3, 3.3)),
        "decision_curve": Plot(
            partial(plots.decision_curve, fit, protocol, ci_prob=ci_prob), (4.3, 3.3)
        ),
    }
    if "plan" in results:
        shown["plan"] = Plot(partial(plots.plan, results["plan"], ci_prob=ci_prob), (7.6, 2.6))
    if steps > 1:
        shown["front"] = Plot(partial(marked, front, ci_prob=ci_prob), (7.6, 3.5))
    if steps > 1 and "surface" in results:
        surface = partial(plots.reach_surface, results["surface"], ci_prob=ci_prob)
        shown["surface"] = Plot(surface, (7.6, 4.2))
    return shown


def _instructions(protocol: Protocol | None) -> list[str]:
    if protocol is None:
        return []
    return [instruction(protocol.definition, t) for t in range(protocol.definition.steps_used)]


def _uses_risk(protocol: Protocol) -> bool:
    """Whether any instruction speaks of the risk."""
    definition = protocol.definition
    choices = (definition.regions(step) for step in range(definition.steps_used))
    return any(
        isinstance(condition, Span) and condition.is_risk
        for regions in choices
        for region in regions[1:]
        for condition in region.conditions
    )


def _next_study(protocol: Protocol, ci_prob: float) -> ValidationSize | None:
    with suppress(InputError):
        return protocol.validation_size(ci_prob=ci_prob)
    return None


def _abridged(comparison: xr.Dataset, names: list[str]) -> xr.Dataset:
    """The comparison with step numbers in place of names, if those are too long to combine."""
    if sum(map(len, names)) <= _LONGEST_NAMES:
        return comparison
    any_name = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    number = partial(any_name.sub, lambda found: f"#{names.index(found[0]) + 1}")
    labels = zip(comparison.indexes["strategy"], comparison["kind"].to_numpy(), strict=True)
    strategies = [name if kind == "protocol" else number(name) for name, kind in labels]
    reference = number(comparison.attrs["reference"])
    return comparison.assign_coords(strategy=strategies).assign_attrs(reference=reference)


def _notes(protocol: Protocol | None) -> Notes:
    """A protocol's notes, less those that the page gives in its own way."""
    return apart_from("synthetic", apart_from("price", protocol.notes)) if protocol else ()


def _strategies(strategies: pd.DataFrame, error: str) -> Tables:
    """The subsets and sequences that deserve a row, by kind."""
    shown = {}
    for kind, rows in strategies[strategies["kind"] != "protocol"].groupby("kind"):
        whole = rows.index[-1 if kind == "everyone" else 0]  # all tests, in the study's order
        best = summaries.efficient(rows.drop(whole), error, _STRATEGIES_SHOWN - 1)
        shown[str(kind)] = rows.loc[[whole, *best.index]]
    return shown
