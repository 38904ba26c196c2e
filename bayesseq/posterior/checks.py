"""The groups that ArviZ's model checks need."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.cohort.outcomes.outcome import Parameters
from bayesseq.cohort.sample import Sample
from bayesseq.posterior.draws import Arrays, Draws
from bayesseq.posterior.regression import Regression
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws

if TYPE_CHECKING:
    from bayesseq.links.priors import Model

__all__ = ["log_likelihood", "log_prior", "posterior_predictive", "prior_sensitivity"]

type _Measure = Callable[[Floats, Parameters, Ints], np.ndarray]


def log_likelihood(regression: Regression[Any], draws: Draws[Any]) -> xr.Dataset:
    """Each known outcome's log-probability under each draw, weighted as in the model."""
    return _by_patient(draws, _map(regression, draws, _density(draws.cohort)))


def posterior_predictive(regression: Regression[Any], draws: Draws[Any]) -> xr.Dataset:
    """Outcomes simulated from each draw, for the patients whose own are known."""

    def simulate(predictor: Floats, parameters: Parameters, block: Ints) -> np.ndarray:
        rng = np.random.default_rng([draws.seed, 2, block[0]])
        return draws.cohort.outcome.simulate(predictor, parameters, rng)[
            :, draws.cohort.design.known
        ]

    return _by_patient(draws, _map(regression, draws, simulate))


def log_prior(model: "Model", posterior: xr.Dataset) -> xr.Dataset:
    """The log-densities of the priors that were chosen, as against learnt from others."""
    from bayesseq.links.priors import top_level_log_prior

    return top_level_log_prior(model, posterior)


def prior_sensitivity(
    regression: Regression[Any], draws: Draws[Any], model: "Model", result: xr.Dataset
) -> pd.DataFrame:
    """Power-scaling sensitivity of the quantities in `result` that vary between draws."""
    import arviz_stats

    from bayesseq.links.priors import total_log_likelihood

    if regression.predictor(draws, 0) is None:
        total = total_log_likelihood(model, draws.posterior)
    else:
        density = _density(draws.cohort)
        total = _map(regression, draws, lambda *block: density(*block).sum(axis=1))
    groups = {
        "posterior": result.reset_coords(drop=True),
        "log_prior": log_prior(model, draws.posterior),
        "log_likelihood": over_draws(draws.shape, {"outcome": ((), total)}),
    }
    with _quiet_arviz():
        summary = arviz_stats.psense_summary(xr.DataTree.from_dict(groups))
    return summary.dropna()


@contextmanager
def _quiet_arviz() -> Iterator[None]:
    """Hold back ArviZ's own deprecations, and its advice, which the table's diagnosis repeats."""
    logger = logging.getLogger("arviz_stats.psense")
    disabled, logger.disabled = logger.disabled, True
    try:
        with (
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            yield
    finally:
        logger.disabled = disabled


def _density(cohort: Sample) -> _Measure:
    known = cohort.design.known
    weights, density = cohort.likelihood_weights[known], cohort.outcome.log_likelihood
    return lambda predictor, parameters, _: weights * density(predictor, parameters)[:, known]


def _map(regression: Regression[Any], draws: Draws[Any], measure: _Measure) -> np.ndarray:
    """Apply `measure` to each block's predictor, outcome parameters and draw numbers."""

    def work_on(table: int) -> Callable[[Ints], Arrays]:
        if (predictor := regression.predictor(draws, table)) is None:
            raise InputError("Only the built-in model's likelihood is known here; use your own.")
        names = draws.cohort.outcome.PARAMETERS
        parameters = {name: draws.stacked(name) for name in names}
        return lambda block: {
            "values": measure(predictor(block), {k: v[block] for k, v in parameters.items()}, block)
        }

    return draws.map(work_on, "Checking")["values"]


def _by_patient(draws: Draws[Any], values: np.ndarray) -> xr.Dataset:
    variables = {"outcome": (("patient",), values)}
    return over_draws(
        draws.shape, variables, {"patient": draws.cohort.rows[draws.cohort.design.known]}
    )
