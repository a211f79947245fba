"""Grenade's recurrent benchmark, for both cells. PyTorch has no peephole layer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bench.case import GRENADE, Array, Case, Form, Timed, no_evidence, probe, random_array
from bench.models import spec
from bench.models.catalog import stacked_lstm
from bench.suites.networks import training_case

_RULE = RATE, MOMENTUM, REGULARISER = 0.01, 0.9, 0.0005


def _one_layer(inputs: int, outputs: int, dtype: str) -> spec.Workload:
    layers = (spec.Recurrent("LSTM", inputs, outputs),)
    return spec.Workload("", (1, inputs), layers, 1, loss="mse", dtype=dtype)


def _network(cell: str, workload: spec.Workload) -> Any:
    import grenade as g
    from bench.models.with_grenade import network

    if cell == "LSTM":
        return network(workload)
    sizes = [
        (each.inputs, each.outputs) for each in workload.layers if isinstance(each, spec.Recurrent)
    ]
    layers = [g.PeepholeLSTM(*size) for size in sizes]
    return g.Network(workload.shape, *layers, seed=0, dtype=workload.dtype)


def _step_with_grenade(cell: str, workload: spec.Workload, direction: str) -> Timed:
    net = _network(cell, workload)
    x, output_gradient = (array[0] for array in workload.batches(1))
    if direction == "forwards":
        return Timed(lambda: net.run_forwards(x)[1])
    tape, _ = net.run_forwards(x)
    return Timed(lambda: net.run_backwards(tape, output_gradient)[1])


def _step_with_torch(workload: spec.Workload, direction: str) -> Timed:
    import torch

    x, output_gradient = (torch.from_numpy(array[0, 0]) for array in workload.batches(1))
    cell = torch.nn.LSTMCell(x.shape[-1], output_gradient.shape[-1])
    for parameter, weight in zip(cell.parameters(), workload.weights(), strict=True):
        parameter.data = torch.from_numpy(weight)
    state = (torch.zeros_like(output_gradient),) * 2
    if direction == "forwards":
        return Timed(lambda: cell(x, state)[0].detach())
    output, wanted = cell(x.requires_grad_(), state)[0], [x, *cell.parameters()]
    return Timed(lambda: torch.autograd.grad(output, wanted, output_gradient, retain_graph=True)[0])


def _update_operands(weights: list[Array]) -> list[list[Array]]:
    """Weights, gradient and last update, for each parameter."""
    return [
        [weight, *(random_array(weight.shape, weight.dtype.name, seed=seed) for seed in (1, 2))]
        for weight in weights
    ]


def _update_with_grenade(cell: str, workload: spec.Workload) -> Timed:
    import grenade as g

    calls = [
        partial(g.descend_matrix if operands[0].ndim == 2 else g.descend_vector, *_RULE, *operands)
        for operands in _update_operands(list(_network(cell, workload).parameters.values()))
    ]
    return Timed(lambda: [call() for call in calls], evidence=lambda new: probe(new[0][0]))


def _update_with_torch(workload: spec.Workload) -> Timed:
    import torch

    tensors = [list(map(torch.from_numpy, each)) for each in _update_operands(workload.weights())]

    def descend(weights: Any, gradient: Any, last_update: Any) -> tuple[Any, Any]:
        update = (last_update * MOMENTUM).sub_(gradient, alpha=RATE)
        return update.add(weights, alpha=1 - RATE * REGULARISER), update

    return Timed(
        lambda: [descend(*each) for each in tensors], evidence=lambda new: probe(new[0][0])
    )


def _train_peephole(workload: spec.Workload) -> Timed:
    import grenade as g

    optimizer = g.SGD(spec.RATE, momentum=spec.MOMENTUM)
    trainer = g.Trainer(_network("PeepholeLSTM", workload), optimizer, g.MeanSquaredError())
    batches = list(zip(*workload.batches(workload.steps_in_a_run()), strict=True))
    return Timed(lambda: [trainer.step(x, y) for x, y in batches], len(batches), no_evidence)


def _cases_of(cell: str, dtype: str) -> Iterator[Case]:
    def case(name: str, ours: Any, theirs: Any, *, quick: bool) -> Case:
        forms = [Form(GRENADE, ours), Form("torch", theirs)]
        return Case(f"{cell}/{name}", forms if cell == "LSTM" else forms[:1], quick)

    for direction in ("forwards", "backwards"):
        for width in (60, 512):
            layer = _one_layer(40, width, dtype)
            ours = partial(_step_with_grenade, cell, layer, direction)
            theirs = partial(_step_with_torch, layer, direction)
            yield case(f"{direction}-40-{width}", ours, theirs, quick=width == 60)
    for width in (60, 512):
        layer = _one_layer(width, width, dtype)
        updates = partial(_update_with_grenade, cell, layer), partial(_update_with_torch, layer)
        yield case(f"update-{width}x{width}", *updates, quick=width == 60)
    for steps in (1, 10, 50):
        workload = replace(stacked_lstm(steps), name=f"{cell}/train-{steps}", dtype=dtype)
        training = training_case(
            workload, peers=("torch",), quick=steps == 10 and dtype == "float32"
        )
        peephole = [Form(GRENADE, partial(_train_peephole, workload))]
        yield training if cell == "LSTM" else replace(training, forms=peephole, flops=None)


def cases(dtype: str) -> Iterator[Case]:
    for cell in ("LSTM", "PeepholeLSTM"):
        yield from _cases_of(cell, dtype)
