from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import precision_score, recall_score

import bayesseq as bs

STEPS = [bs.Step("A", ["x1"], 10), bs.Step("B", ["x2"], 100)]
RULE = {
    "A": {"rule_out": {"x1": {"below": -0.5}}, "refer": {"x1": {"above": 1}}},
    "B": {"refer": {"x2": {"above": 0}}},
}
MEASURES = ["tpr", "fpr", "ppv", "npv", "expected_cost"]


def protocol(**keys):
    return bs.practice(bs.Study("y", STEPS, **keys), RULE)


def patients(n=400, seed=0):
    table = bs.synthetic.scenario("logistic", n, seed=seed)
    tested = table["x1"].between(-0.5, 1)
    return table.assign(tested=tested, referred=(table["x1"] > 1) | (tested & (table["x2"] > 0)))


def overall(table, rule=None, **options):
    return (rule or protocol()).evaluate(table, **options).table.loc["all"]


def test_measures_match_independent_ones_in_every_group():
    table = patients().assign(site=["north", "south", "all", None] * 100)
    result = protocol(referral_cost=7).evaluate(table, by="site", ci_prob=0.8)
    groups = {
        "all": table,
        "site = all": table[2::4],
        "south": table[1::4],
        "(missing)": table[3::4],
    }
    for name, own in groups.items():
        row, y, referred = result.table.loc[name], own["y"], own["referred"]
        assert row["tpr"] == pytest.approx(recall_score(y, referred))
        assert row["fpr"] == pytest.approx(1 - recall_score(y, referred, pos_label=0))
        assert row["ppv"] == pytest.approx(precision_score(y, referred))
        assert row["npv"] == pytest.approx(precision_score(y, referred, pos_label=0))
        assert row["expected_cost"] == pytest.approx(
            (10 + 100 * own["tested"] + 7 * referred).mean()
        )
        jeffreys = stats.beta(row["caught"] + 0.5, row["missed"] + 0.5)
        assert [row["tpr_lower"], row["tpr_upper"]] == pytest.approx(jeffreys.interval(0.8))
        assert row["prob_on_target"] == pytest.approx(jeffreys.sf(0.9))
        assert result.flow.loc[(name, "B"), "ordered"] == own["tested"].sum()


def test_a_cost_of_two_values_has_the_jeffreys_interval():
    table = patients(40)
    row, tested = overall(table), table["tested"].sum()
    limits = 10 + 100 * np.array(stats.beta(tested + 0.5, 40.5 - tested).interval(0.9))
    assert [row["expected_cost_lower"], row["expected_cost_upper"]] == pytest.approx(limits)


def test_only_the_tests_on_the_path_are_needed():
    table = patients()
    sparse = table.assign(x2=table["x2"].where(table["tested"]))
    pd.testing.assert_series_equal(overall(sparse), overall(table))


@given(st.integers(0, 1000), st.sampled_from([None, 0.1]))
def test_bounds_are_the_extremes_over_all_completions(seed, prevalence):
    rule, table = protocol(referral_cost=7, prevalence=prevalence), patients(60, seed)
    blank = table.index[table["tested"]][:3]
    table.loc[blank, "x2"] = np.nan
    row, completions = overall(table, rule), []
    for results in product([-1.0, 1.0], repeat=3):
        table.loc[blank, "x2"] = results
        completions.append(overall(table, rule))
    completed = pd.DataFrame(completions)
    assert row["unresolved"] == 3
    for name in MEASURES:
        extremes = [completed[name].min(), completed[name].max()]
        order = -1 if name in ("fpr", "expected_cost") else 1
        assert [row[f"{name}_worst"], row[f"{name}_best"]] == pytest.approx(extremes[::order])
        assert row[f"{name}_lower"] <= extremes[0] <= extremes[1] <= row[f"{name}_upper"]
        outer = [completed[f"{name}_lower"].min(), completed[f"{name}_upper"].max()]
        assert [row[f"{name}_lower"], row[f"{name}_upper"]] == pytest.approx(outer, rel=0.1)


