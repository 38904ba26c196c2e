"""The tree of depth 3 or less that gathers the most benefit, at a price for each split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesseq.cohort import Column
from bayesseq.features.steps import cut_points
from bayesseq.rules.stages.conditions import Condition
from bayesseq.rules.stages.tree import Node, Split, arms_by
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.subsamples import some_rows

__all__ = ["TreeLearner"]

_COLUMNS = 5
_COARSE, _FINE = 15, 99  # cuts of a column: for the exhaustive search, and to polish its tree
_PATIENTS = 3000
_MOVES = 2


class _Questions(NamedTuple):
    conditions: list[Condition]
    answers: Bools  # (question, patient)


@dataclass(frozen=True, eq=False)
class TreeLearner:
    """Complete covariates, and each one's coarse and fine cuts."""

    columns: Sequence[Column]
    values: Floats
    cuts: dict[tuple[int, int], Floats]

    @classmethod
    def on(cls, columns: Sequence[Column], values: Floats) -> Self:
        """Prepare complete covariates."""
        return cls(columns, values, {})

    def learn(self, benefit: Floats, importance: Floats, price: float) -> Node:
        """Maximise the sum of the weighted `benefit` (arm, patient), less a `price` a split."""
        leading = np.argsort(-importance, kind="stable")[:_COLUMNS].tolist()
        rows = some_rows(len(self.values), _PATIENTS)
        coarse = self._questions(leading, _COARSE, benefit, self.values[rows])
        if not coarse.conditions:
            return int(benefit.sum(axis=1).argmax())
        share = len(rows) / len(self.values)
        tree = _grow(coarse, benefit[:, rows] - benefit[0, rows], 3, price * share)
        fine = self._questions(leading, _FINE, benefit, self.values)
        for _ in range(2):
            tree = _polished(tree, fine, self.values, benefit, price)
        return tree

    def filled(self, tree: Node, benefit: Floats, worth: Callable[[Ints], float]) -> Node:
        """Move the one or two cuts that most raise the `worth` of the arms given."""
        for _ in range(_MOVES):
            options = [tree, *self._moved(tree, benefit)]
            tree = max(options, key=lambda each: worth(arms_by(each, self.values)))
        return tree

    def _moved(self, node: Node, benefit: Floats) -> Iterator[Split]:
        if isinstance(node, Split):
            changes = {
                "condition": self._conditions(node.condition.column, _FINE, benefit),
                "yes": self._moved(node.yes, benefit),
                "no": self._moved(node.no, benefit),
            }
            yield from (node.model_copy(update={k: v}) for k, own in changes.items() for v in own)

    def _questions(
        self, leading: Sequence[int], most: int, benefit: Floats, values: Floats
    ) -> _Questions:
        conditions = [each for at in leading for each in self._conditions(at, most, benefit)]
        return _Questions(conditions, np.array([each(values) for each in conditions]))

    def _conditions(self, at: int, most: int, benefit: Floats) -> list[Condition]:
        """Unordered levels are taken one at a time, and also in order of an arm's benefit."""
        column, own = self.columns[at], self.values[:, at]
        if (at, most) not in self.cuts:
            self.cuts[at, most] = cut_points(column, own, most)
        cuts, codes = self.cuts[at, most], range(len(column.levels))
        if not column.levels:
            return [Condition(column=at, comparison="above", value=cut) for cut in cuts]
        if not column.nominal:
            sets = [tuple(code for code in codes if code > cut) for cut in cuts]
        else:
            sets, sizes = [(int(cut),) for cut in cuts], np.bincount(own.astype(int)) + 1e-9
            for gains in benefit[1:] - benefit[0]:
                order = np.argsort(np.bincount(own.astype(int), gains) / sizes).tolist()
                ends = range(2, len(order) - 1, 1 + len(order) // most)
                sets += [tuple(sorted(order[:end])) for end in ends]
        return [Condition(column=at, comparison="is", levels=each) for each in dict.fromkeys(sets)]


def _grow(questions: _Questions, benefit: Floats, depth: int, price: float) -> Node:
    """The best tree of all, for benefits over the first arm."""
    answers, arm = questions.answers, int(benefit.sum(axis=1).argmax())
    if not depth:
        return arm
    ones, others = answers.astype(np.float32), benefit[1:].astype(np.float32)
    worth = _worth(ones, others, depth, price)
    if worth[best := int(worth.argmax())] <= benefit[arm].sum():
        return arm
    yes, no = (
        _grow(questions._replace(answers=answers[:, side]), benefit[:, side], depth - 1, price)
        for side in (answers[best], ~answers[best])
    )
    return Split(condition=questions.conditions[best], yes=yes, no=no)


def _worth(ones: np.ndarray, benefit: np.ndarray, depth: int, price: float) -> Floats:
    """What the best tree under each first question gathers."""
    # sums[d] is the benefit (arm, question, ...) of those who answer d questions with yes.
    sums = [benefit.sum(axis=1), benefit @ ones.T]
    if depth > 1:
        sums.append(benefit[:, None] * ones @ ones.T)
    if depth > 2:
        triples = (benefit[:, None, yes] * ones[:, yes] @ ones[:, yes].T for yes in ones > 0)
        sums.append(np.stack(list(triples), axis=1))
    return _split(sums, price)


def _split(sums: Sequence[np.ndarray], price: float) -> Floats:
    """The worth of each next question, given the sums over one or more further ones."""
    yes, at = sums[1:], sums[0].ndim
    no = [np.expand_dims(whole, at) - part for whole, part in zip(sums, yes, strict=False)]
    worth = -price
    for side in (yes, no):
        leaf = side[0].max(axis=0, initial=0.0)
        worth += np.maximum(leaf, _split(side, price).max(axis=-1)) if len(side) > 1 else leaf
    return np.asarray(worth)


def _polished(
    node: Node, questions: _Questions, values: Floats, benefit: Floats, price: float
) -> Node:
    """Move each cut to where it best divides its branches, and drop the splits that do not pay."""
    if isinstance(node, int):
        return int(benefit.sum(axis=1).argmax())

    def gathered(branch: Node) -> Floats:
        return benefit[arms_by(branch, values), np.arange(len(values))]

    better = gathered(node.yes) - gathered(node.no)
    own = [at for at, c in enumerate(questions.conditions) if c.column == node.condition.column]
    worth = questions.answers[own] @ better
    condition = node.condition
    if worth.max() > condition(values) @ better + 1e-9 * np.abs(better).sum():
        condition = questions.conditions[own[worth.argmax()]]
    holds = condition(values)
    yes = _polished(node.yes, questions, values, benefit * holds, price)
    no = _polished(node.no, questions, values, benefit * ~holds, price)
    split = Split(condition=condition, yes=yes, no=no)
    options: list[Node] = [yes, no, split]
    return max(options, key=lambda each: gathered(each).sum() - price * (each is split))
