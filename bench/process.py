"""Starting contenders' processes, and keeping the idle ones off the processor."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent

_THREAD_COUNTS = (
    "GRENADE_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "PJRT_NPROC",  # XLA
)  # fmt: skip
_OPENBLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # can pin NumPy to slow kernels


class WorkerError(Exception):
    """A request raised, or its process died."""


def cache_directory() -> Path:
    """Where compiled peers and built revisions are kept between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "grenade-bench")


def environment(threads: int, *, build: Path | None = None) -> dict[str, str]:
    """A worker's environment. `build` is a directory that holds the grenade package to time."""
    variables = {name: os.environ[name] for name in os.environ.keys() - _OPENBLAS_OVERRIDES}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # start-up is timed as if installed
    variables |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    search_path = build, ROOT, variables.get("PYTHONPATH")
    variables["PYTHONPATH"] = os.pathsep.join(str(entry) for entry in search_path if entry)
    variables["JAX_PLATFORMS"] = "cpu"
    variables["TORCHINDUCTOR_CACHE_DIR"] = str(cache_directory() / "inductor")
    variables["JAX_COMPILATION_CACHE_DIR"] = str(cache_directory() / "xla")
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    variables["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # no pool of compilers left running
    return variables


class Worker:
    """A `bench.worker` process, started by the first request and again after a crash.

    It is suspended between requests, because thread pools spin for a while after their work.
    """

    def __init__(self, contender: str, variables: dict[str, str]) -> None:
        self.contender = contender
        self.variables = variables
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, request: str, *arguments: object) -> Any:
        """Run a method of `bench.worker.Server` there."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bench.worker", self.contender],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self.variables,
                process_group=0,  # the system ends a stopped group whose parent has gone
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.send_signal(signal.SIGCONT)
            pickle.dump((request, arguments), process.stdin)
            process.stdin.flush()
            answer, failure = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            status = process.wait()
            self.close()
            raise WorkerError(f"the process ended with status {status}") from None
        process.send_signal(signal.SIGSTOP)
        if failure is not None:
            raise WorkerError(failure)
        return answer

    def release(self) -> None:
        """Free the forms prepared so far."""
        if self._process is not None:
            self.call("release")

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()
