"""The observed performance of a frozen protocol in other patients."""

from collections.abc import Iterator
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesseq.cohort import (
    Coding,
    Column,
    Outcome,
    Study,
    read_outcome,
)
from bayesseq.cohort.columns import infer_column
from bayesseq.cohort.design import Design, read_design
from bayesseq.cohort.outcomes import infer_coding
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.cohort.sample import origin_notes
from bayesseq.evaluation import rates as observed
from bayesseq.evaluation.ascertainment import design_notes, with_chances
from bayesseq.evaluation.groups import ALL, By, group_index, groups_of
from bayesseq.evaluation.observed import MEASURES, Evaluation
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, Applied, Paths
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.formats import chance
from bayesseq.support.intervals import tails
from bayesseq.support.messages import counted, quoted
from bayesseq.support.notes import Note

__all__ = [
    "evaluate",
]

_SMALLER_IS_BETTER = ("fpr", "expected_cost", "fpr_difference", "cost_difference")
_IMPUTATIONS, _MANY = 20, 5000
_IMPUTED = ("tpr", "fpr", "expected_cost")


class _Followed(NamedTuple):
    """The patients' outcomes and paths, and how they stand for the population."""

    study: Study
    outcome: Floats
    paths: Paths
    prevalence: float | None
    sampled: Floats  # the controls and the cases, as counted
    design: Design
    left_out: Bools  # of the rates, for want of an outcome


def evaluate(
    applied: Applied,
    coding: Coding | None,
    table: pd.DataFrame,
    by: By,
    ci_prob: float,
    prevalence: float | Literal["observed"] | None,
    against: Applied | None,
) -> Evaluation:
    """Count a protocol's errors in patients whose outcomes are known."""
    study, paths = applied.study, applied.paths
    tail, _ = tails(ci_prob)
    assumed = _assumed_prevalence(study, prevalence)
    read = read_outcome(table, study.outcome, coding or infer_coding(table, study))
    if np.isnan(outcome := read.values).all():
        raise InputError(
            f"The outcome {quoted(study.outcome)} is missing in every row, so there is nothing to "
            "evaluate against. For the actions alone, use decide."
        )
    # Unless the study says that the columns explain them, unknown outcomes are left out.
    if not read.known.all() and (study.time or study.missing == "impute"):
        design = _with_chances(study, table, read, read_design(study, table, read.known))
        left_out = design.unseen
    else:
        design, left_out = read_design(study, table, np.ones(len(table), dtype=bool)), ~read.known
    sampled = observed.counts_of(outcome, paths.action, design.counted).sum(axis=1)
    sample = _Followed(study, outcome, paths, assumed, sampled, design, left_out)
    groups = groups_of(study, table, by)
    rows = [_measures(sample, members, tail) for members in groups.values()]
    if (paths.action == TEST).any():
        rng, count = np.random.default_rng(0), _IMPUTATIONS if len(table) < _MANY else 4
        copies = [sample._replace(paths=applied.complete(outcome, rng)) for _ in range(count)]
        for row, members in zip(rows, groups.values(), strict=True):
            row |= _imputed([_measures(copy, members, tail) for copy in copies], tail)
    result, differences = pd.DataFrame(rows, group_index(list(groups), by)), None
    if against:
        paired = [_differences(sample, against, members, tail) for members in groups.values()]
        differences = pd.DataFrame(paired, result.index)
    flows = {name: _flow(sample, members) for name, members in groups.items()}
    return Evaluation(
        result,
        pd.concat(flows, names=[result.index.name]),
        applied.decisions.assign(outcome=outcome),
        assumed,
        ci_prob,
        (
            *_notes(sample, result, flows[ALL], against),
            *design_notes(study, design),
            *_absent_notes(study, table),
            *origin_notes(table),
        ),
        differences,
        study.currency,
    )


def _assumed_prevalence(study: Study, given: object) -> float | None:
    if given is None:
        return study.prevalence
    if isinstance(given, str) and given == "observed":
        return None
    if not isinstance(given, Real) or not 0 < float(given) < 1:
        raise InputError(
            f'prevalence must be above 0 and below 1, or "observed", not {quoted(given)}.'
        )
    return float(given)


