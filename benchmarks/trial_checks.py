"""Treatment rules in synthetic trials with known answers: confounding, row order, tails and trees.

Run as ``python -m benchmarks.trial_checks``. Fits are one chain of 200 draws; intervals are 90%.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm

import bayesseq as bs
from benchmarks import runner

NAMES = [f"x{number}" for number in range(1, 7)]
SHARES = np.array([0.1, 0.3, 0.5])


def patients(rng, count):
    x = pd.DataFrame(rng.normal(size=(count, len(NAMES))), columns=NAMES)
    return x.assign(arm=rng.integers(2, size=count), noise=rng.normal(size=count))


def fitted(table, seed, **keys):
    trial = bs.Trial(outcome="y", arm="arm", covariates=NAMES, **keys)
    return bs.fit(trial, table, draws=200, chains=1, seed=seed)


def against(name, draws, truth):
    lower, upper = np.quantile(draws, [0.05, 0.95])
    return {f"{name}: bias": np.mean(draws) - truth, f"{name}: covered": lower <= truth <= upper}


def confounded(rng, seed):
    """No effect. Where x1 > 0 and x2 > 0, 75% are treated, not 25%, and outcomes are lower."""
    x = patients(rng, 2000)
    corner = (x.x1 > 0) & (x.x2 > 0)
    table = x.assign(arm=1 * (rng.random(len(x)) < 0.25 + 0.5 * corner), y=x.noise - 2 * corner)
    rule = fitted(table, seed, propensity="estimate").rule()
    observed = rule.evaluate(table).loc["all"]
    return against("average effect", rule.performance.average_effect.values, 0) | {
        "by evaluate: bias": observed.average_effect,
        "by evaluate: covered": observed.average_effect_lower < 0 < observed.average_effect_upper,
        "tailored": rule.verdict != "alike",
    }


def row_order(rng, seed):
    """10,000 patients, in whom a modifier alternates down the table, and the same ones shuffled."""
    x, new = patients(rng, 10_000).assign(x1=np.arange(10_000) % 2), patients(rng, 5000)
    table = x.assign(y=x.x3 + x.arm * (x.x1 - 0.5 + 0.3 * x.x2) + x.noise)
    new["x1"] = 1 * (new.x1 > 0)
    runs = [(table, seed), (table.sample(frac=1, random_state=rng), seed), (table, seed + 1)]
    rules = [fitted(*run).rule() for run in runs]
    arms = [rule.decide(new).arm for rule in rules]
    gains = [rule.summary()["mean"]["gain_over_constant"] for rule in rules]
    row = {"modifier used": all("x1" in rule.uses for rule in rules)}
    for at, name in ((1, "shuffled"), (2, "another seed")):
        row[f"{name}: share of arms changed"] = np.mean(arms[at] != arms[0])
        row[f"{name}: change in gain"] = abs(gains[at] - gains[0])
    return row


def outliers(rng, seed):
    """Among 400 patients, one outcome is 12 standard deviations of the noise too high."""
    x = patients(rng, 400)
    table = x.assign(y=x.x3 + x.arm * 0.8 * x.x1 + x.noise)
    slipped = table.assign(y=table.y + 12 * (table.index == 0))
    clean, spoilt = (fitted(each, seed).rule() for each in (table, slipped))
    return {
        "confirmed without it": clean.verdict == "confirmed",
        "confirmed with it": spoilt.verdict == "confirmed",
        "share of arms changed": np.mean(clean.decide(x).arm != spoilt.decide(x).arm),
    }


def jackpot(rng, seed):
    """Treatment costs everyone 0.3 and gives a tenth 6: the mean gains, and the median loses."""
    x = patients(rng, 1000)
    table = x.assign(y=x.x3 + x.arm * (6 * (rng.random(len(x)) < 0.1) - 0.3) + x.noise)
    fit = fitted(table, seed)
    modelled = fit.effect().effect.mean("patient").values
    average = fit.rule().performance.average_effect.values
    return against("modelled effect", modelled, 0.3) | against("average effect", average, 0.3)


def tree(rng, seed):
    """1,500 patients, whose effect is 0.5 or -0.5 in the leaves of a random tree of depth 2."""
    x, cuts = patients(rng, 6500), rng.uniform(-0.5, 0.5, 3)
    first, second, third = (x[rng.choice(NAMES, 3, replace=False)] > cuts).to_numpy().T
    best = np.where(first, second, third ^ (rng.random() < 0.5))
    table = x.assign(y=x.x1 + 0.5 * x.x4**2 + x.arm * (best - 0.5) + x.noise)
    fit = fitted(table[:1500], seed)
    asked, default = fit.rule(form="tree"), fit.rule()
    return {
        "share given the best arm": np.mean(asked.decide(x[1500:]).arm == best[1500:]),
        "default is a tree": default.kernel == "tree",
        "price": np.mean(asked.evidence.price or 0.0),
    }


def front(rng, seed):
    """1,000 patients, whose effect is normal with a mean of 0.3 and a spread of 0.6."""
    x = patients(rng, 21_000)
    effect = 0.3 + 0.6 * (0.8 * x.x1 - 0.6 * x.x2)
    fit = fitted(x.assign(y=x.x3 + x.arm * effect + x.noise)[:1000], seed)
    found, z, row = fit.front(SHARES), norm.isf(SHARES), {}
    known = {"gain": 0.3 * SHARES + 0.6 * norm.pdf(z), "threshold": 0.3 + 0.6 * z}
    for name, truth in known.items():
        for at, share in enumerate(SHARES):
            row |= against(f"{name} at {share}", found[name].values[..., at], truth[at])
    rule = fit.rule(max_share=0.3)
    treat = rule.decide(x[1000:]).arm
    gain = np.mean(treat * effect[1000:])
    row |= {"rule at 0.3: share": treat.mean(), "rule at 0.3: regret": known["gain"][1] - gain}
    return row | against("rule's gain", rule.performance.gain_over_constant.values, gain)


def three_arms(rng, seed):
    """900 patients on three arms, of which each is best for some."""
    x = patients(rng, 5900).assign(arm=rng.integers(3, size=5900))
    means = np.column_stack([0 * x.x1, 0.7 * x.x1, np.where(x.x2 > 0, 0.6, -0.6)])
    table = x.assign(y=x.x3 + means[x.index, x.arm] + x.noise)
    rule = fitted(table[:900], seed, arms=[0, 1, 2]).rule()
    decided, means = rule.decide(x[900:]), means[900:]
    given, chances = means[np.arange(len(means)), decided.arm], decided.filter(like="prob_best")
    return {
        "regret": np.mean(means.max(axis=1) - given),
        "regret of the best single arm": means.max(axis=1).mean() - means.mean(axis=0).max(),
        "stated chance of the likeliest arm": chances.max(axis=1).mean(),
        "share in whom it is best": np.mean(chances.values.argmax(axis=1) == means.argmax(axis=1)),
    } | against("value", rule.performance.value.values, given.mean())


CHECKS = {
    confounded: 100,
    row_order: 5,
    outliers: 20,
    jackpot: 30,
    tree: 100,
    front: 40,
    three_arms: 60,
}
NAMED = {check.__name__: check for check in CHECKS}


def measure(task):
    with warnings.catch_warnings(action="ignore"):
        row = NAMED[task.setting](np.random.default_rng(task.seed), task.seed)
    return [{"measure": name, "value": float(value)} for name, value in row.items()]


def main():
    options = runner.parser(__doc__).parse_args()
    counts = {(check.__name__, "ours"): count for check, count in CHECKS.items()}
    results = runner.run("trial_checks", measure, runner.plan(counts, options), options)
    for name, own in results.groupby("setting"):
        rows = [
            {"measure": measure, "trials": len(values), "mean": runner.mean(values)}
            for measure, values in own.groupby("measure", sort=False)["value"]
        ]
        print(f"{NAMED[name].__doc__}\n\n{runner.table(rows)}")


if __name__ == "__main__":
    main()
