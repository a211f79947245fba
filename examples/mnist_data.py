"""Reads MNIST, or a relative such as Fashion-MNIST, for the examples that learn from pictures."""

from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int64

from grenade.data import read_csv, read_idx

Images = Float32[np.ndarray, "count 1 28 28"]
Labels = Int64[np.ndarray, " count"]
Examples = tuple[Images, Labels]

HELP = "a folder of MNIST's four IDX files, gzipped or not, or a CSV file as Kaggle has them"


def load(path: Path) -> tuple[Examples, Examples]:
    """Training and test examples. Of a CSV file, the last tenth is the test set."""
    try:
        if path.is_dir():
            return _read_part(path, "train"), _read_part(path, "t10k")
        images, labels = _as_examples(*read_csv(path))
    except (OSError, ValueError) as error:
        raise SystemExit(f"{error}\nExpected {HELP}.") from None
    split = len(images) * 9 // 10
    return (images[:split], labels[:split]), (images[split:], labels[split:])


def _read_part(folder: Path, part: str) -> Examples:
    return _as_examples(_read(folder, f"{part}-images"), _read(folder, f"{part}-labels"))


def _read(folder: Path, stem: str) -> np.ndarray:
    for path in sorted(folder.glob(f"{stem}*")):
        if path.is_file():
            return read_idx(path)
    raise FileNotFoundError(f"{folder} has no file whose name starts with {stem}")


def _as_examples(pixels: np.ndarray, labels: np.ndarray) -> Examples:
    images = pixels.reshape(len(pixels), 1, 28, 28).astype(np.float32) / 255
    return images, labels.astype(np.int64)
