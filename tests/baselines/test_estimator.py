from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import bayesseq as bs
from bayesseq.baselines import plug_in
from benchmarks.scenarios import LOGISTIC, RARE, UNIMODAL

STUDY = bs.synthetic.prostate_study()
COHORT = bs.synthetic.prostate()
QUARTER = {"second": 0.25}


def changed(study, **keys):
    return bs.Study(**{**study.model_dump(), **keys})


def cohort_of(scenario, size, seed=0):
    return replace(scenario, size=size).cohort(seed)


def test_decisions_follow_algorithm_1_written_out_with_scikit_learn():
    rule = plug_in(STUDY, COHORT, max_reach={"MPS2": 0.8, "MRI": 0.25})
    (a1, a2, a3), y = rule.multipliers, COHORT["cancer"]

    def project(values, steps):
        x = COHORT[list(STUDY.columns[:steps])]
        return LinearRegression().fit(x, values).predict(x)

    eta = [
        (a3 / y.mean() + 1 / (1 - y.mean())) * project(y, t) - 1 / (1 - y.mean()) for t in (1, 2, 3)
    ]
    v2 = project(np.maximum(eta[2], 0) - a2, 2)
    v1 = project(np.maximum(np.maximum(eta[1], 0), v2) - a1, 1)
    last = np.select([v1 < np.maximum(eta[0], 0), v2 < np.maximum(eta[1], 0)], [0, 1], 2)
    decided = rule.decide(COHORT)
    assert decided["step"].cat.codes.tolist() == last.tolist()
    assert (decided["action"] == "refer").tolist() == (np.choose(last, eta) > 0).tolist()
    dual = 0.9 * a3 - 0.8 * a1 - 0.25 * a2 - np.maximum(np.maximum(eta[0], 0), v1).mean()
    assert rule.apparent_optimum == pytest.approx(dual)


@pytest.mark.parametrize("estimator", ["local0", "local1"])
def test_local_estimators_find_the_unimodal_rule_that_the_linear_one_misses(estimator):
    cohort = cohort_of(UNIMODAL, 600)
    rules = [
        plug_in(UNIMODAL.study(), cohort, max_reach=QUARTER, estimator=name)
        for name in (estimator, "linear")
    ]
    local, linear = (UNIMODAL.score_decisions(r.decide(UNIMODAL.population), 0.25) for r in rules)
    assert local.regret < 0.05 < 0.3 < linear.regret
    assert local.reach == pytest.approx(0.25, abs=0.07)
    assert (rules[0].gcv()["gcv"]["mu"] < 0.8 * rules[1].gcv()["gcv"]["mu"]).all()


def test_another_limit_reuses_the_smoothers_and_gives_the_same_rule():
    first = plug_in(STUDY, COHORT, budget=1000, estimator="local1")
    again, fresh = first.at(budget=2000), plug_in(STUDY, COHORT, budget=2000, estimator="local1")
    assert again.smoothed is first.smoothed
    pd.testing.assert_frame_equal(again.decide(COHORT), fresh.decide(COHORT))


def test_a_budget_is_a_limit_on_reach_when_there_are_two_steps():
    study, cohort = LOGISTIC.study(), LOGISTIC.cohort(0)
    by_budget = plug_in(study, cohort, budget=50 + 760 / 4).decide(cohort)
    pd.testing.assert_frame_equal(
        by_budget, plug_in(study, cohort, max_reach=QUARTER).decide(cohort)
    )


def test_no_spare_budget_tests_nobody_however_unusual():
    far = pd.DataFrame({"pcpt": np.linspace(-5, 5, 1001)})
    assert set(plug_in(STUDY, COHORT, budget=50).decide(far)["action"]) == {"rule_out", "refer"}


def test_referrals_count_in_the_budget():
    study, cohort = LOGISTIC.study(referral_cost=1000), cohort_of(LOGISTIC, 1500)
    decided = plug_in(study, cohort, budget=1000, estimator="local0").decide(cohort)
    spent = decided["cost_so_far"].mean() + 1000 * (decided["action"] == "refer").mean()
    assert spent == pytest.approx(1000, rel=0.03)


