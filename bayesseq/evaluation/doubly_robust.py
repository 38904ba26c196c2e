"""Doubly robust scores: what each patient of a trial says about the value of either arm."""

import numpy as np

from bayesseq.cohort import Trial, TrialCohort
from bayesseq.cohort.design import MANY_CLUSTERS
from bayesseq.evaluation.nuisance import cross_fitted
from bayesseq.evaluation.outliers import capped
from bayesseq.evaluation.resampling import Resampling
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, quoted

__all__ = [
    "benefits",
    "check_arms",
    "doubly_robust",
    "gain_of",
    "learnt_scores",
    "net_benefit",
    "on_arms",
    "residuals_of",
]

MIN_ARM = 10


def net_benefit(trial: Trial, effect: Floats) -> Floats:
    """Turn an effect so that positive favours treatment, and take off `min_benefit`."""
    return (effect if trial.larger_is_better else -effect) - trial.min_benefit


def benefits(trial: Trial, effects: Floats) -> Floats:
    """Every arm's net benefit, (..., arm, patient), from the other arms' effects over the first."""
    return np.insert(net_benefit(trial, effects), 0, 0.0, axis=-2)


def on_arms(by_arm: Floats, arms: Ints | int) -> Floats:
    """From (..., arm, patient), each patient's entry for the arm given."""
    places = np.broadcast_to(arms, by_arm[..., 0, :].shape)[..., None, :]
    return np.take_along_axis(by_arm, places, axis=-2)[..., 0, :]


def gain_of(trial: Trial, scores: Floats, arms: Ints, others: Ints | int) -> Floats:
    """Each patient's score for the net benefit of giving `arms` and not `others`."""
    benefit = benefits(trial, scores[1:] - scores[0])
    return on_arms(benefit, arms) - on_arms(benefit, others)


def residuals_of(data: TrialCohort, outcomes: Floats) -> Floats:
    """Each known outcome less its prediction, `outcomes` (arm, patient); 0 for the unknown."""
    return np.where(data.design.known, data.outcome.values - on_arms(outcomes, data.arm), 0.0)


def doubly_robust(
    data: TrialCohort, propensity: Floats, outcomes: Floats, residuals: Floats | None = None
) -> Floats:
    """Scores, (arm, patient), whose means estimate the mean outcome on each arm.

    They are predictions made without the patient, corrected by the inverse-weighted residual.
    """
    if residuals is None:
        residuals, known = residuals_of(data, outcomes), data.design.known
        if not data.outcome.binary:
            residuals[known] = capped(residuals[known])
    given = data.arm == np.arange(len(outcomes))[:, None]
    return outcomes + given * data.design.inverse * residuals / propensity.T


def check_arms(data: TrialCohort) -> None:
    """Refuse an arm too small to learn from or to split into folds."""
    design = data.design
    known = " with a known outcome" * (not design.known.all())
    sizes = np.bincount(data.arm[design.known], minlength=len(data.arm_labels))
    for label, size in zip(data.arm_labels, sizes, strict=True):
        if size < MIN_ARM:
            raise InputError(
                f"Arm {quoted(label)} has "
                f"{counted(int(size), 'patient')}{known}; each arm "
                f"needs at least "
                f"{MIN_ARM}. Check `arm`, `where` and `missing`."
            )
    if design.clusters is None:
        return
    present = [len(np.unique(design.clusters[data.arm == arm])) for arm in np.unique(data.arm)]
    if sum(present) == design.cluster_count and min(present) < MANY_CLUSTERS // 2:
        counts = " and ".join(map(str, present))
        raise InputError(
            f"Whole clusters of {quoted(data.trial.cluster)} had each arm, {counts} of them. To "
            f"tell the arm from the cluster, each arm needs at least {MANY_CLUSTERS // 2}."
        )


def learnt_scores(
    data: TrialCohort, values: Floats, propensity: Floats, resampling: Resampling
) -> Floats:
    """Scores from a flexible, cross-fitted regression in each arm."""
    folds, outcome = resampling.folds(data.arm, 5, stream=5), data.outcome
    weights = (data.design.counted * (data.arm == arm) for arm in range(len(data.arm_labels)))
    outcomes = [
        cross_fitted(data.columns, values, outcome.filled, own, folds, binary=outcome.binary)
        for own in weights
    ]
    return doubly_robust(data, propensity, np.array(outcomes))
