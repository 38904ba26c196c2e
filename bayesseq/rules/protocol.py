"""A sequential protocol, adopted from a fit or stated as today's practice."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from bayesseq.cohort import Coding, Column, Study, TableSource, encode, read_table
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.cohort.study import Amount, Number, Proportion
from bayesseq.evaluation.paths import ACTIONS, Paths, decisions, follow
from bayesseq.features.basis import Basis
from bayesseq.rules.saving import write_json
from bayesseq.rules.stages.points import CardStage, CutoffStage
from bayesseq.rules.stages.risk import Part, RiskStage
from bayesseq.rules.words.protocol import conditions, describe, steps_used
from bayesseq.rules.words.spans import card_rows
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.convergence import MIN_ESS, Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.messages import name_cells, quoted, warn
from bayesseq.support.records import Record

if TYPE_CHECKING:
    import xarray as xr

    from bayesseq.evaluation.protocols import Evaluation

__all__ = ["Counts", "Definition", "Price", "Protocol", "Request", "Stage", "by_draw"]

LOTTERY = Column(name="lottery", kind="numeric")
_WILD = 10  # times the width of the training range, beyond its ends
_NO_CARD = 'This protocol is not a scorecard. Ask for one with fit.protocol(form="scorecard").'

type Stage = Annotated[RiskStage | CardStage | CutoffStage, Field(discriminator="kind")]


class _Unsampled(Convergence):
    """The verdict on a stated practice: with no draws, no check can fail."""

    def __str__(self) -> str:
        return "Nothing was sampled."


class Request(Record):
    """What was asked of the protocol."""

    budget: Number | None = None
    max_reach: dict[str, Number] | None = None
    assurance: Proportion = 0.9
    fpr_within: Annotated[Amount, Field(lt=1)] = 0.01
    form: Literal["full", "scorecard"] = "full"
    lottery: bool = False

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if self.budget is not None and self.max_reach is not None:
            raise InputError("Give budget or max_reach, not both.")
        return self


class Counts(Part):
    """The training patients' leave-one-out results, averaged over any imputations."""

    caught: float = 0.0
    missed: float = 0.0
    false_alarms: float = 0.0
    cleared: float = 0.0


class Price(Part):
    """A scorecard's measures less those of the full protocol, under each draw."""

    tpr: tuple[float, ...]
    fpr: tuple[float, ...]
    expected_cost: tuple[float, ...]


class Definition(Part):
    """Everything that a protocol's file holds. None of it is a patient's row.

    A stated practice has only a study, columns and stages.

    Attributes
    ----------
    assured_by_model, assured_by_outcomes
        The probability that the accuracy target is met, from the draws of the risk and from
        `counts`.
    shape, draws
        (chains, draws), and the rule's performance under each draw; ``reach`` runs over the
        later steps within each draw.
    """

    study: Study
    columns: tuple[Column, ...]
    stages: tuple[Stage, ...]
    coding: Coding | None = None
    request: Request = Request()
    counts: Counts = Counts()
    assured_by_model: float = 0.0
    assured_by_outcomes: float = 0.0
    convergence: Convergence | None = None
    notes: tuple[str, ...] = ()
    shape: tuple[int, int] = (0, 0)
    draws: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    price: Price | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.stages) != len(self.study.steps):
            raise ValueError("there must be one stage for each step")
        if tuple(column.name for column in self.columns) != self.study.columns:
            raise ValueError("the columns are not the study's")
        for stage, own in zip(self.stages, self.study.step_columns, strict=True):
            known = self.columns[: own[-1] + 1]
            if not isinstance(stage, RiskStage) and not all(p.fits(known) for p in stage.parts):
                raise ValueError("a step reads a column or level that it does not have")
        return self


