"""Forecasts a week of a shop's sales, as quantiles, from its past sales and facts about the shop.

The shops are simulated. Their histories differ in length, and a promotion that is planned for the
coming week shows only in the facts.
"""

import argparse

import numpy as np

import grenade as g

QUANTILES = np.array([0.1, 0.5, 0.9])
LONGEST, AHEAD, WIDTH = 42, 7, 32

Named = dict[str, np.ndarray]


class Forecaster(g.Module):
    def __init__(self) -> None:
        self.past = g.GRU(3, WIDTH)
        self.facts = g.FullyConnected(2, WIDTH)
        self.head = g.Sequential(
            g.FullyConnected(2 * WIDTH, 2 * WIDTH), g.Gelu(), g.FullyConnected(2 * WIDTH, AHEAD * 3)
        )

    def forward(self, series: g.Array, shop: g.Array) -> g.Array:
        """`series` is (time, 3): the sales, and the day of the week as a point on a circle."""
        level = series[:, 0].mean()
        hidden = self.past(np.concatenate([series[:, :1] / level - 1, series[:, 1:]], axis=1))
        joined = np.concatenate([hidden[-1], np.tanh(self.facts(shop))])
        gaps = np.logaddexp(0, self.head(joined)).reshape(AHEAD, len(QUANTILES))
        return level * np.cumsum(gaps, axis=1)  # positive gaps, so that quantiles never cross


@g.loss
def pinball(quantiles: g.Array, sales: g.Array) -> g.Array:
    error = sales[:, None] - quantiles
    return np.mean(np.maximum(QUANTILES * error, (QUANTILES - 1) * error))


def simulate(count: int, rng: np.random.Generator) -> tuple[Named, np.ndarray, Named]:
    """The inputs, the targets and the lengths, for that many shops."""
    is_in_town, promotes = rng.integers(2, size=(2, count, 1))
    lengths, days = rng.integers(14, LONGEST + 1, count), np.arange(LONGEST + AHEAD)
    angle = 2 * np.pi * (days + rng.integers(7, size=(count, 1))) / 7
    usual = rng.uniform(5, 20, (count, 1)) * (1 + (0.8 * is_in_town - 0.4) * np.sin(angle))
    is_ahead = days >= lengths[:, None]
    sales = usual * (1 + 0.3 * promotes * is_ahead) * rng.lognormal(0, 0.15, usual.shape)
    series = np.stack([sales, np.sin(angle), np.cos(angle)], axis=2)
    series[is_ahead] = np.nan
    x = {"series": series[:, :LONGEST], "shop": np.hstack([is_in_town, promotes])}
    y = np.take_along_axis(sales, lengths[:, None] + np.arange(AHEAD), axis=1)
    return x, y, {"series": lengths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs, rng = parser.parse_args().epochs, np.random.default_rng(0)

    net = g.Network({"series": ("time", 3), "shop": 2}, Forecaster(), seed=0)
    print(net.summary())
    trainer = g.Trainer(net, g.Adam(g.CosineDecay(5e-3, epochs * 125)), pinball)
    x, sales, lengths = simulate(4000, rng)
    trainer.fit(x, sales, lengths=lengths, epochs=epochs)

    x, sales, lengths = simulate(1000, rng)  # other shops
    low, median, high = np.moveaxis(trainer.predict(x, lengths=lengths), 2, 0)
    last_week = lengths["series"][:, None] - AHEAD + np.arange(AHEAD)
    repeated = np.take_along_axis(x["series"][..., 0], last_week, axis=1)
    print(f"error of the median: {np.abs(median - sales).mean():.2f}")
    print(f"error of repeating last week: {np.abs(repeated - sales).mean():.2f}")
    print(f"inside the 80% interval: {np.mean((low <= sales) & (sales <= high)):.1%}")


if __name__ == "__main__":
    main()
