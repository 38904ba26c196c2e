"""The search for a protocol among a fit's pathways, forms and candidates."""

from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from bayesseq.cohort import Study
from bayesseq.cohort.goals import Limit
from bayesseq.cohort.reading.labels import name_key
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.adoption.assurance import Checks, on_average
from bayesseq.sequential.adoption.forms import FORMS
from bayesseq.sequential.adoption.learner import Learner
from bayesseq.sequential.adoption.pool import Choice, Pool
from bayesseq.sequential.pathway import Pathway, Steps
from bayesseq.sequential.performance import Followed
from bayesseq.sequential.risk import RiskDraws
from bayesseq.sequential.subsets import Subsets
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted

__all__ = [
    "Found",
    "Search",
    "limit_on",
]

_NEAR_TARGET = np.append(0, 1 - np.linspace(0.75, 0, 14) ** 2)  # rungs for a rule without assurance


class Found(NamedTuple):
    """The candidate chosen from a `pool`, and whether it keeps to the limit."""

    pool: Pool
    choice: Choice
    within_limit: bool

    @property
    def outcomes(self) -> Floats:
        """The delivered rule's outcomes under the posterior-mean risk."""
        return self.pool.outcomes_of(self.choice)

    @property
    def cost(self) -> float:
        """The delivered rule's mean cost."""
        return float(self.pool.problem.cost(self.outcomes))

    def followed(self) -> Followed:
        """The training patients' paths through the rule itself."""
        return self.pool.learner.followed(self.pool.stages(self.choice))


class Search:
    """Keeps what it has worked out for one fit, so that further requests are quick."""

    def __init__(self, risk: RiskDraws) -> None:
        self.subsets, self.study = Subsets(risk), risk.cohort.study
        self.pathway = cache(partial(Pathway, self.subsets))
        self.learner = cache(self._learner)
        self._checks = lru_cache(maxsize=4)(self._check)
        self._near_target = cache(
            lambda steps, reach: Pool(self.learner(steps, "full"), False, reach, _NEAR_TARGET)
        )

    def __reduce__(self) -> tuple[type["Search"], tuple[RiskDraws]]:
        return Search, (self.subsets.risk,)  # the caches cannot be pickled

    @property
    def stated_order(self) -> Steps:
        """The study's own steps."""
        return tuple((test,) for test in range(len(self.study.steps)))

    def assured(self, steps: Steps, request: Request, margin: float = 0.0) -> tuple[Found, Checks]:
        """The best candidate with the assurance asked for, and a `margin` of lapses to spare."""
        limit = limit_on(self.pathway(steps).study, request)
        checks = self._checks(steps, request.form, request.lottery, _several_limits(limit))
        checks = checks.tightened(margin)
        climb = checks.assured(request.assurance)
        return _choose(checks.pool, climb, limit, request.fpr_within), checks

    def on_target(self, steps: Steps, request: Request) -> Found | None:
        """The best full rule that meets the target on average, by the model.

        None if the study's constraints or the limit bar these steps.
        """
        try:
            limit = limit_on(self.pathway(steps).study, request)
        except InputError:
            return None
        pool = self._near_target(steps, _several_limits(limit))
        found = _choose(pool, on_average(pool), limit, request.fpr_within)
        return found if found.within_limit else None

    def _learner(self, steps: Steps, form: str) -> Learner:
        if form not in FORMS:
            raise InputError(f"form must be {' or '.join(map(repr, FORMS))}, not {quoted(form)}.")
        return FORMS[form](self.pathway(steps))

    def _check(
        self, steps: Steps, form: str, lottery: bool, reach: tuple[float, ...] | None
    ) -> Checks:
        return Checks(Pool(self.learner(steps, form), lottery, reach))


def limit_on(study: Study, request: Request) -> Limit:
    """A request's limit, for a study that may have only some of the steps that it names."""
    if request.max_reach is None:
        return study.limit(request.budget)
    own = {name_key(step.name) for step in study.steps}
    shares = {k: v for k, v in request.max_reach.items() if name_key(k) in own and v != 1}
    return study.limit(request.budget, shares)


def _several_limits(limit: Limit) -> tuple[float, ...] | None:
    """A limit on the only later step is one on spending, which every pool covers."""
    return limit.reach if len(limit.reach or ()) > 1 else None


def _choose(pool: Pool, climb: Ints, limit: Limit, within: float) -> Found:
    """The cheapest ladder's best rung whose error is `within` the least that the limit allows.

    If no candidate keeps to the limit, it is the one that comes nearest.
    """
    problem, (ladders, _, cells) = pool.problem, climb.shape
    every = np.arange(ladders)
    outcomes = pool.outcomes[every[:, None, None], climb, np.arange(cells)].sum(axis=2)
    over = outcomes @ problem.limit_rows(limit).T - problem.limit_bounds(limit)
    excess = np.maximum(over - 1e-9, 0).sum(axis=2)
    error = np.where(excess <= excess.min(), outcomes @ problem.error_row, np.inf).round(9)
    best = error.argmin(axis=1)
    error, effort = error[every, best], (outcomes[every, best] @ problem.effort).round(9)
    ladder = int(np.lexsort((error, effort, error > error.min() + within))[0])
    return Found(pool, Choice(ladder, climb[ladder, best[ladder]]), not excess.min())
