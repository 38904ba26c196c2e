"""A sequential protocol, adopted from a fit or stated as today's practice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesseq.cohort import Column, Study, TableSource, encode, read_table
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.evaluation.paths import ACTIONS, Paths, decisions, follow_results
from bayesseq.rules.protocol_definition import Definition
from bayesseq.rules.rule import Rule
from bayesseq.rules.words.protocol import describe
from bayesseq.rules.words.regions import conditions
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.convergence import MIN_ESS, Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.support.messages import name_cells, quoted, warn
from bayesseq.support.notes import Notes

if TYPE_CHECKING:
    import xarray as xr

    from bayesseq.evaluation.protocols import Evaluation

__all__ = ["LOTTERY", "Protocol", "by_draw"]

LOTTERY = Column(name="lottery", kind="numeric")
_WILD = 10  # times the width of the training range, beyond its ends
_NO_CARD = 'This protocol is not a scorecard. Ask for one with fit.protocol(form="scorecard").'


class _Unsampled(Convergence):
    """The verdict on a stated practice: with no draws, no check can fail."""

    def __str__(self) -> str:
        return "Nothing was sampled."


@dataclass(frozen=True, repr=False)
class Protocol(Rule):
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
    def spec(self) -> Study:
        return self.study

    @property
    def content(self) -> Definition:
        return self.definition

    @property
    def notes(self) -> Notes:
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
        return self.definition.fitted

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

    @property
    def subgroups(self) -> pd.DataFrame:
        """Who is missed: the training patients' leave-one-out results, group by group.

        There is a row for each level, or third, of each `column` known before the last step, with
        its `patients` and `cases`; `tpr` and `fpr`, each with the ``_lower`` and ``_upper`` ends of
        a 90% interval; any `floor`; and whether it is `flagged` as credibly far from the target.
        """
        return self.subgroups_at(0.9)

    def subgroups_at(self, ci_prob: float) -> pd.DataFrame:
        """`subgroups`, with intervals of probability `ci_prob`."""
        from bayesseq.evaluation.rates import jeffreys

        rows, (tail, _) = [], tails(ci_prob)
        for each in self.definition.subgroups:
            caught, missed, alarms, cleared = dict(each.counts).values()
            rates = *jeffreys(caught, missed, tail), *jeffreys(alarms, cleared, tail)
            rows.append(
                [
                    each.column,
                    each.group,
                    each.patients,
                    each.cases,
                    *rates,
                    each.floor or np.nan,
                    each.flagged,
                ]
            )
        names = [f"{rate}{end}" for rate in ("tpr", "fpr") for end in ("", "_lower", "_upper")]
        names = ["column", "group", "patients", "cases", *names, "floor", "flagged"]
        return pd.DataFrame(rows, columns=names).set_index(names[:2])

    def scorecard(self) -> pd.DataFrame:
        """The card, a row for each line of it.

        For each `step`, the `points` of each `item` of the score (a column, for each unit of it,
        or a level), then the `action` to take under each condition. A step that needs no sum has
        only actions.
        """
        definition = self.definition
        rows: list[tuple[str, str, float, str]] = []
        for at, step in enumerate(self.study.steps[: definition.steps_used]):
            if not definition.stages[at].on_paper:
                raise InputError(_NO_CARD)
            rows += [
                (step.name, f"{column} is {level}" if level else f"{column}, per unit", points, "")
                for column, level, points in definition.items(at)
            ]
            found = sorted(conditions(definition.regions(at)).items())
            rows += [(step.name, text, np.nan, ACTIONS[action]) for action, text in found]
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
        values = self._results(table)
        _warn_if_wild(
            self.definition.stages[0].usual_ranges, self.definition.columns, values, table.index
        )
        return decisions(self.study, *self._follow(values, self._lottery(table)), table.index)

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
            The study's weights, clusters and correction for unknown outcomes apply here too.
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
        steps, coding = self.definition.steps_used, self.definition.coding
        return evaluate(self.study, steps, coding, self.follow, data, by, ci_prob, prevalence)

    def follow(self, table: pd.DataFrame) -> tuple[Paths, Floats]:
        """The paths of a table's patients through the steps, and their last risks."""
        return self._follow(self._results(table), self._lottery(table))

    @property
    def uses_lottery(self) -> bool:
        """Whether `decide` needs a ``lottery`` column."""
        return any(stage.uses_lottery for stage in self.definition.stages)

    def describe(self, ci_prob: float = 0.9) -> str:
        return describe(self.definition, ci_prob)

    def _follow(self, values: Floats, lottery: Floats | None) -> tuple[Paths, Floats]:
        def act(step: int, patients: Ints) -> tuple[Ints, Floats]:
            numbers = None if lottery is None else lottery[patients]
            return self.definition.stages[step].act(values[patients], numbers)

        return follow_results(self.study, values, act)

    def _lottery(self, table: pd.DataFrame) -> Floats | None:
        if not self.uses_lottery:
            return None
        numbers = encode(table, [LOTTERY])[:, 0]
        if not np.all((numbers >= 0) & (numbers <= 1)):
            raise InputError(
                "This protocol tests a share of patients by lottery. Add a column 'lottery' with "
                "a random number from 0 to 1 for every patient, drawn once and kept."
            )
        return numbers

    def _results(self, table: pd.DataFrame) -> Floats:
        """Read the columns that the rule uses. A rule on paper does not ask for the others."""
        columns, stages, first = (
            self.definition.columns,
            self.definition.stages,
            self.study.steps[0].columns,
        )
        if not all(stage.on_paper for stage in stages):
            return encode(table, columns, required=first)
        used = {column for stage in stages for column in stage.used}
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


def _warn_if_wild(
    ranges: Sequence[tuple[float, float]],
    columns: Sequence[Column],
    values: Floats,
    index: pd.Index,
) -> None:
    """Point out values, such as -999, that are likelier to be codes or in other units."""
    for column, ends, own in zip(columns, ranges, values.T, strict=False):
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