@dataclass(frozen=True, repr=False)
class Protocol:
    """One fixed rule for a clinic to follow, and how it is expected to perform.

    Get one from `Fit.protocol`, `bayesseq.practice` or `bayesseq.load`. Printing it gives the rule
    in words.
    """

    KIND: ClassVar[str] = "protocol"

    definition: Definition

    @property
    def study(self) -> Study:
        """The tests, their costs and the accuracy target."""
        return self.definition.study

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know before adopting the protocol."""
        return self.definition.notes

    @property
    def convergence(self) -> Convergence:
        """The checks of the fit behind the protocol."""
        unsampled = _Unsampled(rhat=1, ess=MIN_ESS, divergent=None, attempts=0)
        return self.definition.convergence or unsampled

    @property
    def fitted(self) -> bool:
        """Whether the protocol came from a fit, and so has a `performance` of its own."""
        return bool(self.definition.draws)

    @cached_property
    def performance(self) -> "xr.Dataset":
        """`tpr`, `fpr`, `expected_cost`, `reach`, `ppv`, `npv` and `prevalence` by draw."""
        if not self.fitted:
            raise InputError(
                "A stated practice has no posterior of its own. Use fit.performance(practice), "
                "or practice.evaluate(data)."
            )
        return by_draw(self.study, self.definition.shape, self.definition.draws, self.convergence)

    @cached_property
    def price(self) -> "xr.Dataset":
        """What a scorecard gives up: its `tpr`, `fpr` and `expected_cost` less the full rule's."""
        from bayesseq.support.labelled import over_draws

        if self.definition.price is None:
            raise InputError(_NO_CARD)
        variables = {f"{name}_difference": ((), np.array(d)) for name, d in self.definition.price}
        return over_draws(self.definition.shape, variables, attrs=self.convergence.attrs())

    def scorecard(self) -> pd.DataFrame:
        """The card, a row for each line of it.

        For each `step`, the `points` of each `item` of the score (a column, for each unit of it,
        or a level), then the `action` to take under each condition. A step that needs no sum has
        only actions.
        """
        rows: list[tuple[str, str, float, str]] = []
        for at in range(steps_used(self)):
            stage, name = self.definition.stages[at], self.study.steps[at].name
            if isinstance(stage, RiskStage):
                raise InputError(_NO_CARD)
            if isinstance(stage, CardStage) and len(stage.card.points) > 1:
                rows += [
                    (name, f"{column} is {level}" if level else f"{column}, per unit", points, "")
                    for column, level, points in card_rows(stage.card, self.definition.columns)
                ]
            found = conditions(self, at).items()
            rows += [(name, text, np.nan, ACTIONS[action]) for action, text in found]
        return pd.DataFrame(rows, columns=["step", "item", "points", "action"])

    def decide(self, patients: TableSource) -> pd.DataFrame:
        """Say what to do next for each patient.

        Parameters
        ----------
        patients : DataFrame or path
            The results so far. Later columns may be blank or absent.

        Returns
        -------
        DataFrame
            On the caller's index: `action` ("rule_out", "refer" or "test"), the last `step`
            used, the `next_test` to order, the `risk` at that step and the `cost_so_far`.
        """
        self.convergence.warn()
        table = read_table(patients, self.study.columns)
        values = self.encode(table)
        if isinstance(first := self.definition.stages[0], RiskStage):
            _warn_if_wild(first.score.basis, values, table.index)
        return decisions(self.study, self.paths(values), table.index)

    def evaluate(
        self,
        data: TableSource,
        by: str | None = None,
        ci_prob: float = 0.9,
        *,
        prevalence: float | Literal["observed"] | None = None,
    ) -> "Evaluation":
        """Apply the protocol, unchanged, to patients with known outcomes, and see how it did.

        Parameters
        ----------
        data : DataFrame or path
            The outcome, and the tests on each patient's path. A patient who lacks one is
            unresolved, and is never imputed or dropped: results come with bounds instead.
        by
            A column, such as the site, for whose groups to report as well.
        ci_prob
            The probability of the intervals.
        prevalence
            The population's, to which costs and predictive values are weighted; or "observed",
            for the sample's own. By default the study's, if it states one.
        """
        from bayesseq.evaluation.protocols import evaluate

        self.convergence.warn()
        return evaluate(self, data, by, ci_prob, prevalence)

    def encode(self, table: pd.DataFrame) -> Floats:
        """The table's values, as `paths` takes them."""
        values = self._results(table)
        if not self.uses_lottery:
            return values
        numbers = encode(table, [LOTTERY])
        if not np.all((numbers >= 0) & (numbers <= 1)):
            raise InputError(
                "This protocol tests a share of patients by lottery. Add a column 'lottery' with "
                "a random number from 0 to 1 for every patient, drawn once and kept."
            )
        return np.hstack([values, numbers])

    def paths(self, values: Floats) -> Paths:
        """Follow encoded patients through the steps."""
        return follow(self.study, values, lambda step, rows: self.definition.stages[step](rows))

    @property
    def uses_lottery(self) -> bool:
        """Whether `decide` needs a ``lottery`` column."""
        first = self.definition.stages[0]
        if isinstance(first, CutoffStage):
            return False
        return any((first.bands if isinstance(first, CardStage) else first.bands[0]).tested)

    def save(self, path: PathLike) -> None:
        """Write the protocol as JSON, which `bayesseq.load` reads without PyMC."""
        write_json(path, self.KIND, self.definition)

    def describe(self, ci_prob: float = 0.9) -> str:
        """The rule and its performance in words, with intervals of probability `ci_prob`."""
        return describe(self, ci_prob)

    def __repr__(self) -> str:
        return self.describe()

    def _results(self, table: pd.DataFrame) -> Floats:
        """Read the columns that the rule uses. A rule on paper does not ask for the others."""
        columns, first = self.definition.columns, self.study.steps[0].columns
        used: set[int] = set()
        for stage in self.definition.stages:
            if isinstance(stage, RiskStage):
                return encode(table, columns, required=first)
            used |= {part.column for part in stage.parts}
        values = np.zeros((len(table), len(columns)))
        values[:, sorted(used)] = encode(table, [columns[at] for at in sorted(used)], first)
        for own in self.study.step_columns:
            if used.isdisjoint(own):
                values[~_any_result(table, [columns[at] for at in own]), own[0]] = np.nan
        return values


