"""Each draw's decisions as linear rules, by outcome-weighted learning.

A draw's multipliers put a price on a missed case, a needless referral and each test. At those
prices every action has a loss for every patient, and so "rule out or not" and "refer or not" are
classification problems in which a patient weighs as much as the wrong choice would lose.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesseq.cohort.goals import Limit
from bayesseq.dual import FPR, REACH, TPR, Chains, Layout, Prices, chain_batches, solve
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, follow
from bayesseq.features.basis import Basis
from bayesseq.owl import check_gaps, solve_linear
from bayesseq.posterior.draws import Arrays
from bayesseq.sequential.pathway import Pathway, step_draws
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.projection import Projection
from bayesseq.sequential.risk import CompletedTable
from bayesseq.sequential.subsets import Subsets
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.compiled import kernel
from bayesseq.support.convergence import Convergence
from bayesseq.support.labelled import over_draws
from bayesseq.support.logistic import probability

__all__ = ["gains_at", "owl_rules", "scaled_prices"]

DECISIONS = ("rule_out", "refer")
# The labels are free of noise, so the penalty need only make the solution unique. It is relative to
# the weight of the lighter label, which a cheap test can make very small.
_PENALTY = 1e-5
_TOLERANCE = 1e-4
# The optimum may split a group of equal patients, as no rule can. A slightly higher price of a
# lapse gives all of them the safer action.
_CAUTION = 0.005
_SAMPLED = 1000  # patients for one draw's rules, in a cohort of over twice as many
_SAMPLES = 211


class _Inputs(NamedTuple):
    """One completed table, and what its draws share."""

    table: CompletedTable
    projections: list[Projection]
    layout: Layout
    features: Floats  # (term, patient), in the order of the steps
    known: list[int]  # how many terms each step has
    samples: list[tuple[Ints, Floats]]  # patients, and how many each stands for; draws take turns


def owl_rules(
    pathway: Pathway, limit: Limit, fpr_within: float, convergence: Convergence
) -> xr.Dataset:
    """Fit every draw's linear rules, and follow its patients through them."""
    risk, study, basis = pathway.risk, pathway.risk.cohort.study, linear_basis(pathway.subsets)
    known = [len(basis.restricted(pathway.subsets.columns(tests)).terms) for tests in pathway.known]

    def work_on(number: int) -> Callable[[Ints], Arrays]:
        table = risk.table(number)
        shared = pathway.projections(table), pathway.layout(number)
        everyone = np.arange(len(table.values)), np.ones(len(table.values))
        inputs = _Inputs(table, *shared, basis.features(table.values).T.copy(), known, [everyone])
        solved = partial(_solve_block, problem=pathway.problem, limit=limit, within=fpr_within)
        if len(table.values) > 2 * _SAMPLED:
            pilot = solved(inputs, risk.fitted_to(number)[:1])["rules"][0]
            inputs = inputs._replace(samples=list(_samples(inputs.features, pilot)))
        return partial(solved, inputs)

    arrays = risk.map(work_on, "Fitting each draw's rules")
    check_gaps(arrays["gap"])

    outcomes, names = arrays["outcomes"].clip(0, 1).round(6), [step.name for step in study.steps]
    centres, spreads = np.array(list(_standardisation(basis))).T
    slopes, intercepts = arrays["rules"][..., :-1].round(9), arrays["rules"][..., -1].round(9)
    variables = {
        "coefficient": (("step", "decision", "term"), slopes),
        "per_unit": (("step", "decision", "term"), slopes / spreads),
        "intercept": (("step", "decision"), intercepts - slopes @ (centres / spreads)),
        "tpr": ((), outcomes[:, TPR]),
        "fpr": ((), outcomes[:, FPR]),
        "expected_cost": ((), pathway.problem.cost(outcomes).round(6)),
    }
    coords = {"step": names, "decision": list(DECISIONS), "term": basis.names()}
    if len(names) > 1:
        variables["reach"] = (("later_step",), outcomes[:, REACH:])
        coords["later_step"] = names[1:]
    attrs = {
        **convergence.attrs(),
        **({} if limit.budget is None else {"budget": limit.budget}),
        "duality_gap": float(arrays["gap"].max()),
        "note": "Each draw's own rules know that draw's risks, so their performance is not what "
        'any one rule will achieve. For that, use protocol(form="scorecard").',
    }
    return over_draws(risk.shape, variables, coords, attrs)


