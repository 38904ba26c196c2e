"""Outcome-weighted learning as Zhao, Zeng, Rush and Kosorok (2012) describe it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesseq.baselines.common import check_plain
from bayesseq.cohort import TableSource, Trial, TrialCohort, load_trial, read_table
from bayesseq.evaluation.doubly_robust import check_arms
from bayesseq.evaluation.propensities import propensities
from bayesseq.evaluation.resampling import Resampling
from bayesseq.evaluation.treatment import try_out
from bayesseq.features.basis import Basis
from bayesseq.owl import Solution, check_gaps, solve_kernel, solve_linear
from bayesseq.rules.stages.boundary import Boundary, Kernel, check_kernel, gaussian_kernel
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.seeds import resolve_seed
from bayesseq.support.size_limits import check_limit

__all__ = ["OwlRule", "owl"]

MAX_GAUSSIAN_PATIENTS = 5000
_PENALTIES = np.logspace(0, -5, 11)
_BANDWIDTHS = (2.0, 1.0, 0.5, 0.25)  # times the square root of the number of inputs
_FOLDS = 5


@dataclass(frozen=True, eq=False, repr=False)
class OwlRule:
    """The paper's rule. A Gaussian one holds its support vectors, so it is never saved.

    Attributes
    ----------
    penalty, bandwidth : float
        As chosen; the bandwidth is in standard deviations, and 1 for the linear kernel.
    cross_validation : DataFrame
        The held-out `value` of every `bandwidth` and `penalty` tried.
    """

    data: TrialCohort
    kernel: Kernel
    boundary: Boundary
    penalty: float
    bandwidth: float
    cross_validation: pd.DataFrame

    def decide(self, patients: TableSource) -> pd.DataFrame:
        """Each patient's `arm`, and the `score` whose sign gave it."""
        table = read_table(patients, self.data.trial.covariates)
        score = self.boundary.score(self.boundary.read(table))
        arm = np.array(self.data.arm_values)[(score > 0) * 1]
        return pd.DataFrame({"arm": arm, "score": score}, index=table.index)

    def value(self, patients: TableSource) -> float:
        """The paper's estimate: the inverse-weighted mean outcome of those who followed it."""
        trained = self.data
        used = [trained.trial.columns[position] for position in self.boundary.used]
        data, propensity, treat, _ = try_out(
            self.boundary.treats,
            used,
            trained.trial,
            trained.arm_labels,
            trained.outcome.coding,
            patients,
        )
        check_plain(data)
        return float(_value(data.outcome.values, data.treated, propensity[:, 1], treat > 0))

    def __repr__(self) -> str:
        bandwidth = f", bandwidth {self.bandwidth:.3g}" * (self.kernel == "gaussian")
        return f"<OwlRule: {self.kernel} kernel, penalty {self.penalty:.3g}{bandwidth}>"


def owl(
    trial: Trial,
    patients: TableSource | TrialCohort,
    kernel: Kernel = "gaussian",
    *,
    seed: int | None = 0,
) -> OwlRule:
    """Classify the arms given, each patient weighted by reward over propensity.

    Rewards are shifted to start at zero and covariates are standardised. The penalty and the
    bandwidth maximise the value in five-fold cross-validation.
    """
    check_kernel(kernel)
    if not isinstance(trial, Trial):
        raise InputError(f"This baseline needs a Trial, not {type(trial).__name__}.")
    data = load_trial(trial, patients)
    if len(data.arm_labels) > 2:
        raise InputError("The paper's OWL compares two arms. Give `treatment` and `control`.")
    check_plain(data)
    check_arms(data)
    if (gaps := np.isnan(data.values).any(axis=0)).any():
        raise InputError(
            f"The paper's OWL cannot impute, and {quoted(trial.columns[gaps.argmax()])} has "
            'missing values. Set missing="drop" to train it on the complete rows.'
        )
    if kernel == "gaussian":
        remedy = 'Use kernel="linear", or fit and rule.'
        check_limit(len(data), MAX_GAUSSIAN_PATIENTS, "patients for a full kernel", remedy)
    resampling = Resampling(data, resolve_seed(seed))
    propensity = propensities(data, data.values, resampling)[0][:, 1]
    sign = 1 if trial.larger_is_better else -1
    reward = sign * data.outcome.values - trial.min_benefit * data.treated
    weights = (reward - reward.min()) / np.where(data.treated, propensity, propensity - 1)
    basis = Basis.fit(data.columns[: len(trial.covariates)], data.values, smooth=False)
    x = basis.features(data.values)

    held = resampling.folds(data.arm, _FOLDS) == np.arange(_FOLDS)[:, None]
    problems = np.tile(weights * ~held, (len(_PENALTIES), 1)), np.repeat(_PENALTIES, _FOLDS)
    tried = []
    for bandwidth in np.sqrt(x.shape[1]) * np.array(_BANDWIDTHS) if kernel == "gaussian" else [1.0]:
        matrix, solution = _solve(kernel, x / bandwidth, *problems, tolerance=1e-3)
        treat = solution.slopes @ matrix.T + solution.intercepts[:, None] > 0
        held_out = (treat.reshape(-1, *held.shape) & held).any(axis=1)
        values = _value(reward, data.treated, propensity, held_out)
        tried += [(bandwidth, *pair) for pair in zip(_PENALTIES, sign * values, strict=True)]
    table = pd.DataFrame(tried, columns=["bandwidth", "penalty", "value"])
    bandwidth, penalty, _ = table.iloc[(sign * table["value"]).argmax()]

    _, (slopes, intercepts, duality_gaps) = _solve(kernel, x / bandwidth, weights, penalty)
    check_gaps(duality_gaps)
    boundary = Boundary(basis=basis.with_terms([]), intercept=intercepts[0])
    if slopes.any():
        support = slopes[0] != 0 if kernel == "gaussian" else slice(None)
        boundary = Boundary(
            basis=basis,
            weights=(1 / bandwidth,) * x.shape[1],
            centres=(x[support] / bandwidth).tolist() if kernel == "gaussian" else (),
            slopes=slopes[0, support].tolist(),
            intercept=intercepts[0],
        )
    return OwlRule(data, kernel, boundary, penalty, bandwidth, table)


def _solve(
    kernel: Kernel, x: Floats, weights: Floats, penalty: Floats | float, **options: float
) -> tuple[Floats, Solution]:
    if kernel == "linear":
        return x, solve_linear(x, weights, penalty, **options)
    gram = gaussian_kernel(x, x)
    return gram, solve_kernel(gram, weights, penalty, **options)


def _value(outcome: Floats, treated: Bools, propensity: Floats, treat: Bools) -> Floats:
    """The value of each row of `treat`."""
    weights = (treat == treated) / np.where(treated, propensity, 1 - propensity)
    return weights @ outcome / weights.sum(axis=-1)
