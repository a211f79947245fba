import numpy as np
import pytest

import grenade as g

torch = pytest.importorskip("torch")
functional = torch.nn.functional

RNG = np.random.default_rng(0)
OUTPUT = RNG.normal(size=(5, 3, 4))


def pinball(y, target):
    error, quantiles = target - y, torch.tensor([0.1, 0.4, 0.5, 0.9], dtype=y.dtype)
    return torch.maximum(quantiles * error, (quantiles - 1) * error)


CASES = [
    (g.Quantile([0.1, 0.4, 0.5, 0.9]), RNG.normal(size=(5, 3, 1)), pinball),
    (
        g.GaussianLikelihood(),
        RNG.normal(size=(5, 3, 2)),
        lambda y, t: functional.gaussian_nll_loss(
            y[..., :2], t, y[..., 2:].exp(), reduction="none"
        ),
    ),
    (
        g.PoissonLikelihood(),
        RNG.poisson(2, (5, 3, 4)).astype(float),
        lambda y, t: functional.poisson_nll_loss(y, t, reduction="none"),
    ),
]


@pytest.mark.parametrize(("loss", "target", "terms"), CASES)
def test_values_and_gradients_are_pytorchs(loss, target, terms):
    y = torch.tensor(OUTPUT, requires_grad=True)
    (expected := terms(y, torch.tensor(target)).mean()).backward()
    for value, gradient in loss(OUTPUT, target), g.value_and_grad(loss)(OUTPUT, target):
        assert value == pytest.approx(expected.item())
        np.testing.assert_allclose(gradient, y.grad)


@pytest.mark.parametrize(("loss", "target", "terms"), CASES)
def test_padding_and_weights_count_as_for_other_losses(loss, target, terms, tmp_path):
    lengths, weights = np.array([3, 1, 2, 0, 3]), np.array([1, 2, 0, 1, 0.5])
    counts = (np.arange(3) < lengths[:, None]) * weights[:, None]
    each = terms(torch.tensor(OUTPUT), torch.tensor(target)).mean(-1).numpy()
    network = g.Network(("time", 4), g.PRelu(), dtype=np.float64).with_parameters({"0.weight": [1]})
    g.Trainer(network, g.SGD(0.1), loss).save(tmp_path / "model")
    trainer = g.Trainer.load(tmp_path / "model")
    spoilt = np.where(counts[..., None] > 0, target, np.nan)
    found = trainer.step(OUTPUT, spoilt, lengths=lengths, sample_weight=weights)
    assert found == pytest.approx(np.average(each, weights=counts))


def test_the_score_is_that_of_the_centre():
    x = RNG.normal(size=(9, 2))
    centres = [(g.Quantile([0.1, 0.6]), x[:, 1]), (g.GaussianLikelihood(), x[:, 0])]
    for loss, y in *centres, (g.PoissonLikelihood(), np.exp(x)):
        assert g.Trainer(g.Network(2, g.Trivial()), g.SGD(1), loss).score(x, y) == pytest.approx(1)


def test_what_does_not_fit_is_named():
    with pytest.raises(ValueError, match="between 0 and 1"):
        g.Quantile([10, 90])
    with pytest.raises(g.ShapeError, match="2 quantiles"):
        g.Quantile([0.1, 0.9])(OUTPUT, OUTPUT[..., 0])
    with pytest.raises(g.ShapeError, match=r"target of shape \(5, 3, 2\)"):
        g.GaussianLikelihood()(OUTPUT, OUTPUT)
