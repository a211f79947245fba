"""Whatever a file holds, loading it either works or raises a ValueError that names it."""

import contextlib
import functools
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import grenade as g
from grenade.layers._built_in import BUILT_IN
from tests.saving.samples import Scale, contents_of, rewrite, trained_on_every_layer

FUZZING = settings(
    max_examples=4 * settings().max_examples, deadline=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture
def saved(path):
    network = g.Network(3, g.FullyConnected(3, 2), Scale(2.0, mask=np.ones(2)), seed=0)
    g.Trainer(network, g.SGD(g.StepDecay(0.1, 5), momentum=0.9), g.Huber(), clip_norm=1).save(path)
    return path


@pytest.fixture(scope="module")
def every_layer(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzzing") / "model"
    trained_on_every_layer().save(path)
    return path.read_bytes()


def refusal(path):
    with pytest.raises(ValueError, match=path.name) as caught:
        g.Trainer.load(path, layers=[Scale])
    return str(caught.value).removeprefix(f"{path}: ")


def test_a_file_cut_anywhere_is_truncated(saved):
    whole = saved.read_bytes()
    for length in range(1, len(whole), 3):
        saved.unlink()  # overwriting makes some file systems wait for the disk
        saved.write_bytes(whole[:length])
        assert "truncated" in refusal(saved)


def test_a_flipped_bit_in_any_byte_is_noticed(saved):
    whole = saved.read_bytes()
    for index in range(len(whole)):
        flipped = bytearray(whole)
        flipped[index] ^= 1 << index % 8
        saved.unlink()
        saved.write_bytes(flipped)
        assert refusal(saved)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"label,pixel\n1,2\n", "not a safetensors file"),
        (pickle.dumps({"weight": [1.0]}), "a pickle"),
        (b"PK\x03\x04" + bytes(50), "PyTorch"),
        (b"version https://example.com/spec/v1\n", "git lfs pull"),
        ((2**60).to_bytes(8, "little") + b"{}", "the limit is"),
    ],
)
def test_other_formats_are_named(path, content, cause):
    path.write_bytes(content)
    assert cause in refusal(path)


def test_foreign_newer_and_altered_safetensors_files(saved):
    metadata, arrays = contents_of(saved)
    for new_arrays, new_metadata, cause in [
        (arrays, None, "not one that grenade saved"),
        (arrays, metadata | {"grenade.version": "4"}, "version 4, which is newer"),
        (arrays, metadata | {"grenade.version": "one"}, "damaged"),
        (arrays, metadata | {"note": "added"}, "checksum"),
        (arrays | {"0.bias": arrays["0.bias"] * 2}, metadata, "checksum"),
        (arrays | {"0.weight": arrays["0.weight"].reshape(3, 2)}, metadata, "checksum"),
    ]:
        save_file(new_arrays, saved, new_metadata)
        assert cause in refusal(saved)


def network_of(shape, *layers):
    root = {"kind": "Network", "arguments": [shape], "layers": list(layers)}
    return lambda description, arrays: description.update(network=root)


def nested(kind, depth):
    return functools.reduce(
        lambda inner, _: {"kind": kind, "layers": [inner]}, range(depth), {"kind": "Relu"}
    )


HUGE = 2**22


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (network_of([HUGE], {"kind": "FullyConnected", "arguments": [HUGE, HUGE]}), "must be"),
        (network_of([2**32], {"custom": "Scale", "settings": {}}), "custom layer takes"),
        (network_of([3, 3], nested("Bidirectional", 15)), "layers in"),
        (network_of([3], nested("Sequential", 70)), "nest at most"),
        (network_of([3], {"kind": "os.system", "arguments": ["true"]}), "lacks"),
        (network_of([3], {"custom": "os.system", "settings": {}}), "pass layers="),
        (network_of([3], {"custom": "Scale", "settings": {"_trace": 1}}), "no setting"),
        (network_of([4], {"kind": "FullyConnected", "arguments": [3, 2]}), "expects"),
        (lambda d, arrays: d["trainer"]["loss"].update(kind="Adam", fields={"rate": 1}), "as the"),
        (lambda d, arrays: d["trainer"]["optimizer"].update(kind="Optimizer"), "lacks"),
        (lambda d, arrays: d.update(steps=-1), "out of range"),
        (lambda d, arrays: arrays.pop("optimizer/momentum_buffer/0.bias"), "it has none"),
        (lambda d, arrays: arrays.update(more=np.zeros(1)), "its network does not"),
    ],
)
def test_a_forged_description_is_refused_in_little_memory(saved, change, cause):
    rewrite(saved, change)
    refusal(saved)  # imports are not what is measured
    tracemalloc.start()
    try:
        assert cause in refusal(saved)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_json_nested_past_python_s_limit(saved):
    metadata, arrays = contents_of(saved)
    metadata["grenade.description"] = "[" * 200_000
    metadata["grenade.sha256"] = g._saving.container.checksum(metadata, arrays)
    save_file(arrays, saved, metadata)
    assert "nests too deeply" in refusal(saved)


WORDS = [*BUILT_IN, "Scale", "time", "same", "kind", "layers", "keywords", "arguments", "fields"]
WORDS += ["custom", "unsaved", "list", "dict", "array", "scalar", "float", "0.bias", "bias", "init"]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 8)
    | st.sampled_from([2**31, 2**47, 2**63, -(2**70), 10**400])
    | st.floats()
    | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=4,
)


def places_in(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


@FUZZING
@given(data=st.data())
def test_fuzzed_descriptions(saved, every_layer, data):
    def mutate(description, arrays):
        places = list(places_in(description))
        parent, key = places[data.draw(st.integers(0, len(places) - 1))]
        if data.draw(st.integers(0, 4)):
            parent[key] = data.draw(JSON)
        else:
            del parent[key]

    path = saved.with_name("fuzzed")
    path.write_bytes((data.draw(st.booleans()) and every_layer) or saved.read_bytes())
    rewrite(path, mutate)
    with contextlib.suppress(ValueError):
        trainer = g.Trainer.load(path, layers=[Scale])
        trainer.save(path)
        assert g.load(path, layers=[Scale]).parameters == trainer.network.parameters


@FUZZING
@given(start=st.integers(0, 1500), removed=st.integers(0, 8), added=st.binary(max_size=8))
def test_fuzzed_bytes(saved, start, removed, added):
    whole, path = saved.read_bytes(), saved.with_name("fuzzed")
    path.write_bytes(whole[:start] + added + whole[start + removed :])
    with contextlib.suppress(ValueError):
        g.Trainer.load(path, layers=[Scale]).save(path)
        assert path.read_bytes() == whole
