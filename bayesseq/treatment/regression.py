"""A trial's part in the life cycle of a fit: the regression of its outcome on arm and columns."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from bayesseq.cohort import TableSource, Trial, TrialCohort, load_trial
from bayesseq.evaluation.ascertainment import ascertained
from bayesseq.evaluation.doubly_robust import check_arms
from bayesseq.evaluation.propensities import propensities
from bayesseq.evaluation.resampling import Resampling
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import Block, FeatureMap
from bayesseq.links.trial.predictor import PARTS, TrialPredictor
from bayesseq.posterior.draws import Draws
from bayesseq.posterior.regression import Regression, SavedRegression
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.notes import Note, apart_from

if TYPE_CHECKING:
    from bayesseq.links.priors import Model, Priors

__all__ = ["TrialRegression"]

_FEW_EVENTS = 20
_CONTRARY_Z = -3.0
_ARRAYS = {
    "rotation": ("term", "feature"),
    "offset": ("feature",),
    "amplitude": ("feature",),
    "block": ("feature",),
}


@dataclass(frozen=True, eq=False)
class TrialRegression(Regression[TrialCohort]):
    """The outcome model's `features`, and each patient's probability of treatment.

    A user's own draws need the features too: they summarise the draws for new patients, and are
    refitted on folds.
    """

    KIND = "trial"
    QUANTITY = "effect"
    MEANING = "the expected outcome under treatment less that under control"

    cohort: TrialCohort
    features: TrialPredictor
    propensity: Floats

    @classmethod
    def load(cls, spec: Trial, data: TableSource | TrialCohort) -> TrialCohort:
        cohort = load_trial(spec, data)
        check_arms(cohort)
        if cohort.outcome.binary and not abs(spec.min_benefit) < 1:
            raise InputError(
                f"min_benefit is {spec.min_benefit:g}, but for a binary outcome it is a difference "
                "of probabilities. For 5 percentage points, write 0.05."
            )
        covariates = cohort.values[:, : len(spec.covariates)]
        if not np.any(np.nanmax(covariates, axis=0) > np.nanmin(covariates, axis=0)):
            raise InputError("Every covariate is constant, so no rule can use them. Name others.")
        return cohort

    @classmethod
    def learn(
        cls, cohort: TrialCohort, first: Floats, link: str, seed: int, *, built_in: bool
    ) -> Self:
        values = cohort.blind_imputation(seed)
        cohort = ascertained(cohort, values, cohort.treated)
        propensity, notes = propensities(cohort, values, Resampling(cohort, seed))
        features = TrialPredictor.fit(cohort, values, propensity, smooth=link == "gp")
        outcome = cohort.outcome
        if (
            outcome.binary
            and (rarer := np.bincount(outcome.values[outcome.known] == 1).min()) < _FEW_EVENTS
        ):
            text = f"Only {rarer} had the rarer outcome, so the intervals may be too narrow."
            notes += (Note("few_events", text),)
        # Patients who come from an earlier fit bring that fit's notes on these topics.
        kept = apart_from("few_events", apart_from("propensity", cohort.notes))
        return cls(replace(cohort, notes=(*kept, *notes)), features, propensity)

    def model_data(self, values: Floats, *, condense: bool = True) -> dict[str, np.ndarray]:
        from bayesseq.links.trial.model import model_data

        features = self.features.features(values, self.propensity)
        return model_data(self.features, features, self.cohort, condense=condense)

    def model(self, values: Floats, priors: "Priors | None", *, to_edit: bool = False) -> "Model":
        from bayesseq.links.trial.model import add_effect, outcome_model

        data = self.model_data(values, condense=not to_edit)
        model = outcome_model(self.features, type(self.cohort.outcome), data, priors)
        if to_edit:
            add_effect(model, self.features, self.features.features(values, self.propensity))
        return model

    def model_key(self) -> Hashable:
        from bayesseq.links.design import design_key
        from bayesseq.links.trial.model import model_key

        return design_key(self.cohort), self.cohort.design.plain, model_key(self.features)

    def check_model(self, model: "Model") -> None:
        treated = self.cohort.treated
        if "contrast" in model and not np.array_equal(model["contrast"].get_value() > 0, treated):
            raise InputError("The model was built for other patients or arms, or in another order.")

    def check_draws(self, draws: np.ndarray) -> None:
        cohort, outcome = self.cohort, self.cohort.outcome
        if draws.dtype.kind not in "fiu" or not np.isfinite([draws.min(), draws.max()]).all():
            raise InputError("Draws of the effect must be finite numbers.")
        if outcome.binary and max(draws.max(), -draws.min()) > 1:
            raise InputError(
                "For a binary outcome, draws of the effect are risk differences, from -1 to 1. "
                "Turn log-odds into probabilities under each arm, and subtract."
            )
        modified = (cohort.treated - self.propensity) * (outcome.filled - outcome.filled.mean())
        products = cohort.design.totals(draws.mean(axis=(0, 1)) * modified * cohort.design.counted)
        if products.sum() < _CONTRARY_Z * np.linalg.norm(products):
            control, treatment = cohort.arm_labels
            raise InputError(
                "These effects run against the outcomes observed. They must be the outcome under "
                f"{treatment!r} less that under {control!r}, whichever direction is better."
            )

    def predictor(self, draws: Draws[TrialCohort], table: int) -> Callable[[Ints], Floats] | None:
        if self.QUANTITY in draws.posterior:
            return None
        features = self.features.features(draws.values(table), self.propensity)
        coefficients = self.coefficients(draws)
        return lambda block: (
            self.features.at_arms(features, self.cohort.treated, coefficients[block])
            + draws.cluster_effects(block)
        )

    def coefficients(self, draws: Draws[TrialCohort]) -> Floats:
        """The built-in model's coefficients, (draw, regressor)."""
        split = [len(self.features.baseline.block)]
        baseline, effect = np.hsplit(draws.stacked("coefficient"), split)
        intercept, main = (
            self.features.unit * draws.stacked(name) for name in ("intercept", "main_effect")
        )
        return np.column_stack([intercept, baseline, main, effect])

    def saved(self) -> SavedRegression:
        parts = self.features.parts
        description = {
            "arm_labels": self.cohort.arm_labels,
            "arm_values": self.cohort.arm_values,
            "bases": {name: part.basis for name, part in parts.items()},
            "blocks": {name: part.blocks for name, part in parts.items()},
        }
        by_patient = {"treated": self.cohort.treated.astype(np.int8), "propensity": self.propensity}
        arrays = {
            f"{name}_{array}": ([f"{name}_{dim}" for dim in dims], getattr(part, array))
            for name, part in parts.items()
            for array, dims in _ARRAYS.items()
        }
        return SavedRegression(description, by_patient, xr.Dataset(arrays))

    @classmethod
    def restore(cls, saved: SavedRegression, cohort_fields: Mapping[str, Any]) -> Self:
        described, propensity = saved.description, saved.by_patient["propensity"]
        trial, (control, treatment) = (
            Trial.model_validate(described["trial"]),
            described["arm_labels"],
        )
        cohort = TrialCohort(
            trial=trial,
            arm_labels=(control, treatment),
            arm_values=tuple(described.get("arm_values", (control, treatment))),
            treated=saved.by_patient["treated"].astype(bool),
            propensity=None if trial.propensity in (None, "estimate") else propensity,
            **cohort_fields,
        )
        baseline, effect = (
            FeatureMap(
                basis=Basis.model_validate(described["bases"][name]),
                blocks=tuple(Block(*block) for block in described["blocks"][name]),
                curve=None,
                **{array: saved.arrays[f"{name}_{array}"].values for array in _ARRAYS},
            )
            for name in PARTS
        )
        features = TrialPredictor(baseline, effect, cohort.outcome.binary, *cohort.outcome.units)
        return cls(cohort, features, propensity)
