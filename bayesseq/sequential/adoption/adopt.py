"""The protocol to adopt, and what its reader should be told."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayesseq.dual import FPR, TPR
from bayesseq.evaluation.paths import REFER, RULE_OUT
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Counts, Definition, Request
from bayesseq.rules.stages import ProtocolStage
from bayesseq.rules.stages.risk import Score
from bayesseq.sequential.adoption.assurance import Assured, assured_rule, patients_needed
from bayesseq.sequential.adoption.candidates import Candidate, Family
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.performance import performance_arrays
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.risk import RiskDraws
from bayesseq.support.arrays import Floats
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.formats import percent
from bayesseq.support.logistic import probability
from bayesseq.support.notes import Note

__all__ = ["adopt", "as_protocol", "family_for"]

_TURN = 0.5  # a marker's effect must both rise and fall by this many log-odds to be called so
_OUT_OF_ORDER = 0.05  # the share of each verdict that may overlap the other in risk unremarked


def family_for(pathway: Pathway, request: Request) -> Family:
    """The rules that keep to a request's limits."""
    limit = pathway.problem.study.limit(request.budget, request.max_reach)
    return Family(pathway, limit, request.fpr_within, request.lottery)


def adopt(pathway: Pathway, request: Request, convergence: Convergence) -> Protocol:
    """Choose the boldest rule of the posterior-mean chain that has the assurance asked for."""
    family = family_for(pathway, request)
    chosen = assured_rule(family, pathway.risk, family.problem, request.assurance)
    if family.excess(chosen.rule):
        cost = float(family.problem.cost(chosen.rule.outcomes))
        raise InputError(
            f"With referrals counted, a budget of {request.budget:g} cannot meet the target with "
            f"assurance {request.assurance:g}: the cheapest protocol that does costs about "
            f"{cost:.4g} a patient. Raise the budget, or lower the target or the assurance."
        )
    notes = [
        *_lottery_notes(family, request, chosen),
        *_tie_notes(pathway, chosen),
        *_order_notes(pathway, chosen.rule),
        *_strata_notes(pathway),
        *pathway.notes,
        *_shape_notes(pathway.scored[-1].score, pathway.subsets.values),
    ]
    stages = family.stages(chosen.rule.bands)
    return as_protocol(pathway.risk, stages, chosen, request, convergence, notes)


def as_protocol(
    risk: RiskDraws,
    stages: Sequence[ProtocolStage],
    chosen: Assured[Any],
    request: Request,
    convergence: Convergence,
    notes: Sequence[Note],
) -> Protocol:
    """Package a rule with its performance, leaving every patient's row behind."""
    cohort, study = risk.cohort, risk.cohort.study
    problem = Programmes(study, study.costs)
    referred = (chosen.rule.paths.action == REFER).reshape(-1, len(cohort)).mean(axis=0)
    cases, controls = referred[cohort.cases], referred[~cohort.cases]
    draws = performance_arrays(problem, chosen.outcomes, chosen.prevalence)
    definition = Definition(
        study=study.without_filters(),
        columns=cohort.columns,
        coding=cohort.outcome.coding,
        stages=tuple(stages),
        request=request,
        counts=Counts(
            caught=cases.sum(),
            missed=(1 - cases).sum(),
            false_alarms=controls.sum(),
            cleared=(1 - controls).sum(),
        ),
        assured_by_model=chosen.by_model,
        assured_by_outcomes=chosen.by_outcomes,
        convergence=convergence,
        notes=(*_size_notes(risk, problem, request.assurance, chosen), *notes),
        shape=risk.shape,
        draws={name: tuple(array.ravel().tolist()) for name, array in draws.items()},
    )
    return Protocol(definition)


def _size_notes(
    risk: RiskDraws, problem: Programmes, assurance: float, chosen: Assured[Any]
) -> Iterator[Note]:
    count = int(np.sum(risk.cohort.cases == problem.target.rules_out))
    who, fallback = ("cases", "refers") if problem.target.rules_out else ("controls", "rules out")
    needed = patients_needed(problem.target.allowance, assurance)
    unaided = patients_needed(problem.target.allowance, assurance, prior_lapses=1.0)
    asked = f"the target with {100 * assurance:g}% assurance"
    if count < needed:
        yield Note(
            "size",
            f"Too few {who}: showing {asked} needs at least {needed}, and the cohort has {count}. "
            f"The protocol therefore {fallback} everyone. Add patients, or ask for less.",
        )
    elif chosen.outcomes[:, FPR].min() == 1 or chosen.outcomes[:, TPR].max() == 0:
        yield Note(
            "size", f"No rule within the limits meets {asked}, so the protocol {fallback} everyone."
        )
    elif count < unaided:
        yield Note(
            "size",
            f"With only {count} {who}, the assurance rests on the model being right; the outcomes "
            f"alone could show {asked} from {unaided} {who} on.",
        )


