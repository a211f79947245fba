"""A stream gives what the whole sequence does, however the steps are split among its calls."""

import copy
import itertools
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, strategies

import grenade as g
from tests.checks import noise
from tests.engine import DTYPES, assert_close, is_sanitized, needs_fork, run_python
from tests.networks import random_case, randomized
from tests.program.loops.test_cells import Learned

FC, Block, Attention = g.FullyConnected, g.TransformerBlock, g.MultiHeadAttention
CUTS = [0, 1, 2, 5, 6, 7, 7, 16, 17, 18, 70, 71, 73, 140, 141]


def network(*layers, shape=("time", 4), dtype="float64"):
    layers = (each if isinstance(each, g.Layer) else g.Lambda(each) for each in layers)
    return randomized(g.Network(shape, *layers, seed=0, dtype=dtype), np.random.default_rng(0))


def pieces(stream, x, cuts):
    """For a batch: where each call ends, and what it gives, with single steps taken by `step`."""
    for start, stop in itertools.pairwise(cuts):
        is_step = stop == start + 1
        yield start, stop, stream.step(x[:, start]) if is_step else stream.feed(x[:, start:stop])


def check(net, x, cuts=CUTS, tolerance=None, **options):
    stream, whole = net.stream(len(x), **options), net(x)
    for _ in range(2):
        for start, stop, y in pieces(stream, x, cuts):
            assert_close(y, whole[:, start if stop == start + 1 else slice(start, stop)], tolerance)
        stream.reset()


def attending(**options):
    def layer(x):
        q, k, v = np.split(np.tile(x, 4).reshape(-1, 8, 2) * np.arange(1, 3), [4, 6], axis=1)
        given = {name: each(x) if callable(each) else each for name, each in options.items()}
        return g.attention(q, k, v, causal=True, **given).reshape(-1, 8)

    return layer


def counted(x):
    return g.scan(lambda c, _: (c + 1, c), 1, None, length=x.shape[0])[1]


def delayed(x, count):
    return np.pad(x, ((count, 0), (0, 0)))[:-count]


LAYERS = {
    "cells": [g.LSTM(4, 5), g.Dropout(0.5), g.BatchNorm(5), g.GRU(5, 3), g.PeepholeLSTM(3, 2)],
    "convolutions": [g.Convolution1D(4, 4, 3, padding="causal", dilation=n) for n in (1, 4)],
    "attention": [g.PositionEmbedding(141, 4), *[Block(4, 2, causal=True)] * 2],
    "windows": [Attention(4, 2, causal=True, window=n, rotary=True) for n in (1, 3, 100, 2**48)],
    "rotary base": [Block(4, 1, causal=True, rotary=True, rotary_base=3)],
    "mixed": [
        *(FC(4, 12), Block(12, 6, causal=True, key_heads=2, rotary=True, dropout=0.5)),
        *(g.Convolution1D(12, 3, 2, padding="causal"), Learned(), g.BasicRecurrent(4, 2)),
    ],
    "frames": [g.EachStep(g.Sequential(g.Reshape(2, 2), Block(2, 1), g.Flatten())), g.GRU(4, 2)],
}
FUNCTIONS = {
    "positions": lambda x: x * np.sin(g.positions(x))[:, None],
    "running mean": lambda x: np.cumsum(x, 0) / (g.positions(x)[:, None] + 1),
    "first step": lambda x: x - x[0],
    "delays": lambda x: delayed(x, 1) * delayed(np.tanh(delayed(x, 3)), 2),
    "shift": lambda x: np.concatenate([np.ones((1, 4)), np.exp(x[:-1])]),
    "difference": lambda x: np.concatenate([x[:1], np.diff(x, axis=0)]),
    "transposed": lambda x: np.cumsum(np.arange(8.0).reshape(2, 4) @ x.T, 1).T,
    "steps joined to rows": lambda x: np.einsum("ti,tj,ijk->tk", x, x, noise((4, 4, 2))),
    "scan from the input": lambda x: g.scan(lambda c, e: (c / 2 + e, c), x[0] * 2, x)[1],
    "scan that counts": lambda x: x * counted(x)[:, None],
    "scan within a step": lambda x: g.scan(lambda c, _: (np.sin(c), None), x, None, length=3)[0],
    "fixed keys": lambda x: g.attention(x[:, None], *noise((2, 5, 1, 4)))[:, 0],
    "bias": attending(bias=lambda x: np.arange(4)[:, None, None] / 9 * g.positions(x)),
    "mask": attending(mask=lambda x: x[:, 0] > 0, window=3, scale=0.3),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("batch", "dtype"), [(1, "float32"), (3, "float64"), (17, "float32")])
