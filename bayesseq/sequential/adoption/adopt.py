"""The protocol to adopt, and what its reader should be told."""

from collections.abc import Iterator

import numpy as np

from bayesseq.cohort import Study
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.study import BEST_ORDER, FORM_NAMES
from bayesseq.dual import FPR, REACH, TPR
from bayesseq.evaluation.paths import REFER, RULE_OUT, Paths
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Definition, Price, Request
from bayesseq.sequential.adoption.assumptions import assumption_notes
from bayesseq.sequential.adoption.assurance import Checks, patients_needed
from bayesseq.sequential.adoption.learner import Learner
from bayesseq.sequential.adoption.orders import Order, order_for
from bayesseq.sequential.adoption.search import Found, Search
from bayesseq.sequential.adoption.subgroups import counts_among, subgroup_notes, subgroups
from bayesseq.sequential.performance import measures
from bayesseq.support.arrays import Floats
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.formats import money, percent
from bayesseq.support.logistic import probability
from bayesseq.support.messages import counted
from bayesseq.support.notes import Note, about

__all__ = ["adopt"]

_OUT_OF_ORDER = 0.05  # the share of each verdict that may overlap the other in risk unremarked
_POOR = 0.05  # a loss of accuracy beyond which the reader is sent back to the full protocol


def adopt(search: Search, request: Request, convergence: Convergence) -> Protocol:
    """The best rule that has the assurance asked for; in any other form than full, at its price."""
    order = order_for(search, request)
    definition = _definition(search, order, request, convergence)
    if request.form == "full":
        return Protocol(definition)
    full = _definition(search, order, request.model_copy(update={"form": "full"}), convergence)
    differences = {
        name: np.subtract(definition.draws[name], full.draws[name]).round(6)
        for name in Price.model_fields
    }
    notes = (
        *definition.notes,
        *_price_notes(differences, FORM_NAMES[request.form], definition.study),
    )
    price = Price.model_validate({name: draws.tolist() for name, draws in differences.items()})
    return Protocol(definition.model_copy(update={"notes": notes, "price": price}))


def _definition(
    search: Search, order: Order, request: Request, convergence: Convergence
) -> Definition:
    """Package a rule with its performance, leaving every patient's row behind."""
    found, checks = _assured(search, order, request)
    if not found.within_limit:
        raise InputError(_out_of_reach(found, request))
    learner, pathway, risk = found.pool.learner, found.pool.pathway, found.pool.pathway.risk
    stages = learner.simplified(found.pool.stages(found.choice))
    rule = learner.followed(stages)._replace(optimism=order.optimism)
    (draws,) = measures(risk, [rule])
    chances = checks.chances(np.array([found.choice.ladder]), found.choice.rungs[None])
    groups = subgroups(pathway, rule.held_out)
    notes = (
        *assumption_notes(risk, rule.held_out, request.assurance),
        *subgroup_notes(groups, pathway),
        *_size_notes(checks, rule.delivered, request.assurance),
        *_order_notes(search, order, request),
        *_lottery_notes(search, order, request, found),
        *_inversion_notes(learner, rule.delivered),
        *learner.notes(),
        *about("synthetic", risk.cohort.notes),
    )
    return Definition(
        study=pathway.study.without_filters(),
        columns=tuple(risk.cohort.columns[at] for at in pathway.positions),
        coding=risk.cohort.outcome.coding,
        intake=Intake.of(risk.cohort),
        stages=stages,
        request=request,
        counts=counts_among(risk, rule.held_out.action == REFER),
        effective=not risk.cohort.design.by_head,
        assured_by_model=chances.by_model[0, 0],
        assured_by_outcomes=chances.by_outcomes[0, 0],
        convergence=convergence,
        notes=notes,
        shape=risk.shape,
        draws={name: tuple(array.ravel().tolist()) for name, array in draws.items()},
        subgroups=groups,
        optimism=order.optimism,
    )


def _assured(search: Search, order: Order, request: Request) -> tuple[Found, Checks]:
    tpr, fpr = order.optimism
    return search.assured(
        order.steps, request, max(tpr if search.study.target.rules_out else -fpr, 0)
    )


def _out_of_reach(nearest: Found, request: Request) -> str:
    problem, outcomes = nearest.pool.problem, nearest.outcomes
    causes = ["referrals counted"] * bool(
        problem.study.referral_cost and request.budget is not None
    )
    causes += ["the verdicts that the steps allow"] * bool(problem.barred[:-1].any())
    if request.budget is not None:
        limit, needs = (
            f"a budget of {request.budget:g}",
            f"costs about {nearest.cost:.4g} a patient",
        )
    else:
        shares = zip(problem.study.steps[1:], outcomes[REACH:], strict=True)
        limit, needs = (
            "max_reach",
            "orders " + ", ".join(f"{s.name} for {share:.0%}" for s, share in shares),
        )
    nearest_one = "nearest" if request.budget is None else "cheapest"
    form = FORM_NAMES[request.form].removeprefix("full ")
    return (
        f"With {' and '.join(causes) or 'these tests'}, {limit} cannot meet the target with "
        f"assurance {request.assurance:g}: the {nearest_one} {form} that does {needs}. Raise the "
        "limit, or lower the target or the assurance."
    )


