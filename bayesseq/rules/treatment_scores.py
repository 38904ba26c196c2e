"""Doubly robust scores: what each patient of a trial says about the value of either arm."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesseq.arrays import Bools, Floats, Ints
from bayesseq.basis import Basis
from bayesseq.cohort import Trial, TrialData
from bayesseq.cohort.folds import assign_folds
from bayesseq.cohort.messages import counted, name_rows, quoted
from bayesseq.errors import InputError

__all__ = [
    "Scores",
    "check_arms",
    "doubly_robust",
    "net_benefit",
    "propensities",
    "ridge_scores",
]

MIN_ARM = 10
_OVERLAP = 0.02  # a propensity within this of 0 or 1 leaves one arm nearly unobserved
_MOST_WITHOUT_OVERLAP = 0.05
_IMPOSSIBLE_Z = 4.5
_FALSE_ALARM = 1e-4  # the most that a randomised trial risks of being taken for confounded
_RIDGES = (1000.0, 100.0, 10.0, 1.0)


class Scores(NamedTuple):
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
    data: TrialData, propensity: Floats, control: Floats, treatment: Floats
) -> Scores:
    """Correct predictions, made without the patient, by the inverse-weighted residual."""
    return Scores(
        control + ~data.treated * (data.outcome - control) / (1 - propensity),
        treatment + data.treated * (data.outcome - treatment) / propensity,
    )


def check_arms(data: TrialData) -> None:
    """Refuse an arm too small to learn from or to split into folds."""
    for label, size in zip(data.arm_labels, np.bincount(data.treated, minlength=2), strict=True):
        if size < MIN_ARM:
            raise InputError(
                f"Arm {quoted(label)} has {counted(int(size), 'patient')}; each arm needs at least "
                f"{MIN_ARM}. Check `arm`, `where` and `missing`."
            )


def propensities(
    data: TrialData, values: Floats, rng: np.random.Generator
) -> tuple[Floats, tuple[str, ...]]:
    """Each patient's probability of treatment, checked, and notes for the reader."""
    if data.trial.propensity is None:
        _check_balance(data, values)
        return np.full(len(data), data.treated.mean()), ()
    # Overlap is judged against the allocation, so that a rare arm is not refused for being rare.
    edge = 2 * _OVERLAP * min(data.treated.mean(), 1 - data.treated.mean())
    if data.propensity is not None:
        _check_allocation(data, data.propensity)
        _check_overlap(data, data.propensity, edge)
        extreme = int(np.sum(np.abs(data.propensity - 0.5) > 0.5 - _OVERLAP))
        note = f"{counted(extreme, 'patient')} had under a {_OVERLAP:.0%} chance of one arm."
        return data.propensity, (note,) * bool(extreme)

    folds = assign_folds(data.treated, 5, rng)
    everyone = np.ones(len(data), dtype=bool)
    estimate = _held_out(_features(data, values), 1.0 * data.treated, everyone, folds, binary=True)
    moved = _check_overlap(data, estimate, edge)
    note = (
        f"Propensities are estimated ({estimate.min():.2f} to {estimate.max():.2f}; "
        f"{moved:,} moved to within {edge:.3f} and {1 - edge:.3f}). The results "
        "assume that nothing outside the modelled columns drove both the arm and the outcome."
    )
    return np.clip(estimate, edge, 1 - edge), (note,)


def ridge_scores(
    data: TrialData, values: Floats, propensity: Floats, rng: np.random.Generator
) -> Scores:
    """Scores from a cross-fitted ridge regression in each arm."""
    features, folds = _features(data, values), assign_folds(data.treated, 5, rng)
    control, treatment = (
        _held_out(features, data.outcome, arm, folds, binary=data.binary)
        for arm in (~data.treated, data.treated)
    )
    return doubly_robust(data, propensity, control, treatment)


