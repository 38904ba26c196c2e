"""Today's practice, stated as plain cut-offs."""

from collections.abc import Iterator, Mapping
from math import isfinite
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesseq.cohort import Column, Step, Study, StudyFile
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.reading.labels import display, label_key, match_labels, name_key
from bayesseq.evaluation.paths import ACTIONS, REFER, RULE_OUT, TEST
from bayesseq.rules.protocol import Protocol
from bayesseq.rules.protocol_definition import Definition
from bayesseq.rules.stages import CutoffStage
from bayesseq.rules.stages.conditions import COMPARISONS, Clauses, Condition
from bayesseq.support.errors import InputError
from bayesseq.support.messages import listing, quoted, suggest
from bayesseq.support.records import refuse_unknown_keys

__all__ = ["practice", "stated_practice"]

_WORDS = {"everyone": "test", "refer": "refer", "rule_out": "rule_out"}
_EXAMPLE = '{"psa": {"below": 4}} or {"mri": "positive"}'


class _Stated(NamedTuple):
    """A condition as the user gave it, before its column's levels are all known."""

    column: str
    comparison: str
    value: float = 0.0
    labels: tuple[str, ...] = ()


class _Rule(NamedTuple):
    refer: list[list[_Stated]]
    rule_out: list[list[_Stated]]
    otherwise: int | None


def practice(
    study: Study, steps: Mapping[str, Any], *, levels: Mapping[str, Any] | None = None
) -> Protocol:
    """State a protocol as plain cut-offs, to apply, evaluate and compare like any other.

    Parameters
    ----------
    study
        The tests, their costs and the outcome.
    steps
        For each step by name, until every patient is decided, one of:

        - a dict with conditions under "rule_out", "refer" or both. Other patients go on to the
          next step or, at the last, get the other verdict; "otherwise" names another action;
        - "everyone": all who get this far have the test and go on;
        - "skip": no one has the test;
        - "refer" or "rule_out": all who get this far have the test, then that verdict.

        A condition maps a column of this step or an earlier one to a level, a list of levels, or
        cut-offs under "below", "at_most", "above" and "at_least". All the entries of one dict
        must hold; of a list of dicts, any one. Referral wins where both verdicts hold.
    levels
        For a category, its levels that no condition names. A patient with an unlisted level is
        refused, so that a misspelt level cannot pass unnoticed. Yes and no need no listing.

    Examples
    --------
    >>> import bayesseq as bs
    >>> today = bs.practice(
    ...     bs.synthetic.prostate_study(),
    ...     {
    ...         "PCPT": {"rule_out": {"pcpt": {"below": 0.05}}},
    ...         "MPS2": "skip",
    ...         "MRI": {"refer": {"mri": 1}},
    ...     },
    ... )
    """
    if not isinstance(study, Study):
        raise InputError(f"practice needs a Study first, not {type(study).__name__}.")
    given = _by_name(steps, [step.name for step in study.steps], "step")
    rules = _read_rules(study, given)
    ordered = _only_steps(study, list(rules))
    stated = [s for rule in rules.values() for clause in rule.refer + rule.rule_out for s in clause]
    listed = _by_name(levels or {}, list(study.columns), "column")
    columns = tuple(_column(ordered, name, stated, listed.get(name)) for name in ordered.columns)
    stages: list[CutoffStage] = []
    for name, rule in rules.items():
        if stages and TEST not in stages[-1].actions(columns):
            raise InputError(
                f"No patient reaches {quoted(name)}: the step before it decides everyone. "
                "Leave it out, or change that step."
            )
        stages.append(_stage(name, rule, columns, last=len(stages) == len(rules) - 1))
    numeric = (column.name for column in columns if not column.levels)
    intake = Intake(ranges={name: limits for name in numeric if (limits := study.range_for(name))})
    return Protocol(Definition(study=ordered, columns=columns, stages=tuple(stages), intake=intake))


def stated_practice(file: StudyFile) -> Protocol:
    """The practice that a study file states."""
    if file.practice is None or not isinstance(file.spec, Study):
        raise InputError("The study file has no [practice].")
    return practice(file.spec, file.practice.steps, levels=file.practice.levels)


