"""Fixtures and settings for the whole suite. HYPOTHESIS_PROFILE=long searches further."""

import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import grenade as g
import grenade.data
import grenade.kernels
import grenade.updates
from grenade._running import programs
from tests import annotations
from tests.engine import ISAS, is_windows, using_isa

annotations.enforce(grenade.__name__)

# The benchmarks suspend idle processes with SIGSTOP, which Windows lacks.
collect_ignore = ["bench"] if is_windows else []

# Without this, scikit-learn skips one of its checks. SciPy reads it on import.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
# A shell has its background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["MPLBACKEND"] = "agg"  # no windows

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=1000, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _no_plans_of_other_tests():
    programs.SHARED_PLANS._cache.clear()


@pytest.fixture(params=ISAS)
def isa(request):
    """Runs the test on each instruction set that this processor has."""
    with using_isa(request.param):
        yield request.param


@pytest.fixture
def joblib_workers():
    """joblib's default kind of worker process hangs under wine."""
    import joblib

    with joblib.parallel_config("multiprocessing" if is_windows else "loky"):
        yield


@pytest.fixture
def threads():
    """`set_threads`, undone after the test."""
    before = g.runtime_info()["threads"]
    yield g.set_threads
    g.set_threads(before)
