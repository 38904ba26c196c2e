"""The base of definitions that users write: frozen, plain JSON, and strict about keys."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted, suggest


class Record(BaseModel):
    """A frozen model whose validation failures are `InputError`s in plain words."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **keys: Any) -> None:
        with _as_input_error():
            super().__init__(**keys)

    def __hash__(self) -> int:
        return hash(type(self).__name__)  # some fields are dicts; equality does the rest

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        with _as_input_error():
            return super().model_validate(obj, **options)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        with _as_input_error():
            return super().model_validate_json(json_data, **options)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        if isinstance(keys, Mapping):
            refuse_unknown_keys(keys, list(cls.model_fields))
        return keys


def refuse_unknown_keys(keys: Mapping[str, Any], known: list[str]) -> None:
    """Refuse the first key that is not `known`, and suggest the near one."""
    for key in keys:
        if key not in known:
            raise InputError(f"Unknown key {quoted(key)}. {suggest(str(key), known)}")


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(" ".join(map(_sentence, error.errors()[:3]))) from None


def _sentence(problem: Mapping[str, Any]) -> str:
    parts = (f"entry {part + 1}" if isinstance(part, int) else part for part in problem["loc"])
    place = ", ".join(parts)
    if problem["type"] == "missing":
        return f"The key {quoted(place)} is required."
    if problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    else:
        expected = problem["msg"].replace("Input should", "It must").replace("tuple", "list")
        text = f"{expected}, not {quoted(problem['input'])}."
    return f"{place}: {text}" if place else text


class Part(BaseModel):
    """An immutable part of a saved rule or fit."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
