"""Tables as pandas, R, spreadsheets and people save them."""

import contextlib
import itertools

import numpy as np
import pandas as pd
import pytest

from grenade.data import read_csv, read_idx
from grenade.data._rows import RowParser
from tests.engine import HOME

pytestmark = pytest.mark.filterwarnings("error")

FRAME = pd.DataFrame({"a": [0.5, 1.5, 7.0], "b": [4, 2, 9], "kind": [1, 0, 1]})
NAMED = {"label": -1, "ignore": [0]}


def check(result, features, labels):
    np.testing.assert_array_equal(result[0], np.array(features, float), strict=True)
    np.testing.assert_array_equal(result[1], np.array(labels), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(),
        FRAME.to_csv(sep="\t"),
        FRAME.set_axis([70, 3, 12]).to_csv(),
        FRAME.set_axis(pd.date_range("2024-01-01", periods=3)).to_csv(),
        FRAME.set_axis(pd.MultiIndex.from_tuples([("x", 0), ("x", 1), ("y", 2)])).to_csv(),
        FRAME.reset_index(names="Unnamed: 0").to_csv(),
        '"","a","b","kind"\n"1",0.5,4,1\n"2",1.5,2,0\n"3",7,9,1\n',
        '"a" "b" "kind"\n"8" 0.5 4 1\n"2" 1.5 2 0\n"5" 7 9 1\n',
        "a,b,kind\n1,0.5,4,1\n2,1.5,2,0\n3,7,9,1\n",
        "a\tb\tkind\nann\t0.5\t4\t1\nbob\t1.5\t2\t0\ncy\t7\t9\t1\n",
    ],
)
@pytest.mark.parametrize("options", [{"label": "kind"}, {"label": -1}, NAMED])
def test_a_row_index_is_no_feature(read, text, options):
    check(read(text, **options), FRAME[["a", "b"]], FRAME["kind"])


