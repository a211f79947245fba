"""Users' models to save, which between them use every kind of value that a script can hold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import grenade as g


class Gated(g.Module):
    def __init__(self, width):
        self.norm, self.up = g.LayerNorm(width), g.FullyConnected(width, 2 * width)
        self.gain = g.Parameter((width,), init=1.0)
        self.mask, self.scale = np.linspace(0.5, 1, width), 0.5

    def forward(self, x):
        a, b = np.split(self.up(self.norm(x)), 2, axis=-1)
        noise = 0.01 * g.random_normal(x.shape) if g.training() else 0
        return x + self.scale * self.mask * self.gain * np.tanh(a) * b + noise


class Settings(NamedTuple):
    leak: float


@dataclass
class Cell(g.Module):
    settings: Settings
    squash: object = np.tanh

    def __post_init__(self):
        self.parts = {"in": g.FullyConnected(4, 4), "more": [g.Dropout(0.1), g.Parameter(4)]}

    def forward(self, xs):
        dropout, bias = self.parts["more"]

        def step(state, x):
            state = self.settings.leak * state + self.squash(self.parts["in"](x) + bias)
            return state, state

        return dropout(g.scan(step, np.zeros(4, np.float32), xs)[1])


class Forecaster(g.Module):
    def __init__(self):
        self.cell, self.gated, self.table = Cell(Settings(0.5)), Gated(4), g.Embedding(5, 4)
        self.lstm = g.LSTM(4, 4)

    def forward(self, series, shop):
        state, steps = self.lstm.run_sequence(self.cell(series))
        hidden = self.gated(steps.mean(0) + self.table(shop)[0] + next(iter(state.values())))
        slope = g.grad(lambda v: np.sum(np.sin(v) ** 2))(hidden)
        level = slope[..., None][range(2), 0] / np.sqrt(series.shape[0] // 2 + 1)
        kind = g.Softmax()(hidden[::-1] @ self.table.weight.T)
        return {"level": g.Lambda(np.exp)(level.astype(float)), "kind": kind}


@g.loss
def pinball(output, target):
    error = target - output
    return np.mean(np.maximum(0.9 * error, -0.1 * error))


def forecaster():
    return g.Network({"series": ("time", 4), "shop": 1}, Forecaster(), seed=0)


X = {"series": np.sin(np.arange(120.0)).reshape(6, 5, 4), "shop": np.arange(6)[:, None] % 5}
Y = {"level": np.cos(np.arange(12.0)).reshape(6, 2), "kind": np.arange(6) % 5}
LENGTHS = {"series": [5, 3, 4, 1, 5, 2]}


def trained_forecaster():
    losses = {"level": pinball, "kind": 0.3 * g.CrossEntropy()}
    trainer = g.Trainer(forecaster(), g.Adam(0.01), losses, seed=1)
    for _ in range(3):
        trainer.step(X, Y, lengths=LENGTHS)
    return trainer
