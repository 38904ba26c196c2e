"""What cohorts and trials share: choosing the rows to train on, and accounting for the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesseq.cohort.columns import Column, infer_column
from bayesseq.cohort.outcomes import Coding, Outcome, infer_coding, read_outcome
from bayesseq.cohort.reading.labels import display, label_key, match_labels, name_key
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.tables import TableSource, find_column, read_table
from bayesseq.cohort.spec import Spec
from bayesseq.support import size_limits
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, listing, name_cells, name_rows, quoted, suggest, warn
from bayesseq.support.notes import Note, Notes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sample(ABC):
    """The patients to train on, as numbers.

    Attributes
    ----------
    columns : tuple of Column
    values : ndarray of shape (patients, columns)
        NaN only under ``missing="impute"``.
    outcome : Outcome
    rows : ndarray of shape (patients,)
        The patients' positions in the table given.
    labels : Index
        Their identifiers; without `id`, the caller's index or the file's line numbers.
    dropped : Index
        The labels of patients left out for missing values.
    notes : tuple of Note
        What was left out, will be imputed or looks odd: counts, and no identifiers.
    """

    columns: tuple[Column, ...]
    values: Floats
    outcome: Outcome
    rows: Ints
    labels: pd.Index
    dropped: pd.Index
    notes: Notes

    def __len__(self) -> int:
        return len(self.values)

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The study or trial."""

    @property
    def weights(self) -> Floats:
        """How much of the population each patient stands for; they average 1."""
        return np.ones(len(self))

    @property
    def fixed_shares(self) -> tuple[Bools, ...]:
        """The groups whose shares of the population are stated, and not estimated."""
        return ()

    @abstractmethod
    def imputation(self, seed: int, number: int) -> Floats:
        """One completed copy of `values`, for a model to be fitted to."""

    def check_read_as(self, spec: Spec) -> None:
        """Refuse a definition that would have read these patients' table differently."""
        if not spec.reads_like(self.spec):
            kind = type(spec).__name__.lower()
            raise InputError(
                f"These patients were loaded for a {type(self.spec).__name__.lower()} whose "
                f"columns, outcome or rows differ from this {kind}'s. Pass the table itself."
            )

    def __repr__(self) -> str:
        sizes = f"{counted(len(self), 'patient')}, {counted(len(self.columns), 'column')}"
        return f"<{type(self).__name__}: {sizes}>"

    def take(self, positions: ArrayLike) -> Self:
        """Return some of the patients, with the same columns and codes."""
        chosen = np.asarray(positions)
        parts: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict[str, Any] = {
            k: v[chosen] for k, v in parts.items() if isinstance(v, np.ndarray)
        }
        return replace(
            self, labels=self.labels[chosen], outcome=self.outcome.take(chosen), **arrays
        )

    def describe(self) -> pd.DataFrame:
        """Return each column's inferred type, its levels and its count of missing values."""
        return pd.DataFrame(
            {
                "type": ["ordered" if c.ordered else c.kind for c in self.columns],
                "levels": [", ".join(column.levels) for column in self.columns],
                "missing": np.isnan(self.values).sum(axis=0),
            },
            index=pd.Index([column.name for column in self.columns], name="column"),
        )


@dataclass(frozen=True)
class Selection:
    """The rows still in play, their positions in the table given, and what became of the rest."""

    table: pd.DataFrame
    rows: Ints
    notes: Notes = ()

    def keep(self, kept: Bools, reason: str) -> "Selection":
        """Narrow the selection, and note how many rows were left out for `reason`."""
        if kept.all():
            return self
        note = Note(
            "left_out", f"Left out {int((~kept).sum()):,} of {counted(len(kept), 'row')}: {reason}."
        )
        return Selection(self.table.loc[kept], self.rows[kept], (*self.notes, note))


def origin_notes(table: pd.DataFrame) -> Notes:
    """A note if the table is marked as synthetic."""
    return (Note("synthetic", "The data are synthetic."),) if table.attrs.get("synthetic") else ()


def select_rows(spec: Spec, data: TableSource, others: Sequence[str] = ()) -> Selection:
    """Read the table, check that it has every column, and apply `where`."""
    wanted = [spec.outcome, *others, *spec.columns, *spec.where]
    wanted += [spec.id] if spec.id else []
    table = read_table(data, wanted)
    for name in wanted:
        find_column(table, name)
    selection = Selection(table, np.arange(len(table)), origin_notes(table))
    if table.iloc[:, 0].isna().any():
        selection = selection.keep(table.notna().any(axis="columns").to_numpy(), "they are empty")
    if not len(selection.rows):
        raise InputError("The table has a header but no patients.")
    for name, labels in spec.where.items():
        kept = _rows_with(find_column(selection.table, name), labels)
        # A filter on the identifier must not put identifiers into the notes.
        allowed = (
            "listed" if name_key(name) == name_key(spec.id) else " or ".join(map(display, labels))
        )
        selection = selection.keep(kept, f"{name} is not {allowed}")
    size_limits.check_limit(
        len(selection.rows), size_limits.MAX_FIT_ROWS, "rows to fit", "Fit a sample."
    )
    return selection


def _rows_with(cells: pd.Series, labels: Sequence[object]) -> Bools:
    found = read_levels(cells, known=labels)
    matched = match_labels(found.keys, labels)
    for place in set(range(len(labels))).difference(matched):
        if label_key(labels[place]) not in found.keys:
            raise InputError(
                f"where: no row has {quoted(labels[place])} in column {quoted(cells.name)}. "
                f"{suggest(str(labels[place]), found.spellings)}"
            )
    return found.recode(matched) >= 0


