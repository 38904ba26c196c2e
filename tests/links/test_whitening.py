import numpy as np
import pymc as pm
import pytest
from scipy import stats

from bayesseq.links.laplace import Laplace
from bayesseq.links.whitening import FourthRoot, whitened_normal, whitening_data


@pytest.mark.parametrize(
    ("blocks", "stretch"), [(None, 1), (np.array([0, 1, 1]), 1), (np.array([0, 1, 1]), [1, 4, 4])]
)
def test_a_gaussian_posterior_is_standard_normal_once_whitened(blocks, stretch):
    rng = np.random.default_rng(0)
    x, y, sd = rng.normal(size=(30, 3)) + 1, rng.normal(size=30), np.array([0.1, 1, 3])
    covariance = np.linalg.inv(x.T @ x + np.diag(sd**-2.0))
    data = whitening_data("b", Laplace(covariance @ x.T @ y, covariance, sd, 1.0), blocks)
    actual = sd * stretch  # in sequence, the last block's scale is followed exactly
    with pm.Model(coords={"feature": range(3)}) as model:
        pm.Normal("y", x @ whitened_normal("b", actual, data, "feature"), observed=y)
    point = rng.normal(size=3)
    evidence = stats.multivariate_normal(cov=x * actual**2 @ x.T + np.eye(30)).logpdf(y)
    logp = model.compile_logp(mode="FAST_COMPILE")({"b_whitened__": point})
    assert logp == pytest.approx(evidence + stats.norm.logpdf(point).sum(), abs=1e-5)


def test_the_fourth_root_of_a_gamma_is_flat_through_zero():
    with pm.Model() as model:
        pm.Gamma("scale", alpha=0.25, beta=0.5, default_transform=FourthRoot())
    logp = model.compile_logp(mode="FAST_COMPILE")
    for root in (-1.2, 1e-3, 0.7):
        expected = np.log(2 * stats.gennorm(4, scale=2**0.25).pdf(root))
        assert logp({"scale_root__": root}) == pytest.approx(expected)
