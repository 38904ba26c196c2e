"""Placing cut-offs among the real patients, so that they spend what a chain's optimum does.

Scores are in bins, numbered so that the *bold* verdict, the one that can be a lapse, is at the low
end and the safe verdict at the high end. A cut-off lies between bins, so equal patients are treated
alike and the verdicts keep the score's order. Whatever share of the allowance one cut-off cannot
use, or overdraws, passes to the next.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.compiled import kernel

__all__ = ["BOLD", "GO_ON", "SAFE", "Placed", "Plans", "Rows", "Terms", "place_all"]

BOLD, GO_ON, SAFE = range(3)
_SLACK = 1e-9


class Rows(NamedTuple):
    """The training patients. A code is ``group * bins + bin``."""

    codes: Ints  # (step, row)
    held_out: Ints  # (step, row): the code of the row's stand-in
    cell: Ints  # (row,)
    weight: Floats  # (row,), summing to 1
    guarded: Floats  # (row,): the expected share of the guarded class, summing to 1
    lottery: Floats  # (row,)


class Terms(NamedTuple):
    """What every candidate must respect."""

    bins: int
    cell_of_group: Ints  # (group,)
    allowed: Bools  # (step, action)
    most_tested: Floats  # (step,): the share of all patients who may go on
    divisible: Bools  # (code,): the bins of step 1 that a lottery may split


class Plans(NamedTuple):
    """What each candidate should spend, (candidate, step, group)."""

    lapses: Floats
    tested: Floats


class Placed(NamedTuple):
    """The candidates, and what they do to the patients.

    The bins below the first of a group's `edges` get the bold verdict, and those from the second
    the safe one. Under a lottery, the bin outside each edge has a share `drawn` that is tested.
    """

    edges: Ints  # (candidate, step, group, 2)
    drawn: Floats  # (candidate, group, 2)
    reach: Floats  # (candidate, cell, step)
    bold: Floats  # (candidate, cell): the share of patients who get that verdict
    lapses: Floats  # (candidate, cell)
    held_out_bold: Bools  # (candidate, row)


@kernel
def place_all(rows: Rows, terms: Terms, plans: Plans, placed: Placed) -> None:
    """Fill in `placed`, whose sums must start at zero."""
    steps, count = rows.codes.shape
    groups, bins = len(terms.cell_of_group), terms.bins
    mass, guarded = np.zeros((steps, groups * bins)), np.zeros((steps, groups * bins))
    for row in range(count):
        mass[0, rows.codes[0, row]] += rows.weight[row]
        guarded[0, rows.codes[0, row]] += rows.guarded[row]
    actions = np.empty((steps, groups * bins), dtype=np.int8)
    tested = np.zeros(groups * bins)  # the share of each bin of step 1 that a lottery tests
    waiting = np.empty(count, dtype=np.int64)
    for at in range(len(plans.lapses)):
        left, due = np.zeros(placed.bold.shape[1]), np.zeros(placed.bold.shape[1])
        for group in range(groups):
            left[terms.cell_of_group[group]] += plans.lapses[at, :, group].sum()
        size = count
        for step in range(steps):
            _place_step(mass[step], guarded[step], terms, plans, placed, at, step, left, due)
            _tabulate(placed.edges[at, step], placed.drawn[at], step, actions[step], tested)
            if step + 1 < steps:
                mass[step + 1] = guarded[step + 1] = 0.0
            _tally(mass[step], guarded[step], terms, placed, at, step)
            kept = 0
            for place in range(size if step + 1 < steps else 0):
                row = waiting[place] if step else place
                code = rows.codes[step, row]
                if actions[step, code] != GO_ON:
                    if step or rows.lottery[row] >= tested[code]:
                        continue
                    if actions[step, code] == BOLD:
                        placed.bold[at, rows.cell[row]] -= rows.weight[row]
                        placed.lapses[at, rows.cell[row]] -= rows.guarded[row]
                waiting[kept], kept, code = row, kept + 1, rows.codes[step + 1, row]
                mass[step + 1, code] += rows.weight[row]
                guarded[step + 1, code] += rows.guarded[row]
            size = kept
        for row in range(count):
            step, code = 0, rows.held_out[0, row]
            action = GO_ON if rows.lottery[row] < tested[code] else actions[0, code]
            while action == GO_ON:
                step += 1
                action = actions[step, rows.held_out[step, row]]
            placed.held_out_bold[at, row] = action == BOLD


@kernel
def _tally(mass: Floats, guarded: Floats, terms: Terms, placed: Placed, at: int, step: int) -> None:
    """Add up, by cell, those who reach a step and those whose bins get the bold verdict there."""
    for group, cell in enumerate(terms.cell_of_group):
        start = group * terms.bins
        bold = slice(start, start + placed.edges[at, step, group, 0])
        placed.reach[at, cell, step] += mass[start : start + terms.bins].sum()
        placed.bold[at, cell] += mass[bold].sum()
        placed.lapses[at, cell] += guarded[bold].sum()


@kernel
def _place_step(
    mass: Floats,
    guarded: Floats,
    terms: Terms,
    plans: Plans,
    placed: Placed,
    at: int,
    step: int,
    left: Floats,
    due: Floats,
) -> None:
    """Place each group's edges. A cell has lapses `left` in all, and `due` by this step."""
    bins, room = terms.bins, terms.most_tested[step]
    for group, cell in enumerate(terms.cell_of_group):
        own = slice(group * bins, (group + 1) * bins)
        people, lapses, divisible = mass[own], guarded[own], terms.divisible[own]
        planned, wanted = plans.lapses[at, step, group], plans.tested[at, step, group]
        due[cell] += planned
        lower, spent, sent, drawn = 0, 0.0, 0.0, placed.drawn[at, group]
        # Lapses in hand wait for a later step unless the plan spends some here, or ends here.
        if terms.allowed[step, BOLD] and due[cell] > 0 and (planned > 0 or not wanted):
            lower, spent = _fill(
                lapses, 0, due[cell], left[cell], divisible, step == 0 and wanted > 0
            )
            if step == 0 and wanted > 0 and lower < bins and divisible[lower]:
                share = min(np.ceil(1000 * (1 - (due[cell] - spent) / lapses[lower])) / 1000, 1.0)
                # One verdict at most is drawn in a bin: the one that the plan gives more often.
                if share < 1 and share * people[lower] <= min(room, (wanted + people[lower]) / 2):
                    drawn[0], sent = share, share * people[lower]
                    spent, lower = spent + (1 - share) * lapses[lower], lower + 1
        upper = lower
        if not terms.allowed[step, SAFE]:
            upper = bins
        elif terms.allowed[step, GO_ON]:
            upper, more = _fill(people, lower, wanted - sent, room - sent, divisible, step == 0)
            sent += more
            if step == 0 and upper < bins and divisible[upper]:
                drawn[1] = (
                    max(np.floor(1000 * (min(wanted, room) - sent) / people[upper]), 0) / 1000
                )
                sent += drawn[1] * people[upper]
        left[cell], due[cell], room = left[cell] - spent, due[cell] - spent, room - sent
        for side, edge in enumerate((lower, upper)):
            split = step == 0 and drawn[side] > 0
            placed.edges[at, step, group, side] = edge if split else _centred(people, edge)
        if not terms.allowed[step, SAFE]:
            placed.edges[at, step, group, 1] = bins


