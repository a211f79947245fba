"""`np.fft`, and slices of its results."""

from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._program.numpy.arguments import (
    MOST_AXES,
    as_array,
    as_axes,
    as_axis,
    as_int,
    is_complex,
    listed,
    on_complex,
    operation,
)
from grenade._program.numpy.complex_numbers.linear import on_parts
from grenade._program.numpy.complex_numbers.parts import joined, parts
from grenade._program.numpy.complex_numbers.transforms import Spectrum, Transform, transformed
from grenade._program.numpy.indexing import getitem
from grenade._program.numpy.joining import roll
from grenade._program.numpy.steps import fixed_size
from grenade._program.trace import Array, current

_LONGEST = 2**24
_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""The power of n that a forward transform is divided by. Its inverse has the rest."""


def _signal(a: Any, name: str) -> tuple[Array, ...]:
    if not is_complex(a):
        return parts(a)[:1]
    if name in ("rfft", "ihfft"):
        raise TypeError(f"np.fft.{name} takes real numbers; use np.fft.fft, or give it z.real")
    return parts(joined(*parts(a)))


def _transform(
    function: str, x: Array, n: Any, axis: Any, norm: Any, *, is_inverse: bool
) -> Transform:
    axis = as_axis(axis, x)
    size = fixed_size(x, axis, "a Fourier transform")
    if n is None:
        n = 2 * (size - 1) if function == "irfft" else size
    n = as_int(n, "the number of points of a transform", 1, _LONGEST)
    as_int(size, "the size of an axis that is transformed", 0, _LONGEST)
    if not isinstance(norm, str | None) or norm not in _POWERS:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r:.80}')
    scale = n ** -(1 - _POWERS[norm] if is_inverse else _POWERS[norm])
    return Transform(function, axis, n, scale, range(n // 2 + 1 if function == "rfft" else n))


def _along_one(name: str) -> None:
    function = {"hfft": "irfft", "ihfft": "rfft"}.get(name, name)

    def meaning(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
        x, *imag = _signal(a, name)
        transform = _transform(function, x, n, axis, norm, is_inverse=name.startswith("i"))
        y = transformed([x, *(-each if name == "hfft" else each for each in imag)], [transform])
        return y.conj() if name == "ihfft" else y

    on_complex(f"fft.{name}")(operation(f"fft.{name}")(meaning))


def _along_several(name: str, usual_axes: tuple[int, ...] | None) -> None:
    last = name[:-1]
    is_inverse = name.startswith("i")

    def meaning(a: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None) -> Array:
        signal = _signal(a, last)
        x = signal[0]
        if axes is None:
            axes = range(-(x.ndim if s is None else len(listed(s))), 0)
        chosen = [as_axis(axis, x) for axis in listed(axes)]
        counts = [None] * len(chosen) if s is None else listed(s)
        if len(counts) != as_int(len(chosen), "the number of axes", 1, MOST_AXES):
            raise ShapeError(f"s has {len(counts)} sizes, for {len(chosen)} axes")
        if len({*chosen}) < len(chosen):
            raise ValueError("an axis is repeated; transform along it in a call of its own")
        functions = ["ifft" if is_inverse else "fft"] * (len(chosen) - 1) + [last]
        transforms = [
            _transform(function, x, _points(n, x, axis), axis, norm, is_inverse=is_inverse)
            for function, n, axis in zip(functions, counts, chosen, strict=True)
        ]
        return transformed(signal, transforms if last == "irfft" else transforms[::-1])

    on_complex(f"fft.{name}")(operation(f"fft.{name}")(meaning))


def _points(n: Any, x: Array, axis: int) -> Any:
    """In `s`, -1 is the size of the axis."""
    return x.shape[axis] if n is not None and as_int(n, "a size in s") == -1 else n


def _shift(name: str, direction: int) -> None:
    def meaning(x: Any, axes: Any = None) -> Array:
        y = as_array(x)
        for axis in as_axes(axes, y):
            y = roll(y, direction * (fixed_size(y, axis, f"np.fft.{name}") // 2), axis)
        return y

    operation(f"fft.{name}")(meaning)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _along_one(_name)
for _name in ("fft", "ifft", "rfft", "irfft"):
    _along_several(f"{_name}2", (-2, -1))
    _along_several(f"{_name}n", None)
_shift("fftshift", 1)
_shift("ifftshift", -1)


@on_complex("getitem")
def _getitem(a: Any, index: Any) -> Any:
    """The low modes of a transform are computed on their own."""
    y = on_parts("getitem", a, index)
    spectrum = current().producer(a).primitive if isinstance(a, Array) else None
    if not isinstance(spectrum, Spectrum) or not (slices := _slices(index, a.ndim)):
        return y
    fewer = [each._replace(wanted=each.wanted[slices[each.axis]]) for each in spectrum.transforms]
    changed = [each for each in fewer if each not in spectrum.transforms]
    if not changed or not all(map(_is_few, changed)):
        return y
    for each in fewer:
        slices[each.axis] = slice(None)
    return transformed([getitem(x, tuple(slices)) for x in spectrum.signal], fewer)


def _slices(index: Any, ndim: int) -> list[slice]:
    """One for each axis, if a valid index takes only runs of neighbours. Otherwise none."""
    items = [*index] if isinstance(index, tuple) else [index]
    if not all(item is ... or _is_run(item) for item in items):
        return []
    dots = items.index(...) if ... in items else len(items)
    slices = [item for item in items if item is not ...]
    return slices[:dots] + [slice(None)] * (ndim - len(slices)) + slices[dots:]


def _is_run(item: Any) -> bool:
    if not isinstance(item, slice) or item.step is not None:
        return False
    return all(isinstance(end, int | np.integer | None) for end in (item.start, item.stop))


def _is_few(transform: Transform) -> bool:
    """Whether they are low modes, which a loop over all the modes does not ask for."""
    wanted = transform.wanted
    is_low = wanted.start == 0 or wanted.stop == transform.n
    return is_low and transform.is_product(transform.n, 1 if transform.function == "rfft" else 2)
