"""The calculator's page. All of its words are made here; its script only picks among them."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from pydantic import BaseModel

from bayesseq.cohort import Column
from bayesseq.cohort.columns import shown
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.ranges import in_words
from bayesseq.cohort.reading.labels import is_number
from bayesseq.cohort.reading.numbers import BEYOND
from bayesseq.cohort.spec import Spec
from bayesseq.evaluation.paths import safe_action
from bayesseq.rules.deciding import MOST_TRIED, possible_values
from bayesseq.rules.protocol_definition import Definition
from bayesseq.rules.treatment_definition import TreatmentDefinition
from bayesseq.rules.words import remarks
from bayesseq.rules.words.kinds import action_words
from bayesseq.rules.words.protocol import aim, instruction
from bayesseq.rules.words.regions import item_in_words
from bayesseq.rules.words.treatment import arm_names, finding, recommendation
from bayesseq.support.formats import exactly
from bayesseq.support.notes import about

__all__ = ["calculator_page"]


def calculator_page(definition: BaseModel) -> str:
    """The HTML of a protocol or a treatment rule. Every value in it is escaped."""
    assert isinstance(definition, Definition | TreatmentDefinition)
    rule = _protocol(definition) if isinstance(definition, Definition) else _treatment(definition)
    script = "".join(map(_asset, ("stages.js", "deciding.js", "form.js")))
    verdict = definition.convergence
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        _asset("page.html")
    )
    return template.render(
        rule=rule | {"beyond": BEYOND},
        script=Markup(script),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        failure=verdict and not verdict.converged and str(verdict),
        synthetic=bool(about("synthetic", definition.notes)),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _protocol(definition: Definition) -> dict[str, Any]:
    study, asked = definition.study, definition.asked
    steps = [
        {
            "name": step.name,
            "columns": [at for at in study.step_columns[number] if at in asked],
            "stage": definition.stages[number].model_dump(mode="json"),
            "says": [
                words[:1].upper() + words[1:]
                for _, words in sorted(action_words(definition, number).items())
            ],
            "instruction": instruction(definition, number),
            "items": [
                (item_in_words(item), exactly(item.points)) for item in definition.items(number)
            ],
            "unobtainable": [
                remarks.unobtainable(definition, number, agreed=a) for a in (False, True)
            ],
        }
        for number, step in enumerate(study.steps[: definition.steps_used])
    ]
    fields = [
        _field(study, definition.intake, column)
        | {"possible": possible_values(definition, at).tolist()}
        for at, column in enumerate(definition.columns)
    ]
    return {
        "title": study.title or f"Testing for {study.name_of(study.outcome)}",
        "about": aim(definition),
        "steps": steps,
        "fields": fields,
        "safe": safe_action(study.target),
        "lottery": definition.uses_lottery,
        "mostTried": MOST_TRIED,
    }


def _treatment(rule: TreatmentDefinition) -> dict[str, Any]:
    step = {
        "name": "The patient",
        "columns": sorted(rule.boundary.used),
        "stage": {"kind": "boundary"} | rule.boundary.model_dump(mode="json"),
        "says": [f"Give {arm}" for arm in arm_names(rule)],
        "instruction": recommendation(rule),
        "items": [],
        "unobtainable": None,
    }
    return {
        "title": rule.trial.title or "Choosing a treatment",
        "about": finding(rule),
        "steps": [step],
        "fields": [_field(rule.trial, rule.intake, column) for column in rule.columns],
        "safe": None,
        "lottery": False,
    }


def _field(spec: Spec, intake: Intake, column: Column) -> dict[str, Any]:
    seen, limits = shown(spec, column), intake.ranges.get(column.name, (None, None))
    bounded = limits != (None, None)
    return {
        "name": seen.name,
        "levels": seen.levels,
        "range": limits,
        "hint": in_words(limits) if bounded else "",
        # The script puts the value between the two parts.
        "objection": intake.objection(column.name, "\0", seen.name).rsplit("\0", 1)
        if bounded
        else None,
        "blanks": [float(code) for code in column.missing_codes if is_number(code)],
    }
