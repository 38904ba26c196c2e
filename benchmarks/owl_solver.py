"""The hinge-loss solver against a loop over scikit-learn's SVC, on synthetic draws.

Run as ``python -m benchmarks.owl_solver``. Times are CPU seconds on one thread.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from bayesseq.owl import solve_kernel, solve_linear

PENALTY = 1e-3


def objective(kernel, matrix, weights, penalty, slopes, intercept):
    """The primal objective, from its definition."""
    fitted = matrix @ slopes
    hinge = np.maximum(1 - np.sign(weights) * (fitted + intercept), 0)
    norm = slopes @ (slopes if kernel == "linear" else fitted)
    return np.average(hinge, weights=np.abs(weights)) + penalty * norm


def svc_solution(machine, x, weights, penalty):
    """Slopes and intercept from an SVC, as our solvers give them."""
    used = np.flatnonzero(weights)
    size = np.abs(weights[used])
    machine.set_params(C=1 / (2 * penalty * size.sum()))
    machine.fit(x[used], weights[used] > 0, sample_weight=size)
    multipliers = np.zeros(len(x))
    multipliers[used[machine.support_]] = machine.dual_coef_[0]
    return multipliers @ x if machine.kernel == "linear" else multipliers, machine.intercept_[0]


def synthetic_draws(n, p, draws):
    """Covariates, and bootstrap-weighted effects that vary from draw to draw."""
    rng = np.random.default_rng([n, p])
    x = rng.normal(size=(n, p))
    slopes = np.r_[1, -1, np.zeros(p - 2)] + rng.normal(scale=0.05, size=(draws, p))
    effects = slopes @ x.T + 0.4 * x[:, 0] ** 2 - 0.1
    return x, effects * rng.exponential(size=(draws, n))


def ours(kernel, x, weights):
    """The matrix, the solution and the time taken, building the kernel matrix included."""
    start = time.process_time()
    if kernel == "linear":
        matrix, solve = x, solve_linear
    else:
        matrix, solve = np.exp(-cdist(x, x, "sqeuclidean") / (2 * x.shape[1])), solve_kernel
    solution = solve(matrix, weights, PENALTY)
    return matrix, solution, time.process_time() - start


def race(kernel, n, p, draws, svc_draws):
    x, weights = synthetic_draws(n, p, draws)
    matrix, solution, seconds = ours(kernel, x, weights)
    machine = SVC(kernel=kernel, gamma=1 / (2 * p))
    start = time.process_time()
    theirs = [svc_solution(machine, x, row, PENALTY) for row in weights[:svc_draws]]
    svc_seconds = (time.process_time() - start) * draws / len(theirs)
    excess = [
        objective(kernel, matrix, row, PENALTY, slopes, intercept)
        / objective(kernel, matrix, row, PENALTY, *other)
        - 1
        for row, slopes, intercept, other in zip(weights, *solution[:2], theirs, strict=False)
    ]
    return {
        "kernel": kernel,
        "patients": n,
        "covariates": p,
        "seconds": seconds,
        "svc_seconds": svc_seconds,
        "speed_up": svc_seconds / seconds,
        "worst_gap": solution.gaps.max(),
        "mean_excess_over_svc": np.mean(excess),
        "worst_excess_over_svc": max(excess),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--svc-draws", type=int, default=1000, help="time this many, and scale")
    options = parser.parse_args()
    for kernel in ("linear", "rbf"):
        ours(kernel, *synthetic_draws(20, 2, 1))
    races = [
        race(kernel, n, p, options.draws, options.svc_draws)
        for kernel in ("linear", "rbf")
        for n in (400, 2000)
        for p in (10, 50)
    ]
    print(pd.DataFrame(races).to_string(index=False, float_format="{:.3g}".format))
    print("\nLinear kernel: seconds for 200 draws")
    growth = {
        f"{p} covariates": {
            n: ours("linear", *synthetic_draws(n, p, 200))[2] for n in (2000, 5000, 10000, 20000)
        }
        for p in (10, 50)
    }
    print(pd.DataFrame(growth).round(3))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
