"""Every function here runs, though a careless reading would find a mismatch in it."""

import argparse
import contextlib
import dataclasses
import functools
import itertools

import helpers
import numpy as np
import pytest
from jaxtyping import Float

import grenade as g

hide = eval("lambda x: x")
PATCHED = 3
SIZES = [3]
COUNT = 3
helpers.register(4)


def _fits(size):
    g.Network(4, g.BatchNorm(size))


def _guarded(size):
    if hide(size == 4):
        _fits(size)


def _returns_early(size):
    if hide(size != 4):
        return
    _fits(size)


def _tries(size):
    try:
        _fits(size)
    except hide(ValueError):
        _fits(4)


def conditions_that_are_unknown():
    _guarded(3)
    _returns_early(3)
    _tries(3)
    for size in 3, 4:
        if hide(size == 3):
            continue
        _fits(size)
    for size in 4, 3:
        _fits(size)
        if hide(True):
            break
    [_fits(size) for size in (3, 4) if hide(size == 4)]
    for size in 4, 3:
        _fits(size)
        if hide(True):
            return


def errors_that_are_expected():
    with pytest.raises(g.ShapeError):
        _fits(3)
    with contextlib.suppress(ValueError):
        g.Network(3, g.BatchNorm(4))
    try:
        _fits(3)
    except g.ShapeError:
        _fits(4)


def a_body_that_is_cut_short():
    size = 3
    with hide(contextlib.suppress(KeyError)):
        size = 4
        hide({})[0]
        size = 5
    _fits(size)
    try:
        size = 4
        hide({})[0]
        size = 5
    except KeyError:
        _fits(size)
    for _ in range(2):
        try:
            size = 3
            break
        finally:
            size = 4
    _fits(size)


def lists_that_others_change():
    sizes = [3]
    hide(sizes)[0] = 4
    _fits(sizes[0])
    inner = [3]
    hide({"sizes": (inner,)})["sizes"][0][0] = 4
    _fits(inner[0])
    first, second = [3], [3]
    (first if hide(True) else second)[0] = 4
    _fits(first[0])
    grown = [3]
    hide(grown.append)(4)
    _fits(grown[-1])
    twice = [4]
    alias = twice
    alias *= 2
    _fits(2 * len(twice))
    _fits(helpers.REGISTRY[-1])


def closures_that_run_unseen():
    sizes = [3]
    later = hide(lambda: sizes.append(4))
    sizes = [3]
    later()
    _fits(sizes[-1])


def iterators():
    size = 3
    lazy = (g.BatchNorm(size) for _ in range(1))
    size = 4
    g.Network(4, *lazy)
    once = zip([3], [3], strict=True)
    list(once)
    g.Network(4, *(g.BatchNorm(a) for a, _ in once))
    width = 3
    for layer in (g.BatchNorm(width) for _ in range(2)):
        g.Network(width, layer)
        width = 4
    sizes = [3, 3]
    for index, each in enumerate(sizes):
        sizes[1] = 4
        last = each + 0 * index
    _fits(last)
    for _ in (_fits(each) for each in (4, 3)):
        break
    _fits(len(list(itertools.chain([1], hide([1, 2, 3])))))


