"""Products, convolutions and attention in C.

Weights are laid out in panels of outputs, one input after another. The innermost loop then adds to
neighbouring sums, which a compiler vectorizes and keeps in registers without reordering any sum.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from grenade._base.quantization import Quantized
from grenade._program import Array
from grenade._program.primitives.attention import AttendCached
from grenade._program.primitives.products import BatchMatMul, MatMul
from grenade._program.primitives.windows import Convolve
from grenade.interop._c.code import CodeWriter, literals
from grenade.interop._c.formulas import typed
from grenade.interop._c.memory import C_TYPES, CTensor, constant

_PANEL = 64  # sums at a time, which is also the most that a function keeps on its stack
_MOST_TOGETHER = 4
_LANES, _ROW_PIECE = 8, 32


class CWeights(NamedTuple):
    values: CTensor
    scales: CTensor | None = None
    """One for each place along the first axis, if the values are int8."""


def stored(code: CodeWriter, x: CTensor) -> CWeights:
    """A parameter whose first axis is that of the outputs, as the caller wants it stored."""
    array, key = x.contents, x.buffer.key
    if not (code.quantizes and key) or array is None:
        return CWeights(x)
    if (found := Quantized.of(array.reshape(len(array), math.prod(array.shape[1:])))) is None:
        return CWeights(x)
    values = constant(found.values.reshape(array.shape), key)
    return CWeights(values, constant(found.scales, f"the scales of {key}"))


def _panels(code: CodeWriter, matrix: CTensor) -> Iterator[tuple[int, CTensor]]:
    """Cuts (groups, outputs, *taps): each first output, with (groups, panels, *taps, outputs).

    One has all the full panels, and another the outputs that are left over.
    """
    groups, outputs, *taps = matrix.shape
    for start, count, width in _pieces(outputs, _PANEL):
        part, (group, step, *others) = matrix.cut(1, start, count * width), matrix.strides
        strides = group, width * step, *others, step
        part = part._replace(shape=(groups, count, *taps, width), strides=strides)
        yield start, part if part.contents is None else constant(part.contents, part.buffer.key)


def _pieces(total: int, most: int) -> list[tuple[int, int, int]]:
    """The start, count and width of the full pieces, and then of what is left over."""
    full, rest = divmod(total, most)
    return [each for each in [(0, full, most), (full * most, 1, rest)] if each[1] and each[2]]


def _weighted_sums(
    code: CodeWriter,
    weights: CTensor,
    bias: CTensor | None,
    groups: int,
    places: tuple[int, ...],
    read: Callable[[str, list[str], list[str]], str],
    write: Callable[[str, list[str]], str],
) -> None:
    """For each of the `places` and each output: the sum over the taps of weights × input.

    `read(group, place, tap)` and `write(output, place)` give elements. Where the outputs are few,
    neighbouring places go together, so that there are enough sums to keep the processor busy.
    """
    values, scales = stored(code, weights)
    each, real = values.shape[0] // groups, C_TYPES[weights.dtype.name]
    step, *others = values.strides
    values = values._replace(
        shape=(groups, each, *values.shape[1:]), strides=(each * step, step, *others)
    )
    for start, panel in _panels(code, values):
        _, count, *taps, width = panel.shape
        together = _rows_of_sums(places[-1], width)
        with code.loops(groups, count, *places[:-1], places[-1] // together, scoped=True) as outer:
            group, number, *lead, last = outer
            spots = [[*lead, _sum((last, together), (str(n), 1))] for n in range(together)]
            code.line(f"{real} {', '.join(f'sum{n}[{width}] = {{0}}' for n in range(together))};")
            with code.loops(*taps, scoped=True) as tap:
                given = (f"x{n} = {read(group, spot, tap)}" for n, spot in enumerate(spots))
                code.line(f"const {real} {', '.join(given)};")
                with code.loops(width) as (lane,):
                    for n in range(together):
                        code.line(
                            f"sum{n}[{lane}] += x{n} * {code.at(panel, group, number, *tap, lane)};"
                        )
            with code.loops(width) as (lane,):
                output = _sum((group, each), (str(start), 1), (number, width), (lane, 1))
                finish = _finish(code, scales, bias, output)
                for n, spot in enumerate(spots):
                    code.line(f"{write(output, spot)} = sum{n}[{lane}]{finish};")


def _weighted_sums_along_rows(
    code: CodeWriter,
    weights: CTensor,
    bias: CTensor | None,
    groups: int,
    places: tuple[int, ...],
    read: Callable[[str, list[str], list[str]], str],
    write: Callable[[str, list[str]], str],
) -> None:
    """The same sums in the same order, with neighbouring places in the innermost loop."""
    values, scales = stored(code, weights)
    (outputs, *taps), real = values.shape, C_TYPES[weights.dtype.name]
    each = outputs // groups
    for start, count, width in _pieces(places[-1], _ROW_PIECE):
        together = _rows_of_sums(each, width)
        with code.loops(groups, *places[:-1], count, each // together, scoped=True) as outer:
            group, *lead, piece, number = outer
            own = [_sum((group, each), (number, together), (str(n), 1)) for n in range(together)]
            code.line(f"{real} {', '.join(f'sum{n}[{width}] = {{0}}' for n in range(together))};")
            with code.loops(*taps, scoped=True) as tap:
                given = (f"a{n} = {code.at(values, output, *tap)}" for n, output in enumerate(own))
                code.line(f"const {real} {', '.join(given)};")
                with code.loops(width) as (lane,):
                    spot = [*lead, _sum((str(start), 1), (piece, width), (lane, 1))]
                    for n in range(together):
                        code.line(f"sum{n}[{lane}] += {read(group, spot, tap)} * a{n};")
            with code.loops(width) as (lane,):
                spot = [*lead, _sum((str(start), 1), (piece, width), (lane, 1))]
                for n, output in enumerate(own):
                    finish = _finish(code, scales, bias, output)
                    code.line(f"{write(output, spot)} = sum{n}[{lane}]{finish};")


def _rows_of_sums(count: int, width: int) -> int:
    """How many of `count` to take together, so that their sums fit in a panel."""
    return max(n for n in range(1, _MOST_TOGETHER + 1) if count % n == 0 and n * width <= _PANEL)


def _finish(code: CodeWriter, scales: CTensor | None, bias: CTensor | None, output: str) -> str:
    """The C that follows an output's sum."""
    scaling = "" if scales is None else f" * {code.at(scales, output)}"
    return scaling + ("" if bias is None else f" + {code.at(bias, output)}")


