import csv
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from bayesseq import File, InputError, Step, Study
from bayesseq.cohort import Column, encode, find_column, load_cohort, read_table
from bayesseq.support import size_limits

FRAME = pd.DataFrame(
    {
        "id": ["007", "7", "010", "A1"],
        "psa level": [1.234, 0.5, np.nan, -1250.75],
        "platelets": [250000, 900, 1500, 310000],
        "site": ["Zürich", "São Paulo", "None", "Zürich"],
        "cancer": [1, 0, 0, 1],
    }
)
STEPS = [Step("a", ["psa level", "platelets", "site"], 1)]
STUDY = Study("cancer", STEPS, id="id", missing="impute")
VALUES = np.column_stack([FRAME["psa level"], FRAME["platelets"], [2, 1, 0, 2]])
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CSV.split("\n", 1)
GROUPED = FRAME.assign(
    **{"psa level": ["1,234", "0,5", "", "-1.250,75"]},
    platelets=["250.000", "900", "1.500", "310.000"],
)
TEXTS = {
    "clean": CSV,
    "windows line ends": CSV.replace("\n", "\r\n"),
    "old mac line ends": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": CSV.replace("250000", '"250,000.0"').replace("1250.75", "1 250.75"),
    "units": f"{HEADER}\n,ng/mL,per µL,,\n{BODY}",
    "no units": f"{HEADER}\n,-,-,,-\n{BODY}",
    "code fence": f"```csv\n{CSV}```\n",
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "title": "Prostate cohort, 2024\n\nsite,all\n" + CSV,
    "empty rows": "\n" + CSV.replace("\n", "\n,,,,\n\n  \n"),
    "padding": "".join(f",{line},,\n" for line in CSV.splitlines()),
    "stray separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "spaces": CSV.replace(",", " , "),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "row names": FRAME.to_csv(),
    "header case": HEADER.upper().replace(" ", "_") + "\n" + BODY,
    "header from R": CSV.replace("psa level", "psa.level"),
    "repeated header": CSV.replace("\n010", f"\n{HEADER}\n010"),
    "label spellings": CSV.replace("Zürich", " ZU\u0308RICH.", 1),
    "unicode digits": CSV.replace("-", "−").replace("900", "\uff19\uff10\uff10"),
    "total row": CSV + "Total,,562400,,2\n",
    "footnote": CSV + "\nSource: the registry\n* not verified\n",
    **{
        f"missing as {word}": CSV.replace("010,,", f"010,{word},")
        for word in ["NA", "?", ".", "n/a", "-", ".a"]
    },
}


def assert_reads_as_clean(source):
    cohort = load_cohort(STUDY, source)
    np.testing.assert_array_equal(cohort.values, VALUES)
    assert cohort.outcome.values.tolist() == [1, 0, 0, 1]
    assert cohort.labels.tolist() == FRAME["id"].tolist()
    again = encode(read_table(source, STUDY.columns), cohort.columns)
    np.testing.assert_array_equal(again, VALUES)


@pytest.fixture
def save(tmp_path):
    def write(content, name="cohort.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", TEXTS)
