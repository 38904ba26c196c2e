"""What every kind of stage provides. A rule's words derive from its stages' regions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Self

from bayesseq.cohort import Column
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.records import Part

__all__ = ["Among", "End", "Item", "Region", "Span", "Stage"]


class End(NamedTuple):
    """One end of an interval, which may be infinite."""

    value: float
    included: bool = False


class Span(NamedTuple):
    """A number, such as a column, a score or the risk, lies between two ends."""

    subject: str
    low: End
    high: End
    is_risk: bool = False


class Among(NamedTuple):
    """A category is one of some levels."""

    subject: str
    levels: tuple[str, ...]


class Region(NamedTuple):
    """Patients who get an `action`.

    They meet all the `conditions`, and have a `lottery` number in the range given. Without
    conditions, they are those whom no other region takes. Where two regions overlap, the one that
    `gives_way` loses. A `subgroup` is counted from 1.
    """

    action: int
    conditions: tuple[Span | Among, ...] = ()
    lottery: tuple[float, float] = (0.0, 1.0)
    subgroup: int | None = None
    gives_way: bool = False


class Item(NamedTuple):
    """One line of a sum that is worked by hand: `points` where a condition holds, or by unit."""

    column: str
    condition: Span | Among | None
    points: float


class Stage(Part, ABC):
    """One decision, from the results known so far.

    A protocol's stages give the codes of `ACTIONS`, and a treatment rule's the number of an arm.
    """

    on_paper: ClassVar[bool] = False
    """Whether it can be worked by hand, and so asks for no column that it does not use."""

    @abstractmethod
    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
        """The actions for encoded patients, and their risks; NaN where it estimates none."""

    @property
    @abstractmethod
    def used(self) -> list[int]:
        """The positions of the columns that it reads."""

    @abstractmethod
    def fits(self, columns: Sequence[Column]) -> bool:
        """Whether it can be applied to patients who have just these columns."""

    @abstractmethod
    def regions(self, columns: Sequence[Column]) -> list[Region]:
        """Who gets each action, in terms of the columns known so far."""

    def actions(self, columns: Sequence[Column]) -> set[int]:
        """The actions that it can give."""
        return {region.action for region in self.regions(columns)}

    def items(self, columns: Sequence[Column]) -> list[Item]:
        """The sum that its regions call "the score", if they do."""
        return []

    def landmarks(self, column: int) -> Iterable[float]:
        """Values of a numeric column, between any two of which its effect does not turn."""
        return ()

    @property
    def as_learnt(self) -> Self:
        """The stage before it was put more plainly."""
        return self

    @property
    def rest(self) -> int | None:
        """The action that it gives wherever it gives no other, if it is defined that way."""
        return None

    @property
    def usual_ranges(self) -> list[tuple[float, float]]:
        """Where the training patients lay in each column, if it knows."""
        return []

    @property
    def uses_lottery(self) -> bool:
        """Whether `act` needs lottery numbers."""
        return False
