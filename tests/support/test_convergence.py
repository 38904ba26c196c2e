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


def test_heavy_tails_and_shifts_between_imputations_cost_no_effective_draws():
    rng = np.random.default_rng(3)
    values = np.exp(rng.standard_cauchy((4, 1000)).clip(-9, 9) + np.repeat(rng.normal(size=20), 50))
    found = assess(posterior(values), runs=[50] * 20)
    assert found.converged and found.ess > 2000


@pytest.mark.parametrize("chains", [1, 2, 16])
def test_chains_that_stick_in_each_imputation_count_once_for_it(chains):
    rng = np.random.default_rng(4)
    values = np.repeat(rng.normal(size=(chains, 20)), 50, axis=1)
    values += 0.01 * rng.normal(size=values.shape)
    assert assess(posterior(values), runs=[50] * 20).ess < 1.5 * chains * 20


@pytest.mark.parametrize("fault", ["stuck", "divergent"])
def test_a_failure_names_the_columns_involved(fault):
    values = np.random.default_rng(5).normal(size=(4, 1000, 3))
    diverging = (values[..., 1] > 2) & (fault == "divergent")
    values[0, :, 1] += 3 * (fault == "stuck")
    labels = {"feature": ["age", "psa (GP 1)", "free_psa"]}
    draws = xr.Dataset({"coefficient": (("chain", "draw", "feature"), values)}, labels)
    found = assess(draws, diverging, columns=["age", "free_psa", "psa"])
    assert found.columns == ("psa",) and "involves 'psa'" in str(found)
