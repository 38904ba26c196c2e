"""The kinds of outcome, one to a file."""

import pandas as pd

from bayesseq.cohort.outcomes.binary import Binary
from bayesseq.cohort.outcomes.censored import Censored
from bayesseq.cohort.outcomes.continuous import Continuous
from bayesseq.cohort.outcomes.outcome import Coding, Outcome
from bayesseq.cohort.spec import Spec

__all__ = ["Coding", "Outcome", "infer_coding", "kind_of", "read_outcome"]

# The first that accepts a table, or a saved coding, reads it.
_KINDS: tuple[type[Outcome], ...] = (Censored, Continuous, Binary)


def infer_coding(table: pd.DataFrame, spec: Spec) -> Coding:
    """Work out how to read a training table's outcome."""
    return next(filter(None, (kind.infer_coding(table, spec) for kind in _KINDS)))


def kind_of(coding: Coding) -> type[Outcome]:
    """The kind of outcome that a coding describes."""
    return next(kind for kind in _KINDS if kind.reads(coding))


def read_outcome(table: pd.DataFrame, name: str, coding: Coding) -> Outcome:
    """Read an outcome as training did."""
    return kind_of(coding).read(table, name, coding)
