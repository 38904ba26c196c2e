"""The one rule to adopt, and its cross-fitted performance."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bayesseq.evaluation.doubly_robust import benefits, gain_of, on_arms
from bayesseq.evaluation.resampling import mean_and_error
from bayesseq.posterior.draws import map_blocks
from bayesseq.rules.evidence import Evidence, passes_test
from bayesseq.rules.stages.boundary import KERNELS, check_kernel
from bayesseq.rules.treatment_definition import ArmStage
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.subsamples import some_rows
from bayesseq.treatment.cross_fitting import CrossFit
from bayesseq.treatment.effects import Effects
from bayesseq.treatment.learning import Form, Goal, RuleLearner, Tuning
from bayesseq.treatment.limits import check_share

__all__ = ["Request", "adopt"]

_NEGLIGIBLE = 0.03  # of the average effect's standard error: a loss that no trial this size sees


class Request(NamedTuple):
    """The `forms` to choose from, the limit on the share treated, and whether to skip the test."""

    forms: Sequence[Form]
    max_share: float
    tailor: bool

    @classmethod
    def of(cls, kernel: Any, form: object, max_share: object, tailor: object) -> Self:
        """Check the options of `TrialFit.rule`."""
        check_kernel(kernel, "auto")
        kernels = KERNELS if kernel == "auto" else (kernel,)
        trees: list[Form] = ["tree"] if kernel == "auto" else []
        forms = {"auto": [*trees, *kernels], "full": [*kernels], "tree": trees}
        if not isinstance(form, str) or form not in forms:
            raise InputError(f"A trial's form must be one of {list(forms)}, not {quoted(form)}.")
        if not forms[form]:
            raise InputError('A tree has no kernel. Give form="tree" or a kernel, not both.')
        if not isinstance(tailor, bool | np.bool_):
            raise InputError(f"tailor must be True or False, not {quoted(tailor)}.")
        return cls(forms[form], 1.0 if max_share is None else check_share(max_share), bool(tailor))


def adopt(
    effects: Effects, learner: RuleLearner, splits: Sequence[CrossFit], request: Request
) -> tuple[ArmStage, Evidence]:
    """Learn a rule from the posterior mean effect; keep it if the test for tailoring passes."""
    trial, design = effects.cohort.trial, effects.cohort.design
    scores = np.mean([refits.scores for refits in splits], axis=0)
    observed = benefits(trial, scores[1:] - scores[0])
    negligible = _NEGLIGIBLE * np.mean([mean_and_error(each, design)[1] for each in observed[1:]])
    importance = effects.importance(effects.on_covariates.mean(axis=0))
    goal = Goal(benefits(trial, effects.mean), design.sampling, importance, request.max_share)
    tuning = learner.tune(goal, request.forms, negligible=float(negligible))
    stage = learner.learn(goal, tuning)
    given = stage.act(learner.values)[0]
    best = int(np.argmax(observed @ design.sampling))
    constant = best if request.max_share == 1 else 0

    held_out = [_held_out(effects, learner, refits, goal, tuning) for refits in splits]
    by_split = [
        _measures(effects, *pair, given, constant) for pair in zip(splits, held_out, strict=True)
    ]
    draws = _bootstrap(effects, by_split)
    z = float(np.median([refits.heterogeneity_z for refits in splits]))
    # Where the better arm is rationed, someone must be chosen whatever the test says.
    imposed = request.tailor or constant != best
    tailored = (imposed or passes_test(z)) and np.ptp(given) > 0
    prob_gain = np.mean(_modelled_gain(effects, given, np.full(len(given), constant)) > 0)

    price: Floats = np.empty(0)
    draws["gain_over_constant"] = draws["tailoring_gain"] * tailored + 0.0
    if not tailored:
        stage = learner.constant(constant, len(scores))
        draws["value"] = draws["constant_value"]
        draws["arm_share"] = np.eye(len(scores))[[constant] * effects.draws.count]
    elif tuning.form == "tree":
        rival = learner.learn(goal, learner.tune(goal, KERNELS))
        price = _modelled_gain(effects, rival.act(learner.values)[0], given)
        price = price if price.mean() > 0 else np.zeros(len(price))
    return stage, Evidence.of(
        draws,
        patients=len(given),
        chains=effects.draws.shape[0],
        constant=constant,
        heterogeneity_z=z,
        prob_gain=float(prob_gain),
        differing=int(np.median([np.sum(arms != constant) for arms in held_out])),
        imposed=imposed,
        max_share=request.max_share,
        price=price.tolist(),
    )


def _held_out(
    effects: Effects, learner: RuleLearner, refits: CrossFit, goal: Goal, tuning: Tuning
) -> Ints:
    """Each patient's arm by a rule learnt from the refit without them."""
    arms = np.empty(len(refits.folds), dtype=int)
    for fold, (effect, importance) in enumerate(
        zip(refits.effects, refits.importance, strict=True)
    ):
        held = refits.folds == fold
        benefit = benefits(effects.cohort.trial, effect)
        own = Goal(benefit, goal.weights * ~held, importance, goal.max_share)
        arms[held] = learner.learn(own, tuning).act(learner.values[held])[0]
    return arms


