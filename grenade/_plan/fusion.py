"""Passes that join or reorder instructions. None of them changes a bit of the result."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from typing import Any

from grenade._base.sizes import BATCH, Extent
from grenade._plan.chains import Words, end_to_end, outline
from grenade._plan.instructions import Buffer, Instruction, Value
from grenade._plan.operations import NO_ACTIVATION

# Smaller weights stay in the cache anyway, and their update merges with their neighbours'.
_LARGE_WEIGHTS = 8192
_LEAST_FUSED_COLUMNS = 64

# The operations that a product can take on, with the arguments that its result may be.
_EPILOGUES: dict[object, tuple[str, ...]] = {
    "activate": ("x",),
    "activate_backward": ("dy",),
    "add": ("a", "b"),
}
_FARTHEST_PRODUCT = 4  # instructions back


def fuse_epilogues(instructions: list[Instruction]) -> list[Instruction]:
    """A product goes on to what is next done to its result, while that is in the cache."""
    readers = Counter(value.buffer for step in instructions for value in step.reads)
    fused: list[Instruction] = []
    for step in instructions:
        recent = range(len(fused))[-_FARTHEST_PRODUCT:] if step.operation in _EPILOGUES else ()
        for position in reversed(recent):
            product = fused[position]
            changes = _epilogue(product, step, readers) if product.facts.activates else None
            if changes and _can_wait(product, [*fused[position + 1 :], step]):
                step = fused.pop(position).with_arguments(**changes)
                break
        fused.append(step)
    return fused


def _epilogue(
    product: Instruction, step: Instruction, readers: Counter[Buffer]
) -> dict[str, Any] | None:
    """The arguments with which a product does a step's work too, if it can."""
    ours, theirs, name = product.arguments, step.arguments, product.facts.activates
    result = ours[name]
    uses = [
        key for key in _EPILOGUES.get(step.operation, ()) if theirs[key].buffer is result.buffer
    ]
    if len(uses) != 1 or ours["activation"] != NO_ACTIVATION or product.dtype != step.dtype:
        return None
    if theirs[uses[0]].address != result.address or theirs[uses[0]].count != result.count:
        return None
    if ours.get("transpose_a"):  # a sum over samples must stay one, for slices to add it up
        return None
    buffer, offset = step.writes[0].address
    y = replace(result, buffer=buffer, offset=offset)
    is_only_use = readers[result.buffer] == 1 and not result.buffer.port
    if step.operation == "activate" and is_only_use:
        return {"activation": theirs["activation"], name: y}
    if "addend" not in ours:
        return None
    if step.operation == "activate":
        return {"activation": theirs["activation"], "activated": y}
    if not is_only_use:
        return None
    if step.operation == "activate_backward":
        return {"activation": theirs["activation"], "saved": theirs["saved"], name: y}
    return None if ours["addend"] else {"addend": theirs["b" if uses == ["a"] else "a"], name: y}


def _can_wait(product: Instruction, later: list[Instruction]) -> bool:
    """Whether it may run in the place of the last of those."""
    read, written = ({v.buffer for v in values} for values in (product.reads, product.writes))
    is_undisturbed = all(read.isdisjoint(v.buffer for v in step.writes) for step in later)
    is_unread = all(written.isdisjoint(v.buffer for v in step.reads) for step in later[:-1])
    return is_undisturbed and is_unread and product.phase == later[-1].phase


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
        elif merged and (code := _one_chain(merged[-1], step)):
            merged[-1] = merged[-1].with_arguments(code=code)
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


def _one_chain(first: Instruction, second: Instruction) -> Words | None:
    """For the chains of a rule in NumPy that keeps elements apart."""
    pair = first, second
    if not all(step.operation == "chain" and step.phase.startswith("update") for step in pair):
        return None
    codes = [step.arguments["code"] for step in pair]
    is_apart = {v.buffer for v in first.writes}.isdisjoint(v.buffer for v in second.reads)
    return (
        end_to_end(*codes) if is_apart and _are_small(*(outline(c).size for c in codes)) else None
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
