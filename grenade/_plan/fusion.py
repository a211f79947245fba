"""Passes that join instructions. None of them changes a bit of the result."""

from collections import Counter
from dataclasses import replace
from typing import Any

from grenade._plan.instructions import Instruction, Value
from grenade._plan.operations import NO_ACTIVATION, complete
from grenade._plan.sizes import BATCH

_RESULT_OF = {"matmul": "c", "convolve": "y", "convolve_transposed": "x"}

# A smaller gradient stays in the cache anyway, and its update merges with its neighbours'.
_LEAST_FUSED_WEIGHTS = 4096


def fuse_activations(instructions: list[Instruction]) -> list[Instruction]:
    """A product applies the activation that follows it, if nothing else reads its result."""
    readers = Counter(value.buffer for step in instructions for value in step.reads)
    fused: list[Instruction] = []
    for step in instructions:
        last = fused[-1] if fused else step
        result = _RESULT_OF.get(str(last.operation))
        if (
            step.operation == "activate"
            and result
            and last.arguments["activation"] == NO_ACTIVATION
            and last.arguments[result].buffer is step.arguments["x"].buffer
            and readers[step.arguments["x"].buffer] == 1
        ):
            y = replace(last.arguments[result], buffer=step.arguments["y"].buffer)
            fused[-1] = last.with_arguments(activation=step.arguments["activation"], **{result: y})
        else:
            fused.append(step)
    return fused


def fuse_updates(instructions: list[Instruction]) -> list[Instruction]:
    """A weight gradient that sums only a few outer products is made inside its update.

    It is then never written to memory, which is most of the cost of a step on a few samples.
    """
    updated = {
        step.arguments["gradient"].address for step in instructions if step.operation == "update"
    }
    products: dict[object, dict[str, Any]] = {}
    fused = []
    for step in instructions:
        given = step.arguments
        if (
            step.operation == "matmul"
            and given["c"].address in updated
            and given["depth"] == BATCH
            and given["rows"] * given["columns"] >= _LEAST_FUSED_WEIGHTS
        ):
            names = ("a", "b", "rows", "columns", "depth")
            products[given["c"].address] = {name: given[name] for name in names}
        elif "gradient" not in given or not (product := products.get(given["gradient"].address)):
            fused.append(step)
        elif step.operation == "check_gradient":
            fused.append(_become(step, "check_factors", product))
        else:
            rule = {"optimizer": given["optimizer"], "arrays": given["arrays"]}
            fused.append(_become(step, "update_by_product", product | rule))
    return fused


def _become(step: Instruction, operation: str, arguments: dict[str, Any]) -> Instruction:
    return replace(step, operation=operation, arguments=complete(operation, arguments))


def merge_neighbours(instructions: list[Instruction]) -> list[Instruction]:
    """Checks and updates of parameters that lie side by side become one call."""
    merged: list[Instruction] = []
    for step in instructions:
        if merged and _continues(merged[-1], step):
            count = merged[-1].arguments["count"] + step.arguments["count"]
            merged[-1] = merged[-1].with_arguments(count=count)
        else:
            merged.append(step)
    return merged


def _continues(first: Instruction, second: Instruction) -> bool:
    if first.operation != second.operation or first.operation not in ("update", "check_gradient"):
        return False

    def spans(step: Instruction) -> list[Value]:
        return [step.arguments["gradient"], *filter(None, step.arguments.get("arrays", ()))]

    count = first.arguments["count"]
    return all(
        (a.buffer, a.offset + count) == b.address
        for a, b in zip(spans(first), spans(second), strict=True)
    )
