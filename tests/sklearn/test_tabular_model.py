import itertools
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grenade as g
from grenade.interop import to_c
from grenade.sklearn import TabularClassifier, TabularRegressor
from grenade.sklearn._tabular import ensemble, estimators, recipes
from tests.sklearn.test_tabular_columns import released_frame

RNG = np.random.default_rng(0)
COUNT = 4000
FRAME = pd.DataFrame(
    {
        "size": RNG.uniform(0, 10, COUNT),
        "noise": RNG.normal(size=COUNT),
        "kind": RNG.choice(["a", "b", "c"], COUNT),
        "shop": RNG.integers(30, size=COUNT).astype(str),
        "note": [f"a {RNG.choice(['good', 'bad'])} buy, number {n}" for n in range(COUNT)],
    }
)
PRICE = 1000 + 50 * FRAME["size"] + (1 + FRAME["size"]) * RNG.normal(size=COUNT) * 3
TARGETS = np.stack([PRICE, 0.001 * ((FRAME.kind == "a") + RNG.normal(0, 0.1, COUNT))], axis=1)
TAUGHT, UNSEEN = slice(1200), slice(1200, None)


@pytest.fixture(scope="module")
def regressor():
    model = TabularRegressor(categorical=["shop"], random_state=0)
    return model.fit(FRAME[TAUGHT], TARGETS[TAUGHT])


@pytest.fixture(scope="module")
def classifier():
    model = TabularClassifier(categorical=["shop"], class_weight={"a": 2}, random_state=0)
    return model.fit(FRAME[:200], FRAME.kind[:200])


@pytest.fixture
def one_recipe(monkeypatch):
    monkeypatch.setattr(ensemble, "_effort", lambda rows: (1, 1))
    for name in "FOR_VALUES", "FOR_LABELS":
        monkeypatch.setattr(recipes, name, getattr(recipes, name)[:1])


def test_targets_of_any_scale_are_learned_together(regressor):
    errors = regressor.predict(FRAME[UNSEEN]) - TARGETS[UNSEEN]
    assert (errors.std(0) < 0.3 * TARGETS.std(0)).all()


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_intervals_cover_what_they_say_and_widen_with_the_noise(regressor, coverage):
    lower, upper = regressor.predict_interval(FRAME[UNSEEN], coverage)
    covered = ((lower <= TARGETS[UNSEEN]) & (TARGETS[UNSEEN] <= upper)).mean(0)
    assert covered == pytest.approx([coverage] * 2, abs=0.05)
    widths, sizes = (upper - lower)[:, 0], FRAME["size"][UNSEEN]
    assert widths[sizes > 8].mean() > 2 * widths[sizes < 2].mean()


@pytest.mark.parametrize(
    ("coverage", "message"),
    [(90, "between 0 and 1"), (np.nan, "between 0 and 1"), (0.9999, "fit on more rows")],
)
def test_a_coverage_that_cannot_be_given(regressor, coverage, message):
    with pytest.raises(ValueError, match=message):
        regressor.predict_interval(FRAME[:1], coverage)


def test_a_file_keeps_intervals_and_settings(regressor, classifier, tmp_path):
    regressor.save(tmp_path / "values")
    loaded = TabularRegressor.load(tmp_path / "values")
    assert np.array_equal(loaded.predict_interval(FRAME[:9]), regressor.predict_interval(FRAME[:9]))
    np.testing.assert_allclose(
        loaded.network_.predict(loaded.transform(FRAME[:9])),
        regressor.predict(FRAME[:9]),
        1e-4,
        1e-8,
    )
    classifier.save(tmp_path / "labels")
    assert TabularClassifier.load(tmp_path / "labels").class_weight == {"a": 2}


def test_the_network_is_the_model_and_exports(regressor, classifier, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from grenade.interop import to_onnx

    for model, predict in (regressor, regressor.predict), (classifier, classifier.predict_proba):
        rows, expected = model.transform(FRAME[:20]), predict(FRAME[:20])
        np.testing.assert_allclose(model.network_.predict(rows), expected, 1e-4, 1e-7)
        to_onnx(model.network_, tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        (outputs,) = session.run(None, {session.get_inputs()[0].name: rows})
        np.testing.assert_allclose(outputs, expected, 1e-3, 1e-6)
    to_c(classifier.network_, tmp_path / "model.c")
    assert f"#define MODEL_INPUTS {rows.shape[1]}" in (tmp_path / "model.h").read_text()


@pytest.mark.usefixtures("one_recipe")
@pytest.mark.parametrize(("weight", "share"), [(None, 0.2), ("balanced", 0.5), ({"y": 16}, 0.8)])
def test_class_weights(weight, share):
    x, y = np.zeros((600, 1)), np.where(np.arange(600) % 5, "n", "y")
    model = TabularClassifier(class_weight=weight, random_state=0).fit(x, y)
    assert model.predict_proba(x[:1])[0, 1] == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"class_weight": "even"}, "class_weight must be"),
        ({"class_weight": {"a": -1}}, "not negative"),
        ({"class_weight": {"A": 2}}, "not in class_weight"),
        ({"time_limit": 0}, "time_limit must be"),
        ({"time_limit": "60"}, "time_limit must be"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        TabularClassifier(**settings).fit(FRAME[:50], FRAME.kind[:50])


def test_a_time_limit_by_a_clock_that_ticks_when_it_is_read(monkeypatch, threads):
    threads(1)
    ticks = itertools.count()
    for module in ensemble, estimators, recipes:
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=ticks.__next__))
    model = TabularRegressor(time_limit=50, random_state=0).fit(FRAME[:600], PRICE[:600])
    assert 40 < next(ticks) <= 55
    assert model.score(FRAME[UNSEEN], PRICE[UNSEEN]) > 0.9


def test_the_family_that_predicts_held_out_rows_gets_the_weight():
    y = RNG.normal(size=(500, 1))
    outputs = [y + RNG.normal(0, 0.1, y.shape), 0 * y, y + RNG.normal(0, 0.1, y.shape)]
    shares, _ = ensemble._weighed(outputs, recipes.Examples(y, y, None))
    assert shares == pytest.approx([0.5, 0, 0.5], abs=0.08)


def test_a_wide_table_makes_a_small_file(tmp_path):
    x = RNG.normal(size=(40, 2000))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes.MemberRecipe, "batch_and_steps", lambda self, rows: (16, 20))
        TabularRegressor(random_state=0).fit(x, x[:, 0]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 20e6
    assert g.load(tmp_path / "model").predict(x).shape == (40, 1)


def test_every_recipe_copes_with_nothing_to_learn(monkeypatch):
    monkeypatch.setattr(ensemble, "_effort", lambda rows: (1, 1))
    x = np.ones((40, 2))
    assert TabularRegressor().fit(x, x[:, 0]).predict(x[:1]) == 1
    assert TabularClassifier().fit(x, x[:, 0]).predict_proba(x[:1]) == 1


def test_a_model_of_the_first_release_exports_but_has_no_intervals():
    old = TabularRegressor.load(
        Path(__file__).parents[1] / "data/release-0.1.0/columns.safetensors"
    )
    frame = released_frame()
    outputs = old.network_.predict(old.transform(frame))
    np.testing.assert_allclose(outputs[:, 0], old.predict(frame), 1e-4, 1e-5)
    with pytest.raises(ValueError, match="fit it again"):
        old.predict_interval(frame)
