import numpy as np

from bayesseq.sequential.projection_kernels import within_units


def test_products_within_units_are_those_of_a_masked_matrix():
    rng = np.random.default_rng(0)
    units = rng.choice([0, 1, 3, 4], 30)
    residuals, features = rng.normal(size=(5, 30)), rng.normal(size=(30, 3))
    starts = np.searchsorted(np.sort(units), np.arange(6))
    np.testing.assert_allclose(
        within_units(residuals, features, np.argsort(units), starts),
        residuals @ (features @ features.T * (units == units[:, None])),
    )
