"""Synthetic cohorts: no row is a real patient."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort.study import Step, Study
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted, suggest

__all__ = ["prostate", "prostate_study", "scenario", "scenario_study"]

_COSTS = (50.0, 760.0, 4419.0)
_QUARTILE = NormalDist().inv_cdf(0.75)


class _Grade(NamedTuple):
    """One column of the prostate study's published summary (Table 2.1)."""

    patients: int
    pcpt: tuple[float, float, float]  # quartiles
    mps2: tuple[float, float, float]
    mri_positive: int


_LOW_GRADE = _Grade(154, (0.05, 0.08, 0.11), (0.02, 0.06, 0.19), 86)
_SIGNIFICANT = _Grade(157, (0.08, 0.12, 0.18), (0.17, 0.37, 0.64), 143)
# Not published: within a grade, the latent correlation of PCPT, MPS2 and MRI.
_CORRELATION = np.array([[1.0, 0.4, 0.15], [0.4, 1.0, 0.25], [0.15, 0.25, 1.0]])

_AUTOCORRELATION = 0.6
_SIGNAL = 1.5
_RISKS = {
    "logistic": lambda signal: 1 / (1 + np.exp(-signal)),
    "unimodal": lambda signal: np.exp(-(signal**2)),
}


def prostate(n: int = 311, seed: int | None = 0) -> pd.DataFrame:
    """Generate a synthetic prostate cohort that matches the published study's summary.

    Within each grade, the quartiles of the two scores and the share of positive MRIs are the
    published ones whatever the seed, which decides how the three tests combine in patients.

    Returns
    -------
    DataFrame
        Columns pcpt, mps2, mri and cancer (1 if clinically significant).
    """
    if n < 2:
        raise InputError(f"n must be at least 2, not {n}.")
    rng = np.random.default_rng(seed)
    cases = round(n * _SIGNIFICANT.patients / (_LOW_GRADE.patients + _SIGNIFICANT.patients))
    grades = [
        _patients(_LOW_GRADE, n - cases, rng).assign(cancer=0),
        _patients(_SIGNIFICANT, cases, rng).assign(cancer=1),
    ]
    return _labelled(pd.concat(grades).iloc[rng.permutation(n)].reset_index(drop=True))


def _patients(grade: _Grade, n: int, rng: np.random.Generator) -> pd.DataFrame:
    latent = rng.standard_normal((n, 3)) @ np.linalg.cholesky(_CORRELATION).T
    ranks = latent.argsort(axis=0).argsort(axis=0)
    scores = np.array([NormalDist().inv_cdf((rank + 0.5) / n) for rank in range(n)])
    negatives = n - round(n * grade.mri_positive / grade.patients)
    return pd.DataFrame(
        {
            "pcpt": _with_quartiles(scores[ranks[:, 0]], grade.pcpt),
            "mps2": _with_quartiles(scores[ranks[:, 1]], grade.mps2),
            "mri": (ranks[:, 2] >= negatives).astype(int),
        }
    )


def _with_quartiles(scores: Floats, quartiles: tuple[float, float, float]) -> Floats:
    """Map normal scores to probabilities whose logit is normal on each side of the median."""
    lower, median, upper = np.log(np.array(quartiles) / (1 - np.array(quartiles)))
    spread = np.where(scores < 0, median - lower, upper - median) / _QUARTILE
    return np.round(_RISKS["logistic"](median + spread * scores), 4)


def prostate_study(steps: int = 3) -> Study:
    """Define the synthetic prostate study: PCPT, MPS2 and MRI, or the last two."""
    if steps not in (2, 3):
        raise InputError(f"The prostate study has 2 or 3 steps, not {quoted(steps)}.")
    names = ("PCPT", "MPS2", "MRI")
    tests = [Step(name, [name.lower()], cost) for name, cost in zip(names, _COSTS, strict=True)]
    title = f"Prostate biopsy in {'two' if steps == 2 else 'three'} steps (synthetic cohort)"
    return Study("cancer", tests[-steps:], title=title)


def scenario(name: str, n: int, steps: int = 2, seed: int | None = 0) -> pd.DataFrame:
    """Simulate a cohort whose optimal protocols are known.

    The tests are a stationary Gaussian AR(1) series with unit variance and correlation 0.6.
    With s their sum scaled to a standard deviation of 1.5, the risk is sigmoid(s) in the
    "logistic" scenario and exp(−s²) in the "unimodal" one.

    Returns
    -------
    DataFrame
        Columns x1, x2, ..., the outcome y and the true risk.
    """
    if name not in _RISKS:
        raise InputError(f"There is no scenario {quoted(name)}. {suggest(name, _RISKS)}")
    if n < 1 or steps < 1:
        raise InputError(f"n and steps must be at least 1, not {n} and {steps}.")
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(steps), np.arange(steps)))
    covariance = _AUTOCORRELATION**lags
    tests = rng.standard_normal((n, steps)) @ np.linalg.cholesky(covariance).T
    risk = _RISKS[name](_SIGNAL * tests.sum(axis=1) / np.sqrt(covariance.sum()))
    frame = pd.DataFrame(tests, columns=[f"x{t + 1}" for t in range(steps)])
    return _labelled(frame.assign(y=(rng.random(n) < risk).astype(int), risk=risk))


def scenario_study(steps: int = 2) -> Study:
    """Define the study of `scenario`: steps x1, x2, ... that cost 50, 760, then 4,419 each."""
    costs = [_COSTS[min(t, len(_COSTS) - 1)] for t in range(steps)]
    tests = [Step(f"x{t + 1}", [f"x{t + 1}"], cost) for t, cost in enumerate(costs)]
    return Study("y", tests, title="Simulated scenario (synthetic cohort)")


def _labelled(frame: pd.DataFrame) -> pd.DataFrame:
    frame.attrs["synthetic"] = True
    return frame
