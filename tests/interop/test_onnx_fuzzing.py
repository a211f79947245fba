"""A damaged model gives a network or a ValueError, with no allocation out of proportion."""

import contextlib
import functools
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grenade.interop import from_onnx, to_onnx
from tests.interop.samples import plain_case

onnx = pytest.importorskip("onnx")
from grenade.interop._onnx.operators import values  # noqa: E402

MOST_BYTES = 2**27
OPERATORS = sorted(values.OPERATORS)
NUMBERS = st.integers(-3, 6) | st.sampled_from([2**24, 2**31, 2**40, 2**63 - 1, -(2**63)])
SEEDS = st.integers(0, 199)
thorough = settings(max_examples=12 * settings.default.max_examples)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing") / "model.onnx"


@functools.cache
def sound(seed, path):
    to_onnx(plain_case(seed)[0], path, lengths=seed % 2 == 1)
    return path.read_bytes()


def read(data, path):
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with contextlib.suppress(ValueError):
            assert from_onnx(path).parameters.to_vector().nbytes < MOST_BYTES
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()


@thorough
@given(SEEDS, st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes(path, seed, changes):
    data = bytearray(sound(seed, path))
    for place, value in changes:
        data[int(place**3 * (len(data) - 1))] = value  # The nodes come before the weights.
    read(data, path)


def change(graph, draw):
    node = draw(st.sampled_from(list(graph.node)))
    names = ["", "input", *(tensor.name for tensor in graph.initializer)]
    names += [name for other in graph.node for name in other.output]
    integers = [tensor for tensor in graph.initializer if tensor.data_type == tensor.INT64]
    numbers = draw(st.lists(NUMBERS, max_size=4))
    match draw(st.sampled_from(["operator", "input", "attribute", "integers", "dims", "shape"])):
        case "operator":
            node.op_type = draw(st.sampled_from(OPERATORS))
            del node.attribute[draw(st.integers(0, 4)) :]
        case "input":
            place, chosen = draw(st.integers(0, 3)), draw(st.sampled_from(names))
            node.input[:] = [*node.input[:place], chosen, *node.input[place + 1 :]]
        case "attribute" if node.attribute:
            attribute = draw(st.sampled_from(list(node.attribute)))
            attribute.i, attribute.f = draw(NUMBERS), draw(st.floats(width=32))
            attribute.ints[:] = [*numbers, *attribute.ints[len(numbers) :]]
        case "integers" if integers:
            tensor = draw(st.sampled_from(integers))
            tensor.ClearField("raw_data")
            tensor.int64_data[:], tensor.dims[:] = numbers, [len(numbers)]
        case "dims" if graph.initializer:
            tensor = draw(st.sampled_from(list(graph.initializer)))
            tensor.dims[:] = draw(st.permutations([*tensor.dims, *numbers[:1]]))
        case _:
            sizes = graph.input[0].type.tensor_type.shape.dim
            draw(st.sampled_from(list(sizes))).dim_value = draw(NUMBERS)


@thorough
@given(SEEDS, st.integers(1, 3), st.data())
def test_changed_graphs(path, seed, changes, data):
    model = onnx.ModelProto.FromString(sound(seed, path))
    for _ in range(changes):
        change(model.graph, data.draw)
    read(model.SerializeToString(), path)


@pytest.mark.parametrize("data", [b"", b"not a model", b"\x08"])
def test_other_files_are_refused(path, data):
    path.write_bytes(data)
    with pytest.raises(ValueError, match="not an ONNX model"):
        from_onnx(path)
