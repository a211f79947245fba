"""Random programs: NumPy gives their values, and PyTorch their first and second derivatives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grenade as g
from tests.program.harness import Batch, derivatives, value
from tests.program.spellings import SPELLINGS, is_sound, kept, run

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore:(var|std|The use of `x.T`)"
)

steps = st.tuples(
    st.sampled_from(SPELLINGS),
    st.tuples(*[st.sampled_from([1, 1, 2, 3, 4, 6])] * 3),
    st.fixed_dictionaries(
        {"i": st.integers(-2, 1), "j": st.integers(-2, 1), "n": st.integers(0, 2)}
    ),
)
programs = st.lists(steps, min_size=4, max_size=16)
shapes = st.lists(st.sampled_from([3, 3, 3, 3, 3, 2, 1, 1, 0]), max_size=3).map(tuple)
LENGTHS = [5, 7, 6]


def as_function(program, module=np):
    def function(*given):
        *others, last = run(program, given, module)
        return last + sum(module.sin(x).sum() for x in others[len(given) :: 3])

    return function


def has_a_twin(program, arrays):
    """It is sound, and PyTorch runs it too."""
    if not is_sound(program, arrays):
        return False
    try:
        twin = run(program, map(torch.tensor, arrays), torch)[-1]
    except (ValueError, IndexError, RuntimeError, TypeError):
        return False
    return twin.shape == run(program, arrays)[-1].shape


def accepted(program, arguments):
    try:
        value(lambda *given: run(program, given)[-1], *arguments)
    except (g.ShapeError, g.RangeError):
        return False
    return True


def by_pytorch(program, arrays, dy, directions):
    xs = [torch.tensor(x, requires_grad=True) for x in arrays]

    def gradients(number):
        number = number + sum((x * x).sum() for x in xs) * 0
        return torch.autograd.grad(number, xs, create_graph=True)

    first = gradients((as_function(program, torch)(*xs) * torch.tensor(dy)).sum())
    pairs = zip(first, directions, strict=True)
    second = gradients(sum((dx * torch.tensor(v)).sum() for dx, v in pairs))
    return [[dx.detach().numpy() for dx in each] for each in (first, second)]


def corner(array, shape):
    return array[(*map(slice, shape), ...)]


def check(program, arguments, samples):
    """`samples` has each sample's own arguments, with no padding."""
    function, rng = as_function(program), np.random.default_rng(1)
    y = value(function, *arguments)
    arrays = [x.array if isinstance(x, Batch) else x for x in arguments]
    dy, directions = rng.normal(size=y.shape), [rng.normal(size=x.shape) for x in arrays]
    expected = [[np.zeros(x.shape) for x in arrays] for _ in range(2)]
    for index, own in enumerate(samples):

        def part(whole, index=index, own=own):
            triples = zip(whole, arguments, own, strict=True)
            return [
                corner(x[index, ...], a.shape) if isinstance(b, Batch) else x for x, b, a in triples
            ]

        wanted = function(*own)
        np.testing.assert_allclose(
            corner(y[index, ...], wanted.shape), wanted, rtol=1e-8, atol=1e-9
        )
        found = by_pytorch(program, own, corner(dy[index, ...], wanted.shape), part(directions))
        for totals, terms in zip(expected, found, strict=True):
            for total, term in zip(part(totals), terms, strict=True):
                total += term
    for totals, along in zip(expected, (None, directions), strict=True):
        for ours, theirs in zip(derivatives(function, arguments, dy, along), totals, strict=True):
            is_known = np.isfinite(theirs)
            scale = 1 + np.abs(theirs[is_known]).max(initial=0)
            np.testing.assert_allclose(ours[is_known], theirs[is_known], atol=1e-7 * scale)


@pytest.mark.parametrize("spellings", SPELLINGS, ids=lambda spellings: spellings[0])
def test_each_step_alone(spellings):
    program = [(spellings, (1, 2, 3), {"i": -1, "j": 0, "n": 2})]
    c, b, a = np.random.default_rng(0).normal(size=(3, 2, 3, 3))
    samples = [[c[i], b[0], a[i]] for i in (0, 1)]
    check(program, [Batch(c), b[0], Batch(a)], samples)


@given(programs, shapes, st.lists(st.tuples(shapes, st.booleans()), min_size=1, max_size=3))
def test_batched_and_shared_arrays(program, shape, others):
    rng = np.random.default_rng(0)
    arguments = [
        Batch(rng.normal(size=(2, *shape))) if is_batched else np.asarray(rng.normal(size=shape))
        for shape, is_batched in [*others, (shape, True)]
    ]
    samples = [[x.array[i, ...] if isinstance(x, Batch) else x for x in arguments] for i in (0, 1)]
    check(kept(program, lambda p: all(has_a_twin(p, own) for own in samples)), arguments, samples)


@given(programs, st.sampled_from([(), (1,), (3,), (3,), (2, 3)]), shapes)
def test_ragged_batches(program, step, shape):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(len(LENGTHS), 8, *step)), np.asarray(rng.normal(size=shape))
    x[np.arange(8) >= np.array(LENGTHS)[:, None]] = np.nan
    arguments = [w, Batch(x, LENGTHS)]
    samples = [[w, x[i, :length]] for i, length in enumerate(LENGTHS)]

    def is_fit(program):
        return all(has_a_twin(program, own) for own in samples) and accepted(program, arguments)

    check(kept(program, is_fit), arguments, samples)
