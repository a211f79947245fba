import numpy as np
import pytest

import grenade as g
from tests.checks import step_plan
from tests.engine import DTYPES, assert_close, bits
from tests.oracle import updates as oracle

LIKE_TORCH = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"dampening": 0.3}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1}),
    ("Adam", {"betas": (0.5, 0.6), "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"betas": (0.5, 0.6), "weight_decay": 0.3, "amsgrad": True}),
    ("RMSProp", {}),
    ("RMSProp", {"alpha": 0.7, "eps": 0.01, "weight_decay": 0.1}),
    ("RMSProp", {"momentum": 0.8}),
    ("RMSProp", {"alpha": 0.7, "centered": True}),
    ("RMSProp", {"alpha": 0.7, "centered": True, "momentum": 0.8, "weight_decay": 0.1}),
]
LIKE_MXNET = [
    (g.SignSGD, oracle.signsgd, {"wd": 0.2}),
    (g.Signum, oracle.signum, {"momentum": 0.7, "wd": 0.2, "wd_lh": 0.3}),
    (g.FTML, oracle.ftml, {"beta1": 0.5, "beta2": 0.9, "epsilon": 0.01, "wd": 0.2}),
    (g.FTRL, oracle.ftrl, {"lamda1": 0.3, "beta": 0.5, "wd": 0.2}),
]
EVERY_RULE = [
    g.LearningParameters(0.05, 0.9, 0.1),
    g.SGD(0.05, momentum=0.9, weight_decay=0.1),
    g.AdamW(0.05),
    g.RMSProp(0.01, momentum=0.5, centered=True, weight_decay=0.1),
    g.SignSGD(0.01, wd=0.1),
    g.Signum(0.01, wd=0.1),
    g.FTML(0.05, wd=0.1),
    g.FTRL(0.5, wd=0.1),
]
every_rule = pytest.mark.parametrize("optimizer", EVERY_RULE, ids=lambda o: type(o).__name__)
SCHEDULE = g.ExponentialDecay(0.1, 0.8)


def dense(dtype):
    return g.FullyConnected(7, 5, bias=False).initialized(7, seed=0, dtype=dtype)


def gradients(dtype):
    return np.random.default_rng(1).standard_normal((6, 5, 7)).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("name", "settings"), LIKE_TORCH, ids=str)
def test_weights_and_state_follow_pytorch(name, settings, dtype, isa):
    torch = pytest.importorskip("torch")
    layer, ours = dense(dtype), getattr(g, name)(SCHEDULE, **settings)
    weight = torch.tensor(layer.weight)
    theirs = getattr(torch.optim, name.replace("Prop", "prop"))([weight], lr=1, **settings)
    for step, gradient in enumerate(gradients(dtype)):
        layer = layer.apply_update(ours, {"weight": gradient})
        weight.grad, theirs.param_groups[0]["lr"] = torch.tensor(gradient), SCHEDULE(step)
        theirs.step()
        assert_close(layer.weight, weight.numpy())
    state = {key: value.numpy() for key, value in theirs.state[weight].items() if key != "step"}
    assert_close({key: slot["weight"] for key, slot in layer.optimizer_state.items()}, state)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "rule", "settings"), LIKE_MXNET)
def test_weights_and_state_follow_mxnet(kind, rule, settings, dtype, isa):
    layer, optimizer = dense(dtype), kind(SCHEDULE, **settings)
    weight, states = np.float64(layer.weight), None
    for step, gradient in enumerate(gradients(dtype)):
        layer = layer.apply_update(optimizer, {"weight": gradient})
        states = states or [0] * len(layer.optimizer_state)
        count = {"t": step + 1} if kind is g.FTML else {}
        weight, *states = rule(weight, gradient, *states, lr=SCHEDULE(step), **settings, **count)
    assert_close(layer.weight, weight)
    for slot, expected in zip(layer.optimizer_state.values(), states, strict=True):
        assert_close(slot["weight"], expected)


@every_rule
@pytest.mark.parametrize("batch", [1, 20])
def test_a_trainers_step_equals_the_pure_one_fused_or_not(optimizer, batch, isa):
    net = g.Network(131, g.FullyConnected(131, 133), seed=0, dtype=np.float64)
    trainer, rng = g.Trainer(net, optimizer, g.MeanSquaredError()), np.random.default_rng(0)
    for _ in range(3):
        x, y = rng.standard_normal((batch, 131)), rng.standard_normal((batch, 133))
        trainer.step(x, y)
        net = net.train(optimizer, x, y, g.MeanSquaredError())
    assert_close(trainer.network.parameters, net.parameters, 1e-9)
    assert_close(trainer.network.momentum, net.momentum, 1e-9)
    plan = step_plan(trainer, x, y)
    assert ("update_by_product" in str(plan)) == (batch == 1)


