"""A sequential protocol, adopted from a fit or stated as today's practice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesseq.cohort import Study, TableSource
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.keys import Proportion
from bayesseq.evaluation.groups import By, grouping
from bayesseq.evaluation.paths import ACTIONS, Applied, decisions
from bayesseq.rules.deciding import decided, imputed_paths
from bayesseq.rules.protocol_definition import Definition
from bayesseq.rules.results import read_results
from bayesseq.rules.rule import Rule, with_notes
from bayesseq.rules.words.protocol import describe
from bayesseq.rules.words.regions import conditions, item_in_words
from bayesseq.support.convergence import MIN_ESS, Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.support.notes import Notes
from bayesseq.support.records import Record

if TYPE_CHECKING:
    import xarray as xr

    from bayesseq.evaluation.observed import Evaluation
    from bayesseq.evaluation.sample_size import ValidationSize

__all__ = ["Protocol", "by_draw"]

_NO_CARD = 'This protocol is not a scorecard. Ask for one with fit.protocol(form="scorecard").'


class _Planned(Record):
    power: Proportion
    expected: Proportion | None
    prevalence: Proportion | None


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
        """What a paper form gives up: its `tpr`, `fpr` and `expected_cost` less the full rule's."""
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

        For each `step`, the `points` of each `item` of the score (a level or a band of a result),
        then the `action` to take under each condition. A step that needs no sum has only actions.
        """
        definition = self.definition
        rows: list[tuple[str, str, float, str]] = []
        for at, step in enumerate(self.study.steps[: definition.steps_used]):
            if not definition.stages[at].on_paper:
                raise InputError(_NO_CARD)
            rows += [(step.name, item_in_words(i), i.points, "") for i in definition.items(at)]
            found = sorted(conditions(definition.regions(at)).items())
            rows += [(step.name, text, np.nan, ACTIONS[action]) for action, text in found]
        return pd.DataFrame(rows, columns=["step", "item", "points", "action"])

    def decide(
        self, patients: TableSource, *, unobtainable: str | Sequence[str] = ()
    ) -> pd.DataFrame:
        """Say what to do next for each patient.

        Parameters
        ----------
        patients : DataFrame or path
            The results so far. Later columns may be blank or absent.
        unobtainable
            Words, beside "unobtainable" itself, that mark a result which cannot be had.

        Returns
        -------
        DataFrame
            On the caller's index: `action` ("rule_out", "refer" or "test"), the last `step`
            used, the `next_test` to order, the `risk` at that step, the `cost_so_far` and a
            `note`. A patient with an implausible value gets no verdict, and the note says why.
        """
        self.convergence.warn()
        table = self.definition.intake.read(self.study, patients, self.study.columns)
        return self.applied(table, unobtainable).decisions

    def evaluate(
        self,
        data: TableSource,
        by: By = None,
        ci_prob: float = 0.9,
        *,
        prevalence: float | Literal["observed"] | None = None,
        against: "Protocol | None" = None,
    ) -> "Evaluation":
        """Apply the protocol, unchanged, to patients with known outcomes, and see how it did.

        Parameters
        ----------
        data : DataFrame or path
            The outcome, and the tests on each patient's path. A patient who lacks one is
            unresolved, and is never dropped: results come with bounds, beside an imputed estimate.
            The study's weights, clusters and correction for unknown outcomes apply here too.
        by
            A column such as the site, or a list of them, for whose groups to report as well.
        ci_prob
            The probability of the intervals.
        prevalence
            The population's, to which costs and predictive values are weighted; or "observed",
            for the sample's own. By default the study's, if it states one.
        against
            Another protocol, such as today's practice, from which to give paired `differences`.
        """
        from bayesseq.evaluation.protocols import evaluate

        self.convergence.warn()
        if not isinstance(against, Protocol | None):
            raise InputError(f"against must be a protocol, not {type(against).__name__}.")
        wanted = [
            *self.study.needed_columns,
            *grouping(by),
            *(against.study.columns if against else ()),
        ]
        table = self.definition.intake.read(self.study, data, wanted)
        table = table.loc[table.notna().any(axis="columns").to_numpy()]
        if not len(table):
            raise InputError("The table has a header but no patients.")
        other = against.under(self.definition.intake).applied(table) if against else None
        return evaluate(
            self.applied(table), self.definition.coding, table, by, ci_prob, prevalence, other
        )

    def validation_size(
        self,
        power: float = 0.8,
        *,
        ci_prob: float = 0.9,
        expected: float | None = None,
        prevalence: float | None = None,
    ) -> "ValidationSize":
        """The cases and patients that a new study needs in order to confirm the target.

        It is confirmed if the interval that `evaluate` gives lies wholly on the right side of it.

        Parameters
        ----------
        power
            The chance of confirming it, if the protocol is as good as expected.
        ci_prob
            The probability of that interval.
        expected, prevalence
            The sensitivity (in a rule-in study, the false-positive rate) and the prevalence to
            plan for. By default, those of `performance`.
        """
        from bayesseq.evaluation.sample_size import validation_size

        given = _Planned(power=power, expected=expected, prevalence=prevalence)
        target = self.study.target
        rate = np.ravel(given.expected or self.performance["tpr" if target.rules_out else "fpr"])
        share = given.prevalence or float(self.performance["prevalence"].mean())
        return validation_size(
            target, target.lapse(rate, rate), share, given.power, tails(ci_prob)[1]
        )

    def under(self, intake: Intake) -> "Protocol":
        """The protocol, doubting also the values that another does where it has no range itself."""
        own = self.definition.intake
        numeric = {column.name for column in self.definition.columns if not column.levels}
        ranges = {name: limits for name, limits in intake.ranges.items() if name in numeric}
        stricter = own.model_copy(update={"ranges": ranges | own.ranges})
        return Protocol(self.definition.model_copy(update={"intake": stricter}))

    def applied(self, table: pd.DataFrame, unobtainable: str | Sequence[str] = ()) -> Applied:
        """The paths of a table's patients through the steps, and what `decide` says of them."""
        definition, study = self.definition, self.study
        results = read_results(definition, table, unobtainable)
        paths, risk, notes, withheld = decided(definition, results)
        actions = decisions(study, paths, risk, table.index)
        actions.loc[withheld, "next_test"] = np.nan
        return Applied(
            study.model_copy(update={"steps": study.steps[: definition.steps_used]}),
            paths,
            with_notes(actions, notes, results.implausible.any(axis=1), table),
            partial(imputed_paths, definition, results, paths),
        )

    @property
    def uses_lottery(self) -> bool:
        """Whether `decide` needs a ``lottery`` column."""
        return self.definition.uses_lottery

    def describe(self, ci_prob: float = 0.9) -> str:
        return describe(self.definition, ci_prob)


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