def linear_basis(subsets: Subsets) -> Basis:
    """Slopes of the cohort's standardised columns, and indicators of their levels."""
    return Basis.fit(subsets.risk.cohort.columns, subsets.values, smooth=False)


def gains_at(
    layout: Layout, nodes: Floats, losses: Floats, step: int, risk: Floats, patients: Ints
) -> Floats:
    """What ruling out, and referring, gains over the best other action, (decision, patient).

    One chain's `losses`, (step, action, state), are interpolated in the `risk` within each
    patient's stratum. The last step has only the decision to refer.
    """
    count = layout.nodes[step]
    position = np.interp(risk, probability(nodes[step, :count]), np.arange(count))
    below = position.astype(int)
    state = below + layout.group[step, patients] * (count if layout.strata[step] > 1 else 0)
    lower, upper = (losses[step].take(at, axis=1) for at in (state, state + (below < count - 1)))
    out, test, refer = lower + (position - below) * (upper - lower)
    gains = np.array([np.minimum(refer, test) - out, np.minimum(test, out) - refer])
    return gains if step < len(losses) - 1 else gains[1:]


def _standardisation(basis: Basis) -> Iterator[tuple[float, float]]:
    """Each term is (value − centre) / spread, a level's value being 1 or 0."""
    for ((column, level),) in basis.terms:
        scale = basis.scales[column]
        yield (scale.shares[level], 0.5) if scale.shares else (scale.centre, scale.spread)


def scaled_prices(chains: Chains, problem: Programmes, limit: Limit, within: float = 0.0) -> Prices:
    """The Lagrangian's prices, in units of the error rate.

    They are those of the most accurate rule within the limit or, with no limit, of the cheapest
    rule whose error is `within` that one's.
    """
    program = problem.most_accurate(limit)
    solution = solve(chains, program, problem.bounds(limit)[None])
    if limit == Limit() and within:
        program = problem.cheapest(limit)
        solution = problem.sweet_spot(chains, solution.outcomes[:, 0], within)
    prices, of_groups = Prices.of(program, solution)
    # A limit that cannot be met has an enormous price, beside which the error counts for nothing.
    highest = np.abs(prices).max(axis=2, keepdims=True)
    scale = np.maximum(prices @ problem.error_row[:, None], 1e-3 * highest)
    # Any higher price of a test that nobody gets is as good, and leaves no sliver of a region.
    prices[..., REACH:] += 1e3 * highest * (solution.outcomes[..., REACH:] < 1e-7)
    return Prices(prices / scale, of_groups / scale)


def _solve_block(
    inputs: _Inputs, draws: Ints, problem: Programmes, limit: Limit, within: float
) -> Arrays:
    layout = inputs.layout
    log_odds, weights, _ = step_draws(inputs.table, inputs.projections, draws, held_out=True)
    results = []
    for batch, chains in chain_batches(log_odds, weights, layout):
        prices = scaled_prices(chains, problem, limit, within)
        prices.outcomes[..., TPR if problem.target.rules_out else FPR] *= 1 + _CAUTION
        losses = prices.action_losses(chains, problem.barred)
        for at, draw in enumerate(range(len(draws))[batch]):
            patients, counts = inputs.samples[draws[draw] % len(inputs.samples)]
            own = log_odds[:, draw, patients], counts * weights[draw, patients]
            rules, gap = _draw_rules(inputs, chains.log_odds[at], losses[at], patients, *own)
            risk = probability(log_odds[-1, draw])
            results.append((rules, _outcomes(rules, inputs.features, weights[draw], risk), gap))
    return dict(
        zip(("rules", "outcomes", "gap"), map(np.array, zip(*results, strict=True)), strict=True)
    )


def _samples(features: Floats, rules: Floats) -> Iterator[tuple[Ints, Floats]]:
    """Systematic samples of the patients: half evenly, and half near one draw's boundaries."""
    scores = rules[..., :-1] @ features + rules[..., -1:]
    near = np.zeros(features.shape[1])
    paths = follow(lambda step, rows: _actions(scores[step][:, rows]), len(rules), len(near))
    for step, decision in np.argwhere(rules[..., :-1].any(axis=-1)):
        rows = np.flatnonzero(paths.step >= step)
        rows = rows[np.abs(scores[step, decision, rows]).argsort()]
        near[rows] += 1 / (np.arange(len(rows)) + len(rows) / 30 + 10)
    chances = (1 / len(near) + near / (near.sum() or 1)) * _SAMPLED / (1 + near.any())
    order = np.lexsort((scores[paths.step, -1, np.arange(len(near))], paths.step))
    ends = np.cumsum(chances[order].clip(max=1))
    for start in np.random.default_rng(0).random(_SAMPLES):
        patients = order[np.searchsorted(ends, np.arange(start, ends[-1]))]
        yield patients, 1 / chances[patients].clip(max=1)


