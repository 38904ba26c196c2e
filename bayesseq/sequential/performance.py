"""How fixed rules perform under the posterior, from the training patients' paths."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesseq.dual import FPR, REACH, TPR
from bayesseq.evaluation.paths import REFER, Paths
from bayesseq.posterior.draws import Arrays
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.risk import CompletedTable, RiskDraws
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["draw_outcomes", "performance_arrays", "rule_outcomes"]


class _Reached(NamedTuple):
    """Who reaches the later steps, kept only where it is some patients but not all."""

    everyone: Bools  # (rule, later step)
    some: Bools  # likewise
    who: Floats  # (True of `some`, patient)

    @classmethod
    def of(cls, last: Ints, steps: int) -> "_Reached":
        later = np.arange(1, steps)
        everyone = last.min(axis=1, keepdims=True) >= later
        some = (last.max(axis=1, keepdims=True) >= later) & ~everyone
        rule, step = np.nonzero(some)
        return cls(everyone, some, (last[rule] > step[:, None]).astype(np.float32))


def rule_outcomes(paths: Paths, steps: int, weights: Floats, risk: Floats) -> Floats:
    """A rule's outcomes, ordered as the solver's, for `weights` that sum to 1."""
    referred = weights * (paths.action == REFER)
    prevalence, caught = weights @ risk, referred @ risk
    reach = np.bincount(paths.step, weights, steps)[::-1].cumsum()[::-1][1:]
    rates = (referred.sum() - caught) / (1 - prevalence), caught / prevalence, referred.sum()
    return np.concatenate([rates, reach])


def draw_outcomes(risk: RiskDraws, rules: Sequence[Paths], steps: int) -> tuple[Floats, Floats]:
    """The outcomes of rules, (draw, rule, outcome), and the prevalence, (draw,)."""

    def work_on(number: int) -> Callable[[Ints], Arrays]:
        rows = risk.rows(number)
        referred = np.array([paths.action[rows] == REFER for paths in rules], dtype=np.float32)
        last = np.array([paths.step[rows] for paths in rules])
        return partial(_block_outcomes, risk.table(number), referred, _Reached.of(last, steps))

    arrays = risk.map(work_on, "Evaluating rules")
    return arrays["outcomes"], arrays["prevalence"]


def _block_outcomes(
    table: CompletedTable, referred: Floats, reached: _Reached, draws: Ints
) -> dict[str, np.ndarray]:
    log_odds, weights = table.draw(draws)
    cases = weights * probability(log_odds)
    prevalence = cases.sum(axis=1, dtype=float)[:, None]
    caught, sent = cases @ referred.T, weights @ referred.T
    rates = np.stack([(sent - caught) / (1 - prevalence), caught / prevalence, sent], axis=2)
    # Rates that hold for everyone are exactly 1, whatever single precision makes of their sums.
    rates[:, referred.all(axis=1)] = 1.0
    reach = np.tile(reached.everyone.astype(float), (len(draws), 1, 1))
    reach[:, reached.some] = weights @ reached.who.T
    outcomes = np.concatenate([rates, reach], axis=2)
    return {"outcomes": outcomes.clip(0, 1).round(6), "prevalence": prevalence[:, 0].round(5)}


def performance_arrays(
    problem: Programmes, outcomes: Floats, prevalence: Floats
) -> dict[str, Floats]:
    """One rule's measures by draw. A predictive value is 1 if no one gets that verdict."""
    tpr, fpr = outcomes[:, TPR], outcomes[:, FPR]

    def share(right: Floats, wrong: Floats) -> Floats:
        total = right + wrong
        return np.divide(right, total, out=np.ones_like(total), where=total > 0).round(6)

    return {
        "tpr": tpr,
        "fpr": fpr,
        "expected_cost": problem.cost(outcomes).round(6),
        "reach": outcomes[:, REACH:],
        "ppv": share(prevalence * tpr, (1 - prevalence) * fpr),
        "npv": share((1 - prevalence) * (1 - fpr), prevalence * (1 - tpr)),
        "prevalence": prevalence,
    }
