"""What the fits of studies and of trials can both do."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesseq as bs
from bayesseq.cohort import load_cohort, load_trial
from bayesseq.cohort.synthetic_trials import synthetic_trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

TRIAL = bs.Trial(outcome="outcome", arm="arm", treatment="new", covariates=["x1", "x2", "x3"])
PATIENTS = synthetic_trial("diagonal", 300, covariates=3, seed=1)


@pytest.fixture(scope="module")
def trial_fit():
    return bs.fit(TRIAL, PATIENTS, link="linear", draws=300, chains=2, seed=1, retry=False)


@pytest.fixture(params=["study", "trial"])
def fit_and_result(request):
    if request.param == "study":
        fit = request.getfixturevalue("demo_fit")
        return fit, fit.front(budget=1000)[["fpr"]]
    fit = request.getfixturevalue("trial_fit")
    return fit, fit.importance()


def test_a_loaded_fit_answers_as_the_first_did(fit_and_result, tmp_path):
    fit, result = fit_and_result
    assert "outcome" in fit.model
    fit.save(tmp_path / "results.nc", result=result)
    loaded = bs.load(tmp_path / "results.nc")
    assert loaded.model is None
    assert loaded.cohort.notes == fit.cohort.notes
    assert [n.topic for n in loaded.cohort.notes] == [n.topic for n in fit.cohort.notes]
    xr.testing.assert_equal(loaded.saved["result"], result)
    pd.testing.assert_frame_equal(loaded.prior_sensitivity(result), fit.prior_sensitivity(result))
    checks = dict.fromkeys(["log_likelihood", "posterior_predictive", "log_prior"], True)
    first, again = fit.to_datatree(**checks), loaded.to_datatree(**checks)
    for name in checks:
        xr.testing.assert_allclose(first[name].to_dataset(), again[name].to_dataset())


def test_a_trials_prior_sensitivity_is_that_of_pymcs_own_likelihood(trial_fit):
    model = bs.build_model(TRIAL, PATIENTS, link="linear")
    own = replace(trial_fit, model=model, posterior=trial_fit.posterior.assign(trial_fit.effect()))
    result = trial_fit.posterior[["main_effect", "noise"]]
    ours, theirs = trial_fit.prior_sensitivity(result), own.prior_sensitivity(result)
    pd.testing.assert_frame_equal(ours, theirs, atol=2e-3)
    assert ours["likelihood"].min() > 0.03
    assert az.loo(trial_fit.to_datatree(log_likelihood=True)).p == pytest.approx(8, abs=2)


def test_a_loaded_cohort_takes_the_target_of_the_study_given(known_fit):
    table, study = bs.synthetic.scenario("logistic", 2000), bs.synthetic.scenario_study()
    cohort, strict = load_cohort(study, table), study.model_copy(update={"min_tpr": 0.99})
    draws = np.tile(table["risk"], (2, 10, 1))
    of_cohort, of_table = (bs.from_draws(strict, data, draws, seed=1) for data in (cohort, table))
    assert of_cohort.study.min_tpr == 0.99
    xr.testing.assert_identical(of_cohort.front(budget=400), of_table.front(budget=400))


def test_a_loaded_trial_takes_the_direction_of_the_trial_given():
    harmful = TRIAL.model_copy(update={"larger_is_better": False})
    assert load_trial(harmful, load_trial(TRIAL, PATIENTS)).trial == harmful


@pytest.mark.parametrize(
    "change", [{"outcome": "pcpt2"}, {"where": {"mri": (1,)}}, {"positive": (0,)}]
)
def test_a_cohort_that_was_read_otherwise_is_refused(change):
    study = bs.synthetic.prostate_study()
    cohort = load_cohort(study, bs.synthetic.prostate())
    with pytest.raises(bs.InputError, match="Pass the table itself"):
        bs.fit(study.model_copy(update=change), cohort)
    with pytest.raises(bs.InputError, match="loaded for a study"):
        bs.fit(TRIAL, cohort)


@pytest.mark.parametrize("reloaded", [False, True])
@pytest.mark.parametrize(
    ("limits", "selection"),
    [
        ({"max_reach": [{"MRI": share} for share in (0, 0.1, 0.3, 1)]}, {"point": [2, 3]}),
        ({"max_reach": [{"MRI": share} for share in (0, 0.1, 0.3, 1)]}, {"point": 3}),
        ({"budget": [100, 900, 3000]}, {"budget": [2, 0], "draw": slice(10, 20)}),
    ],
)
def test_the_statistics_of_part_of_a_front_are_that_parts(demo_fit, limits, selection, reloaded):
    front = demo_fit.front(**limits)
    expected = demo_fit.solver_stats(front).isel(selection).drop_vars("duality_gap")
    demo_fit.front(budget=500)
    part = front.isel(selection).drop_encoding() if reloaded else front.isel(selection)
    xr.testing.assert_equal(demo_fit.solver_stats(part).drop_vars("duality_gap"), expected)
