"""The kinds of stage, one to a file."""

from typing import Annotated

from pydantic import Field

from bayesseq.rules.stages.conditions import CutoffStage
from bayesseq.rules.stages.points import CardStage
from bayesseq.rules.stages.risk import RiskStage

__all__ = ["ProtocolStage"]

type ProtocolStage = Annotated[RiskStage | CardStage | CutoffStage, Field(discriminator="kind")]
"""The stages that a protocol's file may hold."""
