"""The one rule to adopt, and its cross-fitted performance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesseq.cohort.design import Design
from bayesseq.evaluation.doubly_robust import ArmScores, doubly_robust, net_benefit
from bayesseq.evaluation.resampling import mean_and_error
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
_CLUSTER_SPLITS = 5


class CrossFit(NamedTuple):
    """Quick refits of the outcome model, each without one fold.

    `coefficients` (fold, feature) give each refit's effect as a function of the covariates.
    """

    folds: Ints
    scores: ArmScores
    coefficients: Floats


def cross_fit(effects: Effects) -> list[CrossFit]:
    """Refit, approximately, without each fold, and score the fold's patients.

    Clusters are few enough for a verdict to hang on how they fall into folds, so they are split
    several times over, and the draws are shared among the splits.
    """
    splits = 1 if effects.cohort.design.units is None else _CLUSTER_SPLITS
    return [_one_split(effects, stream=3 + 10 * split) for split in range(splits)]


def _one_split(effects: Effects, stream: int) -> CrossFit:
    data, predictor, features = effects.cohort, effects.predictor, effects.features
    count = 10 if len(data) < _MANY_PATIENTS else 4
    folds = effects.draws.resampling.folds(data.treated, count, stream)
    sample = features.take(evenly(len(data), _MANY_PATIENTS))
    projection = predictor.projection(sample.effect) if predictor.binary else None
    predictions, coefficients = np.empty((2, len(data))), []
    for fold in range(count):
        held = folds == fold
        train = np.flatnonzero(~held)
        fitted = predictor.approximate(
            features.regressors(data.treated, train),
            data.outcome.filled[train],
            data.likelihood_weights[train],
        ).mean
        predictions[:, held] = predictor.outcomes(features.take(held), fitted)
        if projection is None:
            coefficients.append(predictor.spread * fitted[predictor.constants[1] :])
        else:
            coefficients.append(predictor.effects(sample, fitted) @ projection)
    scores = doubly_robust(data, effects.regression.propensity, *predictions)
    return CrossFit(folds, scores, np.array(coefficients))


def adopt(
    effects: Effects, learner: OwlLearner, splits: Sequence[CrossFit], kernels: Sequence[Kernel]
) -> tuple[Boundary, Evidence]:
    """Learn a rule from the posterior mean effect; keep it only if the data support tailoring."""
    trial, design = effects.cohort.trial, effects.cohort.design
    effect = np.mean([refits.scores.effect for refits in splits], axis=0)
    benefit = design.sampling * net_benefit(trial, effects.mean)
    importance = effects.importance(effects.on_covariates.mean(axis=0, keepdims=True))[0]
    _, standard_error = mean_and_error(effect, design)
    tuning = learner.tune(benefit, importance, kernels, negligible=_NEGLIGIBLE * standard_error)
    boundary = learner.learn(benefit, importance, tuning)
    treat = boundary.score(learner.values) > 0
    constant = bool(design.sampling @ net_benefit(trial, effect) > 0)

    by_split, agreements, differing = [], [], []
    for refits in splits:
        scores, (held_out, predicted) = refits.scores, _held_out(effects, learner, refits, tuning)
        # The refits stand in for the posterior, and must not vouch for a rule that does worse than
        # theirs even on the patients it has seen.
        gains = [design.sampling @ scores.gain(trial, each, constant) for each in (held_out, treat)]
        judged = held_out if gains[0] <= gains[1] else treat
        by_split.append(
            {
                "value": scores.value(judged),
                "tailoring_gain": scores.gain(trial, judged, constant),
                "constant_value": scores.treatment if constant else scores.control,
                "average_effect": scores.effect,
                "share_treated": treat,
            }
        )
        agreements.append(_agreement(predicted, scores.effect, design))
        differing.append(np.sum(judged != constant))
    draws, modelled_gain = _bootstrap(effects, by_split, treat.astype(float) - constant)
    if effects.cohort.outcome.binary:
        draws |= {name: np.clip(draws[name], 0, 1) for name in ("value", "constant_value")}
    heterogeneity = float(np.median(agreements))
    prob_gain = float(np.mean(modelled_gain > 0))
    pays = draws["tailoring_gain"].mean() > 0
    supported = heterogeneity > HETEROGENEITY_Z and prob_gain >= LEAST_PROB_GAIN and pays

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
        differing=int(np.median(differing)),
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
        benefit = net_benefit(effects.cohort.trial, effect) * effects.cohort.weights * ~held
        treat[held] = (
            learner.learn(benefit, importances[fold], tuning).score(learner.values[held]) > 0
        )
        predicted[held] = effect[held] - effect[held].mean()
    return treat, predicted


def _agreement(predicted: Floats, observed: Floats, design: Design) -> float:
    """The robust z statistic for the covariance of centred predictions with the scores."""
    centred = observed - np.average(observed, weights=design.sampling)
    products = design.totals(design.sampling * predicted * centred)
    return float(products.sum() / (np.linalg.norm(products) or 1.0))


def _bootstrap(
    effects: Effects, by_split: Sequence[dict[str, np.ndarray]], switch: Floats
) -> tuple[dict[str, Floats], Floats]:
    """Bootstrap means of each column, and each draw's own net benefit of the `switch` of arms."""
    columns = np.array([np.column_stack(list(each.values())) for each in by_split])
    rows = evenly(len(switch), _MANY_PATIENTS)

    def summarise(draws: Ints) -> Floats:
        weights = effects.draws.weights(draws)
        benefit = net_benefit(effects.cohort.trial, effects.at(draws, rows))
        means = (weights @ columns)[draws % len(columns), np.arange(len(draws))]
        return np.column_stack([means, (weights[:, rows] * benefit) @ switch[rows]])

    *means, gain = np.concatenate(list(map_blocks(summarise, effects.numbers, len(switch)))).T
    return dict(zip(by_split[0], means, strict=True)), gain
