"""Study files: a study or trial in TOML, with the settings of a run."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from bayesseq.cohort.keys import Amount, Labels, Name, Names, Number, Proportion
from bayesseq.cohort.reading.toml import study_file_keys
from bayesseq.cohort.spec import parse_spec
from bayesseq.cohort.study import BEST_ORDER, FORM_NAMES, Study
from bayesseq.cohort.trial import RULE_FORMS, Trial
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.messages import listing, quoted
from bayesseq.support.records import Record


class Practice(Record):
    """Today's practice, by `name`; its `steps` and `levels` are those of `bayesseq.practice`."""

    name: Name = "Today's practice"
    steps: dict[str, Any]
    levels: dict[str, Any] = Field(default_factory=dict)


class Validation(Record):
    """Which rows of a validation table to use, how to group them, and how to read its file."""

    where: dict[Name, Labels] = Field(default_factory=dict)
    by: Names = ()
    encoding: Name | None = None
    decimal: Literal[".", ","] | None = None
    sheet: Name | None = None


class StudyFile(Record):
    """A study or trial, and the settings of its run; None where the file is silent."""

    spec: Study | Trial
    budget: Number | None = None
    max_reach: dict[str, Number] | None = None
    assurance: Proportion | None = None
    fpr_within: Annotated[Amount, Field(lt=1)] | None = None
    order: Names | None = None
    form: str | None = None
    practice: Practice | None = None
    validation: Validation | None = None
    link: str | None = None
    kernel: Literal["linear", "gaussian"] | None = None
    max_share: Annotated[Amount, Field(le=1)] | None = None
    tailor: StrictBool | None = None
    draws: Annotated[int, Field(strict=True, ge=1)] | None = None
    chains: Annotated[int, Field(strict=True, ge=1)] | None = None
    seed: Annotated[int, Field(strict=True, ge=0)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.link is not None:
            self.spec.check_link(self.link)
        forms = FORM_NAMES if isinstance(self.spec, Study) else RULE_FORMS
        if self.form not in (None, *forms):
            raise InputError(f"form is one of {listing(list(forms))}, not {quoted(self.form)}.")
        if self.form == "tree" and self.kernel:
            raise InputError("A tree has no kernel. Give one or the other.")
        if isinstance(self.spec, Study):
            if self.order is None:
                self.spec.limit(self.budget, self.max_reach)
            elif self.order != (BEST_ORDER,):
                self.spec.positions(self.order, "order")
        return self


def read_study_file(path: PathLike) -> StudyFile:
    """Read a study or a trial, and the settings of its run, from a TOML file."""
    with study_file_keys(path) as keys:
        spec, settings = parse_spec(keys)
        return StudyFile.model_validate({"spec": spec, **settings})
