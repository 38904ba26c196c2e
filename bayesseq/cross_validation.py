"""Cross-validation of the whole procedure, from fitting the risks to choosing the protocol."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesseq.baselines import plug_in
from bayesseq.baselines.smoothers import ESTIMATORS
from bayesseq.cohort import Cohort, Study, TableSource
from bayesseq.cohort.design import Design
from bayesseq.evaluation import rates as observed
from bayesseq.evaluation.ascertainment import ascertained
from bayesseq.evaluation.folds import Fold, load_grouped, plan_folds
from bayesseq.evaluation.paths import ACTIONS, TEST
from bayesseq.posterior.fitting import sampled_fit
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.results import LOTTERY
from bayesseq.sequential.fit import Fit
from bayesseq.support.errors import ConvergenceWarning, InputError
from bayesseq.support.intervals import tails
from bayesseq.support.messages import counted, quoted, suggest
from bayesseq.support.parallel import map_tasks
from bayesseq.support.progress import progress_bar
from bayesseq.support.seeds import resolve_seed

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["CrossValidation", "cross_validate", "held_out", "summarise"]

METHODS = ("protocol", *ESTIMATORS)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Held-out performance; see `cross_validate`.

    Attributes
    ----------
    pooled : DataFrame
        By method: `tpr`, `fpr` and `expected_cost`, each with ``_lower`` and ``_upper`` limits,
        and the counts of `patients`, `cases` and `undecided` patients in one repeat.
    folds : DataFrame
        The same by method, repeat and fold, and whether that fold's sampler `converged`.
        A rate is NaN in a fold with nobody to measure it on.
    decisions : DataFrame
        What each fold's rule decided for each held-out patient, beside the `outcome`.
    seed : int
        Repeats the run.
    """

    pooled: pd.DataFrame
    folds: pd.DataFrame
    decisions: pd.DataFrame
    description: str
    ci_prob: float
    seed: int
    notes: tuple[str, ...]

    @property
    def converged(self) -> bool:
        """Whether the sampler converged in every fold."""
        return bool(self.folds["converged"].all())

    def __repr__(self) -> str:
        heading = f"{self.description}; {100 * self.ci_prob:g}% intervals."
        tables = [_readable(self.pooled)]
        if self.folds.index.levshape[1] == 1 and self.folds.index.levshape[2] <= 10:
            tables.append(_readable(self.folds.droplevel("repeat")))
        return "\n\n".join([heading, *tables, *self.notes])


def cross_validate(
    study: Study,
    cohort: TableSource | Cohort,
    *,
    budget: float | None = None,
    max_reach: Mapping[str, float] | None = None,
    folds: int | None = None,
    by: str | None = None,
    repeats: int = 1,
    methods: str | Sequence[str] = "protocol",
    ci_prob: float = 0.9,
    seed: int | None = None,
    workers: int = 1,
    client: "Client | None" = None,
    **options: Any,
) -> CrossValidation:
    """Fit and choose a protocol without each fold, and apply it to that fold's patients.

    A held-out patient who lacks a test that the rule orders, or has a category there that its
    training patients did not, stays undecided. Rates are then those of the decided patients, and
    the intervals widen to allow for any decision about the rest.

    Parameters
    ----------
    study, cohort
        As for `fit`.
    budget, max_reach
        As for ``Fit.protocol``.
    folds
        By default 5, each with the same share of cases; with `by`, one for each group. A study's
        clusters are held out whole: in 5 folds or, if they are under 10, one by one.
    by
        A column, such as the site, whose groups are held out whole.
    repeats
        How many times to draw the folds.
    methods
        "protocol", and any of the plug-in estimators "linear", "local0" and "local1". All get the
        same folds.
    ci_prob
        The probability of the intervals. They reflect the number of patients, whatever `repeats`.
    seed
        Decides the folds and the samplers' seeds.
    workers, client
        Run the folds in this many local processes, or on a Dask client, with the same results.
    **options
        Passed to ``Fit.protocol`` (such as `assurance`) or `fit` (such as `link` and `draws`).
    """
    if not isinstance(study, Study):
        raise InputError(
            "cross_validate needs a Study. A treatment rule's performance is already cross-fitted."
        )
    seed = resolve_seed(seed)
    patients, groups = load_grouped(study, cohort, by)
    # Refuse a bad limit or probability before any fit.
    study.limit(budget, max_reach)
    tails(ci_prob)
    plan = plan_folds(patients.outcome.values, groups, folds, repeats, seed)
    limit = {"budget": budget, "max_reach": max_reach}
    procedure = _procedure(
        study, limit, [methods] if isinstance(methods, str) else methods, options
    )

    if not patients.design.plain:
        patients = ascertained(patients, patients.imputation(seed, 0))
    run = partial(_run_fold, study, patients, procedure)
    tables = []
    with progress_bar("Cross-validating", len(plan)) as report:
        for table in map_tasks(run, plan, workers=workers, client=client):
            tables.append(table)
            report(len(tables))
    decisions = pd.concat(tables)
    by_fold = decisions.groupby(["method", "repeat", "fold"], sort=False)
    per_fold = by_fold.apply(summarise, study, ci_prob, 1, patients.design).assign(
        converged=by_fold["converged"].all()
    )
    pooled = decisions.groupby("method", sort=False).apply(
        summarise, study, ci_prob, repeats, patients.design
    )
    counts = {"patients": int, "cases": int}
    description = (
        f"Held-out performance of {counted(len(patients), 'patient')} in {len(plan) // repeats} "
        + (f"folds by {by or study.cluster}" if groups else "stratified folds")
        + (f", repeated {repeats} times" if repeats > 1 else "")
    )
    return CrossValidation(
        pooled.astype(counts),
        per_fold.astype(counts).sort_index(),
        decisions.drop(columns=["converged", "position"]),
        description,
        ci_prob,
        seed,
        (*_caveats(per_fold, len(plan)), *patients.notes),
    )


