"""Studies and trials as they are really run, on synthetic patients whose truth is known.

    python -m benchmarks.designs --workers 2

A study has 1,000 patients, of whom a quarter may have step 2. The logistic link is "right" for
normal markers and "wrong" for log-normal ones, on which the default "GP" link is tried too.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import bayesseq as bs
from benchmarks import runner
from benchmarks.runner import Row, Task, mean, percent, table
from benchmarks.scenarios import MIN_TPR, SCENARIOS, Scenario
from benchmarks.simulation import against, quick_fit, sampling_parser

SIZE, CLUSTERS, LIMIT = 1000, 30, 0.25
LINKS = {
    "right": ("logistic-1000", "logistic"),
    "wrong": ("skewed", "logistic"),
    "GP": ("skewed", "gp"),
}

type Made = tuple[pd.DataFrame, dict[str, Any]]


def complete(scenario: Scenario, rng: np.random.Generator, size: int = SIZE) -> Made:
    patients, risk = scenario.patients(rng.standard_normal((size, scenario.normals)))
    return patients.assign(y=1.0 * (rng.random(size) < risk)), {}


def verified(
    chance: Callable[[pd.Series, pd.Series], Any], scenario: Scenario, rng: np.random.Generator
) -> Made:
    """The outcome is known with a `chance` that depends on the markers' ranks, from -1 to 1."""
    patients, _ = complete(scenario, rng)
    first, second = (2 * patients[name].rank(pct=True) - 1 for name in ("x1", "x2"))
    known = rng.random(SIZE) < chance(first, second)
    return patients.assign(y=patients["y"].where(known)), {"missing": "impute"}


def routine(scenario: Scenario, rng: np.random.Generator) -> Made:
    """The first marker decides who has the second, and only some of those are verified."""
    patients, _ = complete(scenario, rng)
    first, second = (2 * patients[name].rank(pct=True) - 1 for name in ("x1", "x2"))
    tested = rng.random(SIZE) < expit(1 + 1.5 * first)
    known = tested & (rng.random(SIZE) < expit(1 + 1.5 * second))
    patients = patients.assign(x2=patients["x2"].where(tested), y=patients["y"].where(known))
    return patients, {"missing": "impute"}


def censored(competing: float, scenario: Scenario, rng: np.random.Generator) -> Made:
    """About 40% are censored before the horizon of 1, the reassuring sooner."""
    patients, _ = complete(scenario, rng)
    rank, case = patients["x1"].rank(pct=True), patients["y"] == 1
    other = ~case & (rng.random(SIZE) < competing)
    event = np.where(case | other, rng.random(SIZE) ** (0.5 + rank), np.inf)
    lost = rng.exponential(1.4 * np.exp(rank - 0.5))
    status = np.select([lost < event, case, other], [0, 1, 2])
    keys = {"time": "time", "horizon": 1, "positive": 1} | ({"competing": 2} if competing else {})
    return patients.assign(y=status, time=np.minimum(event, lost)), keys


def clustered(scenario: Scenario, rng: np.random.Generator) -> Made:
    """Sites explain 15% of the markers' variance, and of the outcome's latent noise."""
    site, shape = rng.integers(CLUSTERS, size=SIZE), scenario.normals + 1
    shared, own = rng.standard_normal((CLUSTERS, shape)), rng.standard_normal((SIZE, shape))
    normals = 0.15**0.5 * shared[site] + 0.85**0.5 * own
    patients, risk = scenario.patients(normals[:, 1:])
    return patients.assign(y=1 * (ndtr(normals[:, 0]) < risk), site=site), {"cluster": "site"}


def weighted(scenario: Scenario, rng: np.random.Generator) -> Made:
    """Cases are three times as likely to be sampled, and a high first marker twice."""
    patients, _ = complete(scenario, rng, 10 * SIZE)
    odds = (1 + 2 * patients["y"]) * (1 + (patients["x1"].rank(pct=True) > 0.5))
    sampled = rng.random(len(odds)) < SIZE * odds / odds.sum()
    return patients.assign(w=1 / odds)[sampled], {"weight": "w"}


STUDIES = {
    "complete": complete,
    "verified smoothly": partial(verified, lambda a, b: expit(0.4 + 1.5 * a + 0.8 * b)),
    "verified by a cut-off": partial(verified, lambda a, _: np.where(a > -0.2, 0.9, 0.2)),
    "routine care": routine,
    "censored": partial(censored, 0.0),
    "censored, competing": partial(censored, 0.3),
    "30 clusters": clustered,
    "weighted": weighted,
}


