"""Coverage, assurance and regret on synthetic cohorts whose optimal rules are known.

    python -m benchmarks.simulation --workers 2 --figures
    python -m benchmarks.simulation --only 'logistic-*' --method gp --cohorts 20 --redo

The methods are our two links, and "baselines": the paper's estimators on the same cohorts.
Each cohort is fitted once, and its rules are scored on the population with the true risks.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayesseq as bs
from bayesseq.baselines.smoothers import ESTIMATORS
from bayesseq.cohort import Cohort, encode
from bayesseq.evaluation.paths import REFER, TEST, follow
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.pathway import Steps
from benchmarks import runner
from benchmarks.runner import Row, Task, mean, percent, table
from benchmarks.scenarios import COSTS, MIN_TPR, ORDINARY, SCENARIOS, Scenario

WRONG_LINK = (("skewed", "logistic"), ("unimodal-300", "logistic"))
COHORTS = (
    {(name, "logistic"): 200 for name in ORDINARY if name.startswith("logistic")}
    | {(name, "gp"): 100 for name in SCENARIOS if name != "skewed"}
    | {("useless-first", "gp"): 200, ("20-cases", "gp"): 400}
    | dict.fromkeys(WRONG_LINK, 100)
    | {(name, "baselines"): 100 for name in (*ORDINARY, "subgroup")}
)
PROTOCOLS = {"assured": {"assurance": 0.9}, "median": {"assurance": 0.5, "fpr_within": 0}}
# The paper's simulations compare linear and local linear fits; degree 0 appears in its section 7.3.
RIVALS = {"better of linear and local1": ("linear", "local1"), "best of all three": ESTIMATORS}
FIGURES = Path(__file__).resolve().parent / "img"


def measure(task: Task, draws: int = 400, chains: int = 1) -> list[Row]:
    """One row for each `part` of the analysis at each `limit`."""
    scenario = SCENARIOS[task.setting]
    cohort = scenario.cohort(task.seed)
    if task.method == "baselines":
        return [*_plug_ins(scenario, cohort), *_comparators(task.setting, cohort)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = quick_fit(scenario.study(), cohort, task.method, task.seed, draws, chains)
        return [
            *front_rows(scenario, fit),
            *_protocols(scenario, fit),
            *_differences(scenario, fit),
        ]


def quick_fit(
    study: "bs.Study", cohort: pd.DataFrame | Cohort, link: str, seed: int, draws: int, chains: int
) -> "bs.Fit":
    """A short fit, kept whatever its convergence checks say."""
    return bs.fit(study, cohort, link=link, draws=draws, chains=chains, seed=seed, retry=False)


def against(name: str, draws: xr.DataArray, truth: float) -> Row:
    """The posterior mean's error, and whether the central 90% interval covers the truth."""
    lower, upper = np.quantile(draws, [0.05, 0.95])
    return {
        f"{name}_error": float(draws.mean()) - truth,
        f"{name}_covered": bool(lower <= truth <= upper),
        f"{name}_width": upper - lower,
    }


def front_rows(scenario: Scenario, fit: "bs.Fit") -> Iterator[Row]:
    """The front against the population's optimum, at each of the scenario's limits."""
    front = fit.front(max_reach=[{"second": limit} for limit in scenario.reaches])
    names = ["fpr", *(["marker_rule_out", "marker_refer"] if scenario.has_cut_offs else [])]
    for point, limit in enumerate(scenario.reaches):
        row = {"part": "front", "limit": limit, "rhat": fit.convergence.rhat}
        for name in names:
            truth = getattr(scenario.optimum(limit), name)
            row |= against(name, front[name].isel(point=point), truth)
        yield row


def _protocols(scenario: Scenario, fit: "bs.Fit") -> Iterator[Row]:
    variants, patients = PROTOCOLS, scenario.population
    if fit.cohort.columns[0].levels:
        variants = PROTOCOLS | {"lottery": {"assurance": 0.9, "lottery": True}}
        patients = patients.assign(lottery=np.random.default_rng(0).random(len(patients)))
    for limit in scenario.reaches:
        for part, options in variants.items():
            protocol = fit.protocol(max_reach={"second": limit}, **options)
            score = scenario.score_decisions(protocol.decide(patients), limit)
            yield {
                "part": part,
                "limit": limit,
                **score._asdict(),
                **against("tpr", protocol.performance["tpr"], score.tpr),
                **against("fpr", protocol.performance["fpr"], score.fpr),
            }


