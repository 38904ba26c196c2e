import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from bayesseq import InputError
from bayesseq.baselines.algorithm import Limits, Problem, maximise_dual

BRANCHES = 4


def tree(seed, steps):
    """Equally likely patients, one for each sequence of results, and exact projections."""
    last = np.random.default_rng(seed).beta(0.7, 1, BRANCHES**steps)
    projections = [
        lambda values, size=BRANCHES**later: np.repeat(values.reshape(-1, size).mean(axis=1), size)
        for later in range(steps - 1, 0, -1)
    ]
    risk = np.array([*(project(last) for project in projections), last])
    return risk, projections, np.full(len(last), 1 / len(last))


def primal_optimum(risk, problem):
    """The linear programme over the chances of being referred, and tested further, at each node."""
    steps, patients = risk.shape
    depth = np.repeat(np.arange(steps), BRANCHES ** np.arange(1, steps + 1))
    mass, nodes = 1.0 / BRANCHES ** (depth + 1), len(depth)
    node_risk = np.concatenate([risk[t, :: patients // BRANCHES ** (t + 1)] for t in range(steps)])
    parent = np.eye(nodes)[np.arange(nodes) // BRANCHES - 1] * (depth > 0)[:, None]
    tpr = np.append(mass * node_risk / problem.prevalence, np.zeros(nodes))
    fpr = np.append(mass * (1 - node_risk) / (1 - problem.prevalence), np.zeros(nodes))
    per_test, per_referral, bound = problem.limits
    usage = np.hstack(
        [np.outer(per_referral, mass), np.pad(per_test, ((0, 0), (0, 1)))[:, depth] * mass]
    )
    flow = np.hstack([np.eye(nodes), np.eye(nodes) - parent])
    goal, row, target = (
        (-tpr, fpr, problem.target) if problem.rule_in else (fpr, -tpr, -problem.target)
    )
    return linprog(goal, np.vstack([flow, usage, row]), [*(depth == 0), *bound, target]).fun


@given(st.integers(0, 999), st.integers(1, 4), st.floats(0.05, 1), st.booleans(), st.booleans())
def test_the_dual_maximum_is_the_primal_optimum(seed, steps, share, by_budget, rule_in):
    risk, projections, shares = tree(seed, steps)
    costs = [1, 5, 20, 30][:steps]
    if by_budget:
        limits = Limits.on_budget(costs, 10 + share * sum(costs), referral_cost=10)
    else:
        limits = Limits.on_reach(share ** np.arange(1, steps))
    problem = Problem(risk[-1].mean(), 0.2 if rule_in else 0.9, limits, rule_in)
    _, value = maximise_dual(risk, projections, shares, problem)
    assert value == pytest.approx(primal_optimum(risk, problem), abs=1e-3)


def test_a_budget_too_small_for_the_referrals_is_refused():
    risk, projections, shares = tree(0, 2)
    problem = Problem(risk[-1].mean(), 0.9, Limits.on_budget([1, 5], 20, referral_cost=100))
    with pytest.raises(InputError, match="Raise the budget"):
        maximise_dual(risk, projections, shares, problem)