@every_rule
def test_lazy_rows_move_like_dense_ones_and_the_rest_stand_still(optimizer, isa):
    def trained(sparse, *batches):
        net = g.Network(1, g.Embedding(4, 19, sparse=sparse), seed=0)
        trainer = g.Trainer(net, optimizer, g.MeanSquaredError())
        for rows in batches:
            trainer.step(np.array(rows)[:, None], np.ones((len(rows), 1, 19)))
        net = trainer.network
        return np.stack([t["0.weight"] for t in (net.parameters, *net.optimizer_state.values())])

    batches = [0, 1, 2, 3], [1, 3, 1]
    first, lazy, eager = (
        trained(True, batches[0]),
        trained(True, *batches),
        trained(False, *batches),
    )
    assert bits(lazy[:, 1::2]) == bits(eager[:, 1::2]) != bits(first[:, 1::2])
    assert bits(lazy[:, ::2]) == bits(first[:, ::2])


@every_rule
def test_every_optimizer_fits_a_line(optimizer):
    x = np.random.default_rng(0).standard_normal((64, 3))
    trainer = g.Trainer(g.Network(3, g.FullyConnected(3, 1), seed=0), optimizer, g.Huber())
    losses = [trainer.step(x, x @ [0.5, -1, 0.25]) for _ in range(200)]
    assert losses[-1] < 0.1 * losses[0]


def test_centered_rmsprop_survives_a_gradient_that_never_changes(isa):
    layer, optimizer = dense("float32"), g.RMSProp(1e-9, alpha=0.6, centered=True)
    for _ in range(60):
        layer = layer.apply_update(optimizer, {"weight": gradients("float32")[0]})
    assert np.isfinite(layer.weight).all()


@pytest.mark.parametrize("clip_norm", [0.05, 100])
@pytest.mark.parametrize("batch", [1, 20])
def test_clip_norm_follows_pytorch(clip_norm, batch, isa):
    torch = pytest.importorskip("torch")
    net = g.Network(1, g.Embedding(9, 99), g.FullyConnected(99, 99), seed=0, dtype=np.float64)
    module = torch.nn.Sequential(torch.nn.Embedding(9, 99), torch.nn.Linear(99, 99)).double()
    module.load_state_dict({key: torch.tensor(value) for key, value in net.parameters.items()})
    ours = g.Trainer(net, g.SGD(0.5, momentum=0.9), g.MeanSquaredError(), clip_norm=clip_norm)
    theirs = torch.optim.SGD(module.parameters(), 0.5, momentum=0.9)
    rng = np.random.default_rng(0)
    for _ in range(4):
        x, y = rng.integers(9, size=(batch, 1)), rng.standard_normal((batch, 1, 99))
        ours.step(x, y)
        theirs.zero_grad()
        torch.nn.functional.mse_loss(module(torch.tensor(x)), torch.tensor(y)).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), clip_norm)
        theirs.step()
    assert_close(ours.network.parameters, {k: v.numpy() for k, v in module.state_dict().items()})


@pytest.mark.parametrize(
    ("kind", "rate", "settings", "message"),
    [
        (g.SGD, -1, {}, "rate must be a finite number, at least 0"),
        (g.SGD, 1, {"nesterov": True}, "nesterov needs a momentum"),
        (g.Adam, 1, {"betas": (0.9, 1)}, "betas must be"),
        (g.RMSProp, 1, {"alpha": 2}, "alpha must be"),
        (g.SignSGD, 1, {"wd": np.nan}, "wd must be"),
        (g.Signum, 1, {"momentum": 1}, "momentum must be"),
        (g.FTML, 0, {}, "rate must be above 0"),
        (g.FTRL, 1, {"lamda1": -1}, "lamda1 must be"),
    ],
)
def test_bad_settings_are_named(kind, rate, settings, message):
    with pytest.raises(ValueError, match=f"{kind.__name__}: {message}"):
        kind(rate, **settings)


@pytest.mark.parametrize("kind", [g.FTML, g.FTRL])
def test_a_rule_that_divides_by_its_rate_stops_where_a_schedule_reaches_zero(kind):
    net = g.Network(2, g.FullyConnected(2, 1), seed=0)
    trainer = g.Trainer(net, kind(g.CosineDecay(0.1, 2)), g.MeanSquaredError())
    x, y = np.ones((1, 2), np.float32), np.ones((1, 1), np.float32)
    trainer.step(x, y)
    trainer.step(x, y)
    with pytest.raises(ValueError, match="a rate of 0 at step 2"):
        trainer.step(x, y)
    assert trainer.steps == 2
    assert np.isfinite(trainer.predict(x)).all()
