"""Doubly robust scores: what each patient of a trial says about the value of either arm."""

from typing import NamedTuple

import numpy as np

from bayesseq.cohort import Trial, TrialCohort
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
    return ArmScores(
        control + ~data.treated * (data.outcome.values - control) / (1 - propensity),
        treatment + data.treated * (data.outcome.values - treatment) / propensity,
    )


def check_arms(data: TrialCohort) -> None:
    """Refuse an arm too small to learn from or to split into folds."""
    for label, size in zip(data.arm_labels, np.bincount(data.treated, minlength=2), strict=True):
        if size < MIN_ARM:
            raise InputError(
                f"Arm {quoted(label)} has {counted(int(size), 'patient')}; each arm needs at least "
                f"{MIN_ARM}. Check `arm`, `where` and `missing`."
            )


def ridge_scores(
    data: TrialCohort, values: Floats, propensity: Floats, resampling: Resampling
) -> ArmScores:
    """ArmScores from a cross-fitted ridge regression in each arm."""
    features, folds = nuisance_features(data, values), resampling.folds(data.treated, 5, stream=5)
    control, treatment = (
        cross_fitted(features, data.outcome.values, arm, folds, binary=data.outcome.binary)
        for arm in (~data.treated, data.treated)
    )
    return doubly_robust(data, propensity, control, treatment)
