import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesseq import InputError, synthetic
from bayesseq.cohort import Column, impute

NUMERIC = Column(name="x", kind="numeric")
BINARY = Column(name="b", kind="binary", levels=("no", "yes"))
CATEGORICAL = Column(name="c", kind="categorical", levels=("a", "b", "c"))
LAST_TEST = {
    "numeric": (NUMERIC, lambda x: x),
    "skewed": (NUMERIC, lambda x: np.exp(x / 2)),
    "binary": (BINARY, lambda x: x > 0),
    "categorical": (CATEGORICAL, lambda x: np.digitize(x, [-0.5, 0.8])),
}


def summaries(last, y):
    """The last test's mean, and the difference that disease makes to it, with their variances."""
    cases, controls = last[y == 1], last[y == 0]
    estimates = [last.mean(), cases.mean() - controls.mean()]
    return estimates, [
        last.var() / len(y),
        cases.var() / len(cases) + controls.var() / len(controls),
    ]


@pytest.mark.parametrize(
    ("scenario", "kind"), [*(("logistic", kind) for kind in LAST_TEST), ("unimodal", "numeric")]
)
def test_rubins_intervals_cover_when_high_risk_patients_get_the_last_test(scenario, kind):
    column, measure = LAST_TEST[kind]
    population = synthetic.scenario(scenario, 200_000, seed=0)
    truth, _ = summaries(measure(population["x2"].to_numpy()), population["y"].to_numpy())
    copies, covered = 8, []
    for seed in range(1, 151):
        rng = np.random.default_rng([seed, 1])
        x1, x2, y, _ = synthetic.scenario(scenario, 500, seed=seed).to_numpy().T
        skipped = rng.logistic(size=500) < -1.5 * (x1 + 0.36)  # 40% of patients
        values = np.column_stack([x1, np.where(skipped, np.nan, measure(x2))])
        drawn = [impute(values, [NUMERIC, column], y, rng)[:, 1] for _ in range(copies)]
        estimates, variances = np.array([summaries(last, y) for last in drawn]).swapaxes(0, 1)
        between = (1 + 1 / copies) * estimates.var(axis=0, ddof=1)
        total = variances.mean(axis=0) + between
        margin = stats.t.ppf(0.95, (copies - 1) * (total / between) ** 2) * np.sqrt(total)
        covered.append(np.abs(estimates.mean(axis=0) - truth) < margin)
    # Three binomial standard errors either side of 90%.
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.9, atol=0.075)


def test_chained_equations_keep_correlations_when_gaps_are_scattered():
    rng = np.random.default_rng(0)
    full = synthetic.scenario("logistic", 5000, steps=4).to_numpy()[:, :5]
    values = np.where(rng.random((5000, 4)) < 0.3, np.nan, full[:, :4])
    completed = np.column_stack([impute(values, [NUMERIC] * 4, full[:, 4], rng), full[:, 4]])
    np.testing.assert_allclose(np.corrcoef(completed.T), np.corrcoef(full.T), atol=0.04)


def test_a_trials_effect_modifier_keeps_its_interaction():
    rng = np.random.default_rng(0)
    x, arm = rng.standard_normal(4000), rng.choice([-1, 1], 4000)
    y = x * arm + rng.standard_normal(4000)
    values = np.where(rng.random(4000) < 0.5, np.nan, x)[:, None]
    completed = impute(values, [NUMERIC], np.column_stack([y, arm]), rng)[:, 0]
    assert np.polyfit(completed * arm, y, 1)[0] == pytest.approx(1, abs=0.06)


def test_the_one_useful_predictor_is_found_among_many():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((400, 100))
    values[:, 0] = values[:, -1] + 0.3 * values[:, 0]
    values[:150, 0] = np.nan
    completed = impute(values, [NUMERIC] * 100, rng.integers(2, size=400), rng)
    assert np.corrcoef(completed[:150, 0], values[:150, -1])[0, 1] > 0.9


@given(st.integers(2, 60), st.floats(0, 0.95), st.integers(0, 10**6))
def test_any_table_is_completed_with_values_it_holds(n, share, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    tied = np.maximum(rng.standard_normal(n), 0).round(1)
    full = np.column_stack([tied, tied, np.ones(n), y, rng.integers(3, size=n)])
    values = np.where(rng.random(full.shape) < share, np.nan, full)
    values[0] = full[0]
    given_values = values.copy()
    columns = [NUMERIC] * 3 + [BINARY, CATEGORICAL]
    first, second = (impute(values, columns, y, np.random.default_rng(1)) for _ in range(2))
    np.testing.assert_array_equal(values, given_values)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[~np.isnan(values)], values[~np.isnan(values)])
    assert all(np.isin(first[:, j], values[:, j]).all() for j in range(5))


def test_an_empty_column_is_refused():
    with pytest.raises(InputError, match="'x' has no value"):
        impute(np.full((4, 1), np.nan), [NUMERIC], [0, 1, 0, 1], np.random.default_rng(0))


def test_imputation_can_be_blind_to_the_outcome():
    values = synthetic.scenario("logistic", 4000)[["x1", "x2"]].to_numpy(copy=True)
    values[::2, 1] = np.nan
    completed = impute(values, [NUMERIC] * 2, np.empty((4000, 0)), np.random.default_rng(0))
    assert np.corrcoef(completed[::2].T)[0, 1] == pytest.approx(0.6, abs=0.06)
