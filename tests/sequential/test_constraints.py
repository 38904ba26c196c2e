"""What a clinician can demand of a protocol: barred verdicts, floors, directions and orders."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import bayesseq as bs
from bayesseq.cohort import load_cohort

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

DRAWS = ("chain", "draw")
GRADES = ["none", "mild", "severe"]


def clinic(size, seed=1):
    """The young are at low risk, so they are the cheapest to miss. `sex` matters to nothing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((size, 3)), columns=[*"abc"])
    table["band"] = rng.choice(["young", "middle", "old"], size)
    table["sex"], table["grade"] = rng.choice(["F", "M"], size), rng.choice(GRADES, size)
    log_odds = table.band.map({"young": -2, "middle": 0, "old": 0.7}) + table.a + 1.5 * table.b - 1
    table["risk"] = expit(log_odds)
    return table.assign(y=1 * (rng.random(size) < table.risk))


def study_of(first=None, **keys):
    history = bs.Step("History", ["band", "sex", "a"], 10, **(first or {}))
    return bs.Study("y", [history, bs.Step("B", "b", 100)], **keys)


def sensitivity(protocol, table):
    return np.average(protocol.decide(table)["action"] == "refer", weights=table.risk)


@pytest.fixture(scope="module")
def free(uncertain_fit):
    return uncertain_fit(study_of(), clinic(3000))


@pytest.fixture(scope="module")
def floored(uncertain_fit):
    return uncertain_fit(study_of(min_tpr_by={"band": 0.85}), clinic(3000))


class TestBarredVerdicts:
    @pytest.mark.parametrize("form", ["full", "scorecard"])
    @pytest.mark.parametrize("verdict", ["rule_out", "refer"])
    def test_no_one_gets_one_and_the_front_shows_its_cost(self, uncertain_fit, free, verdict, form):
        fit = uncertain_fit(study_of({verdict: False}), clinic(3000))
        actions = fit.protocol(budget=85, form=form).decide(clinic(5000, 2)[["band", "sex", "a"]])
        assert set(actions["action"]) == {"rule_out", "test", "refer"} - {verdict}
        front = fit.front(budget=[65, 110])
        assert fit.solver_stats(front)[f"{verdict}_empty"].all()
        paid = (front["fpr"] - free.front(budget=[65, 110])["fpr"]).mean(DRAWS).to_numpy()
        assert paid[0] > 0.01
        assert paid[1] == pytest.approx(0, abs=1e-4)

    def test_each_draws_linear_rules_obey_it(self, uncertain_fit):
        rules = uncertain_fit(study_of({"rule_out": False}), clinic(400), draws=20).owl_rules(
            budget=60
        )
        barred = rules.sel(step="History", decision="rule_out")
        assert not barred["coefficient"].any()
        assert (barred["intercept"] < 0).all()

    @pytest.mark.parametrize(
        ("limit", "needs"),
        [({"budget": 60}, "costs about 110"), ({"max_reach": {"B": 0.5}}, "orders B for 100%")],
    )
    def test_a_limit_that_cannot_pay_for_it_is_refused(self, uncertain_fit, limit, needs):
        fit = uncertain_fit(study_of({"rule_out": False, "refer": False}), clinic(400), draws=50)
        with pytest.raises(bs.InputError, match=f"verdicts that the steps allow.*{needs}"):
            fit.protocol(**limit)
        assert fit.front()["budget"].to_numpy() == pytest.approx([110])

    def test_thyroid_patients_all_have_a_tsh_before_they_are_ruled_out(self, shared, uncertain_fit):
        table = pd.read_csv(shared / "data" / "thyroid.csv")
        train, test = (table[table["split"] == part] for part in ("train", "test"))
        history = bs.Step("History", ["age", "sex", "on_thyroxine", "sick"], 4, rule_out=False)
        study = bs.Study("hypo", [history, bs.Step("TSH", "TSH", 22.78)])
        fit = uncertain_fit(study, train, "gp")
        decided = fit.protocol().decide(test)
        assert set(decided["step"][decided["action"] == "rule_out"]) == {"TSH"}
        today = bs.practice(study, {"History": "everyone", "TSH": {"refer": {"TSH": {"above": 6}}}})
        assert float(fit.performance(today)["tpr"].mean()) > 0.99


