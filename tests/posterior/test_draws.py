import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import bayesseq as bs
from bayesseq.cohort import load_cohort
from bayesseq.evaluation.resampling import Resampling
from bayesseq.support.files import replacing
from bayesseq.support.seeds import resolve_seed
from bayesseq.support.threads import single_blas_thread, threads


def test_weights_are_dirichlet():
    weights = bootstrap_weights(3, np.zeros(4000, int), np.arange(4000), 10)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert stats.kstest(weights[:, 4], stats.beta(1, 9).cdf).pvalue > 0.001
    assert abs(np.corrcoef(weights[1:, 0], weights[:-1, 1])[0, 1]) < 0.05


def test_a_draws_weights_depend_on_seed_chain_and_draw_alone():
    together = bootstrap_weights(3, np.array([0, 1, 1]), np.array([1, 0, 1]), 50)
    np.testing.assert_array_equal(together[2:], bootstrap_weights(3, [1], [1], 50))
    assert len({row.tobytes() for row in (*together, *bootstrap_weights(4, [1], [1], 50))}) == 4


@pytest.mark.parametrize("seed", [-1, 1.5, "1", True, 2**63])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(bs.InputError, match="seed"):
        resolve_seed(seed)


def test_a_bad_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("BAYESSEQ_THREADS", "0")
    with pytest.raises(bs.InputError, match="BAYESSEQ_THREADS"):
        threads()


def test_blas_stays_single_until_the_last_user_leaves():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = single_blas_thread(), single_blas_thread()
    with threadpool_limits(2):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {2}


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    target = tmp_path / "kept.txt"
    target.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def bootstrap_weights(seed, chain, draw, patients):
    cohort = load_cohort(bs.synthetic.prostate_study(), bs.synthetic.prostate(patients))
    return Resampling(cohort, seed).bootstrap(np.asarray(chain), np.asarray(draw))
