"""A classifier on a data frame of numeric and categorical columns: early stopping, save and load.

With no file, it learns from made-up customers which of them will cancel a subscription.
"""

import argparse
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import safe_open

import grenade as g

EMBEDDING_SIZE = 4


def customers(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({
        "months": rng.integers(1, 72, count),
        "bill": rng.gamma(6, 10, count),
        "plan": rng.choice(["basic", "family", "business"], count),
        "region": rng.choice(["north", "south", "east", "west"], count),
    })  # fmt: skip
    fair_bill = frame["plan"].map({"basic": 40, "family": 60, "business": 85})
    discontent = (frame["bill"] - fair_bill) / 8 - (frame["months"] - 30) / 15
    discontent += 2 * (frame["region"] == "west") + rng.logistic(size=count)
    frame.loc[rng.random(count) < 0.03, "bill"] = np.nan
    return frame.assign(outcome=np.where(discontent > 0, "cancels", "stays"))


@dataclass
class Encoding:
    """Turns a frame into one table: standardized numbers, then an index for each category."""

    scales: dict[str, tuple[float, float]]
    categories: dict[str, list[str]]
    classes: list[str]

    @classmethod
    def learned_from(cls, frame: pd.DataFrame, labels: pd.Series) -> Self:
        numbers, others = frame.select_dtypes("number"), frame.select_dtypes(exclude="number")
        scales = {name: (column.mean(), column.std() or 1.0) for name, column in numbers.items()}
        categories = {name: sorted(set(map(str, column))) for name, column in others.items()}
        return cls(scales, categories, sorted(set(labels)))

    def table(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """A missing number becomes the mean, and a category that is new becomes index 0."""
        numbers = [
            ((frame[name] - mean) / spread).fillna(0)
            for name, (mean, spread) in self.scales.items()
        ]
        indices = [
            pd.Index(known).get_indexer(frame[name].map(str)) + 1
            for name, known in self.categories.items()
        ]
        return np.column_stack(numbers + indices).astype(np.float64)

    def network(self) -> g.Network:
        numbers = len(self.scales)
        branches: list[g.Layer] = [g.Slice(0, numbers)] if numbers else []
        for column, known in enumerate(self.categories.values(), start=numbers):
            table = g.Embedding(1 + len(known), EMBEDDING_SIZE, padding_index=0)
            branches.append(g.Sequential(g.Slice(column, column + 1), table, g.Flatten()))
        width = numbers + EMBEDDING_SIZE * len(self.categories)
        return g.Network(
            numbers + len(self.categories),
            g.Concat(*branches),
            g.FullyConnected(width, 32), g.Relu(), g.Dropout(0.1),
            g.FullyConnected(32, len(self.classes)),
            seed=0,
        )  # fmt: skip


def train(frame: pd.DataFrame, labels: pd.Series, path: Path) -> None:
    encoding = Encoding.learned_from(frame, labels)
    x, y = encoding.table(frame), pd.Index(encoding.classes).get_indexer(labels)
    held = len(x) // 5
    trainer = g.Trainer(encoding.network(), g.AdamW(3e-3), g.CrossEntropy())
    history = trainer.fit(
        x[held:],
        y[held:],
        epochs=200,
        validation=(x[:held], y[:held]),
        callbacks=[g.EarlyStopping(5)],
    )
    best = 1 + np.argmin(history["validation_loss"])
    print(f"stopped after {len(history['loss'])} epochs, and kept epoch {best}")
    g.save(trainer.network, path, metadata={"encoding": json.dumps(asdict(encoding))})


def classify(frame: pd.DataFrame, path: Path) -> list[str]:
    """Needs nothing but the file, which holds the encoding beside the network."""
    with safe_open(path, "numpy") as file:
        encoding = Encoding(**json.loads(file.metadata()["encoding"]))
    scores = g.load(path).predict(encoding.table(frame))
    return [encoding.classes[index] for index in scores.argmax(axis=1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path, help="a table with a header")
    parser.add_argument("--label", help="the column to predict; by default, the last")
    parser.add_argument("--output", type=Path, default=Path("tabular.safetensors"))
    arguments = parser.parse_args()
    try:
        frame = pd.read_csv(arguments.csv) if arguments.csv else customers(5000)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    label = arguments.label or frame.columns[-1]
    if label not in frame:
        parser.error(f"there is no column {label!r} among {list(frame)}")

    frame = frame.dropna(subset=label).sample(frac=1, random_state=0)
    labels, held = frame.pop(label).map(str), len(frame) // 5
    train(frame[held:], labels[held:], arguments.output)
    accuracy = (labels[:held] == classify(frame[:held], arguments.output)).mean()
    print(f"saved to {arguments.output} and loaded again; test accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
