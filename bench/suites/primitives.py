"""Single operations, after the lists of oneDNN's performance CI.

grenade has no integer or 16-bit storage, and one reorder, so those variants are left out.
Convolutions and activations run as one-layer networks, whose first call creates a plan.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, Literal

import numpy as np

from bench.case import GRENADE, Array, Case, Form, Timed, dimensions, random_array
from bench.models import spec

_Precision = Literal["strict", "fast"]
_Shape = tuple[int, ...]

_TOLERANCES: dict[_Precision, float] = {"strict": 2e-3, "fast": 0.1}

# Channels, side, filters, kernel and stride.
_RESNET_50 = (
    (3, 224, 64, 7, 2), (64, 56, 256, 1, 1), (64, 56, 64, 1, 1), (64, 56, 64, 3, 1),
    (256, 56, 64, 1, 1), (256, 56, 512, 1, 2), (256, 56, 128, 1, 2), (128, 28, 128, 3, 1),
    (128, 28, 512, 1, 1), (512, 28, 128, 1, 1), (512, 28, 1024, 1, 2), (512, 28, 256, 1, 2),
    (256, 14, 256, 3, 1), (256, 14, 1024, 1, 1), (1024, 14, 256, 1, 1), (1024, 14, 2048, 1, 2),
    (1024, 14, 512, 1, 2), (512, 7, 512, 3, 1), (512, 7, 2048, 1, 1), (2048, 7, 512, 1, 1),
)  # fmt: skip

# grenade's layer, with PyTorch's function and, where it is a single call, NumPy's.
_ELEMENTWISE: dict[str, tuple[str, Any]] = {
    "Gelu": ("gelu", None),
    "Tanh": ("tanh", np.tanh),
    "Relu": ("relu", partial(np.maximum, 0)),
    "Elu": ("elu", None),
    "Silu": ("silu", None),
    "Logit": ("sigmoid", None),
    "Softplus": ("softplus", None),
}


def _with_torch_precision(precision: _Precision, run: Callable[[], object]) -> Timed:
    """PyTorch's leave to round to bfloat16 is global, so it is given for one run at a time."""
    import torch

    backend: Any = torch.backends.mkldnn

    def run_fast() -> object:
        backend.matmul.fp32_precision = backend.conv.fp32_precision = "bf16"
        try:
            return run()
        finally:
            backend.matmul.fp32_precision = backend.conv.fp32_precision = "none"

    return Timed(run_fast if precision == "fast" else run)


def _factors(sizes: _Shape, transposed: str, dtype: str) -> tuple[Array, Array]:
    *batch, rows, inner, columns = sizes
    a, b = random_array((*batch, rows, inner), dtype), random_array((*batch, inner, columns), dtype)
    return a.mT.copy().mT if "a" in transposed else a, b.mT.copy().mT if "b" in transposed else b


def _matmul(
    contender: str, sizes: _Shape, transposed: str, precision: _Precision, dtype: str
) -> Timed:
    a, b = _factors(sizes, transposed, dtype)
    if contender == "numpy":
        return Timed(partial(np.matmul, a, b))
    if contender == "torch":
        import torch

        run = partial(torch.matmul, torch.from_numpy(a), torch.from_numpy(b))
        return _with_torch_precision(precision, run)
    from grenade import kernels

    product = partial(kernels.matmul, precision=precision)
    # It takes one pair of matrices, so a batch is a loop.
    return Timed(partial(product, a, b) if a.ndim == 2 else lambda: list(map(product, a, b)))


def _matmul_cases(sizes: _Shape, dtype: str, transposed: str = "") -> Iterator[Case]:
    name = dimensions(sizes) + (f"-transposed-{transposed}" if transposed else "")
    for precision in _precisions(dtype):
        forms = [
            Form(contender, partial(_matmul, contender, sizes, transposed, precision, dtype))
            for contender in (GRENADE, "torch", "numpy")
        ]
        flops, tolerance = 2 * prod(sizes), _TOLERANCES[precision]
        quick = flops < 3e8
        yield Case(f"matmul/{name}-{precision}", forms, quick, flops=flops, tolerance=tolerance)


def _conv_operands(workload: spec.Workload, bias: bool) -> tuple[spec.Conv, Array, list[Array]]:
    (layer,) = workload.layers
    assert isinstance(layer, spec.Conv)
    images = random_array((workload.batch, *workload.shape), workload.dtype)
    return layer, images, workload.weights()[: 1 + bias]


def _conv_with_grenade(workload: spec.Workload, bias: bool, precision: _Precision) -> Timed:
    import grenade as g

    conv, images, weights = _conv_operands(workload, bias)
    sizes = conv.channels, conv.filters, conv.kernel
    layer = g.Convolution(*sizes, stride=conv.stride, padding=conv.padding, bias=bias)
    net = g.Network(workload.shape, layer, dtype=workload.dtype, precision=precision)
    net = net.with_parameters(dict(zip(net.parameters, weights, strict=True)))
    return Timed(partial(net, images))


