import contextlib
import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import grenade as g
from tests.saving.modules import (
    LENGTHS,
    Cell,
    Forecaster,
    Gated,
    Settings,
    X,
    Y,
    forecaster,
    pinball,
    trained_forecaster,
)
from tests.saving.samples import contents_of, rewrite

ROWS = np.sin(np.arange(24.0)).reshape(6, 4)


def assert_predict_alike(a, b):
    np.testing.assert_equal(a.predict(X, lengths=LENGTHS), b.predict(X, lengths=LENGTHS))


def test_a_module_opens_without_its_code(path):
    g.save(network := forecaster(), path)
    loaded = g.load(path)
    assert_predict_alike(loaded, network)
    assert not isinstance(loaded[0], Forecaster)
    assert loaded.summary() == network.summary()
    assert loaded[0].gated.up == network[0].gated.up
    np.testing.assert_equal(loaded[0].gated(ROWS), network[0].gated(ROWS))
    assert loaded == g.load(path)
    assert_predict_alike(pickle.loads(pickle.dumps(loaded)), network)
    assert contents_of(path)[0]["grenade.version"] == "3"


def test_a_loaded_module_saves_again(path, tmp_path):
    trained_forecaster().save(path)
    g.Trainer.load(path).save(tmp_path / "again")
    assert contents_of(tmp_path / "again")[1].keys() == contents_of(path)[1].keys()
    assert_predict_alike(g.load(tmp_path / "again"), g.load(path))


def test_its_class_gives_the_class_back(path):
    g.save(network := g.Network(4, Gated(4), seed=0), path)
    assert g.load(path, layers=[Gated]) == network
    g.save(network := forecaster(), path)
    loaded = g.load(path, layers=[Forecaster, Cell, Gated])
    assert (type(loaded[0]), type(loaded[0].cell)) == (Forecaster, Cell)
    assert_predict_alike(loaded, network)
    assert g.load(path, layers=[Forecaster, Cell(Settings(0.5)), Gated]) == network


def test_a_loaded_module_goes_into_another_network(path):
    g.save(network := g.Network(4, Gated(4), g.Lambda(lambda x: x[::2] ** 2), seed=0), path)
    loaded = g.load(path)
    assert repr(loaded) == repr(network)
    wider = g.Network(4, *loaded, dtype=np.float64)
    np.testing.assert_allclose(wider.predict(ROWS), network.predict(ROWS), atol=1e-5)
    with pytest.raises(
        g.ShapeError, match=r"traced for \(4,\).*not for \(3, 4\).*layers=\[Gated\]"
    ):
        g.Network((3, 4), loaded[0])


def test_a_loaded_cell_streams(path):
    g.save(network := g.Network((6, 4), Cell(Settings(0.5)), seed=0), path)
    stream = g.load(path).stream()
    np.testing.assert_allclose([*map(stream.step, ROWS)], network.predict(ROWS), atol=1e-6)


@pytest.mark.parametrize("layers", [[], [Forecaster, Cell, Gated]])
def test_a_trainer_resumes_exactly(path, layers):
    (trainer := trained_forecaster()).save(path)
    resumed = g.Trainer.load(path, layers=layers)
    for _ in range(2):
        assert resumed.step(X, Y, lengths=LENGTHS) == trainer.step(X, Y, lengths=LENGTHS)
    assert resumed.network.parameters == trainer.network.parameters


def test_a_file_of_version_2_resumes():
    resumed = g.Trainer.load(Path(__file__).parent.parent / "data" / "version-2.safetensors")
    expected = trained_forecaster().step(X, Y, lengths=LENGTHS)
    assert resumed.step(X, Y, lengths=LENGTHS) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("target", [ROWS, ROWS[:, 0]])
def test_a_traced_loss_is_saved_before_the_first_step(path, target):
    (trainer := g.Trainer(g.Network(4, Gated(4), seed=0), g.SGD(0.1), pinball)).save(path)
    assert g.Trainer.load(path).step(ROWS, target) == trainer.step(ROWS, target)


@g.objective
def smooth(net, x):
    slope = g.grad(lambda v: net(v).sum())(x)
    g.report("rows", len(x))
    return {"fit": pinball(net(x), x), "slope": np.mean(slope**2) + net[0].gain.sum()}


def test_an_objective_is_saved_as_it_was_traced(path):
    trainer = g.Trainer(g.Network(4, Gated(4), seed=0), g.SGD(0.1), smooth)
    trainer.save(path)
    with pytest.raises(ValueError, match="your own code, smooth"):
        g.Trainer.load(path)
    trainer.step(ROWS)
    trainer.save(path)
    resumed = pickle.loads(pickle.dumps(g.Trainer.load(path)))
    assert resumed.step(ROWS) == trainer.step(ROWS)
    with pytest.raises(g.ShapeError, match=r"pass loss= to Trainer\.load"):
        resumed.step(ROWS[:3])
    assert g.Trainer.load(path, loss=smooth).loss is smooth


