import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

import bayesseq as bs
from bayesseq.baselines import neyman_pearson, sprt

STUDY = bs.synthetic.prostate_study()
COHORT = bs.synthetic.prostate()


def rates(rule, cohort, outcome):
    referred = rule.decide(cohort)["action"] == "refer"
    return tuple(referred.groupby(cohort[outcome]).mean())


@pytest.mark.parametrize("steps", [["PCPT"], ["MRI"], ["PCPT", "MRI"], ["PCPT", "MPS2", "MRI"]])
def test_neyman_pearson_is_a_point_of_the_roc_curve(steps):
    x, y = COHORT[[name.lower() for name in steps]], COHORT["cancer"]
    risk = LogisticRegression(alpha=0, tol=1e-10, max_iter=999).fit(x, y).predict_proba(x)[:, 1]
    fpr, tpr, _ = roc_curve(y, risk, drop_intermediate=False)
    rule, first = neyman_pearson(STUDY, COHORT, steps=steps), np.argmax(tpr >= 0.9)
    assert rates(rule, COHORT, "cancer") == pytest.approx((fpr[first], tpr[first]))
    decided = rule.decide(x)
    np.testing.assert_allclose(decided["risk"], risk, atol=1e-3)
    assert set(decided["cost_so_far"]) == {sum(s.cost for s in STUDY.steps if s.name in steps)}


@pytest.mark.parametrize("estimator", ["logistic", "local1"])
def test_neyman_pearson_rules_in(estimator):
    study = bs.Study("cancer", STUDY.steps, max_fpr=0.1)
    fpr, tpr = rates(neyman_pearson(study, COHORT, estimator=estimator), COHORT, "cancer")
    assert fpr == pytest.approx(15 / 154)
    assert tpr > 0.3


def test_sprt_keeps_walds_error_rates_when_his_assumptions_hold():
    rng = np.random.default_rng(0)
    y = (rng.random(5000) < 0.3).astype(int)
    cohort = pd.DataFrame(rng.normal(size=(5000, 8)) + 1.2 * y[:, None]).add_prefix("x")
    study = bs.Study("y", [bs.Step(name, [name], 1) for name in cohort])
    rule = sprt(study, cohort.assign(y=y), nominal_error=0.05)
    assert (rule.lower, rule.upper) == pytest.approx((np.log(0.1 / 0.95), np.log(18)))
    np.testing.assert_allclose(np.mean(rule.log_ratios, axis=0), [-0.72, 1.2], atol=0.05)
    fpr, tpr = rates(rule, cohort.assign(y=y), "y")
    assert fpr < 0.05 and tpr > 0.9


@pytest.mark.parametrize("budget", [50, 600, 2000])
def test_sprt_spends_its_budget(budget):
    decided = sprt(STUDY, COHORT, budget=budget).decide(COHORT)
    assert 0.9 * budget < decided["cost_so_far"].mean() <= budget
    assert "test" not in set(decided["action"])


@pytest.mark.parametrize(
    ("baseline", "options", "message"),
    [
        (neyman_pearson, {"steps": ["MRX"]}, "MRI"),
        (neyman_pearson, {"steps": []}, "empty"),
        (neyman_pearson, {"estimator": "logit"}, "logistic"),
        (sprt, {"nominal_error": 0.95}, "at most 0.9"),
        (sprt, {"nominal_error": 0.1, "budget": 900}, "not both"),
    ],
)
def test_bad_options_are_refused(baseline, options, message):
    with pytest.raises(bs.InputError, match=message):
        baseline(STUDY, COHORT, **options)
