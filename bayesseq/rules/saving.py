"""Adopted rules as versioned JSON."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike, replacing
from bayesseq.support.migrations import notes_with_topics

__all__ = ["FORMAT", "FORMAT_VERSION", "parse", "read_json", "write_json"]

FORMAT = "bayesseq-rule"
FORMAT_VERSION = 3


def write_json(path: PathLike, kind: str, content: BaseModel) -> None:
    """Save `content` under a header that gives the format's version and the `kind` of rule."""
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": kind}
    saved = content.model_dump(mode="json")
    document = {**header, "checksum": _checksum(saved), "content": saved}
    text = json.dumps(document, ensure_ascii=False, allow_nan=False)
    with replacing(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_json(path: PathLike) -> tuple[str, dict[str, Any]]:
    """The kind and content of a file that `write_json` saved."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a saved protocol or rule: {error}") from error
    match document:
        case {"format": "bayesseq-rule", "format_version": int(number)} if number > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer bayesseq; upgrade to open it.")
        case {
            "format": "bayesseq-rule",
            "format_version": 1,
            "kind": str(kind),
            "content": dict(old),
        }:
            return kind, _from_version_1(old)
        case {"format": "bayesseq-rule", "kind": str(kind), "content": dict(content)}:
            checked = "checksum" in document or document.get("format_version") != 2
            if checked and document.get("checksum") != _checksum(content):
                raise InputError(
                    f"{path} was altered after it was saved, so its decisions may not be those "
                    "that its figures describe. Restore it, or state cut-offs of your own as a "
                    "practice."
                )
            return kind, content
    raise InputError(f"{path} is not a protocol or rule saved by bayesseq.")


def _checksum(content: dict[str, Any]) -> str:
    """It survives reformatting, such as another order of keys or 1 for 1.0."""
    plain = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Whatever is not as version 1 wrote it is left for `parse` to refuse."""
    if isinstance(notes := content.get("notes"), list):
        content["notes"] = notes_with_topics(notes)
    stages = content.get("stages")
    for stage in stages if isinstance(stages, list) else ():
        match stage:
            case {"kind": "card", "bands": dict(bands)}:
                stage["bands"] = [bands]
    return content


def parse[M: BaseModel](model: type[M], content: dict[str, Any], path: PathLike) -> M:
    """Validate a saved file's content."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its content"
        raise InputError(f"{path} is damaged at {place}: {first['msg']}.") from error
