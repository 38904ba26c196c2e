import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import norm

from bayesseq.cohort import Trial, load_trial
from bayesseq.cohort.synthetic_trials import synthetic_trial
from bayesseq.links.trial.horseshoe import approximate_horseshoe
from bayesseq.links.trial.model import add_effect, model_data, outcome_model
from bayesseq.links.trial.predictor import arm_codes
from bayesseq.links.trial.structure import Structure


def prepared(binary, **design):
    table = synthetic_trial("circle", 300, seed=1)
    table = table.assign(site=table.index**2 % 13, w=1 + table.index % 3)
    if binary:
        table["outcome"] = table.outcome > 1
    keys = {"outcome": "outcome", "arm": "arm", "treatment": "new", **design}
    data = load_trial(Trial(covariates=["x1", "x2"], adjust=["x3"], **keys), table)
    propensity = np.linspace([0.7, 0.3], [0.3, 0.7], len(data))
    design = Structure.of(data, data.values, propensity, smooth=True).fit(np.arange(300)).predictor
    coefficients = np.random.default_rng(0).normal(scale=0.1, size=len(design.blocks()) + 2)
    return data, design, design.features(data.values, propensity), coefficients


def evaluate(model, expression, design, coefficients, **more):
    intercept, main_effect = coefficients[design.constants] / design.unit
    point = {
        "coefficient": np.delete(coefficients, design.constants),
        "intercept": intercept,
        "main_effect": main_effect,
        "noise": 0.7,
        **more,
    }
    point = {model[name]: value for name, value in point.items() if name in model}
    return expression.eval(point, mode="FAST_COMPILE", on_unused_input="ignore")


@pytest.mark.parametrize(
    "keys", [{}, {"weight": "w"}, {"cluster": "site"}, {"weight": "w", "cluster": "site"}], ids=str
)
def test_condensing_the_rows_keeps_the_likelihood(keys):
    data, design, features, coefficients = prepared(binary=False, **keys)
    inputs = model_data(design, features, data, np.zeros(len(data)), condense=True)
    assert len(inputs["observed"]) < 0.6 * len(data)
    model = outcome_model(design, type(data.outcome), inputs)
    sites = np.random.default_rng(1).normal(size=7)
    at = design, coefficients
    mean = evaluate(model, model["outcome"].owner.inputs[-2], *at, cluster_effect=sites)
    ours = norm.logpdf(inputs["observed"], mean, 0.7).sum()
    ours += evaluate(model, model["condensed"], *at).sum() + inputs["zero_rows"][0] * norm.logpdf(0)
    control, treatment = design.outcomes(features, coefficients)
    residuals = (data.outcome.values - np.where(data.treated, treatment, control)) / design.spread
    residuals -= sites[data.intercepts] if "cluster" in keys else 0
    assert ours == pytest.approx(data.likelihood_weights @ norm.logpdf(residuals, scale=0.7))


@pytest.mark.parametrize("binary", [False, True])
def test_the_models_effect_is_the_difference_of_expected_outcomes(binary):
    data, design, features, coefficients = prepared(binary)
    inputs = model_data(design, features, data, np.zeros(len(data)), condense=False)
    model = outcome_model(design, type(data.outcome), inputs)
    add_effect(model, design, features)
    control, treatment = design.outcomes(features, coefficients)
    effect = evaluate(model, model["effect"], design, coefficients)
    np.testing.assert_allclose(effect, treatment - control, atol=1e-12)
    np.testing.assert_allclose(effect, design.effects(features, coefficients)[0], atol=1e-12)


@pytest.mark.parametrize("arms", [2, 3, 5])
def test_every_two_arms_have_the_same_prior_for_their_difference(arms):
    np.testing.assert_allclose(pdist(arm_codes(arms)), 1)


@pytest.mark.parametrize(("dense", "spread"), [(False, 1), (True, 1), (True, 2.5)])
def test_the_approximation_matches_monte_carlo_integration_of_the_horseshoe(dense, spread):
    n, rng = 2000, np.random.default_rng(0)
    x = np.linalg.qr(rng.normal(size=(n, 21)))[0] * np.sqrt(n)
    estimates = np.r_[6, -4, 2.5, spread * rng.normal(size=17)] / np.sqrt(n)
    amplitude = np.full(20, 20**-0.5)
    fitted = approximate_horseshoe(
        x[:, :20],
        x[:, :20] @ estimates + x[:, 20],
        np.ones(n),
        binary=False,
        amplitude=amplitude,
        block=np.arange(20),
        group=np.zeros(20, dtype=int),
        dense=np.array([dense]),
    )
    shared = norm.ppf(0.5 + (np.arange(600) + 0.5) / 1200) * 0.25
    variance = (amplitude[0] * np.outer(shared, rng.standard_cauchy(500)))[..., None] ** 2
    variance += dense * (amplitude[0] * rng.gamma(0.25, 0.5, (600, 1, 1))) ** 2
    likelihood = norm.pdf(estimates, scale=np.sqrt(variance + 1 / n))
    kept = (likelihood * variance / (variance + 1 / n)).sum(axis=1) / likelihood.sum(axis=1)
    exact = estimates * np.average(kept, axis=0, weights=likelihood.mean(axis=1).prod(axis=1))
    np.testing.assert_allclose(
        fitted.mean * np.sqrt(n), exact * np.sqrt(n), atol=0.1 + 0.05 * dense
    )
