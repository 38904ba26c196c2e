from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

KEYS = {"outcome": "outcome", "arm": "arm", "covariates": ["x1", "x2", "x3", "x4"]}
TRIAL = bs.Trial(treatment="new", **KEYS)
TABLE = synthetic_trial("diagonal", 400, seed=1)
NEW = synthetic_trial("diagonal", 2000, seed=2)


def quick_fit(trial, table, **options):
    return bs.fit(trial, table, **{"draws": 150, "chains": 2, "seed": 1, **options})


def regret(rule, patients):
    wrong = (rule.decide(patients).arm == "new") != (patients.true_effect > 0)
    return np.mean(wrong * patients.true_effect.abs())


@pytest.fixture(scope="module")
def fit():
    return quick_fit(TRIAL, TABLE)


@pytest.fixture(scope="module")
def binary():
    """A harmful event, whose risk depends most on a column that the rule may not use."""
    rng = np.random.default_rng(3)
    table = synthetic_trial("diagonal", 1500, seed=rng)
    table["group"] = rng.choice(["a", "b", "c"], len(table))
    table["arm"] = np.where(rng.random(len(table)) < 0.7, "new", "usual")
    usual = expit(2 * table.x3)
    new = expit(2 * table.x3 - 1.5 * table.x1 + 2 * (table.group == "c") - 0.5)
    table["outcome"] = rng.random(len(table)) < np.where(table.arm == "new", new, usual)
    table["true_effect"] = usual - new
    keys = KEYS | {"covariates": ["x1", "group", "x2"], "adjust": ["x3"]}
    trial = bs.Trial(treatment="new", larger_is_better=False, **keys)
    return table, quick_fit(trial, table, link="linear")


def test_the_posterior_recovers_the_effects(fit):
    effect = fit.effect().effect
    lower, upper = effect.quantile([0.05, 0.95], ("chain", "draw")).values
    assert np.mean((lower < TABLE.true_effect) & (TABLE.true_effect < upper)) > 0.75
    # Least squares on the true form has 3 terms of effect, each of variance 4 / patients.
    assert 0.8 < np.mean(upper - lower) / (2 * 1.645 * np.sqrt(3 * 4 / len(TABLE))) < 2
    assert np.std(effect.mean(("chain", "draw")).values - TABLE.true_effect) < 0.5
    importance = fit.importance().importance.mean(("chain", "draw")).values
    assert importance[:2] == pytest.approx(2 / np.sqrt(3), abs=0.25)
    assert importance[2:].max() < 0.25


def test_a_straight_boundary_gets_a_linear_rule(fit):
    rule = fit.rule()
    assert (rule.kernel, rule.verdict, set(rule.uses)) == ("linear", "confirmed", {"x1", "x2"})
    assert regret(rule, NEW) < 0.02
    assert rule.summary().loc["gain_over_constant", "mean"] == pytest.approx(2 / 3, abs=0.2)
    assert regret(fit.rule(kernel="gaussian"), NEW) < 0.03


def test_a_round_boundary_gets_a_gaussian_rule():
    fit = quick_fit(TRIAL, synthetic_trial("circle", 400, seed=1))
    new = synthetic_trial("circle", 2000, seed=2)
    assert fit.rule().kernel == "gaussian"
    assert regret(fit.rule(), new) < 0.05
    curved, straight = (fit.owl_rules(kernel).value.mean() for kernel in ("gaussian", "linear"))
    assert curved == pytest.approx(1.52, abs=0.25)
    assert straight < curved - 0.3


def test_an_interaction_among_many_covariates_is_found():
    table = synthetic_trial("no effect", 600, covariates=30, seed=1)
    effect = 0.8 * table.x20 + 0.8 * table.x30 + 2.5 * table.x20 * table.x30
    table["outcome"] += effect * (table.arm == "new")
    keys = KEYS | {"covariates": list(table.columns[:30])}
    draws = effect.to_numpy() + np.random.default_rng(0).normal(scale=0.1, size=(2, 300, 1))
    rule = bs.from_draws(bs.Trial(treatment="new", **keys), table, draws, seed=1).rule()
    assert np.corrcoef(rule.decide(table).effect, effect)[0, 1] > 0.97
    assert (rule.verdict, set(rule.uses)) == ("confirmed", {"x20", "x30"})


