"""Trees, limits on the share treated, the front and the test for tailoring, from known effects."""

import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import bayesseq as bs
from bayesseq.cohort import Column
from bayesseq.evaluation.doubly_robust import on_arms
from bayesseq.links.trial.structure import Structure
from bayesseq.rules.stages.tree import arms_by, splits
from bayesseq.rules.words.treatment import finding, recommendation
from bayesseq.treatment.cross_fitting import cross_fit
from bayesseq.treatment.trees import TreeLearner

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

TRIAL = bs.Trial(outcome="y", arm="arm", treatment="new", covariates=["age", "dose", "site"])


def patients(effect, count=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.uniform(30, 90, count),
            "dose": rng.lognormal(size=count),
            "site": rng.choice(["a", "b", "c", "d"], count),
            "arm": rng.choice(["new", "usual"], count),
        }
    )
    table["effect"] = effect(table)
    return table.assign(y=table.effect * (table.arm == "new") + rng.normal(size=count))


def known(table, trial=TRIAL, link="linear"):
    noise = np.random.default_rng(0).normal(scale=0.1, size=(2, 100, 1))
    return bs.from_draws(trial, table, table.effect.to_numpy() + noise, link=link, seed=1)


def branching(t):
    return np.where(np.where(t.age > 60, t.site.isin(["a", "c"]), t.dose > 1), 1.5, -1.5)


def sloping(t):
    return 1 + (t.age - 60) / 15 + np.log(t.dose) / 2


@pytest.fixture(scope="module")
def tree():
    return known(patients(branching), link="gp").rule()


@pytest.fixture(scope="module")
def fit():
    return known(patients(sloping))


def test_a_true_tree_is_preferred_and_recovered(tree):
    new = patients(branching, 3000, seed=1)
    assert (tree.kernel, tree.verdict, splits(tree.boundary.root)) == ("tree", "confirmed", 3)
    assert np.mean((tree.decide(new).arm == "new") == (new.effect > 0)) > 0.98
    assert tree.performance.price.mean() < 0.01
    with pytest.raises(bs.InputError, match="not linear"):
        _ = tree.coefficients


def test_a_trees_words_give_its_decisions(tree):
    new = patients(branching, 3000, seed=1).round(1)
    text = re.fullmatch("Give new if (.*); otherwise give usual.", recommendation(tree))[1]
    text = re.sub(r"site is (\w(?: or \w\b)*)", lambda m: f"site in {m[1].split(' or ')}", text)
    text = (
        re.sub(r"is (\S+) or less", r"<= \1", text).replace("is above", ">").replace(", or", " or")
    )
    assert new.eval(text).equals(tree.decide(new).arm == "new")


def test_a_saved_tree_is_the_same_and_a_damaged_one_is_refused(tree, tmp_path):
    tree.save(path := tmp_path / "rule.json")
    assert bs.load(path) == tree
    text, table = path.read_text(), patients(branching)
    numbers = set(map(float, re.findall(r"\d+\.\d+", text)))
    assert numbers.isdisjoint([*table.age, *table.dose])
    document = json.loads(text)
    document["content"]["boundary"]["root"]["yes"] = 2
    with pytest.raises(ValueError, match="different numbers of arms"):
        type(tree).model_validate(document["content"])


@pytest.mark.parametrize("arms", [2, 3])
def test_the_tree_is_the_best_of_all(arms):
    rng = np.random.default_rng(arms)
    values, benefit = 1.0 * rng.integers(3, size=(120, 3)), rng.normal(size=(arms, 120))

    def best(members, depth):
        leaf = benefit[:, members].sum(axis=1).max()
        sides = (values[:, at] > cut for at, cut in product(range(3), (0, 1)) if depth)
        return max(
            [
                leaf,
                *(best(members & s, depth - 1) + best(members & ~s, depth - 1) - 1 for s in sides),
            ]
        )

    learner = TreeLearner.on([Column(name=name, kind="numeric") for name in "abc"], values)
    root = learner.learn(benefit, np.ones(3), price=1.0)
    gathered = on_arms(benefit, arms_by(root, values)).sum() - splits(root)
    assert gathered == pytest.approx(best(np.ones(120, bool), 3))


