"""The ways to a `TrialFit`: sampling the built-in model or a user's, or bringing draws."""

from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesseq.cohort import TableSource, Trial, TrialData, arm_levels, load_trial, read_table
from bayesseq.cohort.reading.labels import label_key
from bayesseq.evaluation.doubly_robust import check_arms
from bayesseq.evaluation.propensities import propensities
from bayesseq.links.trial.predictor import TrialPredictor
from bayesseq.posterior.netcdf import library_versions
from bayesseq.posterior.own_draws import as_posterior
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.seeds import resolve_seed
from bayesseq.support.threads import single_blas_thread
from bayesseq.treatment.effects import completed
from bayesseq.treatment.fit import TrialFit
from bayesseq.treatment.own_draws import check_model, checked_effects

if TYPE_CHECKING:
    import pymc as pm

    from bayesseq.links.priors import Priors

__all__ = ["build_trial_model", "fit_pairs", "fit_trial", "trial_from_draws"]

LINKS = ("gp", "linear")
_FEW_EVENTS = 20


class _Prepared(NamedTuple):
    data: TrialData
    values: Floats
    propensity: Floats
    design: TrialPredictor


def fit_trial(
    trial: Trial,
    data: TableSource | TrialData,
    *,
    link: str = "gp",
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    model: "pm.Model | None" = None,
    priors: "Priors | None" = None,
    retry: bool = True,
    progress: bool | None = None,
) -> TrialFit:
    """Sample the posterior of each patient's treatment effect; see `bayesseq.fit`."""
    seed = resolve_seed(seed)
    data, values, propensity, design = _prepare(trial, data, link, seed)

    from bayesseq.links import sampling
    from bayesseq.links.priors import describe_priors
    from bayesseq.links.trial.model import model_data, model_key, outcome_model

    sampling.check_sampling(draws, chains)
    incomplete = bool(np.isnan(data.values).any())

    def inputs(imputation: int) -> dict[str, Floats]:
        table = completed(data, seed, imputation) if incomplete else values
        with single_blas_thread():
            features = design.features(table, propensity)
            return model_data(design, features, data.treated, data.outcome, condense=True)

    options: dict[str, Any]
    if model is None:
        model = outcome_model(design, inputs(0), priors)
        options = {"key": None if priors else model_key(design)}
        options["imputed"] = inputs if incomplete else None
    else:
        check_model(model, data, bool(priors))
        options = {"stored": ["effect"]}
    run = sampling.sample(
        model, draws=draws, chains=chains, seed=seed, retry=retry, progress=progress, **options
    )
    run.convergence.warn()
    if "effect" in run.posterior:
        checked_effects(run.posterior["effect"].to_numpy(), data, propensity)
    return TrialFit(
        data=data,
        link=link,
        seed=seed,
        design=design,
        propensity=propensity,
        priors=describe_priors(model),
        versions=library_versions(),
        **run._asdict(),
    )


def build_trial_model(
    trial: Trial,
    data: TableSource | TrialData,
    *,
    link: str = "gp",
    priors: "Priors | None" = None,
) -> "pm.Model":
    """Return the PyMC model, to inspect or to extend and pass to `fit` as `model`.

    A continuous outcome is standardised in it; its Deterministic ``effect`` is in the outcome's
    own units. Missing values get one imputation.
    """
    from bayesseq.links.trial.model import add_effect, model_data, outcome_model

    data, _, propensity, design = _prepare(trial, data, link, seed=0)
    features = design.features(completed(data, 0, imputation=0), propensity)
    inputs = model_data(design, features, data.treated, data.outcome, condense=False)
    model = outcome_model(design, inputs, priors)
    add_effect(model, design, features)
    return model


def trial_from_draws(
    trial: Trial,
    data: TableSource | TrialData,
    draws: ArrayLike,
    *,
    link: str = "gp",
    seed: int | None = None,
    sample_stats: xr.Dataset | xr.DataTree | None = None,
) -> TrialFit:
    """Make a fit from anyone's posterior draws.

    Parameters
    ----------
    draws : (chain, draw, patient)
        Each patient's expected outcome under treatment less that under control, in the outcome's
        units (a risk difference if it is binary). The patients are those of the two arms that
        are kept, in the table's order.
    link
        The built-in model that summarises the draws for new patients and is refitted on folds.
    sample_stats
        The sampler's statistics, so that divergences count against convergence.
    """
    seed = resolve_seed(seed)
    data, _, propensity, design = _prepare(trial, data, link, seed)
    effect = checked_effects(draws, data, propensity)
    posterior, statistics, convergence = as_posterior(effect, "effect", data, sample_stats)
    return TrialFit(
        data=data,
        link=link,
        seed=seed,
        design=design,
        propensity=propensity,
        posterior=posterior,
        sample_stats=statistics,
        imputation=np.zeros(effect.shape[1], dtype=int),
        convergence=convergence,
        priors="",
        versions=library_versions(),
    )


def fit_pairs(trial: Trial, data: TableSource, **options: Any) -> dict[tuple[str, str], TrialFit]:
    """Fit every pair of a trial's arms, with the `options` of `fit`.

    Returns
    -------
    dict
        Fits by (treatment, control). The trial's own `control` and `treatment` keep their roles
        wherever they appear; otherwise the arm that sorts first is the control.
    """
    table = read_table(data, (trial.outcome, trial.arm, *trial.columns))
    role = {
        label_key(a): r for a, r in ((trial.control, -1), (trial.treatment, 1)) if a is not None
    }
    arms = sorted(arm_levels(trial, table), key=lambda arm: role.get(label_key(arm), 0))
    if len(arms) < 2:
        raise InputError(f"Column {quoted(trial.arm)} must have at least two arms.")
    if len(arms) > 2 and trial.propensity not in (None, "estimate"):
        raise InputError(
            'One propensity cannot serve several pairs. Leave it out, set it to "estimate", '
            "or fit each pair with its own."
        )
    return {
        (treatment, control): fit_trial(
            trial.model_copy(update={"treatment": treatment, "control": control}), table, **options
        )
        for control, treatment in combinations(arms, 2)
    }


def _prepare(trial: Trial, source: TableSource | TrialData, link: str, seed: int) -> _Prepared:
    if link not in LINKS:
        raise InputError(f"A trial's link must be one of {list(LINKS)}, not {quoted(link)}.")
    data = load_trial(trial, source)
    check_arms(data)
    if data.binary and not abs(trial.min_benefit) < 1:
        raise InputError(
            f"min_benefit is {trial.min_benefit:g}, but for a binary outcome it is a difference "
            "of probabilities. For 5 percentage points, write 0.05."
        )
    values = completed(data, seed)
    if not np.ptp(values[:, : len(trial.covariates)], axis=0).any():
        raise InputError("Every covariate is constant, so no rule can use them. Name others.")
    with single_blas_thread():
        propensity, notes = propensities(data, values, np.random.default_rng([seed, 4]))
        design = TrialPredictor.fit(data, values, propensity, smooth=link == "gp")
    if data.binary and (rarer := np.bincount(data.outcome.astype(int)).min()) < _FEW_EVENTS:
        notes += (f"Only {rarer} had the rarer outcome, so the intervals may be too narrow.",)
    return _Prepared(replace(data, notes=(*data.notes, *notes)), values, propensity, design)
