import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesseq import InputError, Step, Study
from bayesseq.cohort import Coding, Column, encode, load_cohort, read_outcome

NAN = np.nan


def load(x=(0.1, 0.2, 0.3, 0.4), y=None, index=None, other=None, **keys):
    y = np.arange(len(x)) % 2 if y is None else y
    frame = pd.DataFrame({"x": x, "y": y, **(other or {})})
    frame = frame if index is None else frame.set_axis(index)
    return load_cohort(Study("y", [Step("a", "x", 1)], **keys), frame)


@pytest.mark.parametrize(
    ("x", "kind", "codes"),
    [
        ([1, 0, 0, 1], "binary", [1, 0, 0, 1]),
        ([2, 1, 1, 2], "binary", [1, 0, 0, 1]),
        ([5, 10, 10, 5], "numeric", [5, 10, 10, 5]),
        ([True, False, None, True], "binary", [1, 0, NAN, 1]),
        (pd.array([True, False, None, True]), "binary", [1, 0, NAN, 1]),
        (pd.array([3, None, 5, 9], dtype="Int8"), "numeric", [3, NAN, 5, 9]),
        (pd.array([0.1, None, 5, 9], dtype="Float32"), "numeric", [0.1, NAN, 5, 9]),
        (pd.array([0.1, None, 5, 9], dtype="double[pyarrow]"), "numeric", [0.1, NAN, 5, 9]),
        (["Y", " no", "TRUE", "0"], "binary", [1, 0, 1, 0]),
        (["abnormal", "normal", "-", "Normal"], "binary", [1, 0, NAN, 0]),
        (["+", "-", "?", "+"], "binary", [1, 0, NAN, 1]),
        (["-", "1+", "2+", "-"], "categorical", [0, 1, 2, 0]),
        (["N", "T", "+", "N"], "categorical", [1, 2, 0, 1]),
        (["<50", ">=50", "<50", "<50"], "binary", [0, 1, 0, 0]),
        (["M", "F", "f", "NA"], "binary", [1, 0, 0, NAN]),
        (["normal", "absent", "present", "absent"], "categorical", [1, 0, 2, 0]),
        (["<50", "50-59", ">=60", "<50"], "categorical", [1, 0, 2, 1]),
        (pd.Categorical(["b", "c", None, "a"], list("zcba")), "categorical", [1, 2, NAN, 0]),
        (pd.Categorical([10, 2, 2, 3]), "categorical", [2, 0, 0, 1]),
    ],
)
def test_types_are_inferred_and_new_patients_are_read_alike(x, kind, codes):
    cohort = load(x, missing="impute")
    assert cohort.columns[0].kind == kind
    np.testing.assert_array_equal(cohort.values[:, 0], codes)
    stored = [Column.model_validate(cohort.columns[0].model_dump(mode="json"))]
    table = pd.DataFrame({"X ": x})
    one_by_one = [encode(table.iloc[[row]], stored)[0, 0] for row in range(4)]
    np.testing.assert_array_equal(one_by_one, codes)


@given(st.permutations(["b", "B ", "a", "10", "9", "9.0", "c"]))
def test_levels_do_not_depend_on_row_order(x):
    assert load(x, categorical="x").columns[0].levels == ("9", "10", "a", "b", "c")


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["0.5", "low", "2", "low"], r"'low' \(rows 'b', 'd'\)"),
        (pd.Categorical(["0.5", "low", "2", "3"]), "not plain numbers"),
        ([0.5, True, 2, 3], r"True \(row 'b'\)"),
        ([0.5, pd.Timestamp("2024-03-01"), 2, 3], r"2024-03-01.*\(row 'b'\)"),
        (["5%", "10%", "20%", "5%"], "not plain numbers"),
        (["1", "2", "10²", "4"], "'10²'"),
        ([1, 2, np.inf, 4], r"infinite values: inf \(row 'c'\)"),
        (["1", "-Inf", "?", "4"], "infinite"),
        (pd.date_range("2024-01-01", periods=4), "dates"),
        ([None] * 4, "missing in every row"),
    ],
)
def test_values_that_are_not_numbers_never_become_categories(x, message):
    with pytest.raises(InputError, match=message):
        load(x, index=list("abcd"))


def test_a_third_value_is_refused_for_codes_and_accepted_for_counts():
    new = pd.DataFrame({"x": ["yes", 2]})
    with pytest.raises(InputError, match=r"has 2 \(row 1\).*`numeric`"):
        encode(new, load([0, 1, 1, 0]).columns)
    assert encode(new[:1], load([0, 1, 1, 0]).columns).tolist() == [[1]]
    assert encode(new[1:], load([0, 1, 1, 0], numeric="x").columns).tolist() == [[2]]


def test_an_unseen_level_is_refused_by_name():
    with pytest.raises(InputError, match=r"'d' \(row 0\).*'a', 'b', 'c'"):
        encode(pd.DataFrame({"x": ["d"]}), load(list("abca")).columns)


def test_absent_columns_are_blank_unless_required():
    columns = [Column(name=name, kind="numeric") for name in ("pcpt", "mps2")]
    np.testing.assert_array_equal(encode(pd.DataFrame({"pcpt": [1]}), columns), [[1, NAN]])
    assert encode(pd.DataFrame({"pcpt": []}, dtype=str), columns).shape == (0, 2)
    misspelt = pd.DataFrame({"pcpt": [1], "msp2": [2]})
    with pytest.warns(UserWarning, match="If 'msp2' holds its results"):
        encode(misspelt, columns)
    with pytest.raises(InputError, match="Did you mean 'msp2'"):
        encode(misspelt, columns, required=["mps2"])


