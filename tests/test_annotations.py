import typing

import jaxtyping
import numpy as np
import pytest

import grenade as g


def test_array_annotations_are_enforced_under_test(monkeypatch):
    layer = g.FullyConnected(2, 3).initialized(2)
    monkeypatch.setattr(g.FullyConnected, "parameters", {"weight": np.ones(6)})
    with pytest.raises(AssertionError, match=r"FullyConnected\.weight: return is float64\(6,\)"):
        _ = layer.weight


def test_quoted_annotations_resolve_to_jaxtyping_s():
    hint = typing.get_type_hints(g.FullyConnected.weight.fget)["return"]
    assert issubclass(hint, jaxtyping.AbstractArray)
    assert hint.dim_str == "outputs inputs"


def test_a_wrong_argument_is_told_in_public_names():
    network = g.Network(2, g.Tanh())
    with pytest.raises(TypeError, match="optimizer must be Optimizer, not Huber"):
        g.Trainer(network, g.Huber(), g.SGD(0.1))
    with pytest.raises(TypeError, match="loss must be callable, not 'mse'"):
        g.Trainer(network, g.SGD(0.1), "mse")
