import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesseq.evaluation.folds import assign_folds


@given(arms=st.lists(st.integers(0, 2), min_size=1, max_size=60), count=st.integers(2, 10))
def test_folds_share_each_arm_evenly_whatever_its_name(arms, count):
    arm = np.array(arms)
    folds = assign_folds(arm, count, np.random.default_rng(0))
    assert np.array_equal(folds, assign_folds(2 - arm, count, np.random.default_rng(0)))
    for each in range(3):
        assert np.ptp(np.bincount(folds[arm == each], minlength=count)) <= 1
