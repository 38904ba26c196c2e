"""A diagnostic fit as the groups of a DataTree, and back."""

from typing import TYPE_CHECKING, Any

import xarray as xr
from pydantic import BaseModel

from bayesseq.cohort import Coding, Cohort, Column, Study
from bayesseq.features.basis import Basis
from bayesseq.features.link_curve import LinkCurve
from bayesseq.posterior.groups import common_attrs, common_groups, fit_fields, sample_fields
from bayesseq.sequential.risk import GivenDraws, LinearDraws, RiskDraws
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError

if TYPE_CHECKING:
    from bayesseq.sequential.fit import Fit

__all__ = ["KIND", "describe", "fields_of"]

KIND = "study"


class _Description(BaseModel):
    """What a fit holds besides arrays."""

    study: Study
    columns: tuple[Column, ...]
    coding: Coding
    notes: tuple[str, ...]
    convergence: Convergence
    basis: Basis


def describe(fit: "Fit") -> tuple[dict[str, xr.Dataset], dict[str, int | float | str]]:
    """A fit's groups and attributes."""
    risk, cohort = fit.draws, fit.cohort
    description = _Description(
        study=cohort.study.without_identifiers(),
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
    return common_groups(fit, cohort) | {"design": design}, common_attrs(fit, description)


def fields_of(tree: xr.DataTree) -> dict[str, Any]:
    """The fields of the `Fit` that a tree describes."""
    try:
        return _fields(tree)
    except (KeyError, ValueError) as error:
        raise InputError(f"These are not the whole results of a study: {error}") from error


def _fields(tree: xr.DataTree) -> dict[str, Any]:
    described = _Description.model_validate_json(tree.attrs["description"])
    fields, design = fit_fields(tree, described), xr.Dataset(tree["design"].data_vars)
    posterior = fields["posterior"]
    cohort = Cohort(study=described.study, **sample_fields(tree, described))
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
    return fields | {"draws": draws}
