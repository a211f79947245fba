"""Checks the matrices that `np.linalg` is given, and keeps their padding from raising errors."""

import functools
import operator
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._program.numpy.arguments import as_floats
from grenade._program.numpy.steps import any_padded, bare, fixed_size, lets_padding_in
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.linalg.matrices import identity
from grenade._program.primitives.movement import StridedSlice
from grenade._program.primitives.padding import is_real
from grenade._program.trace import Array, current
from grenade._program.types import Padded


class MatrixShapeError(ShapeError, np.linalg.LinAlgError):
    """A wrong shape, for which NumPy raises `LinAlgError`."""


def require_matrices(x: Array, what: str) -> Array:
    if x.ndim < 2:
        raise MatrixShapeError(f"{what} needs a matrix or a stack of them, not the shape {x.shape}")
    return x


def require_squares(x: Array, what: str) -> Array:
    if require_matrices(x, what).shape[-2] != x.shape[-1]:
        raise MatrixShapeError(f"{what} needs square matrices, not the shape {x.shape}")
    if x.type.axes[-2] != x.type.axes[-1]:
        raise lets_padding_in(f"{what} of rows and columns that differ in their lengths")
    return x


def as_squares(a: Any, what: str) -> Array:
    return require_squares(as_floats(a), what)


def as_fixed_matrices(a: Any, what: str) -> Array:
    """For a factorization, whose results have no padding that could stand for a matrix's."""
    x = require_matrices(as_floats(a), what)
    for axis in (x.ndim - 2, x.ndim - 1):
        fixed_size(x, axis, what)
    return x


def with_identity_padding(a: Array) -> Array:
    """With the identity's elements in all padding, and with the matrices' own axes bare.

    That includes a sample for which this iteration of a loop is padding.
    """
    axes = enumerate(a.type.all_axes)
    masks = [is_real(a, position) for position, axis in axes if isinstance(axis, Padded)]
    if (iteration := current().iteration) is not None:
        masks += iteration.masks_for(a.type)
    if not masks:
        return a
    rows, columns = a.shape[-2:]
    filling = identity(rows if rows == columns else max(int(rows), int(columns)))
    if rows != columns:
        filling = StridedSlice(0, 0, rows)(StridedSlice(1, 0, columns)(filling))
    y = where(functools.reduce(operator.and_, masks), a, filling)
    return bare(y, (a.ndim - 2, a.ndim - 1)) if any_padded(a.type.axes[-2:]) else y
