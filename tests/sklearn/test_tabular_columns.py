import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from grenade.sklearn import TabularClassifier, TabularRegressor
from grenade.sklearn._tabular.reader import Reader
from tests.sklearn.test_tabular import two_members  # noqa: F401

RNG = np.random.default_rng(0)
COUNT = 300
AMOUNTS = RNG.integers(-50_000, 500_000_000, COUNT) / 100 * RNG.choice([1, -1], COUNT)
DAYS = pd.Series(pd.to_datetime(RNG.integers(18000, 19000, COUNT), unit="D"))
MOMENTS = DAYS + pd.to_timedelta(RNG.integers(1440, size=COUNT), "min")
SECONDS = RNG.integers(86400, size=COUNT).tolist()
IS_GOOD = RNG.random(COUNT) < 0.5
FRAME = pd.DataFrame(
    {
        "amount": [f"${it:,.2f}" if n % 100 else " " for n, it in enumerate(AMOUNTS)],
        "since": DAYS.dt.strftime("%Y-%m-%d"),
        "wait": [f"{it // 3600}:{it // 60 % 60:02}:{it % 60:02}" for it in SECONDS],
        "plan": RNG.choice(["1", "2", "3", "X"], COUNT),
        "note": [
            f"{'great' if it else 'awful'} product, order {n}" for n, it in enumerate(IS_GOOD)
        ],
        "shop": RNG.integers(20, size=COUNT),
        "<b>id</b>": [f"row {n}" for n in range(COUNT)],
    }
)


@pytest.fixture(scope="module")
def fitted():
    return TabularClassifier(categorical=["shop"], random_state=0).fit(FRAME[:200], IS_GOOD[:200])


def reader_of(values, categorical=()):
    return Reader.fitted(pd.DataFrame({"x": values}), categorical, None)


def read(reader, values):
    return reader.read(pd.DataFrame({"x": values}))


def assert_read_as(spelled, clean, kind):
    """In fit, through either library, and afterwards, for all the rows or for one."""
    spelled, expected = list(spelled), read(reader_of(clean), clean)
    for reader in reader_of(spelled), Reader.fitted(pl.DataFrame({"x": spelled}), (), None):
        assert reader.kinds() == {"x": kind}
        for values in spelled, clean:
            np.testing.assert_allclose(read(reader, values), expected, atol=1e-6)
        np.testing.assert_allclose(reader.read([{"x": spelled[1]}]), expected[1:2], atol=1e-6)


@pytest.mark.parametrize(
    "spell",
    [
        lambda it: f" {it} ",
        lambda it: f"{it:.12E}",
        lambda it: f"{it:,.2f}",
        lambda it: f"${it:,.2f}".replace("$-", "-$"),
        lambda it: f" £ {it:,.2f} " if it > 0 else f" £ ({-it:,.2f})",
        lambda it: f"{it:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda it: f"{it:,.2f}".translate(str.maketrans(",.-", "\u202f,−")),
        lambda it: f"CHF {it:,.2f}".replace(",", "'"),
        lambda it: f"{it}".replace(".", ","),
        lambda it: f"{it:.2f}%",
    ],
)
def test_amounts_as_spreadsheets_save_them(spell):
    blanks = ["", " ", "?", "N/A", "#DIV/0!", " $-   ", None]
    assert_read_as([*map(spell, AMOUNTS), *blanks], [*AMOUNTS, *[np.nan] * 7], "number")


@pytest.mark.parametrize("spelled", [["1,234", "56", "7,000"], ["1.234 €", "56 €", "7.000 €"]])
def test_a_mark_before_three_digits_is_of_thousands(spelled):
    assert_read_as(spelled, [1234, 56, 7000], "number")


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%A, %B %d, %Y"],
)
@pytest.mark.parametrize("clock", ["", " %H:%M", "T%H:%M:%S.000Z", " %I:%M:%S %p", " %H:%M UTC"])
def test_dates_as_people_write_them(form, clock):
    clean = MOMENTS if clock else DAYS
    assert_read_as(clean.dt.strftime(form + clock), clean, "date")


