"""Whether a posterior sample can be relied on."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from bayesseq.support.arrays import Floats
from bayesseq.support.errors import ConvergenceWarning

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["MAX_DIVERGENT", "MAX_RHAT", "MIN_ESS", "Convergence", "assess"]

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENT = 0.005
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
    statistics. `attempts` counts the runs of the sampler.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    rhat: float
    ess: float
    divergent: float | None
    attempts: int = 1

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
            return (
                f"NOT CONVERGED: {'; '.join(self.problems)}. Do not rely on these results; "
                "fit again with more draws or a simpler model."
            )
        divergences = "" if self.divergent is None else f", {self.divergent:.1%} divergences"
        return (
            f"Converged: R-hat at most {self.rhat:.3f}, effective sample size at least "
            f"{self.ess:.0f}{divergences}."
        )


def assess(posterior: "xr.Dataset", diverging: Floats | None = None) -> Convergence:
    """Check every variable of a posterior. A single chain is judged by its two halves."""
    from arviz_stats.base import array_stats

    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    values = np.concatenate(
        [
            variable.transpose("chain", "draw", ...).to_numpy().reshape(chains, draws, -1)
            for variable in posterior.data_vars.values()
        ],
        axis=2,
    )
    values = values[:, :, np.ptp(values, axis=(0, 1)) != 0]
    if chains == 1:
        values = values[0, : draws // 2 * 2].reshape(2, draws // 2, values.shape[2])
    divergent = None if diverging is None else float(np.mean(diverging))
    if not values.size or values.shape[1] < 4:
        return Convergence(rhat=_STUCK_RHAT, ess=1.0, divergent=divergent)
    with np.errstate(all="ignore"):
        rhat = array_stats.rhat(values, chain_axis=0, draw_axis=1)
        ess = array_stats.ess(values, chain_axis=0, draw_axis=1)
    return Convergence(
        rhat=float(np.nan_to_num(rhat, nan=_STUCK_RHAT, posinf=_STUCK_RHAT).max()),
        ess=float(np.nan_to_num(ess).min()),
        divergent=divergent,
    )
