import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grenade as g
from grenade import kernels
from tests.engine import DTYPES, assert_close

dtypes = st.sampled_from(DTYPES)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def whole_numbers(shape, dtype):
    """Few values, so that sums are exact and maxima tie."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@st.composite
def windows(draw, pooling=False):
    """An image's shape, and the settings of a window that fits it."""
    kernel, dilation = draw(pairs(1, 4)), (1, 1) if pooling else draw(pairs(1, 3))
    padding = tuple(draw(st.integers(0, taps // 2 if pooling else 5)) for taps in kernel)
    least = np.maximum((np.array(kernel) - 1) * dilation + 1 - 2 * np.array(padding), 1)
    shape = *draw(st.sampled_from([(), (1,), (3,)])), *(least + draw(pairs(0, 20))).tolist()
    settings = {"kernel": kernel, "stride": draw(pairs(1, 3)), "padding": padding}
    return shape, settings if pooling else settings | {"dilation": dilation}


def sources(shape, kernel, stride, padding, dilation=(1, 1)):
    """The pixel that each tap of each window reads, or -1: (channels, taps, rows, columns)."""
    pixels = np.arange(np.prod(shape)).reshape(-1, *shape[-2:])
    padded = np.pad(pixels, [(0, 0), *zip(padding, padding, strict=True)], constant_values=-1)
    span = tuple((np.array(kernel) - 1) * dilation + 1)
    views = np.lib.stride_tricks.sliding_window_view(padded, span, (1, 2))
    views = views[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return np.moveaxis(views.reshape(*views.shape[:3], -1), 3, 1)


def scattered(values, places, shape):
    return np.bincount(places.ravel() + 1, values.ravel(), np.prod(shape) + 1)[1:].reshape(shape)


@given(windows(), dtypes)
def test_im2col_gathers_windows_and_col2im_scatters_them(isa, window, dtype):
    shape, settings = window
    image, places = whole_numbers(shape, dtype), sources(shape, **settings)
    places = places.reshape(places.shape[0] * places.shape[1], -1)
    expected = np.append(image, image.dtype.type(0))[places]
    np.testing.assert_array_equal(kernels.im2col(image, **settings), expected, strict=True)
    columns = whole_numbers(places.shape, dtype)
    expected = scattered(columns, places, shape).astype(dtype)
    np.testing.assert_array_equal(kernels.col2im(columns, shape, **settings), expected, strict=True)


@given(windows(pooling=True), dtypes)
def test_pooling_picks_the_first_maximum_both_ways(isa, window, dtype):
    shape, settings = window
    image, places = whole_numbers(shape, dtype), sources(shape, **settings)
    values = np.append(image, -np.inf)[places]
    expected = values.max(axis=1).reshape(*shape[:-2], *places.shape[2:]).astype(dtype)
    np.testing.assert_array_equal(kernels.pool_forward(image, **settings), expected, strict=True)
    dy = whole_numbers(expected.shape, dtype)
    chosen = np.take_along_axis(places, values.argmax(axis=1, keepdims=True), 1)
    dx = kernels.pool_backward(image, dy, **settings)
    np.testing.assert_array_equal(dx, scattered(dy, chosen, shape).astype(dtype), strict=True)


def test_pooling_strides_by_its_kernel_and_hides_no_nan():
    image = [[4, np.nan, np.nan, 4, -np.inf, -np.inf]]
    np.testing.assert_array_equal(kernels.pool_forward(image, (1, 2)), [[np.nan, np.nan, -np.inf]])
    assert kernels.pool_backward(image, [[1, 2, 3]], (1, 2)).tolist() == [[0, 1, 2, 0, 3, 0]]


def test_im2col_has_the_layout_of_pytorchs_unfold():
    torch = pytest.importorskip("torch")
    image = whole_numbers((3, 9, 8), "float32")
    settings = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
    expected = torch.nn.functional.unfold(torch.tensor(image), (2, 3), **settings)
    np.testing.assert_array_equal(kernels.im2col(image, (2, 3), **settings), expected)


@given(st.sampled_from([(), (2,)]), pairs(1, 20), pairs(0, 18), pairs(0, 18), dtypes)
def test_crop_undoes_pad(isa, channels, size, across, down, dtype):
    image, sides = whole_numbers(channels + size, dtype), (across[0], down[0], across[1], down[1])
    expected = np.pad(image, [(0, 0)] * len(channels) + [down, across])
    np.testing.assert_array_equal(kernels.pad(image, *sides), expected, strict=True)
    np.testing.assert_array_equal(kernels.crop(expected, *sides), image, strict=True)


@given(pairs(0, 70), st.integers(0, 70), dtypes)
def test_matmul_agrees_with_numpy_in_every_layout(isa, size, depth, dtype):
    a, b = whole_numbers((size[0], depth), dtype), whole_numbers((depth, size[1]), dtype)
    layouts = np.ascontiguousarray, np.asfortranarray, lambda m: m[::-1].copy()[::-1]
    for left, right in itertools.product(layouts, repeat=2):
        np.testing.assert_array_equal(kernels.matmul(left(a), right(b)), a @ b, strict=True)


def test_fast_products_are_within_bfloat16s_rounding(isa):
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    assert_close(kernels.matmul(a, b, precision="fast"), a @ b, 1e-2)


@pytest.mark.parametrize("depth", [401, 402, 403, 404])
def test_one_row_times_an_infinity_is_infinite(isa, depth):
    b = np.ones((depth, 300), "f4")
    b[-1, 0] = np.inf
    assert kernels.matmul(np.ones((1, depth), "f4"), b)[0, :2].tolist() == [np.inf, depth]


def test_matmul_copies_no_transposed_view():
    a = np.ones((500, 400), np.float32)
    tracemalloc.start()
    try:
        assert kernels.matmul(a.T, a[:, :1]).shape == (400, 1)
        assert tracemalloc.get_traced_memory()[1] < a.nbytes / 10
    finally:
        tracemalloc.stop()


@given(st.lists(st.integers(0, 3), max_size=2), pairs(0, 70), dtypes)
def test_transpose_swaps_the_last_two_axes(isa, batch, size, dtype):
    array = whole_numbers((*batch, *size), dtype)
    np.testing.assert_array_equal(kernels.transpose(array), array.swapaxes(-1, -2), strict=True)


@pytest.mark.parametrize(
    ("given", "result"), [("u1", "f4"), ("f2", "f4"), (">f4", "f4"), ("i4", "f8"), (">f8", "f8")]
)
def test_other_numbers_become_a_float_that_holds_them(given, result):
    image = np.arange(12).reshape(3, 4).astype(given)[:, ::2]
    columns = kernels.im2col(image, [np.int64(3), 1])
    np.testing.assert_array_equal(columns, image.astype(result), strict=True)
    assert kernels.matmul(image, np.ones((2, 1), "f4")).dtype == result


IMAGE = np.ones((2, 4, 6))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kernels.im2col(IMAGE, 5), g.ShapeError, "5x5 window does not fit an image of 4x6"),
        (lambda: kernels.im2col(IMAGE, 3, dilation=(1, 3), stride=2), g.ShapeError, "3x7 window"),
        (lambda: kernels.im2col(IMAGE[None], 1), g.ShapeError, "an image is"),
        (lambda: kernels.im2col(IMAGE[:, :0], 1, padding=1), g.ShapeError, "an image is"),
        (lambda: kernels.im2col(IMAGE, 2, stride=0), ValueError, "stride must be from 1"),
        (lambda: kernels.im2col(IMAGE, 2, padding=2**62), ValueError, "padding must be from 0"),
        (lambda: kernels.im2col(IMAGE, 2**24, padding=2**24), ValueError, "too big"),
        (lambda: kernels.im2col(IMAGE, 2.0), TypeError, "kernel must be a whole number"),
        (lambda: kernels.im2col(IMAGE, (1, 1, 1)), ValueError, "a number or a pair"),
        (lambda: kernels.col2im(np.ones((8, 14)), (2, 4, 6), 2), g.ShapeError, r"to \(8, 15\)"),
        (lambda: kernels.col2im(np.ones((1, 1)), (-1, -1), 1, padding=1), g.ShapeError, "image"),
        (lambda: kernels.pad(IMAGE, -1, 0, 0, 0), ValueError, "left must be from 0"),
        (lambda: kernels.crop(IMAGE, 0, 2, 0, 2), g.ShapeError, "larger than 4x0"),
        (lambda: kernels.pool_forward(IMAGE, 2, padding=2), ValueError, "at most half"),
        (lambda: kernels.pool_backward(IMAGE, IMAGE, 2), g.ShapeError, r"pools to \(2, 2, 3\)"),
        (lambda: kernels.matmul(IMAGE[0], IMAGE[0]), g.ShapeError, r"gets \(4, 6\) and \(4, 6\)"),
        (lambda: kernels.matmul([[1]], [[1]], precision="quick"), ValueError, "precision"),
        (lambda: kernels.matmul([[1j]], [[1]]), TypeError, "real numbers"),
        (lambda: kernels.transpose([1, 2]), g.ShapeError, "at least two axes"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
