"""Treatment rules on synthetic trials with 50 covariates: regret, false claims and coverage.

Run as ``python -m benchmarks.owl_regret``. Regret is the best rule's value less the learnt rule's,
on 10,000 new patients. Our fits are one chain of 200 draws.
"""

import warnings
from functools import cache

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LassoCV, LinearRegression

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import CONTRASTS, synthetic_trial
from benchmarks import runner
from benchmarks.trial_peers import claims

COVARIATES = [f"x{number}" for number in range(1, 51)]
TRIAL = bs.Trial(outcome="outcome", arm="arm", treatment="new", covariates=COVARIATES)
SIX, NULL = list(CONTRASTS)[:6], list(CONTRASTS)[6:]
METHODS = ["ours", "OWL linear", "OWL gaussian", "OLS", "l1-PLS", "best constant"]
# Further designs, on the first 10 covariates. Risks differ between patients in a binary trial, so
# only "no effect" is free of heterogeneity there.
VARIANTS = ["no effect/400/binary", "diagonal/400/binary"]
VARIANTS += [f"{s}/400/{v}" for v in ("confounded", "skewed") for s in ("same effect", "diagonal")]


def draw(scenario, patients, variant, seed):
    rng = np.random.default_rng(seed)
    table = synthetic_trial(scenario, patients, covariates=50, seed=rng)
    if variant == "confounded":
        chance = expit(table.x1 + 0.7 * table.x3 - 0.5)
        table["arm"] = np.where(rng.random(patients) < chance, "new", "usual")
    if variant == "binary":
        usual = expit(table.true_usual - 1.5)
        table["true_effect"] = expit(table.true_usual + table.true_effect - 1.5) - usual
        table["true_usual"] = usual
    mean = table.true_usual + table.true_effect * (table.arm == "new")
    if variant == "binary":
        table["outcome"] = rng.random(patients) < mean
    elif variant:
        noise = (rng.exponential(size=patients) - 1) * np.exp(table.x4 / 2)
        table["outcome"] = mean + (noise if variant == "skewed" else rng.normal(size=patients))
    return table


@cache
def population(scenario, variant):
    return draw(scenario, 10_000, variant, runner.seed_of("new patients"))


def regression_rule(estimator, table, new):
    """Regress on (1, X, A, XA), and treat where the fitted contrast is positive."""
    x, arm = table[COVARIATES].to_numpy(), np.where(table.arm == "new", 1, -1)[:, None]
    contrast = estimator.fit(np.hstack([x, arm, arm * x]), table.outcome).coef_[x.shape[1] :]
    return contrast[0] + new[COVARIATES].to_numpy() @ contrast[1:] > 0


def our_rule(trial, table, new, seed):
    rule = bs.fit(trial, table, draws=200, chains=1, seed=seed).rule()
    treat = (rule.decide(new).arm == "new").to_numpy()
    # The expected outcome averaged over both arms is known exactly, which spares its noise.
    middle = new.true_usual + new.true_effect / 2
    middle = middle.mean() if rule.coding.binary else 1.0
    truth = {
        "value": middle + np.mean((treat - 0.5) * new.true_effect),
        "gain_over_constant": np.mean((1 * treat - (rule.constant_arm == "new")) * new.true_effect),
    }
    summary = rule.summary()
    covered = {f"covers_{k}": summary.lower[k] <= v <= summary.upper[k] for k, v in truth.items()}
    bias = summary["mean"]["value"] - truth["value"]
    return treat, {"verdict": rule.verdict, "bias": bias, **covered}


def measure(task):
    scenario, patients, variant = [*task.setting.split("/"), ""][:3]
    table, new = draw(scenario, int(patients), variant, task.seed), population(scenario, variant)
    trial, extra = TRIAL, {}
    if variant:
        propensity = "estimate" if variant == "confounded" else None
        trial = TRIAL.model_copy(update={"covariates": COVARIATES[:10], "propensity": propensity})
    with warnings.catch_warnings(action="ignore"):
        match task.method.split():
            case ["ours"]:
                treat, extra = our_rule(trial, table, new, task.seed)
            case ["OWL", kernel]:
                treat = bs.baselines.owl(trial, table, kernel).decide(new).arm == "new"
            case ["OLS"]:
                treat = regression_rule(LinearRegression(), table, new)
            case ["l1-PLS"]:
                treat = regression_rule(LassoCV(cv=5), table, new)
            case _:
                treat = new.true_effect.mean() > 0
    wrong = treat != (new.true_effect > 0)
    return {"regret": np.mean(wrong * new.true_effect.abs()), "wrong": wrong.mean(), **extra}


def report(results):
    for patients in (400, 100):
        for title, column in (("Regret", "regret"), ("Misclassification", "wrong")):
            chosen = results[results.setting.isin([f"{s}/{patients}" for s in SIX])]
            cells = dict(list(chosen.groupby(["setting", "method"])[column]))
            rows = [
                {"scenario": s}
                | {m: runner.mean(cells.get((f"{s}/{patients}", m), [])) for m in METHODS}
                for s in SIX
            ]
            means = chosen.groupby(["method", "setting"])[column].mean().groupby("method").mean()
            rows.append({"scenario": "mean"} | means.map("{:.3f}".format).to_dict())
            print(f"{title}, {patients} patients\n\n{runner.table(rows)}")
    ours = results[results.method == "ours"]
    six = ours[ours.setting.isin([f"{s}/{n}" for s in SIX for n in (400, 100)])]
    rows = [
        {"setting": setting, **claims(group), "bias of value": runner.mean(group.bias)}
        for setting, group in [*ours.groupby("setting"), ("the six, both sizes", six)]
    ]
    print(f"Claims and 90% intervals\n\n{runner.table(rows)}")


def main():
    options = runner.parser(__doc__).parse_args()
    counts = {(f"{s}/{n}", m): n // 20 + 20 for s in SIX for n in (400, 100) for m in METHODS}
    counts |= {(f"{scenario}/400", "ours"): 25 for scenario in NULL}
    counts |= {(setting, "ours"): 20 for setting in VARIANTS}
    report(runner.run("owl_regret", measure, runner.plan(counts, options), options))


if __name__ == "__main__":
    main()
