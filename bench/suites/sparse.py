"""LookupTable and SparseLinear on the same job: one index for each sample, with the value 1.

PyTorch's sparse gradient leaves the summing of repeated rows for later. So "gradient" makes it
finish that sum, and "step" (forward, squared error, gradient, SGD) lets it do as it likes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench.case import GRENADE, Array, Case, Evidence, Form, Timed, no_evidence, random_array

_ROWS, _WIDTH = 30_000, 500
RATE = 0.1


@dataclass(frozen=True)
class Problem:
    layer: str
    part: str
    batch: int
    dtype: str

    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """The table, indices, values, and an array that serves as gradient or target."""
        return (
            random_array((_ROWS, _WIDTH), self.dtype),
            np.random.default_rng(0).integers(_ROWS, size=(self.batch, 1)),
            np.ones((self.batch, 1), self.dtype),
            random_array((self.batch, _WIDTH), self.dtype, seed=1),
        )


def _loss_evidence(loss: float) -> Evidence:
    return {"loss": [loss]}


def network_and_data(problem: Problem) -> tuple[Any, Any, Array]:
    import grenade as g

    table, indices, values, like_output = problem.arrays()
    x: Any = indices
    if problem.layer == "LookupTable":
        net = g.Network((1,), g.LookupTable(_ROWS, _WIDTH, sparse=True), dtype=problem.dtype)
        like_output = like_output[:, None]
    else:
        net = g.Network(_ROWS, g.SparseLinear(_ROWS, _WIDTH), dtype=problem.dtype)
        x = g.Sparse(indices, values)
    weights = {name: np.zeros_like(array) for name, array in net.parameters.items()}
    weights["0.weight"] = table if weights["0.weight"].shape == table.shape else table.T
    return net.with_parameters(weights), x, like_output


def _with_grenade(problem: Problem) -> Timed:
    import grenade as g

    net, x, like_output = network_and_data(problem)
    if problem.part == "forward":
        return Timed(lambda: net.run_forwards(x)[1])
    if problem.part == "gradient":
        tape, _ = net.run_forwards(x)
        return Timed(lambda: net.run_backwards(tape, like_output), evidence=no_evidence)
    trainer = g.Trainer(net, g.SGD(RATE), g.MeanSquaredError())
    return Timed(lambda: trainer.step(x, like_output), evidence=_loss_evidence)


def torch_forward(
    problem: Problem, table: Any, indices: Any, values: Any, *, sparse: bool
) -> tuple[Any, list[Any]]:
    """The forward pass, and its parameters."""
    from torch.nn import functional

    parameters = [table.requires_grad_()]
    if problem.layer == "SparseLinear":
        parameters.append(table.new_zeros(_WIDTH).requires_grad_())

    def forward() -> Any:
        if problem.layer == "LookupTable":
            return functional.embedding(indices[:, 0], table, sparse=sparse)
        bag = partial(functional.embedding_bag, mode="sum", per_sample_weights=values)
        return bag(indices, table, sparse=sparse).add_(parameters[1])

    return forward, parameters


def _with_torch(problem: Problem, *, sparse: bool) -> Timed:
    import torch
    from torch.nn import functional

    table, indices, values, like_output = map(torch.from_numpy, problem.arrays())
    forward, parameters = torch_forward(problem, table, indices, values, sparse=sparse)
    if problem.part == "forward":
        return Timed(lambda: forward().detach())
    output, optimizer = forward(), torch.optim.SGD(parameters, RATE, fused=not sparse)

    def gradient() -> Any:
        rows = torch.autograd.grad(output, parameters, like_output, retain_graph=True)[0]
        return rows.coalesce() if sparse else rows

    def step() -> float:
        optimizer.zero_grad()
        loss: Any = functional.mse_loss(forward(), like_output)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    if problem.part == "gradient":
        return Timed(gradient, evidence=no_evidence)
    return Timed(step, evidence=_loss_evidence)


def cases(dtype: str) -> Iterator[Case]:
    for part in ("forward", "gradient", "step"):
        for batch in (100, 50_000):
            for layer in ("LookupTable", "SparseLinear"):
                problem = Problem(layer, part, batch, dtype)
                forms = [
                    Form(GRENADE, partial(_with_grenade, problem)),
                    Form("torch", partial(_with_torch, problem, sparse=True), "sparse"),
                ]
                if part != "forward":
                    dense = partial(_with_torch, problem, sparse=False)
                    forms.append(Form("torch", dense, "dense", quick=False))
                quick = batch == 100 and (part == "step") == (layer == "SparseLinear")
                yield Case(f"{part}/{layer}-{batch}", forms, quick, target=1)
