"""Which of the tests to use and in what order, and what choosing among orders costs."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesseq.cohort.goals import Limit
from bayesseq.cohort.study import BEST_ORDER
from bayesseq.dual import solve
from bayesseq.evaluation.paths import REFER
from bayesseq.posterior.draws import Arrays
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.adoption.search import Found, Search
from bayesseq.sequential.pathway import Steps
from bayesseq.sequential.performance import measures
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.formats import money
from bayesseq.support.logistic import probability
from bayesseq.support.notes import Note

__all__ = ["Order", "better_order_notes", "error_on_target", "order_for", "orders_tried"]

_ALL_ORDERS = 3  # with more tests than this, only orders near the study's are listed
_FALSE_ALARM = 0.05  # of advising another order when none is better
_DRAWS = 1000


class Order(NamedTuple):
    """Steps, and by how much their TPR and FPR are flattered by their having been chosen."""

    steps: Steps
    optimism: tuple[float, float] = (0.0, 0.0)


def order_for(search: Search, request: Request) -> Order:
    """The order that a request names, or the best one."""
    if request.order is None:
        return Order(search.stated_order)
    if request.order == (BEST_ORDER,):
        return _best_order(search, request)
    if not request.order:
        raise InputError("order is empty; name at least one step.")
    return Order(tuple(zip(search.study.positions(request.order, "order"))))


def orders_tried(tests: int) -> list[Steps]:
    """Orders of some or all of the tests, the study's first and single tests last."""
    everything = tuple(range(tests))
    if tests <= _ALL_ORDERS:
        orders = [o for size in range(tests, 1, -1) for o in permutations(everything, size)]
    else:
        without = [tuple(t for t in everything if t != test) for test in everything]
        orders = [everything, *without, *((test, *without[test]) for test in everything[1:])]
    return [tuple((test,) for test in order) for order in (*orders, *zip(everything))]


def better_order_notes(search: Search, request: Request) -> Iterator[Note]:
    """Say so if another order does clearly better than a request's, for the same cost.

    The model proposes one order, and the outcomes must confirm it at a level that allows for the
    number of orders that it was chosen from.
    """
    own, rival = order_for(search, request).steps, _best_order(search, request).steps
    theirs, ours = (search.on_target(steps, request) for steps in (rival, own))
    if own == rival or not theirs or not ours:
        return
    cheaper = request.max_reach is None and theirs.cost < ours.cost
    alike = search.on_target(own, Request(budget=theirs.cost, fpr_within=0)) if cheaper else ours
    rates = measures(search.subsets.risk, [each.followed() for each in (theirs, alike or ours)])
    first, second = (error_on_target(search, each["tpr"], each["fpr"]) for each in rates)
    gain, tried = second - first, len(orders_tried(len(search.study.steps)))
    width = -ndtri(_FALSE_ALARM / tried) * gain.std()
    study = theirs.pool.pathway.study
    cost = money(theirs.cost, study.currency)
    if alike and gain.mean() > max(width, request.fpr_within):
        rate = "false-positive rate" if study.target.rules_out else "sensitivity"
        lead = f"would be about as accurate for {cost} a patient. At that cost it " * cheaper
        claim = (
            f"{lead}would improve this order's {rate} by about {100 * gain.mean():.0f} points"
            f"{' at the same cost' * (not cheaper)} (by {100 * (gain.mean() - width):.0f} at "
            f"least, allowing for the {tried} orders tried)"
        )
    elif not alike and gain.mean() > -max(request.fpr_within, gain.std()):
        claim = (
            f"would be about as accurate for {cost} a patient, which is less than any protocol in "
            "this order costs"
        )
    else:
        return
    names = json.dumps([step.name for step in study.steps], ensure_ascii=False)
    yield Note(
        "better_order",
        f"Another order is clearly better: {theirs.pool.pathway.name} {claim}. If the clinic can "
        f"follow it, ask for it with order={names}.",
    )


def error_on_target(search: Search, tpr: Floats, fpr: Floats) -> Floats:
    """Rules land on either side of the target, so move each to it at the model's going rate."""
    pathway = search.pathway((tuple(range(len(search.study.steps))),))
    problem, target, nearby = pathway.problem, search.study.target, (0.75, 1.25)
    bounds = np.array([problem.bounds(Limit(), boldness) for boldness in nearby])
    best = solve(pathway.mean_chain[0], problem.most_accurate(Limit()), bounds)
    (saved,) = -np.diff(best.outcomes[0] @ problem.error_row)
    excess = target.lapse(tpr, fpr) / target.allowance - 1
    return target.error(tpr, fpr) + saved / np.ptp(nearby) * excess


def _best_order(search: Search, request: Request) -> Order:
    """The cheapest order whose error is within `fpr_within` of the least that is found.

    From the best of `orders_tried`, it moves, drops or adds a test for as long as that helps. The
    model chooses, so that the outcomes have only one order to judge.
    """
    tests, found, errors = len(search.study.steps), dict[Steps, Found](), dict[Steps, float]()
    pending, tried = orders_tried(tests), set[Steps]()
    while pending:
        for steps in pending:
            if rule := search.on_target(steps, request):
                found[steps], errors[steps] = rule, rule.pool.held_out_error(rule.choice)
        if not found:
            raise InputError("No order of the tests can meet the target within this limit.")
        tried.update(pending)
        best = min(errors, key=errors.__getitem__)
        pending = [steps for steps in _neighbours(best, tests) if steps not in tried]
    near = [steps for steps in found if errors[steps] <= errors[best] + request.fpr_within]
    chosen = min(near, key=lambda steps: (round(found[steps].cost, 6), len(steps)))
    return Order(chosen, _optimism(search, list(found.values())))


def _optimism(search: Search, rules: Sequence[Found]) -> tuple[float, float]:
    """By how much the rule that is best in a draw does better in it than on average.

    The draws stray from their mean as the cohort does from its population, so this is the
    bootstrap's estimate of the winner's luck.
    """
    risk = search.subsets.risk
    referred = np.array([rule.followed().held_out.action == REFER for rule in rules])

    def work_on(number: int) -> Callable[[Ints], Arrays]:
        table, sent = risk.table(number), referred[:, risk.rows(number)].T.astype(np.float32)

        def rates(block: Ints) -> Arrays:
            log_odds, weights = table.draw(block)
            classes = weights * probability(np.array([log_odds, -log_odds]))
            return {"rates": (classes @ sent / classes.sum(axis=2, keepdims=True)).swapaxes(0, 1)}

        return rates

    drawn = risk.map(work_on, "Comparing the orders", _DRAWS)["rates"]
    winner = error_on_target(search, drawn[:, 0], drawn[:, 1]).argmin(axis=1)
    tpr, fpr = (drawn - drawn.mean(axis=0))[np.arange(len(drawn)), :, winner].mean(axis=0).tolist()
    return tpr, fpr


def _neighbours(steps: Steps, tests: int) -> list[Steps]:
    near = []
    for test in range(tests):
        others = tuple(step for step in steps if step != (test,))
        near += [others, *((*others[:at], (test,), *others[at:]) for at in range(len(others) + 1))]
    return [each for each in dict.fromkeys(near) if each]
