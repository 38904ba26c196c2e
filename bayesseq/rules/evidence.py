"""Why a treatment rule was adopted, and how it should perform."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from bayesseq.rules.stages.boundary import Vector
from bayesseq.support.arrays import Floats
from bayesseq.support.records import Part

__all__ = ["LEVEL", "MEASURES", "Evidence", "passes_test"]

LEVEL = 0.05
MEASURES = (
    "value",
    "gain_over_constant",
    "share_treated",
    "average_effect",
    "constant_value",
    "tailoring_gain",
)
_BY_ARM = ("arm_value", "arm_share")


def passes_test(heterogeneity_z: float) -> bool:
    """Whether the test for tailoring finds that the effect varies."""
    return _p_value(heterogeneity_z) < LEVEL


def _p_value(z: float) -> float:
    """Each fold's outcomes train the others' predictions, which can double z's variance."""
    return math.erfc(z / 2) / 2


class Evidence(Part):
    """The test for tailoring, and draws of the rule's performance.

    Attributes
    ----------
    patients, chains : int
    constant : int
        The number of the best arm that everyone may be given.
    heterogeneity_z : float
        How well effects predicted without a patient agree with that patient's outcome. It is
        near 0 if the effect is the same for all.
    prob_gain : float
        The posterior probability that the best tailored rule beats the constant one.
    differing : int
        The patients for whom a tailored rule, learnt without them, differs from the constant.
    imposed : bool
        Whether the test was skipped: on request, or because the better arm is rationed.
    max_share : float
    draws : dict
        Each measure of performance, chain by chain.
    by_arm : dict
        Among more than two arms, draws of each one's mean outcome and share of the patients.
    price : tuple of float
        For a tree, posterior draws of the benefit that it gives up against the best rule.
    """

    patients: int
    chains: int
    constant: int = Field(ge=0)
    heterogeneity_z: float
    prob_gain: float
    differing: int
    imposed: bool = False
    max_share: float = 1.0
    draws: dict[str, Vector]
    by_arm: dict[str, tuple[Vector, ...]] = Field(default_factory=dict)
    price: Vector = ()

    @classmethod
    def of(cls, draws: Mapping[str, Floats], **fields: Any) -> Self:
        """From draws of the measures, of which those by arm are (draw, arm)."""
        values, shares = (draws[name].T for name in _BY_ARM)
        derived = {"share_treated": shares[1:].sum(axis=0)}
        if len(values) == 2:
            derived["average_effect"] = values[1] - values[0]
        else:
            fields["by_arm"] = {name: draws[name].T.tolist() for name in _BY_ARM}
        every = {**draws, **derived}
        return cls(draws={k: every[k].tolist() for k in MEASURES if k in every}, **fields)

    @model_validator(mode="before")
    @classmethod
    def _from_two_arms(cls, keys: Any) -> Any:
        """Files before version 3 say only whether the constant rule treats."""
        if isinstance(keys, dict) and isinstance(keys.get("constant_treats"), bool):
            keys = dict(keys)
            keys["constant"] = int(keys.pop("constant_treats"))
        return keys

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        by_arm = [each for arms in self.by_arm.values() for each in arms]
        lengths = set(map(len, [*self.draws.values(), *by_arm, *filter(None, [self.price])]))
        names = {*MEASURES, *_BY_ARM} - ({"average_effect"} if by_arm else {*_BY_ARM})
        whole = {*self.draws, *self.by_arm} == names and len(lengths) == 1
        if not whole or not 0 < self.chains <= min(lengths) or min(lengths) % self.chains:
            raise ValueError("the draws of performance are incomplete")
        return self

    @property
    def p_value(self) -> float:
        """Of the test for tailoring: one-sided, against an effect that is the same for all."""
        return _p_value(self.heterogeneity_z)

    @property
    def constant_treats(self) -> bool:
        """Whether the best constant rule gives an arm other than the control."""
        return self.constant > 0

    def measures(self) -> dict[str, Floats]:
        """Every measure's draws; those by arm are (draw, arm)."""
        measures = {name: np.array(self.draws[name]) for name in MEASURES if name in self.draws}
        measures |= {name: np.transpose(arms) for name, arms in self.by_arm.items()}
        if self.by_arm:
            measures["average_effect"] = measures["arm_value"] - measures["arm_value"][:, :1]
        return measures | ({"price": np.array(self.price)} if self.price else {})
