from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit, log_expit

import bayesseq as bs
from bayesseq.links import compiling

STUDY = bs.Study("y", [bs.Step("only", ["x"], 1)])


def cohort(n=40):
    rng = np.random.default_rng(2)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": rng.random(n) < expit(0.5 + x)})


def test_whitened_sampling_gives_the_posterior_of_quadrature():
    data = cohort()
    fit = bs.fit(STUDY, data, link="logistic", draws=3000, seed=1)
    # The slope's prior is a scale mixture of normals; integrate it on quantiles of its scales.
    levels = (np.arange(100) + 0.5) / 100
    scales = np.outer(2 * stats.t(4).ppf(0.5 + levels / 2), stats.lognorm(0.7).ppf(levels)).ravel()
    slope, intercept = np.linspace(-2, 4, 600), np.linspace(-2, 3, 101)
    prior = np.diff([stats.norm.cdf(edge / scales).mean() for edge in (*slope - 0.005, 4.005)])
    x, sign = stats.zscore(data["x"].to_numpy()), 2.0 * data["y"].to_numpy() - 1
    log_odds = intercept[:, None, None] + slope[:, None] * x
    density = np.exp(log_expit(sign * log_odds).sum(axis=2)) * prior
    marginal = stats.norm(0, 2.5).pdf(intercept) @ density
    mean = np.average(slope, weights=marginal)
    sd = np.sqrt(np.average((slope - mean) ** 2, weights=marginal))
    assert float(fit.posterior["coefficient"].mean()) == pytest.approx(mean, abs=0.025)
    assert float(fit.posterior["coefficient"].std()) == pytest.approx(sd, abs=0.025)


def test_a_reused_compilation_gives_the_draws_of_a_fresh_one(monkeypatch):
    run = partial(bs.fit, STUDY, link="logistic", draws=500, seed=1)
    run(cohort(40))
    reused = run(cohort(90))
    monkeypatch.setattr(compiling, "_kept", {})
    monkeypatch.setenv("BAYESSEQ_THREADS", "1")
    assert reused.posterior.equals(run(cohort(90)).posterior)


def test_a_large_cohort_learns_the_shape_of_the_link(tmp_path):
    data = bs.synthetic.scenario("unimodal", 5000, 2)
    fit = bs.fit(bs.synthetic.scenario_study(2), data, seed=1)
    assert "coefficient_mixing" not in fit.model
    curve = fit.posterior["coefficient"].sel(feature=[f"link (GP {k})" for k in range(1, 6)])
    assert abs(curve.mean(("chain", "draw")) / curve.std(("chain", "draw"))).max() > 2
    risk = fit.risk()["risk"].isel(step=-1).mean(("chain", "draw")).to_numpy()
    assert np.abs(risk - data["risk"]).mean() < 0.03
    fit.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").front(budget=400).equals(fit.front(budget=400))


def test_priors_can_be_read_replaced_and_simulated():
    tight = {"linear_scale": partial(pm.HalfNormal, sigma=0.001)}
    model = bs.build_model(STUDY, cohort(), link="logistic", priors=tight)
    assert "linear_scale ~ HalfNormal(0, 0.001)" in model.str_repr()
    assert model.coords["feature"] == ("x",)
    prior = pm.sample_prior_predictive(200, model=model, random_seed=1)
    assert float(prior["prior"]["risk"].std("patient").max()) < 0.01
    assert prior["prior_predictive"]["outcome"].shape == (1, 200, 40)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"linear_scal": pm.HalfNormal}, "Did you mean 'linear_scale'"),
        ({"intercept": 1}, "function"),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises(bs.InputError, match=message):
        bs.build_model(STUDY, cohort(), priors=priors)


def test_an_edited_model_that_stays_poor_never_looks_good(tmp_path):
    model = bs.build_model(STUDY, cohort(), link="logistic")
    with pytest.raises(bs.InputError, match="other patients"):
        bs.fit(STUDY, cohort()[::-1], model=model)
    with model:
        wells = pm.Normal("wells", shape=8)
        pm.Potential("barrier", -1000 * (wells**2 - 1) ** 2)
    with pytest.warns(bs.ConvergenceWarning, match="R-hat"):
        fit = bs.fit(STUDY, cohort(), model=model, link="logistic", draws=200, seed=1)
    assert fit.convergence.attempts == 3
    protocol = fit.protocol()
    assert "NOT CONVERGED" in repr(fit)
    assert repr(protocol).startswith("NOT CONVERGED")
    assert fit.front().attrs["converged"] == protocol.performance.attrs["converged"] == 0
    fit.save(tmp_path / "fit.nc")
    protocol.save(tmp_path / "protocol.json")
    with pytest.warns(bs.ConvergenceWarning):
        bs.load(tmp_path / "fit.nc")
    with pytest.warns(bs.ConvergenceWarning):
        bs.load(tmp_path / "protocol.json").decide(cohort())


@pytest.mark.parametrize(
    "options", [{"draws": 0}, {"chains": 1.5}, {"draws": 10**6}, {"link": "probit"}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(bs.InputError, match=next(iter(options))):
        bs.fit(STUDY, cohort(), **options)


def test_nearly_separate_outcomes_converge_at_the_first_attempt():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"x": rng.lognormal(size=400), "z": rng.integers(0, 2, 400)})
    table["y"] = (table["x"] > 2) & (table["z"] == 0)
    found = bs.fit(bs.Study("y", [bs.Step("only", ["x", "z"], 1)]), table, seed=1).convergence
    assert found.converged and found.attempts == 1