@pytest.mark.parametrize(
    ("text", "options", "features", "labels"),
    [
        ('at,a,y\n"# 12 Oak St",2,150\nElm,3,90\n# a, b, c\n', NAMED, [[2], [3]], [150, 90]),
        ('y,a\n"# of cats",2\ndogs,3\n', {}, [[2], [3]], ["# of cats", "dogs"]),
        ("y,a\n# 5,2\n6,3\n", {}, [[3]], [6]),
        ("y,a\n1,2\n3,4\n,\n,\n", {"missing": 0}, [[2], [4]], [1, 3]),
        ("y,a\n1,2\n\n3,\n", {"missing": 0}, [[2], [0]], [1, 3]),
        ('fir,12.5,3.25,"1,200"', {}, [[12.5, 3.25, 1200]], ["fir"]),
        ("fir;12,5;3,25;1.200", {}, [[12.5, 3.25, 1200]], ["fir"]),
        ('1,"1,200"\n2,12.5\n', {}, [[1200], [12.5]], [1, 2]),
        ('1,1.200\n2,"0,5"\n', {}, [[1200], [0.5]], [1, 2]),
        ("1\t1.200\n2\t0,5\n", {}, [[1200], [0.5]], [1, 2]),
        ("1\t1.200\n2\t0.5\n", {}, [[1.2], [0.5]], [1, 2]),
        ("1 1.200\n2 7.125\n", {}, [[1.2], [7.125]], [1, 2]),
        ('y,n,a\n1,"Hello, there\nyou, too",5\n', {"ignore": [1]}, [[5]], [1]),
        ("y,a\n1,NaN\n2,nan\n", {"missing": 0}, [[0], [0]], [1, 2]),
        ("c,2021,2022\nPeru,5,6\n", NAMED | {"header": True}, [[5]], [6]),
        ("ann,1995,1990\nbob,1984,2001\n", NAMED, [[1995], [1984]], [1990, 2001]),
        ("a,y\n1,<=50K\n2, >50K\n", {"label": "y"}, [[1], [2]], ["<=50K", ">50K"]),
        ("none,1\nsoft,2\n3,5\n", {}, [[1], [2], [5]], ["none", "soft", "3"]),
        ("y,a\nTrue,FALSE\nFalse,true\n", {}, [[0], [1]], [1, 0]),
        ("True;False\nFalse;True\n", {}, [[0], [1]], [1, 0]),
        ("cat,True\ndog,False\n", {}, [[1], [0]], ["cat", "dog"]),
        ("true,false\n5,6\n", {}, [[6]], [5]),
        ('n;a;y\n"x\n\n# y\n1;2;3\n""z""";1;2\nb;3;4\n', NAMED, [[1], [3]], [2, 4]),
        ('n,a,y\n5",1,2\n7",3,4\n', NAMED, [[1], [3]], [2, 4]),
        ('n,a,y\n5 ",1,2\n7 ",3,4\n', NAMED, [[1], [3]], [2, 4]),
        ('n,a,y\nsay "x,1,2\n5",3,4\n', NAMED, [[1], [3]], [2, 4]),
        ('"Title\nn,a,y\nx,1,2\n5",3,4\n', NAMED, [[1], [3]], [2, 4]),
        ('Survey, "spring\nn,a,y\n5",3,4\n', NAMED, [[3]], [4]),
        ('"Title\n1,2\n3,4\n# 5"\n5,6\n', {}, [[2], [4], [6]], [1, 3, 5]),
        ('"Title\n1,2,5"\n3,4,x\n', {"ignore": [2]}, [[2], [4]], [1, 3]),
        ('"Survey\n2021"\ny,a\n1,2\n', {}, [[2]], [1]),
        ('y,a,n\n1,2,"x, y, z\nw, v, u"\n3,4,b\n', {"ignore": [2]}, [[2], [4]], [1, 3]),
        ("x,NA,NA\nb,1,2\n", {"label": 0, "missing": 0}, [[0, 0], [1, 2]], ["x", "b"]),
        ("ann,34,170,65\nbob,9,4,6\n", NAMED, [[34, 170], [9, 4]], [65, 6]),
        ("p1,1,2,3\np2,9,4,6\n", NAMED, [[1, 2], [9, 4]], [3, 6]),
        ("cat,1,2\ndog,9,4\ncat,5,5\n", {}, [[1, 2], [9, 4], [5, 5]], ["cat", "dog", "cat"]),
        ("0,1,2\n3,4,5\n", {}, [[1, 2], [4, 5]], [0, 3]),
        ("ann,2021\nbob,1750\n", {}, [[2021], [1750]], ["ann", "bob"]),
        ("1,2\n".encode("utf-8-sig") + b"# \xe9\n", {}, [[2]], [1]),
        ('1,"1,200"\n2,"1,234.5"\n', {}, [[1200], [1234.5]], [1, 2]),
        ("1;1.200\n2;0,5\n3;1.234,5\n", {}, [[1200], [0.5], [1234.5]], [1, 2, 3]),
        ("имя,a\nкот,2\n".encode("cp1251"), {"encoding": "cp1251"}, [[2]], ["кот"]),
        ("1,2\n".encode("utf-8-sig"), {"encoding": "utf-8"}, [[2]], [1]),
        ("Ѓод,a\n1,2\n".encode("cp1251"), {}, [[2]], [1]),
        ("1,−2\n", {}, [[-2]], [1]),
        ("1;1\xa0000\n".encode("cp1252"), {"encoding": "cp1252"}, [[1000]], [1]),
        ("1,2".encode("utf-16-be"), {}, [[2]], [1]),
        pytest.param("1.,0.\n" * 500, {}, [[0]] * 500, [1] * 500, id="ASCII unlike prose"),
    ],
)
def test_rows_are_read_as_meant(read, text, options, features, labels):
    check(read(text, **options), features, labels)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("country,2021,2022\nPeru,5,6\n", NAMED, "line 1.*header="),
        ("country,2020,2015\nPeru,5,6\n", {}, "line 1.*header="),
        ("country,2021\nPeru,5\n", {"label": None, "ignore": [0]}, "line 1.*header="),
        ("country,1950,2000\nPeru,1999,6\nChile,5,6\n", NAMED, "line 1.*header="),
        ("country,2021.0,2022.0\nPeru,5,6\n", NAMED, "line 1.*header="),
        ("sample,400,410,420\nA,0.5,0.6,0.1\n", NAMED, "line 1.*header="),
        ("id,7,3\n1,50,60\n2,70,80\n", NAMED, "line 1.*header="),
        ('n,a,y\n"x,1,2\nb,7,8\n5",3,4\n', NAMED, "line 2.*quote"),
        ('n,a,y\n",1,2\n",3,4\n', NAMED, "line 2.*quote"),
        ('y,a,n\n1,2,"x\n3,4,5"\n', {"ignore": [2]}, "line 2.*quote"),
        (",0,1\n0,5,6\n", {"label": -1, "missing": 0}, "line 1.*header="),
        ("```csv\ny,a\n1,2\n```\n", {}, "line 4 is a Markdown fence"),
        ("```\ny,a\n" + "cat,2\n" * 200 + "```\n", {}, "line 203 is a Markdown fence"),
        ("a,y\n,[kg]\n1,2\n", {"label": "y"}, "line 2.*row of units"),
        ("y,a\n,[kg]\n1,2\n", {}, "line 2.*row of units"),
        ("y,a\n1,2\n3,4\n5x,6\n", {}, "line 4.*'5x' is not a number"),
        ("y,a\n5%,2\n", {}, "'5%' is not a number"),
        ("y,a\ncat,2\ndog,3\nNA,4\n", {}, "line 4.*label is missing"),
        ('n,a,y\n"x\ny",1,2\nb,?,4\n', NAMED, "line 4, column 2"),
        ("é,a\n1,2".encode("cp1252"), {"encoding": "utf-8"}, "encoding=.*can't decode"),
        ("1,2".encode("utf-16"), {"encoding": "utf-16-le"}, "byte-order mark.*encoding="),
        ("1,2".encode("utf-16")[:-1], {}, "damaged.*encoding="),
        ("y,a\ncat,1\n\ufeffcat,2\n", {}, "line 3.*encoding="),
        ("1;1\xa0000\n".encode("cp1252"), {}, "line 1.*encoding="),
        ("a,b\n1,2\n,\n3,4\n", {"missing": 0}, "line 3 is empty.*write NA"),
        ("a,b\n1,2\n,\n", {"missing": 0, "label": None}, "line 3 is empty"),
        ("a\n1\n\n3\n", {"missing": 0, "label": None}, "line 3 is empty"),
        ("id,a,y\n# 5,2,150\n6,3,90\n", NAMED, "line 2.*comment or a row.*quotes"),
        ("n,a,y\nann,3,90\n# bob,2,150\n", NAMED, "line 3.*comment or a row"),
        ("n,a,y\n# 12 Oak St,x,150\nb,3,90\n", NAMED, "line 2.*comment or a row"),
        ("y,a\n# of cats,2\ndogs,3\n", {}, "line 2.*comment or a row"),
        ('n,a,y\n"Part two\nb,7,8\n5",3,4\n', NAMED, "lines 2 to 4.*one row or several"),
    ],
)
def test_what_is_in_doubt_stops_the_reader(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("x,1,0 z,2,1 Total,3,1", 4),
        ("x,0,10 z,1,20 Total,1,30", 4),
        ("x,1,0 z,2,1 Gesamt,3,1 ,,", 4),
        ("x,1,5 Total:,9,9", 3),
        ("x,1,5 z,2,6 Average,1.5,5.5", 4),
        ("x,1,0 z,2,1 w,4,1 All,7,2", 5),
        ("x,1,0 z,2,1 w,4,1 ,7,2", 5),
        ("Peru,12.5,340 Chile,7.25,120 World,19.75,460", 4),
        ("x,1,5 z,2,6 Subtotal,3,11 w,4,1 v,9,9", 4),
        ("x,1,5 z,2,6 North_total,3,11 w,4,1 v,9,9", 4),
        ("x,1,5 z,2,6 w,4,1 ,7,12 v,9,9", 5),
        ("Total,7,12 x,1,5 z,2,6 w,4,1", 2),
    ],
)
def test_a_total_is_refused_unless_it_is_said_to_be_a_row(read, rows, line):
    text = "n,a,y\n" + rows.replace(" ", "\n").replace("_", " ")
    with pytest.raises(ValueError, match=f"line {line}, .*total.*check_totals=False"):
        read(text, **NAMED)
    table = np.array([row.split(",")[1:] for row in rows.removesuffix(" ,,").split()], float)
    np.testing.assert_equal(read(text, **NAMED, check_totals=False), (table[:, :1], table[:, 1]))


