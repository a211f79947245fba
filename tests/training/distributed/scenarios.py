"""Run on every rank by test_ranks.py. Each scenario returns or raises on all of them alike."""

import contextlib
import io
import json
import pickle
import signal
import sys
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from mpi4py import MPI

import grenade as g

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LAST = SIZE - 1
FOLDER = Path(sys.argv[1])

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.normal(size=(23, 4)), RNG.normal(size=(23, 3)), RNG.integers(3, size=23)
SEQUENCES, TOKENS = RNG.normal(size=(23, 6, 3)), RNG.integers(30, size=(23, 6))
LENGTHS, WEIGHTS = RNG.integers(7, size=23), RNG.uniform(size=23).round(1) * (LABELS > 0)
DENSE = g.FullyConnected(4, 8), g.Tanh(), g.Dropout(0.3), g.FullyConnected(8, 3)


def pair(shape=4, layers=DENSE, optimizer=None, loss=None, **options):
    """A trainer on all the ranks, each of which brings other weights, and rank 0's alone."""
    settings = optimizer or g.Adam(g.CosineDecay(0.05, 30)), loss or g.MeanSquaredError()
    own, first = (g.Network(shape, *layers, seed=seed, dtype=np.float64) for seed in (RANK, 0))
    shared = g.Trainer(own, *settings, communicator=WORLD, **options)
    return shared, g.Trainer(first, *settings, **options)


def assert_identical_on_all_ranks(value):
    assert all(other == value for other in WORLD.allgather(value))


def assert_agree(shared, alone):
    ours, theirs = shared.network, alone.network
    assert ours.steps == theirs.steps
    for name in "parameters", "momentum", "buffers":
        assert_identical_on_all_ranks(getattr(ours, name))
        assert (getattr(ours, name) - getattr(theirs, name)).norm() < 1e-9


def assert_fit_alike(trainers, *data, **options):
    ours, theirs = (trainer.fit(*data, epochs=2, **options) for trainer in trainers)
    assert_identical_on_all_ranks(ours)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-9)
    assert_agree(*trainers)


def scenario_fit_equals_one_process():
    for size in 1, 7, 11, 64:  # with empty shards, uneven ones, and a last batch of one
        assert_fit_alike(pair(clip_norm=0.3), X, Y, batch_size=size, validation=(X[:9], Y[:9]))


def scenario_weights_count_across_batches_and_shards():
    loss, data = g.CrossEntropy(weight=[1, 9, 2]), {"x": X, "y": LABELS, "sample_weight": WEIGHTS}
    assert_fit_alike(pair(loss=loss), batch_size=5, **data)
    batches = [{name: array[at : at + 5] for name, array in data.items()} for at in range(0, 23, 5)]
    assert_fit_alike(pair(loss=loss), batches)


def noisy(x, y):
    return x + g.random_normal(x.shape), y


def scenario_augmentation_draws_as_one_process_does():
    assert_fit_alike(pair(layers=DENSE[:1] + DENSE[3:], augment=noisy), X, Y, batch_size=7)
    images, masks = SEQUENCES[:, None], TOKENS[..., None] % [2, 2, 1]
    loss, moves = g.CrossEntropy(weight=[1, 5], axis=0), [g.RandomFlip(), g.RandomShift(1)]
    trainers = pair((1, 6, 3), [g.Convolution(1, 2, 1)], loss=loss, augment=moves)
    assert_fit_alike(trainers, images, masks, batch_size=7)
    with pytest.raises(ValueError, match="the same augment"):
        pair(augment=noisy if RANK else None)