def test_a_tree_for_a_slope_states_its_price(fit):
    table, tree, score = patients(sloping), fit.rule(form="tree"), fit.rule(form="full")
    gains = [np.mean((rule.decide(table).arm == "new") * table.effect) for rule in (score, tree)]
    assert tree.performance.price.mean() == pytest.approx(max(gains[0] - gains[1], 0), abs=0.002)
    assert "Loss against the best rule" in str(tree) and "price" not in score.performance


@pytest.mark.parametrize("keys", [{}, {"larger_is_better": False, "min_benefit": 0.2}])
def test_each_draws_front_is_its_linear_programmes_optimum(keys):
    sign, table = -1 if keys else 1, patients(lambda t: sloping(t).round(1) - 0.7, 200)
    fit = known(table, TRIAL.model_copy(update=keys))
    front, effect = fit.front([0.123, 0.3, 1]), fit.effect().effect.values[1, 7]
    weights = fit.draws.weights(np.array([107]))[0]
    benefit = sign * effect - fit.trial.min_benefit
    for share in front.max_share.values:
        best = linprog(-weights * benefit, [weights], [share], bounds=(0, 1))
        own = front.sel(chain=1, draw=7, max_share=share)
        assert own.gain == pytest.approx(-best.fun)
        assert own.threshold == pytest.approx(-best.ineqlin.marginals[0], abs=1e-9)
        assert own.share_treated == pytest.approx(weights @ best.x)
        assert own.value == pytest.approx(
            weights @ (table.y + (best.x - (table.arm == "new")) * effect)
        )


@pytest.mark.parametrize(
    "options", [{"kernel": "linear"}, {"kernel": "gaussian"}, {"form": "tree"}]
)
def test_a_limited_rule_keeps_to_its_share_and_is_near_the_front(fit, options):
    table, rule = patients(sloping), fit.rule(max_share=0.3, **options)
    treat = rule.decide(table).arm == "new"
    assert 0.28 < treat.mean() <= 0.3
    best = table.effect.nlargest(180).sum() / 600
    assert np.mean(treat * table.effect) > 0.96 * best
    assert rule.constant_arm == "usual" and "At most 30%" in finding(rule)
    assert rule.performance.gain_over_constant.mean() == pytest.approx(best, abs=0.12)


def test_a_limit_that_does_not_bind_changes_no_arm(fit):
    table = patients(sloping)
    assert fit.rule(max_share=0.95).decide(table).arm.equals(fit.rule().decide(table).arm)
    assert fit.rule(max_share=0).verdict == "alike"


def test_where_all_gain_alike_a_limit_calls_for_lots():
    rule = known(patients(lambda t: 1 + 0 * t.age, 200)).rule(max_share=0.3)
    assert rule.verdict == "alike" and "new is best, so draw lots" in finding(rule)


def test_the_test_alone_decides_and_the_words_name_it():
    table = patients(lambda t: 0 * t.age).assign(effect=lambda t: (t.age - 60) / 100)
    fit = known(table)
    default, asked = fit.rule(), fit.rule(tailor=True)
    assert default.verdict == "alike" and default.evidence.p_value > 0.05
    assert f"was not passed (p = {default.evidence.p_value:.3f}" in finding(default)
    assert asked.uses == ("age",) and "tailored on request" in finding(asked)
    gained = default.evidence.draws | {"tailoring_gain": (1.0,) * 200}
    lucky = default.model_copy(
        update={"evidence": default.evidence.model_copy(update={"draws": gained})}
    )
    assert "Yet a tailored rule gained" in finding(lucky)


def test_no_held_out_prediction_has_seen_the_patients_outcome():
    fit = known(patients(branching, 300), link="gp")
    data, regression = fit.cohort, fit.regression

    def refits(cohort):
        structure = Structure.of(cohort, cohort.values, regression.propensity, smooth=True)
        return cross_fit(structure, fit.draws.resampling)[0]

    first = refits(data)
    held = first.folds == 0
    # Shuffling keeps the outcome's mean and spread, which are only its units.
    table = patients(branching, 300)
    table.loc[held, "y"] = table.y[held].to_numpy()[::-1]
    second = refits(bs.cohort.load_trial(TRIAL, table))
    np.testing.assert_allclose(second.predicted[:, held], first.predicted[:, held], atol=1e-6)
    assert np.abs(second.predicted - first.predicted)[:, ~held].max() > 0.1


