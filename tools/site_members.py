"""A Griffe extension that describes the public names as Python has them.

Their source will not do: decorators write most constructors, and private bases hold many methods.
"""

import functools
import importlib
import inspect
import re
from typing import Any

import griffe

import grenade

MODULES = "", ".data", ".interop", ".kernels", ".mypy_plugin", ".sklearn", ".updates"
MADE_BY_GRENADE = grenade.Array, grenade.Stream, grenade.Tape, grenade.Tensors


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for suffix in MODULES:
            module = importlib.import_module(f"grenade{suffix}")
            described = pkg.modules[suffix[1:]] if suffix else pkg
            for name in module.__all__:
                value = getattr(module, name)
                describe = _class if inspect.isclass(value) else _function
                described.members.pop(name, None)
                described.set_member(name, describe(name, value))


def _class(name: str, kind: Any) -> griffe.Class:
    described = griffe.Class(name, docstring=_docstring(kind))
    if inspect.isfunction(kind.__init__) and kind not in MADE_BY_GRENADE:
        described.set_member("__init__", _function("__init__", kind.__init__))
        described["__init__"].docstring = None
    for key in _own_members(kind):
        member = inspect.getattr_static(kind, key)
        if isinstance(member, property | functools.cached_property):
            described.set_member(key, griffe.Attribute(key, docstring=_docstring(member)))
        elif inspect.isroutine(getattr(kind, key)):
            described.set_member(key, _function(key, getattr(kind, key)))
    return described


def _own_members(kind: type) -> list[str]:
    """Its public attributes, but for those that the reference has under a base, or not at all."""
    if kind.__name__ == "Array":  # its methods are NumPy's
        return ["dtype", "ndim", "shape", "size"]
    bases = kind.__mro__[1:]
    # A public base is in "grenade" itself, and a private one in a module below that.
    elsewhere = [base for base in bases if not base.__module__.startswith("grenade.")]
    known = {key for base in elsewhere for key in dir(base)} - {"score", "transform"}
    known |= {"forward"} if kind is not grenade.CustomLayer else set()
    known -= {"output_shape"} if kind is grenade.CustomLayer else set()
    names = (key for key in dir(kind) if not key.startswith("_") and not key.endswith("_request"))
    return [key for key in names if key not in known and hasattr(kind, key)]


def _function(name: str, function: Any) -> griffe.Function:
    signature = inspect.signature(function)
    parameters = (
        griffe.Parameter(
            each.name,
            annotation=_type(each.annotation),
            kind=griffe.ParameterKind(each.kind.description),
            default=None if each.default is each.empty else _default(each.default),
        )
        for each in signature.parameters.values()
    )
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        returns=_type(signature.return_annotation),
        docstring=_docstring(function),
    )


def _docstring(value: object) -> griffe.Docstring:
    return griffe.Docstring(inspect.getdoc(value) or "", parser="google")


def _default(value: object) -> str:
    return f"np.{value.__name__}" if inspect.isclass(value) else repr(value)


def _type(annotation: object) -> str | None:
    """By the name that `grenade.typing` has for it, or else without the modules of its names."""
    if annotation is inspect.Signature.empty:
        return None
    for name in grenade.typing.__all__:
        if annotation == getattr(grenade.typing, name):
            return name
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"(\w+\.)+(?=[A-Za-z])|~", "", text)
    return text.replace("ndarray[tuple[Any, ...], dtype[floating]]", "Floats")
