"""The conditions that every result records."""

import os
import platform
import subprocess
from contextlib import closing, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from bench.case import GRENADE, PEERS
from bench.process import Worker, WorkerError, environment


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _processor() -> str:
    with suppress(OSError):
        command = ["lscpu"] if platform.system() == "Linux" else ["sysctl", "machdep.cpu"]
        text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        fields = {
            name.strip(): value.strip()
            for name, _, value in (line.partition(":") for line in text.splitlines())
        }
        name = fields.get("Model name") or fields.get("machdep.cpu.brand_string")
        if name and "CPU family" in fields:  # virtual machines often hide the full name
            return f"{name} (family {fields['CPU family']}, model {fields.get('Model')})"
        if name:
            return name
    return platform.processor() or platform.machine()


def _version(package: str) -> str:
    try:
        return version("scikit-learn" if package == "sklearn" else package)
    except PackageNotFoundError:
        return "missing"


def conditions(threads: int, *, build: Path | None = None) -> dict[str, str]:
    with closing(Worker(GRENADE, environment(threads, build=build))) as worker:
        try:
            runtime = worker.call("runtime")
        except WorkerError:  # the peers can still be timed
            runtime = {}
    return {
        "processor": _processor(),
        "cores": str(usable_cores()),
        "instruction set": str(runtime.get("isa", "unknown")),
        "bfloat16": "yes" if runtime.get("bfloat16") else "no",
        "threads": str(threads),
        "system": f"{platform.system()} {platform.machine()}",
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "python": platform.python_version(),
        GRENADE: str(runtime.get("version", "missing")),
        **{peer: _version(peer) for peer in PEERS},
    }
