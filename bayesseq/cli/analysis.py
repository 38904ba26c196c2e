"""From a study file and a table to a folder of results."""

import json
import shlex
import signal
import subprocess
import sys
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from bayesseq import api
from bayesseq.cli.console import announce, say, tell
from bayesseq.cli.folder import CALCULATOR, PROTOCOL, REPORT, RESULTS, RULE, publish, staged
from bayesseq.cli.validating import validation_table
from bayesseq.cohort import (
    File,
    Study,
    StudyFile,
    TableSource,
    load_cohort,
    load_trial,
    read_study_file,
    synthetic,
)
from bayesseq.cohort.spec import SAMPLING_KEYS
from bayesseq.cohort.study_file import Validation
from bayesseq.rules.practice import stated_practice
from bayesseq.support.errors import ConvergenceWarning, InputError
from bayesseq.support.files import replacing
from bayesseq.support.formats import WIDTH
from bayesseq.support.intervals import tails
from bayesseq.support.messages import quoted
from bayesseq.support.signals import stopping_on

__all__ = ["run_demo", "run_file"]

type Settings = Mapping[str, Any]

_LIMITS = ("budget", "max_reach", "sweet_spot")
_ADOPTION = ("budget", "max_reach", "assurance", "fpr_within", "form", "lottery", "order")
_DEMO_BUDGET, _DEMO_SEED = 2000, 1
_DEMO_NAMES = {
    "currency": "$",
    "names": {"pcpt": "PCPT risk", "mps2": "MPS2 score", "mri": "the MRI"},
    "level_names": {"mri": {"0": "negative", "1": "positive"}},
}
_TERMINATIONS = signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)


def run_file(path: Path, data: File, out: Path, options: Settings, ci_prob: float) -> bool:
    """Analyse a study file under the options that are not None; return whether it converged."""
    file = read_study_file(path)
    sources = path, Path(data.path), options.get("validation")
    inputs = [source.expanduser() for source in sources if source]
    return _analyse(file, data, inputs, out.expanduser(), options, ci_prob)


def run_demo(out: Path, options: Settings, ci_prob: float) -> bool:
    """Analyse the synthetic cohort, and leave it and its study file beside the results."""
    study, cohort, out = synthetic.prostate_study(), synthetic.prostate(), out.expanduser()
    study = study.model_copy(update=_DEMO_NAMES)
    file = StudyFile(spec=study, budget=_DEMO_BUDGET, seed=_DEMO_SEED)
    converged = _analyse(file, cohort, [], out, options, ci_prob)
    examples = {
        "synthetic-study.toml": _as_toml(study, _settings(file, options)),
        "synthetic-cohort.csv": cohort.to_csv(index=False, lineterminator="\n"),
    }
    for name, text in examples.items():
        if not (out / name).exists():  # the user may have edited it
            with replacing(out / name) as scratch:
                scratch.write_text(text, encoding="utf-8")
    if converged:
        paths = (str(out / name) for name in (PROTOCOL, "synthetic-cohort.csv"))
        join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        say(f"\nThe patients are synthetic. Try: bayesseq decide {join(paths)}")
    return converged


