import pandas as pd
import pytest

import bayesseq as bs
from benchmarks import simulation
from benchmarks.runner import Task
from benchmarks.scenarios import SCENARIOS


def test_rules_scored_together_match_their_own_decisions():
    task, scenario = Task("unimodal-300", "baselines", 0), SCENARIOS["unimodal-300"]
    rows = pd.DataFrame(simulation.measure(task)).set_index(["part", "limit"])
    cohort, limit = scenario.cohort(task.seed), {"second": 0.25}
    rule = bs.baselines.plug_in(scenario.study(), cohort, max_reach=limit, estimator="local1")
    score = scenario.score_decisions(rule.decide(scenario.population), 0.25)
    assert rows.loc[("local1", 0.25), list(score._fields)].tolist() == pytest.approx(score)


def test_regret_is_compared_with_the_best_plug_in_over_cohorts():
    regrets = {"median": 1, "linear": 10, "local0": 2, "local1": 4}
    results = pd.DataFrame(
        {
            "setting": "unimodal-300",
            "method": "gp" if part == "median" else "baselines",
            "part": part,
            "cohort": cohort,
            "limit": limit,
            "regret": regret * (1 + cohort),
        }
        for part, regret in regrets.items()
        for cohort in (0, 1)
        for limit in (0.1, 0.5)
    )
    cells = simulation.regret_table(results).splitlines()[-1].strip("| ").split(" | ")
    assert cells[1] == "1.5000 ± 0.5000"
    assert cells[-2:] == ["0.25 ± 0.00", "0.50 ± 0.00"]
