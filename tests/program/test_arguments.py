"""A file may hand any operation anything. It is refused, or else means what it does in NumPy."""

import functools
import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grenade._base.sizes import BATCH, TIME, evaluate, symbol
from grenade._program import Array
from grenade._program.operators import OPERATIONS, apply
from grenade._program.primitives.movement import Broadcast, Concatenate, Spread, StridedSlice
from grenade._program.primitives.products import BatchMatMul, MatMul, OuterSum
from grenade._program.primitives.tables import Scatter
from grenade._program.primitives.views import View
from grenade._program.trees import tree_leaves
from tests.program.harness import Batch, Program

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPES = [(), (3,), (3,), (1,), (0,), (3, 3), (3, 3), (2, 3), (3, 1), (0, 3), (2, 3, 3)]
PLAIN = [
    *(0, 1, 2, 3, -1, -2, -4, 7) * 3,
    *(2**31, 2**40, -(2**63), 2**63, 10**400, 0.5, 2.0, np.nan, True, False, None, None, ...),
    *(2j, np.array([1, 1j, 0]), complex, "ortho"),
    *(TIME, TIME - 1, TIME - 9, 2 - TIME, TIME * 3, TIME // 2, BATCH, -BATCH, symbol("other")),
    *("ij,jk", "...i,i", "ii->i", "i->ii", "ij->", "edge", "F", "", np.dtype(int), np.dtype("f4")),
    *(slice(1, None), slice(None, None, -1), slice(-9, 2**70, 2), slice(TIME), slice(0, 0, 0)),
    *(np.array([0, 2]), np.array([[1], [-9]]), np.ones(3), np.array([True, False, True]), ()),
]
# Those with more to get wrong come up more often.
NAMES = [
    name
    for name, meaning in sorted(OPERATIONS.items())
    for _ in range(
        1 if meaning.__module__.endswith("elementwise") else 30 if name == "getitem" else 5
    )
]


def drawn(random, arrays, depth=0):
    chance = random.random()
    if chance < (0.6 if depth < 0 else 0.25):
        return random.choice(arrays)
    if chance > 0.8 and depth < 2:
        items = [drawn(random, arrays, max(depth, 0) + 1) for _ in range(random.randint(1, 3))]
        return random.choice([tuple, list])(items)
    return random.choice(PLAIN)


def check_sizes(program):
    """The kernels trust these, and read what they are told to."""

    def count(x):
        return evaluate(x.type.elements, program.ports)

    for primitive, inputs, outputs, *_ in program.trace.equations:
        shapes = [program.shape(x) for x in (*outputs, *inputs) if x is not None]
        if any(size < 0 for shape in shapes for size in shape):
            continue  # the run stops there
        if isinstance(primitive, View):
            assert count(inputs[0]) == count(outputs[0])
        elif isinstance(primitive, Broadcast):
            aligned = inputs[0].type._replace(
                axes=inputs[0].type.aligned(outputs[0].type), batch=()
            )
            own = [evaluate(size, program.ports) for size in aligned.shape]
            assert np.broadcast_shapes(own, shapes[0]) == shapes[0]
        elif isinstance(primitive, StridedSlice | Spread):
            part, whole = shapes if isinstance(primitive, StridedSlice) else shapes[::-1]
            axis = len(inputs[0].type.batch) + primitive.axis
            start, step = (evaluate(n, program.ports) for n in (primitive.start, primitive.step))
            ends = start, start + step * (part[axis] - 1)
            assert not part[axis] or all(0 <= end < whole[axis] for end in ends) or whole[axis] == 0
        elif isinstance(primitive, Concatenate):
            assert sum(map(count, inputs)) == count(outputs[0])
        elif isinstance(primitive, MatMul):
            assert shapes[1][-1] == shapes[2][primitive.transposed]
        elif isinstance(primitive, BatchMatMul):
            assert shapes[1][:-2] == shapes[2][:-2]
            assert shapes[1][-1 - primitive.transposes_a] == shapes[2][-2 + primitive.transposes_b]
        elif isinstance(primitive, OuterSum):
            assert shapes[1][:-1] == shapes[2][:-1]
        elif isinstance(primitive, Scatter):
            assert shapes[1][:-1] == shapes[2]


def numpys(name, arguments, reals):
    def real(given):
        if isinstance(given, list | tuple):
            return type(given)(map(real, given))
        return reals[given] if isinstance(given, Array) else given

    if name == "getitem":
        return np.asarray(real(arguments[0]))[real(arguments[1])]
    return functools.reduce(getattr, name.split("."), np)(*map(real, arguments))


def parts_of(y):
    return (y.real, y.imag) if np.iscomplexobj(y) else (y,)


def check_one_call(random):
    name, program = random.choice(NAMES), Program()
    rng, mode = np.random.default_rng(0), random.choice(["plain", "plain", "hidden", "shown"])
    parameters = inspect.signature(OPERATIONS[name]).parameters.values()
    least = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    with program.trace:
        reals, given = {}, [rng.normal(size=random.choice(SHAPES)) for _ in range(2)]
        given += [rng.integers(0, 3, random.choice(SHAPES))]
        for x in map(np.asarray, given):
            reals[program.load(x)] = x
        for x in [] if mode == "plain" else given:
            batch = np.ones((2, 4, *np.shape(x)[1:]), np.asarray(x).dtype)
            reals[program.load(Batch(batch, [4, 2], is_shown=mode == "shown"))] = None
        if random.random() < 0.3:
            reals |= {
                x * (1 - 2j): real if real is None else real * (1 - 2j) for x, real in reals.items()
            }
        program.ports["counters"] = np.zeros(4, int)
        count = least + random.choice([0, 0, 0, 1, 1, 2, 3])
        arguments = [drawn(random, [*reals], -(place == 0)) for place in range(count)]
        try:
            leaves = tree_leaves(apply(name, *arguments))
            results = [leaf for leaf in leaves if isinstance(leaf, Array)]
        except (TypeError, ValueError, IndexError):
            return
        check_sizes(program)
        shapes = [
            program.shape(y) for e in program.trace.equations for y in e.outputs if y is not None
        ]
        if max(abs(np.prod([size or 1 for size in shape], dtype=float)) for shape in shapes) > 1e5:
            return
        for y in (part for each in results for part in parts_of(each)):
            program.store(y.sum() if min(program.shape(y), default=0) < 0 else y)
    try:
        parts = iter(program.run())
    except (ValueError, IndexError):  # an index or a size that only a run can judge
        return
    found = [
        next(parts) + 1j * next(parts) if y.dtype.kind == "c" else next(parts) for y in results
    ]
    try:
        expected = tree_leaves(numpys(name, arguments, reals)) if mode == "plain" and found else []
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError):
        return
    expected = [x for x, leaf in zip(expected, leaves, strict=False) if isinstance(leaf, Array)]
    # NumPy leaves open the order of a partition, and what a false assume_unique= gives.
    is_open = name.endswith("partition") or (name == "isin" and len(arguments) > 2)
    for ours, theirs in zip(found, expected, strict=False):
        if np.asarray(theirs).dtype.kind in "biufc" and name not in ("empty_like", "reciprocal"):
            assert ours.shape == np.shape(theirs), (name, arguments)
            if is_open:
                continue
            tolerance = {"rtol": 2e-3, "atol": 1e-9}  # NumPy makes float16 of booleans
            np.testing.assert_allclose(
                ours * 1.0, theirs * 1.0, **tolerance, err_msg=str((name, arguments))
            )


@given(st.randoms(use_true_random=True))
def test_any_arguments(random):
    for _ in range(40):
        check_one_call(random)
