"""Least squares, and all else that drops small singular values."""

from typing import Any, NoReturn

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.types import INT64
from grenade._program.numpy.arguments import as_array, as_flag, as_floats, as_int, operation
from grenade._program.numpy.elementwise import computed, where
from grenade._program.numpy.joining import stack
from grenade._program.numpy.linalg.factorizations import SVDResult, svd_of
from grenade._program.numpy.linalg.operands import (
    MatrixShapeError,
    as_fixed_matrices,
    with_identity_padding,
)
from grenade._program.numpy.linalg.solving import inv
from grenade._program.numpy.reductions import sum
from grenade._program.numpy.shapes import expand_dims
from grenade._program.numpy.steps import fixed_size
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.linalg.matrices import as_rows, mask_of, product, transposed
from grenade._program.primitives.linalg.orthogonal import PseudoInverse
from grenade._program.primitives.movement import in_one_batch, zeros
from grenade._program.trace import Array, current

_MOST_DEGREE = 1000
_EPSILON = float(np.finfo(float).eps)
_UNSET: Any = object()


class _Residuals:
    """Stands for the residuals of a fit, and refuses every use."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "the residuals of a fit cannot be traced, as they are empty or not by the matrix's"
            " rank; write np.sum((a @ x - b) ** 2, axis=0)"
        )

    __array__ = __len__ = __iter__ = __getitem__ = __bool__ = __float__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def _is_kept(s: Array, share: Any) -> Array:
    """Which singular values are over a share of the largest. Each matrix may have its own."""
    return computed("greater", s, expand_dims(as_floats(share), -1) * s[..., :1])


def _default_share(x: Array, epsilon: Any = None) -> float:
    return float(epsilon or np.finfo(x.dtype).eps) * max(map(int, x.shape[-2:]))


def _pseudo_inverse(a: Array, factors: SVDResult, is_kept: Array) -> Array:
    if is_kept.shape != factors.S.shape:
        raise ShapeError(f"needs one tolerance, or one for each matrix of the shape {a.shape}")
    a, u, s, vh, is_kept = in_one_batch([with_identity_padding(a), *factors, is_kept])
    v, reciprocals = transposed(vh), where(is_kept, 1 / s, 0)
    if is_wide := int(a.shape[-2]) < int(a.shape[-1]):
        a, u, v = transposed(a), v, u
    p = product(v * as_rows(reciprocals), u, transpose="b")
    p = PseudoInverse()(a, p, u, s, v, reciprocals)
    return transposed(p) if is_wide else p


@operation("linalg.pinv")
def _pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = _UNSET) -> Array:
    x = as_fixed_matrices(a, "np.linalg.pinv")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _default_share(x) if rtol is None else rtol
    elif rtol is not _UNSET:
        raise ValueError("np.linalg.pinv takes rcond or rtol, not both")
    factors = svd_of(x, hermitian=hermitian)
    if hermitian:
        x = where(mask_of("lower", x.shape[-1]), x, transposed(x))
    return _pseudo_inverse(x, factors, _is_kept(factors.S, rcond))


@operation("linalg.matrix_rank")
def _matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("np.linalg.matrix_rank takes tol or rtol, not both")
    if as_array(A).ndim < 2:
        return cast(sum(computed("not_equal", A, 0)) > 0, INT64)
    s = svd_of(x := as_fixed_matrices(A, "np.linalg.matrix_rank"), hermitian=hermitian).S
    if tol is None:
        return sum(_is_kept(s, _default_share(x) if rtol is None else rtol), -1)
    return sum(computed("greater", s, expand_dims(as_floats(tol), -1)), -1)


@operation("linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Any, Array, Array]:
    x, y = as_fixed_matrices(a, "np.linalg.lstsq"), as_floats(b)
    if x.ndim != 2 or y.ndim not in (1, 2) or x.shape[0] != y.shape[0]:
        raise MatrixShapeError(
            f"np.linalg.lstsq needs one matrix and a b with as many rows, not the shapes {x.shape}"
            f" and {y.shape}"
        )
    fixed_size(y, 0, "np.linalg.lstsq")
    share = as_floats(_default_share(x, _EPSILON) if rcond is None else rcond)
    share = where((share > 0) & (share < 1), share, _EPSILON / 2)  # as LAPACK reads it
    factors = svd_of(x)
    is_kept = _is_kept(factors.S, share)
    is_tall = int(x.shape[0]) > int(x.shape[1])
    residuals = _Residuals() if is_tall else zeros(x.type.with_axes(0))
    return _pseudo_inverse(x, factors, is_kept) @ y, residuals, sum(is_kept), factors.S


@operation("polyfit")
def _polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    places, values, degree = as_floats(x), as_floats(y), as_int(deg, "deg", 0, _MOST_DEGREE)
    if places.ndim != 1 or values.ndim not in (1, 2) or values.shape[0] != places.shape[0]:
        raise ShapeError(
            f"np.polyfit needs a vector x and a y with as many rows, not the shapes {places.shape}"
            f" and {values.shape}"
        )
    if not (count := fixed_size(places, 0, "np.polyfit")):
        raise ShapeError("np.polyfit needs at least one point")
    column = [count, *(1,) * (values.ndim - 1)]
    powers = stack([places**power for power in range(degree, -1, -1)], -1)
    if w is not None:
        if (weights := as_floats(w)).shape != places.shape:
            raise ShapeError(f"np.polyfit needs {count} weights, not the shape {weights.shape}")
        powers, values = powers * weights[:, None], values * weights.reshape(column)
    scales = computed("sqrt", sum(powers * powers, 0))
    powers = powers / scales
    rcond = count * float(np.finfo(current().dtype).eps) if rcond is None else rcond
    scaled, residuals, rank, s = _lstsq(powers, values, rcond)
    coefficients = (scaled.T / scales).T
    if as_flag(full, "full"):
        return coefficients, residuals, rank, s, rcond
    is_unscaled = isinstance(cov, str) and cov == "unscaled"
    if not (is_unscaled or as_flag(cov, "cov")):
        return coefficients
    covariance = inv(powers.T @ powers) / (scales[:, None] * scales)
    covariance = covariance[..., None] if values.ndim == 2 else covariance
    if is_unscaled:
        return coefficients, covariance
    if count <= degree + 1:
        raise ValueError("np.polyfit needs more points than coefficients to scale the covariance")
    return coefficients, covariance * sum((powers @ scaled - values) ** 2, 0) / (count - degree - 1)
