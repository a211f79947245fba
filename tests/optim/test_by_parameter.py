import pickle

import numpy as np
import pytest

import grenade as g
from tests.checks import kernels_in, step_plan

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
TOKENS, Y, LOSS = RNG.integers(9, size=(8, 2)), RNG.normal(size=(8, 3)), g.MeanSquaredError()
LAYERS = g.Flatten(), g.FullyConnected(128, 70), g.Tanh(), g.FullyConnected(70, 3)
NET = g.Network(2, g.Embedding(9, 64, sparse=True), *LAYERS, seed=0, dtype=np.float64)
DEFAULT, BIASES = g.AdamW(g.StepDecay(0.01, 2), amsgrad=True), g.SGD(0.1, momentum=0.9)
TABLE = g.RMSProp(g.ExponentialDecay(0.02, 0.5))
MIXED = g.ByParameter(DEFAULT, {"4.bias": None, "*.bias": BIASES, "0.*": TABLE})
OWN = {"0.weight": TABLE, "2.weight": DEFAULT, "2.bias": BIASES, "4.weight": DEFAULT}


@pytest.mark.parametrize("size", [1, 4])
def test_each_parameter_moves_as_under_its_own_optimizer(size):
    trainer, pure, twins = g.Trainer(NET, MIXED, LOSS), NET, dict.fromkeys(OWN, NET)
    for start in range(4):
        batch = TOKENS[start : start + size], Y[start : start + size]
        gradients = pure.back_propagate(*batch, LOSS)
        twins = {key: twin.apply_update(OWN[key], gradients) for key, twin in twins.items()}
        pure = pure.apply_update(MIXED, gradients)
        trainer.step(*batch)
    for key, array in pure.parameters.items():
        np.testing.assert_array_equal(array, twins.get(key, NET).parameters[key])
    assert (trainer.network.parameters - pure.parameters).norm() < 1e-10
    for name, slot in pure.optimizer_state.items():
        assert (trainer.network.optimizer_state[name] - slot).norm() < 1e-10


def test_neighbours_under_one_rule_keep_their_own_rates():
    trainer = g.Trainer(NET, g.ByParameter(g.SGD(1), {"*.bias": g.SGD(0.25)}), LOSS)
    trainer.step(TOKENS, Y)
    moved, gradients = (
        NET.parameters - trainer.network.parameters,
        NET.back_propagate(TOKENS, Y, LOSS),
    )
    for key in moved:
        np.testing.assert_allclose(
            moved[key], gradients[key] / (4 if "bias" in key else 1), atol=1e-14
        )


def test_what_is_held_costs_nothing_and_is_not_clipped():
    frozen = g.Network(2, g.Frozen(NET[:3]), NET[3], NET[4], seed=0, dtype=np.float64)
    ours = g.Trainer(NET, g.ByParameter(None, {"4.*": g.Adam(0.1)}), LOSS, clip_norm=0.01)
    theirs = g.Trainer(frozen, g.Adam(0.1), LOSS, clip_norm=0.01)
    found = []
    for trainer in ours, theirs:
        trainer.fit(TOKENS, Y, epochs=3)
        plan = step_plan(trainer, TOKENS, Y)
        operations = kernels_in(plan.instructions)
        found.append((operations, trainer.network.parameters.to_vector().tolist()))
    assert found[0] == found[1]


def test_the_state_lasts_while_each_parameter_keeps_its_class():
    def moved(network, optimizer):
        return network.train(optimizer, TOKENS, Y, LOSS).parameters

    adam = g.Adam(0.1)
    trained = NET.train(adam, TOKENS, Y, LOSS)
    assert moved(trained, g.ByParameter(adam, {"*.bias": adam})) == moved(trained, adam)
    thawed = NET.train(g.ByParameter(adam, {"0.*": None}), TOKENS, Y, LOSS)
    assert moved(thawed, adam) == moved(thawed[:], adam)


def test_it_resumes_exactly(tmp_path):
    trainer = g.Trainer(NET, MIXED, LOSS)
    trainer.fit(TOKENS, Y, batch_size=3)
    trainer.save(tmp_path / "trainer")
    g.save(trainer.network, tmp_path / "network")
    assert g.load(tmp_path / "network") == trainer.network
    twins = [g.Trainer.load(tmp_path / "trainer", optimizer=given) for given in (None, MIXED)]
    twins.append(pickle.loads(pickle.dumps(trainer)))
    for each in *twins, trainer:
        each.fit(TOKENS, Y, batch_size=3)
    assert all((each.optimizer, each.network) == (MIXED, trainer.network) for each in twins)


def test_it_is_a_value_in_which_order_counts():
    patterns = {"0.*": None, "*.bias": BIASES}
    first, turned = (
        g.ByParameter(DEFAULT, dict(order(patterns.items()))) for order in (list, reversed)
    )
    assert len({first, g.ByParameter(DEFAULT, patterns), turned}) == 2
    patterns.clear()
    assert repr(first).endswith(f"patterns={{'0.*': None, '*.bias': {BIASES!r}}})")


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [("bias", r"mean '\*\.bias'"), ("2", r"mean '2\.\*'"), ("7.*", "4.bias'\\]$")],
)
def test_a_pattern_that_fits_no_key_is_refused_before_any_step(pattern, hint):
    optimizer = g.ByParameter(DEFAULT, {pattern: None})
    with pytest.raises(ValueError, match=f"fits none of the keys .*{hint}"):
        g.Trainer(NET, optimizer, LOSS)
    with pytest.raises(ValueError, match="fits none"):
        NET.train(optimizer, TOKENS, Y, LOSS)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((None, {"*": None}), ValueError, "nothing would be trained"),
        ((MIXED, {}), TypeError, "cannot hold another"),
        ((DEFAULT, {"a": None, "b": None, "*": 0.1}), TypeError, "patterns m"),
        ((0.1, {}), TypeError, "default must be"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        g.ByParameter(*arguments)
