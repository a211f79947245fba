"""A loss or a transformed function follows the values that it captures."""

import functools
from collections import ChainMap
from types import SimpleNamespace

import numpy as np
import pytest

import grenade as g
from tests.checks import step_plan

X = np.ones((4, 1))
BETA = 0.0


def one():
    """Its output is 1."""
    net = g.Network(1, g.FullyConnected(1, 1))
    return net.with_parameters({"0.weight": [[1]], "0.bias": [0]})


def in_a_dict():
    settings = {"beta": 0.0}
    return lambda y, t: settings["beta"] * y.sum(), functools.partial(settings.__setitem__, "beta")


def in_a_list():
    betas = [0.0]
    return lambda y, t: betas[0] * y.sum(), functools.partial(betas.__setitem__, 0)


def in_an_attribute():
    config = SimpleNamespace(beta=np.zeros(1))
    return lambda y, t: np.sum(config.beta * y), lambda b: setattr(config, "beta", np.full(1, b))


def in_a_cell():
    beta = 0.0

    def anneal(value):
        nonlocal beta
        beta = value

    return lambda y, t: beta * y.sum(), anneal


def global_beta():
    return BETA


def in_a_helper_s_global():
    globals()["BETA"] = 0.0
    return lambda y, t: global_beta() * y.sum(), functools.partial(globals().__setitem__, "BETA")


class Annealed:
    steps = 0

    @property
    def beta(self):
        return self.steps / 2

    def __call__(self, y, t):
        return self.beta * y.sum()


def in_a_callable_s_property():
    return (loss := Annealed()), lambda beta: setattr(loss, "steps", 2 * beta)


def in_a_partial():
    settings = {"beta": 0.0}
    loss = functools.partial(lambda y, t, settings: settings["beta"] * y.sum(), settings=settings)
    return loss, functools.partial(settings.__setitem__, "beta")


def weighed(y, config):
    return config.beta * y.sum()


def in_what_a_helper_is_handed():
    config = SimpleNamespace(beta=0.0)
    return lambda y, t: weighed(y, config), functools.partial(setattr, config, "beta")


def in_another_kind_of_dict():
    settings = ChainMap({}, {"beta": 0.0})
    return lambda y, t: settings["beta"] * y.sum(), functools.partial(settings.__setitem__, "beta")


def behind(wrap):
    def place():
        f, anneal = in_a_dict()
        return wrap(f), anneal

    return place


def listed(f):
    terms = [f]
    return lambda y, t: sum(term(y, t) for term in terms)


def as_a_layer(f):
    layer = g.Lambda(lambda y: f(y, None))
    return lambda y, t: layer(y)


def stepping(f):
    trainer = g.Trainer(one(), g.SGD(0), g.loss(f))
    return lambda: trainer.step(X, X)


def evaluating(f):
    trainer = g.Trainer(one(), g.SGD(0), 1.0 * g.loss(f))
    return lambda: trainer.evaluate(X, X)["loss"]


def by_objective(f):
    trainer = g.Trainer(one(), g.SGD(0), g.objective(lambda net, x: f(net(x)[0], None)))
    return lambda: trainer.step(X)


def purely(f):
    net, loss = one(), g.loss(f)
    return lambda: net.back_propagate(X, X, loss).loss


def on_arrays(f):
    loss = g.loss(f)
    return lambda: loss(X, X)[0]


def by_grad(f):
    slope = g.grad(f)
    return lambda: slope(X[0], X[0])[0]


@pytest.mark.parametrize("use", [stepping, evaluating, by_objective, purely, on_arrays, by_grad])
@pytest.mark.parametrize(
    "place",
    [
        in_a_dict,
        in_a_list,
        in_an_attribute,
        in_a_cell,
        in_a_helper_s_global,
        in_a_callable_s_property,
        in_a_partial,
        in_what_a_helper_is_handed,
        in_another_kind_of_dict,
        *map(behind, [np.errstate(all="ignore"), listed, as_a_layer]),
    ],
)
def test_a_change_is_seen_by_the_next_call(place, use):
    f, anneal = place()
    call = use(f)
    for beta in 0, 0, 1, 1, 1, 0.5, 0:
        anneal(beta)
        assert call() == beta


def test_a_new_trainer_runs_its_loss_again():
    deep, net = {"loss": {"beta": np.zeros(1)}}, one()
    loss = g.loss(lambda y, t: np.sum(deep["loss"]["beta"] * y))
    first = g.Trainer(net, g.SGD(0), loss)
    assert first.step(X, X) == 0
    deep["loss"]["beta"][0] = 1
    assert g.Trainer(first.network, g.SGD(0), loss).step(X, X) == 1
    assert first.step(X, X) == 0


def test_a_new_trainer_reuses_the_plan_of_an_equal_recording():
    net, loss = one(), g.loss(lambda y, t: np.sum((y - t) ** 2))
    first, second = (step_plan(g.Trainer(net, g.SGD(0), loss), X, X) for _ in range(2))
    assert first is second


def test_a_callback_anneals_and_a_checkpoint_has_the_new_value(tmp_path):
    settings = {"beta": 0.0}
    objective = g.objective(lambda net, x: settings["beta"] * net(x).mean())
    callbacks = [lambda t, h: settings.update(beta=len(h["loss"])), g.Checkpoint(tmp_path / "run")]
    history = g.Trainer(one(), g.SGD(0), objective).fit(X, epochs=3, callbacks=callbacks)
    assert history["loss"] == [0, 1, 2]
    assert g.Trainer.load(tmp_path / "run").step(X) == 3


def test_a_captured_network_may_be_replaced():
    teacher = one()
    trainer = g.Trainer(one(), g.SGD(0), g.objective(lambda net, x: np.mean(net(x) * teacher(x))))
    assert [trainer.step(X), trainer.step(X)] == [1, 1]
    teacher = teacher.with_parameters(3 * teacher.parameters)
    assert trainer.step(X) == 3


def test_a_layer_with_weights_keeps_its_recording():
    settings = {"gain": 2}
    layer = g.Lambda(lambda x: settings["gain"] * x)
    net = g.Network(1, layer)
    settings["gain"] = 3
    assert (net(X)[0], net(X[0]), g.Network(1, layer)(X[0])) == (2, 2, 3)


def test_a_method_may_mention_its_own_name():
    class Unit(g.Module):
        def norm(self, x):
            return x / np.linalg.norm(x)

        def forward(self, x):
            return self.norm(x)

    class Doubled(Unit):
        def forward(self, x):
            return 2 * super().forward(x)

    np.testing.assert_allclose(g.Network(2, Doubled())([3, 4]), [1.2, 1.6])
