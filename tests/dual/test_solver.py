import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit, logit

from bayesseq.dual import (
    FPR,
    REACH,
    REFERRED,
    TPR,
    Chains,
    Layout,
    Program,
    build_chains,
    cutoffs,
    solve,
)


def random_chain(seed, steps, ties):
    """A martingale of risks with sparse transitions; with `ties`, on a few repeated values."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 9, steps)
    risk, mass = np.zeros((2, steps, 8))
    transition = np.zeros((steps - 1, 8, 8))
    last = rng.choice([0.1, 0.5, 0.9], sizes[-1]) if ties else rng.uniform(0.01, 0.99, sizes[-1])
    risk[-1, : sizes[-1]] = last
    for t in reversed(range(steps - 1)):
        shape = sizes[t], sizes[t + 1]
        rows = (
            rng.integers(0, 2, shape) + 0.0 if ties else rng.dirichlet([0.3] * shape[1], shape[0])
        )
        rows[rows.sum(axis=1) == 0, 0] = 1
        transition[t, : shape[0], : shape[1]] = rows / rows.sum(axis=1, keepdims=True)
        risk[t] = transition[t] @ risk[t + 1]
    mass[0, : sizes[0]] = 1 / sizes[0] if ties else rng.dirichlet(np.ones(sizes[0]))
    for t in range(steps - 1):
        mass[t + 1] = mass[t] @ transition[t]
    nodes = logit(risk.clip(1e-9))
    return Chains(sizes, np.ones_like(sizes), nodes[None], risk[None], mass[None], transition[None])


def program(steps, by_reach, referral=0.0):
    unit = np.eye(REACH + steps - 1)
    cost = (np.arange(1, steps) / steps**2) @ unit[REACH:] + referral * unit[REFERRED]
    return Program(
        unit[FPR] + 1e-5 * cost, np.vstack([-unit[TPR], unit[REACH:] if by_reach else cost])
    )


def highs(chain, problem, bounds, floors=()):
    """The same optimum as a flow problem: the mass referred and tested at every state."""
    risk, start, transition = chain.risk[0], chain.mass[0, 0], chain.transition[0]
    steps, states = risk.shape
    prevalence = start @ risk[0]
    outcomes = np.zeros((REACH + steps - 1, steps, 2, states))
    outcomes[FPR, :, 0], outcomes[TPR, :, 0] = (1 - risk) / (1 - prevalence), risk / prevalence
    outcomes[REFERRED, :, 0] = 1
    flow = np.zeros((steps, states, steps, 2, states))
    for t in range(steps):
        flow[t, :, t] = np.eye(states)[:, None]
        if t:
            flow[t, :, t - 1, 1] = -transition[t - 1].T
            outcomes[REACH + t - 1, t - 1, 1] = 1
    outcomes = outcomes.reshape(len(outcomes), -1)
    supply = np.concatenate([start, np.zeros((steps - 1) * states)])
    rows = np.vstack([problem.rows @ outcomes, flow.reshape(steps * states, -1)])
    bounds = np.concatenate([bounds, supply])
    for members, floor in zip(chain.members, floors, strict=True):
        caught = np.stack([members * risk, 0 * risk], axis=1) / (start @ (members[0] * risk[0]))
        rows, bounds = np.vstack([rows, -caught.ravel()]), np.append(bounds, -floor)
    most = np.full((steps, 2, states), np.inf)
    if problem.barred is not None:
        most[problem.barred[:, 2], 0] = 0
        if problem.barred[0, 0]:  # everyone is referred or tested
            rows, bounds = (
                np.vstack([rows, -flow[0].reshape(states, -1)]),
                np.append(bounds, -start),
            )
    limits = np.column_stack([np.zeros(most.size), most.ravel()])
    return linprog(outcomes[FPR], rows, bounds, bounds=limits, method="highs")


def neyman_pearson(risk, mass, tpr):
    order = np.argsort(-risk)
    caught = np.cumsum(np.append(0, (mass * risk)[order])) / (mass @ risk)
    alarms = np.cumsum(np.append(0, (mass * (1 - risk))[order])) / (mass @ (1 - risk))
    return np.interp(tpr, caught, alarms)


chains = st.builds(random_chain, st.integers(0, 10**6), st.integers(1, 6), st.booleans())
targets = st.sampled_from([0.5, 0.8, 0.9, 0.95, 0.999])
shares = st.sampled_from([0.0, 0.05, 0.25, 0.5, 1.0]) | st.floats(0, 1)


@settings(max_examples=200)
@given(chains, targets, st.lists(shares, min_size=5, max_size=5), st.booleans())
def test_fpr_equals_highs(chain, tpr, limits, by_reach):
    steps = len(chain.nodes)
    problem = program(steps, by_reach)
    bounds = np.array([-tpr, *(limits[: steps - 1] if by_reach else [limits[0] / 3])])
    solution = solve(chain, problem, bounds[None])
    assert solution.outcomes[0, 0, FPR] == pytest.approx(
        highs(chain, problem, bounds).fun, abs=1e-4
    )
    assert np.all(problem.rows @ solution.outcomes[0, 0] <= bounds + 1e-7)
    assert solution.gap[0, 0] < 1e-9


@given(chains, targets, shares)
def test_a_budget_that_referrals_exceed_is_flagged(chain, tpr, budget):
    problem = program(len(chain.nodes), False, referral=0.8)
    bounds = np.array([-tpr, budget])
    solution, reference = solve(chain, problem, bounds[None]), highs(chain, problem, bounds)
    assert solution.outcomes[0, 0, TPR] >= tpr - 1e-7
    assert (solution.violation[0, 0] < 1e-7) == reference.success
    if reference.success:
        assert solution.outcomes[0, 0, FPR] == pytest.approx(reference.fun, abs=1e-4)


@given(chains, targets)
def test_front_falls_convexly_between_the_neyman_pearson_rules(chain, tpr):
    bounds = np.column_stack([np.full(21, -tpr), np.linspace(0, 0.5, 21)])
    fpr = solve(chain, program(len(chain.nodes), False), bounds).outcomes[0, :, FPR]
    assert np.all(np.diff(fpr) <= 1e-7)
    assert np.all(np.diff(fpr, 2) >= -1e-5)
    for end, step in ((0, 0), (-1, -1)):
        single = neyman_pearson(chain.risk[0, step], chain.mass[0, step], tpr)
        assert fpr[end] == pytest.approx(single, abs=1e-5)


@given(chains, targets, st.integers(0, 20))
def test_a_point_does_not_depend_on_its_grid(chain, tpr, point):
    problem = program(len(chain.nodes), False)
    bounds = np.column_stack([np.full(21, -tpr), np.linspace(0, 0.5, 21)])
    together, alone = solve(chain, problem, bounds), solve(chain, problem, bounds[[point]])
    for row in (problem.objective, problem.rows[1]):
        assert row @ alone.outcomes[0, 0] == pytest.approx(
            row @ together.outcomes[0, point], abs=1e-5
        )


def gaussian_chain(patients=4000, strata=1):
    rng = np.random.default_rng(0)
    first = rng.normal(size=patients)
    last = first + rng.normal(size=patients)
    log_odds = np.stack([first / np.sqrt(1 + np.pi / 8), last])[:, None].astype(np.float32)
    group = np.stack([rng.integers(strata, size=patients), np.zeros(patients, dtype=int)])
    layout = Layout(np.array([64, 64]), np.array([strata, 1]), group, 0, float(patients))
    return build_chains(
        log_odds, np.full((1, patients), 1 / patients, np.float32), layout
    ), log_odds


@pytest.mark.parametrize("strata", [1, 3])
def test_built_chain_is_a_martingale_with_the_patients_prevalence(strata):
    chain, log_odds = gaussian_chain(strata=strata)
    assert chain.transition.min() >= 0
    np.testing.assert_allclose(chain.transition[0, 0].sum(axis=1), 1)
    np.testing.assert_allclose(chain.transition[0, 0] @ chain.risk[0, 1], chain.risk[0, 0])
    np.testing.assert_allclose(chain.risk[0, 0, :64], expit(chain.log_odds[0, 0]), atol=1e-6)
    assert chain.mass[0, 1] @ chain.risk[0, 1] == pytest.approx(expit(log_odds[1]).mean(), abs=0.01)


def test_cutoffs_send_on_the_share_that_the_solution_does():
    chain, log_odds = gaussian_chain()
    bounds = np.array([[-0.9, 0.0], [-0.9, 0.13], [-0.9, 0.4]])
    found = cutoffs(chain, solve(chain, program(2, True), bounds))
    between = (log_odds[0] > found.lower[0, :, :1]) & (log_odds[0] < found.upper[0, :, :1])
    np.testing.assert_allclose(between.mean(axis=1), bounds[:, 1], atol=0.004)
    assert not found.ragged.any()


def test_barred_actions_are_not_taken():
    chain, _ = gaussian_chain()
    barred = np.array([[True, False, True], [False, True, False]])
    solution = solve(chain, program(2, True)._replace(barred=barred), np.array([[-0.9, 0.5]]))
    assert solution.outcomes[0, 0, REACH] == pytest.approx(1)
    assert solution.violation[0, 0] == pytest.approx(0.5)


@given(
    st.integers(0, 10_000), st.integers(1, 4), st.floats(0.02, 0.6), st.sampled_from([None, 0, 2])
)
def test_floors_within_groups_and_barred_verdicts_match_highs(seed, steps, spending, verdict):
    """Two groups are two chains side by side, so each is a block of one flow problem."""
    parts = [random_chain(seed + k, steps, ties=False) for k in range(2)]
    risk, mass = (np.concatenate([getattr(p, n) for p in parts], axis=2) for n in ("risk", "mass"))
    transition = np.zeros((1, steps - 1, 16, 16))
    transition[..., :8, :8], transition[..., 8:, 8:] = (part.transition for part in parts)
    members = np.tile(np.eye(2, dtype=bool).repeat(8, axis=1)[:, None], (1, steps, 1))
    sizes = np.full(steps, 8), np.full(steps, 2)
    chain = Chains(*sizes, parts[0].log_odds, risk, mass / 2, transition, members)
    barred = np.zeros((steps, 3), dtype=bool)
    if verdict is not None and steps > 1:
        barred[0, verdict] = True
    problem, floors = program(steps, False)._replace(barred=barred), np.array([0.95, 0.6])
    bounds = np.array([-0.8, spending])
    solution = solve(chain, problem, np.append(bounds, -floors)[None])
    expected = highs(chain, problem, bounds, floors)
    assert solution.gap[0, 0] < 1e-8
    assert (solution.violation[0, 0] < 1e-6) == expected.success
    if expected.success:
        assert solution.outcomes[0, 0, FPR] == pytest.approx(expected.fun, abs=2e-5)