class TestFloors:
    @pytest.mark.parametrize("form", ["full", "scorecard"])
    def test_each_group_meets_its_floor_with_assurance(self, free, floored, form):
        new = clinic(30_000, 2)
        young = new[new.band == "young"]
        protocol = floored.protocol(budget=60, form=form)
        assert sensitivity(free.protocol(budget=60, form=form), young) < 0.72
        assert 0.84 < sensitivity(protocol, young) < 0.95
        assert 0.89 < sensitivity(protocol, new) < 0.93
        for _, row in protocol.subgroups.loc["band"].iterrows():
            caught = row["tpr"] * row["cases"]
            assert stats.beta(caught, row["cases"] - caught + 0.5).sf(row["floor"]) >= 0.9
        assert "85% at each level of band" in " ".join(str(protocol).split())

    def test_the_front_shows_their_cost_and_nothing_where_they_are_slack(
        self, uncertain_fit, free, floored
    ):
        slack = uncertain_fit(study_of(min_tpr_by={"sex": 0.5}), clinic(3000))
        plain, same, dearer = (
            fit.front(budget=[30, 110])["fpr"].mean(DRAWS) for fit in (free, slack, floored)
        )
        np.testing.assert_allclose(same, plain, atol=0.005)
        assert (dearer > plain + 0.015).all()

    def test_a_group_with_too_few_cases_is_never_ruled_out(self, uncertain_fit):
        table = clinic(600)
        table.loc[:11, "sex"] = "X"
        fit = uncertain_fit(study_of(min_tpr_by={"sex": 0.8, "band": 0.5}), table)
        protocol, new = fit.protocol(budget=60), clinic(2000, 2)
        assert set(protocol.decide(new.assign(sex="X"))["action"]) == {"refer"}
        assert set(protocol.decide(new)["action"]) == {"refer", "rule_out"}
        assert "Where sex is X" in " ".join(protocol.notes)

    def test_they_survive_imputation_of_the_grouping_column(self):
        table = clinic(500).assign(band=lambda t: t.band.mask(t.index % 10 == 0))
        study = study_of(min_tpr_by={"band": 0.7}, missing="impute")
        fit = bs.fit(study, table, link="logistic", draws=40, chains=1, seed=1, retry=False)
        assert fit.protocol(budget=60).subgroups.loc["band", "tpr"].min() > 0.7
        assert fit.solver_stats(fit.front(budget=60))["duality_gap"].max() < 1e-6


class TestSubgroups:
    def test_the_table_counts_each_level_and_third(self, known_fit):
        table = clinic(3000)
        protocol = known_fit(study_of(), table, draws=50).protocol(budget=60)
        found, referred = protocol.subgroups, protocol.decide(table)["action"] == "refer"
        counted = referred[table.y == 1].groupby(table.band).agg(["mean", "size"])
        np.testing.assert_allclose(
            found.loc["band", "tpr"].sort_index(), counted["mean"], atol=0.01
        )
        assert found.loc["band", "cases"].to_dict() == counted["size"].to_dict()
        assert found.loc["a", "patients"].tolist() == pytest.approx([1000] * 3, abs=80)
        young = found.loc["band", "young"]
        exact = stats.beta(young.tpr * young.cases + 0.5, (1 - young.tpr) * young.cases + 0.5)
        assert [young.tpr_lower, young.tpr_upper] == pytest.approx(exact.interval(0.9))

    def test_a_group_far_below_is_named_with_the_key_that_protects_it(self, free, floored):
        protocol = free.protocol(budget=60)
        text = " ".join(str(protocol).split())
        assert re.search(
            r"Where band is young, sensitivity is only.*min_tpr_by=\{'band': 0.8\}", text
        )
        assert not protocol.subgroups.loc["sex", "flagged"].any()
        first_screen = bs.report(free, protocol=protocol).html.split("</section>")[0]
        assert "Where band is young" in first_screen
        assert "Where band is" not in " ".join(floored.protocol(budget=60).notes)

    def test_the_low_values_of_a_lone_marker_are_not_news(self, uncertain_fit):
        study = bs.Study("y", [bs.Step("A", "a", 10), bs.Step("B", "b", 100)])
        found = uncertain_fit(study, clinic(3000)).protocol(budget=30).subgroups
        assert found["tpr_upper"].min() < 0.8
        assert not found["flagged"].any()

    def test_a_tiny_group_joins_the_next(self, uncertain_fit):
        table = clinic(300)
        table.loc[:2, "sex"] = "X"
        found = uncertain_fit(study_of(), table, draws=50).protocol().subgroups
        assert found.loc["sex"].index.tolist() == ["F or X", "M"]


