"""Choosing, from rules of growing boldness, the last that meets the target with assurance.

The target must be likely twice over: under the draws of the risk, and under the observed outcomes
alone, which guards against a wrong link. Rules are tried in one fixed order and the search stops
at the first failure, so that no rule is adopted for having been lucky among many.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import betainc

from bayesseq.dual import FPR, TPR
from bayesseq.evaluation.paths import REFER, Paths
from bayesseq.sequential.performance import draw_outcomes
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.risk import RiskDraws
from bayesseq.support.arrays import Floats

__all__ = ["Assured", "assured_rule", "patients_needed"]

_COARSE_STEPS = 6  # for each multiple of the allowance
_BISECTIONS = 6
_FINE_STEPS = 24


class Tried(Protocol):
    """A rule with the training patients' leave-one-out paths."""

    @property
    def paths(self) -> Paths: ...


class Assured[R](NamedTuple):
    """The rule chosen, its nominal allowance, its outcomes by draw and its two assurances."""

    rule: R
    allowance: float
    outcomes: Floats
    prevalence: Floats
    by_model: float
    by_outcomes: float


def assured_rule[R: Tried](
    family: Callable[[float], R], risk: RiskDraws, problem: Programmes, assurance: float
) -> Assured[R]:
    """The boldest assured rule of a `family`, which maps a nominal allowance of lapses to a rule.

    At an allowance of 0 the family must give a rule that cannot lapse.
    """

    def by_outcomes(rule: R) -> float:
        return _observed_assurance(risk, problem, rule.paths)

    passed, failed = 0.0, None
    for step in range(1, 3 * _COARSE_STEPS + 1):
        allowance = min(problem.target.allowance * step / _COARSE_STEPS, 0.999)
        if by_outcomes(family(allowance)) < assurance:
            failed = allowance
            break
        passed = allowance
    for _ in range(_BISECTIONS if failed else 0):
        assert failed is not None
        middle = (passed + failed) / 2
        if by_outcomes(family(middle)) < assurance:
            failed = middle
        else:
            passed = middle

    # One pass over the draws judges every remaining rule, so they are fixed beforehand.
    allowances = np.unique(passed * (1 - np.linspace(0, 1, _FINE_STEPS + 1) ** 1.5))
    rules = [family(allowance) for allowance in allowances]
    outcomes, prevalence = draw_outcomes(risk, [rule.paths for rule in rules], len(problem.costs))
    by_model = (
        problem.target.lapse(outcomes[..., TPR], outcomes[..., FPR]) <= problem.target.allowance
    ).mean(axis=0)
    sound = np.flatnonzero(np.logical_and.accumulate(by_model >= assurance))
    at = max((k for k in sound if by_outcomes(rules[k]) >= assurance), default=0)
    return Assured(
        rules[at], allowances[at], outcomes[:, at], prevalence, by_model[at], by_outcomes(rules[at])
    )


def _observed_assurance(risk: RiskDraws, problem: Programmes, paths: Paths) -> float:
    """P(target met) if the guarded rate is Beta(right, wrong + ½), averaged over imputations."""
    guarded = risk.cohort.cases == problem.target.rules_out
    referred = (paths.action == REFER).reshape(-1, len(guarded))[:, guarded]
    right = (referred == problem.target.rules_out).sum(axis=1)
    return float(betainc(guarded.sum() - right + 0.5, right, problem.target.allowance).mean())


def patients_needed(allowance: float, assurance: float, prior_lapses: float = 0.5) -> int:
    """The fewest guarded patients who, with no lapse among them, give the assurance."""
    counts = np.arange(1, int(-2 * np.log1p(-assurance) / allowance) + 3)
    return int(counts[np.argmax(betainc(prior_lapses, counts, allowance) >= assurance)])