def _conv_with_torch(
    workload: spec.Workload, bias: bool, precision: _Precision, *, channels_last: bool
) -> Timed:
    import torch

    conv, images, weights = _conv_operands(workload, bias)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    tensors = [torch.from_numpy(array) for array in (images, *weights)]
    tensors[:2] = [tensor.contiguous(memory_format=layout) for tensor in tensors[:2]]
    run = partial(torch.conv2d, *tensors, stride=conv.stride, padding=conv.padding)
    return _with_torch_precision(precision, run)


def _conv_case(
    shape: _Shape,
    filters: int,
    kernel: int,
    stride: int,
    bias: bool,
    precision: _Precision,
    dtype: str,
) -> Case:
    conv = spec.Conv(shape[1], filters, kernel, stride, padding=kernel // 2)
    workload = spec.Workload("", shape[1:], (conv,), shape[0], dtype=dtype)
    arguments = workload, bias, precision
    forms = [
        Form(GRENADE, partial(_conv_with_grenade, *arguments)),
        Form("torch", partial(_conv_with_torch, *arguments, channels_last=False), "eager"),
        Form("torch", partial(_conv_with_torch, *arguments, channels_last=True), "channels-last"),
    ]
    window = f"k{kernel}-s{stride}{'-bias' if bias else ''}"
    name = f"conv/{dimensions(shape)}-f{filters}-{window}-{precision}"
    return Case(name, forms, flops=workload.forward_flops(), tolerance=_TOLERANCES[precision])


def _elementwise(contender: str, layer: str, shape: _Shape, dtype: str) -> Timed:
    x = 3 * random_array(shape, dtype)
    in_torch, in_numpy = _ELEMENTWISE[layer]
    if contender == "numpy":
        return Timed(partial(in_numpy, x))
    if contender == "torch":
        import torch

        return Timed(partial(getattr(torch.nn.functional, in_torch), torch.from_numpy(x)))
    import grenade as g

    return Timed(partial(g.Network(shape[1:], getattr(g, layer)(), dtype=dtype), x))


def _elementwise_case(layer: str, shape: _Shape, dtype: str) -> Case:
    contenders = [GRENADE, "torch", *(["numpy"] if _ELEMENTWISE[layer][1] else [])]
    forms = [Form(each, partial(_elementwise, each, layer, shape, dtype)) for each in contenders]
    return Case(f"elementwise/{layer}-{dimensions(shape)}", forms, quick=True)


def _reorder(contender: str, shape: _Shape, dtype: str) -> Timed:
    x = random_array(shape, dtype)
    if contender == "numpy":
        return Timed(x.mT.copy)
    if contender == "torch":
        import torch

        return Timed(torch.from_numpy(x).mT.contiguous)
    from grenade import kernels

    return Timed(partial(kernels.transpose, x))


def _reorder_case(shape: _Shape, dtype: str) -> Case:
    forms = [
        Form(each, partial(_reorder, each, shape, dtype)) for each in (GRENADE, "torch", "numpy")
    ]
    return Case(f"reorder/{dimensions(shape)}", forms, quick=True)


def _precisions(dtype: str) -> list[_Precision]:
    return ["strict", "fast"] if dtype == "float32" else ["strict"]


def precommit(dtype: str) -> Iterator[Case]:
    yield from _matmul_cases((1500, 1536, 384), dtype)
    for precision in _precisions(dtype):
        case = _conv_case((1, 64, 200, 267), 256, 1, 1, False, precision, dtype)
        yield replace(case, quick=precision == "strict")
    yield _conv_case((50, 64, 56, 56), 64, 3, 1, False, "strict", dtype)
    yield _elementwise_case("Gelu", (1536, 384), dtype)
    yield _reorder_case((384, 384), dtype)


def nightly(dtype: str) -> Iterator[Case]:
    for rows in (112, 64):
        for transposed in ("", "a", "b"):
            yield from _matmul_cases((rows, 2048, 1000), dtype, transposed)
    for batch in (12, 1536):
        yield from _matmul_cases((batch, 128, 64, 128), dtype)
        yield from _matmul_cases((batch, 128, 128, 64), dtype)
    for index, (channels, side, *settings) in enumerate(_RESNET_50):
        filters, kernel, stride = settings
        for precision in _precisions(dtype):
            # Each shape runs with and without a bias, and each precision with and without.
            bias = (index % 2 == 0) == (precision == "strict")
            shape = 50, channels, side, side
            yield _conv_case(shape, filters, kernel, stride, bias, precision, dtype)
    for layer in _ELEMENTWISE:
        yield _elementwise_case(layer, (384, 384), dtype)
    # An 8×256×15×15 batch: to channels last and back, and to batch innermost and back.
    for sizes in ((8, 256, 225), (8, 225, 256), (8, 57600), (57600, 8)):
        yield _reorder_case(sizes, dtype)