def _with_chances(study: Study, table: pd.DataFrame, outcome: Outcome, design: Design) -> Design:
    """Estimate the chances of a known outcome from the recorded columns, and which are blank."""
    outcome.check_known()
    columns, values = [], []
    for name in study.columns:
        if (cells := column_if_present(table, name)) is None or cells.isna().all():
            continue
        column, own = infer_column(cells, name, study)
        columns += [column, Column(name=f"{name} is blank", kind="numeric")]
        values += [np.where(np.isnan(own), np.nanmin(own), own), 1.0 * np.isnan(own)]
    return with_chances(design, outcome, columns, np.column_stack(values))


def _absent_notes(study: Study, table: pd.DataFrame) -> Iterator[Note]:
    for name, taken in ((study.cluster, "independent"), (study.weight, "of equal weight")):
        if name and column_if_present(table, name) is None:
            yield Note("design", f"The table has no column {name}, so its rows count as {taken}.")


def _measures(sample: _Followed, members: Ints, tail: float) -> dict[str, float]:
    study, prevalence, sampled = sample.study, sample.prevalence, sample.sampled
    outcome, action = sample.outcome[members], sample.paths.action[members]
    counts = observed.counts_of(outcome, action)
    design, unverified = (
        sample.design.take(members),
        np.bincount(action[sample.left_out[members]], minlength=3),
    )
    estimates, worth = observed.design_rates(outcome, action, design, tail, prevalence, sampled)
    estimates["expected_cost"] = observed.cost(
        study, action, sample.paths.step[members], _cost_weights(sample)[members], design, tail
    )
    row: dict[str, float] = {
        "patients": len(members),
        "cases": int(counts[1].sum()),
        "unresolved": int(np.sum(action == TEST)),
        "no_outcome": int(np.isnan(outcome).sum()),
    }
    for name in MEASURES:
        row |= _columns(name, estimates[name])
    least, most = observed.prob_on_target(worth, unverified, study.target)
    return row | {
        "caught": int(counts[1, REFER]),
        "missed": int(counts[1, RULE_OUT]),
        "false_alarms": int(counts[0, REFER]),
        "cleared": int(counts[0, RULE_OUT]),
        "prob_on_target": least,
        "prob_on_target_best": most,
    }


def _columns(name: str, estimate: observed.Estimate) -> dict[str, float]:
    value, lower, upper, worst, best = estimate
    worst, best = (best, worst) if name in _SMALLER_IS_BETTER else (worst, best)
    ends = {"": value, "_lower": lower, "_upper": upper, "_worst": worst, "_best": best}
    return {name + suffix: number for suffix, number in ends.items()}


def _cost_weights(sample: _Followed) -> Floats:
    weights = observed.weights_of(sample.outcome, sample.prevalence, sample.sampled)
    return weights * sample.design.inverse if sample.prevalence else weights


def _imputed(rows: list[dict[str, float]], tail: float) -> dict[str, float]:
    """Rubin's rules, on each side of the interval. NaN if some results could not be imputed."""
    table, found = pd.DataFrame(rows), dict[str, float]()
    for name in _IMPUTED:
        mean = np.nan if table["unresolved"].any() else table[name].mean()
        sides = table[[f"{name}_lower", f"{name}_upper"]].mean().to_numpy() - mean
        between = table[name].var() * (1 + 1 / len(rows)) * stdtrit(len(rows) - 1, tail) ** 2
        ends = mean + np.array([-1, 1]) * np.sqrt(sides**2 + between)
        lower, upper = ends.clip(0, np.inf if name == "expected_cost" else 1)
        found |= {
            f"{name}_imputed": mean,
            f"{name}_imputed_lower": lower,
            f"{name}_imputed_upper": upper,
        }
    return found


def _differences(sample: _Followed, other: Applied, members: Ints, tail: float) -> dict[str, float]:
    """Means of each patient's own difference, at its least and most where they are unresolved."""
    both = [(sample.study, sample.paths), (other.study, other.paths)]
    referred = [(1.0 * (p.action == REFER), 1.0 * (p.action != RULE_OUT)) for _, p in both]
    costs = [observed.cost_bounds(study, *paths) for study, paths in both]
    ours, theirs = ((s.costs[0], s.costs.sum() + s.referral_cost) for s, _ in both)
    inverse, row = sample.design.inverse, dict[str, float]()
    for name, ((low, high), (least, most)), ends, weights in (
        ("tpr_difference", referred, (-1, 1), inverse * (sample.outcome == 1)),
        ("fpr_difference", referred, (-1, 1), inverse * (sample.outcome == 0)),
        (
            "cost_difference",
            costs,
            (ours[0] - theirs[1], ours[1] - theirs[0]),
            _cost_weights(sample),
        ),
    ):
        bounds, design = (
            ((low - most)[members], (high - least)[members]),
            sample.design.take(members),
        )
        row |= _columns(name, observed.mean_between(*bounds, ends, weights[members], design, tail))
    return row


