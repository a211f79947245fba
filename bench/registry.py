"""Every suite. The command line, the gate and the tests all read this one table."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from bench.case import CONTENDERS, Case, Suite
from bench.harness import Job
from bench.suites import (
    estimators,
    everyday,
    export,
    kernels,
    loops,
    lstm,
    networks,
    operations,
    primitives,
    sparse,
    streams,
    traced,
    updates,
)

# fmt: off
SUITES = {suite.name: suite for suite in (
    Suite("training", "training steps, predict latency and start-up, against PyTorch and JAX",
          networks.training, columns=("GFLOP/s",), seconds=0.25),
    Suite("everyday", "the cost of ragged data, of averaged weights and of rules in NumPy",
          everyday.cases, seconds=0.25),
    Suite("shapes", "training steps of awkward networks, to find cliffs",
          networks.shapes, columns=("GFLOP/s",), rounds=3, seconds=0.08),
    Suite("roofline", "the steps of training and shapes, as shares of the machine's ceilings",
          networks.roofline, columns=("GFLOP/s",), rounds=3, seconds=0.08),
    Suite("traced", "models, solvers and transformations written in NumPy, against JAX",
          traced.cases, seconds=0.25),
    Suite("loops", "fit against its steps, a sweep of fits, and scans of scalars, against JAX",
          loops.cases, rounds=3, seconds=0.15),
    Suite("pure", "run_forwards, run_gradient and apply_update, against a jitted JAX step",
          networks.pure, seconds=0.15),
    Suite("inference", "predict on a batch, against ONNX Runtime",
          networks.inference, columns=("GFLOP/s",), seconds=0.15),
    Suite("operations", "each traced operation and its gradient, against NumPy, PyTorch and JAX",
          operations.cases, rounds=2, seconds=0.012),
    Suite("export", "one sample through exported C, against ONNX Runtime",
          export.cases, seconds=0.1),
    Suite("streams", "a step at a time: an LSTM, and generating text, against PyTorch with a cache",
          streams.cases, seconds=0.15),
    Suite("lstm", "both LSTM cells: one step, an update, and training",
          lstm.cases, dtypes=("float32", "float64"), rounds=3),
    Suite("kernels", "im2col, col2im, pooling, pad and crop",
          kernels.cases),
    Suite("updates", "the 15 update operators, against memory bandwidth and fused optimizers",
          updates.cases, columns=("percentiles", "GB/s"), warmup=25, runs=100, rounds=4),
    Suite("sparse", "LookupTable and SparseLinear, against Embedding and EmbeddingBag",
          sparse.cases, rounds=3),
    Suite("sklearn", "GrenadeClassifier against MLPClassifier, on digits and Fashion-MNIST",
          estimators.cases, dtypes=("float32", "float64"), warmup=0, runs=3, rounds=3),
    Suite("primitives", "matmul, convolution, element-wise and reorders: the pre-commit list",
          primitives.precommit, columns=("GFLOP/s", "creation")),
    Suite("primitives-nightly", "the same families: what the nightly list adds",
          primitives.nightly, columns=("GFLOP/s", "creation"), rounds=3, warmup=0, seconds=0.04),
)}
# fmt: on


def _matches(case: Case, pattern: str) -> bool:
    return fnmatchcase(case.name, pattern) or case.name.startswith(f"{pattern}/")


def select(
    suites: Sequence[Suite],
    *,
    dtype: str | None = None,
    only: Sequence[str] = (),
    contenders: Sequence[str] = CONTENDERS,
    quick: bool = False,
) -> list[Job]:
    """The cases to run. An entry of `only` is a case's name, a group or a glob."""
    jobs = [
        Job(suite, case, each)
        for suite in suites
        for each in ([dtype] if dtype else suite.dtypes)
        for case in suite.cases(each)
    ]
    for pattern in only:
        if not any(_matches(job.case, pattern) for job in jobs):
            raise ValueError(f"no case matches {pattern!r}; --list shows a suite's cases")

    selected = []
    for job in jobs:
        case = job.case
        wanted = any(_matches(case, each) for each in only) if only else case.quick or not quick
        forms = [form for form in case.forms if form.contender in contenders]
        forms = [form for form in forms if form.quick or not quick]
        if wanted and forms:
            selected.append(replace(job, case=replace(case, forms=forms)))
    if not selected:
        raise ValueError(f"none of these cases is run by {' or '.join(contenders)}")
    return selected
