"""Passes that join or reorder instructions. None of them changes a bit of the result."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from typing import Any

from grenade._base.sizes import BATCH, Extent
from grenade._plan.instructions import Instruction, Value
from grenade._plan.operations import NO_ACTIVATION

# Smaller weights stay in the cache anyway, and their update merges with their neighbours'.
_LARGE_WEIGHTS = 8192
_LEAST_FUSED_COLUMNS = 64


def fuse_activations(instructions: list[Instruction]) -> list[Instruction]:
    """A product applies the activation that follows it, if nothing else reads its result."""
    readers = Counter(value.buffer for step in instructions for value in step.reads)
    fused: list[Instruction] = []
    for step in instructions:
        last = fused[-1] if fused else step
        result = last.facts.activates
        if (
            step.operation == "activate"
            and result
            and last.arguments["activation"] == NO_ACTIVATION
            and last.arguments[result].buffer is step.arguments["x"].buffer
            and readers[step.arguments["x"].buffer] == 1
            and last.phase == step.phase
        ):
            buffer, offset = step.arguments["y"].address
            y = replace(last.arguments[result], buffer=buffer, offset=offset)
            fused[-1] = last.with_arguments(activation=step.arguments["activation"], **{result: y})
        else:
            fused.append(step)
    return fused


def fuse_updates(instructions: list[Instruction]) -> list[Instruction]:
    """For a batch of one: a weight gradient is an outer product, and is made inside its update.

    It is then never written to memory, which is much of the cost of such a step.
    """
    updated = {
        step.arguments["gradient"].address for step in instructions if step.operation == "update"
    }
    updated -= {v.address for step in instructions if step.phase != "update" for v in step.reads}
    products: dict[object, dict[str, Any]] = {}
    fused = []
    for step in instructions:
        given = step.arguments
        if (
            step.operation == "matmul"
            and given["c"].address in updated
            and (given["depth"], given["transpose_a"], given["bias"]) == (BATCH, True, None)
            and given["rows"] * given["columns"] >= _LARGE_WEIGHTS
            and given["columns"] >= _LEAST_FUSED_COLUMNS
        ):
            names = ("a", "b", "rows", "columns")
            products[given["c"].address] = {name: given[name] for name in names}
        elif "gradient" not in given or not (product := products.get(given["gradient"].address)):
            fused.append(step)
        elif step.operation == "check_gradient":
            fused.append(step.become("check_factors", squares=given["squares"], **product))
        else:
            rule = {name: given[name] for name in given.keys() - {"gradient", "count"}}
            fused.append(step.become(f"{step.operation}_by_product", **product, **rule))
    return fused


def merge_neighbours(instructions: list[Instruction]) -> list[Instruction]:
    """Checks and updates of small parameters that lie side by side become one call.

    A large one stays apart, so that threads share it out as they did its products.
    """
    merged: list[Instruction] = []
    for step in instructions:
        if merged and _continues(merged[-1], step):
            count = merged[-1].arguments["count"] + step.arguments["count"]
            merged[-1] = merged[-1].with_arguments(count=count)
        else:
            merged.append(step)
    return merged


def _continues(first: Instruction, second: Instruction) -> bool:
    if first.operation != second.operation or not first.facts.merges:
        return False

    def settings(step: Instruction) -> object:
        return "optimizer" in step.arguments and step.arguments["optimizer"][1].address

    def spans(step: Instruction) -> list[Value]:
        return [step.arguments["gradient"], *filter(None, step.arguments.get("arrays", ()))]

    count = first.arguments["count"]
    return (
        _are_small(count, second.arguments["count"])
        and settings(first) == settings(second)
        and all(
            (a.buffer, a.offset + count) == b.address
            for a, b in zip(spans(first), spans(second), strict=True)
        )
    )


def _are_small(*counts: Extent) -> bool:
    return all(isinstance(count, int) and count < 2 * _LARGE_WEIGHTS for count in counts)


def stretches(arrays: list[Value]) -> list[list[Value]]:
    """Arrays that are not empty, in runs that lie side by side, as their updates are merged."""
    by_address = {array.address: array for array in arrays}
    ends = {array.shifted(array.count).address for array in arrays}
    runs: list[list[Value]] = []
    for first in (array for array in arrays if array.address not in ends):
        runs.append([first])
        count, last = first.count, first
        while following := by_address.get(last.shifted(last.count).address):
            if not _are_small(count, following.count):
                runs.append([])
                count = 0
            runs[-1].append(last := following)
            count += last.count
    return runs


def reverse_updates(instructions: list[Instruction]) -> list[Instruction]:
    """The last weights were used last and the first will be needed first, so the cache holds more
    of them if they are updated last to first."""
    runs = groupby(instructions, lambda step: step.facts.is_dense_update)
    return [step for updates, run in runs for step in list(run)[:: -1 if updates else 1]]
