import numpy as np
import pytest

from bench.harness import agree
from bench.suites import operations
from grenade._program.operators import OPERATIONS


def test_no_operation_is_left_out():
    spellings = " ".join(operations.TIMED_AS.values()).split()
    listed = [*operations.FORMULAS, *spellings, *operations.NOT_TIMED.split()]
    methods = tuple(f".{method}" for method in operations.METHODS_TIMED_AS)
    listed += {name for name in OPERATIONS if name.endswith(methods)} - {*listed}
    assert sorted(listed) == sorted(OPERATIONS)
    assert operations.TIMED_AS.keys() <= operations.FORMULAS.keys()
    assert {*operations.METHODS_TIMED_AS.values()} <= operations.FORMULAS.keys()


@pytest.mark.parametrize("name", sorted(operations.FORMULAS.keys() - {"segment_sum", "one_hot"}))
def test_large_batches_agree_with_numpy(isa, name):
    """Only long runs of blocks reach the shuffles of chains, and the kernels' other large forms."""
    for width, dtype in ("wide", "float32"), ("narrow", "float32"), ("narrow", "float64"):
        sample = operations._SAMPLES[width][operations.FORMULAS[name].rank]
        rows = 1003 if width == "narrow" else 37
        ours, theirs = (
            operations._build(contender, name, rows, sample, dtype, False).run()
            for contender in ("grenade", "numpy")
        )
        assert agree(np.ravel(theirs).astype(float), ours.ravel(), 1e-4), (width, dtype)