# Takes the training patients and a seed; gives each method's rule, and whether its fit converged.
type _Procedure = Callable[[Cohort, int], dict[str, tuple[Any, bool]]]


def _procedure(
    study: Study, limit: Mapping[str, Any], methods: Sequence[str], options: Mapping[str, Any]
) -> _Procedure:
    for method in methods or [""]:
        if method not in METHODS:
            raise InputError(f"methods: there is no {quoted(method)}. {suggest(method, METHODS)}")
    if "protocol" not in methods:
        if options:
            raise InputError(
                f'{quoted(next(iter(options)))} applies only to the method "protocol".'
            )
        return partial(_estimate, study, limit, methods, {}, {})
    of_fit, of_protocol = _keywords(sampled_fit), _keywords(Fit.protocol)
    if options.get("model") is not None:
        raise InputError(
            "A model holds every patient, so folds cannot use it. Pass link or priors."
        )
    for name in options:
        if name not in of_fit + of_protocol:
            known = {*of_fit, *of_protocol, *_keywords(cross_validate)}
            raise InputError(f"There is no option {quoted(name)}. {suggest(name, sorted(known))}")
    fitting = {"progress": False} | {name: options[name] for name in of_fit if name in options}
    choosing = {name: value for name, value in options.items() if name not in of_fit}
    return partial(_estimate, study, limit, methods, fitting, choosing)


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.default is not each.empty]


def _estimate(
    study: Study,
    limit: Mapping[str, Any],
    methods: Sequence[str],
    fitting: Mapping[str, Any],
    choosing: Mapping[str, Any],
    training: Cohort,
    seed: int,
) -> dict[str, tuple[Any, bool]]:
    # The plug-ins come first, so that one that refuses the cohort does so before any sampling.
    rules: dict[str, tuple[Any, bool]] = {
        name: (plug_in(study, training, estimator=name, **limit), True)
        for name in ESTIMATORS
        if name in methods
    }
    if "protocol" in methods:
        fit = sampled_fit(Fit, study, training, seed=seed, **fitting)
        rules["protocol"] = fit.protocol(**limit, **choosing), fit.convergence.converged
    return {name: rules[name] for name in methods}


def _run_fold(study: Study, cohort: Cohort, procedure: _Procedure, fold: Fold) -> pd.DataFrame:
    training, testing = cohort.take(~fold.held_out), cohort.take(fold.held_out)
    try:
        rules = procedure(training, fold.seed)
    except InputError as error:
        raise InputError(f"Training without fold {quoted(fold.name)}: {error}") from error
    return pd.concat(
        held_out(rule, training, testing, fold.seed).assign(
            method=method,
            repeat=fold.repeat,
            fold=fold.name,
            converged=converged,
            position=np.flatnonzero(fold.held_out),
        )
        for method, (rule, converged) in rules.items()
    )