@pytest.mark.parametrize(
    "rows",
    [
        "Shell,5,7 Total,4,9 BP,3,2",
        "total,5,7 partial,4,9 total,3,2",
        "a,10,100 b,20,200 c,30,300",
        "a,1,0 b,2,1 c,3,1",
        pytest.param("partial,5,7 " * 150 + "total,4,9 total,3,2", id="sorted by class"),
        "partial,1,1 total,1,1 partial,0,1",
        "a,0,0 b,1,2 c,2,4 d,3,6",
        "a,0,0 b,1,0 c,0,1 d,1,1",
    ],
)
def test_what_only_resembles_a_total_is_a_row(read, rows):
    table = [row.split(",") for row in rows.split()]
    result = read("y,a,b\n" + rows.replace(" ", "\n"))
    check(result, [row[1:] for row in table], [row[0] for row in table])


@pytest.mark.parametrize(
    "names",
    [
        "class,10,25,50",
        "country,1,2,3",
        "size,50,25,10",
        "dose,0.1,0.5,2",
        "größe,-5,0,5",
        ",1,2,3",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_names_that_are_numbers_need_header(read, names, encoding):
    content = f"{names}\nfir,4,5,6\noak,9,8,7\n".encode(encoding)
    with pytest.raises(ValueError, match=r"line 1.*header=True"):
        read(content)
    check(read(content, header=True), [[4, 5, 6], [9, 8, 7]], ["fir", "oak"])


@pytest.mark.parametrize(
    "text",
    [
        "class,7\nfir,4\nfir,5\n",
        "ann,1,2\nbob,3,4",
        "ann,1990,1995\nbob,1984,2001\n",
        "0,1,2\n5,6,7\n",
        "400,450,700\n0.5,0.1,0.2\n",
    ],
)
def test_other_first_lines_that_need_header(read, text):
    with pytest.raises(ValueError, match=r"line 1.*header=True"):
        read(text)
    assert len(read(text, header=False)[0]) == len(read(text, header=True)[0]) + 1


@pytest.mark.parametrize("index", [[0, 1, 0], [0.5, 1.5, 2.5], [-1, 0, 1]])
def test_a_column_with_no_name_is_ignored_or_named(read, index):
    text = FRAME.set_axis(index).to_csv()
    with pytest.raises(ValueError, match=r"no name.*ignore=\[0\].*give it a name"):
        read(text, label="kind")
    check(read(text, label="kind", ignore=[0]), FRAME[["a", "b"]], FRAME["kind"])
    assert read("at" + text, label="kind")[0][:, 0].tolist() == index


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "кот"), ("cp1252", "café"), ("shift_jis", "猫"), ("iso2022_jp", "猫")],
)
def test_labels_and_names_in_other_encodings_need_encoding(read, encoding, word):
    content = f"y,{word}\n".encode(encoding) + b"cat,1\n" * 9000 + f"{word},2\n".encode(encoding)
    with pytest.raises(ValueError, match=r"line 9002.*encoding="):
        read(content, header=True)
    with pytest.raises(ValueError, match=r"line 1.*encoding="):
        read(content, ignore=[word], header=True)
    assert read(content, encoding=encoding)[1][-1] == word


