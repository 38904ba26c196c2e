"""What a workflow supplies to the life cycle that studies and trials share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import xarray as xr

from bayesseq.cohort.sample import Sample
from bayesseq.posterior.draws import Draws
from bayesseq.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from bayesseq.links.priors import Model, Priors

__all__ = ["Regression", "SavedRegression"]


class SavedRegression(NamedTuple):
    """What a results file keeps of a regression, beside what every fit has."""

    description: dict[str, Any]  # plain JSON
    by_patient: dict[str, np.ndarray]  # joins the group constant_data
    arrays: xr.Dataset  # joins the group design


class Regression[C: Sample](ABC):
    """A cohort, and what was learnt from its table before any sampling."""

    KIND: ClassVar[str]
    """The kind of definition, as results files name it."""
    QUANTITY: ClassVar[str]
    """The variable that a user's own model, or draws, must give for each patient."""
    MEANING: ClassVar[str]

    cohort: C

    @classmethod
    @abstractmethod
    def load(cls, spec: Any, data: Any) -> C:
        """Read the patients, and refuse any from whom nothing can be learnt."""

    @classmethod
    @abstractmethod
    def learn(cls, cohort: C, first: Floats, link: str, seed: int, *, built_in: bool) -> Self:
        """Learn the features, given the `first` completed table and whose model will be used."""

    @abstractmethod
    def model_data(self, values: Floats) -> dict[str, np.ndarray]:
        """The built-in model's data for one completed table."""

    @abstractmethod
    def model(self, values: Floats, priors: "Priors | None", *, to_edit: bool = False) -> "Model":
        """The built-in model. One `to_edit` has every patient's row, and their `QUANTITY`."""

    @abstractmethod
    def model_key(self) -> Hashable:
        """What built-in models must share, their priors aside, to share a compilation."""

    @abstractmethod
    def check_model(self, model: "Model") -> None:
        """Refuse an edited model that was built for other patients."""

    @abstractmethod
    def check_draws(self, draws: np.ndarray) -> None:
        """Refuse draws of the `QUANTITY`, (chain, draw, patient), at odds with the patients."""

    @abstractmethod
    def predictor(self, draws: Draws[C], table: int) -> Callable[[Ints], Floats] | None:
        """From a block of draws to the predictor of each outcome, if the draws determine it."""

    @abstractmethod
    def saved(self) -> SavedRegression:
        """What `restore` needs."""

    @classmethod
    @abstractmethod
    def restore(cls, saved: SavedRegression, cohort_fields: Mapping[str, Any]) -> Self:
        """The regression in a results file, given the fields that every `Sample` has."""
