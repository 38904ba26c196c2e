"""The full protocol: cut-offs on the posterior-mean risk."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.special import logit

from bayesseq.evaluation.paths import TEST
from bayesseq.rules.stages import ProtocolStage, RiskStage
from bayesseq.rules.stages.bands import Bands
from bayesseq.rules.stages.risk import ON_A_CUT, Score, Strata
from bayesseq.sequential.adoption.forms.monotone import monotone
from bayesseq.sequential.adoption.forms.plain import plain_stage
from bayesseq.sequential.adoption.learner import Learner, StepScore
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability
from bayesseq.support.notes import Note
from bayesseq.support.subsamples import some_rows

__all__ = ["FullLearner"]

_CUTS = 1000
_TURN = 0.5  # a marker's effect must both rise and fall by this many log-odds to be called so


class FullLearner(Learner):
    """Cuts at round risks or, where step 1 is a single marker, at round values of it."""

    def score(self, step: int) -> StepScore:
        pathway, score = self.pathway, self._risk_scores[step]
        log_odds = score(pathway.values)
        if step == 0 and self._is_one_marker:
            values = self.round_cuts(pathway.values[:, 0], _CUTS)[:, None]
            # The round value itself goes with those above it, as in "2 or more".
            rises = np.sign(score(values) - score(values - 1e-6 * np.ptp(pathway.values[:, 0])))
            cuts = np.unique(score(values) - ON_A_CUT * np.where(rises < 0, -1, 1))
        else:
            # Just short of each risk, so that no patient is on a cut-off.
            percents = self.round_cuts(100 * probability(log_odds - 1e-6), _CUTS).round(6)
            cuts = logit(np.unique(percents[(percents > 0) & (percents < 100)]) / 100)
        shift = pathway.scored[step].rank_shift
        return StepScore(cuts, np.searchsorted(cuts, log_odds), log_odds, log_odds, shift)

    def strata(self, step: int) -> Strata | None:
        """There are none once a column has a direction: a worse result could change the stratum."""
        return None if self._directions(step).any() else self.pathway.strata[step]

    def stage(self, step: int, bands: tuple[Bands, ...]) -> RiskStage:
        pathway, strata = self.pathway, self.strata(step)
        if strata:
            strata = strata.model_copy(update={"score": strata.score.select(pathway.positions)})
        by, sizes = pathway.cells.by, pathway.cells.sizes
        return RiskStage(
            score=self._risk_scores[step], strata=strata, bands=bands, by=by, sizes=sizes
        )

    def simplified(self, stages: Sequence[ProtocolStage]) -> tuple[ProtocolStage, ...]:
        """A step on several columns that amounts to cut-offs on one of them becomes those."""
        paths, simple = self.followed(stages).delivered, list(stages)
        columns = [self.pathway.risk.cohort.columns[at] for at in self.pathway.positions]
        for step, stage in enumerate(stages):
            rows, directions = paths.step >= step, self._directions(step)
            if len(directions) > 1 and not stage.uses_lottery:
                actions = np.where(paths.step > step, TEST, paths.action)[rows]
                plain = plain_stage(self.pathway.values[rows], actions, columns, directions)
                simple[step] = stage.model_copy(update={"plain": plain})
        return tuple(simple)

    def notes(self) -> Iterator[Note]:
        for at, step in enumerate(self.pathway.study.steps):
            if strata := self.strata(at):
                yield Note(
                    "strata",
                    f"After {step.name}, later tests tell more about some patients than about "
                    f"others of the same risk, so {len(strata.edges) + 1} subgroups have their "
                    "own cut-offs.",
                )
        yield from self.pathway.notes
        yield from _shape_notes(self._risk_scores[-1], self.pathway.values)

    @cached_property
    def _risk_scores(self) -> list[Score]:
        pathway, scores = self.pathway, []
        for step, scored in enumerate(pathway.scored):
            score = scored.score.select(pathway.positions)
            if (directions := self._directions(step)).any():
                score = monotone(score, directions, pathway.values, pathway.subsets.weights)
            scores.append(score)
        return scores

    @property
    def _is_one_marker(self) -> bool:
        first = self._risk_scores[0].basis.columns[0]
        return len(self.pathway.study.steps[0].columns) == 1 and not first.levels

    def _directions(self, step: int) -> Ints:
        """Those of the columns known by a step."""
        study = self.pathway.study
        return study.directions[: study.step_columns[step][-1] + 1]


def _shape_notes(score: Score, values: Floats) -> Iterator[Note]:
    """Name the markers in which the risk, averaged over the other columns, rises and falls."""
    basis, others = score.basis, values[some_rows(len(values), 50)]
    kinds = zip(basis.terms, basis.kinds(), strict=True)
    turning = []
    for column in sorted({term[0].column for term, kind in kinds if kind == "smooth"}):
        used = [at for at, term in enumerate(basis.terms) if column in (f.column for f in term)]
        grid = np.quantile(values[:, column], np.linspace(0.025, 0.975, 15))
        table = np.tile(others, (len(grid), 1))
        table[:, column] = np.repeat(grid, len(others))
        part = basis.with_terms(basis.terms[at] for at in used)
        curve = part.combine(table, np.array(score.coefficients)[used])
        changes = np.diff(curve.reshape(len(grid), -1).mean(axis=1))
        if min(changes.clip(min=0).sum(), -changes.clip(max=0).sum()) > _TURN:
            turning.append(basis.columns[column].name)
    if turning:
        yield Note(
            "shape",
            f"Risk is not monotone in {', '.join(turning)}: it both rises and falls, so no single "
            "cut-off on the raw value describes the protocol.",
        )
