import pickle

import numpy as np
import pytest

import grenade as g
from tests.engine import run_python

pytest.importorskip("sklearn")

import pandas as pd
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs, make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from grenade.sklearn import GrenadeClassifier, GrenadeRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_blobs(90, centers=4 * np.eye(3, 4) - 1, cluster_std=0.5, random_state=0)
QUICK = {"learning_rate_init": 0.02, "max_iter": 40, "random_state": 0}


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    return train_test_split(x / 16, y, random_state=0, stratify=y)


@parametrize_with_checks([GrenadeClassifier(), GrenadeRegressor()])
def test_passes_scikit_learns_checks(estimator, check):
    if check.func.__name__.endswith("output_format_decision_function"):
        assert not hasattr(estimator, "decision_function")  # as in MLPClassifier
    else:
        check(estimator)


@pytest.mark.parametrize("kind", [GrenadeClassifier, GrenadeRegressor])
def test_checks_the_names_of_a_data_frames_columns(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=2))


def test_is_as_accurate_as_mlpclassifier_on_digits(digits):
    x, test_x, y, test_y = digits
    ours, theirs = (kind(**QUICK).fit(x, y) for kind in (GrenadeClassifier, MLPClassifier))
    assert ours.network_.dtype == np.float32
    assert ours.score(test_x, test_y) >= theirs.score(test_x, test_y) - 0.01


def test_alpha_shrinks_the_weights_as_much_as_in_mlpclassifier():
    settings = QUICK | {"alpha": 20, "max_iter": 300, "n_iter_no_change": np.inf}
    ours, theirs = (kind((), **settings).fit(X, Y) for kind in (GrenadeClassifier, MLPClassifier))
    assert ours.network_.parameters.norm() == pytest.approx(np.linalg.norm(theirs.coefs_), rel=0.1)


@pytest.mark.usefixtures("joblib_workers")
def test_searches_a_pipeline_in_two_processes_on_a_data_frame_with_text_labels():
    frame, names = pd.DataFrame(X, columns=list("abcd")), pd.Series(np.array(list("xyz"))[Y])
    grid = {"grenadeclassifier__layers": [None, [g.FullyConnected(4, 8), g.Gelu()]]}
    pipeline = make_pipeline(StandardScaler(), GrenadeClassifier(**QUICK))
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(frame, names)
    assert (pickle.loads(pickle.dumps(search)).predict(frame) == names).all()


@pytest.mark.parametrize("kind", [GrenadeClassifier, GrenadeRegressor])
def test_partial_fit_and_warm_start_go_on_exactly_as_one_fit_would(kind):
    settings = QUICK | {"batch_size": 16, "dropout": 0.2, "max_iter": 2}
    whole = kind(**settings | {"max_iter": 4}).fit(X, Y)
    warm, parts = kind(**settings, warm_start=True).fit(X, Y).fit(X, Y), kind(**settings)
    classes = {"classes": [2, 1, 0]} if kind is GrenadeClassifier else {}
    for _ in range(4):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X, Y, **classes)))
    assert whole.network_.parameters == warm.network_.parameters == parts.network_.parameters
    assert whole.loss_curve_ == warm.loss_curve_ == parts.loss_curve_


def test_partial_fit_keeps_to_its_classes():
    model = GrenadeClassifier()
    with pytest.raises(ValueError, match="classes must be passed on the first call"):
        model.partial_fit(X, Y)
    assert model.partial_fit(X[:1], Y[:1], range(4)).predict_proba(X).shape == (90, 4)
    with pytest.raises(ValueError, match=r"the labels \[4\], which are not among"):
        model.partial_fit(X, Y + 2)
    with pytest.raises(ValueError, match="not the same as before"):
        model.partial_fit(X, Y, range(3))


def test_early_stopping_keeps_the_network_of_the_best_epoch(digits):
    x, _, y, _ = digits
    settings = QUICK | {"early_stopping": True, "n_iter_no_change": 2}
    model = GrenadeClassifier(**settings).fit(x, y)
    best = np.argmax(model.validation_scores_) + 1
    assert model.n_iter_ == best + 3
    shorter = GrenadeClassifier(**settings | {"max_iter": best}).fit(x, y)
    assert model.network_.parameters == shorter.network_.parameters


