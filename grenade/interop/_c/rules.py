"""A rule in C for each basic primitive. Those that only rearrange write nothing."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._program import Array, Equation
from grenade._program.primitives import attention, movement, reductions, sources, tables
from grenade._program.primitives.activations import Activate, SoftmaxRows
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.linalg import systems
from grenade._program.primitives.memory import Access, Rearrangement
from grenade._program.primitives.products import BatchMatMul, MatMul
from grenade._program.primitives.views import View
from grenade._program.primitives.windows import Convolve, PoolMaximum
from grenade._program.trace import present
from grenade.interop._c import linalg, products
from grenade.interop._c.code import CodeWriter
from grenade.interop._c.formulas import HELPERS, formula, typed
from grenade.interop._c.memory import C_TYPES, CTensor, constant

_LONGEST_FLOAT_SUM = 4096
_FOLDED = {"add", "subtract", "multiply", "divide", "sqrt", "square", "negative", "exp"}


class NoRule(Exception):
    """What the program does that the C cannot."""


def apply(code: CodeWriter, equation: Equation, inputs: list[Any]) -> CTensor | None:
    """Writes the equation, and returns where its first output is."""
    own, result = equation.primitive, next(iter(equation.outputs), None)
    if result is None:
        return None
    if 0 in code.shape_of(result):
        return code.new(result)
    if isinstance(own, Rearrangement):
        (x,), (given,) = inputs, present(equation.inputs)
        access = own.access(given.type, Access(x.strides, x.offset))
        strides, offset = tuple(map(code.size, access.strides)), code.size(access.offset)
        return x._replace(shape=code.shape_of(result), strides=strides, offset=offset)  # type: ignore[no-any-return]
    if isinstance(own, Elementwise):
        shape, pairs = code.shape_of(result), zip(inputs, present(equation.inputs), strict=True)
        inputs = [code.spread(x, given.type.aligned(result.type), shape) for x, given in pairs]
    if type(own) not in _RULES or getattr(own, "wanted", "narrow") != "narrow":
        raise NoRule("draws random numbers" if own.is_random else f"uses {type(own).__name__}")
    return _RULES[type(own)](code, own, result, *inputs)


def _elementwise(code: CodeWriter, own: Elementwise, result: Array, *operands: CTensor) -> CTensor:
    arrays, dtype = [x.contents for x in operands], operands[-1].dtype
    is_known = own.function in _FOLDED and all(each is not None for each in arrays)
    if is_known and operands[0].size <= max(x.buffer.contents.size for x in operands):  # type: ignore[union-attr]
        with np.errstate(all="ignore"):
            folded = getattr(np, own.function)(*arrays).astype(result.dtype)
        return constant(folded, max(x.buffer.key for x in operands))
    if own.function == "power" and arrays[1] is not None and (arrays[1] == 0.5).all():
        own, operands = Elementwise("sqrt"), operands[:1]  # which differs at -0 and -∞
    if (text := formula(own, dtype)) is None:
        raise NoRule(f"uses {own.function}")
    code.helpers |= {typed(helper, dtype): None for name, helper in HELPERS.items() if name in text}
    return _mapped(code, typed(text, dtype), result, *operands)


def _mapped(code: CodeWriter, text: str, result: Array, *operands: CTensor) -> CTensor:
    """The text is an expression of a, b and c."""
    y, uses = code.new(result), re.findall(r"\b[abc]\b", text)
    is_short = len(uses) == len(set(uses)) and all(x.dtype.kind == "f" for x in operands)
    with code.each(y, *operands, scoped=not is_short) as (target, *given):
        if is_short:
            text = re.sub(r"\b[abc]\b", lambda name: given["abc".index(name[0])], text)
        for name, x, element in zip("" if is_short else "abc", operands, given, strict=False):
            code.line(
                f"const {C_TYPES[x.dtype.name].replace('uint8_t', 'int')} {name} = {element};"
            )
        code.line(f"{target} = {text};")
    return y


def _cast(code: CodeWriter, own: Cast, result: Array, x: CTensor) -> CTensor:
    text = f"({C_TYPES[own.dtype.name]})a"
    if (x.dtype.kind, own.dtype.kind) == ("f", "i"):  # which C leaves undefined out of range
        beyond = "a > 0 ? INT64_MAX : a < 0 ? INT64_MIN : 0"
        text = typed(f"fabs#(a) < {2**63}.0# ? {text} : {beyond}", x.dtype)
    elif x.contents is not None and x.is_dense:
        return constant(x.contents.astype(own.dtype), x.buffer.key)
    return _mapped(code, text, result, x)


def _concatenate(
    code: CodeWriter, own: movement.Concatenate, result: Array, *parts: CTensor
) -> CTensor:
    y, axis, start = code.new(result), len(result.type.batch) + own.axis % result.ndim, 0
    for x in parts:
        x = code.reshaped(
            x,
            *x.shape[: len(x.shape) - result.ndim],
            *[1] * (len(y.shape) - len(x.shape)),
            *x.shape[-result.ndim :],
        )
        target = y.cut(axis, start, x.shape[axis])
        code.copy(target, code.spread(x, x.shape, target.shape))
        start += x.shape[axis]
    return y


def _around(
    code: CodeWriter, own: Any, result: Array, x: CTensor
) -> tuple[CTensor, CTensor, CTensor]:
    """A new y, then it and x as (before, along, after) the axes that the primitive works on."""
    y, lead = code.new(result), len(result.type.batch)
    start, stop = (
        (lead + own.start, lead + own.stop) if hasattr(own, "stop") else (-1, len(y.shape))
    )
    shapes = (
        map(math.prod, (it.shape[:start], it.shape[start:stop], it.shape[stop:])) for it in (y, x)
    )
    return y, *(code.reshaped(it, *shape) for it, shape in zip((y, x), shapes, strict=True))  # type: ignore[return-value]


def _reduce(code: CodeWriter, own: Any, result: Array, x: CTensor) -> CTensor:
    y, target, x = _around(code, own, result, x)
    (before, count, after), kind = x.shape, C_TYPES[x.dtype.name]
    with code.loops(before, after, scoped=True) as (i, k):
        if isinstance(own, reductions.Extreme):
            finds_place = isinstance(own, reductions.ArgExtreme)
            code.line(f"{kind} best = {code.at(x, i, '0', k)};" + " int place = 0;" * finds_place)
            with code.loops(count, scoped=True) as (j,):
                wins = f"a {'>' if own.function == 'max' else '<'} best"
                wins += " || (a != a && best == best)" if x.dtype.kind == "f" else ""
                code.line(f"const {kind} a = {code.at(x, i, j, k)};")
                code.line(f"if ({wins}) best = a{f', place = {j}' * finds_place};")
            code.line(f"{code.at(target, i, '0', k)} = {'place' if finds_place else 'best'};")
            return y
        wide = (
            "uint64_t" if x.dtype.kind != "f" else "double" if count > _LONGEST_FLOAT_SUM else kind
        )
        multiplies, runs = isinstance(own, reductions.Prod), isinstance(own, reductions.Cumulate)
        code.line(f"{wide} total = {int(multiplies)};")
        with code.loops(count) as (j,):
            j = f"{count - 1} - {j}" if runs and own.reverse else j
            code.line(f"total {'*' if multiplies else '+'}= {code.at(x, i, j, k)};")
            if runs:
                code.line(f"{code.at(target, i, j, k)} = ({kind})total;")
        if not runs:
            code.line(f"{code.at(target, i, '0', k)} = ({kind})total;")
    return y


def _softmax(code: CodeWriter, own: SoftmaxRows, result: Array, x: CTensor) -> CTensor:
    y, target, x = _around(code, own, result, x)
    with code.loops(x.shape[0], scoped=True) as (i,):
        code.line(typed("REAL most = -INFINITY, total = 0;", x.dtype))
        for text in (
            "most = {x} > most ? {x} : most;",
            "total += {y} = exp#({x} - most);",
            "{y} /= total;",
        ):
            with code.loops(x.shape[1]) as (j,):
                elements = {"x": code.at(x, i, j, "0"), "y": code.at(target, i, j, "0")}
                code.line(typed(text, x.dtype).format(**elements))
    return y


def _argsort(code: CodeWriter, own: reductions.ArgSort, result: Array, x: CTensor) -> CTensor:
    """Each element's place is the number of those that go before it, which needs no memory."""
    y, target, x = _around(code, own, result, x)
    kind, is_float = C_TYPES[x.dtype.name], x.dtype.kind == "f"
    with code.loops(*x.shape[:2], scoped=True) as (i, j):
        code.line(f"const {kind} a = {code.at(x, i, j, '0')};\nint place = 0;")
        with code.loops(x.shape[1], scoped=True) as (k,):
            code.line(f"const {kind} b = {code.at(x, i, k, '0')};")
            earlier = "0" if k == j else f"{k} < {j}"
            nan_last = f"a != a ? b == b || {earlier} : " if is_float else ""
            code.line(f"place += {nan_last}b < a || (b == a && {earlier});")
        code.line(f"{code.at(target, i, 'place', '0')} = {j};")
        if x.shape[1] == 1:
            code.line("(void)place;")
    return y


