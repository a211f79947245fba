"""The methods that make a traced array look like NumPy's. Each is an `apply`, or a refusal."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from grenade._program import namespace, refusals
from grenade._program.operators import ACTIVE_TRACE, TAKING_FUNCTIONS, apply

_Array = TypeVar("_Array")
_Bound = TypeVar("_Bound", covariant=True)


class _BoundMethod(Protocol[_Bound]):
    def __call__(self, *args: Any, **kwargs: Any) -> _Bound: ...


class _Method(Protocol):
    """For type checkers: it gives another array."""

    @overload
    def __get__(self, array: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, array: _Array, owner: type) -> _BoundMethod[_Array]: ...


def _method(name: str) -> _Method:
    def method(self: object, *args: Any, **kwargs: Any) -> Any:
        return apply(name, self, *args, **kwargs)

    method.__doc__ = f"np.{name} of this array."
    method.__annotations__["return"] = Self
    return method


def _operator(name: str) -> Callable[[_Array, Any], _Array]:
    def operator(self: Any, other: Any) -> Any:
        defers = getattr(type(other), "__array_ufunc__", True) is None  # by NumPy's convention
        return NotImplemented if defers else apply(name, self, other)

    return operator


def _reflected(name: str) -> Callable[[_Array, Any], _Array]:
    return lambda self, other: apply(name, other, self)


def _refusal(error: Callable[[], Exception]) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise error()

    return refuse


def _one_or_all(given: tuple[Any, ...]) -> Any:
    return given[0] if len(given) == 1 else given


def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    return apply(name, *inputs, **kwargs)


class Methods:
    __slots__ = ()

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __divmod__, __rdivmod__ = _operator("divmod"), _reflected("divmod")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("absolute"), _method("invert")
    __getitem__ = _operator("getitem")

    def __eq__(self, other: object) -> Any:
        return False if other is None else apply("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return True if other is None else apply("not_equal", self, other)

    __hash__ = object.__hash__

    sum, mean, prod = _method("sum"), _method("mean"), _method("prod")
    max, min, var, std = _method("max"), _method("min"), _method("var"), _method("std")
    any, all = _method("any"), _method("all")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    cumsum, cumprod = _method("cumsum"), _method("cumprod")
    astype, copy, clip = _method("astype"), _method("copy"), _method("clip")
    round = __round__ = _method("round")
    ravel = _method("ravel")
    squeeze, swapaxes, repeat = _method("squeeze"), _method("swapaxes"), _method("repeat")
    take, diagonal = _method("take"), _method("diagonal")
    dot, trace = _method("dot"), _method("trace")
    searchsorted, argpartition = _method("searchsorted"), _method("argpartition")

    def reshape(self, *shape: Any, **kwargs: Any) -> Self:
        """np.reshape of this array."""
        return apply("reshape", self, _one_or_all(shape), **kwargs)  # type: ignore[no-any-return]

    def flatten(self, *args: Any, **kwargs: Any) -> Self:
        """A copy of np.ravel of this array."""
        return self.ravel(*args, **kwargs).copy()

    def transpose(self, *axes: Any) -> Self:
        """np.transpose of this array."""
        return apply("transpose", self, _one_or_all(axes) if axes else None)  # type: ignore[no-any-return]

    @property
    def T(self) -> Self:
        """With its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Self:
        """With its last two axes exchanged."""
        return self.swapaxes(-1, -2)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise refusals.escaped()  # only a `Handle` can change

    def fill(self, value: Any) -> None:
        """Makes every element that number."""
        self[...] = value

    def sort(self, axis: int = -1, **kwargs: Any) -> None:
        """Sorts it in place."""
        self[...] = apply("sort", self, axis, **kwargs)

    def put(self, indices: Any, values: Any) -> None:
        """np.put of this array."""
        apply("put", self, indices, values)

    device = "cpu"

    def to_device(self, device: str, /) -> Self:
        """For the array API."""
        return self

    @property
    def real(self) -> Self:
        """np.real of this array."""
        return apply("real", self)  # type: ignore[no-any-return]

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Self:
        """np.imag of this array."""
        return apply("imag", self)  # type: ignore[no-any-return]

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def conjugate(self) -> Self:
        """np.conjugate of a complex array. A real one is its own, as in NumPy."""
        return apply("conjugate", self) if apply("iscomplexobj", self) else self

    conj = conjugate

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def __iter__(self) -> Iterator[Self]:
        items: tuple[Self, ...] = apply("unstack", self)
        return iter(items)

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        return apply_ufunc(*args, **kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if name in TAKING_FUNCTIONS:
            return TAKING_FUNCTIONS[name](*args, **kwargs)
        return apply(name, *args, **kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return namespace

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """A real number goes into an array of objects. NumPy would go wrong on any other there."""
        if (library := refusals.foreign_caller()) is not None:
            raise refusals.foreign(library)
        trace = ACTIVE_TRACE.get()
        if self.ndim or self.dtype.kind in "bc" or dtype not in (None, object) or trace is None:
            raise refusals.made_array()
        trace.has_arrays_of_objects = True
        holder = np.empty(1, object)
        holder.fill(self)
        return holder.reshape(())

    __bool__ = __contains__ = _refusal(refusals.branched)
    __float__, __complex__ = _refusal(refusals.made_float), _refusal(refusals.made_complex)
    __int__ = __index__ = _refusal(refusals.made_int)
    __torch_function__: Any = classmethod(_refusal(lambda: refusals.foreign("torch")))

    if not TYPE_CHECKING:  # which is to go on reporting misspelt names

        def __getattr__(self, name):
            raise refusals.no_attribute(name)
