"""The suites "training" and "sparse" on a device, beside eager and compiled PyTorch there.

A run is some epochs over a few batches. Grenade's is a call of `fit`, which also sends its data.
PyTorch has its batches on the device already. Each waits for the device once, at the end.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench.case import GRENADE, Array, Case, Evidence, Form, Timed
from bench.models import spec
from bench.models.catalog import TARGETS
from bench.suites import sparse

_BATCHES = 4
_STEPS = 200  # in a run on a GPU
_TOLERANCE = 0.02
_TARGET = 0.9


def _epochs(device: str, batches: int) -> int:
    return 1 if device == "torch:cpu" else _STEPS // batches


def _first_epoch(loss: float) -> Evidence:
    return {"loss": [loss]}


def _fitting(trainer: Any, x: Any, y: Array, batches: int) -> Timed:
    epochs = _epochs(trainer.device, batches)
    fit = partial(trainer.fit, x, y, epochs=epochs, batch_size=len(y) // batches, shuffle=False)
    return Timed(lambda: fit(progress=False)["loss"][0], epochs * batches, _first_epoch)


def _looping(
    loss_of: Callable[..., Any], optimizer: Any, batches: list[Any], device: str, compiled: bool
) -> Timed:
    import torch

    if compiled:
        torch.compiler.reset()
        loss_of = torch.compile(loss_of, dynamic=False, fullgraph=True)
    epochs = _epochs(device, len(batches))

    def run() -> float:
        losses = []
        for batch in batches * epochs:
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return float(torch.stack(losses[: len(batches)]).mean())

    return Timed(run, epochs * len(batches), _first_epoch)


def _on(device: str, *arrays: Array) -> list[Any]:
    import torch

    return [torch.from_numpy(each).to(device.removeprefix("torch:")) for each in arrays]


def _network_with_grenade(workload: spec.Workload, device: str) -> Timed:
    import grenade as g
    from bench.models import with_grenade

    net, settings = with_grenade.network(workload), with_grenade.optimizer_and_loss(workload)
    x, y = map(np.concatenate, workload.batches(_BATCHES))
    return _fitting(g.Trainer(net, *settings, device=device), x, y, _BATCHES)


def _network_with_torch(workload: spec.Workload, device: str, *, compiled: bool) -> Timed:
    from bench.models import with_torch

    model = with_torch.network(workload).to(device.removeprefix("torch:"))
    batches = [*zip(*_on(device, *workload.batches(_BATCHES)), strict=True)]
    loss_of, optimizer = with_torch.loss_and_optimizer(workload, model)
    return _looping(loss_of, optimizer, batches, device, compiled)


def training(device: str, dtype: str) -> Iterator[Case]:
    for workload in (replace(each, dtype=dtype) for each in TARGETS):
        peer = partial(_network_with_torch, workload, device)
        forms = [
            Form(GRENADE, partial(_network_with_grenade, workload, device), needs=("torch",)),
            Form("torch", partial(peer, compiled=False), "eager"),
        ]
        if not workload.has(spec.Recurrent):
            forms.append(Form("torch", partial(peer, compiled=True), "compile", quick=False))
        quick, flops = workload.name == "circles", workload.training_flops()
        yield Case(workload.name, forms, quick, _TARGET, flops, tolerance=_TOLERANCE)


def _table_with_grenade(problem: sparse.Problem, device: str) -> Timed:
    import grenade as g

    net, x, y = sparse.network_and_data(problem)
    return _fitting(
        g.Trainer(net, g.SGD(sparse.RATE), g.MeanSquaredError(), device=device), x, y, 1
    )


def _table_with_torch(
    problem: sparse.Problem, device: str, *, is_sparse: bool, compiled: bool = False
) -> Timed:
    import torch

    table, indices, values, y = _on(device, *problem.arrays())
    forward, parameters = sparse.torch_forward(problem, table, indices, values, sparse=is_sparse)
    optimizer = torch.optim.SGD(parameters, sparse.RATE, fused=not is_sparse)
    return _looping(
        lambda: torch.nn.functional.mse_loss(forward(), y), optimizer, [()], device, compiled
    )


def tables(device: str, dtype: str) -> Iterator[Case]:
    for batch in (100, 50_000):
        for layer in ("LookupTable", "SparseLinear"):
            problem = sparse.Problem(layer, "step", batch, dtype)
            peer = partial(_table_with_torch, problem, device)
            forms = [
                Form(GRENADE, partial(_table_with_grenade, problem, device), needs=("torch",)),
                Form("torch", partial(peer, is_sparse=True), "eager, sparse"),
                Form("torch", partial(peer, is_sparse=False), "eager, dense", quick=False),
                Form(
                    "torch", partial(peer, is_sparse=False, compiled=True), "compile", quick=False
                ),
            ]
            yield Case(f"step/{layer}-{batch}", forms, batch == 100, _TARGET)


CASES = {"training": training, "sparse": tables}
