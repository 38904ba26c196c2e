"""The ways to a `Fit`: sampling the built-in model or a user's, or bringing draws."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logit

from bayesseq.cohort import Cohort, Study, TableSource, impute, load_cohort
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import FeatureMap
from bayesseq.posterior.netcdf import library_versions
from bayesseq.posterior.own_draws import as_posterior, by_patient, check_model, refuse_missing
from bayesseq.sequential.fit import Fit
from bayesseq.sequential.risk import GivenDraws, LinearDraws, RiskDraws
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.seeds import resolve_seed
from bayesseq.support.size_limits import MIN_PREVALENCE
from bayesseq.support.threads import single_blas_thread

if TYPE_CHECKING:
    import pymc as pm

    from bayesseq.links.priors import Priors

__all__ = ["build_study_model", "fit_study", "study_from_draws"]

LINKS = ("gp", "logistic")


def fit_study(
    study: Study,
    data: TableSource | Cohort,
    *,
    link: str = "gp",
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    model: "pm.Model | None" = None,
    priors: "Priors | None" = None,
    retry: bool = True,
    progress: bool | None = None,
) -> Fit:
    """Sample the posterior of each patient's risk; see `bayesseq.fit`."""
    seed = resolve_seed(seed)
    cohort, basis = _prepare(study, data, link)

    from bayesseq.links import sampling
    from bayesseq.links.priors import describe_priors
    from bayesseq.links.risk_model import model_data, model_key, risk_model

    sampling.check_sampling(draws, chains)
    sample = partial(
        sampling.sample, draws=draws, chains=chains, seed=seed, retry=retry, progress=progress
    )
    missing = np.isnan(cohort.values)
    source: LinearDraws | GivenDraws
    if model is None:
        count = sampling.imputations_for(draws) if missing.any() else 1
        imputed = np.array([_completed(cohort, seed, number)[missing] for number in range(count)])
        features = _design(basis, cohort, seed)

        def inputs(imputation: int) -> dict[str, Floats]:
            values = cohort.values.copy()
            values[missing] = imputed[imputation]
            with single_blas_thread():
                return model_data(features, values, cohort.outcome)

        model = risk_model(features, inputs(0), priors)
        key = None if priors else model_key(features, len(cohort))
        run = sample(model, key=key, imputed=inputs if missing.any() else None)
        posterior = run.posterior
        source = LinearDraws.of(posterior, features.rotation, features.offset, features.curve)
    else:
        _check_model(model, cohort, bool(priors))
        run, imputed = sample(model, stored=["risk"]), np.empty((1, 0))
        posterior = run.posterior
        _checked_risks(posterior["risk"].to_numpy(), cohort)
        source = GivenDraws.of(posterior)
    run.convergence.warn()
    return Fit(
        draws=RiskDraws(cohort, basis, source, (chains, draws), seed, imputed, run.imputation),
        link=link,
        posterior=posterior,
        sample_stats=run.sample_stats,
        convergence=run.convergence,
        priors=describe_priors(model),
        versions=library_versions(),
        model=model,
    )


def build_study_model(
    study: Study, data: TableSource | Cohort, *, link: str = "gp", priors: "Priors | None" = None
) -> "pm.Model":
    """The PyMC model of a cohort; see `bayesseq.build_model`."""
    from bayesseq.links.risk_model import model_data, risk_model

    cohort, basis = _prepare(study, data, link)
    features = _design(basis, cohort, seed=0)
    values = _completed(cohort, seed=0, imputation=0)
    return risk_model(features, model_data(features, values, cohort.outcome), priors)


def study_from_draws(
    study: Study,
    data: TableSource | Cohort,
    draws: ArrayLike,
    *,
    link: str = "gp",
    seed: int | None = None,
    sample_stats: xr.Dataset | xr.DataTree | None = None,
) -> Fit:
    """Make a fit from anyone's draws of the risk; see `bayesseq.from_draws`."""
    seed = resolve_seed(seed)
    cohort, basis = _prepare(study, data, link)
    refuse_missing(cohort)
    risk = _checked_risks(draws, cohort)
    shape = risk.shape[0], risk.shape[1]
    posterior, statistics, convergence = as_posterior(risk, "risk", cohort, sample_stats)
    source, imputation = GivenDraws.of(posterior), np.zeros(shape[1], dtype=int)
    return Fit(
        draws=RiskDraws(cohort, basis, source, shape, seed, np.empty((1, 0)), imputation),
        link=link,
        posterior=posterior,
        sample_stats=statistics,
        convergence=convergence,
        priors="",
        versions=library_versions(),
    )


