"""`vmap`: a function of one sample as a function of many."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from grenade._base.errors import ShapeError
from grenade._program import Array, Padded, Type
from grenade._program import public_array as public
from grenade._program.flattening import flattened
from grenade._program.loops.stacks import as_sequence, as_stack
from grenade._program.loops.vectorizing import vectorized
from grenade._program.numpy.arguments import on_complex, operation
from grenade._program.numpy.steps import in_step, keep_batch_first
from grenade._program.operators import OPERATIONS, apply
from grenade._program.recording import Followable, Inner, call_users
from grenade._program.trees import as_plain, filled, named, tree_leaves
from grenade._transforms.compiling import Transformed, name_of, own_copies
from grenade._transforms.signatures import (
    Arguments,
    ByDict,
    DerivativeFunction,
    Others,
    Result,
    TransformedFunction,
)
from grenade.layers._layer import Layer


@overload
def vmap(
    function: Layer, in_axes: int | Sequence[object] | None = 0
) -> TransformedFunction[..., public.Array]: ...
@overload
def vmap(
    function: DerivativeFunction[Others, Result, object, ByDict],
    in_axes: int | Sequence[object] | None = 0,
) -> DerivativeFunction[Others, Result, ByDict, ByDict]: ...
@overload
def vmap(
    function: Callable[Arguments, Result], in_axes: int | Sequence[object] | None = 0
) -> TransformedFunction[Arguments, Result]: ...
def vmap(
    function: Callable[..., object], in_axes: int | Sequence[object] | None = 0
) -> Callable[..., object]:
    """The function applied at each place along an axis of its arguments, with its results stacked.

    Each sample draws its own random numbers.

    Args:
        function: A function of one sample, as for `jit`.
        in_axes: The axis to map, or a tuple with one for each argument. None gives an argument
            whole to every sample, as a network must be.

    Examples:
        >>> rows = np.array([[1.0, 2.0], [3.0, 4.0]])
        >>> g.vmap(lambda row, w: row @ w, (0, None))(rows, np.ones(2)).tolist()
        [3.0, 7.0]
    """

    def mapped(*arguments: Any, **keywords: Any) -> Any:
        if isinstance(in_axes, tuple | list) and len(in_axes) != len(arguments):
            raise ValueError(
                f"vmap: in_axes has {len(in_axes)} entries, and {name_of(function)} is given"
                f" {len(arguments)} arguments"
            )
        leaves = named(arguments, "argument ") | named(keywords, "keyword ")
        axes = _axes("argument ", arguments, in_axes) | _axes("keyword ", keywords, 0)
        moved = {
            name: _in_front(name, leaves[name], axis)
            for name, axis in axes.items()
            if axis is not None and not isinstance(leaves[name], str | bool)
        }

        def of_one(slices: dict[str, Any]) -> Any:
            own = filled([arguments, keywords], (own_copies(leaves) | slices).values())
            return as_plain(call_users(function, *own[0], **own[1]))

        return apply("vmap", Inner(of_one, name_of(function)), moved)

    return Transformed(mapped, function, "vmap")


def _axes(name: str, tree: Any, axes: Any) -> dict[str, int | None]:
    """The axis of each leaf. `axes` has the containers of the tree, as deep as it likes."""
    if axes is None or (isinstance(axes, int | np.integer) and not isinstance(axes, bool)):
        return dict.fromkeys(named(tree, name), axes)  # type: ignore[arg-type]
    if isinstance(axes, Mapping) and isinstance(tree, Mapping) and axes.keys() == tree.keys():
        keys: Any = tree
    elif (
        isinstance(axes, tuple | list) and isinstance(tree, tuple | list) and len(axes) == len(tree)
    ):
        keys = range(len(tree))
    else:
        raise ValueError(
            f"vmap: in_axes has {axes!r:.80} for {name.strip()}, which it does not fit"
        )
    return {
        k: a for key in keys for k, a in _axes(f"{name}[{key!r}]", tree[key], axes[key]).items()
    }


def _in_front(name: str, x: Any, axis: int) -> Any:
    if isinstance(x, Followable) or callable(x):
        raise TypeError(f"vmap: {name} is no array, so its entry of in_axes must be None")
    if not -np.ndim(x) <= axis < np.ndim(x):
        raise ShapeError(
            f"vmap: {name} has the shape {np.shape(x)}, and so no axis {axis} to map",
            fix="None in in_axes gives an argument whole to every sample",
        )
    return np.moveaxis(x, axis, 0)


@on_complex("vmap")
@operation("vmap")
def _vmap(function: Any, xs: Any) -> Any:
    arrays, as_x = flattened(xs, "")
    if not arrays:
        raise ValueError("vmap needs an array to map: not every entry of in_axes can be None")
    if not all(x.ndim for x in arrays.values()) or len({x.shape[0] for x in arrays.values()}) > 1:
        found = (f"{name[2:-2]} has {x.shape[:1]}" for name, x in arrays.items())
        raise ShapeError(f"vmap needs one size along the axes that it maps: {', '.join(found)}")
    sequences = in_step([*arrays.values()], 0)
    for x in sequences:
        keep_batch_first(x, "vmap", unless=False)
    if any(isinstance(x.type.axes[0], Padded) for x in sequences):  # only a scan heeds lengths
        return OPERATIONS["scan"](lambda _, x: (None, function(x)), None, xs, None)[1]
    count, types, rebuild = sequences[0].shape[0], list[Type](), list[Any]()

    def of_one(*slices: Array) -> list[Array]:
        y = function(as_x(slices))
        if any(isinstance(leaf, Followable) for leaf in tree_leaves(y)):
            raise TypeError("vmap cannot stack networks; return their parameters")
        results, as_y = flattened(y, "")
        types.extend(each.type for each in results.values())
        rebuild.append(as_y)
        return [*results.values()]

    given = [(as_stack(x), x.type.with_axis(0)) for x in sequences]
    stacks = vectorized(of_one, count, given)
    return rebuild[0](as_sequence(*pair, count) for pair in zip(stacks, types, strict=True))