def test_a_zone_counts():
    spelled = (MOMENTS + pd.Timedelta(hours=2)).dt.strftime("%a %b %d %H:%M:%S +0200 %Y")
    assert_read_as(spelled, MOMENTS, "date")


@pytest.mark.parametrize(
    "spell",
    [
        str,
        pd.Timedelta.isoformat,
        lambda it: "{1}h {2}m {3}s".format(*it.components),
        lambda it: "{1}:{2:02}:{3:02}".format(*it.components).removeprefix("0:"),
        lambda it: f"{pd.Timestamp(0) + it:%I:%M:%S %p}",
    ],
)
def test_durations_as_people_write_them(spell):
    clean = pd.to_timedelta(SECONDS, "s")
    assert_read_as(map(spell, clean), clean, "duration")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'x' holds dates, but '01/02/2024' could have the day"),
        (["25/02/2024", "03/24/2024"], "'x' holds dates, but .* first, and others have the"),
    ],
)
def test_dates_of_no_sure_order_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        reader_of(values)


def test_a_spelling_that_changes_after_fit_is_refused():
    with pytest.raises(ValueError, match="has the month first, and others have the day first"):
        read(reader_of(DAYS.dt.strftime("%d/%m/%Y")), ["03/24/2024"])
    with pytest.raises(ValueError, match="could have the day first"):
        read(reader_of(DAYS), ["03/04/2024"])
    with pytest.raises(TypeError, match="'x' held a number with a decimal comma"):
        read(reader_of(["1,5", "2,25"]), ["1.5"])