def _lottery_notes(family: Family, request: Request, chosen: Assured[Candidate]) -> Iterator[Note]:
    pathway, problem = family.pathway, family.problem
    if request.lottery or not pathway.mean_chain[1].discrete or not chosen.allowance:
        return
    shared = family_for(pathway, request.model_copy(update={"lottery": True}))
    other = assured_rule(shared, pathway.risk, problem, request.assurance).rule
    gain = (chosen.rule.outcomes - other.outcomes) @ problem.error_row
    if gain <= max(request.fpr_within, 0.01) or not any(other.bands[0][0].tested):
        return
    unspent = "part of the limit"
    if request.budget is not None:
        left = request.budget - float(problem.cost(chosen.rule.outcomes))
        unspent = f"{left:.4g} a patient of the budget"
    name, at = ("false-positive rate", FPR) if problem.target.rules_out else ("sensitivity", TPR)
    yield Note(
        "lottery",
        f"{problem.study.steps[0].name} has too few levels to use the limit well, and {unspent} "
        f"is unspent. Testing {max(other.bands[0][0].tested):.0%} of one level, by lottery, would "
        f"take the {name} from {chosen.rule.outcomes[at]:.0%} to {other.outcomes[at]:.0%}; ask "
        "for that with lottery=True.",
    )


def _tie_notes(pathway: Pathway, chosen: Assured[Candidate]) -> Iterator[Note]:
    share = max((tie.share for tie in pathway.ties if not tie.step), default=0)
    if share and np.ptp(chosen.rule.paths.action) == 0:
        yield Note(
            "tie",
            f"{share:.0%} of patients have the same result at "
            f"{pathway.problem.study.steps[0].name}, and a rule must treat them alike, whereas the "
            "front may split them. A limit that lets them all have further tests may do far "
            "better.",
        )


def _order_notes(pathway: Pathway, rule: Candidate) -> Iterator[Note]:
    """Where results come in a few large groups, the best rule need not follow the risk."""
    action, last = rule.paths
    if not pathway.mean_chain[1].discrete or np.ptp(action) == 0:
        return
    risk = probability(np.choose(last, [scored.log_odds for scored in pathway.scored]))
    referred = np.quantile(risk[action == REFER], _OUT_OF_ORDER)
    ruled_out = np.quantile(risk[action == RULE_OUT], 1 - _OUT_OF_ORDER)
    if ruled_out > 1.25 * referred:
        yield Note(
            "risk_order",
            f"The protocol refers some patients at a risk of {percent(referred)} and rules out "
            f"others at {percent(ruled_out)}, because a group with equal results is too large to "
            "rule out whole or to test within the limit. A higher limit may remove this.",
        )


def _strata_notes(pathway: Pathway) -> Iterator[Note]:
    for step, strata in zip(pathway.risk.cohort.study.steps, pathway.strata, strict=True):
        if strata:
            yield Note(
                "strata",
                f"After {step.name}, later tests tell more about some patients than about others "
                f"of the same risk, so {len(strata.edges) + 1} subgroups have their own cut-offs.",
            )


def _shape_notes(score: Score, values: Floats) -> Iterator[Note]:
    """Name the markers in which the risk, averaged over the other columns, rises and falls."""
    basis, others = score.basis, values[:: -(-len(values) // 50)]
    kinds = zip(basis.terms, basis.kinds(), strict=True)
    turning = []
    for column in sorted({term[0].column for term, kind in kinds if kind == "smooth"}):
        used = [at for at, term in enumerate(basis.terms) if column in (f.column for f in term)]
        grid = np.quantile(values[:, column], np.linspace(0.025, 0.975, 15))
        table = np.tile(others, (len(grid), 1))
        table[:, column] = np.repeat(grid, len(others))
        part = basis.with_terms(basis.terms[at] for at in used)
        curve = part.combine(table, np.array(score.coefficients)[used])
        changes = np.diff(curve.reshape(len(grid), -1).mean(axis=1))
        if min(changes.clip(min=0).sum(), -changes.clip(max=0).sum()) > _TURN:
            turning.append(basis.columns[column].name)
    if turning:
        yield Note(
            "shape",
            f"Risk is not monotone in {', '.join(turning)}: it both rises and falls, so no single "
            "cut-off on the raw value describes the protocol.",
        )