def by_draw(
    study: Study, shape: tuple[int, int], draws: Mapping[str, ArrayLike], convergence: Convergence
) -> "xr.Dataset":
    """Label the measures of a protocol with the steps of `study`."""
    from bayesseq.support.labelled import over_draws

    later = [step.name for step in study.steps[1:]]
    variables = {
        name: (("later_step",), np.reshape(values, (-1, len(later))))
        if name == "reach"
        else ((), np.array(values))
        for name, values in draws.items()
        if np.size(values)
    }
    return over_draws(shape, variables, {"later_step": later} if later else {}, convergence.attrs())


def _warn_if_wild(basis: Basis, values: Floats, index: pd.Index) -> None:
    """Point out values, such as -999, that are likelier to be codes or in other units."""
    for column, scale, own in zip(basis.columns, basis.scales, values.T, strict=False):
        ends = scale.knots or (scale.centre - 3 * scale.spread, scale.centre + 3 * scale.spread)
        room = _WILD * (ends[-1] - ends[0])
        wild = (own < ends[0] - room) | (own > ends[-1] + room)
        if room and not column.levels and wild.any():
            warn(
                f"Column {quoted(column.name)} has {name_cells(pd.Series(own, index), wild)}, far "
                "beyond the training patients' values, and taken as a true result. Check the "
                'units, and leave blank any code for "missing".'
            )


def _any_result(table: pd.DataFrame, columns: list[Column]) -> Bools:
    """Who has had a test, when its results do not matter."""
    done = np.zeros(len(table), dtype=bool)
    for column in columns:
        if (cells := column_if_present(table, column.name)) is not None:
            done |= read_levels(cells, column.missing_codes).codes >= 0
    return done
