import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesseq as bs
from bayesseq.cross_validation import summarise
from benchmarks import runner
from benchmarks.scenarios import HARD

STUDY = bs.synthetic.prostate_study()
COHORT = bs.synthetic.prostate().assign(site=np.resize(["north", "south", "west"], 311))
LINEAR = {"budget": 2000, "methods": "linear", "seed": 1}
QUICK = {"budget": 2000, "link": "logistic", "draws": 100, "chains": 1, "retry": False, "seed": 1}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def both():
    with pytest.warns(bs.ConvergenceWarning):
        return bs.cross_validate(STUDY, COHORT, folds=2, methods=["protocol", "linear"], **QUICK)


def test_each_site_is_decided_by_a_rule_that_never_saw_it():
    result = bs.cross_validate(STUDY, COHORT, by="site", **LINEAR)
    for site, patients in COHORT.groupby("site"):
        rule = bs.baselines.plug_in(STUDY, COHORT.drop(patients.index), budget=2000)
        decided = rule.decide(patients)
        fpr, tpr = (decided["action"] == "refer").groupby(patients["cancer"]).mean()
        found = result.folds.loc[("linear", 1, site), ["tpr", "fpr", "expected_cost"]]
        assert found.tolist() == pytest.approx([tpr, fpr, decided["cost_so_far"].mean()])
    assert "3 folds by site" in repr(result)
    assert "west" in repr(result)


def test_stratified_folds_hold_each_patient_out_once_a_repeat():
    result = bs.cross_validate(STUDY, COHORT, repeats=3, **LINEAR)
    assert set(result.folds["cases"]) == {31, 32}
    folds = result.decisions.pivot(columns="repeat", values="fold")
    assert folds.shape == (311, 3)
    assert (folds[1] != folds[2]).mean() > 0.6


