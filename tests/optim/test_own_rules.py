import copy
import dataclasses
import pickle

import numpy as np
import pytest

import grenade as g
from tests.checks import step_plan
from tests.engine import DTYPES, assert_close, bits
from tests.optim.rules import ByHand, Factored, Lion, Normalized
from tests.optim.test_optimizers import LIKE_MXNET, LIKE_TORCH

MSE = g.MeanSquaredError()
SCHEDULE = g.ExponentialDecay(0.05, 0.9)
BUILT_IN = [
    (g.LearningParameters, {"momentum": 0.9, "regulariser": 0.1}),
    (g.Adam, {"betas": (0.0, 0.0)}),
    *((getattr(g, name), settings) for name, settings in LIKE_TORCH),
    *((kind, settings) for kind, _, settings in LIKE_MXNET),
]


def dense(dtype=np.float64):
    layers = g.FullyConnected(5, 7), g.Tanh(), g.FullyConnected(7, 3)
    rng = np.random.default_rng(0)
    data = rng.standard_normal((12, 5)), rng.standard_normal((12, 3))
    return g.Network(5, *layers, seed=0, dtype=dtype), *(each.astype(dtype) for each in data)


def table(sparse=True):
    layers = g.Embedding(30, 4, sparse=sparse), g.Flatten(), g.FullyConnected(8, 3)
    rng = np.random.default_rng(0)
    data = rng.integers(30, size=(12, 2)), rng.standard_normal((12, 3))
    return g.Network(2, *layers, seed=0, dtype=np.float64), *data


def wide():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((12, 40)) * (rng.random((12, 40)) < 0.1)
    return g.Network(40, g.SparseLinear(40, 3), seed=0, dtype=np.float64), x, x[:, :3] + 1


def everything(network):
    return network.steps, bits(network.parameters, *network.optimizer_state.values())


def assert_same_training(network, expected):
    assert_close(network.parameters, expected.network.parameters, 1e-9)
    for key, state in expected.state.items():
        for name, array in state.items():
            assert_close(network.optimizer_state[name][key], array.astype(float), 1e-9)


def assert_trains_as_by_hand(optimizer, network, x, y, rule_for=None, lazy_axes=None):
    trainer, pure = g.Trainer(network, optimizer, MSE), network
    expected = ByHand(network, rule_for or (lambda key: optimizer), lazy_axes)
    for rows in slice(0, 4), slice(4, 8), slice(8, 9), slice(0, 12):
        trainer.step(x[rows], y[rows])
        pure = pure.train(optimizer, x[rows], y[rows], MSE)
        expected.step(x[rows], y[rows])
    assert_same_training(trainer.network, expected)
    assert_same_training(pure, expected)


@pytest.mark.parametrize("kind", [Lion, Factored, Normalized])
@pytest.mark.parametrize("model", [dense, lambda: table(sparse=False)], ids=["dense", "table"])
def test_a_rule_does_what_it_does_on_real_arrays(kind, model):
    assert_trains_as_by_hand(kind(SCHEDULE), *model())


@pytest.mark.parametrize("kind", [Lion, Normalized])
@pytest.mark.parametrize(("model", "axis"), [(table, 0), (wide, 1)])
def test_a_lazy_table_shows_its_touched_rows_as_users_see_them(kind, model, axis):
    assert_trains_as_by_hand(kind(SCHEDULE), *model(), lazy_axes={"0.weight": axis})


def test_a_lazy_table_that_nothing_touches_stands_still():
    network, x, y = wide()
    trainer = g.Trainer(network, Lion(0.1), MSE)
    trainer.step(0 * x, y)
    for trained in trainer.network, network.train(Lion(0.1), 0 * x, y, MSE):
        assert bits(trained[0].weight) == bits(network[0].weight)
        assert (trained[0].bias != network[0].bias).all()


def test_rules_and_kernels_share_a_network_and_the_names_of_their_slots():
    class Averaged(Factored):
        def init(self, weight):
            return {"exp_avg": np.zeros(2), **super().init(weight)}

    rules = {"0.weight": Averaged(0.1), "0.bias": None, "2.weight": g.Adam(SCHEDULE)}
    optimizer = g.ByParameter(Lion(0.01), rules)
    assert_trains_as_by_hand(optimizer, *dense(), lambda key: rules.get(key, optimizer.default))


