"""Every design at once, from the model to the report and back from a file."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import expit

import bayesseq as bs
from bayesseq.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
KEYS = {"cluster": "site", "weight": "w", "time": "t", "horizon": 1, "positive": 1, "competing": 2}
STEPS = [bs.Step("A", "a", 1), bs.Step("B", "b", 10)]
SHORT = {"draws": 150, "chains": 2, "seed": 1, "retry": False}


def patients(sites, size=900, seed=0):
    """Synthetic. The sites' intercepts have a standard deviation of 0.8, and the arm no effect."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((size, 2)), columns=["a", "b"])
    site = rng.integers(sites, size=size)
    shift = 0.8 * rng.standard_normal(sites)[site]
    case = rng.random(size) < expit(1.5 * table.a + table.b + shift)
    other = ~case & (rng.random(size) < 0.1)
    event, lost = np.where(case | other, rng.random(size), 2), rng.exponential(3, size)
    return table.assign(
        y=np.select([lost < event, case, other], [0, 1, 2]),
        t=np.minimum(event, lost),
        site=[f"<b>{each}" for each in site],
        w=rng.uniform(1, 2, size),
        arm=site % 2,
        shift=shift,
    )


@pytest.fixture(scope="module")
def fit():
    return bs.fit(bs.Study("y", STEPS, **KEYS), patients(20), link="logistic", **SHORT)


def test_the_model_finds_the_sites_intercepts_and_no_rule_uses_them(fit):
    table = patients(20)
    found = fit.posterior["cluster_effect"].mean(["chain", "draw"]).to_numpy()
    assert np.corrcoef(found[fit.cohort.design.clusters], table["shift"])[0, 1] > 0.7
    assert 0.4 < float(fit.posterior["cluster_scale"].mean()) < 1.3
    assert set(fit.protocol().decide(table[["a", "b"]])["action"]) == {"rule_out", "refer"}


def test_arvizs_groups_are_those_of_the_model_for_the_known_outcomes(fit):
    tree = fit.to_datatree(log_likelihood=True, posterior_predictive=True)
    known = fit.cohort.design.known
    theirs = pm.compute_log_likelihood(
        xr.DataTree.from_dict({"posterior": fit.posterior}), model=fit.model, progressbar=False
    )["log_likelihood"]["outcome"]
    np.testing.assert_allclose(tree["log_likelihood"]["outcome"], theirs[..., known], atol=1e-3)
    assert tree["observed_data"].sizes["patient"] == known.sum() < len(known)
    assert tree["posterior_predictive"].sizes["patient"] == known.sum()
    assert 5 < az.loo(tree).p < 30


def test_a_saved_fit_gives_the_same_results(fit, tmp_path):
    fit.save(tmp_path / "results.nc")
    loaded = bs.load(tmp_path / "results.nc")
    xr.testing.assert_equal(loaded.front(budget=4), fit.front(budget=4))
    assert loaded.protocol(budget=4) == fit.protocol(budget=4)
    assert b"<b>" not in (tmp_path / "results.nc").read_bytes()
    fit.protocol().save(tmp_path / "protocol.json")
    other = patients(20, seed=1)
    saved, own = (
        each.evaluate(other).table for each in (bs.load(tmp_path / "protocol.json"), fit.protocol())
    )
    pd.testing.assert_frame_equal(saved, own)
    assert 0.85 < own["tpr"].item() < 1


def test_the_report_states_the_design_first_and_accounts_for_everyone(fit):
    page = bs.report(fit)
    opening = page.html[: page.html.index("</section>")]
    assert all(words in opening for words in ("Follow-up ended", "20 clusters", "weighted by w"))
    flow = page.tables["participants"]
    assert flow["patients"].sum() == 900 == flow[["positive", "negative", "unknown"]].sum(axis=None)
    assert "Aalen–Johansen" in page.html
    assert fit.owl_rules(budget=4).sizes["draw"] == 150


def test_cross_validation_holds_whole_clusters_out():
    table, study = patients(20), bs.Study("y", STEPS, **KEYS)
    result = bs.cross_validate(study, table, folds=2, link="logistic", **SHORT)
    assert (result.decisions["fold"].groupby(table.site).nunique() == 1).all()
    assert 0.85 < result.pooled["tpr"].item() < 1
    with pytest.raises(bs.InputError, match="divides clusters"):
        bs.cross_validate(study, table.assign(half=np.arange(900) % 2), by="half")


def test_with_few_sites_the_command_reports_each_left_out(tmp_path, capsys):
    patients(3).assign(y=lambda t: t.y.eq(1).astype(int)).to_csv(tmp_path / "data.csv")
    (tmp_path / "study.toml").write_text(
        'outcome = "y"\ncluster = "site"\nlink = "logistic"\nseed = 1\nchains = 2\ndraws = 600\n'
        'steps = [{name = "A", columns = "a", cost = 1}, {name = "B", columns = "b", cost = 10}]'
    )
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "run",
                str(tmp_path / "study.toml"),
                "--data",
                str(tmp_path / "data.csv"),
                "--out",
                str(tmp_path / "out"),
            ]
        )
    assert "With only 3 sites in site" in capsys.readouterr().out
    html = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    sites = html[html.index('<table id="sites">') :].split("</table>")[0]
    assert sites.count("<th>&lt;b&gt;") == 3


def test_a_cluster_randomised_trial_is_as_unsure_as_its_sites_make_it(tmp_path):
    table = patients(20)
    trial = bs.Trial(outcome="y", arm="arm", covariates=["a", "b"], **KEYS)
    fit = bs.fit(trial, table, link="linear", **SHORT)
    rule = fit.rule()
    by_site = table.assign(case=table.y == 1).groupby("site")[["case", "arm"]].mean()
    error = np.sqrt((by_site.groupby("arm")["case"].sem() ** 2).sum())
    assert float(rule.performance["average_effect"].std()) == pytest.approx(error, rel=0.45)
    assert float(fit.effect()["effect"].mean("patient").std()) == pytest.approx(error, rel=0.45)
    assert rule.verdict == "alike"
    with pytest.warns(UserWarning, match="Follow-up ended|clusters|weighted"):
        observed = rule.evaluate(table).iloc[0]
    width = observed["average_effect_upper"] - observed["average_effect_lower"]
    assert width == pytest.approx(2 * 1.73 * error, rel=0.45)
    assert "y by t 1" in bs.report(fit, rule=rule).html
    fit.save(tmp_path / "trial.nc")
    assert bs.load(tmp_path / "trial.nc").rule() == rule


def test_routine_care_leaves_later_tests_and_outcomes_missing_together():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((2500, 2)), columns=["a", "b"])
    table["y"] = 1.0 * (rng.random(2500) < expit(1.5 * table.a + table.b))
    tested = rng.random(2500) < expit(0.5 + table.a)
    known = tested & (rng.random(2500) < expit(1 + table.b))
    study = bs.Study("y", STEPS, missing="impute")
    routine = table.assign(b=table.b.where(tested), y=table.y.where(known))
    fit = bs.fit(study, routine, link="logistic", **SHORT | {"draws": 50})
    practice = bs.practice(study, {"A": "everyone", "B": {"refer": {"b": {"above": -0.5}}}})
    stated = fit.performance(practice).mean()
    whole, naive = ((t.b > -0.5).groupby(t.y).mean() for t in (table, routine))
    np.testing.assert_allclose([stated["fpr"], stated["tpr"]], whole, atol=0.04)
    assert float(stated["prevalence"]) == pytest.approx(table.y.mean(), abs=0.04)
    assert naive[0] > whole[0] + 0.06
