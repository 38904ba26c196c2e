"""What cohorts and trials share: choosing the rows to train on, and accounting for the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesseq.cohort.columns import Column, infer_column
from bayesseq.cohort.design import Design, read_design, read_weights
from bayesseq.cohort.gaps import check_dropped
from bayesseq.cohort.imputation import impute
from bayesseq.cohort.outcomes import Coding, Outcome, infer_coding, read_outcome
from bayesseq.cohort.reading.labels import label_key, match_labels, name_key
from bayesseq.cohort.reading.levels import read_levels, value_labels
from bayesseq.cohort.reading.numbers import parse_numbers
from bayesseq.cohort.reading.tables import TableSource, find_column
from bayesseq.cohort.slips import refuse_implausible, without_slips
from bayesseq.cohort.spec import Spec
from bayesseq.support import size_limits
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, listing, name_cells, name_rows, quoted, suggest, warn
from bayesseq.support.notes import Note, Notes

_MOST_INTERCEPTS = 1000  # a fit holds every draw of each


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sample(ABC):
    """The patients to train on, as numbers.

    Attributes
    ----------
    columns : tuple of Column
    values : ndarray of shape (patients, columns)
        NaN only under ``missing="impute"``.
    outcome : Outcome
    design : Design
        The weights and clusters. In a fit's patients, also the chances of a known outcome.
    rows : ndarray of shape (patients,)
        The patients' positions in the table given.
    labels : Index
        Their identifiers; without `id`, the caller's index or the file's line numbers.
    dropped : Index
        The labels of patients left out for missing values.
    notes : tuple of Note
        What was left out, will be imputed or looks odd: counts, and no identifiers.
    value_labels : dict
        By column, the labels that SPSS or Stata gave the codes.
    """

    columns: tuple[Column, ...]
    values: Floats
    outcome: Outcome
    design: Design
    rows: Ints
    labels: pd.Index
    dropped: pd.Index
    notes: Notes
    value_labels: Mapping[str, dict[str, str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The study or trial."""

    @property
    def weights(self) -> Floats:
        """How much of the population each patient stands for; they average 1."""
        return self.design.sampling

    @cached_property
    def intercepts(self) -> Ints | None:
        """The clusters, if a model can give each its own intercept."""
        possible = 1 < self.design.cluster_count <= _MOST_INTERCEPTS and not self.outcome_is_shared
        return self.design.clusters if possible else None

    @cached_property
    def outcome_is_shared(self) -> bool:
        """Whether a cluster has only ever one outcome, as one patient's repeat samples do."""
        if (clusters := self.design.clusters) is None:
            return False
        known = self.design.known
        return pd.Series(self.outcome.values[known]).groupby(clusters[known]).nunique().max() == 1

    @cached_property
    def likelihood_weights(self) -> Floats:
        """Each outcome's weight in a model, scaled so that their mean is as sure as it really is.

        An outcome that is unknown for reasons in the columns just drops out of a regression on
        them. The scaling also allows for any clusters that have no `intercepts`.
        """
        design, outcome = self.design, self.outcome.filled
        weights = design.counted if self.outcome.selective else design.sampling * design.known
        residuals = outcome - np.average(outcome, weights=weights)
        scores = weights * residuals
        pooled = design.totals(scores) if self.intercepts is None else scores
        variance = max(np.sum(scores**2), np.sum(pooled**2))
        return weights * round(float(np.sum(scores * residuals) / variance), 9)

    @property
    def fixed_shares(self) -> tuple[Bools, ...]:
        """The groups whose shares of the population are stated, and not estimated."""
        return ()

    @abstractmethod
    def imputation(self, seed: int, number: int) -> Floats:
        """One completed copy of `values`, for a model to be fitted to."""

    def guessed_outcomes(self, given: Floats, rng: np.random.Generator) -> Floats:
        """The outcomes to impute `values` from. Unknown ones are drawn, using any `given` too."""
        if self.design.known.all() or not np.isnan(self.values).any():
            return self.outcome.filled
        table = np.column_stack([self.values, self.outcome.values])
        columns = (*self.columns, Column(name=self.spec.outcome, kind="numeric"))
        return impute(table, columns, given, rng)[:, -1]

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
        parts: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays: dict[str, Any] = {
            k: v[chosen] for k, v in parts.items() if isinstance(v, np.ndarray)
        }
        design = self.design.take(chosen)
        if self.spec.weight:
            design = replace(design, sampling=design.sampling / design.sampling.mean())
        arrays |= {"outcome": self.outcome.take(chosen), "design": design}
        return replace(self, labels=self.labels[chosen], **arrays)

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
    """Notes on whether the table is synthetic, and on what was skipped in its file."""
    texts = {
        "synthetic": table.attrs.get("synthetic") and "The data are synthetic.",
        "skipped": table.attrs.get("skipped"),
    }
    return tuple(Note(topic, text) for topic, text in texts.items() if text)


