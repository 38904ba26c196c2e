"""Running nutpie: compiled models reused, imputations pooled, poor runs retried."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import xarray as xr

from bayesseq.links.lock import one_at_a_time
from bayesseq.support.arrays import Ints
from bayesseq.support.convergence import MAX_DIVERGENT, MIN_ESS, Convergence, assess
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import coordinate
from bayesseq.support.progress import progress_bar
from bayesseq.support.threads import single_blas_thread, threads

__all__ = ["Imputed", "Sampled", "check_sampling", "imputations_for", "sample"]

MAX_DRAWS = 200_000
_IMPUTATIONS = 20
_KEPT_MODELS = 16
_STATISTICS = ("diverging", "depth", "maxdepth_reached", "n_steps", "step_size", "energy", "logp")
_FOR_ARVIZ = {"maxdepth_reached": "reached_max_treedepth"}


class _Effort(NamedTuple):
    tune: int
    target_accept: float
    thin: int


_EFFORTS = (_Effort(300, 0.85, 1), _Effort(600, 0.95, 2), _Effort(1000, 0.99, 4))
_compiled: dict[Hashable, Any] = {}


class Imputed(NamedTuple):
    """The completed table behind each draw of a chain, and a table's ``pm.Data`` values."""

    of_draw: Ints
    data: Callable[[int], Mapping[str, np.ndarray]]


class Sampled(NamedTuple):
    """A posterior sample."""

    posterior: xr.Dataset
    sample_stats: xr.Dataset
    convergence: Convergence


def check_sampling(draws: int, chains: int) -> None:
    """Refuse numbers of draws and chains that cannot be sampled."""
    for name, value, least in (("draws", draws, 10), ("chains", chains, 1)):
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if draws * chains > MAX_DRAWS:
        raise InputError(f"draws × chains is {draws * chains:,}; the limit is {MAX_DRAWS:,}.")


def imputations_for(draws: int) -> int:
    """How many completed tables share `draws` draws a chain."""
    return min(_IMPUTATIONS, max(2, draws // 10))


def sample(
    model: pm.Model,
    *,
    draws: int,
    chains: int,
    seed: int,
    key: Hashable | None = None,
    stored: Sequence[str] = (),
    imputed: Imputed | None = None,
    retry: bool = True,
    progress: bool | None = None,
) -> Sampled:
    """Sample a model, and again with stronger settings while its checks fail.

    Parameters
    ----------
    key
        Models with equal keys differ only in their ``pm.Data``, and share one compilation.
    stored
        Deterministics to keep beside the free variables.
    imputed
        Each completed table gets its own run, for its consecutive share of the draws.
    """
    compiled = _compile(model, key, stored)
    shares = np.bincount(imputed.of_draw).tolist() if imputed else [draws]
    free = [variable.name for variable in model.free_RVs]
    for attempt, effort in enumerate(_EFFORTS, 1):
        if imputed:
            effort = effort._replace(tune=effort.tune // 2)
        total = chains * (len(shares) * effort.tune + draws * effort.thin)
        title = "Sampling" if attempt == 1 else "Sampling again, more carefully"
        runs, done = [], 0
        with single_blas_thread(), progress_bar(title, total, progress) as report:
            for number, share in enumerate(shares):
                ready = compiled.with_data(**imputed.data(number)) if imputed else compiled
                run_seed = int(np.random.default_rng([seed, attempt, number]).integers(2**62))
                runs.append(_run(ready, effort, share, chains, run_seed, report, done))
                done += chains * (effort.tune + share * effort.thin)
        posterior = _join([run[0][[*free, *stored]] for run in runs])
        statistics = _join([run[1] for run in runs])
        within = _within_runs([run[0][free] for run in runs])
        convergence = assess(within, statistics["diverging"].to_numpy())
        convergence = convergence.model_copy(update={"attempts": attempt})
        if not (retry and _worth_retrying(convergence, draws * chains)):
            break
    labels = {
        dim: coordinate(pd.Index(model.coords[dim]))
        for dim in posterior.dims
        if model.coords.get(dim)
    }
    return Sampled(posterior.assign_coords(labels), statistics, convergence)


def _worth_retrying(convergence: Convergence, total: int) -> bool:
    if total >= 2 * MIN_ESS:
        return not convergence.converged
    # So few draws cannot pass however they are sampled; only a failure of the sampler is cured.
    return (convergence.divergent or 0) >= 10 * MAX_DIVERGENT


@one_at_a_time()
def _compile(model: pm.Model, key: Hashable | None, stored: Sequence[str]) -> Any:
    names = [*(variable.name for variable in model.free_RVs), *stored]
    if key is None:
        compiled = nutpie.compile_pymc_model(model, var_names=names)
        # nutpie fails on labels such as intervals, which are put back afterwards anyway.
        numbered = {dim: pd.RangeIndex(len(labels)) for dim, labels in compiled.coords.items()}
        return dataclasses.replace(compiled, _coords=numbered)
    compiled = _compiled.pop(key, None)
    if compiled is None:
        compiled = nutpie.compile_pymc_model(model, var_names=names)
        size = compiled.n_dim
        # PyMC's starting point would depend on the data that the model was compiled with.
        compiled = dataclasses.replace(
            compiled,
            initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
        )
    _compiled[key] = compiled
    while len(_compiled) > _KEPT_MODELS:
        del _compiled[next(iter(_compiled))]
    used = {variable.name for variable in compiled.shared_var_keys}
    shared = [*model.data_vars, *model.dim_lengths.values()]
    return compiled.with_data(
        **{v.name: v.get_value(borrow=True) for v in shared if v.name in used}
    )


def _run(
    compiled: Any,
    effort: _Effort,
    draws: int,
    chains: int,
    seed: int,
    report: Callable[[int], None],
    done: int,
) -> tuple[xr.Dataset, xr.Dataset]:
    # Not blocking: nutpie's own wait answers Ctrl-C with a partial trace, as if it had finished.
    sampler = nutpie.sample(
        compiled,
        draws=draws * effort.thin,
        tune=effort.tune,
        chains=chains,
        cores=min(chains, threads()),
        seed=seed,
        target_accept=effort.target_accept,
        save_warmup=False,
        progress_bar=False,
        progress_rate=100,
        progress_callback=lambda states: report(done + sum(s.finished_draws for s in states)),
        blocking=False,
    )
    try:
        trace = sampler.wait()
    except (KeyboardInterrupt, SystemExit):
        sampler.cancel()
        raise
    kept = {"draw": slice(None, None, effort.thin)}
    return (
        trace["posterior"].to_dataset().isel(kept),
        trace["sample_stats"].to_dataset()[list(_STATISTICS)].rename(_FOR_ARVIZ).isel(kept),
    )


def _within_runs(runs: list[xr.Dataset]) -> xr.Dataset:
    """The draws less what tells imputations apart, which is by design and no fault of the chains.

    First halves come before second halves, so that split R-hat still sees drift within a run.
    """
    if len(runs) == 1:
        return runs[0]
    centred = [run - run.mean(("chain", "draw")) for run in runs]
    half = runs[0].sizes["draw"] // 2
    parts = slice(half), slice(half, None)
    return _join([run.isel(draw=part) for part in parts for run in centred])


def _join(runs: list[xr.Dataset]) -> xr.Dataset:
    joined = xr.concat(runs, "draw").drop_attrs()
    return joined.assign_coords(draw=np.arange(joined.sizes["draw"]))
