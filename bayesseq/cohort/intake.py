"""What a rule keeps of its training table, to read and check new patients' results."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from bayesseq.cohort.columns import Column
from bayesseq.cohort.keys import Range
from bayesseq.cohort.ranges import derived_range, in_words, outside
from bayesseq.cohort.reading.tables import TableSource, column_if_present, read_table
from bayesseq.cohort.sample import Sample, refuse_repeated
from bayesseq.cohort.spec import Spec
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.formats import exactly
from bayesseq.support.records import Part

__all__ = ["Intake"]


class Intake(Part):
    """By column: the plausible `ranges`, a `typical` value, and the `value_labels` of codes."""

    ranges: dict[str, Range] = Field(default_factory=dict)
    typical: dict[str, float] = Field(default_factory=dict)
    value_labels: dict[str, dict[str, str]] = Field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """Ranges that the definition does not state are derived from the patients."""
        ranges, typical = {}, {}
        for column, values in zip(sample.columns, sample.values.T, strict=True):
            seen = values[~np.isnan(values)]
            if column.levels:
                typical[column.name] = float(np.bincount(seen.astype(int)).argmax())
            else:
                ranges[column.name] = sample.spec.range_for(column.name) or derived_range(seen)
                typical[column.name] = float(f"{np.median(seen):.2g}")
        return cls(ranges=ranges, typical=typical, value_labels=dict(sample.value_labels))

    def read(self, spec: Spec, data: TableSource, wanted: Iterable[str]) -> pd.DataFrame:
        """Read new patients, each once. Bare codes mean what they meant in training."""
        table = read_table(data, [*wanted, *filter(None, [spec.id])]).copy(deep=False)
        table.attrs["value_labels"] = self.value_labels | table.attrs.get("value_labels", {})
        if spec.row_id and (cells := column_if_present(table, spec.row_id)) is not None:
            refuse_repeated(cells)
        return table

    def implausible(self, columns: Sequence[Column], values: Floats) -> Bools:
        """Which encoded values lie outside their column's range, (patient, column)."""
        limits = (self.ranges.get(column.name, (None, None)) for column in columns)
        return np.transpose([outside(*pair) for pair in zip(values.T, limits, strict=True)])

    def objection(self, name: str, value: str, called: str | None = None) -> str:
        """Why a value is not believed."""
        return (
            f"{called or name} is {value}, but only {in_words(self.ranges[name])} is plausible. "
            f"Check it and "
            "its units, or leave it blank."
        )

    def objections(self, columns: Sequence[Column], values: Floats) -> np.ndarray:
        """Each patient's `objection`s; empty text where there is none."""
        notes = np.full(len(values), "", dtype=object)
        for row, at in np.argwhere(self.implausible(columns, values)):
            objection = self.objection(columns[at].name, exactly(float(f"{values[row, at]:.12g}")))
            notes[row] = f"{notes[row]} {objection}".lstrip()
        return notes