def _check_indices(
    code: CodeWriter, own: tables.CheckIndices, result: Array, x: CTensor, *_: None
) -> CTensor:
    rows = code.size(own.rows)
    if x.dtype == np.float32 and rows > 2**24:
        raise NoRule(f"indexes {rows:,} rows by floats, which are exact only up to 2**24")
    with code.each(y := code.new(result), x, scoped=True) as (target, element):
        is_whole = typed(" && a == floor#(a)", x.dtype) * (x.dtype.kind == "f")
        code.line(f"const {C_TYPES[x.dtype.name].replace('uint8_t', 'int')} a = {element};")
        code.line(f"if (!(a >= 0 && a < {rows}{is_whole})) return 1;")
        code.line(f"{target} = (int64_t)a;")
    return y


def _gather(
    code: CodeWriter, own: tables.Gather, result: Array, table: CTensor, indices: CTensor
) -> CTensor:
    y, (values, scales) = code.new(result), products.stored(code, table)
    rows, indices = y.reshaped(indices.size, table.shape[1]), code.reshaped(indices, indices.size)
    with code.loops(*rows.shape) as (i, j):
        row = f"(int){code.at(indices, i)}"
        scale = "" if scales is None else f" * {code.at(scales, row)}"
        code.line(f"{code.at(rows, i, j)} = {code.at(values, row, j)}{scale};")
    return y


