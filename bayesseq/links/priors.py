"""Named priors that a user can read and replace."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.printing import str_for_dist
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor import TensorVariable

from bayesseq.links.lock import one_at_a_time
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError

__all__ = [
    "Model",
    "Priors",
    "add_prior",
    "check_priors",
    "describe_priors",
    "top_level",
    "top_level_log_prior",
    "total_log_likelihood",
]

type Model = pm.Model
type Priors = Mapping[str, Callable[..., Any]]
"""Variable names to functions that create them, called as ``prior(name, dims=dims)``."""


def check_priors(priors: Priors | None, defaults: Priors) -> Priors:
    """The defaults with the user's replacements."""
    for name, prior in (priors or {}).items():
        if name not in defaults:
            near = get_close_matches(name, list(defaults), n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(defaults)}."
            raise InputError(f"The model has no prior named {name!r}. {hint}")
        if not callable(prior) or isinstance(prior, TensorVariable):
            raise InputError(
                f"The prior for {name!r} must be a function that creates the variable, "
                "such as functools.partial(pm.HalfNormal, sigma=0.5)."
            )
    return {**defaults, **(priors or {})}


def add_prior(priors: Priors, name: str, dims: str | None = None) -> Any:
    """Create the variable `name` in the current model."""
    return priors[name](name, dims=dims)


@one_at_a_time()
def describe_priors(model: pm.Model) -> str:
    """The model's free variables and their priors, one to a line. A gamma shows shape and scale."""
    return "\n".join(_describe_prior(variable) for variable in model.free_RVs)


def top_level(description: str) -> list[str]:
    """The lines of the priors that a user can set. Others may be rewritten between releases."""
    return [line for line in description.splitlines() if "(f(" not in line]


def _describe_prior(variable: TensorVariable) -> str:
    """PyMC's description, with numbers for derived parameters, such as a gamma's ``1 / beta``."""
    node = variable.owner
    inputs = [
        pt.constant(constant_fold([value])[0])
        if value.owner and all(isinstance(leaf, Constant) for leaf in graph_inputs([value]))
        else value
        for value in node.inputs
    ]
    folded = node.clone_with_new_inputs(inputs, strict=False).outputs[variable.index]
    folded.name = variable.name
    return str_for_dist(folded, formatting="plain")


@one_at_a_time()
def top_level_log_prior(model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """Log-densities of the free variables whose priors depend on no other variable.

    Reweighting the lower levels of a hierarchy as well would count their priors twice.
    """
    free = set(model.free_RVs)
    names = [rv.name for rv in model.free_RVs if free.isdisjoint(ancestors(rv.owner.inputs))]
    tree = xr.DataTree.from_dict({"posterior": posterior})
    return pm.stats.compute_log_prior(
        tree, var_names=names, model=model, extend_inferencedata=False, progressbar=False
    ).drop_attrs()


@one_at_a_time()
def total_log_likelihood(model: pm.Model, posterior: xr.Dataset) -> Floats:
    """The log-likelihood of everything that a model observes, by draw."""
    tree = xr.DataTree.from_dict({"posterior": posterior})
    parts = pm.stats.compute_log_likelihood(
        tree, model=model, extend_inferencedata=False, progressbar=False
    )
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    return np.sum(
        [part.to_numpy().reshape(count, -1).sum(axis=1) for part in parts.values()], axis=0
    )