def _by_name(given: Any, names: list[str], what: str) -> dict[str, Any]:
    """The entries of a dict, under the study's own spelling of their names."""
    if not isinstance(given, Mapping):
        raise InputError(f"Expected a dict with the name of a {what} as key, not {quoted(given)}.")
    known, found = {name_key(name): name for name in names}, {}
    for name, value in given.items():
        if name_key(name) not in known:
            raise InputError(f"There is no {what} {quoted(name)}. {suggest(str(name), names)}")
        if known[name_key(name)] in found:
            raise InputError(f"The {what} {quoted(name)} is named twice. Keep one.")
        found[known[name_key(name)]] = value
    return found


def _read_rules(study: Study, given: Mapping[str, Any]) -> dict[str, _Rule]:
    """The rule of each step that is ordered."""
    rules: dict[str, _Rule] = {}
    known: list[str] = []
    for step in study.steps:
        rule = given.get(step.name, "skip")
        if isinstance(rule, str) and rule == "skip":
            continue
        known += step.columns
        try:
            rules[step.name] = _read_rule(study, rule, known)
        except InputError as error:
            raise InputError(f"Step {quoted(step.name)}: {error}") from None
    if not rules:
        raise InputError("The practice has no step. Give a rule for at least one.")
    names = [step.name for step in study.steps]
    if [name for name in given if name in rules] != list(rules):
        raise InputError(
            f"Give the steps in the study's order, {listing(names)}. If practice orders them "
            "otherwise, state it on a Study that lists them that way."
        )
    if silent := [name for name in names[: names.index(list(rules)[-1])] if name not in given]:
        raise InputError(
            f'Say what happens at {listing(silent)}: give cut-offs, "everyone" or "skip".'
        )
    return rules


def _read_rule(study: Study, rule: Any, known: list[str]) -> _Rule:
    if isinstance(rule, str) and rule in _WORDS:
        rule = {"otherwise": _WORDS[rule]}
    if not isinstance(rule, Mapping) or not rule:
        raise InputError(
            'give "skip", "everyone", "refer", "rule_out" or a dict such as '
            f'{{"rule_out": {{"psa": {{"below": 4}}}}}}, not {quoted(rule)}.'
        )
    refuse_unknown_keys(rule, ["rule_out", "refer", "otherwise"])
    if (otherwise := rule.get("otherwise")) is not None:
        if otherwise not in ACTIONS:
            raise InputError(f"otherwise is one of {listing(ACTIONS)}, not {quoted(otherwise)}.")
        if otherwise in rule:
            raise InputError(f"{quoted(otherwise)} has conditions, so it cannot be `otherwise`.")

    def clauses(action: str) -> list[list[_Stated]]:
        given = rule.get(action, [])
        several = given if isinstance(given, list | tuple) else [given]
        return [list(_read_clause(study, clause, known)) for clause in several]

    action = None if otherwise is None else ACTIONS.index(otherwise)
    return _Rule(clauses("refer"), clauses("rule_out"), action)


def _read_clause(study: Study, clause: Any, known: list[str]) -> Iterator[_Stated]:
    if not isinstance(clause, Mapping) or not clause:
        raise InputError(f"a condition looks like {_EXAMPLE}, not {quoted(clause)}.")
    for column, test in _by_name(clause, list(study.columns), "column").items():
        if column not in known:
            raise InputError(
                f"{quoted(column)} is not known yet: its test comes later or is skipped."
            )
        if not isinstance(test, Mapping) or not test:
            yield _Stated(column, "is", labels=_labels(column, test))
            continue
        refuse_unknown_keys(test, list(COMPARISONS))
        for comparison, value in test.items():
            if not isinstance(value, Real) or isinstance(value, bool) or not isfinite(value):
                raise InputError(
                    f"the cut-off of {quoted(column)} must be a number, not {quoted(value)}."
                )
            yield _Stated(column, comparison, float(value))


def _labels(column: str, given: Any) -> tuple[str, ...]:
    several = list(given) if isinstance(given, list | tuple | set | range) else [given]
    if not several or not all(isinstance(each, str | Real | np.bool_) for each in several):
        raise InputError(f"a level of {quoted(column)} is a word or a number, not {quoted(given)}.")
    return tuple(map(display, several))


