"""A study's part in the life cycle of a fit: the regression of its outcome on every test."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from scipy.special import logit

from bayesseq.cohort import Cohort, Study, TableSource, load_cohort
from bayesseq.evaluation.ascertainment import ascertained
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import FeatureMap, map_features
from bayesseq.features.link_curve import LinkCurve
from bayesseq.posterior.draws import Draws, Imputations
from bayesseq.posterior.regression import Regression, SavedRegression
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.size_limits import MIN_PREVALENCE

if TYPE_CHECKING:
    from bayesseq.links.priors import Model, Priors

__all__ = ["RiskRegression"]


@dataclass(frozen=True, eq=False)
class RiskRegression(Regression[Cohort]):
    """The link's `basis`, and the built-in model's `features` unless the model is a user's."""

    KIND = "study"
    QUANTITY = "risk"
    MEANING = "the probability of the outcome given every test"

    cohort: Cohort
    basis: Basis
    features: FeatureMap | None

    @classmethod
    def load(cls, spec: Study, data: TableSource | Cohort) -> Cohort:
        cohort = load_cohort(spec, data)
        if not np.any(np.nanmax(cohort.values, axis=0) > np.nanmin(cohort.values, axis=0)):
            raise InputError("Every test's column is constant, so there is nothing to decide by.")
        prevalence = cohort.prevalence
        if (nearest := np.clip(prevalence, MIN_PREVALENCE, 1 - MIN_PREVALENCE)) != prevalence:
            raise InputError(
                f"The prevalence is {prevalence:.4g}, and the limit is {nearest:g}. Fit with "
                f"prevalence={nearest:g}: the rule, its error rates and its cost hardly differ "
                "beyond that. Then give `evaluate` the true prevalence, for predictive values."
            )
        return cohort

    @classmethod
    def learn(cls, cohort: Cohort, first: Floats, link: str, seed: int, *, built_in: bool) -> Self:
        cohort, outcome = ascertained(cohort, first), cohort.outcome.filled
        basis = Basis.fit(cohort.columns, cohort.values, smooth=link == "gp", outcome=outcome)
        if not built_in:
            return cls(cohort, basis, None)
        from bayesseq.links.risk_model import risk_features

        return cls(cohort, basis, risk_features(basis, first, cohort))

    def model_data(self, values: Floats) -> dict[str, np.ndarray]:
        from bayesseq.links.risk_model import model_data

        assert self.features
        return model_data(self.features, values, self.cohort)

    def model(self, values: Floats, priors: "Priors | None", *, to_edit: bool = False) -> "Model":
        from bayesseq.links.risk_model import risk_model

        assert self.features
        return risk_model(self.features, type(self.cohort.outcome), self.model_data(values), priors)

    def model_key(self) -> Hashable:
        from bayesseq.links.design import design_key
        from bayesseq.links.risk_model import model_key

        assert self.features
        return design_key(self.cohort), model_key(self.features, len(self.cohort))

    def check_model(self, model: "Model") -> None:
        ours = self.cohort.outcome.model_data()["observed"]
        if "observed" in model and not np.array_equal(model["observed"].get_value(), ours):
            raise InputError(
                "The model was built for other patients, or for another order of them."
            )

    def check_draws(self, draws: np.ndarray) -> None:
        probabilities = draws.dtype.kind == "f" and 0 <= draws.min() <= draws.max() <= 1
        if not probabilities or np.isin(draws[0], (0, 1)).all():
            raise InputError(
                "Draws of the risk must be probabilities from 0 to 1, not outcomes, log-odds or "
                "NaN."
            )
        mean, known = draws.mean(axis=(0, 1), dtype=float), self.cohort.design.known
        outcome, weights = self.cohort.outcome.values, self.cohort.likelihood_weights
        _check_against_outcomes(mean[known], outcome[known], weights[known])

    def predictor(self, draws: Draws[Cohort], table: int) -> Callable[[Ints], Floats]:
        """The sample's own log-odds, in single precision, before any correction for prevalence."""
        if self.features is None:
            risk = draws.stacked("risk")
            return lambda block: logit(risk[block].astype(float)).clip(-30, 30).astype(np.float32)
        features = self.features.matrix(draws.values(table)).astype(np.float32)
        slopes, intercept = (draws.stacked(name) for name in ("coefficient", "intercept"))

        def log_odds(block: Ints) -> Floats:
            total = slopes[block].astype(np.float32) @ features.T
            total += (intercept[block, None] + draws.cluster_effects(block)).astype(np.float32)
            return total

        return log_odds

    def saved(self) -> SavedRegression:
        arrays = xr.Dataset()
        if self.features:
            arrays["rotation"] = ("term", "feature"), self.features.rotation
            arrays["offset"] = "feature", self.features.offset
            if curve := self.features.curve:
                arrays["curve_pilot"] = "feature_or_intercept", curve.pilot
                arrays["curve_trend"] = ("slope_or_level", "order"), curve.trend
        return SavedRegression({"basis": self.basis}, {}, arrays)

    @classmethod
    def restore(cls, saved: SavedRegression, cohort_fields: Mapping[str, Any]) -> Self:
        cohort = Cohort(study=Study.model_validate(saved.description["study"]), **cohort_fields)
        basis = Basis.model_validate(saved.description["basis"])
        arrays = {name: variable.to_numpy() for name, variable in saved.arrays.items()}
        if "rotation" not in arrays:
            return cls(cohort, basis, None)
        # The priors' blocks and amplitudes follow from the first completed table.
        first = Imputations(arrays["imputed"], arrays["imputation"]).table(cohort, 0)
        features = map_features(basis, first)
        features = features._replace(rotation=arrays["rotation"], offset=arrays["offset"])
        if "curve_pilot" in arrays:
            features = features.with_curve(LinkCurve(arrays["curve_pilot"], arrays["curve_trend"]))
        return cls(cohort, basis, features)


def _check_against_outcomes(mean: Floats, outcome: Floats, weights: Floats) -> None:
    """Refuse mean risks that are grossly, and beyond chance, at odds with the outcomes."""
    share, average = np.average([outcome, mean], axis=1, weights=weights)
    centred = mean - average
    noise = np.sqrt(share * (1 - share))
    # Regressed on calibrated risks, the outcomes have a slope of 1.
    length = np.sqrt(weights @ centred**2)
    slope, error = (
        (weights * centred @ outcome / length**2, noise / length) if length > 1e-6 else (1, 1)
    )
    if slope < -3 * error:
        raise InputError(
            "These risks are lower for the patients with the outcome than for the others. Check "
            "which outcome the model predicts, and `positive`."
        )
    if slope < min(3 * error, 1 - 4 * error):
        raise InputError(
            "These risks are unrelated to the patients' outcomes. Check that the draws and the "
            "table have the patients in the same order, and that any labels on the draws are the "
            "table's identifiers."
        )
    far = abs(logit(average) - logit(share)) > np.log(3)
    if far and abs(average - share) > 5 * noise / np.sqrt(weights.sum()):
        raise InputError(
            f"These risks average {average:.3g}, but {share:.3g} of the patients have the "
            "outcome. Give the risks in this sample; a study's `prevalence` is applied afterwards."
        )
