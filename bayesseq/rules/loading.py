"""Opening a saved protocol or treatment rule, without PyMC."""

from typing import TYPE_CHECKING

from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Definition
from bayesseq.rules.saving import parse, read_json
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike

if TYPE_CHECKING:
    from bayesseq.rules.treatment import TreatmentRule

__all__ = ["load_rule"]


def load_rule(path: PathLike) -> "Protocol | TreatmentRule":
    """Open a rule's JSON file."""
    kind, content = read_json(path)
    if kind == Protocol.KIND:
        return Protocol(parse(Definition, content, path))
    from bayesseq.rules.treatment import TreatmentRule  # a protocol needs no SciPy

    if kind == TreatmentRule.KIND:
        return parse(TreatmentRule, content, path)
    raise InputError(f"{path} holds a {kind!r}, which this version of bayesseq does not know.")
