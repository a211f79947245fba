"""Each of ONNX's operators, on random operands and attributes, against ONNX Runtime."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import note, reject

from grenade.interop import from_onnx
from tests.interop.operands import (
    ANY,
    FLOATS,
    INFINITIES,
    INTEGERS,
    NUMBERS,
    TIES,
    Draw,
    assert_same,
    for_some_seeds,
)

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
from onnx import helper, numpy_helper  # noqa: E402
from onnxruntime.capi import onnxruntime_pybind11_state as errors  # noqa: E402

from grenade.interop._onnx.evaluating import OPERATORS  # noqa: E402

SINGLE, BOOLS = ("float32",), ("bool",)


class Node(NamedTuple):
    inputs: list
    attributes: dict
    outputs: int
    opset: int


def node(*inputs, outputs=1, opset=21, **attributes):
    """An attribute or input of None is left out."""
    arrays = [each if each is None else np.asarray(each) for each in inputs]
    return Node(arrays, {k: v for k, v in attributes.items() if v is not None}, outputs, opset)


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def graph(text):
    return onnx.parser.parse_graph(text)


def reduction(d, x):
    keeps, axes = d.maybe(d.flag()), d.axes() if d.first_axis else d.maybe(d.axes())
    if d.flag():
        return node(x, axes=axes, keepdims=keeps, opset=12)
    return node(x, axes, keepdims=keeps, noop_with_empty_axes=d.flag())


def power(d):
    if d.dtype in FLOATS:
        exponents = d.other(), d.other(dtype="int64", large=False), np.array(d.factor(), d.dtype)
        return node(d.x(), d.one(*exponents))
    return node(d.input(d.tame() | 1), d.one(d.indices(4, 4), np.float32([0, 1, 2, 3])))


def clip(d):
    low, high = (d.maybe(d.array(large=True)) for _ in range(2))
    if d.dtype == "float32" and d.flag():
        return node(d.x(edges=(*TIES, np.nan)), min=d.factor(), max=d.factor() + 3, opset=10)
    return node(d.x(edges=(*TIES, np.nan)), low, high)


def cast(d, *, is_like):
    """No integer stands for a NaN or an infinity."""
    to = d.one(*ANY)
    x = d.x(edges=TIES) if "int" in to else d.x()
    return node(x, np.zeros(1, to)) if is_like else node(x, to=element_type(to))


def gemm(d):
    turns_a, turns_b = d.flag() and not d.first_axis, d.flag()
    a, b = d.tame(*(3, 2) if turns_a else (2, 3)), d.array(*(4, 3) if turns_b else (3, 4))
    c = d.maybe(d.array(*d.one((), (4,), (1, 4)), edges=INFINITIES))
    return node(a, b, c, alpha=d.one(1.0, -0.5), beta=d.factor(), transA=turns_a, transB=turns_b)


def einsum(d):
    equation, *shapes = d.one(
        ("bij,jk->bik", (2, 3, 4), (4, 2)),
        ("...ij, j -> ...i", (2, 3, 4), (4,)),
        ("bii->bi", (2, 3, 3)),
        ("aj,jk", (2, 3), (3, 4)),
    )
    return node(d.tame(*shapes[0]), *(d.array(*it) for it in shapes[1:]), equation=equation)


def softmax(d):
    return node(d.tame(), axis=d.maybe(d.axis()), opset=d.one(11, 13))


def top_k(d):
    x, k = d.x(2, 3, 4, edges=INFINITIES), [d.number(1, 2)]
    return node(x, k, axis=d.maybe(d.axis()), largest=d.maybe(d.flag()), outputs=2)


def constant(d):
    return d.one(
        node(value=numpy_helper.from_array(d.array(2, 3, large=True))),
        node(value_int=2**24 + 1),
        node(value_ints=[3, -(2**31)]),
        node(value_float=0.1),
        node(value_floats=[0.1, np.inf]),
    )


def arange(d):
    step = d.one(1, 2, -3, 0.25 if d.dtype in FLOATS else 1)
    start = d.number(-5, 5)
    stop = start + step * d.one(1, 4, 50) + d.one(0, 1)
    return node(*(np.array(each, d.dtype) for each in (start, stop, step)))


def sliced(d):
    axes = d.axes()
    places = *range(-6, 7), 2**63 - 2, -(2**63)
    steps = [d.one(1, 1, 2, -1, -2) for _ in axes]
    ends = [sorted([d.one(*places), d.one(*places)])[:: np.sign(step)] for step in steps]
    return node(d.x(), *zip(*ends, strict=True), axes, steps)


def split(d):
    x, axis = d.x(2, 5, 5), d.one(1, -1)
    return d.one(
        node(x, [1, 4], axis=axis, outputs=2),
        node(x, axis=axis, num_outputs=3, outputs=3),
        node(x, axis=axis, split=[3, 2], outputs=2, opset=11),
    )


def gather(d):
    if d.flag():
        return node(d.array(5, 3, large=True), d.input(d.indices(5, 2, 4)))
    return node(d.x(), d.indices(2, *d.one((), (3,), (2, 2), (40,))), axis=d.axis())


def gather_nd(d):
    batch_dims = d.number(d.first_axis, 1)
    indices = d.indices(2, 2, 3, d.number(1, 3 - batch_dims))
    return node(d.x(), d.input(indices), batch_dims=batch_dims)


def scatter_nd(d):
    reduction = d.one(None, "add") if d.dtype != "bool" else None
    rows = d.indices(3, 4, 1) if reduction else d.rng.permutation(3)[:2, None] - d.one(0, 3)
    indices = np.hstack([rows, d.indices(4, len(rows), d.number(0, 1))])
    updates = d.x(len(rows), *(4, 2)[indices.shape[1] - 1 :])
    return node(d.x(3, 4, 2), indices, updates, reduction=reduction)


def scatter_elements(d, opset):
    reduction = d.one(None, "add") if d.dtype != "bool" and opset > 10 else None
    shape = 2, d.number(1, 3), d.number(1, 4)
    indices = d.input(d.indices(2, *shape, wraps=opset > 10))
    return node(d.x(), indices, d.x(*shape), axis=d.axis(), reduction=reduction, opset=opset)


def pad(d):
    mode, axes = d.one("constant", "reflect", "edge", "wrap"), d.axes()
    pads = d.numbers(-(mode != "wrap"), 2, 2 * len(axes))
    value = d.array(edges=INFINITIES, large=True)
    if mode == "constant" and not d.first_axis and d.flag():
        d.input(value)
    return node(d.x(5, 5, 6), pads, d.maybe(value), axes, mode=mode)


def one_hot(d):
    indices = d.input(d.indices(5, 2, 3))
    return node(indices, np.array(4), d.array(2, large=True), axis=d.maybe(d.axis()))


def scan(d):
    body = graph(
        "step (float[3] s, float[3] x) => (float[3] t, float[3] y) { t = Add(s, x) y = Mul(t, s) }"
    )
    ways = {f"scan_{end}_directions": d.maybe([d.number(0, 1)]) for end in ("input", "output")}
    return node(d.tame(3), d.tame(4, 3), body=body, num_scan_inputs=1, outputs=2, **ways)


def branches(d):
    text = "branch () => (float[2] y) {{ y = Constant<value_floats = [{}, 2.0]>() }}"
    return node(d.flag(), then_branch=graph(text.format(1.0)), else_branch=graph(text.format(3.0)))


def window(d, rank, *, dilates=True):
    """ONNX Runtime does not heed dilations when it chooses the padding."""
    taps = d.numbers(1, 3, rank)
    settings = {"kernel_shape": taps, "strides": d.maybe(d.numbers(1, 3, rank))}
    if d.number(0, 3) == 0:
        settings["strides"] = [d.number(1, n) for n in taps]
        return settings | {"auto_pad": d.one("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = [d.number(0, n - 1) for n in taps * 2]
    return settings | {
        "pads": d.one(None, pads, pads[:rank] * 2),
        "dilations": d.maybe(d.numbers(1, 2, rank)) if dilates else None,
    }


def convolution(d, *, is_transposed):
    rank, groups = d.number(1, 2), d.number(1, 2)
    settings = window(d, rank)
    x, bias = d.tame(2, 2 * groups, *d.numbers(5, 7, rank)), d.maybe(d.array(3 * groups))
    weight = d.array(
        *(2 * groups, 3) if is_transposed else (3 * groups, 2), *settings["kernel_shape"]
    )
    if is_transposed:
        settings.pop("auto_pad", None)
        settings["output_padding"] = [d.number(0, n - 1) for n in settings["strides"] or [1] * rank]
    return node(x, weight, bias, group=groups, **settings)


def pool(d, *, is_mean):
    rank, counts_padding = d.number(1, 3), d.flag() if is_mean else None
    x, settings = d.tame(2, 2, *d.numbers(5, 7, rank)), window(d, rank, dilates=not counts_padding)
    ceil_mode = d.flag() and "auto_pad" not in settings
    return node(x, ceil_mode=ceil_mode, count_include_pad=counts_padding, opset=22, **settings)


def eps(d):
    return d.one(None, 0.125, 0.5)


def layer_norm(d):
    axis = d.axis()
    shape = (2, 3, 4)[axis:]
    scale, shift = d.array(*shape), d.maybe(d.array(*shape))
    outputs = d.one(1, 3) if d.dtype == "float32" else 1
    return node(d.tame(), scale, shift, axis=axis, epsilon=d.one(0.125, 0.5), outputs=outputs)


def batch_norm(d):
    x, vectors = d.tame(*d.one((2, 3), (2, 3, 4), (2, 3, 2, 2))), [d.array(3) for _ in range(4)]
    return node(x, *vectors[:3], abs(vectors[3]) + 1, epsilon=eps(d), momentum=d.maybe(0.5))


def resize(d):
    mode, x = d.one("nearest", "linear"), d.tame(2, 2, *d.numbers(3, 12, 2))
    scales = np.float32([d.one(1 / 3, 0.5, 0.6, 1, 1.1, 1.5, 2, 2.3) for _ in range(2)])
    scales, sizes = d.one((scales, None), (None, d.numbers(1, 14, 2)))
    sources = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    roundings = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
    settings = {
        "coordinate_transformation_mode": d.one(*sources),
        "nearest_mode": d.one(*roundings),
    }
    return node(x, None, scales, sizes, mode=mode, axes=[2, 3], **settings)


def recurrence(d, kind):
    direction = d.one("forward", "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), 2 * {"LSTM": 4, "GRU": 3, "RNN": 1}[kind]
    weights = d.array(ways, rows, 3), d.array(ways, rows, 2), d.maybe(d.array(ways, 2 * rows))
    firsts = [d.maybe(d.tame(ways, 3, 2)) for _ in range(1 + (kind == "LSTM"))]
    is_fused = d.flag()
    lengths = d.maybe(d.input(np.int32(d.numbers(1, 4, 3)))) if is_fused else None
    peepholes = [d.array(ways, 6)] if kind == "LSTM" and not is_fused else []
    settings = {
        "GRU": {"linear_before_reset": is_fused},
        "RNN": {"activations": d.maybe([d.one("Tanh", "Relu") for _ in range(ways)])},
    }.get(kind, {})
    inputs = d.tame(4, 3, 3), *weights, lengths, *firsts, *peepholes
    return node(*inputs, hidden_size=2, direction=direction, outputs=1 + len(firsts), **settings)


def floats(d, count):
    return d.array(count, edges=()).tolist()


def classifier(d):
    labels = d.one([0, 1], [20240101, -3, 5])
    return node(
        d.tame(2, 4),
        classlabels_ints=labels,
        coefficients=floats(d, 4 * len(labels)),
        intercepts=floats(d, len(labels)),
        multi_class=d.flag(),
        post_transform=d.one("NONE", "LOGISTIC", "SOFTMAX"),
        outputs=2,
    )


# Where ONNX Runtime's result for a NaN depends on its place, the operands have none.
# fmt: off
TABLE = [
    ("Ceil Floor Round Reciprocal Exp Log Sqrt Tanh Erf IsNaN", FLOATS, lambda d: node(d.x())),
    ("Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Sigmoid", FLOATS, lambda d: node(
        d.x())),
    ("Softplus Softsign Mish HardSwish", FLOATS, lambda d: node(d.x(), opset=22)),
    ("Abs Neg Sign Relu", NUMBERS, lambda d: node(d.x())),
    ("Not", BOOLS, lambda d: node(d.x())),
    ("LeakyRelu Elu ThresholdedRelu", FLOATS, lambda d: node(d.x(), alpha=d.maybe(d.factor()))),
    ("Celu", SINGLE, lambda d: node(d.x(), alpha=d.one(None, 0.5, 2.0))),
    ("Swish", FLOATS, lambda d: node(d.x(), alpha=d.factor(), opset=24)),
    ("Selu", SINGLE, lambda d: node(d.x(), alpha=d.maybe(d.factor()), gamma=d.maybe(2.0))),
    ("Gelu", SINGLE, lambda d: node(d.x(), approximate=d.one(None, "tanh"))),
    ("HardSigmoid", SINGLE, lambda d: node(d.x(), alpha=d.maybe(d.factor()), beta=d.maybe(0.25))),
    ("Shrink", SINGLE + INTEGERS, lambda d: node(
        d.tame(), bias=d.maybe(d.factor()), lambd=d.maybe(1.5))),
    ("IsInf", FLOATS, lambda d: node(d.x(), detect_negative=d.flag(), detect_positive=d.flag())),
    ("Add Sub Less LessOrEqual Greater GreaterOrEqual", NUMBERS, lambda d: node(d.x(), d.other())),
    ("Mul", NUMBERS, lambda d: node(d.x(), d.other(large=False))),
    ("PRelu", SINGLE, lambda d: node(d.x(), d.other(large=False, edges=TIES))),
    ("Div", NUMBERS, lambda d: node(d.x(), d.divisor())),
    ("Mod", NUMBERS, lambda d: node(d.x(), d.divisor(), fmod=d.dtype in FLOATS or d.flag())),
    ("Pow", NUMBERS, power),
    ("Equal", ANY, lambda d: node(d.x(), d.other())),
    ("And Or Xor", BOOLS, lambda d: node(d.x(), d.other())),
    ("Where", NUMBERS, lambda d: node(d.x(dtype=bool), d.other(), d.other())),
    ("Sum Mean", FLOATS, lambda d: node(d.x(), *(d.other() for _ in range(d.number(0, 2))))),
    ("Max Min", NUMBERS, lambda d: node(d.x(), *(d.other() for _ in range(d.number(0, 2))))),
    ("Clip", NUMBERS, clip),
    ("Cast", ANY, partial(cast, is_like=False)),
    ("CastLike", ANY, partial(cast, is_like=True)),
    ("MatMul", NUMBERS, lambda d: node(
        d.tame(), d.one(d.array(4), d.array(4, 2), d.tame(2, 4, 3)))),
    ("Gemm", FLOATS, gemm),
    ("Einsum", NUMBERS, einsum),
    ("ReduceSum ReduceMean ReduceL1", NUMBERS, lambda d: reduction(
        d, d.x(large=d.dtype == "int64"))),
    ("ReduceL2 ReduceSumSquare", NUMBERS, lambda d: reduction(d, d.x(large=False))),
    ("ReduceProd", NUMBERS, lambda d: reduction(d, d.tame(2, 2, 3))),
    ("ReduceLogSum", FLOATS, lambda d: reduction(d, d.input(abs(d.x())))),
    ("ReduceLogSumExp", FLOATS, lambda d: reduction(d, d.x(edges=(*TIES, 100.0)))),
    ("ReduceMax ReduceMin", ANY, lambda d: reduction(d, d.x(edges=INFINITIES))),
    ("ArgMax ArgMin", NUMBERS, lambda d: node(
        d.x(edges=INFINITIES), axis=d.axis(), keepdims=d.flag(), select_last_index=d.flag())),
    ("Softmax LogSoftmax Hardmax", FLOATS, softmax),
    ("CumSum", NUMBERS, lambda d: node(d.x(), d.axis(), exclusive=d.flag(), reverse=d.flag())),
    ("CumProd", NUMBERS, lambda d: node(
        d.tame(), d.axis(), exclusive=d.flag(), reverse=d.flag(), opset=26)),
    ("TopK", NUMBERS, top_k),

    ("Identity Size", ANY, lambda d: node(d.x())),
    ("Shape", ANY, lambda d: node(d.x(), start=d.maybe(d.number(-5, 1)), end=d.one(None, -1, 9))),
    ("Constant", ANY, constant),
    ("ConstantOfShape", ANY, lambda d: node(
        d.numbers(1, 9, 2), value=d.maybe(numpy_helper.from_array(d.array(1, large=True))))),
    ("Range", NUMBERS, arange),
    ("Transpose", ANY, lambda d: node(
        d.x(), perm=[0, 2, 1] if d.first_axis else d.maybe([1, 2, 0]))),
    ("Concat", ANY, lambda d: node(d.x(), d.x(), axis=d.axis())),
    ("Squeeze", ANY, lambda d: node(
        d.x(2, 1, 3, 1), *d.one([[1]], [[-1, 1]], [[3]] * d.first_axis))),
    ("Unsqueeze", ANY, lambda d: node(d.x(2, 3), d.one([1], [-1, 1], [3, -2]))),
    ("Reshape", ANY, lambda d: node(d.x(), d.one([0, -1], [-1, 2, 6], [0, 0, 2, -1]))),
    ("Flatten", ANY, lambda d: node(
        d.x(), axis=d.one(None, -2) if d.first_axis else d.number(-3, 3))),
    ("Expand", ANY, lambda d: node(d.x(2, 1, 3), d.one([1], [4, 1], [1, 9, 3]))),
    ("Tile", ANY, lambda d: node(d.x(), [1, *d.numbers(1, 3, 2)])),
    ("Trilu", ANY, lambda d: node(d.x(), d.maybe(d.number(-4, 4)), upper=d.maybe(d.flag()))),
    ("Slice", ANY, sliced),
    ("Split", ANY, split),
    ("Gather", ANY, gather),
    ("GatherElements", ANY, lambda d: node(
        d.x(), d.input(d.indices(2, 2, *d.numbers(1, 3, 2))), axis=d.axis())),
    ("GatherND", ANY, gather_nd),
    ("ScatterND", ANY, scatter_nd),
    ("ScatterElements", ANY, partial(scatter_elements, opset=21)),
    ("Scatter", ANY, partial(scatter_elements, opset=10)),
    ("ReverseSequence", ANY, lambda d: node(
        d.x(), d.input(d.indices(3, 2, wraps=False) + 1), batch_axis=0, time_axis=1)),
    ("Pad", ANY, pad),
    ("OneHot", ("float32", "int64"), one_hot),
    ("DepthToSpace", FLOATS, lambda d: node(d.x(2, 8, 2, 3), blocksize=2, mode=d.one(None, "CRD"))),
    ("SpaceToDepth", FLOATS, lambda d: node(d.x(2, 2, 6, 6), blocksize=d.one(2, 3))),
    ("If", SINGLE, branches),
    ("Scan", SINGLE, scan),

    ("Conv", SINGLE, partial(convolution, is_transposed=False)),
    ("ConvTranspose", SINGLE, partial(convolution, is_transposed=True)),
    ("MaxPool", FLOATS, partial(pool, is_mean=False)),
    ("AveragePool", SINGLE, partial(pool, is_mean=True)),
    ("GlobalAveragePool GlobalMaxPool", SINGLE, lambda d: node(
        d.tame(2, *d.numbers(1, 4, d.number(2, 3))))),
    ("InstanceNormalization", SINGLE, lambda d: node(
        d.tame(), d.array(3), d.array(3), epsilon=eps(d))),
    ("GroupNormalization", SINGLE, lambda d: node(
        d.tame(2, 4, 3), d.array(4), d.array(4), num_groups=d.one(1, 2, 4), epsilon=0.125)),
    ("LayerNormalization", FLOATS, layer_norm),
    ("RMSNormalization", FLOATS, lambda d: node(
        d.tame(), d.array(4), axis=d.axis(), epsilon=0.5, opset=23)),
    ("LpNormalization", FLOATS, lambda d: node(d.tame(), axis=d.maybe(d.axis()), p=d.one(1, 2))),
    ("LRN", SINGLE, lambda d: node(
        d.tame(2, 4, 2, 3), size=d.one(1, 3, 5), alpha=d.maybe(0.5), beta=d.maybe(0.5),
        bias=d.maybe(2.0))),
    ("BatchNormalization", FLOATS, batch_norm),
    ("Dropout", FLOATS, lambda d: node(d.x(), d.maybe(np.float32(0.25)), outputs=d.one(1, 2))),
    ("Resize", SINGLE, resize),
    *((kind, SINGLE, partial(recurrence, kind=kind)) for kind in ("LSTM", "GRU", "RNN")),

    ("ai.onnx.ml.Scaler", SINGLE, lambda d: node(
        d.x(2, 4), offset=floats(d, 4), scale=floats(d, 4))),
    ("ai.onnx.ml.Normalizer", SINGLE, lambda d: node(d.tame(2, 2), norm=d.one("L1", "L2"))),
    ("ai.onnx.ml.ArrayFeatureExtractor", NUMBERS, lambda d: node(
        d.x(), d.indices(4, 3, wraps=False))),
    ("ai.onnx.ml.LinearRegressor", SINGLE, lambda d: node(
        d.tame(2, 4), coefficients=floats(d, 8), intercepts=d.maybe(floats(d, 2)), targets=2)),
    ("ai.onnx.ml.LinearClassifier", SINGLE, classifier),
]
# fmt: on
CASES = {name: (dtypes, case) for names, dtypes, case in TABLE for name in names.split()}
WITHOUT_BATCH = {"Size", "Shape", "Constant", "ConstantOfShape", "Range", "If", "Scan", "ScatterND"}
WITHOUT_BATCH |= {"LSTM", "GRU", "RNN"}
NOT_IN_THE_RUNTIME = {"Log1p", "Expm1", "ai.onnx.ml.ZipMap"}


def model_of(nodes, inputs, constants, outputs, opset):
    """The inputs have a shape to declare, and an array."""
    declared = [
        helper.make_tensor_value_info(name, element_type(x.dtype), shape)
        for name, (shape, x) in inputs.items()
    ]
    fixed = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    opsets = helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)
    whole = helper.make_graph(nodes, "case", declared, results, fixed)
    return helper.make_model(whole, opset_imports=opsets, ir_version=10)


def single_node(name, drawn, d, form):
    """A model of the node, and its inputs.

    They are a "batch" of any size, or lie within one "sample", or are all "constant". In the last
    two forms each output is flattened into a sample, and its shape is another.
    """
    domain, _, kind = name.rpartition(".")
    names = ["" if x is None else f"x{n}" for n, x in enumerate(drawn.inputs)]
    arrays = {name: x for name, x in zip(names, drawn.inputs, strict=True) if name}
    given = {name: arrays.pop(name) for name, x in [*arrays.items()] if d.is_input(x)}
    outputs = [f"y{n}" for n in range(drawn.outputs)]
    nodes = [helper.make_node(kind, names, outputs, domain=domain, **drawn.attributes)]
    if form == "batch":
        inputs = {name: (["N", *x.shape[1:]], x) for name, x in given.items()}
        return model_of(nodes, inputs, arrays, outputs, drawn.opset), given
    if form == "constant" or not given:
        arrays, given = arrays | given, {"unused": np.zeros(1, d.dtype)}
    inputs = {f"flat_{name}": ([1, x.size], x.reshape(1, -1)) for name, x in given.items()}
    arrays |= {f"shape_{name}": np.int64(x.shape) for name, x in given.items()} | {"row": [1, -1]}
    nodes[:0] = [helper.make_node("Reshape", [f"flat_{x}", f"shape_{x}"], [x]) for x in given]
    for y in outputs:  # a scalar's shape alone would be empty
        nodes.append(helper.make_node("Shape", [y], [f"sizes_{y}"]))
        nodes.append(helper.make_node("Concat", [f"sizes_{y}", "row"], [f"shape_{y}"], axis=0))
    outputs = [*outputs, *(f"shape_{y}" for y in outputs)]
    nodes += [helper.make_node("Reshape", [y, "row"], [f"flat_{y}"]) for y in outputs]
    model = model_of(nodes, inputs, arrays, [f"flat_{y}" for y in outputs], drawn.opset)
    return model, {name: x for name, (_, x) in inputs.items()}


def by_the_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, inputs)


def by_us(model, inputs, path):
    path.write_bytes(model.SerializeToString())
    y = from_onnx(path).predict(inputs if len(inputs) > 1 else next(iter(inputs.values())))
    return [*y.values()] if isinstance(y, dict) else [y]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("operators") / "model.onnx"


def test_each_operator_has_a_case():
    assert CASES.keys() | NOT_IN_THE_RUNTIME == OPERATORS.keys()


@pytest.mark.parametrize("name", CASES)
@for_some_seeds
def test_it_agrees_with_the_runtime(name, path, seed):
    form = ("sample", "constant", "batch", "batch")[seed % (2 if name in WITHOUT_BATCH else 4)]
    dtypes, case = CASES[name]
    d = Draw(seed, dtypes, has_batch=form == "batch")
    drawn = case(d)
    note(f"{form}: {drawn}")
    model, inputs = single_node(name, drawn, d, form)
    try:
        expected = by_the_runtime(model, inputs)
    except (errors.NotImplemented, errors.InvalidGraph):  # for this dtype, at this opset
        reject()
    if not all(each.size for each in expected):
        reject()
    for found, wanted in zip(by_us(model, inputs, path), expected, strict=True):
        assert_same(found.reshape(wanted.shape) if wanted.ndim == 1 else found, wanted, d.dtype)


def read(path, declared, nodes, opset=21, **constants):
    """The network of a graph from x to y."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "ai.onnx.ml" : 1]>'
    model = onnx.parser.parse_model(f"{header} g ({declared} x) => (float[] y) {{ {nodes} }}")
    for name, x in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    path.write_bytes(model.SerializeToString())
    return from_onnx(path)