class TestDirections:
    @settings(max_examples=12)
    @given(
        st.integers(0, 100),
        st.sampled_from(["full", "full", "scorecard"]),
        st.sampled_from(["gp", "logistic"]),
    )
    def test_no_worse_result_gets_a_milder_verdict(self, known_fit, seed, form, link):
        """The true risk defies every stated direction somewhere."""
        table = clinic(400, seed).assign(flag=lambda t: 1 * (t.sex == "M"))
        rank = table.grade.map(GRADES.index)
        table["risk"] = expit(
            np.sin(2 * table.a) + table.a * table.c - 1.2 * table.b + (rank == 1) - 0.4 * table.flag
        )
        table["y"] = np.random.default_rng(seed).random(400) < table.risk
        steps = [bs.Step("A", ["a", "c", "grade", "flag"], 10), bs.Step("B", "b", 100)]
        keys = {
            "increasing": ["a", "grade", "flag"],
            "decreasing": "b",
            "ordered": {"grade": GRADES},
        }
        fit = known_fit(bs.Study("y", steps, **keys), table, link, draws=20)
        protocol = fit.protocol(budget=60, form=form)
        new = clinic(3000, 200).assign(flag=0, a=lambda t: 2 * t.a)
        shift = np.random.default_rng(0).exponential(0.5, len(new))
        worse_grade = new.grade.map({"none": "mild", "mild": "severe", "severe": "severe"})
        for change in (
            {"a": new.a + shift},
            {"b": new.b - shift},
            {"grade": worse_grade},
            {"flag": 1},
        ):
            for known in (steps[0].columns, [*steps[0].columns, "b"]):
                before, after = (
                    protocol.decide(t[list(known)]) for t in (new, new.assign(**change))
                )
                assert (after["action"].cat.codes >= before["action"].cat.codes).all()

    def test_a_true_direction_costs_nothing(self, known_fit):
        table, new = clinic(2000), clinic(20_000, 2)
        rates = []
        for keys in ({}, {"increasing": ["a", "b"]}):
            protocol = known_fit(study_of(**keys), table, "gp", draws=50).protocol(budget=60)
            referred = protocol.decide(new)["action"] == "refer"
            rates.append(np.average(referred, weights=1 - new.risk))
        assert rates[1] == pytest.approx(rates[0], abs=0.015)


class TestOrderedLevels:
    steps = (bs.Step("Grade", "grade", 10), bs.Step("B", "b", 100))

    @staticmethod
    def table():
        table = clinic(1500)
        table["risk"] = expit(1.5 * table.grade.map(GRADES.index) + table.b - 2)
        return table.assign(y=np.random.default_rng(0).random(1500) < table.risk)

    @pytest.mark.parametrize("form", ["full", "scorecard"])
    def test_they_act_as_their_ranks_and_read_as_words(self, known_fit, form, tmp_path):
        table = self.table()
        typed = table.assign(grade=pd.Categorical(table.grade, GRADES, ordered=True))
        ranks = table.assign(grade=table.grade.map(GRADES.index))
        stated, plain = (
            bs.Study("y", self.steps, **k) for k in ({"ordered": {"grade": GRADES}}, {})
        )
        fits = [
            known_fit(*each, draws=50) for each in ((stated, table), (plain, typed), (plain, ranks))
        ]
        for fit in fits[:2]:
            xr.testing.assert_allclose(fit.risk(), fits[2].risk())
            fit.protocol(budget=80, form=form).save(tmp_path / "protocol.json")
            protocol = bs.load(tmp_path / "protocol.json")
            assert "refer if grade is severe" in str(protocol)
            assert protocol.decide(pd.DataFrame({"grade": ["Severe"]}))["action"][0] == "refer"

    def test_an_unlisted_level_is_refused(self, known_fit):
        with pytest.raises(bs.InputError, match=r"'severe'.*under `ordered`"):
            known_fit(bs.Study("y", self.steps, ordered={"grade": GRADES[:2]}), self.table())

    def test_stata_labels_are_not_taken_for_an_order(self, tmp_path):
        table = self.table()[["grade", "b", "y"]].astype({"grade": "category", "y": int})
        table.to_stata(tmp_path / "cohort.dta")
        assert (
            not load_cohort(bs.Study("y", self.steps), tmp_path / "cohort.dta").columns[0].ordered
        )

    def test_a_linear_treatment_rule_names_the_ranks(self):
        table = self.table().assign(arm=np.arange(1500) % 2)
        effect = table.grade.map(GRADES.index) + table.b - 1
        table["y"] = table.c + table.arm * effect
        trial = bs.Trial(
            outcome="y", arm="arm", covariates=["grade", "b"], ordered={"grade": GRADES}
        )
        draws = effect.to_numpy() + np.random.default_rng(0).normal(0, 0.05, (2, 50, 1))
        rule = bs.from_draws(trial, table, draws, link="linear", seed=1).rule("linear")
        slopes = rule.coefficients / rule.coefficients["b"]
        assert slopes["grade (none 0, mild 1, severe 2)"] == pytest.approx(1, abs=0.05)
        assert np.mean((rule.decide(table)["arm"] == 1) == (effect > 0)) > 0.98


