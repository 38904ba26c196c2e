"""A user's own model, or draws from one, of a quantity that each patient has."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesseq.cohort.reading.labels import label_key, name_key
from bayesseq.cohort.sample import Sample
from bayesseq.features.basis import Basis
from bayesseq.posterior.regression import Regression
from bayesseq.support.convergence import Convergence, assess
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import SAMPLE_DIMS, over_draws
from bayesseq.support.messages import LINE, ROW, counted, listing, quoted

__all__ = ["as_posterior", "check_model", "checked", "refuse_missing"]

_PATIENTS_CHECKED = 200
_FEWEST_TESTED, _BY_CHANCE = 60, 0.005
_DIVERGING = ("diverging", "divergent__", "divergent")


def check_model(model: Any, kind: type[Regression[Any]], sample: Sample, has_priors: bool) -> None:
    """Refuse a model that cannot give these patients' risks or effects."""
    name, meaning = kind.QUANTITY, kind.MEANING
    if has_priors:
        raise InputError("Give model or priors, not both; build_model takes priors.")
    if name not in [variable.name for variable in getattr(model, "deterministics", [])]:
        raise InputError(
            f'model must be a PyMC model with pm.Deterministic("{name}", ...): for each patient, '
            f"{meaning}."
        )
    if discrete := [
        variable.name for variable in model.free_RVs if variable.dtype.startswith("int")
    ]:
        raise InputError(
            f"The sampler cannot draw the discrete {listing(discrete)}. Sum them out, or sample "
            "with pm.sample and give the draws to from_draws."
        )
    refuse_missing(sample)


def refuse_missing(sample: Sample) -> None:
    """Refuse patients whose values would have to be imputed."""
    if np.isnan(sample.values).any():
        raise InputError(
            'Your own model cannot be refitted to each imputation. Set missing="drop", or give '
            "from_draws its draws and the completed table that it used."
        )


def checked(draws: ArrayLike, regression: Regression[Any]) -> np.ndarray:
    """Draws as an array, (chain, draw, patient), with the patients in the cohort's order."""
    name, sample = regression.QUANTITY, regression.cohort
    if isinstance(draws, xr.Dataset | xr.DataTree):
        raise InputError(f'Give the draws of one variable, such as trace.posterior["{name}"].')
    if isinstance(draws, xr.DataArray) and draws.ndim == 3 and {"chain", "draw"} < set(draws.dims):
        draws = _in_order(draws.transpose("chain", "draw", ...), sample.labels)
    array = np.asarray(draws)
    if array.ndim != 3 or array.shape[2] != len(sample) or array[..., :1].size < 2:
        raise InputError(
            f"Draws of the {name} must have the shape (chain, draw, {len(sample)}), with a column "
            f"for each patient kept, in the table's order, not {array.shape}."
        )
    if array.shape[0] > array.shape[1]:
        raise InputError(
            f"These would be {array.shape[0]:,} chains of {counted(array.shape[1], 'draw')}. If "
            f"the "
            "order is Stan's (draw, chain, patient), give draws.swapaxes(0, 1)."
        )
    regression.check_draws(array)
    if _unrelated(array, sample):
        raise InputError(
            f"These draws of the {name} differ between patients, but not with their columns. Check "
            "that the draws and the table have the patients in the same order."
        )
    return array


