"""Cuts an instruction down to some of its samples, for loops and for slices to share them out.

Any size that divides an instruction's rows can stand for the samples. It is enough that each array
is cut in proportion by every instruction that uses it.
"""

import functools
from typing import Any, NamedTuple

from grenade._base.sizes import Extent, quotient
from grenade._base.types import INT64
from grenade._plan.chains import outline, with_first_size
from grenade._plan.facts import AttentionWords
from grenade._plan.instructions import FIRST_SAMPLE, OWN_SAMPLES, Buffer, Instruction, Value

_USUAL_LANES = 8
_ALONG_SAMPLES = 1  # a bit of the axes of a mask or bias

per_sample = functools.lru_cache(maxsize=4096)(quotient)
"""`per_sample(count, samples)`, or None if they do not divide it."""


class Cut(NamedTuple):
    """A call on `OWN_SAMPLES` only."""

    changes: dict[str, Any]
    """To its arguments."""
    in_rows: list[Value]
    summed: list[Value]
    """Outputs that get only those samples' part of a sum."""
    before: list[Instruction]
    """What must run first."""
    is_exact: bool = True
    least_rows: int = 1


def row_count(step: Instruction) -> Extent | None:
    """How many rows an instruction keeps apart, if it does."""
    given = step.arguments
    if given.get("lanes", 1) != 1:
        return None
    if step.operation == "chain":
        return outline(given["code"]).size
    if step.operation in ("attend", "attend_backward"):
        return per_sample(given["attention"].samples, given["attention"].repeats)
    rows = step.facts.rows(given)
    return given[rows.counts[0]] if rows else None


def cut(step: Instruction, samples: Extent) -> Cut | None:
    count = row_count(step)
    if count is None or not (each := per_sample(count, samples)):
        return None
    if step.operation == "chain":
        found = _cut_chain(step, each)
    else:
        found = (_cut_attention if "attention" in step.arguments else _cut_call)(step, each)
    if not found or any(value.count == 0 for value in found.summed):
        return None
    if not all(per_sample(v.buffer.count, samples) for v in found.in_rows):
        return None
    return found


def _cut_chain(step: Instruction, each: Extent) -> Cut | None:
    size, strides, _ = outline(code := step.arguments["code"])
    in_rows = [value for value, stride in strides if stride != 0]
    for value, stride in strides:
        if value in in_rows and stride * size != value.buffer.count:
            return None
    return Cut({"code": with_first_size(code, each * OWN_SAMPLES)}, in_rows, [], [])


def _cut_call(step: Instruction, each: Extent) -> Cut | None:
    given = step.arguments
    rows = step.facts.rows(given)
    assert rows
    whole = rows.shared + rows.summed
    in_rows = [v for name, v in given.items() if isinstance(v, Value) and name not in whole]
    if not _can_be_cut(in_rows, [given[name] for name in whole]):
        return None
    changes: dict[str, Any] = dict.fromkeys(rows.counts, each * OWN_SAMPLES)
    before: list[Instruction] = []
    if "counters" in given:
        changes["counters"], before = _own_counters(step, given["counters"], each)
    summed = [given[name] for name in rows.summed]
    return Cut(changes, in_rows, summed, before, rows.is_exact, rows.least)


def _cut_attention(step: Instruction, each: Extent) -> Cut | None:
    own: AttentionWords = step.arguments["attention"]
    terms = (own.mask, own.mask_axes), (own.bias, own.bias_axes)
    shared = [own.counters, *(term for term, axes in terms if not axes & _ALONG_SAMPLES)]
    dbias = step.arguments.get("dbias")
    summed = [dbias] if dbias and not own.bias_axes & _ALONG_SAMPLES else []
    in_rows = [value for value in step.reads + step.writes if value not in shared + summed]
    if not _can_be_cut(in_rows + [x for x in (own.q, own.k, own.v) if x], shared):
        return None
    counters, before = _own_counters(step, own.counters, each) if own.counters else (None, [])
    words = own._replace(samples=each * own.repeats * OWN_SAMPLES, counters=counters)
    return Cut({"attention": words}, in_rows, summed, before, is_exact=False)


def _can_be_cut(in_rows: list[Value], whole: list[Value | None]) -> bool:
    return all(v.offset == 0 and v.count == v.buffer.count and v not in whole for v in in_rows)


def _own_counters(
    step: Instruction, counters: Value, each: Extent
) -> tuple[Value, list[Instruction]]:
    """Random numbers follow a sample's place in the whole batch."""
    own = Value(Buffer(counters.count, INT64), (counters.count,))
    return own, [
        step.become("skip_samples", counters=counters, later=own, count=each * FIRST_SAMPLE)
    ]


def cycles_per_sample(steps: list[Instruction], samples: Extent) -> Extent:
    """Roughly, for instructions that can all be cut."""
    work = sum(per_sample(_multiplications(step), samples) or 0 for step in steps)
    return work // (2 * _USUAL_LANES)


def _multiplications(step: Instruction) -> Extent:
    """Or their like in other work."""
    if step.operation == "chain":
        return 2 * outline(step.arguments["code"]).cycles
    return step.facts.multiplications(step.arguments) or 8 * (step.reads + step.writes)[0].count
