from pathlib import Path

import pytest
from hypothesis import settings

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
