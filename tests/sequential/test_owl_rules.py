import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit, logit

import bayesseq as bs
from bayesseq.cohort.goals import Limit
from bayesseq.dual import solve
from bayesseq.sequential.owl_rules import scaled_prices

pytestmark = pytest.mark.filterwarnings("ignore:NOT CONVERGED")  # these few draws are independent


def true_fit(n=3000, **keys):
    table = bs.synthetic.scenario("logistic", n)
    noise = 0.02 * np.random.default_rng(0).standard_normal((2, 20, 1))
    study = bs.Study("y", bs.synthetic.scenario_study().steps, **keys)
    risk = expit(logit(table["risk"].to_numpy()) + noise)
    return bs.from_draws(study, table, risk, link="logistic", seed=1), table


@pytest.fixture(scope="module")
def rules(demo_fit):
    return demo_fit.owl_rules(budget=2000)


def test_backward_induction_gives_the_solver_s_lagrangian(demo_fit):
    chain, problem = demo_fit.pathway.mean_chain[0], demo_fit.pathway.problem
    limit = Limit(1000)
    prices = scaled_prices(chain, problem, limit)
    least = chain.mass[0, 0] @ prices.action_losses(chain, problem.barred)[0, 0].min(axis=0)
    best = solve(chain, problem.most_accurate(limit), problem.bounds(limit)[None])
    assert least == pytest.approx(best.outcomes[0, 0] @ prices.outcomes[0, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("keys", "limit"),
    [
        ({}, {"max_reach": {"x2": 0.3}}),
        ({"max_fpr": 0.1}, {"budget": 300}),
        ({"prevalence": 0.2, "referral_cost": 200}, {"budget": 400}),
    ],
)
def test_where_the_truth_is_linear_the_rules_are_the_optimum(keys, limit):
    fit, _ = true_fit(**keys)
    rules, front = fit.owl_rules(**limit).mean(["chain", "draw"]), fit.front(**limit).mean()
    error, guarded, target = ("tpr", "fpr", 0.1) if "max_fpr" in keys else ("fpr", "tpr", 0.9)
    assert rules[guarded] == pytest.approx(target, abs=0.01)
    assert rules[error] == pytest.approx(float(front[error]), abs=0.015)
    assert rules["expected_cost"] == pytest.approx(float(front["expected_cost"]), rel=0.05)
    last = rules["per_unit"].sel(step="x2", decision="refer")
    assert last[0] / last[1] == pytest.approx(1, abs=0.06)  # a narrow band of x1 gets there
    first = rules.sel(step="x1", term="x1")
    cuts = -first["intercept"] / first["per_unit"]
    expected = [front["marker_rule_out"], front["marker_refer"]]
    np.testing.assert_allclose(cuts, expected, atol=0.06)


def test_the_published_rules_give_the_stated_performance(demo_fit, rules):
    values = xr.DataArray(bs.synthetic.prostate().iloc[:, :3].to_numpy(), dims=["patient", "term"])
    fires = xr.dot(rules["per_unit"], values, dim="term") + rules["intercept"] > 0
    waiting, referred = True, False
    for step in rules["step"].values:
        rule_out, refer = (
            fires.sel(step=step, decision=d, drop=True) for d in ("rule_out", "refer")
        )
        referred, waiting = referred | (waiting & refer), waiting & ~refer & ~rule_out
    assert not waiting.any()
    table = demo_fit.draws.table(0)
    log_odds, weights = table.draw(table.draws)
    cases = weights * expit(log_odds)
    tpr = (cases * referred.values.reshape(cases.shape)).sum(axis=1) / cases.sum(axis=1)
    np.testing.assert_allclose(rules["tpr"].values.ravel(), tpr, atol=1e-4)
    assert not rules["coefficient"].sel(step="MPS2", term="mri = 1").any()


def test_arviz_accepts_them_and_they_are_saved(demo_fit, rules, tmp_path):
    assert all(v.dims[:2] == ("chain", "draw") and np.isfinite(v).all() for v in rules.values())
    assert rules.attrs["duality_gap"] < 1e-3
    demo_fit.save(tmp_path / "results.nc", owl_rules=rules)
    xr.testing.assert_equal(bs.load(tmp_path / "results.nc").saved["owl_rules"], rules)
    summary = az.summary(demo_fit.to_datatree(owl_rules=rules), group="owl_rules", kind="stats")
    assert float(summary.loc["tpr", "mean"]) == pytest.approx(0.9, abs=0.015)


def test_limits_at_the_extremes_and_none(monkeypatch):
    fit, _ = true_fit(500)
    assert fit.owl_rules(budget=50)["reach"].max() == 0
    sweet = fit.owl_rules()
    expected = float(fit.front(budget=50)["sweet_spot"].mean())
    assert sweet["expected_cost"].mean() == pytest.approx(expected, rel=0.1)
    monkeypatch.setenv("BAYESSEQ_THREADS", "1")
    xr.testing.assert_identical(fit.owl_rules(), sweet)
    with pytest.raises(bs.InputError, match="not both"):
        fit.owl_rules(budget=100, max_reach={"x2": 0.5})


def test_equal_patients_whom_the_optimum_splits_get_the_safer_action():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 2, (400, 2)), columns=["x1", "x2"])
    log_odds = (2 * table["x1"] + 3 * table["x2"] - 2).to_numpy()
    table["y"] = (rng.random(400) < expit(log_odds)).astype(int)
    risk = expit(log_odds + 0.1 * rng.standard_normal((2, 20, 1)))
    fit = bs.from_draws(bs.synthetic.scenario_study(), table, risk, seed=1)
    assert fit.owl_rules(budget=600)["tpr"].min() >= 0.9


def test_rules_and_scorecards_follow_each_imputation():
    table = bs.synthetic.prostate()
    table.loc[::7, "mps2"] = np.nan
    study = bs.synthetic.prostate_study().model_copy(update={"missing": "impute"})
    fit = bs.fit(study, table, draws=100, chains=2, seed=1, retry=False)
    rules, front = fit.owl_rules(budget=1500), fit.front(budget=1500)
    assert rules["tpr"].mean() == pytest.approx(0.9, abs=0.015)
    assert xr.corr(rules["fpr"], front["fpr"].squeeze("budget")) > 0.6
    card = fit.protocol(budget=1500, form="scorecard")
    assert card.performance["tpr"].mean() > 0.9
    assert card.performance["expected_cost"].mean() < 1520


def test_a_large_cohort_s_sample_gives_the_rules_of_all_its_patients(monkeypatch):
    fit, _ = true_fit(12_000, prevalence=0.05)
    sampled = fit.owl_rules(budget=300).mean(["chain", "draw"])
    monkeypatch.setattr("bayesseq.sequential.owl_rules._SAMPLED", 12_000)
    whole = fit.owl_rules(budget=300).mean(["chain", "draw"])
    assert not sampled.equals(whole)
    for name, within in (("coefficient", 0.01), ("tpr", 0.003), ("fpr", 0.003), ("reach", 0.005)):
        assert abs(sampled[name] - whole[name]).max() < within