def _only_steps(study: Study, names: list[str]) -> Study:
    """The study without its other steps, its filter on training rows, and its constraints.

    Practice is as it is, whatever the study demands of a protocol.
    """
    steps = [Step(step.name, step.columns, step.cost) for step in study.steps if step.name in names]
    free = study.model_copy(update={"min_tpr_by": {}, "increasing": (), "decreasing": ()})
    return free.without_filters().with_steps(steps)


def _column(study: Study, name: str, stated: list[_Stated], listed: Any) -> Column:
    """How to read a column: as levels if the conditions name any, and otherwise as numbers."""
    own = [each for each in stated if each.column == name]
    labels = [label for each in own for label in each.labels]
    if not labels:
        return Column(name=name, kind="numeric", missing_codes=study.codes_for(name))
    if any(each.comparison != "is" for each in own):
        raise InputError(
            f"{quoted(name)} has both levels and cut-offs. Use one kind; for one number, "
            'give it as both "at_least" and "at_most".'
        )
    levels: list[str] = []
    for label in [*labels, *(() if listed is None else _labels(name, listed))]:
        if not levels or match_labels([label_key(label)], levels)[0] < 0:
            levels.append(label)
    if len(levels) == 1:
        levels.append(_opposite(name, levels[0]))
    kind: Literal["binary", "categorical"] = "binary" if len(levels) == 2 else "categorical"
    return Column(name=name, kind=kind, levels=tuple(levels), missing_codes=study.codes_for(name))


def _opposite(column: str, label: str) -> str:
    """The other of yes and no, in the same style."""
    key = label_key(label)
    for pair in (("0", "1"), ("negative", "positive"), ("False", "True"), ("no", "yes")):
        side = match_labels([key], pair)[0]
        if side >= 0 and (key in map(label_key, pair) or pair[0] == "no"):
            return pair[1 - side]
    raise InputError(
        f"Only the level {quoted(label)} of {quoted(column)} is named. List the others, as "
        f'levels={{{quoted(column)}: [...]}}; or, for a cut-off, write {{"below": 4}} or the like.'
    )


def _stage(name: str, rule: _Rule, columns: tuple[Column, ...], last: bool) -> CutoffStage:
    places = {column.name: at for at, column in enumerate(columns)}

    def condition(stated: _Stated) -> Condition:
        at = places[stated.column]
        codes = match_labels([label_key(label) for label in stated.labels], columns[at].levels)
        return Condition.model_validate(
            {"column": at, "comparison": stated.comparison, "value": stated.value, "levels": codes}
        )

    def resolved(clauses: list[list[_Stated]]) -> Clauses:
        return tuple(tuple(map(condition, clause)) for clause in clauses)

    otherwise = TEST if rule.otherwise is None else rule.otherwise
    if last and rule.otherwise is None and bool(rule.refer) != bool(rule.rule_out):
        otherwise = RULE_OUT if rule.refer else REFER
    stage = CutoffStage(
        refer=resolved(rule.refer), rule_out=resolved(rule.rule_out), otherwise=otherwise
    )
    if problem := _fault(stage, columns, last):
        raise InputError(f"Step {quoted(name)}: {problem}")
    return stage


def _fault(stage: CutoffStage, columns: tuple[Column, ...], last: bool) -> str:
    """What makes a step's conditions contradictory or incomplete, if anything."""
    cells = stage.cells(columns)
    for clause in (*stage.refer, *stage.rule_out):
        if not np.all([condition(cells) for condition in clause], axis=0).any():
            return "no value can meet one of its conditions. Check the order of the cut-offs."
    if len(stage.used) == 1 and np.all(stage.holds(cells), axis=0).any():
        return (
            f"some values of {quoted(columns[stage.used[0]].name)} are both ruled out and "
            "referred. Check the order of the cut-offs."
        )
    if last and TEST in stage.actions(columns):
        return (
            'it is the last step, but leaves some patients undecided. Add "otherwise": "refer" or '
            '"rule_out", or give a rule for a later step.'
        )
    return ""