@kernel
def _fill(
    amounts: Floats, start: int, wanted: float, most: float, divisible: Bools, dividing: bool
) -> tuple[int, float]:
    """The edge whose bins from `start` sum nearest to `wanted`, but not over `most`; and the sum.

    It stops short of a bin that a lottery can divide.
    """
    edge, total = start, 0.0
    while edge < len(amounts):
        amount = amounts[edge]
        rounding = 1.0 if dividing and divisible[edge] else 0.5
        if amount and (total + rounding * amount > wanted or total + amount > most + _SLACK):
            break
        edge, total = edge + 1, total + amount
    return edge, total


@kernel
def _centred(people: Floats, edge: int) -> int:
    """The middle of the empty bins around an edge; or an end, if no one lies beyond it."""
    low = high = edge
    while low > 0 and not people[low - 1]:
        low -= 1
    while high < len(people) and not people[high]:
        high += 1
    return 0 if low == 0 else len(people) if high == len(people) else (low + high) // 2


@kernel
def _tabulate(edges: Ints, drawn: Floats, step: int, actions: Ints, tested: Floats) -> None:
    """Write out each code's action and, at step 1, its share tested by lottery."""
    bins = len(actions) // len(edges)
    if step == 0:
        tested[:] = 0.0
    for group in range(len(edges)):
        start, (lower, upper) = group * bins, edges[group]
        actions[start : start + lower] = BOLD
        actions[start + lower : start + upper] = GO_ON
        actions[start + upper : start + bins] = SAFE
        if step == 0 and drawn[group, 0]:
            tested[start + lower - 1] = drawn[group, 0]
        if step == 0 and drawn[group, 1]:
            tested[start + upper] = drawn[group, 1]
