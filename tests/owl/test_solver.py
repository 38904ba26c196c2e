import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from bayesseq.owl import TOLERANCE, solve_kernel, solve_linear
from bayesseq.support.errors import InputError
from benchmarks.owl_solver import objective, svc_solution

SOLVERS = pytest.mark.parametrize("solve", [solve_linear, solve_kernel])


def problem(seed, n=80, p=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    effect = x[:, 0] + 0.5 * x[:, -1] ** 2 - 0.3 + rng.normal(size=n)
    return x, effect * rng.exponential(size=n) * (rng.random(n) < 0.85)


def gaussian(x):
    return np.exp(-cdist(x, x, "sqeuclidean") / x.shape[1])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("seed", range(12))
def test_objective_matches_scikit_learn(kernel, seed):
    x, weights = problem(seed, n=40 + 20 * seed, p=1 + 2 * seed)
    penalty = 10.0 ** -(1 + seed % 3)
    matrix, solve = (x, solve_linear) if kernel == "linear" else (gaussian(x), solve_kernel)
    slopes, intercepts, gaps = solve(matrix, weights, penalty)
    ours = objective(kernel, matrix, weights, penalty, slopes[0], intercepts[0])
    machine = SVC(kernel=kernel, gamma=1 / x.shape[1], tol=1e-7)
    theirs = objective(
        kernel, matrix, weights, penalty, *svc_solution(machine, x, weights, penalty)
    )
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours * (1 - gaps[0]) <= theirs * (1 + 1e-9)


@given(
    seed=st.integers(0, 10_000),
    n=st.integers(2, 150),
    p=st.integers(1, 30),
    log_penalty=st.floats(-3, 1),
    tied=st.booleans(),
)
def test_the_two_methods_agree_on_a_linear_kernel(seed, n, p, log_penalty, tied):
    x, weights = problem(seed, n, p)
    x, penalty = np.round(x) if tied else x, 10**log_penalty
    weights[0] = 1.0
    direct, dual = solve_linear(x, weights, penalty), solve_kernel(x @ x.T, weights, penalty)
    assert max(direct.gaps[0], dual.gaps[0]) <= TOLERANCE
    first = objective("linear", x, weights, penalty, direct.slopes[0], direct.intercepts[0])
    second = objective("linear", x, weights, penalty, dual.slopes[0] @ x, dual.intercepts[0])
    assert first == pytest.approx(second, rel=3 * TOLERANCE)


@pytest.mark.parametrize("curve", [0.0, 0.5, 50.0])
def test_merging_distant_patients_loses_nothing(curve, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9000, 5))
    # The second problem starts from the first one's solution; the third is too unlike them.
    weights = (x[:, [0, 0, 2]].T + curve * (x[:, 1] ** 2 - 0.5)) * rng.exponential(size=(3, 9000))
    merged = solve_linear(x, weights, 1e-3)
    monkeypatch.setattr("bayesseq.owl.solver._MANY_PATIENTS", 10**9)
    whole = solve_linear(x, weights, 1e-3)
    assert merged.gaps.max() <= TOLERANCE
    for at, own in enumerate(weights):
        values = [objective("linear", x, own, 1e-3, s[0][at], s[1][at]) for s in (merged, whole)]
        assert values[0] == pytest.approx(values[1], rel=2 * TOLERANCE)


def test_a_loose_solution_has_a_gap_that_bounds_its_error():
    x, weights = problem(1)
    loose, tight = (solve_linear(x, weights, 0.01, tolerance=t) for t in (0.2, 1e-9))
    values = [objective("linear", x, weights, 0.01, s[0][0], s[1][0]) for s in (loose, tight)]
    assert 1e-6 < 1 - values[1] / values[0] <= loose.gaps[0]


def test_zero_weights_leave_patients_out():
    x, weights = problem(2)
    kept = weights != 0
    whole = solve_linear(x, weights, 0.01, tolerance=1e-10)
    part = solve_linear(x[kept], weights[kept], 0.01, tolerance=1e-10)
    np.testing.assert_allclose(whole.slopes, part.slopes, atol=1e-4)
    assert not solve_kernel(gaussian(x), weights, 0.01).slopes[0, ~kept].any()


@SOLVERS
def test_a_single_class_or_no_weight_gives_a_constant(solve):
    x, weights = problem(3)
    slopes, intercepts, gaps = solve(gaussian(x), [abs(weights), -abs(weights), 0 * weights], 0.1)
    assert not slopes.any() and not gaps.any()
    assert intercepts.tolist() == [1, -1, -1]


def test_slopes_are_exactly_zero_where_a_constant_is_optimal():
    x = np.linspace(-1, 1, 41)[:, None]
    slopes, intercepts, _ = solve_linear(x, np.where(abs(x[:, 0]) < 0.2, -1.0, 1.0), 1e-3)
    assert (slopes[0, 0], intercepts[0]) == (0, 1)


def test_each_problem_may_have_its_own_penalty_and_unit():
    x, weights = problem(4)
    both = solve_linear(x, [weights * 1e-200, weights * 1e200], [0.1, 0.001])
    for k, penalty in enumerate([0.1, 0.001]):
        np.testing.assert_allclose(both.slopes[k], solve_linear(x, weights, penalty).slopes[0])


@SOLVERS
@pytest.mark.parametrize(
    ("weights", "penalty", "message"),
    [([1, np.nan], 1, "finite"), ([1, -1, 1], 1, "3 weights"), ([1, -1], 0, "positive")],
)
def test_bad_input_is_refused(solve, weights, penalty, message):
    with pytest.raises(InputError, match=message):
        solve(np.eye(2), weights, penalty)
