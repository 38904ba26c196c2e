"""Each patient's probability of treatment: given and checked, or estimated."""

from itertools import product

import numpy as np

from bayesseq.cohort import TrialCohort
from bayesseq.evaluation.nuisance import cross_fitted
from bayesseq.evaluation.resampling import Resampling
from bayesseq.features.basis import Basis
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, name_rows, quoted
from bayesseq.support.notes import Note, Notes

__all__ = ["propensities"]

_OVERLAP = 0.02  # a propensity within this of 0 or 1 leaves one arm nearly unobserved
_MOST_WITHOUT_OVERLAP = 0.05
_IMPOSSIBLE_Z = 4.5
_FALSE_ALARM = 1e-4  # the most that a randomised trial risks of being taken for confounded


def propensities(data: TrialCohort, values: Floats, resampling: Resampling) -> tuple[Floats, Notes]:
    """The probability of each arm, (patient, arm), checked, and notes for the reader."""
    given = 1.0 * (data.arm == np.arange(len(data.arm_labels))[:, None])
    # Of two arms, either says all.
    telling = given[len(given) == 2 :]
    if data.trial.propensity is None:
        _check_balance(data, values, telling)
        return np.tile(np.average(given, axis=1, weights=data.weights), (len(data), 1)), ()
    # Overlap is judged against the allocation, so that a rare arm is not refused for being rare.
    edge = 2 * _OVERLAP * given.mean(axis=1).min()
    if data.propensity is not None:
        known = np.column_stack([1 - data.propensity, data.propensity])
        _check_allocation(data, data.propensity)
        _check_overlap(data, known, edge)
        extreme = int(np.sum(known < _OVERLAP))
        note = f"{counted(extreme, 'patient')} had under a {_OVERLAP:.0%} chance of one arm."
        return known, (Note("propensity", note),) * bool(extreme)

    folds = resampling.folds(data.arm, 5, stream=4)
    each = [
        cross_fitted(data.columns, values, t, data.weights, folds, binary=True) for t in telling
    ]
    estimate = np.transpose([1 - each[0], *each] if len(given) == 2 else each / np.sum(each, 0))
    moved = _check_overlap(data, estimate, edge)
    note = (
        f"Propensities are estimated ({estimate[:, 1:].min():.2f} to {estimate[:, 1:].max():.2f}; "
        f"{moved:,} moved to within {edge:.3f} and {1 - edge:.3f}). The results "
        "assume that nothing outside the modelled columns drove both the arm and the outcome."
    )
    estimate = estimate.clip(edge, 1 - edge)
    return estimate / estimate.sum(axis=1, keepdims=True), (Note("propensity", note),)


def _check_overlap(data: TrialCohort, propensity: Floats, edge: float) -> int:
    """Count the patients with a chance under `edge` of some arm, and refuse too many."""
    extreme = propensity.min(axis=1) < edge
    if extreme.mean() > _MOST_WITHOUT_OVERLAP:
        raise InputError(
            f"The arms do not overlap: {extreme.mean():.0%} of patients "
            f"({name_rows(data.labels[extreme])}) had a chance under {edge:.1%} of one value of "
            f"{quoted(data.trial.arm)}, so nothing shows how they would do on it. "
            "Keep to patients who could have had either arm, and to columns measured beforehand."
        )
    return int(extreme.sum())


def _check_balance(data: TrialCohort, values: Floats, arms: Floats) -> None:
    """Refuse to take for random an allocation that a column predicts far beyond chance.

    Bernstein's bound, unlike a normal approximation, holds for rare levels and rare arms.
    """
    basis = Basis.fit(data.columns, values, smooth=True)
    tests = list(product(basis.slopes().terms, arms))
    for term, given in tests:
        share = np.average(given, weights=data.weights)
        score = basis.with_terms([term]).features(values)[:, 0]
        score = data.weights * (score - np.average(score, weights=data.weights))
        excess = abs(score @ (given - share))
        spread = share * (1 - share) * _squares(data, score) + np.abs(score).max() * excess / 3
        if excess**2 > 2 * spread * np.log(2 * len(tests) / _FALSE_ALARM):
            raise InputError(
                f"Column {quoted(data.columns[term[0].column].name)} differs between the arms far "
                "more than randomisation allows. If it was measured after treatment, leave it out. "
                'If it influenced the arm, set propensity="estimate", or name a column of known '
                "probabilities of treatment. If whole groups were randomised, name them in "
                "`cluster`."
            )


def _squares(data: TrialCohort, scores: Floats) -> float:
    """Their sum of squares, by patient or by cluster: either may have been randomised."""
    return float(max((scores**2).sum(), (data.design.totals(scores) ** 2).sum()))


def _check_allocation(data: TrialCohort, propensity: Floats) -> None:
    """Refuse stated propensities that the arms given contradict, such as the control's."""
    for shape in (np.ones(len(data)), np.sign(propensity - np.median(propensity))):
        scores = data.weights * shape
        spread = _squares(data, scores * np.sqrt(propensity * (1 - propensity)))
        if abs(scores @ (data.treated - propensity)) > _IMPOSSIBLE_Z * np.sqrt(spread):
            raise InputError(
                f"propensity: {quoted(data.trial.propensity)} does not fit the arms given "
                f"({data.treated.mean():.0%} had {quoted(data.arm_labels[1])}). It must be the "
                "probability of that arm, among the two compared. Correct it, or leave it out."
            )