@pytest.mark.parametrize(("model", "lazy_axes"), [(dense, {}), (table, {"0.weight": 0})])
def test_clipping_and_averaging(model, lazy_axes):
    (network, x, y), rule = model(), Normalized(0.1)
    trainer = g.Trainer(network, rule, MSE, clip_norm=0.01, average=0.75)
    expected, average = ByHand(network, lambda key: rule, lazy_axes), network.parameters
    for rows in np.split(np.arange(12), 4):
        trainer.step(x[rows], y[rows])
        expected.step(x[rows], y[rows], clip_norm=0.01)
        average = average * 0.75 + expected.network.parameters * 0.25
    assert_same_training(trainer.network, expected)
    assert_close(trainer.averaged.parameters, average, 1e-9)


def test_fit_takes_the_steps_that_step_would_and_calls_no_python():
    network, x, y = dense(np.float32)
    fitted, stepped = (g.Trainer(network, Factored(SCHEDULE), MSE) for _ in range(2))
    fitted.rate_scale = stepped.rate_scale = 0.5
    fitted.fit(x, y, epochs=3, batch_size=4, shuffle=False)
    for start in (0, 4, 8) * 3:
        stepped.step(x[start : start + 4], y[start : start + 4])
    assert everything(fitted.network) == everything(stepped.network)
    assert not step_plan(stepped, x, y).callbacks


@pytest.mark.parametrize(("kind", "settings"), BUILT_IN, ids=str)
def test_the_methods_of_a_built_in_rule_do_what_its_kernel_does(kind, settings):
    class Overriding(kind):
        def update(self, weight, gradient, state, rate, step):
            return super().update(weight, gradient, state, rate, step)

    for dtype in DTYPES:
        kernel = traced = g.FullyConnected(7, 5, bias=False).initialized(7, seed=0, dtype=dtype)
        rule = kind(SCHEDULE, **settings)
        weight, state = kernel.weight, rule.init(kernel.weight)
        for step, gradient in enumerate(np.random.default_rng(1).standard_normal((4, 5, 7))):
            kernel = kernel.apply_update(rule, {"weight": gradient})
            traced = traced.apply_update(Overriding(SCHEDULE, **settings), {"weight": gradient})
            weight, state = rule.update(weight, gradient, state, SCHEDULE(step), step)
        assert_close(traced.weight, kernel.weight)
        assert_close(weight.astype(dtype), kernel.weight)
        assert list(traced.optimizer_state) == list(kernel.optimizer_state)
        for name, slot in kernel.optimizer_state.items():
            assert_close(traced.optimizer_state[name], slot)
            assert_close(state[name].astype(dtype), slot["weight"])


def test_a_subclass_keeps_the_kernel_until_it_overrides_a_method():
    class Gentle(g.Adam):
        eps: float = 0.1

    class Bounded(g.Adam):
        limit: float = 0.2

        def update(self, weight, gradient, state, rate, step):
            weight, state = super().update(weight, gradient, state, rate, step)
            return np.clip(weight, -self.limit, self.limit), state

    network, x, y = dense()
    gentle, bounded = (g.Trainer(network, rule, MSE) for rule in (Gentle(0.1), Bounded(0.1, 0.05)))
    bounded.step(x, y)
    assert "adam" in str(step_plan(gentle, x, y))
    assert np.abs(bounded.network.parameters.to_vector()).max() == 0.05


@pytest.mark.parametrize("model", [dense, table])
@pytest.mark.parametrize("what", ["an updated weight", "the optimizer's new state"])
def test_a_step_that_is_not_finite_changes_nothing(model, what):
    class Failing(Lion):
        def update(self, weight, gradient, state, rate, step):
            weight, state = super().update(weight, gradient, state, rate, step)
            if weight.shape[-1] not in (4, 7):
                return weight, state
            if "state" in what:
                return weight, {"mean": state["mean"] / (step - 2)}
            return weight / (step - 2), state

    network, x, y = model()
    optimizer = g.ByParameter(Failing(0.1), {"2.bias": g.Adam(0.1)})
    trainer = g.Trainer(network, optimizer, MSE, average=0.5)
    trainer.fit(x, y, epochs=2)
    before = everything(trainer.network), bits(trainer.averaged.parameters)
    for attempt in trainer.step, trainer.fit:
        with pytest.raises(g.DivergenceError, match=f"{what} is not finite"):
            attempt(x, y)
        assert (everything(trainer.network), bits(trainer.averaged.parameters)) == before


