"""Fitting a study or a trial, and opening what was saved."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import ArrayLike

from bayesseq.cohort import Study, Trial
from bayesseq.rules.loading import load_rule
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike

if TYPE_CHECKING:
    from bayesseq.links.priors import Model, Priors
    from bayesseq.sequential.fit import Fit
    from bayesseq.treatment.fit import TrialFit

__all__ = ["build_model", "fit", "from_draws", "load"]

_HDF5 = b"\x89HDF"

# The workflows are imported where they are used, so that `load` opens a rule without them.


@overload
def fit(
    spec: Study,
    data: Any,
    *,
    link: str = ...,
    draws: int = ...,
    chains: int = ...,
    seed: int | None = ...,
    model: "Model | None" = ...,
    priors: "Priors | None" = ...,
    retry: bool = ...,
    progress: bool | None = ...,
) -> "Fit": ...
@overload
def fit(
    spec: Trial,
    data: Any,
    *,
    link: str = ...,
    draws: int = ...,
    chains: int = ...,
    seed: int | None = ...,
    model: "Model | None" = ...,
    priors: "Priors | None" = ...,
    retry: bool = ...,
    progress: bool | None = ...,
) -> "TrialFit": ...
def fit(
    spec: Study | Trial,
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
) -> "Fit | TrialFit":
    """Sample the posterior of a study's risks or of a trial's treatment effects.

    Parameters
    ----------
    spec : Study or Trial
    data : DataFrame or path
    link
        "gp" bends to the data; "logistic" (for a trial, "linear") is linear in the columns.
    draws, chains
        `draws` are per chain.
    seed
        By default a fresh one, which the fit records.
    model
        A PyMC model to sample instead of the built-in one, such as an extended `build_model`. It
        needs a Deterministic over patients: ``risk`` for a study, ``effect`` for a trial.
    priors
        Replacements for built-in priors, such as
        ``{"joint_scale": partial(pm.HalfNormal, sigma=0.2)}``.
    retry
        Whether a poor sample is drawn again with stronger settings.
    progress
        Whether to show a progress bar; by default, on a terminal.

    Warns
    -----
    ConvergenceWarning
        If the sample stays poor. The fit, its results and its files then say so too.
    """
    from bayesseq.posterior.fitting import sampled_fit

    return sampled_fit(
        _fit_class(spec),
        spec,
        data,
        link=link,
        draws=draws,
        chains=chains,
        seed=seed,
        model=model,
        priors=priors,
        retry=retry,
        progress=progress,
    )


def build_model(
    spec: Study | Trial, data: Any, *, link: str = "gp", priors: "Priors | None" = None
) -> "Model":
    """The PyMC model that `fit` samples, to inspect, or to extend and pass back as ``model``.

    Missing values get one imputation. A trial's continuous outcome is standardised in it, but its
    Deterministic ``effect`` is in the outcome's own units.
    """
    from bayesseq.posterior.fitting import built_in_model

    return built_in_model(_fit_class(spec), spec, data, link, priors)


@overload
def from_draws(
    spec: Study,
    data: Any,
    draws: ArrayLike,
    *,
    link: str = ...,
    seed: int | None = ...,
    sample_stats: Any = ...,
) -> "Fit": ...
@overload
def from_draws(
    spec: Trial,
    data: Any,
    draws: ArrayLike,
    *,
    link: str = ...,
    seed: int | None = ...,
    sample_stats: Any = ...,
) -> "TrialFit": ...
def from_draws(
    spec: Study | Trial,
    data: Any,
    draws: ArrayLike,
    *,
    link: str = "gp",
    seed: int | None = None,
    sample_stats: Any = None,
) -> "Fit | TrialFit":
    """Make a fit from anyone's posterior draws.

    Parameters
    ----------
    draws : (chain, draw, patient)
        For a study, each patient's risk given every test. For a trial, their expected outcome
        under treatment less that under control (a risk difference if it is binary). The patients
        are those kept, in the table's order, any whose outcome is unknown included.
    link
        The features on which the draws are projected, for earlier steps and new patients.
    seed
        Of the bootstrap weights.
    sample_stats
        The sampler's statistics, or the whole trace, so that divergences count against
        convergence: anything that holds ``diverging`` or Stan's ``divergent__``.
    """
    from bayesseq.posterior.fitting import fit_of_draws

    return fit_of_draws(_fit_class(spec), spec, data, draws, link, seed, sample_stats)


def load(path: PathLike) -> Any:
    """Open a saved fit, protocol or treatment rule. No code in the file is ever run.

    A fit's further groups, such as its front, are in its `saved` attribute.
    """
    try:
        with Path(path).open("rb") as file:
            is_results = file.read(len(_HDF5)) == _HDF5
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not is_results:
        return load_rule(path)
    from bayesseq.posterior.netcdf import read_tree

    tree = read_tree(path)
    loaded = _fit_class_of(is_trial=tree.attrs.get("kind") == "trial").from_datatree(tree)
    loaded.convergence.warn()
    return loaded


def _fit_class(spec: object) -> Any:
    if not isinstance(spec, Study | Trial):
        raise InputError(
            f"The first argument must be a Study or a Trial, not {type(spec).__name__}. "
            "Read a study file with Study.from_toml or Trial.from_toml."
        )
    return _fit_class_of(is_trial=isinstance(spec, Trial))


def _fit_class_of(*, is_trial: bool) -> Any:
    from bayesseq.sequential.fit import Fit
    from bayesseq.treatment.fit import TrialFit

    return TrialFit if is_trial else Fit