class Applies(g.Module):
    def forward(self, x, function):
        return function(x)


class Hands(g.Module):
    def __init__(self):
        self.inner = Applies()

    def forward(self, x):
        return self.inner(x, np.tanh)


def test_what_no_script_can_say_needs_its_class(path):
    with pytest.warns(UserWarning, match=r"only with layers=\[(Hands|Applies)\]"):
        g.save(network := g.Network(4, Hands(), seed=0), path)
    with pytest.raises(ValueError, match=r"needs its code: pass layers=\[Applies\]"):
        g.load(path)
    assert g.load(path, layers=[Hands, Applies]) == network


def test_a_constant_is_stored_once(path):
    g.save(g.Network(4, Gated(4), Gated(4)), path)
    assert sum(name.startswith("pool/") for name in contents_of(path)[1]) == 2  # mask, scaled


def module_of(*steps, name="Own", attributes=None):
    steps = [{**step, "first": 2 + index} for index, step in enumerate(steps)]
    script = {"inputs": [["[0]", "float32", [4]]], "first": 0, "steps": steps}
    module = {"module": name, "attributes": attributes or {}}
    module["scripts"] = [{**script, "result": {"value": 1 + len(steps)}}]
    return lambda description, arrays: description["network"].update(layers=[module])


def scans(depth, length):
    result = [{"value": 1}, None]
    if depth > 1:
        result = scans(depth - 1, length)
    step = {"function": {"first": 100 * depth, "steps": [], "result": result}}
    return {"do": "scan", "with": [step, {"value": 1}, None, length]}


def doubled(depth):
    return "time" if not depth else {"size": [[1, *[doubled(depth - 1)] * 2], [1]]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (module_of({"do": "system", "with": ["ls"]}), "'system', which this grenade lacks"),
        (module_of({"do": "tanh", "with": [{"value": 9}]}), "before making it"),
        (module_of({"do": "reshape", "with": [{"value": 1}, [3]]}), "reshape"),
        (module_of({"do": "take", "with": [{"value": 1}, 4]}), "4"),
        (module_of({"do": "constant", "with": [{"range": [0, 2**40, 1]}]}), "a range of more"),
        (module_of({"do": "add", "with": [{"value": 1}, doubled(8)]}), "a formula of more"),
        (module_of({"do": "add", "with": [{"value": 1}, {"size": [[1, "n"]]}]}), "n"),
        (module_of(scans(1, 2**40)), "scan takes from"),
        (module_of(scans(2, 2**20)), "steps in all"),
        (module_of(scans(9, 1)), "nest at most"),
        (module_of(name="os.system"), "a module named"),
        (module_of(attributes={"_trace": 1}), "no setting"),
    ],
)
def test_a_script_is_checked(path, change, cause):
    g.save(g.Network(4, g.Lambda(np.tanh)), path)
    rewrite(path, change)
    with pytest.raises(ValueError, match=f"{path.name}: .*{cause}"):
        g.load(path)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    trained_forecaster().save(path := tmp_path_factory.mktemp("fuzzing") / "model")
    return path.read_bytes()


def places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from places(item)


ODD = [None, True, -1, 0, 1, 2, 3, 7, 2**31, 2**62, -(2**70), 0.5, "", "time", [], [0, 0], {}]


@settings(suppress_health_check=list(HealthCheck), deadline=None)
@given(st.randoms(use_true_random=False))
def test_an_altered_script_runs_or_is_refused(whole, path, rng):
    def change(description, arrays):
        found = [*places([description["network"], description["trainer"]["loss"]])]
        steps = [tree for tree, key in found if key == "do"]
        for _ in range(rng.randint(1, 2)):
            step, other = rng.choice(steps), rng.choice(steps)
            tree, key = rng.choice([*places(step)] if rng.random() < 0.7 else found)
            donor, its = rng.choice([*places(other)])
            values = [rng.choice(ODD), donor[its], {"value": rng.randrange(30)}]
            tree[key] = other["do"] if key == "do" else copy.deepcopy(rng.choice(values))

    path.unlink(missing_ok=True)
    path.write_bytes(whole)
    rewrite(path, change)
    refusal = None
    with warnings.catch_warnings(action="ignore"):
        try:
            trainer = g.Trainer.load(path)
        except ValueError as error:
            refusal = str(error)
        else:
            with contextlib.suppress(ValueError, TypeError, IndexError, g.DivergenceError):
                trainer.step(X, Y, lengths=LENGTHS)
    assert refusal is None or refusal.startswith(str(path))
