"""A setting takes effect or says that it does not, and a wrong keyword names the right one."""

import copy

import numpy as np
import pytest

import grenade as g

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).normal(size=(4, 5, 2)).astype(np.float32)
NETWORK = g.Network(("time", 2), g.GRU(2, 2), seed=0, dtype=np.float64)


def fresh(kind=g.Trainer, **options):
    return kind(NETWORK, g.SGD(1), g.Huber(), **options)


def test_clip_norm_can_be_set_between_steps():
    trainer, free = fresh(), fresh()
    for each in trainer, free, trainer, free:
        each.step(X, X)
    before, trainer.clip_norm = trainer.network, 1e-3
    assert (trainer.state, trainer.steps) == (free.state, 2)
    trainer.step(X, X)
    assert (trainer.network.parameters - before.parameters).norm() == pytest.approx(1e-3, rel=1e-3)
    assert copy.deepcopy(trainer).clip_norm == 1e-3
    trainer.network, trainer.clip_norm = before, None
    assert (trainer.step(X, X), trainer.network) == (free.step(X, X), free.network)


@pytest.mark.parametrize(("value", "error"), [(0, ValueError), ("1", TypeError)])
def test_a_bad_clip_norm_changes_nothing(value, error):
    trainer = fresh(clip_norm=2)
    with pytest.raises(error, match="clip_norm must be"):
        trainer.clip_norm = value
    assert trainer.clip_norm == 2


@pytest.mark.parametrize(
    ("owner", "name", "advice"),
    [
        *((fresh(), name, "optimizer") for name in ("lr", "learning_rate", "weight_decay")),
        *((fresh(), name, "mean clip_norm") for name in ("clipnorm", "clip_nrom", "max_norm")),
        (fresh(), "seed", "new Trainer"),
        (fresh(), "batch_size", "pass it to fit"),
        (g.EarlyStopping(1), "patience", "new one"),
        (g.Checkpoint("unused"), "path", "new one"),
    ],
)
def test_a_setting_that_is_never_read_is_refused(owner, name, advice):
    with pytest.raises(AttributeError, match=f"never reads the attribute '{name}'.*{advice}"):
        setattr(owner, name, 0)
    assert not hasattr(owner, name)


def test_a_program_s_own_attributes_are_its_own():
    class Own(g.Trainer):
        def __init__(self, *arguments):
            self.lr = 0.5
            super().__init__(*arguments, clip_norm=self.lr)

    own, plain = fresh(Own), fresh()
    own.lr, plain.name, plain.losses, plain.epoch_count = 0.1, "a", [], 0
    assert (own.lr, own.clip_norm, plain.name) == (0.1, 0.5, "a")


@pytest.mark.parametrize(
    ("call", "keyword", "hint"),
    [
        (g.Adam, "lr", "did you mean rate="),
        (g.SGD, "learning_rate", "did you mean rate="),
        (g.Adam, "beta_1", "did you mean betas="),
        (g.FTML, "weight_decay", "did you mean wd="),
        (g.RMSProp, "rho", "did you mean alpha="),
        (g.SGD, "momentun", "did you mean momentum="),
        (g.Dropout, "p", "did you mean rate="),
        (g.Convolution, "kernel_size", "did you mean kernel="),
        (g.FullyConnected, "units", "did you mean outputs="),
        (g.CosineDecay, "T_max", "did you mean steps="),
        (fresh().fit, "validation_data", "did you mean validation="),
        (g.Huber, "reduction", "it takes delta"),
    ],
)
def test_another_library_s_keyword_names_ours(call, keyword, hint):
    with pytest.raises(TypeError, match=f"'{keyword}'; {hint}"):
        call(**{keyword: 1})
