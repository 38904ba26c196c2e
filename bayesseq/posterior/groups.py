"""The parts of a DataTree that the fits of studies and trials have in common."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

from bayesseq.cohort.sample import Sample

__all__ = ["common_attrs", "common_groups", "fit_fields", "patient_labels", "sample_fields"]

_TEXTS = ("link", "priors", "versions")


def patient_labels(sample: Sample) -> np.ndarray:
    """The caller's labels for the patients, as a coordinate that netCDF can hold."""
    labels = sample.labels.to_flat_index()
    plain = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM"
    return labels.to_numpy() if plain else np.array([str(label) for label in labels])


def common_groups(fit: Any, sample: Sample, **constants: np.ndarray) -> dict[str, xr.Dataset]:
    """The draws and the patients, who are numbered by row: identifiers are not kept."""
    patients = {"patient": sample.rows}
    by_patient = {name: ("patient", values) for name, values in constants.items()}
    return {
        "posterior": fit.posterior.assign_attrs(fit.convergence.attrs()),
        **({"sample_stats": fit.sample_stats} if fit.sample_stats else {}),
        "observed_data": xr.Dataset({"outcome": ("patient", sample.outcome)}, patients),
        "constant_data": xr.Dataset(
            {"columns": (("patient", "column"), sample.values), **by_patient},
            {**patients, "column": [column.name for column in sample.columns]},
        ),
    }


def common_attrs(fit: Any, description: BaseModel) -> dict[str, Any]:
    """The root's attributes; `description` holds whatever is not an array."""
    return {
        "description": description.model_dump_json(),
        "seed": fit.seed,
        **{name: getattr(fit, name) for name in _TEXTS},
        **fit.convergence.attrs(),
    }


def sample_fields(tree: Any, described: Any) -> dict[str, Any]:
    """The fields of the `Sample` in a tree."""
    rows = tree["constant_data"]["patient"].values
    return {
        "columns": described.columns,
        "coding": described.coding,
        "notes": described.notes,
        "values": tree["constant_data"]["columns"].values,
        "outcome": tree["observed_data"]["outcome"].values,
        "rows": rows,
        "labels": pd.Index(rows),
        "dropped": pd.Index([]),
    }


def fit_fields(tree: Any, described: Any) -> dict[str, Any]:
    """The fields of the fit in a tree that do not depend on its kind."""
    statistics = tree["sample_stats"].data_vars if "sample_stats" in tree else {}
    return {
        "posterior": xr.Dataset(tree["posterior"].data_vars),
        "sample_stats": xr.Dataset(statistics),
        "convergence": described.convergence,
        **{name: str(tree.attrs[name]) for name in _TEXTS},
    }
