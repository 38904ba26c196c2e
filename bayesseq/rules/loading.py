"""Opening whatever bayesseq saved."""

from typing import Any

from bayesseq.rules.saving import parse, read_json
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike

__all__ = ["load_rule"]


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
