"""Rewrites of a whole program that leave it less to do."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from grenade._program.primitives.custom import CustomGradient
from grenade._program.primitives.elementwise import AS_ACTIVATIONS, Elementwise
from grenade._program.primitives.movement import Transpose
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.sources import Fresh, Literal, StopGradient
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, present
from grenade._program.types import sizes


def simplify(equations: list[Equation]) -> list[Equation]:
    equations = cse(dce(equations), _changes_nothing)[0]
    return dce(_with_biases_joined(dce(_with_transposes_undone(equations))))


def _changes_nothing(equation: Equation) -> bool:
    """Gradients have been taken and padding dealt with, so only sizes matter now."""
    if isinstance(equation.primitive, View):
        x, y = present(equation.inputs + equation.outputs)
        return (sizes(x.type.batch), x.shape) == (sizes(y.type.batch), y.shape)
    return isinstance(equation.primitive, Fresh | StopGradient | CustomGradient)


def cse(
    equations: Sequence[Equation], is_same: Callable[[Equation], bool]
) -> tuple[list[Equation], dict[Any, Any]]:
    """Less those of which each output `is_same` as an input, and those that then repeat another.

    With them comes the array that stands for each which has gone.
    """
    if not any(map(is_same, equations)):
        return list(equations), {}
    twins: dict[Any, Any] = {}
    known: dict[Hashable, Equation] = {}
    kept = []
    for equation in equations:
        primitive, given, outputs, *_ = equation
        inputs = tuple([twins.get(x, x) for x in given])
        if is_same(equation):
            twins.update(zip(outputs, inputs, strict=False))
            continue
        first = equation
        if inputs and not primitive.is_essential:
            key = (
                primitive.identity,
                equation.phase,
                *map(id, inputs),
                *(y is None for y in outputs),
            )
            first = known.setdefault(key, equation)
        if first is equation:
            kept.append(equation._replace(inputs=inputs))
        else:
            twins.update(zip(present(outputs), present(first.outputs), strict=True))
    return kept, twins


def dce(equations: Sequence[Equation], results: Iterable[Array] = ()) -> list[Equation]:
    """Dead code elimination: keeps what leads to an essential equation, or to the `results`."""
    needed: set[Array | None] = set(results)
    kept = []
    for equation in reversed(equations):
        if equation.primitive.is_essential or not needed.isdisjoint(equation.outputs):
            kept.append(equation.primitive.narrowed(equation, needed))
            needed.update(present(kept[-1].inputs))
    return kept[::-1]


def _with_transposes_undone(equations: list[Equation]) -> list[Equation]:
    """Transposing there and back does nothing, even with one function of each element between.

    That is what lies between two convolutions over steps.
    """
    producers = {equation.outputs[0]: equation for equation in equations if equation.outputs}
    turned: dict[tuple[Array | None, tuple[int, ...]], Array] = {}

    def undone(equation: Equation) -> Equation:
        if not isinstance(equation.primitive, Transpose):
            return equation
        (x, y), order = present(equation.inputs + equation.outputs), equation.primitive.order
        source, inverse = producers.get(x), equation.primitive.inverse_order
        if (x, order) in turned:
            equation = equation._replace(primitive=View(y.type), inputs=(turned[x, order],))
        elif source and isinstance(source.primitive, Elementwise):
            operands = [turned.get((operand, order)) for operand in source.inputs]
            if all(operand is not None for operand in operands):
                equation = equation._replace(primitive=source.primitive, inputs=tuple(operands))
        turned[x, order], turned[y, inverse] = y, x
        return equation

    return [*map(undone, equations)]


def _with_biases_joined(equations: list[Equation]) -> list[Equation]:
    """A product adds the vector that is added to it, if nothing else reads its result."""
    readers = Counter(x for equation in equations for x in equation.inputs)
    products = {
        equation.outputs[0]: equation
        for equation in equations
        if isinstance(equation.primitive, MatMul) and equation.inputs[2] is None
    }

    def joined(equation: Equation) -> Equation:
        if equation.primitive.identity == (Elementwise, "add", ()):
            for y, bias in (operands := present(equation.inputs)), operands[::-1]:
                if y in products and readers[y] == 1 and bias.type.all_axes == y.shape[-1:]:
                    product = products[y]
                    return product._replace(
                        inputs=(*product.inputs[:2], bias), outputs=equation.outputs
                    )
        return equation

    return [*map(joined, equations)]


def with_slopes_joined(equations: list[Equation]) -> list[Equation]:
    """A product times 1 - y², the slope of NumPy's tanh, becomes the activation's backward pass.

    The product can take that on. It is for plans alone, as it has no gradient and is not exported.
    """
    producers = {equation.outputs[0]: equation for equation in equations if equation.outputs}

    def operands(x: Array | None, function: str) -> tuple[Any, ...]:
        source = producers.get(x)
        is_it = source and source.primitive.identity == (Elementwise, function, ())
        return source.inputs if source and is_it else (None, None)

    def joined(equation: Equation) -> Equation:
        if equation.primitive.identity != (Elementwise, "times", ()):
            return equation
        dy, slope = present(equation.inputs)
        one, square = operands(slope, "subtract")
        y = operands(square, "square")[0]
        if y is None or dy not in producers or not isinstance(producers[dy].primitive, MatMul):
            return equation
        number = producers[one].primitive
        if not (isinstance(number, Literal) and number.value == 1 and y.type == dy.type):
            return equation
        backward = Elementwise("activate_backward", AS_ACTIVATIONS["tanh"])
        return equation._replace(primitive=backward, inputs=(y, dy))

    rewritten = [*map(joined, equations)]
    return equations if all(map(operator.is_, rewritten, equations)) else dce(rewritten)
