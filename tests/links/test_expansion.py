import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit, log_expit

import bayesseq as bs
from bayesseq.links import expansion, sampling
from bayesseq.links.compiling import data_of

STUDY = bs.Study("y", [bs.Step("only", ["x"], 1)], weight="w")


@pytest.fixture(scope="module")
def table():
    """So few cases that the posterior is skewed, and a quadratic alone would be off."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=2500)
    y = rng.random(2500) < expit(1.5 * x - 4)
    return pd.DataFrame({"x": x, "y": y, "w": rng.uniform(0.8, 1.2, 2500)})


@pytest.mark.parametrize("kind", ["study", "trial", "sites"])
def test_the_corrected_expansion_gives_the_posterior_of_the_exact_model(kind, table, monkeypatch):
    spec, link, verdicts = STUDY, "logistic", []
    if kind == "trial":
        table = table.assign(arm=table.index % 2, y=table["y"] | (table["w"] > 1.18))
        spec, link = bs.Trial(outcome="y", arm="arm", covariates=["x"]), "linear"
    elif kind == "sites":
        site = table.index % 4
        table = table.assign(site=site, y=table["y"] | (table["w"] > 1.19 - 0.02 * site))
        spec = bs.Study("y", STUDY.steps, cluster="site")

    def watched(ratios, seed):
        verdicts.append(expansion.resampled(ratios, seed))
        return verdicts[-1] if len(verdicts) == 1 else None

    monkeypatch.setattr(sampling, "resampled", watched)
    quick, exact = (bs.fit(spec, table, link=link, draws=2000, seed=1) for _ in range(2))
    assert verdicts[0] is not None and not quick.posterior.equals(exact.posterior)
    assert quick.convergence.converged and exact.convergence.attempts == 1
    for name in {"intercept", "coefficient", "cluster_effect"} & set(exact.posterior):
        ours, theirs = quick.posterior[name], exact.posterior[name]
        draws = "chain", "draw"
        assert (abs(ours.mean(draws) - theirs.mean(draws)) < 0.08 * theirs.std(draws)).all()
        assert np.ravel(ours.std(draws) / theirs.std(draws)) == pytest.approx(1, abs=0.07)


def test_the_ratios_are_the_weighted_likelihood_less_its_quadratic(table):
    data = data_of(bs.build_model(STUDY, table, link="logistic"))
    centre, slope, curvature = (data[name] for name in expansion.EXPANSION[:3])
    shifts = np.random.default_rng(1).normal(0, 0.3, (150, 2))
    points = centre + shifts
    posterior = xr.Dataset(
        {
            "coefficient": (("chain", "draw", "feature"), points[None, :, :1]),
            "intercept": (("chain", "draw"), points[None, :, 1]),
        }
    )
    log_odds = points[:, :1] * data["features"] + points[:, 1:]
    exact = log_expit(np.where(table["y"], log_odds, -log_odds)) @ data["outcome_weight"]
    quadratic = shifts @ slope - np.einsum("ij,jk,ik->i", shifts, curvature, shifts) / 2
    assert expansion.log_ratios(posterior, data)[0] == pytest.approx(exact - quadratic, abs=1e-3)


def test_resampling_follows_the_weights_and_refuses_wild_ones():
    draws = np.random.default_rng(2).normal(size=(4, 5000))
    kept = expansion.resampled(0.5 * draws, 1)  # from N(0, 1) to N(0.5, 1)
    assert np.take_along_axis(draws, kept, 1).mean() == pytest.approx(0.5, abs=0.03)
    assert (np.diff(kept) >= 0).all()
    assert expansion.resampled(3 * draws, 1) is None