def _size_notes(checks: Checks, paths: Paths, assurance: float) -> Iterator[Note]:
    pathway, (count, *in_groups) = (
        checks.pool.pathway,
        checks.guarded.mean(axis=1).round().astype(int),
    )
    target = pathway.study.target
    who, fallback = ("cases", "refers") if target.rules_out else ("controls", "rules out")
    has = "has" if pathway.risk.cohort.design.by_head else "has the equivalent of"
    needed = patients_needed(target.allowance, assurance)
    unaided = patients_needed(target.allowance, assurance, prior_lapses=1.0)
    asked = f"the target with {100 * assurance:g}% assurance"
    if count < needed:
        yield Note(
            "size",
            f"Too few {who}: showing {asked} needs at least {needed}, and the cohort {has} "
            f"{count}. "
            f"The protocol therefore {fallback} everyone. Add patients, or ask for less.",
        )
        return
    if not np.ptp(paths.action):
        yield Note(
            "size", f"No rule within the limits meets {asked}, so the protocol {fallback} everyone."
        )
    elif count < unaided:
        yield Note(
            "size",
            f"With only {count} {who}, the assurance rests on the model being right; the outcomes "
            f"alone could show {asked} from {unaided} {who} on.",
        )
    cells = pathway.cells
    for (column, level), floor, cases in zip(cells.groups, cells.floors, in_groups, strict=True):
        if cases < (needed := patients_needed(1 - floor, assurance)):
            yield Note(
                "size",
                f"Where {column} is {level}, the cohort {has} {counted(cases, 'case')}, and "
                f"showing "
                f"the floor of {100 * floor:g}% needs {needed}. The protocol therefore rules out "
                "none of these patients.",
            )


def _order_notes(search: Search, order: Order, request: Request) -> Iterator[Note]:
    if request.order == (BEST_ORDER,):
        tpr, fpr = (f"{-100 * each:+z.1f}" for each in order.optimism)
        yield Note(
            "order",
            f"Of the orders tried, the model found {search.pathway(order.steps).name} the best. A "
            f"winner is partly lucky, so the figures allow {tpr} points of sensitivity and {fpr} "
            f"of false-positive rate, and so does the assurance.",
        )


def _lottery_notes(search: Search, order: Order, request: Request, found: Found) -> Iterator[Note]:
    """Say what testing a share of a large group of equal patients would gain."""
    problem = found.pool.problem
    if request.lottery or not len(found.pool.learner.alike):
        return
    other, _ = _assured(search, order, request.model_copy(update={"lottery": True}))
    gain = (found.outcomes - other.outcomes) @ problem.error_row
    if gain <= max(request.fpr_within, 0.01) or not other.pool.stages(other.choice)[0].uses_lottery:
        return
    name, at = ("false-positive rate", FPR) if problem.target.rules_out else ("sensitivity", TPR)
    share = max(map(len, found.pool.learner.alike)) / len(found.pool.cell)
    yield Note(
        "lottery",
        f"{share:.0%} of patients have the same result at {problem.study.steps[0].name}, and a "
        "rule must treat equal patients alike, whereas the front may split them. Testing a share "
        f"of such a group, by lottery, would take the {name} from about {found.outcomes[at]:.0%} "
        f"to {other.outcomes[at]:.0%}; ask for that with lottery=True.",
    )


def _inversion_notes(learner: Learner, paths: Paths) -> Iterator[Note]:
    """Each step's verdicts follow the risk, but large groups can set one step against another."""
    if learner.pathway.cells.floors or not np.ptp(paths.action):
        return
    risk = probability(np.choose(paths.step, [score.log_odds for score in learner.scores]))
    referred = np.quantile(risk[paths.action == REFER], _OUT_OF_ORDER)
    ruled_out = np.quantile(risk[paths.action == RULE_OUT], 1 - _OUT_OF_ORDER)
    if ruled_out > 1.25 * referred and len(learner.alike):
        yield Note(
            "inversion",
            f"The protocol refers some patients at a risk of {percent(referred)} and rules out "
            f"others at {percent(ruled_out)}, because a group with equal results is too large to "
            "rule out whole or to test within the limit. A higher limit may remove this.",
        )


def _price_notes(differences: dict[str, Floats], form: str, study: Study) -> Iterator[Note]:
    def points(name: str) -> str:
        return f"{100 * differences[name].mean():+z.1f} points"

    cost = float(differences["expected_cost"].mean())
    yield Note(
        "price",
        f"Against the full protocol, the {form} changes the false-positive rate by "
        f"{points('fpr')} and sensitivity by {points('tpr')}, and costs "
        f"{money(abs(cost), study.currency)} "
        f"{'less' if cost < 0 else 'more'} a patient. Its limits and assurance were checked after "
        "rounding.",
    )
    if (differences["fpr"] if study.target.rules_out else -differences["tpr"]).mean() > _POOR:
        yield Note(
            "form", f"A {form} loses much here. Prefer the full protocol wherever it can be run."
        )
