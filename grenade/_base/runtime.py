"""Which instruction set the kernels use, and on how many threads."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from grenade._base.checking import checked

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
_OCTAL = re.compile(r"\\([0-7]{3})")  # how the list of mounts spells a space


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
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _cpu_mounts(mountinfo: str) -> Iterator[tuple[bool, Path, Path]]:
    """For each mount that can hold CPU quotas: whether it is v1, its top group, and its folder."""
    for line in mountinfo.splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        is_v1 = system[0] == "cgroup" and "cpu" in system[-1].split(",")
        if is_v1 or system[0] == "cgroup2":
            top, place = (Path(_OCTAL.sub(lambda m: chr(int(m[1], 8)), p)) for p in mount[3:5])
            yield is_v1, top, place


def _quota(folder: Path, is_v1: bool) -> float:
    names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_v1 else ("cpu.max",)
    quota = " ".join(_read(folder / name) for name in names).split()
    if len(quota) == 2 and all(map(str.isdigit, quota)):
        return int(quota[0]) / max(int(quota[1]), 1)
    return math.inf


def cgroup_cores(mountinfo: str, membership: str) -> float:
    """The tightest CPU quota on this process's control group or those above it, v1 or v2."""
    groups = {
        bool(controllers): Path(group)
        for _, controllers, group in (line.split(":", 2) for line in membership.splitlines())
        if not controllers or "cpu" in controllers.split(",")
    }
    cores = math.inf
    for is_v1, top, place in _cpu_mounts(mountinfo):
        if group := groups.get(is_v1):
            # A container may be told a path that lies outside what it has mounted.
            own = group.relative_to(top) if group.is_relative_to(top) else Path()
            cores = min(cores, *(_quota(place / level, is_v1) for level in (own, *own.parents)))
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
    quota = cgroup_cores(_read(Path("/proc/self/mountinfo")), _read(Path("/proc/self/cgroup")))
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
