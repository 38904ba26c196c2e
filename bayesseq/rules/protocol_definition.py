"""Everything that a protocol's file holds. None of it is a patient's row."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from bayesseq.cohort import Coding, Column, Study
from bayesseq.cohort.columns import shown
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.keys import Amount, Names, Number, Proportion
from bayesseq.evaluation.paths import TEST
from bayesseq.rules.stages import ProtocolStage
from bayesseq.rules.stages.stage import Item, Region
from bayesseq.support.convergence import Convergence
from bayesseq.support.notes import Notes
from bayesseq.support.records import Part, Record

__all__ = ["Counts", "Definition", "Price", "Request", "Subgroup"]


class Request(Record):
    """What was asked of the protocol."""

    budget: Number | None = None
    max_reach: dict[str, Number] | None = None
    assurance: Proportion = 0.9
    fpr_within: Annotated[Amount, Field(lt=1)] = 0.01
    form: str = "full"
    lottery: bool = False
    order: Names | None = None


class Counts(Part):
    """The training patients' leave-one-out results, averaged over any imputations.

    Under weights, clusters or unknown outcomes, each class is counted at what it is worth.
    """

    caught: float = 0.0
    missed: float = 0.0
    false_alarms: float = 0.0
    cleared: float = 0.0


class Subgroup(Part):
    """The `counts` of the `patients` who have a level, or lie in a third, of one `column`."""

    column: str
    group: str
    patients: int
    cases: int
    counts: Counts
    floor: float | None = None
    flagged: bool = False


class Price(Part):
    """A paper form's measures less those of the full protocol, under each draw."""

    tpr: tuple[float, ...]
    fpr: tuple[float, ...]
    expected_cost: tuple[float, ...]


class Definition(Part):
    """A protocol and the evidence for it.

    A stated practice has only a study, columns and stages.

    Attributes
    ----------
    assured_by_model, assured_by_outcomes
        The probability that the accuracy target is met, from the draws of the risk and from
        `counts`.
    effective
        Whether the `counts` are what a design makes the patients worth, and not head counts.
    optimism
        What was taken off the TPR and the FPR for the order's having been chosen as the best.
    shape, draws
        (chains, draws), and the rule's performance under each draw; ``reach`` runs over the
        later steps within each draw.
    """

    study: Study
    columns: tuple[Column, ...]
    stages: tuple[ProtocolStage, ...]
    coding: Coding | None = None
    intake: Intake = Intake()
    request: Request = Request()
    counts: Counts = Counts()
    effective: bool = False
    assured_by_model: float = 0.0
    assured_by_outcomes: float = 0.0
    convergence: Convergence | None = None
    notes: Notes = ()
    shape: tuple[int, int] = (0, 0)
    draws: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    price: Price | None = None
    optimism: tuple[float, float] = (0.0, 0.0)
    subgroups: tuple[Subgroup, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.stages) != len(self.study.steps):
            raise ValueError("there must be one stage for each step")
        if tuple(column.name for column in self.columns) != self.study.columns:
            raise ValueError("the columns are not the study's")
        if not all(stage.fits(self.known(step)) for step, stage in enumerate(self.stages)):
            raise ValueError("a step reads a column or level that it does not have")
        return self

    @property
    def fitted(self) -> bool:
        """Whether the protocol came from a fit."""
        return bool(self.draws)

    @property
    def uses_lottery(self) -> bool:
        """Whether patients need lottery numbers."""
        return any(stage.uses_lottery for stage in self.stages)

    @property
    def asked(self) -> list[int]:
        """The columns that it reads. A rule on paper does not ask for those that it never uses."""
        if all(stage.on_paper for stage in self.stages):
            return sorted({column for stage in self.stages for column in stage.used})
        return list(range(len(self.known(self.steps_used - 1))))

    def known(self, step: int) -> tuple[Column, ...]:
        """The columns known once a step is done."""
        return self.columns[: self.study.step_columns[step][-1] + 1]

    def regions(self, step: int) -> list[Region]:
        """Who gets each action at a step."""
        return self.stages[step].regions(self._shown(step))

    def items(self, step: int) -> list[Item]:
        """The sum that a step is worked by, if any."""
        return self.stages[step].items(self._shown(step))

    def _shown(self, step: int) -> list[Column]:
        return [shown(self.study, column) for column in self.known(step)]

    @property
    def steps_used(self) -> int:
        """How many steps the protocol can order."""
        for step, stage in enumerate(self.stages):
            if TEST not in stage.actions(self.known(step)):
                break
        return step + 1
