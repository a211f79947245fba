import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("error")

ROWS = "3,0.5,255\n7,-1.25,1000\n1,2e3,9\n"
CLEAN = "label,größe,b\n" + ROWS
FEATURES = np.array([[0.5, 255], [-1.25, 1000], [2000, 9]])
LABELS = np.array([3, 7, 1], np.int64)


def quoted(text, delimiter=","):
    return "".join(f'"{line}"\n'.replace(delimiter, f'"{delimiter}"') for line in text.splitlines())


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
WITH_HEADER = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "dos end of file": CLEAN + "\x1a",
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
    },
    "gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": quoted(EUROPEAN, ";").replace(";", ","),
    "excel hint": "sep=;\n" + EUROPEAN,
    "quotes": quoted(CLEAN),
    "padded quotes": quoted(CLEAN).replace(",", " , "),
    "line break in a name": CLEAN.replace("größe", '"two,\nlines"'),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters on rows": "label,a,b\n" + ROWS.replace("\n", ",\n"),
    "margin": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "title": "Digits of 2024\n" + CLEAN,
    "padded titles": "Digits,,\nExported,2024,\n,,\n" + CLEAN,
    "title as wide as the table": "Digits, north, final\n\n" + CLEAN,
    "title with a quote": '"Digits\n' + CLEAN,
    "comments": "# 1,2,3\n" + CLEAN + "# the end\n",
    "savetxt": "# " + CLEAN,
    "minus sign": CLEAN.replace("-", "−"),
    "thousands": CLEAN.replace("1000", '"1,000.0"'),
    "european thousands": EUROPEAN.replace("1000", "1.000,0"),
    "spaced thousands": EUROPEAN.replace("1000", "1\xa0000"),
}
WITHOUT_HEADER = {
    "bare": ROWS,
    "bare after a mark": ROWS.encode("utf-8-sig"),
    "bare under a title": "Digits 2024\n\n" + ROWS,
    "bare and quoted": quoted(ROWS),
    "bare decimal commas": EUROPEAN.partition("\n")[2],
}


@pytest.mark.parametrize(
    ("form", "label"),
    [(form, 0) for form in WITH_HEADER | WITHOUT_HEADER] + [(f, "label") for f in WITH_HEADER],
)
def test_every_form_reads_as_the_clean_one(read, form, label):
    features, labels = read((WITH_HEADER | WITHOUT_HEADER)[form], label=label)
    np.testing.assert_array_equal(features, FEATURES, strict=True)
    np.testing.assert_array_equal(labels, LABELS, strict=True)