def test_layers(name, batch, dtype):
    check(network(*LAYERS[name], dtype=dtype), noise((batch, 141, 4)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_traced_code(name):
    check(network(FUNCTIONS[name]), noise((2, 141, 4)))


@given(strategies.lists(strategies.integers(0, 20)), strategies.sampled_from([None, 20, 99]))
def test_any_split(cuts, capacity):
    net = network(Attention(4, 1, causal=True, window=4), FUNCTIONS["delays"])
    check(net, noise((2, 20, 4)), [0, *sorted(cuts), 20], capacity=capacity)


def test_indexing_that_spans_the_steps_is_refused():
    with pytest.raises(g.ShapeError, match="cannot run a step at a time"):
        network(lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True), 1)).stream()


def test_random_networks():
    streamed = 0
    for seed in range(2 * int(os.environ.get("GRENADE_NETWORKS", "150"))):
        net, x, lengths, *_ = random_case(seed, dtype=np.float64)
        if net.shapes[0][0] != "time":
            continue
        try:
            stream = net.stream(len(x))
        except g.ShapeError:
            continue
        x, streamed = np.nan_to_num(x) if lengths is None else abs(np.nan_to_num(x)), streamed + 1
        for start, stop, y in pieces(stream, x, sorted({0, 1, x.shape[1] - 1, x.shape[1]})):
            so_far = net(x[:, :stop])
            if net.shapes[-1][0] == "time":
                so_far = so_far[:, start if stop == start + 1 else slice(start, stop)]
            assert_close(y, so_far, 1e-10, what=f"seed {seed}: {net}")
    assert streamed > 30


SUMMARIES = [
    g.LastStep(),
    g.GlobalAveragePooling1D(),
    g.GlobalMaxPooling1D(),
    lambda x: np.prod(x + 1, 0) + x.min(0) * x[-1] + x.sum() / x.shape[0],
]


@pytest.mark.parametrize("summary", SUMMARIES)
def test_a_summary_is_of_the_sequence_so_far(summary):
    net, x = network(g.GRU(4, 3), summary, FC(3, 2)), noise((2, 9, 4))
    for _, stop, y in pieces(net.stream(2), x, [0, 1, 4, 5, 6, 9]):
        assert_close(y, net(x[:, :stop]))


def test_a_long_mean_keeps_its_digits():
    stream = g.Network(("time", 1), g.GlobalAveragePooling1D()).stream()
    stream.feed([[2**24]])
    for _ in range(999):
        mean = stream.step([1])
    assert_close(mean, [(2**24 + 999) / 1000], 1e-6)


@pytest.mark.parametrize("steps", ["time", 6])
def test_tokens_of_one_sequence_in_any_form(steps):
    net = network(g.Embedding(9, 4), Block(4, 2, causal=True), shape=(steps,))
    stream, tokens = net.stream(), [3, 1, 4, 1, 5, 8]
    forms = 3, np.int64(1), np.array(4), 1.0
    found = [*map(stream.step, forms), *stream.feed(np.uint8(tokens[4:]))]
    assert_close(np.stack(found), net(tokens))


def test_several_inputs_and_outputs():
    class Forecast(g.Module):
        def __init__(self):
            self.cell, self.shop = g.LSTM(4, 3), FC(5, 3)

        def forward(self, series, shop):
            y = self.cell(series) + self.shop(shop)
            return {"each": y, "mean": y.mean(0)}

    net = network(Forecast(), shape={"series": ("time", 4), "shop": 5})
    stream, series, shop = net.stream(), noise((6, 4)), noise(5)
    stream.feed({"series": series[:2], "shop": shop})
    for t in range(2, 6):
        whole = net({"series": series[: t + 1], "shop": shop})
        found = stream.step({"series": series[t], "shop": shop})
        assert_close(found, whole | {"each": whole["each"][t]})
    with pytest.raises(g.ShapeError, match="shop"):
        stream.step({"series": series[0]})


def averaging(**options):
    def mean_of_seen(x):
        v = x[:, None]
        return g.attention(0 * v, 0 * v, v, causal=True, **options)[:, 0]

    return network(mean_of_seen, shape=("time", 1))


def test_the_window_counts_the_current_step():
    stream = averaging(window=2).stream()
    assert [stream.step([value]).item() for value in (1, 2, 3, 4)] == [1, 1.5, 2.5, 3.5]


def test_the_causal_mask_remembers_cached_steps():
    stream = averaging().stream()
    stream.feed([[1], [2]])
    assert stream.feed([[3], [4]]).tolist() == [[2], [2.5]]


def test_rotary_angles_do_not_drift():
    net = network(Attention(4, 1, causal=True, window=4, rotary=True), dtype="float32")
    stream, x = net.stream(), np.tile(noise((5, 4)), (2000, 1))
    first, *_, last = (stream.feed(x) for _ in range(20))
    assert_close(last[5:], first[5:], 1e-4)
    assert_close(stream.step(x[0]), first[5], 1e-4)


