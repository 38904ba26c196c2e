"""What a trial's outcomes show without the posterior: subgroups, calibration, ratios, balance."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesseq.cohort import Column, TrialCohort
from bayesseq.cohort.columns import shown
from bayesseq.evaluation.treatment import t_interval
from bayesseq.features.basis import Basis
from bayesseq.features.steps import roundest
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.disclosure import FEWEST_SHOWN
from bayesseq.support.formats import exactly
from bayesseq.treatment.cross_fitting import CrossFit
from bayesseq.treatment.effects import Effects

__all__ = ["observed_tables"]

_COVARIATES, _LEVELS, _BANDS = 6, 6, 5
_BOUNDS = ("", "_lower", "_upper")
_CENTILES = (5, 25, 50, 75, 95)


def observed_tables(
    effects: Effects, splits: Sequence[CrossFit], rule: TreatmentRule, tail: float
) -> dict[str, pd.DataFrame]:
    """The tables of `TrialFit.observed`. A group with too few on any arm is left out."""
    data, scores = effects.cohort, np.mean([refits.scores for refits in splits], axis=0)
    importance = effects.importance(effects.on_covariates.mean(axis=0))
    ranked = dict.fromkeys([*rule.boundary.used, *np.argsort(-importance).tolist()])
    columns = [shown(data.trial, column) for column in data.columns]
    groups = {("Everyone", ""): np.ones(len(data), dtype=bool)} | {
        (columns[at].name, name): members
        for at in list(ranked)[:_COVARIATES]
        for name, members in _large_enough(data, dict(_groups(columns[at], data.values[:, at])))
    }
    tables = {
        "subgroups": _subgroups(data, scores, groups, tail),
        "calibration": _calibration(data, splits[0], tail),
    }
    if data.outcome.binary:
        tables["risk_ratios"] = _risk_ratios(data, scores, tail)
    if data.trial.propensity == "estimate":
        propensity = effects.regression.propensity
        tables["balance"] = _balance(data, effects.values, propensity)
        tables["overlap"] = _overlap(data, propensity)
    return tables


def _groups(column: Column, values: Floats) -> Iterator[tuple[str, Bools]]:
    """The commonest levels, or thirds at round numbers. Those with a blank are in none."""
    seen = np.sort(values[~np.isnan(values)])
    if column.levels:
        commonest = np.argsort(-np.bincount(seen.astype(int)), kind="stable")[:_LEVELS]
        yield from ((column.levels[code], values == code) for code in sorted(commonest))
        return
    windows = np.quantile(seen, [[0.3, 0.37], [0.63, 0.7]], method="lower")
    cuts = {roundest(low, seen[seen > high][0]) for low, high in windows if high < seen[-1]}
    for low, high in pairwise([-np.inf, *sorted(cuts), np.inf]) if cuts else ():
        ends = [f"above {exactly(low)}"] * (low > -np.inf)
        ends += [f"up to {exactly(high)}"] * (high < np.inf)
        yield ", ".join(ends), (low < values) & (values <= high)


def _large_enough(data: TrialCohort, groups: Mapping[str, Bools]) -> list[tuple[str, Bools]]:
    """The groups that are large enough, and that leave no handful to be worked out from them."""
    kept = {name: members for name, members in groups.items() if _large(data, members)}
    if kept and 0 < len(data) - sum(map(np.sum, kept.values())) < FEWEST_SHOWN:
        del kept[min(kept, key=lambda name: int(kept[name].sum()))]
    return list(kept.items())


def _large(data: TrialCohort, members: Bools) -> bool:
    sizes = np.bincount(data.arm[members & data.design.known], minlength=len(data.arm_labels))
    return bool(sizes.min() >= FEWEST_SHOWN)


def _effect(data: TrialCohort, effect: Floats, members: Bools, tail: float) -> dict[str, float]:
    """A group's size and mean effect."""
    bounds = t_interval(effect[members], data.design.take(members), tail)
    bounds = bounds.clip(-1, 1) if data.outcome.binary else bounds
    return {"patients": int(members.sum()), **_named("effect", bounds)}


