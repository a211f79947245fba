"""An ONNX model as a network: of ordinary layers where there are such, and else of its graph."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from grenade._network import Network
from grenade.interop._onnx import graph
from grenade.interop._onnx.load import as_layers
from grenade.interop._onnx.load.file import ModelFile


def read(path: str | os.PathLike[str], shape: Any) -> Network:
    try:
        with np.errstate(all="ignore"):
            with contextlib.suppress(ValueError):
                if not isinstance(shape, dict):
                    return as_layers(ModelFile(Path(path)), shape)
            return graph.read(ModelFile(Path(path)), shape)
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
    ) as error:  # a graph may ask anything
        raise ValueError(f"{os.fspath(path)}: {error}") from None
