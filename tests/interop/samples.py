"""Random networks with plain inputs: no padding and no state, which other libraries lack."""

import random
import warnings

import numpy as np

import grenade as g
from tests.networks import random_case
from tests.program.spellings import SPELLINGS, is_sound, kept, run

NOT_LAYER_BY_LAYER = (
    *(g.MultiHeadAttention, g.TransformerBlock, g.PositionEmbedding),
    *(g.RMSNorm, g.GroupNorm, g.Upsample, g.LogSoftmax, g.PRelu),
)


def plain_case(seed, dtype=np.float32, without=()):
    """A network, and a batch for it."""
    case, rng = random_case(seed, dtype=dtype, without=without), np.random.default_rng(seed)
    if case.has_indices:
        return case.network, rng.integers(7, size=case.x.shape)
    return case.network, rng.normal(size=case.x.shape).astype(dtype)


def random_program(seed, dtype=np.float32):
    """A network of one random function with a parameter, and a batch for it."""
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    shape = tuple(draw.choices([3, 3, 3, 2, 1], k=draw.randint(1, 3)))
    x, weight = (
        rng.normal(size=(3, *shape)).astype(dtype),
        rng.normal(size=shape[-1:]).astype(dtype),
    )

    def step():
        numbers = {"i": draw.randint(-2, 1), "j": draw.randint(-2, 1), "n": draw.randint(1, 2)}
        return draw.choice(SPELLINGS), draw.choices([1, 1, 2, 3, 4], k=3), numbers

    def is_fit(program):
        return all(is_sound(program, [weight.astype(float), each.astype(float)]) for each in x)

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        program = kept([step() for _ in range(14)], is_fit)

    class Drawn(g.Module):
        def __init__(self):
            self.weight = g.Parameter(weight.shape, init=weight)

        def forward(self, x):
            return np.concatenate([np.ravel(y) * 1.0 for y in run(program, [self.weight, x])])

    return g.Network(shape, Drawn(), dtype=dtype), x


def assert_agree(found, expected, note=""):
    assert found.shape == expected.shape, note
    tolerance = 2e-4 if expected.dtype == np.float32 else 1e-9
    scale = max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=str(note))