def test_a_rule_in_study_mirrors_the_rule_out_study():
    flipped = COHORT.assign(cancer=1 - COHORT["cancer"])
    rule_out = plug_in(STUDY, COHORT, budget=1500).decide(COHORT)
    rule_in = plug_in(changed(STUDY, min_tpr=None, max_fpr=0.1), flipped, budget=1500).decide(
        COHORT
    )
    assert ((rule_out["action"] == "refer") == (rule_in["action"] == "rule_out")).mean() > 0.99
    assert (rule_out["step"] == rule_in["step"]).mean() > 0.98


def test_prevalence_is_the_same_as_repeating_the_controls():
    cohort = RARE.cohort(0)
    repeated = pd.concat([cohort, cohort[cohort["y"] == 0]])
    weighted = plug_in(RARE.study(prevalence=repeated["y"].mean()), cohort, max_reach=QUARTER)
    plain = plug_in(RARE.study(), repeated, max_reach=QUARTER)
    np.testing.assert_allclose(weighted.multipliers, plain.multipliers, rtol=1e-6)


@pytest.mark.parametrize("estimator", ["linear", "local0"])
def test_the_split_variant_meets_the_constraints_on_the_patients_set_aside(estimator):
    cohort = cohort_of(LOGISTIC, 1000)
    rule = plug_in(LOGISTIC.study(), cohort, max_reach=QUARTER, estimator=estimator, split=0.5)
    aside = cohort.iloc[rule.smoothed.validation.rows]
    assert not set(aside.index) & set(rule.cohort.rows)
    decided = rule.decide(aside)
    assert 0.9 <= (decided["action"] == "refer")[aside["y"] == 1].mean() < 0.91
    assert (decided["step"] == "second").mean() == pytest.approx(0.25, abs=0.01)


def test_without_a_split_the_constraints_can_be_met_in_sample():
    rule = plug_in(STUDY, COHORT, max_reach={"MPS2": 0.95, "MRI": 0.285}, split=0)
    for version in (rule, rule.refit(rule.cohort)):
        decided = version.decide(COHORT)
        assert (decided["action"] == "refer")[COHORT["cancer"] == 1].sum() == 142
        assert (decided["step"] == "MRI").mean() == pytest.approx(0.285, abs=0.01)


def test_patients_without_later_tests_are_told_the_next_one():
    rule = plug_in(STUDY, COHORT, budget=2000, estimator="local0")
    early, full = rule.decide(COHORT[["pcpt"]]), rule.decide(COHORT)
    assert (early["next_test"] == "MPS2").equals(full["step"] != "PCPT")


def test_five_steps_with_categories(shared):
    study = bs.Study.from_toml(Path(__file__).parents[2] / "models" / "heart-cleveland.toml")
    with pytest.warns(UserWarning, match="Left out"):
        rule = plug_in(study, shared / "data" / "heart.csv", budget=100, split=0.5)
    aside = rule.smoothed.validation
    decided = rule.decide(shared / "data" / "heart.csv").iloc[aside.rows]
    assert 0.9 <= (decided["action"] == "refer")[aside.outcome.values == 1].mean() < 0.92
    assert decided["cost_so_far"].mean() == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 10}, "below the cost"),
        ({"budget": 900, "max_reach": {"MRI": 0.1}}, "not both"),
        ({"max_reach": {"MRX": 0.1}}, "MRI"),
        ({"split": 1}, "share"),
        ({"split": 0.001}, "none of the 154 controls"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bs.InputError, match=message):
        plug_in(STUDY, COHORT, **options)


def test_imputation_is_refused_with_its_remedy():
    gappy = COHORT.assign(mri=COHORT["mri"].mask(COHORT.index < 3))
    with pytest.raises(bs.InputError, match=r'mri 3.*missing="drop"'):
        plug_in(changed(STUDY, missing="impute"), gappy)
