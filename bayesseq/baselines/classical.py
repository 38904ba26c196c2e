"""The paper's comparators: non-sequential Neyman–Pearson rules and Wald's SPRT."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from bayesseq.baselines.algorithm import violations
from bayesseq.baselines.common import Baseline, complete_cohort, features, problem_of, shares_of
from bayesseq.baselines.smoothers import ESTIMATORS, Estimator, fit_smoother
from bayesseq.cohort import Cohort, Study, TableSource
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted, suggest

__all__ = ["SPRT", "NeymanPearson", "neyman_pearson", "sprt"]

# In patients' worth of log-likelihood: enough to keep a separable fit finite, and no more.
_RIDGE = 1e-3
_SMALLEST_NOMINAL = 1e-3


def _logistic(x: Floats, outcome: Floats, shares: Floats) -> Floats:
    """The intercept and slopes of a weighted logistic regression."""
    from sklearn.linear_model import LogisticRegression  # deferred: slow to import

    centre, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    design = np.column_stack([np.ones(len(x)), (x - centre) / scale])
    model = LogisticRegression(alpha=_RIDGE, fit_intercept=False, tol=1e-10, max_iter=10_000)
    beta = model.fit(design, outcome, sample_weight=shares * len(x)).coef_[0]
    return np.concatenate([[beta[0] - beta[1:] / scale @ centre], beta[1:] / scale])


def _line(coefficients: Floats, x: Floats) -> Floats:
    return coefficients[0] + x @ coefficients[1:]


@dataclass(frozen=True, eq=False, repr=False)
class NeymanPearson(Baseline):
    """Gives everyone every step of `study`, and refers those whose score is above `threshold`.

    The score is the log odds under the logistic estimator, and the risk under the others.
    """

    estimator: str
    score: Callable[[Floats], Floats]
    threshold: float

    def act(self, step: int, values: Floats) -> tuple[Ints, Floats]:
        if step < len(self.study.steps) - 1:
            return np.full(len(values), TEST), np.full(len(values), np.nan)
        score = self.score(features(self.cohort.columns, values, range(values.shape[1])))
        risk = expit(score) if self.estimator == "logistic" else np.clip(score, 0, 1)
        return np.where(score > self.threshold, REFER, RULE_OUT), risk

    def __repr__(self) -> str:
        steps = " + ".join(step.name for step in self.study.steps)
        return f"<NeymanPearson ({self.estimator}): {steps}>"


def neyman_pearson(
    study: Study,
    cohort: TableSource | Cohort,
    *,
    steps: Sequence[str] | None = None,
    estimator: Estimator | Literal["logistic"] = "logistic",
) -> NeymanPearson:
    """Score some tests together, and threshold at the study's target on the training patients.

    These are the non-sequential protocols of the paper's Table 2.2.

    Parameters
    ----------
    steps
        The names of the steps that every patient gets; all of them by default.
    estimator
        Logistic regression, or one of the estimators of `plug_in`.
    """
    if estimator != "logistic" and estimator not in ESTIMATORS:
        choices = suggest(str(estimator), ("logistic", *ESTIMATORS))
        raise InputError(f"There is no estimator {quoted(estimator)}. {choices}")
    patients = complete_cohort(study, cohort)
    if steps is not None:
        study, patients = _only(study, patients, [steps] if isinstance(steps, str) else steps)
    x = features(patients.columns, patients.values, range(len(patients.columns)))
    outcome, shares = patients.outcome.values, shares_of(patients)
    if estimator == "logistic":
        score = partial(_line, _logistic(x, outcome, shares))
    else:
        smoother = fit_smoother(estimator, x, outcome, shares)
        score = partial(smoother.predict, values=outcome)

    fitted = score(x)
    problem = problem_of(study, outcome)
    # The margin keeps tied patients on one side of the threshold, whatever the rounding.
    if problem.rule_in:
        edge = np.quantile(fitted[outcome == 0], 1 - problem.target - 1e-12, method="inverted_cdf")
        threshold = edge + 1e-9
    else:
        edge = -np.quantile(-fitted[outcome == 1], problem.target - 1e-12, method="inverted_cdf")
        threshold = edge - 1e-9
    return NeymanPearson(study, patients, estimator, score, float(threshold))


def _only(study: Study, cohort: Cohort, names: Sequence[str]) -> tuple[Study, Cohort]:
    """The study and its patients with some of the steps."""
    known = [step.name for step in study.steps]
    for name in names:
        if name not in known:
            raise InputError(f"steps: no step is named {quoted(name)}. {suggest(name, known)}")
    if not names:
        raise InputError("steps is empty; name at least one step.")
    kept = [t for t, name in enumerate(known) if name in names]
    positions = [j for t in kept for j in study.step_columns[t]]
    narrowed = study.model_copy(update={"steps": tuple(study.steps[t] for t in kept)})
    columns = tuple(cohort.columns[j] for j in positions)
    return narrowed, replace(
        cohort, study=narrowed, columns=columns, values=cohort.values[:, positions]
    )


@dataclass(frozen=True, eq=False, repr=False)
class SPRT(Baseline):
    """Wald's test: stops once the summed log likelihood ratio leaves (`lower`, `upper`).

    `log_ratios` holds the intercept and slopes of each step's own log likelihood ratio.
    """

    log_ratios: tuple[Floats, ...]
    nominal_tpr: float
    nominal_fpr: float

    @property
    def lower(self) -> float:
        return float(np.log((1 - self.nominal_tpr) / (1 - self.nominal_fpr)))

    @property
    def upper(self) -> float:
        return float(np.log(self.nominal_tpr / self.nominal_fpr))

    def evidence(self, step: int, values: Floats) -> Floats:
        """The log likelihood ratio of the steps up to `step`, taken to be independent."""
        parts = zip(self.log_ratios[: step + 1], self.study.step_columns, strict=False)
        columns = self.cohort.columns
        return np.sum([_line(line, features(columns, values, own)) for line, own in parts], axis=0)

    def signs(self, step: int, evidence: Floats) -> Ints:
        """1 to refer, 0 to test further, −1 to rule out; the last step takes the likelier side."""
        if step == len(self.log_ratios) - 1:
            return np.where(evidence > 0, 1, -1)
        return np.select([evidence >= self.upper, evidence <= self.lower], [1, -1], 0)

    def act(self, step: int, values: Floats) -> tuple[Ints, Floats]:
        evidence = self.evidence(step, values)
        prior = logit(problem_of(self.study, self.cohort.outcome.values).prevalence)
        return TEST + self.signs(step, evidence), expit(prior + evidence)

    def __repr__(self) -> str:
        return f"<SPRT: nominal TPR {self.nominal_tpr:.3f}, nominal FPR {self.nominal_fpr:.3f}>"


def sprt(
    study: Study,
    cohort: TableSource | Cohort,
    *,
    budget: float | None = None,
    max_reach: Mapping[str, float] | None = None,
    nominal_error: float | None = None,
) -> SPRT:
    """Wald's sequential probability ratio test, truncated at the last step.

    Each step's likelihood ratio comes from a logistic regression on that step's columns. Wald's
    bounds assume independent tests and no last step, so the rule can miss its target by far.

    Parameters
    ----------
    budget, max_reach
        As for `plug_in`.
    nominal_error
        The error rate that the study does not fix: the FPR of a rule-out study, 1 − TPR of a
        rule-in study. By default, the smallest from 0.001 up that keeps the training patients
        within the limit.
    """
    patients = complete_cohort(study, cohort)
    outcome, shares = patients.outcome.values, shares_of(patients)
    problem = problem_of(study, outcome, budget, max_reach)
    lines = []
    for own in study.step_columns:
        lines.append(_logistic(features(patients.columns, patients.values, own), outcome, shares))
        lines[-1][0] -= logit(problem.prevalence)

    def test(error: float) -> SPRT:
        tpr, fpr = (1 - error, problem.target) if problem.rule_in else (problem.target, error)
        return SPRT(study, patients, tuple(lines), tpr, fpr)

    # At this error rate the two bounds meet, and nobody gets a second test.
    largest = 1 - problem.target if problem.rule_in else problem.target
    if nominal_error is not None:
        if budget is not None or max_reach is not None:
            raise InputError("Give nominal_error or a limit, not both: the limit decides it.")
        if not 0 < nominal_error <= largest:
            raise InputError(f"nominal_error must be above 0 and at most {largest:g}.")
        return test(nominal_error)

    evidence = [test(largest).evidence(step, patients.values) for step in range(len(lines))]
    for error in np.append(
        expit(np.arange(logit(_SMALLEST_NOMINAL), logit(largest), 0.02)), largest
    ):
        candidate = test(float(error))
        signs = np.array([candidate.signs(step, part) for step, part in enumerate(evidence)])
        if np.all(violations(signs, outcome == 1, shares, problem)[:-1] <= 1e-12):
            return candidate
    raise InputError("The budget cannot pay for the SPRT's referrals. Raise the budget.")
