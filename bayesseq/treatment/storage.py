"""A trial's fit as a DataTree, and back."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

from bayesseq.basis import Basis
from bayesseq.cohort import Coding, Column, Trial, TrialData
from bayesseq.convergence import Convergence
from bayesseq.errors import InputError
from bayesseq.links.design import Block, Design
from bayesseq.links.trial_design import PARTS, TrialDesign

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
    """A fit's groups and attributes. Patients are numbered by row: identifiers are not kept."""
    data, design = fit.data, fit.design
    description = _Description(
        trial=data.trial,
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
    patients = {"patient": data.rows}
    own = {
        "posterior": fit.posterior.assign_attrs(fit.convergence.attrs()),
        **({"sample_stats": fit.sample_stats} if fit.sample_stats else {}),
        "observed_data": xr.Dataset({"outcome": ("patient", data.outcome)}, patients),
        "constant_data": xr.Dataset(
            {
                "columns": (("patient", "column"), data.values),
                "treated": ("patient", data.treated.astype(np.int8)),
                "propensity": ("patient", fit.propensity),
            },
            {**patients, "column": list(data.trial.columns)},
        ),
        "design": xr.Dataset(
            {
                f"{name}_{array}": ([f"{name}_{dim}" for dim in dims], getattr(part, array))
                for name, part in design.parts.items()
                for array, dims in _ARRAYS.items()
            },
            {"imputation": ("draw", fit.imputation)},
        ),
    }
    attrs = {
        "description": description.model_dump_json(),
        "link": fit.link,
        "seed": fit.seed,
        "priors": fit.priors,
        "versions": fit.versions,
        **fit.convergence.attrs(),
    }
    return own, attrs


def fields_of(tree: xr.DataTree) -> dict[str, Any]:
    """The fields of the `TrialFit` that a tree describes."""
    try:
        return _fields(tree)
    except (KeyError, ValueError) as error:
        raise InputError(f"These are not the whole results of a trial: {error}") from error


def _fields(tree: Any) -> dict[str, Any]:
    described = _Description.model_validate_json(tree.attrs["description"])
    constant, arrays = tree["constant_data"], tree["design"]
    rows, propensity = constant["patient"].values, constant["propensity"].values
    data = TrialData(
        trial=described.trial,
        columns=described.columns,
        coding=described.coding,
        arm_labels=described.arm_labels,
        notes=described.notes,
        values=constant["columns"].values,
        outcome=tree["observed_data"]["outcome"].values,
        treated=constant["treated"].values.astype(bool),
        propensity=None if described.trial.propensity in (None, "estimate") else propensity,
        rows=rows,
        labels=pd.Index(rows),
        dropped=pd.Index([]),
    )
    baseline, effect = (
        Design(
            basis=described.bases[name],
            blocks=described.blocks[name],
            **{array: arrays[f"{name}_{array}"].values for array in _ARRAYS},
        )
        for name in PARTS
    )
    return {
        "data": data,
        "seed": int(tree.attrs["seed"]),
        "design": TrialDesign(baseline, effect, data.binary, described.centre, described.spread),
        "propensity": propensity,
        "posterior": xr.Dataset(tree["posterior"].data_vars),
        "sample_stats": xr.Dataset(
            tree["sample_stats"].data_vars if "sample_stats" in tree else {}
        ),
        "imputation": arrays["imputation"].values,
        "convergence": described.convergence,
        **{name: tree.attrs[name] for name in ("link", "priors", "versions")},
    }