def _check_overlap(data: TrialData, propensity: Floats, edge: float) -> int:
    """Count the patients within `edge` of a certain arm, and refuse too many."""
    extreme = np.abs(propensity - 0.5) > 0.5 - edge
    if extreme.mean() > _MOST_WITHOUT_OVERLAP:
        raise InputError(
            f"The arms do not overlap: {extreme.mean():.0%} of patients "
            f"({name_rows(data.labels[extreme])}) had a chance under {edge:.1%} of one value of "
            f"{quoted(data.trial.arm)}, so nothing shows how they would do on it. "
            "Keep to patients who could have had either arm, and to columns measured beforehand."
        )
    return int(extreme.sum())


def _check_balance(data: TrialData, values: Floats) -> None:
    """Refuse to take for random an allocation that a column predicts far beyond chance.

    Bernstein's bound, unlike a normal approximation, holds for rare levels and rare arms.
    """
    basis, share = Basis.fit(data.columns, values, smooth=True), data.treated.mean()
    slopes = [t for t, kind in zip(basis.terms, basis.kinds(), strict=True) if kind == "linear"]
    for term in slopes:
        score = basis.with_terms([term]).features(values)[:, 0]
        score -= score.mean()
        excess = abs(score @ (data.treated - share))
        spread = share * (1 - share) * (score @ score) + np.abs(score).max() * excess / 3
        if excess**2 > 2 * spread * np.log(2 * len(slopes) / _FALSE_ALARM):
            raise InputError(
                f"Column {quoted(data.columns[term[0].column].name)} differs between the arms far "
                "more than randomisation allows. If it was measured after treatment, leave it out. "
                'If it influenced the arm, set propensity="estimate", or name a column of known '
                "probabilities of treatment."
            )


def _check_allocation(data: TrialData, propensity: Floats) -> None:
    """Refuse stated propensities that the arms given contradict, such as the control's."""
    for shape in (np.ones(len(data)), np.sign(propensity - np.median(propensity))):
        excess = shape @ (data.treated - propensity)
        if abs(excess) > _IMPOSSIBLE_Z * np.sqrt(shape**2 @ (propensity * (1 - propensity))):
            raise InputError(
                f"propensity: {quoted(data.trial.propensity)} does not fit the arms given "
                f"({data.treated.mean():.0%} had {quoted(data.arm_labels[1])}). It must be the "
                "probability of that arm, among the two compared. Correct it, or leave it out."
            )


def _features(data: TrialData, values: Floats) -> Floats:
    """A constant, slopes and gentle curves, each scaled by its prior size."""
    basis = Basis.fit(data.columns, values, smooth=True)
    basis = basis.with_terms(
        term
        for term, kind in zip(basis.terms, basis.kinds(), strict=True)
        if kind == "linear" or (kind == "smooth" and term[0].order <= 3)
    )
    return np.insert(basis.features(values) * basis.amplitudes(), 0, 1.0, axis=1)


def _held_out(
    features: Floats, target: Floats, used: Bools, folds: Ints, *, binary: bool
) -> Floats:
    """Predict each fold from the `used` patients of the others, at the ridge that does best."""
    predictions = np.empty((len(_RIDGES), len(target)))
    for fold in range(folds.max() + 1):
        held, train = folds == fold, used & (folds != fold)
        path = np.array(list(_ridge_path(features[train], target[train], binary)))
        predictions[:, held] = path @ features[held].T
    if binary:
        predictions = expit(predictions)
    return predictions[np.argmin(((predictions - target)[:, used] ** 2).sum(axis=1))]


def _ridge_path(features: Floats, target: Floats, binary: bool) -> Iterator[Floats]:
    """Coefficients at each ridge: least squares, or logistic by warm-started Newton steps."""
    coefficients = np.zeros(features.shape[1])
    penalties = [np.append(0.1 * binary, np.full(len(coefficients) - 1, r)) for r in _RIDGES]
    if not binary:
        gram, moment = features.T @ features, target @ features
        yield from (np.linalg.solve(gram + np.diag(penalty), moment) for penalty in penalties)
        return
    for penalty in penalties:
        for _ in range(4):
            fitted = expit(features @ coefficients)
            rooted = features * np.sqrt(fitted * (1 - fitted))[:, None]
            score = features.T @ (target - fitted) - penalty * coefficients
            coefficients = coefficients + np.linalg.solve(
                rooted.T @ rooted + np.diag(penalty), score
            )
        yield coefficients
