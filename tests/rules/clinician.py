"""Reading a rule's words as a clinician would, with none of the library's code."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

LEVELS = {"low", "middle", "high"}  # not all of them reach every step
NUMBER = r"-?\d+(?:\.\d+)?%?"
BOUNDS = {
    rf"(?:below|less than) ({NUMBER})": ["<"],
    rf"(?:above|more than) ({NUMBER})": [">"],
    rf"at most ({NUMBER})": ["<="],
    rf"({NUMBER}) or less": ["<="],
    rf"(?:at least|from) ({NUMBER})": [">="],
    rf"({NUMBER}) or more": [">="],
    rf"(?:from )?({NUMBER}) to ({NUMBER})": [">=", "<="],
    rf"({NUMBER})": ["=="],
    "anything": [],
}


class Truth(NamedTuple):
    """For whom a condition holds, when its numbers may have been rounded."""

    surely: np.ndarray
    possibly: np.ndarray


def every(truths):
    return Truth(*np.all(list(truths), axis=0))


def either(truths):
    return Truth(*np.any(list(truths), axis=0))


def negated(truth):
    return Truth(~truth.possibly, ~truth.surely)


def certain(holds):
    return Truth(np.asarray(holds), np.asarray(holds))


def compared(values, sign, printed, rounded):
    unit = 0.01 if printed.endswith("%") else 1
    digits = printed.removesuffix("%")
    slack = rounded * unit * 0.5 * 10.0 ** -len(digits.partition(".")[2])
    excess = values - unit * float(digits)
    if sign == "==":
        return Truth(excess == 0, abs(excess) <= slack)
    excess = excess if sign[0] == ">" else -excess
    beyond = np.greater_equal if "=" in sign else np.greater
    return Truth(beyond(excess, slack), beyond(excess, -slack))


def within(values, span, rounded):
    """Read "above 3", "3 or less", "from 1 to 3", "at least 1 and below 3" or a level."""
    if not pd.api.types.is_numeric_dtype(values):
        assert span in LEVELS | set(values), f"{span!r} is not a level of {values.name}"
        return certain(values == span)
    truths = [certain(np.ones(len(values), dtype=bool))]
    for part in span.split(" and "):
        read = [(m, signs) for form, signs in BOUNDS.items() if (m := re.fullmatch(form, part))]
        assert len(read) == 1, f"cannot read {part!r}"
        ((match, signs),) = read
        for sign, printed in zip(signs, match.groups(), strict=True):
            truths.append(compared(values.to_numpy(), sign, printed, rounded))
    return every(truths)


def holds(condition, table, rounded, subgroup=None):
    """Read alternatives, each of which says one or more things of the table's columns."""

    def phrase(subject, text):
        form = r"(.+?)(?: with a lottery number (.+?))?(?: in subgroup (\d+))?"
        span, lottery, own = re.fullmatch(form, text).groups()
        truths = [within(table[subject], span, rounded)]
        if lottery:
            truths.append(within(table["lottery"], lottery, True))
        return every([*truths, certain(np.full(len(table), own in (None, subgroup)))])

    def statement(text):
        subject, _, phrases = text.partition(" is ")
        return either(phrase(subject, p) for p in re.split(r" or (?!more\b|less\b)", phrases))

    return either(
        every(map(statement, re.split(r" and (?=(?:the )?\w+ is )", alternative)))
        for alternative in re.split(r", or (?:if )?", condition)
    )


def total(formula, table):
    """Work a sum such as "4 × a - b + 3 × [d = north]"."""
    signed = re.split(r" ([+-]) ", " " + (formula if formula[:2] == "- " else f"+ {formula}"))
    score = pd.Series(0.0, table.index)
    for sign, term in zip(signed[1::2], signed[2::2], strict=True):
        factor, _, item = term.rpartition(" × ")
        column, _, level = item.strip("[]").partition(" = ")
        values = table[column].astype(str) == level if level else table[column]
        score += float(sign + "1") * float(factor or 1) * values
    return score.round(9)


def points(card, table):
    """Add up lines such as "3 age is 60 or more" and "0.5 psa, per unit"."""
    parts, score = re.split(rf"(?:^| )({NUMBER}) (\w+)(?= is |, per unit)", card), 0.0
    for worth, column, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        by_unit = text == ", per unit"
        score += float(worth) * (
            table[column]
            if by_unit
            else within(table[column], text.removeprefix(" is "), False).surely
        )
    return np.round(score, 9)


def permitted(instruction, table, rounded, subgroup=None):
    """For each action that a step names, the patients to whom its words may give it."""
    conditions, otherwise = {}, None
    instruction, _, card = instruction.partition(" The score adds up: ")
    table = table.assign(**{"the score": points(card, table)})
    for clause in instruction.removesuffix(".").split("; "):
        if " if " in clause:
            action, _, condition = clause.partition(" if ")
            conditions[action] = condition
        else:
            otherwise = re.fullmatch(r"(?:otherwise )?(.+?)(?: (?:for )?everyone)?", clause)[1]
    met = {
        action: holds(condition.removesuffix(" (unless referred)"), table, rounded, subgroup)
        for action, condition in conditions.items()
    }
    if conditions.get("rule out", "").endswith(" (unless referred)"):
        met["rule out"] = every([met["rule out"], negated(met["refer"])])
    anyone = certain(np.ones(len(table), dtype=bool))
    # A patient who meets the conditions of two actions is permitted neither.
    return {
        action: every(
            [met.get(action, anyone), *(negated(met[other]) for other in met if other != action)]
        ).possibly
        for action in [*met, otherwise]
    }


def plain(rule):
    return rule.describe().replace("−", "-")


def instructions(protocol):
    """Each printed step's instruction by its name, and the steps said to be never ordered."""
    (paragraph,) = (p for p in plain(protocol).split("\n\n") if re.match(r"\s*1\. ", p))
    steps, _, never = " ".join(paragraph.split()).partition(" Never ordered: ")
    lines = re.split(r"(?:^| )\d+\. (?=[A-Z])", steps)[1:]
    found = [re.fullmatch(r"(.+?)(?: \(.*? of patients\))?: (.+)", line).groups() for line in lines]
    return dict(found), never.removesuffix(".").split(", ") if never else []


def printed_mean(rule, label):
    """A figure of the printed table, and half a unit of its last digit."""
    digits, percent = re.search(rf"{label} +\$?([\d,.]+)(%?) \(", plain(rule)).groups()
    unit = 0.01 if percent else 1
    slack = 0.51 * 10.0 ** -len(digits.partition(".")[2])
    return pytest.approx(unit * float(digits.replace(",", "")), abs=unit * slack)
