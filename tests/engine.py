"""Switches of the native engine, and the comparisons that tests of it share."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from grenade._base import runtime

ISAS = g.runtime_info()["supported_isas"]
DTYPES = ["float32", "float64"]
TOLERANCE = {"float32": 3e-5, "float64": 1e-12}


@contextlib.contextmanager
def using_isa(name):
    before, runtime.kernels = runtime.kernels, runtime.instruction_set(name)
    try:
        yield
    finally:
        runtime.kernels = before


def largest(*arrays):
    return max((float(np.abs(array).max()) for array in arrays if np.size(array)), default=0.0)


def assert_close(found, expected, tolerance=None, *, scale=None, what=""):
    """Arrays, or mappings of them, agree to a share of the largest expected value, or of 1."""
    if not hasattr(expected, "keys"):
        found, expected = {"": np.asarray(found)}, {"": np.asarray(expected)}
    assert sorted(found) == sorted(expected), what
    scale = scale or max(1, largest(*expected.values()))
    for name, array in found.items():
        assert array.shape == expected[name].shape, f"{what} {name}"
        error = largest(array - expected[name]) / scale
        limit = tolerance or TOLERANCE[array.dtype.name]
        assert error <= limit, f"{what} {name} is off by {error:.3g}, more than {limit:.3g}"


def bits(*results):
    """The bytes of arrays, numbers and mappings of arrays, for exact comparison."""
    arrays = (r.to_vector() if isinstance(r, g.Tensors) else np.asarray(r) for r in results)
    return [array.tobytes() for array in arrays]


def run_python(source, *, timeout=120, **environment):
    """What a fresh interpreter prints. It must exit cleanly, with nothing on stderr."""
    paths = [str(Path(g.__file__).parents[1]), str(Path(__file__).parents[1])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | environment
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert (done.returncode, done.stderr) == (0, ""), f"exit {done.returncode}: {done.stderr}"
    return done.stdout.strip()


# By default Python copies with a function of Windows that wine lacks.
copy_tree = functools.partial(shutil.copytree, copy_function=shutil.copy)

is_sanitized = "libasan" in os.environ.get("LD_PRELOAD", "")
is_windows = sys.platform == "win32"
HOME = "USERPROFILE" if is_windows else "HOME"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def not_on_windows(lack):
    return pytest.mark.skipif(is_windows, reason=f"Windows has no {lack}")


needs_fork = not_on_windows("fork")
