"""Doubly robust scores: what each patient of a trial says about the value of either arm."""

from typing import NamedTuple

import numpy as np

from bayesseq.cohort import Trial, TrialCohort
from bayesseq.cohort.design import MANY_CLUSTERS
from bayesseq.evaluation.nuisance import cross_fitted, nuisance_features
from bayesseq.evaluation.resampling import Resampling
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, quoted

__all__ = [
    "ArmScores",
    "check_arms",
    "doubly_robust",
    "net_benefit",
    "ridge_scores",
]

MIN_ARM = 10


class ArmScores(NamedTuple):
    """For each patient, an estimate of the outcome under each arm whose mean is unbiased."""

    control: Floats
    treatment: Floats

    @property
    def effect(self) -> Floats:
        """Treatment less control."""
        return self.treatment - self.control

    def value(self, treat: Bools) -> Floats:
        """The scores of the arms that a rule gives."""
        return np.where(treat, self.treatment, self.control)

    def gain(self, trial: Trial, treat: Bools, constant: bool) -> Floats:
        """The net benefit of a rule over treating everyone (`constant`) or no one."""
        return (treat.astype(float) - constant) * net_benefit(trial, self.effect)


def net_benefit(trial: Trial, effect: Floats) -> Floats:
    """Turn an effect so that positive favours treatment, and take off `min_benefit`."""
    return (effect if trial.larger_is_better else -effect) - trial.min_benefit


def doubly_robust(
    data: TrialCohort, propensity: Floats, control: Floats, treatment: Floats
) -> ArmScores:
    """Correct predictions, made without the patient, by the inverse-weighted residual."""
    outcome, inverse = data.outcome.filled, data.design.inverse
    return ArmScores(
        control + ~data.treated * inverse * (outcome - control) / (1 - propensity),
        treatment + data.treated * inverse * (outcome - treatment) / propensity,
    )


def check_arms(data: TrialCohort) -> None:
    """Refuse an arm too small to learn from or to split into folds."""
    design = data.design
    known = " with a known outcome" * (not design.known.all())
    for label, size in zip(
        data.arm_labels, np.bincount(data.treated[design.known], minlength=2), strict=True
    ):
        if size < MIN_ARM:
            raise InputError(
                f"Arm {quoted(label)} has "
                f"{counted(int(size), 'patient')}{known}; each arm "
                f"needs at least "
                f"{MIN_ARM}. Check `arm`, `where` and `missing`."
            )
    if design.clusters is None:
        return
    present = [np.unique(design.clusters[arm]) for arm in (~data.treated, data.treated)]
    whole = not np.intersect1d(present[0], present[1]).size
    if whole and min(map(len, present)) < MANY_CLUSTERS // 2:
        raise InputError(
            f"Whole clusters of {quoted(data.trial.cluster)} had each arm, {len(present[0])} and "
            f"{len(present[1])} of them. To tell the arm from the cluster, each arm needs at least "
            f"{MANY_CLUSTERS // 2}."
        )


def ridge_scores(
    data: TrialCohort, values: Floats, propensity: Floats, resampling: Resampling
) -> ArmScores:
    """ArmScores from a cross-fitted ridge regression in each arm."""
    features, folds = (
        nuisance_features(data.columns, values),
        resampling.folds(data.treated, 5, stream=5),
    )
    control, treatment = (
        cross_fitted(
            features,
            data.outcome.filled,
            arm * data.design.counted,
            folds,
            binary=data.outcome.binary,
        )
        for arm in (~data.treated, data.treated)
    )
    return doubly_robust(data, propensity, control, treatment)