def _differences(scenario: Scenario, fit: "bs.Fit") -> Iterator[Row]:
    """`compare`'s differences, at the middle limit, against its rules' in the population."""
    limit = scenario.reaches[(len(scenario.reaches) - 1) // 2]
    comparison = fit.compare(max_reach={"second": limit})
    values = encode(scenario.population, fit.cohort.columns)

    def true_rates(steps: Steps) -> tuple[str, np.ndarray]:
        request = Request(max_reach={"second": limit}) if len(steps) > 1 else Request(fpr_within=0)
        pool, choice, _ = fit.search.on_target(steps, request)
        stages, own = pool.stages(choice), values[:, pool.pathway.positions]
        paths = follow(lambda step, rows: stages[step].act(own[rows])[0], len(steps), len(own))
        classes = scenario.risk, 1 - scenario.risk
        return pool.pathway.name, np.array(
            [np.average(paths.action == REFER, weights=w) for w in classes]
        )

    _, reference = true_rates(((0, 1),))
    for name, rates in map(true_rates, (((0,),), ((1,),), ((0,), (1,)))):
        row = {"part": "compare", "limit": limit, "strategy": name}
        for rate, truth in zip(("tpr", "fpr"), rates - reference, strict=True):
            row |= against(rate, comparison[f"{rate}_difference"].sel(strategy=name), truth)
        yield row


def _plug_ins(scenario: Scenario, cohort: pd.DataFrame) -> Iterator[Row]:
    for estimator in ESTIMATORS:
        smoothed = bs.baselines.plug_in(scenario.study(), cohort, estimator=estimator).smoothed
        rules = [smoothed.rule(max_reach={"second": limit}) for limit in scenario.reaches]
        values = encode(scenario.population, smoothed.cohort.columns)
        first = smoothed.actions(rules, 0, values)[0]
        tested, final = first == TEST, first.copy()
        needed = tested.any(axis=0)
        second = smoothed.actions(rules, 1, values[needed])[0]
        final[:, needed] = np.where(tested[:, needed], second, first[:, needed])
        for at, limit in enumerate(scenario.reaches):
            score = scenario.score(tested[at], final[at] == REFER, limit)
            gcv = dict(zip(("gcv_mu1", "gcv_mu2", "gcv_v1"), rules[at].gcv()["gcv"], strict=True))
            yield {"part": estimator, "limit": limit, **score._asdict(), **gcv}


def _comparators(setting: str, cohort: pd.DataFrame) -> Iterator[Row]:
    scenario = SCENARIOS[setting]
    study = scenario.study()
    rules = [
        ("sprt", limit, bs.baselines.sprt(study, cohort, max_reach={"second": limit}))
        for limit in scenario.reaches
    ]
    if setting in ORDINARY:
        estimator = "logistic" if setting.startswith("logistic") else "local0"
        for limit, steps in ((0.0, ["first"]), (1.0, None)):
            rule = bs.baselines.neyman_pearson(study, cohort, steps=steps, estimator=estimator)
            rules.append(("neyman_pearson", limit, rule))
    for part, limit, rule in rules:
        score = scenario.score_decisions(rule.decide(scenario.population), limit)
        yield {"part": part, "limit": limit, **score._asdict()}


def by_cohort(rows: pd.DataFrame, column: str) -> pd.Series:
    """Means over the limits. Cohorts are independent, and a cohort's limits are not."""
    return rows[column].astype(float).groupby(rows["cohort"]).mean()


def share(rows: pd.DataFrame, column: str) -> str:
    """A share over all the limits, and its range among them."""
    if column not in rows or rows[column].isna().all():
        return "–"
    each = 100 * rows[column].astype(float).groupby(rows["limit"]).mean()
    spread = f" ({each.min():.0f}–{each.max():.0f})" if len(each) > 1 else ""
    return percent(by_cohort(rows, column)) + spread


def _ours(results: pd.DataFrame) -> Iterator[tuple[Row, dict[str, pd.DataFrame]]]:
    """For each setting and link: the row's heading, and the results of each part."""
    for setting in SCENARIOS:
        for link in ("logistic", "gp"):
            rows = results[(results["setting"] == setting) & (results["method"] == link)]
            if len(rows):
                heading = {"Setting": setting, "Link": link, "Cohorts": rows["cohort"].nunique()}
                yield heading, dict(list(rows.groupby("part")))


def coverage_table(results: pd.DataFrame) -> str:
    return table(
        {
            **heading,
            "Covers optimal FPR": share(parts["front"], "fpr_covered"),
            "FPR bias": mean(by_cohort(parts["front"], "fpr_error")),
            "FPR width": f"{parts['front']['fpr_width'].mean():.3f}",
            "Covers lower cut-off": share(parts["front"], "marker_rule_out_covered"),
            "Covers upper cut-off": share(parts["front"], "marker_refer_covered"),
            "Median R-hat": f"{parts['front']['rhat'].median():.2f}",
            "CPU s a cohort": f"{parts['front']['seconds'].median():.1f}",
        }
        for heading, parts in _ours(results)
    )


def assurance_table(results: pd.DataFrame) -> str:
    lines = []
    for heading, parts in _ours(results):
        scenario, median = SCENARIOS[heading["Setting"]], parts["median"]
        optimal = np.mean([scenario.optimum(limit).fpr for limit in scenario.reaches])
        for part, suffix in (("assured", ""), ("lottery", ", lottery")):
            if part not in parts:
                continue
            rows = parts[part].eval(f"met = tpr >= {MIN_TPR}").eval("used = reach / limit")
            paid = by_cohort(rows, "fpr") - by_cohort(median, "fpr")
            line = {
                "Setting": heading["Setting"] + suffix,
                "TPR ≥ 0.9": share(rows, "met"),
                "TPR": mean(by_cohort(rows, "tpr")),
                "FPR": mean(by_cohort(rows, "fpr")),
                "FPR paid": "–" if suffix else mean(paid),
                "Optimal FPR": f"{optimal:.3f}",
                "Limit used": percent(by_cohort(rows, "used")),
                "Covers its TPR": percent(by_cohort(rows, "tpr_covered")),
                "Covers its FPR": percent(by_cohort(rows, "fpr_covered")),
                "Dearest, over the budget": f"{_over_budget(rows).max():+.0%}",
            }
            lines.append(heading | line)
    return table(lines)


def _over_budget(rows: pd.DataFrame) -> pd.Series:
    """The true cost, relative to that of testing as many as the limit allows."""
    first, second = COSTS
    return (first + second * rows["reach"]) / (first + second * rows["limit"]) - 1


def comparison_table(results: pd.DataFrame) -> str:
    return table(
        {
            **heading,
            "Covers the TPR's difference": percent(by_cohort(parts["compare"], "tpr_covered")),
            "Covers the FPR's": percent(by_cohort(parts["compare"], "fpr_covered")),
            "Width of the FPR's": f"{parts['compare']['fpr_width'].mean():.3f}",
        }
        for heading, parts in _ours(results)
    )


def regret_table(results: pd.DataFrame) -> str:
    names = {("gp", "median"): "GP link", ("logistic", "median"): "Logistic link"}
    names |= {("baselines", name): name for name in ESTIMATORS} | {("baselines", "sprt"): "SPRT"}
    lines = []
    # Where the optimum needs a lottery, a rule that leaves its limit unspent can have no regret.
    for setting in (name for name in SCENARIOS if not name.endswith("levels")):
        groups = dict(list(results[results["setting"] == setting].groupby(["method", "part"])))
        regrets = {
            name: by_cohort(groups[key], "regret") for key, name in names.items() if key in groups
        }
        if not regrets:
            continue
        line = {"Setting": setting}
        line |= {name: mean(regrets.get(name, []), 4) for name in names.values()}
        if {"GP link", *ESTIMATORS} <= set(regrets):
            for label, rivals in RIVALS.items():
                best = min(rivals, key=lambda name: regrets[name].mean())
                line[f"GP / {label}"] = _ratio(regrets["GP link"], regrets[best])
        lines.append(line)
    return table(lines)


def _ratio(ours: pd.Series, theirs: pd.Series) -> str:
    """The ratio of two means over the cohorts that both have, with its delta-method error."""
    ours, theirs = ours.align(theirs, join="inner")
    ratio = ours.mean() / theirs.mean()
    return mean(ratio + (ours - ratio * theirs) / theirs.mean(), 2)


def constraint_table(results: pd.DataFrame) -> str:
    rows = results[results["part"].isin([*ESTIMATORS, "sprt"])]
    rows = rows.assign(met=rows["tpr"] >= MIN_TPR, used=rows["reach"] / rows["limit"])
    return table(
        {
            "Setting": setting,
            "Estimator": part,
            "Cohorts": group["cohort"].nunique(),
            "TPR ≥ 0.9": percent(by_cohort(group, "met")),
            "TPR": mean(by_cohort(group, "tpr")),
            "FPR": mean(by_cohort(group, "fpr")),
            "Limit used": percent(by_cohort(group, "used")),
        }
        for (setting, part), group in rows.groupby(["setting", "part"])
    )


def sampling_parser(description: str | None) -> argparse.ArgumentParser:
    """The runner's options, and the length of `quick_fit`'s chains."""
    parser = runner.parser(description)
    parser.add_argument("--draws", type=int, default=400, help="a chain (default 400)")
    parser.add_argument("--chains", type=int, default=1, help="(default 1)")
    return parser


def main() -> None:
    parser = sampling_parser(__doc__)
    parser.add_argument(
        "--figures",
        type=Path,
        nargs="?",
        const=FIGURES,
        metavar="DIR",
        help="draw the figures, by default into benchmarks/img",
    )
    options = parser.parse_args()
    one_task = partial(measure, draws=options.draws, chains=options.chains)
    results = runner.run("simulation", one_task, runner.plan(COHORTS, options), options)

    print("± is the Monte Carlo standard error; brackets give the range among the limits.\n")
    print("## The front's 90% intervals\n", coverage_table(results), sep="\n")
    print("## The default protocol, at assurance 0.9\n", assurance_table(results), sep="\n")
    print('"FPR paid" is against assurance 0.5 with fpr_within=0.\n')
    print("## The differences that compare gives\n", comparison_table(results), sep="\n")
    print("## Regret, ours at assurance 0.5 with fpr_within=0\n", regret_table(results), sep="\n")
    print(
        "## How the paper's estimators keep their constraints\n",
        constraint_table(results),
        sep="\n",
    )
    if options.figures:
        from benchmarks.simulation_figures import draw_fronts, draw_gcv

        draw_fronts(results, options.figures / "simulation-fronts.png")
        draw_gcv(results, options.figures / "simulation-gcv.png")


if __name__ == "__main__":
    main()
