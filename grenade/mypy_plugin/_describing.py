"""Builds real layer descriptions from arguments of which some may be unknown."""

import contextlib
import dataclasses
import functools
import inspect
from typing import Any, NoReturn

from grenade._base.errors import ShapeError
from grenade._model.built_in import BUILT_IN
from grenade._model.layer import Layer
from grenade._model.tree import Site
from grenade._network import Network
from grenade._program import Array
from grenade.layers._block import Block

KINDS = {f"{kind.__module__}.{kind.__qualname__}": kind for kind in BUILT_IN.values()}
"""Every built-in layer, by the full name that mypy knows it under."""

_NO_BEARING_ON_SHAPES = frozenset(
    {"init", "bias", "affine", "elementwise_affine", "eps", "momentum", "rate", "activation"}
    | {"negative_slope", "alpha", "approximate", "beta", "threshold", "count_include_pad"}
    | {"count", "padding_index", "max_norm", "scale_by_frequency", "sparse", "groups"}
)


class _CannotKnow(Exception):
    """A shape rule came to something that only running the program would tell."""


def _give_up(layer: Layer) -> NoReturn:
    raise _CannotKnow


class _Unknown(Layer):
    """Any value that does not fold. It passes for a layer, so that those before it are checked."""

    def _trace_forward(self, x: Array, site: Site) -> Array:
        raise _CannotKnow

    def __bool__(self) -> bool:
        raise _CannotKnow

    def __repr__(self) -> str:
        return "..."


UNKNOWN: Layer = _Unknown()


def describe(kind: type[Layer], positional: list[Any], keywords: dict[str, Any]) -> Layer:
    """`kind(*positional, **keywords)` with no weights, or UNKNOWN. Raises its `ShapeError`."""
    if issubclass(kind, Network):
        return _checked_network(kind, *positional) if positional else UNKNOWN
    if issubclass(kind, Block) or not any(v is UNKNOWN for v in (*positional, *keywords.values())):
        return _construct(kind, *positional, **keywords)
    return _partly_known(kind, positional, keywords)


def _construct(constructor: Any, /, *positional: object, **keywords: object) -> Layer:
    try:
        layer: Layer = constructor(*positional, **keywords)
    except ShapeError:
        raise
    except (TypeError, ValueError):  # how a constructor refuses arguments, which is not our subject
        return UNKNOWN
    return layer


def _checked_network(kind: type[Network], shape: Any, *layers: object) -> Layer:
    if isinstance(shape, Layer):
        return UNKNOWN
    shape = kind._input_shape(shape)
    network = _construct(kind._described, shape, *layers)
    with contextlib.suppress(_CannotKnow):  # what it expects is still of use, where it is nested
        network.output_shape(shape)
    return network


def _partly_known(kind: type[Layer], positional: list[Any], keywords: dict[str, Any]) -> Layer:
    """A description that gives up only when its shape rule reads an unknown setting.

    So `Dropout(rate)` hides nothing, and `FullyConnected(256, classes)` still expects 256.
    """
    if not dataclasses.is_dataclass(kind):
        return UNKNOWN
    signature = inspect.signature(kind)
    try:
        call = signature.bind(*positional, **keywords)
    except TypeError:
        return UNKNOWN
    call.apply_defaults()
    unknown = tuple(name for name, value in call.arguments.items() if value is UNKNOWN)
    defaults = {name: signature.parameters[name].default for name in unknown}
    stand_ins = {name: 1 if d is signature.empty else d for name, d in defaults.items()}
    settings = call.arguments | stand_ins
    try:
        trial = _construct(kind, **settings)
    except ShapeError:
        return UNKNOWN
    if trial is UNKNOWN or vars(trial) != settings:  # it derived something, perhaps from a stand-in
        return UNKNOWN
    layer = object.__new__(_guarding(kind, unknown))
    vars(layer).update(vars(trial))
    return layer


@functools.cache
def _guarding(kind: type[Layer], settings: tuple[str, ...]) -> type[Layer]:
    """The settings hold stand-ins, which are never shown, nor read if a shape may follow."""

    def arguments(layer: Layer) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return kind._arguments(layer._altered(**dict.fromkeys(settings, UNKNOWN)))

    guards = {name: property(_give_up) for name in settings if name not in _NO_BEARING_ON_SHAPES}
    return type(kind.__name__, (kind,), {**guards, "_arguments": arguments})
