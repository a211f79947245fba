"""Runs a lowered program in PyTorch, a step at a time."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from grenade._base.sizes import Size, evaluate
from grenade._base.window import Window
from grenade._lowering.lower import ExportedOp


def _cbrt(x: Tensor) -> Tensor:
    """A step of Newton's makes up for the rounding of a third."""
    rough = x.sign() * x.abs() ** (1 / 3)
    refined = rough - (rough - x / rough.square()) / 3
    return torch.where(refined.isnan(), rough, refined)


def _divided(function: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """An integer divided by zero gives zero, where PyTorch raises."""
    if b.is_floating_point():
        return function(a, b)
    return torch.where(b == 0, 0, function(a, torch.where(b == 0, 1, b)))


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch's gives NaN where the quotient would overflow."""
    return torch.remainder(a.double(), b).float() if a.dtype == torch.float32 else a % b


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "expit": torch.sigmoid,
    "ramp": lambda x: torch.maximum(x, x.new_zeros(())),
    "sine": torch.sin,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "power": torch.pow,
    "cbrt": _cbrt,
    "floor_divide": partial(_divided, torch.floor_divide),
    "remainder": partial(_divided, _remainder),
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),
    "rint": torch.round,
    "gammaln": torch.lgamma,
    **{
        name: getattr(torch.special, name)
        for name in ("ndtri", "log_ndtr", "entr", "i0e", "i1e", "i1")
    },
    "ndtr": lambda x: torch.erfc(x * -math.sqrt(0.5)) / 2,  # PyTorch's own loses the lower tail
    "normal_hazard": lambda x: math.sqrt(2 / math.pi) / torch.special.erfcx(x * math.sqrt(0.5)),
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "equal": torch.eq,
    "where": lambda chosen, a, b: torch.where(chosen.bool(), a, b),
    "times": lambda a, b: torch.where(a == 0, 0, a * b),
    "share": lambda a, b: torch.where(a == b, 0.5, (a > b).to(a.dtype)),
}


LACKING = "gamma", "j0", "j1"  # its Bessel functions have only a float32's digits


def _map(*operands: Tensor, function: str, settings: list[Any]) -> Any:
    match function:
        case "leaky_relu" | "elu":
            return getattr(functional, function)(*operands, settings[0])
        case "softplus":
            return functional.softplus(operands[0], *settings)
        case "polygamma":
            return torch.polygamma(settings[0], operands[0])
    return (_FUNCTIONS.get(function) or getattr(torch, function))(*operands)


def _reduce(x: Tensor, *, function: str, axis: int, reverse: bool) -> Any:
    x = x.byte() if x.dtype == torch.bool else x  # which has no argmax
    if function == "cumulate":
        return x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return getattr(x, ("a" if function in ("max", "min") else "") + function)(axis, keepdim=True)


def _slice(x: Tensor, shape: list[int], axis: int, start: int, stride: int) -> Tensor:
    if stride == 1 and shape[axis]:
        return x.narrow(axis, start, shape[axis])
    return x.index_select(axis, start + stride * torch.arange(shape[axis], device=x.device))


def _matmul(a: Tensor, b: Tensor, *, transposes: tuple[bool, bool]) -> Tensor:
    return (a.mT if transposes[0] else a) @ (b.mT if transposes[1] else b)


def _indices(x: Tensor, *, rows: int) -> Tensor:
    """Looking up row 1 of a single row raises, with no branch on the data to stop an export."""
    indices = x.long()
    is_wrong = (indices < 0) | (indices >= rows) | (indices != x)
    return indices + functional.embedding(is_wrong.long(), indices.new_zeros(1, 1))[..., 0]


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Floats beyond the integers' range give its ends, and NaN gives zero."""
    if dtype.is_floating_point or not x.is_floating_point():
        return x.to(dtype)
    limits = torch.iinfo(dtype)
    within = x.nan_to_num(0).clamp(min=limits.min).to(dtype)
    return torch.where(x >= limits.max, limits.max, within)


def _slide_lengths(lengths: Tensor, *, offset: int, stride: int, is_window: bool) -> Tensor:
    slid = (lengths + offset).clamp(min=0) // stride
    return torch.where(lengths > 0, slid, 0) if is_window else slid


def padded(x: Tensor, windows: tuple[Window, ...], value: float) -> Tensor:
    widths = [width for each in reversed(windows) for width in (each.before, each.after)]
    return functional.pad(x, widths, value=value) if any(widths) else x


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, windows: tuple[Window, ...], groups: int
) -> Tensor:
    _, strides, dilations, before, after = zip(*windows, strict=True)
    x, padding = (x, before) if before == after else (padded(x, windows, 0), 0)
    convolve = functional.conv1d if len(windows) == 1 else functional.conv2d
    return convolve(x, weight, bias, strides, padding, dilations, groups)


