"""What a protocol is weighed against, and its flow of patients, as draws."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from bayesseq.cohort.goals import Target
from bayesseq.evaluation.paths import REFER
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential import summaries
from bayesseq.sequential.adoption.forms import FORMS
from bayesseq.sequential.adoption.orders import better_order_notes
from bayesseq.sequential.any_protocol import followed, is_from
from bayesseq.sequential.fit import Fit
from bayesseq.sequential.performance import exits, measures
from bayesseq.support.arrays import Bools
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import check_draws, over_draws
from bayesseq.support.notes import Notes
from bayesseq.support.threads import single_blas_thread

__all__ = [
    "ADOPTED",
    "Results",
    "better_order",
    "fixed_rules",
    "flow",
    "forms",
    "fronts",
    "more_patients",
    "on_paper",
    "referred",
]

ADOPTED = "This protocol"
RATES = ["tpr", "fpr", "expected_cost"]
_ASSURANCES = (0.5, 0.8, 0.9, 0.95)
_ENOUGH_GUARDED = 2000
_FOREIGN = (
    "The protocol was not adopted from this fit, so their figures cannot share a page. Get one "
    "from fit.protocol(), and compare others by name with protocols={...}."
)

type Results = dict[str, xr.Dataset]


def variant(fit: Fit, protocol: Protocol, **changes: Any) -> Protocol | None:
    """The protocol for a changed request, or None if no rule can meet it."""
    request = protocol.definition.request.model_dump()
    if request | changes == request:
        return protocol
    with suppress(InputError):
        return fit.protocol(**request | changes)
    return None


def everyone_tested(fit: Fit, assurance: float) -> xr.Dataset:
    """The performance of giving everyone every test, with the assurance that a protocol has."""
    steps = (tuple(range(len(fit.study.steps))),)
    with single_blas_thread():
        found, _ = fit.search.assured(steps, Request(assurance=assurance, fpr_within=0))
        (draws,) = measures(fit.draws, [found.followed()])
    return over_draws(fit.draws.shape, {name: ((), draws[name]) for name in RATES})


def referred(fit: Fit, protocol: Protocol) -> Bools:
    """Whom the protocol refers, each left out in turn; under imputation, in most tables."""
    actions = followed(fit.search, protocol, fit.convergence).held_out.action
    return (actions == REFER).reshape(-1, len(fit.cohort)).mean(axis=0) >= 0.5


def options(
    fit: Fit, protocol: Protocol, tested: xr.Dataset, others: Mapping[str, xr.Dataset]
) -> xr.Dataset:
    """`RATES` by `option`: the protocol, `others`, and what needs no protocol."""

    def untested(referred: float) -> xr.Dataset:
        rate = xr.full_like(tested["tpr"], referred)
        cost = rate * fit.study.referral_cost
        return xr.Dataset({"tpr": rate, "fpr": rate, "expected_cost": cost})

    rules = [(ADOPTED, protocol.performance), *others.items()]
    rules += [("Every test for everyone", tested), ("Refer everyone, untested", untested(1.0))]
    if not fit.study.target.rules_out:
        rules.append(("Refer no one", untested(0.0)))
    names, draws = zip(*rules, strict=True)
    if len(set(names)) < len(names):
        raise InputError("The report uses one of the protocols' names itself. Choose another.")
    return stacked(fit, "option", dict(zip(names, draws, strict=True)))


def assurance_levels(fit: Fit, protocol: Protocol) -> xr.Dataset:
    """`RATES` of the protocols that the same limit gives at each `assurance`."""
    levels = sorted({*_ASSURANCES, protocol.definition.request.assurance})
    found = {level: variant(fit, protocol, assurance=level) for level in levels}
    return stacked(fit, "assurance", {k: p.performance for k, p in found.items() if p})


def stacked(fit: Fit, dim: str, rules: Mapping[Any, xr.Dataset]) -> xr.Dataset:
    """The `RATES` of several rules, along a new dimension."""
    variables = {
        rate: ((dim,), np.stack([rule[rate].values.ravel() for rule in rules.values()], axis=1))
        for rate in RATES
    }
    return over_draws(fit.draws.shape, variables, {dim: list(rules)}, fit.convergence.attrs())


def flow(fit: Fit, protocol: Protocol) -> xr.Dataset:
    """Per 1,000 patients, by `step`: `tested`, `ruled_out`, `referred`, `missed`, `needless`."""
    with single_blas_thread():
        shares = exits(fit.draws, followed(fit.search, protocol, fit.convergence))
    variables = {name: (("step",), (1000 * values).round(2)) for name, values in shares.items()}
    return fit.labelled(variables, {"step": [step.name for step in protocol.study.steps]})


def fixed_rules(
    fit: Fit,
    protocol: Protocol,
    forms: Mapping[str, Protocol | None],
    protocols: Mapping[str, Protocol],
) -> Results:
    """The draws of every fixed rule in the report."""
    request, performance = protocol.definition.request, protocol.performance
    tested = everyone_tested(fit, request.assurance)
    if ADOPTED in protocols:
        raise InputError(f"The report itself uses the name {ADOPTED!r}. Choose another.")
    further = {**protocols, ADOPTED: protocol} if protocols else None
    comparison = fit.compare(
        budget=request.budget,
        max_reach=request.max_reach,
        fpr_within=request.fpr_within,
        protocols=further,
    )
    others = {name: comparison[RATES].sel(strategy=name) for name in protocols}
    return {
        "performance": performance,
        "comparison": comparison,
        "options": options(fit, protocol, tested, others),
        "assurance_levels": assurance_levels(fit, protocol),
        "forms": stacked(fit, "form", {k: p.performance for k, p in forms.items() if p}),
        "flow": flow(fit, protocol),
    }


def fronts(fit: Fit, protocol: Protocol, front: xr.Dataset | None) -> Results:
    """A `front` over budgets, and the one given as a `surface` if it is over shares."""
    if front is not None:
        summaries.error_of(front)
        check_draws(front, fit.draws.shape, "front")
        if "budget" in front.dims:
            return {"front": front}
    by_budget = {"front": fit.front(fpr_within=protocol.definition.request.fpr_within)}
    return by_budget if front is None else {**by_budget, "surface": front}


def forms(fit: Fit, protocol: Protocol) -> dict[str, Protocol | None]:
    """A protocol of this fit in each form that can meet its request."""
    if not isinstance(protocol, Protocol) or not is_from(protocol, fit.convergence):
        raise InputError(_FOREIGN)
    return {form: variant(fit, protocol, form=form) for form in FORMS}


def better_order(fit: Fit, protocol: Protocol) -> Notes:
    """A note if another order of the tests is clearly better than the protocol's."""
    with single_blas_thread():
        return tuple(better_order_notes(fit.search, protocol.definition.request))


def on_paper(forms: Mapping[str, Protocol | None], target: Target) -> Protocol | None:
    """The paper form with the lower error; the simpler, if they are within `fpr_within`."""

    def error(protocol: Protocol) -> float:
        request, mean = protocol.definition.request, protocol.performance.mean()
        slack = request.fpr_within * (request.form == "scorecard")
        return float(target.error(mean["tpr"].to_numpy(), mean["fpr"].to_numpy())) + slack

    return min((p for form, p in forms.items() if p and form != "full"), key=error, default=None)


def more_patients(fit: Fit, protocol: Protocol) -> Results:
    """A `plan`, where there are few enough guarded patients for more to matter."""
    request, guarded = (
        protocol.definition.request,
        fit.cohort.outcome.values == fit.study.target.guarded,
    )
    if request.order is None and fit.draws.resampling.outcomes_among(guarded) < _ENOUGH_GUARDED:
        with suppress(InputError):
            keys = request.model_dump(include={"budget", "max_reach", "assurance", "fpr_within"})
            return {"plan": fit.plan(**keys)}
    return {}