def placebo(rng: np.random.Generator) -> Made:
    """Whole sites are randomised to no effect; a site shifts the outcome and two covariates."""
    site, names = rng.integers(CLUSTERS, size=SIZE), ["x1", "x2", "x3", "x4"]
    x = rng.standard_normal((SIZE, 4)) + rng.standard_normal((CLUSTERS, 4))[site] * [1, 0.5, 0, 0]
    y = x[:, 0] / 2 + x[:, 2] / 2 + rng.standard_normal(CLUSTERS)[site] / 2 + rng.normal(size=SIZE)
    arm = rng.permutation(CLUSTERS)[site] % 2
    return pd.DataFrame(x, columns=names).assign(y=y, arm=arm, site=site), {"cluster": "site"}


def dropout(rng: np.random.Generator) -> Made:
    """No effect; the treated with a good outlook drop out most."""
    x, arm = rng.standard_normal((SIZE, 4)), rng.integers(2, size=SIZE)
    y = x[:, 0] + np.abs(x[:, 1]) / 2 + rng.standard_normal(SIZE)
    y[rng.random(SIZE) < expit(-1.2 + arm * (0.5 + x[:, 0]))] = np.nan
    patients = pd.DataFrame(x, columns=["x1", "x2", "x3", "x4"])
    return patients.assign(y=y, arm=arm), {"missing": "impute"}


TRIALS = {"placebo, 30 clusters": placebo, "dropout": dropout}
COHORTS = {(link, design): 100 for link in LINKS for design in STUDIES}
del COHORTS["wrong", "routine care"], COHORTS["GP", "routine care"]  # imputation is slow
COHORTS |= {("wrong", design): 300 for design in ("30 clusters", "weighted")}
COHORTS |= {("trial", design): 100 for design in TRIALS}


def measure(task: Task, draws: int = 400, chains: int = 1) -> Row:
    rng = np.random.default_rng(task.seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if task.setting == "trial":
            patients, keys = TRIALS[task.method](rng)
            trial = bs.Trial(outcome="y", arm="arm", covariates=["x1", "x2", "x3", "x4"], **keys)
            rule = bs.fit(
                trial, patients, draws=draws, chains=chains, seed=task.seed, retry=False
            ).rule()
            effect = against("effect", rule.performance["average_effect"], 0.0)
            return {"verdict": rule.verdict, **effect}
        name, link = LINKS[task.setting]
        scenario = SCENARIOS[name]
        patients, keys = STUDIES[task.method](scenario, rng)
        fit = quick_fit(scenario.study(**keys), patients, link, task.seed, draws, chains)
        front, protocol = (f(max_reach={"second": LIMIT}) for f in (fit.front, fit.protocol))
        score = scenario.score_decisions(protocol.decide(scenario.population), LIMIT)
    return {
        **score._asdict(),
        **against("front", front["fpr"], scenario.optimum(LIMIT).fpr),
        **against("tpr", protocol.performance["tpr"], score.tpr),
        **against("fpr", protocol.performance["fpr"], score.fpr),
    }


def study_lines(results: pd.DataFrame) -> Iterator[Row]:
    groups = dict(list(results.set_index("cohort").groupby(["setting", "method"])))
    for link, design in (key for key in COHORTS if key in groups and key[0] in LINKS):
        rows, whole = groups[link, design], groups.get((link, "complete"))
        yield {
            "Link": link,
            "Design": design,
            "TPR ≥ 0.9": percent(rows["tpr"] >= MIN_TPR),
            "FPR": mean(rows["fpr"]),
            "FPR paid": "–" if whole is None or rows is whole else mean(rows["fpr"] - whole["fpr"]),
            "Covers its TPR": percent(rows["tpr_covered"]),
            "Covers its FPR": percent(rows["fpr_covered"]),
            "Front covers": percent(rows["front_covered"]),
            "Front's bias": mean(rows["front_error"]),
        }


def trial_lines(results: pd.DataFrame) -> Iterator[Row]:
    for design, rows in results[results["setting"] == "trial"].groupby("method"):
        yield {
            "Trial": design,
            '"Confirmed"': percent(rows["verdict"] == "confirmed"),
            "Tailored at all": percent(rows["verdict"] != "alike"),
            "Average effect (truly 0)": mean(rows["effect_error"]),
            "Covers it": percent(rows["effect_covered"]),
        }


def main() -> None:
    options = sampling_parser(__doc__).parse_args()
    one_task = partial(measure, draws=options.draws, chains=options.chains)
    results = runner.run("designs", one_task, runner.plan(COHORTS, options), options)
    print(table(study_lines(results)), table(trial_lines(results)), sep="\n")


if __name__ == "__main__":
    main()