def _draw_rules(
    inputs: _Inputs,
    nodes: Floats,
    losses: Floats,
    patients: Ints,
    log_odds: Floats,
    weights: Floats,
) -> tuple[Floats, float]:
    """One draw's rules, (step, decision, term + 1), and the largest duality gap."""
    steps, risks = len(log_odds), probability(log_odds.astype(float))
    rules, gaps = np.zeros((steps, len(DECISIONS), len(inputs.features) + 1)), np.zeros(steps)

    def learn(step: int, rows: Ints) -> Ints:
        features = inputs.features[: inputs.known[step]].take(patients[rows], axis=1)
        gains = gains_at(inputs.layout, nodes, losses, step, risks[step, rows], patients[rows])
        slopes, intercepts, gaps[step] = _classify(features, gains * weights[rows])
        if step == steps - 1:
            slopes, intercepts = np.vstack([-slopes, slopes]), np.append(-intercepts, intercepts)
        rules[step, :, : len(features)], rules[step, :, -1] = slopes, intercepts
        return _actions(slopes @ features + intercepts[:, None])

    paths = follow(learn, steps, len(weights))
    # A step that nobody reaches gets the rules that everybody would want of it.
    for step in range(paths.step.max() + 1, steps):
        learn(step, np.arange(len(weights)))
    return rules, gaps.max()


def _actions(scores: Floats) -> Ints:
    return np.where(scores[1] > 0, REFER, np.where(scores[0] > 0, RULE_OUT, TEST))


def _classify(features: Floats, gains: Floats) -> tuple[Floats, Floats, float]:
    """Rules with slopes of unit norm, or none, that fire where each row of `gains` is positive."""
    lighter = np.minimum(gains.clip(min=0).sum(axis=1), -gains.clip(max=0).sum(axis=1))
    # No rule would give up a patient who outweighs the whole of the other label, by however much.
    cap = np.where(lighter > 0, 2 * lighter, np.inf)[:, None]
    gains = gains.clip(-cap, cap)
    share = lighter / (np.abs(gains).sum(axis=1) + np.finfo(float).tiny)
    penalty = _PENALTY * np.maximum(share, 1e-3)
    # Those who reach a step vary little in what sent them there; the penalty should not care.
    spread = np.where(np.ptp(features, axis=1) > 0, features.std(axis=1), 1.0)
    slopes, intercepts, gaps = solve_linear(
        features.T / spread, gains, penalty, tolerance=_TOLERANCE
    )
    slopes /= spread
    norm = np.linalg.norm(slopes, axis=1)
    norm[norm == 0] = 1.0
    return slopes / norm[:, None], intercepts / norm, float(gaps.max())


@kernel
def _outcomes(rules: Floats, features: Floats, weights: Floats, risk: Floats) -> Floats:
    """The outcomes of one draw's rules in every patient, ordered as the solver's."""
    reach, cases, caught, referred = np.zeros(len(rules)), 0.0, 0.0, 0.0
    here, (rule_out, refer) = weights.astype(np.float64), np.empty((2, len(weights)))
    for at in range(len(here)):
        cases += here[at] * risk[at]
    for step, rule in enumerate(rules):
        rule_out[:], refer[:] = rule[0, -1], rule[1, -1]
        for term, values in enumerate(features):
            low, high = rule[0, term], rule[1, term]
            for at in range(len(here) if low or high else 0):
                rule_out[at] += low * values[at]
                refer[at] += high * values[at]
        reach[step] = here.sum()
        for at in range(len(here)):
            referred += here[at] * (refer[at] > 0)
            caught += here[at] * (refer[at] > 0) * risk[at]
            here[at] *= (rule_out[at] <= 0) & (refer[at] <= 0)
    rates = np.array(
        [(referred - caught) / (reach[0] - cases), caught / cases, referred / reach[0]]
    )
    return np.append(rates, reach[1:] / reach[0])
