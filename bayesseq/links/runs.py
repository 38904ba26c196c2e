"""One run of nutpie."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import xarray as xr

from bayesseq.links.compiling import Compiled
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.labelled import coordinate
from bayesseq.support.threads import threads

__all__ = ["Effort", "Run", "run"]

_STATISTICS = ("diverging", "depth", "maxdepth_reached", "n_steps", "step_size", "energy", "logp")
_FOR_ARVIZ = {"maxdepth_reached": "reached_max_treedepth"}


class Effort(NamedTuple):
    """How carefully to sample."""

    tune: int
    target_accept: float
    thin: int


class Run(NamedTuple):
    """Draws, and the sampler's statistics."""

    posterior: xr.Dataset
    sample_stats: xr.Dataset

    def taking(self, kept: Ints) -> "Run":
        """The draws that each chain keeps, (chain, draw)."""
        places = xr.DataArray(kept, dims=("chain", "draw"))
        return Run(*(part.isel(draw=places) for part in self))


def run(
    model: pm.Model,
    program: Compiled,
    effort: Effort,
    shape: tuple[int, int],
    seed: int,
    report: Callable[[int], None],
) -> Run:
    """Sample to a `shape` of (chain, draw), and `report` the number of iterations done."""
    # Not blocking: nutpie's own wait answers Ctrl-C with a partial trace, as if it had finished.
    sampler = nutpie.sample(
        program.for_nutpie(),
        draws=shape[1] * effort.thin,
        tune=effort.tune,
        chains=shape[0],
        cores=min(shape[0], threads(), program.useful_threads()),
        seed=seed,
        target_accept=effort.target_accept,
        save_warmup=False,
        progress_bar=False,
        progress_rate=100,
        progress_callback=lambda states: report(sum(state.finished_draws for state in states)),
        blocking=False,
    )
    try:
        trace = sampler.wait().isel(draw=slice(None, None, effort.thin))
    except (KeyboardInterrupt, SystemExit):
        sampler.cancel()
        raise
    statistics = trace["sample_stats"].to_dataset()[list(_STATISTICS)].rename(_FOR_ARVIZ)
    variables = program.variables(trace["posterior"]["outputs"].to_numpy())
    return Run(_labelled(model, variables), statistics.drop_vars("draw").drop_attrs())


def _labelled(model: pm.Model, variables: Mapping[str, Floats]) -> xr.Dataset:
    def dims(name: str) -> list[str]:
        given = model.named_vars_to_dims.get(name) or [None] * (variables[name].ndim - 2)
        return ["chain", "draw", *(dim or f"{name}_dim_{at}" for at, dim in enumerate(given))]

    found = xr.Dataset({name: (dims(name), each) for name, each in variables.items()})
    return found.assign_coords(
        {
            dim: coordinate(pd.Index(labels))
            if (labels := model.coords.get(dim))
            else np.arange(size)
            for dim, size in found.sizes.items()
            if dim != "draw"
        }
    )
