"""What the first release saved still opens, and goes on as it would have there."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from tests.engine import assert_close, not_on_windows
from tests.saving.released import go_on, images, other_values

FOLDER = Path(__file__).parents[1] / "data" / "release-0.1.0"


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["images", "tokens"])
@pytest.mark.parametrize("kind", ["file", "pickle"])
def test_a_trainer_resumes_to_the_same_weights(name, kind):
    trainer = g.Trainer.load(FOLDER / f"{name}.safetensors") if kind == "file" else unpickled(name)
    go_on(name, trainer)
    found, expected = trainer.network, g.load(FOLDER / f"{name}-later.safetensors")
    assert found.steps == expected.steps == 12
    # Adam makes a step of the rounding errors in a bias that BatchNorm cancels.
    compared = {*found.parameters, *found.buffers} - {"1.0.bias", "1.1.running_mean"}
    found, expected = ({**net.parameters, **net.buffers} for net in (found, expected))
    assert_close({k: found[k] for k in compared}, {k: expected[k] for k in compared}, 1e-5)


@not_on_windows("PosixPath, which these pickles hold")
def test_other_values_unpickle():
    old, new = unpickled("values"), other_values(images())
    for name in "shapes", "part", "description", "state":
        assert old[name] == new[name], name
    assert [kind.__name__ for kind in old["classes"]] == [k.__name__ for k in new["classes"]]
    assert g.Merge(g.Trivial()).output_shape(old["shapes"][1]) == new["shapes"][1]
    assert_close(old["gradients"], new["gradients"])
    assert_close(np.array(old["history"]["loss"]), np.array(new["history"]["loss"]), 1e-5)
    assert [*map(repr, old["errors"]), repr(old["sparse"])] == [
        *map(repr, new["errors"]),
        repr(new["sparse"]),
    ]


@not_on_windows("PosixPath, which these pickles hold")
def test_pickled_callbacks_still_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = g.Trainer(g.Network(1, g.FullyConnected(1, 1)), g.SGD(0), g.Huber())
    history = trainer.fit([[1]], [1], epochs=9, callbacks=unpickled("values")["callbacks"])
    assert len(history["loss"]) == 3
    assert g.load("run.safetensors").parameters == trainer.network.parameters
