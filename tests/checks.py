"""The properties that every network has. Each takes a `Case` from tests/networks.py."""

import itertools

import numpy as np

import grenade as g
from grenade._plan.instructions import Loop
from tests import oracle
from tests.engine import ISAS, TOLERANCE, assert_close, bits, largest, using_isa
from tests.oracle.walk import masked, real_steps


def noise(shape, seed=0):
    """Normal values that float32 holds exactly."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def step_plan(trainer, x, y):
    step = trainer._step
    return step.plan_for(step.feed(step.read(x, y)), step.criterion)


def kernels_in(instructions):
    """The names of the operations, with each loop's in its place."""
    names = []
    for operation in (step.operation for step in instructions):
        names += kernels_in(operation.body) if isinstance(operation, Loop) else [operation]
    return names


def expectation(case, *, training=True):
    """The oracle's result, and the output gradient that it was sent: NaN at the padding."""
    sent = []

    def send(result):
        y = result.output
        sent.append(np.where(real_steps(y, result.lengths), noise(y.shape, 1), np.nan))
        return sent[0]

    return oracle.run(case.network, case.x, send, training=training, **case.options), sent[0]


def _tolerance(case, expected):
    """For values, and for gradients unless some value is too near a kink to tell its slope."""
    tolerance = TOLERANCE[case.network.dtype.name] * expected.gain
    return tolerance, tolerance * expected.gain if expected.margin > tolerance / 10 else None


def check_against_oracle(case, *, training=True):
    """Returns whether the gradients could be compared too."""
    network, (expected, dy) = case.network, expectation(case, training=training)
    tolerance, gradient_tolerance = _tolerance(case, expected)
    scale = max(1, largest(expected.input_gradient, *expected.gradients.values()))
    for name in ISAS:
        with using_isa(name):
            tape, y = network.run_forwards(case.x, training=training, **case.seeded)
            gradients, dx = network.run_backwards(tape, dy)
            assert y.dtype == dx.dtype == network.dtype
            assert_close(y, expected.output, tolerance, what=f"{name}: output")
            assert_close(tape.state, expected.state, tolerance, what=f"{name}: state")
            if network.buffers:
                buffers = network.apply_update(g.SGD(0), gradients).buffers
                assert_close(buffers, expected.buffers, tolerance, what=f"{name}: buffer")
            if not training:
                assert_close(network(case.x, **case.seeded), y, tolerance, what=f"{name}: predict")
            if gradient_tolerance:
                found = {"input": dx, **gradients}
                wanted = {"input": expected.input_gradient, **expected.gradients}
                assert_close(found, wanted, gradient_tolerance, scale=scale, what=f"{name}: d")
    return gradient_tolerance is not None


def check_finite_differences(case):
    """Signed slopes along random directions, in float64. Returns whether they exist."""
    network, (expected, dy), step = case.network, expectation(case), 1e-6
    if not expected.is_derivative or expected.margin < 100 * step * expected.gain:
        return False
    gradients, dx = network.run_backwards(network.run_forwards(case.x, **case.seeded)[0], dy)
    frozen = network._ready.spec.frozen

    def slope(moved):
        ahead, behind = (net.run_forwards(x, **case.seeded)[1] for net, x in map(moved, (1, -1)))
        return np.nansum((ahead - behind) * dy) / (2 * step)

    def compare(found, gradient):
        assert abs(found - gradient.sum()) <= 1e-6 * expected.gain**2 * (1 + np.abs(gradient).sum())

    way = {k: noise(v.shape, 2).astype(float) * (k not in frozen) for k, v in gradients.items()}

    def with_moved_weights(sign):
        moved = {k: v + sign * step * way[k] for k, v in network.parameters.items()}
        return network.with_parameters(moved), case.x

    compare(slope(with_moved_weights), np.array([(gradients[k] * way[k]).sum() for k in way]))
    if not case.has_indices:
        shift = noise(dx.shape, 3).astype(float)
        compare(slope(lambda sign: (network, case.x + sign * step * shift)), dx * shift)
    return True


