"""Fitting a study or a trial."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from bayesseq.cohort import Study, Trial
from bayesseq.rules.loading import load_rule
from bayesseq.sequential.fit import Fit
from bayesseq.sequential.fitting import build_study_model, fit_study, study_from_draws
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.treatment import TrialFit, build_trial_model, fit_trial, trial_from_draws

if TYPE_CHECKING:
    import pymc as pm

    from bayesseq.links.priors import Priors

__all__ = ["build_model", "fit", "from_draws"]


def fit(
    spec: Study | Trial,
    data: Any,
    *,
    link: str = "gp",
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    model: "pm.Model | None" = None,
    priors: "Priors | None" = None,
    retry: bool = True,
    progress: bool | None = None,
) -> Fit | TrialFit:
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
    return (fit_study if _is_study(spec) else fit_trial)(
        spec,  # type: ignore[arg-type]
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
) -> "pm.Model":
    """The PyMC model that `fit` samples, to inspect, or to extend and pass back as ``model``."""
    build: Any = build_study_model if _is_study(spec) else build_trial_model
    return build(spec, data, link=link, priors=priors)


def from_draws(spec: Study | Trial, data: Any, draws: ArrayLike, **options: Any) -> Fit | TrialFit:
    """Make a fit from anyone's posterior draws.

    Parameters
    ----------
    draws : (chain, draw, patient)
        For a study, each patient's risk given every test; for a trial, their treatment effect.
        The patients are those kept, in the table's order.
    link : str, optional
        The features on which the draws are projected, for earlier steps and new patients.
    seed : int, optional
        Of the bootstrap weights.
    sample_stats : Dataset, optional
        A study's sampler statistics, so that divergences count against convergence.
    """
    make: Any = study_from_draws if _is_study(spec) else trial_from_draws
    return make(spec, data, draws, **options)


def _is_study(spec: object) -> bool:
    if not isinstance(spec, Study | Trial):
        raise InputError(
            f"The first argument must be a Study or a Trial, not {type(spec).__name__}. "
            "Read a study file with Study.from_toml or Trial.from_toml."
        )
    return isinstance(spec, Study)


_HDF5 = b"\x89HDF"


def load(path: PathLike) -> Any:
    """Open a saved fit, protocol or treatment rule. No code in the file is ever run.

    A fit's further groups, such as its front, are in its `saved` attribute.
    """
    try:
        with Path(path).open("rb") as file:
            is_results = file.read(len(_HDF5)) == _HDF5
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return _load_fit(path) if is_results else load_rule(path)


def _load_fit(path: PathLike) -> Any:
    from bayesseq.posterior.netcdf import read_tree
    from bayesseq.sequential.fit import Fit
    from bayesseq.treatment import TrialFit

    tree = read_tree(path)
    fit = (TrialFit if tree.attrs.get("kind") == "trial" else Fit).from_datatree(tree)
    fit.convergence.warn()
    return fit