def test_a_resaved_text_file_reads_as_the_clean_one(save, name):
    assert_reads_as_clean(save(TEXTS[name]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(save, encoding):
    assert read_table(save(CSV.encode(encoding)))["site"].tolist() == FRAME["site"].tolist()


@pytest.mark.parametrize(
    ("label", "rows", "encoding"), [("≥3", 1, "utf-8"), ("€5", 1, "utf-8"), ("é", 50, "cp1252")]
)
def test_text_that_looks_unlike_prose_is_still_decoded(save, label, rows, encoding):
    text = "x,y,s\n" + "0.123,1,a\n" * rows + f"0.5,0,{label}\n" * rows
    assert read_table(save(text.encode(encoding)))["s"].iloc[-1] == label


def test_gzip(save):
    assert_reads_as_clean(save(gzip.compress(CSV.encode()), "cohort.csv.gz"))


def write_spss(frame, path):
    pyreadstat.write_sav(frame, path)


def write_xport(frame, path):
    pyreadstat.write_xport(frame, path, file_format_version=5)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (
            "a.XLSX",
            lambda f, p: f.to_excel(p, index=False, startrow=2, startcol=1, engine="openpyxl"),
        ),
        ("a.ods", lambda f, p: f.to_excel(p, index=False, startrow=1)),
        ("a.parquet", lambda f, p: f.set_index("id").to_parquet(p)),
        ("a.dta", lambda f, p: f.astype({"psa_level": "float32"}).to_stata(p, version=118)),
        ("a.sav", write_spss),
    ],
)
def test_other_formats_read_as_the_clean_file(tmp_path, name, write):
    write(FRAME.rename(columns={"psa level": "psa_level"}), tmp_path / name)
    assert_reads_as_clean(tmp_path / name)


def test_zero_survives_a_sas_transport_file(tmp_path):
    write_xport(pd.DataFrame({"y": [0.0, 1.0] * 20, "x": range(40)}), tmp_path / "a.xpt")
    assert read_table(tmp_path / "a.xpt")["y"].tolist() == [0, 1] * 20


def test_a_workbooks_true_numbers_ignore_its_decimal_commas(tmp_path):
    pd.DataFrame({"x": [1.234, "0,5", "1.234"]}).to_excel(tmp_path / "a.xlsx", index=False)
    table = read_table(File(tmp_path / "a.xlsx", decimal=","))
    values = encode(table, [Column(name="x", kind="numeric")])
    assert values.ravel().tolist() == [1.234, 0.5, 1234]


def test_the_sheet_with_the_columns_is_chosen_but_never_one_of_two(tmp_path):
    def workbook(**sheets):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return tmp_path / "a.xlsx"

    codebook = pd.DataFrame({"variable": FRAME.columns})
    assert_reads_as_clean(workbook(empty=pd.DataFrame(), codebook=codebook, data=FRAME))
    with pytest.raises(InputError, match=r"several sheets.*'train', 'test'"):
        load_cohort(STUDY, path := workbook(train=FRAME, test=FRAME[::-1]))
    assert_reads_as_clean(File(path, sheet="Train"))
    assert load_cohort(STUDY.model_copy(update={"sheet": "test"}), path).labels[0] == "A1"


def test_rows_carry_the_line_numbers_that_an_editor_shows(save):
    table = read_table(save('Title\n\nx,note\n1,"two\nlines"\n\n2,b\n3\n'), ["x"])
    assert table.index.tolist() == [4, 7, 8]
    assert table["note"].tolist() == ["two\nlines", "b", ""]


def test_a_lone_column_of_decimal_commas_is_not_split(save):
    table = read_table(save("x\n0,5\n1,25\n"), ["x"])
    assert encode(table, [Column(name="x", kind="numeric")]).ravel().tolist() == [0.5, 1.25]


