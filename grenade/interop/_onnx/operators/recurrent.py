"""LSTM, GRU and RNN."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

import grenade as g
from grenade._program.operators import apply
from grenade.interop._importing.formulas import filled, sigmoid
from grenade.interop._onnx.file import ModelFile
from grenade.interop._onnx.gates import GATES
from grenade.interop._onnx.operators.values import OPERATORS, traced

_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_RNN_CELLS = {"Tanh": "tanh", "Relu": "relu", "Affine": "linear"}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_NAMES = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_FIRST_OF_OURS = 8  # after all of ONNX's inputs


def _our_weights(kind: str, w: Any, r: Any, b: Any) -> Iterator[Any]:
    """For each direction in turn, the arrays of `_NAMES`, with the gates in our order."""
    if w.ndim != 3 or r.ndim != 3 or not 0 < len(w) <= 2:
        raise ValueError(f"W and R cannot have the shapes {w.shape} and {r.shape}")
    order = np.argsort(GATES[kind])
    for way in range(len(w)):
        for array in w[way], r[way], *([None] * 2 if b is None else np.split(b[way], 2)):
            gates = [] if array is None else np.split(array, len(order))
            yield np.concatenate([gates[number] for number in order]) if gates else None


def with_our_weights(
    file: ModelFile, node: onnx.NodeProto, arrays: dict[str, Any]
) -> onnx.NodeProto:
    """A recurrent node reads its initializers in our layout, so that no call rearranges them.

    The new arrays become further inputs. They follow the name of the old, so ties stay.
    """
    given = [*node.input, *[""] * _FIRST_OF_OURS][:_FIRST_OF_OURS]
    w, r, b = names = given[1:4]
    is_known = all(name in arrays for name in (w, r, b or w)) and len(node.input) <= len(given)
    if node.op_type not in GATES or node.domain or not is_known:
        return node
    ours = onnx.NodeProto()
    ours.CopyFrom(node)
    ours.input[:] = given[0], "", "", "", *given[4:]
    for number, array in enumerate(_our_weights(node.op_type, *map(arrays.get, names))):
        way, role = divmod(number, len(_NAMES))
        name = f"{names[min(role, 2)]}.{_NAMES[role]}{'_reverse' * way}"
        ours.input.append("" if array is None else name)
        if array is not None:
            file.reserve(array.size)
            arrays[name] = array
    return ours


def _recurrence(
    kind: str,
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    first_hidden: Any = None,
    first_cell: Any = None,
    peepholes: Any = None,
    /,
    *ours: Any,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    linear_before_reset: int = 0,
    activations: Any = None,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    input_forget: int = 0,
) -> list[Any]:
    ways = _DIRECTIONS[direction]
    cells = _cells(kind, len(ways), activations, activation_alpha, activation_beta)
    if input_forget:
        raise ValueError("input_forget is not supported")
    ours = ours or (*_our_weights(kind, traced(w), traced(r), b if b is None else traced(b)),)
    x, results = x if layout else x.swapaxes(0, 1), []
    lengths = lengths if lengths is None else traced(lengths)
    is_fused = peepholes is None and (kind != "GRU" or linear_before_reset)
    for way, backwards in enumerate(ways):
        weights = ours[way * len(_NAMES) :][: len(_NAMES)]
        given = (first_hidden, first_cell)[: 1 + (kind == "LSTM")]
        firsts = [_first_state(each, way, layout) for each in given]
        if is_fused:
            results.append(apply("recur", cells[way], x, weights, firsts, lengths, backwards))
        elif lengths is None:
            peeping = None if peepholes is None else traced(peepholes)[way]
            results.append(_scanned(x, weights, firsts, peeping, backwards=backwards))
        else:
            raise ValueError("sequence_lens needs linear_before_reset, and no peepholes")
    ys, *lasts = zip(*results, strict=True)
    y = np.stack(ys, 2)
    return [y if layout else y.transpose(1, 2, 0, 3), *(np.stack(it, layout) for it in lasts)]


def _cells(kind: str, count: int, activations: Any, alphas: Any, betas: Any) -> list[str]:
    """The name of our cell, for each direction."""
    usual = _ACTIVATIONS[kind] * count
    if kind != "RNN" and activations in (None, usual):
        return [kind.lower()] * count
    names = (activations or usual)[:count]
    is_identity = [*alphas][:count] == [1] * count and [*betas][:count] == [0] * count
    if kind == "RNN" and {*names} <= _RNN_CELLS.keys() and ("Affine" not in names or is_identity):
        return [_RNN_CELLS[name] for name in names]
    raise ValueError(f"activations={activations!r:.80} are not supported")


def _first_state(given: Any, way: int, layout: int) -> Any:
    """Zeros are a number, which suits any batch."""
    if given is None or (isinstance(given, np.ndarray) and not given.any()):
        return 0.0
    return traced(given)[:, way] if layout else traced(given)[way]


def _scanned(x: Any, weights: Any, firsts: Any, peepholes: Any, *, backwards: bool) -> Any:
    """For what the engine has no cell for: an LSTM with peepholes, or a GRU that resets early."""
    inward, back = weights[:2]
    biases = [0 if each is None else each for each in weights[2:]]

    def lstm(state: Any, x: Any) -> Any:
        (hidden, cell), (to_admit, to_show, to_forget) = state, np.split(peepholes, 3)
        admit, forget, new, show = np.split(x + hidden @ back.T + biases[1], 4, -1)
        kept = sigmoid(forget + to_forget * cell) * cell
        cell = kept + sigmoid(admit + to_admit * cell) * np.tanh(new)
        return (hidden := sigmoid(show + to_show * cell) * np.tanh(cell), cell), hidden

    def gru(state: Any, x: Any) -> Any:
        (hidden,), x = state, x + biases[1]
        reset, keep, _ = map(sigmoid, np.split(x + hidden @ back.T, 3, -1))
        new = np.tanh(np.split(x + (reset * hidden) @ back.T, 3, -1)[2])
        return (hidden := keep * hidden + (1 - keep) * new,), hidden

    state = tuple(first + filled((x.shape[0], back.shape[1]), 0.0) for first in firsts)
    order, step = -1 if backwards else 1, gru if peepholes is None else lstm
    last, ys = g.scan(step, state, (x @ inward.T + biases[0]).swapaxes(0, 1)[::order])
    return ys[::order].swapaxes(0, 1), *last


OPERATORS |= {kind: functools.partial(_recurrence, kind) for kind in GATES}
