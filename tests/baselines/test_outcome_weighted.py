import numpy as np
import pytest
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial

COVARIATES = ["x1", "x2", "x3"]
TRIAL = bs.Trial(outcome="outcome", arm="arm", treatment="new", covariates=COVARIATES)


@pytest.mark.parametrize(("kernel", "scenario"), [("linear", "diagonal"), ("gaussian", "circle")])
def test_it_is_the_weighted_svm_and_learns_the_boundary(kernel, scenario):
    table = synthetic_trial(scenario, 1000, seed=1)
    table["outcome"] -= 2 * table.x1 + table.x2  # the method needs a strong signal
    rule = bs.baselines.owl(TRIAL, table, kernel)
    treated, x = table.arm == "new", scale(table[COVARIATES])
    weights = (table.outcome - table.outcome.min()) / table.groupby("arm").arm.transform("size")
    machine = SVC(
        kernel={"gaussian": "rbf"}.get(kernel, kernel),
        gamma=0.5 / rule.bandwidth**2,
        C=0.5 / rule.penalty / weights.sum(),
        tol=1e-6,
    ).fit(x, treated, sample_weight=weights)
    decisions = rule.decide(table)
    np.testing.assert_allclose(decisions.score, machine.decision_function(x), atol=0.03)
    assert np.mean((decisions.arm == "new") == (table.true_effect > 0)) > 0.7


def test_value_is_not_confined_to_the_training_filter():
    table, new = (synthetic_trial(seed=n).assign(site=site) for n, site in ((1, "a"), (2, "b")))
    filtered = bs.baselines.owl(TRIAL.model_copy(update={"where": {"site": "a"}}), table, "linear")
    assert filtered.value(new) == bs.baselines.owl(TRIAL, table, "linear").value(new)


def test_value_is_the_weighted_mean_of_those_who_followed_the_rule():
    rule = bs.baselines.owl(TRIAL, synthetic_trial(seed=1), "linear")
    new = synthetic_trial(seed=2).iloc[lambda t: np.flatnonzero((t.arm == "new") | (t.index % 2))]
    weights = (rule.decide(new).arm == new.arm) / new.groupby("arm").arm.transform("size")
    assert rule.value(new) == pytest.approx(np.average(new.outcome, weights=weights))


def test_direction_units_and_arm_names_change_nothing():
    table = synthetic_trial(seed=3)
    mirrored = TRIAL.model_copy(update={"larger_is_better": False, "treatment": "usual"})
    first = bs.baselines.owl(TRIAL, table)
    second = bs.baselines.owl(mirrored, table.assign(outcome=50 - 7 * table.outcome))
    assert np.mean(first.decide(table).arm == second.decide(table).arm) > 0.99


def test_what_it_cannot_do_is_refused():
    table = synthetic_trial(patients=5001, seed=1)
    with pytest.raises(bs.InputError, match="full kernel"):
        bs.baselines.owl(TRIAL, table)
    with pytest.raises(bs.InputError, match="kernel must be one of"):
        bs.baselines.owl(TRIAL, table, "rbf")
    with pytest.raises(bs.InputError, match="cannot impute"):
        gaps = table.assign(x1=table.x1.mask(table.x2 > 0))
        bs.baselines.owl(TRIAL.model_copy(update={"missing": "impute"}), gaps)
