"""Sampling a model: the quickest way that passes its checks, with imputations pooled."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from bayesseq.links.compiling import Compiled, compiled, data_of
from bayesseq.links.expansion import EXPANSION, local_log_density, log_ratios, resampled
from bayesseq.links.runs import Effort, Run, run
from bayesseq.support.arrays import Ints
from bayesseq.support.convergence import MAX_DIVERGENT, MIN_ESS, Convergence, assess
from bayesseq.support.errors import InputError
from bayesseq.support.progress import progress_bar
from bayesseq.support.threads import single_blas_thread

__all__ = ["Imputed", "Sampled", "check_sampling", "imputations_for", "sample"]

MAX_DRAWS = 200_000
_IMPUTATIONS = 20
_EFFORTS = (Effort(300, 0.85, 1), Effort(600, 0.95, 2), Effort(1000, 0.99, 4))
_FEWEST_TO_WEIGH = 100  # draws of one table, to judge the tail of their weights
_NEARLY_SEPARATE = 0.7  # the cases' mean risk less the controls', beyond which steps are short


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
    expand: bool = False,
    columns: Sequence[str] = (),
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
    expand
        Whether to try the model's local expansion first, if it has one.
    columns
        The names that a failure may be laid to.
    """
    shares, own_data = np.bincount(imputed.of_draw) if imputed else [draws], data_of(model)
    expand &= EXPANSION[0] in model and chains * int(min(shares)) >= _FEWEST_TO_WEIGH
    program_of = cache(partial(compiled, model, key, stored))
    for attempt, effort in enumerate(_EFFORTS, 1):
        effort = effort._replace(tune=effort.tune // 2) if imputed else effort
        total = chains * (len(shares) * effort.tune + draws * effort.thin)
        title = "Sampling" if attempt == 1 else "Sampling again, more carefully"
        runs, done = [], 0
        with single_blas_thread(), progress_bar(title, total, progress) as report:
            for table, share in enumerate(map(int, shares)):
                found = _quickest(
                    model,
                    program_of,
                    imputed.data(table) if imputed else own_data,
                    effort,
                    (chains, share),
                    int(np.random.default_rng([seed, attempt, table]).integers(2**62)),
                    lambda more, done=done: report(done + more),  # type: ignore[misc]
                    expand=expand and attempt == 1,
                )
                runs.append(found)
                done += chains * (effort.tune + share * effort.thin)
        posterior, statistics = (
            xr.concat(parts, "draw").assign_coords(draw=np.arange(draws))
            for parts in zip(*runs, strict=True)
        )
        free = posterior[[variable.name for variable in model.free_RVs]]
        verdict = assess(free, statistics["diverging"].to_numpy(), list(shares), columns)
        if not (retry and _worth_retrying(verdict, draws * chains)):
            break
    return Sampled(posterior, statistics, verdict.model_copy(update={"attempts": attempt}))


def _quickest(
    model: pm.Model,
    program_of: Callable[[Callable[[pm.Model], Any]], Compiled],
    data: Mapping[str, np.ndarray],
    effort: Effort,
    shape: tuple[int, int],
    seed: int,
    report: Callable[[int], None],
    *,
    expand: bool,
) -> Run:
    """One table's run: of the corrected expansion if that can be trusted, or of the exact model."""
    if expand:
        found = run(
            model, program_of(local_log_density).with_data(data), effort, shape, seed, report
        )
        if (kept := resampled(log_ratios(found.posterior, data), seed)) is not None:
            return found.taking(kept)
    if float(data.get("separation", 0)) > _NEARLY_SEPARATE:
        effort = effort._replace(target_accept=max(effort.target_accept, _EFFORTS[1].target_accept))
    return run(model, program_of(pm.Model.logp).with_data(data), effort, shape, seed, report)


def _worth_retrying(convergence: Convergence, total: int) -> bool:
    if total >= 2 * MIN_ESS:
        return not convergence.converged
    # So few draws cannot pass however they are sampled; only a failure of the sampler is cured.
    return (convergence.divergent or 0) >= 10 * MAX_DIVERGENT
