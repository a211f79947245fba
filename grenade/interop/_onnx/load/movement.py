"""Operators that select, join or rearrange a tensor's elements."""

from dataclasses import replace

import numpy as np

import grenade as g
from grenade._base.shapes import Shape, feature_axis, is_image, with_features
from grenade.interop._onnx.load import shapes
from grenade.interop._onnx.load.assembly import MOST_BRANCHES, LayerVertex, Reversed
from grenade.interop._onnx.load.constants import as_constant
from grenade.interop._onnx.load.file import element_type
from grenade.interop._onnx.load.sizes import Free, fixed
from grenade.interop._onnx.load.step import NodeReader, Operator, Value
from grenade.interop._onnx.load.tensor import Tensor

_BEYOND_ANY_LENGTH = 2**31 - 1


def _reshape(step: NodeReader) -> Tensor:
    x = step.tensor()
    return x.reshaped(shapes.RESHAPES[step.node.op_type](step, x.shape))


def _transpose(step: NodeReader) -> Tensor:
    x = step.tensor()
    return x.transposed(shapes.permutation(step, len(x.shape)))


def _shape(step: NodeReader) -> Value:
    return as_constant(np.array(shapes.sizes_asked(step, step.tensor().shape), object))


def _cast(step: NodeReader) -> Tensor:
    x, dtype = step.tensor(), element_type(step.setting("to", 0))
    step.setting("saturate", 1)  # It is for 8-bit floats only.
    if dtype != step.dtype and not (x.is_integer and dtype == np.int64):
        raise ValueError(f"a cast to {dtype} is not supported")
    return replace(x, is_integer=dtype != step.dtype)


def _as_sequence(x: Tensor, axis: int) -> Shape:
    """The shape whose steps are `axis`."""
    inside = x.inside(axis)
    return x.as_shape([x.shape[axis], *(inside or [1])])


def _last_step(x: Tensor, axis: int) -> Tensor:
    return x.becomes(x.fed(g.LastStep(), _as_sequence(x, axis)), {axis: 1})


def _slice(step: NodeReader) -> Tensor:
    x = step.tensor()
    for axis, cut in shapes.slices(step, len(x.shape)).items():
        size = x.shape[axis]
        length = _BEYOND_ANY_LENGTH if isinstance(size, Free) else size
        span = range(length)[cut]
        if span == range(length):
            continue
        if span == range(length)[::-1]:
            x = x.becomes(x.fed(Reversed(step.subject), _as_sequence(x, axis)))
        elif isinstance(size, Free) and cut.start == -1 and span == range(length)[-1:]:
            x = _last_step(x, axis)
        elif span and (span.step == 1 or len(span) == 1):
            x = _cut(x, axis, span[0], span[-1] + 1)
        else:
            raise ValueError("a slice that skips elements, or is empty, is not supported")
    return x


def _cut(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    if stop - start == x.shape[axis]:
        return x
    image = x.vertex.shape
    within = (x.shape[axis], *x.inside(axis))
    if is_image(image) and within in (image[1:], image[2:]):
        before, after = start, fixed(x.shape[axis]) - stop
        crop = g.Crop(0, before, 0, after) if len(within) == 2 else g.Crop(before, 0, after, 0)
        return x.becomes(x.vertex.then(crop), {axis: stop - start})
    vertex, width = x.with_features(axis)
    return x.becomes(_features_of(vertex, start * width, stop * width), {axis: stop - start})


def _features_of(vertex: LayerVertex, start: int, stop: int) -> LayerVertex:
    """PyTorch joins the final states of all layers, and users then take only the last layer's."""
    offset = 0
    for part in vertex.parents if isinstance(vertex.layer, g.Concat) else ():
        if offset <= start and stop <= offset + _features(part):
            vertex, start, stop = part, start - offset, stop - offset
            break
        offset += _features(part)
    return vertex if stop - start == _features(vertex) else vertex.then(g.Slice(start, stop))


def _features(vertex: LayerVertex) -> int:
    return int(vertex.shape[feature_axis(vertex.shape)])


def _gather(step: NodeReader) -> Tensor:
    if not isinstance(step.value(0), Tensor):
        step.choice("axis", 0)
        return embedded(step, step.weights(0, 2), step.tensor(1))
    x, index = step.tensor(), step.constant(1)
    axis = x.axis(step.setting("axis", 0))
    if index.shape not in ((), (1,)) or index.dtype.kind != "i":
        raise ValueError("it can take only one index from a tensor")
    size, place, sample = x.shape[axis], int(index.item()), x.vertex.shape
    are_steps = len(sample) > 1 and not is_image(sample) and x.vertex.shape[0] == size != 1
    if place == -1 and (isinstance(size, Free) or are_steps):
        x = _last_step(x, axis)
    else:
        place = place if isinstance(size, Free) else range(size)[place]
        x = _cut(x, axis, place, place + 1)
    return x if index.ndim else x.reshaped(x.shape[:axis] + x.shape[axis + 1 :])


def embedded(step: NodeReader, table: np.ndarray, x: Tensor) -> Tensor:
    count, size = table.shape
    layer = step.weighted(g.Embedding(count, size), (1,), weight=table)
    return Tensor(x.vertex.then(layer), x.batch, (*x.shape, size), (*x.order, len(x.shape)))


def _concat(step: NodeReader) -> Tensor:
    if len(step.node.input) > MOST_BRANCHES:
        raise ValueError(f"it has more than {MOST_BRANCHES} inputs")
    parts = [step.tensor(index) for index in range(len(step.node.input))]
    axis = parts[0].axis(step.setting("axis", 0))
    if len(parts) == 1:
        return parts[0]
    if len({(x.shape[:axis], x.shape[axis + 1 :], len(x.shape), x.is_integer) for x in parts}) > 1:
        raise ValueError(f"its inputs must differ only along axis {axis}")
    model = next((x for x in parts if x.shape[axis] != 1), parts[0])
    branches = tuple(x.ordered(*model.order).with_features(axis)[0] for x in parts)
    shape = with_features(branches[0].shape, sum(map(_features, branches)))
    joined = LayerVertex(shape, g.Concat(g.Trivial()), branches, step.subject)
    return model.becomes(joined, {axis: sum(fixed(x.shape[axis]) for x in parts)})


OPERATORS: dict[str, Operator] = {
    "Identity": lambda step: step.tensor(),
    "Transpose": _transpose,
    "Shape": _shape,
    "Cast": _cast,
    "Slice": _slice,
    "Gather": _gather,
    "Concat": _concat,
    **dict.fromkeys(shapes.RESHAPES, _reshape),
}