def test_groups_can_share_folds():
    cohort = COHORT.assign(family=COHORT.index // 4)
    result = bs.cross_validate(STUDY, cohort, by="family", folds=4, **LINEAR)
    assert len(result.folds) == 4
    assert set(result.decisions["fold"].groupby(cohort["family"]).nunique()) == {1}


def test_intervals_reflect_the_patients_and_not_the_repeats():
    decisions = bs.cross_validate(STUDY, COHORT, **LINEAR).decisions
    once, twice = (
        summarise(decisions, STUDY),
        summarise(pd.concat([decisions] * 2), STUDY, repeats=2),
    )
    pd.testing.assert_series_equal(once, twice)
    caught = round(157 * once["tpr"])
    jeffreys = stats.beta.interval(0.9, caught + 0.5, 157 - caught + 0.5)
    assert once[["tpr_lower", "tpr_upper"]].tolist() == pytest.approx(jeffreys)
    cost = decisions["cost_so_far"]
    assert once["expected_cost_upper"] == pytest.approx(cost.mean() + 1.645 * cost.sem(), rel=1e-3)


def test_cost_honours_prevalence_and_referrals():
    study = bs.Study("cancer", STUDY.steps, prevalence=0.1, referral_cost=500)
    result = bs.cross_validate(study, COHORT, **LINEAR)
    spent = result.decisions.eval("cost_so_far + 500 * (action == 'refer')")
    expected = spent.groupby(result.decisions["outcome"]).mean() @ [0.9, 0.1]
    assert result.pooled.loc["linear", "expected_cost"] == pytest.approx(expected)


def test_a_category_unseen_in_training_leaves_patients_undecided():
    scanner = np.where(
        (COHORT["site"] == "west") & (COHORT.index < 200), "new", np.resize(["a", "b"], 311)
    )
    study = bs.Study("cancer", [*STUDY.steps[:2], bs.Step("MRI", ["mri", "scanner"], 4419)])
    result = bs.cross_validate(study, COHORT.assign(scanner=scanner), by="site", **LINEAR)
    waiting = result.decisions.query("action == 'test'")
    assert len(waiting) == result.pooled.loc["linear", "undecided"] > 5
    assert set(scanner[waiting.index]) == {"new"}
    assert "Undecided patients" in repr(result)

    pooled = result.pooled.loc["linear"]
    for action, side, sign in (("rule_out", "lower", 1), ("refer", "upper", -1)):
        actions = result.decisions["action"].where(lambda given: given != "test", action)
        extreme = summarise(result.decisions.assign(action=actions), study)
        assert pooled[f"fpr_{side}"] == pytest.approx(extreme[f"fpr_{side}"])
        assert sign * (pooled["fpr"] - extreme["fpr"]) > 0


def test_a_site_without_cases_has_no_tpr():
    cohort = COHORT[(COHORT["site"] != "west") | (COHORT["cancer"] == 0)]
    result = bs.cross_validate(STUDY, cohort, by="site", **LINEAR)
    assert result.folds["tpr"].isna().tolist() == [False, False, True]
    assert "nan" not in repr(result)


def test_a_file_with_dropped_rows_keeps_its_groups_aligned(tmp_path):
    cohort = COHORT.assign(mri=COHORT["mri"].mask(COHORT.index % 7 == 0))
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    study = bs.Study("cancer", STUDY.steps, missing="drop")
    with pytest.warns(UserWarning, match="Left out 45"):
        result = bs.cross_validate(study, tmp_path / "cohort.csv", by="site", **LINEAR)
    clean = bs.cross_validate(study, cohort.dropna(), by="site", **LINEAR)
    pd.testing.assert_frame_equal(result.folds, clean.folds)
    assert "Left out 45" in repr(result)


def test_the_protocol_and_the_plug_in_share_their_folds(both):
    folds = both.decisions.pivot(columns="method", values="fold")
    assert folds["protocol"].equals(folds["linear"])
    assert both.pooled.loc["protocol", "tpr"] > 0.85
    assert both.pooled.loc["protocol", "fpr"] < 0.85
    with pytest.raises(dataclasses.FrozenInstanceError):
        both.seed = 2


def test_a_poor_fit_never_looks_like_a_good_one(both):
    assert not both.converged
    assert "NOT CONVERGED in 2 of 2 folds" in repr(both)


@pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
def test_options_reach_the_protocol(both):
    bolder = bs.cross_validate(STUDY, COHORT, folds=2, assurance=0.5, **QUICK)
    assert bolder.pooled.loc["protocol", "fpr"] < both.pooled.loc["protocol", "fpr"]


@pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
def test_held_out_patients_are_not_imputed():
    gaps = COHORT.index % 3 == 0
    study = bs.Study("cancer", STUDY.steps, missing="impute")
    result = bs.cross_validate(study, COHORT.assign(mri=COHORT["mri"].mask(gaps)), folds=2, **QUICK)
    lacking = result.decisions.sort_index()[gaps]
    assert "MRI" not in set(lacking["step"])
    assert (lacking["next_test"] == "MRI").sum() == result.pooled.loc["protocol", "undecided"] > 0


@pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
def test_a_lottery_is_drawn_for_the_held_out_patients():
    scenario = HARD["2-levels"]
    options = QUICK | {"budget": 50 + 760 / 4, "lottery": True}
    result = bs.cross_validate(scenario.study(), scenario.cohort(0), folds=2, **options)
    # Each level holds half of the patients, so only a lottery tests fewer.
    assert (
        0
        < (result.decisions["step"] == "second").groupby(result.decisions["fold"]).mean().max()
        < 0.35
    )


def test_a_dask_cluster_gives_the_same_results(both, client):
    with pytest.warns(bs.ConvergenceWarning):
        remote = bs.cross_validate(
            STUDY, COHORT, folds=2, methods=["protocol", "linear"], client=client, **QUICK
        )
    pd.testing.assert_frame_equal(remote.decisions, both.decisions, check_exact=True)


def test_worker_processes_give_the_same_results():
    here, there = (bs.cross_validate(STUDY, COHORT, workers=n, **LINEAR) for n in (1, 2))
    pd.testing.assert_frame_equal(here.decisions, there.decisions, check_exact=True)


def test_an_error_on_the_cluster_names_its_fold(client):
    study = bs.Study("cancer", STUDY.steps, referral_cost=1e5)
    with pytest.raises(bs.InputError, match=r"without fold 1: .*Raise the budget"):
        bs.cross_validate(study, COHORT, client=client, **LINEAR)


def test_a_study_on_the_cluster_gives_the_same_results(client, tmp_path):
    def values(*arguments):
        options = runner.parser("").parse_args(arguments)
        tasks = runner.plan({("setting", "method"): 4}, options)
        return runner.run("study", lambda task: {"seed": task.seed}, tasks, options)["seed"]

    remote = values("--runs", str(tmp_path / "remote"), "--dask", client.scheduler.address)
    assert remote.equals(values("--runs", str(tmp_path / "local")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to 311"),
        ({"repeats": 0}, "at least 1"),
        ({"repeats": 10**6}, "Too many fits"),
        ({"by": "sight"}, "site"),
        ({"by": "site", "repeats": 2}, "every repeat is the same"),
        ({"by": "cancer"}, "same outcome"),
        ({"by": "ward"}, "blank in row 2"),
        ({"budget": 10}, "below the cost"),
        ({"methods": "linaer"}, "linear"),
        ({"methods": "linear", "link": "gp"}, "applies only"),
        ({"assurence": 0.8}, "assurance"),
        ({"model": object()}, "holds every patient"),
        ({"ci_prob": 95}, "below 1"),
    ],
)
def test_bad_options_are_refused_before_any_fit(options, message):
    cohort = COHORT.assign(ward=COHORT["site"].mask(COHORT.index == 2))
    with pytest.raises(bs.InputError, match=message):
        bs.cross_validate(STUDY, cohort, **options)
