from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy.special import expit, logit

import bayesseq as bs

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and known optima beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def demo_fit():
    """The synthetic prostate cohort under the default link."""
    return bs.fit(bs.synthetic.prostate_study(), bs.synthetic.prostate(), draws=500, seed=1)


@pytest.fixture(scope="session")
def known_fit():
    """Make a fit, without sampling, whose draws lie close around the true `risk` column."""

    def make(study, cohort, link="logistic", noise=0.02, draws=300):
        truth = logit(cohort["risk"].to_numpy().clip(1e-9, 1 - 1e-9))
        shifts = np.random.default_rng(0).normal(0, noise, (2, draws, 1))
        return bs.from_draws(study, cohort, expit(truth + shifts), link=link, seed=1)

    return make


def _regressors(study, cohort):
    """An intercept, standardised numbers, and an indicator for each level but the first."""
    parts = [np.ones(len(cohort))]
    for name in (name for step in study.steps for name in step.columns):
        column = cohort[name]
        if name in study.categorical or not pd.api.types.is_numeric_dtype(column):
            parts.append(pd.get_dummies(column, drop_first=True, dtype=float))
        else:
            parts.append((column - column.mean()) / column.std())
    return np.column_stack(parts)


def _laplace(x, y, prior_sd=2.5):
    """The mode and covariance of a logistic regression's posterior, by Newton's method."""
    mode = np.zeros(x.shape[1])
    for _ in range(50):
        risk = expit(x @ mode)
        covariance = np.linalg.inv(x.T * (risk * (1 - risk)) @ x + np.eye(len(mode)) / prior_sd**2)
        step = covariance @ (x.T @ (y - risk) - mode / prior_sd**2)
        mode += step
        if np.abs(step).max() < 1e-9:
            return mode, covariance
    raise RuntimeError("Newton's method did not converge")


@pytest.fixture(scope="session")
def uncertain_fit():
    """Make a fit, without sampling, from the Laplace posterior of a logistic regression.

    The cohort must be complete, with an outcome of 0 or 1. Each of the 2 chains has `draws` draws.
    The model is linear whatever the `link`, which says only how the library projects it. Fits with
    one `seed` share their normal variates, whose mean and covariance are exact, so the difference
    between two fits has next to no Monte Carlo error. So few draws may miss the convergence checks
    by chance, and warn.
    """

    def make(study, cohort, link="logistic", draws=300, seed=1):
        x = _regressors(study, cohort)
        mode, covariance = _laplace(x, cohort[study.outcome].to_numpy(float))
        normals = np.random.default_rng(seed).standard_normal((2 * draws, len(mode)))
        normals -= normals.mean(axis=0)
        normals = np.linalg.solve(np.linalg.cholesky(np.cov(normals.T)), normals.T)
        coefficients = mode + (np.linalg.cholesky(covariance) @ normals).T
        risk = expit(coefficients @ x.T).reshape(2, draws, len(cohort))
        return bs.from_draws(study, cohort, risk, link=link, seed=seed)

    return make


@pytest.fixture(scope="session")
def outside_fit():
    """Make a fit without sampling, from independent draws scattered round the true risks."""

    def make(study, cohort, draws=500):
        noise = np.random.default_rng(0).normal(0, 0.12, (4, draws, 2))
        log_odds = logit(cohort["risk"].to_numpy()) * (1 + noise[..., :1]) + noise[..., 1:]
        return bs.from_draws(study, cohort, expit(log_odds), link="logistic", seed=1)

    return make
