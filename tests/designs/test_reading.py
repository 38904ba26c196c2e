"""Weights, clusters, times and unknown outcomes, as a table gives them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesseq as bs
from bayesseq.cohort import load_cohort, load_trial

pytestmark = pytest.mark.filterwarnings("ignore:Left out")
STEPS = [bs.Step("A", "a", 1), bs.Step("B", "b", 10)]


def patients(size=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((size, 2)), columns=["a", "b"])
    table["y"] = 1.0 * (rng.random(size) < expit(1.5 * table.a + table.b))
    return table.assign(
        site=rng.integers(20, size=size),
        w=rng.uniform(1, 3, size),
        days=rng.uniform(0, 100, size),
        arm=rng.integers(2, size=size),
        luck=rng.random(size),
    )


def load(table, **keys):
    return load_cohort(bs.Study("y", STEPS, **keys), table)


def test_an_event_by_the_horizon_is_known_only_where_follow_up_shows_it():
    rows = [
        ("died", 3, 1), ("died", 5, 1), ("died", 6, 0), ("Alive", 5, 0), ("alive", 4.9, np.nan),
        ("TRANSPLANT", 1, 0), ("died", None, np.nan), (None, 9, np.nan), *[("alive", 7, 0)] * 10,
    ]  # fmt: skip
    table = pd.DataFrame(rows, columns=["y", "years", "known"]).assign(a=range(18), b=1)
    keys = {"time": "Years", "horizon": 5, "positive": "died", "competing": "transplant"}
    np.testing.assert_array_equal(load(table, missing="impute", **keys).outcome.values, table.known)
    with pytest.raises(bs.InputError, match="missing in 2 of 18 rows"):
        load(table, **keys)


@pytest.mark.parametrize(
    ("keys", "change", "message"),
    [
        ({"time": "days"}, {}, "`time` and `horizon` together"),
        ({"competing": 2}, {}, "`competing` needs both"),
        ({"time": "days", "horizon": 200}, {}, "Give a horizon of at most 9"),
        ({"time": "days", "horizon": 50}, {"days": -1}, "never negative"),
        ({"time": "days", "horizon": 50, "positive": 1, "competing": 3}, {"y": 2}, "is never '3'"),
        ({"weight": "w"}, {"w": -1}, "whom a patient stands for"),
        ({"weight": "w"}, {"w": np.nan}, "weight: column 'w' is blank"),
        ({"weight": "w", "prevalence": 0.1}, {}, "case-control"),
        ({"missing": "impute", "prevalence": 0.1}, {"y": np.nan}, "case-control"),
        ({"cluster": "site"}, {"site": np.nan}, "cluster: column 'site' is blank"),
        ({"cluster": "a"}, {}, "Each column has one role"),
        ({"cluster": "centre"}, {}, "centre"),
        ({"id": "site"}, {}, "set cluster='site'"),
    ],
)
def test_what_cannot_be_right_is_refused(keys, change, message):
    table = patients()
    for name, value in change.items():
        table.loc[3, name] = value
    with pytest.raises(bs.InputError, match=message):
        load(table, **keys)


def test_a_weight_of_zero_leaves_a_patient_out_and_the_scale_of_weights_is_immaterial():
    table = patients()
    table.loc[:9, "w"] = 0
    cohort = load(table.assign(w=1e6 * table.w), weight="w")
    assert "Left out 10 of 600 rows: their weight is 0." in cohort.notes
    np.testing.assert_allclose(cohort.weights, table.w[10:] / table.w[10:].mean())
    assert cohort.prevalence == pytest.approx(np.average(table.y, weights=table.w))


def test_clusters_are_named_only_if_they_are_few_and_are_not_people():
    table = patients().assign(ward=lambda t: np.array(["East", "east ", "West"])[t.site % 3])
    assert load(table, cluster="ward").design.sites == ("East", "West")
    assert load(table, cluster="ward", id="ward").design.sites == ()
    many = load(table, cluster="site", id="site").design
    assert (many.sites, many.cluster_count) == ((), 20)


class TestDropping:
    @pytest.mark.parametrize("column", ["y", "b"])
    def test_it_is_refused_when_the_reassuring_are_the_ones_dropped(self, column):
        table = patients()
        table.loc[(table.a < 0) & (table.luck < 0.7), column] = np.nan
        with pytest.raises(bs.InputError, match=r'would change the result.*missing="impute"'):
            load(table, missing="drop")
        assert len(load(table, missing="impute")) == 600

    def test_it_is_all_but_never_refused_when_luck_decides(self):
        refused = 0
        for seed in range(100):
            table = patients(300, seed)
            table.loc[table.luck < 0.25, "y"] = table.loc[table.luck > 0.75, "b"] = np.nan
            try:
                load(table, missing="drop")
            except bs.InputError:
                refused += 1
        assert refused <= 2

    def test_losses_that_cancel_between_the_arms_are_seen(self):
        table = patients(1500)
        table.loc[((table.a > 0) == (table.arm == 1)) & (table.luck < 0.6), "y"] = np.nan
        trial = bs.Trial(outcome="y", arm="arm", covariates=["a", "b"], missing="drop")
        with pytest.raises(bs.InputError, match="in one arm"):
            load_trial(trial, table)


def test_a_test_that_one_class_never_had_is_not_imputed():
    table = patients()
    table.loc[table.y == 0, "b"] = np.nan
    with pytest.raises(bs.InputError, match=r"outcome is negative has a value in column 'b'"):
        load(table, missing="impute")


def test_an_event_is_a_harm_unless_stated():
    keys = {"outcome": "y", "arm": "arm", "covariates": "a", "time": "days", "horizon": 5}
    assert not bs.Trial(**keys).larger_is_better
    assert bs.Trial(**keys, larger_is_better=True).larger_is_better


def test_the_papers_estimators_refuse_a_design():
    with pytest.raises(bs.InputError, match="independent patients of equal weight"):
        bs.baselines.plug_in(bs.Study("y", STEPS, weight="w"), patients())


def test_a_few_clusters_that_each_had_one_arm_are_refused():
    table = patients().assign(site=lambda t: t.site % 6, arm=lambda t: t.site % 2)
    with pytest.raises(bs.InputError, match="each arm needs at least 5"):
        bs.fit(bs.Trial(outcome="y", arm="arm", covariates="a", cluster="site"), table)
