import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from bayesseq.support.logistic import newton_step

PENALTY = np.array([0.1, 1.0, 5.0, 40.0])


def simulated(patients):
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(patients), rng.normal(size=(patients, 3))])
    risk = expit(features @ [-1.0, 2.0, 0.0, -0.5])
    return features, risk, rng.random(patients) < risk, rng.exponential(size=patients)


def converged(features, target, start=0.0, **options):
    coefficients = np.full(len(PENALTY), start)
    for _ in range(200):
        step = newton_step(features, target, coefficients, PENALTY, **options)
        coefficients = step.coefficients
    return step


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("patients", [30, 25_000])
def test_steps_reach_scikit_learns_optimum(patients, soft):
    features, risk, outcome, weights = simulated(patients)
    target = risk if soft else outcome
    # Each patient is part case and part control, and a column's scale sets its penalty.
    model = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(
        np.tile(features / np.sqrt(PENALTY), (2, 1)),
        np.repeat([1, 0], patients),
        sample_weight=np.concatenate([weights * target, weights * (1 - target)]),
    )
    step = converged(features, target, weights=weights)
    assert step.coefficients == pytest.approx(model.coef_[0] / np.sqrt(PENALTY), abs=1e-7)
    assert step.decrement < 1e-12


def test_the_covariance_and_decrement_follow_from_the_gradient():
    features, _, outcome, weights = simulated(25_000)

    def gradient(at):
        return (weights * (expit(features @ at) - outcome)) @ features + PENALTY * at

    start = np.full(4, 0.2)
    step = newton_step(features, outcome, start, PENALTY, weights=weights)
    covariance = np.linalg.inv(approx_fprime(start, gradient))
    assert step.covariance == pytest.approx(covariance, abs=1e-9)
    assert step.decrement == pytest.approx(gradient(start) @ covariance @ gradient(start), 1e-4)
    assert (start == 0.2).all()


def test_a_far_start_or_stale_information_leads_to_the_same_optimum():
    features, _, outcome, _ = simulated(200)
    stale = newton_step(features, outcome, np.zeros(4), PENALTY).information
    best = pytest.approx(converged(features, outcome).coefficients, abs=1e-6)
    assert converged(features, outcome, start=10.0).coefficients == best
    assert converged(features, outcome, information=stale).coefficients == best


def test_a_large_table_is_not_copied():
    features = np.random.default_rng(0).normal(size=(100_000, 50))
    tracemalloc.start()
    newton_step(features, features[:, 0] > 0, np.zeros(50), np.ones(50))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < features.nbytes / 2


def test_importing_needs_only_numpy():
    script = "import sys, bayesseq.support.logistic; print(*{'scipy', 'sklearn'} & {*sys.modules})"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "\n"
