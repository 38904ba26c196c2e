"""The groups that ArviZ's model checks need."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.posterior.draws import map_blocks
from bayesseq.sequential.risk import CompletedTable, RiskDraws
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws
from bayesseq.support.logistic import probability

__all__ = ["log_likelihood", "log_prior", "posterior_predictive", "prior_sensitivity"]


def log_likelihood(risk: RiskDraws) -> xr.Dataset:
    """Each outcome's log-probability under each draw."""
    return _by_patient(risk, _map(risk, _log_likelihood))


def posterior_predictive(risk: RiskDraws) -> xr.Dataset:
    """Outcomes simulated from each draw."""

    def simulate(table: CompletedTable, draws: Ints) -> Ints:
        mu = probability(table.sample_log_odds(draws))
        rng = np.random.default_rng([risk.seed, 2, draws[0]])
        return (rng.random(mu.shape) < mu).astype(np.int8)

    return _by_patient(risk, _map(risk, simulate))


def log_prior(risk: RiskDraws, posterior: xr.Dataset, priors: str, model: Any) -> xr.Dataset:
    """The log-densities of the priors that were chosen, as against learnt from others."""
    from bayesseq.links.priors import describe_priors, top_level_log_prior
    from bayesseq.links.risk_model import model_data, risk_design, risk_model

    if model is None and priors:
        values = risk.values(0)
        features = risk_design(risk.basis, values, risk.cohort.outcome)
        model = risk_model(features, model_data(features, values, risk.cohort.outcome))
    if model is None or describe_priors(model) != priors:
        raise InputError(
            "This fit does not hold its model: it came from outside draws, or was saved with "
            "priors of your own. Use arviz.psense_summary with your model's log_prior group."
        )
    return top_level_log_prior(model, posterior)


def prior_sensitivity(risk: RiskDraws, log_prior: xr.Dataset, result: xr.Dataset) -> pd.DataFrame:
    """Power-scaling sensitivity of the quantities in `result` that vary between draws."""
    import arviz_stats

    if (result.sizes.get("chain"), result.sizes.get("draw")) != risk.shape:
        raise InputError("The result must have all of this fit's chains and draws.")
    total = _map(risk, lambda table, draws: _log_likelihood(table, draws).sum(axis=1))
    groups = {
        "posterior": result.reset_coords(drop=True),
        "log_prior": log_prior,
        "log_likelihood": over_draws(risk.shape, {"outcome": ((), total)}),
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


def _log_likelihood(table: CompletedTable, draws: Ints) -> Floats:
    sign = 1.0 - 2.0 * table.risk.cohort.outcome
    return -np.logaddexp(0, sign * table.sample_log_odds(draws))


def _map(risk: RiskDraws, function: Callable[[CompletedTable, Ints], np.ndarray]) -> np.ndarray:
    blocks = [
        {"values": block}
        for table in risk.tables()
        for block in map_blocks(partial(function, table), table.draws, len(risk.cohort), "Checking")
    ]
    return risk.gather(blocks)["values"]


def _by_patient(risk: RiskDraws, values: np.ndarray) -> xr.Dataset:
    return over_draws(
        risk.shape, {"outcome": (("patient",), values)}, {"patient": risk.cohort.rows}
    )
