"""The paper's plug-in estimator of the optimal sequential rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesseq.baselines import algorithm
from bayesseq.baselines.algorithm import Problem, Scores, step_signs
from bayesseq.baselines.common import (
    Baseline,
    complete_cohort,
    features,
    history,
    problem_of,
    shares_of,
)
from bayesseq.baselines.smoothers import Estimator, Local, Smoother, fit_smoother
from bayesseq.cohort import Cohort, Study, TableSource
from bayesseq.evaluation.paths import TEST
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.seeds import resolve_seed

__all__ = ["PlugIn", "Smoothed", "plug_in", "smooth"]


@dataclass(frozen=True, eq=False, repr=False)
class Smoothed:
    """The part of the plug-in estimator that no limit affects: one smoother for each step.

    The smoothers are fitted to `cohort`. With `validation`, the multipliers solve the constraint
    equations on those patients. `bandwidth` is the caller's, or None if GCV chose.
    """

    study: Study
    cohort: Cohort
    validation: Cohort | None
    estimator: Estimator
    bandwidth: float | None
    smoothers: tuple[Smoother, ...]

    @cached_property
    def outcome(self) -> Floats:
        return self.cohort.outcome.values

    @cached_property
    def risk(self) -> Floats:
        """(step, patient): the fitted mu_t."""
        return np.array([smoother.fitted(self.outcome) for smoother in self.smoothers])

    @property
    def parts(self) -> tuple[Cohort, ...]:
        """The training patients: one part, or the two of a split sample."""
        if self.validation is None or self.validation is self.cohort:
            return (self.cohort,)
        return self.cohort, self.validation

    def features(self, step: int, values: Floats) -> Floats:
        """The features of encoded patients at `step`."""
        return features(self.cohort.columns, values, history(self.study, step))

    def rule(
        self, *, budget: float | None = None, max_reach: Mapping[str, float] | None = None
    ) -> "PlugIn":
        """The rule under a limit."""
        problem = problem_of(self.study, self.cohort.outcome.values, budget, max_reach)
        projections = [smoother.fitted for smoother in self.smoothers[:-1]]
        shares = shares_of(self.cohort)
        multipliers, value = algorithm.maximise_dual(self.risk, projections, shares, problem)
        if self.validation is not None:
            multipliers = self._calibrate(multipliers, problem, self.validation)
        scores = algorithm.backward_induction(multipliers, self.risk, projections, problem)
        limit = None if max_reach is None else dict(max_reach)
        return PlugIn(
            self.study, self.cohort, self, budget, limit, problem, multipliers, abs(value), scores
        )

    def _calibrate(self, start: Floats, problem: Problem, validation: Cohort) -> Floats:
        fitted = [smoother.fitted for smoother in self.smoothers[:-1]]
        held_out = [
            smoother.at(self.features(step, validation.values))
            for step, smoother in enumerate(self.smoothers)
        ]
        risk = np.array([project(self.outcome) for project in held_out])

        def signs_at(multipliers: Floats) -> Ints:
            values = algorithm.backward_induction(
                multipliers, self.risk, fitted, problem
            ).next_value
            slope, intercept = problem.referral_line(multipliers)
            wait = [*(held_out[step](value) for step, value in enumerate(values)), None]
            return np.array(list(map(step_signs, slope * risk + intercept, wait)))

        shares = shares_of(validation)
        return algorithm.solve_constraints(
            start, signs_at, validation.outcome.values == 1, shares, problem
        )

    def actions(self, rules: Sequence["PlugIn"], step: int, values: Floats) -> tuple[Ints, Floats]:
        """Several rules' (rule, patient) action codes at a step, and the patients' risks.

        The kernel weights, which take nearly all the time, are computed once for all the rules.
        """
        waits = step < len(self.smoothers) - 1
        targets = [self.outcome, *(rule.scores.next_value[step] for rule in rules if waits)]
        risk, *wait = (
            self.smoothers[step].predict(self.features(step, values), np.transpose(targets)).T
        )
        slope, intercept = np.transpose([r.problem.referral_line(r.multipliers) for r in rules])
        refer = np.outer(slope, risk) + intercept[:, None]
        # Least squares can leave [0, 1]. The rule uses such estimates as they are.
        return TEST + step_signs(refer, np.array(wait) if waits else None), np.clip(risk, 0, 1)


@dataclass(frozen=True, eq=False, repr=False)
class PlugIn(Baseline):
    """A plug-in rule; see `plug_in`.

    Attributes
    ----------
    multipliers : ndarray
        One for each limit, then the target's.
    apparent_optimum : float
        The dual's maximum on the training patients: the optimal FPR or, in a rule-in study, TPR.
        It flatters the rule.
    """

    smoothed: Smoothed
    budget: float | None
    max_reach: Mapping[str, float] | None
    problem: Problem
    multipliers: Floats
    apparent_optimum: float
    scores: Scores

    def act(self, step: int, values: Floats) -> tuple[Ints, Floats]:
        actions, risk = self.smoothed.actions([self], step, values)
        return actions[0], risk

    @property
    def risk_threshold(self) -> float:
        """The estimated risk above which the last step refers."""
        slope, intercept = self.problem.referral_line(self.multipliers)
        return float(-intercept / slope)

    def at(
        self, *, budget: float | None = None, max_reach: Mapping[str, float] | None = None
    ) -> "PlugIn":
        """The rule under another limit, reusing the smoothers."""
        return self.smoothed.rule(budget=budget, max_reach=max_reach)

    def refit(self, cohort: Cohort, validation: Cohort | None = None) -> "PlugIn":
        """The same estimator and limit on other patients."""
        made = self.smoothed
        validation = cohort if made.validation is made.cohort else validation
        smoothed = smooth(self.study, cohort, made.estimator, made.bandwidth, validation)
        return smoothed.rule(budget=self.budget, max_reach=self.max_reach)

    def gcv(self) -> pd.DataFrame:
        """Each mu_t's and v_t's GCV score, degrees of freedom and bandwidth; lower fits better."""
        smoothers = self.smoothed.smoothers
        targets = {"mu": [self.smoothed.outcome] * len(smoothers), "v": self.scores.next_value}
        rows = {
            (component, step.name): (
                smoother.gcv(values),
                smoother.degrees_of_freedom,
                smoother.bandwidth if isinstance(smoother, Local) else np.inf,
            )
            for component, series in targets.items()
            for step, smoother, values in zip(self.study.steps, smoothers, series, strict=False)
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["component", "step"])
        return pd.DataFrame(rows.values(), index, ["gcv", "degrees_of_freedom", "bandwidth"])

    def __repr__(self) -> str:
        steps = ", ".join(step.name for step in self.study.steps)
        return (
            f"<PlugIn ({self.smoothed.estimator}): {steps}; refers above a risk of "
            f"{self.risk_threshold:.3f} at the last step>"
        )


def plug_in(
    study: Study,
    cohort: TableSource | Cohort,
    *,
    budget: float | None = None,
    max_reach: Mapping[str, float] | None = None,
    estimator: Estimator = "linear",
    bandwidth: float | None = None,
    split: float | None = None,
    seed: int | None = 0,
) -> PlugIn:
    """Estimate the optimal sequential rule by the paper's Algorithm 1.

    The rule is a point estimate: it meets the target and the limit only on average, if at all.

    Parameters
    ----------
    study
        Its `max_fpr`, `prevalence` and `referral_cost` are honoured; imputation is refused.
    cohort
        A DataFrame or a path.
    budget, max_reach
        The mean cost a patient, or the largest share of patients for each named later step.
    estimator
        Least squares, or local least squares of degree 0 or 1 under a Gaussian kernel.
    bandwidth
        Of a local estimator, in standard deviations of each column. By default, each step's
        minimises the GCV score of mu_t, and serves v_t too.
    split
        Set this share of the patients aside, and choose the multipliers so that the constraints
        hold on them: the variant of the paper's section 5. With 0, nobody is set aside and the
        constraints hold on the training patients. By default the multipliers maximise the dual.
    seed
        Decides the split.
    """
    patients = complete_cohort(study, cohort)
    problem_of(
        study, patients.outcome.values, budget, max_reach
    )  # refuse a bad limit before smoothing
    estimation, validation = (patients, None) if split is None else _split(patients, split, seed)
    smoothed = smooth(study, estimation, estimator, bandwidth, validation)
    return smoothed.rule(budget=budget, max_reach=max_reach)


def smooth(
    study: Study,
    cohort: Cohort,
    estimator: Estimator,
    bandwidth: float | None = None,
    validation: Cohort | None = None,
) -> Smoothed:
    """Fit each step's smoother to a complete cohort."""
    outcome, shares = cohort.outcome.values, shares_of(cohort)
    known = (
        features(cohort.columns, cohort.values, history(study, t)) for t in range(len(study.steps))
    )
    smoothers = tuple(fit_smoother(estimator, x, outcome, shares, bandwidth) for x in known)
    return Smoothed(study, cohort, validation, estimator, bandwidth, smoothers)


def _split(cohort: Cohort, share: float, seed: int | None) -> tuple[Cohort, Cohort]:
    """Set aside the same share of the cases and of the controls."""
    if not 0 <= share < 1:
        raise InputError(f"split is a share of the patients, from 0 to below 1, not {share!r}.")
    if share == 0:
        return cohort, cohort
    rng = np.random.default_rng(resolve_seed(seed))
    aside = np.zeros(len(cohort), dtype=bool)
    for label, noun in enumerate(("controls", "cases")):
        members = np.flatnonzero(cohort.outcome.values == label)
        count = round(share * len(members))
        if not 0 < count < len(members):
            raise InputError(
                f"split={share:g} leaves one part with none of the {len(members)} {noun}. "
                "Choose a share nearer 0.5, or no split."
            )
        aside[rng.choice(members, count, replace=False)] = True
    return cohort.take(~aside), cohort.take(aside)