@pytest.mark.parametrize("layer", [g.LSTM(4, 4), Attention(4, 2, causal=True)])
def test_past_its_capacity_it_raises_and_stays_usable(layer):
    net, x = network(layer), noise((5, 4))
    stream = net.stream(capacity=4)
    stream.feed(x[:3])
    with pytest.raises(g.RangeError, match="3 of its 4 steps, and cannot take 2 more"):
        stream.feed(x[3:])
    assert_close(stream.step(x[3]), net(x)[3])
    with pytest.raises(g.RangeError, match=r"reset\(\)"):
        stream.step(x[4])
    assert repr(stream) == "<Stream after 4 of 4 steps>"
    stream.reset()
    assert_close(stream.feed(x[1:]), net(x[1:]))


@pytest.mark.parametrize("bad", [[9], [1, 2, 3, 9]])
def test_a_call_that_fails_late_changes_nothing(bad):
    class Late(g.Module):
        def __init__(self):
            self.first, self.last = g.Embedding(10, 4), g.Embedding(9, 4)
            self.body = g.Sequential(g.LSTM(4, 4), Attention(4, 1, causal=True, window=3))

        def forward(self, tokens):
            return self.body(self.first(tokens)) + self.last(tokens)

    net, tokens = network(Late(), shape=("time",)), np.arange(8)
    stream = net.stream()
    for token in tokens[:5]:
        stream.step(token)
    with pytest.raises(g.RangeError, match="index 9"):
        stream.feed(bad) if bad[1:] else stream.step(*bad)
    assert_close(stream.feed(tokens[5:]), net(tokens)[5:])


def test_positions_run_out_by_name():
    stream = network(g.PositionEmbedding(2, 4)).stream()
    stream.feed(noise((2, 4)))
    with pytest.raises(g.RangeError, match="PositionEmbedding"):
        stream.step(noise(4))


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (g.Bidirectional(g.GRU(4, 2)), "the end of the sequence"),
        (Block(4, 2), "not causal"),
        (Attention(4, 2, window=2, rotary=True), "not causal"),
        (g.Convolution1D(4, 2, 3, padding="same"), "causal"),
        (g.Convolution1D(4, 2, 3, padding="causal", stride=2), "stride of 1"),
        (g.Pooling1D(2), "whole sequence"),
        (g.GroupNorm(2, 4), "later ones"),
        (lambda x: x - x[-1], "later ones"),
        (lambda x: x / x.shape[0], "later ones"),
        (lambda x: x - x[1], "whole sequence"),
        (lambda x: x[1:], "number of steps"),
        (lambda x: np.pad(x[1:], ((0, 1), (0, 0))), "after the end"),
        (lambda x: g.softmax(x, 0), "whole sequence"),
        (lambda x: x @ x.T @ x, "whole sequence"),
        (lambda x: x + g.random_normal(x.shape), "random"),
        (lambda x: g.scan(lambda c, e: (c + e, None), x, x)[0], "whole sequence"),
        (lambda x: g.scan(lambda c, e: (c + e * x[-1], None), x[0], x)[0], "whole sequence"),
        (attending(mask=lambda x: x[:, :1] > 0), "same for every query"),
    ],
)
def test_what_looks_ahead_is_refused_by_name(layer, reason):
    with pytest.raises(g.ShapeError, match=f"layer 1.* cannot run a step at a time: .*{reason}"):
        network(g.Tanh(), layer, g.Relu()).stream()


@pytest.mark.parametrize(
    "layer", [Attention(4, 2, causal=True), g.PositionEmbedding(9, 4), FUNCTIONS["delays"]]
)
def test_a_state_cannot_stand_in_for_a_stream(layer):
    net = network(g.GRU(4, 4), layer)
    with pytest.raises(g.ShapeError, match=r"(?s)layer 1 .*stream\(\)"):
        net.run_recurrent(net.initial_state(), noise(4))
    with pytest.raises(g.ShapeError, match="more of the earlier steps than the state holds"):
        net(noise((5, 4)), state=net.initial_state())


def test_mistakes():
    net = network(g.LSTM(4, 2))
    with pytest.raises(g.ShapeError, match=r"shape \(4,\), not \(3, 4\)(?s:.*)feed takes several"):
        net.stream().step(noise((3, 4)))
    with pytest.raises(g.ShapeError, match="step takes one step"):
        net.stream(2).feed(noise((2, 4)))
    with pytest.raises(g.ShapeError, match="takes no sequence"):
        g.Network(4, FC(4, 2)).stream()
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(net.stream())
    with pytest.raises(TypeError, match="x"):
        net.stream().step("abcd")
    for name, value in ("batch", -1), ("batch", 1.5), ("capacity", 0), ("capacity", True):
        with pytest.raises((TypeError, ValueError), match=name):
            net.stream(**{name: value})