def scenario_each_rank_accumulates_its_shard():
    @g.objective
    def squared(net, x, y):
        return np.mean((net(x) - y) ** 2)

    heads = *DENSE, g.Lambda(lambda h: {"kind": h, "value": h})
    by_output = {"kind": g.CrossEntropy(weight=[1, 9, 2]), "value": g.Huber()}
    table = g.Embedding(30, 3, sparse=True), g.Dropout(0.2)
    for options, data, more in [
        ({"clip_norm": 0.3, "augment": noisy}, (X, Y), {"sample_weight": WEIGHTS}),
        ({"loss": squared}, (X, Y), {}),
        ({"layers": heads, "loss": by_output}, (X, {"kind": LABELS, "value": Y}), {}),
        ({"shape": ("time",), "layers": table}, (TOKENS, SEQUENCES), {"lengths": LENGTHS}),
    ]:
        shared, alone = pair(**options)
        ours = shared.fit(*data, batch_size=11, accumulate=3, **more)
        theirs = alone.fit(*data, batch_size=11, **more)
        np.testing.assert_allclose(ours["loss"], theirs["loss"], rtol=1e-9)
        assert_agree(shared, alone)
    with pytest.raises(ValueError, match="normalizes by the whole batch"):
        pair(layers=(g.BatchNorm(4), *DENSE))[0].fit(X, Y, accumulate=2)


def scenario_the_first_rank_to_be_late_stops_all():
    shared, _ = pair()
    with mock.patch("time.monotonic", side_effect=lambda: shared.steps * (RANK == LAST)):
        history = shared.fit(X, Y, epochs=9, batch_size=5, max_time=7, validation=(X, Y))
    assert (shared.steps, len(history["validation_loss"])) == (7, 2)


def scenario_scorers_see_every_ranks_share():
    held_out = {"x": X, "y": LABELS, "sample_weight": WEIGHTS}
    options = {"validation": held_out, "metrics": ["accuracy", "neg_log_loss"]}
    assert_fit_alike(pair(loss=g.CrossEntropy()), X, LABELS, **options)


def scenario_batch_norm_needs_two_samples_on_each_rank():
    shared, _ = pair(layers=(g.BatchNorm(4), *DENSE))
    with pytest.raises(ValueError, match="one sample at a time"):
        shared.fit(X, Y, batch_size=SIZE)


def scenario_everyday_controls_on_ragged_data():
    layers = g.GRU(3, 4), g.Lambda(np.sin), g.FullyConnected(4, 2)
    rules = g.ByParameter(g.Adam(0.3), {"*.bias": g.SGD(0.1), "0.bias_hh": None})
    trainers = pair(("time", 3), layers, rules, g.GaussianLikelihood(), average=0.9)
    x = [sequence[:length] for sequence, length in zip(SEQUENCES, LENGTHS, strict=True)]
    metrics = {"ordered": lambda y, outputs: np.arange(len(y)) @ (y - outputs[:, 0])}
    callbacks = [g.ReduceOnPlateau(0, monitor="loss", mode="max"), g.CSVLogger(FOLDER / "log.csv")]
    options = {"validation": 0.3, "metrics": metrics, "batch_size": 5}
    ours, theirs = (
        trainer.fit(x, [each[:, 0] for each in x], epochs=4, callbacks=own, **options)
        for trainer, own in zip(trainers, (callbacks, callbacks[:1]), strict=True)
    )
    np.testing.assert_allclose([*ours.values()], [*theirs.values()], rtol=1e-8)
    assert_agree(*trainers)
    assert trainers[0].rate_scale == trainers[1].rate_scale < 1
    assert (trainers[0].averaged.parameters - trainers[1].averaged.parameters).norm() < 1e-9
    assert len((FOLDER / "log.csv").read_text().splitlines()) == 5


def scenario_weights_of_samples_and_classes():
    trainers = pair(loss=g.CrossEntropy(weight=[1, 2, 5], ignore_index=1))
    validation = {"x": X, "y": LABELS, "sample_weight": WEIGHTS}
    assert_fit_alike(
        trainers, X, LABELS, batch_size=4, sample_weight=WEIGHTS, validation=validation
    )


