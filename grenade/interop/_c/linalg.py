"""Linear systems, Cholesky factors and determinants in C. Each works in place, on a copy."""

import math

from grenade._program import Array
from grenade._program.primitives.linalg.systems import Cholesky, Determinant, Solve
from grenade.interop._c.code import CodeWriter
from grenade.interop._c.formulas import typed
from grenade.interop._c.memory import CTensor

FAILURE = "return 3;"

_ELIMINATE = """\
/* Makes a upper triangular, with partial pivoting, and does the same to the rows of b.
   Returns the determinant of the exchanges. */
static int eliminate#(REAL *a, REAL *b, int n, int columns) {
    int sign = 1;
    for (int k = 0; k < n; ++k) {
        int p = k;
        for (int i = k + 1; i < n; ++i) {
            if (fabs#(a[i * n + k]) > fabs#(a[p * n + k])) p = i;
        }
        if (a[p * n + k] == 0) continue;
        if (p != k) sign = -sign;
        for (int j = k; j < n + columns; ++j) {
            REAL *first = j < n ? &a[k * n + j] : &b[k * columns + j - n];
            REAL *second = j < n ? &a[p * n + j] : &b[p * columns + j - n];
            const REAL held = *first;
            *first = *second, *second = held;
        }
        for (int i = k + 1; i < n; ++i) {
            const REAL factor = a[i * n + k] / a[k * n + k];
            for (int j = k + 1; j < n; ++j) a[i * n + j] -= factor * a[k * n + j];
            for (int j = 0; j < columns; ++j) b[i * columns + j] -= factor * b[k * columns + j];
        }
    }
    return sign;
}"""
_SUBSTITUTE = """\
/* Solves by one triangle of a. Returns 0 if that is singular. */
static int substitute#(const REAL *a, REAL *b, int n, int columns, int lower) {
    for (int done = 0; done < n; ++done) {
        const int i = lower ? done : n - 1 - done, first = lower ? 0 : i + 1;
        if (a[i * n + i] == 0) return 0;
        for (int j = 0; j < columns; ++j) {
            REAL rest = b[i * columns + j];
            for (int k = first; k < first + done; ++k) rest -= a[i * n + k] * b[k * columns + j];
            b[i * columns + j] = rest / a[i * n + i];
        }
    }
    return 1;
}"""
_CHOLESKY = """\
/* Turns a into its lower factor. Returns 0 if it is not positive definite. */
static int cholesky#(REAL *a, int n) {
    for (int k = 0; k < n; ++k) {
        for (int i = k; i < n; ++i) {
            REAL rest = a[i * n + k];
            for (int j = 0; j < k; ++j) rest -= a[i * n + j] * a[k * n + j];
            if (i == k && rest <= 0) return 0;
            a[k * n + i] = 0;
            a[i * n + k] = i == k ? sqrt#(rest) : rest / a[k * n + k];
        }
    }
    return 1;
}"""
_DETERMINANT = """\
/* Writes the determinant, or else its sign and the logarithm of its size. */
static void determinant#(REAL *a, REAL *y, int n, int as_logarithm) {
    REAL sign = (REAL)eliminate#(a, a, n, 0), logarithm = 0;
    for (int k = 0; k < n; ++k) {
        sign = a[k * n + k] == 0 ? 0 : a[k * n + k] < 0 ? -sign : sign;
        logarithm += log#(fabs#(a[k * n + k]));
    }
    y[0] = as_logarithm ? sign : sign * exp#(logarithm);
    if (as_logarithm) y[1] = logarithm;
}"""


def can_fail(code: CodeWriter) -> bool:
    return any(FAILURE in line for line in code.lines)


def _include(code: CodeWriter, x: CTensor, *helpers: str) -> None:
    code.helpers |= dict.fromkeys(typed(helper, x.dtype) for helper in helpers)


def _as_stack(code: CodeWriter, x: CTensor) -> CTensor:
    """A copy, with a row for each matrix."""
    return code.copied(x).reshaped(math.prod(x.shape[:-2]), math.prod(x.shape[-2:]))


def _row(x: CTensor, index: str) -> str:
    return f"&{x.buffer.name}[{x.place([index, '0'])}]"


def _swapped(x: CTensor) -> CTensor:
    shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (x.shape, x.strides))
    return x._replace(shape=shape, strides=strides)


def solve(code: CodeWriter, own: Solve, result: Array, a: CTensor, b: CTensor) -> CTensor:
    shape, side, is_shared = b.shape, a.shape[-1], len(a.shape) < len(b.shape)
    if is_shared:  # the stack of columns becomes one matrix
        b = _swapped(code.reshaped(b, b.size // side, side))
    left, right = _as_stack(code, _swapped(a) if own.transposes else a), _as_stack(code, b)
    is_whole = own.part == "whole"
    is_lower = not is_whole and (own.part == "lower") != own.transposes
    _include(code, a, *([_ELIMINATE] if is_whole else []), _SUBSTITUTE)
    with code.loops(left.shape[0]) as (i,):
        system = f"{_row(left, i)}, {_row(right, i)}, {side}, {b.shape[-1]}"
        if is_whole:
            code.line(typed(f"eliminate#({system});", a.dtype))
        code.line(typed(f"if (!substitute#({system}, {is_lower:d})) {FAILURE}", a.dtype))
    x = right.reshaped(*b.shape)
    return code.reshaped(_swapped(x), *shape) if is_shared else x


def cholesky(code: CodeWriter, own: Cholesky, result: Array, a: CTensor) -> CTensor:
    y = _as_stack(code, a)
    _include(code, a, _CHOLESKY)
    with code.loops(y.shape[0]) as (i,):
        code.line(typed(f"if (!cholesky#({_row(y, i)}, {a.shape[-1]})) {FAILURE}", a.dtype))
    return y.reshaped(*a.shape)


def determinant(code: CodeWriter, own: Determinant, result: Array, a: CTensor) -> CTensor:
    matrices, y = _as_stack(code, a), code.new(result)
    rows = y.reshaped(matrices.shape[0], y.shape[-1])
    _include(code, a, _ELIMINATE, _DETERMINANT)
    with code.loops(rows.shape[0]) as (i,):
        arguments = f"{_row(matrices, i)}, {_row(rows, i)}, {a.shape[-1]}, {own.as_logarithm:d}"
        code.line(typed(f"determinant#({arguments});", a.dtype))
    return y