def test_without_heterogeneity_everyone_is_treated_alike():
    table = synthetic_trial("no effect", 400, seed=1)
    table["outcome"] += 0.8 * (table.arm == "new")
    fit = quick_fit(TRIAL, table)
    rule = fit.rule()
    assert (rule.verdict, rule.uses) == ("alike", ())
    assert str(rule).count("Treat everyone alike: give new.") == 1
    assert (rule.decide(NEW).arm == "new").all()
    assert not rule.performance.gain_over_constant.any()
    rules = fit.owl_rules()
    alike = (rules.share_treated == 1).values
    assert alike.mean() > 0.8
    assert not rules.coefficient.values[alike].any()


def test_each_draws_rule_has_unit_norm_and_the_true_direction(fit):
    rules = fit.owl_rules()
    np.testing.assert_allclose((rules.coefficient**2).sum("covariate"), 1)
    mean = rules.coefficient.mean(("chain", "draw")).sel(covariate=KEYS["covariates"])
    np.testing.assert_allclose(mean, [0.707, -0.707, 0, 0], atol=0.12)
    assert rules.duality_gap.max() <= 1e-5
    x = TABLE[KEYS["covariates"]]
    scores = rules.coefficient.values @ ((x - x.mean()) / x.std(ddof=0)).to_numpy().T
    treat = scores + rules.intercept.values[..., None] > 0
    assert np.mean(treat == (fit.effect().effect.values > 0)) > 0.93


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ({}, lambda y: y + 1e6),
        ({}, lambda y: y * 1e-5),
        ({"larger_is_better": False}, lambda y: -y),
        ({"treatment": "usual"}, lambda y: y),
    ],
    ids=["shifted", "rescaled", "reversed", "arms swapped"],
)
def test_decisions_do_not_depend_on_how_the_trial_is_written(fit, keys, change):
    other = quick_fit(TRIAL.model_copy(update=keys), TABLE.assign(outcome=change(TABLE.outcome)))
    assert np.mean(other.rule().decide(NEW).arm == fit.rule().decide(NEW).arm) > 0.98


def test_min_benefit_moves_the_boundary():
    rule = quick_fit(TRIAL.model_copy(update={"min_benefit": 1.0}), TABLE).rule()
    assert regret(rule, NEW.assign(true_effect=NEW.true_effect - 1)) < 0.03
    assert rule.constant_arm == "usual"
    net_gain = np.maximum(NEW.true_effect - 1, 0).mean()
    assert rule.performance.gain_over_constant.mean() == pytest.approx(net_gain, abs=0.12)


def test_estimated_propensities_remove_confounding():
    rng = np.random.default_rng(4)
    table = synthetic_trial("no effect", 1500, seed=rng)
    table["arm"] = np.where(rng.random(1500) < expit(1.5 * table.x1), "new", "usual")
    assert table.groupby("arm").outcome.mean().diff().abs().max() > 0.6
    keys = KEYS | {"covariates": ["x2", "x3"], "adjust": ["x1"], "propensity": "estimate"}
    effects = np.random.default_rng(0).normal(scale=0.05, size=(2, 300, 1)) + np.zeros(1500)
    fit = bs.from_draws(bs.Trial(treatment="new", **keys), table, effects, seed=1)
    assert np.abs(fit.regression.propensity[:, 1] - expit(1.5 * table.x1)).mean() < 0.05
    assert abs(fit.rule().performance.average_effect.mean()) < 0.15
    assert "Propensities are estimated" in str(fit.rule())


