"""Scorecards and stated practice, followed through a fit's own patients."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesseq.arrays import Floats
from bayesseq.cohort.labels import name_key
from bayesseq.cohort.messages import quoted, suggest
from bayesseq.errors import InputError
from bayesseq.rules.paper_stages import CutoffStage
from bayesseq.rules.paths import TEST, Paths
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.stages import RiskStage
from bayesseq.sequential.compare import training_paths
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.performance import draw_outcomes, performance_arrays
from bayesseq.sequential.problem import Problem
from bayesseq.sequential.scorecard import CardPathway

__all__ = ["Followed", "followed"]


@dataclass(frozen=True, repr=False)
class Followed(Protocol):
    """A protocol restated on a fit's columns, with the paths that its patients take.

    The paths number the protocol's own steps, whose costs are in `problem`.
    """

    taken: Paths
    problem: Problem

    def paths(self, values: Floats) -> Paths:
        """The paths of the fit's patients."""
        return self.taken

    def measures(self, pathway: Pathway) -> Mapping[str, Floats]:
        """The protocol's performance under each draw."""
        outcomes, prevalence = draw_outcomes(pathway.risk, [self.taken], len(self.problem.costs))
        return performance_arrays(self.problem, outcomes[:, 0], prevalence)


def followed(pathway: Pathway, protocol: Protocol) -> Followed:
    """Send a fit's patients through any protocol, each left out if it was adopted from them."""
    if not isinstance(protocol, Protocol):
        raise InputError(f"Expected a protocol, not {type(protocol).__name__}.")
    cohort = pathway.risk.cohort
    if isinstance(protocol.definition.stages[0], RiskStage):
        paths, problem = training_paths(pathway, protocol), pathway.problem
    else:
        problem = Problem(cohort.study, _costs(pathway, protocol))
        held_out, definition = None, protocol.definition
        same = protocol.study.steps == cohort.study.steps and definition.columns == cohort.columns
        if protocol.fitted and same:
            held_out = CardPathway(pathway, definition.request).held_out_paths(protocol)
        paths = held_out or protocol.paths(protocol.encode(_table(pathway)))
        if np.any(paths.action == TEST):
            raise InputError(
                "The protocol cannot decide every patient of this fit. Check that its columns and "
                "`missing_codes` are those of the fit's study."
            )
    blank = (CutoffStage(otherwise=TEST),) * len(cohort.study.steps)
    restated = {"study": cohort.study, "columns": cohort.columns, "stages": blank}
    return Followed(protocol.definition.model_copy(update=restated), paths, problem)


def _costs(pathway: Pathway, protocol: Protocol) -> Floats:
    """The fit's own costs of the protocol's steps, so that all rules are priced alike."""
    steps = {name_key(step.name): step for step in pathway.risk.cohort.study.steps}
    for step in protocol.study.steps:
        if name_key(step.name) not in steps:
            raise InputError(
                f"The protocol's step {quoted(step.name)} is not in this fit's study. "
                f"{suggest(step.name, [each.name for each in steps.values()])}"
            )
    return np.array([steps[name_key(step.name)].cost for step in protocol.study.steps])


def _table(pathway: Pathway) -> pd.DataFrame:
    """The completed tables in their own labels, for a rule that codes its levels differently."""
    subsets = pathway.subsets
    columns = {
        column.name: np.array(column.levels, dtype=object)[own.astype(int)]
        if column.levels
        else own
        for column, own in zip(pathway.risk.cohort.columns, subsets.values.T, strict=True)
    }
    return pd.DataFrame({"lottery": subsets.lottery} | columns)
