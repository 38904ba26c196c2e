import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesseq as bs
from bayesseq.cohort import encode
from bayesseq.cohort.synthetic_trials import synthetic_trial
from bayesseq.features.basis import Basis
from bayesseq.rules.stages.boundary import Boundary
from bayesseq.rules.words.treatment import recommendation

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

SAVED = Path(__file__).parents[1] / "saved"


def patients(count, seed):
    """The effect is 0.1 (age - 60), less 2 at the north site; weight plays no part."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": [f"P{seed}-{number:05}" for number in range(count)],
            "age": rng.uniform(30, 90, count),
            "weight": rng.lognormal(4.3, 0.2, count),
            "site": rng.choice(["east", "north", "west"], count, p=[0.4, 0.3, 0.3]),
            "arm": rng.choice(["new", "usual"], count),
        }
    )
    table["true_effect"] = 0.1 * (table.age - 60) - 2 * (table.site == "north")
    noise = table.weight / 10 + rng.normal(size=count)
    return table.assign(score=noise + table.true_effect * (table.arm == "new"))


TABLE, NEW = patients(600, 1), patients(4000, 2)


@pytest.fixture(scope="module")
def fit():
    trial = bs.Trial(
        outcome="score",
        arm="arm",
        treatment="new",
        covariates=["age", "weight", "site"],
        id="id",
        where={"id": list(TABLE.id)},
    )
    noise = np.random.default_rng(0).normal(scale=0.2, size=(2, 500, 1))
    return bs.from_draws(trial, TABLE, TABLE.true_effect.to_numpy() + noise, link="linear", seed=1)


@pytest.fixture(scope="module")
def rule(fit):
    return fit.rule(form="full")


def test_coefficients_in_own_units_give_the_decisions(rule):
    c = rule.coefficients
    score = c["(intercept)"] + c["age"] * NEW.age
    score += sum(c[f"site = {site}"] * (NEW.site == site) for site in ("north", "west"))
    assert ((score > 0) == (rule.decide(NEW).arm == "new")).all()
    assert -c["(intercept)"] / c["age"] == pytest.approx(60, abs=1)
    assert c["site = north"] / c["age"] == pytest.approx(-20, abs=1.5)


def by_hand(sentence, table):
    """Whom a printed inequality treats, in exact arithmetic."""
    total, side, cut = re.search(r"if (.*) is (above|below) (\S+);", sentence).groups()
    scores = 0
    for sign, factor, name in re.findall(r"([+-]) (?:(\S+) × )?(\[.*?\]|\w+)", f"+ {total}"):
        column, _, level = name.strip("[]").partition(" = ")
        values = 1 * (table[column] == level) if level else table[column]
        scores += Decimal(sign + (factor or "1")) * values.map(lambda value: Decimal(str(value)))
    return scores > Decimal(cut) if side == "above" else scores < Decimal(cut)


def test_the_printed_rule_is_the_rule(rule):
    assert by_hand(recommendation(rule), NEW).equals(rule.decide(NEW).arm == "new")


@pytest.mark.parametrize("seed", range(8))
def test_patients_on_the_boundary_get_the_arm_that_the_words_give(seed):
    table, new = (t.assign(age=t.age.round()) for t in (patients(300, seed), NEW))
    effect = 0.1 * (table.age - 60) - 6 * (table.site == "north")
    table["score"] += (effect - table.true_effect) * (table.arm == "new")
    trial = bs.Trial(outcome="score", arm="arm", treatment="new", covariates=["site", "age"])
    draws = effect.to_numpy() + np.random.default_rng(0).normal(scale=0.1, size=(2, 50, 1))
    rule = bs.from_draws(trial, table, draws, link="linear", seed=1).rule("linear")
    sentence = recommendation(rule)
    assert sentence.startswith("Give new if age ") and "e-" not in sentence
    assert by_hand(sentence, new).equals(rule.decide(new).arm == "new")


@given(
    slopes=st.lists(st.floats(0.1, 5) | st.floats(-5, -0.1), min_size=4, max_size=4),
    unit=st.sampled_from([1e-9, 1.0, 1e12]),
    origin=st.sampled_from([0.0, 1e6]),
)
def test_rounding_a_rule_changes_next_to_no_score(rule, slopes, unit, origin):
    values = encode(NEW.assign(age=(NEW.age + origin) * unit), rule.columns)
    basis = Basis.fit(rule.columns, values, smooth=False)
    exact = Boundary(basis=basis, weights=(0.5,) * 4, slopes=slopes, intercept=0.3)
    scores = exact.score(values)
    np.testing.assert_allclose(exact.as_written().score(values), scores, atol=0.01 * scores.std())


@pytest.mark.parametrize(
    ("column", "wanted", "words"),
    [
        (TABLE.site, TABLE.site != "north", "Give new if c is east or west;"),
        (TABLE.age + 1e6, TABLE.age > 60, "Give new if c is above 10000"),
    ],
)
def test_a_rule_on_one_column_reads_plainly(column, wanted, words):
    effect = np.where(wanted, 2.0, -2.0)
    table = TABLE.assign(c=column, score=TABLE.weight / 10 + effect * (TABLE.arm == "new"))
    trial = bs.Trial(outcome="score", arm="arm", treatment="new", covariates="c")
    draws = effect + np.random.default_rng(0).normal(scale=0.1, size=(2, 500, 1))
    assert str(bs.from_draws(trial, table, draws, seed=1).rule("linear")).startswith(words)


def test_decide_reports_the_posterior_of_each_effect(rule):
    shuffled = NEW.sample(frac=1, random_state=0).set_index("id")
    decisions = rule.decide(shuffled, ci_prob=0.95)
    assert decisions.index.equals(shuffled.index)
    np.testing.assert_allclose(decisions.effect, shuffled.true_effect, atol=0.03)
    np.testing.assert_allclose(decisions.effect_upper - decisions.effect, 1.96 * 0.2, rtol=0.06)
    assert np.mean((decisions.prob_better > 0.975) == (decisions.effect_lower > 0)) > 0.999
    assert rule.decide(NEW[:0]).columns.equals(decisions.columns)


def test_blanks_matter_only_where_the_rule_needs_the_column(rule):
    blank = rule.decide(NEW[:5].assign(weight=np.nan))
    assert blank.arm.equals(rule.decide(NEW[:5]).arm) and blank.effect.isna().all()
    with pytest.raises(bs.InputError, match="'site', which is blank in row 3"):
        rule.decide(NEW.assign(site=NEW.site.mask(NEW.index == 3)))
    with pytest.raises(bs.InputError, match="south"):
        rule.decide(NEW.assign(site="south"))


def test_a_covariate_that_the_rule_ignores_may_be_absent(rule):
    with pytest.warns(UserWarning, match="lacks 'weight'"):
        decisions = rule.decide(NEW[["age", "site"]])
    assert decisions.arm.equals(rule.decide(NEW).arm) and decisions.effect.isna().all()
    with pytest.raises(bs.InputError, match="no column 'age'"):
        rule.decide(NEW.drop(columns="age"))


def test_evaluate_keeps_every_patient_whom_the_rule_can_judge(rule):
    whole = rule.evaluate(NEW).loc["all"]
    for table in (NEW.drop(columns="weight"), NEW.assign(weight=NEW.weight.mask(NEW.age > 60))):
        found = rule.evaluate(table).loc["all"]
        assert found.patients == len(NEW)
        assert found.gain_over_constant == pytest.approx(whole.gain_over_constant, abs=0.1)
    with pytest.warns(UserWarning, match="Left out 3 .*age"):
        found = rule.evaluate(NEW.assign(age=NEW.age.mask(NEW.index < 3)))
    pd.testing.assert_frame_equal(found, rule.evaluate(NEW[3:]))
    lost = (NEW.score > NEW.score.median()) & (NEW.index % 4 == 0)
    with pytest.warns(UserWarning, match=f"unknown for {lost.sum()} of 4,000"):
        assert rule.evaluate(NEW.assign(score=NEW.score.mask(lost))).patients.item() == len(NEW)


def test_evaluate_keeps_a_group_called_all_apart(rule):
    found = rule.evaluate(NEW.assign(ward=np.resize(["all", "b"], len(NEW))), "ward", 0.8)
    assert found.patients.to_dict() == {"all": 4000, "ward = all": 2000, "b": 2000}
    with pytest.raises(bs.InputError, match="must name a column"):
        rule.evaluate(NEW, by=3)


def test_evaluate_does_not_take_a_confounded_arm_for_random(rule):
    chosen = NEW[(NEW.arm == "new") == (np.random.default_rng(0).uniform(20, 100, 4000) < NEW.age)]
    with pytest.raises(bs.InputError, match="'age' differs between the arms"):
        rule.evaluate(chosen)
    found = rule.evaluate(chosen, propensity="estimate").average_effect["all"]
    assert found == pytest.approx(chosen.true_effect.mean(), abs=0.15)


def test_a_binary_outcome_is_named_with_its_event():
    table = TABLE.assign(status=np.where(TABLE.weight > 70, "alive", "dead"))
    trial = bs.Trial(
        outcome="status", positive="alive", arm="arm", treatment="new", covariates="age"
    )
    draws = np.random.default_rng(0).normal(scale=0.01, size=(2, 50, 1)) + np.zeros(len(table))
    assert "Rate of status = alive" in str(bs.from_draws(trial, table, draws, seed=1).rule())


def test_evaluate_finds_the_true_value_in_each_group(rule):
    found = rule.evaluate(NEW, by="site", ci_prob=0.999)
    assert found.index.tolist() == ["all", "east", "north", "west"]
    treat = rule.decide(NEW).arm == "new"
    truth = pd.DataFrame(
        {
            "value": NEW.weight / 10 + treat * NEW.true_effect,
            "gain_over_constant": treat * NEW.true_effect,
            "average_effect": NEW.true_effect,
        }
    )
    expected = pd.concat([truth.mean().to_frame("all").T, truth.groupby(NEW.site).mean()])
    for name in truth:
        assert expected[name].between(found[f"{name}_lower"], found[f"{name}_upper"]).all()
        assert found.loc["all", f"{name}_upper"] - found.loc["all", name] < 0.2
        # A patient's score varies by at most 4 from the noise, and 4 from the effect and weight.
        widest = 2 * 3.29 * np.sqrt(8 / found.patients)
        assert (found[f"{name}_upper"] - found[f"{name}_lower"] < 1.1 * widest).all()


def test_evaluate_takes_the_new_trials_own_allocation(rule):
    uneven = NEW[(NEW.arm == "usual") | (NEW.index % 4 == 0)].drop(columns="id")
    assert rule.evaluate(uneven).average_effect["all"] == pytest.approx(-0.6, abs=0.2)
    with pytest.raises(bs.InputError, match="does not fit the arms"):
        rule.evaluate(uneven, propensity=0.5)


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_a_saved_rule_is_the_same_and_holds_no_patient(fit, kernel, tmp_path):
    rule = fit.rule(kernel)
    rule.save(tmp_path / "rule.json")
    loaded = bs.load(tmp_path / "rule.json")
    assert loaded == rule and loaded.kernel == kernel
    pd.testing.assert_frame_equal(loaded.decide(NEW), rule.decide(NEW))
    text = (tmp_path / "rule.json").read_text()
    assert "P1-" not in text
    assert not any(str(row.age) in text and str(row.weight) in text for row in TABLE.itertuples())


def test_a_damaged_rule_is_refused(rule, tmp_path):
    rule.save(tmp_path / "rule.json")
    document = json.loads((tmp_path / "rule.json").read_text())
    document["content"]["boundary"]["slopes"].pop()
    del document["checksum"]
    document["format_version"] = 2
    (tmp_path / "rule.json").write_text(json.dumps(document))
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(tmp_path / "rule.json")


def test_version_1_files_still_load():
    new = synthetic_trial("circle", 500, seed=2)
    rules = bs.load(SAVED / "treatment-rule-v1.json"), bs.load(SAVED / "trial-v1.nc").rule()
    for rule in rules:
        assert np.mean((rule.decide(new).arm == "new") == (new.true_effect > 0)) > 0.8


def test_deciding_imports_nothing_heavy():
    script = (
        "import sys, pandas, bayesseq as bs\n"
        "bs.load(sys.argv[1]).decide(pandas.DataFrame({'x1': [0.0], 'x2': [0.0]}))\n"
        "print(*{'pymc', 'matplotlib', 'numba', 'xarray', 'scipy.stats'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, SAVED / "treatment-rule-v1.json"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "\n"
