"""A fit as the groups of an ArviZ-ready DataTree and back, and the tree's netCDF file."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel, ConfigDict

from bayesseq.cohort import Coding, Column
from bayesseq.cohort.design import Design
from bayesseq.cohort.outcomes import kind_of
from bayesseq.cohort.sample import Sample
from bayesseq.posterior.draws import Draws, Imputations
from bayesseq.posterior.regression import Regression, SavedRegression
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike, replacing
from bayesseq.support.labelled import coordinate
from bayesseq.support.migrations import notes_with_topics
from bayesseq.support.notes import Notes

__all__ = [
    "ATTRIBUTES",
    "FORMAT",
    "FORMAT_VERSION",
    "build_tree",
    "check_group",
    "fit_fields",
    "own_groups",
    "patient_coordinate",
    "read_tree",
    "write_tree",
]

FORMAT = "bayesseq-results"
FORMAT_VERSION = 3
ATTRIBUTES = ("seed", "link", "priors", "versions")
_OWN = ("posterior", "sample_stats", "observed_data", "constant_data", "design")


class _Description(BaseModel):
    """What a fit holds besides arrays. Its further keys are the regression's."""

    model_config = ConfigDict(extra="allow")

    columns: tuple[Column, ...]
    coding: Coding
    notes: Notes
    convergence: Convergence
    sites: tuple[str, ...] = ()
    value_labels: dict[str, dict[str, str]] = {}


def patient_coordinate(sample: Sample) -> np.ndarray:
    """The caller's labels for the patients."""
    return coordinate(sample.labels)


def own_groups(
    regression: Regression[Any], draws: Draws[Any], sample_stats: xr.Dataset, verdict: Convergence
) -> dict[str, xr.Dataset]:
    """The draws and the patients, who are numbered by row: identifiers are not kept."""
    cohort, saved = draws.cohort, regression.saved()
    design = cohort.design
    constant = saved.by_patient | {f"outcome_{k}": v for k, v in cohort.outcome.arrays().items()}
    outcome = constant.pop("outcome_values")
    if not design.plain:
        constant |= {"chance_known": design.chance, "sampling_weight": design.sampling}
    if design.clusters is not None:
        constant["cluster"] = design.clusters

    def by_patient(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
        variables = {name: ("patient", values) for name, values in arrays.items()}
        return xr.Dataset(variables, {"patient": cohort.rows})

    names = [column.name for column in cohort.columns]
    return {
        "posterior": draws.posterior.assign_attrs(verdict.attrs()),
        **({"sample_stats": sample_stats} if sample_stats else {}),
        "observed_data": by_patient({"outcome": outcome}).isel(patient=design.known),
        "constant_data": by_patient(constant)
        .assign(columns=(("patient", "column"), cohort.values))
        .assign_coords(column=names),
        "design": saved.arrays.assign(
            imputed=(("completed_table", "missing_cell"), draws.imputations.cells),
            imputation=("draw", draws.imputations.of_draw),
        ),
    }


def check_group(name: str, group: object, own: Collection[str]) -> None:
    """Refuse a result that cannot stand beside a fit's `own` groups."""
    if name in own or "/" in name:
        raise InputError(f"A result group cannot be named {name!r}; choose another name.")
    if not isinstance(group, xr.Dataset):
        raise InputError(f"The group {name!r} must be a Dataset, not {type(group).__name__}.")


def build_tree(
    regression: Regression[Any],
    verdict: Convergence,
    attrs: Mapping[str, int | str],
    groups: Mapping[str, xr.Dataset],
) -> xr.DataTree:
    """A flat tree of `groups`, under a root that describes the fit."""
    cohort = regression.cohort
    description = _Description(
        columns=cohort.columns,
        coding=cohort.outcome.coding,
        notes=cohort.notes,
        convergence=verdict,
        sites=cohort.design.sites,
        value_labels=dict(cohort.value_labels),
        **{regression.KIND: cohort.spec.without_identifiers()},
        **regression.saved().description,
    )
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": regression.KIND}
    root = {**header, "description": description.model_dump_json(), **attrs, **verdict.attrs()}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=root), **groups})


def fit_fields(tree: xr.DataTree, kind: type[Regression[Any]]) -> dict[str, Any]:
    """The fields of the fit that a tree describes."""
    try:
        return _fit_fields(
            {name: node.to_dataset() for name, node in tree.children.items()}, tree.attrs, kind
        )
    except (KeyError, ValueError) as error:
        raise InputError(f"These are not the whole results of a {kind.KIND}: {error}") from error


def _fit_fields(
    groups: Mapping[str, xr.Dataset], attrs: Mapping[Any, Any], kind: type[Regression[Any]]
) -> dict[str, Any]:
    keys, seed = json.loads(attrs["description"]), int(attrs["seed"])
    if attrs["format_version"] == 1:
        keys["notes"] = notes_with_topics(keys["notes"])
    described, design = _Description.model_validate(keys), groups["design"]
    constant = {str(name): each.to_numpy() for name, each in groups["constant_data"].items()}
    rows = groups["constant_data"]["patient"].to_numpy()
    outcome = kind_of(described.coding)(
        described.coding,
        groups["observed_data"]["outcome"].astype(float).reindex(patient=rows).to_numpy(),
        **{k.removeprefix("outcome_"): v for k, v in constant.items() if k.startswith("outcome_")},
    )
    cohort_fields = {
        "columns": described.columns,
        "values": constant.pop("columns"),
        "outcome": outcome,
        "design": Design(
            outcome.known,
            constant.pop("chance_known", np.ones(len(rows))),
            constant.pop("sampling_weight", np.ones(len(rows))),
            constant.pop("cluster", None),
            described.sites,
        ),
        "rows": rows,
        "labels": pd.Index(rows),
        "dropped": pd.Index([]),
        "notes": described.notes,
        "value_labels": described.value_labels,
    }
    regression = kind.restore(SavedRegression(keys, constant, design), cohort_fields)
    of_draw = design["imputation"].to_numpy()
    if "imputed" in design:
        cells = design["imputed"].to_numpy()
    else:  # a trial of version 1 left them to follow from the seed
        cells = Imputations.of(regression.cohort, seed, of_draw.max() + 1).cells
    statistics = dict(groups.get("sample_stats", xr.Dataset()).data_vars)
    if "maxdepth_reached" in statistics:  # before version 3, it had only nutpie's name
        statistics["reached_max_treedepth"] = statistics["maxdepth_reached"]
    return {
        **{name: str(attrs[name]) for name in ATTRIBUTES},
        "seed": seed,
        "regression": regression,
        "imputations": Imputations(cells, of_draw),
        "posterior": xr.Dataset(groups["posterior"].data_vars),
        "sample_stats": xr.Dataset(statistics),
        "convergence": described.convergence,
        "saved": {name: group for name, group in groups.items() if name not in _OWN},
    }


def write_tree(tree: xr.DataTree, path: PathLike) -> None:
    """Save a tree; a failure leaves any earlier file whole."""
    image = tree.to_netcdf(engine="h5netcdf")  # HDF5 crashes the process if its own write fails
    with replacing(path) as scratch:
        scratch.write_bytes(image)


def read_tree(path: PathLike) -> xr.DataTree:
    """Read a tree that `write_tree` saved, wholly into memory."""
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {path} as a results file: {error}") from error
    if tree.attrs.get("format") != FORMAT:
        raise InputError(f"{path} was not saved by bayesseq; open it with arviz.from_netcdf.")
    if tree.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer bayesseq; upgrade to open it.")
    return tree
