"""Any protocol, followed through a fit's own patients."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort.reading.labels import name_key
from bayesseq.evaluation.paths import TEST, Paths
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Request
from bayesseq.rules.stages.risk import RiskStage
from bayesseq.sequential.adoption.adopt import family_for
from bayesseq.sequential.adoption.scorecard.learner import CardPathway
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.performance import draw_outcomes, performance_arrays
from bayesseq.sequential.programmes import Programmes
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted, suggest

__all__ = ["Followed", "followed", "performance"]


class Followed(NamedTuple):
    """The paths that a fit's patients take through a rule's steps, whose costs are in `problem`."""

    problem: Programmes
    paths: Paths


def followed(pathway: Pathway, protocol: Protocol) -> Followed:
    """Send a fit's patients through any protocol, each left out if it was adopted from them."""
    if not isinstance(protocol, Protocol):
        raise InputError(f"Expected a protocol, not {type(protocol).__name__}.")
    problem = Programmes(pathway.risk.cohort.study, _costs(pathway, protocol))
    paths = _held_out(pathway, protocol) or protocol.follow(_table(pathway))[0]
    if np.any(paths.action == TEST):
        raise InputError(
            "The protocol cannot decide every patient of this fit. Check that its columns and "
            "`missing_codes` are those of the fit's study."
        )
    return Followed(problem, paths)


def performance(pathway: Pathway, protocol: Protocol) -> Mapping[str, Floats]:
    """Any protocol's measures under each draw."""
    problem, paths = followed(pathway, protocol)
    outcomes, prevalence = draw_outcomes(pathway.risk, [paths], len(problem.costs))
    return performance_arrays(problem, outcomes[:, 0], prevalence)


def _held_out(pathway: Pathway, protocol: Protocol) -> Paths | None:
    """The leave-one-out paths, if the protocol's scores are this fit's."""
    cohort, definition = pathway.risk.cohort, protocol.definition
    same = protocol.study.steps == cohort.study.steps and definition.columns == cohort.columns
    if not (same and protocol.fitted):
        return None
    if definition.request.form == "scorecard":
        return CardPathway(pathway, definition.request).held_out_paths(protocol)
    own = tuple(
        stage.bands
        for stage, scored in zip(definition.stages, pathway.scored, strict=True)
        if isinstance(stage, RiskStage) and stage.score == scored.score
    )
    if len(own) < len(definition.stages):
        return None
    return family_for(pathway, Request()).follow(own).paths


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
