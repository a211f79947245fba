"""Metadata, files for serving, and the version that each control needs."""

import numpy as np
import pytest
from safetensors import safe_open

import grenade as g

X = np.random.default_rng(0).normal(size=(8, 2))
NET = g.Network(2, g.FullyConnected(2, 2), g.BatchNorm(2), seed=0)
NOTES = {"data": "两 circles", "": "{}"}


def trained(optimizer=None, **options):
    trainer = g.Trainer(NET, optimizer or g.Adam(0.1), g.Huber(), **options)
    trainer.step(X, X)
    return trainer


def test_every_way_of_saving_takes_metadata(tmp_path):
    g.save(NET, tmp_path / "network", metadata=NOTES)
    trained().save(tmp_path / "trainer", metadata=NOTES)
    trained().fit(X, X, callbacks=[g.Checkpoint(tmp_path / "checkpoint", metadata=NOTES)])
    assert [g.read_metadata(path) for path in tmp_path.iterdir()] == [NOTES] * 3
    g.save(NET, path := tmp_path / "bare")
    assert g.read_metadata(path) == {}


def test_bad_metadata_is_refused_at_once_and_damaged_metadata_when_read(tmp_path):
    with pytest.raises(TypeError, match="metadata"):
        g.Checkpoint(path := tmp_path / "file", metadata={"epochs": 3})
    g.save(NET, path, metadata=NOTES)
    path.write_bytes(path.read_bytes().replace(b"circles", b"squares"))
    with pytest.raises(ValueError, match="checksum"):
        g.read_metadata(path)


def test_a_file_for_serving_has_no_optimizer_state(tmp_path):
    network = trained().network
    g.save(network, path := tmp_path / "file", optimizer_state=False)
    with safe_open(path, "numpy") as file:
        assert set(file.keys()) == {*network.parameters, *network.buffers}
    loaded = g.load(path)
    np.testing.assert_array_equal(loaded(X), network(X))
    assert (loaded.steps, loaded.optimizer_state, len(network.optimizer_state)) == (1, {}, 2)
    adam = g.Adam(0.1)
    assert loaded.train(adam, X, X).parameters == network[:].train(adam, X, X).parameters


def test_a_file_has_the_newest_version(tmp_path):
    trained().save(tmp_path / "file")
    with safe_open(tmp_path / "file", "numpy") as file:
        assert file.metadata()["grenade.version"] == "3"


def test_some_parameters_can_be_set_alone():
    changed = NET.with_parameters({"0.bias": [1, 2], "1.running_mean": [3, 4]}, strict=False)
    assert changed.parameters == {**NET.parameters, "0.bias": [1, 2]}
    assert changed.buffers == {**NET.buffers, "1.running_mean": [3, 4]}
    with pytest.warns(UserWarning, match="lacks: '0.bais'"):
        assert NET.with_parameters({"0.bais": [1, 2]}, strict=False) == NET
    with pytest.raises(g.ShapeError, match=r"'0.bias' has shape \(1,\)"):
        NET.with_parameters({"0.bias": [1]}, strict=False)
    shifted = g.grad(lambda b, net: np.sum(net[0].with_parameters({"bias": b}, strict=False)(X)))
    assert shifted(np.zeros(2), NET).tolist() == [8, 8]
