import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from bayesseq.cohort import Column
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import map_features

COLUMNS = (
    Column(name="marker", kind="numeric"),
    Column(name="scan", kind="binary", levels=("no", "yes")),
    Column(name="grade", kind="categorical", levels=("a", "b", "c")),
)


def table(seed=0, n=200):
    rng = np.random.default_rng(seed)
    return np.column_stack(
        [rng.lognormal(size=n), rng.integers(2, size=n), rng.integers(3, size=n)]
    )


@given(st.integers(0, 1000), st.booleans())
def test_json_round_trip_gives_the_same_features(seed, smooth):
    values = table(seed)
    basis = Basis.fit(COLUMNS, values, smooth=smooth)
    restored = Basis.model_validate_json(basis.model_dump_json())
    np.testing.assert_array_equal(restored.features(values), basis.features(values))


def test_cosines_are_the_hilbert_space_eigenfunctions():
    values = table()[:, :1]
    basis = Basis.fit(COLUMNS[:1], values, smooth=True)
    score, *cosines = basis.features(values).T
    expected = np.cos(np.outer(np.arange(1, len(cosines) + 1), np.pi * (score + 3.5) / 7))
    np.testing.assert_allclose(cosines, expected, atol=1e-10)


def test_values_beyond_the_training_range_are_held_at_its_edge():
    basis = Basis.fit(COLUMNS, table(), smooth=True)
    far = basis.features(np.array([[1e3, 1, 2], [1e300, 1, 2], [0, 1, 2], [-1e300, 1, 2]]))
    np.testing.assert_array_equal(far[::2], far[1::2])


def test_a_logarithm_or_a_wild_value_hardly_moves_the_scores():
    marker = table(n=400)[:, :1]
    wild = marker.copy()
    wild[marker.argmax()] *= 1000

    def scores(values):
        return Basis.fit(COLUMNS[:1], values, smooth=True).features(values)[:, 0]

    assert np.abs(scores(np.log(marker)) - scores(marker)).mean() < 0.02
    np.testing.assert_array_equal(scores(wild), scores(marker))


def test_a_restricted_basis_needs_no_other_column():
    values = table()
    basis = Basis.fit(COLUMNS, values, smooth=True).restricted([0, 2])
    values[:, 1] = np.nan
    assert np.isfinite(basis.features(values)).all()
    assert set(basis.kinds()) == {"linear", "smooth", "joint"}


def test_among_many_columns_those_with_main_effects_interact():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(500, 40))
    columns = [Column(name=f"x{j}", kind="numeric") for j in range(40)]
    outcome = values[:, 37] + values[:, 21] ** 2 + rng.normal(size=500)
    basis = Basis.fit(columns, values, smooth=True, outcome=outcome)
    assert "x21 × x37" in basis.names()


def test_a_term_of_an_absent_column_is_refused():
    saved = Basis.fit(COLUMNS, table(), smooth=False).model_dump()
    with pytest.raises(ValidationError, match="does not exist"):
        Basis.model_validate(saved | {"terms": [[[7, 0]]]})


def test_a_design_gives_the_same_predictor_on_the_basis_terms():
    values = table()
    rotated = map_features(Basis.fit(COLUMNS, values, smooth=True), values)
    coefficients = np.random.default_rng(0).normal(size=len(rotated.block))
    intercept, on_terms = rotated.on_terms(0.3, coefficients)
    np.testing.assert_allclose(
        intercept + rotated.basis.combine(values, on_terms),
        0.3 + rotated.matrix(values) @ coefficients,
        atol=1e-8,
    )
    assert len(set(rotated.names())) == len(coefficients)


def test_no_knot_is_a_patients_own_value():
    marker = table(n=400)[:, :1]
    (scale,) = Basis.fit(COLUMNS[:1], marker, smooth=True).scales
    assert len(scale.knots) == 17 and all(knot == float(f"{knot:.4g}") for knot in scale.knots)
    assert not np.isin(scale.knots, marker).any()