def _measures(
    effects: Effects, refits: CrossFit, held_out: Ints, given: Ints, constant: int
) -> dict[str, Floats]:
    """What each patient says of each measure."""
    data, scores = effects.cohort, refits.scores
    value, gain = on_arms(scores, held_out), gain_of(data.trial, scores, held_out, constant)
    unsettled = {
        "unsettled value": value - on_arms(scores, given),
        "unsettled tailoring_gain": gain_of(data.trial, scores, held_out, given),
    }
    if effects.is_own:
        # Outside draws cannot be refitted. The refits' rule stands in for theirs, and is charged
        # whatever the refits predict that theirs loses against it.
        predicted = np.insert(refits.predicted, 0, 0.0, axis=0)
        change = gain_of(data.trial, predicted, given, held_out)
        if change @ data.weights < 0:
            value = value + on_arms(predicted, given) - on_arms(predicted, held_out)
            gain = gain + change
    return {
        "value": value,
        "tailoring_gain": gain,
        "constant_value": scores[constant],
        "arm_value": scores.T,
        "arm_share": np.eye(len(scores))[given],
        **unsettled,
    }


def _bootstrap(effects: Effects, by_split: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
    """Bayesian-bootstrap means of each measure, the splits taking turns.

    Each fold's outcomes also shape the other folds' rules, which can double the variance from the
    patients whose arm depends on the sample. So their part is added again, from another draw.
    """

    def means(draws: Ints) -> dict[str, Floats]:
        weights, own = effects.draws.weights(draws), (draws % len(by_split), np.arange(len(draws)))
        return {
            name: np.array([weights @ each[name] for each in by_split])[own] for name in by_split[0]
        }

    blocks = list(map_blocks(means, effects.numbers, len(effects.cohort)))
    draws = {name: np.concatenate([block[name] for block in blocks]) for name in by_split[0]}
    for name in ("value", "tailoring_gain"):
        again = draws.pop(f"unsettled {name}")
        draws[name] += np.roll(again - again.mean(), 1)
    if effects.cohort.outcome.binary:
        draws |= {name: draws[name].clip(0, 1) for name in ("value", "constant_value", "arm_value")}
    return draws


def _modelled_gain(effects: Effects, arms: Ints, others: Ints) -> Floats:
    """Each draw's own net benefit of giving `arms` and not `others`."""
    rows = some_rows(len(arms))

    def gain(draws: Ints) -> Floats:
        benefit = benefits(effects.cohort.trial, effects.at(draws, rows))
        change = on_arms(benefit, arms[rows]) - on_arms(benefit, others[rows])
        return np.average(change, axis=1, weights=effects.draws.weights(draws)[:, rows])

    return np.concatenate(list(map_blocks(gain, effects.numbers, len(arms))))
