"""What the report of a diagnostic study shows."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.evaluation.calibration import accuracy, calibration_groups, held_out
from bayesseq.reporting import plots, tables
from bayesseq.reporting.plots.pathways import flow_chart, flow_size
from bayesseq.reporting.rendering import Page, Plot, is_synthetic
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.words.protocol import aim, formula, instruction, steps_used
from bayesseq.sequential import alternatives
from bayesseq.sequential.adoption.scorecard.learner import PRICE_NOTE
from bayesseq.sequential.alternatives import ADOPTED, RATES
from bayesseq.sequential.fit import Fit
from bayesseq.support.errors import InputError

__all__ = ["study_page"]

type Results = dict[str, xr.Dataset]
type Tables = dict[str, pd.DataFrame]

_STRATEGIES_SHOWN = 8  # of each kind
_LONGEST_NAMES = 70  # characters, of all steps together
_FOREIGN = (
    "The protocol was not adopted from this fit, so their figures cannot share a page. Get one "
    "from fit.protocol(), and compare others by name with protocols={...}."
)


def study_page(
    fit: Fit,
    protocol: Protocol | None,
    front: xr.Dataset | None,
    protocols: Mapping[str, Protocol],
    ci_prob: float,
) -> Page:
    """Work out whatever was not given, and lay out the tables and plots."""
    protocol = fit.protocol() if protocol is None else protocol
    if not isinstance(protocol, Protocol) or not protocol.fitted:
        raise InputError(_FOREIGN)
    forms = {form: alternatives.variant(fit, protocol, form=form) for form in ("full", "scorecard")}
    results = _rules(fit, protocol, forms, protocols) | _fronts(fit, protocol, front)
    cost = float(protocol.performance["expected_cost"].mean())
    point = tables.at_budget(tables.affordable(results["front"], ci_prob), cost)
    made = _tables(fit, results, point, ci_prob)
    if card := forms["scorecard"]:
        made |= {"scorecard": card.scorecard(), "price": tables.summarise(card.price, ci_prob)}
    error = tables.error_of(point)
    compared = _abridged(results["comparison"], [step.name for step in fit.study.steps])
    facts = {
        "fit": fit,
        "spec": fit.study,
        "sample": fit.cohort,
        "synthetic": is_synthetic(fit.study, fit.cohort),
        "shape": fit.draws.shape,
        "rule": protocol,
        "aim": aim(protocol),
        "instructions": _instructions(protocol),
        "scorecard": forms["scorecard"],
        "scorecard_instructions": _instructions(forms["scorecard"]),
        "error": error,
        "point": point,
        "comparison": results["comparison"].attrs,
        "strategies": _strategies(tables.comparison(compared, ci_prob), error),
        "numbered": compared is not results["comparison"],
        "points": _points(card),
        "notes": _notes(protocol),
        "scorecard_notes": [n for n in _notes(forms["scorecard"]) if n not in protocol.notes],
    }
    shown = _plots(fit, protocol, results | {"comparison": compared}, point, ci_prob)
    return Page("study.html", made, results, shown, facts)


def _rules(
    fit: Fit,
    protocol: Protocol,
    forms: Mapping[str, Protocol | None],
    protocols: Mapping[str, Protocol],
) -> Results:
    """The draws of every fixed rule in the report."""
    request, performance = protocol.definition.request, protocol.performance
    tested = alternatives.everyone_tested(fit, request.assurance)
    ours, theirs = tested["prevalence"], performance["prevalence"]
    same_study = protocol.study == fit.study.model_copy(update={"where": {}})
    if not same_study or ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=1e-3):
        raise InputError(_FOREIGN)
    if ADOPTED in protocols:
        raise InputError(f"The report itself uses the name {ADOPTED!r}. Choose another.")
    further = {**protocols, ADOPTED: protocol} if protocols else None
    comparison = fit.compare(
        budget=request.budget, fpr_within=request.fpr_within, protocols=further
    )
    others = {name: comparison[RATES].sel(strategy=name) for name in protocols}
    return {
        "performance": performance,
        "comparison": comparison,
        "options": alternatives.options(fit, protocol, tested, others),
        "assurance_levels": alternatives.assurance_levels(fit, protocol),
        "forms": alternatives.stacked(
            fit, "form", {k: p.performance for k, p in forms.items() if p}
        ),
        "flow": alternatives.flow(fit, protocol),
    }


def _fronts(fit: Fit, protocol: Protocol, front: xr.Dataset | None) -> Results:
    if front is not None:
        tables.error_of(front)
        tables.check_draws(front, fit.draws.shape, "front")
        if "budget" in front.dims:
            return {"front": front}
    by_budget = {"front": fit.front(fpr_within=protocol.definition.request.fpr_within)}
    return by_budget if front is None else {**by_budget, "surface": front}


def _tables(fit: Fit, results: Results, point: xr.Dataset, ci_prob: float) -> Tables:
    performance, names = results["performance"], [step.name for step in fit.study.steps]
    counted = partial(tables.rules_per_thousand, prevalence=performance.prevalence, ci_prob=ci_prob)
    risks = [held_out(fit, step) for step in range(len(names))]
    cases, options, forms = fit.cohort.outcome == 1, results["options"], results["forms"]
    made = {
        "options": counted(options, dim="option"),
        "differences": tables.differences(results["comparison"], ADOPTED, ci_prob),
        "flow": tables.summarise(results["flow"], ci_prob, "step"),
        "performance": tables.summarise(performance, ci_prob),
        "front": tables.summarise(tables.affordable(results["front"], ci_prob), ci_prob, "budget"),
        "sweet_spot": tables.summarise(results["front"][["sweet_spot"]], ci_prob),
        "assurance_levels": counted(results["assurance_levels"], dim="assurance"),
        "comparison": tables.comparison(results["comparison"], ci_prob),
        "forms": counted(forms, dim="form"),
        "thresholds": tables.thresholds(point, names[-1], ci_prob),
        "accuracy": pd.DataFrame(
            [accuracy(each, ci_prob) for each in risks], pd.Index(names, name="step")
        ),
        "calibration": calibration_groups(risks[-1], ci_prob),
        "diagnostics": tables.diagnostics(fit.convergence),
        "patients": tables.characteristics(fit.cohort, {"Cases": cases, "Controls": ~cases}),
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
    if steps > 1:
        shown["front"] = Plot(partial(marked, front, ci_prob=ci_prob), (7.6, 3.5))
    if steps > 1 and "surface" in results:
        surface = partial(plots.reach_surface, results["surface"], ci_prob=ci_prob)
        shown["surface"] = Plot(surface, (7.6, 4.2))
    return shown


def _instructions(protocol: Protocol | None) -> list[str]:
    """Each step's instruction, less a scorecard's sum, which has a table."""
    if protocol is None:
        return []
    steps = range(steps_used(protocol))
    return [
        instruction(protocol, t).removeprefix(f"score = {formula(protocol, t)}; ") for t in steps
    ]


def _points(card: Protocol | None) -> pd.DataFrame | None:
    """A scorecard's points by item and step number, if any step has a sum."""
    if card is None or not len(rows := card.scorecard().dropna(subset="points")):
        return None
    numbers = {step.name: number for number, step in enumerate(card.study.steps, 1)}
    points = rows.pivot(index="item", columns="step", values="points").rename(columns=numbers)
    return points.loc[rows["item"].unique()].sort_index(axis="columns")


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


def _notes(protocol: Protocol | None) -> list[str]:
    """A protocol's notes, less a scorecard's price, which the page states with an interval."""
    return [note for note in protocol.notes if not note.startswith(PRICE_NOTE)] if protocol else []


def _strategies(strategies: pd.DataFrame, error: str) -> Tables:
    """The subsets and sequences that deserve a row, by kind."""
    shown = {}
    for kind, rows in strategies[strategies["kind"] != "protocol"].groupby("kind"):
        whole = rows.index[-1 if kind == "everyone" else 0]  # all tests, in the study's order
        best = tables.efficient(rows.drop(whole), error, _STRATEGIES_SHOWN - 1)
        shown[str(kind)] = rows.loc[[whole, *best.index]]
    return shown
