"""Where the time of a training pass goes, layer by layer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.naming import tagged
from grenade._base.sizes import evaluate
from grenade._base.sparse import Sparse
from grenade._batch.feed import feed_inputs
from grenade._batch.reading import Data, read_inputs
from grenade._model.spec import ModelSpec
from grenade._plan import Instruction, Plan, Ports
from grenade._plan.instructions import OWN_SAMPLES, Loop
from grenade._plan.operations import NO_ACTIVATION
from grenade._running import calls
from grenade._running.weights import Weights
from grenade._tools.random_input import random_input
from grenade._tools.summary import tabulate
from grenade.layers._activations import _Activation
from grenade.layers._block import brief

_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.2, 3, 200


@dataclass(frozen=True)
class LayerProfile:
    """One layer's median seconds for a batch, and the floating-point operations of its products.

    Attributes:
        position: As in the keys of `parameters`: "4" or "3.1".
        layer: Its constructor call.
        forward_time: The seconds of its forward pass.
        backward_time: The seconds of its backward pass.
        forward_flops: Two for each multiply-add of its products, convolutions and recurrences.
        backward_flops: The same, for the backward pass.
        remark: Whether it runs inside another layer, and so is timed there.

    Examples:
        >>> row = g.Network(8, g.FullyConnected(8, 4)).profile(16).layers[0]
        >>> row.layer, row.forward_flops
        ('FullyConnected(8, 4)', 1024)
    """

    position: str
    layer: str
    forward_time: float
    backward_time: float
    forward_flops: int
    backward_flops: int
    remark: str

    @property
    def forward_gflops(self) -> float:
        """forward_flops / forward_time, in GFLOP/s."""
        return _rate(self.forward_flops, self.forward_time)

    @property
    def backward_gflops(self) -> float:
        """backward_flops / backward_time, in GFLOP/s."""
        return _rate(self.backward_flops, self.backward_time)


@dataclass(frozen=True, repr=False)
class Profile:
    """What `Network.profile` measured. It prints as a table, and iterates over its `layers`.

    A block is listed only if it does work of its own, as `Concat` does.

    Attributes:
        batch_size: The number of samples that were timed.
        layers: A row for each layer.
        total: A row for the whole network, which includes copying the input and output.

    Examples:
        >>> profile = g.Network(8, g.FullyConnected(8, 4), g.Relu()).profile(16)
        >>> [row.layer for row in profile]
        ['FullyConnected(8, 4)', 'Relu()']
    """

    batch_size: int
    layers: tuple[LayerProfile, ...]
    total: LayerProfile

    def __iter__(self) -> Iterator[LayerProfile]:
        return iter(self.layers)

    def __repr__(self) -> str:
        title = f"batch of {self.batch_size}"
        rows = [("", title, "forward us", "GFLOP/s", "backward us", "GFLOP/s", "")]
        for row in (*self.layers, self.total):
            forward = _cells(row.forward_time, row.forward_gflops)
            backward = _cells(row.backward_time, row.backward_gflops)
            rows.append((row.position, row.layer, *forward, *backward, row.remark))
        return tabulate(rows, "<<>>>><")


def _rate(count: int, seconds: float) -> float:
    return count / seconds / 1e9 if seconds else 0.0


def _cells(seconds: float, gflops: float) -> tuple[str, str]:
    return f"{seconds * 1e6:,.1f}" if seconds else "", f"{gflops:.1f}" if gflops else ""


def profile(weights: Weights, batch_size: int, steps: int, x: Data | None) -> Profile:
    spec, rng = weights.spec, np.random.default_rng(0)
    if x is None:
        x = random_input(spec, batch_size, steps, rng)
    samples = read_inputs(spec, x)
    if samples.single or samples.count < batch_size:
        raise ShapeError(f"profile: x must be a batch of at least {batch_size} samples")
    feed = feed_inputs(batch := samples[:batch_size])
    tape, y = calls.forwards(weights, feed, True)
    ports = tape._ports | feed.ports
    for tag, each in tagged(y).items():
        ports["y" + tag], ports["dy" + tag] = (
            each,
            rng.standard_normal(each.shape).astype(each.dtype),
        )
    # Like a training step, this backward pass leaves out the gradient of the input.
    plans = tape._passes.forward, tape._passes.backward_to_state
    # Sparse inputs are fed with room to spare, which is no work.
    sparse = {tag: x for tag, x in batch.x.items() if isinstance(x, Sparse)}
    entries = {"entries" + tag: len(x._indices) for tag, x in sparse.items()}
    seconds, work = _measure(plans, ports, ports | entries)
    remarks = _fusions(spec, plans[0])

    def row(position: str, layer: str, places: list[str], remark: str) -> LayerProfile:
        forward, backward = (sum(phase.get(place, 0.0) for place in places) for phase in seconds)
        counts = [sum(phase[place] for place in places) for phase in work]
        return LayerProfile(position, layer, forward, backward, counts[0], counts[1], remark)

    busy = seconds[0] | seconds[1]
    listed = {n.place: n for n in spec.nodes[1:] if not n.children or n.place in busy}
    layers = (
        row(node.position, brief(node.layer), [place], remarks.get(place, ""))
        for place, node in listed.items()
    )
    return Profile(batch_size, tuple(layers), row("", "total", [*busy], ""))


def _measure(
    plans: tuple[Plan, ...], ports: Ports, sizes: Ports
) -> tuple[list[dict[str, float]], list[Counter[str]]]:
    """For each plan, the seconds and the floating-point operations of each place."""
    runs: list[list[list[float]]] = []
    deadline = perf_counter() + _SECONDS
    while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and perf_counter() < deadline):
        runs.append([plan.native.time(ports) for plan in plans])
    seconds: list[dict[str, float]] = [{} for _ in plans]
    work: list[Counter[str]] = [Counter() for _ in plans]
    for index, plan in enumerate(plans):
        medians = np.median([run[index] for run in runs], axis=0).tolist()
        for (place, count), median in zip(_work(plan.instructions, sizes), medians, strict=True):
            seconds[index][place] = seconds[index].get(place, 0.0) + median
            work[index][place] += count
    return seconds, work


def _work(steps: list[Instruction], sizes: Ports, times: int = 1) -> Iterator[tuple[str, int]]:
    """The place and operations of each instruction, with the body of each loop after it."""
    for step in steps:
        yield step.place, 2 * times * evaluate(step.facts.multiplications(step.arguments), sizes)
        if isinstance(loop := step.operation, Loop):
            inner = sizes | {str(OWN_SAMPLES): evaluate(loop.samples, sizes)}
            yield from _work(loop.body, inner, times * evaluate(loop.iterations, sizes))


def _fusions(spec: ModelSpec, forward: Plan) -> dict[str, str]:
    """A remark for each product that applies an activation, and for that activation."""
    fused = {
        step.place
        for step in forward.instructions
        if step.operation != "activate"
        and step.arguments.get("activation", NO_ACTIVATION) != NO_ACTIVATION
    }
    remarks, product = {}, None
    for node in spec.nodes:
        if node.place in fused:
            product = node
        elif product and isinstance(node.layer, _Activation):
            remarks[product.place] = f"forward includes {type(node.layer).__name__}"
            remarks[node.place] = f"forward fused into layer {product.position}"
            product = None
    return remarks
