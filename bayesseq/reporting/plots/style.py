"""What every plot shares. Colours differ in lightness too, so that they survive a grey printer."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayesseq.cohort.reading.labels import name_key
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.support.messages import quoted, suggest

INK, GREY, RULE = "#1b2733", "#66727f", "#d5dbe1"
BLUE, PALE_BLUE, ORANGE, PALE_ORANGE, RED = "#1d5b87", "#cfe1ee", "#b5500f", "#fae6d5", "#b3151c"
RATE_NAMES = {"fpr": "False-positive rate", "tpr": "Sensitivity"}
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Keywords for any text that holds a user's name, in which "$x$" is not mathematics."""


def axes(ax: Axes | None, size: tuple[float, float] = (7.5, 4.0)) -> Axes:
    """The caller's axes, or those of a new figure, without their top and right edges."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, *sources: Any) -> Axes:
    """Stamp the plot if any of the fits, rules or results that it shows did not converge."""
    if not all(map(_converged, sources)):
        box = {"facecolor": "white", "edgecolor": RED, "alpha": 0.8, "linewidth": 2}
        look: Any = {"color": RED, "size": 15, "weight": "bold", "rotation": 15, "zorder": 100}
        place: Any = {"ha": "center", "va": "center", "transform": ax.transAxes}
        ax.text(0.5, 0.5, "NOT CONVERGED", bbox=box, in_layout=False, **look, **place)
    return ax


def _converged(source: Any) -> bool:
    if isinstance(source, xr.Dataset):
        return bool(source.attrs.get("converged", 1))
    return source is None or source.convergence.converged


def legend(ax: Axes, *, beside: bool = False, columns: int = 2) -> None:
    """Put the key beside or above the plot, or inside it if the figure will not make room."""
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns}
    if beside:
        place = {"loc": "upper left", "bbox_to_anchor": (1.02, 1)}
    roomy = ax.figure.get_layout_engine() is not None
    key = ax.legend(
        frameon=not roomy, fontsize="small", borderaxespad=0.3, **(place if roomy else {})
    )
    for text in key.get_texts():
        text.set(**LITERAL)


def interval_name(ci_prob: float) -> str:
    """Such as "90% interval"."""
    tails(ci_prob)
    return f"{100 * ci_prob:g}% interval"


def short(name: object, width: int = 30, lines: int = 1) -> str:
    """A user's name, on at most `lines` lines of `width` characters."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
    wrapped = textwrap.wrap(text, width) or [""]
    if len(wrapped) > lines:
        # Long names tend to differ at their ends, so the middle goes.
        rest, tail = " ".join(wrapped[lines - 1 :]), width // 3
        wrapped[lines - 1 :] = [f"{rest[: width - tail - 1]}…{rest[-tail:]}"]
    return "\n".join(wrapped)


def level_ticks(ax: Axes, levels: Sequence[str]) -> None:
    """Name the positions 0, 1, ... of the horizontal axis."""
    width = 36 // max(len(levels), 1)
    upright = width >= 9 or max(map(len, levels)) <= width
    labels = [short(level, max(width, 3), 2) if upright else short(level, 14) for level in levels]
    ax.set_xticks(range(len(levels)), labels, rotation=0 if upright else 90, **LITERAL)
    ax.set_xlim(-0.5, max(len(levels), 1) - 0.5)


def position(name: str, names: Iterable[str], what: str) -> int:
    """The place of a step or column among `names`, ignoring case and spaces."""
    choices = list(names)
    keys = [name_key(choice) for choice in choices]
    if name_key(name) not in keys:
        raise InputError(f"There is no {what} {quoted(name)}. {suggest(str(name), choices)}")
    return keys.index(name_key(name))


def percent(share: float, _: object = None) -> str:
    """A tick's label."""
    return f"{100 * share:z.6g}%"


def as_percent(*axis: Axis) -> None:
    """Label shares as percentages."""
    for each in axis:
        each.set_major_formatter(FuncFormatter(percent))


def as_amount(axis: Axis) -> None:
    """Label costs in full, with separators."""
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:z,.10g}"))
