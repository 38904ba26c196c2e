"""Opening whatever bayesseq saved."""

from pathlib import Path
from typing import Any

from bayesseq.errors import InputError
from bayesseq.files import PathLike
from bayesseq.rules.saving import parse, read_json

__all__ = ["load", "load_rule"]

_HDF5 = b"\x89HDF"


def load(path: PathLike) -> Any:
    """Open a saved fit, protocol or treatment rule. No code in the file is ever run.

    A fit's further groups, such as its front, are in its `saved` attribute.
    """
    try:
        with Path(path).open("rb") as file:
            is_results = file.read(len(_HDF5)) == _HDF5
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return _load_fit(path) if is_results else load_rule(path)


def load_rule(path: PathLike) -> Any:
    """Open a saved protocol or treatment rule, without importing PyMC."""
    kind, content = read_json(path)
    if kind == "protocol":
        from bayesseq.rules.protocol import Definition, Protocol

        return Protocol(parse(Definition, content, path))
    if kind == "treatment_rule":
        from bayesseq.rules.treatment import TreatmentRule

        return parse(TreatmentRule, content, path)
    raise InputError(f"{path} holds a {kind!r}, which this version of bayesseq does not know.")


def _load_fit(path: PathLike) -> Any:
    from bayesseq.results import read_tree
    from bayesseq.sequential.fit import Fit
    from bayesseq.treatment import TrialFit

    tree = read_tree(path)
    fit = (TrialFit if tree.attrs.get("kind") == "trial" else Fit).from_datatree(tree)
    fit.convergence.warn()
    return fit
