"""What studies and trials share: how to read a table."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import BeforeValidator, Field, field_validator

from bayesseq.cohort.keys import (
    Labels,
    Name,
    Names,
    Number,
    Range,
    refuse_repeats,
)
from bayesseq.cohort.reading.labels import Label, label_key, match_labels, name_key
from bayesseq.cohort.reading.tables import File, TableSource, read_table
from bayesseq.cohort.reading.toml import study_file_keys
from bayesseq.support import size_limits
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.messages import quoted, suggest
from bayesseq.support.records import Record, refuse_unknown_keys

__all__ = ["FILE_KEYS", "SAMPLING_KEYS", "Spec", "parse_spec", "refuse_strangers"]

SAMPLING_KEYS = ("link", "draws", "chains", "seed")
FILE_KEYS = ("encoding", "decimal", "sheet")
_EVERY_COLUMN = "*"
_LISTS, _TABLES = (
    ("categorical", "numeric"),
    ("missing_codes", "ordered", "ranges", "names", "level_names"),
)


class Spec(Record):
    """The keys that studies and trials share: how to read the table."""

    LINKS: ClassVar[tuple[str, ...]]
    RUN_KEYS: ClassVar[tuple[str, ...]]
    """The keys of a study file that set how the rule is chosen."""
    NOT_FOR_READING: ClassVar[set[str]]

    outcome: Name
    title: str | None = None
    positive: Labels | None = None
    negative: Labels | None = None
    categorical: Names = ()
    numeric: Names = ()
    ordered: dict[Name, Labels] = Field(default_factory=dict)
    id: Name | None = None
    missing: Literal["error", "drop", "impute"] = "error"
    missing_codes: dict[Name, Labels] = Field(default_factory=dict)
    ranges: dict[Name, Range] = Field(default_factory=dict)
    where: dict[Name, Labels] = Field(default_factory=dict)
    cluster: Name | None = None
    weight: Name | None = None
    time: Name | None = None
    horizon: Annotated[Number, Field(gt=0)] | None = None
    competing: Labels | None = None
    names: dict[Name, Name] = Field(default_factory=dict)
    level_names: dict[Name, dict[Annotated[str, BeforeValidator(str)], Name]] = Field(
        default_factory=dict
    )
    encoding: Name | None = None
    decimal: Literal[".", ","] | None = None
    sheet: Name | None = None

    @field_validator("missing_codes", mode="before")
    @classmethod
    def _for_every_column(cls, codes: Any) -> Any:
        return codes if isinstance(codes, Mapping) else {_EVERY_COLUMN: codes}

    @classmethod
    def from_toml(cls, path: PathLike) -> Self:
        """Read the definition in a study file; `read_study_file` also gives its run settings."""
        with study_file_keys(path) as keys:
            spec, _ = parse_spec(keys)
        if not isinstance(spec, cls):
            found = type(spec).__name__
            raise InputError(f"{path} defines a {found.lower()}; read it with {found}.from_toml.")
        return spec

    @classmethod
    def check_keys(cls, keys: Mapping[str, Any], known: list[str]) -> None:
        """Refuse a study file in which one of the `known` keys is misplaced."""

    def read(self, data: TableSource, others: Iterable[str] = ()) -> pd.DataFrame:
        """Read a training table, in which to look for the definition's columns and `others`."""
        if isinstance(data, str | os.PathLike | File):
            file = data if isinstance(data, File) else File(data)
            data = replace(file, **{k: getattr(file, k) or getattr(self, k) for k in FILE_KEYS})
        return read_table(data, [*self.needed_columns, *others])

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """Every column that a training table must have."""
        named = (self.outcome, *self.columns, *self.design_columns, *self.where, self.id)
        return tuple(filter(None, named))

    def keys_about(self, columns: Iterable[object]) -> dict[str, Any]:
        """The keys that say how to read columns, less what they say of any but these."""
        kept = {*map(name_key, columns), _EVERY_COLUMN}
        lists = {k: [n for n in getattr(self, k) if name_key(n) in kept] for k in _LISTS}
        return lists | {
            key: {name: v for name, v in getattr(self, key).items() if name_key(name) in kept}
            for key in _TABLES
        }

    def reads_like(self, other: "Spec") -> bool:
        """Whether two definitions make the same patients, columns and outcome of any table."""

        def reading(spec: Spec) -> tuple[object, ...]:
            keys = spec.without_identifiers().model_dump(
                exclude={*spec.NOT_FOR_READING, "names", "level_names"}
            )
            return type(spec), spec.columns, keys

        return reading(self) == reading(other)

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The modelled columns."""

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The columns of clusters, weights and times, where there are any."""
        return tuple(filter(None, (self.cluster, self.weight, self.time)))

    @property
    def by_horizon(self) -> str:
        """Words to follow the outcome's name, if it is an event in time."""
        return f" by {self.time} {self.horizon:g}" if self.time else ""

    @property
    def row_id(self) -> str | None:
        """The `id`, unless it is the `cluster` and so may repeat."""
        return None if name_key(self.id) == name_key(self.cluster) else self.id

    def without_filters(self) -> Self:
        """Return the definition that a rule keeps: nothing on the training file or its rows."""
        return self.model_copy(update={"where": {}, **dict.fromkeys(FILE_KEYS)})

    def check_link(self, link: str) -> None:
        """Refuse a link that this kind of definition does not have."""
        if link not in self.LINKS:
            kind, choices = type(self).__name__.lower(), " or ".join(map(repr, self.LINKS))
            raise InputError(f"A {kind}'s link must be {choices}, not {quoted(link)}.")

    def without_identifiers(self) -> Self:
        """Return the definition less any filter on `id`, for saving."""
        hidden = name_key(self.id or "")
        where = {name: kept for name, kept in self.where.items() if name_key(name) != hidden}
        return self.model_copy(update={"where": where})

    def codes_for(self, column: str) -> tuple[str, ...]:
        """Return the values that mean "missing" in one column."""
        # A centre may well be numbered 999.
        keys = {name_key(column), *[_EVERY_COLUMN] * (column != self.cluster)}
        lists = (codes for name, codes in self.missing_codes.items() if name_key(name) in keys)
        return tuple(label_key(code) for codes in lists for code in codes)

    def levels_for(self, column: str) -> tuple[Label, ...]:
        """Return the levels of an ordered column, lowest first; empty for any other."""
        return _entry(self.ordered, column) or ()

    def range_for(self, column: str) -> Range | None:
        """Return the plausible values that the definition states for a column, if any."""
        return _entry(self.ranges, column)

    def name_of(self, column: str) -> str:
        """Return what a reader should see a column called."""
        return _entry(self.names, column) or column

    def name_of_level(self, column: str, level: str) -> str:
        """Return what a reader should see a level, or an arm, called."""
        names = _entry(self.level_names, column) or {}
        (place,) = match_labels([label_key(level)], names)
        return level if place < 0 else list(names.values())[place]

    def declared_kind(self, column: str) -> Literal["categorical", "numeric"] | None:
        """Return the type that the definition gives a column, if it gives one."""
        if name_key(column) in map(name_key, self.categorical):
            return "categorical"
        return "numeric" if name_key(column) in map(name_key, self.numeric) else None

    def _check_columns(self, modelled: tuple[str, ...], others: tuple[str, ...]) -> None:
        """Check the shared keys against the modelled columns and the `others` that are read."""
        size_limits.check_limit(
            len(modelled), size_limits.MAX_COLUMNS, "modelled columns", "Combine some into a score."
        )
        if (self.time is None) != (self.horizon is None) or (self.competing and not self.time):
            raise InputError(
                "Give `time` and `horizon` together: the column that says when follow-up ended, "
                "and the time by which the event counts. `competing` needs both."
            )
        others = (*others, *self.design_columns)
        roles = (*modelled, *others, *([self.row_id] if self.row_id else []))
        refuse_repeats(roles, "column", "Each column has one role; remove one mention.")
        refuse_repeats(
            (*self.categorical, *self.numeric), "column", "Make it categorical or numeric, once."
        )
        refuse_repeats(
            (*self.ordered, *self.numeric), "column", "Make it ordered or numeric, once."
        )
        for name, order in self.ordered.items():
            if len(set(map(label_key, order))) < max(len(order), 2):
                raise InputError(f"ordered: give {quoted(name)} two or more levels, each once.")
        refuse_strangers("ordered", self.ordered, modelled, "a modelled column")
        choices = (*modelled, *others)
        for key in (*_LISTS, *_TABLES):
            names = [
                name
                for name in getattr(self, key)
                if name != _EVERY_COLUMN or key != "missing_codes"
            ]
            refuse_strangers(key, names, choices, f"a column of this {type(self).__name__.lower()}")
        refuse_repeats(map(self.name_of, modelled), "column", "Give each its own entry in `names`.")
        for levels in self.level_names.values():
            refuse_repeats(levels.values(), "level", "Give each its own entry in `level_names`.")
        if self.negative and not self.positive:
            raise InputError("negative: give `positive` as well.")
        stated = [*map(label_key, self.positive or ()), *map(label_key, self.negative or ())]
        stated += (*self.codes_for(self.outcome), *map(label_key, self.competing or ()))
        if twice := [key for key in stated if stated.count(key) > 1]:
            raise InputError(
                f"The outcome {quoted(twice[0])} is listed twice among `positive`, `negative`, "
                "`competing` and `missing_codes`. Keep one."
            )


