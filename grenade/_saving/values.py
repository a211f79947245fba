"""Plain Python values as JSON, and JSON that nobody has vouched for back into values."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from grenade._base.shapes import Time
from grenade._saving.container import Arrays, can_hold

_Field = TypeVar("_Field")
_Made = TypeVar("_Made")

# A recording may ask anything of anything, as a user's code may, and fails in as many ways.
_REFUSALS = (
    *(TypeError, ValueError, ArithmeticError, LookupError),
    *(AttributeError, NotImplementedError, MemoryError),
)


class NotPlainError(TypeError):
    """A value that only code could make again."""


class Encoder:
    """NumPy's values are added to `arrays`."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    def value(self, value: Any) -> object:
        """A JSON array stands for a tuple."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or kind in (bool, int, float, str, Time):
            return value
        if kind is complex or (
            isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "c"
        ):
            return {"complex": self.value((value.real, value.imag))}
        if kind in (tuple, list):
            items = [self.value(item) for item in value]
            return items if kind is tuple else {"list": items}
        if kind is dict:
            return {"dict": [self.value(pair) for pair in value.items()]}
        if (kind is np.ndarray or isinstance(value, np.generic)) and can_hold(np.asarray(value)):
            name = self._name_for(array := np.asarray(value))
            self.arrays[name] = array
            return {"array" if kind is np.ndarray else "scalar": name}
        raise NotPlainError(f"uses {value!r:.80}")

    def _name_for(self, array: np.ndarray[Any, Any]) -> str:
        return f"constant/{len(self.arrays)}"


class Decoder:
    """Takes what it uses out of `arrays`."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    def value(self, saved: object) -> Any:
        match saved:
            case None | bool() | int() | float() | str():
                return saved
            case list():
                return tuple(map(self.value, saved))
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"complex": [real, imag]}:
                return construct(_complex, "complex numbers", self.value(real), self.value(imag))
            case {"list": list(items)}:
                return list(self.value(items))
            case {"dict": list(pairs)}:
                return construct(dict, "a dict", self.value(pairs))
            case {"array": str(name)} if name in self.arrays:
                return self._take(name)
            case {"scalar": str(name)} if name in self.arrays:
                return self._take(name)[()]
        raise ValueError(f"its description has an unknown value, {saved!r:.80}")

    def _take(self, name: str) -> np.ndarray[Any, Any]:
        return self.arrays.pop(name)


def _complex(real: Any, imag: Any) -> Any:
    if type(real) is type(imag) is float:
        return complex(real, imag)
    if real.dtype.kind != "f" or (real.dtype, real.shape) != (imag.dtype, imag.shape):
        raise ValueError("their parts must be floats of one dtype and shape")
    z = np.empty(real.shape, np.result_type(real.dtype, np.complex64))
    z.real, z.imag, z.flags.writeable = real, imag, False
    return z if isinstance(real, np.ndarray) else z[()]


def encode(value: Any, arrays: Arrays) -> object:
    return Encoder(arrays).value(value)


def decode(saved: object, arrays: Arrays) -> Any:
    return Decoder(arrays).value(saved)


def field(record: object, name: str, kind: type[_Field], default: object = None) -> _Field:
    value = record.get(name, default) if isinstance(record, dict) else None
    if type(value) is not kind:
        raise ValueError(f"its description has no {kind.__name__} {name!r} in {record!r:.80}")
    return value


def count(record: object, name: str) -> int:
    value = field(record, name, int)
    if not 0 <= value < 2**63:
        raise ValueError(f"its description has {name} = {value}, which is out of range")
    return value


def construct(make: Callable[..., _Made], what: str, /, *arguments: Any, **keywords: Any) -> _Made:
    """Lets a constructor's own checks judge the file's values."""
    try:
        return make(*arguments, **keywords)
    except _REFUSALS as error:
        raise ValueError(f"its description of {what} is not valid: {error}") from None
