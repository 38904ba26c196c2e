"""An outcome that a patient has or has not, and which labels are the disease."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesseq.cohort.outcomes.outcome import Coding, Outcome, Parameters
from bayesseq.cohort.reading.labels import display, match_labels, sides
from bayesseq.cohort.reading.levels import Levels, read_known_levels, read_levels
from bayesseq.cohort.reading.tables import find_column
from bayesseq.cohort.spec import Spec
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.logistic import probability
from bayesseq.support.messages import listing, name_cells, quoted

__all__ = ["Binary"]


class Binary(Outcome):
    """1 for the disease or event, and 0 otherwise."""

    binary = True

    @classmethod
    def infer_coding(cls, table: pd.DataFrame, spec: Spec) -> Coding | None:
        """Sort the labels, without ever guessing which is the disease."""
        cells, codes = find_column(table, spec.outcome), spec.codes_for(spec.outcome)
        found = read_levels(cells, codes, (*(spec.positive or ()), *(spec.negative or ())))
        if not found.keys:
            raise InputError(f"The outcome {quoted(spec.outcome)} is missing in every row.")
        if spec.positive is None:
            positive, negative = _familiar(cells, found)
        else:
            positive, negative = _stated(cells, found, spec)
        return Coding(positive=tuple(positive), negative=tuple(negative), missing_codes=codes)

    @classmethod
    def reads(cls, coding: Coding) -> bool:
        return coding.binary

    @classmethod
    def read(cls, table: pd.DataFrame, name: str, coding: Coding) -> Self:
        known = (*coding.negative, *coding.positive)
        remedy = "Correct them, leave them blank, or list them under `positive` or `negative`."
        positions = read_known_levels(find_column(table, name), known, coding.missing_codes, remedy)
        return cls(coding, np.where(np.isnan(positions), np.nan, positions >= len(coding.negative)))

    def label(self, value: float) -> str:
        return "positive" if value else "negative"

    def model_data(self) -> dict[str, np.ndarray]:
        return {"observed": (self.values == 1).astype(np.int64)}

    @classmethod
    def distribution(
        cls, predictor: Any, data: Mapping[str, np.ndarray], prior: Callable[[str], Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Bernoulli, {"logit_p": predictor}

    def log_likelihood(self, predictor: Floats, parameters: Parameters) -> Floats:
        return -np.logaddexp(0, (1.0 - 2.0 * self.filled) * predictor)

    def simulate(
        self, predictor: Floats, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return (rng.random(predictor.shape) < probability(predictor)).astype(np.int8)


def _familiar(cells: pd.Series, found: Levels) -> tuple[list[str], list[str]]:
    name = quoted(cells.name)
    if len(found.keys) == 1:
        raise InputError(
            f"The outcome {name} is {quoted(found.spellings[0])} in every row. "
            "Patients with and without it are both needed."
        )
    if (side := sides(found.keys)) is None:
        rarest = found.codes == np.bincount(found.codes[found.codes >= 0]).argmin()
        odd = f" The rarest is {name_cells(cells, rarest)}." if len(found.keys) > 2 else ""
        raise InputError(
            f"The outcome {name} has the values {listing(found.spellings)}.{odd} Say which of "
            "them count as the disease or event with `positive`, which takes one value or a list."
        )
    pairs = list(zip(found.spellings, side, strict=True))
    return [label for label, s in pairs if s], [label for label, s in pairs if not s]


def _stated(cells: pd.Series, found: Levels, spec: Spec) -> tuple[list[str], list[str]]:
    positive = [display(label) for label in spec.positive or ()]
    matched = match_labels(found.keys, positive)
    if max(matched) < 0:
        raise InputError(
            f"positive: the outcome {quoted(cells.name)} is never {listing(positive)}. "
            f"Its values are {listing(found.spellings)}."
        )
    if spec.negative is not None:
        return positive, [display(label) for label in spec.negative]
    rest = [place for place, match in enumerate(matched) if match < 0]
    if len(rest) > 1:
        rarest = min(rest, key=np.bincount(found.codes[found.codes >= 0]).__getitem__)
        raise InputError(
            f"Beside `positive`, the outcome {quoted(cells.name)} has "
            f"{listing([found.spellings[place] for place in rest])}; the rarest is "
            f"{name_cells(cells, found.codes == rarest)}. List those that mean no disease or event "
            "under `negative`, and those that mean it is not known under `missing_codes`."
        )
    return positive, [found.spellings[place] for place in rest]