def build_sample(
    spec: Spec, selection: Selection, essential: Mapping[str, Floats]
) -> tuple[dict[str, Any], Bools]:
    """Encode the selected rows under the spec's policy on missing values.

    `essential` holds further columns that, like the outcome, are never imputed. Returns the
    fields of a `Sample`, and which of the selected rows it keeps.
    """
    coding = infer_coding(selection.table, spec)
    outcome = read_outcome(selection.table, spec.outcome, coding)
    columns, values = _infer_columns(selection.table, spec)
    labels = patient_labels(selection.table, spec.id)
    gaps = {name: np.isnan(v) for name, v in {spec.outcome: outcome.values, **essential}.items()}
    if spec.missing != "impute":
        gaps |= dict(zip(spec.columns, np.isnan(values).T, strict=True))
    kept = ~np.any(list(gaps.values()), axis=0)
    if not kept.all():
        selection = _drop(spec, selection, gaps, labels)
        # Levels that only the dropped patients had must count as unseen.
        columns, values = _infer_columns(selection.table, spec)
    outcome = outcome.take(kept)
    _check_outcome(outcome, spec.outcome)
    notes = (*selection.notes, *_outcome_notes(spec.outcome, coding))
    return {
        "columns": columns,
        "values": values,
        "outcome": outcome,
        "rows": selection.rows,
        "labels": labels[kept],
        "dropped": labels[~kept],
        "notes": (*notes, *_column_notes(spec.columns, values, outcome.values)),
    }, kept


def patient_labels(table: pd.DataFrame, id_column: str | None) -> pd.Index:
    if id_column is None:
        return table.index
    cells = find_column(table, id_column)
    text = cells.astype(str).fillna("").str.strip()
    if (blank := (text == "").to_numpy()).any():
        raise InputError(
            f"The identifier {quoted(id_column)} is blank in {name_rows(table.index[blank])}. "
            "Fill it in, or remove those rows."
        )
    if (repeated := text.str.lower().duplicated(keep=False).to_numpy()).any():
        raise InputError(
            f"Column {quoted(id_column)} repeats patients: {name_cells(cells, repeated)}. "
            "Keep one row for each patient; `where` can pick one visit."
        )
    return pd.Index(cells if cells.dtype.kind in "iuf" else text, name=id_column)


def _infer_columns(table: pd.DataFrame, spec: Spec) -> tuple[tuple[Column, ...], Floats]:
    columns = []
    values = np.empty((len(table), len(spec.columns)))
    for j, name in enumerate(spec.columns):
        column, values[:, j] = infer_column(find_column(table, name), name, spec)
        if np.isnan(values[:, j]).all():
            raise InputError(f"Column {quoted(name)} is missing in every row. Leave it out.")
        columns.append(column)
    return tuple(columns), values


def _counts(gaps: Mapping[str, Bools]) -> str:
    return ", ".join(f"{name} {int(gap.sum()):,}" for name, gap in gaps.items() if gap.any())


def _drop(
    spec: Spec, selection: Selection, gaps: Mapping[str, Bools], labels: pd.Index
) -> Selection:
    incomplete = np.any(list(gaps.values()), axis=0)
    rows = name_rows(selection.table.index[incomplete])
    if spec.missing == "error":
        raise InputError(
            f"Values are missing in {int(incomplete.sum()):,} of {counted(len(labels), 'row')} "
            f'({rows}). By column: {_counts(gaps)}. Set missing="drop" to leave those patients '
            'out, or missing="impute" to keep all whose outcome is known.'
        )
    if incomplete.all():
        raise InputError(
            f"Every row has a missing value. By column: {_counts(gaps)}. "
            'Leave out the emptiest columns, or set missing="impute".'
        )
    narrowed = selection.keep(~incomplete, f"values are missing ({_counts(gaps)})")
    who = f"{spec.id} {listing(labels[incomplete], 5)}" if spec.id else rows
    warn(f"{narrowed.notes[-1]} They are {who}.")
    return narrowed


def _check_outcome(outcome: Outcome, name: str) -> None:
    if np.ptp(outcome.values) == 0:
        value = outcome.label(outcome.values[0])
        raise InputError(
            f"The outcome {quoted(name)} is {value} for all "
            f"{counted(len(outcome.values), 'patient')} to train on, so there is nothing to "
            "learn. Check `positive`, `where` and `missing`."
        )


def _outcome_notes(name: str, coding: Coding) -> list[Note]:
    if len(coding.positive) + len(coding.negative) <= 2:
        return []
    positive, negative = ", ".join(coding.positive), ", ".join(coding.negative)
    text = f"The outcome {name} counts as positive at {positive} and as negative at {negative}."
    return [Note("coding", text)]


def _column_notes(names: Sequence[str], values: Floats, outcome: Floats) -> Iterator[Note]:
    if (gaps := np.isnan(values)).any():
        patients = counted(int(gaps.any(axis=1).sum()), "patient")
        counts = _counts(dict(zip(names, gaps.T, strict=True)))
        yield Note("imputed", f"Missing values of {patients} are imputed ({counts}).")
    first_with: dict[int, str] = {}
    for name, column in zip(names, values.T, strict=True):
        twin = first_with.setdefault(hash(column.tobytes()), name)
        if np.nanmin(column) == np.nanmax(column):
            oddity = "is constant, so it carries no information"
        elif twin != name:
            oddity = f"duplicates column {twin}"
        elif np.array_equal(column, outcome) or np.array_equal(column, 1 - outcome):
            oddity = "gives the outcome exactly; check that it is not a copy"
        else:
            continue
        yield Note("column", f"Column {name} {oddity}.")
