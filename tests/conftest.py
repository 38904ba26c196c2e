from pathlib import Path

import numpy as np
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