def _entry[T](by_column: Mapping[str, T], column: str) -> T | None:
    return next((v for k, v in by_column.items() if name_key(k) == name_key(column)), None)


def refuse_strangers(key: str, names: Iterable[str], choices: Sequence[str], what: str) -> None:
    for name in names:
        if name_key(name) not in map(name_key, choices):
            raise InputError(f"{key}: {quoted(name)} is not {what}. {suggest(str(name), choices)}")


def parse_spec(keys: dict[str, Any]) -> tuple[Spec, dict[str, Any]]:
    """The definition among a study file's keys, and the settings of its run."""
    kinds = {kind.__name__.lower(): kind for kind in Spec.__subclasses__()}
    is_trial = "steps" not in keys and not {"arm", "covariates", "treatment"}.isdisjoint(keys)
    name, other = ("trial", "study") if is_trial else ("study", "trial")
    kind, run_keys = kinds[name], (*kinds[name].RUN_KEYS, *SAMPLING_KEYS, "validation")
    known = [*kind.model_fields, *run_keys]
    for key in keys:
        if key not in known and key in (*kinds[other].model_fields, *kinds[other].RUN_KEYS):
            raise InputError(
                f"The key {key!r} belongs to a {other}, and this file defines a {name}. Remove it."
            )
    refuse_unknown_keys(keys, known)
    kind.check_keys(keys, known)
    settings = {key: keys.pop(key) for key in run_keys if key in keys}
    return kind(**keys), settings
