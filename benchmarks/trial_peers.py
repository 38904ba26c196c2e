"""Treatment rules beside a lasso R-learner and a causal forest, on a wide family of designs.

Run as ``python -m benchmarks.trial_peers``. The forest needs econml. The defaults were developed on
``--half develop``; the other half has other columns, coefficients and cut-offs. Our fits are one
chain of 200 draws.
"""

import warnings
from importlib.util import find_spec

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold, cross_val_predict

import bayesseq as bs
from benchmarks import runner
from benchmarks.trial_designs import KINDS, draw

PEERS = ["lasso R-learner", "causal forest"]


def residuals(x, target, seed):
    """Less its held-out prediction by a lasso or a random forest, whichever does better."""
    forest = RandomForestRegressor(100, min_samples_leaf=5, max_features=0.33, oob_score=True)
    predictions = [
        cross_val_predict(LassoCV(cv=3, alphas=30), x, target, cv=KFold(5)),
        forest.set_params(random_state=seed).fit(x, target).oob_prediction_,
    ]
    return target - min(predictions, key=lambda each: np.mean((target - each) ** 2))


def peers(trial, table, new, seed):
    """Each peer's effects for the new patients. Both use the same residuals."""
    names = list(trial.covariates)
    x, later = (
        ((t[names] - table[names].mean()) / table[names].std()).values for t in (table, new)
    )
    outcome, arm = residuals(x, 1.0 * table.outcome.values, seed), 1.0 * (table.arm == "new").values
    arm = residuals(x, arm, seed) if trial.propensity else arm - arm.mean()
    # The average effect is not penalised: it is projected out, and then put back.
    modified = arm[:, None] * x
    on_arm = arm @ np.column_stack([outcome, modified]) / (arm @ arm)
    lasso = LassoCV(cv=10, fit_intercept=False)
    slopes = lasso.fit(modified - np.outer(arm, on_arm[1:]), outcome - arm * on_arm[0]).coef_
    effects = {"lasso R-learner": on_arm[0] + (later - on_arm[1:]) @ slopes}
    if find_spec("econml"):
        from econml.grf import CausalForest

        forest = CausalForest(500, min_samples_leaf=5, n_jobs=1, random_state=seed)
        effects["causal forest"] = forest.fit(x, arm, outcome).predict(later)[:, 0]
    return effects


def regret(treat, new):
    return np.mean((treat != (new.true_effect > 0)) * new.true_effect.abs())


def judged(rule, new):
    """A rule's regret, and whether its 90% intervals hold the truth."""
    decisions, summary = rule.decide(new), rule.summary()
    treat, effect = decisions.arm == "new", new.true_effect
    truth = {
        "value": np.mean(new.true_usual + treat * effect),
        "gain_over_constant": np.mean((1 * treat - (rule.constant_arm == "new")) * effect),
    }
    return {
        "regret": regret(treat, new),
        "verdict": rule.verdict,
        "gain_bias": summary["mean"]["gain_over_constant"] - truth["gain_over_constant"],
        "form": rule.kernel,
        "covers_effect": effect.between(decisions.effect_lower, decisions.effect_upper).mean(),
        **{f"covers_{k}": summary.lower[k] <= v <= summary.upper[k] for k, v in truth.items()},
    }


def measure(task):
    _, kind, *alike = task.setting.split("/")
    trial, table, new = draw(kind, task.seed, alike=bool(alike))
    with warnings.catch_warnings(action="ignore"):
        if task.method == "peers":
            effects = peers(trial, table, new, task.seed)
            return [
                {"rule": name, "regret": regret(each > 0, new)} for name, each in effects.items()
            ]
        fit = bs.fit(trial, table, draws=200, chains=1, seed=task.seed)
        rules = {"default": fit.rule()} | ({} if alike else {"tailor=True": fit.rule(tailor=True)})
        return [{"rule": name, **judged(rule, new)} for name, rule in rules.items()]


def claims(group):
    """How often some trials' rules were tailored and confirmed, and their intervals right."""
    tailored = group.verdict != "alike"
    return {
        "trials": len(group),
        "tailored": runner.percent(tailored),
        "confirmed": runner.percent(group.verdict == "confirmed"),
        "value covered": runner.percent(group.covers_value),
        "gain covered, if tailored": runner.percent(group.covers_gain_over_constant[tailored]),
    }


def report(results):
    alike = results.setting.str.endswith("/alike")
    results = results.assign(kind=results.setting.str.split("/").str[1])
    varied, null = results[~alike], results[alike]
    varied = varied[varied.groupby(["kind", "cohort"]).method.transform("nunique") == 2]
    names = [name for name in ("tailor=True", "default", *PEERS) if name in set(varied.rule)]
    rows = []
    for kind, group in [*((k, varied[varied.kind == k]) for k in KINDS), ("all", varied)]:
        tailored = group[group.rule == "tailor=True"]
        rows.append(
            {"design": kind, "trials": len(tailored)}
            | {name: runner.mean(group.regret[group.rule == name]) for name in names}
            | {"effects covered": runner.percent(tailored.covers_effect)}
        )
    print(f"Regret, and coverage of each new patient's effect\n\n{runner.table(rows)}")
    groups = {name: varied[varied.rule == name] for name in names[:2]} | {"one effect": null}
    rows = [
        {"rule": name, **claims(group), "stated gain less the true": runner.mean(group.gain_bias)}
        for name, group in groups.items()
    ]
    print(f"Claims and 90% intervals\n\n{runner.table(rows)}")


def main():
    parser = runner.parser(__doc__)
    parser.add_argument("--half", choices=["develop", "report"], default="report")
    options = parser.parse_args()
    counts = {(f"{options.half}/{k}", method): 10 for k in KINDS for method in ("ours", "peers")}
    counts |= {(f"{options.half}/{kind}/alike", "ours"): 6 for kind in KINDS}
    name = f"trial_peers_{options.half}"
    report(runner.run(name, measure, runner.plan(counts, options), options))


if __name__ == "__main__":
    main()
