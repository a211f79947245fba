"""How much arithmetic an instruction does."""

import math
import operator
from collections.abc import Callable, Mapping

from grenade._base.sizes import Extent
from grenade._plan.instructions import Instruction

_RULES: dict[str, Callable[[int, int], int]] = {"+": operator.add, "/": operator.floordiv, "<": min}


def evaluate(size: Extent, known: Mapping[str, int]) -> int:
    """A size, given the batch, steps and entries of a run."""
    if isinstance(size, int):
        return size
    return size.coefficient * math.prod(
        known[symbol]
        if isinstance(symbol, str)
        else _RULES[symbol.rule](evaluate(symbol.left, known), evaluate(symbol.right, known))
        for symbol in size.symbols
    )


def flops(step: Instruction, known: Mapping[str, int]) -> int:
    """Two for each multiply-add of a product, convolution or recurrence, and otherwise 0."""
    given = step.arguments
    match step.operation:
        case "matmul":
            factors = given["rows"], given["columns"], given["depth"]
        case "convolve" | "convolve_transposed" | "correlate":
            positions = given["window"][1] * given["window"][7]
            factors = given["batch"], positions, given["weights"].count
        case "recur" | "recur_backward":
            factors = *given["sequences"][:2], given["weights"].count
        case "sum_bags" | "sum_by_row" if given["values"]:
            factors = 1, given["values"].count, given["size"]
        case _:
            return 0
    return 2 * math.prod(evaluate(factor, known) for factor in factors)
