"""Which instruction set the kernels use, and on how many threads."""

import math
import os
import warnings
from pathlib import Path
from typing import TypedDict

from grenade._checking import checked

try:
    import grenade._native as native
except ModuleNotFoundError as error:
    raise ImportError(
        "grenade's native engine is not built. In the checkout, run `make build`, or install"
        " the package with `pip install .` and import it from another directory."
    ) from error

__all__ = ["native"]

VERSION = "0.1.0"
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


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def cgroup_cores(root: Path, membership: str) -> float:
    """The tightest CPU quota on this process's control group or those above it, v1 or v2."""
    cores = math.inf
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (root / controllers / level for level in (own, *own.parents)):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            quota = " ".join(_read(folder / name) for name in names).split()
            if len(quota) == 2 and all(map(str.isdigit, quota)):
                cores = min(cores, int(quota[0]) / max(int(quota[1]), 1))
    return cores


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
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    quota = cgroup_cores(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))
    return max(1, int(min(cores, quota, _threads_asked_for("OMP_NUM_THREADS") or cores)))


@checked
def set_threads(count: int) -> None:
    """Sets how many threads the engine may use, the caller's included. Results do not change."""
    if not 1 <= count <= _MOST_THREADS:
        raise ValueError(f"set_threads: count must be from 1 to {_MOST_THREADS}, not {count}")
    native.set_thread_count(count)


def runtime_info() -> RuntimeInfo:
    """The version, the instruction set and threads in use, and whether bfloat16 is at hand."""
    return {
        "version": VERSION,
        "isa": kernels.name,
        "supported_isas": [supported.name for supported in native.instruction_sets()],
        "bfloat16": kernels.bfloat16,
        "threads": native.thread_count(),
    }


kernels = instruction_set(os.environ.get("GRENADE_ISA"))
native.set_thread_count(default_threads())
