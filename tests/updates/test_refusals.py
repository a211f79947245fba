import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import grenade as g
from grenade import updates


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("last_group", "error", "message"),
    [
        (lambda m: (m[3], m[4, :5], m[5]), g.ShapeError, r"grad of group 1 has shape \(5,\)"),
        (lambda m: (m[3], m[4], m[5:6]), g.ShapeError, r"mom of group 1 has shape \(1, 6\)"),
        (lambda m: (m[3], 1.0, m[5]), g.ShapeError, r"grad of group 1 has shape \(\)"),
        (lambda m: (read_only(m[3]), m[4], m[5]), ValueError, "weight of group 1 is read-only"),
        (lambda m: (m[3], m[4], read_only(m[5])), ValueError, "mom of group 1 is read-only"),
        (lambda m: (m[3], m[4], m[5].tolist()), TypeError, "must be an ndarray, not list"),
        (lambda m: (m[3], m[4], np.float32(m[5])), TypeError, "must be float64, not float32"),
        (lambda m: (m[3], ["a"] * 6, m[5]), TypeError, "must hold real numbers"),
        (lambda m: (m[3], m[3], m[5]), ValueError, "weight of group 1 and grad of group 1 overlap"),
        (lambda m: (m[3], m[4], m[0]), ValueError, "weight of group 0 and mom of group 1 overlap"),
        (lambda m: (m[3], m[4], m.ravel()[29:35]), ValueError, "grad of group 1 and mom"),
        (lambda m: (m[3], m[3, ::-1], m[5]), ValueError, "overlap in memory"),
        (lambda m: (m[3], m[4], m[:, 0]), ValueError, "overlap in memory"),
        (lambda m: (m[3], m[3].view(np.int64), m[5]), ValueError, "overlap in memory"),
        (lambda m: (as_strided(m[3], (6,), (0,)), m[4], m[5]), ValueError, "overlap each other"),
        (lambda m: (m[3], m[4]), ValueError, r"groups of \(weight, grad, mom\), but got 5"),
    ],
)
def test_a_fault_in_the_last_group_leaves_every_array_as_it_was(last_group, error, message):
    memory = np.ones((6, 6))
    with pytest.raises(error, match=message):
        updates.multi_sgd_mom_update(*memory[:3], *last_group(memory), lrs=[1, 1], wds=[0, 0])
    assert (memory == 1).all()


@pytest.mark.parametrize(
    ("name", "count", "settings", "error", "message"),
    [
        ("sgd", 2, {"lr": np.nan}, ValueError, "lr must be finite"),
        ("sgd", 2, {"lr": "0.1"}, TypeError, "lr must be a number"),
        ("sgd", 2, {"lr": 1, "clip_gradient": None}, TypeError, "clip_gradient must be a number"),
        ("sgd", 2, {"lr": 1, "rescale_grad": np.inf}, ValueError, "rescale_grad must be finite"),
        ("adam", 4, {"lr": 1, "beta2": np.inf}, ValueError, "beta2 must be finite"),
        ("ftml", 5, {"lr": 1, "t": 0}, ValueError, "counts updates from 1"),
        ("ftml", 5, {"lr": 1, "t": 1.5}, TypeError, "t must be a whole number"),
        ("ftrl", 4, {"lr": 0}, ValueError, "divides by it"),
        ("mp_sgd", 3, {"lr": 1}, TypeError, "weight must be float16"),
        ("multi_sgd", 4, {"lrs": [1], "wds": [0, 0]}, ValueError, "lrs must have one value for"),
        ("multi_sgd", 2, {"lrs": [1], "wds": 0}, ValueError, "wds must have one value for"),
        ("multi_sgd", 2, {"lrs": [1], "wds": [0], "num_weights": 2}, ValueError, "num_weights=2"),
        ("multi_sgd", 0, {"lrs": [], "wds": []}, ValueError, "got 0 arrays"),
    ],
)
def test_bad_settings_are_named(name, count, settings, error, message):
    memory = np.ones((count, 3))
    with pytest.raises(error, match=message):
        getattr(updates, f"{name}_update")(*memory, **settings)
    assert (memory == 1).all()


def test_float16_is_sent_to_the_mixed_precision_operators():
    with pytest.raises(TypeError, match="the mp_ operators take float16"):
        updates.sgd_update(*np.ones((2, 3), np.float16), lr=1)