def _flow(sample: _Followed, members: Ints) -> pd.DataFrame:
    names = pd.Index([step.name for step in sample.study.steps], name="step")
    action = sample.paths.action[members]
    last = sample.paths.step[members] + (action == TEST)
    ends = {"unresolved": TEST, "ruled_out": RULE_OUT, "referred": REFER}
    counts = {k: np.bincount(last[action == end], minlength=len(names)) for k, end in ends.items()}
    ordered = np.bincount(last, minlength=len(names))[::-1].cumsum()[::-1]
    return pd.DataFrame({"ordered": ordered, **counts}, names)


def _notes(
    sample: _Followed, table: pd.DataFrame, flow: pd.DataFrame, other: Applied | None
) -> Iterator[Note]:
    study, overall = sample.study, table.iloc[0]
    if not np.isnan(overall["prob_on_target"]):
        target = (
            f"sensitivity is at least {100 * (study.min_tpr or 0):g}%"
            if study.target.rules_out
            else f"the false-positive rate is at most {100 * study.target.allowance:g}%"
        )
        worst, best = chance(overall["prob_on_target"]), chance(overall["prob_on_target_best"])
        odds = worst if worst == best else f"{worst} at worst and {best} at best"
        yield Note("target", f"The probability that {target} is {odds}.")
    if overall["unresolved"]:
        lacking = ", ".join(f"{step} {n:,}" for step, n in flow["unresolved"].items() if n)
        yield Note(
            "unresolved",
            f"Unresolved: {counted(int(overall['unresolved']), 'patient')} lacked a result that "
            f"the protocol asks for, or had an implausible one ({lacking}). A range runs over "
            f"whatever might become of them, "
            "and its interval allows for that.",
        )
        if overall[["tpr", "fpr"]].notna().all():
            yield Note(
                "unresolved",
                "Among resolved patients alone, who may be the easier ones, sensitivity is "
                f"{overall['tpr']:.1%} and the false-positive rate {overall['fpr']:.1%}.",
            )
        if overall[["tpr_imputed", "fpr_imputed"]].notna().all():
            tpr, fpr = (
                "{:.1%} ({:.1%} to {:.1%})".format(*overall.filter(like=f"{name}_imputed"))
                for name in ("tpr", "fpr")
            )
            yield Note(
                "unresolved",
                f"With the lacking results imputed, sensitivity is {tpr} and the false-positive "
                f"rate "
                f"{fpr}. That assumes that they would be like those of otherwise similar patients.",
            )
    if other and (undecided := int(np.sum(other.paths.action == TEST))):
        yield Note(
            "unresolved", f"The other protocol left {counted(undecided, 'patient')} unresolved."
        )
    if sample.left_out.any():
        yield Note("unverified", _unverified_note(sample))
    yield Note("prevalence", _prevalence_note(sample))


def _prevalence_note(sample: _Followed) -> str:
    if sample.prevalence is None:
        return (
            "Costs and predictive values take the sample as it is, with a prevalence of "
            f"{sample.sampled[1] / sample.sampled.sum():.1%}. For a "
            f"case-control sample, give "
            "prevalence=."
        )
    if sample.sampled.all():
        return (
            "Costs and predictive values are weighted to a prevalence of "
            f"{100 * sample.prevalence:g}%; the sample's own is "
            f"{sample.sampled[1] / sample.sampled.sum():.1%}. To use that, give "
            'prevalence="observed".'
        )
    return (
        "Costs and predictive values cannot be weighted to the stated prevalence without both "
        'cases and controls. For this sample\'s own, give prevalence="observed".'
    )


def _unverified_note(sample: _Followed) -> str:
    """Outcomes are often missing because the patient was not referred, which hides missed cases."""
    action, unknown = sample.paths.action, sample.left_out
    note = f"Left out of the rates: {counted(int(unknown.sum()), 'patient')} with no outcome."
    if not (hidden := int(np.sum(unknown & (action != REFER)))) or not sample.sampled[1]:
        return note
    caught = sample.design.counted @ ((sample.outcome == 1) & (action == REFER))
    cases = sample.sampled[1] + sample.design.sampling @ (unknown & (action != REFER))
    return (
        f"{note} The protocol did not refer {hidden:,} of them; were those all cases, sensitivity "
        f"could be as low as {caught / cases:.1%}."
    )
