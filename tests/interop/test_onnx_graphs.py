"""Graphs written by hand: each is read as ONNX Runtime runs it, or refused by name."""

import numpy as np
import pytest

from grenade.interop import from_onnx
from tests.interop.samples import assert_agree

onnx = pytest.importorskip("onnx")


def written(directory, shape, nodes, *, opset=20, **arrays):
    """A model from x to y. A tuple stands for random weights of that shape, a list for integers."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} g (float[{shape}] x) => (float[] y) {{ {nodes} }}")
    rng = np.random.default_rng(0)
    for name, given in arrays.items():
        array = rng.normal(size=given).astype("f") if isinstance(given, tuple) else np.array(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, directory / "m.onnx")
    return directory / "m.onnx"


IMAGE, STEPS = "N, 2, 6, 5", "t = Transpose<perm = [1, 0, 2]>(x)"
KERNEL, CELL = {"w": (3, 2, 2, 3)}, {"w": (1, 12, 3), "r": (1, 12, 4)}
NORM = {"s": (3,), "b": (3,), "m": (3,), "v": np.ones(3, "f")}
RATE = {"r": np.float32(0.5)}
RNN = {"w": (1, 4, 3), "r": (1, 4, 4), "a": [1]}
UNDO_STEPS = "s = Squeeze(h, a) y = Transpose<perm = [1, 0, 2]>(s)"

# fmt: off
READ = [
    ("N, 3", "y = Dropout(x, r, t)", RATE | {"t": False}),
    ("N, 3", "y = Dropout(x, r, t)", {"r": np.float32(0), "t": True}),
    ("N, 3", "y = BatchNormalization(x, s, b, m, v)", NORM | {"opset": 12}),
    ("N, 3", "y = Relu(x)", {"half": np.ones(2, "f2"), "byte": np.ones(2, "u1")}),
    *(
        ("N, T, 3", f"{STEPS} h = RNN<hidden_size = 4, {spelt}>(t, w, r) {UNDO_STEPS}", RNN)
        for spelt in (
            'activations = ["Tanh", "Tanh"]',
            'activations = ["Relu", "Tanh"]',
            'activations = ["Tanh"], activation_alpha = [1.0], activation_beta = [0.0]',
        )
    ),
    ("N, 3", "y = Gemm<alpha = 2.0, beta = 0.5>(x, w, b)", {"w": (3, 2), "b": (1, 2)}),
    ("N, 3", "a = Sub(c, x) b = Mul(k, a) y = Div(b, c)", {"c": (3,), "k": ()}),
    ("N, 3", "a = Tanh(x) b = Relu(x) y = Sum(a, x, b, a)", {}),
    ("N, 3", "unused = Floor(x) y = Identity(x)", {}),
    (IMAGE, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)', KERNEL),
    (IMAGE, 'y = Conv<auto_pad = "SAME_LOWER">(x, w)', KERNEL),
    (IMAGE, "y = Conv<pads = [0, 2, 1, 0]>(x, w)", KERNEL),
    (IMAGE, "y = ConvTranspose<pads = [0, 2, 1, 0], strides = [2, 2]>(x, w)", {"w": (2, 3, 2, 3)}),
    (IMAGE, "y = Pad(x, p)", {"p": [0, 0, 1, -1, 0, 0, -2, 3]}),
    (IMAGE, "y = GlobalMaxPool(x)", {}),
    (IMAGE, "y = ReduceMean(x, a)", {"a": [1]}),
    (IMAGE, "y = ReduceMax<keepdims = 0>(x, a)", {"a": [2]}),
    (IMAGE, "a = Tanh(x) y = Concat<axis = 2>(a, x)", {}),
    (IMAGE, "y = Gather<axis = 2>(x, i)", {"i": -2}),
    (IMAGE, "y = Mul(x, c)", {"c": (6, 1)}),
    (IMAGE, "y = LayerNormalization<axis = 2>(x, w)", {"w": (6, 5)}),
    (IMAGE, "y = Softmax(x)", {"opset": 11}),
    (IMAGE, "y = Slice<starts = [1], ends = [4], axes = [3]>(x)", {"opset": 9}),
    ("N, 6, 2", """t = Transpose<perm = [0, 2, 1]>(x) p = MaxPool<kernel_shape = [3]>(t)
                   y = Transpose<perm = [0, 2, 1]>(p)""", {}),
    ("N, T, 3", "y = Slice(x, s, e, a)", {"s": [-1], "e": [2**63 - 1], "a": [1]}),
    ("N, T, 3", "y = ReduceMean(x, a)", {"a": [1]}),
    ("N, T, 2, 3", "y = ReduceMax<keepdims = 0>(x, a)", {"a": [1]}),
    ("N, T, 3", "t = Transpose<perm = [0, 2, 1]>(x) y = GlobalAveragePool(t)", {}),
    ("N, T, 2", """t = Transpose<perm = [0, 2, 1]>(x) p = AveragePool<kernel_shape = [3]>(t)
                   y = Transpose<perm = [0, 2, 1]>(p)""", {}),
    ("N, 3", "y = Floor(x)", {}),
    ("N, 3", "a = Tanh(x) y = Mul(a, x)", {}),
    ("N, 3", "a = Tanh(x) b = Add(a, x) c = Relu(a) y = Add(b, c)", {}),
    ("N, 3", "a = Tanh(x) y = Concat<axis = 1>(a, x, a)", {}),
    ("N, 4", "y = Slice(x, s, e, a, k)", {"s": [0], "e": [4], "a": [1], "k": [2]}),
    (IMAGE, "y = Softmax<axis = 1>(x)", {}),
    (IMAGE, "a = GlobalAveragePool(x) y = Add(x, a)", {}),
    (IMAGE, "t = Transpose<perm = [0, 2, 3, 1]>(x) y = Flatten(t)", {}),
    (IMAGE, 'y = Pad<mode = "reflect">(x, p)', {"p": [0, 0, 1, 1] * 2}),
    (IMAGE, "y = AveragePool<kernel_shape = [2, 2], ceil_mode = 1>(x)", {}),
    ("N, T, 3", "y = ReduceMean(x, a)", {"a": [1, 2]}),
    ("N, T, 3", "y = Slice(x, k, e, a, k)", {"k": [-1], "e": [-(2**63)], "a": [1]}),
]
REFUSED = [
    ("N, 3", "y = Dropout(x, r, t)", RATE | {"t": True}, r"\(Dropout\): it is in training mode"),
    ("N, 3", "y = Dropout(x, , t)", {"t": True}, "in training mode"),
    ("N, 3", "y = BatchNormalization<training_mode = 1>(x, s, b, m, v)", NORM, "training mode"),
    ("N, 3", "y, c, d, e, f = BatchNormalization(x, s, b, m, v)", NORM | {"opset": 12}, "training"),
    ("N, 3", "y = Relu(x)", {"opset": 99}, "its opset is 99"),
    ("N, 3", "y = Relu(x)", {"opset": 6}, "its opset is 6"),
    ("N, 3", "c = Cast<to = 1>(h) y = Add(x, c)", {"h": np.ones(3, "f2")}, "'h': .* FLOAT16"),
    ("N, 3", "y = NonZero(x)", {}, r"node 'y' \(NonZero\): the operator is not supported"),
    ("N, 3", "y = com.example.Relu(x)", {}, "domain 'com.example'"),
    ("N, 3", "y = Relu<leak = 1>(x)", {}, "attribute 'leak'"),
    ("N, 3", "y = Relu(x, x)", {}, "too many positional"),
    ("N, 3", "y = Relu(z)", {}, "no earlier node gives its input 'z'"),
    ("N, 3", "y = Relu(x) y = Tanh(x)", {}, "defined twice"),
    ("N, 3", "y = Gemm<transA = 1>(x, w)", {"w": (3, 3)}, "cannot multiply"),
    ("N, 3", "y = Transpose(x)", {}, "the batch first"),
    ("N, 3", "y = Concat<axis = 0>(x, x)", {}, "the batch first"),
    ("2, 2", "y = Softmax<axis = 0>(x)", {}, "rest of its batch"),
    ("2, 2", "y = ReduceMean(x, a)", {"a": [0]}, "the batch first"),
    ("N, 3", "c = ConstantOfShape(s) y = Add(x, c)", {"s": [2**20, 2**20]}, "cannot broadcast"),
    ("N, 2, H, W", "y = Relu(x)", {}, r"axis 2 of the input is free.*shape="),
    ("N, T, 3", f"{STEPS} y = GRU<hidden_size = 4>(t, w, r)", CELL, "the batch first"),
    ("N, T, 3", f"{STEPS} a, h, y = LSTM(t, w, r)", CELL | {"r": (1, 12, 3)}, "the batch first"),
    ("N, T, 3", f"{STEPS} y = LSTM<clip = 1.0>(t, w, r)", CELL | {"r": (1, 12, 3)}, "'clip'"),
    ("1, T, 3", f"{STEPS} y = GRU(t, w, r, , , h)", CELL | {"h": (1, 1, 4)}, "the batch first"),
]
# fmt: on


@pytest.mark.parametrize(("shape", "nodes", "arrays"), READ, ids=[case[1] for case in READ])
def test_it_computes_what_onnx_runtime_does(shape, nodes, arrays, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = written(tmp_path, shape, nodes, **arrays)
    sizes = [int(size) for size in shape.replace("N", "3").replace("T", "4").split(",")]
    x = np.random.default_rng(1).normal(size=sizes).astype("f")
    assert_agree(from_onnx(path)(x), onnxruntime.InferenceSession(path).run(["y"], {"x": x})[0])


@pytest.mark.parametrize(
    ("shape", "nodes", "arrays", "message"), REFUSED, ids=[case[3] for case in REFUSED]
)
def test_it_is_refused_by_name(shape, nodes, arrays, message, tmp_path):
    with pytest.raises(ValueError, match=rf"m\.onnx: .*{message}"):
        from_onnx(written(tmp_path, shape, nodes, **arrays))


def test_two_opsets_are_refused(tmp_path):
    model = onnx.load(path := written(tmp_path, IMAGE, "y = Softmax(x)"))
    model.opset_import.add(domain="ai.onnx", version=11)
    onnx.save(model, path)
    with pytest.raises(ValueError, match=r"several opsets, \[20, 11\]"):
        from_onnx(path)


def test_shape_fixes_free_axes(tmp_path):
    path = written(tmp_path, "N, 2, H, W", "y = Conv(x, w)", **KERNEL)
    assert from_onnx(path, shape=(2, 4, 4)).shapes[-1] == (3, 3, 2)
    with pytest.raises(ValueError, match=r"shape \(2, any, any\), not \(3, 4, 4\)"):
        from_onnx(path, shape=(3, 4, 4))


def test_one_array_cannot_be_copied_without_end(tmp_path):
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(200))
    path = written(tmp_path, "N, 256", f"x0 = Relu(x) {nodes} y = Relu(x200)", w=(256, 256))
    assert from_onnx(path).parameters.to_vector().size == 256 * 256


def with_external_data(directory, **entries):
    directory.mkdir()
    path = written(directory, "N, 2", "y = MatMul(x, w)", w=(2, 2))
    model = onnx.load(path)
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    for folder in (directory, directory.parent):
        np.arange(6, dtype="<f4").tofile(folder / "data")
    (directory / "link").symlink_to(directory.parent / "data")
    return path


def test_external_data_is_read(tmp_path):
    net = from_onnx(with_external_data(tmp_path / "model", location="data", offset=8, length=16))
    assert net.parameters["0.w"].tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../data"}, "inside the model's directory"),
        ({"location": "{outside}/data"}, "inside the model's directory"),
        ({"location": "link"}, "inside the model's directory"),
        ({"location": "."}, "not a regular file"),
        ({"location": "absent"}, "cannot be read"),
        ({"location": "data", "offset": 12}, "does not hold"),
        ({"location": "data", "offset": -4}, "does not hold"),
        ({"location": "data", "length": 2**50}, "does not hold"),
    ],
)
def test_external_data_must_lie_within_the_directory_and_the_file(entries, message, tmp_path):
    entries = entries | {"location": entries["location"].format(outside=tmp_path)}
    with pytest.raises(ValueError, match=f"the array 'w': .*{message}"):
        from_onnx(with_external_data(tmp_path / "model", **entries))