def test_imputation_keeps_patients_and_carries_its_uncertainty(fit):
    gaps = np.random.default_rng(5).random(400) < 0.3
    trial = TRIAL.model_copy(update={"missing": "impute"})
    imputed = quick_fit(trial, TABLE.assign(x1=TABLE.x1.mask(gaps)), draws=60)
    spread = imputed.effect().effect.std(("chain", "draw")).values
    assert spread[gaps].mean() > 1.5 * spread[~gaps].mean()
    assert spread[gaps].mean() < 1.2 * 2 * TABLE.x1.std()  # what knowing nothing of x1 would leave
    assert regret(imputed.rule(), NEW) < 0.05


def test_a_harmful_binary_outcome_with_unequal_allocation(binary):
    table, fit = binary
    rule = fit.rule()
    assert rule.verdict == "confirmed" and set(rule.uses) == {"x1", "group"}
    assert "A gain above zero is a fall" in " ".join(str(rule).split())
    assert regret(rule, table) < 0.01
    decisions = rule.decide(table[["x1", "x2", "group"]])
    assert np.corrcoef(decisions.effect, -table.true_effect)[0, 1] > 0.9
    assert np.mean((decisions.prob_better > 0.5) == (decisions.arm == "new")) > 0.95
    gain = np.maximum(table.true_effect, 0).mean() - max(table.true_effect.mean(), 0)
    assert rule.performance.gain_over_constant.mean() == pytest.approx(gain, abs=0.04)
    assert list(fit.owl_rules().covariate.values[[0, -1]]) == ["x1", "x2"]


def test_a_saved_fit_gives_the_same_results(fit, binary, tmp_path):
    for original in (fit, binary[1]):
        rule = original.rule()
        original.save(tmp_path / "a.nc", rules=original.owl_rules(), performance=rule.performance)
        loaded = bs.load(tmp_path / "a.nc")
        assert loaded.rule() == rule
        assert set(loaded.saved) == {"rules", "rules_stats", "performance"}
        assert repr(loaded) == repr(original)
    summary = az.summary(az.from_netcdf(tmp_path / "a.nc"), group="rules")
    assert np.isfinite(summary[["mean", "r_hat"]].to_numpy(float)).all()


def test_a_poor_fit_says_so_everywhere(tmp_path):
    with pytest.warns(bs.ConvergenceWarning):
        fit = quick_fit(TRIAL, TABLE, draws=20)
    rule = fit.rule()
    assert str(rule).startswith("NOT CONVERGED") and "NOT CONVERGED" in repr(fit)
    for result in (fit.owl_rules(), fit.effect(), rule.performance, fit.to_datatree()):
        assert result.attrs["converged"] == 0
    rule.save(tmp_path / "rule.json")
    with pytest.warns(bs.ConvergenceWarning):
        bs.load(tmp_path / "rule.json").decide(NEW)


def test_results_do_not_depend_on_threads(fit, monkeypatch):
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("BAYESSEQ_THREADS", threads)
        results.append(quick_fit(TRIAL, TABLE).rule())
    assert results[0] == results[1] == fit.rule()


def test_the_likelihood_groups_serve_arviz(fit):
    tree = fit.to_datatree(log_likelihood=True, posterior_predictive=True)
    unit_normal = -0.5 * np.log(2 * np.pi * np.e)
    assert az.loo(tree).elpd / 400 == pytest.approx(unit_normal, abs=0.12)
    assert tree["posterior_predictive"].outcome.std() == pytest.approx(TABLE.outcome.std(), rel=0.1)


def test_a_built_model_with_another_prior_can_be_sampled(fit):
    priors = {"main_effect": partial(pm.Normal, mu=1.0, sigma=1e-3)}
    model = bs.build_model(TRIAL, TABLE, link="linear", priors=priors)
    own = quick_fit(TRIAL, TABLE, link="linear", model=model)
    assert own.effect().effect.mean() == pytest.approx(TABLE.outcome.std(ddof=0), rel=0.01)
    with pytest.raises(bs.InputError, match="other patients"):
        quick_fit(TRIAL, TABLE[::-1], model=model)


