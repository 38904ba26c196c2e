import numpy as np
import pytest
import xarray as xr

from bayesseq.support.convergence import assess


def posterior(values):
    return xr.Dataset({"theta": (("chain", "draw"), values)})


NOISE = np.random.default_rng(0).normal(size=(4, 1000))


@pytest.mark.parametrize("values", [NOISE, NOISE.reshape(1, -1)])
def test_independent_draws_pass(values):
    assert assess(posterior(values), np.zeros(values.shape)).converged


@pytest.mark.parametrize(
    ("values", "divergent", "problem"),
    [
        (NOISE + np.arange(4)[:, None], 0, "R-hat"),
        (NOISE[:1] + np.linspace(0, 3, 1000), 0, "R-hat"),
        (np.ones((4, 1000)), 0, "R-hat"),
        (NOISE[:, :50], 0, "effective sample size"),
        (NOISE, 0.01, "diverged"),
    ],
)
def test_each_fault_is_named(values, divergent, problem):
    verdict = assess(posterior(values), np.full(values.shape, divergent))
    assert not verdict.converged
    assert str(verdict).startswith("NOT CONVERGED")
    assert problem in str(verdict)
