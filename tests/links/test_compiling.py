import numpy as np
import pymc as pm
import pytest

from bayesseq.links.compiling import compiled
from bayesseq.links.sampling import sample


def model_of(scale, observed):
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(3))
        grid = pm.Normal("grid", 0, scale, shape=(2, 1))
        mean = pm.Deterministic("mean", grid.sum() * weights[0])
        pm.Normal("y", mean, observed=pm.Data("observed", observed))
    return model


def test_no_cache_outlives_a_change_of_prior_or_of_data():
    point = np.array([0.3, -0.2, 0.5, 1.0])
    named = {"weights_simplex__": point[:2], "grid": point[2:, None]}
    for scale, observed in ((2.0, [1.0]), (2.000001, [1.0]), (2.0, [0.0, 3.0])):
        model = model_of(scale, observed)
        program = compiled(model, None, ["mean"], pm.Model.logp)
        density, gradient, outputs = program.function(point, *(a for _, a in program.data))
        assert density == pytest.approx(model.compile_logp(mode="FAST_COMPILE")(named), rel=1e-12)
        assert gradient == pytest.approx(model.compile_dlogp(mode="FAST_COMPILE")(named))
        found = program.variables(outputs[None, None])
        assert found["grid"].shape == (1, 1, 2, 1) and found["weights"].sum() == pytest.approx(1)
        assert found["mean"].item() == pytest.approx(1.5 * found["weights"][0, 0, 0])


def test_a_chain_may_pass_where_the_gradient_is_exactly_zero():
    with pm.Model() as model:
        x = pm.Flat("x", initval=3.0)
        pm.Potential("plateau", -(pm.math.maximum(abs(x) - 1, 0) ** 2) / 2)
    found = sample(model, draws=500, chains=8, seed=1, retry=False).posterior["x"]
    assert float((abs(found) < 1).mean()) == pytest.approx(2 / (2 + np.sqrt(2 * np.pi)), abs=0.05)
