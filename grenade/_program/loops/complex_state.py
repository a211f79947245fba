"""A scan with complex arrays is a scan of their parts."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from grenade._program.loops.arguments import alike, as_pair, filled, named
from grenade._program.numpy.arguments import is_complex
from grenade._program.numpy.complex_numbers.parts import joined, parts
from grenade._program.trace import current

RealScan = Callable[[Any, Any, Any, Any], tuple[Any, Any]]


class _BecomesComplex(Exception):
    """Its argument names the arrays of a real state that the step has made complex."""


def scan_of_parts(scan: RealScan, step: Any, state: Any, xs: Any, length: Any) -> tuple[Any, Any]:
    """Each complex array is {"real": ..., "imag": ...} to `scan`, and so in a layer's state."""
    in_state, in_xs, y = _complex_in(state), _complex_in(xs), None

    def real_step(before: Any, x: Any) -> tuple[Any, Any]:
        nonlocal y
        after, y = as_pair(step(_joined(state, before, in_state), _joined(xs, x, in_xs)))
        if (found := _complex_in(after)) or in_state:
            alike(_real_parts(state), _real_parts(after), "state")
        if not found <= in_state:
            current().iteration.cut()
            raise _BecomesComplex(found)
        return _split(after, in_state), _split(y, _complex_in(y))

    while True:
        try:
            last, ys = scan(real_step, _split(state, in_state), _split(xs, in_xs), length)
        except _BecomesComplex as more:
            in_state |= more.args[0]
        else:
            return _joined(state, last, in_state), _joined(y, ys, _complex_in(y))


def _complex_in(tree: Any) -> set[str]:
    return {name for name, leaf in named(tree, "").items() if is_complex(leaf)}


def _real_parts(tree: Any) -> Mapping[str, Any]:
    return {name: parts(leaf)[0] for name, leaf in named(tree, "state").items()}


def _split(tree: Any, chosen: Collection[str]) -> Any:
    def pair(z: Any) -> dict[str, Any]:
        return dict(zip(("real", "imag"), parts(joined(*parts(z))), strict=True))

    return filled(tree, (pair(x) if name in chosen else x for name, x in named(tree, "").items()))


def _joined(like: Any, tree: Any, chosen: Collection[str]) -> Any:
    """Undoes `_split`, for a tree that was like `like`."""
    leaves = iter(named(tree, "").values())
    names = named(like, "")
    return filled(
        like, (joined(next(leaves), next(leaves)) if n in chosen else next(leaves) for n in names)
    )
