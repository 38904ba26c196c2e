"""An adopted sequential protocol."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from bayesseq.arrays import Floats
from bayesseq.cohort import Coding, Column, Study, TableSource, encode, read_table
from bayesseq.cohort.records import Record
from bayesseq.cohort.study import Amount, Number, Proportion
from bayesseq.convergence import Convergence
from bayesseq.errors import InputError
from bayesseq.files import PathLike
from bayesseq.rules.paths import Paths, decisions, follow
from bayesseq.rules.saving import write_json
from bayesseq.rules.stages import Part, RiskStage
from bayesseq.rules.wording import describe

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["Counts", "Definition", "Protocol", "Request"]

LOTTERY = Column(name="lottery", kind="numeric")

type Stage = RiskStage


class Request(Record):
    """What was asked of the protocol."""

    budget: Number | None = None
    max_reach: dict[str, Number] | None = None
    assurance: Proportion = 0.9
    fpr_within: Annotated[Amount, Field(lt=1)] = 0.01
    form: Literal["full", "scorecard"] = "full"
    lottery: bool = False

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if self.budget is not None and self.max_reach is not None:
            raise InputError("Give budget or max_reach, not both.")
        return self


class Counts(Part):
    """The training patients' leave-one-out results, averaged over any imputations."""

    caught: float
    missed: float
    false_alarms: float
    cleared: float


class Definition(Part):
    """Everything that a protocol's file holds. None of it is a patient's row.

    Attributes
    ----------
    assured_by_model, assured_by_outcomes
        The probability that the accuracy target is met, from the draws of the risk and from
        `counts`.
    shape, draws
        (chains, draws), and the rule's performance under each draw; ``reach`` runs over the
        later steps within each draw.
    """

    study: Study
    columns: tuple[Column, ...]
    coding: Coding
    stages: tuple[Stage, ...]
    request: Request
    counts: Counts
    assured_by_model: float
    assured_by_outcomes: float
    convergence: Convergence
    notes: tuple[str, ...]
    shape: tuple[int, int]
    draws: dict[str, tuple[float, ...]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.stages) != len(self.study.steps):
            raise ValueError("there must be one stage for each step")
        if tuple(column.name for column in self.columns) != self.study.columns:
            raise ValueError("the columns are not the study's")
        return self


@dataclass(frozen=True, repr=False)
class Protocol:
    """One fixed rule for a clinic to follow, and how it is expected to perform.

    Get one from `Fit.protocol` or `bayesseq.load`. Printing it gives the rule in words.
    """

    KIND: ClassVar[str] = "protocol"

    definition: Definition

    @property
    def study(self) -> Study:
        """The tests, their costs and the accuracy target."""
        return self.definition.study

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know before adopting the protocol."""
        return self.definition.notes

    @property
    def convergence(self) -> Convergence:
        """The checks of the fit behind the protocol."""
        return self.definition.convergence

    @cached_property
    def performance(self) -> "xr.Dataset":
        """`tpr`, `fpr`, `expected_cost`, `reach`, `ppv`, `npv` and `prevalence` by draw."""
        from bayesseq.results import over_draws

        later = [step.name for step in self.study.steps[1:]]
        total = int(np.prod(self.definition.shape))
        variables = {
            name: (("later_step",), np.reshape(draws, (total, len(later))))
            if name == "reach"
            else ((), np.array(draws))
            for name, draws in self.definition.draws.items()
            if draws
        }
        coords = {"later_step": later} if later else {}
        return over_draws(self.definition.shape, variables, coords, self.convergence.attrs())

    def decide(self, patients: TableSource) -> pd.DataFrame:
        """Say what to do next for each patient.

        Parameters
        ----------
        patients : DataFrame or path
            The results so far. Later columns may be blank or absent.

        Returns
        -------
        DataFrame
            On the caller's index: `action` ("rule_out", "refer" or "test"), the last `step`
            used, the `next_test` to order, the `risk` at that step and the `cost_so_far`.
        """
        self.convergence.warn()
        table = read_table(patients, self.study.columns)
        return decisions(self.study, self.paths(self.encode(table)), table.index)

    def encode(self, table: pd.DataFrame) -> Floats:
        """The table's values, as `paths` takes them."""
        values = encode(table, self.definition.columns, required=self.study.steps[0].columns)
        if not self.uses_lottery:
            return values
        numbers = encode(table, [LOTTERY])
        if not np.all((numbers >= 0) & (numbers <= 1)):
            raise InputError(
                "This protocol tests a share of patients by lottery. Add a column 'lottery' with "
                "a random number from 0 to 1 for every patient, drawn once and kept."
            )
        return np.hstack([values, numbers])

    def paths(self, values: Floats) -> Paths:
        """Follow encoded patients through the steps."""
        return follow(self.study, values, lambda step, rows: self.definition.stages[step](rows))

    @property
    def uses_lottery(self) -> bool:
        """Whether `decide` needs a ``lottery`` column."""
        first = self.definition.stages[0]
        return isinstance(first, RiskStage) and any(first.bands[0].tested)

    def save(self, path: PathLike) -> None:
        """Write the protocol as JSON, which `bayesseq.load` reads without PyMC."""
        write_json(path, self.KIND, self.definition)

    def describe(self, ci_prob: float = 0.9) -> str:
        """The rule and its performance in words, with intervals of probability `ci_prob`."""
        return describe(self, ci_prob)

    def __repr__(self) -> str:
        return self.describe()
