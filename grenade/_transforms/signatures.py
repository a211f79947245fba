"""The types through which a transformed function keeps the signature of the user's.

A keyword cannot be added to a `ParamSpec`, so a call with `seed=` has an overload of its own.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from grenade.layers._layer import Layer

Arguments = ParamSpec("Arguments")
Others = ParamSpec("Others")
Result = TypeVar("Result")
ByLayer = TypeVar("ByLayer")
ByDict = TypeVar("ByDict")

_Result = TypeVar("_Result", covariant=True)
_ByLayer = TypeVar("_ByLayer", covariant=True)
_ByDict = TypeVar("_ByDict", covariant=True)
_Array: TypeAlias = NDArray[Any] | np.number | float
_Tree: TypeAlias = Sequence[object] | Mapping[str, object]


class TransformedFunction(Protocol[Arguments, _Result]):
    """A function from `jit` or `vmap`. It takes the arguments of the original, and `seed=`."""

    __name__: str

    @overload
    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> _Result: ...
    @overload
    def __call__(self, *arguments: object, seed: int | None) -> _Result: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "TransformedFunction[Concatenate[Any, Others], Result]",
        instance: object,
        owner: type,
        /,
    ) -> "TransformedFunction[Others, Result]": ...


class DerivativeFunction(Protocol[Others, _Result, _ByLayer, _ByDict]):
    """A function from `grad` and its like, whose result depends on its first argument.

    No type can say that a derivative by a tuple, or by a nested dict, has the same containers.
    """

    __name__: str

    @overload
    def __call__(self, x: _Array, /, *others: Others.args, **named: Others.kwargs) -> _Result: ...
    @overload
    def __call__(self, x: Layer, /, *others: Others.args, **named: Others.kwargs) -> _ByLayer: ...
    @overload
    def __call__(
        self, x: Mapping[str, _Array], /, *others: Others.args, **named: Others.kwargs
    ) -> _ByDict: ...
    @overload
    def __call__(self, x: _Tree, /, *others: Others.args, **named: Others.kwargs) -> Any: ...
    @overload
    def __call__(self, x: _Array, /, *others: object, seed: int | None) -> _Result: ...
    @overload
    def __call__(self, x: Layer, /, *others: object, seed: int | None) -> _ByLayer: ...
    @overload
    def __call__(
        self, x: Mapping[str, _Array], /, *others: object, seed: int | None
    ) -> _ByDict: ...
    @overload
    def __call__(self, x: _Tree, /, *others: object, seed: int | None) -> Any: ...
