import re
from html import unescape

import numpy as np
import pytest
from matplotlib.figure import Figure

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial


@pytest.fixture(scope="session")
def outside_trial():
    """Make a trial's fit without sampling, with its covariates x1 and x2 renamed to `names`."""

    def make(names=("x1", "x2"), draws=300, **keys):
        patients = synthetic_trial("diagonal", 300, covariates=3, seed=1)
        noise = np.random.default_rng(0).normal(0, 0.2, (4, draws, 3))
        effect = patients["true_effect"].to_numpy() + noise @ patients[["x1", "x2", "x3"]].T.values
        patients = patients.rename(columns=dict(zip(("x1", "x2"), names, strict=True)))
        patients["number"] = [f"PT-{n:04}" for n in range(300)]
        trial = bs.Trial(
            outcome="outcome", arm="arm", treatment="new", covariates=[*names, "x3"], **keys
        )
        return bs.from_draws(trial, patients, effect, link="linear", seed=1), patients

    return make


@pytest.fixture(scope="session")
def trial_fit(outside_trial):
    return outside_trial(id="number")[0]


@pytest.fixture(scope="session")
def demo_front(demo_fit):
    return demo_fit.front(budget=[50, 500, 1000, 1500, 2500, 5229])


@pytest.fixture(scope="session")
def demo_protocol(demo_fit):
    return demo_fit.protocol(budget=2000)


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


@pytest.fixture(scope="session")
def cells():
    """Read a table of a page as {row's heading: [cells]}."""

    def read(html, name):
        body = re.search(f'<table id="{name}".*?<tbody>(.*?)</tbody>', html, re.DOTALL)[1]
        rows = (re.findall("<t[hd]>(.*?)</t[hd]>", row, re.DOTALL) for row in body.split("</tr>"))
        texts = ([" ".join(unescape(re.sub("<.*?>", "", c)).split()) for c in r] for r in rows)
        return {row[0]: row[1:] for row in texts if row}

    return read
