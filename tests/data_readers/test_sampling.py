import numpy as np
import pytest

from grenade.data import sample


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
@pytest.mark.parametrize("from_logits", [False, True])
def test_frequencies_follow_the_tempered_weights(temperature, from_logits):
    weights = np.array([0, 1, 2, 0, 5, 0], np.float32)
    with np.errstate(divide="ignore"):
        batch = np.tile(np.log(weights) + 1000 if from_logits else weights, (40_000, 1))
    drawn = sample(batch, temperature=temperature, rng=0, from_logits=from_logits)
    expected = weights ** (1 / temperature)
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=6) / len(drawn), expected / expected.sum(), atol=0.01
    )
    assert set(drawn.tolist()) == {1, 2, 4}


@pytest.mark.parametrize("temperature", [0, 5e-324, 1e-6])
def test_cold_sampling_takes_the_likeliest(temperature):
    with np.errstate(all="raise"):
        assert sample([0.3, 0.36, 0.34, 0], temperature=temperature) == 1
        assert sample([-1e308, 1e308], temperature=temperature, from_logits=True) == 1


def test_zero_temperature_takes_the_first_of_a_tie():
    assert sample([0, 0.5, 0.5], temperature=0) == 1


def test_answers_in_kind():
    assert type(sample([0.5, 0.5])) is int
    drawn = sample(np.ones((2, 3, 4)))
    assert (drawn.shape, drawn.dtype) == ((2, 3), np.int64)


def test_a_seed_repeats_and_a_generator_advances():
    uniform = np.ones((50, 10))
    rng = np.random.default_rng(1)
    assert (sample(uniform, rng=rng) == sample(uniform, rng=1)).all()
    assert (sample(uniform, rng=rng) != sample(uniform, rng=1)).any()


def test_global_random_state_is_left_alone():
    before = np.random.get_state()  # noqa: NPY002
    sample([0.5, 0.5])
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, -2], {}, r"at \[1\] is -2.0.*from_logits=True"),
        ([1, np.nan], {"temperature": 0}, r"at \[1\] is nan"),
        ([np.inf, 0], {"from_logits": True}, r"logit at \[0\] is inf"),
        ([[1, 1], [0, 0]], {}, r"every probability in row \[1\] is 0"),
        ([-np.inf], {"from_logits": True}, "every logit is -inf"),
        ([], {}, "last axis"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"temperature": np.nan}, "temperature"),
    ],
)
def test_refusals(values, options, message):
    with pytest.raises(ValueError, match=message):
        sample(values, **options)
