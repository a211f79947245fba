import tracemalloc

import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
LENGTHS = np.array([3, 7, 1, 5, 0, 4, 6, 2, 5, 3])
PADDED = RNG.normal(size=(10, 12, 2))
STEP_LABELS = RNG.integers(0, 3, (10, 12))
LABELS = np.arange(10) % 3


def listed(array, lengths=LENGTHS):
    return [sample[:length] for sample, length in zip(array, lengths, strict=True)]


def trainer_of(*layers, loss=None, shape=("time", 2)):
    network = g.Network(shape, *layers, seed=0, dtype=np.float64)
    return g.Trainer(network, g.Adam(0.01), loss or g.CrossEntropy())


def tagger():
    return trainer_of(g.GRU(2, 4), g.Dropout(0.2), g.FullyConnected(4, 3))


def classifier():
    return trainer_of(g.LSTM(2, 4), g.LastStep(), g.FullyConnected(4, 3))


@pytest.mark.parametrize(
    ("make", "y", "as_list"), [(tagger, STEP_LABELS, listed), (classifier, LABELS, list)]
)
def test_lists_give_what_padded_arrays_do(make, y, as_list):
    first, second, x = make(), make(), listed(PADDED)
    options = {"epochs": 2, "batch_size": 4}
    held = {"x": PADDED, "y": y, "lengths": LENGTHS}
    expected = first.fit(PADDED, y, lengths=LENGTHS, validation=held, **options)
    assert second.fit(x, as_list(y), validation=(x, as_list(y)), **options) == expected
    assert second.step(x, as_list(y)) == first.step(PADDED, y, lengths=LENGTHS)
    assert second.score(x, as_list(y)) == first.score(PADDED, y, lengths=LENGTHS)
    assert second.network.parameters == first.network.parameters


def test_outputs_with_steps_come_back_as_a_list():
    network = g.Network(("time", 2), g.Convolution1D(2, 3, 3, stride=2, padding=1), seed=0)
    outputs = network.predict([sample.tolist() for sample in listed(PADDED)])
    assert [len(y) for y in outputs] == [(length + 1) // 2 for length in LENGTHS]
    for y, expected in zip(outputs, network.predict(PADDED, lengths=LENGTHS), strict=True):
        np.testing.assert_allclose(y, expected[: len(y)], atol=1e-6)
    assert classifier().predict(listed(PADDED)).shape == (10, 3)


def test_the_pure_calls_take_and_give_lists():
    network = tagger().network
    tape, y = network.run_forwards(listed(PADDED), training=False)
    gradients, dx = network.run_backwards(tape, y)
    tape, y = network.run_forwards(PADDED, training=False, lengths=LENGTHS)
    expected, padded = network.run_backwards(tape, y)
    np.testing.assert_allclose(gradients["0.weight_ih"], expected["0.weight_ih"])
    np.testing.assert_allclose(np.concatenate(dx), np.concatenate(listed(padded)))


def test_tokens_are_padded_to_a_fixed_input():
    layers = g.Embedding(3, 4), g.GRU(4, 3), g.LastStep()
    network = trainer_of(*layers, shape=12).network
    expected = network.predict(STEP_LABELS, lengths=LENGTHS)
    np.testing.assert_allclose(network.predict(listed(STEP_LABELS)), expected)


def test_each_input_has_its_own_list():
    join = g.Lambda(lambda a, b: {"sum": a.sum(0) + b.mean(0), "steps": 2 * b})
    network = g.Network({"a": ("time", 2), "b": ("time", 2)}, join)
    y = network.predict({"a": listed(PADDED), "b": listed(PADDED, LENGTHS + 1)})
    assert [len(steps) for steps in y["steps"]] == list(LENGTHS + 1)
    np.testing.assert_allclose(y["sum"][1], PADDED[1, :7].sum(0) + PADDED[1, :8].mean(0), 1e-5)


def test_an_objective_takes_lists():
    loss = g.objective(lambda net, x: np.mean(net(x) ** 2))
    first, second = (trainer_of(g.GRU(2, 3), loss=loss) for _ in range(2))
    expected = first.fit(PADDED, lengths=LENGTHS)["loss"]
    assert second.fit([{"x": listed(PADDED)}])["loss"] == pytest.approx(expected)


def test_a_batch_has_only_the_steps_of_its_longest(monkeypatch):
    trainer, steps = classifier(), []
    run = g._plan.Compiled.run

    def spy(self, plan, ports, *more):
        steps.append(ports["time"])
        return run(self, plan, ports, *more)

    monkeypatch.setattr(g._plan.Compiled, "run", spy)
    trainer.step(PADDED, LABELS, lengths=np.full(10, 12))
    trainer.step(PADDED, LABELS, lengths=LENGTHS)
    trainer.fit(PADDED, LABELS, lengths=LENGTHS, batch_size=5, shuffle=False)
    assert steps == [12, 7, 7, 6]


def test_one_long_sequence_pads_no_others():
    texts = [np.ones(5, int)] * 4000 + [np.ones(20_000, int)]
    trainer = trainer_of(g.Embedding(3, 2), g.LastStep(), shape="time")
    tracemalloc.start()
    trainer.fit(texts, np.ones(4001, int), validation=0.5, batch_size=8)
    trainer.predict(texts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4001 * 20_000 * 8 / 50


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([], [], {}, "empty list"),
        ([np.ones((3, 2)), np.ones((4, 3))], [0, 1], {}, r"x\[0\] has shape \(3, 2\) and x\[1\]"),
        (listed(PADDED), listed(STEP_LABELS, LENGTHS[::-1]), {}, r"y\[1\] has 5 steps.* has 7"),
        (listed(PADDED), listed(STEP_LABELS), {"lengths": LENGTHS + 1}, "lengths= says other"),
        (PADDED, listed(STEP_LABELS), {}, "and the output is not"),
    ],
)
def test_bad_lists_are_refused_before_a_step(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        (trainer := tagger()).fit(x, y, **options)
    assert trainer.steps == 0


def test_a_nan_is_found_in_a_list():
    x = listed(PADDED.copy())
    x[3][2, 1] = np.nan
    with pytest.raises(g.DivergenceError, match=r"x has NaN at .*3"):
        classifier().fit(x, LABELS, batch_size=4)
