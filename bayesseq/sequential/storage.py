"""A diagnostic fit as the groups of a DataTree, and back."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

from bayesseq.basis import Basis
from bayesseq.cohort import Coding, Cohort, Column, Study
from bayesseq.convergence import Convergence
from bayesseq.errors import InputError
from bayesseq.links.link_curve import LinkCurve
from bayesseq.sequential.risk import GivenDraws, LinearDraws, RiskDraws

if TYPE_CHECKING:
    from bayesseq.sequential.fit import Fit

__all__ = ["KIND", "describe", "fields_of", "patient_labels"]

KIND = "study"


class _Description(BaseModel):
    """What a fit holds besides arrays."""

    study: Study
    columns: tuple[Column, ...]
    coding: Coding
    notes: tuple[str, ...]
    convergence: Convergence
    basis: Basis


def patient_labels(cohort: Cohort) -> np.ndarray:
    """The caller's labels for the patients, as a coordinate that netCDF can hold."""
    labels = cohort.labels.to_flat_index()
    plain = isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM"
    return labels.to_numpy() if plain else np.array([str(label) for label in labels])


def describe(fit: "Fit") -> tuple[dict[str, xr.Dataset], dict[str, int | float | str]]:
    """A fit's groups and attributes. Patients are numbered by row: identifiers are not kept."""
    risk, cohort = fit.draws, fit.cohort
    description = _Description(
        study=cohort.study,
        columns=cohort.columns,
        coding=cohort.coding,
        notes=cohort.notes,
        convergence=fit.convergence,
        basis=risk.basis,
    )
    design = xr.Dataset(
        {
            "imputed": (("completed_table", "missing_cell"), risk.imputed),
            "imputation": ("draw", risk.imputation),
        }
    )
    if isinstance(risk.source, LinearDraws):
        design["rotation"] = ("term", "feature"), risk.source.rotation
        design["offset"] = "feature", risk.source.offset
        if curve := risk.source.curve:
            design["curve_pilot"] = "feature_or_intercept", curve.pilot
            design["curve_trend"] = ("slope_or_level", "order"), curve.trend
    patients = {"patient": cohort.rows}
    groups = {
        "posterior": fit.posterior.assign_attrs(fit.convergence.attrs()),
        **({"sample_stats": fit.sample_stats} if fit.sample_stats else {}),
        "observed_data": xr.Dataset({"outcome": ("patient", cohort.outcome)}, patients),
        "constant_data": xr.Dataset(
            {"columns": (("patient", "column"), cohort.values)},
            {**patients, "column": list(cohort.study.columns)},
        ),
        "design": design,
    }
    return groups, {
        "description": description.model_dump_json(),
        "link": fit.link,
        "seed": fit.seed,
        "priors": fit.priors,
        "versions": fit.versions,
        **fit.convergence.attrs(),
    }


def fields_of(tree: xr.DataTree) -> dict[str, Any]:
    """The fields of the `Fit` that a tree describes."""
    try:
        return _fields(tree)
    except (KeyError, ValueError) as error:
        raise InputError(f"These are not the whole results of a study: {error}") from error


def _fields(tree: xr.DataTree) -> dict[str, Any]:
    described = _Description.model_validate_json(tree.attrs["description"])
    names = "constant_data", "observed_data", "design"
    constant, observed, design = (xr.Dataset(tree[name].data_vars) for name in names)
    posterior = xr.Dataset(tree["posterior"].data_vars)
    cohort = Cohort(
        study=described.study,
        columns=described.columns,
        coding=described.coding,
        notes=described.notes,
        values=constant["columns"].values,
        outcome=observed["outcome"].values,
        rows=constant["patient"].values,
        labels=pd.Index(constant["patient"].values),
        dropped=pd.Index([]),
    )
    source: LinearDraws | GivenDraws
    if "rotation" in design:
        curve = None
        if "curve_pilot" in design:
            curve = LinkCurve(design["curve_pilot"].values, design["curve_trend"].values)
        source = LinearDraws.of(
            posterior, design["rotation"].values, design["offset"].values, curve
        )
    else:
        source = GivenDraws.of(posterior)
    draws = RiskDraws(
        cohort=cohort,
        basis=described.basis,
        source=source,
        shape=(posterior.sizes["chain"], posterior.sizes["draw"]),
        seed=int(tree.attrs["seed"]),
        imputed=design["imputed"].values,
        imputation=design["imputation"].values,
    )
    return {
        "draws": draws,
        "posterior": posterior,
        "sample_stats": xr.Dataset(
            tree["sample_stats"].data_vars if "sample_stats" in tree else {}
        ),
        "convergence": described.convergence,
        **{name: str(tree.attrs[name]) for name in ("link", "priors", "versions")},
    }
