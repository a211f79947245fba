"""The types that users see, under mypy and pyright alike. The plugin changes none of them."""

from collections.abc import Mapping
from typing import Literal, assert_type

import numpy as np
from numpy.typing import NDArray

import grenade as g

Floats = NDArray[np.floating]


class Scale(g.CustomLayer):
    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def initial_parameters(
        self, shape: tuple[int, ...], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        return {"gain": np.ones(shape)}

    def forward(
        self, parameters: Mapping[str, np.ndarray], x: np.ndarray, context: g.Context
    ) -> tuple[np.ndarray, np.ndarray]:
        return x, x * parameters["gain"]

    def backward(
        self, parameters: Mapping[str, np.ndarray], saved: np.ndarray, dy: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        return {"gain": (saved * dy).sum(0)}, dy * parameters["gain"]


class Negate(g.CustomLayer):
    def output_shape(self, shape: tuple[int | str, ...]) -> tuple[int | str, ...]:
        return shape

    def forward(
        self, parameters: dict[str, NDArray[np.float32]], x: NDArray[np.float32], context: g.Context
    ) -> tuple[None, NDArray[np.float32]]:
        return None, -x

    def backward(
        self, parameters: dict[str, NDArray[np.float32]], saved: None, dy: NDArray[np.float32]
    ) -> tuple[dict[str, NDArray[np.float32]], NDArray[np.float32]]:
        return {}, -dy


class _Table:
    def __array__(self) -> NDArray[np.int32]:
        raise NotImplementedError


class _Compressed:
    def tocsr(self, copy: bool = False) -> "_Compressed":
        return self


def _squared_error(
    output: Floats, target: Floats, weight: Floats | None = None
) -> tuple[float, Floats]:
    return float(np.square(output - target).sum()), 2 * (output - target)


def the_pure_core() -> None:
    net = g.Network(2, g.FullyConnected(2, 3), Scale(), Negate(), g.BatchNorm(3, momentum=0.2))
    tape, output = net.run_forwards([[1.0, 2.0], [3.0, 4.0]])
    assert_type(tape, g.Tape)
    assert_type(output, Floats)
    gradients, input_gradient = net.run_gradient(tape, output)
    assert_type(input_gradient, Floats)
    assert_type(0.5 * (gradients + gradients) - gradients, g.Tensors)
    assert_type(gradients["0.weight"], Floats)
    assert_type(net.apply_update(g.LearningParameters(0.01, 0.9, 0), gradients), g.Network)
    assert_type(net.applyUpdate(g.Adam(lambda step: 0.1), gradients), g.Network)
    assert_type(net.with_parameters(net.parameters), g.Network)
    assert_type(net(np.ones(2, np.int8)), Floats)
    assert_type(net[0], g.Layer)
    assert_type(net[1:], g.Network)
    assert_type(net.precision, Literal["strict", "fast"])


def single_layers() -> None:
    dense = g.FullyConnected(2, 3, bias=False).initialized(2)
    assert_type(dense.apply_update(g.SGD(0.1), dense.parameters), g.FullyConnected)
    assert_type(dense.weight, Floats)
    assert_type(dense.bias, Floats | None)
    assert_type(g.BatchNorm(3).initialized(3).momentum, g.Tensors)
    assert_type(Scale().initialized(3), Scale)
    assert_type(g.SparseLinear(5, 2).initialized(5).run_forwards(g.Sparse([1], [2.0]))[1], Floats)


def sequences() -> None:
    net = g.RecurrentNetwork(2, g.LSTM(2, 3))
    assert_type(net.run_recurrent(net.initial_state(), [1, 2]), tuple[g.Tensors, Floats])
    trained = net.train_recurrent(g.SGD(0.1), net.initial_state(), [([1, 2], None)])
    assert_type(trained, tuple[g.RecurrentNetwork, g.Tensors])


def training() -> None:
    x, y = np.ones((4, 2)), np.ones((4, 1))
    trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 1)), g.Adam(1e-3), _squared_error)
    assert_type(trainer.step(x, y), float)
    assert_type(trainer.fit(x, y, validation=(x, y), progress=False), g.History)
    assert_type(trainer.fit([(x, y)], progress=False), g.History)
    assert_type(trainer.network, g.Network)
    assert_type(g.Huber()(y, y), tuple[float, Floats])


def other_libraries_arrays(run: bool = False) -> None:
    if run:
        g.Network(2).predict(_Table())
        g.Network(2).predict(_Compressed())
        g.Network(2).predict(range(2))


def mistakes(run: bool = False) -> None:
    """Each ignore is needed: an unused one is an error."""
    if run:
        g.FullyConnected(2, "3")  # type: ignore[arg-type]
        g.FullyConnected(2, 3, bias="no")  # type: ignore[arg-type]
        g.Network(2, g.Relu)  # type: ignore[arg-type]
        g.Network(2, precision="quick")  # type: ignore[arg-type]
        g.FullyConnected(2, 3).inputs = 4  # type: ignore[misc]
        g.Network(2).predict(None)  # type: ignore[arg-type]
        g.Network(2).predict({1: 1})  # type: ignore[dict-item]