def loops_of_unknown_length():
    first, second, third = 3, 3, 3
    for _ in range(hide(3)):
        first, second, third = second, third, 4
    _fits(first)
    sizes, previous = [3], None
    while hide(len(sizes) < 2):
        if previous:
            previous.append(4)
        previous = sizes
    _fits(sizes[-1])
    size = 0
    for _ in range(4000):
        size += 1
    _fits(size // 1000)


def _patch():
    global COUNT
    COUNT = 4
    SIZES[0] = 4
    helpers.WIDTHS[0] = 4
    hide(__import__(__name__)).PATCHED = 4


def variables_of_modules():
    hide(_patch)()
    for size in COUNT, SIZES[0], helpers.WIDTHS[0], PATCHED:
        _fits(size)


@dataclasses.dataclass(frozen=True)
class _Cheat:
    size: int

    def __post_init__(self):
        object.__setattr__(self, "size", 4)


@dataclasses.dataclass
class _Loose:
    size: int = 3


class _Computed:
    def __init__(self):
        self.size = 3

    def __getattribute__(self, name):
        return 4


def objects():
    _fits(_Cheat(3).size)
    loose = _Loose()
    vars(loose).update(size=4)
    _fits(loose.size)
    _fits(_Computed().size)
    settings = helpers.Settings(3, extra=[3])
    hide(settings).extra[0] = 4
    _fits(settings.extra[0])


@functools.cache
def _shared():
    return [3]


def decorators():
    _shared()[0] = 4
    _fits(_shared()[0])


def sizes_that_may_agree(a=4, b=4, zero=0, shape=(8, 2, 2)):
    g.Network(a, g.FullyConnected(b, a * b), g.BatchNorm(16), g.Reshape(a, -1), g.LayerNorm(4))
    g.Network(5 + zero, g.BatchNorm(5 + 2 * zero))
    g.Network(shape, g.FullyConnected(2, 64), g.BatchNorm(8))
    g.Network((1, 9, 9), g.Convolution(1, 1, 3, stride=a + b), g.Reshape(1))
    g.Network((hide("time"), 3), g.Reshape("time", 3, 1))
    g.Network(
        4, g.Merge(g.FullyConnected(4, a), g.FullyConnected(4, b)), g.Slice(1, a), g.BatchNorm(3)
    )


def layers_that_may_do_anything():
    g.Network(4, hide(g.Reshape(1, 2, 2)), g.FullyConnected(2, 5), g.BatchNorm(1))
    g.RecurrentNetwork(2, g.Merge(hide(g.Convolution1D(2, 2, 3)), g.Convolution1D(2, 2, 3)))
    g.RecurrentNetwork(2, hide(g.Relu()), g.Reshape("time", 2))
    g.Network(3, g.Lambda(lambda x: hide(x[:2])), g.BatchNorm(2))


class _Either(g.Module):
    def __init__(self):
        self.narrow, self.wide = g.FullyConnected(3, 2), g.FullyConnected(4, 2)

    def forward(self, x):
        return self.wide(x) if hide(x.shape == (4,)) else self.narrow(x)


class _Pair(g.Module):
    def __init__(self):
        self.left, self.right = g.FullyConnected(3, 2), g.FullyConnected(4, 2)

    def forward(self, pair):
        return self.left(pair[0]) + self.right(pair[1])


class _Base(g.Module):
    def __init__(self):
        self.first, self.second = g.FullyConnected(4, 5), g.FullyConnected(6, 2)

    def forward(self, x):
        return self.second(self.first(x))


class _Mended(_Base):
    def __init__(self):
        super().__init__()
        self.second = g.FullyConnected(5, 2)


class _Both(g.Module):
    def __init__(self):
        self.pair = _Pair()

    def forward(self, x):
        return self.pair((x[:3], x))


def modules():
    g.Network(4, _Either(), g.BatchNorm(2))
    g.Network(4, _Both(), g.BatchNorm(2))
    g.Network(4, _Mended())
    module = _Base()
    block = g.Sequential(module)
    module.second = g.FullyConnected(5, 3)
    g.Network(4, block, g.BatchNorm(3))


def arrays(x: Float[np.ndarray, "n features"] = None, y: Float[np.ndarray, " n"] = None):
    x, y = hide(np.ones((5, 4))), hide(np.zeros(5))
    _train(x, y, x)


def _train(x: Float[np.ndarray, "n d"], y: Float[np.ndarray, " n"], z: Float[np.ndarray, "... #1"]):
    for outputs, loss in (1, g.MeanSquaredError()), (3, g.CrossEntropy()):
        trainer = g.Trainer(g.Network(4, g.FullyConnected(4, outputs)), g.SGD(0.1), loss)
        trainer.fit(x, y, progress=False)
        trainer.predict(z)
    trainer.network = g.Network(2)
    trainer.predict(np.ones(2))


def settings_that_change():
    args = hide(argparse.Namespace(w=2))
    first = g.FullyConnected(3, 2 * args.w)
    args.w *= 2
    g.Network(3, first, g.FullyConnected(args.w, 1))
    first = g.FullyConnected(3, 2 * args.w)
    vars(args).update(w=8)
    g.Network(3, first, g.FullyConnected(args.w, 1))


def _means_and_variances(y: Float[np.ndarray, "n k"]):
    net = g.Network(4, g.FullyConnected(4, 6))
    net.back_propagate(np.random.default_rng(0).normal(0, 1, (5, 4)), y, g.GaussianLikelihood())


def a_target_of_half_the_width():
    _means_and_variances(hide(np.ones((5, 3))))


class _Reader:
    width = 2

    def __iter__(self):
        self.width *= 2
        return iter(())

    def __iadd__(self, other):
        self.width *= 2
        return self


def objects_that_change_themselves():
    reader = hide(_Reader())
    first = g.FullyConnected(3, 2 * reader.width)
    for _ in reader:
        pass
    g.Network(3, first, g.FullyConnected(reader.width, 1))
    first, alias = g.FullyConnected(3, 2 * reader.width), reader
    alias += 1
    g.Network(3, first, g.FullyConnected(reader.width, 1))


def arrays_that_change_shape():
    x, y = np.random.default_rng(0).normal(size=6), np.zeros(6)
    x.shape = 2, 3
    y.resize(2, 3, refcheck=False)
    g.Network(3).predict(x)
    g.Network(3).predict(y)