class TestOrders:
    steps = (bs.Step("C", ["c", "sex"], 100), bs.Step("A", "a", 100), bs.Step("B", "b", 100))

    @pytest.fixture(scope="class")
    def fit(self, uncertain_fit):
        """The first test is useless, and the last is the best."""
        return uncertain_fit(bs.Study("y", self.steps), clinic(800))

    @pytest.mark.parametrize("form", ["full", "scorecard"])
    def test_any_order_is_that_of_a_study_written_so(self, uncertain_fit, fit, form, tmp_path):
        fit.protocol(order=["b", "A", "C"], budget=150, form=form).save(tmp_path / "protocol.json")
        protocol = bs.load(tmp_path / "protocol.json")
        rewritten = uncertain_fit(bs.Study("y", self.steps[::-1]), clinic(800))
        new = clinic(3000, 2)
        ours, theirs = protocol.decide(new), rewritten.protocol(budget=150, form=form).decide(new)
        assert np.mean(ours["action"] == theirs["action"]) > 0.97
        assert protocol.decide(new[["b"]])["next_test"].dropna().unique().tolist() == ["A"]
        xr.testing.assert_allclose(fit.performance(protocol), protocol.performance)

    def test_a_subset_never_asks_for_the_other_tests(self, fit):
        protocol = fit.protocol(order=["B"], max_reach={"A": 0.2})
        assert set(protocol.decide(clinic(100)[["b"]])["action"]) == {"rule_out", "refer"}
        assert "Never ordered: C, A." in bs.report(fit, protocol=protocol).html

    def test_the_best_is_found_and_the_first_screen_says_so(self, fit):
        best = fit.protocol(order="best", budget=170)
        assert [step.name for step in best.study.steps][:2] == ["B", "A"]
        page = bs.report(fit, protocol=fit.protocol(budget=170))
        assert "Another order is clearly better: B → A" in page.html.split("</section>")[0]
        assert "stated order" in page.html
        assert not bs.report(fit, protocol=best).notes

    def test_the_figures_of_a_lucky_winner_allow_for_its_luck(self, uncertain_fit):
        table = clinic(300)
        table["y"] = 1 * (np.random.default_rng(3).random(300) < expit(table.a + table.b + table.c))
        fit = uncertain_fit(bs.Study("y", [bs.Step(n.upper(), n, 100) for n in "abc"]), table)
        best = fit.protocol(order="best", budget=150)
        counts, performance = best.definition.counts, best.performance.mean()
        counted = counts.false_alarms / (counts.false_alarms + counts.cleared)
        assert 0.005 < performance["fpr"] - counted < 0.04
        assert performance["tpr"] < (counts.caught + 0.5) / (counts.caught + counts.missed + 1)
        compared = fit.compare(budget=150, protocols={"Best": best}).sel(strategy="Best")
        np.testing.assert_allclose(compared["fpr"], best.performance["fpr"], atol=1e-5)

    def test_orders_that_a_constraint_bars_are_left_out_or_refused(self, floored):
        assert floored.compare()["strategy"].to_numpy().tolist() == [
            "History",
            "History + B",
            "History → B",
        ]
        with pytest.raises(bs.InputError, match="not a column of the first step, 'B'"):
            floored.protocol(order=["B", "History"])

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"order": ["A", "Z"]}, "order: 'Z' is not a step"),
            ({"order": ["A", "a"]}, "named twice"),
            ({"order": []}, "order is empty"),
            ({"order": ["A", "B"], "budget": 50}, "below the cost of 'A'"),
            ({"order": ["A", "B"], "max_reach": {"A": 0.5}}, "every patient has 'A'"),
            ({"order": ["A", "B"], "max_reach": {"Z": 0.5}}, "max_reach: 'Z' is not a step"),
            ({"order": "best", "budget": 50}, "No order"),
        ],
    )
    def test_bad_orders_are_refused(self, fit, options, message):
        with pytest.raises(bs.InputError, match=message):
            fit.protocol(**options)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"min_tpr_by": {"b": 0.8}}, "not a column of the first step"),
        ({"min_tpr_by": {"a": 0.8}}, "add a column of its bands"),
        ({"min_tpr_by": {"band": 80}}, "write 0.8"),
        ({"min_tpr_by": {"band": 0.8}, "max_fpr": 0.1}, "needs min_tpr"),
        ({"min_tpr_by": {"band": 0.8}, "increasing": "band"}, "named twice"),
        ({"increasing": "a", "decreasing": "A"}, "named twice"),
        ({"increasing": "sex"}, "have no order"),
        ({"decreasing": "z"}, "not a column of a step"),
        ({"ordered": {"band": ["young", "Young"]}}, "each once"),
    ],
)
def test_bad_constraints_are_refused(keys, message):
    with pytest.raises(bs.InputError, match=message):
        load_cohort(study_of(**keys), clinic(50))


def test_the_last_step_cannot_be_barred_a_verdict():
    with pytest.raises(bs.InputError, match="last step, 'B', must be able"):
        bs.Study("y", [bs.Step("A", "a", 1), bs.Step("B", "b", 1, refer=False)])
