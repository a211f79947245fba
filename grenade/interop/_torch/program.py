"""Any network as a PyTorch module that runs its program, a step at a time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.sizes import evaluate
from grenade._lowering.decompose import always, decomposing
from grenade._lowering.lower import ExportedOp, Lowering
from grenade._lowering.torch_evaluator import LACKING, Evaluator
from grenade._program.primitives.normalization import NormalizeRows
from grenade._program.primitives.windows import Convolve, PoolMaximum
from grenade.interop._program import output_sizes, steps_to_pad_to, tags_with_lengths, traced
from grenade.layers._layer import Layer

_decompose = decomposing(
    whole={
        Convolve: lambda own, *_: own.wanted == "narrow",
        PoolMaximum: always,
        NormalizeRows: lambda own, *_: own.centres,
    }
)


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
            elif step.rule == "map" and (function := step.settings["function"]) in LACKING:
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
        _OfModule(self, padded_sizes, ports).run(steps, values := dict[Any, Any]({None: None}))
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


class _OfModule(Evaluator):
    def __init__(self, module: Program, sizes: Mapping[str, int], ports: dict[str, Any]) -> None:
        like = module.get_buffer("_like")
        super().__init__(like.dtype, like.device, sizes)
        self._module, self._ports = module, ports

    def result(self, rule: str, inputs: Any, shape: Any, settings: Any, dtype: Any) -> Any:
        match rule:
            case "input":
                return self._ports[settings["port"]]
            case "output":
                return self._ports.setdefault(settings["port"], inputs[0])
            case "weight":
                return self._module._held(settings["key"])
            case "constant":
                return self._module._buffers[settings["array"]]
        return super().result(rule, inputs, shape, settings, dtype)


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
