"""What the machine can do at best. Each ceiling is timed beside grenade, as a contender."""

import ctypes
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Array, Timed, no_evidence

# Twelve sums keep any processor's multipliers busy, and fit in its registers.
_MULTIPLY_ADDS = """
#if defined(__AVX512F__)
typedef REAL Vector __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef REAL Vector __attribute__((vector_size(32)));
#else
typedef REAL Vector __attribute__((vector_size(16)));
#endif
volatile Vector half, result;

int multiply_add(int turns) {
    Vector sums[12], factor = half + (REAL)0.5;
    for (int i = 0; i < 12; ++i) sums[i] = half;
    while (turns--) {
        _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < 12; ++i) result = sums[i];
    return 2 * 12 * sizeof(Vector) / sizeof(REAL);
}
"""
_TURNS = 2_000_000


def compiled(folder: str, source: str, *flags: str) -> Any:
    """The library from a C file in `folder`, at its fastest on this processor."""
    options = "-O3", "-march=native", "-shared", "-fPIC", *flags
    subprocess.run(["cc", *options, source, "-lm", "-o", "built.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(Path(folder, "built.so")))


def arithmetic(flops: float, dtype: str) -> Timed:
    """Multiply-adds in registers, on every thread. A step is `flops` of them."""
    real = "float" if dtype == "float32" else "double"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "peak.c").write_text(_MULTIPLY_ADDS)
        multiply_add = compiled(
            folder, "peak.c", f"-DREAL={real}", "-ffp-contract=fast"
        ).multiply_add
    threads = int(os.environ["OMP_NUM_THREADS"])
    pool, steps = ThreadPoolExecutor(threads), threads * _TURNS * multiply_add(0) / flops
    return Timed(lambda: list(pool.map(multiply_add, [_TURNS] * threads)), steps, no_evidence)


def bandwidth(held: int, moved: int) -> Timed:
    """`a += b` on every thread, over `held` bytes: the same caches. A step is `moved` bytes."""
    threads = int(os.environ["OMP_NUM_THREADS"]) if held > 2**20 else 1
    pool = ThreadPoolExecutor(threads)
    parts = [np.ones((2, held // 8 // threads), np.float32) for _ in range(threads)]
    passes = max(2**25 // held, 4)  # so that handing work to the threads does not count

    def stream(part: Array) -> None:
        total, term = part
        for _ in range(passes):
            np.add(total, term, out=total)

    return Timed(lambda: list(pool.map(stream, parts)), passes * 1.5 * held / moved, no_evidence)
