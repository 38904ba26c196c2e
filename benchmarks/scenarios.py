"""Synthetic two-step populations whose optimal rules are known.

Each is driven by independent standard normals. Given step 1, a patient's risk is
``link(location + spread * e)``, where `e` is the normal that step 2 reveals, so every conditional
mean is a one-dimensional integral. Nothing here uses the package's own solver.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, ndtr, ndtri
from scipy.stats import qmc

import bayesseq as bs
from bayesseq.support.arrays import Bools, Floats

MIN_TPR = 0.9
COSTS = 50, 760
REACHES = (0.1, 0.25, 0.5, 0.75)
POPULATION = 2**14

# Markers are an AR(1) process with correlation 0.6; the score is 1.5 times their standardised sum.
_CORRELATION, _INNOVATION = 0.6, 0.8
_LOADING = 1.5 / np.sqrt(2 + 2 * _CORRELATION)

_NODES = np.linspace(-6, 6, 1601)
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


class Patients(NamedTuple):
    """Each step's columns, and the law of the risk given step 1."""

    first: dict[str, np.ndarray]
    second: dict[str, np.ndarray]
    location: Floats
    spread: Floats


class Optimum(NamedTuple):
    """The population's best rule under one limit on the share who get step 2.

    `marker_rule_out` and `marker_refer` are NaN unless step 1 has a pair of cut-offs.
    """

    fpr: float
    tpr_multiplier: float
    reach_multiplier: float
    risk_threshold: float
    marker_rule_out: float
    marker_refer: float


class Score(NamedTuple):
    """A rule's performance in the population."""

    tpr: float
    fpr: float
    reach: float
    regret: float