def test_all_pairs_keep_the_named_control():
    table = synthetic_trial("no effect", 600, seed=6)
    table["arm"] = np.tile(["a", "b", "c"], 200)
    table["outcome"] += table.arm.map({"a": 0.0, "b": 1.0, "c": 3.0})
    fits = bs.fit_pairs(bs.Trial(control="b", **KEYS), table, draws=50, chains=1, seed=1)
    effects = {pair: float(fit.effect().effect.mean()) for pair, fit in fits.items()}
    assert effects == pytest.approx({("a", "b"): -1, ("c", "b"): 2, ("c", "a"): 3}, abs=0.3)


@pytest.mark.parametrize(
    ("keys", "table", "message"),
    [
        ({}, TABLE[:15], "each arm needs at least 10"),
        ({}, TABLE.assign(x1=0.0, x2=0.0, x3=0.0, x4=0.0), "Every covariate is constant"),
        ({"propensity": 0.8}, TABLE, "does not fit the arms given"),
        (
            {"propensity": "p"},
            TABLE.assign(
                p=np.where(TABLE.x1 > 0, 0.1, 0.9), arm=np.where(TABLE.x1 > 0, "new", "b")
            ),
            "does not fit the arms given",
        ),
        (
            {"propensity": "estimate"},
            TABLE.assign(arm=np.where(TABLE.x1 > 0, "new", "usual")),
            "do not overlap",
        ),
        (
            {"propensity": "p"},
            TABLE.assign(
                p=np.where(TABLE.x1 > 0, 0.999, 0.5), arm=TABLE.arm.mask(TABLE.x1 > 0, "new")
            ),
            "do not overlap",
        ),
        ({}, TABLE.assign(x3=TABLE.x3 + 0.6 * (TABLE.arm == "new")), "'x3' differs between"),
        ({"min_benefit": 5}, TABLE.assign(outcome=TABLE.outcome > 1), "write 0.05"),
    ],
)
def test_unusable_trials_are_refused(keys, table, message):
    with pytest.raises(bs.InputError, match=message):
        bs.fit(TRIAL.model_copy(update=keys), table)


def test_a_rare_level_in_a_rare_arm_is_not_taken_for_confounding():
    table = TABLE.assign(arm=np.where(TABLE.index < 10, "new", "usual"), x4=TABLE.index == 0)
    draws = np.random.default_rng(0).normal(scale=0.01, size=(2, 50, 1)) + np.zeros(400)
    assert bs.from_draws(TRIAL, table, draws, link="linear").regression.propensity[0, 1] == 10 / 400


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (np.zeros((10, 400)), "must have the shape"),
        (np.full((2, 10, 400), np.nan), "finite"),
        (np.zeros((2, 10, 1)) - TABLE.true_effect.to_numpy(), "run against the outcomes"),
    ],
)
def test_unusable_draws_are_refused(draws, message):
    with pytest.raises(bs.InputError, match=message):
        bs.from_draws(TRIAL, TABLE, draws)


def test_labelled_draws_follow_their_labels(fit):
    effect = fit.effect().effect
    shuffled = effect.isel(patient=slice(None, None, -1)).transpose("patient", "draw", "chain")
    again = bs.from_draws(TRIAL, TABLE, shuffled, seed=1)
    np.testing.assert_array_equal(again.effect().effect, effect)
    pd.testing.assert_frame_equal(again.rule().summary(), fit.rule().summary(), atol=0.02)


def test_the_refits_do_not_vouch_for_worthless_draws():
    noise = np.random.default_rng(0).normal(scale=0.1, size=(2, 300, 1))
    rule = bs.from_draws(TRIAL, TABLE, noise + TABLE.x4.to_numpy(), seed=1).rule()
    assert rule.verdict != "confirmed"
    assert rule.performance.tailoring_gain.mean() < 0.2


def test_actg_175_supports_one_arm_for_all(shared):
    trial = bs.Trial.from_toml(Path(__file__).parents[2] / "models" / "actg175.toml")
    rule = quick_fit(trial, shared / "data" / "actg175.csv", link="linear").rule()
    assert (rule.verdict, rule.constant_arm) == ("alike", "1")
    assert rule.performance.average_effect.mean() == pytest.approx(35, abs=5)