def test_a_weight_that_was_made_infinite_may_stay_so():
    network = g.Network(2, g.FullyConnected(2, 3), g.Softmax(), seed=0)
    network = network.with_parameters({**network.parameters, "0.bias": [0, 0, -np.inf]})
    trainer = g.Trainer(network, Lion(0.5), g.CrossEntropy())
    trainer.step(np.ones((1, 2)), np.array([0]))
    assert trainer.network[0].bias.tolist() == [0.5, -0.5, -np.inf]


@pytest.mark.parametrize(("model", "kind"), [(dense, Factored), (table, Lion), (wide, Lion)])
def test_early_stopping_takes_the_state_back(model, kind):
    network, x, y = model()
    trainer, seen = g.Trainer(network, kind(0.3), MSE), {}

    def note(trainer, history):
        seen[trainer.steps] = everything(trainer.network)

    callbacks = [note, g.EarlyStopping(patience=2)]
    trainer.fit(x, y, epochs=30, batch_size=4, validation=(x, -y), callbacks=callbacks)
    assert trainer.steps < max(seen)
    assert everything(trainer.network) == seen[trainer.steps]


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        (dense, Factored(SCHEDULE)),
        (wide, Normalized(0.1)),
        (table, g.ByParameter(Factored(0.1), {"0.*": Normalized(SCHEDULE), "*.bias": g.SGD(0.1)})),
    ],
)
@pytest.mark.parametrize("steps", [0, 2])
def test_a_trainer_resumes_exactly_without_the_class(model, optimizer, steps, tmp_path):
    network, x, y = model()
    trainer = g.Trainer(network, optimizer, MSE, clip_norm=1.0)
    trainer.fit(x, y, epochs=steps)
    trainer.save(path := tmp_path / "file")
    g.Trainer.load(path).save(again := tmp_path / "again")
    twins = [g.Trainer.load(again), g.Trainer.load(path, optimizer=optimizer)]
    twins += [pickle.loads(pickle.dumps(each)) for each in twins]
    assert g.load(path) == trainer.network
    assert not isinstance(twins[0].optimizer, Factored | Normalized)
    for each in trainer, *twins:
        each.fit(x, y, epochs=2, batch_size=5)
        assert everything(each.network) == everything(trainer.network)
    twins[0].network = network
    twins[0].step(x, y)
    assert twins[0].steps == 1


def test_a_saved_rule_says_how_to_bring_its_class_for_other_shapes(tmp_path):
    g.Trainer(dense()[0], Lion(0.1), MSE).save(path := tmp_path / "file")
    with pytest.raises(g.ShapeError, match="pass optimizer= to Trainer"):
        g.Trainer(table()[0], g.Trainer.load(path).optimizer, MSE)


def test_state_goes_with_parts_and_copies_and_another_class_starts_afresh():
    network, x, y = dense()
    trained = network.train(Factored(0.1), x, y, MSE)
    state = trained.optimizer_state
    assert [state[name]["2.weight"].shape for name in state] == [(3,), (7,), (), (3, 7)]
    assert bits(trained[2].optimizer_state["columns"]["weight"]) == bits(
        state["columns"]["2.weight"]
    )
    assert copy.deepcopy(trained) == trained
    assert trained.train(Factored(0.0), x, y, MSE).optimizer_state["size"] == state["size"]
    switched, fresh = (each.train(Lion(0.1), x, y, MSE) for each in (trained, trained[:]))
    assert everything(switched)[1] == everything(fresh)[1]


def test_a_rule_is_traced_again_only_when_what_it_captures_changes():
    settings, calls = {"sign": 1}, iter(range(1000))

    class Annealed(g.Optimizer):
        def init(self, weight):
            return {}

        def update(self, weight, gradient, state, rate, step):
            next(calls)
            return weight + settings["sign"] * rate, state

    network, x, y = dense()
    trainer = g.Trainer(network, Annealed(1.0), MSE)

    def both_step(pure, times):
        for _ in range(times):
            trainer.step(x, y)
            pure = pure.train(Annealed(1.0), x, y, MSE)
        return pure

    pure, before = both_step(network, 1), next(calls)
    pure = both_step(pure, 2)
    assert next(calls) == before + 1
    settings["sign"] = -3
    assert_close(both_step(pure, 1).parameters, network.parameters, 1e-9)
    assert_close(trainer.network.parameters, network.parameters, 1e-9)


