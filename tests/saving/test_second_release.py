"""What was saved in format 2 still opens, and goes on as it would have."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grenade as g
from grenade.interop import to_torch
from tests.engine import assert_close
from tests.saving.second_release import (
    SEQUENCES,
    WEIGHTS,
    X,
    before_and_after_a_step,
    estimators,
    go_on,
    outputs_of,
    torch_module,
)

FOLDER = Path(__file__).parents[1] / "data" / "format-2"
EXPECTED = dict(np.load(FOLDER / "expected.npz"))


def test_a_trainer_with_state_for_frozen_weights_resumes():
    go_on(trainer := g.Trainer.load(FOLDER / "frozen-trunk.safetensors"))
    assert_close(trainer.network.parameters.to_vector(), EXPECTED["frozen-trunk"], 1e-5)


def test_a_network_that_can_no_longer_be_built_opens():
    assert_close(g.load(FOLDER / "last-step.safetensors")(SEQUENCES), EXPECTED["last-step"], 1e-5)


def test_a_script_with_dtypes_that_are_now_refused_computes_as_it_did():
    assert_close(g.load(FOLDER / "narrowed.safetensors")(X), EXPECTED["narrowed"], 1e-6)


@pytest.mark.parametrize("name", ["module", "layers", "onnx"])
def test_an_imported_network_predicts_and_trains_as_it_did(name):
    net = g.load(FOLDER / f"imported-{name}.safetensors")
    with np.load(FOLDER / "imported.npz") as expected:
        assert_close(before_and_after_a_step(net), expected[name], 1e-5)


def test_an_imported_module_still_takes_its_weights_home():
    torch = pytest.importorskip("torch")
    net, module = g.load(FOLDER / "imported-module.safetensors"), torch_module().eval()
    net = net.train(g.SGD(0.5), SEQUENCES, np.ones((6, 2)))
    module.load_state_dict(to_torch(net).state_dict())
    assert_close(module(torch.tensor(SEQUENCES).float()).detach().numpy(), net(SEQUENCES), 1e-5)


def test_a_trainer_s_columns_are_its_network_s():
    with pytest.raises(ValueError, match="put them in that order"):
        g.load(FOLDER / "columns.safetensors")(pd.DataFrame(X, columns=["b", "a", "c"]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["classifier", "regressor", "modules"])
def test_a_pickled_estimator_predicts_and_goes_on(name):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    assert_close(outputs_of(estimator), EXPECTED[name], 1e-9)
    estimator.partial_fit(X, estimators()[name][1], sample_weight=3 * WEIGHTS)
    assert_close(outputs_of(estimator), EXPECTED[f"{name}-later"], 1e-9)