NAN, INF, STAMP = np.nan, np.inf, 1_700_000_001
SQUARE = np.float32([[1, 2], [3, 4]])
AS_PYTORCH = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
LABELS = "classlabels_ints = [20240101, 20240103], coefficients = [1.0, -1.0]"

# fmt: off
KNOWN = {
    "timestamps as doubles": (
        "int64[N, 2]", "d = Cast<to = 11>(x) y = Sub(d, start)", {"start": np.float64(STAMP)},
        [STAMP + 1, STAMP + 4], [1, 4]),
    "a last digit": (
        "int64[N, 1]", "q = Div(x, ten) y = Mod(q, ten)", {"ten": 10}, [123456789], [8]),
    "a third of the pixels": (
        "float[N, 1, 12]", f"y = Resize<{AS_PYTORCH}>(x, , s)", {"s": np.float32([1, 1, 1 / 3])},
        [range(12)], [[0, 3, 6, 9]]),
    "a scale that adds no pixel": (
        "float[N, 1, 5]", f"y = Resize<{AS_PYTORCH}>(x, , s)", {"s": np.float32([1, 1, 1.1])},
        [range(5)], [[0, 1, 2, 3, 4]]),
    "a NaN is the largest": (
        "float[N, 4]", "v, y = TopK(x, k)", {"k": [2]}, [1, NAN, 3, 2], [1, 2]),
    "an infinity that beta drops": (
        "float[N, 2]", "y = Gemm<beta = 0.0>(x, w, c)", {"w": SQUARE, "c": np.float32([INF, NAN])},
        [1, 1], [4, 6]),
    "transA on three axes": (
        "float[N, 2, 3]", "y = Gemm<transA = 1>(x, w)", {"w": SQUARE, "opset": 29},
        [[1, 0, 1], [0, 1, 1]], [[1, 2], [3, 4], [4, 6]]),
    "large labels": (
        "float[N, 1]", f"y, p = ai.onnx.ml.LinearClassifier<{LABELS}>(x)", {}, [2], 20240101),
    "log1p": ("float[N, 3]", "y = Log1p(x)", {"opset": 29}, [2**-40, -1, -2], [2**-40, -INF, NAN]),
    "expm1": ("float[N, 3]", "y = Expm1(x)", {"opset": 29}, [2**-40, -INF, NAN], [2**-40, -1, NAN]),
    "a map of labels": (
        "float[N, 2]", "y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3]>(x)", {}, [1, 2], [1, 2]),
    "blocks by channel": (
        "float[N, 2, 2, 2]", 'y = SpaceToDepth<blocksize = 2, mode = "CRD">(x)', {"opset": 28},
        np.arange(8).reshape(2, 2, 2), np.arange(8).reshape(8, 1, 1)),
}
REFUSED = [
    ("y = Cast<to = 10>(x)", "Cast.*FLOAT16"),
    ('y = Resize<mode = "cubic">(x, , , ones)', "Resize.*only plain nearest and linear"),
    ('y = ScatterND<reduction = "max">(x, ones, x)', "ScatterND.*reduction='max'"),
    ('y = MaxPool<kernel_shape = [2], auto_pad = "FULL">(x)', "MaxPool.*auto_pad='FULL'"),
    ("z, y = MaxPool<kernel_shape = [2]>(x)", "no node that is supported gives the output 'y'"),
    ("y = Relu<alpha = 1.0>(x)", "Relu.*attribute 'alpha'"),
]
# fmt: on


