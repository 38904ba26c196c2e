"""Each posterior draw's own outcome-weighted learning rule."""

import numpy as np
import xarray as xr

from bayesseq.evaluation.doubly_robust import benefits, net_benefit
from bayesseq.owl import check_gaps, solve_linear
from bayesseq.posterior.draws import map_blocks
from bayesseq.rules.stages.boundary import Kernel
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.labelled import over_draws
from bayesseq.treatment.effects import Effects
from bayesseq.treatment.learning import Goal, RuleLearner

__all__ = ["draw_rules"]


def draw_rules(effects: Effects, learner: RuleLearner, kernel: Kernel) -> xr.Dataset:
    """Solve every draw's problem: labels are the signs of its net benefits, weights their sizes."""
    data = effects.cohort
    importance = np.sqrt((effects.importance(effects.on_covariates) ** 2).mean(axis=0))
    # The posterior mean may favour one arm for all; moved to its median, it still has a boundary.
    benefit = benefits(data.trial, effects.mean)
    if not 0.05 < np.mean(benefit[1] > 0) < 0.95:
        benefit[1] -= np.median(benefit[1])
    tuning = learner.tune(Goal(benefit, data.weights, importance), [kernel], shares=[1.0])
    space = learner.space(importance, tuning)
    x = space.features(learner.values)

    def solve(draws: Ints) -> tuple[Floats, ...]:
        effect, weights = effects.at(draws), effects.draws.weights(draws)
        solution = solve_linear(x, weights * net_benefit(data.trial, effect[:, 0]), tuning.penalty)
        treat = solution.slopes @ x.T > -solution.intercepts[:, None]
        value = effects.value(effect, weights, treat.astype(np.int8))
        return *solution, value, (weights * treat).sum(axis=1)

    blocks = map_blocks(solve, effects.numbers, len(data))
    slopes, intercept, gap, value, share = map(np.concatenate, zip(*blocks, strict=True))
    check_gaps(gap)
    alike = (share == 0) | (share > 1 - 1e-3 / len(data) ** 2)
    slopes[alike], intercept[alike] = 0.0, np.where(share[alike] > 0.5, 1.0, -1.0)
    share[alike] = share[alike].round()

    if kernel == "linear":
        in_order = sorted(range(len(space.weights)), key=space.basis.terms.__getitem__)
        slopes = (slopes * space.weights)[:, in_order]
        norm = np.where(alike, 1.0, np.linalg.norm(slopes, axis=1))
        dim, labels = "covariate", learner.bases["linear"].names()
    else:
        norm = np.where(alike, 1.0, np.linalg.norm(slopes, axis=1))
        slopes = slopes @ space.whitening.T
        dim, labels = "centre", list(np.arange(len(space.centres)))
    rules = over_draws(
        effects.draws.shape,
        {
            "coefficient": ((dim,), slopes / norm[:, None]),
            "intercept": ((), intercept / norm),
            "value": ((), value),
            "share_treated": ((), share),
        },
        coords={dim: labels},
        attrs={
            "kernel": kernel,
            "penalty": tuning.penalty,
            "note": "Each draw's own rule knows that draw's effects, so `value` is not what any "
            "one rule will achieve. For that, see the adopted rule's performance.",
        },
    )
    return rules.assign_coords(duality_gap=(("chain", "draw"), gap.reshape(effects.draws.shape)))
