"""A PyMC model as the function that nutpie samples.

nutpie's own wrapper is compiled afresh in every process, which takes several times as long as
sampling a small cohort. So it is given PyTensor's function instead. PyTensor keeps that on disk
under a hash of the whole graph, with the data as arguments, and so cannot serve a stale model.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from timeit import repeat
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.graph.replace import graph_replace

from bayesseq.links.lock import one_at_a_time
from bayesseq.support.arrays import Floats

__all__ = ["Compiled", "compiled", "data_of"]

_KEPT_MODELS = 16
_SECONDS_A_THREAD = 15e-6
_kept: dict[Hashable, "Compiled"] = {}


class Compiled(NamedTuple):
    """A `function` from a point and the `data` to the log-density, its gradient and the outputs.

    The outputs are the variables of `shapes`, flattened and joined. Chains begin about `start`.
    """

    function: Callable[..., tuple[Floats, Floats, Floats]]
    data: tuple[tuple[str, np.ndarray], ...]
    start: Floats
    shapes: dict[str, tuple[int, ...]]

    def with_data(self, new: Mapping[str, np.ndarray]) -> "Compiled":
        """The same model of other data."""
        return self._replace(
            data=tuple(
                (name, np.asarray(new.get(name, old), old.dtype, order="C"))
                for name, old in self.data
            )
        )

    def useful_threads(self) -> int:
        """Each call holds Python's lock for a moment, so chains of quick ones only queue for it."""
        data = [array for _, array in self.data]
        seconds = min(repeat(lambda: self.function(self.start, *data), number=1, repeat=10))
        return max(1, int(seconds / _SECONDS_A_THREAD))

    def for_nutpie(self) -> Any:
        """The model for ``nutpie.sample``, whose one variable is the `outputs`."""
        function, data, start = self.function, [array for _, array in self.data], self.start

        def log_density(point: Floats) -> tuple[float, Floats]:
            value, gradient, _ = function(point, *data)
            # nutpie aborts on a slope of exactly zero when it restarts its step size, and rounding
            # gives one near a scale of zero.
            return float(value), gradient + 1e-100

        return from_pyfunc(
            len(start),
            lambda: log_density,
            lambda *_: lambda point: {"outputs": function(point, *data)[2]},
            [np.dtype(float)],
            [(sum(map(prod, self.shapes.values())),)],
            ["outputs"],
            make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(
                start - 1, start + 1
            ),
        )

    def variables(self, outputs: Floats) -> dict[str, Floats]:
        """Each variable's draws, from the outputs over (chain, draw)."""
        parts = np.split(outputs, np.cumsum([*map(prod, self.shapes.values())])[:-1], axis=-1)
        return {
            name: part.reshape(*outputs.shape[:2], *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }


@one_at_a_time()
def compiled(
    model: pm.Model,
    key: Hashable | None,
    stored: Sequence[str],
    log_density: Callable[[pm.Model], Any],
) -> Compiled:
    """Compile a model to give its free variables and those `stored`.

    Models with equal keys differ only in their data, and share one graph within a process.
    """
    if key is None:
        return _compile(model, stored, log_density(model))
    key = key, log_density
    found = _kept.pop(key, None) or _compile(model, stored, log_density(model))
    # PyMC's starting point would depend on the data that the model was compiled with.
    _kept[key] = found = found._replace(start=np.zeros_like(found.start))
    while len(_kept) > _KEPT_MODELS:
        del _kept[next(iter(_kept))]
    return found.with_data(data_of(model))


def data_of(model: pm.Model) -> dict[str, np.ndarray]:
    """The values of a model's data and of its dimensions' lengths."""
    shared = [*model.data_vars, *model.dim_lengths.values()]
    return {v.name: v.get_value(borrow=True) for v in shared if hasattr(v, "get_value")}


# With fast maths, a function rounds differently when it comes from the disk, and so a seed's first
# run would differ from its later ones.
@pytensor.config.change_flags(numba__fastmath=False)
def _compile(model: pm.Model, stored: Sequence[str], density: Any) -> Compiled:
    values, wanted = model.value_vars, [*model.free_RVs, *(model[name] for name in stored)]
    outputs = model.replace_rvs_by_values(wanted)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):  # these run once
        initial = model.initial_point(random_seed=0)
        start = [initial[value.name] for value in values]
        found = pm.compile(values, outputs, on_unused_input="ignore")(*start)

    # The sizes are data too, so that one compilation serves tables of any width.
    point = pt.dvector("point")
    ends = pytensor.shared(np.cumsum([0, *(each.size for each in start)]))
    pieces = {}
    for at, (value, each) in enumerate(zip(values, start, strict=True)):
        piece = point[ends[at] : ends[at + 1]] if each.ndim else point[ends[at]]
        piece = piece.reshape(each.shape) if each.ndim > 1 else piece
        pieces[value] = pt.specify_shape(piece, value.type.shape).astype(value.dtype)
    joined = pt.concatenate([each.ravel().astype("float64") for each in outputs])
    density, joined = graph_replace([density, joined], pieces, strict=False)
    density = pm.pytensorf.rewrite_pregrad(density)
    function = pm.compile([point], [density, pt.grad(density, point), joined], mode="NUMBA")
    function.vm.jit_fn.targetoptions["nogil"] = True  # so that chains share the cores
    result = Compiled(
        function.vm.jit_fn,
        tuple((str(each.name), each.get_value(borrow=True)) for each in function.get_shared()),
        np.concatenate([each.ravel() for each in start], dtype=float),
        {variable.name: each.shape for variable, each in zip(wanted, found, strict=True)},
    ).with_data({})
    result.function(result.start, *(array for _, array in result.data))  # numba compiles here
    return result