def check_step(case, optimizer, seed=0):
    """`Trainer.step` does what the pure calls do, and its loss is the oracle's."""
    network, rng = case.network, np.random.default_rng(seed)
    expected = oracle.run(network, case.x, **case.options)
    y, (tolerance, gradient_tolerance) = expected.output, _tolerance(case, expected)
    nodes = reversed(network._ready.spec.nodes)
    tail = itertools.takewhile(lambda node: node.children or not node.declarations, nodes)
    has_branches = any(isinstance(n.layer, g.Concat) for n in network._ready.spec.nodes)
    tail = network._ready.spec.nodes if has_branches else tail
    may_be_squashed = any(isinstance(node.layer, g.Softmax | g.Sigmoid) for node in tail)
    has_classes = y.ndim > 2 or expected.lengths is None
    if seed % 2 and has_classes and not may_be_squashed:
        loss, target = g.CrossEntropy(axis=-1), rng.integers(y.shape[-1], size=y.shape[:-1])
    else:
        loss, target = g.Huber(), noise(y.shape)
    weight = rng.integers(3, size=len(y)) if seed % 3 == 0 else None
    real = masked(np.ones(y.shape[: 1 if expected.lengths is None else 2]), expected.lengths)
    value, dy = oracle.loss(loss, y, target, (real.T * (1 if weight is None else weight)).T)
    options = case.options | {"sample_weight": weight}

    gradients = network.back_propagate(case.x, target, loss, **options, seed=network._seed)
    assert_close(gradients.loss, value, tolerance * max(1, largest(y)), what="loss")
    if gradient_tolerance:
        wanted = oracle.run(network, case.x, dy, **case.options).gradients
        assert_close(gradients, wanted, gradient_tolerance * max(1, largest(y)), what="d")

    trainer = g.Trainer(network, optimizer, loss)
    assert_close(trainer.step(case.x, target, **options), gradients.loss, tolerance, what="step")
    stepped, updated = trainer.network, network.apply_update(optimizer, gradients)
    assert_close(stepped.parameters, updated.parameters, tolerance, what="stepped")
    assert_close(stepped.momentum, updated.momentum, tolerance, what="momentum")
    assert_close(stepped.buffers, expected.buffers, tolerance, what="buffer")
    assert_close(trainer.state or {}, expected.state, tolerance, what="state")
    assert stepped.steps == updated.steps == 1


def check_purity(case):
    network, x = case.network, case.x
    tape, y = network.run_forwards(x, **case.seeded)
    dy = noise(y.shape).astype(network.dtype)
    gradients, dx = network.run_backwards(tape, dy)

    def everything():
        given = [x, dy, case.lengths is None or case.lengths, *(case.state or {}).values()]
        own = [network.parameters, network.buffers, network.momentum, network.steps]
        return bits(*given, *own, y, dx, gradients, tape.state)

    before = everything()
    network.apply_update(g.Adam(0.1), gradients).run_forwards(x, **case.seeded)
    assert bits(*network.run_backwards(tape, dy)) == bits(gradients, dx)
    assert bits(network.run_backwards(tape, dy, parameters=False)[1]) == bits(dx)
    assert bits(network.run_forwards(x, **case.seeded)[1]) == bits(y)
    assert everything() == before


def all_bits(case):
    """Of the pure passes, a prediction and two training steps."""
    network, x, options = case.network, case.x, case.options
    tape, y = network.run_forwards(x, **case.seeded)
    passes = y, tape.state, *network.run_backwards(tape, noise(y.shape)), network(x, **case.seeded)
    trainer = g.Trainer(network, g.Adam(1e-3), g.Huber(), clip_norm=0.1 if len(x) > 4 else None)
    losses = [trainer.step(x, noise(y.shape), **options) for _ in range(2)]
    return bits(*passes, losses, trainer.network.parameters, trainer.network.buffers)
