"""A trial's fit as a DataTree, and back."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from pydantic import BaseModel

from bayesseq.cohort import Coding, Column, Trial, TrialData
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import Block, FeatureMap
from bayesseq.links.trial.predictor import PARTS, TrialPredictor
from bayesseq.posterior.groups import common_attrs, common_groups, fit_fields, sample_fields
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError

if TYPE_CHECKING:
    from bayesseq.treatment.fit import TrialFit

__all__ = ["KIND", "describe", "fields_of"]

KIND = "trial"
_ARRAYS = {
    "rotation": ("term", "feature"),
    "offset": ("feature",),
    "amplitude": ("feature",),
    "block": ("feature",),
}


class _Description(BaseModel):
    """What a fit holds besides arrays."""

    trial: Trial
    columns: tuple[Column, ...]
    coding: Coding
    arm_labels: tuple[str, str]
    notes: tuple[str, ...]
    convergence: Convergence
    bases: dict[str, Basis]
    blocks: dict[str, tuple[Block, ...]]
    centre: float
    spread: float


def describe(fit: "TrialFit") -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """A fit's groups and attributes."""
    data, design = fit.data, fit.design
    description = _Description(
        trial=data.trial.without_identifiers(),
        columns=data.columns,
        coding=data.coding,
        arm_labels=data.arm_labels,
        notes=data.notes,
        convergence=fit.convergence,
        bases={name: part.basis for name, part in design.parts.items()},
        blocks={name: part.blocks for name, part in design.parts.items()},
        centre=design.centre,
        spread=design.spread,
    )
    own = common_groups(fit, data, treated=data.treated.astype(np.int8), propensity=fit.propensity)
    own["design"] = xr.Dataset(
        {
            f"{name}_{array}": ([f"{name}_{dim}" for dim in dims], getattr(part, array))
            for name, part in design.parts.items()
            for array, dims in _ARRAYS.items()
        },
        {"imputation": ("draw", fit.imputation)},
    )
    return own, common_attrs(fit, description)


def fields_of(tree: xr.DataTree) -> dict[str, Any]:
    """The fields of the `TrialFit` that a tree describes."""
    try:
        return _fields(tree)
    except (KeyError, ValueError) as error:
        raise InputError(f"These are not the whole results of a trial: {error}") from error


def _fields(tree: Any) -> dict[str, Any]:
    described = _Description.model_validate_json(tree.attrs["description"])
    constant, arrays = tree["constant_data"], tree["design"]
    propensity = constant["propensity"].values
    data = TrialData(
        trial=described.trial,
        arm_labels=described.arm_labels,
        treated=constant["treated"].values.astype(bool),
        propensity=None if described.trial.propensity in (None, "estimate") else propensity,
        **sample_fields(tree, described),
    )
    baseline, effect = (
        FeatureMap(
            basis=described.bases[name],
            blocks=described.blocks[name],
            **{array: arrays[f"{name}_{array}"].values for array in _ARRAYS},
        )
        for name in PARTS
    )
    return {
        "data": data,
        "seed": int(tree.attrs["seed"]),
        "design": TrialPredictor(baseline, effect, data.binary, described.centre, described.spread),
        "propensity": propensity,
        "imputation": arrays["imputation"].values,
        **fit_fields(tree, described),
    }