def _prepare(study: Study, data: TableSource | Cohort, link: str) -> tuple[Cohort, Basis]:
    if link not in LINKS:
        raise InputError(f"A study's link must be one of {list(LINKS)}, not {quoted(link)}.")
    cohort = load_cohort(study, data)
    if not np.any(np.nanmax(cohort.values, axis=0) > np.nanmin(cohort.values, axis=0)):
        raise InputError("Every test's column is constant, so there is nothing to decide by.")
    outcome = cohort.outcome.astype(float)
    prevalence = study.prevalence or outcome.mean()
    if (nearest := np.clip(prevalence, MIN_PREVALENCE, 1 - MIN_PREVALENCE)) != prevalence:
        raise InputError(
            f"The prevalence is {prevalence:.4g}, and the limit is {nearest:g}. Fit with "
            f"prevalence={nearest:g}: the rule, its error rates and its cost hardly differ beyond "
            "that. Then give `evaluate` the true prevalence, for predictive values."
        )
    return cohort, Basis.fit(cohort.columns, cohort.values, smooth=link == "gp", outcome=outcome)


def _completed(cohort: Cohort, seed: int, imputation: int) -> Floats:
    if not np.isnan(cohort.values).any():
        return cohort.values
    rng = np.random.default_rng([seed, 3, imputation])
    with single_blas_thread():
        return impute(cohort.values, cohort.columns, cohort.outcome, rng)


def _design(basis: Basis, cohort: Cohort, seed: int) -> FeatureMap:
    from bayesseq.links.risk_model import risk_design

    with single_blas_thread():
        return risk_design(basis, _completed(cohort, seed, 0), cohort.outcome)


def _check_model(model: Any, cohort: Cohort, has_priors: bool) -> None:
    check_model(
        model, "risk", "the probability of the outcome given every test", cohort, has_priors
    )
    if "observed" in model and not np.array_equal(model["observed"].get_value(), cohort.outcome):
        raise InputError("The model was built for other patients, or for another order of them.")


def _checked_risks(draws: ArrayLike, cohort: Cohort) -> Floats:
    risk = by_patient(draws, "risk", cohort)
    probabilities = risk.dtype.kind == "f" and 0 <= risk.min() <= risk.max() <= 1
    if not probabilities or np.isin(risk[0], (0, 1)).all():
        raise InputError(
            "Draws of the risk must be probabilities from 0 to 1, not outcomes, log-odds or NaN."
        )
    _check_against_outcomes(risk.mean(axis=(0, 1), dtype=float), cohort.outcome)
    return risk


def _check_against_outcomes(mean: Floats, outcome: Floats) -> None:
    """Refuse mean risks that are grossly, and beyond chance, at odds with the outcomes."""
    share, centred = outcome.mean(), mean - mean.mean()
    noise = np.sqrt(share * (1 - share))
    # Regressed on calibrated risks, the outcomes have a slope of 1.
    length = np.linalg.norm(centred)
    slope, error = (centred @ outcome / length**2, noise / length) if length > 1e-6 else (1, 1)
    if slope < -3 * error:
        raise InputError(
            "These risks are lower for the patients with the outcome than for the others. Check "
            "which outcome the model predicts, and `positive`."
        )
    if slope < min(3 * error, 1 - 4 * error):
        raise InputError(
            "These risks are unrelated to the patients' outcomes. Check that the draws and the "
            "table have the patients in the same order, and that any labels on the draws are the "
            "table's identifiers."
        )
    far = abs(logit(mean.mean()) - logit(share)) > np.log(3)
    if far and abs(mean.mean() - share) > 5 * noise / np.sqrt(len(mean)):
        raise InputError(
            f"These risks average {mean.mean():.3g}, but {share:.3g} of the patients have the "
            "outcome. Give the risks in this sample; a study's `prevalence` is applied afterwards."
        )
