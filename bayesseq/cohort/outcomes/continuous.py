"""A trial's outcome that is a measurement."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesseq.cohort.columns import is_labelled, read_numbers
from bayesseq.cohort.outcomes.outcome import Coding, Outcome, Parameters
from bayesseq.cohort.reading.labels import display
from bayesseq.cohort.reading.numbers import parse_numbers
from bayesseq.cohort.reading.tables import find_column
from bayesseq.cohort.spec import Spec
from bayesseq.cohort.trial import Trial
from bayesseq.support.arrays import Floats

__all__ = ["Continuous"]


class Continuous(Outcome):
    """A number with normal noise. The model sees it in standard units."""

    PARAMETERS = ("noise",)
    binary = False
    gaussian = True

    @classmethod
    def infer_coding(cls, table: pd.DataFrame, spec: Spec) -> Coding | None:
        if not isinstance(spec, Trial) or spec.positive is not None:
            return None
        codes = spec.codes_for(spec.outcome)
        if declared := spec.declared_kind(spec.outcome):
            measured = declared == "numeric"
        else:
            values = parse_numbers(cells := find_column(table, spec.outcome), codes).values
            measured = len(np.unique(values[~np.isnan(values)])) > 2
            measured &= not is_labelled(cells, codes)
        return Coding(missing_codes=codes) if measured else None

    @classmethod
    def reads(cls, coding: Coding) -> bool:
        return not coding.binary

    @classmethod
    def read(cls, table: pd.DataFrame, name: str, coding: Coding) -> Self:
        return cls(coding, read_numbers(find_column(table, name), coding.missing_codes))

    def label(self, value: float) -> str:
        return display(value)

    @property
    def units(self) -> tuple[float, float]:
        return float(np.nanmean(self.values)), float(np.nanstd(self.values))

    def model_data(self) -> dict[str, np.ndarray]:
        centre, spread = self.units
        return {"observed": (self.filled - centre) / spread}

    @classmethod
    def distribution(
        cls, predictor: Any, data: Mapping[str, np.ndarray], prior: Callable[[str], Any]
    ) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        noise = prior("noise")
        if "zero_rows" in data:
            pm.Potential("condensed", -pm.Data("zero_rows", data["zero_rows"]) * pm.math.log(noise))
        return pm.Normal, {"mu": predictor, "sigma": noise}

    def log_likelihood(self, predictor: Floats, parameters: Parameters) -> Floats:
        mean, sd = self._moments(predictor, parameters)
        return -0.5 * ((self.values - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))

    def simulate(
        self, predictor: Floats, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.normal(*self._moments(predictor, parameters))

    def _moments(self, predictor: Floats, parameters: Parameters) -> tuple[Floats, Floats]:
        centre, spread = self.units
        return centre + spread * predictor, spread * parameters["noise"][:, None]
