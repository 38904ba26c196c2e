"""Rules learnt from modelled benefits: outcome-weighted learning, arms' scores, or trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from bayesseq.cohort import Column
from bayesseq.evaluation.doubly_robust import on_arms
from bayesseq.features.basis import Basis
from bayesseq.owl import check_gaps, solve_linear
from bayesseq.rules.stages.best_score import BestScore
from bayesseq.rules.stages.boundary import Boundary, Kernel, gaussian_kernel
from bayesseq.rules.stages.tree import Node, Split, Tree, arms_by, splits
from bayesseq.rules.treatment_definition import ArmStage
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.subsamples import some_rows
from bayesseq.treatment.limits import threshold
from bayesseq.treatment.trees import TreeLearner

__all__ = ["Form", "Goal", "RuleLearner", "Space", "Tuning"]

type Form = Kernel | Literal["tree"]

_SHARES = (0.9, 0.97, 0.995)
_PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)
_BANDWIDTHS = (2.0, 1.0, 0.5)
_GAUSSIAN_COLUMNS = 10
_CENTRES = 64
_TUNING_PATIENTS = 3000
_TUNING_FOLDS = 4
_SIMPLICITY = 0.02  # the share of the attainable gain that a simpler rule may give up
_TREE_SLACK = 0.25  # a tree gives up less: the model's own errors do not excuse a staircase's
_TUNING_GAP = 1e-3
_BISECTIONS = 6


class Goal(NamedTuple):
    """The most net `benefit` (arm, patient), with at most `max_share` off the first arm.

    A weight of zero leaves the patient out.
    """

    benefit: Floats
    weights: Floats
    importance: Floats
    max_share: float = 1.0

    @property
    def price(self) -> float:
        """What the limit makes treatment cost."""
        return float(threshold(self.benefit[1:].max(axis=0), self.weights, self.max_share))

    def at(self, price: float) -> Floats:
        """The benefits, less a price for any arm but the first."""
        return self.benefit - price * (np.arange(len(self.benefit)) > 0)[:, None]

    def allows(self, arms: Ints) -> bool:
        """Whether these arms keep to the limit."""
        return bool(np.average(arms > 0, weights=self.weights) <= self.max_share + 1e-12)


class Tuning(NamedTuple):
    """A form on the fewest covariates that hold `share` of the squared importance.

    A tree's `penalty` is the benefit per patient that each split must add.
    """

    form: Form
    share: float = 1.0
    bandwidth: float = 1.0
    penalty: float = 1e-3


class Space(NamedTuple):
    """Features in which a rule is linear. `whitening` takes their slopes to the boundary's."""

    basis: Basis
    weights: Floats
    centres: Floats
    whitening: Floats

    def features(self, values: Floats) -> Floats:
        """The features, (patient, feature), whose inner products are the kernel's."""
        inputs = self.basis.features(values) * self.weights
        if not len(self.centres):
            return inputs
        return gaussian_kernel(inputs, self.centres) @ self.whitening

    def boundary(self, slopes: Floats, intercept: float) -> Boundary:
        """The score with these slopes on the features."""
        if not slopes.any():
            return Boundary(basis=self.basis.with_terms([]), intercept=float(f"{intercept:.4g}"))
        boundary = Boundary(
            basis=self.basis,
            weights=self.weights.tolist(),
            centres=self.centres.tolist(),
            slopes=(self.whitening @ slopes).tolist(),
            intercept=intercept,
        )
        return boundary if boundary.centres else boundary.as_written()