def test_an_absent_test_leaves_patients_unresolved_and_prints_as_a_range():
    table = patients()
    result = protocol(min_tpr=0.75).evaluate(table.drop(columns="x2"))
    row = result.table.loc["all"]
    assert f"(B {table['tested'].sum()})" in " ".join(result.notes)
    assert row["prob_on_target"] < 0.01 < row["prob_on_target_best"]
    assert f"{row['tpr_worst']:.1%}–{row['tpr_best']:.1%}" in str(result)


def test_patients_with_no_outcome_are_counted_and_their_threat_is_stated():
    table = patients()
    verified = table.assign(y=table["y"].where(table["referred"]))
    result = protocol().evaluate(verified)
    row, hidden = result.table.loc["all"], (~table["referred"]).sum()
    assert row["no_outcome"] == hidden
    assert row["expected_cost"] == pytest.approx(overall(table)["expected_cost"])
    assert f"as low as {row['caught'] / (row['caught'] + hidden):.1%}" in " ".join(result.notes)
    assert row["prob_on_target"] < 0.01


def test_a_group_with_no_cases_has_no_sensitivity():
    result = protocol().evaluate(patients(), by="y")
    assert result.table.loc["0", ["tpr", "tpr_lower", "tpr_best", "prob_on_target"]].isna().all()
    assert result.table.loc["0", "fpr"] == result.table.loc["all", "fpr"]
    assert "nan" not in str(result).lower()


def test_a_case_control_sample_stands_for_its_population():
    table = patients().assign(group=["a", "b"] * 200)
    population = pd.concat([table, *[table[table["y"] == 0]] * 8])
    rule = protocol(prevalence=population["y"].mean(), referral_cost=7)
    truth = rule.evaluate(population, by="group", prevalence="observed").table[MEASURES]
    for sample in (table, population):
        pd.testing.assert_frame_equal(rule.evaluate(sample, by="group").table[MEASURES], truth)
    assert overall(table, rule, prevalence="observed")["ppv"] == overall(table)["ppv"]


@pytest.mark.parametrize("prevalence", [None, 0.1])
def test_intervals_cover_at_about_their_probability(prevalence):
    rule, population = protocol(prevalence=prevalence, referral_cost=300), patients(100_000)
    truth = overall(population, rule)
    rows = pd.DataFrame(overall(population[k * 300 : (k + 1) * 300], rule) for k in range(200))
    for name in MEASURES:
        covered = (rows[f"{name}_lower"] <= truth[name]) & (truth[name] <= rows[f"{name}_upper"])
        assert 0.84 <= covered.mean() <= 0.96, name


def test_a_rule_in_study_is_judged_on_its_false_positives():
    row = overall(patients(), protocol(max_fpr=0.2))
    expected = stats.beta(row["false_alarms"] + 0.5, row["cleared"] + 0.5).cdf(0.2)
    assert row["prob_on_target"] == pytest.approx(expected)


def test_outcomes_are_read_as_in_training(demo_fit, tmp_path):
    rule, table = demo_fit.protocol(budget=2000), bs.synthetic.prostate(seed=1)
    table.assign(cancer=table["cancer"].map({0: "No", 1: "yes"})).to_csv(tmp_path / "other.csv")
    pd.testing.assert_series_equal(overall(tmp_path / "other.csv", rule), overall(table, rule))
    controls = overall(table[table["cancer"] == 0], rule, prevalence=0.2)
    assert controls["fpr"] == overall(table, rule)["fpr"]
    assert controls[["tpr", "ppv", "expected_cost"]].isna().all()
    with pytest.raises(bs.InputError, match="known values"):
        rule.evaluate(table.assign(cancer=table["cancer"] + 1))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"patient": [1, 2, 3, 1]}, {}, "repeats patients"),
        ({"y": np.nan}, {}, "missing in every row"),
        ({}, {"by": "hospital"}, "hospital"),
        ({}, {"by": ["x1", "X1"]}, "named twice"),
        ({}, {"ci_prob": 90}, "ci_prob"),
        ({}, {"prevalence": 10}, "prevalence"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    table = patients(4).assign(y=[0, 1, 0, 1]).assign(**change)
    with pytest.raises(bs.InputError, match=message):
        protocol(id="patient").evaluate(table, **options)


def test_a_group_s_name_stays_text_in_a_notebook():
    page = protocol().evaluate(patients().assign(site="<script>"), by="site")._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
