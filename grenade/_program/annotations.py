"""Holds a traced function to its jaxtyping annotations, such as `Float[g.Array, "time width"]`.

jaxtyping's own check imports JAX wherever that is installed, and knows no free sizes.
"""

import inspect
from collections.abc import Callable
from typing import Any

from grenade._base.blame import blame
from grenade._base.errors import ShapeError
from grenade._program.trace import Array


def call_as_annotated(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    hints = _array_hints(function)
    if not hints:
        return function(*arguments, **named)
    given = inspect.signature(function).bind(*arguments, **named).arguments
    sizes: dict[str, Any] = {}
    scope = {"self": getattr(function, "__self__", None), **given}

    def check(name: str, value: object) -> None:
        if name in hints and isinstance(value, Array):
            axes = eval(f"f{hints[name].dim_str!r}", {}, scope)  # as in jaxtyping: "{self.width}"
            known = ", ".join(f"{key} is {size}" for key, size in sizes.items() if key in axes)
            if not _fits(axes.split(), value.shape, sizes):
                subject = "returns" if name == "return" else f"gets {name} of"
                error = ShapeError(
                    f'{subject} shape {value.shape}, but its annotation says "{axes}"'
                    + (f", where {known}" if known else "")
                )
                code = inspect.unwrap(function).__code__
                blame(error, f"at {code.co_filename}:{code.co_firstlineno}")
                raise error

    for name, value in given.items():
        check(name, value)
    check("return", result := function(*arguments, **named))
    return result


def _array_hints(function: Callable[..., Any]) -> dict[str, Any]:
    if not inspect.isfunction(getattr(function, "__func__", function)):
        return {}
    try:
        hints = inspect.get_annotations(function, eval_str=True)
    except NameError:  # something that is imported only for type checkers
        return {}
    return {name: hint for name, hint in hints.items() if hasattr(hint, "dim_str")}


def _fits(axes: list[str], shape: tuple[Any, ...], sizes: dict[str, Any]) -> bool:
    """Names that are new are added to `sizes`."""
    found: list[Any] = list(shape)
    for index, axis in enumerate(axes):
        if axis == "..." or axis.lstrip("#?").startswith("*"):
            stop = max(len(shape) - (len(axes) - index - 1), index)
            found[index:stop] = [shape[index:stop]]
    return len(found) == len(axes) and all(map(_agrees, axes, found, [sizes] * len(axes)))


def _agrees(axis: str, size: Any, sizes: dict[str, Any]) -> bool:
    name = axis.rpartition("=")[2].lstrip("#*?")
    if name == "..." or name.startswith("_") or ("#" in axis[:2] and size == 1):
        return True
    if name.isidentifier():
        return bool(sizes.setdefault(name, size) == size)
    return bool(eval(name, {}, sizes) == size)
