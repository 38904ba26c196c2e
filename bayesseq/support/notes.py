"""Remarks for the reader. Code tells them apart by their topic, never by their words."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import PlainSerializer, PlainValidator

__all__ = ["Note", "Notes", "about", "apart_from"]


class Note(str):
    """A sentence or two, with a `topic` such as "synthetic" or "price".

    It is worded once, when it is made, so that a saved file reads the same in every release.
    """

    topic: str

    def __new__(cls, topic: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.topic = topic
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.topic, str(self)


def about(topic: str, notes: Iterable[Note]) -> tuple[Note, ...]:
    """The notes on a topic."""
    return tuple(note for note in notes if note.topic == topic)


def apart_from(topic: str, notes: Iterable[Note]) -> tuple[Note, ...]:
    """The notes on every other topic."""
    return tuple(note for note in notes if note.topic != topic)


def _read(saved: object) -> Note:
    match saved:
        case Note():
            return saved
        case {"topic": str(topic), "text": str(text)}:
            return Note(topic, text)
    raise ValueError("a note has a topic and a text")


type Notes = tuple[
    Annotated[
        Note,
        PlainValidator(_read),
        PlainSerializer(lambda note: {"topic": note.topic, "text": str(note)}),
    ],
    ...,
]
