"""Ctrl-C reaches kernels that would otherwise run for minutes."""

import pytest

from tests.engine import run_python

ENDLESS = {  # the layer, and the shape of a batch
    "average pooling": ("g.AveragePooling(1000, stride=1)", (1, 1, 2000, 2000)),
    "sliding maximum": ("g.Pooling(1500, stride=1)", (1, 1, 3000, 3000)),
    "strided maximum": ("g.Pooling(1500, stride=2)", (1, 2, 3000, 3000)),
    "interleaved pooling": ("g.AveragePooling(800, stride=1)", (8, 1, 1600, 1600)),
    "a large kernel": ("g.Convolution(1, 8, 1000)", (1, 1, 2000, 2000)),
    "recurrence": ("g.LSTM(1, 4096)", (1, 10_000, 1)),
    "scan": (
        "g.Lambda(lambda x: g.scan(lambda c, _: (np.sin(c), None), x, None, length=10**9)[0])",
        (8, 100),
    ),
}


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("case", ENDLESS)
def test_an_interrupt_ends_the_call(case, threads):
    layer, size = ENDLESS[case]
    source = f"""
    import signal, threading, numpy as np, grenade as g
    network, x = g.Network({size[1:]}, {layer}), np.ones({size}, np.float32)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    try:
        network(x)
    except KeyboardInterrupt:
        print("stopped")
    """
    assert run_python(source, timeout=60, GRENADE_NUM_THREADS=threads) == "stopped"
