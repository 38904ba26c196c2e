import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from bayesseq import InputError
from bayesseq.baselines.smoothers import ESTIMATORS, Linear, Local, fit_smoother

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 2)) * [1, 50] + [0, 1000]
Y = (RNG.random(150) < np.exp(-(X[:, 0] ** 2))).astype(float)
WEIGHTS = RNG.uniform(0.5, 2, 150)
NEW = X[:7] + np.array([0.1, 5])


def test_linear_matches_scikit_learn():
    smoother, reference = Linear(X, WEIGHTS), LinearRegression().fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(smoother.predict(NEW, Y), reference.predict(NEW))
    np.testing.assert_allclose(smoother.coefficients(Y), [reference.intercept_, *reference.coef_])
    error = np.average((Y - reference.predict(X)) ** 2, weights=WEIGHTS)
    assert smoother.gcv(Y) == pytest.approx(error / (1 - 3 / 150) ** 2)


@pytest.mark.parametrize("degree", [0, 1])
def test_local_solves_the_weighted_problem_at_each_point(degree):
    expected = []
    for point in NEW:
        kernel = WEIGHTS * np.exp(-0.5 * np.sum(((X - point) / (0.7 * X.std(axis=0))) ** 2, axis=1))
        expected.append(LinearRegression().fit(degree * (X - point), Y, kernel).intercept_)
    smoother = Local(X, WEIGHTS, degree, 0.7)
    np.testing.assert_allclose(smoother.predict(NEW, Y), expected, atol=1e-5)
    np.testing.assert_allclose(smoother.at(NEW)(Y), expected, atol=1e-5)


@pytest.mark.parametrize("degree", [0, 1])
def test_the_bandwidth_minimises_gcv(degree):
    best = min(Local(X, WEIGHTS, degree, width).gcv(Y) for width in np.geomspace(0.2, 20, 60))
    assert fit_smoother(f"local{degree}", X, Y, WEIGHTS).gcv(Y) < 1.002 * best


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_degenerate_columns_and_far_patients_give_finite_estimates(estimator):
    awkward = np.column_stack([X, X[:, 0], np.full(150, 0.1)])
    smoother = fit_smoother(estimator, awkward, Y, WEIGHTS)
    np.testing.assert_allclose(smoother.predict(awkward * 100, np.ones(150)), 1, atol=1e-3)


def test_memory_does_not_grow_with_new_patients_times_training_patients():
    new = np.tile(X, (400, 1))
    tracemalloc.start()
    Local(X, WEIGHTS, 1, 0.5).predict(new, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(new) * len(X) / 5


@pytest.mark.parametrize(
    ("estimator", "shape", "bandwidth", "message"),
    [
        ("loess", (9, 1), None, "local0"),
        ("linear", (9, 1), 1, "no bandwidth"),
        ("local0", (9, 1), -1, "positive"),
        ("local0", (5001, 1), None, "5,000"),
        ("local1", (9, 61), None, "at most 60"),
    ],
)
def test_refusals(estimator, shape, bandwidth, message):
    with pytest.raises(InputError, match=message):
        fit_smoother(estimator, np.ones(shape), np.ones(shape[0]), np.ones(shape[0]), bandwidth)
