"""What the first release saved still opens, and goes on as it would have there."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from tests.engine import assert_close
from tests.saving.released import estimator_data, go_on, outputs_of

FOLDER = Path(__file__).parents[1] / "data" / "release-0.1.0"


@pytest.mark.parametrize("name", ["images", "tokens"])
def test_a_trainer_resumes_to_the_same_weights(name):
    trainer = g.Trainer.load(FOLDER / f"{name}.safetensors")
    go_on(name, trainer)
    found, expected = trainer.network, g.load(FOLDER / f"{name}-later.safetensors")
    assert found.steps == expected.steps == 12
    # Adam makes a step of the rounding errors in a bias that BatchNorm cancels.
    compared = {*found.parameters, *found.buffers} - {"1.0.bias", "1.1.running_mean"}
    found, expected = ({**net.parameters, **net.buffers} for net in (found, expected))
    assert_close({k: found[k] for k in compared}, {k: expected[k] for k in compared}, 1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_pickled_estimator_predicts_and_goes_on(name):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    with np.load(FOLDER / "expected.npz") as expected:
        assert_close(outputs_of(estimator), expected[name], 1e-9)
        estimator.partial_fit(*estimator_data())
        assert_close(outputs_of(estimator), expected[f"{name}-later"], 1e-6)
