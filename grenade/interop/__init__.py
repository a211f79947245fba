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

Net = TypeVar("Net", bound=Layer)


def from_torch(module: "nn.Module", shape: InputsLike) -> Network:
    """A network with a copy of the module's weights and statistics, for samples of `shape`.

    The network's layers are segments of the module, named after its parts. It is float64 if the
    module computes in that, and otherwise float32. What cannot be exact raises `ValueError`, which
    names it.

    Args:
        module: Any that `torch.export` can trace into operations that grenade has.
        shape: The shape of one sample. With a dict of shapes, `forward` gets the inputs by name.

    Examples:
        >>> from torch import nn
        >>> net = g.interop.from_torch(nn.Sequential(nn.Linear(3, 8), nn.ReLU()), 3)
        >>> net(np.ones((5, 3))).shape
        (5, 8)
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

    Args:
        net: A network, or any layer that has weights.
        lengths: Whether the module is to take `lengths=` for padded sequences.

    Examples:
        >>> import torch
        >>> module = g.interop.to_torch(g.Network(3, g.FullyConnected(3, 8)))
        >>> module(torch.ones(5, 3)).shape
        torch.Size([5, 8])
    """
    _require("torch", "to_torch")
    from grenade.interop._torch.export import module_of

    return module_of(net, lengths=lengths)


@checked
def to_onnx(net: Layer, path: str | os.PathLike[str], *, lengths: bool = False) -> None:
    """Writes an ONNX model that computes `net.predict`, in the network's dtype.

    Its "input" is (batch, *shape) and its "output" is (batch, *output shape); "batch" and "time"
    are free axes. An input that only `Embedding` reads is int64. A `CustomLayer` raises
    `ValueError`.

    Args:
        net: A network, or any layer that has weights.
        path: The file, which is replaced in one step.
        lengths: Whether sequences get an optional input "lengths". With a module or attention, they
            always do.

    Examples:
        >>> import onnx
        >>> g.interop.to_onnx(g.Network(3, g.FullyConnected(3, 8)), "net.onnx")
        >>> [each.name for each in onnx.load("net.onnx").graph.input]
        ['input']
    """
    _require("onnx", "to_onnx")
    from grenade.interop._onnx.export import write

    write(net, system.expand(path), lengths=lengths)


def from_onnx(path: str | os.PathLike[str], *, shape: InputsLike | None = None) -> Network:
    """The model in an ONNX file, as a network of segments that can be cut and trained.

    The first axis of each input is the batch, and a free second axis is "time". What cannot be
    exact raises `ValueError`, which names it.

    Args:
        path: The file. External data must lie inside its directory.
        shape: That of one sample, or a dict of them. It is needed only to fix other free axes.

    Examples:
        >>> import onnx
        >>> g.interop.to_onnx(g.Network(3, g.FullyConnected(3, 8)), "net.onnx")
        >>> g.interop.from_onnx("net.onnx").shapes[-1]
        (8,)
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

    If the input has a "time" axis, each call takes one step, as a stream's does.

    Args:
        net: A network, or any layer that has weights.
        path: The C file.
        name: Begins every name in C. None is the file's stem.
        weights: "int8" stores them in a quarter of the space. The arithmetic stays in floats.
        capacity: The most steps that a sequence may have. Attention without a window needs it.

    Examples:
        >>> from pathlib import Path
        >>> g.interop.to_c(g.Network(3, g.FullyConnected(3, 2)), "model.c")
        >>> "#define MODEL_INPUTS 3" in Path("model.h").read_text()
        True
    """
    from grenade.interop._c import write

    write(net, Path(system.expand(path)), name, weights, capacity)


@checked
def load_haskell(net: Net, path: str | os.PathLike[str]) -> Net:
    """A network like `net`, with the weights that Haskell's Grenade saved and no optimizer state.

    A file that does not fit raises `ValueError`, which names the layer.

    Args:
        net: The architecture, which the file lacks. Its convolutions need `bias=False`, and
            Grenade's LSTM is `PeepholeLSTM`.
        path: The file.

    Examples:
        >>> first, second = (g.Network(3, g.FullyConnected(3, 2)) for _ in range(2))
        >>> g.interop.save_haskell(first, "weights.bin")
        >>> g.interop.load_haskell(second, "weights.bin").parameters == first.parameters
        True
    """
    return _haskell.load(net, system.expand(path))


@checked
def save_haskell(net: Layer, path: str | os.PathLike[str]) -> None:
    """Writes the weights as Haskell's Grenade does, in float64, replacing any file in one step.

    A layer with weights that Grenade cannot hold raises `ValueError`.

    Args:
        net: A network, or any layer that has weights.
        path: The file.

    Examples:
        >>> from pathlib import Path
        >>> g.interop.save_haskell(g.Network(3, g.FullyConnected(3, 2)), "weights.bin")
        >>> Path("weights.bin").exists()
        True
    """
    _haskell.save(net, system.expand(path))


def _require(package: str, function: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"{function} needs {package}, which is not installed: pip install {package}",
            name=package,
        )
