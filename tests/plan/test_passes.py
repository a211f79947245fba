"""Each pass against the plain plan, and what decides when a network is lowered."""

import pickle
import sys

import numpy as np
import pytest

import grenade as g
from grenade._plan import allocation, assemble, fusion, layout, pruning
from grenade._running import calls, programs
from tests.checks import kernels_in, noise, step_plan
from tests.engine import assert_close, bits
from tests.networks import Case, random_case

FC = g.FullyConnected
PASSES = {
    "prune": lambda steps, plan_options: pruning.prune(steps),
    "fuse_epilogues": lambda steps, plan_options: fusion.fuse_epilogues(steps),
    "fuse_updates": lambda steps, plan_options: (
        fusion.fuse_updates(steps) if plan_options.one else steps
    ),
    "merge_neighbours": lambda steps, plan_options: fusion.merge_neighbours(steps),
    "reverse_updates": lambda steps, plan_options: fusion.reverse_updates(steps),
    "interleave": lambda steps, plan_options: layout.interleave(
        steps, plan_options.lanes, many=True
    ),
}


def lenet(batch):
    layers = g.Convolution(1, 4, 3), g.Relu(), g.Pooling(2), g.Flatten(), FC(100, 90), g.Tanh()
    network = g.Network((12, 12), *layers, FC(90, 3), seed=0, dtype="float64")
    return Case(network, noise((batch, 12, 12)))


def results(case):
    network, x, options = case.network, case.x, case.options
    tape, y = network.run_forwards(x, **options)
    gradients, dx = network.run_backwards(tape, noise(y.shape))
    trainer = g.Trainer(network, g.SGD(0.01, momentum=0.5), g.Huber())
    trainer.step(x, noise(y.shape), **options)
    stepped = trainer.network.parameters.to_vector()
    return {"y": y, "dx": dx, "predicted": network(x, **options), "stepped": stepped, **gradients}


def own_slots(instructions, tape):
    buffers = (buffer for step in instructions for buffer in allocation.own_buffers(step))
    return {b: allocation.Slot(allocation._bytes(b)) for b in buffers if b not in tape}


@pytest.mark.parametrize("seed", range(-2, 12))
def test_no_pass_changes_the_results(seed, monkeypatch):
    def run_with(change):
        programs.SHARED_PLANS._cache.clear()
        for module in programs, sys.modules["grenade._plan.optimize"]:
            monkeypatch.setattr(module, "optimize", change)
        return results(lenet(seed**4) if seed < 0 else random_case(seed, dtype="float64"))

    with_shared_slots = run_with(lambda steps, plan_options: steps)
    monkeypatch.setattr(assemble, "scratch_slots", own_slots)
    plain = run_with(lambda steps, plan_options: steps)
    assert bits(*with_shared_slots.values()) == bits(*plain.values())
    for name, change in PASSES.items():
        assert_close(run_with(change), plain, 1e-10, what=name)


@pytest.fixture
def plans(monkeypatch):
    """Every plan that is made during the test."""
    made, make = [], assemble.Plan.__init__

    def record(plan, *arguments):
        make(plan, *arguments)
        made.append(plan)

    monkeypatch.setattr(assemble.Plan, "__init__", record)
    return made


def test_each_pass_finds_its_work(plans):
    for batch in (1, 16):
        network, x, *_ = lenet(batch)
        g.Trainer(network, g.SGD(0.1), g.Huber()).step(x, np.ones((batch, 3)))
    one, many = ([line.split()[0] for line in str(plan).splitlines()] for plan in plans)
    assert not {"activate", "convolve_transposed"} & {*one, *many}
    assert ("update_by_product" in one, "update_by_product" in many) == (True, False)
    assert ("to_lanes" in one, "to_lanes" in many) == (False, True)
    assert many.count("update") < len(network.parameters)


@pytest.mark.parametrize("between", [[], [g.Relu()], [g.Gelu()]], ids=str)
def test_convolutions_over_steps_are_not_transposed_back_and_forth(plans, between):
    layers = g.Convolution1D(3, 4, 3), *between, g.Convolution1D(4, 2, 2)
    network = g.Network((9, 3), *layers, seed=0, dtype="float64")
    x = noise((16, 9, 3))
    g.Trainer(network, g.SGD(0.1), g.Huber()).step(x, np.ones((16, 6, 2)))
    steps = [line.split()[0] for line in str(plans[0]).splitlines()]
    assert steps.count("from_lanes") == 1
    assert_close(network(x), network[1:](network[:1](x)))
    g.check_gradients(g.Sequential(*layers), (9, 3))


