"""precision="fast" is exactly "round to bfloat16, then sum in float32", or else strict."""

import numpy as np
import pytest

import grenade as g


def rounded(array):
    bits = array.view(np.uint32).astype(np.uint64)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
@pytest.mark.parametrize("sizes", [(512, 64, 64), (997, 70, 58), (130, 257, 301), (700, 65, 513)])
def test_a_product_rounds_its_operands_only_where_the_processor_can(
    isa, threads, sizes, transposed
):
    rows, columns, depth = sizes
    rng = np.random.default_rng(0)
    a = rng.standard_normal((rows, depth), np.float32)
    b = rng.standard_normal((depth, columns), np.float32)
    left, right = (np.asfortranarray(m) if n in transposed else m for n, m in (("a", a), ("b", b)))
    results = []
    for count in (1, 3):
        threads(count)
        results.append(g.kernels.matmul(left, right, precision="fast"))
    np.testing.assert_array_equal(*results)
    if g.runtime_info()["bfloat16"]:
        np.testing.assert_allclose(results[0], rounded(a) @ rounded(b).astype(float), atol=2e-4)
    else:
        np.testing.assert_array_equal(results[0], g.kernels.matmul(left, right))


def test_nan_survives_the_rounding(isa):
    a = np.ones((512, 64), np.float32)
    a[3, 5] = np.array(0x7FFFFFFF, np.uint32).view(np.float32)
    result = g.kernels.matmul(a, np.ones((64, 64), np.float32), precision="fast")
    assert np.isnan(result[3]).all()
    assert (np.delete(result, 3, axis=0) == 64).all()


@pytest.mark.parametrize("kind", ["small", "shallow", "mostly zeros"])
def test_a_product_stays_strict_where_that_is_faster(kind):
    rows, columns, depth = {"small": (64, 64, 64), "shallow": (2000, 70, 33)}.get(kind, (256,) * 3)
    rng = np.random.default_rng(0)
    a = rng.standard_normal((rows, depth), np.float32)
    b = rng.standard_normal((depth, columns), np.float32)
    if kind == "mostly zeros":
        a *= rng.random(a.shape) < 0.02
    np.testing.assert_array_equal(g.kernels.matmul(a, b, precision="fast"), g.kernels.matmul(a, b))
