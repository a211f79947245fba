"""A PyTorch module as a network: containers, recurrent stacks and weights."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

import grenade as g
from grenade._base.shapes import Inputs, Shape, as_shape, feature_axis
from grenade._base.types import FLOAT32, FLOAT64, Floats, FloatType
from grenade.interop._layers import both_ways, holding, in_series, reshaping
from grenade.interop._torch import graph, modules
from grenade.interop._torch.exactness import (
    UnsupportedError,
    check_sharing,
    is_frozen,
    require_unaltered,
)
from grenade.interop._torch.load_layers import Translation, cell, translate

_BLOCKS = {modules.Residual: g.Residual, modules.Frozen: g.Frozen, modules.EachStep: g.EachStep}
_RECURRENT = nn.LSTM, nn.GRU, nn.RNN


@dataclass(frozen=True)
class _ModulePlace:
    """Where a module is, and what it gets."""

    name: str
    shape: Shape
    dtype: FloatType
    frozen: bool = False

    def within(self, name: object, **changes: Any) -> "_ModulePlace":
        return replace(self, name=f"{self.name}.{name}".lstrip("."), **changes)


def network_of(module: nn.Module, shape: Inputs) -> g.Network:
    """A network of ordinary layers where there are such, and otherwise of the module's graph."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"from_torch: module must be a torch.nn.Module, not {module!r:.80}")
    if not isinstance(shape, tuple):
        return graph.read(module, shape)
    try:
        return _of_layers(module, shape)
    except ValueError as why_no_layers:
        try:
            return graph.read(module, shape)
        except ValueError as error:
            if isinstance(why_no_layers, g.ShapeError):
                raise why_no_layers from None
            raise ValueError(f"{error}\nAs ordinary layers, {why_no_layers}") from None


def _of_layers(module: nn.Module, shape: Shape) -> g.Network:
    arrays = *module.parameters(), *module.buffers()
    dtype = FLOAT64 if any(array.dtype == torch.float64 for array in arrays) else FLOAT32
    layer = _convert(module, _ModulePlace("", shape, dtype))
    check_sharing(module)
    layers = layer.layers if isinstance(layer, g.Sequential) else [layer]
    return g.Network(shape, *layers, dtype=dtype)


def _convert(module: nn.Module, place: _ModulePlace) -> g.Layer:
    """Names the innermost module at fault in any error."""
    kind = type(module).__name__
    subject = f"module {place.name} ({kind})" if place.name else kind
    try:
        require_unaltered(module)
        layer = _block(module, place) or _leaf(module, place)
        layer.output_shape(place.shape)
    except UnsupportedError as error:
        raise ValueError(f"{subject} cannot be converted: {error}") from None
    except g.ShapeError as error:
        if not hasattr(error, "__notes__"):
            error.position = ".".join(filter(None, (place.name, error.position)))
            error.add_note(f"while converting {subject}")
        raise
    return layer


def _block(module: nn.Module, place: _ModulePlace) -> g.Layer | None:
    kind = type(module)
    if isinstance(module, nn.Sequential):
        layers, shape = [], place.shape
        for name, part in module._modules.items():  # named_children would skip a repeated one
            if isinstance(part, _RECURRENT) and not part.batch_first:
                raise UnsupportedError(f"its {type(part).__name__} needs batch_first=True")
            if part is None:
                raise UnsupportedError(f"its part {name} is None")
            layers.append(_convert(part, place.within(name, shape=shape)))
            shape = as_shape(layers[-1].output_shape(shape))
        return g.Sequential(*layers)
    match module:
        case modules.Concat() | modules.Merge():
            parts = enumerate(module.branches)
            branches = [_convert(part, place.within(f"branches.{i}")) for i, part in parts]
            if isinstance(module, modules.Merge):
                return g.Merge(*branches)
            if module.dim != 1 + feature_axis(branches[0].output_shape(place.shape)):
                raise UnsupportedError(f"dim={module.dim} is not the feature axis")
            return g.Concat(*branches)
        case modules.Residual() | modules.Frozen() | modules.EachStep():
            shape = place.shape[1:] if kind is modules.EachStep else place.shape
            inner = place.within(
                "block", shape=shape, frozen=place.frozen or kind is modules.Frozen
            )
            return _BLOCKS[type(module)](_convert(module.block, inner))
        case modules.Outputs():
            return _convert(module.block, place.within("block"))
        case modules.Bidirectional():
            ahead = _convert(module.ahead, place.within("ahead"))
            behind = _convert(module.behind, place.within("behind"))
            return both_ways(ahead, behind, last=module.last)
    return None


