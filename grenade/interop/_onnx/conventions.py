"""What writing and reading ONNX must agree on."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

import grenade as g
from grenade._base.types import FLOAT32, Floats, FloatType

PLAIN_ACTIVATIONS: dict[str, type[g.Layer]] = {
    "Relu": g.Relu,
    "Tanh": g.Tanh,
    "Sigmoid": g.Sigmoid,
    "Sin": g.Sinusoid,
}


class Recurrence(NamedTuple):
    kind: type[g.LSTM | g.GRU | g.BasicRecurrent]
    gates: tuple[int, ...]
    """The number of our gate for each of ONNX's."""


RECURRENCES = {
    "LSTM": Recurrence(g.LSTM, (0, 3, 1, 2)),
    "GRU": Recurrence(g.GRU, (1, 0, 2)),
    "RNN": Recurrence(g.BasicRecurrent, (0,)),
}


def reordered(gates: Floats, order: tuple[int, ...]) -> Floats:
    """Equal groups of rows, in another order."""
    parts = np.split(gates, len(order))
    return np.concatenate([parts[index] for index in order])


def exact_softplus_threshold(dtype: FloatType) -> float:
    """Beyond this, ln(1 + e^x) rounds to x. ONNX's Softplus has no threshold."""
    return 20.0 if dtype == FLOAT32 else 40.0


def peephole_step(weight_hh: str, element_type: int) -> onnx.GraphProto:
    """The body of a Scan for `PeepholeLSTM`: ONNX's own peepholes are vectors, not matrices."""
    steps: list[tuple[str, list[str], list[str], dict[str, Any]]] = [
        ("Split", ["projected"], ["xf", "xi", "xo", "xg"], {"axis": 1, "num_outputs": 4}),
        ("Concat", ["xf", "xi", "xo"], ["from_input"], {"axis": 1}),
        ("Gemm", ["cell", weight_hh, "from_input"], ["sums"], {"transB": 1}),
        ("Sigmoid", ["sums"], ["gates"], {}),
        ("Split", ["gates"], ["f", "i", "o"], {"axis": 1, "num_outputs": 3}),
        ("Tanh", ["xg"], ["g"], {}),
        ("Mul", ["f", "cell"], ["kept"], {}),
        ("Mul", ["i", "g"], ["added"], {}),
        ("Add", ["kept", "added"], ["next_cell"], {}),
        ("Mul", ["o", "next_cell"], ["y"], {}),
    ]

    def matrices(*names: str) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(name, element_type, [None, None]) for name in names]

    nodes = [helper.make_node(kind, reads, writes, **rest) for kind, reads, writes, rest in steps]
    return helper.make_graph(
        nodes, "PeepholeLSTM", matrices("cell", "projected"), matrices("next_cell", "y")
    )