def scenario_entropies_on_pooled_probabilities_and_on_channels():
    layers = g.FullyConnected(3, 1), g.Sigmoid(), g.Pooling1D(1), g.GlobalAveragePooling1D()
    data = {"x": SEQUENCES, "y": LABELS > 0, "lengths": LENGTHS.clip(1)}
    trainers = pair(("time", 3), layers, loss=g.BinaryCrossEntropy())
    assert_fit_alike(trainers, **data, batch_size=11, validation=data)
    data = SEQUENCES.reshape(23, 1, 6, 3), TOKENS[..., None].repeat(3, -1) % 4
    trainers = pair((1, 6, 3), [g.Convolution(1, 4, 1)], loss=g.CrossEntropy())
    assert_fit_alike(trainers, *data, batch_size=11, validation=data)


def scenario_own_loss_and_own_batches():
    def squares(output, target):
        return np.mean((output - target) ** 2), 2 * (output - target) / output.size

    batches = [(X[:9], Y[:9]), (X[9], Y[9]), {"x": X[10:], "y": Y[10:]}]
    assert_fit_alike(pair(loss=squares), batches, validation=batches)


def scenario_tables_and_padded_sequences():
    for lazy in False, True:
        layers = g.Embedding(30, 3, sparse=lazy), g.Dropout(0.2), g.GRU(3, 3)
        trainers = pair(("time",), layers, g.AdamW(0.05), clip_norm=0.1)
        assert_fit_alike(trainers, TOKENS, SEQUENCES, lengths=LENGTHS, batch_size=2)
    sparse = scipy.sparse.csr_array(X * (X > 0.5))
    assert_fit_alike(pair(4, [g.SparseLinear(4, 3, bias=False)]), sparse, Y, batch_size=2)


class Scaled(g.Optimizer):
    floor: float = 0.1

    def init(self, weight):
        return {"first": weight, "size": np.ones_like(weight)}

    def update(self, weight, gradient, state, rate, step):
        size = 0.5 * state["size"] + np.mean(gradient**2) + self.floor
        return weight - rate * (gradient + weight - state["first"]) / size, {**state, "size": size}


def scenario_rules_in_numpy():
    layers = g.Embedding(30, 3, sparse=True), g.GRU(3, 3)
    rules = g.ByParameter(g.Muon(0.05), {"0.*": Scaled(g.CosineDecay(0.1, 30))})
    trainers = pair(("time",), layers, rules, clip_norm=0.1)
    assert_fit_alike(trainers, TOKENS, SEQUENCES, lengths=LENGTHS, batch_size=2)
    shared, _ = pair(optimizer=g.SOAP(0.01, every=2))
    shared.fit(X, Y, batch_size=5)
    assert_identical_on_all_ranks(shared.network.parameters)
    with pytest.raises(ValueError, match="the same formulas of the optimizer"):
        pair(optimizer=Scaled(0.1, floor=RANK))


class TwoHeads(g.Module):
    def __init__(self):
        self.gru, self.kind = g.GRU(3, 3), g.FullyConnected(4, 3)

    def forward(self, series, shop):
        return {"next": self.gru(series), "kind": self.kind(shop + g.random_normal(4))}


def scenario_modules_and_losses_that_count_different_things():
    losses = {"next": g.MeanSquaredError(), "kind": 0.3 * g.CrossEntropy(weight=[1, 2, 5])}
    x, y = {"series": SEQUENCES, "shop": X}, {"next": -SEQUENCES, "kind": LABELS}
    for size in 1, 7:
        trainers = pair({"series": ("time", 3), "shop": 4}, [TwoHeads()], loss=losses)
        assert_fit_alike(trainers, x, y, lengths={"series": LENGTHS}, batch_size=size)


def scenario_traced_losses_and_objectives():
    @g.objective
    def noisy(net, x):
        g.report("size", np.mean(np.abs(x)))
        return {"fit": np.mean((net(x + g.random_normal(x.shape)) - x[:, :3]) ** 2)}

    cubes = g.loss(lambda output, target: np.sum(np.abs(output - target) ** 3))
    for size in 1, 7:
        assert_fit_alike(pair(loss=noisy), X, batch_size=size)
        assert_fit_alike(
            pair(loss=cubes), X, Y, batch_size=size, sample_weight=WEIGHTS, validation=(X, Y)
        )