def test_a_short_plan_gives_the_same_bits_whichever_jobs_it_shares(threads):
    network = g.Network(40, FC(40, 100), g.Relu(), FC(100, 100), g.Tanh(), FC(100, 5), seed=0)
    x, y, found = noise((48, 40)), np.arange(48) % 5, []
    for count in (1, 2, 3):
        threads(count)
        trainer = g.Trainer(network, g.Adam(1e-3), g.CrossEntropy())
        losses = [trainer.step(x, y) for _ in range(200)]  # enough for every trial
        found.append(bits(losses, trainer.network.parameters))
    assert found == [found[0]] * 3


def test_a_recurrent_pass_takes_the_fast_path_and_each_tape_keeps_its_own_state(monkeypatch):
    layers = g.GRU(3, 4), g.LSTM(4, 2)
    network, x = g.Network(("time", 3), *layers, seed=0), noise((2, 4, 5, 3)).astype(np.float32)
    expected = [network.run_forwards(each, seed=0) for each in x]  # an option bars the fast path
    network.run_forwards(x[0])
    with monkeypatch.context() as patch:
        patch.delattr(calls, "forwards")
        found = [network.run_forwards(each) for each in x]
    for (tape, y), (slow_tape, slow_y) in zip(found, expected, strict=True):
        for each in tape, pickle.loads(pickle.dumps(tape)):
            assert bits(y, each.state) == bits(slow_y, slow_tape.state)
            assert bits(*network.run_backwards(each, y)) == bits(
                *network.run_backwards(slow_tape, y)
            )


def test_new_lengths_rates_and_weights_need_no_new_lowering(plans):
    network = g.Network(("time", 3), g.Convolution1D(3, 3, 2), g.LSTM(3, 4), g.LastStep())
    trainer = g.Trainer(network, g.Adam(lambda step: 1 / (10 + step)), g.Huber())
    counts = []
    for steps in range(3, 21):
        x, y = noise((62 + steps, steps, 3)), np.ones((62 + steps, 4))
        trainer.step(x, y, lengths=np.full(len(x), steps - 1))
        network = network.train(g.Adam(0.01 / steps), x, y)
        network.run_backwards(*network.run_forwards(x, seed=steps))
        network(x)
        counts.append(len(plans))
    assert counts == [counts[0]] * 18


def test_a_plan_refuses_a_port_that_is_too_small(plans):
    network = g.Network(3, g.Tanh())
    network(np.ones((2, 3)))
    with pytest.raises((ValueError, TypeError, RuntimeError), match="x"):
        plans[0].run({"x": np.ones(5, np.float32), "y": np.ones(6, np.float32), "batch": 2})


def test_products_take_on_what_follows_them():
    block = g.Residual(g.Sequential(FC(4, 9), g.Gelu(), FC(9, 4)))
    network = g.Network(4, FC(4, 4), g.Lambda(np.tanh), FC(4, 4), block, FC(4, 2))
    plan = step_plan(g.Trainer(network, g.SGD(0.1), g.Huber()), noise((5, 4)), noise((5, 2)))
    assert not {"activate", "activate_backward", "add", "chain"} & {*kernels_in(plan.instructions)}


@pytest.mark.parametrize("width", [33, 35, 50, 132])
@pytest.mark.parametrize("batch", [17, 300])
def test_a_few_columns_past_a_whole_vector(width, batch, isa, threads):
    layers = FC(width, width), g.Relu(), g.Residual(FC(width, width)), g.Gelu(), FC(width, 3)
    case = Case(g.Network(width, *layers, seed=0), noise((batch, width)))
    exact = Case(case.network.initialized(width, dtype=float), case.x)
    found = []
    for count in 1, 2, 5:
        threads(count)
        found.append(bits(*(latest := results(case)).values()))
    assert found[0] == found[1] == found[2]
    assert_close(latest, results(exact))
