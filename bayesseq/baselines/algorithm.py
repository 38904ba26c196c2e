"""The paper's Algorithm 1 on arrays: the empirical dual function, and its maximum.

Multipliers are ordered as in the paper: one for each limit on testing, then the one for the
target. Line 6 of the algorithm is read with a_T, as equation (3.5) has it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesseq.baselines.smoothers import Smoothing
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError

__all__ = [
    "Limits",
    "Problem",
    "Scores",
    "backward_induction",
    "dual_function",
    "maximise_dual",
    "solve_constraints",
    "step_signs",
    "violations",
]

# A multiplier this large forbids what it prices.
_PROHIBITIVE = 1e6


class Limits(NamedTuple):
    """Limits of the form ``per_test @ reach + per_referral * referred <= bound``.

    `reach` holds the shares of patients who get steps 2..T, and `referred` the share referred.
    """

    per_test: Floats
    per_referral: Floats
    bound: Floats

    @classmethod
    def on_reach(cls, max_reach: Floats) -> "Limits":
        """At most these shares get steps 2..T; a share of 1 is no limit."""
        bound = np.asarray(max_reach, dtype=float)
        binding = bound < 1
        return cls(np.eye(len(bound))[binding], np.zeros(binding.sum()), bound[binding])

    @classmethod
    def on_budget(cls, costs: Floats, budget: float, referral_cost: float = 0) -> "Limits":
        """The mean cost a patient, step 1 included, is at most `budget`."""
        later = np.array([costs[1:]], dtype=float)
        unit = later.sum() + referral_cost or 1.0
        spare = budget - costs[0]
        return cls(later / unit, np.array([referral_cost / unit]), np.array([spare / unit]))


class Problem(NamedTuple):
    """Minimise FPR subject to TPR >= `target` or, to rule in, maximise TPR with FPR <= `target`."""

    prevalence: float
    target: float
    limits: Limits
    rule_in: bool = False

    def referral_line(self, multipliers: Floats) -> tuple[float, float]:
        """The slope and intercept of eta, the benefit of referring now, as a function of risk."""
        case, control = (1.0, multipliers[-1]) if self.rule_in else (multipliers[-1], 1.0)
        harm = control / (1 - self.prevalence)
        price = float(multipliers[:-1] @ self.limits.per_referral)
        return case / self.prevalence + harm, -harm - price


class Scores(NamedTuple):
    """For each step, arrays over patients: eta_t; and, but for the last step, v_t and S_{t+1}."""

    refer: Floats
    wait: list[Floats]
    next_value: list[Floats]


def backward_induction(
    multipliers: Floats, risk: Floats, projections: Sequence[Smoothing], problem: Problem
) -> Scores:
    """Lines 1 to 8 of Algorithm 1.

    Parameters
    ----------
    risk
        (step, patient): the estimates of mu_t, which do not depend on the multipliers.
    projections
        For each step but the last, the map from the patients' values to their estimated
        conditional means given the tests so far.
    """
    slope, intercept = problem.referral_line(multipliers)
    refer = slope * risk + intercept
    prices = multipliers[:-1] @ problem.limits.per_test
    wait: list[Floats] = []
    next_value: list[Floats] = []
    best = refer[-1]
    for step in reversed(range(len(projections))):
        next_value.insert(0, np.maximum(best, 0) - prices[step])
        wait.insert(0, projections[step](next_value[0]))
        best = np.maximum(refer[step], wait[0])
    return Scores(refer, wait, next_value)


def dual_function(
    multipliers: Floats,
    risk: Floats,
    projections: Sequence[Smoothing],
    shares: Floats,
    problem: Problem,
) -> float:
    """G(a) of equation (4.1); `shares` are the patients' weights, and sum to 1."""
    scores = backward_induction(multipliers, risk, projections, problem)
    best = np.maximum(scores.refer[0], scores.wait[0]) if scores.wait else scores.refer[0]
    target = multipliers[-1] * (-problem.target if problem.rule_in else problem.target)
    return float(target - multipliers[:-1] @ problem.limits.bound - shares @ np.maximum(best, 0))


