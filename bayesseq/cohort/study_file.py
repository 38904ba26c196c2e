"""Study files: a study or trial in TOML, with the settings of a run."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bayesseq.cohort.reading.text import read_text
from bayesseq.cohort.study import Amount, Number, Proportion, Step, Study, Trial
from bayesseq.support import size_limits
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.messages import quoted
from bayesseq.support.records import Record, refuse_unknown_keys

_SAMPLING = ["link", "draws", "chains", "seed"]
_SETTINGS = {
    Study: ["budget", "max_reach", "assurance", "fpr_within", *_SAMPLING],
    Trial: ["kernel", *_SAMPLING],
}
_LINKS = {Study: ("gp", "logistic"), Trial: ("gp", "linear")}


class StudyFile(Record):
    """A study or trial, and the settings of its run; None where the file is silent."""

    spec: Study | Trial
    budget: Number | None = None
    max_reach: dict[str, Number] | None = None
    assurance: Proportion | None = None
    fpr_within: Annotated[Amount, Field(lt=1)] | None = None
    link: str | None = None
    kernel: Literal["linear", "gaussian"] | None = None
    draws: Annotated[int, Field(strict=True, ge=1)] | None = None
    chains: Annotated[int, Field(strict=True, ge=1)] | None = None
    seed: Annotated[int, Field(strict=True, ge=0)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        links = _LINKS[type(self.spec)]
        if self.link not in (None, *links):
            raise InputError(f"link must be {links[0]!r} or {links[1]!r}, not {quoted(self.link)}.")
        if isinstance(self.spec, Study):
            if self.budget is not None and self.max_reach is not None:
                raise InputError("Give budget or max_reach, not both.")
            if self.budget is not None:
                self.spec.check_budget(self.budget)
            self.spec.reach_limits(self.max_reach or {})
        return self


def read_study_file(path: PathLike) -> StudyFile:
    """Read a study or a trial, and the settings of its run, from a TOML file."""
    text = read_text(Path(path).expanduser(), size_limits.MAX_STUDY_FILE_BYTES)
    text = text.replace("\u00a0", " ")  # as pasted from a web page
    try:
        return _from_keys(_parse(text))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("This is not a study file: its lists are nested too deeply.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        raise InputError(
            f"This is not valid TOML. {error}{': ' + quoted(line) if line else ''}. Write each "
            'key once, text in straight quotes ("PSA"), numbers like 4419.5, and true or false '
            "in lower case."
        ) from None


def _from_keys(keys: dict[str, Any]) -> StudyFile:
    is_trial = "steps" not in keys and not {"arm", "covariates", "treatment"}.isdisjoint(keys)
    kind, other = (Trial, Study) if is_trial else (Study, Trial)
    known = [*kind.model_fields, *_SETTINGS[kind]]
    for key in keys:
        if key not in known and key in (*other.model_fields, *_SETTINGS[other]):
            raise InputError(
                f"The key {key!r} belongs to a {other.__name__.lower()}, and this file defines "
                f"a {kind.__name__.lower()}. Remove it."
            )
    refuse_unknown_keys(keys, known)
    _refuse_stray_keys(keys.get("steps"), known)
    settings = {key: keys.pop(key) for key in _SETTINGS[kind] if key in keys}
    return StudyFile(spec=kind(**keys), **settings)


def _refuse_stray_keys(steps: Any, known: list[str]) -> None:
    """In TOML, a key typed at the foot of the file lands in the last step."""
    if isinstance(steps, dict):
        raise InputError("Start each step with [[steps]], in double brackets.")
    for step in steps if isinstance(steps, list) else ():
        for key in step if isinstance(step, dict) else ():
            if key in known and key not in Step.model_fields:
                raise InputError(f"The key {key!r} is inside a step. Move it above [[steps]].")