def _sum(*terms: tuple[str, int]) -> str:
    """The C for a sum of indices, each with its factor."""
    kept = [
        (index if index.isalnum() else f"({index})", n) for index, n in terms if index != "0" and n
    ]
    return " + ".join(index if n == 1 else f"{n} * {index}" for index, n in kept) or "0"


def _swapped(x: CTensor) -> CTensor:
    shape, strides = ((*it[:-2], it[-1], it[-2]) for it in (x.shape, x.strides))
    return x._replace(shape=shape, strides=strides)


def product(
    code: CodeWriter, own: MatMul, result: Array, x: CTensor, matrix: CTensor, bias: Any
) -> CTensor:
    weights, y = matrix if own.transposed else _swapped(matrix), code.new(result)
    count, (outputs, inputs) = math.prod(y.shape[:-1]), weights.shape
    rows, sums = code.reshaped(x, count, inputs), y.reshaped(count, outputs)
    _weighted_sums(
        code, weights, bias, 1, (count,),
        lambda _, row, tap: code.at(rows, *row, *tap),
        lambda output, row: code.at(sums, *row, output),
    )  # fmt: skip
    return y


def convolve(
    code: CodeWriter, own: Convolve, result: Array, x: CTensor, _: None, weights: CTensor, bias: Any
) -> CTensor:
    y, (down, across) = code.new(result), own.windows
    count, (filters, *size) = math.prod(y.shape[:-3]), y.shape[-3:]
    images, sums = code.reshaped(x, count, *x.shape[-3:]), y.reshaped(count, filters, *size)
    channels = x.shape[-3] // own.groups

    def read(group: str, place: list[str], tap: list[str]) -> str:
        row = _sum((place[1], down.stride), (tap[1], down.dilation))
        column = _sum((place[2], across.stride), (tap[2], across.dilation))
        return code.at(images, place[0], _sum((group, channels), (tap[0], 1)), row, column)

    weights = code.reshaped(weights, filters, channels, down.taps, across.taps)
    each, width = filters // own.groups, size[1]
    by_rows = across.stride == 1 and _vector_steps(width, each) < _vector_steps(each, width)
    (_weighted_sums_along_rows if by_rows else _weighted_sums)(
        code, weights, bias, own.groups, (count, *size),
        read, lambda output, place: code.at(sums, place[0], output, *place[1:]),
    )  # fmt: skip
    return y