def _scatter(
    code: CodeWriter, own: tables.Scatter, result: Array, x: CTensor, indices: CTensor
) -> CTensor:
    with code.each(y := code.new(result)) as (target,):
        code.line(f"{target} = 0;")
    with code.loops(*x.shape) as (i, j):
        code.line(f"{code.at(y, f'(int){code.at(indices, i)}', j)} += {code.at(x, i, j)};")
    return y


def _pool(code: CodeWriter, own: PoolMaximum, result: Array, x: CTensor) -> CTensor:
    y, (down, across), (*lead, row, column) = code.new(result), own.windows, x.strides
    slides = (
        row * down.stride,
        column * across.stride,
        row * down.dilation,
        column * across.dilation,
    )
    taps = x._replace(shape=(*y.shape, down.taps, across.taps), strides=(*lead, *slides))
    with code.loops(*y.shape, scoped=True) as place:
        code.line(typed("REAL most = -INFINITY;", x.dtype))
        with code.loops(down.taps, across.taps, scoped=True) as tap:
            code.line(f"{typed('const REAL', x.dtype)} a = {code.at(taps, *place, *tap)};")
            code.line("most = a > most || a != a ? a : most;")
        code.line(f"{code.at(y, *place)} = most;")
    return y


def _literal(code: CodeWriter, own: sources.Literal, result: Array) -> CTensor:
    value: Any = own.value if isinstance(own.value, float | int) else code.size(own.value)
    with np.errstate(over="ignore"):
        return constant(np.array(value).astype(own.dtype))


_RULES: dict[type, Callable[..., CTensor]] = {
    sources.Literal: _literal,
    sources.Constant: lambda code, own, result: constant(own.contents),
    sources.CountUp: lambda code, own, result: constant(np.arange(code.size(own.count))),
    **dict.fromkeys(
        (View, sources.Copy, sources.Fresh, sources.Narrow, sources.StopGradient),
        lambda code, own, result, x: code.reshaped(x, *code.shape_of(result)),
    ),
    **dict.fromkeys((Elementwise, Activate), _elementwise),
    Cast: _cast,
    movement.Concatenate: _concatenate,
    **dict.fromkeys((reductions.Sum, reductions.Prod, reductions.Cumulate), _reduce),
    **dict.fromkeys((reductions.Extreme, reductions.ArgExtreme), _reduce),
    reductions.ArgSort: _argsort,
    SoftmaxRows: _softmax,
    tables.CheckIndices: _check_indices,
    tables.RequireIndices: _check_indices,
    tables.Gather: _gather,
    tables.Scatter: _scatter,
    PoolMaximum: _pool,
    MatMul: products.product,
    BatchMatMul: products.batch_matmul,
    Convolve: products.convolve,
    systems.Solve: linalg.solve,
    systems.Cholesky: linalg.cholesky,
    systems.Determinant: linalg.determinant,
    attention.AttendCached: products.attend,
}
