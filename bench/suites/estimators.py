"""`GrenadeClassifier.fit` against `MLPClassifier.fit`, for the same epochs at default settings."""

import os
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import GRENADE, Array, Case, Evidence, Form, Timed

_FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
_EPOCHS = {"digits": 200, "fashion-mnist": 5}


def _digits() -> list[Array]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    x, y = load_digits(return_X_y=True)
    return list(train_test_split(x / 16, y, random_state=0, stratify=y))


def _fashion() -> list[Array]:
    from grenade.data import read_idx

    def read(kind: str) -> list[Array]:
        return [read_idx(next(_FASHION.glob(f"{part}-{kind}*"))) for part in ("train", "t10k")]

    return [images.reshape(-1, 784) / 255 for images in read("images")] + read("labels")


def _fit(contender: str, data: str, dtype: str, /, **settings: Any) -> Timed:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    kind = MLPClassifier
    if contender == GRENADE:
        from grenade.sklearn import GrenadeClassifier

        kind = GrenadeClassifier
    x, test_x, y, test_y = _digits() if data == "digits" else _fashion()
    x, test_x = x.astype(dtype), test_x.astype(dtype)
    model = kind(max_iter=_EPOCHS[data], n_iter_no_change=np.inf, random_state=0, **settings)
    warnings.simplefilter("ignore", ConvergenceWarning)

    def evidence(fitted: Any) -> Evidence:
        accuracy = fitted.score(test_x, test_y)
        print(f"{data}, {kind.__name__}: test accuracy {accuracy:.4f}", file=sys.stderr)
        return {"test accuracy": [accuracy]}

    return Timed(partial(model.fit, x, y), evidence=evidence)


def cases(dtype: str) -> Iterator[Case]:
    """By default grenade trains on float64 data in float32, so that is also timed without."""
    groups: dict[str, dict[str, str]] = {"defaults": {}}
    if dtype == "float64":
        groups["both-float64"] = {"dtype": dtype}
    for group, settings in groups.items():
        for data in _EPOCHS if _FASHION.is_dir() else ("digits",):
            forms = [
                Form(GRENADE, partial(_fit, GRENADE, data, dtype, **settings), needs=("sklearn",)),
                Form("sklearn", partial(_fit, "sklearn", data, dtype)),
            ]
            quick, target = (data, dtype) == ("digits", "float32"), None if settings else 3
            yield Case(f"{group}/{data}", forms, quick, target, tolerance=0.02)