def test_a_rule_draws_afresh_for_each_step_and_parameter():
    class Noise(Lion):
        def update(self, weight, gradient, state, rate, step):
            return g.random_normal(weight.shape), state

    network = g.Network(3, g.FullyConnected(3, 3), g.FullyConnected(3, 3), seed=0)
    trainer, drawn = g.Trainer(network, Noise(0.1), MSE), []
    for _ in range(2):
        trainer.step(np.ones(3), np.ones(3))
        drawn += trainer.network.parameters.to_vector().tolist()
    assert len(set(drawn)) == len(drawn)


def test_settings_are_fields_of_an_immutable_value():
    @dataclasses.dataclass(frozen=True)
    class Decorated(Lion):
        shares: "np.ndarray | None" = None

    assert repr(Lion(0.1, 0.5)) == "Lion(rate=0.1, decay=0.5)"
    assert {Lion(0.1), Lion(0.1, decay=0.99)} == {dataclasses.replace(Lion(1), rate=0.1)}
    with pytest.raises(TypeError, match="Lion: decay must be float"):
        Lion(0.1, "much")
    with pytest.raises(AttributeError, match="keep whatever changes in the state"):
        Lion(0.1).count = 1
    network, x, y = dense()
    with_array = network.train(Decorated(0.1, shares=np.ones(2)), x, y, MSE)
    assert with_array.parameters == network.train(Lion(0.1), x, y, MSE).parameters


def test_a_missing_method_is_named():
    class Stateless(g.Optimizer):
        def update(self, weight, gradient, state, rate, step):
            return weight, state

    class Idle(g.Optimizer):
        def init(self, weight):
            return {}

    with pytest.raises(TypeError, match=r"Stateless must define init\("):
        Stateless(0.1)
    with pytest.raises(TypeError, match=r"must define update\(self, weight, gradient, state,"):
        Idle(0.1)


@pytest.mark.parametrize(
    ("method", "function", "message"),
    [
        ("init", lambda self, w: None, "as a dict of arrays, or {} for none, not None"),
        ("init", lambda self, w: {"mean": 0}, "gives integers as 'mean'"),
        ("init", lambda self, w: {"a/b": w}, "must key its state by names"),
        ("init", lambda self, w: {"mean": (w, w)}, "must give one array as 'mean'"),
        ("update", lambda self, w, d, s, r, n: w, r"must return \(weight, state\)"),
        ("update", lambda self, w, d, s, r, n: (w, {}), r"keys \['mean'\] for '0.weight'"),
        ("update", lambda self, w, d, s, r, n: (w.T, s), r"from shape \(7, 5\) into \(5, 7\)"),
        ("update", lambda self, w, d, s, r, n: (w, {"mean": d.sum()}), "the state 'mean' of"),
        ("update", lambda self, w, d, s, r, n: (w if n else d, s), "np.where"),
        ("update", lambda self, w, d, s: (w, s), "positional arguments"),
    ],
)
def test_a_mistake_is_refused_at_its_line(method, function, message):
    rule = type("Wrong", (Lion,), {method: function})(0.1)
    with pytest.raises((TypeError, g.ShapeError), match=message) as caught:
        g.Trainer(dense()[0], rule, MSE)
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(caught.value)


def test_a_lazy_table_refuses_state_of_another_shape():
    with pytest.raises(g.ShapeError, match=r"'0.weight' is a lazy table.*ByParameter") as caught:
        g.Trainer(table()[0], Factored(0.1), MSE)
    assert "def init(self, weight)" in str(caught.value)


def test_small_neighbours_share_one_chain_if_the_rule_keeps_elements_apart():
    network, x, y = dense()
    plan = step_plan(g.Trainer(network, Lion(0.1), MSE), x, y)
    assert [step.operation for step in plan.instructions].count("chain") == 1
