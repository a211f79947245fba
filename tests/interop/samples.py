"""Random networks with plain inputs: no padding and no state, which other libraries lack."""

import numpy as np

import grenade as g
from tests.networks import random_case

UNEXPORTED = (
    *(g.MultiHeadAttention, g.TransformerBlock, g.PositionEmbedding),
    *(g.RMSNorm, g.GroupNorm, g.Upsample, g.LogSoftmax, g.PRelu),
)


def plain_case(seed, dtype=np.float32):
    """A network, and a batch for it."""
    case, rng = random_case(seed, dtype=dtype, without=UNEXPORTED), np.random.default_rng(seed)
    if case.has_indices:
        return case.network, rng.integers(7, size=case.x.shape)
    return case.network, rng.normal(size=case.x.shape).astype(dtype)


def assert_agree(found, expected, note=""):
    assert found.shape == expected.shape, note
    tolerance = 2e-4 if expected.dtype == np.float32 else 1e-9
    scale = max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=str(note))
