"""Rewrites of a whole program that leave it less to do."""

from collections import Counter
from collections.abc import Iterable, Sequence

from grenade._program.primitives.elementwise import Elementwise
from grenade._program.primitives.products import Product
from grenade._program.trace import Array, Equation, present


def simplify(equations: list[Equation]) -> list[Equation]:
    return live(_with_biases_joined(live(equations)))


def live(equations: Sequence[Equation], results: Iterable[Array] = ()) -> list[Equation]:
    """Those that lead to an essential one, or to one of the `results`."""
    needed: set[Array | None] = set(results)
    kept = []
    for equation in reversed(equations):
        if equation.primitive.is_essential or not needed.isdisjoint(equation.outputs):
            kept.append(equation.primitive.narrowed(equation, needed))
            needed.update(present(kept[-1].inputs))
    return kept[::-1]


def _with_biases_joined(equations: list[Equation]) -> list[Equation]:
    """A product adds the vector that is added to it, if nothing else reads its result."""
    readers = Counter(x for equation in equations for x in equation.inputs)
    products = {
        equation.outputs[0]: equation
        for equation in equations
        if isinstance(equation.primitive, Product) and equation.inputs[2] is None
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