def _max_pool(x: Tensor, *, windows: tuple[Window, ...]) -> Tensor:
    taps, strides, dilations, *_ = zip(*windows, strict=True)
    return functional.max_pool2d(padded(x, windows, -math.inf), taps, strides, 0, dilations)


_RULES: dict[str, Callable[..., Any]] = {
    "map": _map,
    "reduce": _reduce,
    "matmul": _matmul,
    "detach": torch.detach,
    "indices": _indices,
    "require_indices": _indices,
    "slide_lengths": _slide_lengths,
    "transpose": lambda x, order: x.permute(order),
    "concatenate": lambda *parts, axis: torch.cat(parts, axis),
    "argsort": lambda x: x.argsort(dim=-1, stable=True),
    "softmax": lambda x: x.softmax(-1),
    "linear": lambda x, w, b, transposed: functional.linear(x, w if transposed else w.T, b),
    "gather": lambda table, indices: functional.embedding(indices, table),
    "dropout": lambda x, rate: functional.dropout(x, rate),
    "convolve": _convolve,
    "max_pool": _max_pool,
    "layer_norm": lambda x, w, b, eps: functional.layer_norm(x, x.shape[-1:], w, b, eps),
}


class Evaluator:
    """A subclass says what the inputs, outputs, weights and constants are."""

    def __init__(self, dtype: torch.dtype, device: torch.device, sizes: Mapping[str, int]) -> None:
        self.dtype, self.device, self.sizes = dtype, device, sizes

    def run(self, steps: list[ExportedOp], values: dict[Any, Any]) -> None:
        for step in steps:
            found = self.outputs(step, [values[n] for n in step.inputs], values)
            values.update(zip(step.outputs, found, strict=True))

    def outputs(self, step: ExportedOp, inputs: list[Any], values: dict[Any, Any]) -> list[Any]:
        shape = self.shape(step.shape)
        if step.rule == "scan":
            return self._scan(inputs, shape[0], values, step.settings)
        settings = {
            k: evaluate(v, self.sizes) if isinstance(v, Size) else v
            for k, v in step.settings.items()
        }
        dtype = self.dtype if step.dtype == "float" else getattr(torch, step.dtype)
        return [self.result(step.rule, inputs, shape, settings, dtype).to(dtype)]

    def shape(self, sizes: Iterable[Any]) -> list[int]:
        return [evaluate(n, self.sizes) for n in sizes]

    def result(self, rule: str, inputs: Any, shape: Any, settings: Any, dtype: Any) -> Any:
        made = {"dtype": dtype, "device": self.device}
        match rule:
            case "number":
                is_huge = (
                    dtype.is_floating_point and abs(settings["value"]) > torch.finfo(dtype).max
                )
                return torch.full((), settings["value"] * (math.inf if is_huge else 1), **made)
            case "cast":
                return _cast(inputs[0], dtype)
            case "count":
                return torch.arange(shape[0], **made)
            case "draw":
                return (torch.randn if settings["normal"] else torch.rand)(shape, **made)
            case "reshape" | "expand":
                return getattr(inputs[0], rule)(shape)
            case "slice":
                return _slice(inputs[0], shape, **settings)
            case "scatter":
                return torch.zeros(shape, **made).index_add(0, inputs[1], inputs[0])
        return _RULES[rule](*inputs, **settings)

    def _scan(self, inputs: Any, iterations: int, values: Any, body: Any) -> list[Any]:
        count, rows = body["states"], []
        states, order = inputs[:count], -1 if body["backwards"] else 1
        for iteration in range(iterations)[::order]:
            given = (*states, *(stack[iteration] for stack in inputs[count:]))
            values.update(zip(body["variables"], given, strict=True))
            if body["limit"] is not None and iteration >= self.largest(values[body["limit"]]):
                if body["backwards"]:
                    continue
                break
            self.run(body["steps"], values)
            results = [values[number] for number in body["results"]]
            states = results[:count]
            rows.append(results[count:])
        columns = [*zip(*rows[::order], strict=True)] or [()] * len(body["stacked_shapes"])
        return [*states, *map(self._stacked, columns, body["stacked_shapes"])]

    def largest(self, limits: Tensor) -> int:
        """It waits for the device."""
        return 1 if limits.is_meta else int(limits.max())

    def _stacked(self, rows: Any, sizes: Any) -> Any:
        """With zeros for the iterations that did not run."""
        if not rows:
            return torch.zeros((), dtype=self.dtype, device=self.device).expand(self.shape(sizes))
        if not isinstance(rows[0], Tensor):  # what a fused operator keeps for its gradient
            return [*rows, *[None] * (evaluate(sizes[0], self.sizes) - len(rows))]
        stack = torch.stack(rows)
        if missing := evaluate(sizes[0], self.sizes) - len(rows):
            return torch.cat([stack, stack.new_zeros(missing, *stack.shape[1:])])
        return stack