@dataclass(frozen=True, eq=False)
class Scenario:
    """A population, the size of its cohorts, and the limits to study.

    `describe` maps (patient, `normals`) standard normals to `Patients`; the second is `e`. With
    `cases`, every cohort has exactly that many.
    """

    describe: Callable[[Floats], Patients]
    link: Callable[[Floats], Floats] = expit
    size: int = 300
    reaches: tuple[float, ...] = (0.25,)
    normals: int = 2
    cases: int | None = None
    has_cut_offs: bool = False

    def study(self, **options: object) -> "bs.Study":
        """The study, with steps "first" and "second"; `options` add or replace its keys."""
        patients = self.describe(np.zeros((1, self.normals)))
        steps = [
            bs.Step("first", list(patients.first), cost=COSTS[0]),
            bs.Step("second", list(patients.second), cost=COSTS[1]),
        ]
        return bs.Study(**{"outcome": "y", "steps": steps, "min_tpr": MIN_TPR, **options})

    def cohort(self, seed: int) -> pd.DataFrame:
        """A random cohort, with outcome `y`."""
        rng = np.random.default_rng(seed)
        pool = self.size if self.cases is None else 20 * self.size
        table, risk = self.patients(rng.standard_normal((pool, self.normals)))
        table["y"] = (rng.random(pool) < risk).astype(int)
        if self.cases is None:
            return table
        wanted = np.where(table["y"], self.cases, self.size - self.cases)
        kept = table[table.groupby("y").cumcount() < wanted]
        return kept.sample(frac=1, random_state=rng).reset_index(drop=True)

    def patients(self, normals: Floats) -> tuple[pd.DataFrame, Floats]:
        """The columns and true risks of the patients with these standard normals."""
        patients = self.describe(normals)
        risk = self.link(patients.location + patients.spread * normals[:, 1])
        return pd.DataFrame(patients.first | patients.second), risk

    @cached_property
    def _normals(self) -> Floats:
        return ndtri(qmc.Sobol(self.normals, bits=52, rng=0).random(POPULATION))

    @cached_property
    def _patients(self) -> Patients:
        return self.describe(self._normals)

    @cached_property
    def population(self) -> pd.DataFrame:
        """A large quasi-random sample on which to score rules."""
        return self.patients(self._normals)[0]

    @cached_property
    def risk(self) -> Floats:
        """The true risk of each row of `population`, given both steps."""
        return self.patients(self._normals)[1]

    @cached_property
    def first_risk(self) -> Floats:
        """The true risk of each row of `population`, given step 1."""
        return self._given_first(lambda risk: risk)

    @cached_property
    def prevalence(self) -> float:
        return float(self.first_risk.mean())

    @cached_property
    def _quadrature(self) -> list[tuple[Bools, Floats, Floats]]:
        """For each spread: who has it, a grid of their locations, and the risk at each node."""
        _, _, location, spread = self._patients
        groups = []
        for value in np.unique(spread):
            members = spread == value
            grid = np.unique(location[members])
            if len(grid) > 400:
                grid = np.linspace(grid[0], grid[-1], 400)
            groups.append((members, grid, self.link(grid[:, None] + value * _NODES)))
        return groups

    def _given_first(self, function: Callable[[Floats], Floats]) -> Floats:
        """E[function(risk) | step 1] for each row of `population`."""
        means = np.empty(POPULATION)
        for members, grid, risks in self._quadrature:
            location = self._patients.location[members]
            means[members] = np.interp(location, grid, function(risks) @ _NODE_WEIGHTS)
        return means

    def _benefit(self, risk: Floats, tpr_multiplier: float) -> Floats:
        """What referring a patient of this risk takes off the Lagrangian."""
        return tpr_multiplier * risk / self.prevalence - (1 - risk) / (1 - self.prevalence)

    def _first_benefits(self, tpr_multiplier: float) -> tuple[Floats, Floats]:
        """The benefits at step 1 of referring, and of testing were it free."""
        test = self._given_first(lambda risk: np.maximum(self._benefit(risk, tpr_multiplier), 0))
        return self._benefit(self.first_risk, tpr_multiplier), test

    def _dual(self, tpr_multiplier: float, reach: float) -> tuple[float, float]:
        """The dual function at the best price for the test, and that price."""
        refer, test = self._first_benefits(tpr_multiplier)
        gain = test - np.maximum(refer, 0)
        price = max(float(np.quantile(gain, 1 - reach)), 0)
        value = np.mean(np.maximum(refer, 0) + np.maximum(gain - price, 0))
        return tpr_multiplier * MIN_TPR - price * reach - value, price

    @cache  # noqa: B019 (scenarios live as long as the process)
    def optimum(self, reach: float) -> Optimum:
        """The optimal rule when at most `reach` of the patients get step 2."""
        multiplier = minimize_scalar(
            lambda value: -self._dual(value, reach)[0], bounds=(0, 30), options={"xatol": 1e-4}
        ).x
        fpr, price = self._dual(multiplier, reach)
        threshold = 1 / (1 + multiplier * (1 - self.prevalence) / self.prevalence)
        cut_offs = np.nan, np.nan
        if self.has_cut_offs and 0 < reach < 1:
            refer, test = self._first_benefits(multiplier)
            tested = self.population["x1"][test - price >= np.maximum(refer, 0)]
            cut_offs = tested.min(), tested.max()
        return Optimum(float(fpr), float(multiplier), price, float(threshold), *cut_offs)

    @cache  # noqa: B019
    def _losses(self, reach: float) -> tuple[Floats, Floats]:
        """What each action loses against the best one.

        At step 1: rule out, refer, test. At step 2: rule out, refer.
        """
        best = self.optimum(reach)
        refer, test = self._first_benefits(best.tpr_multiplier)
        first = np.stack([np.zeros(POPULATION), refer, test - best.reach_multiplier])
        second = np.stack([np.zeros(POPULATION), self._benefit(self.risk, best.tpr_multiplier)])
        return first.max(axis=0) - first, second.max(axis=0) - second

    def score(self, tested: Bools, referred: Bools, reach: float) -> Score:
        """Score a rule from what it does to each row of `population`.

        Regret is FPR + a_1 (reach − limit) + a_2 (target − TPR) − optimal FPR at the true
        multipliers. It is summed over the rule's wrong actions alone, which removes most noise.
        """
        first, second = self._losses(reach)
        rows, final = np.arange(POPULATION), referred.astype(int)
        loss = first[np.where(tested, 2, final), rows] + tested * second[final, rows]
        risk = np.where(tested, self.risk, self.first_risk)
        return Score(
            tpr=float(np.average(referred, weights=risk)),
            fpr=float(np.average(referred, weights=1 - risk)),
            reach=float(tested.mean()),
            regret=float(loss.mean()),
        )

    def score_decisions(self, decisions: pd.DataFrame, reach: float) -> Score:
        """Score the result of a rule's ``decide(population)``."""
        tested, referred = decisions["step"] == "second", decisions["action"] == "refer"
        return self.score(tested.to_numpy(), referred.to_numpy(), reach)


