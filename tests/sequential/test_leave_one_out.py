"""The approximate leave-one-out scores, against real refits without each patient."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesseq as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

PATIENTS, LEFT_OUT, PER_STEP, STEPS = 250, 40, 6, 3
NAMES = [f"x{number}" for number in range(STEPS * PER_STEP)]
STUDY = bs.Study(
    "y", [bs.Step(f"T{t}", NAMES[t * PER_STEP : (t + 1) * PER_STEP], 10**t) for t in range(STEPS)]
)


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((PATIENTS, len(NAMES)))
    risk = expit(x @ np.resize([0.4, -0.4], len(NAMES)))
    return pd.DataFrame(x, columns=NAMES).assign(y=(rng.random(PATIENTS) < risk).astype(int))


def score_of_absent(patient, cohort, refit, step):
    """A refit's score is linear in the columns, so the others' scores give the absent patient's."""
    x = np.column_stack([np.ones(PATIENTS), cohort[NAMES[: (step + 1) * PER_STEP]]])
    others, scores = np.delete(x, patient, axis=0), refit.pathway.scored[step].log_odds
    coefficients = np.linalg.lstsq(others, scores)[0]
    np.testing.assert_allclose(others @ coefficients, scores, atol=1e-4)
    return x[patient] @ coefficients


@pytest.fixture(scope="module")
def shifts(uncertain_fit, cohort):
    """By step, how far leaving out moves each patient's log-odds: as claimed, and in truth."""
    whole = uncertain_fit(STUDY, cohort, draws=200)
    refits = [uncertain_fit(STUDY, cohort.drop(index=k), draws=200) for k in range(LEFT_OUT)]
    found = []
    for step in range(STEPS):
        scored = whole.pathway.scored[step]
        real = [score_of_absent(k, cohort, refit, step) for k, refit in enumerate(refits)]
        found.append(np.array([scored.held_out[:LEFT_OUT], real]) - scored.log_odds[:LEFT_OUT])
    return found


@pytest.mark.parametrize("step", range(STEPS))
def test_held_out_scores_move_as_real_refits_do(shifts, step):
    claimed, real = shifts[step]
    assert real.std() > 0.04, "leaving out must matter in this cohort"
    assert np.polyfit(real, claimed, 1)[0] == pytest.approx(1, abs=0.1)
    assert np.corrcoef(real, claimed)[0, 1] > 0.98
    assert np.linalg.norm(claimed - real) < 0.2 * np.linalg.norm(real)
