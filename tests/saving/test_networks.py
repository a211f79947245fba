import copy
import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import grenade as g
from grenade.layers._built_in import BUILT_IN
from tests.saving.samples import (
    LABELS,
    TOKENS,
    Scale,
    assert_same,
    contents_of,
    trained_on_every_layer,
)

DATA = Path(__file__).parents[1] / "data"
X = np.linspace(-1, 1, 6).reshape(2, 3)


@pytest.mark.parametrize("options", [{}, {"dtype": np.float64}, {"precision": "fast"}])
def test_every_layer_survives(path, options):
    network = trained_on_every_layer(**options).network
    g.save(network, path)
    loaded = g.load(path)
    assert_same(loaded, network)
    assert np.array_equal(loaded.run_forwards(TOKENS)[1], network.run_forwards(TOKENS)[1])


def test_a_recurrent_network_keeps_its_class_and_both_directions(path):
    network = g.RecurrentNetwork((), g.Embedding(4, 2), g.Bidirectional(g.LSTM(2, 3), last=True))
    g.save(network, path)
    loaded = g.load(path)
    assert_same(loaded, network)
    ahead, behind = loaded[1].directions
    assert ahead.parameters != behind.parameters
    assert np.array_equal(loaded([1, 3, 2]), network([1, 3, 2]))


def test_networks_with_no_arrays_and_slices_of_networks(path):
    whole = g.Network(3, g.FullyConnected(3, 4), g.Relu(), g.FullyConnected(4, 2))
    for network in g.Network(3), whole[1:2], whole[1:]:
        g.save(network, path)
        assert_same(g.load(path), network)


def test_the_stock_reader_finds_the_parameters_and_metadata(path):
    network = trained_on_every_layer().network
    g.save(network, str(path), metadata={"trained on": "tökens"})
    arrays = load_file(path)
    for name, array in {**network.parameters, **network.buffers}.items():
        assert np.array_equal(arrays[name], array)
    assert np.array_equal(arrays["optimizer/exp_avg/5.weight"], network.momentum["5.weight"])
    assert contents_of(path)[0]["trained on"] == "tökens"


def test_the_checksum_is_as_documented(path):
    g.save(g.Network(3, g.FullyConnected(3, 2)), path, metadata={"é": "a\nb"})
    metadata, arrays = contents_of(path)
    stated = metadata.pop("grenade.sha256")
    listing = [sorted(metadata.items()), [["0.bias", "F32", [2]], ["0.weight", "F32", [2, 3]]]]
    text = json.dumps(listing, separators=(",", ":"), ensure_ascii=False).encode()
    data = arrays["0.bias"].tobytes() + arrays["0.weight"].tobytes()
    assert hashlib.sha256(text + data).hexdigest() == stated


def test_saving_what_was_loaded_gives_the_same_bytes(path):
    trained_on_every_layer().save(path)
    first = path.read_bytes()
    g.Trainer.load(path).save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    ("metadata", "error"), [({"epochs": 3}, TypeError), ({"grenade.version": "2"}, ValueError)]
)
def test_bad_metadata_is_refused(path, metadata, error):
    with pytest.raises(error, match="metadata"):
        g.save(g.Network(3), path, metadata=metadata)
    assert not path.exists()


def test_version_1_still_means_the_same():
    """The file is never rewritten: it stands for those that users have."""
    trainer = g.Trainer.load(DATA / "version-1.safetensors")
    expected = json.loads((DATA / "version-1.json").read_text())
    np.testing.assert_allclose(trainer.predict(TOKENS), expected["output"], atol=1e-5)
    losses = [trainer.step(TOKENS, LABELS) for _ in expected["next losses"]]
    np.testing.assert_allclose(losses, expected["next losses"], rtol=1e-3)


def test_every_built_in_layer_is_in_a_kept_file():
    """For a new layer, add a small file tests/data/version-1-NAME.safetensors."""
    networks = map(g.load, DATA.glob("version-*.safetensors"))
    kept = {type(node.layer) for n in networks for node in n._ready.spec.nodes}
    assert set(BUILT_IN.values()) - kept == set()


def test_a_function_as_init_blocks_neither_saving_nor_pickling(path):
    layer = g.FullyConnected(3, 2, init=lambda shape, rng: np.full(shape, 0.5))
    network = g.Network(3, g.Sequential(layer))
    g.save(network, path)
    for restored in g.load(path), pickle.loads(pickle.dumps(network)):
        assert np.array_equal(restored(X), network(X))
    assert (g.Network(3, copy.deepcopy(layer))[0].weight == 0.5).all()


def test_a_subclass_of_a_built_in_layer_is_saved_as_that_layer(path):
    class Block(g.Sequential):
        def __init__(self, width):
            super().__init__(g.FullyConnected(width, width), g.Relu())

    class Model(g.Network):
        def __init__(self):
            super().__init__(3, Block(3))

    network = Model()
    g.save(network, path)
    assert type(g.load(path)[0]) is g.Sequential
    assert np.array_equal(g.load(path)(X), network(X))


def test_a_custom_layer_keeps_its_attributes(path):
    more = {"mask": np.array([True, False]), "_table": {(1, "a"): [None, -np.inf, np.float32(2)]}}
    network = g.Network(3, Scale(2.0, **more), g.Frozen(Scale(np.arange(3.0))))
    g.save(network, path)
    loaded = g.load(path, layers=[Scale])
    assert np.array_equal(loaded(X), network(X))
    assert repr(vars(loaded[0])["_table"]) == repr(more["_table"])
    assert repr(loaded) == repr(network)
    with pytest.raises(ValueError, match=r"custom layer, Scale: pass layers=\[Scale\]"):
        g.load(path)
    with pytest.raises(TypeError, match="CustomLayer"):
        g.load(path, layers=[g.Relu])


def test_attributes_that_are_code_come_from_the_layers_handed_over(path):
    first, second = Scale(2.0, hook=np.sin), Scale(3.0, hook=np.cos)
    g.save(g.Network(3, first, second, first), path)
    loaded = g.load(path, layers=[Scale(hook=np.sin), second])
    assert [(layer.factor, layer.hook) for layer in loaded] == [
        (2.0, np.sin),
        (3.0, np.cos),
        (2.0, np.sin),
    ]
    for too_few in [Scale], [first]:
        with pytest.raises(ValueError, match="cannot hold the hook of Scale"):
            g.load(path, layers=too_few)


def test_two_custom_classes_of_one_name_are_refused(path):
    with pytest.raises(ValueError, match="two classes of layer are named Scale"):
        g.save(g.Network(3, Scale(), type("Scale", (Scale,), {})()), path)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_values_pickle_and_copy(duplicate):
    network = trained_on_every_layer().network
    assert len(network.layers) == 9  # which fills a cache of its parts
    twin = duplicate(network)
    assert_same(twin, network)
    for array in twin._ready.parameters, *twin._ready.slots.values():
        assert array.ctypes.data % 64 == 0
    part = duplicate(network[5])
    assert (part.parameters, part.momentum) == (network[5].parameters, network[5].momentum)
    assert repr(duplicate(g.Bidirectional(g.GRU(2, 3)))) == "Bidirectional(GRU(2, 3))"
    custom = g.Network(3, Scale(2.0))
    assert np.array_equal(duplicate(custom)(X), custom(X))
    gradients = network.back_propagate(TOKENS, LABELS, g.CrossEntropy())
    assert duplicate(gradients).loss == gradients.loss
    optimizer = g.SGD(0.1)
    assert_same(
        network.apply_update(optimizer, duplicate(gradients)),
        network.apply_update(optimizer, gradients),
    )
