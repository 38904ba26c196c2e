"""A protocol over few kinds of patient, as a table."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from bayesseq.cohort.columns import shown
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, follow
from bayesseq.rules.protocol_definition import Definition
from bayesseq.support.arrays import Floats, Ints

__all__ = ["action_words", "kinds_of_patient"]

_MOST_KINDS, _MOST_ROWS = 4096, 24


def action_words(definition: Definition, step: int) -> dict[int, str]:
    """What each action at a step tells the clinic to do."""
    steps = definition.study.steps
    following = steps[min(step + 1, len(steps) - 1)].name
    return {RULE_OUT: "rule out", REFER: "refer", TEST: f"order {following}"}


def kinds_of_patient(definition: Definition) -> pd.DataFrame | None:
    """Every run of results that leads to a verdict, if the results are categories and few."""
    asked, stages = definition.asked, definition.stages[: definition.steps_used]
    columns = [shown(definition.study, definition.columns[at]) for at in asked]
    sizes = [len(column.levels) for column in columns]
    if len(columns) < 2 or not 0 < prod(sizes) <= _MOST_KINDS or definition.uses_lottery:
        return None
    kinds = np.zeros((prod(sizes), len(definition.columns)))
    kinds[:, asked] = list(product(*map(range, sizes)))
    action, step = follow(lambda t, rows: stages[t].act(kinds[rows])[0], len(stages), len(kinds))

    def lines(ends: Ints | Floats, said: list[str]) -> Iterator[list[str]]:
        """`ends` has an axis for action and step, and then one for each column still unsaid."""
        flat = ends.reshape(2, -1)
        if not np.ptp(flat, axis=1).any():
            verdict, last = flat[:, 0].tolist()
            after = definition.study.steps[last].name
            yield [
                *said,
                *[""] * (len(sizes) - len(said)),
                f"{action_words(definition, last)[verdict]} after {after}",
            ]
            return
        groups: dict[bytes, list[int]] = {}
        for code in range(ends.shape[1]):
            groups.setdefault(ends[:, code].tobytes(), []).append(code)
        for codes in groups.values():
            levels = " or ".join(columns[len(said)].levels[code] for code in codes)
            yield from lines(ends[:, codes[0]], [*said, levels if len(groups) > 1 else "any"])

    rows = list(lines(np.reshape([action, step], (2, *sizes)), []))
    names = [*(column.name for column in columns), "Verdict"]
    return pd.DataFrame(rows, columns=names) if 1 < len(rows) <= _MOST_ROWS else None
