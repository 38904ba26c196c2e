import numpy as np
import pymc as pm
import pytest
from scipy.stats import multivariate_normal

from bayesseq.links.clusters import add_intercepts
from bayesseq.links.risk_model import DEFAULT_PRIORS


def test_the_intercepts_have_their_stated_prior_whatever_the_coefficients_explain():
    rng, count = np.random.default_rng(0), 5
    data = {
        "cluster_of": np.arange(count),
        "cluster_precision": rng.uniform(1, 50, count),
        "cluster_features": rng.normal(size=(count, 2)),
    }
    with pm.Model() as model:
        add_intercepts(data, DEFAULT_PRIORS, pm.Flat("slopes", shape=2))
    (effect,) = model.replace_rvs_by_values([model["cluster_effect"]])
    density = model.logp([model["cluster_offset"]])
    both = model.compile_fn([effect, density], inputs=model.value_vars, mode="FAST_COMPILE")
    stated = multivariate_normal(cov=0.8**2 * (np.eye(count) - 1 / count), allow_singular=True)

    def gap(slopes, free):
        point = {"slopes": slopes, "cluster_scale_log__": np.log(0.8)}
        effect, density = both(point | {"cluster_offset_zerosum__": free})
        return density - stated.logpdf(effect)

    gaps = list(map(gap, rng.normal(size=(4, 2)), rng.normal(size=(4, count - 1))))
    assert gaps == pytest.approx([gaps[0]] * 4)  # the Jacobian, which depends on the scale alone