def held_out(rule: Any, training: Cohort, testing: Cohort, seed: int = 0) -> pd.DataFrame:
    """A rule's decisions for the `testing` patients, beside their `outcome`.

    A category that no `training` patient had counts as a missing result: in use, ``decide`` would
    refuse it. `seed` draws the numbers of a protocol that tests by lottery.
    """
    table = pd.DataFrame(testing.values, columns=[column.name for column in testing.columns])
    for column, seen in zip(testing.columns, training.values.T, strict=True):
        if column.levels:
            known = {code: column.levels[int(code)] for code in np.unique(seen[~np.isnan(seen)])}
            table[column.name] = table[column.name].map(known)
    if isinstance(rule, Protocol) and rule.uses_lottery:
        table[LOTTERY.name] = np.random.default_rng(seed).random(len(table))
    decisions = rule.decide(table).assign(outcome=testing.outcome.values)
    return decisions.set_axis(testing.labels.to_flat_index().rename("patient"))


def summarise(
    decisions: pd.DataFrame,
    study: Study,
    ci_prob: float = 0.9,
    repeats: int = 1,
    design: Design | None = None,
) -> pd.Series:
    """TPR, FPR and cost with intervals, from `held_out` rows: `repeats` for each patient.

    With the cohort's `design`, the rows need their `position` in it.
    """
    outcome, (tail, _) = decisions["outcome"].to_numpy(dtype=float), tails(ci_prob)
    action = pd.Index(ACTIONS).get_indexer(pd.Index(decisions["action"]))
    step = pd.Index([each.name for each in study.steps]).get_indexer(pd.Index(decisions["step"]))
    design = design.take(decisions["position"]) if design else Design.of(~np.isnan(outcome))
    sampled = observed.counts_of(outcome, action).sum(axis=1) / repeats
    weights = observed.weights_of(outcome, study.prevalence, sampled)
    estimates, _ = observed.design_rates(outcome, action, design, tail, None, sampled, repeats)
    estimates["expected_cost"] = observed.cost(study, action, step, weights, design, tail, repeats)
    row = {
        name + suffix: value
        for name in ("tpr", "fpr", "expected_cost")
        for suffix, value in zip(("", "_lower", "_upper"), estimates[name][:3], strict=True)
    }
    totals = {
        "patients": len(outcome),
        "cases": np.nansum(outcome),
        "undecided": np.sum(action == TEST),
    }
    return pd.Series(row | {name: count / repeats for name, count in totals.items()}, dtype=float)


def _caveats(per_fold: pd.DataFrame, fits: int) -> list[str]:
    """What a reader must know; poor convergence is also raised as a warning."""
    caveats = []
    if poor := int((~per_fold["converged"]).sum()):
        caveats.append(
            f"NOT CONVERGED in {poor} of {fits} folds. Do not rely on these results; "
            "run again with more draws or a simpler model."
        )
        warnings.warn(caveats[-1], ConvergenceWarning, stacklevel=3)
    if per_fold["undecided"].any():
        caveats.append(
            "Undecided patients lacked a test that the rule ordered, or had a category unseen in "
            "training. TPR and FPR leave them out and may be biased, and the cost counts their "
            "tests up to that one; the intervals allow for any decision about them."
        )
    return caveats


def _readable(table: pd.DataFrame) -> str:
    def interval(name: str, form: str) -> list[str]:
        triples = table[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()
        texts = (f"{mid:{form}} ({low:{form}}–{high:{form}})" for mid, low, high in triples)
        return [text.replace("nan (nan–nan)", "–").replace("nan", "–") for text in texts]

    digits = ",.0f" if table["expected_cost"].max() >= 100 else ".2f"
    shown = {
        "TPR": interval("tpr", ".2f"),
        "FPR": interval("fpr", ".2f"),
        "cost": interval("expected_cost", digits),
        "patients": table["patients"],
        "cases": table["cases"],
    }
    if table["undecided"].any():
        shown["undecided"] = table["undecided"].map("{:g}".format)
    return pd.DataFrame(shown, table.index).to_string()
