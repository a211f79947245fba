import json
from pathlib import Path

import numpy as np
import pytest

from grenade import updates
from tests.engine import DTYPES, assert_close, bits
from tests.oracle import updates as oracle

RECORDED = json.loads((Path(__file__).parents[1] / "data" / "mxnet-updates.json").read_text())
SHARED = {"lr": 0.1, "wd": 0.2, "rescale_grad": 0.7}
CLIP = {"clip_gradient": 0.9}
MOMENTS = {"beta1": 0.5, "beta2": 0.9, "epsilon": 0.01}
SQUARES = {"gamma1": 0.8, "epsilon": 0.01, "clip_weights": 1.5, **CLIP}
RULES = {  # the number of states, and the rule's own settings
    "sgd": (0, CLIP),
    "sgd_mom": (1, {"momentum": 0.8, **CLIP}),
    "signsgd": (0, CLIP),
    "signum": (1, {"momentum": 0.8, "wd_lh": 0.3, **CLIP}),
    "adam": (2, MOMENTS | CLIP),
    "rmsprop": (1, SQUARES),
    "rmspropalex": (3, {"gamma2": 0.6, **SQUARES}),
    "ftml": (3, {"t": 3, "clip_grad": 0.9, **MOMENTS}),
    "ftrl": (2, {"lamda1": 0.3, "beta": 0.5, **CLIP}),
}


def arrays_for(rule, size, dtype):
    """States that a run could have reached: the first, which may be a mean square, is largest."""
    rng = np.random.default_rng(size)
    states = [rng.uniform(0.1, 0.5, size) + (index == 0) for index in range(RULES[rule][0])]
    return [array.astype(dtype) for array in (*rng.standard_normal((2, size)), *states)]


def apply(rule, *arrays, **changes):
    return getattr(updates, f"{rule}_update")(*arrays, **SHARED | RULES[rule][1] | changes)


def fenced(array):
    """A copy with a sentinel on each side, and the whole of its memory."""
    memory = np.full(array.size + 2, 7, array.dtype)
    memory[1:-1] = array
    return memory[1:-1], memory


@pytest.mark.parametrize("multi", [False, True])
@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["operator"])
def test_reproduces_runs_of_mxnet(case, multi, isa):
    name, settings = case["operator"], dict(case["settings"])
    weight = np.array(case["weight"], case["dtype"])
    states = {key: np.float32(weight) * (key == "weight32") for key in case["final_state"]}
    if multi and f"multi_{name}" in updates.__all__:
        name = f"multi_{name}"
        settings |= {"lrs": [settings.pop("lr")], "wds": [settings.pop("wd", 0)]}
    for t, values in enumerate(case["gradients"], 1):
        gradient = np.array(values, weight.dtype)
        step = {"t": t} if name == "ftml_update" else {}
        getattr(updates, name)(weight, gradient, *states.values(), **settings, **step)
        assert gradient.tolist() == values
    for found, expected in zip(
        [weight, *states.values()],
        [case["final_weight"], *case["final_state"].values()],
        strict=True,
    ):
        np.testing.assert_allclose(found, np.array(expected, found.dtype), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rule", RULES)
def test_vector_bodies_and_tails_follow_the_formula_and_stay_in_bounds(rule, dtype, isa):
    for size in (*range(35), 255, 257, 1000):
        given = arrays_for(rule, size, dtype)
        expected = getattr(oracle, rule)(
            *(x.astype(np.float64) for x in given), **SHARED, **RULES[rule][1]
        )
        (weight, gradient, *states), memories = zip(*map(fenced, given), strict=True)
        assert apply(rule, weight, gradient, *states) is weight
        for found, wanted in zip([weight, *states], expected, strict=True):
            assert_close(found, wanted)
        assert all(memory[0] == memory[-1] == 7 for memory in memories)


@pytest.mark.parametrize("rule", RULES)
def test_threads_change_no_bit(rule, threads):
    results = []
    for count in (1, 3):
        threads(count)
        results.append(arrays_for(rule, 100_003, "float32"))
        apply(rule, *results[-1])
    assert bits(*results[0]) == bits(*results[1])


@pytest.mark.parametrize("rule", RULES)
def test_a_nan_in_the_gradient_reaches_its_weight_and_no_other(rule, isa):
    weight, gradient, *states = arrays_for(rule, 19, "float32")
    gradient[[2, 18]] = np.nan
    apply(rule, weight, gradient, *states)
    assert np.flatnonzero(np.isnan(weight)).tolist() == [2, 18]


def test_a_clip_of_zero_leaves_only_the_decay():
    assert updates.sgd_update(np.ones(1), [5], lr=0.5, wd=0.5, clip_gradient=0) == 0.75


def test_every_float16_is_widened_exactly(isa):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    master = np.zeros(halves.shape, np.float32)
    updates.mp_sgd_update(np.empty_like(halves), halves, master, lr=-1)
    np.testing.assert_array_equal(master, halves.astype(np.float32))


def test_the_master_copy_is_rounded_to_nearest_even(isa):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = halves + np.diff(halves, append=np.float32(2**16)) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (0, np.inf)]
    positive = np.concatenate([halves, ties, *near, np.float32([1e-30, 1e30, np.nan])])
    master = np.concatenate([positive, -positive])
    weight = np.empty(master.shape, np.float16)
    with np.errstate(over="ignore"):
        expected = master.astype(np.float16)
    updates.mp_sgd_update(weight, np.zeros_like(weight), master, lr=0)
    np.testing.assert_array_equal(weight, expected)


