import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from bayesseq import InputError, synthetic
from bayesseq.cohort import load_cohort


def fpr_at_90(score, y):
    return np.mean(score[y == 0] >= np.quantile(score[y == 1], 0.1))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_prostate_matches_the_published_summary(seed):
    grades = synthetic.prostate(seed=seed).groupby("cancer")
    assert (grades.size().tolist(), grades["mri"].sum().tolist()) == ([154, 157], [86, 143])
    quartiles = grades[["pcpt", "mps2"]].quantile([0.25, 0.5, 0.75]).round(2)
    assert quartiles["pcpt"].tolist() == [0.05, 0.08, 0.11, 0.08, 0.12, 0.18]
    assert quartiles["mps2"].tolist() == [0.02, 0.06, 0.19, 0.17, 0.37, 0.64]


@pytest.mark.parametrize(
    ("columns", "low", "high"),
    [
        (["pcpt"], 0.64, 0.82),
        (["mps2"], 0.37, 0.70),
        (["pcpt", "mps2"], 0.39, 0.68),
        (["pcpt", "mri"], 0.39, 0.65),
        (["mps2", "mri"], 0.34, 0.60),
        (["pcpt", "mps2", "mri"], 0.34, 0.62),
    ],
)
def test_prostate_tests_perform_within_the_published_intervals(columns, low, high):
    frame = synthetic.prostate(20_000)
    model = LogisticRegression().fit(frame[columns], frame["cancer"])
    assert low < fpr_at_90(model.decision_function(frame[columns]), frame["cancer"]) < high


def test_synthetic_data_say_so():
    study = synthetic.prostate_study()
    assert "synthetic" in study.title
    assert load_cohort(study, synthetic.prostate()).notes == ("The data are synthetic.",)


def test_the_logistic_scenario_has_its_known_optimum():
    frame = synthetic.scenario("logistic", 400_000)
    assert fpr_at_90(frame["risk"], frame["y"]) == pytest.approx(0.5108, abs=0.006)
    assert fpr_at_90(frame["x1"], frame["y"]) == pytest.approx(0.5807, abs=0.006)


def test_the_unimodal_scenario_has_its_exact_prevalence():
    frame = synthetic.scenario("unimodal", 200_000, steps=3)
    cohort = load_cohort(synthetic.scenario_study(3), frame)
    assert cohort.outcome.values.mean() == pytest.approx((1 + 2 * 1.5**2) ** -0.5, abs=0.004)
    np.testing.assert_allclose(np.cov(cohort.values.T)[0], [1, 0.6, 0.36], atol=0.01)


def test_an_unknown_scenario_is_refused():
    with pytest.raises(InputError, match="Did you mean 'unimodal'"):
        synthetic.scenario("unimodel", 10)