def maximise_dual(
    risk: Floats, projections: Sequence[Smoothing], shares: Floats, problem: Problem
) -> tuple[Floats, float]:
    """The multipliers that maximise `dual_function`, and the maximum.

    The maximum estimates the optimal FPR or, for a rule-in problem, minus the optimal TPR.
    G has kinks, so the search is Nelder–Mead's. It runs on the multipliers' square roots, which
    keeps them non-negative and resolves the small ones.
    """

    def loss(roots: Floats) -> float:
        multipliers = np.minimum(roots**2, _PROHIBITIVE)
        return -dual_function(multipliers, risk, projections, shares, problem)

    bound = problem.limits.bound
    roots, lowest = np.append(np.full(len(bound), 0.3), 1.4), np.inf
    # Beyond two dimensions the simplex can collapse on a ridge, so restart until it gains nothing.
    for _ in range(1 if len(roots) <= 2 else 10):
        simplex = np.vstack([roots, roots + 0.25 * np.eye(len(roots))])
        options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-5}
        found = minimize(loss, roots, method="Nelder-Mead", options=options)
        roots, gain, lowest = found.x, lowest - found.fun, found.fun
        if gain < 1e-5:
            break
    multipliers = np.minimum(roots**2, _PROHIBITIVE)
    if problem.limits.per_referral.any() and -lowest > 100:
        raise InputError(
            "The budget cannot pay for the referrals that min_tpr needs. "
            "Raise the budget or lower min_tpr."
        )
    # Any price that stops every training patient is optimal; this one stops new patients too.
    multipliers[:-1][bound <= 0] = _PROHIBITIVE
    return multipliers, -float(lowest)


def step_signs(refer: Floats, wait: Floats | None = None) -> Ints:
    """Equation (4.2): 1 to refer, 0 to test further, −1 to rule out. The last step has no wait."""
    stop = np.where(refer > 0, 1, -1)
    return stop if wait is None else np.where(wait >= np.maximum(refer, 0), 0, stop)


def violations(signs: Ints, outcome: Bools, shares: Floats, problem: Problem) -> Floats:
    """By how much the (step, patient) `signs` exceed each limit, then miss the target."""
    reached = np.cumprod(signs[:-1] == 0, axis=0)
    referred = signs[reached.sum(axis=0), np.arange(len(outcome))] > 0
    limits = problem.limits
    used = limits.per_test @ (reached @ shares) + limits.per_referral * (shares @ referred)
    if problem.rule_in:
        missed = referred[~outcome].mean() - problem.target
    else:
        missed = problem.target - referred[outcome].mean()
    return np.append(used - limits.bound, missed)


def solve_constraints(
    start: Floats,
    signs_at: Callable[[Floats], Ints],
    outcome: Bools,
    shares: Floats,
    problem: Problem,
) -> Floats:
    """The multipliers that solve the empirical constraint equations of the paper's section 5.

    The equations are step functions. Each multiplier in turn is bisected to the least value that
    meets its own constraint, until a sweep changes no violation. The target comes last, so it
    holds even where the patients are too few to meet every equation at once.
    """
    multipliers = start.copy()

    def excess(trial: Floats) -> Floats:
        return violations(signs_at(trial), outcome, shares, problem)

    seen = set()
    for _ in range(30):
        for index in np.flatnonzero(start < _PROHIBITIVE):
            low, high = np.log(1e-9), np.log(_PROHIBITIVE)
            for _ in range(20):
                middle = (low + high) / 2
                multipliers[index] = np.exp(middle)
                low, high = (middle, high) if excess(multipliers)[index] > 1e-12 else (low, middle)
            multipliers[index] = np.exp(high)
        state = excess(multipliers).tobytes()
        if state in seen:
            break
        seen.add(state)
    return multipliers