def scenario_steps_on_own_shards():
    shared, alone = pair()
    for cuts in [0, 20, 23, 23], [0, 0, 23, 23], [0, 1, 5, 23]:
        rows = slice(cuts[RANK], cuts[RANK + 1] if RANK < LAST else 23)
        assert shared.step(X[rows], Y[rows]) == pytest.approx(alone.step(X, Y), rel=1e-12)
    with pytest.raises(ValueError, match="no rank has any"):
        shared.step(X[:0], Y[:0])
    assert_agree(shared, alone)


def scenario_recurrent_state_stays_with_its_shard():
    def windows(trainer):
        for start in 0, 2, 4:
            window = SEQUENCES[:2, start : start + 2]
            yield {"x": window, "y": -window, "state": trainer.state}

    trainers = pair(("time", 3), [g.LSTM(3, 3)])
    for trainer in trainers:
        trainer.fit(windows(trainer))
    assert_agree(*trainers)


def scenario_batch_norm_pools_its_running_statistics():
    shared, alone = pair(4, [g.BatchNorm(4), g.FullyConnected(4, 3)])
    for trainer in shared, alone:
        trainer.fit(X, Y, batch_size=7)
    assert (shared.network.buffers - alone.network.buffers).norm() < 1e-12
    assert_identical_on_all_ranks(shared.network.parameters)


def scenario_an_error_in_one_shard_stops_every_rank():
    shared, alone = pair(loss=g.CrossEntropy())
    for x, y, error, cause in [
        (X[:, :3], LABELS, g.ShapeError, r"x has shape \(23, 3\)"),
        (X, LABELS + 7, g.RangeError, "out of range for 3 classes"),
        (X * np.nan, LABELS, g.DivergenceError, "not finite"),
    ]:
        with pytest.raises(error, match=cause):
            shared.step(*(x, y) if RANK == LAST else (X, LABELS))
    assert_fit_alike((shared, alone), X, LABELS)


def scenario_an_error_anywhere_in_fit_stops_every_rank():
    class LocalError(Exception):
        pass

    def batches(count, error=None):
        yield from [(X, Y)] * count
        if error and RANK == LAST:
            raise error

    def interrupt(trainer, history):
        if RANK == LAST:
            signal.raise_signal(signal.SIGINT)

    shared, _ = pair()
    with pytest.raises(KeyError, match=f"rank {LAST}" if RANK < LAST else "missing"):
        shared.fit(batches(2, KeyError("missing")))
    with pytest.raises((LocalError, RuntimeError), match="cannot be pickled"):
        shared.fit(batches(2, LocalError("cannot be pickled")))
    with pytest.raises(RuntimeError, match="rank 0 is at the end of an epoch; rank 1 is at a step"):
        shared.fit(batches(1 + RANK))
    with pytest.raises(ValueError, match="same length of x: rank 0 has 23"):
        shared.fit(X[RANK:], Y[RANK:])
    with pytest.raises(IsADirectoryError):
        shared.fit(X, Y, callbacks=[g.Checkpoint(FOLDER)])
    with pytest.raises(KeyboardInterrupt):
        shared.fit(X, Y, epochs=5, callbacks=[interrupt])
    assert len(shared.fit(X, Y, epochs=5, callbacks=[lambda *_: RANK == LAST])["loss"]) == 1
    assert_identical_on_all_ranks(shared.network.parameters)


def scenario_stop_iteration_is_an_error_like_any_other():
    def exhausted(*_):
        if RANK == LAST:
            next(iter(()))

    def loss(output, target):
        exhausted()
        return g.Huber()(output, target)

    shared, alone = pair()
    for epochs in 1, 2:
        with pytest.raises(StopIteration):
            shared.fit(X, Y, epochs=epochs, callbacks=[exhausted])
        alone.fit(X, Y)
    assert_fit_alike((shared, alone), X, Y)
    with pytest.raises(StopIteration):
        pair(loss=loss)[0].fit(X, Y)