def _two_markers(normals: Floats) -> Patients:
    x1 = normals[:, 0]
    x2 = _CORRELATION * x1 + _INNOVATION * normals[:, 1]
    spread = np.full(len(x1), _LOADING * _INNOVATION)
    return Patients({"x1": x1}, {"x2": x2}, _LOADING * (1 + _CORRELATION) * x1, spread)


def _many_columns(normals: Floats) -> Patients:
    """Each marker is shared equally among five of its step's columns; the rest are noise."""
    patients = _two_markers(normals)
    mirror = np.eye(5)[0] - 1 / np.sqrt(5)
    reflection = np.eye(5) - 2 * np.outer(mirror, mirror) / (mirror @ mirror)
    steps = []
    for step, noise in zip(patients[:2], np.split(normals[:, 2:], 2, axis=1), strict=True):
        ((name, marker),) = step.items()
        columns = np.column_stack([marker, noise])
        columns[:, :5] = columns[:, :5] @ reflection
        steps.append({f"{name}_{index}": column for index, column in enumerate(columns.T, 1)})
    return Patients(*steps, patients.location, patients.spread)


def _levels(count: int, normals: Floats) -> Patients:
    """Step 1 is a category with `count` equally common levels."""
    level = (ndtr(normals[:, 0]) * count).astype(int)
    first = {"x1": np.array(["a", "b", "c"])[level]}
    location = np.linspace(-1, 1, count)[level]
    return Patients(first, {"x2": normals[:, 1]}, location, np.full(len(level), 1.5))


def _subgroup(normals: Floats) -> Patients:
    """Step 2 informs one of two groups; under the probit link both have risk Φ(x1 / 2)."""
    group = (normals[:, 2] > 0).astype(int)
    spread = 2.0 * group
    location = 0.5 * normals[:, 0] * np.sqrt(1 + spread**2)
    return Patients({"x1": normals[:, 0], "group": group}, {"x2": normals[:, 1]}, location, spread)


def _independent(first: float, second: float, normals: Floats) -> Patients:
    """Independent markers with these effects on the log odds."""
    x1, x2 = normals.T
    return Patients({"x1": x1}, {"x2": x2}, first * x1, np.full(len(x1), second))


def _skewed(normals: Floats) -> Patients:
    """The two markers as a laboratory might report them: log-normal."""
    patients = _two_markers(normals)
    first, second = ({k: np.exp(1.2 * x) for k, x in step.items()} for step in patients[:2])
    return patients._replace(first=first, second=second)


def _bell(score: Floats) -> Floats:
    return np.exp(-(score**2))


def _step(score: Floats) -> Floats:
    return (score > 0).astype(float)


def _rare(prevalence: float, marker_negative: float = 0) -> Callable[[Floats], Floats]:
    """A logistic link with this prevalence; a share of the cases arise whatever the markers say."""
    floor = marker_negative * prevalence

    def link(score: Floats, shift: float) -> Floats:
        return floor + (1 - floor) * expit(score + shift)

    shift = brentq(lambda value: link(1.5 * _NODES, value) @ _NODE_WEIGHTS - prevalence, -20, 20)
    return partial(link, shift=shift)


LOGISTIC = Scenario(_two_markers, reaches=REACHES, has_cut_offs=True)
UNIMODAL = Scenario(_two_markers, _bell, reaches=REACHES)
RARE = Scenario(_two_markers, _rare(0.1), reaches=REACHES, has_cut_offs=True)

ORDINARY = {
    f"{name}-{size}": replace(scenario, size=size)
    for name, scenario in {"logistic": LOGISTIC, "unimodal": UNIMODAL}.items()
    for size in (300, 1000)
}
HARD = {
    "30-columns": Scenario(_many_columns, normals=30),
    "100-columns": Scenario(_many_columns, normals=100),
    "20-cases": Scenario(_two_markers, _rare(20 / 300, marker_negative=0.25), cases=20),
    "40-cases": Scenario(_two_markers, _rare(40 / 300, marker_negative=0.25), cases=40),
    "2-levels": Scenario(partial(_levels, 2)),
    "3-levels": Scenario(partial(_levels, 3)),
    "subgroup": Scenario(_subgroup, ndtr, size=1000, reaches=REACHES, normals=3),
    "useless-last": Scenario(partial(_independent, 1.5, 0), reaches=(0.5,)),
    "useless-first": Scenario(partial(_independent, 0, 1.5), reaches=(0.5,)),
    "separation": Scenario(_two_markers, _step),
    "skewed": Scenario(_skewed, reaches=REACHES),
}
SCENARIOS = ORDINARY | HARD
