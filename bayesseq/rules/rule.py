"""What a protocol and a treatment rule both are."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import BaseModel

from bayesseq.cohort import TableSource
from bayesseq.cohort.spec import Spec
from bayesseq.evaluation.groups import By
from bayesseq.rules.saving import write_json
from bayesseq.support.arrays import Bools
from bayesseq.support.files import PathLike, replacing

__all__ = ["Rule", "with_notes"]


class Rule(ABC):
    """A frozen rule, whose words, decisions, observed performance and file come from one object.

    It also has `notes` for its reader, and the `convergence` of the fit behind it.
    """

    KIND: ClassVar[str]

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The study or trial."""

    @property
    @abstractmethod
    def content(self) -> BaseModel:
        """What its file holds."""

    @abstractmethod
    def decide(self, patients: TableSource) -> pd.DataFrame:
        """Say what to do for each patient."""

    @abstractmethod
    def evaluate(self, data: TableSource, /, by: By = None, ci_prob: float = 0.9) -> object:
        """Apply the rule, unchanged, to patients with known outcomes, and see how it did."""

    @abstractmethod
    def describe(self, ci_prob: float = 0.9) -> str:
        """The rule and its performance in words, with intervals of probability `ci_prob`."""

    def save(self, path: PathLike) -> None:
        """Write the rule as JSON, which holds no patient's row and loads without PyMC."""
        write_json(path, self.KIND, self.content)

    def calculator(self, path: PathLike) -> None:
        """Write one offline HTML page that asks for a patient's results, and applies the rule."""
        from bayesseq.rules.calculator.page import calculator_page

        page = calculator_page(self.content)
        with replacing(path) as scratch:
            scratch.write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        return self.describe()

    def __str__(self) -> str:
        return self.describe()


def with_notes(
    decisions: pd.DataFrame, notes: np.ndarray, implausible: Bools, table: pd.DataFrame
) -> pd.DataFrame:
    """Add each patient's `note`. ``attrs`` count the `implausible` rows, and any skipped."""
    noted = decisions.assign(note=pd.array(notes, dtype="str"))
    noted.attrs = {"implausible": int(implausible.sum()), "skipped": table.attrs.get("skipped")}
    return noted
