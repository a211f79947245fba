"""Networks to and from PyTorch, ONNX and Haskell's Grenade, and to C.

PyTorch and ONNX are imported by the first call that needs them.
"""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from grenade._base import system
from grenade._base.checking import checked
from grenade._base.shapes import InputsLike, as_inputs, as_shape
from grenade._network import Network
from grenade.interop import _haskell
from grenade.layers._layer import Layer

if TYPE_CHECKING:
    from torch import nn

__all__ = ["from_onnx", "from_torch", "load_haskell", "save_haskell", "to_c", "to_onnx", "to_torch"]

_Net = TypeVar("_Net", bound=Layer)


def from_torch(module: "nn.Module", shape: InputsLike) -> Network:
    """A network with a copy of the module's weights and statistics, for samples of `shape`.

    It takes any module that `torch.export` can trace into operations that grenade has. With a
    dict of shapes, `forward` gets the inputs by name. The network's layers are segments of the
    module, named after its parts. It is float64 if the module computes in that, and otherwise
    float32. What cannot be exact raises `ValueError`, which names it.
    """
    _require("torch", "from_torch")
    from grenade.interop._torch.reading import read

    return read(module, as_inputs(shape))


@checked
def to_torch(net: Layer, *, lengths: bool = False) -> "nn.Module":
    """A module in `eval` mode with a copy of the weights and statistics: (batch, *shape) in.

    A network of layers that PyTorch has becomes an `nn.Sequential` of them. Any other, or any
    with `lengths=True`, becomes one module that also takes `lengths=`. Weights that came from
    PyTorch have their own keys again. A `CustomLayer` raises `ValueError`.
    """
    _require("torch", "to_torch")
    from grenade.interop._torch.export import module_of

    return module_of(net, lengths=lengths)


@checked
def to_onnx(net: Layer, path: str | os.PathLike[str], *, lengths: bool = False) -> None:
    """Writes an ONNX model that computes `net.predict`, in the network's dtype.

    Its "input" is (batch, *shape) and its "output" is (batch, *output shape); "batch" and "time"
    are free axes. An input that only `Embedding` reads is int64. With `lengths=True`, or
    a module or attention, sequences have an optional input "lengths". A `CustomLayer` raises
    `ValueError`. Any earlier file is replaced in one step.
    """
    _require("onnx", "to_onnx")
    from grenade.interop._onnx.export import write

    write(net, system.expand(path), lengths=lengths)


def from_onnx(path: str | os.PathLike[str], *, shape: InputsLike | None = None) -> Network:
    """The model in an ONNX file, as a network of segments that can be cut and trained.

    The first axis of each input is the batch, and a free second axis is "time". Other free axes
    need `shape`: that of one sample, or a dict of them. What cannot be exact raises `ValueError`,
    which names it. External data must lie inside the model's directory.
    """
    _require("onnx", "from_onnx")
    from grenade.interop._onnx.reading import read

    given = (
        dict(shape) if isinstance(shape, Mapping) else None if shape is None else as_shape(shape)
    )
    return read(system.expand(path), given)


@checked
def to_c(
    net: Layer,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    weights: Literal["float32", "int8"] = "float32",
    capacity: int | None = None,
) -> None:
    """Writes C99 that computes `net.predict` for one sample, and a header beside it.

    If the input has a "time" axis, each call takes one step, as a stream's does; attention without
    a window then needs a `capacity`. `name` begins every name in C, and defaults to the file's.
    """
    from grenade.interop._c import write

    write(net, Path(system.expand(path)), name, weights, capacity)


@checked
def load_haskell(net: _Net, path: str | os.PathLike[str]) -> _Net:
    """A network like `net`, with the weights that Haskell's Grenade saved and no optimizer state.

    The file has no architecture in it, so `net` supplies that. Its convolutions need `bias=False`,
    and Grenade's LSTM is `PeepholeLSTM`. A file that does not fit raises `ValueError`, which names
    the layer.
    """
    return _haskell.load(net, system.expand(path))


@checked
def save_haskell(net: Layer, path: str | os.PathLike[str]) -> None:
    """Writes the weights as Haskell's Grenade does, in float64, replacing any file in one step.

    A layer with weights that Grenade cannot hold raises `ValueError`.
    """
    _haskell.save(net, system.expand(path))


def _require(package: str, function: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"{function} needs {package}, which is not installed: pip install {package}",
            name=package,
        )