def test_a_modifier_that_alternates_down_a_long_table_is_seen():
    table = patients(lambda t: 2.0 * (t.index % 2) - 1, 10_000).assign(dose=lambda t: t.index % 2)
    rule = known(table).rule()
    assert (rule.verdict, rule.uses) == ("confirmed", ("dose",))
    np.testing.assert_allclose(rule.decide(table).effect, table.effect, atol=0.05)


def test_confounding_through_thresholds_is_removed():
    table, rng = patients(lambda t: 0 * t.age, 3000), np.random.default_rng(5)
    corner = (table.age > 60) & (table.dose > 1)
    chance = 0.25 + 0.5 * corner
    table = table.assign(
        arm=np.where(rng.random(3000) < chance, "new", "usual"), y=table.y - 2 * corner
    )
    fit = known(table, TRIAL.model_copy(update={"propensity": "estimate"}))
    assert np.abs(fit.regression.propensity[:, 1] - chance).mean() < 0.03
    rule = fit.rule()
    assert abs(rule.performance.average_effect.mean()) < 0.1
    balance = fit.observed(rule)["balance"].loc["age"]
    gap = np.ptp(table.groupby("arm").age.mean()) / table.age.std(ddof=0)
    assert balance.before == pytest.approx(gap) and balance.after < 0.1 < gap
    html = bs.report(fit, rule=rule).html
    assert html.index("nothing outside the modelled columns") < html.index('id="balance-plot"')


def test_a_coded_arm_is_shown_with_its_column():
    table = patients(lambda t: 0 * t.age, 400)
    table = table.assign(arm=1 * (table.arm == "new"), y=table.y > table.y.median())
    fit = known(table, TRIAL.model_copy(update={"propensity": "estimate", "treatment": "1"}))
    rule = fit.rule()
    assert bs.report(fit, rule=rule).tables["risk_ratios"].index.tolist() == ["arm = 1"]
    legend = bs.plots.subgroups(fit.observed(rule)["subgroups"], rule).get_legend()
    assert legend.get_texts()[0].get_text() == "arm = 1"


def test_observed_tables_agree_with_plain_arithmetic():
    table = patients(lambda t: np.where(t.site == "a", 0.3, 0.0), 3000)
    table["y"] = np.random.default_rng(1).random(3000) < 0.2 + table.effect * (table.arm == "new")
    fit = known(table)
    tables = fit.observed(fit.rule())
    rates = table.groupby(["site", "arm"]).y.mean().unstack()
    by_site = tables["subgroups"].loc["new"].xs("site")
    np.testing.assert_allclose(by_site.effect, rates.new - rates.usual, atol=0.01)
    events, sizes = (table.groupby("arm").y.agg(how) for how in ("sum", "size"))
    ratio, error = (
        events.new / sizes.new / (events / sizes).usual,
        np.sqrt(sum(1 / events - 1 / sizes)),
    )
    katz = ratio * np.exp(np.array([0, -1.645, 1.645]) * error)
    np.testing.assert_allclose(tables["risk_ratios"].loc["new"], katz, rtol=0.03)
    fifths = tables["calibration"].loc["new"]
    assert fifths.patients.sum() == 3000 and fifths.effect_lower[5] > fifths.effect_upper[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "scorecard"}, "form must be one of"),
        ({"form": "tree", "kernel": "linear"}, "A tree has no kernel"),
        ({"max_share": 30}, "write 0.3"),
        ({"max_share": [0.3]}, "share of the patients"),
        ({"tailor": "no"}, "True or False"),
    ],
)
def test_unusable_options_are_refused(fit, options, message):
    with pytest.raises(bs.InputError, match=message):
        fit.rule(**options)


@pytest.mark.parametrize("shares", [[], [0.2, np.nan], "0.3", [True]])
def test_unusable_shares_are_refused(fit, shares):
    with pytest.raises(bs.InputError, match="max_share"):
        fit.front(shares)