@pytest.mark.parametrize(
    ("content", "options", "features", "labels"),
    [
        ("1,2,3", {"label": -1}, [[1, 2]], [3]),
        ("1,2,3", {"label": np.int64(1)}, [[1, 3]], [2]),
        ("a,größe\n1,2".encode("cp1252"), {"label": "größe", "encoding": "cp1252"}, [[1]], [2]),
        ("X,Label\n1,2", {"label": "label"}, [[1]], [2]),
        ("Y,y\n1,2", {"label": "y"}, [[1]], [2]),
        ("y,0,1\n5,6,7", {"label": "y"}, [[6, 7]], [5]),
        ("0,1,2\n5,6,7", {"header": True}, [[6, 7]], [5]),
        ("0,1,2\n5,6,7", {"header": False}, [[1, 2], [6, 7]], [0, 5]),
        ("2024\n\ny,x\n,kg\n5,6", {"skip_lines": 4}, [[6]], [5]),
        ("1:2", {"delimiter": ":"}, [[2]], [1]),
        ("1;1.234", {"decimal": ","}, [[1234]], [1]),
        ("1;1.234", {"decimal": "."}, [[1.234]], [1]),
        ("1;1,234\n2;0,5", {}, [[1.234], [0.5]], [1, 2]),
        ('1,"1,234,567"\n2,"1,234"', {}, [[1234567], [1234]], [1, 2]),
        ("y,a,b\n1,,2\n3,4,NA", {"missing": -1}, [[-1, 2], [4, -1]], [1, 3]),
        ("1,nan,-inf", {}, [[np.nan, -np.inf]], [1]),
        (
            ',y,x,note\n0,5,6,"a, b."\n1,7,8,',
            {"label": "y", "ignore": [0, "note"]},
            [[6], [8]],
            [5, 7],
        ),
        ("ann,2,1\nbob,3,4", {"label": 1, "ignore": [0]}, [[1], [4]], [2, 3]),
        ("a,b\n1,2", {"label": None}, [[1, 2]], None),
        ("x\n1.5\n2", {"label": None}, [[1.5], [2]], None),
        ("x\n1,5\n2,5", {"label": None, "delimiter": ";"}, [[1.5], [2.5]], None),
    ],
)
def test_options(read, content, options, features, labels):
    np.testing.assert_equal(read(content, **options), (np.array(features), labels))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.0", "1e2", "-0"], [3, 100, 0]),
        ([2**53 + 1, 2**63 - 1, -(2**63), 5], [2**53 + 1, 2**63 - 1, -(2**63), 5]),
        (["1", "2.5"], [1.0, 2.5]),
        (["1", "1e30"], [1.0, 1e30]),
    ],
)
def test_whole_labels_are_exact(read, cells, expected):
    _, labels = read("".join(f"{cell},0\n" for cell in cells))
    np.testing.assert_array_equal(labels, np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("a,b\n\n", {}, "no rows"),
        ("a,b\n1,2\n\n3\n", {}, "line 4 has 1 cell, but line 1 has 2"),
        ("1,2\n3,4,5\n6,7\n", {}, "line 2 has 3 cells, but line 1 has 2"),
        ("1\n3,4\n6,7\n", {}, "line 1 has 1 cell"),
        ("a,b\n0,1,2\n1,3,4\n", {}, "line 1 has 2 cells, but line 2 has 3"),
        ("1;2;3\n4,5,6\n7,8,9\n", {}, "line 1 has 1 cell"),
        ("1,2x,3\n4,5,6\n", {}, "line 1, column 2: '2x' is not a number.*header=True"),
        ("NA,NA\n4,5\n", {}, "line 1, column 1: the label is missing"),
        (",1,2\n,3,4\n", {}, "line 1, column 1: the label is missing"),
        ("1,2\nnan,4\n", {}, "line 2, column 1: the label is nan"),
        ("1,2\n#N/A,4\n", {"missing": 0}, "line 2, column 1: the label is missing"),
        ("y,x\n1,\n", {}, r"line 2, column 2 \('x'\).*missing="),
        ("y,x\n1,cat\n", {}, r"line 2.*'cat' is not a number.*ignore=\[1\]"),
        ("y,x\nm,kg\n1,2\n", {}, "line 2.*skip_lines="),
        ("1,2\ny,x\n3,4\n", {}, "line 2.*'y' is not a number"),
        ("1,2\ny,x\n3,4\n", {"label": "y"}, "line 1 is no title"),
        ("y,x\n1,2\n", {"header": False}, "line 1.*'y' is not a number"),
        ("0,1,2,3,4,5,6,7,8,9\n" + "5," * 9 + "5", {}, "line 1.*names or a row"),
        (",y,x\n0,5,6\n", {}, "line 1.*row numbers"),
        ("1,1_000\n", {}, "'1_000' is not a number"),
        ("1,1e999\n", {}, "line 1.*too large for a float64"),
        (f"{2**63},1\n", {}, "line 1.*too large for an int64"),
        ('1,2\n3,"4\n', {}, "line 2.*quote"),
        ('1,2\n3,"4"5\n', {}, "line 2.*quote"),
        ("1;1.234\n2;12\n", {}, "'1.234' in line 1.*decimal="),
        ('1,"1,234"\n', {}, "'1,234' in line 1.*decimal="),
        ('1.234,"1,200"\n', {}, "'1,200' in line 1.*decimal="),
        ("1\t1.234\n2\t950\n", {}, "'1.234' in line 1.*decimal="),
        ("1;0,5\n2;0.5\n", {}, "line 2.*different decimal marks"),
        ("1;1.234;e.g.\n", {"ignore": [2]}, "'1.234' in line 1.*decimal="),
        ("x\n1,5\n2,5\n", {"label": None}, "line 2.*two numbers or one"),
        ("1\n2\n", {}, "no column left for features"),
        ("y,x\n1,2\n", {"label": "z"}, "no column called 'z', only 'y', 'x'"),
        ("y,y\n1,2\n", {"label": "y"}, "2 columns called 'y'"),
        ("1,2\n", {"label": "y"}, "no header"),
        ("1,2\n", {"label": 2}, "position 2 is outside the 2 columns"),
        ("1,2\n", {"ignore": [0]}, "both the label and ignored"),
        ("1,2\n3,4\n\0", {}, "line 3 holds a zero byte"),
        (b"PK\x03\x04", {}, "workbook"),
        (gzip.compress(b"1,2\n", mtime=0)[:-2], {}, "truncated"),
    ],
)
def test_refusals_name_the_line_and_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(content, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"label": True},
        {"label": 1.0},
        {"header": 0},
        {"ignore": "x"},
        {"skip_lines": -1},
        {"delimiter": "ab"},
        {"decimal": ";"},
    ],
)
def test_bad_options_are_named(read, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    ("piece", "mebibytes", "message"),
    [
        (b"1", 17, "line 1.*characters"),
        (b"1,", 3, "line 1.*columns"),
        (b"1,2\n", 40, "gzip"),
    ],
    ids=["line", "columns", "bomb"],
)
def test_limits(read, piece, mebibytes, message):
    with pytest.raises(ValueError, match=message):
        read(gzip.compress(piece * (2**20 // len(piece))) * mebibytes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_keeps_its_rows_and_line_numbers(read, encoding):
    table = np.random.default_rng(0).integers(0, 256, (5000, 40))
    table[4000, 0] = 2**60 + 1
    lines = [",".join(map(str, row)) + "\r\n\r\n" for row in table.tolist()]
    features, labels = read("".join(lines).encode(encoding))
    np.testing.assert_array_equal(features, table[:, 1:])
    np.testing.assert_array_equal(labels, table[:, 0])
    lines[4500] = "x" + lines[4500]
    with pytest.raises(ValueError, match="line 9001, column 1"):
        read("".join(lines).encode(encoding))


NUMBERS = st.integers(-2000, 2000) | st.floats(allow_nan=False) | st.sampled_from([1.234, 0.5])
TABLES = st.integers(2, 5).flatmap(
    lambda width: st.lists(st.lists(NUMBERS, min_size=width, max_size=width), min_size=1)
)


@settings(deadline=None)
@given(
    table=TABLES,
    delimiter=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    quotes=st.booleans(),
    header=st.booleans(),
    title=st.sampled_from(["", "Results\n", "Results\n\n"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
)
def test_any_table_in_any_form_is_read_or_called_ambiguous(
    read, table, delimiter, decimal, quotes, header, title, line_end, encoding
):
    rows = [[repr(number).replace(".", decimal) for number in row] for row in table]
    rows = [[f"x{column}" for column in range(len(rows[0]))]] * header + rows
    mark = '"' if quotes or delimiter == decimal else ""
    text = title + line_end.join(delimiter.join(mark + c + mark for c in row) for row in rows)
    try:
        features, _ = read(text.encode(encoding), label=None)
    except ValueError as error:
        assert "could" in str(error)  # noqa: PT017
        options = {"decimal": decimal, "delimiter": delimiter, "header": header}
        features, _ = read(text.encode(encoding), label=None, check_totals=False, **options)
    np.testing.assert_array_equal(features, table)


PIECES = [*'012.,;|"#-e \t\n\r\x0b\x1c\0\xa0\ufeff', "nan", "1,234", "sep=;", "x", "\n1,2\n"]


@settings(deadline=None)
@given(
    st.binary() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join),
    st.fixed_dictionaries(
        {},
        optional={
            "label": st.sampled_from([None, -1, "x"]),
            "ignore": st.just([1]),
            "header": st.just(True),
            "skip_lines": st.integers(0, 2),
            "delimiter": st.sampled_from(", ;^]"),
            "decimal": st.sampled_from(".,"),
            "missing": st.just(0.0),
        },
    ),
)
def test_any_content_is_read_or_refused_in_our_own_words(read, content, options):
    try:
        features, labels = read(content, **options)
    except ValueError as error:
        assert any(word in str(error) for word in ["line ", ": it ", "position", "header", "gzip"])  # noqa: PT017
    else:
        assert features.size > 0
        assert labels is None or labels.shape == features.shape[:1]


@settings(deadline=None)
@given(st.integers(0, len(ROWS) - 1), st.sampled_from('x",;.- \t'))
def test_a_typing_slip_never_loses_a_row(read, position, slip):
    try:
        features, _ = read(ROWS[:position] + slip + ROWS[position:])
    except ValueError as error:
        assert "line " in str(error)  # noqa: PT017
    else:
        assert features.shape == FEATURES.shape
