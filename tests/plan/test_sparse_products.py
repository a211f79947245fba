"""Products skip the zeros of an operand when there are enough, which must change no result."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grenade as g
from grenade import kernels
from tests import checks
from tests.engine import DTYPES
from tests.networks import Case

LAYOUTS = np.ascontiguousarray, np.asfortranarray
SIZES = [  # rows, columns, depth
    (128, 256, 128), (37, 601, 65), (900, 97, 33), (130, 70, 1100), (45, 333, 2500), (300, 65, 700)
]  # fmt: skip


def thinned(array, density, seed=0):
    return array * (np.random.default_rng(seed).random(array.shape) < density)


def whole_numbers(shape, dtype):
    return np.random.default_rng(1).integers(-4, 5, shape).astype(dtype)


def check_exactly(rows, columns, depth, densities, dtype):
    a = thinned(whole_numbers((rows, depth), dtype), densities[0])
    b = thinned(whole_numbers((depth, columns), dtype), densities[1])
    for left in LAYOUTS:
        for right in LAYOUTS:
            np.testing.assert_array_equal(kernels.matmul(left(a), right(b)), a @ b, strict=True)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("densities", [(0.5, 1), (0.02, 1), (1, 0.02), (0, 0)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_either_operand_may_be_sparse(isa, size, densities, dtype):
    check_exactly(*size, densities, dtype)


@given(
    st.tuples(st.integers(8, 300), st.integers(8, 500), st.integers(8, 300)),
    st.permutations([0.1, 1]),
    st.sampled_from(DTYPES),
)
def test_any_size(size, densities, dtype):
    check_exactly(*size, densities, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_row_does_not_depend_on_how_sparse_the_others_are(isa, dtype):
    a, b = checks.noise((200, 150)).astype(dtype), checks.noise((150, 300)).astype(dtype)
    a[0] = thinned(a[0], 0.3)
    sparse = np.vstack([a[:2], thinned(a[2:], 0.1)])
    np.testing.assert_array_equal(kernels.matmul(sparse, b)[:2], kernels.matmul(a, b)[:2])


@pytest.mark.parametrize("stray", [np.nan, np.inf])
@pytest.mark.parametrize("sparse", ["a", "b"])
def test_a_zero_does_not_hide_what_is_not_finite(isa, stray, sparse):
    thin, full = thinned(whole_numbers((200, 150), "f4"), 0.05), whole_numbers((150, 300), "f4")
    thin[7, 9] = full[149, 299] = full[70, 3] = stray
    a, b = (thin, full) if sparse == "a" else (full.T, thin.T)
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj", a, b)
    np.testing.assert_array_equal(kernels.matmul(a, b), expected)


def test_the_sign_of_a_zero_does_not_depend_on_the_threads(isa, threads):
    a, b = np.zeros((256, 64), "f4"), np.ones((64, 1024), "f4")
    a[:, 0], b[0], b[5, 0] = 1e-30, -1e-30, np.inf
    results = []
    for count in (1, 2, 3, 8):
        threads(count)
        results.append(kernels.matmul(a, b)[:, 1:].tobytes())
    assert results[1:] == results[:-1]


@pytest.mark.parametrize("batch", [40, 700])
def test_relus_and_sparse_inputs_train_alike_on_any_threads(isa, batch, threads):
    layers = g.FullyConnected(130, 300), g.Relu(), g.FullyConnected(300, 140), g.Relu()
    network = g.Network((130,), *layers, seed=0, dtype="float64")
    case = Case(network, thinned(checks.noise((batch, 130)), 0.03))
    assert checks.check_against_oracle(case)
    results = []
    for count in (1, 2, 3, 8):
        threads(count)
        results.append(checks.all_bits(case))
    assert results[1:] == results[:-1]
