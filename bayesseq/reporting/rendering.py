"""From tables and plots to HTML."""

import io
import math
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import style as matplotlib_style
from matplotlib.figure import Figure

from bayesseq.reporting.plots.style import GREY, INK, interval_name
from bayesseq.support.convergence import Convergence
from bayesseq.support.formats import chance, count, money
from bayesseq.support.messages import counted
from bayesseq.support.notes import about, apart_from

__all__ = ["Page", "Plot", "diagnostics", "render"]

_LOOK: Any = {
    "svg.fonttype": "none",  # text stays text: searchable, and in any script
    "font.size": 9,
    "legend.fontsize": 8.5,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
}
_GROUP_IDS = re.compile(r'<g id="[^"]*"')  # they would repeat from plot to plot


class Plot(NamedTuple):
    """A function that draws on ``ax``, and the inches that it needs."""

    draw: Callable[..., object]
    size: tuple[float, float]


class Page(NamedTuple):
    """A template's name and everything that it shows."""

    template: str
    tables: Mapping[str, pd.DataFrame]
    results: Mapping[str, xr.Dataset]
    plots: Mapping[str, Plot]
    facts: Mapping[str, Any]

    @property
    def failure(self) -> str | None:
        """Why the results must not be relied on, if the sampler or a solver did not converge."""
        verdicts = (group.attrs for group in self.results.values())
        return next((v["convergence"] for v in verdicts if not v.get("converged", 1)), None)


def render(page: Page, ci_prob: float) -> str:
    """Fill the page's template. Every value is escaped."""
    return (
        _environment(getattr(page.facts["spec"], "currency", None))
        .get_template(page.template)
        .render(
            tables=page.tables,
            plots={name: _svg(name, plot) for name, plot in page.plots.items()},
            interval=interval_name(ci_prob),
            failure=page.failure,
            **page.facts,
        )
    )


def diagnostics(convergence: Convergence) -> pd.DataFrame:
    """The sampler's checks: each one's `value`, its `limit` and whether it `passed`."""
    checks = convergence.checks
    return pd.DataFrame(list(checks.values()), pd.Index(list(checks), name="check"))


def _svg(name: str, plot: Plot) -> Markup:
    written = io.StringIO()
    look: Any = ["default", {**_LOOK, "svg.hashsalt": name}]
    with matplotlib_style.context(look), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has more fonts
        figure = Figure(plot.size, layout="constrained")
        plot.draw(ax=figure.add_subplot())
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(written, format="svg", metadata=unsigned, transparent=True)
    text = written.getvalue()
    return Markup(_GROUP_IDS.sub("<g", text[text.index("<svg") :]))


_STYLES: dict[str, Callable[[float], str]] = {
    "percent": "{:z.1%}".format,
    "points": lambda value: f"{100 * value:+z.1f}",
    "count": count,
    "ratio": "{:z.2f}".format,
    "score": "{:z.3f}".format,
    "chance": chance,
}


def _number(value: float, style: str, currency: str | None) -> str:
    """A value in a named style, or else under the format specification `style`."""
    if not math.isfinite(value):
        return "–"
    if style in ("amount", "total"):
        text = money(float(f"{value:.4g}") if style == "total" else value, currency)
    else:
        text = _STYLES[style](value) if style in _STYLES else format(value, style)
    return text.replace("-", "−")


@cache
def _environment(currency: str | None) -> Environment:
    environment = Environment(
        loader=PackageLoader("bayesseq.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"number": partial(_number, currency=currency), "counted": counted}
    environment.globals |= {"about": about, "apart_from": apart_from}
    return environment
