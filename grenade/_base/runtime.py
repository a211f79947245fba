"""The instruction set that the kernels use, and the number of threads."""

import os
import warnings
from typing import TypedDict

from grenade._base import system
from grenade._base.checking import checked

try:
    import grenade._native as native
except ModuleNotFoundError as error:
    raise ImportError(
        "grenade's native engine is not built. In the checkout, run `make build`, or install"
        " the package with `pip install .` and import it from another directory."
    ) from error

__all__ = ["native"]

VERSION = "0.2.0"
_MOST_THREADS = 1024


class RuntimeInfo(TypedDict):
    """What `runtime_info` returns."""

    version: str
    isa: str
    supported_isas: list[str]
    bfloat16: bool
    threads: int


def instruction_set(name: str | None) -> native.InstructionSet:
    """The named build of the kernels, or the widest that this processor runs."""
    supported = {kernels.name: kernels for kernels in native.instruction_sets()}
    if name and name not in supported:
        raise ValueError(f"GRENADE_ISA is {name!r}; this processor runs {', '.join(supported)}")
    return supported[name or next(iter(supported))]


def _threads_asked_for(variable: str) -> int | None:
    text = os.environ.get(variable, "").split(",")[0].strip()  # OpenMP lists one for each level
    if text.isdecimal() and int(text) > 0:
        return min(int(text), _MOST_THREADS)
    if text:
        warnings.warn(f"{variable}={text} is ignored: it is not a positive number", stacklevel=2)
    return None


def default_threads() -> int:
    if asked := _threads_asked_for("GRENADE_NUM_THREADS"):
        return asked
    cores = system.usable_cores()
    return max(1, int(min(cores, _threads_asked_for("OMP_NUM_THREADS") or cores)))


@checked
def set_threads(count: int) -> None:
    """Sets how many threads the engine may use, the caller's included. Results do not change.

    Args:
        count: From 1 to 1,024. At first it is the number of physical cores.

    Examples:
        >>> before = g.runtime_info()["threads"]
        >>> g.set_threads(1)
        >>> g.runtime_info()["threads"]
        1
        >>> g.set_threads(before)
    """
    if not 1 <= count <= _MOST_THREADS:
        raise ValueError(f"set_threads: count must be from 1 to {_MOST_THREADS}, not {count}")
    native.set_thread_count(count)


def runtime_info() -> RuntimeInfo:
    """The version, the instruction set and threads in use, and whether "fast" uses bfloat16.

    Examples:
        >>> sorted(g.runtime_info())
        ['bfloat16', 'isa', 'supported_isas', 'threads', 'version']
    """
    return {
        "version": VERSION,
        "isa": kernels.name,
        "supported_isas": [supported.name for supported in native.instruction_sets()],
        "bfloat16": kernels.bfloat16,
        "threads": native.thread_count(),
    }


kernels = instruction_set(os.environ.get("GRENADE_ISA"))
native.set_thread_count(default_threads())
