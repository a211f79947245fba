"""The files of Haskell's Grenade: for each array, a count and that many doubles, all big-endian."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from grenade._base.types import Floats
from grenade._model.tree import Node
from grenade._saving.atomic import replacing
from grenade.layers import Convolution, Deconvolution, FullyConnected
from grenade.layers._layer import Layer
from grenade.recurrent import PeepholeLSTM

_Net = TypeVar("_Net", bound=Layer)

_COUNT_BYTES = 8
_DOUBLE = np.dtype(">f8")


class _Field(NamedTuple):
    owner: str
    name: str
    values: Floats
    """A view of a parameter, with its axes in the file's order."""


def load(net: _Net, path: str | os.PathLike[str]) -> _Net:
    parameters = {key: np.empty_like(array) for key, array in net.parameters.items()}
    blocks = list(_blocks(net, parameters))
    with open(path, "rb") as file:
        for owner, name, values in blocks:
            misfit = f"{os.fspath(path)} does not fit {owner}"
            header = file.read(_COUNT_BYTES)
            if len(header) < _COUNT_BYTES:
                raise ValueError(f"{misfit}: it ends before the {name}")
            if (count := int.from_bytes(header, "big")) != values.size:
                raise ValueError(f"{misfit}: it has {count} values for a {name} of {values.size}")
            data = file.read(count * _DOUBLE.itemsize)
            if len(data) < count * _DOUBLE.itemsize:
                raise ValueError(f"{misfit}: it ends inside the {name}")
            with np.errstate(over="ignore", invalid="ignore"):
                values[...] = np.frombuffer(data, _DOUBLE).reshape(values.shape)
        if file.read(1):
            last = f"{blocks[-1].owner}, the last with weights" if blocks else "its last layer"
            raise ValueError(f"{os.fspath(path)} does not fit the network: it goes on after {last}")
    fresh = net.initialized(net._ready.spec.shape, seed=net._seed)
    return fresh.with_parameters(parameters)


def save(net: Layer, path: str | os.PathLike[str]) -> None:
    blocks = list(_blocks(net, net.parameters))
    with replacing(path) as file:
        for block in blocks:
            file.write(block.values.size.to_bytes(_COUNT_BYTES, "big"))
            file.write(block.values.astype(_DOUBLE).tobytes())


def _blocks(net: Layer, parameters: Mapping[str, Floats]) -> Iterator[_Field]:
    for node in net._ready.spec.nodes:
        if node.declarations:
            keys = {name: node.key(name) for name in node.declarations}
            own = {name: parameters[key] for name, key in keys.items() if key in parameters}
            yield from (_Field(node.place, *block) for block in _blocks_of(node, own))


def _blocks_of(node: Node, own: dict[str, Floats]) -> list[tuple[str, Floats]]:
    match node.layer:
        case FullyConnected() if "bias" in own:
            return [("bias", own["bias"]), ("weight", own["weight"])]
        case Convolution(groups=1) | Deconvolution(groups=1) if "bias" not in own:
            return [("weight", np.moveaxis(own["weight"], 0, -1))]
        case PeepholeLSTM(outputs=units, bias=True):
            return [
                (f"{name} (gate {gate})", rows)
                for index, gate in enumerate("fiog")
                for name in ("weight_ih", "weight_hh", "bias_ih")
                if (rows := own[name][index * units :][:units]).size
            ]
        case FullyConnected() | PeepholeLSTM():
            reason = "there it always has a bias"
        case Convolution(groups=1) | Deconvolution(groups=1):
            reason = "there it has no bias, so give it bias=False"
        case Convolution() | Deconvolution():
            reason = "there it has no groups"
        case _:
            reason = "they hold only FullyConnected, Convolution, Deconvolution and PeepholeLSTM"
    raise ValueError(f"{node.place} has no form in the files of Haskell's Grenade: {reason}")
