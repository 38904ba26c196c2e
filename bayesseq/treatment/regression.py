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
from bayesseq.features.feature_map import Block, FeatureMap
from bayesseq.features.steps import StepBasis
from bayesseq.links.trial.predictor import PARTS, TrialPredictor
from bayesseq.links.trial.structure import Structure
from bayesseq.posterior.draws import Draws
from bayesseq.posterior.regression import Regression, SavedRegression
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.notes import Note

if TYPE_CHECKING:
    from bayesseq.links.priors import Model, Priors

__all__ = ["TrialRegression"]

_FEW_EVENTS = 20
_CONTRARY_Z = -3.0
_TAILS = {
    "heavy": "The outcome has heavy tails on both sides, so the model gives its extremes less "
    "weight. Nothing suggests that this moves the effect on the mean.",
    "skewed": "The outcome is skewed. Effects are on its mean, which a few patients can sway; for "
    "a typical patient's, transform it.",
}
_ARRAYS = {
    "rotation": ("term", "feature"),
    "offset": ("feature",),
    "amplitude": ("feature",),
    "block": ("feature",),
}


@dataclass(frozen=True, eq=False)
class TrialRegression(Regression[TrialCohort]):
    """The outcome model's `features`, and each patient's `propensity` for each arm.

    The model sees each outcome less its `excess`, in standard units, which tempers heavy tails. A
    user's own draws need the features too: they summarise the draws for new patients.
    """

    KIND = "trial"
    QUANTITY = "effect"
    MEANING = "the expected outcome under treatment less that under control"

    cohort: TrialCohort
    features: TrialPredictor
    propensity: Floats
    excess: Floats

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
        if not built_in:
            _refuse_several(cohort)
        values = cohort.blind_imputation(seed)
        cohort = ascertained(cohort, values, cohort.arm)
        propensity, notes = propensities(cohort, values, Resampling(cohort, seed))
        structure = Structure.of(cohort, values, propensity, smooth=link == "gp")
        features, _, tails = structure.fit(np.arange(len(cohort)))
        if built_in and tails.shape != "normal":
            notes += (Note("tails", _TAILS[tails.shape]),)
        outcome = cohort.outcome
        if (
            outcome.binary
            and (rarer := np.bincount(outcome.values[outcome.known] == 1).min()) < _FEW_EVENTS
        ):
            text = f"Only {rarer} had the rarer outcome, so the intervals may be too narrow."
            notes += (Note("few_events", text),)
        # Patients who come from an earlier fit bring that fit's notes on these topics.
        kept = (n for n in cohort.notes if n.topic not in ("few_events", "propensity", "tails"))
        return cls(replace(cohort, notes=(*kept, *notes)), features, propensity, tails.excess)

    def model_data(self, values: Floats, *, condense: bool = True) -> dict[str, np.ndarray]:
        from bayesseq.links.trial.model import model_data

        features = self.features.features(values, self.propensity)
        return model_data(self.features, features, self.cohort, self.excess, condense=condense)

    def model(self, values: Floats, priors: "Priors | None", *, to_edit: bool = False) -> "Model":
        from bayesseq.links.trial.model import add_effect, outcome_model

        if to_edit:
            _refuse_several(self.cohort)
        data = self.model_data(values, condense=not to_edit)
        model = outcome_model(self.features, type(self.cohort.outcome), data, priors)
        if to_edit:
            add_effect(model, self.features, self.features.features(values, self.propensity))
        return model

    def model_key(self) -> Hashable:
        from bayesseq.links.design import design_key
        from bayesseq.links.trial.model import model_key

        return design_key(self.cohort), model_key(self.features)

    def check_model(self, model: "Model") -> None:
        treated = self.cohort.treated[:, None]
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
        modified = (cohort.treated - self.propensity[:, 1]) * (
            outcome.filled - outcome.filled.mean()
        )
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
            self.features.on_arm(features, self.cohort.arm, coefficients[block])
            + self.excess
            + draws.cluster_effects(block)
        )

    def coefficients(self, draws: Draws[TrialCohort]) -> Floats:
        """The built-in model's coefficients, (draw, regressor)."""
        constants = np.column_stack([draws.stacked(name) for name in ("intercept", "main_effect")])
        gaps, unit = self.features.gaps, self.features.unit
        return np.insert(draws.stacked("coefficient"), gaps, unit * constants, axis=1)

    def saved(self) -> SavedRegression:
        parts = self.features.parts
        description = {
            "arm_labels": self.cohort.arm_labels,
            "arm_values": self.cohort.arm_values,
            "bases": {name: part.basis for name, part in parts.items()},
            "blocks": {name: part.blocks for name, part in parts.items()},
        }
        by_patient = {"treated": self.cohort.arm.astype(np.int8), "excess": self.excess}
        by_patient |= zip(_propensity_names(self.features.arms), self.propensity.T, strict=True)
        arrays = {
            f"{name}_{array}": ([f"{name}_{dim}" for dim in dims], getattr(part, array))
            for name, part in parts.items()
            for array, dims in _ARRAYS.items()
        }
        return SavedRegression(description, by_patient, xr.Dataset(arrays))

    @classmethod
    def restore(cls, saved: SavedRegression, cohort_fields: Mapping[str, Any]) -> Self:
        described, by_patient = saved.description, saved.by_patient
        trial, labels = Trial.model_validate(described["trial"]), tuple(described["arm_labels"])
        # Files before version 3 hold only the treatment's.
        by_patient = {"propensity_0": 1 - by_patient["propensity"]} | by_patient
        propensity = np.column_stack([by_patient[name] for name in _propensity_names(len(labels))])
        cohort = TrialCohort(
            trial=trial,
            arm_labels=labels,
            arm_values=tuple(described.get("arm_values", labels)),
            arm=by_patient["treated"].astype(int),
            propensity=None if trial.propensity in (None, "estimate") else propensity[:, 1],
            **cohort_fields,
        )
        baseline, effect = (
            FeatureMap(
                basis=StepBasis.model_validate(described["bases"][name]),
                blocks=tuple(Block(*block) for block in described["blocks"][name]),
                curve=None,
                **{array: saved.arrays[f"{name}_{array}"].values for array in _ARRAYS},
            )
            for name in PARTS
        )
        outcome = cohort.outcome
        features = TrialPredictor(baseline, effect, len(labels), outcome.binary, *outcome.units)
        return cls(cohort, features, propensity, by_patient.get("excess", np.zeros(len(cohort))))


def _propensity_names(arms: int) -> list[str]:
    return ["propensity" if arm == 1 else f"propensity_{arm}" for arm in range(arms)]


def _refuse_several(cohort: TrialCohort) -> None:
    if len(cohort.arm_labels) > 2:
        raise InputError(
            "Your own model or draws give one effect, so they compare two arms. Name those with "
            "`treatment` and `control`, or use the built-in model for all of `arms`."
        )
