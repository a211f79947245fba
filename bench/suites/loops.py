"""Loops that Python must stay out of: the steps of `fit`, a sweep of fits, and scalar scans."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench.case import GRENADE, Array, Case, Form, Timed, deferred, no_evidence, random_array
from bench.models import spec
from bench.models.catalog import WORKLOADS

_MODELS, _STEPS_OF_A_FIT, _STEPS_OF_A_SCAN = 16, 16_000, 10_000

# Each takes NumPy or its like, the state and an input, and gives the next state and an output.
_RECURRENCES: dict[str, Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    "average": lambda xp, h, x: (0.9 * h + 0.1 * x, h),
    "neuron": lambda xp, h, x: (xp.tanh(0.9 * h + x), h),
    "oscillator": lambda xp, h, x: (h + 0.01 * (h * (1 - h * h) + x), h),
    "garch": lambda xp, h, x: (0.1 + 0.1 * x * x + 0.8 * h, xp.log(h) + x * x / h),
}


def _trainer(workload: spec.Workload, seed: int = 0) -> Any:
    import grenade as g
    from bench.models.with_grenade import network

    optimizer = g.SGD(spec.RATE, momentum=spec.MOMENTUM)
    return g.Trainer(network(workload), optimizer, g.MeanSquaredError(), seed=seed)


def _data(workload: spec.Workload, batches: int) -> list[Array]:
    return [each.reshape(-1, *each.shape[2:]) for each in workload.batches(batches)]


def _fit(workload: spec.Workload, batches: int) -> Timed:
    trainer, (x, y), epochs = (
        _trainer(workload),
        _data(workload, batches),
        _STEPS_OF_A_FIT // batches,
    )
    run = partial(trainer.fit, x, y, epochs=epochs, batch_size=workload.batch, progress=False)
    return Timed(run, epochs * batches, no_evidence)


def _sweep(workload: spec.Workload, batches: int, *, in_threads: bool) -> Timed:
    """Each fit builds its own network and trainer."""
    (x, y), epochs = _data(workload, batches), _STEPS_OF_A_FIT // batches
    pool = ThreadPoolExecutor(int(os.environ["OMP_NUM_THREADS"]) if in_threads else 1)

    def fit(seed: int) -> None:
        _trainer(workload, seed).fit(x, y, epochs=epochs, batch_size=workload.batch, progress=False)

    return Timed(lambda: list(pool.map(fit, range(_MODELS))), evidence=no_evidence)


def _scan(contender: str, recurrence: str, dtype: str, *, differentiates: bool) -> Timed:
    x: Any = random_array((_STEPS_OF_A_SCAN,), dtype)
    first, step = np.ones((), dtype), _RECURRENCES[recurrence]
    if contender == GRENADE:
        import grenade as g

        def outputs(x: Any) -> Any:
            return g.scan(partial(step, np), first, x)[1]

        network = g.Network(_STEPS_OF_A_SCAN, g.Lambda(outputs), dtype=np.dtype(dtype))
        gradient = g.grad(lambda x: np.sum(outputs(x) ** 2))
        return Timed(partial(gradient if differentiates else network, x))

    import jax

    config: Any = jax.config
    config.update("jax_enable_x64", dtype == "float64")

    def theirs(x: Any) -> Any:
        return jax.lax.scan(partial(step, jax.numpy), first, x)[1]

    compiled = jax.jit(jax.grad(lambda x: (theirs(x) ** 2).sum()) if differentiates else theirs)
    x = jax.device_put(x)
    return Timed(lambda: compiled(x).block_until_ready())


def cases(dtype: str) -> Iterator[Case]:
    workload = replace(WORKLOADS["circles"], dtype=dtype)
    steps = deferred("bench.models.with_grenade:train", workload, workload.steps_in_a_run())
    yield Case("fit/steps", [Form(GRENADE, steps)])
    for batches in 32, 320, 3200:
        form = Form(GRENADE, partial(_fit, workload, batches))
        yield Case(f"fit/{batches * workload.batch}-rows", [form], quick=batches == 32)

    batches, epochs = 320, _STEPS_OF_A_FIT // 320
    yield Case(
        "sweep/in-turn", [Form(GRENADE, partial(_sweep, workload, batches, in_threads=False))]
    )
    mapped = deferred("bench.models.with_jax:sweep", workload, _MODELS, batches, epochs)
    in_threads = partial(_sweep, workload, batches, in_threads=True)
    yield Case("sweep/threads", [Form(GRENADE, in_threads), Form("jax", mapped, "vmap")], target=3)

    for group, differentiates in ("scan", False), ("scan-gradient", True):
        for name in _RECURRENCES:
            build = partial(_scan, recurrence=name, dtype=dtype, differentiates=differentiates)
            forms = [Form(each, partial(build, each)) for each in (GRENADE, "jax")]
            yield Case(f"{group}/{name}", forms, differentiates and name == "neuron", target=0.5)