def test_a_float32_gradient_is_not_rounded_on_its_way_to_the_master_copy():
    master = np.zeros(1, np.float32)
    updates.mp_sgd_update(np.zeros(1, np.float16), np.float32([1e-10]), master, lr=1)
    assert master == np.float32(-1e-10)


@pytest.mark.parametrize("name", ["sgd", "sgd_mom", "mp_sgd", "mp_sgd_mom"])
def test_many_weights_at_once_equal_one_at_a_time(name, isa, threads):
    threads(3)
    sizes, shared = [5, 0, 70_001, 256, *range(1, 70), 30_000], {"rescale_grad": 0.5, **CLIP}
    shared |= {"momentum": 0.9} if "mom" in name else {}

    def group(size):
        weight, gradient, *states = arrays_for(name.removeprefix("mp_"), size, "float32")
        if name.startswith("mp_"):
            return [np.float16(weight), np.float16(gradient), *states, weight]
        return [weight, gradient, *states]

    together, apart = ([group(size) for size in sizes] for _ in range(2))
    lrs, wds = np.random.default_rng(0).random((2, len(sizes)))
    flat = [array for arrays in together for array in arrays]
    getattr(updates, f"multi_{name}_update")(*flat, lrs=lrs, wds=wds, **shared)
    for ours, theirs, lr, wd in zip(together, apart, lrs, wds, strict=True):
        getattr(updates, f"{name}_update")(*theirs, lr=lr, wd=wd, **shared)
        assert bits(*ours) == bits(*theirs)


@pytest.mark.parametrize(
    "laid_out",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(bytearray(b"\0" + a.tobytes()), "f4", offset=1).reshape(a.shape),
    ],
    ids=["fortran", "strided", "reversed", "big-endian", "unaligned"],
)
def test_any_layout_is_updated_in_place(laid_out):
    plain = [array.reshape(3, 5) for array in arrays_for("adam", 15, "float32")]
    odd = list(map(laid_out, plain))
    apply("adam", *plain)
    apply("adam", *odd)
    np.testing.assert_array_equal(odd, plain)


def test_interleaved_columns_and_a_shared_gradient_are_no_overlap():
    table, gradient = np.zeros((3, 2)), np.ones(3)
    updates.multi_sgd_update(table[:, 0], gradient, table[:, 1], gradient, lrs=[1, 2], wds=[0, 0])
    assert table.tolist() == [[-1, -2]] * 3
