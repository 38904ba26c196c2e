import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logit

import bayesseq as bs
from bayesseq.baselines import coefficients, outlier_check, plug_in

STUDY = bs.synthetic.prostate_study(2)
COHORT = bs.synthetic.prostate()


@pytest.mark.parametrize("direction", [1, -1])
def test_the_table_alone_reproduces_the_rule(direction):
    cohort = COHORT.assign(mps2=direction * COHORT["mps2"])
    rule = plug_in(STUDY, cohort, max_reach={"MRI": 0.25})
    table = coefficients(rule, bootstrap=0)["estimate"].sort_index()
    cut, eta = table["cut_off", "MPS2"], table["eta", "MRI"]
    score = eta["(intercept)"] + eta["mps2"] * cohort["mps2"] + eta["mri=1"] * cohort["mri"]
    low, high = (direction * (cohort["mps2"] - cut[name]) for name in ("rule_out", "refer"))
    decided = rule.decide(cohort)
    assert (decided["step"] == "MRI").equals((low >= 0) & (high <= 0))
    assert (decided["action"] == "refer").equals((high > 0) | ((low >= 0) & (score > 0)))


def test_bootstrap_intervals_match_the_spread_over_new_cohorts():
    study = bs.synthetic.scenario_study()
    rules = [
        plug_in(study, bs.synthetic.scenario("logistic", 500, seed=seed), budget=300)
        for seed in range(60)
    ]
    spread = pd.concat([coefficients(rule, bootstrap=0) for rule in rules], axis=1).std(axis=1)
    table = coefficients(rules[0], ci_prob=0.68)
    assert ((table["upper"] - table["lower"]) / 2 / spread).between(0.6, 1.6).all()


def test_a_local_rule_has_no_coefficients():
    with pytest.raises(bs.InputError, match="linear"):
        coefficients(plug_in(STUDY, COHORT, estimator="local0"))


def test_outliers_are_flagged_and_left_out_of_the_refit():
    study, cohort = bs.synthetic.prostate_study(), COHORT.set_axis(COHORT.index + 1000)
    cohort.loc[1005, "pcpt"] = 90
    study = study.model_copy(update={"ranges": {"pcpt": (0, 100)}})
    check = outlier_check(
        plug_in(study, cohort, budget=2000), transform={"pcpt": "log", "mps2": "logit"}
    )
    markers = np.column_stack([np.log(cohort["pcpt"]), logit(cohort["mps2"]) / 2])
    expected = cdist(
        markers, [markers.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(np.cov(markers.T))
    )
    np.testing.assert_allclose(check.distance, expected[:, 0] ** 2)
    assert check.threshold == pytest.approx(9.2103, abs=1e-4)
    assert 1005 in check.flagged
    without = plug_in(study, cohort.drop(check.flagged), budget=2000)
    np.testing.assert_allclose(check.refit.multipliers, without.multipliers)
    assert check.agreement < 0.9
    assert f"{len(check.flagged)} of 311 patients flagged" in repr(check)


def test_a_split_rule_is_checked_on_both_parts():
    check = outlier_check(plug_in(STUDY, COHORT, budget=2000, split=0.5), level=0.9)
    kept = [*check.refit.cohort.labels, *check.refit.smoothed.validation.labels]
    assert len(check.flagged) > 0
    assert sorted([*kept, *check.flagged]) == list(COHORT.index)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["mri"]}, "not a numeric column"),
        ({"transform": {"mps2": "sqrt"}}, "no transform"),
        ({"transform": {"mps2": "log"}}, "above 0, unlike row 4"),
        ({"level": 99}, "below 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    cohort = COHORT.assign(mps2=COHORT["mps2"].mask(COHORT.index == 4, 0))
    with pytest.raises(bs.InputError, match=message):
        outlier_check(plug_in(STUDY, cohort), **options)


@pytest.mark.parametrize("check", [coefficients, outlier_check])
def test_another_kind_of_rule_is_refused(check):
    with pytest.raises(bs.InputError, match="from plug_in, not SPRT"):
        check(bs.baselines.sprt(STUDY, COHORT))
