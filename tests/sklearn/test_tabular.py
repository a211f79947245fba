import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import grenade as g
from grenade.sklearn import TabularClassifier, TabularRegressor
from grenade.sklearn._tabular import ensemble, recipes

RNG = np.random.default_rng(0)
COUNT = 400
FRAME = pd.DataFrame(
    {
        "income": np.where(RNG.random(COUNT) < 0.1, np.nan, RNG.lognormal(12, 1, COUNT)),
        "town": RNG.choice(["a", "b", "c", None], COUNT),
        "street": pd.Categorical(RNG.integers(40, size=COUNT)),
        "rooms": RNG.integers(1, 4, COUNT),
        "owns": RNG.random(COUNT) < 0.5,
        "since": pd.to_datetime(RNG.integers(18000, 19000, COUNT), unit="D", utc=True),
        "wait": pd.to_timedelta(RNG.integers(1000, size=COUNT), "s").astype("timedelta64[s]"),
        "constant": 14.62,
        "id": [f"row {n}" for n in range(COUNT)],
    }
)
Y = 10.0 * (FRAME.town == "c") + FRAME.rooms + 2 * FRAME.owns + FRAME.wait.dt.seconds / 200


@pytest.fixture(autouse=True, scope="module")
def two_members():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ensemble, "_effort", lambda rows: (1, 1))
        for name in "FOR_VALUES", "FOR_LABELS":
            quick = getattr(recipes, name)[0]._replace(rule=g.AdamW(0.01))
            patch.setattr(recipes, name, [quick])
        yield


@pytest.fixture(scope="module")
def fitted(two_members):
    return TabularRegressor(random_state=0).fit(FRAME[:300], Y[:300])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [TabularClassifier, TabularRegressor])
def test_scikit_learns_checks(kind):
    excused = {"check_sample_weight_equivalence_on_dense_data": "each member holds out other rows"}
    check_estimator(kind(), expected_failed_checks=excused)


def test_a_raw_frame_is_learned(fitted, threads):
    assert fitted.score(FRAME[300:], Y[300:]) > 0.95
    threads(1)
    again = TabularRegressor(random_state=0).fit(FRAME[:300], Y[:300])
    assert np.array_equal(again.predict(FRAME), fitted.predict(FRAME))


def test_one_file_holds_it_all(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    expected, only = fitted.predict(FRAME), FRAME.town == "c"
    for loaded in TabularRegressor.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted)):
        assert np.array_equal(loaded.predict(FRAME), expected)
        np.testing.assert_allclose(
            loaded.predict(FRAME[only].astype({"town": "category"})), expected[only], 1e-5
        )
    with pytest.raises(ValueError, match="holds no TabularClassifier"):
        TabularClassifier.load(tmp_path / "model")


def test_polars_gives_the_same(fitted):
    polars = pytest.importorskip("polars")
    plain = {name: [None if pd.isna(it) else it for it in FRAME[name].tolist()] for name in FRAME}
    frame = polars.DataFrame(plain).with_columns(polars.col("town").cast(polars.Categorical))
    frame = frame.with_columns(polars.col("wait").cast(polars.Duration("us")))
    np.testing.assert_allclose(fitted.predict(frame), fitted.predict(FRAME))


def test_a_column_may_change_type_when_a_value_is_missing(fitted):
    rows = FRAME[:2].assign(rooms=[FRAME.rooms[0], np.nan], street=[float(FRAME.street[0]), np.nan])
    first, second = fitted.predict(rows.assign(owns=[FRAME.owns[0], None]))
    assert first == pytest.approx(fitted.predict(FRAME[:2])[0])
    assert np.isfinite(second)


@pytest.mark.parametrize(
    "change",
    [{"town": "z"}, {"town": None}, {"income": np.inf}, {"income": -1e308}, {"since": None}],
)
def test_the_unforeseen_gives_a_sane_prediction(fitted, change):
    predictions = fitted.predict(FRAME.assign(**change))
    assert ((predictions >= Y.min()) & (predictions <= Y.max())).all()
    assert np.corrcoef(predictions, Y)[0, 1] > 0.2


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="rooms"), "missing:\n- rooms"),
        (FRAME.assign(rooms="many"), "'rooms' held a number"),
        (FRAME.assign(rooms=1j), "'rooms' holds complex"),
        (FRAME.assign(town=[[1]] * COUNT), "'town' cannot be used"),
        (FRAME.assign(wait=datetime.date(2020, 1, 1)), "'wait' held a duration"),
    ],
)
def test_a_column_that_does_not_fit_is_named(fitted, frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted.predict(frame)


def test_rounding_is_no_spread():
    x = np.full((1000, 1), 14.62) + [[0], [2e-15]] * 500
    assert TabularRegressor().fit(x, x[:, 0]).predict([[14.62], [15]]) == pytest.approx(
        14.62, 1e-12
    )


@pytest.mark.parametrize("kind", [bool, str, object, np.uint8])
def test_labels_come_back_as_they_went_in(kind, tmp_path):
    y = (FRAME.town == "c").to_numpy()
    y = y.astype(str).astype(object) if kind is object else y.astype(kind)
    TabularClassifier(random_state=0).fit(FRAME, y).save(tmp_path / "model")
    predictions = TabularClassifier.load(tmp_path / "model").predict(FRAME)
    assert (predictions.dtype.kind, predictions.tolist()) == (y.dtype.kind, y.tolist())


def test_weights_count():
    x, y = np.zeros((400, 1)), np.arange(400) % 2
    classifier = TabularClassifier(random_state=0).fit(x, y, sample_weight=1 + 8 * y)
    assert classifier.predict_proba(x[:1])[0, 1] == pytest.approx(0.9, abs=0.04)


@pytest.mark.usefixtures("joblib_workers")
def test_a_search_in_two_processes_and_a_bar(capsys):
    pipeline = make_pipeline(TabularClassifier(verbose=True))
    grid = {"tabularclassifier__random_state": [0]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(FRAME[:200], Y[:200] > 9)
    assert search.best_score_ > 0.9
    assert "100%" in capsys.readouterr().err
