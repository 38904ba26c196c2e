"""A stage's regions, and its sum of points, in words."""

from collections.abc import Sequence

import numpy as np

from bayesseq.rules.stages.stage import Among, Item, Region, Span
from bayesseq.support.formats import exactly, percent

__all__ = ["conditions", "item_in_words", "values_in_words"]

_ALWAYS, _ANYTHING = "always", "anything"
_OTHERWISE = "no other rule applies"


def conditions(regions: Sequence[Region]) -> dict[int, str]:
    """When each action is taken, in the order in which the regions first name them."""
    by_action: dict[int, list[Region]] = {}
    for region in regions:
        by_action.setdefault(region.action, []).append(region)
    if len(by_action) == 1:
        return dict.fromkeys(by_action, _ALWAYS)
    lottery = any(region.lottery != (0, 1) for region in regions)
    return {action: _any_of(own, lottery) for action, own in by_action.items()}


def item_in_words(item: Item) -> str:
    """What earns some points."""
    if item.condition is None:
        return f"{item.column}, per unit"
    return f"{item.column} is {values_in_words(item.condition)}"


def _any_of(regions: Sequence[Region], lottery: bool) -> str:
    """Alternatives that each have one condition on the same subject name it once."""
    if not all(region.conditions for region in regions):
        return _OTHERWISE
    subjects = {tuple(each.subject for each in region.conditions) for region in regions}
    if len(subjects) == 1 and len(regions[0].conditions) == 1 and not lottery:
        values = (values_in_words(region.conditions[0]) + _proviso(region) for region in regions)
        text = f"{regions[0].conditions[0].subject} is {' or '.join(values)}"
    else:
        # Beside lottery numbers, "or 1" could be taken for one of them.
        text = (", or if " if lottery else ", or ").join(map(_all_of, regions))
    return text + " (unless referred)" * regions[0].gives_way


def _all_of(region: Region) -> str:
    telling = [
        each for each in region.conditions if values_in_words(each) != _ANYTHING
    ] or region.conditions
    parts = (f"{each.subject} is {values_in_words(each)}" for each in telling)
    return " and ".join(parts) + _proviso(region)


def _proviso(region: Region) -> str:
    low, high = region.lottery
    drawn = f" with a lottery number from {low:.3f}" if low else ""
    drawn += f" with a lottery number below {high:.3f}" if high < 1 else ""
    return drawn + (f" in subgroup {region.subgroup}" if region.subgroup else "")


def values_in_words(condition: Span | Among) -> str:
    """The values that a condition allows, such as "below 4"."""
    if isinstance(condition, Among):
        return " or ".join(condition.levels)
    _, low, high, is_risk = condition
    start, end = (
        "" if np.isinf(each.value) else (_risk if is_risk else exactly)(each.value)
        for each in (low, high)
    )
    if low.value == high.value:
        return start
    if not start:
        return _ANYTHING if not end else f"{end} or less" if high.included else f"below {end}"
    if not end:
        return f"{start} or more" if low.included else f"above {start}"
    if low.included and high.included:
        return f"{start} to {end}"
    if is_risk:
        return f"from {start} to {end}"
    return (
        f"{'at least' if low.included else 'above'} {start} and "
        f"{'at most' if high.included else 'below'} {end}"
    )


def _risk(value: float) -> str:
    """A cut-off on the risk with every digit, if it is a round number."""
    is_round = abs(round(value, 8) - value) < 1e-14
    return f"{exactly(round(100 * value, 6))}%" if is_round else percent(value)
