"""Every network here is sound, though a careless reading would find a mismatch in it."""

import dataclasses
import enum
import sys
from typing import TYPE_CHECKING, Any, Final

import sizes

import grenade as g

if len(sys.argv) < 0:
    from other_sizes import WIDTH
else:
    from sizes import WIDTH  # type: ignore[misc, unused-ignore]

if TYPE_CHECKING:
    hidden_from_mypy = g.BatchNorm(3)
else:
    hidden_from_mypy = g.BatchNorm(4)

setting = 3
replaced = g.BatchNorm(3)


class Size(enum.IntEnum):
    SMALL = enum.auto()
    LARGE = 4


class Widen(g.CustomLayer):
    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0] + 1,)


class Lenient(g.Network):
    def __init__(self, shape: int, *layers: g.Layer) -> None:
        super().__init__(shape + 1, *layers)


def conditionals(wide: bool = True) -> None:
    chosen = g.BatchNorm(3) if not wide else g.BatchNorm(4)
    g.Network(4, chosen, g.BatchNorm(4 if wide else 3), (wide and g.BatchNorm(4)) or g.BatchNorm(3))
    if wide:  # noqa: SIM108
        layer = g.BatchNorm(4)
    else:
        layer = g.BatchNorm(3)
    g.Network(4, layer, hidden_from_mypy)


def rebinding() -> None:
    layer = g.BatchNorm(3)
    layer = g.BatchNorm(4)
    alias = layer
    size = 3
    size += 1
    g.Network(size, layer, alias, g.BatchNorm(4))


def rebinding_by_other_statements() -> None:
    looped, matched, walrus, opened = 3, 3, 3, 3
    for looped in [4]:  # noqa: B007
        pass
    match 4:
        case matched:
            pass
    [walrus := 4 for _ in range(1)]
    [opened] = [4]
    g.Network(4, g.BatchNorm(looped))
    g.Network(4, g.BatchNorm(matched))
    g.Network(4, g.BatchNorm(walrus))
    g.Network(4, g.BatchNorm(opened))


def rebinding_from_afar() -> None:
    global replaced
    replaced = g.BatchNorm(4)
    size = 3

    def grow() -> None:
        nonlocal size
        size = 4

    grow()
    g.Network(4, replaced)
    g.Network(4, g.BatchNorm(size))


def shadowing() -> None:
    size = 3
    [g.Network(4, g.BatchNorm(size)) for size in [4]]
    (lambda size: g.Network(4, g.BatchNorm(size)))(size + 1)


def parameters(size: int = 3) -> None:
    if size == 4:
        g.Network(4, g.BatchNorm(size))
    g.Network((size, 4), g.LayerNorm(4))
    g.Network(2 * size, g.Reshape(2, size), g.Flatten(), g.BatchNorm(6))
    g.Network(4, g.FullyConnected(4, size), g.BatchNorm(3))
    g.Network((1, 9, 9), g.Convolution(1, 1, 3, stride=size), g.Reshape(9))
    g.Network((1, 9, 9), g.Pooling(size), g.Reshape(9))
    g.RecurrentNetwork(2, g.Bidirectional(g.GRU(2, 2), last=size == 3), g.Reshape(4))


def lists() -> None:
    layers = [g.BatchNorm(3), g.BatchNorm(4)]
    g.Network(4, layers[len(layers) - 1])
    layers.pop(0)
    g.Network(4, *layers)
    for layer in layers:
        g.Network(4, layer)
    shape = [3]
    shape[0] = 4
    g.Network(shape, g.BatchNorm(4))


def unpacking() -> None:
    options: dict[str, Any] = {"padding": 1}
    g.Network((1, 2, 2), g.Convolution(1, 1, 3, **options))
    widening = [g.FullyConnected(n, n + 1) for n in range(3, 5)]
    g.Network(3, *widening, g.BatchNorm(5))
    g.Network(3, g.Sequential(*widening), g.BatchNorm(5))
    g.Network(3, (g.Relu(), *widening)[1], g.BatchNorm(4))


def derived_layers() -> None:
    narrow = g.FullyConnected(3, 3)
    g.Network(4, dataclasses.replace(narrow, inputs=4))
    g.Network(4, g.Network(3, g.FullyConnected(3, 4), g.Relu())[1:])


def users_classes() -> None:
    g.Network(3, Widen(), g.BatchNorm(4))
    Lenient(3, g.BatchNorm(4))


def constants_that_are_not_literals() -> None:
    g.Network(4, g.BatchNorm(WIDTH))
    g.Network(4, g.BatchNorm(sizes.EITHER))
    g.Network(4, g.BatchNorm(sizes.LARGEST))
    g.Network(4, g.BatchNorm(int(Size.LARGE)))


def variables_that_others_may_set() -> None:
    sys.modules[__name__].setting = 4  # type: ignore[attr-defined]
    sizes.plain = sizes.Config.plain = 4
    sizes.dense = g.FullyConnected(4, 4)
    g.Network(4, g.BatchNorm(setting))
    g.Network(4, g.BatchNorm(sizes.plain))
    g.Network(4, g.BatchNorm(sizes.Config.plain))
    g.Network(4, sizes.dense)


def an_error_that_is_meant() -> None:
    try:
        g.Network(3, g.BatchNorm(4))  # type: ignore[shape]
    except g.ShapeError:
        return


def arithmetic_that_must_not_be_attempted(run: bool = False) -> None:
    if run:
        huge: Final = 9**9**9
        g.Network(huge, g.BatchNorm(1 << 10**12))
        g.Network(3, g.BatchNorm(1 // 0))
        g.Network(3, *[g.Relu()] * 10**15)
        g.Network(3, g.Dropout(2.0), g.BatchNorm(4))