def _vector_steps(inner: int, outer: int) -> int:
    """What two loops cost, if the inner one goes by vectors and its remainder one at a time."""
    return outer * sum(divmod(inner, _LANES))


def batch_matmul(
    code: CodeWriter, own: BatchMatMul, result: Array, a: CTensor, b: CTensor
) -> CTensor:
    a, b = _swapped(a) if own.transposes_a else a, _swapped(b) if own.transposes_b else b
    code.copy(
        y := code.new(result),
        code.spread(constant(np.zeros((), y.dtype)), [1] * len(y.shape), y.shape),
    )
    with code.loops(*y.shape[:-1], a.shape[-1], y.shape[-1]) as (*lead, row, inner, column):
        terms = (
            code.at(a, *lead[len(y.shape) - len(a.shape) :], row, inner),
            code.at(b, *lead[len(y.shape) - len(b.shape) :], inner, column),
        )
        code.line(f"{code.at(y, *lead, row, column)} += {' * '.join(terms)};")
    return y


def attend(code: CodeWriter, own: AttendCached, result: Array, *given: Any) -> CTensor:
    """Files this step's keys and values in the ring first, and then attends to all that it has."""
    heads, key_heads, size, value_size, scale = own.pattern[:5]
    parts, (cache, position), y = [], given[3:], code.new(result)
    count, slots = y.size // (heads * value_size), cache.shape[-2]
    for x, width, many in zip(
        given, own.pattern.widths, (heads, key_heads, key_heads), strict=False
    ):
        if x is not None:
            source, start = code.dense(x).reshaped(count, x.size // count), 0
        part = source.cut(1, start, width)
        strides = part.strides[0], width // many, 1
        parts.append(part._replace(shape=(count, many, width // many), strides=strides))
        start += width
    (q, k, v), cache = parts, cache.reshaped(count, key_heads, slots, size + value_size)
    keys, values = cache.cut(3, 0, size), cache.cut(3, size, value_size)
    scores, means = code.scratch.new((slots,), y.dtype), y.reshaped(count, heads, value_size)
    at, now, real = code.at, code.at(position), C_TYPES[y.dtype.name]
    with code.block():
        code.line(f"const int seen = {now} < {slots} ? (int){now} + 1 : {slots};")
        for ring, new in (keys, k), (values, v):
            with code.loops(*new.shape) as (sample, head, i):
                slot = f"(int)({now} % {slots})"
                code.line(f"{at(ring, sample, head, slot, i)} = {at(new, sample, head, i)};")
        with code.loops(count, key_heads, heads // key_heads, scoped=True) as (
            sample,
            shared,
            own_head,
        ):
            head = _sum((shared, heads // key_heads), (own_head, 1))
            code.line(f"{real} most = -INFINITY, total = 0;")
            with code.loops("seen") as (key,):
                code.line(f"{real} dot = 0;")
                with code.loops(size) as (i,):
                    code.line(
                        f"dot += {at(q, sample, head, i)} * {at(keys, sample, shared, key, i)};"
                    )
                code.line(f"{at(scores, key)} = dot *= {literals(np.array(scale, y.dtype))[0]};")
                code.line("most = dot > most ? dot : most;")
            with code.loops("seen") as (key,):
                exp = typed("exp#", y.dtype)
                code.line(f"total += {at(scores, key)} = {exp}({at(scores, key)} - most);")
            with code.loops(value_size) as (i,):
                code.line(f"{at(means, sample, head, i)} = 0;")
            with code.loops("seen") as (key,):
                code.line(f"const {real} share = {at(scores, key)} / total;")
                with code.loops(value_size) as (i,):
                    term = f"share * {at(values, sample, shared, key, i)}"
                    code.line(f"{at(means, sample, head, i)} += {term};")
    return y
