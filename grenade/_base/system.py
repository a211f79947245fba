"""Differences between operating systems. The engine's share is in cpp/runtime/system.cpp."""

import contextlib
import math
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_OCTAL = re.compile(r"\\([0-7]{3})")  # how the list of mounts spells a space

if sys.platform == "win32":
    import ctypes
    import errno
    import msvcrt
    from collections.abc import Callable
    from ctypes import wintypes
    from typing import TypeVar

    _Result = TypeVar("_Result")
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = _kernel.GetCurrentProcess.restype = wintypes.HANDLE
    _GENERIC_WRITE, _SHARE_READ_AND_RENAME, _OPEN_ALWAYS = 0x40000000, 5, 4
    _SHARING_VIOLATION = 32
    _ONE_CORE = 0
    _LONGEST_PLAIN_PATH = 247  # of a folder, unless long paths are switched on for the machine
    _SECONDS_OF_PATIENCE, _SECONDS_BETWEEN_TRIES = 5, 0.005

    class _Relation(ctypes.Structure):
        """SYSTEM_LOGICAL_PROCESSOR_INFORMATION."""

        _fields_ = ("mask", ctypes.c_size_t), ("kind", ctypes.c_int), ("more", ctypes.c_uint64 * 2)

    def usable_cores() -> float:
        """Physical ones. No mask holds more than 64 of their threads."""
        own, every = ctypes.c_size_t(), ctypes.c_size_t()
        process = wintypes.HANDLE(_kernel.GetCurrentProcess())
        _kernel.GetProcessAffinityMask(process, ctypes.byref(own), ctypes.byref(every))
        relations = (_Relation * 1024)()
        size = wintypes.DWORD(ctypes.sizeof(relations))
        _kernel.GetLogicalProcessorInformation(relations, ctypes.byref(size))
        cores = sum(each.kind == _ONE_CORE and bool(each.mask & own.value) for each in relations)
        return cores or os.cpu_count() or 1

    def expand(path: str | os.PathLike[str]) -> str:
        """A user's path as the system must be given it: without `~`, and marked if it is long."""
        whole = os.path.abspath(expanded := os.path.expanduser(path))
        if len(whole) <= _LONGEST_PLAIN_PATH or whole.startswith("\\\\?\\"):
            return expanded
        return rf"\\?\UNC{whole[1:]}" if whole.startswith("\\\\") else rf"\\?\{whole}"

    def resolve(path: str) -> str:
        """`realpath` fails on some drives, and on wine's long paths, so it is kept for links."""
        return os.path.realpath(path) if os.path.islink(path) else os.path.abspath(path)

    def open_locked(path: str) -> BinaryIO:
        """Opens a file to write, once no one else is writing to it. It can be renamed meanwhile."""
        while True:
            handle = _kernel.CreateFileW(
                path, _GENERIC_WRITE, _SHARE_READ_AND_RENAME, None, _OPEN_ALWAYS, 0, None
            )
            if handle != wintypes.HANDLE(-1).value:
                return os.fdopen(msvcrt.open_osfhandle(handle, os.O_NOINHERIT), "wb")
            if (code := ctypes.get_last_error()) != _SHARING_VIOLATION:
                raise ctypes.WinError(code)
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def copy_permissions(source: str, file: BinaryIO) -> None:
        """A new file has those of its folder."""

    def _patiently(action: Callable[[], _Result]) -> _Result:
        """A reader, a writer or a virus scanner that has a file open soon lets go of it."""
        deadline = time.monotonic() + _SECONDS_OF_PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(PermissionError):
                return action()
            time.sleep(_SECONDS_BETWEEN_TRIES)
        return action()

    def replace(source: str, target: str) -> None:
        try:
            _patiently(lambda: os.replace(source, target))
        except PermissionError as error:
            cause = "it is open in another program, or protected, and has been left as it was"
            raise PermissionError(error.errno, cause) from None

    def open_to_read(path: str) -> BinaryIO:
        """Tries again, as a file cannot be opened at the moment that it is replaced."""
        if os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return _patiently(lambda: open(path, "rb"))

    sync = os.fsync

else:
    import fcntl

    def usable_cores() -> float:
        """Physical ones. A core's second thread has no multipliers of its own."""
        if sys.platform == "darwin":
            import ctypes

            count, size = ctypes.c_int(1), ctypes.byref(ctypes.c_size_t(4))
            ctypes.CDLL(None).sysctlbyname(b"hw.physicalcpu", ctypes.byref(count), size, None, 0)
            return count.value
        has_affinity = hasattr(os, "sched_getaffinity")
        processors = os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)
        cores = len({_siblings_of(number) or number for number in processors})
        mounts, groups = (_read(Path("/proc/self", name)) for name in ("mountinfo", "cgroup"))
        return min(cores, cgroup_cores(mounts, groups))

    def expand(path: str | os.PathLike[str]) -> str:
        """A user's path as the system must be given it."""
        return os.path.expanduser(path)

    def open_locked(path: str) -> BinaryIO:
        """Opens a file to write, and waits until no one else is writing to it."""
        file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb")
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def copy_permissions(source: str, file: BinaryIO) -> None:
        with contextlib.suppress(OSError):
            os.fchmod(file.fileno(), stat.S_IMODE(os.stat(source).st_mode))

    resolve, replace = os.path.realpath, os.replace

    def open_to_read(path: str) -> BinaryIO:
        return open(path, "rb")

    def sync(descriptor: int) -> None:
        """On macOS, `fsync` goes no further than the drive's cache."""
        if (command := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
            with contextlib.suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, command)
                return
        os.fsync(descriptor)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _siblings_of(processor: int) -> str:
    """The same for every thread of one core. Empty where the system does not say."""
    return _read(Path(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list"))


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
