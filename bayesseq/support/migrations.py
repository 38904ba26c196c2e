"""What files of format version 1 need, whether they hold results or a rule."""

from collections.abc import Iterable

__all__ = ["notes_with_topics"]

_TOPICS = {"The data are synthetic.": "synthetic", "Against the full protocol": "price"}


def notes_with_topics(texts: Iterable[str]) -> list[dict[str, str]]:
    """Version 1 saved only the words of a note."""

    def topic(text: str) -> str:
        return next((name for start, name in _TOPICS.items() if text.startswith(start)), "other")

    return [{"topic": topic(str(text)), "text": text} for text in texts]
