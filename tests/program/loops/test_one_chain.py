"""A scan whose step is one chain runs inside that kernel."""

import re

import numpy as np
import pytest

import grenade as g
from grenade._plan import loops
from tests.checks import kernels_in, noise, step_plan
from tests.engine import assert_close, bits

STEPS = {
    "one state": (1, lambda h, x: ((np.tanh(0.9 * h[0] + x),), h[0] * x)),
    "two states change places": (2, lambda h, x: ((h[1], h[0]), h[0] + x)),
    "two states from one value": (2, lambda h, x: ((h[0] * 0.5 + h[1] * x / 9,) * 2, h[1])),
    "a state that is an input": (2, lambda h, x: ((x, h[0] - h[1] / 2), h[1] ** 2)),
    "a constant state": (2, lambda h, x: ((h[0] + h[1] * x, 0 * x + 2), abs(h[0]) ** h[1])),
}


def scanned(name, xs):
    count, step = STEPS[name]
    last, ys = g.scan(step, tuple(xs[0] * 0 + n + 1 for n in range(count)), xs)
    return ys + last[0]


@pytest.mark.parametrize("shape", [(1, 7), (1, 1), (3, 6), (2, 5, 3), (5, 4, 111)])
@pytest.mark.parametrize("name", STEPS)
def test_it_gives_the_bits_of_a_loop(name, shape, isa, monkeypatch):
    def results():
        network = g.Network(shape[1:], g.Lambda(lambda xs: scanned(name, xs)))
        tape, y = network.run_forwards(x)
        return network(x), y, network.run_backwards(tape, noise(shape, 1))[1]

    x = noise(shape)
    found = results()
    assert_close(found[0], np.array([scanned(name, each) for each in x]), 1e-4)
    monkeypatch.setattr(loops, "_as_one_chain", lambda step, loop: None)
    assert bits(*found) == bits(*results())


@pytest.mark.parametrize(
    "step",
    [lambda h, x: h + h[0] * x, lambda h, x: h[::-1] + x, lambda h, x: h / 2 + x[0]],
    ids=["an element is spread", "elements meet", "an input is spread"],
)
def test_steps_that_move_elements(step):
    def last(xs):
        return g.scan(lambda h, x: (step(h, x), None), xs[0], xs)[0]

    x = noise((1, 6, 300)) / 3
    assert_close(g.Network((6, 300), g.Lambda(last))(x)[0], last(x[0]))
    assert_close(g.value_and_grad(lambda xs: last(xs).sum())(x[0])[0], last(x[0]).sum(), 1e-4)


def test_a_recurrence_of_scalars_has_no_loop():
    network = g.Network(9, g.FullyConnected(9, 9), g.Lambda(lambda xs: scanned("one state", xs)))
    plan = step_plan(g.Trainer(network, g.SGD(0.1), g.Huber()), noise(9), noise(9))
    assert kernels_in(plan.instructions).count("iterate_chain") == 2


def test_only_what_a_state_waits_for_stays_in_a_loop_of_numbers():
    class Garch(g.Module):
        def __init__(self):
            self.kept = g.Parameter((), init=0.8)

        def forward(self, xs):
            def step(h, x):
                return np.exp(-x) + self.kept * h, np.log(h) + x * x / h

            return g.scan(step, 1.0, xs)[1]

    network, x = g.Network(6, Garch(), dtype=float), noise((3, 6))
    h, expected = np.ones(3), []
    for column in x.T.astype(float):
        expected.append(np.log(h) + column**2 / h)
        h = np.exp(-column) + 0.8 * h
    assert_close(network(x), np.transpose(expected))
    g.check_gradients(Garch(), 6)
    tape, _ = network.run_forwards(x)
    (loop,) = (line for line in str(tape._passes.forward).splitlines() if "iterate_chain" in line)
    assert not {"exp", "log"} & {*re.findall(r"\w+", loop)}