def as_posterior(
    draws: np.ndarray, name: str, sample: Sample, sample_stats: Any
) -> tuple[xr.Dataset, xr.Dataset, Convergence]:
    """The posterior and sampler statistics of outside draws, and their checks, with a warning."""
    variables = {name: (("patient",), draws.reshape(-1, len(sample)))}
    posterior = over_draws((draws.shape[0], draws.shape[1]), variables, {"patient": sample.rows})
    statistics = _statistics(sample_stats, draws.shape[:2])
    # Half are those on whom the chains differ most: a chain may stray for one rare level alone.
    means, thinned = draws.mean(axis=1, dtype=float), draws[:, :: -(-draws.shape[1] // 20)]
    apart = np.argsort(means.var(axis=0) / (thinned.var(axis=1).mean(axis=0) + 1e-30))
    half = _PATIENTS_CHECKED // 2
    checked = posterior.isel(patient=np.union1d(apart[-half:], apart[:: -(-len(sample) // half)]))
    diverging = statistics["diverging"].values if "diverging" in statistics else None
    convergence = assess(checked, diverging)
    convergence.warn()
    return posterior, statistics, convergence


def _unrelated(draws: np.ndarray, sample: Sample) -> bool:
    """Whether the patients' means vary, yet neither they nor their extremity follow any column."""
    from scipy.stats import chi2, rankdata

    mean, count = draws.mean(axis=(0, 1), dtype=float), len(sample)
    if count < _FEWEST_TESTED or mean.var() <= 0.1 * draws[:, :20].var(axis=(0, 1)).mean() + 1e-20:
        return False
    basis = Basis.fit(sample.columns, sample.values, smooth=True)
    rows = np.random.default_rng(0).permutation(count)[:5000]
    features = basis.features(sample.values[rows])
    ranks = rankdata([mean[rows], np.abs(mean[rows] - np.median(mean))], axis=1)
    features, targets = (x - x.mean(axis=0) for x in (features, ranks.T))
    features, targets = (x / (np.linalg.norm(x, axis=0) + 1e-12) for x in (features, targets))
    squares, slopes = len(rows) * (features.T @ targets) ** 2, len(basis.slopes().terms)
    one, all_slopes = (
        squares.size * chi2.sf(squares.max(), 1),
        chi2.sf(squares[:slopes, 0].sum(), slopes),
    )
    return bool(min(one, all_slopes) > _BY_CHANCE)


def _statistics(given: Any, shape: tuple[int, ...]) -> xr.Dataset:
    """A sampler's statistics, with its divergences under ArviZ's name."""
    if given is None:
        return xr.Dataset()
    if isinstance(given, xr.DataTree) and "sample_stats" in given.children:
        given = given["sample_stats"]
    labelled = isinstance(given, xr.Dataset | xr.DataTree)
    name = next((name for name in _DIVERGING if name in getattr(given, "keys", tuple)()), None)
    if name is None or np.size(given[name]) != np.prod(shape):
        raise InputError(
            f"sample_stats must hold {' or '.join(_DIVERGING[:2])}, with a value for each of the "
            f"{np.prod(shape):,} draws. If the sampler has no divergences, leave it out."
        )
    flags = (
        np.asarray(
            given[name].transpose("chain", ...)
            if labelled and "chain" in given[name].dims
            else given[name]
        )
        != 0
    )
    flags = flags.T if flags.shape == shape[::-1] != shape else flags.reshape(shape)
    statistics = xr.Dataset(given.data_vars if labelled else {})
    return statistics.assign(diverging=(SAMPLE_DIMS, flags))


def _in_order(draws: xr.DataArray, labels: pd.Index) -> xr.DataArray:
    """Follow the draws' own labels where they are the patients', and not mere positions."""
    dim = draws.dims[2]
    index: pd.Index | None = draws.indexes.get(dim)
    if index is None or not index.is_unique:
        return draws
    theirs, ours = (pd.Index([label_key(label) for label in each]) for each in (index, labels))
    places = theirs.get_indexer(ours) if theirs.is_unique else index.get_indexer(labels)
    named, counting = name_key(dim) == name_key(labels.name), np.arange(len(index))
    # PyMC and Bambi count unlabelled patients from 0; Stan and R count from 1.
    from_zero, from_one = (not named and index.equals(pd.Index(counting + n)) for n in (0, 1))
    if from_zero or np.array_equal(places, counting) or (places < 0).all():
        return draws
    if from_one and ((places < 0).any() or labels.name in (LINE, ROW)):
        return draws
    if from_one or (places < 0).any():
        raise InputError(
            f"It is not clear whether the draws' {quoted(dim)} holds the patients' identifiers. If "
            "the draws are in the table's order, give draws.values. Otherwise, label every patient "
            "by the `id` column, and name the dimension after it."
        )
    return draws[:, :, places]
