"""The paper's summaries of a plug-in rule: coefficient tables and the outlier check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import chdtri, logit

from bayesseq.baselines.algorithm import step_signs
from bayesseq.baselines.common import feature_names, history
from bayesseq.baselines.estimator import PlugIn
from bayesseq.baselines.smoothers import Linear
from bayesseq.cohort import Cohort
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.support.messages import counted, name_rows, quoted, suggest
from bayesseq.support.seeds import resolve_seed

__all__ = ["OutlierCheck", "coefficients", "outlier_check"]

type Transform = Literal["log", "logit"]

_TRANSFORMS = {"log": (np.log, "above 0"), "logit": (logit, "above 0 and below 1")}


def coefficients(
    rule: PlugIn, *, bootstrap: int = 100, ci_prob: float = 0.95, seed: int | None = 0
) -> pd.DataFrame:
    """The linear scores of a plug-in rule, as in the paper's Tables 7.1 and 7.3.

    Parameters
    ----------
    rule
        From `plug_in` with the linear estimator.
    bootstrap
        How many resamples of the patients to repeat the whole estimation on; 0 for none.

    Returns
    -------
    DataFrame
        By component ("eta" or "v"), step and term, in the columns' own units: the `estimate`, and
        the resamples' `mean`, `lower` and `upper`. When step 1 of several is one numeric column,
        component "cut_off" has its two thresholds; an empty region is the edge of the range.
    """
    _check_plug_in(rule)
    if rule.smoothed.estimator != "linear":
        raise InputError('Only estimator="linear" has coefficients; a local one has none.')
    if not isinstance(bootstrap, Integral) or bootstrap < 0:
        raise InputError(f"bootstrap must be a whole number, 0 or more, not {quoted(bootstrap)}.")
    quantiles = tails(ci_prob)
    terms = _terms(rule)
    index = pd.MultiIndex.from_tuples(list(terms), names=["component", "step", "term"])
    table = pd.DataFrame({"estimate": terms.values()}, index)
    if not bootstrap:
        return table
    rng = np.random.default_rng(resolve_seed(seed))
    parts = rule.smoothed.parts
    refits = (rule.refit(*(_resample(part, rng) for part in parts)) for _ in range(bootstrap))
    draws = np.array([list(_terms(refit).values()) for refit in refits])
    lower, upper = np.quantile(draws, quantiles, axis=0)
    return table.assign(mean=draws.mean(axis=0), lower=lower, upper=upper)


def _check_plug_in(rule: object) -> None:
    if not isinstance(rule, PlugIn):
        raise InputError(f"This needs a rule from plug_in, not {type(rule).__name__}.")


def _resample(cohort: Cohort, rng: np.random.Generator) -> Cohort:
    """A bootstrap sample that has both cases and controls."""
    while True:
        sample = cohort.take(rng.integers(len(cohort), size=len(cohort)))
        if np.ptp(sample.outcome.values):
            return sample


def _terms(rule: PlugIn) -> dict[tuple[str, str, str], float]:
    steps, columns = rule.study.steps, rule.cohort.columns
    smoothers = [smoother for smoother in rule.smoothed.smoothers if isinstance(smoother, Linear)]
    lines = {
        component: list(map(Linear.coefficients, smoothers, series))
        for component, series in {"eta": list(rule.scores.refer), "v": rule.scores.wait}.items()
    }
    terms = {}
    for component, by_step in lines.items():
        for step, line in enumerate(by_step):
            names = ["(intercept)", *feature_names(columns, history(rule.study, step))]
            for name, value in zip(names, line, strict=True):
                terms[component, steps[step].name, name] = float(value)
    if len(steps) > 1 and len(steps[0].columns) == 1 and columns[0].kind == "numeric":
        rule_out, refer = _cut_offs(lines["eta"][0], lines["v"][0], rule.cohort.values[:, 0])
        terms["cut_off", steps[0].name, "rule_out"] = rule_out
        terms["cut_off", steps[0].name, "refer"] = refer
    return terms


def _cut_offs(refer: Floats, wait: Floats, marker: Floats) -> tuple[float, float]:
    """Where ruling out ends and referring starts, going from low risk to high.

    `refer` and `wait` are the intercept and slope of each score in the marker.
    """
    low, high = marker.min(), marker.max()
    roots = [-line[0] / line[1] for line in (refer, wait, refer - wait) if line[1]]
    edges = np.sort(np.clip([low, high, *roots], low, high))[:: 1 if refer[1] >= 0 else -1]
    middles = (edges[:-1] + edges[1:]) / 2
    signs = step_signs(refer[0] + refer[1] * middles, wait[0] + wait[1] * middles)
    inside = edges[:-1] != edges[1:]
    ends, starts = edges[1:][inside & (signs < 0)], edges[:-1][inside & (signs > 0)]
    return float(ends[-1] if len(ends) else edges[0]), float(
        starts[0] if len(starts) else edges[-1]
    )


@dataclass(frozen=True, eq=False, repr=False)
class OutlierCheck:
    """The result of `outlier_check`.

    Attributes
    ----------
    distance : Series
        Each training patient's squared Mahalanobis distance.
    threshold : float
        The chi-squared quantile above which a patient is flagged.
    flagged : Index
        The labels of the flagged patients.
    refit : PlugIn
        The rule estimated without them.
    agreement : float
        The share of all the training patients to whom both rules give the same tests and decision.
    """

    distance: pd.Series
    threshold: float
    flagged: pd.Index
    refit: PlugIn
    agreement: float

    def __repr__(self) -> str:
        return (
            f"{len(self.flagged):,} of {counted(len(self.distance), 'patient')} flagged (squared "
            f"distance above {self.threshold:.2f}). Refitted without them, the rule gives "
            f"{self.agreement:.1%} of patients the same tests and decision."
        )


def outlier_check(
    rule: PlugIn,
    *,
    columns: Sequence[str] | None = None,
    transform: Mapping[str, Transform] | None = None,
    level: float = 0.99,
) -> OutlierCheck:
    """Flag outliers by Mahalanobis distance and refit without them, as in the paper's section 7.3.

    Parameters
    ----------
    columns
        The numeric columns to judge by; all of them by default.
    transform
        "log" or "logit" for columns that need one to be about Gaussian; it affects the distances
        alone. The logit gives the same distances as the paper's centred log-ratio.
    level
        The quantile of the chi-squared distribution above which to flag.
    """
    _check_plug_in(rule)
    if not 0 < level < 1:
        raise InputError(f"level must be above 0 and below 1, not {level!r}.")
    parts = rule.smoothed.parts
    values = np.concatenate([part.values for part in parts])
    labels = parts[0].labels.append([part.labels for part in parts[1:]])
    numeric = {c.name: values[:, j] for j, c in enumerate(rule.cohort.columns) if not c.levels}
    markers = _markers(numeric, labels, columns, transform or {})

    centred = markers - markers.mean(axis=0)
    centred /= np.where(np.ptp(markers, axis=0) > 0, centred.std(axis=0), np.inf)
    directions, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    directions = directions[:, sizes > 1e-8 * sizes[0]]
    distance = (len(markers) - 1) * np.sum(directions**2, axis=1)
    threshold = float(chdtri(max(directions.shape[1], 1), 1 - level))

    flagged = distance > threshold
    kept = list(map(Cohort.take, parts, np.split(~flagged, [len(parts[0])])))
    if any(len(np.unique(part.outcome.values)) < 2 for part in kept):
        raise InputError(
            "Without the flagged patients no cases or no controls remain; raise level."
        )
    refit = rule.refit(*kept)
    before, after = (version.follow(values)[0] for version in (rule, refit))
    agreement = float(np.mean((before.action == after.action) & (before.step == after.step)))
    distances = pd.Series(distance, labels, name="distance")
    return OutlierCheck(distances, threshold, labels[flagged], refit, agreement)


def _markers(
    numeric: Mapping[str, Floats],
    labels: pd.Index,
    columns: Sequence[str] | None,
    transform: Mapping[str, Transform],
) -> Floats:
    """The chosen columns, transformed."""
    names = list(numeric if columns is None else [columns] if isinstance(columns, str) else columns)
    if not names:
        raise InputError("The outlier check needs at least one numeric column.")
    for given, known in ((names, numeric), (transform, names)):
        for name in given:
            if name not in known:
                raise InputError(
                    f"{quoted(name)} is not a numeric column of the check. {suggest(name, known)}"
                )
    markers = {name: numeric[name] for name in names}
    for name, kind in transform.items():
        if kind not in _TRANSFORMS:
            raise InputError(f"There is no transform {quoted(kind)}. {suggest(kind, _TRANSFORMS)}")
        function, domain = _TRANSFORMS[kind]
        with np.errstate(all="ignore"):
            markers[name] = function(markers[name])
        if (outside := ~np.isfinite(markers[name])).any():
            raise InputError(
                f"The {kind} of column {quoted(name)} needs values {domain}, unlike "
                f"{name_rows(labels[outside])}. Correct them, or leave the column untransformed."
            )
    return np.column_stack(list(markers.values()))
