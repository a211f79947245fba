"""Any network as a PyTorch module that runs its program, a step at a time."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.sizes import Size, evaluate
from grenade._base.window import Window
from grenade._program.primitives.normalization import NormalizeRows
from grenade._program.primitives.windows import Convolve, PoolMaximum
from grenade.interop._decompose import always, decomposing
from grenade.interop._lower import ExportedOp, Lowering
from grenade.interop._program import output_sizes, steps_to_pad_to, tags_with_lengths, traced
from grenade.layers._layer import Layer

_decompose = decomposing(
    whole={
        Convolve: lambda own, *_: own.wanted == "narrow",
        PoolMaximum: always,
        NormalizeRows: lambda own, *_: own.centres,
    }
)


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
    "where": lambda chosen, a, b: torch.where(chosen != 0, a, b),
    "times": lambda a, b: torch.where(a == 0, 0, a * b),
    "share": lambda a, b: (a > b) + 0.5 * (a == b),
}


_LACKING = "gamma", "j0", "j1"  # its Bessel functions have only a float32's digits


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


def _padded(x: Tensor, windows: tuple[Window, ...], value: float) -> Tensor:
    widths = [width for each in reversed(windows) for width in (each.before, each.after)]
    return functional.pad(x, widths, value=value) if any(widths) else x


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, windows: tuple[Window, ...], groups: int
) -> Tensor:
    _, strides, dilations, before, after = zip(*windows, strict=True)
    x, padding = (x, before) if before == after else (_padded(x, windows, 0), 0)
    convolve = functional.conv1d if len(windows) == 1 else functional.conv2d
    return convolve(x, weight, bias, strides, padding, dilations, groups)


def _max_pool(x: Tensor, *, windows: tuple[Window, ...]) -> Tensor:
    taps, strides, dilations, *_ = zip(*windows, strict=True)
    return functional.max_pool2d(_padded(x, windows, -math.inf), taps, strides, 0, dilations)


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


class Program(nn.Module):
    """A network whose `forward` takes a batch, or a dict of them or keywords, and any `lengths`.

    Its parameters and buffers have the network's keys.
    """

    def __init__(self, net: Layer) -> None:
        super().__init__()
        spec, arrays = net._ready.spec, {**net.parameters, **net.buffers}
        self._tags, self._constants = [*spec.inputs], 0
        self._places, other_state = _source_state(net)
        self.register_buffer("_like", torch.zeros(0, dtype=getattr(torch, net.dtype.name)), False)
        for key, array in arrays.items():
            tensor = torch.tensor(array)
            if key in spec.parameters.entries:
                tensor = nn.Parameter(tensor, key not in spec.frozen)
            for number, place in enumerate(self._places.setdefault(key, [key])):
                self._hold(place, tensor, is_saved=place != f"_unsaved.{key}" or bool(number))
        for place, array in other_state.items():
            self._hold(place, torch.tensor(array))
        self._padded = tags_with_lengths(spec)
        self._fewest_steps = steps_to_pad_to(spec)
        self._output_sizes = {tag: output_sizes(spec, tag) for tag in spec.outputs}
        self._programs = {
            (training, bool(padded)): self._lowered(net, training, padded)
            for training in (False, True)
            for padded in {(), self._padded}
        }

    def _hold(self, place: str, tensor: Tensor, *, is_saved: bool = True) -> None:
        """Through the tables, as a name may be one of `nn.Module`'s own."""
        owner: Any = self
        *path, name = place.split(".")
        for part in path:
            owner = owner._modules.setdefault(part, nn.Module())
        (owner._parameters if isinstance(tensor, nn.Parameter) else owner._buffers)[name] = tensor
        owner._non_persistent_buffers_set.update([] if is_saved else [name])

    def _held(self, key: str) -> Any:
        owner: Any = self
        *path, name = self._places[key][0].split(".")
        for part in path:
            owner = owner._modules[part]
        return (owner._parameters if name in owner._parameters else owner._buffers)[name]

    def _lowered(self, net: Layer, training: bool, padded: tuple[str, ...]) -> Any:
        spec = net._ready.spec
        trace, run = traced(spec, "PyTorch", _decompose, training=training, padded=padded)
        lowering = Lowering(spec, "PyTorch")
        numbers = lowering.lower(trace.equations, [array for _, array in run.statistics])
        tracked = [(*each[1:3], each.momentum) for each, _ in run.statistics]
        return self._without_arrays(lowering.steps), [*zip(tracked, numbers, strict=True)]

    def _without_arrays(self, steps: list[ExportedOp]) -> list[ExportedOp]:
        """Constants become buffers, which follow the module to its device."""
        for step in steps:
            if step.rule == "scan":
                self._without_arrays(step.settings["steps"])
            elif step.rule == "map" and (function := step.settings["function"]) in _LACKING:
                raise ValueError(f"{step.place} cannot be written as PyTorch: it uses {function}")
            elif step.rule == "constant":
                name, self._constants = f"_constant{self._constants}", self._constants + 1
                self.register_buffer(name, torch.tensor(step.settings["array"]), False)
                step.settings["array"] = name
        return steps

    def forward(self, x: Any = None, lengths: Any = None, **named: Any) -> Any:
        if x is not None and not isinstance(x, Mapping) and "" not in self._tags:
            x = {"x" if named else self._tags[0][1:-1]: x}
        inputs: Any = tagged({**(x or {}), **named}) if "" not in self._tags else {"": x}
        if inputs.keys() != set(self._tags):
            raise TypeError(f"it takes the inputs {[tag[1:-1] for tag in self._tags]}")
        if lengths is not None and not self._padded:
            raise ShapeError("this network takes no lengths")
        sizes = {"batch": len(inputs[self._tags[0]])}
        sizes |= {"time" + tag: each.shape[1] for tag, each in inputs.items()}
        ports: dict[str, Any] = {"x" + tag: each for tag, each in inputs.items()}
        short = {tag: n for tag, n in self._fewest_steps.items() if sizes["time" + tag] < n}
        for tag, fewest in short.items():
            widths = (0, 0) * (inputs[tag].ndim - 2) + (0, fewest - sizes["time" + tag])
            ports["x" + tag] = functional.pad(inputs[tag], widths)
        has_lengths = lengths is not None or bool(short)
        for tag in self._padded if has_lengths else ():
            given = {} if lengths is None else tagged(lengths)
            own = given.get(tag, [sizes["time" + tag]] * sizes["batch"])
            ports["lengths" + tag] = torch.as_tensor(own, device=inputs[tag].device)
        steps, statistics = self._programs[self.training, has_lengths]
        padded_sizes = sizes | {"time" + tag: fewest for tag, fewest in short.items()}
        self._run(steps, values := dict[Any, Any]({None: None}), padded_sizes, ports)
        for (mean, variance, momentum), number in statistics:
            self._track(mean, variance, momentum, values[number])
        outputs = {tag: ports["y" + tag] for tag in self._output_sizes}
        for tag, shape in self._output_sizes.items() if short else ():
            outputs[tag] = outputs[tag][..., *(slice(evaluate(size, sizes)) for size in shape)]
        return untagged(outputs)

    @torch.no_grad()
    def _track(self, mean: str, variance: str, momentum: float, statistics: Any) -> None:
        count, means, squares = statistics.T.to(self._held(mean))
        self._held(mean).lerp_(means, momentum * (count > 0).to(means))
        self._held(variance).lerp_(
            squares / (count - 1).clamp(min=1), momentum * (count > 1).to(means)
        )

    def _run(self, steps: list[ExportedOp], values: dict[Any, Any], sizes: Any, ports: Any) -> None:
        like: Any = self._like
        for step in steps:
            inputs, shape = (
                [values[n] for n in step.inputs],
                [evaluate(n, sizes) for n in step.shape],
            )
            if step.rule == "scan":
                found = self._scan(inputs, shape[0], values, sizes, **step.settings)
                values.update(zip(step.outputs, found, strict=True))
                continue
            settings = {
                k: evaluate(v, sizes) if isinstance(v, Size) else v
                for k, v in step.settings.items()
            }
            dtype = like.dtype if step.dtype == "float" else getattr(torch, step.dtype)
            y = self._result(step.rule, inputs, shape, settings, ports, dtype)
            values[step.outputs[0]] = y.to(dtype)

    def _result(
        self, rule: str, inputs: Any, shape: Any, settings: Any, ports: Any, dtype: Any
    ) -> Any:
        made = {"dtype": dtype, "device": self._like.device}
        match rule:
            case "input":
                return ports[settings["port"]]
            case "output":
                return ports.setdefault(settings["port"], inputs[0])
            case "weight":
                return self._held(settings["key"])
            case "constant":
                return self._buffers[settings["array"]]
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

    def _scan(
        self, inputs: Any, iterations: int, values: Any, sizes: Any, /, **body: Any
    ) -> list[Any]:
        count, rows = body["states"], []
        states, order = inputs[:count], -1 if body["backwards"] else 1
        for iteration in range(iterations)[::order]:
            given = (*states, *(stack[iteration] for stack in inputs[count:]))
            values.update(zip(body["variables"], given, strict=True))
            self._run(body["steps"], values, sizes, {})
            results = [values[number] for number in body["results"]]
            states = results[:count]
            rows.append(results[count:])
        if not iterations:
            shapes = ([evaluate(n, sizes) for n in shape] for shape in body["stacked_shapes"])
            return [*states, *map(self.get_buffer("_like").new_zeros, shapes)]
        return [*states, *map(torch.stack, zip(*rows[::order], strict=True))]


def _source_state(net: Layer) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """If all its arrays came from one PyTorch module: where that keeps each, which may be several
    places, and the rest of its state."""
    keys, others = {}, dict[str, Any]()
    for node in net._ready.spec.nodes:
        for key, places in vars(node.layer).get("_state_keys", {}).items():
            keys[node.key(key)] = [*places] or [f"_unsaved.{node.key(key)}"]
        others |= vars(node.layer).get("_other_state", {})
    places = [place for each in keys.values() for place in each]
    is_whole = keys.keys() == {*net.parameters, *net.buffers} and len({*places}) == len(places)
    return (keys, others) if is_whole else ({}, {})
