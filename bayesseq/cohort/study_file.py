"""Study files: a study or trial in TOML, with the settings of a run."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bayesseq.cohort.keys import Amount, Names, Number, Proportion
from bayesseq.cohort.reading.toml import study_file_keys
from bayesseq.cohort.spec import parse_spec
from bayesseq.cohort.study import BEST_ORDER, Study
from bayesseq.cohort.trial import Trial
from bayesseq.support.files import PathLike
from bayesseq.support.records import Record


class StudyFile(Record):
    """A study or trial, and the settings of its run; None where the file is silent."""

    spec: Study | Trial
    budget: Number | None = None
    max_reach: dict[str, Number] | None = None
    assurance: Proportion | None = None
    fpr_within: Annotated[Amount, Field(lt=1)] | None = None
    order: Names | None = None
    link: str | None = None
    kernel: Literal["linear", "gaussian"] | None = None
    draws: Annotated[int, Field(strict=True, ge=1)] | None = None
    chains: Annotated[int, Field(strict=True, ge=1)] | None = None
    seed: Annotated[int, Field(strict=True, ge=0)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.link is not None:
            self.spec.check_link(self.link)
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