@pytest.mark.parametrize("encoding", ["cp1251", "koi8_r", "shift_jis"])
def test_text_that_is_not_returned_needs_no_encoding(read, encoding):
    content = 'Опрос\n\nимя,вес,вид\n"Аня, да",1.5,cat\n# да\nЯн,2,dog\n'.encode(encoding)
    check(read(content, **NAMED), [[1.5], [2]], ["cat", "dog"])


@pytest.mark.parametrize("name", ["größe", "città", "€", "é", "½", "°C"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("note", [b"x", b"\xe9", b"\x81", "é".encode()])
def test_names_are_found_whatever_else_the_file_holds(read, name, encoding, note):
    content = f"{name},a,n{name}\n1,2,".encode(encoding) + note
    check(read(content, label=name, ignore=[f"n{name}"]), [[2]], [1])


@pytest.mark.parametrize("title", ["", '"Title\n'])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize("sign", ",;\t")
def test_stray_quotes_never_lose_a_row_silently(read, title, header, column, sign):
    for notes in itertools.product(["x", '"x', '5"', '"', '"x"'], repeat=3):
        rows = [["a", "b"]] * header + [["1", "2"]] * 3
        cells = zip(rows, ["n"] * header + list(notes), strict=True)
        text = "".join(sign.join([*r[:column], n, *r[column:]]) + "\n" for r, n in cells)
        with contextlib.suppress(ValueError):
            assert len(read(title + text, label=None, ignore=[column])[0]) == 3, text


@pytest.mark.parametrize("gap", ["NA", "", " ?", '"NA"'])
def test_gaps_booleans_and_classes_stay_with_numpy(read, monkeypatch, gap):
    rng = np.random.default_rng(0)
    table = rng.choice(["3", "True", "False", gap], (20_000, 3))
    classes = rng.choice(["a,NA,b", "a,,b", "c"], len(table)) if gap == " ?" else ["c"] * len(table)
    slow, parse = [], RowParser._parse_line
    monkeypatch.setattr(RowParser, "_parse_line", lambda *a: slow.append(a) or parse(*a))
    rows = (f'"{name}",{",".join(row)}\n' for name, row in zip(classes, table, strict=True))
    result = read("y,a,b,c\n" + "".join(rows), missing=-1)
    check(result, np.select([table == "3", table == "True", table == gap], [3, 1, -1]), classes)
    assert len(slow) < len(table) / 20


def test_many_columns_can_be_ignored_by_name(read):
    names = [f"C{number}" for number in range(10_002)]
    text = ",".join(names) + "\n" + ",".join(map(str, range(len(names))))
    check(read(text, ignore=[name.lower() for name in names[1:-1]]), [[10_001]], [0])


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME, str(tmp_path))
    (tmp_path / "table").write_text("1,2")
    (tmp_path / "labels").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 1, 7]))
    check(read_csv("~/table"), [[2]], [1])
    assert read_idx("~/labels").tolist() == [7]


TREES = "".join(
    f"{kind},{n % 7 + 0.5},{n % 5 + 1.25}\n" for n, kind in enumerate(["fir", "oak"] * 9)
)


@pytest.mark.parametrize(
    ("text", "label", "cause"),
    [
        ("class,0.25,0.5\n" + TREES, 0, "header="),
        (TREES + "mean,3.4,3.1\nstd,2.1,1.4\n", 0, "total or an average"),
        (TREES + "Average size,3.4,3.1\n", 0, "total or an average"),
        ('a\n1.0\n""\n3.0\n', None, "line 3 is empty"),
    ],
)
def test_no_row_is_gained_or_lost(text, label, cause, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_csv(tmp_path / "table.csv", label=label)
