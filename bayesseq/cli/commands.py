"""The commands and their options. Each imports what it needs, so that ``--help`` is instant."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from bayesseq.cli.console import NOT_CONVERGED, say
from bayesseq.support.version import VERSION

__all__ = ["app"]

app = typer.Typer(
    help="Which tests to order for whom, or who should get which treatment, and how sure you "
    "can be. Start with: bayesseq demo --out demo",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # usage errors quote what the user typed
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
Budget = Annotated[
    float | None, Option(metavar="COST", help="The mean cost per patient, step 1 included.")
]
Link = Annotated[
    str | None, Option(metavar="NAME", help="gp (the default), logistic or, for a trial, linear.")
]
Draws = Annotated[int | None, Option(metavar="N", help="Draws per chain (default 1000).")]
Chains = Annotated[int | None, Option(metavar="N", help="Chains (default 4).")]
Seed = Annotated[int | None, Option(metavar="N", help="The same seed gives the same results.")]
CiProb = Annotated[float, Option(metavar="P", help="The probability of every interval.")]
Rule = Annotated[Path, Argument(metavar="RULE.json", help="A protocol.json or rule.json.")]
Patients = Annotated[
    Path, Argument(metavar="FILE", help="CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS.")
]
Groups = Annotated[
    list[str] | None,
    Option(
        "--by", metavar="COLUMN", help="Also validate in each group of this column; repeatable."
    ),
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of a text file, such as gbk.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The table's decimal mark: . or ,")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet to read.")]


def _show_version(asked: bool) -> None:
    if asked:
        say(f"bayesseq {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Out = Path("bayesseq-demo"),
    budget: Budget = None,
    link: Link = None,
    draws: Draws = None,
    chains: Chains = None,
    seed: Seed = None,
    ci_prob: CiProb = 0.9,
) -> None:
    """Analyse a synthetic prostate cohort of 311 patients."""
    from bayesseq.cli.analysis import run_demo

    options = {"budget": budget, "link": link, "draws": draws, "chains": chains, "seed": seed}
    _finish(run_demo(out, options, ci_prob))


@app.command()
def run(
    study: Annotated[Path, Argument(metavar="STUDY.toml", help="A study or a trial.")],
    data: Annotated[Path, Option(metavar="FILE", help="The table, with a row for each patient.")],
    out: Out,
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Other patients, in whom to validate the rule.")
    ] = None,
    by: Groups = None,
    budget: Budget = None,
    max_reach: Annotated[
        list[str] | None,
        Option(metavar="STEP=SHARE", help="Instead of a budget: the most who may have a step."),
    ] = None,
    sweet_spot: Annotated[
        bool, Option("--sweet-spot", help="Ignore the file's limit, and find the sweet spot.")
    ] = False,
    assurance: Annotated[
        float | None,
        Option(metavar="P", help="How sure to be of meeting the target (default 0.9)."),
    ] = None,
    fpr_within: Annotated[
        float | None,
        Option(metavar="RATE", help="Accuracy to give up for a cheaper protocol (default 0.01)."),
    ] = None,
    form: Annotated[
        Literal["full", "cutoffs", "scorecard", "tree"] | None,
        Option(help="Cut-offs, a scorecard and a trial's tree are for use on paper."),
    ] = None,
    lottery: Annotated[
        bool, Option("--lottery", help="Allow a random share of one level to be tested.")
    ] = False,
    order: Annotated[
        list[str] | None,
        Option(metavar="STEP", help="Give once for each step to use, in order; or 'best'."),
    ] = None,
    kernel: Annotated[
        Literal["linear", "gaussian"] | None,
        Option(help="The form of a trial's rule; by default the data choose."),
    ] = None,
    max_share: Annotated[
        float | None, Option(metavar="SHARE", help="The most of a trial's patients to treat.")
    ] = None,
    tailor: Annotated[bool, Option("--tailor", help="Skip a trial's test for tailoring.")] = False,
    link: Link = None,
    draws: Draws = None,
    chains: Chains = None,
    seed: Seed = None,
    ci_prob: CiProb = 0.9,
    encoding: Encoding = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> None:
    """Fit a study or a trial; write its results, rule, report and calculator.

    Options override the study file. With no budget or reach limit, the protocol is the sweet
    spot: the cheapest that is about as accurate as testing everyone.
    """
    from bayesseq.cli.analysis import run_file

    options = {
        "validation": validation,
        "by": by,
        "budget": budget,
        "max_reach": max_reach or None,
        "sweet_spot": sweet_spot or None,
        "assurance": assurance,
        "fpr_within": fpr_within,
        "form": form,
        "lottery": lottery or None,
        "order": order or None,
        "kernel": kernel,
        "max_share": max_share,
        "tailor": tailor or None,
        "link": link,
        "draws": draws,
        "chains": chains,
        "seed": seed,
    }
    table = _file(data, encoding, decimal, sheet)
    _finish(run_file(study, table, out, options, ci_prob))


@app.command()
def decide(
    rule: Rule,
    patients: Patients,
    id_column: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="The column to copy; by default the study's id."),
    ] = None,
    ci_prob: Annotated[
        float | None,
        Option(metavar="P", help="Of a treatment effect's interval (default 0.9)."),
    ] = None,
    unobtainable: Annotated[
        list[str] | None,
        Option(metavar="WORD", help="Marks a result that cannot be had, as 'unobtainable' does."),
    ] = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> None:
    """Say what to do next for each patient, as CSV.

    Tests that a patient has not had may be blank or absent. Each row starts with the patient's
    identifier or, without one, the file's line.
    """
    from bayesseq.cli.applying import print_decisions

    table, options = (
        _file(patients, encoding, decimal, sheet),
        {"unobtainable": unobtainable or None},
    )
    raise typer.Exit(print_decisions(rule, table, id_column, ci_prob=ci_prob, **options))


@app.command()
def calculator(
    rule: Rule,
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
) -> None:
    """Write a saved rule as one offline page, for use at the bedside."""
    from bayesseq.cli.applying import write_calculator

    _finish(write_calculator(rule, out))


@app.command()
def evaluate(
    rule: Rule,
    patients: Patients,
    by: Groups = None,
    against: Annotated[
        Path | None,
        Option(metavar="FILE", help="To compare with: a protocol, or a study file's practice."),
    ] = None,
    prevalence: Annotated[
        str | None,
        Option(metavar="P", help="To weight a case-control sample to; or 'observed', for none."),
    ] = None,
    propensity: Annotated[
        str | None,
        Option(metavar="P", help="The chance of treatment here: a number, a column or 'estimate'."),
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV, unrounded.")] = False,
    ci_prob: CiProb = 0.9,
    encoding: Encoding = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> None:
    """Validate a saved rule on patients with known outcomes."""
    from bayesseq.cli.applying import print_evaluation

    options = {"prevalence": prevalence, "propensity": propensity, "against": against}
    table = _file(patients, encoding, decimal, sheet)
    raise typer.Exit(print_evaluation(rule, table, by, ci_prob, csv, **options))


def _file(path: Path, encoding: str | None, decimal: str | None, sheet: str | None) -> Any:
    from bayesseq.cohort import File

    return File(path, encoding=encoding, decimal=decimal, sheet=sheet)


def _finish(converged: bool) -> None:
    if not converged:
        raise typer.Exit(NOT_CONVERGED)
