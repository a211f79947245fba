"""Eigenvalues, singular values and QR."""

from typing import Any, NamedTuple

from grenade._program.numpy.arguments import as_flag, check_size, operation
from grenade._program.numpy.elementwise import computed, where
from grenade._program.numpy.indexing import take_along_axis
from grenade._program.numpy.joining import flip
from grenade._program.numpy.linalg.operands import (
    as_fixed_matrices,
    require_squares,
    with_identity_padding,
)
from grenade._program.primitives.linalg.matrices import as_rows, transposed
from grenade._program.primitives.linalg.orthogonal import QR, SVD, Eigh
from grenade._program.trace import Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


@operation("linalg.eigh")
def _eigh(a: Any, UPLO: Any = "L") -> EighResult:
    if not isinstance(UPLO, str) or UPLO.upper() not in ("L", "U"):
        raise ValueError('UPLO must be "L" or "U"')
    x = require_squares(as_fixed_matrices(a, what := "np.linalg.eigh"), what)
    return EighResult(*Eigh(upper=UPLO.upper() == "U").outputs(with_identity_padding(x)))


@operation("linalg.eigvalsh")
def _eigvalsh(a: Any, UPLO: Any = "L") -> Array:
    return _eigh(a, UPLO).eigenvalues


def svd_of(x: Array, *, full_matrices: bool = False, hermitian: Any = False) -> SVDResult:
    """For matrices that have been checked."""
    if not as_flag(hermitian, "hermitian"):
        s, u, vh = SVD(full_matrices).outputs(with_identity_padding(x))
        return SVDResult(u, s, vh)
    values, vectors = _eigh(x)
    order = flip(abs(values).argsort(), -1)
    values, vectors = (
        take_along_axis(values, order, -1),
        take_along_axis(vectors, as_rows(order), -1),
    )
    signs = where(computed("less", values, 0), -1.0, 1.0)
    return SVDResult(vectors, abs(values), transposed(vectors * as_rows(signs)))


@operation("linalg.svd")
def _svd(
    a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False
) -> SVDResult | Array:
    x, has_vectors = as_fixed_matrices(a, "np.linalg.svd"), as_flag(compute_uv, "compute_uv")
    is_full = as_flag(full_matrices, "full_matrices") and has_vectors
    found = svd_of(x, full_matrices=is_full, hermitian=hermitian)
    for each in found:
        check_size(each.shape)
    return found if has_vectors else found.S


@operation("linalg.svdvals")
def svdvals(x: Any, /) -> Array:
    return svd_of(as_fixed_matrices(x, "finding singular values")).S


@operation("linalg.qr")
def _qr(a: Any, mode: Any = "reduced") -> QRResult | Array:
    if not isinstance(mode, str) or mode not in ("reduced", "complete", "r"):
        raise ValueError('the mode of a traced np.linalg.qr must be "reduced", "complete" or "r"')
    x = with_identity_padding(as_fixed_matrices(a, "np.linalg.qr"))
    found = QRResult(*QR(complete=mode == "complete").outputs(x))
    check_size(found.Q.shape)
    return found.R if mode == "r" else found
