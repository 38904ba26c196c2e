"""Draws, and patients, summarised as tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.cohort.columns import shown
from bayesseq.cohort.sample import Sample
from bayesseq.support.arrays import Bools
from bayesseq.support.disclosure import FEWEST_SHOWN, pooled
from bayesseq.support.intervals import interval
from bayesseq.support.labelled import SAMPLE_DIMS

__all__ = ["characteristics", "participants", "summarise"]


def summarise(draws: xr.Dataset, ci_prob: float, dim: str | None = None) -> pd.DataFrame:
    """Summarise the variables that run over draws and `dim`, with a row for each of its values.

    An estimate `x` is a posterior mean, with `x_lower` and `x_upper`.
    """
    columns: dict[object, object] = {}
    for name, variable in draws.data_vars.items():
        if set(variable.dims) == {*SAMPLE_DIMS, *filter(None, [dim])}:
            values = variable.transpose(*SAMPLE_DIMS, ...).to_numpy()
            stacked = values.reshape(values.shape[0] * values.shape[1], -1)
            names = name, f"{name}_lower", f"{name}_upper"
            columns |= dict(zip(names, interval(stacked, ci_prob), strict=True))
    return pd.DataFrame(columns, index=draws.indexes[dim] if dim else None)


def characteristics(sample: Sample, groups: Mapping[str, Bools]) -> pd.DataFrame:
    """Each column by group, as text: the median and quartiles, or the count of each level.

    Rare levels are counted together.
    """
    rows = {}
    columns = [shown(sample.spec, column) for column in sample.columns]
    for column, values in zip(columns, sample.values.T, strict=True):
        seen = [values[members & ~np.isnan(values)] for members in groups.values()]
        shared = [column.kind, f"{np.isnan(values).sum():,}"]
        if not column.levels:
            rows[column.name, ""] = [*map(_quartiles, seen), *shared]
        joined = pooled([np.sum(values == code) for code in range(len(column.levels))])
        for codes in joined[column.kind == "binary" and len(joined) == 2 :]:
            counts = ((np.isin(each, codes).sum(), max(len(each), 1)) for each in seen)
            level = " or ".join(column.levels[code] for code in codes)
            rows[column.name, level] = [*(f"{n:,} ({n / of:.0%})" for n, of in counts), *shared]
    index = pd.MultiIndex.from_tuples(rows, names=["column", "level"])
    return pd.DataFrame(rows.values(), index, [*groups, "type", "missing"])


def _quartiles(values: np.ndarray) -> str:
    if len(values) < FEWEST_SHOWN:
        return "too few to show"
    quartiles = np.quantile(values, [0.5, 0.25, 0.75])
    text = (np.format_float_positional(q, 3, fractional=False, trim="-") for q in quartiles)
    return "{} ({} to {})".format(*text)


def participants(sample: Sample, groups: Mapping[str, Bools]) -> pd.DataFrame:
    """Each group's `patients`, and how many had the outcome, had not, or are `unknown`."""
    outcome = sample.outcome
    kinds = {"patients": np.ones(len(sample), dtype=bool)}
    if outcome.binary:
        kinds |= {"positive": outcome.values == 1, "negative": outcome.values == 0}
    kinds["unknown"] = ~outcome.known
    counts = np.array(list(groups.values()), dtype=int) @ np.transpose(list(kinds.values()))
    return pd.DataFrame(counts, pd.Index(list(groups), name="group"), list(kinds))
