"""Calls of grenade's own classes and methods."""

import contextlib
from collections.abc import Callable
from typing import Any

from grenade._checker.machine import Machine
from grenade._checker.shapes import data, modules, networks, recipes
from grenade._checker.values import (
    GAP,
    Data,
    External,
    FunctionValue,
    Recipe,
    Training,
    Unknown,
    Value,
    has_gap,
    is_plain,
)
from grenade._losses import Loss
from grenade._losses.built_in import DIFFERENCE
from grenade._losses.traced import loss as traced_loss
from grenade._model.parameter import Parameter
from grenade._training.trainer import Trainer
from grenade.layers._built_in import BUILT_IN
from grenade.layers._module import Lambda

_SOME_LOSS = External("a loss of one sample")


class NotOurs(Exception):
    """A call that is not followed."""


def makes_layers(function: Value) -> bool:
    return type(function) is type and function in (*BUILT_IN.values(), Lambda, Parameter)


def call(m: Machine, function: Value, /, *positional: Value, **keywords: Value) -> Value:
    with contextlib.suppress(TypeError):  # the arguments do not suit
        if makes_layers(function):
            return _construct(m, function, *positional, **keywords)
        if has_gap(positional):
            raise NotOurs
        if function is traced_loss:
            m.unknown(positional, keywords)
            return _SOME_LOSS
        if function is Trainer:
            return _trainer(m, *positional, **keywords)
        if isinstance(function, type) and issubclass(function, Loss):
            return _loss(m, function, *positional, **keywords)
        if isinstance(function, Recipe):
            return _predict(m, function, *positional, **keywords)
        if isinstance(function, External) and function.path in _METHODS:
            return _METHODS[function.path](m, *positional, **keywords)
    raise NotOurs


def _construct(m: Machine, kind: Any, /, *positional: Value, **keywords: Value) -> Value:
    is_network = recipes.is_network(kind)
    given = modules.snapshot(m, (positional, *keywords.values()), of_modules=is_network)
    named = dict(zip(keywords, given[1:], strict=True))
    if is_network and given[0]:
        m.unknown(keywords)
        shape, *layers = given[0]
        if shape is GAP:
            shape, layers = Unknown(), [GAP, *layers]
        return networks.network(m, kind, shape, tuple(layers))
    if kind is Lambda:
        return _lambda(m, *positional, **keywords)
    if kind is Parameter:
        m.unknown(named.pop("init", None))
    return recipes.describe(m, kind, kind, recipes.arguments_for(kind, given[0], named))


def _lambda(m: Machine, function: Value) -> Value:
    real = modules.as_function(m, function)
    return recipes.describe(m, Lambda, lambda _: Lambda(real), [(None, function, recipes.AS_IT_IS)])


def _loss(m: Machine, kind: Any, /, *positional: Value, **keywords: Value) -> Value:
    with contextlib.suppress(ValueError):
        given, *named = modules.snapshot(m, (positional, *keywords.values()), of_modules=False)
        if all(map(is_plain, recipes.leaves((given, named)))):
            return kind(*given, **dict(zip(keywords, named, strict=True)))
    m.unknown(positional, keywords)
    return _SOME_LOSS


def _require_network(value: Value) -> Recipe:
    if isinstance(value, Recipe) and recipes.is_network(value.kind):
        return value
    raise NotOurs


def _predict(m: Machine, network: Value, /, x: Value, **others: Value) -> Value:
    data.check_input(m, _require_network(network), x)
    m.unknown(x, others)
    output = network.shapes and network.shapes.outputs.get("")
    if not output or not network.shapes.shape:
        return Unknown()
    return Data((GAP, *(axis if type(axis) is int else Unknown() for axis in output)))


def _run_forwards(m: Machine, network: Value, /, x: Value, **others: Value) -> Value:
    return Unknown(), _predict(m, network, x, **others)


def _jacobian(m: Machine, network: Value, /, x: Value, **others: Value) -> Value:
    return m.unknown(_predict(m, network, x, **others))


def _run_recurrent(m: Machine, network: Value, /, state: Value, x: Value) -> Value:
    data.check_input(m, _require_network(network), x, is_step=True)
    return m.unknown(state, x)


def _back_propagate(
    m: Machine, network: Value, /, x: Value, target: Value, loss: Value = None, **others: Value
) -> Value:
    """A loss that is unknown may be an objective, whose data need not fit."""
    _require_network(network)
    if loss is None or loss is _SOME_LOSS or isinstance(loss, Loss | FunctionValue):
        failures = len(m.failures)
        data.check_input(m, network, x)
        if len(m.failures) == failures:
            data.check_target(m, network, DIFFERENCE if loss is None else loss, x, target)
    return m.unknown(x, target, loss, others)


def _train(m: Machine, network: Value, /, optimizer: Value, *given: Value, **named: Value) -> Value:
    m.unknown(optimizer, _back_propagate(m, network, *given, **named))
    return network


def _alike(m: Machine, layer: Value, /, *positional: Value, **keywords: Value) -> Value:
    """Other weights, in the same shapes."""
    m.unknown(positional, keywords)
    return _require_network(layer)


def _initialized(m: Machine, layer: Value, /, shape: Value, **others: Value) -> Value:
    layer, shape = modules.snapshot(m, (layer, shape), of_modules=True)
    if not isinstance(layer, Recipe) or recipes.is_network(layer.kind) or type(shape) is dict:
        raise NotOurs
    return networks.on_shape(m, layer, shape)


def _output_shape(m: Machine, layer: Value, /, shape: Value) -> Value:
    root = getattr(_initialized(m, layer, shape), "shapes", None)
    return networks.as_value(root.outputs) if root else Unknown()


def _trainer(
    m: Machine, /, network: Value, optimizer: Value, loss: Value, **others: Value
) -> Value:
    m.unknown(optimizer, loss, others)
    return m.memory.new(Training(), (_require_network(network), loss))


def _held(m: Machine, trainer: Training) -> tuple[Value, Value]:
    if (held := m.memory.read(trainer)) is None:
        raise NotOurs
    return held  # type: ignore[no-any-return]


def _step(m: Machine, trainer: Training, /, x: Value, y: Value, **others: Value) -> Value:
    network, loss = _held(m, trainer)
    if y is not None:  # otherwise x holds batches
        _back_propagate(m, network, x, y, loss)
    return m.unknown(x, y, others, trainer if "callbacks" in others else None)


def _score(m: Machine, trainer: Training, /, x: Value, y: Value, **others: Value) -> Value:
    network, loss = _held(m, trainer)
    return m.unknown(_back_propagate(m, network, x, Unknown(), loss), y, others)


_METHODS: dict[str, Callable[..., Value]] = {
    "Layer.predict": _predict,
    "Layer.run_forwards": _run_forwards,
    "Layer.runForwards": _run_forwards,
    "Layer.jacobian": _jacobian,
    "Layer.run_recurrent": _run_recurrent,
    "Layer.back_propagate": _back_propagate,
    "Layer.train": _train,
    "Layer.apply_update": _alike,
    "Layer.with_parameters": _alike,
    "Layer.initialized": _initialized,
    "Layer.output_shape": _output_shape,
    "Trainer.step": _step,
    "Trainer.fit": _step,
    "Trainer.score": _score,
    "Trainer.predict": lambda m, trainer, /, *a, **k: _predict(m, _held(m, trainer)[0], *a, **k),
}
