"""The recipes in the docs hold for networks other than those shown."""

import re
from pathlib import Path

import numpy as np

import grenade as g


def test_a_soft_target_follows_batch_norm_s_statistics():
    page = (Path(g.__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
    exec(re.search(r"def follow.*?\n\n", page, re.DOTALL)[0], recipe := {})
    x = np.random.default_rng(0).normal(10, 3, (200, 2))
    target = g.Network(2, g.BatchNorm(2), g.FullyConnected(2, 2), seed=0)
    trainer = g.Trainer(target, g.SGD(0.1), g.Huber())
    trainer.fit(x, x, epochs=5)
    for _ in range(200):
        target = recipe["follow"](target, trainer.network, 0.1)
    np.testing.assert_allclose(target(x), trainer.predict(x), atol=1e-3)
