"""Sampling a model: the quickest way that passes its checks, with imputations pooled."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from bayesseq.links.compiling import compiled, data_of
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
    shares = np.bincount(imputed.of_draw).tolist() if imputed else [draws]
    own_data = data_of(model)
    separate = float(own_data.get("separation", 0)) > _NEARLY_SEPARATE

    def attempt(number: int, *, local: bool = False) -> Sampled | None:
        program = compiled(model, key, stored, local_log_density if local else pm.Model.logp)
        tune, target, thin = _EFFORTS[number]
        target = max(target, _EFFORTS[1].target_accept * (separate and not local))
        effort, runs = Effort(tune // 2 if imputed else tune, target, thin), list[Run]()
        ends = np.cumsum([0, *(chains * (effort.tune + share * thin) for share in shares)])
        title = "Sampling again, more carefully" if number else "Sampling"
        with single_blas_thread(), progress_bar(title, int(ends[-1]), progress) as report:
            for table, share in enumerate(shares):
                data = imputed.data(table) if imputed else own_data
                own_seed = int(np.random.default_rng([seed, number + 1, table]).integers(2**62))
                found = run(
                    model,
                    program.with_data(data),
                    effort,
                    (chains, share),
                    own_seed,
                    lambda done: report(int(ends[len(runs)]) + done),
                )
                if local:
                    if (kept := resampled(log_ratios(found.posterior, data), own_seed)) is None:
                        return None
                    found = found.taking(kept)
                runs.append(found)
        posterior, statistics = (
            xr.concat(parts, "draw").assign_coords(draw=np.arange(draws))
            for parts in zip(*runs, strict=True)
        )
        free = posterior[[variable.name for variable in model.free_RVs]]
        verdict = assess(free, statistics["diverging"].to_numpy(), shares, columns)
        return Sampled(posterior, statistics, verdict.model_copy(update={"attempts": number + 1}))

    best = attempt(0, local=True) if expand and EXPANSION[0] in model else None
    for number in range(len(_EFFORTS) if retry else 1):
        if best is None or _worth_retrying(best.convergence, draws * chains):
            best = attempt(number)
    assert best
    return best


def _worth_retrying(convergence: Convergence, total: int) -> bool:
    if total >= 2 * MIN_ESS:
        return not convergence.converged
    # So few draws cannot pass however they are sampled; only a failure of the sampler is cured.
    return (convergence.divergent or 0) >= 10 * MAX_DIVERGENT
