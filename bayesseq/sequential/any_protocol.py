"""Any protocol, followed through a fit's own patients."""

import numpy as np
import pandas as pd

from bayesseq.cohort.reading.labels import name_key
from bayesseq.evaluation.paths import TEST
from bayesseq.rules.protocol import Protocol
from bayesseq.sequential.adoption.search import Search
from bayesseq.sequential.performance import Followed
from bayesseq.sequential.subsets import Subsets
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted, suggest

__all__ = ["followed", "is_from"]


def is_from(protocol: Protocol, convergence: Convergence) -> bool:
    """Whether a protocol was adopted from the fit with this verdict, which no other fit shares."""
    return protocol.fitted and protocol.convergence == convergence


def followed(search: Search, protocol: Protocol, convergence: Convergence) -> Followed:
    """Send a fit's patients through any protocol, each left out if it was adopted from them.

    Its steps get the fit's own costs, so that all rules are priced alike.
    """
    if not isinstance(protocol, Protocol):
        raise InputError(f"Expected a protocol, not {type(protocol).__name__}.")
    definition, whole = protocol.definition, search.study
    known = {name_key(step.name): at for at, step in enumerate(whole.steps)}
    for step in protocol.study.steps:
        if name_key(step.name) not in known:
            raise InputError(
                f"The protocol's step {quoted(step.name)} is not in this fit's study. "
                f"{suggest(step.name, [each.name for each in whole.steps])}"
            )
    tests = [known[name_key(step.name)] for step in protocol.study.steps]
    if is_from(protocol, convergence):
        learner = search.learner(tuple(zip(tests)), definition.request.form)
        return learner.followed(definition.stages)._replace(optimism=definition.optimism)
    paths = protocol.applied(_table(search.subsets)).paths
    if np.any(paths.action == TEST):
        raise InputError(
            "The protocol cannot decide every patient of this fit. Check that its columns and "
            "`missing_codes` are those of the fit's study."
        )
    priced = whole.model_copy(update={"steps": tuple(whole.steps[test] for test in tests)})
    return Followed(priced, paths, paths)


def _table(subsets: Subsets) -> pd.DataFrame:
    """The completed tables in their own labels, for a rule that codes its levels differently."""
    columns = {
        column.name: np.array(column.levels, dtype=object)[own.astype(int)]
        if column.levels
        else own
        for column, own in zip(subsets.risk.cohort.columns, subsets.values.T, strict=True)
    }
    return pd.DataFrame({"lottery": subsets.lottery} | columns)
