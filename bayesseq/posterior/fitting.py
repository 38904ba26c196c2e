"""The ways to a fit: sampling the built-in model or a user's, or bringing draws."""

from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from bayesseq.cohort.sample import Sample
from bayesseq.cohort.spec import Spec
from bayesseq.posterior import own_draws
from bayesseq.posterior.draws import Imputations
from bayesseq.posterior.fit import BaseFit
from bayesseq.support.seeds import resolve_seed
from bayesseq.support.threads import single_blas_thread
from bayesseq.support.version import VERSION

if TYPE_CHECKING:
    from bayesseq.links.priors import Model, Priors

__all__ = ["built_in_model", "fit_of_draws", "sampled_fit"]

_LIBRARIES = ("pymc", "nutpie", "arviz", "numpy", "numba")


def sampled_fit[F: BaseFit[Any, Any]](
    kind: type[F],
    spec: Spec,
    data: Any,
    *,
    link: str = "gp",
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    model: "Model | None" = None,
    priors: "Priors | None" = None,
    retry: bool = True,
    progress: bool | None = None,
) -> F:
    """Sample the built-in model, or the `model` given; see `bayesseq.fit`."""
    seed, cohort = resolve_seed(seed), _load(kind, spec, data, link)

    from bayesseq.links import sampling
    from bayesseq.links.priors import describe_priors

    sampling.check_sampling(draws, chains)
    if not (built_in := model is None):
        own_draws.check_model(model, kind.REGRESSION, cohort, bool(priors))
    imputations = Imputations.of(cohort, seed, sampling.imputations_for(draws), draws)
    first = imputations.table(cohort, 0)
    sample = partial(
        sampling.sample,
        draws=draws,
        chains=chains,
        seed=seed,
        retry=retry,
        progress=progress,
        columns=[column.name for column in cohort.columns],
    )
    with single_blas_thread():
        regression = kind.REGRESSION.learn(cohort, first, link, seed, built_in=built_in)
        if model is None:
            model = regression.model(first, priors)
            imputed = sampling.Imputed(
                imputations.of_draw,
                lambda table: regression.model_data(imputations.table(cohort, table)),
            )
            key = None if priors else regression.model_key()
            stored = ["cluster_effect"] * (cohort.intercepts is not None)
            run = sample(
                model,
                key=key,
                stored=stored,
                expand=True,
                imputed=imputed if imputations.cells.size else None,
            )
        else:
            regression.check_model(model)
            run = sample(model, stored=[regression.QUANTITY])
            own_draws.checked(run.posterior[regression.QUANTITY].to_numpy(), regression)
    run.convergence.warn()
    return kind(
        regression=regression,
        imputations=imputations,
        link=link,
        seed=seed,
        priors=describe_priors(model),
        versions=library_versions(),
        model=model,
        **run._asdict(),
    )


def built_in_model(
    kind: type[BaseFit[Any, Any]], spec: Spec, data: Any, link: str, priors: "Priors | None"
) -> "Model":
    """The PyMC model of a cohort, with one imputation of any gaps; see `bayesseq.build_model`."""
    cohort = _load(kind, spec, data, link)
    with single_blas_thread():
        first = cohort.imputation(seed=0, number=0)
        regression = kind.REGRESSION.learn(cohort, first, link, 0, built_in=True)
        return regression.model(first, priors, to_edit=True)


def fit_of_draws[F: BaseFit[Any, Any]](
    kind: type[F],
    spec: Spec,
    data: Any,
    draws: ArrayLike,
    link: str,
    seed: int | None,
    sample_stats: Any,
) -> F:
    """Make a fit from anyone's draws; see `bayesseq.from_draws`."""
    seed, cohort = resolve_seed(seed), _load(kind, spec, data, link)
    own_draws.refuse_missing(cohort)
    with single_blas_thread():
        regression = kind.REGRESSION.learn(cohort, cohort.values, link, seed, built_in=False)
    array = own_draws.checked(draws, regression)
    posterior, statistics, convergence = own_draws.as_posterior(
        array, regression.QUANTITY, cohort, sample_stats
    )
    return kind(
        regression=regression,
        imputations=Imputations.of(cohort, seed, draws=array.shape[1]),
        link=link,
        seed=seed,
        posterior=posterior,
        sample_stats=statistics,
        convergence=convergence,
        priors="",
        versions=library_versions(),
    )


def _load(kind: type[BaseFit[Any, Any]], spec: Spec, data: Any, link: str) -> Sample:
    spec.check_link(link)
    return kind.REGRESSION.load(spec, data)


def library_versions() -> str:
    """The versions of bayesseq and the libraries that decide its numbers."""
    return ", ".join([f"bayesseq {VERSION}", *(f"{n} {version(n)}" for n in _LIBRARIES)])
