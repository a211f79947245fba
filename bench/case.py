"""What a suite is made of: cases, and the forms in which contenders run them."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Evidence = Mapping[str, Sequence[float]]

GRENADE = "grenade"
# No rivals but ceilings: they do as much arithmetic as the case, or stream as many bytes.
CEILINGS = PEAK, BANDWIDTH = "peak", "bandwidth"
PEERS = ("torch", "jax", "onnxruntime", "numpy", "sklearn")
CONTENDERS = (GRENADE, *PEERS, *CEILINGS)


def probe(result: Any) -> Evidence:
    """A few elements of an array, from positions that depend on its size alone."""
    values = np.asarray(result).ravel()
    return {"values": values[np.random.default_rng(0).integers(values.size, size=32)].tolist()}


def no_evidence(result: object) -> Evidence:
    return {}


@dataclass(frozen=True)
class Timed:
    """Work that is ready to be timed.

    One call of `run` does the case's work `steps` times and returns once it has finished.
    `evidence` turns the first call's result into numbers on which all contenders must agree.
    """

    run: Callable[[], Any]
    steps: float = 1
    evidence: Callable[[Any], Evidence] = probe


@dataclass(frozen=True)
class Form:
    """One contender's way of running a case. `build` is pickled to that contender's process."""

    contender: str
    build: Callable[[], Timed]
    name: str = ""
    needs: tuple[str, ...] = ()  # packages, besides the contender's own
    quick: bool = True


@dataclass(frozen=True)
class Case:
    """One row of a table. What stands before a "/" in its name is its group."""

    name: str
    forms: Sequence[Form]
    quick: bool = False  # part of the suite's quick form
    target: float | None = None  # the speed-up wanted over the fastest peer
    flops: float | None = None
    bytes_moved: float | None = None
    tolerance: float = 2e-3  # on the evidence
    from_process_start: bool = False  # time a new process up to the end of its first run


@dataclass(frozen=True)
class Suite:
    """A list of cases for each dtype, and how long to time them unless told otherwise."""

    name: str
    summary: str
    cases: Callable[[str], Iterable[Case]]
    dtypes: tuple[str, ...] = ("float32",)
    columns: tuple[str, ...] = ()  # beyond those that every table has
    rounds: int = 5
    seconds: float = 0.05  # for each form in each round, where `runs` is None
    warmup: int | None = None
    runs: int | None = None


def deferred(function: str, *arguments: object, **keywords: object) -> Callable[[], Timed]:
    """A `build` that names its function as "module:name", so only the worker imports it."""
    return partial(_call, function, *arguments, **keywords)


def _call(function: str, *arguments: object, **keywords: object) -> Timed:
    timed: Timed = pkgutil.resolve_name(function)(*arguments, **keywords)
    return timed


def random_array(shape: Sequence[int], dtype: str, *, seed: int = 0) -> Array:
    """Uniform on [-1, 1), and the same in every process."""
    values = np.random.default_rng(seed).random(tuple(shape), dtype=np.float32)
    return (2 * values - 1).astype(dtype, copy=False)


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