@pytest.mark.parametrize("last", ["Total,7", "\nP 004,", "Mary Ann Smith,"])
def test_a_patient_is_not_taken_for_a_footer(save, last):
    assert len(read_table(save(f"who,x\na,1\nb,2\n{last}\n"), ["x"])) == 3


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (";", "."), (",", ",")]),
)
def test_any_number_is_read_exactly(tmp_path_factory, numbers, dialect):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    frame = pd.DataFrame({"x": numbers, "other": 0.5})
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    values = encode(read_table(path, ["x"]), [Column(name="x", kind="numeric")])
    assert values.ravel().tolist() == numbers


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1.234;0\n900;1\n", r"'1\.234' \(line 2\).*thousands"),
        ('x,y\n"1,234",0\n900,1\n', r"'1,234' \(line 2\).*thousands"),
        ("x,y\n1,0\n2,5,1\n", "more cells than the header.*line 3"),
        ("y,x,z\n1,0,5,\n0,2.5,\n", "more cells than the header.*line 2"),
        ("y,x,z\n1,0,5,", "more cells than the header.*line 2"),
        ("x,y\n" + "1,0\n" * 200 + "2,5,1,1,1\n", "more cells than the header.*line 202"),
        ('x,y\n1,0\n"2,1\n3,1\n', "quote in line 3"),
        ('id,s,x,y\nA,N,1,0\nB,",2,1\nC,",3,0\n', "quote in line 3.*ditto"),
        ('id,s,t,x,y\nA,N,N,1,0\nB,",",2,1\n', "quote in line 3.*ditto"),
        ('s,x,y\n"5 ft,1,0\n6 ft",2,1\n', "quote in line 2"),
        ("id,x\nA,1\n\nid,x,y\nC,2,1\n", "two different headers, in lines 1, 4"),
        ("x,y\n1,0\ny,x\n1,2\n", "two different headers, in lines 1, 3"),
        ("A,0.5,1\nid,x,y\nB,2,0\n", "line 1 could be a patient"),
        ("id,x,y\nA,pending,1\nB,2,0\nC,3,1\n", "'pending' .line 2"),
        ("x\ty\n1.500\t0\n900\t1\n", "'1.500'.*`decimal`"),
        ("x,y\n阳性,1\n".encode("gbk"), "line 2.*`encoding`"),
        ("x,y,x\n1,0,2\n", "Columns 1, 3 .* all called 'x'"),
        ("x,yy\n1,0\n", "no column 'y'. Did you mean 'yy'"),
        ("x,y\n", "no patients"),
        ("", "no header"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        load_cohort(Study("y", [Step("a", "x", 1)]), save(content))


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "parquet", "dta", "sav", "sas7bdat", "csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(save, suffix):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(save(CSV, f"cohort.{suffix}"))


def test_things_that_are_not_tables_are_refused(tmp_path):
    for source, message in [
        (tmp_path / "no.csv", "No such"),
        (tmp_path, "Cannot read"),
        ([], "list"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(source)


@pytest.mark.parametrize(
    "limit", ["MAX_FILE_BYTES", "MAX_TABLE_ROWS", "MAX_TABLE_COLUMNS", "MAX_FIT_ROWS", "MAX_LEVELS"]
)
def test_limits_are_enforced(save, monkeypatch, limit):
    monkeypatch.setattr(size_limits, limit, 2)
    with pytest.raises(InputError, match=r"the limit is 2\."):
        load_cohort(STUDY, save(CSV))


def test_an_exact_name_beats_one_in_another_case():
    assert find_column(pd.DataFrame({"T": [1], "t": [2]}), "t").tolist() == [2]


@pytest.mark.parametrize(
    ("name", "skipped"),
    [
        ("title", "2 lines without a patient: titles (lines 1, 3)"),
        ("units", "units (line 2)"),
        ("total row", "totals (line 6)"),
        ("footnote", "footnotes (lines 7, 8)"),
        ("repeated header", "a repeated header (line 4)"),
    ],
)
def test_what_is_skipped_is_counted(save, name, skipped):
    assert skipped in load_cohort(STUDY, save(TEXTS[name])).notes[0]


def test_the_keys_settle_what_is_ambiguous(save):
    assert_reads_as_clean(File(save(GROUPED.to_csv(index=False, sep=";")), decimal=","))
    path = save("x,y\n阳性,1\n阴性,0\n".encode("gbk"))
    cohort = load_cohort(Study("y", [Step("a", "x", 1)], encoding="gbk"), path)
    assert set(cohort.columns[0].levels) == {"阳性", "阴性"}


@pytest.mark.parametrize(("separator", "mark"), [(",", ","), (";", "."), ("\t", "."), ("\t", ",")])
def test_thousands_among_hundreds_are_thousands(save, separator, mark):
    counts = [600, 750, 980, 1200, 2500, 11000]
    text = f"x{separator}y\n" + "".join(
        f'"{n:,}"{separator}1\n'.replace(f"{n:,}", f"{n:,}".replace(",", mark)) for n in counts
    )
    assert (
        encode(read_table(save(text), ["x"]), [Column(name="x", kind="numeric")]).ravel().tolist()
        == counts
    )


@pytest.mark.parametrize("other", ["70.5", "70,5", "70"])
def test_no_cell_is_read_by_another_column(save, other):
    table = read_table(save(f"x\tweight\n1.234\t60\n2\t{other}\n"), ["x"])
    assert encode(table, [Column(name="x", kind="numeric")]).ravel().tolist() == [1.234, 2]


@pytest.mark.parametrize("pair", [("q___1", "q____1"), ("q1_1", "q11")])
def test_names_that_differ_only_in_underscores_are_two_columns(pair):
    frame = pd.DataFrame({pair[0]: [1.5, 2], pair[1]: [3, 4], "y": [0, 1]})
    cohort = load_cohort(Study("y", [Step("a", pair, 1)], categorical=pair[1]), frame)
    assert [column.kind for column in cohort.columns] == ["numeric", "binary"]


def test_an_arrow_stream_is_a_table():
    assert_reads_as_clean(pa.Table.from_pandas(FRAME))


def test_a_hidden_sheet_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        FRAME[["id", "platelets"]].to_excel(writer, sheet_name="Today", index=False)
        FRAME[:1].to_excel(writer, sheet_name="Example", index=False)
        writer.sheets["Example"].sheet_state = "hidden"
    assert len(read_table(tmp_path / "a.xlsx", STUDY.columns)) == 4


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("rows", [7, 8, 9, 10, 11])
def test_a_transport_file_of_short_records_keeps_its_last_patient(tmp_path, version, rows):
    frame = pd.DataFrame({"x": np.arange(rows) + 0.5, "note": ["abcdefgh"] + [""] * (rows - 1)})
    pyreadstat.write_xport(frame, tmp_path / "a.xpt", file_format_version=version)
    assert read_table(tmp_path / "a.xpt")["x"].tolist() == frame["x"].tolist()


WORDS = [
    "Zürich",
    "a,b",
    "a;b",
    'say "no"',
    "two\nlines",
    "São Paulo",
    "Total",
    "x",
    "5 µg",
    "阳性",
]
TABLES = st.lists(
    st.tuples(
        st.sampled_from(WORDS),
        st.none() | st.integers(-(10**7), 10**7).map(lambda n: n / 1000),
        st.integers(0, 2000).map(float),
    ),
    min_size=1,
    max_size=6,
).map(lambda rows: pd.DataFrame(rows, columns=["site", "x", "n"]).astype({"x": float}))
WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "ods": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}
DIALECTS = st.fixed_dictionaries(
    {
        "sep": st.sampled_from(",;\t|"),
        "decimal": st.sampled_from(".,"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    }
)


@settings(max_examples=300)
@given(TABLES, st.sampled_from(list(WRITERS)) | DIALECTS)
def test_a_table_reads_back_equal_or_is_refused(tmp_path_factory, frame, how):
    path = tmp_path_factory.getbasetemp() / f"any.{how if isinstance(how, str) else 'csv'}"
    try:
        WRITERS[how](frame, path) if isinstance(how, str) else frame.to_csv(
            path, index=False, **how
        )
    except UnicodeEncodeError:
        reject()
    try:
        table = read_table(path, frame.columns)
        values = encode(table, [Column(name=name, kind="numeric") for name in "xn"], "xn")
    except InputError as error:
        assert "`decimal`" in str(error) and (how["sep"], how["decimal"]) != (",", ".")
        table = read_table(File(path, decimal=how["decimal"]), frame.columns)
        values = encode(table, [Column(name=name, kind="numeric") for name in "xn"], "xn")
    np.testing.assert_allclose(values, frame[["x", "n"]], rtol=1e-14)
    assert [*map(str.split, table["site"])] == [*map(str.split, frame["site"])]
