import numpy as np
import pytest

import grenade as g


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (g.StepDecay(8, 2, factor=0.5), [8, 8, 4, 4, 2]),
        (g.StepDecay(1, 1), [1, 0.1, 0.01]),
        (g.ExponentialDecay(8, 0.5), [8, 4, 2, 1]),
        (g.ExponentialDecay(8, 0.25, every=2), [8, 4, 2, 1]),
        (g.CosineDecay(4, 3), [4, 3, 1, 0, 0]),
        (g.CosineDecay(6, 6, warmup=3, final=2), [2, 4, 6, 6, 5, 3, 2, 2]),
        (lambda step: 1 / (1 + step), [1, 1 / 2, 1 / 3]),
    ],
)
def test_each_step_of_a_trainer_takes_the_scheduled_rate(schedule, rates):
    net = g.Network(1, g.FullyConnected(1, 1, bias=False), seed=0, dtype=np.float64)
    trainer, x = g.Trainer(net, g.SGD(schedule), g.MeanAbsoluteError()), np.ones((1, 1))
    target, outputs = x * 1000, [net(x).item()]
    for _ in rates:
        trainer.step(x, target)  # the gradient is always -1
        outputs.append(trainer.predict(x).item())
    assert np.diff(outputs) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: g.StepDecay(1, 0), "every must be a whole number, at least 1"),
        (lambda: g.ExponentialDecay(1, 1.5), "factor must be a finite number from 0 to 1"),
        (lambda: g.CosineDecay(1, 5, warmup=5), "warmup must be at most 4"),
        (lambda: g.CosineDecay(1, 5, final=2), "final must be"),
        (lambda: g.CosineDecay(-1, 5), "rate must be"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