def _leaf(module: Any, place: _ModulePlace) -> g.Layer:
    if type(module) in _RECURRENT:
        layer = _stack(module, place)
    else:
        layer = _reshaped(module, translate(module, place.shape), place)
    if place.frozen:
        if any(parameter.requires_grad for parameter in module.parameters()):
            raise UnsupportedError("it is inside Frozen, and yet has requires_grad on")
        return layer
    if not is_frozen(module):
        return layer
    if module.training and getattr(module, "dropout", 0) and isinstance(layer, g.Sequential):
        # A recurrent stack with fixed weights still drops between its layers.
        parts = (part if isinstance(part, g.Dropout) else g.Frozen(part) for part in layer)
        return g.Sequential(*parts)
    if module.training and hasattr(module, "running_mean"):
        raise UnsupportedError(
            "it would become Frozen, which always runs in inference mode, but it is in training"
            " mode; call eval() on it"
        )
    return g.Frozen(layer)


def _reshaped(module: nn.Module, translation: Translation, place: _ModulePlace) -> g.Layer:
    layer, given = translation.layer, translation.reads or place.shape
    found = layer.output_shape(given)
    layers = [_with_weights(layer, module, replace(place, shape=given))]
    if isinstance(layer, g.BatchNorm) and not layer.affine and module.weight is not None:
        layers += _scaling(module, layer.features, replace(place, shape=found))
    after = reshaping(found, translation.returns(found))
    return in_series([*reshaping(place.shape, given), *layers, *after])


def _scaling(module: nn.Module, features: int, place: _ModulePlace) -> list[g.Layer]:
    """The weight of a batch norm that has no bias, as a 1×1 convolution of each channel alone."""
    image = place.shape if len(place.shape) == 3 else (features, 1, 1)
    weight = _array(module, "weight", (features,), place.dtype).reshape(-1, 1, 1, 1)
    layer = g.Convolution(features, features, 1, groups=features, bias=False)
    scale = holding(layer, image, place.dtype, {"weight": weight})
    return [*reshaping(place.shape, image), scale, *reshaping(image, place.shape)]


def _stack(module: nn.RNNBase, place: _ModulePlace) -> g.Layer:
    if module.proj_size:
        raise UnsupportedError("proj_size must be 0")
    layers: list[g.Layer] = []
    for depth in range(module.num_layers):
        if depth and module.dropout:
            layers.append(g.Dropout(module.dropout))
        inputs = module.hidden_size * (1 + module.bidirectional) if depth else module.input_size
        directions = [
            _with_weights(cell(module, inputs), module, place, f"_l{depth}{suffix}")
            for suffix in ("", "_reverse")[: 1 + module.bidirectional]
        ]
        ahead, behind = directions[0], directions[-1]
        layers.append(both_ways(ahead, behind, last=False) if module.bidirectional else ahead)
        place = replace(place, shape=layers[-1].output_shape(place.shape))
    return in_series(layers)


def _with_weights(
    layer: g.Layer, module: nn.Module, place: _ModulePlace, suffix: str = ""
) -> g.Layer:
    layer.output_shape(place.shape)
    arrays = {}
    for name, declared in layer._declare(place.shape).items():
        shape = declared.shape
        if isinstance(module, nn.LayerNorm):
            shape = tuple(module.normalized_shape)
        elif isinstance(module, nn.Conv1d | nn.ConvTranspose1d) and len(shape) == 4:
            shape = (*shape[:2], shape[3])
        arrays[name] = _array(module, name + suffix, shape, place.dtype).reshape(declared.shape)
    return holding(layer, place.shape, place.dtype, arrays) if arrays else layer


def _array(module: nn.Module, name: str, shape: tuple[int, ...], dtype: FloatType) -> Floats:
    tensor = getattr(module, name)
    if tensor is None or tensor.is_meta or not tensor.is_floating_point():
        raise UnsupportedError(f"its {name} holds no real numbers")
    if tensor.layout != torch.strided:
        raise UnsupportedError(f"its {name} is not a dense tensor")
    if (found := tuple(tensor.shape)) != shape:
        raise UnsupportedError(f"its {name} has shape {found}, and its settings ask for {shape}")
    values: Floats = tensor.detach().to("cpu", getattr(torch, dtype.name)).numpy()
    return values
