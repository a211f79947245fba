"""Any traced program, with its gradients, lowered to run on one of PyTorch's devices."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from grenade._base.sizes import evaluate
from grenade._base.types import BOOL, INT64
from grenade._losses.primitives import Entropy, Penalty, ScaleGradient
from grenade._lowering import torch_rules
from grenade._lowering.decompose import always, decomposing
from grenade._lowering.lower import ExportedOp, Lowering
from grenade._lowering.torch_evaluator import LACKING, Evaluator
from grenade._lowering.torch_rules import RULES, SAVING, SLOPES, WAITING, RuleCall
from grenade._model.spec import ModelSpec
from grenade._program import Array, Equation, Trace, Type, gradients
from grenade._program.loops.body import has_padding
from grenade._program.loops.scan import Scan
from grenade._program.primitives import activations, tables, windows
from grenade._program.primitives.elementwise import Elementwise, times
from grenade._program.primitives.linalg.orthogonal import PseudoInverse
from grenade._program.primitives.sources import Load, Store, literal, load
from grenade._program.simplify import simplify
from grenade._program.types import sizes

_decompose = decomposing(whole=dict.fromkeys(RULES, always))
_VARYING = "input", "output", "scan", "rule"


class _StepLowering(Lowering):
    """Booleans stay booleans, and weights are read from flat ports as a plan reads them."""

    def __init__(self, spec: ModelSpec, device: str) -> None:
        super().__init__(spec, device)
        self._functions: set[Array] = set()
        """The arrays in whose place PyTorch keeps a function."""

    def _refusal(self, what: str) -> ValueError:
        return ValueError(
            f"{self._place or 'the loss'} cannot run on device={self._format!r}: it uses {what}"
        )

    def _dtype(self, x: Any) -> str:
        return "bool" if x.dtype == BOOL else str(x.dtype)

    def lower(self, equations: Sequence[Equation], results: Any = ()) -> list[int]:
        return super().lower([*map(_without_dense_bags, equations)], results)

    def _equation(self, equation: Equation, inputs: list[Any]) -> None:
        own, given, outputs = equation[:3]
        if isinstance(own, Scan):
            self._scan(own, equation, inputs)
        elif isinstance(own, Load):
            self._numbers[outputs[0]] = self._add("input", [], outputs[0], **own.place._asdict())
        elif isinstance(own, Store):
            self._add("output", inputs, given[0], **own.place._asdict())
        elif isinstance(own, ScaleGradient | PseudoInverse):
            self._numbers[outputs[0]] = inputs[isinstance(own, PseudoInverse)]
        elif isinstance(own, Penalty | Entropy) and not torch_rules.is_fused_loss(own, *given):
            if isinstance(own, Entropy) or own.function.startswith("binary"):
                self._by_rule(torch_rules.check_loss, equation._replace(outputs=()), inputs)
            self._decomposed(partial(_loss_and_gradient, own), equation)
        elif type(own) in RULES:
            self._by_rule(RULES[type(own)], equation, inputs)
        elif isinstance(own, Elementwise) and own.function == "activate_backward":
            if own.settings[0] in SLOPES:
                self._by_rule(lambda _, own, *xs: SLOPES[own.settings[0]](*xs), equation, inputs)
            else:
                self._decomposed(partial(_slope, own), equation)
        elif isinstance(own, Elementwise) and own.function in LACKING:
            raise self._refusal(own.function)
        elif isinstance(own, windows._UnpoolAverage):
            self._decomposed(partial(_unpooled, own), equation)
        elif not self._decomposed(lambda *xs: _decompose(own, xs), equation):
            super()._equation(equation, inputs)

    def _by_rule(self, rule: Any, equation: Equation, inputs: list[Any]) -> None:
        own, given, outputs = equation[:3]
        if type(own) in SAVING and (saved := outputs[SAVING[type(own)]]) is not None:
            self._functions.add(saved)
        numbers = tuple(self._new() for _ in outputs)
        self._numbers.update((y, n) for y, n in zip(outputs, numbers, strict=True) if y is not None)
        settings = {
            "rule": rule,
            "primitive": own,
            "shapes": [None if y is None else sizes(y.type.all_axes) for y in outputs],
            "batch_axes": len(given[0].type.batch) if given and given[0] is not None else 0,
        }
        dtype = self._dtype(outputs[0]) if outputs and outputs[0] is not None else ""
        self.steps.append(ExportedOp("rule", (*inputs,), numbers, (), dtype, settings, self._place))

    def _decomposed(self, function: Any, equation: Equation) -> bool:
        """Lowers what a function makes of the inputs, unless that is None."""
        with Trace(self._spec.dtype) as trace:
            trace.place, trace.substitute = equation.place, _decompose
            inputs = [
                None if x is None else load(f"input {n}", _without_lengths(x.type))
                for n, x in enumerate(equation.inputs)
            ]
            start = len(trace.equations)
            if (found := function(*inputs)) is None:
                return False
        self._numbers.update(zip(inputs, (self._numbers[x] for x in equation.inputs), strict=True))
        wanted = {y: x for y, x in zip(equation.outputs, found, strict=True) if y is not None}
        numbers = self.lower(trace.equations[start:], wanted.values())
        self._numbers.update(zip(wanted, numbers, strict=True))
        return True

    def _to_stack(self, x: Array, number: int, is_real: Array | None) -> int:
        """Zeros in the padding, where a gradient must find finite numbers."""
        if x in self._functions or x.dtype == INT64 or not has_padding(x.type, is_real):
            return number
        assert is_real is not None
        zero = self._add("number", [], x, (), value=0)
        operands = self._aligned(is_real, x.type), number, zero
        return self._add("map", operands, x, function="where", settings=[])


def _without_dense_bags(equation: Equation) -> Equation:
    if isinstance(equation.primitive, tables._SumBags):
        return equation._replace(inputs=(None, *equation.inputs[1:]))
    return equation


def _without_lengths(type: Type) -> Type:
    return Type(type.shape, type.dtype, sizes(type.batch))


def _loss_and_gradient(own: Any, y: Array, *others: Any) -> Any:
    mean, total, _ = own.decomposition(y, *others)
    return mean, total, *gradients([(mean, literal(1, mean.dtype))], [y])


def _slope(own: Any, saved: Array, dy: Array) -> Any:
    name, *settings = own.settings
    return [times(dy, activations._DERIVATIVES[name](saved, *settings))]


def _unpooled(own: Any, dy: Array) -> Any:
    x = load("unread", dy.type.with_axes(*own.shape))
    return gradients([(windows.PoolAverage(own.windows, own.counts_padding)(x), dy)], [x])


def _flattened(steps: list[ExportedOp]) -> Iterator[ExportedOp]:
    for step in steps:
        yield step
        if step.rule == "scan":
            yield from _flattened(step.settings["steps"])


class DeviceProgram:
    """What cannot run on the device raises `ValueError` here."""

    def __init__(self, spec: ModelSpec, trace: Trace, device: str) -> None:
        lowering = _StepLowering(spec, device)
        lowering.lower(simplify(trace.equations))
        self.steps, self.dtype = lowering.steps, getattr(torch, spec.dtype.name)
        every = [*_flattened(self.steps)]
        self.ports = {step.settings["port"] for step in every if step.rule == "input"}
        self.waits = any(
            step.settings.get("limit") or isinstance(step.settings.get("primitive"), WAITING)
            for step in every
        )
        """Whether running it may wait for the device."""
        self.fixed: set[int | None] = {None}
        """The values that depend on the sizes alone."""
        for step in every:
            if step.rule not in _VARYING and self.fixed.issuperset(step.inputs):
                self.fixed.update(step.outputs)
        last: dict[int | None, int] = {}
        for index, outer in enumerate(self.steps):
            for step in _flattened([outer]):
                others = *step.settings.get("results", ()), step.settings.get("limit")
                last |= dict.fromkeys((*step.inputs, *step.outputs, *others), index)
        self.spent: list[list[int]] = [[] for _ in self.steps]
        """The values that nothing reads after each step."""
        for number, index in last.items():
            self.spent[index] += [] if number is None else [number]


class SizedProgram(Evaluator):
    """A program at some sizes. It keeps the values that follow from those."""

    def __init__(
        self, program: DeviceProgram, device: torch.device, sizes: Mapping[str, int]
    ) -> None:
        super().__init__(program.dtype, device, sizes)
        self._program, self._known = program, dict[int, Any]()

    def __call__(self, ports: Mapping[str, Tensor], faults: list[Tensor]) -> dict[Any, Tensor]:
        """What it stores, by port and offset. Each of its checks adds to `faults`."""
        self._ports, self._faults = ports, faults
        stored = self._stored = dict[Any, Tensor]()
        values: dict[Any, Any] = {None: None}
        for step, spent in zip(self._program.steps, self._program.spent, strict=True):
            self.run([step], values)
            for number in spent:
                values.pop(number, None)
        self._ports, self._faults, self._stored = {}, [], {}
        return stored

    def outputs(self, step: ExportedOp, inputs: list[Any], values: dict[Any, Any]) -> list[Any]:
        if step.rule == "rule":
            return self._by_rule(step, inputs)
        if not step.outputs or (number := step.outputs[0]) not in self._program.fixed:
            return super().outputs(step, inputs, values)
        if number not in self._known:
            self._known[number] = super().outputs(step, inputs, values)
        return self._known[number]  # type: ignore[no-any-return]

    def _by_rule(self, step: ExportedOp, inputs: list[Any]) -> list[Any]:
        rule, primitive, shapes, batch_axes = step.settings.values()
        shapes = [None if each is None else self.shape(each) for each in shapes]
        call = RuleCall(
            shapes, batch_axes, self.dtype, self._faults, lambda n: evaluate(n, self.sizes)
        )
        found = rule(call, primitive, *inputs)
        found = [
            y.reshape(shape) if isinstance(y, Tensor) and shape is not None else y
            for y, shape in zip(
                [found] if isinstance(found, Tensor) else found, shapes, strict=True
            )
        ]
        if step.dtype and found[0] is not None:
            found[0] = found[0].to(getattr(torch, step.dtype))
        return found

    def result(self, rule: str, inputs: Any, shape: Any, settings: Any, dtype: Any) -> Any:
        match rule:
            case "input":
                flat = self._ports[settings["port"]].reshape(-1)
                return flat.narrow(0, settings["offset"], torch.Size(shape).numel()).view(shape)
            case "output":
                self._stored[settings["port"], settings["offset"]] = inputs[0]
                return inputs[0]
            case "constant":
                return torch.tensor(settings["array"], device=self.device)
        return super().result(rule, inputs, shape, settings, dtype)
