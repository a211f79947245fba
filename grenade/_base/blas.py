"""Keeps NumPy's BLAS to one thread, and on Windows to one caller.

Its threads spin as ours do, and while both want the cores a factorization takes a hundred times as
long.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

# Under wine at least, NumPy's Windows build crashes or hangs if two threads factor at once.
in_turn = threading.Lock() if sys.platform == "win32" else contextlib.nullcontext()

_lock = threading.Lock()
_limits: list[Any] = []  # one for each call under way, of which the first undoes them all


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    with _lock:
        _limits.append(None if _limits else _libraries().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()