@pytest.mark.parametrize(("declared", "nodes", "constants", "x", "y"), KNOWN.values(), ids=KNOWN)
def test_known_values(declared, nodes, constants, x, y, path):
    found = read(path, declared, nodes, **constants).predict(np.array([x]))
    np.testing.assert_array_equal(found.astype(float), [y])


@pytest.mark.parametrize(
    "nodes",
    [
        *(f"z = {name}(t, three)" for name in ("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max")),
        *(f"z = {name}(three, t)" for name in ("Sub", "Div", "Mod", "Min", "Equal", "Less")),
        *(f"z = {name}(t, three)" for name in ("Greater", "LessOrEqual", "GreaterOrEqual")),
        "n = Sub(three, t) z = Abs(n)",
        "n = Sub(three, t) z = Div(n, three)",
        "n = Neg(t) z = Div(n, three)",
        "n = Sub(t, three) z = Div(n, three)",
        "n = Neg(t) z = Mod<fmod = 1>(n, three)",
        "n = Neg(three) z = Mod(t, n)",
        "n = Neg(three) z = Div(t, n)",
        "n = Div(t, three) zero = Sub(t, t) z = Equal(n, zero)",
        "z = Cast<to = 9>(t)",
    ],
)
def test_arithmetic_on_a_free_size(nodes, path):
    nodes = f"t = Shape<start = 1>(x) {nodes} f = Cast<to = 1>(z) y = Mul(x, f)"
    net = read(path, "float[N, T]", nodes, three=3)
    for steps in 1, 3, 5:
        x = np.ones((2, steps), np.float32)
        assert_same(net.predict(x), by_the_runtime(onnx.load(path), {"x": x})[0], "float32")


@pytest.mark.parametrize(("nodes", "reason"), REFUSED)
def test_what_has_no_rule_is_refused_by_name(nodes, reason, path):
    with pytest.raises(ValueError, match=reason):
        read(path, "float[N, 2, 3]", nodes, ones=[1, 1, 1])


def test_an_empty_axis_is_not_taken_for_a_free_one(path):
    with pytest.raises(ValueError, match="declares an empty axis"):
        read(path, "float[N, 0, 3]", "y = Relu(x)")
