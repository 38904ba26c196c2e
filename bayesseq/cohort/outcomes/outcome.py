"""What every kind of outcome provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesseq.cohort.spec import Spec
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, quoted
from bayesseq.support.records import Record

__all__ = ["Coding", "FollowUp", "Outcome", "Parameters"]

type Parameters = Mapping[str, Floats]
"""A block of draws of an outcome's own parameters, each (draw, ...)."""


class FollowUp(Record):
    """How the times to an event were read."""

    time: str
    horizon: float
    competing: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()


class Coding(Record):
    """How an outcome was read in training: which labels are 1 and which are 0.

    A trial's continuous outcome has no labels.
    """

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()
    follow_up: FollowUp | None = None

    @property
    def binary(self) -> bool:
        """Whether the outcome is read as 0 or 1."""
        return bool(self.positive)


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    """Some patients' outcomes: how they are read, and their likelihood given a model's predictor.

    Attributes
    ----------
    coding : Coding
    values : ndarray of shape (patients,)
        NaN where the outcome is unknown.
    """

    PARAMETERS: ClassVar[tuple[str, ...]] = ()
    """The variables that the likelihood has beside the predictor."""
    binary: ClassVar[bool]
    """Whether `values` are 0 or 1 and the predictor is their log-odds. If not, it is their mean."""
    gaussian: ClassVar[bool] = False
    """Whether the likelihood depends on the patients only through a sum of squares."""

    selective: ClassVar[bool] = False
    """Whether the chance that an outcome is known depends on the outcome itself."""

    coding: Coding
    values: Floats

    @classmethod
    @abstractmethod
    def infer_coding(cls, table: pd.DataFrame, spec: Spec) -> Coding | None:
        """How to read a training table's outcome, or None if it is of another kind."""

    @classmethod
    @abstractmethod
    def reads(cls, coding: Coding) -> bool:
        """Whether a coding is of this kind."""

    @classmethod
    @abstractmethod
    def read(cls, table: pd.DataFrame, name: str, coding: Coding) -> Self:
        """Read the column `name` as training did."""

    @abstractmethod
    def label(self, value: float) -> str:
        """One of the `values`, in words."""

    @abstractmethod
    def model_data(self) -> dict[str, np.ndarray]:
        """The arrays that the likelihood needs, by name; ``observed`` is among them."""

    @classmethod
    @abstractmethod
    def distribution(
        cls, predictor: Any, data: Mapping[str, np.ndarray], prior: Callable[[str], Any]
    ) -> tuple[Any, dict[str, Any]]:
        """A PyMC distribution and its arguments; `prior` creates one of `PARAMETERS`."""

    @abstractmethod
    def log_likelihood(self, predictor: Floats, parameters: Parameters) -> Floats:
        """Each outcome's log-probability under a block of draws, (draw, patient)."""

    @abstractmethod
    def simulate(
        self, predictor: Floats, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        """New outcomes under a block of draws, (draw, patient)."""

    @property
    def known(self) -> Bools:
        """Whose outcome is known."""
        return ~np.isnan(self.values)

    @property
    def missing(self) -> Bools:
        """Whose outcome the table leaves blank."""
        return ~self.known

    @property
    def filled(self) -> Floats:
        """The `values`, with the mean for the unknown. It is for sums that give those no weight."""
        return np.where(self.known, self.values, self.values[self.known].mean())

    def check_known(self) -> None:  # noqa: B027
        """Refuse outcomes of which the known cannot stand for the rest."""

    def check(self, name: str) -> None:
        """Refuse training outcomes from which nothing can be learnt."""
        self.check_known()
        known = self.values[self.known]
        if len(np.unique(known)) < 2:
            value = self.label(known[0]) if len(known) else "unknown"
            raise InputError(
                f"The outcome {quoted(name)} is {value} for all "
                f"{counted(len(known) or len(self.values), 'patient')} to train on, so there is "
                "nothing to learn. Check `positive`, `where` and `missing`."
            )

    @property
    def units(self) -> tuple[float, float]:
        """The centre and the spread by which a model standardises the outcome."""
        return 0.0, 1.0

    def take(self, positions: ArrayLike) -> Self:
        """The outcomes of some of the patients."""
        arrays = {name: array[np.asarray(positions)] for name, array in self.arrays().items()}
        return replace(self, **arrays)

    def arrays(self) -> dict[str, Any]:
        """The fields that have an entry for each patient, which a saved fit keeps."""
        return {each.name: getattr(self, each.name) for each in fields(self)[1:]}