def test_warns_if_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert GrenadeRegressor(max_iter=3).fit(X, Y).n_iter_ == 3


@pytest.mark.parametrize(
    ("class_weight", "share"), [(None, 0.1), ("balanced", 0.5), ({"rare": 27}, 0.75)]
)
def test_class_weights_set_the_odds(class_weight, share):
    x, y = np.zeros((100, 1)), ["rare"] * 10 + ["usual"] * 90
    model = GrenadeClassifier((), **QUICK | {"max_iter": 500}, tol=0, class_weight=class_weight)
    assert model.fit(x, y).predict_proba(x)[0, 0] == pytest.approx(share, abs=0.02)


def test_sparse_rows_train_like_dense_ones_and_very_sparse_ones_stay_sparse():
    dense, same = (GrenadeClassifier(**QUICK).fit(x, Y) for x in (X, sparse.csc_array(X)))
    np.testing.assert_allclose(same.predict_proba(X), dense.predict_proba(X), atol=1e-9)
    words = sparse.csr_matrix((np.ones(90), (np.arange(90), Y * 1000)), (90, 5000))
    model = GrenadeClassifier(8, **QUICK).fit(words, Y)
    assert isinstance(model.network_[0], g.SparseLinear)
    assert model.score(words, Y) == model.score(words.toarray(), Y) == 1


def test_learns_several_labels_and_several_targets():
    x, y = make_multilabel_classification(60, random_state=0)
    assert GrenadeClassifier(**QUICK | {"max_iter": 100}).fit(x, y).score(x, y) > 0.9
    assert GrenadeRegressor(**QUICK).fit(X, X[:, :2]).score(X, X[:, :2]) > 0.9


def squared(output, target, weight=None):
    return np.mean((output - target) ** 2), 2 * (output - target) / output.size


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "logistic", "hidden_layer_sizes": [8, 8]},
        {"activation": g.Silu(), "dropout": 0.1},
        {"layers": [g.Reshape(1, 2, 2), g.Convolution(1, 8, 2), g.Tanh()]},
        {"layers": lambda features: [g.BatchNorm(features)]},
        {"layers": g.Network(4, g.FullyConnected(4, 9), seed=0)},
        {"loss": g.CrossEntropy(label_smoothing=0.1)},
        {"loss": g.Huber()},
        {"loss": squared},
        {"optimizer": g.SGD(0.1, momentum=0.9), "dtype": "float32", "learning_rate_init": 1e-3},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_takes_other_layers_losses_and_optimizers(settings):
    assert GrenadeClassifier(**QUICK | settings).fit(X, Y).score(X, Y) > 0.95


def test_the_loss_decides_what_a_regressor_estimates():
    x, y = np.zeros((5, 1)), [1, 1, 1, 1, 6]
    for loss, centre in (None, 2), (g.MeanAbsoluteError(), 1):
        model = GrenadeRegressor((), **QUICK | {"max_iter": 500}, loss=loss).fit(x, y)
        assert model.predict(x) == pytest.approx(centre, abs=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "swish"}, "activation must be a layer or one of"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes == 0"),
        ({"batch_size": 0}, "batch_size == 0"),
        ({"dropout": 1}, "dropout == 1"),
        ({"dropout": 0.5, "layers": []}, "put Dropout among them"),
        ({"layers": [g.FullyConnected(5, 2)]}, "expects 5 features, gets 4"),
    ],
)
def test_bad_settings_are_named_and_leave_it_unfitted(settings, message):
    model = GrenadeClassifier(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_without_scikit_learn_the_error_says_how_to_install_it():
    source = """
        import sys
        sys.modules["sklearn"] = None
        try:
            import grenade.sklearn
        except ImportError as error:
            print(error)
    """
    assert run_python(source).endswith("pip install scikit-learn")