def _named(name: str, bounds: Floats) -> dict[str, float]:
    return {name + end: float(bound) for end, bound in zip(_BOUNDS, bounds, strict=True)}


def _table(rows: Mapping[tuple[object, ...], dict[str, float]], *names: str) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(list(rows), names=names)
    return pd.DataFrame(list(rows.values()), index)


def _subgroups(
    data: TrialCohort, scores: Floats, groups: Mapping[tuple[str, str], Bools], tail: float
) -> pd.DataFrame:
    rows: dict[tuple[object, ...], dict[str, float]] = {
        (arm, *name): _effect(data, own - scores[0], members, tail)
        for arm, own in zip(data.arm_labels[1:], scores[1:], strict=True)
        for name, members in groups.items()
    }
    return _table(rows, "arm", "covariate", "group")


def _calibration(data: TrialCohort, refits: CrossFit, tail: float) -> pd.DataFrame:
    """Patients are ranked within their fold: a fold's own outcomes set the others' level."""
    rows: dict[tuple[object, ...], dict[str, float]] = {}
    for arm, predicted in enumerate(refits.predicted, 1):
        ranks = pd.Series(predicted).groupby(refits.folds).rank(pct=True).to_numpy()
        for band in range(1, _BANDS + 1):
            members = np.ceil(ranks * _BANDS - 1e-9) == band
            if _large(data, members):
                row = _effect(data, refits.scores[arm] - refits.scores[0], members, tail)
                mean = float(np.average(predicted[members], weights=data.weights[members]))
                rows[data.arm_labels[arm], band] = {"predicted": mean, **row}
    return _table(rows, "arm", "fifth")


def _risk_ratios(data: TrialCohort, scores: Floats, tail: float) -> pd.DataFrame:
    """Each arm's risk over the first's, by the delta method on its logarithm."""
    risks, rows = np.average(scores, axis=1, weights=data.weights), {}
    events = np.bincount(data.arm, data.outcome.values == 1)
    for arm in range(1, len(scores)):
        if min(risks[[0, arm]].min(), events[[0, arm]].min()) > 0:
            influence = scores[arm] / risks[arm] - scores[0] / risks[0]
            ratio = risks[arm] / risks[0] * np.exp(t_interval(influence, data.design, tail))
            rows[data.arm_labels[arm]] = _named("risk_ratio", ratio)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="arm"))


def _balance(data: TrialCohort, values: Floats, propensity: Floats) -> pd.DataFrame:
    """The widest gap between arms' means, in standard deviations, before and after weighting."""
    basis = Basis.fit(data.columns, values, smooth=False)
    x = basis.features(values)
    x /= np.where(x.std(axis=0) > 0, x.std(axis=0), 1.0)
    given = data.weights * (data.arm == np.arange(propensity.shape[1])[:, None])
    gaps = {
        name: np.ptp(weights @ x / weights.sum(axis=1, keepdims=True), axis=0)
        for name, weights in (("before", given), ("after", given / propensity.T))
    }
    table = pd.DataFrame(gaps, pd.Index(basis.names(), name="column"))
    return table.sort_values("before", ascending=False)


def _overlap(data: TrialCohort, propensity: Floats) -> pd.DataFrame:
    """Centiles of the chance of each arm but the first, among the patients who had each."""
    rows: dict[tuple[object, ...], dict[str, float]] = {
        (arm, had): {
            f"{centile}%": round(float(np.percentile(own[data.arm == code], centile)), 2)
            for centile in _CENTILES
        }
        for arm, own in zip(data.arm_labels[1:], propensity.T[1:], strict=True)
        for code, had in enumerate(data.arm_labels)
    }
    return _table(rows, "chance_of", "had")
