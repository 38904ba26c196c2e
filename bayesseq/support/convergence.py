"""Whether a posterior sample can be relied on."""

import re
import warnings
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from bayesseq.support.arrays import Floats
from bayesseq.support.errors import ConvergenceWarning
from bayesseq.support.messages import listing

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["MAX_DIVERGENT", "MAX_RHAT", "MIN_ESS", "Convergence", "assess"]

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENT = 0.005
_MOST_NAMED = 3
_STUCK_RHAT = 99.0  # stands for an R-hat that is infinite or undefined
_PROBLEMS = {
    "rhat": "R-hat is {:.3f}, above {}",
    "ess": "the effective sample size is {:.0f}, below {}",
    "divergent": "{:.1%} of transitions diverged",
}


class Check(NamedTuple):
    """One check of a sample."""

    value: float
    limit: float
    passed: bool


class Convergence(BaseModel):
    """The worst R-hat and bulk effective sample size of any parameter, and the divergences.

    `divergent` is the share of divergent transitions, or None for draws that came without sampler
    statistics. `attempts` counts the runs of the sampler. `columns` are those that a failure
    involves.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    rhat: float
    ess: float
    divergent: float | None
    attempts: int = 1
    columns: tuple[str, ...] = ()

    @property
    def checks(self) -> dict[str, Check]:
        """Each check that could be made, by the name of its value."""
        rhat, ess, divergent = self.rhat, self.ess, self.divergent
        checks = {
            "rhat": Check(rhat, MAX_RHAT, rhat <= MAX_RHAT),
            "ess": Check(ess, MIN_ESS, ess >= MIN_ESS),
        }
        if divergent is not None:
            checks["divergent"] = Check(divergent, MAX_DIVERGENT, divergent < MAX_DIVERGENT)
        return checks

    @property
    def problems(self) -> tuple[str, ...]:
        """The checks that failed."""
        return tuple(
            _PROBLEMS[name].format(*check)
            for name, check in self.checks.items()
            if not check.passed
        )

    @property
    def converged(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def attrs(self) -> dict[str, int | str]:
        """The verdict, as attributes for a dataset derived from the fit."""
        return {"converged": int(self.converged), "convergence": str(self)}

    def warn(self) -> None:
        """Issue a `ConvergenceWarning` if a check failed."""
        if not self.converged:
            warnings.warn(str(self), ConvergenceWarning, stacklevel=3)

    def __str__(self) -> str:
        if not self.converged:
            advice = (
                f"The trouble involves {listing(self.columns)}. Fit again with more draws; failing "
                "that, merge rare levels, leave out a column that gives the outcome away or "
                "repeats another, or take the link without curves."
                if self.columns
                else "Fit again with more draws; failing that, take the link without curves."
            )
            problems = "; ".join(self.problems)
            return f"NOT CONVERGED: {problems}. Do not rely on these results. {advice}"
        divergences = "" if self.divergent is None else f", {self.divergent:.1%} divergences"
        return (
            f"Converged: R-hat at most {self.rhat:.3f}, effective sample size at least "
            f"{self.ess:.0f}{divergences}."
        )


def assess(
    posterior: "xr.Dataset",
    diverging: Floats | None = None,
    runs: Sequence[int] = (),
    columns: Sequence[str] = (),
) -> Convergence:
    """Check every variable of a posterior. A single chain is judged by its two halves.

    `runs` are the numbers of consecutive draws that were sampled apart, one run to an imputation.
    A failure names those of the `columns` that label its worst parameters.
    """
    from scipy.stats import norm, rankdata

    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    variables = [each.transpose("chain", "draw", ...) for each in posterior.data_vars.values()]
    values = np.dstack([each.to_numpy().reshape(chains, draws, -1) for each in variables])
    moving = np.ptp(values, axis=(0, 1)) != 0
    values, divergent = values[:, :, moving], None if diverging is None else float(diverging.mean())
    if not values.size or draws < 4 * (1 + (chains == 1)):
        return Convergence(rhat=_STUCK_RHAT, ess=1.0, divergent=divergent)

    def scores() -> Floats:
        ranks = rankdata(values.reshape(chains * draws, -1), axis=0).reshape(values.shape)
        return norm.ppf((ranks - 0.5) / (chains * draws))

    rhat, ess = _within_runs(scores(), runs) if len(runs) > 1 else _diagnose(values)
    found = Convergence(rhat=float(rhat.max()), ess=float(ess.min()), divergent=divergent)
    if found.converged or not columns or chains * draws < 2 * MIN_ESS:
        return found
    blame = np.maximum((rhat - 1) / (MAX_RHAT - 1), MIN_ESS / ess.clip(1))
    if diverging is not None and diverging.mean() >= MAX_DIVERGENT:
        # Divergences gather in one tail of the parameters that cause them.
        leaning = np.abs(scores()[diverging.astype(bool)].mean(axis=0))
        blame = np.maximum(blame, 1.5 * leaning / leaning.max())
    labels = np.array([label for each in variables for label in _labels(each)])[moving]
    named = (
        column
        for label in labels[np.argsort(-blame)[: np.sum(blame > 1)]]
        for column in columns
        if re.search(rf"(?<!\w){re.escape(column)}(?!\w)", label)
    )
    return found.model_copy(update={"columns": tuple(dict.fromkeys(named))[:_MOST_NAMED]})


def _labels(variable: "xr.DataArray") -> list[str]:
    axes = (variable[dim].to_numpy().astype(str) for dim in variable.dims[2:])
    return [" ".join(each) for each in product(*axes)]


def _diagnose(values: Floats) -> tuple[Floats, Floats]:
    """The R-hat and bulk effective sample size of each parameter, from (chain, draw, parameter)."""
    from arviz_stats.base import array_stats

    if len(values) == 1:
        values = np.stack(np.split(values[0, : values.shape[1] // 2 * 2], 2))
    with np.errstate(all="ignore"):
        rhat = array_stats.rhat(values, chain_axis=0, draw_axis=1)
        ess = array_stats.ess(values, chain_axis=0, draw_axis=1)
    return np.nan_to_num(rhat, nan=_STUCK_RHAT, posinf=_STUCK_RHAT), np.nan_to_num(ess)


def _within_runs(scores: Floats, lengths: Sequence[int]) -> tuple[Floats, Floats]:
    """Diagnose normal scores less what tells imputations apart, which is no fault of the chains.

    Raw values would not do: one draw from a heavy tail would shift its whole run.
    """
    chains, shortest = len(scores), min(lengths)
    runs = np.split(scores, np.cumsum(lengths)[:-1], axis=1)
    centred = [run - run.mean(axis=(0, 1)) for run in runs]
    # First halves come before second halves, so that split R-hat still sees drift within a run.
    halves = slice(shortest // 2), slice(shortest // 2, None)
    rhat, ess = _diagnose(np.hstack([run[:, half] for half in halves for run in centred]))
    # Joined, chains that stick seem to move at every run. Apart they do not, once the gaps between
    # them have regained what centring took. A lone chain has no gaps, and is left uncentred.
    if chains > 1:
        regained = np.sqrt(chains / (chains - 1)) - 1
        runs = [run + regained * run.mean(axis=1, keepdims=True) for run in centred]
    return rhat, np.minimum(ess, _diagnose(np.vstack([run[:, :shortest] for run in runs]))[1])
