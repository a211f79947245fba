"""A recurrent layer of the user's own does all that the built-in ones do."""

import pickle

import numpy as np
import pytest

import grenade as g
from tests.checks import noise


class Gru(g.Module):
    def __init__(self, inputs, units):
        self.ih, self.hh = g.FullyConnected(inputs, 3 * units), g.FullyConnected(units, 3 * units)
        self.units = units

    def step(self, h, x):
        (r, z, n), (r2, z2, n2) = np.split(self.ih(x), 3), np.split(self.hh(h), 3)
        keep = g.Sigmoid()(z + z2)
        h = keep * h + (1 - keep) * np.tanh(n + g.Sigmoid()(r + r2) * n2)
        return h, h

    def forward(self, xs):
        return g.scan(self.step, np.zeros(self.units), xs)[1]


class Learned(g.Module):
    """Its first state is a weight and a count from 1, and it normalizes in its step."""

    def __init__(self):
        self.first = g.Parameter((4,), init=np.array([1.0, -2.0, 0.5, 3.0]))
        self.mix, self.norm = g.FullyConnected(7, 4), g.LayerNorm(4)

    def forward(self, xs):
        def step(state, x):
            h = np.tanh(self.norm(self.mix(np.concatenate([state["hidden"], x]))))
            return {"hidden": h, "count": state["count"] + 1}, h / state["count"]

        return g.scan(step, {"hidden": 2 * self.first, "count": 1}, xs)[1]


def network(*layers, shape=("time", 3)):
    return g.Network(shape, *layers, seed=0, dtype=np.float64)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def twins(inputs=3, units=5):
    built_in = network(g.GRU(inputs, units), shape=("time", inputs))
    keys = {f"0.{a}_{b}": f"0.{b}.{a}" for a in ("weight", "bias") for b in ("ih", "hh")}
    weights = {own: built_in.parameters[key] for key, own in keys.items()}
    return (
        built_in,
        network(Gru(inputs, units), shape=("time", inputs)).with_parameters(weights),
        keys,
    )


@pytest.mark.parametrize("lengths", [None, [6, 0, 3, 1]])
@pytest.mark.parametrize(("inputs", "units"), [(3, 5), (160, 35)])
def test_a_gru_equals_the_built_in_one(isa, inputs, units, lengths):
    built_in, own, keys = twins(inputs, units)
    x, first, dy = noise((4, 6, inputs)), noise((4, units), 1), noise((4, 6, units), 2)
    if lengths:
        x[np.arange(6) >= np.array(lengths)[:, None]] = np.nan
    theirs, expected = built_in.run_forwards(x, lengths=lengths, state={"0.hidden": first})
    ours, y = own.run_forwards(x, lengths=lengths, state={"0.state": first})
    close(y, expected)
    close(ours.state["0.state"], theirs.state["0.hidden"])
    (gradients, dx), (wanted, wanted_dx) = (
        own.run_backwards(ours, dy),
        built_in.run_backwards(theirs, dy),
    )
    close(dx, wanted_dx)
    for key, own_key in keys.items():
        close(gradients[own_key], wanted[key])