class CountingWorld:
    """Records the bytes of each large exchange."""

    def __init__(self):
        self.sizes = []

    def __getattr__(self, name):
        def call(*arguments):
            if name in ("Allreduce", "Bcast"):
                self.sizes += [each.nbytes for each in arguments if isinstance(each, np.ndarray)]
            elif isinstance(arguments[0], bytes):
                self.sizes.append(len(arguments[0]) * SIZE)
            return getattr(WORLD, name)(*arguments)

        return call


def scenario_large_exchanges_go_in_pieces():
    with mock.patch("grenade._training.mpi._PIECE_BYTES", 56):
        shared, alone = pair(("time",), [g.Embedding(30, 3), g.GRU(3, 3)])
        world = shared._step.group._world = CountingWorld()
        shared.network = shared.network
        assert_fit_alike((shared, alone), TOKENS, SEQUENCES, batch_size=12)
    assert max(world.sizes) == 56


def scenario_bad_data_and_new_settings_reach_every_rank():
    shared, alone = pair()
    x = X.copy()
    x[17, 2] = np.nan
    with pytest.raises(g.DivergenceError, match="x has NaN at row 17, column 2"):
        shared.fit(x, Y)
    with pytest.raises(ValueError, match="masked values"):
        shared.step(np.ma.masked_invalid(x) if RANK == LAST else X, Y)
    shared.clip_norm = alone.clip_norm = 0.01
    assert_fit_alike((shared, alone), X, Y)
    shared, _ = pair(loss=lambda output, target: (0.0, 0 * output))
    history = shared.fit(X, LABELS, validation=(X, np.r_[LABELS[1:], 0.5]))
    assert np.isnan(history["validation_score"]).all()


def scenario_ctrl_c_during_an_exchange_waits_for_the_step():
    shared, alone = pair()
    add_up = shared._step.group.all_reduce

    def interrupted(array):
        signal.raise_signal(signal.SIGINT)
        add_up(array)

    if RANK == LAST:
        shared._step.group.all_reduce = interrupted
    with pytest.raises(KeyboardInterrupt):
        shared.fit(X, Y, epochs=3)
    alone.fit(X, Y)
    assert_agree(shared, alone)


def scenario_what_cannot_stay_identical_is_refused():
    with pytest.raises(ValueError, match="same shapes"):
        pair(4, [g.FullyConnected(4, 3 + RANK)])
    with pytest.raises(ValueError, match="same optimizer"):
        pair(optimizer=g.SGD(0.1, momentum=0.5 * RANK))
    with pytest.raises(ValueError, match="scale_by_frequency"):
        pair(6, [g.Embedding(30, 3, scale_by_frequency=True)])
    with pytest.raises(TypeError, match="COMM_WORLD"):
        g.Trainer(g.Network(4), g.SGD(0.1), g.Huber(), communicator="world")


def scenario_only_rank_0_prints_and_checkpoints():
    shared, alone = pair()
    callbacks = [g.Checkpoint(FOLDER / f"rank{RANK}"), g.EarlyStopping(1, min_delta=10)]
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        shared.fit(X, Y, epochs=5, callbacks=callbacks, progress=True)
    assert ("epoch" in shown.getvalue()) == (RANK == 0)
    assert [file.name for file in FOLDER.glob("rank*")] == ["rank0"]
    alone.fit(X, Y)
    resumed = g.Trainer.load(FOLDER / "rank0", communicator=WORLD)
    assert_fit_alike((resumed, alone), X, Y, batch_size=5)
    with pytest.raises(FileNotFoundError):
        g.Trainer.load(FOLDER / f"rank{RANK}", communicator=WORLD)
    if RANK == 0:  # none of these waits for the others
        assert pickle.loads(pickle.dumps(resumed)).score(X, Y) == resumed.score(X, Y)


if __name__ == "__main__":
    passed = []
    for name, scenario in list(globals().items()):
        if name.startswith("scenario_"):
            try:
                scenario()
            except BaseException:
                traceback.print_exc()
                WORLD.Abort(1)
            WORLD.Barrier()
            passed.append(name)
    if RANK == 0:
        print(json.dumps({"ranks": SIZE, "passed": passed}))
