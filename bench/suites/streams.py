"""A step at a time: a small LSTM on a signal, and greedy generation from the `gpt` workload."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench.case import GRENADE, Case, Form, Timed
from bench.models import spec
from bench.models.catalog import LSTM_STEP, WORKLOADS

_SIGNAL_STEPS = 500


def _signal(workload: spec.Workload) -> Any:
    return workload.batches(_SIGNAL_STEPS)[0][:, 0, 0]


def _stream(workload: spec.Workload, **options: Any) -> Any:
    from bench.models.with_grenade import network

    return network(workload).stream(**options)


def _follow_with_grenade(workload: spec.Workload) -> Timed:
    stream, signal = _stream(workload), list(_signal(workload))

    def run() -> Any:
        for x in signal:
            y = stream.step(x)
        return y

    return Timed(run, len(signal))


def _follow_with_torch(workload: spec.Workload) -> Timed:
    import torch

    weights = [*map(torch.from_numpy, workload.weights())]
    cell = torch.nn.LSTMCell(weights[0].shape[1], weights[1].shape[1])
    for parameter, weight in zip(cell.parameters(), weights, strict=True):
        parameter.data = weight
    signal = list(torch.from_numpy(_signal(workload))[:, None])

    @torch.inference_mode()
    def run() -> Any:
        state = None
        for x in signal:
            state = cell(x, state)
        return state and state[0]

    return Timed(run, len(signal))


def _generate_with_grenade(workload: spec.Workload) -> Timed:
    steps, symbols = workload.shape
    stream, one_hot = _stream(workload, capacity=steps), np.eye(symbols, dtype=workload.dtype)

    def run() -> Any:
        stream.reset()
        token = 0
        for _ in range(steps):
            logits = stream.step(one_hot[token])
            token = logits.argmax()
        return logits

    return Timed(run, steps)


def _generate_with_torch(workload: spec.Workload, *, compiled: bool = False) -> Timed:
    import torch

    from bench.models.with_torch import cached_step

    (steps, symbols), step = workload.shape, cached_step(workload)
    step = torch.compile(step, dynamic=True, fullgraph=True) if compiled else step
    one_hot = torch.from_numpy(np.eye(symbols, dtype=workload.dtype))

    @torch.inference_mode()
    def run() -> Any:
        token = 0
        for position in range(steps):
            logits = step(one_hot[token], position)
            token = int(logits.argmax())
        return logits

    return Timed(run, steps)


def cases(dtype: str) -> Iterator[Case]:
    lstm, gpt = (replace(each, dtype=dtype) for each in (LSTM_STEP, WORKLOADS["gpt"]))
    forms = [
        Form(GRENADE, partial(_follow_with_grenade, lstm)),
        Form("torch", partial(_follow_with_torch, lstm)),
    ]
    yield Case(lstm.name, forms, quick=True)
    for steps in 64, 512:
        workload = replace(gpt, shape=(steps, gpt.shape[1]))
        theirs = partial(_generate_with_torch, workload)
        forms = [
            Form(GRENADE, partial(_generate_with_grenade, workload)),
            Form("torch", theirs, "eager"),
            Form("torch", partial(theirs, compiled=True), "compile", quick=False),
        ]
        yield Case(f"gpt-{steps}", forms, quick=steps == 64, target=5)
