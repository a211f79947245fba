"""ONNX's own cases for each operator, which its package generates: each is right, or refused."""

import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest

from grenade.interop import from_onnx

onnx = pytest.importorskip("onnx")
from onnx import helper, numpy_helper  # noqa: E402

CASES_COUNTED = 2228
"""How many cases onnx had when the counts below were taken. Older versions have fewer."""


def with_one_input(case):
    """Its model from the first input to the first output, with the other inputs fixed."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, ((x, *others), (y, *_)) = model.graph, case.data_sets[0]
    if not all(isinstance(each, np.ndarray | np.generic) for each in (x, y, *others)):
        raise TypeError("it has sequences, or types that NumPy lacks")
    pairs = zip(graph.input[1:], others, strict=True)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(a), it.name) for it, a in pairs)
    del graph.input[1:], graph.output[1:]
    if not any(each.domain in ("", "ai.onnx") for each in model.opset_import):
        model.opset_import.add(domain="", version=20)
    return model, x, y


def inside_one_sample(case):
    """With a batch of one around the input and the output."""
    model, x, y = with_one_input(case)
    graph, ends = model.graph, []
    for end, array, name in (graph.input, x, "wrapped_x"), (graph.output, y, "wrapped_y"):
        ends.append(end[0].name)
        kind = end.pop().type.tensor_type.elem_type
        end.append(helper.make_tensor_value_info(name, kind, [1, *(array.shape or [1])]))
    for name, shape in ("x_shape_", x.shape), ("y_shape_", (1, *(y.shape or [1]))):
        graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), name))
    graph.node.insert(0, helper.make_node("Reshape", ["wrapped_x", "x_shape_"], ends[:1]))
    graph.node.append(helper.make_node("Reshape", [ends[1], "y_shape_"], ["wrapped_y"]))
    return model, x.reshape(1, *(x.shape or [1])), y


def along_first_axis(case, *, is_free):
    """With the input's first axis as the batch."""
    model, x, y = with_one_input(case)
    if is_free and (axes := model.graph.input[0].type.tensor_type.shape.dim):
        axes[0].dim_param = "batch"
    return model, x, y


def verdict(case, arrange, path):
    try:
        model, x, expected = arrange(case)
    except (TypeError, ValueError):
        return "unfit"
    path.write_bytes(model.SerializeToString())
    try:
        network = from_onnx(path)
    except ValueError as error:
        return f"refused: {error}"
    try:
        y = network.predict(x).reshape(expected.shape)
    except Exception as error:
        return f"wrong: {error!r}"
    is_right = np.allclose(
        y, expected.astype(float), case.rtol, max(case.atol, 1e-5), equal_nan=True
    )
    return "right" if is_right else "wrong"


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if not was_corrected_later(case)]


def was_corrected_later(case):
    """Older versions of onnx expect a last corner that is not aligned."""
    is_it = case.name == "test_resize_downsample_scales_linear_align_corners"
    return is_it and case.data_sets[0][1][0].flat[-1] != 4


@pytest.mark.parametrize(
    ("arrange", "least_right"),
    [
        pytest.param(inside_one_sample, 1114, id="inside one sample"),
        pytest.param(partial(along_first_axis, is_free=False), 612, id="fixed batch"),
        pytest.param(partial(along_first_axis, is_free=True), 579, id="free batch"),
    ],
)
def test_none_is_wrong(cases, arrange, least_right, tmp_path):
    verdicts = {case.name: verdict(case, arrange, tmp_path / "model.onnx") for case in cases}
    assert {name: found for name, found in verdicts.items() if found.startswith("wrong")} == {}
    enough = least_right if len(cases) >= CASES_COUNTED else least_right // 3
    assert Counter(verdicts.values())["right"] >= enough
