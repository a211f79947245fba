"""Columns and targets that are easy to misread: each gives the right values, or an error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from grenade.sklearn import TabularClassifier, TabularRegressor
from grenade.sklearn._tabular.intervals import Calibration
from grenade.sklearn._tabular.reader import Reader
from tests.sklearn.test_tabular_columns import DAYS, assert_read_as, read, reader_of

SIZES = np.random.default_rng(0).gamma(3, 100, 300).round(1)
WAITS = pd.Series(pd.to_timedelta([1, 2, None], "D"))


@pytest.mark.parametrize(
    "y",
    [WAITS, WAITS.tolist(), DAYS[:3], pl.DataFrame({"a": DAYS[:3].to_numpy(), "b": [1.0, 2, 3]})],
)
@pytest.mark.parametrize("estimator", [TabularClassifier, TabularRegressor])
def test_targets_of_time_are_refused(estimator, y):
    with pytest.raises(ValueError, match="y holds dates or durations: make them numbers"):
        estimator().fit(np.eye(3), y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", np.nan, "b"], "missing labels"),
        (["a", 1, "b"], "int and str"),
        (pd.cut([1, 5, 9], 3), r"holds Interval.*astype\(str\)"),
    ],
)
def test_labels_that_cannot_be_classes_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        TabularClassifier().fit(np.eye(3), y)


@pytest.mark.parametrize(("dtype", "kind"), [("boolean", "b"), ("Int64", "i")])
def test_nullable_labels_keep_their_type(dtype, kind):
    assert TabularClassifier()._read_target(pd.Series([1, 0], dtype=dtype)).dtype.kind == kind


@pytest.mark.filterwarnings("ignore:the column 'x' is read as")
@pytest.mark.parametrize("clean", [pd.Series(SIZES), DAYS])
@pytest.mark.parametrize("share", [2, 7])
def test_values_that_do_not_recur_outlast_many_strays(clean, share):
    is_kept = np.arange(300) % 10 >= share
    spelled = np.where(is_kept, clean.astype(str), ["Never", "<0.5"] * 150)
    clean = clean.where(is_kept)
    rows = read(reader_of(spelled), spelled)
    np.testing.assert_allclose(rows[:, :-1], read(reader_of(clean), clean), atol=1e-6)
    assert rows[:, -1].tolist() == np.where(is_kept, 0, [2, 1] * 150).tolist()


@pytest.mark.parametrize(
    "form",
    ["{} kg", "{}km", "{} SEK", "Rs. {}", "R {}", "{} months", "{}°C", "{}m", "{} sq ft", "{}%"],
)
def test_a_shared_unit_is_left_out(form):
    assert_read_as([form.format(it) for it in SIZES], SIZES, "number")
    assert_read_as([form.format(it) if it > 200 else str(it) for it in SIZES], SIZES, "number")


@pytest.mark.parametrize(
    ("spelled", "values"),
    [
        (["1 month", "36 months"] * 5, [1, 36] * 5),
        (["3.9M", "1.5M"], [3.9, 1.5]),
        (["$3.344", "$3.424", "$3"], [3.344, 3.424, 3]),
        (["3.344%", "(3.424%)", "5%"], [3.344, -3.424, 5]),
        (["1:23.456", "0:59.5"], [83.456, 59.5]),
        (["1h 30m", "45m", "1.5s"], [5400, 2700, 1.5]),
        (["12/31/69", "01/01/39"], [-86400, pd.Timestamp("2039").timestamp()]),
    ],
)
def test_the_values_that_are_read(spelled, values):
    saved = Reader.from_data(reader_of(spelled).as_data())
    assert saved.encodings[0].quantities("x", spelled) == pytest.approx(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["$312.4K", "3.9M"], "others are in"),
        ([*map(str, SIZES), "1.2K", "3M"], "lacks the 'K'"),
        (["3.9M", "950000"], "lacks the 'M'"),
        (["3.5 kg", "500 g", "2 kg"], "others are in 'kg'"),
        (["1.759 €", "1.829 €", "2 €"], "decimals or thousands"),
        (["01/01/40", "12/31/75"], "1940 or 2040"),
        (["1-Jan-40", "31-Dec-75"], "1940 or 2040"),
        (DAYS.dt.strftime("%y-%m-%d"), "year first or last"),
        (DAYS.dt.strftime("%y-%b-%d"), "year first or last"),
        (["22-01-04"], "year first or last"),
    ],
)
def test_what_needs_a_guess_is_refused(values, message):
    with pytest.raises(ValueError, match=f"the column 'x' .*{message}.*Convert it"):
        reader_of(values)


def test_days_before_short_years_are_told_by_their_variety():
    assert_read_as(DAYS.dt.strftime("%d/%m/%y"), DAYS, "date")


@pytest.mark.filterwarnings("ignore:the column 'x' is read as")
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["a", "b", None] * 3, [1.5, np.nan]),
        (["a", "b"] * 3, DAYS),
        (pd.Categorical([1, 2] * 3), SIZES + 0.01),
        ([*map(str, SIZES), "refused"], ["red", "green"]),
        (SIZES, ["12%"]),
    ],
)
def test_a_column_that_changes_its_kind_is_refused(before, after):
    with pytest.raises(TypeError, match=r"the column 'x' held .* in fit, and now holds"):
        read(reader_of(before), after)


@pytest.mark.parametrize("count", [1, 20])
def test_each_dict_may_spell_its_keys_in_its_own_case(count):
    rows, clean = [{"x": 1}, {"X ": 2}] * count, [1, 2] * count
    for reader in reader_of(clean), Reader.fitted(rows, (), None):
        assert np.array_equal(reader.read(rows), read(reader_of(clean), clean))


def test_a_lazy_frame_and_too_few_rows_are_explained():
    with pytest.raises(TypeError, match=r"X\.collect\(\)"):
        TabularRegressor().fit(pl.LazyFrame({"x": [1, 2]}), [1, 2])
    with pytest.raises(ValueError, match="too few to hold any out"):
        Calibration([], [], []).margins(np.zeros(1), 0.9)