def select_rows(spec: Spec, data: TableSource) -> Selection:
    """Read the table, check that it has every column, and apply `where`."""
    table = spec.read(data)
    for name in spec.needed_columns:
        find_column(table, name)
    selection = Selection(table, np.arange(len(table)), origin_notes(table))
    if table.iloc[:, 0].isna().any():
        selection = selection.keep(table.notna().any(axis="columns").to_numpy(), "they are empty")
    if not len(selection.rows):
        raise InputError("The table has a header but no patients.")
    for name, labels in spec.where.items():
        kept = rows_with(find_column(selection.table, name), labels)
        # The values listed may be people's, and notes go into the report.
        selection = selection.keep(kept, f"{name} is not among the values in `where`")
    selection = selection.keep(read_weights(spec, selection.table) > 0, "their weight is 0")
    size_limits.check_limit(
        len(selection.rows), size_limits.MAX_FIT_ROWS, "rows to fit", "Fit a sample."
    )
    return selection


def rows_with(cells: pd.Series, labels: Sequence[object]) -> Bools:
    """The rows that have one of the labels, each of which some row must have."""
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
    spec: Spec, selection: Selection, essential: Mapping[str, Floats], arms: Floats | None = None
) -> tuple[dict[str, Any], Bools]:
    """Encode the selected rows under the spec's policy on missing values.

    `essential` holds further columns that are never imputed. Returns the
    fields of a `Sample`, and which of the selected rows it keeps.
    """
    coding = infer_coding(selection.table, spec)
    outcome = read_outcome(selection.table, spec.outcome, coding)
    columns, values = _infer_columns(selection.table, spec)
    labels = patient_labels(selection.table, spec.row_id)
    gaps = {name: np.isnan(v) for name, v in essential.items()}
    if spec.missing != "impute":
        name = f"{spec.outcome} or {spec.time}" if spec.time else spec.outcome
        gaps = {name: outcome.missing, **gaps}
        gaps |= dict(zip(spec.columns, np.isnan(values).T, strict=True))
    kept = ~np.any([np.zeros(len(values), bool), *gaps.values()], axis=0)
    if not kept.all():
        if spec.missing == "drop":
            check_dropped(
                columns, values, outcome, kept, np.zeros(len(kept)) if arms is None else arms
            )
        selection = _drop(spec, selection, gaps, labels)
        # Levels that only the dropped patients had must count as unseen.
        columns, values = _infer_columns(selection.table, spec)
    table, numeric = selection.table, [not column.levels for column in columns]
    for name, own in zip(compress(spec.columns, numeric), values.T[numeric], strict=True):
        refuse_implausible(spec, find_column(table, name), own)
    outcome, tamed = without_slips(spec, find_column(table, spec.outcome), outcome.take(kept))
    outcome.check(spec.outcome)
    notes = (*selection.notes, *_outcome_notes(spec.outcome, coding), *tamed)
    measured = [*compress(spec.columns, numeric), *[spec.outcome] * (not outcome.binary)]
    notes += tuple(_limit_notes(spec, table, measured))
    coded = [spec.outcome, *essential, *(column.name for column in columns if column.levels)]
    labelled = {name_key(name): value_labels(find_column(table, name)) for name in coded}
    return {
        "columns": columns,
        "values": values,
        "outcome": outcome,
        "design": read_design(spec, selection.table, outcome.known),
        "rows": selection.rows,
        "labels": labels[kept],
        "dropped": labels[~kept],
        "value_labels": {key: own for key, own in labelled.items() if own},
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
    refuse_repeated(cells)
    return pd.Index(cells if cells.dtype.kind in "iuf" else text, name=id_column)


def refuse_repeated(identifiers: pd.Series) -> None:
    """Refuse a patient who has several rows."""
    text = identifiers.astype(str).fillna("").str.strip().str.lower()
    if (repeated := (text.duplicated(keep=False) & (text != "")).to_numpy()).any():
        name = quoted(identifiers.name)
        raise InputError(
            f"Column {name} repeats patients: {name_cells(identifiers, repeated)}. Give each "
            f"patient one row. For a study of repeat visits, set cluster={name}, or let `where` "
            "pick one."
        )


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
            f'({rows}). By column: {_counts(gaps)}. Set missing="impute" to keep those '
            'patients and correct for what is missing, or missing="drop" to leave them out.'
        )
    if incomplete.all():
        raise InputError(
            f"Every row has a missing value. By column: {_counts(gaps)}. "
            'Leave out the emptiest columns, or set missing="impute".'
        )
    narrowed = selection.keep(~incomplete, f"values are missing ({_counts(gaps)})")
    who = f"{spec.id} {listing(labels[incomplete], 5)}" if spec.row_id else rows
    warn(f"{narrowed.notes[-1]} They are {who}.")
    return narrowed


def _outcome_notes(name: str, coding: Coding) -> list[Note]:
    if len(coding.positive) + len(coding.negative) <= 2:
        return []
    positive, negative = ", ".join(coding.positive), ", ".join(coding.negative)
    text = f"The outcome {name} counts as positive at {positive} and as negative at {negative}."
    return [Note("coding", text)]


def _limit_notes(spec: Spec, table: pd.DataFrame, names: Iterable[str]) -> Iterator[Note]:
    parsed = {name: parse_numbers(find_column(table, name), spec.codes_for(name)) for name in names}
    if counts := _counts({name: found.beyond != 0 for name, found in parsed.items()}):
        text = f"Results given as below or above a limit count as just beyond it ({counts})."
        yield Note("limits", text)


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
