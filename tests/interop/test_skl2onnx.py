import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

from grenade.interop import from_onnx

skl2onnx = pytest.importorskip("skl2onnx")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(40, 4)).astype("f")


def imported(model, directory):
    (path := directory / "m.onnx").write_bytes(skl2onnx.to_onnx(model, X[:1]).SerializeToString())
    return from_onnx(path)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", [LogisticRegression(), MLPClassifier(max_iter=9, random_state=0)])
def test_classifiers(model, classes, tmp_path):
    model.fit(X, 10 + X[:, :classes].argmax(1))
    result = imported(model, tmp_path).predict(X)
    np.testing.assert_allclose(result["output_probability"], model.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(result["output_label"].ravel(), model.predict(X))


@pytest.mark.parametrize(
    "steps",
    [
        (StandardScaler(), PCA(2), Ridge()),
        (Normalizer(), Ridge()),
        (MinMaxScaler(), MLPRegressor(max_iter=9, random_state=0)),
    ],
)
def test_regressors(steps, tmp_path):
    model = make_pipeline(*steps).fit(X, X[:, 0] - X[:, 1])
    result = imported(model, tmp_path).predict(X)
    np.testing.assert_allclose(result.ravel(), model.predict(X), atol=1e-5)