@dataclass(frozen=True, eq=False)
class RuleLearner:
    """Learns rules on a trial's covariates: as they are, or rank-normalised for a kernel."""

    values: Floats
    bases: dict[Form, Basis]
    trees: TreeLearner

    @classmethod
    def on(cls, columns: Sequence[Column], values: Floats) -> Self:
        """Prepare complete covariates."""
        plain, ranked = (Basis.fit(columns, values, smooth=smooth) for smooth in (False, True))
        bases: dict[Form, Basis] = {"linear": plain, "gaussian": ranked.with_terms(plain.terms)}
        return cls(values, bases, TreeLearner.on(columns, values))

    def constant(self, arm: int, arms: int) -> ArmStage:
        """The rule that gives everyone one arm."""
        basis = self.bases["linear"].with_terms([])
        return _stage(
            [Boundary(basis=basis, intercept=2.0 * (arm == n) - 1) for n in range(1, arms)]
        )

    def space(self, importance: Floats, tuning: Tuning) -> Space:
        """Scale the covariates by their importance, so that noise cannot drown the kernel."""
        basis = self.bases[tuning.form]
        terms = [t for c in _leading(importance, tuning) for t in basis.terms if t[0].column == c]
        basis = basis.with_terms(terms)
        weights = importance[[term[0].column for term in terms]]
        weights = np.maximum(weights / (np.linalg.norm(weights) or 1.0), 1e-3) / tuning.bandwidth
        if tuning.form == "linear":
            return Space(basis, weights, np.empty((0, len(terms))), np.eye(len(terms)))
        centres = self._centres(basis) * weights
        spectrum, directions = np.linalg.eigh(gaussian_kernel(centres, centres))
        kept = spectrum > 1e-5 * spectrum[-1]
        return Space(basis, weights, centres, directions[:, kept] / np.sqrt(spectrum[kept]))

    def tune(
        self,
        goal: Goal,
        forms: Sequence[Form],
        shares: Sequence[float] = _SHARES,
        negligible: float = 0.0,
    ) -> Tuning:
        """Choose the simplest rule whose loss of benefit is near the least.

        A `negligible` loss per patient is always near enough. A tree replaces that score where
        it loses next to nothing, unless the score is already one cut-off.
        """
        benefit = goal.at(goal.price) * goal.weights / goal.weights.mean()
        regret = benefit.max(axis=0) - benefit
        attainable = regret.mean(axis=1).min()
        if goal.price:
            attainable = regret[0].mean() + goal.price * goal.max_share
        slack = max(_SIMPLICITY * attainable, negligible)
        tried = [
            self._cross_validated(benefit, goal.importance, form, share)
            for form in forms
            if form != "tree"
            for share in {
                len(_leading(goal.importance, Tuning(form, s))): s for s in shares
            }.values()
        ]
        tree = Tuning("tree", penalty=slack / 2)
        if not tried:
            return tree
        least = min(loss for loss, _ in tried)
        loss, score = next(pair for pair in tried if pair[0] <= least + slack)
        if score.form == "linear" and len(_leading(goal.importance, score)) == 1:
            return score
        enough = max(loss, least + _TREE_SLACK * slack)
        return tree if "tree" in forms and self._tree_loss(goal, tree) <= enough else score

    def _tree_loss(self, goal: Goal, tuning: Tuning) -> float:
        """A tree's cross-validated loss per patient, with the worth of any share left unused."""
        folds = np.random.default_rng(0).permutation(len(self.values)) % _TUNING_FOLDS
        arms, benefit = np.empty(len(folds), dtype=int), goal.at(goal.price)
        for fold in range(_TUNING_FOLDS):
            tree = self.learn(goal._replace(weights=goal.weights * (folds != fold)), tuning)
            arms[folds == fold] = tree.act(self.values[folds == fold])[0]
        lost = (
            benefit.max(axis=0)
            - on_arms(benefit, arms)
            + goal.price * (goal.max_share - (arms > 0))
        )
        return float(np.average(lost, weights=goal.weights))

    def learn(self, goal: Goal, tuning: Tuning) -> ArmStage:
        """Fit one rule, which keeps to the limit among the goal's patients."""
        if tuning.form == "tree":
            return self._tree(goal, tuning.penalty)
        space = self.space(goal.importance, tuning)
        x, benefit = space.features(self.values), goal.at(goal.price)[1:]
        if len(benefit) == 1:
            slopes, intercepts, gaps = solve_linear(x, benefit * goal.weights, tuning.penalty)
            check_gaps(gaps)
        if len(benefit) > 1 or (goal.price and not slopes.any()):
            slopes, intercepts = _least_squares(x, benefit, goal.weights, tuning.penalty)
        scores = (slopes @ x.T + intercepts[:, None]).max(axis=0)
        if not goal.price and goal.allows(1 * (scores > 0)):
            stage = _stage(list(map(space.boundary, slopes, intercepts)))
            if goal.allows(stage.act(self.values)[0]):
                return stage
        # Lower the bar to the limit, and raise it while rounding or ties let too many over.
        floor = scores.min() - 1
        cut = floor + float(threshold(scores - floor, goal.weights, goal.max_share))
        for margin in np.ptp(scores) * np.geomspace(1e-6, 1, 21):
            stage = _stage(list(map(space.boundary, slopes, intercepts - cut - margin)))
            if goal.allows(stage.act(self.values)[0]):
                return stage
        return self.constant(0, len(goal.benefit))

    def _tree(self, goal: Goal, penalty: float) -> ArmStage:
        """Under a limit, bisect on its price; then move cuts to use what is left of the share."""
        weights = goal.weights / goal.weights.sum()

        def worth(arms: Ints) -> float:
            return float(on_arms(goal.benefit, arms) @ weights) if goal.allows(arms) else -np.inf

        roots: list[Node] = [0]
        low, price, high = 0.0, goal.price, float(goal.benefit.max())
        for _ in range(_BISECTIONS):
            roots.append(self.trees.learn(goal.at(price) * weights, goal.importance, penalty))
            allowed = goal.allows(arms_by(roots[-1], self.values))
            low, high = (low, price) if allowed else (price, high)
            if not high:
                break
            price = (low + high) / 2
        if high:
            # The trees on either side of the limit.
            sides = {goal.allows(arms_by(r, self.values)): r for r in roots if isinstance(r, Split)}
            roots += [self.trees.filled(r, goal.benefit * weights, worth) for r in sides.values()]
        root = max(roots, key=lambda r: worth(arms_by(r, self.values)) - penalty * splits(r))
        return (
            Tree(root=root) if isinstance(root, Split) else self.constant(root, len(goal.benefit))
        )

    def _cross_validated(
        self, benefit: Floats, importance: Floats, form: Form, share: float
    ) -> tuple[float, Tuning]:
        """The least loss per patient of any bandwidth and penalty, and those."""
        rows = np.random.default_rng(0).permutation(len(self.values))[:_TUNING_PATIENTS]
        benefit, values = benefit[:, rows], self.values[rows]
        held = np.arange(len(rows)) % _TUNING_FOLDS == np.arange(_TUNING_FOLDS)[:, None]
        kept, penalties = np.tile(~held, (len(_PENALTIES), 1)), np.repeat(_PENALTIES, _TUNING_FOLDS)
        regret, tried = benefit.max(axis=0) - benefit, []
        for bandwidth in _BANDWIDTHS if form == "gaussian" else (1.0,):
            tuning = Tuning(form, share, bandwidth)
            x = self.space(importance, tuning).features(values)
            if len(benefit) == 2:
                solution = solve_linear(x, kept * benefit[1], penalties, tolerance=_TUNING_GAP)
                slopes, intercepts = solution.slopes[:, None], solution.intercepts[:, None]
            else:
                pairs = zip(kept, penalties, strict=True)
                fits = [_least_squares(x, benefit[1:], *pair) for pair in pairs]
                slopes, intercepts = map(np.array, zip(*fits, strict=True))
            arms = np.insert(slopes @ x.T + intercepts[..., None], 0, 0.0, axis=1).argmax(axis=1)
            lost = regret[arms, np.arange(len(rows))] * ~kept
            losses = lost.reshape(len(_PENALTIES), -1).sum(axis=1) / len(rows)
            tried.append(
                (float(losses.min()), tuning._replace(penalty=_PENALTIES[losses.argmin()]))
            )
        return min(tried, key=lambda pair: pair[0])

    def _centres(self, basis: Basis) -> Floats:
        """A Latin hypercube on the features' quantiles, to one decimal: no patient's values."""
        levels, values = (np.arange(_CENTRES) + 0.5) / _CENTRES, self.values
        quantiles = np.quantile(values[some_rows(len(values))], levels, 0, method="inverted_cdf")
        return basis.features(np.random.default_rng(0).permuted(quantiles, axis=0)).round(1)


def _stage(scores: Sequence[Boundary]) -> ArmStage:
    return scores[0] if len(scores) == 1 else BestScore(scores=tuple(scores))


def _least_squares(
    x: Floats, benefit: Floats, weights: Floats, penalty: float
) -> tuple[Floats, Floats]:
    """Each arm's slopes and intercept, by ridge regression."""
    weights = weights / weights.sum()
    centred = x - weights @ x
    gram = centred.T * weights @ centred + penalty * np.eye(x.shape[1])
    slopes = np.linalg.solve(gram, centred.T * weights @ benefit.T).T
    slopes[np.ptp(benefit, axis=1) < 1e-9 * np.abs(benefit).max()] = 0.0
    return slopes, benefit @ weights - slopes @ (weights @ x)


def _leading(importance: Floats, tuning: Tuning) -> list[int]:
    """The covariates that a rule uses, most important first."""
    order = np.argsort(-importance, kind="stable")
    held = np.cumsum(importance[order] ** 2)
    count = len(order) if tuning.share == 1 else np.searchsorted(held, tuning.share * held[-1]) + 1
    return order[:count][: _GAUSSIAN_COLUMNS if tuning.form == "gaussian" else None].tolist()