def test_missing_codes_apply_in_training_and_afterwards():
    codes = {"x": [0, "Not done"]}
    cohort = load(["0.0", "not done", "3", "4"], missing="impute", missing_codes=codes)
    np.testing.assert_array_equal(cohort.values[:, 0], [NAN, NAN, 3, 4])
    np.testing.assert_array_equal(encode(pd.DataFrame({"x": [0, 7]}), cohort.columns), [[NAN], [7]])


@pytest.mark.parametrize(
    ("y", "keys"),
    [
        ([0.0, 1.0, 1.0, 0.0], {}),
        ([False, True, True, False], {}),
        (["No", "YES ", "y", "n"], {}),
        (["control", "case", "Case", "control"], {}),
        (["0_no", "1_yes", "1_yes", "0_no"], {}),
        ([2, 1, 1, 2], {"positive": 1}),
        (["0", "3.0", "1", "0"], {"positive": [1, 2, 3, 4]}),
        (["yes", "no", "no", "yes"], {"positive": False}),
        (["low", "HIGH", "high", "Low"], {"positive": "High"}),
        (["insignificant", *["significant"] * 2, "insignificant"], {"positive": "significant"}),
        (["low", "high", "high", "unknown"], {"positive": "high", "negative": ["low", "unknown"]}),
    ],
)
def test_outcomes(y, keys):
    cohort = load(y=y, **keys)
    assert cohort.outcome.values.tolist() == [0, 1, 1, 0]
    coding = Coding.model_validate(cohort.outcome.coding.model_dump(mode="json"))
    later = read_outcome(pd.DataFrame({"y": [y[1], None]}), "y", coding).values
    np.testing.assert_array_equal(later, [1, NAN])


@pytest.mark.parametrize(
    ("y", "keys", "message"),
    [
        ([1, 2, 2, 1], {}, "`positive`"),
        (["dead", "alive", "dead", "alive"], {}, "`positive`"),
        (["1_no", "0_yes", "1_no", "0_yes"], {}, "`positive`"),
        ([0, 1, 2, 3], {}, "`positive`"),
        ([1, 1, 1, 1], {}, "in every row"),
        ([1, 2, 2, 1], {"positive": [1, 2]}, "positive for all 4"),
        ([1, 2, 2, 1], {"positive": 3}, "never '3'"),
        (["cancer", "cancr", "clear", "clear"], {"positive": "cancer"}, r"'cancr' \(row 1\)"),
        ([0, 1, 2, 0], {"positive": 1}, "'0', '2'.*`negative`"),
        (["yes", "no", "pending", "no"], {"positive": "yes"}, r"'pending' \(row 2\)"),
        ([0, 1, 2, 0], {"positive": 1, "negative": 0}, r"has 2 \(row 2\)"),
    ],
)
def test_the_disease_is_never_guessed(y, keys, message):
    with pytest.raises(InputError, match=message):
        load(y=y, **keys)


GAPS = {"x": ["a", None, "b", "c", "d"], "y": [0, 1, 1, None, 0]}


def test_missing_values_are_refused_with_counts_and_remedies():
    with pytest.raises(InputError, match=r'2 of 5 rows \(rows 1, 3\).*y 1, x 1.*"impute".*"drop"'):
        load(**GAPS)


def test_dropping_says_who_was_dropped_but_keeps_them_out_of_the_notes():
    with pytest.warns(UserWarning, match="'P1', 'P3'") as caught:
        cohort = load(**GAPS, other={"id": [f"P{i}" for i in range(5)]}, id="id", missing="drop")
    assert caught[0].filename == __file__
    assert cohort.dropped.tolist() == ["P1", "P3"]
    assert cohort.rows.tolist() == [0, 2, 4]
    assert cohort.columns[0].levels == ("a", "b", "d")
    assert cohort.notes == ("Left out 2 of 5 rows: values are missing (y 1, x 1).",)


def test_a_patient_with_no_outcome_stays_and_it_is_not_made_up():
    cohort = load(**GAPS, missing="impute")
    assert np.isnan(cohort.outcome.values).tolist() == [False, False, False, True, False]
    assert cohort.describe().loc["x", "missing"] == 1


def test_where_picks_rows_before_patients_are_checked_for_repeats():
    other = {"id": ["a", "A ", "b", "b"], "visit": ["First", "second", "second", "first"]}
    cohort = load(other=other, id="id", where={"visit": "first"})
    assert cohort.rows.tolist() == [0, 3]
    assert "Left out 2 of 4 rows: visit is not among the values in `where`." in cohort.notes
    with pytest.raises(InputError, match=r"repeats patients: 'a', 'A ', 'b'"):
        load(other=other, id="id")
    with pytest.raises(InputError, match="Did you mean 'second'"):
        load(other=other, where={"visit": ["first", "secnd"]})


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([5, 5, 2, 2]),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
        pd.date_range("2024-01-01", periods=4),
    ],
)
def test_any_index_names_the_patients(index):
    with pytest.warns(UserWarning, match="1 of 4"):
        cohort = load(["1,5", None, "3", "4"], index=index, missing="drop")
    fold = cohort.take([2, 0])
    assert fold.labels.equals(index[[3, 0]])
    assert (fold.values.ravel().tolist(), fold.outcome.values.tolist()) == ([4, 1.5], [1, 0])
    assert load_cohort(cohort.study, fold).values is fold.values


def test_odd_columns_are_noted():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [1, 2, 3], "c": 7, "d": [1, 0, 1], "y": [0, 1, 0]})
    notes = load_cohort(Study("y", [Step("s", list("abcd"), 1)]), frame).notes
    starts = ["Column b duplicates column a", "Column c is constant", "Column d gives the outcome"]
    assert all(note.startswith(start) for note, start in zip(notes, starts, strict=True))
