import pickle

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close

FC = g.FullyConnected
LAYERS = g.Embedding(9, 2), g.Flatten(), g.SparseLinear(4, 3), g.Frozen(FC(3, 3)), FC(3, 2)
NETWORK = g.Network(2, *LAYERS, seed=0, dtype="float64")
KINDS = {
    "parameters": NETWORK.parameters,
    "gradients": NETWORK.back_propagate([1, 5], [0, 1]),
    "other gradients": NETWORK.back_propagate([5, 7], [1, 0]),
}
each_kind = pytest.mark.parametrize("a", KINDS.values(), ids=KINDS)


@each_kind
@pytest.mark.parametrize("b", KINDS.values(), ids=KINDS)
def test_arithmetic_is_that_of_one_long_vector(a, b):
    u, v = a.to_vector(), b.to_vector()
    assert_close((a + b).to_vector(), u + v)
    assert_close((np.float32(0.5) * a - b * 2).to_vector(), 0.5 * u - 2 * v)
    assert_close(sum([-a, b / 4]).to_vector(), v / 4 - u)
    assert (a - b).norm() == pytest.approx(np.linalg.norm(u - v))


@each_kind
def test_vectors_round_trip_in_the_order_of_the_keys(a):
    assert list(a) == list(NETWORK.parameters)
    assert (a.to_vector() == np.concatenate([array.ravel() for array in a.values()])).all()
    assert a.from_vector(a.to_vector()) == a == pickle.loads(pickle.dumps(a))
    vector = noise(a.to_vector().size).astype(float)
    made, expected = a.from_vector(vector), vector.copy()
    vector[:] = 0
    assert (made.to_vector() == expected).all()


@each_kind
def test_arrays_are_read_only(a):
    assert not any(array.flags.writeable for array in a.values())
    with pytest.raises(TypeError):
        a["0.weight"] = 0


@each_kind
def test_a_plain_mapping_updates_alike(a):
    expected = NETWORK.apply_update(g.Adam(0.1), a).parameters
    assert_close(NETWORK.apply_update(g.Adam(0.1), dict(a)).parameters, expected)


def test_misfits_are_refused():
    parameters = NETWORK.parameters
    with pytest.raises(g.ShapeError, match="is missing"):
        parameters + NETWORK[-1].parameters
    with pytest.raises(g.ShapeError, match="the vector has shape"):
        parameters.from_vector(np.ones(3))
    with pytest.raises(g.ShapeError, match="is missing"):
        NETWORK.apply_update(g.SGD(1), {})
    for other in (parameters, np.ones(2), "2"):
        with pytest.raises(TypeError):
            parameters * other


def test_a_traced_vector_becomes_a_real_networks_weights_in_inference_mode():
    net = g.Network(2, g.Dropout(0.5), g.FullyConnected(2, 1), dtype=np.float64)
    x = np.array([2.0, 3.0])

    def squared(vector):
        return net.with_parameters(net.parameters.from_vector(vector))(x)[0] ** 2

    hessian = g.hessian(squared)(net.parameters.to_vector())
    assert hessian == pytest.approx(2 * np.outer([2, 3, 1], [2, 3, 1]))
