"""Results as ArviZ-ready DataTrees, and their netCDF files."""

from collections.abc import Mapping
from importlib.metadata import version

import xarray as xr

from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike, replacing
from bayesseq.support.version import VERSION

__all__ = [
    "FORMAT",
    "FORMAT_VERSION",
    "build_tree",
    "further_groups",
    "library_versions",
    "read_tree",
    "write_tree",
]

FORMAT = "bayesseq-results"
FORMAT_VERSION = 1
_OWN = ("posterior", "sample_stats", "observed_data", "constant_data", "design")
_LIBRARIES = ("pymc", "nutpie", "arviz", "numpy", "numba")


def library_versions() -> str:
    """The versions of bayesseq and the libraries that decide its numbers."""
    return ", ".join([f"bayesseq {VERSION}", *(f"{n} {version(n)}" for n in _LIBRARIES)])


def build_tree(
    kind: str,
    own: Mapping[str, xr.Dataset],
    extra: Mapping[str, xr.Dataset],
    attrs: Mapping[str, int | float | str],
) -> xr.DataTree:
    """A flat tree of a fit's `own` groups and the caller's `extra` ones; `kind` names its class."""
    for name, group in extra.items():
        if name in own or "/" in name:
            raise InputError(f"A result group cannot be named {name!r}; choose another name.")
        if not isinstance(group, xr.Dataset):
            raise InputError(f"The group {name!r} must be a Dataset, not {type(group).__name__}.")
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": kind}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={**header, **attrs}), **own, **extra})


def further_groups(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    """The groups of a fit's tree that are results, as against parts of the fit itself."""
    return {name: node.to_dataset() for name, node in tree.children.items() if name not in _OWN}


def write_tree(tree: xr.DataTree, path: PathLike) -> None:
    """Save a tree; a failure leaves any earlier file whole."""
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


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
