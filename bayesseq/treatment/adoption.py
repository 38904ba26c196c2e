"""The one rule to adopt, and its cross-fitted performance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesseq.evaluation.doubly_robust import ArmScores, doubly_robust, net_benefit
from bayesseq.posterior.draws import map_blocks
from bayesseq.rules.stages.boundary import Boundary, Kernel
from bayesseq.rules.treatment_definition import Evidence
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.treatment.effects import Effects, evenly
from bayesseq.treatment.learning import OwlLearner, Tuning

__all__ = ["CrossFit", "adopt", "cross_fit"]

# Held-out predictions are not independent of each other's outcomes, so without heterogeneity the
# statistic spreads more than a standard normal: its bar is above the usual one-sided 1.645.
HETEROGENEITY_Z = 2.0
LEAST_PROB_GAIN = 0.75
_NEGLIGIBLE = 0.03  # of the average effect's standard error: a loss that no trial this size sees
_MANY_PATIENTS = 5000


class CrossFit(NamedTuple):
    """Quick refits of the outcome model, each without one fold.

    `coefficients` (fold, feature) give each refit's effect as a function of the covariates.
    """

    folds: Ints
    scores: ArmScores
    coefficients: Floats


def cross_fit(effects: Effects) -> CrossFit:
    """Refit, approximately, without each fold, and score the fold's patients."""
    data, predictor, features = effects.cohort, effects.predictor, effects.features
    count = 10 if len(data) < _MANY_PATIENTS else 4
    folds = effects.draws.resampling.folds(data.treated, count, stream=3)
    sample = features.take(evenly(len(data), _MANY_PATIENTS))
    projection = predictor.projection(sample.effect) if predictor.binary else None
    predictions, coefficients = np.empty((2, len(data))), []
    for fold in range(count):
        held = folds == fold
        train = np.flatnonzero(~held)
        fitted = predictor.approximate(
            features.regressors(data.treated, train), data.outcome.values[train]
        ).mean
        predictions[:, held] = predictor.outcomes(features.take(held), fitted)
        if projection is None:
            coefficients.append(predictor.spread * fitted[predictor.constants[1] :])
        else:
            coefficients.append(predictor.effects(sample, fitted) @ projection)
    scores = doubly_robust(data, effects.regression.propensity, *predictions)
    return CrossFit(folds, scores, np.array(coefficients))


def adopt(
    effects: Effects, learner: OwlLearner, refits: CrossFit, kernels: Sequence[Kernel]
) -> tuple[Boundary, Evidence]:
    """Learn a rule from the posterior mean effect; keep it only if the data support tailoring."""
    trial, scores = effects.cohort.trial, refits.scores
    benefit = net_benefit(trial, effects.mean)
    importance = effects.importance(effects.on_covariates.mean(axis=0, keepdims=True))[0]
    standard_error = scores.effect.std() / np.sqrt(len(benefit))
    tuning = learner.tune(benefit, importance, kernels, negligible=_NEGLIGIBLE * standard_error)
    boundary = learner.learn(benefit, importance, tuning)
    treat = boundary.score(learner.values) > 0
    constant = bool(net_benefit(trial, scores.effect).mean() > 0)

    held_out, predicted = _held_out(effects, learner, refits, tuning)
    # The refits stand in for the posterior, and must not vouch for a rule that does worse than
    # theirs even on the patients it has seen.
    judged = min(held_out, treat, key=lambda given: scores.gain(trial, given, constant).sum())
    by_patient = {
        "value": scores.value(judged),
        "tailoring_gain": scores.gain(trial, judged, constant),
        "constant_value": scores.treatment if constant else scores.control,
        "average_effect": scores.effect,
        "share_treated": treat,
    }
    draws, modelled_gain = _bootstrap(effects, by_patient, treat.astype(float) - constant)
    if effects.cohort.outcome.binary:
        draws |= {name: np.clip(draws[name], 0, 1) for name in ("value", "constant_value")}
    heterogeneity = _agreement(predicted, scores.effect)
    prob_gain = float(np.mean(modelled_gain > 0))
    gains = draws["tailoring_gain"].mean() > 0
    supported = heterogeneity > HETEROGENEITY_Z and prob_gain >= LEAST_PROB_GAIN and gains

    if supported and treat.any() and not treat.all():
        draws["gain_over_constant"] = draws["tailoring_gain"]
    else:
        boundary = Boundary(basis=boundary.basis.with_terms([]), intercept=2.0 * constant - 1)
        draws["value"] = draws["constant_value"]
        draws["gain_over_constant"] = np.zeros(len(modelled_gain))
        draws["share_treated"] = np.full(len(modelled_gain), float(constant))
    return boundary, Evidence(
        patients=len(treat),
        chains=effects.draws.shape[0],
        constant_treats=constant,
        heterogeneity_z=heterogeneity,
        prob_gain=prob_gain,
        differing=int(np.sum(judged != constant)),
        draws={name: values.tolist() for name, values in draws.items()},
    )


def _held_out(
    effects: Effects, learner: OwlLearner, refits: CrossFit, tuning: Tuning
) -> tuple[Bools, Floats]:
    """Each patient's arm and effect by the refit without them, the effect centred in its fold."""
    treat, predicted = np.empty(len(refits.folds), dtype=bool), np.empty(len(refits.folds))
    importances = effects.importance(refits.coefficients)
    for fold, coefficients in enumerate(refits.coefficients):
        held, effect = refits.folds == fold, effects.features.effect @ coefficients
        benefit = net_benefit(effects.cohort.trial, effect) * ~held
        treat[held] = (
            learner.learn(benefit, importances[fold], tuning).score(learner.values[held]) > 0
        )
        predicted[held] = effect[held] - effect[held].mean()
    return treat, predicted


def _agreement(predicted: Floats, observed: Floats) -> float:
    """The robust z statistic for the covariance of centred predictions with the scores."""
    products = predicted * (observed - observed.mean())
    return float(products.sum() / (np.linalg.norm(products) or 1.0))


def _bootstrap(
    effects: Effects, by_patient: dict[str, np.ndarray], switch: Floats
) -> tuple[dict[str, Floats], Floats]:
    """Bootstrap means of each column, and each draw's own net benefit of the `switch` of arms."""
    columns = np.column_stack(list(by_patient.values()))
    rows = evenly(len(switch), _MANY_PATIENTS)

    def summarise(draws: Ints) -> Floats:
        weights = effects.draws.weights(draws)
        benefit = net_benefit(effects.cohort.trial, effects.at(draws, rows))
        return np.column_stack([weights @ columns, (weights[:, rows] * benefit) @ switch[rows]])

    *means, gain = np.concatenate(list(map_blocks(summarise, effects.numbers, len(switch)))).T
    return dict(zip(by_patient, means, strict=True)), gain