@pytest.mark.parametrize("shape", [("time", 3), (5, 3)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_steps_one_at_a_time_start_from_its_own_first_state(shape, batch):
    net, x = network(Learned(), Gru(4, 2), g.LSTM(2, 2), shape=shape), noise((*batch, 5, 3))
    state = net.initial_state(*batch)
    close(state["0.hidden"], np.broadcast_to([2, -4, 1, 6], (*batch, 4)))
    close(state["0.count"], np.ones(batch))
    assert not state["2.cell"].any()
    for t in range(5):
        state, y = net.run_recurrent(state, x[..., t, :])
        close(y, net(x)[..., t, :])
    close(state["0.count"], np.full(batch, 6))


def test_a_trainer_carries_its_state_and_learns_its_first_one():
    net, x = network(Learned()), noise((2, 6, 3))
    trainer = g.Trainer(net, g.SGD(0.1), g.MeanSquaredError())
    trainer.step(x, noise((2, 6, 4)), lengths=[6, 2])
    close(trainer.state["0.count"], [7, 3])
    trained = trainer.network
    assert (trained.parameters["0.first"] != net.parameters["0.first"]).all()
    close(trained.initial_state()["0.hidden"], 2 * trained.parameters["0.first"])
    close(pickle.loads(pickle.dumps(trained))(x), trained(x))
    g.check_gradients(Learned(), ("time", 3))


def test_run_sequence_takes_and_gives_its_state():
    class Twice(g.Module):
        def __init__(self):
            self.cell = Learned()

        def forward(self, x):
            state, early = self.cell.run_sequence(x[:2])
            return np.concatenate([early, self.cell.run_sequence(x[2:], state=state)[1]])

    net, x = network(Twice(), shape=(5, 3)), noise((2, 5, 3))
    close(
        net(x),
        network(Learned()).with_parameters(
            {k.replace(".cell", ""): v for k, v in net.parameters.items()}
        )(x),
    )
    g.check_gradients(Twice(), (5, 3))


def test_a_scan_with_another_part_as_state_keeps_no_state_of_that():
    class Repeated(g.Module):
        def __init__(self):
            self.lstm = g.LSTM(3, 3)

        def forward(self, x):
            return g.scan(lambda y, _: (self.lstm(y), None), x, None, length=2)[0]

    net, x = network(Repeated()), noise((2, 4, 3))
    close(net(x, lengths=[4, 2])[1, :2], net[0].lstm(net[0].lstm(x[1, :2])))
    assert not net.initial_state()
    with pytest.raises(g.ShapeError, match="in the step of a scan, what needs earlier steps"):
        net.run_recurrent({}, x[0, 0])


def test_a_first_state_that_depends_on_the_input_is_carried_but_not_given():
    net = network(g.Lambda(lambda x: g.scan(lambda c, e: (c + e, c), x[0], x)[1]))
    x = noise((5, 3))
    tape, _ = net.run_forwards(x[:2])
    close(net(x[2:], state=tape.state), net(x)[2:])
    close(net.run_recurrent(tape.state, x[2])[1], net(x)[2])
    with pytest.raises(g.ShapeError, match="first state depends on the input"):
        net.initial_state()


def test_a_first_state_may_take_its_shape_from_the_input():
    net = network(g.Lambda(lambda x: g.scan(lambda c, e: (c + e, c), np.ones_like(x[0]), x)[1]))
    state, y = net.run_recurrent(net.initial_state(), [1, 2, 3])
    assert (y.tolist(), state["0.state"].tolist()) == ([1, 1, 1], [2, 3, 4])


def test_what_sees_the_whole_sequence_does_not_stream():
    def looks_ahead(x):
        return g.scan(lambda c, e: (c + (x @ e).sum(), c), 0.0, x)[1]

    def counts(x):
        return g.scan(lambda c, _: (c + 1, c), 0.0, None, length=x.shape[0])[1]

    for function, reason in (looks_ahead, "step of a scan"), (counts, r"stream\(\)"):
        net = network(g.Lambda(function))
        with pytest.raises(g.ShapeError, match=reason):
            net.run_recurrent(net.initial_state(), [1, 2, 3])


def test_a_free_length_is_each_sequences_own():
    def count(x):
        last, ys = g.scan(lambda c, _: (c + 1, c), 0, None, length=x.shape[0] - 1)
        return np.stack([last, ys.sum()])

    assert network(g.Lambda(count))(noise((2, 5, 3)), lengths=[5, 3]).tolist() == [[4, 6], [2, 1]]


def test_an_embedding_in_the_step_touches_only_the_rows_of_real_steps():
    class Reader(g.Module):
        def __init__(self):
            self.table = g.Embedding(6, 2)

        def forward(self, tokens):
            return g.scan(
                lambda h, t: (h := np.tanh(h) + self.table(t[None] - 1)[0], h), np.zeros(2), tokens
            )[1]

    net, tokens = network(Reader(), shape=("time",)), np.array([[2, 3, 2], [5, 99, -7]])
    tape, y = net.run_forwards(tokens, lengths=[3, 1])
    table = net.parameters["0.table.weight"]
    close(y[0, 1], np.tanh(table[1]) + table[2])
    gradient = np.asarray(net.run_backwards(tape, np.ones_like(y))[0]["0.table.weight"])
    assert np.flatnonzero(gradient.any(1)).tolist() == [1, 2, 4]
    close(gradient[4], [1, 1])
    with pytest.raises(g.RangeError, match=r"layer 0\.table \(Embedding\): index 98"):
        net(tokens)


def test_integers_reach_the_step_as_the_caller_gave_them():
    def last_digits(x):
        return g.scan(lambda c, e: (c, e.astype(int) % 10), None, x)[1]

    net = g.Network(("time",), g.Lambda(last_digits))
    assert net(np.array([[2**40 + 1, 2**24 + 1]]), lengths=[2]).tolist() == [[7, 7]]


def test_random_numbers_are_new_in_each_turn_and_follow_the_seed():
    def draws(x):
        def outer(state, e):
            inner = g.scan(lambda c, _: (c, g.random_uniform(2)), None, None, length=3)[1]
            return state + inner[0], inner

        return g.scan(outer, np.zeros(2), x)[1]

    net, x = network(g.Lambda(draws)), np.ones((2, 3, 3))
    first, again, other = (net.run_forwards(x, seed=seed)[1] for seed in (1, 1, 2))
    assert len(np.unique([first, other])) == 2 * first.size
    assert (first == again).all()
    assert (net.run_forwards(x[:, :2], seed=1)[1] == first[:, :2]).all()


def test_dropout_in_the_step_has_the_same_mask_going_back():
    net = network(
        g.Lambda(lambda x: g.scan(lambda c, e: (c, g.Dropout(0.5)(e)), None, x)[1]), shape=(6, 40)
    )
    tape, y = net.run_forwards(np.ones((6, 40)))
    assert len(np.unique(y, axis=0)) == 6
    close(net.run_backwards(tape, np.ones((6, 40)))[1], y)


class Noisy(g.Module):
    """Its step has random numbers, reductions and a product of each sample's own matrix."""

    def __init__(self):
        self.keys, self.drop = g.FullyConnected(3, 24), g.Dropout(0.3)

    def forward(self, xs):
        def step(h, x):
            keys = self.keys(x).reshape(4, 6)
            h = g.softmax(keys @ self.drop(h)) @ keys + g.random_normal(6)
            return h / np.abs(h).max() + keys.sum(0), h * (h * h).sum()

        return g.scan(step, np.ones(6), xs)[1]


@pytest.mark.parametrize("batch", [3, 27])
@pytest.mark.parametrize("layer", [Gru(3, 40), Gru(3, 150), Learned(), Noisy()])
def test_the_bits_are_the_same_on_any_number_of_threads(threads, layer, batch):
    net = g.Network(("time", 3), layer, g.LastStep(), seed=0)
    x, lengths = noise((batch, 60, 3)), 60 - 2 * np.arange(batch)
    found = set()
    for count in 1, 2, 3, 5:
        threads(count)
        trainer = g.Trainer(net, g.Adam(0.01), g.MeanSquaredError())
        trainer.step(x, np.ones_like(net(x)), lengths=lengths)
        found.add(trainer.network(x).tobytes())
    assert len(found) == 1


def test_a_profile_counts_every_turn_for_the_part_that_does_the_work():
    rows = {row.position: row for row in network(Gru(3, 5)).profile(4, steps=7)}
    assert rows["0.hh"].forward_flops == 2 * 4 * 7 * 5 * 15
    assert rows["0.hh"].backward_flops == 2 * rows["0.hh"].forward_flops
    assert all(rows[position].forward_time > 0 for position in ("0", "0.ih", "0.hh"))