def test_a_batch_of_no_sequences():
    assert network(Block(4, 2, causal=True)).stream(0).step(np.ones((0, 4))).shape == (0, 4)


def test_it_keeps_its_weights_while_the_trainer_goes_on():
    trainer, x = g.Trainer(network(g.LSTM(4, 4)), g.SGD(1), g.Huber()), noise((5, 4))
    trainer.step(x, x)
    stream, whole = trainer.network.stream(), trainer.network(x)
    trainer.step(x, x)
    assert_close(stream.feed(x), whole)


@pytest.mark.parametrize("dtype", DTYPES)
def test_threads_take_turns(dtype):
    stream = network(lambda x: np.cumsum(x, 0), shape=("time", 1), dtype=dtype).stream()
    with ThreadPoolExecutor(4) as pool:
        totals = [*pool.map(stream.step, np.ones((500, 1), dtype))]
    assert sorted(total.item() for total in totals) == [*range(1, 501)]


@pytest.mark.parametrize("name", [*LAYERS, *FUNCTIONS])
@pytest.mark.parametrize(("duplicate", "capacity"), [(copy.copy, None), (copy.deepcopy, 141)])
def test_a_copy_goes_its_own_way(name, duplicate, capacity):
    net = network(*LAYERS.get(name) or [FUNCTIONS[name]])
    x, other = noise((2, 3, 141, 4))
    stream, whole = net.stream(3, capacity=capacity), net(x)
    for start, stop in itertools.pairwise([0, 1, 2, 7, 64, 130, 141]):
        branch = duplicate(stream)
        assert repr(branch) == repr(stream)
        assert_close(stream.feed(x[:, start:stop]), whole[:, start:stop])
        expected = net(np.concatenate([x[:, :start], other[:, start:]], 1))
        assert_close(branch.step(other[:, start]), expected[:, start])
        assert_close(duplicate(branch).feed(other[:, start + 1 :]), expected[:, start + 1 :])
        branch.reset()


def test_a_copy_keeps_the_capacity():
    stream = network(g.GRU(4, 2)).stream(capacity=2)
    stream.feed(noise((2, 4)))
    with pytest.raises(g.RangeError, match="2 of its 2 steps"):
        copy.copy(stream).step(noise(4))


def test_a_copy_shares_the_weights_and_plans(monkeypatch):
    stream = network(g.LSTM(4, 500)).stream()  # 8 MB
    stream.step(noise(4))
    monkeypatch.setattr("grenade._running.programs.stream_call", None)
    tracemalloc.start()
    try:
        branch = copy.deepcopy(stream)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
    assert_close(branch.step(noise(4)), stream.step(noise(4)))


@pytest.mark.parametrize("name", ["attention", "windows", "mixed", "bias", "mask"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_no_slot_of_a_cache_is_read_before_it_is_written(name, dtype):
    net, x = network(*LAYERS.get(name) or [FUNCTIONS[name]], dtype=dtype), noise((2, 141, 4))
    stream, whole = net.stream(2, capacity=200), net(x)
    for cache in stream._caches:
        cache.fill(np.nan)
    for start, stop, y in pieces(stream, x, CUTS):
        assert_close(y, whole[:, start if stop == start + 1 else slice(start, stop)])


@needs_fork
@pytest.mark.skipif(is_sanitized, reason="a child can inherit the sanitizer's allocator locked")
@pytest.mark.parametrize("stream", ["net.stream()", "copy.copy(net.stream())"])
def test_a_child_forked_during_another_threads_call_has_the_stream_as_it_was(stream):
    source = f"""
    import copy, os, signal, threading, warnings
    import numpy as np
    import grenade as g

    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    is_inside, has_forked = threading.Event(), threading.Event()

    class Waiting(g.CustomLayer):
        def output_shape(self, shape):
            return shape

        def forward(self, parameters, x, context):
            if threading.current_thread().name == "feeder":
                is_inside.set()
                has_forked.wait()
            return None, x

    attention = g.MultiHeadAttention(4, 1, causal=True, window=3)
    net = g.Network(("time", 4), g.LSTM(4, 4), attention, Waiting(), dtype="float64")
    x = np.random.default_rng(0).normal(size=(12, 4))
    stream = {stream}
    stream.feed(x[:5])
    feeder = threading.Thread(target=stream.feed, args=[x[5:11]], name="feeder")
    feeder.start()
    is_inside.wait()  # by now its steps have overwritten the window
    if not (child := os.fork()):
        signal.alarm(60)  # so that a hang leaves no process behind
        os._exit(not np.allclose(stream.step(x[5]), net(x)[5]))
    has_forked.set()
    feeder.join()
    print(os.waitpid(child, 0)[1], np.allclose(stream.step(x[11]), net(x)[11]))
    """
    assert run_python(source) == "0 True"