@pytest.mark.parametrize(
    "values",
    [
        ["02134", "10001", "94110"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["1980s", "1990s"],
        ["May", "June"],
        ["1-5", "6-10"],
        ["1", "2", "3", "4+"],
        ["1,2", "1,2,3", "2"],
        ["not at all likely", "as likely as not"],
        [2**60, 2**60 + 1],
        pd.array([2**60, 2**60 + 1, None], "Int64").astype("category"),
        pd.cut([1, 5, 9], 3),
    ],
)
def test_what_stays_a_category(values):
    column = pd.concat([pd.Series(values)] * 10)
    reader = reader_of(column)
    assert reader.kinds() == {"x": "category"}
    assert sorted(read(reader, values)[:, 1]) == list(range(1, len(values) + 1))
    assert np.array_equal(read(reader, column)[: len(values)], read(reader, values))


def test_strays_among_numbers_are_named():
    with pytest.warns(UserWarning, match="'x' is read as numbers, so .*'refused'"):
        reader = reader_of([*map(str, AMOUNTS), "refused", "refused"])
    with pytest.warns(UserWarning, match="'absent'"):
        assert np.array_equal(read(reader, ["absent", 1]), read(reader, [None, 1]))


def test_wide_digits_and_split_accents_are_the_plain_ones():
    assert_read_as(["１２．５", "－３", "4"], [12.5, -3, 4], "number")
    reader = reader_of(["caf\u00e9", "cafe\u0301", "tea"] * 3)
    assert read(reader, ["caf\u00e9", "cafe\u0301", "ｔｅａ"])[:, 1].tolist() == [1, 1, 2]


def test_a_code_may_change_its_type_or_case_between_files():
    reader = reader_of(["1", "02", "3.5", "X", "Aa", "aa", "NA"] * 3)
    assert np.array_equal(read(reader, [1, 2, 3.5, None]), read(reader, ["1", "02", "3.5", "NA"]))
    assert np.array_equal(read(reader, [" x"]), read(reader, ["X"]))
    assert len({*read(reader, ["Aa", "aa", "AA"])[:, 1]}) == 3


def test_periods_are_dates():
    months = DAYS.dt.to_period("M")
    assert_read_as(months.astype(str), months, "date")


def test_each_column_is_accounted_for(fitted):
    kinds = ["number", "date", "duration", "category", "text", "category", "unused"]
    assert fitted.columns_ == dict(zip(FRAME, kinds, strict=True))
    assert "<td>&lt;b&gt;id&lt;/b&gt;</td><td>unused</td>" in fitted._repr_html_()
    assert not hasattr(TabularClassifier(), "columns_")


def test_free_text_is_learned_and_saved(fitted, tmp_path):
    assert fitted.score(FRAME[200:], IS_GOOD[200:]) > 0.9
    fitted.save(tmp_path / "model")
    loaded = TabularClassifier.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(FRAME), fitted.predict_proba(FRAME))
    assert (loaded.columns_, loaded.categorical) == (fitted.columns_, ("shop",))


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame[frame.columns[::-1]].assign(other=1j),
        lambda frame: frame.iloc[:, :-1].rename(columns=lambda name: f" {name.upper()}"),
        lambda frame: frame.to_dict("records"),
        lambda frame: json.loads(
            frame.astype({"since": "M8[s]"}).to_json(orient="records", date_format="iso")
        ),
        lambda frame: pd.read_csv(io.StringIO(frame.to_csv())),
        lambda frame: pl.read_csv(io.StringIO(frame.to_csv()), try_parse_dates=True),
    ],
)
def test_columns_are_matched_by_name(fitted, change, rows):
    expected = fitted.predict_proba(FRAME)[:rows]
    np.testing.assert_allclose(fitted.predict_proba(change(FRAME[:rows])), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"amount": 1}], "missing:\n- since"),
        (pd.concat([FRAME, FRAME.plan], axis=1), "several columns are named 'plan'"),
        (FRAME.iloc[0].to_dict(), "put one row in a list"),
        ([FRAME.iloc[0].to_dict(), [1]], "every row must be one"),
    ],
)
def test_a_table_that_does_not_fit_is_explained(fitted, table, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted.predict(table)


def test_dicts_can_be_fitted_and_rows_of_no_weight_are_not_read():
    rows = [{"x": n % 7} for n in range(50)] + [{"x": "total"}]
    regressor = TabularRegressor().fit(rows, np.arange(51) % 7, sample_weight=[1] * 50 + [0])
    assert regressor.columns_ == {"x": "number"}


def test_categorical_names_columns_that_exist():
    assert Reader.fitted(np.eye(2).repeat(3, 0), [1], None).kinds() == {0: "number", 1: "category"}
    with pytest.raises(ValueError, match=r"`categorical` names \['y'\]"):
        reader_of([1, 2], "y")


def released_frame():
    """Its last 30 rows have levels that were not seen, though they look like some that were."""
    n = np.arange(120)
    days = pd.to_datetime(18000 + n * 1.3, unit="D", utc=True)
    return pd.DataFrame(
        {
            "number": np.where(n % 9, n % 3 * 1.5, np.nan),
            "date": days,
            "wait": pd.to_timedelta(n % 5, "h"),
            "code": np.where(n < 90, np.array(["1", "2", " a", ""])[n % 4], "A"),
            "mixed": [[1, "1", None][it % 3] for it in n],
            "large": pd.Categorical(2**60 + n % 4 * 200),
            "written": days.strftime("%Y-%m"),
            "id": [f"row {it}" for it in n],
        }
    )


@pytest.mark.parametrize("suffix", [".safetensors", ".pickle"])
def test_what_the_first_release_saved_predicts_as_it_did(suffix, tmp_path):
    path = Path(__file__).parents[1] / "data/release-0.1.0/columns.npy"
    saved, expected = path.with_suffix(suffix), np.load(path)
    old = pickle.loads(saved.read_bytes()) if suffix == ".pickle" else TabularRegressor.load(saved)
    old.save(tmp_path / "again")
    for each in old, TabularRegressor.load(tmp_path / "again"):
        np.testing.assert_allclose(each.predict(released_frame()), expected, 1e-5)
        np.testing.assert_allclose(each.predict(released_frame()[-2:]), expected[-2:], 1e-5)
        assert each.columns_["written"] == "category"
