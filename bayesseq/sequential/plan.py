"""What an assured protocol would achieve if it were learnt from more patients.

Each draw stands for the population. A cohort of a given size would let a protocol lapse by as much
as its cases can assure, and the draw's front gives the least error at that lapse. To that is added
what estimated risks lose: as much as they do in this cohort, shrinking with its size.
"""

from collections.abc import Callable, Iterable
from numbers import Integral

import numpy as np
import xarray as xr
from scipy.special import betaincinv

from bayesseq.dual import FPR, TPR, chain_batches, solve
from bayesseq.evaluation.paths import REFER
from bayesseq.evaluation.sample_size import most_lapses
from bayesseq.posterior.draws import Arrays
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.adoption.search import Search, limit_on
from bayesseq.sequential.pathway import step_draws
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws
from bayesseq.support.logistic import probability
from bayesseq.support.messages import quoted
from bayesseq.support.size_limits import check_limit

__all__ = ["cohort_sizes", "plan"]

_MOST_SIZES, _MOST_PATIENTS = 100, 10**9


def cohort_sizes(patients: object, own: int) -> Ints:
    """Check the sizes asked for; by default, multiples of the cohort's `own`."""
    if patients is None:
        return own * np.array([1, 2, 4, 8])
    sizes = list(patients) if isinstance(patients, Iterable) else [patients]
    if not sizes or not all(
        isinstance(n, Integral) and own <= int(n) <= _MOST_PATIENTS for n in sizes
    ):
        raise InputError(
            f"patients must be whole numbers from this cohort's {own:,} up, not {quoted(patients)}."
        )
    check_limit(len(sizes), _MOST_SIZES, "sizes of cohort", "Give fewer.")
    return np.unique(np.array(sizes))


def plan(search: Search, request: Request, sizes: Ints, convergence: Convergence) -> xr.Dataset:
    """Draws of `tpr` and `fpr`, by the number of `patients`."""
    pathway, risk = search.pathway(search.stated_order), search.subsets.risk
    problem, target, limit = pathway.problem, search.study.target, limit_on(search.study, request)
    growth, guarded = sizes / len(risk.cohort), risk.cohort.outcome.values == target.guarded
    counts = np.round(growth * risk.resampling.outcomes_among(guarded))
    # A ladder is left just before the first lapse too many.
    allowed = most_lapses(counts, target.allowance, request.assurance)
    luck = np.random.default_rng([risk.seed, 5]).random((risk.count, 1))
    lapses = np.where(
        allowed < 0, 0, betaincinv(np.maximum(allowed, 0) + 1, counts - allowed, luck)
    )
    near = search.on_target(search.stated_order, request)
    if near is None:
        raise InputError("No protocol can meet the target within this limit. Raise it.")
    referred = near.followed().delivered.action == REFER
    program, cautious = problem.most_accurate(limit), problem.bounds(limit, 0.0)
    per_lapse = (problem.bounds(limit) - cautious) / target.allowance

    def work_on(number: int) -> Callable[[Ints], Arrays]:
        table, sent = risk.table(number), referred[risk.rows(number)].astype(np.float32)
        projections, layout = pathway.projections(table), pathway.layout(number)

        def errors(block: Ints) -> Arrays:
            log_odds, weights, _ = step_draws(table, projections, block, held_out=True)
            classes = weights * probability(np.array([log_odds[-1], -log_odds[-1]]))
            tpr, fpr = classes @ sent / classes.sum(axis=2)
            points = np.column_stack([lapses[block], target.lapse(tpr, fpr)])
            bounds = cautious + points[..., None] * per_lapse
            batches = chain_batches(log_odds, weights, layout)
            best = np.concatenate(
                [solve(c, program, bounds[at], described=0).outcomes for at, c in batches]
            )
            least = target.error(best[..., TPR], best[..., FPR])
            return {"least": least[:, :-1], "regret": target.error(tpr, fpr) - least[:, -1]}

        return errors

    found = risk.map(work_on, "Planning")
    # The cheapest of nearly equal rules is adopted, however many the patients.
    regret = max(float(found["regret"].mean()), 0.0)
    chosen = min(request.fpr_within, regret)
    error: Floats = np.where(allowed < 0, 1, found["least"] + chosen + (regret - chosen) / growth)
    tpr, fpr = (1 - lapses, error) if target.rules_out else (1 - error, lapses)
    variables = {"tpr": (("patients",), tpr.clip(0, 1)), "fpr": (("patients",), fpr.clip(0, 1))}
    attrs = {**convergence.attrs(), "assurance": request.assurance, "cohort": len(risk.cohort)}
    attrs["error"] = "fpr" if target.rules_out else "tpr"
    return over_draws(risk.shape, variables, {"patients": sizes}, attrs)
