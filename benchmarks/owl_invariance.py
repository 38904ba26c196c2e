"""How many decisions change when a synthetic trial is written another way, or only reseeded.

Run as ``python -m benchmarks.owl_invariance``. The fits are two chains of 250 draws.
"""

import warnings

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial
from benchmarks import runner

COVARIATES = [f"x{number}" for number in range(1, 11)]
TRIAL = bs.Trial(outcome="outcome", arm="arm", treatment="new", covariates=COVARIATES)


def measure(task):
    table = synthetic_trial(task.setting, covariates=10, seed=task.seed)
    new = synthetic_trial(task.setting, 10_000, covariates=10, seed=0)

    def arms(trial=TRIAL, outcome=table.outcome, seed=1):
        with warnings.catch_warnings(action="ignore"):
            fit = bs.fit(trial, table.assign(outcome=outcome), draws=250, chains=2, seed=seed)
            return fit.rule().decide(new).arm

    changed = {
        "another seed": arms(seed=2),
        "outcome + 1,000": arms(outcome=table.outcome + 1000),
        "outcome / 1,000": arms(outcome=table.outcome / 1000),
        "arms swapped": arms(TRIAL.model_copy(update={"treatment": "usual"})),
    }
    original = arms()
    return {change: 100 * (other != original).mean() for change, other in changed.items()}


def main():
    options = runner.parser(__doc__).parse_args()
    counts = {(scenario, "ours"): 5 for scenario in ("corner", "diagonal", "circle", "same effect")}
    results = runner.run("owl_invariance", measure, runner.plan(counts, options), options)
    changes = results.columns.drop(["setting", "method", "cohort", "seconds"])
    rows = [
        {"scenario": scenario} | {change: runner.mean(group[change], 2) for change in changes}
        for scenario, group in results.groupby("setting")
    ]
    print(f"Decisions changed, in percent\n\n{runner.table(rows)}")


if __name__ == "__main__":
    main()