def _analyse(
    file: StudyFile,
    data: TableSource,
    inputs: Sequence[Path],
    out: Path,
    options: Settings,
    ci_prob: float,
) -> bool:
    options = dict(options)
    other, by = options.pop("validation", None), options.pop("by", None)
    settings, spec = _settings(file, options), file.spec
    tails(ci_prob)
    patients = load_cohort(spec, data) if isinstance(spec, Study) else load_trial(spec, data)
    rule_name = PROTOCOL if isinstance(spec, Study) else RULE
    names = (REPORT, CALCULATOR, rule_name, RESULTS)
    shown: dict[str, Any] = {"ci_prob": ci_prob}
    if other or by or file.validation:
        keys = (file.validation or Validation()).model_copy(update={"by": tuple(by)} if by else {})
        shown |= {
            "validation": validation_table(patients, data, other, keys),
            "by": keys.by or None,
        }
    if isinstance(spec, Study) and file.practice:
        shown["protocols"] = {file.practice.name: stated_practice(file)}
    # The summary gives the verdict on convergence, first and last.
    quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    with stopping_on(*_TERMINATIONS), staged(out, names, inputs) as scratch, quiet:
        announce("Compiling and sampling the model")
        from bayesseq.reporting.page import report  # bad input is refused before matplotlib loads

        with stopping_on(signal.SIGINT, *_TERMINATIONS):
            fit: Any = api.fit(spec, patients, **_some(settings, SAMPLING_KEYS))
            announce("Choosing the rule, and weighing the alternatives")
            if isinstance(spec, Study):
                rule = fit.protocol(**_some(settings, _ADOPTION))
                page = report(fit, scratch / REPORT, protocol=rule, **shown)
            else:
                rule = fit.rule(**_some(settings, spec.RUN_KEYS))
                page = report(fit, scratch / REPORT, rule=rule, **shown)
        rule.save(scratch / rule_name)
        rule.calculator(scratch / CALCULATOR)
        fit.save(scratch / RESULTS, **page.results)
        written = publish(scratch, names, converged=not page.failure)
    advice = "".join(f"\n{textwrap.fill(note, WIDTH)}" for note in page.notes)
    summary = "\n".join(line for line in repr(fit).splitlines() if line not in rule.notes)
    say(f"{summary}\n\n{rule.describe(ci_prob)}{advice}\n\nWrote:")
    say("\n".join(f"  {written / name}" for name in names))
    if page.failure:
        tell(f"\n{page.failure}" + f" The earlier results in {out} were kept." * (written != out))
    return not page.failure


def _settings(file: StudyFile, options: Settings) -> Settings:
    """The file's settings under the options, checked as the file's own are."""
    given = {name: value for name, value in options.items() if value is not None}
    is_study = isinstance(file.spec, Study)
    allowed = (*SAMPLING_KEYS, *((*_LIMITS, *_ADOPTION) if is_study else file.spec.RUN_KEYS))
    for name in given:
        if name not in allowed:
            raise InputError(
                f"{_flag(name)} does not apply to a {'study' if is_study else 'trial'}, which is "
                "what the study file defines. Leave it out."
            )
    settings = file.model_dump(exclude={"spec", "practice", "validation"}, exclude_none=True)
    if limits := [name for name in _LIMITS if name in given]:
        if len(limits) > 1:
            raise InputError(f"Give {' or '.join(map(_flag, limits))}, not both.")
        settings = {name: value for name, value in settings.items() if name not in _LIMITS}
    if "max_reach" in given:
        given["max_reach"] = _shares(given["max_reach"])
    settings |= given
    StudyFile(spec=file.spec, **_some(settings, list(StudyFile.model_fields)))
    return settings


def _shares(limits: Sequence[str]) -> dict[str, float]:
    shares = {}
    for limit in limits:
        step, _, share = limit.rpartition("=")
        with suppress(ValueError):
            if step and step not in shares:
                shares[step] = float(share)
                continue
        raise InputError(
            "--max-reach takes each step once, with its share, such as MRI=0.3; not "
            f"{quoted(limit)}."
        )
    return shares


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _some(settings: Settings, names: Sequence[str]) -> dict[str, Any]:
    return {name: settings[name] for name in names if name in settings}


def _as_toml(study: Study, settings: Settings) -> str:
    """A study file. Its values are written as in JSON, but for the colons in tables."""
    top = {**study.model_dump(exclude={"steps"}, exclude_defaults=True), **settings}
    tables = [top, *(step.model_dump(exclude_defaults=True) for step in study.steps)]
    written = partial(json.dumps, separators=(", ", " = "))
    blocks = ("".join(f"{k} = {written(v)}\n" for k, v in table.items()) for table in tables)
    return "\n[[steps]]\n".join(blocks)
