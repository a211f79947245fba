"""What is traced in place of the calls that `torch.export` would lose or could not follow."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from grenade.interop._torch import modules
from grenade.interop._torch.exactness import UnsupportedError, writes

_CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}
_COUNTER = "num_batches_tracked"

# These operators are only ever traced, so each needs nothing but the shapes of its results.
_library = torch.library.Library("grenade", "DEF")  # type: ignore[no-untyped-call]


def _operator(schema: str) -> Callable[[Any], Any]:
    def define(shapes: Any) -> Any:
        name = schema.partition("(")[0]
        _library.define(schema)  # type: ignore[no-untyped-call]
        _library.impl(name, shapes, "Meta")  # type: ignore[no-untyped-call]
        return getattr(torch.ops.grenade, name)

    return define


@_operator("end_member(Tensor x) -> Tensor")
def end_member(x: Tensor) -> Tensor:
    return torch.empty_like(x)


@_operator(
    "embedding(Tensor table, Tensor indices, int padding, bool by_frequency, bool sparse,"
    " float max_norm) -> Tensor"
)
def _embedding(table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return table.new_empty(*indices.shape, table.shape[1])


@_operator(
    "recur(str cell, Tensor x, Tensor?[] weights, Tensor[] firsts, Tensor? lengths, bool backwards)"
    " -> Tensor[]"
)
def _recur(cell: str, x: Tensor, weights: Any, firsts: list[Tensor], *_: Any) -> list[Tensor]:
    units = weights[1].shape[1]
    return [x.new_empty(*x.shape[:2], units), *(x.new_empty(x.shape[0], units) for _ in firsts)]


@_operator(
    "batch_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance,"
    " float momentum, float eps) -> Tensor"
)
def _batch_norm(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x)


@_operator(
    "max_pool1d(Tensor x, int[1] taps, int[1] strides, int[1] paddings, int[1] dilations,"
    " bool ceil_mode) -> Tensor"
)
def _max_pool1d(
    x: Tensor, taps: Any, strides: Any, paddings: Any, dilations: Any, ceil_mode: bool
) -> Any:
    window = (1, *taps), (1, *strides), (0, *paddings), (1, *dilations)
    return nn.functional.max_pool2d(x.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


def _pooled(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """PyTorch's own would fix the number of steps."""
    if statically_known_true(kernel_size == input.shape[-1]) and (padding, dilation) == (0, 1):
        return nn.functional.adaptive_max_pool1d(input, 1)
    return _max_pool1d(input, kernel_size, stride or kernel_size, padding, dilation, ceil_mode)


def _stack(cell: str, x: Tensor, first: Any, settings: Sequence[Any], lengths: Any) -> Any:
    """As `torch.lstm` and its like, with the batch first."""
    arrays, has_biases, depth, dropout, training, is_bidirectional = settings
    each, ways, lasts = 2 + 2 * has_biases, 1 + is_bidirectional, []
    if len(arrays) != depth * ways * each:
        raise UnsupportedError("proj_size must be 0")
    for level in range(depth):
        x, outputs = nn.functional.dropout(x, dropout, training) if level and dropout else x, []
        for number in range(level * ways, (level + 1) * ways):
            weights = [*arrays[number * each :][:each], None, None][:4]
            firsts = [states[number] for states in (first if cell == "lstm" else [first])]
            y, *last = _recur(cell, x, weights, firsts, lengths, number % ways > 0)
            outputs.append(y)
            lasts.append(last)
        x = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
    return x, *map(torch.stack, zip(*lasts, strict=True))


class StandIns(TorchFunctionMode):
    """A packed sequence stays padded and unsorted, and its `batch_sizes` are its lengths."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._counters = {x for key, x in module.named_buffers() if key.endswith(_COUNTER)}
        self._packed_data: set[Tensor] = set()
        self._read: set[Tensor] = set()
        self._sorted: dict[Tensor, tuple[Tensor, Tensor]] = {}
        """For the values of each sort: what was sorted, and the order."""
        self._selected: dict[Tensor, tuple[Tensor, Tensor]] = {}
        self._orders: set[Tensor] = set()
        """Those that packing would have put the batch in, and back."""
        self._lengths: dict[Tensor, Tensor] = {}
        """By the `batch_sizes` that stand for them."""

    def was_read(self, x: Tensor) -> bool:
        return x in self._read

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        tensors = [x for x in pytree.tree_leaves((arguments, named)) if isinstance(x, Tensor)]
        self._read.update(tensors)
        y = self._result(function, [*arguments], named or {})
        if torch.is_grad_enabled() or not any(x.requires_grad for x in tensors):
            return y
        if writes(function):
            raise UnsupportedError(f"it calls {function.__name__} in place, under no_grad")
        return pytree.tree_map_only(Tensor, Tensor.detach, y)

    def _result(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        if function is Tensor.register_hook:
            raise UnsupportedError("it puts a hook on a tensor, which may change how it trains")
        if function == Tensor.data.__get__:  # type: ignore[attr-defined]
            return arguments[0].detach()
        name = getattr(function, "__name__", "")
        if name == "add_" and arguments[0] in self._counters:
            return arguments[0]
        if function is nn.functional.batch_norm and named["training"] and arguments[1] is not None:
            affine, settings = (named["weight"], named["bias"]), (named["momentum"], named["eps"])
            return _batch_norm(arguments[0], *affine, *arguments[1:], *settings)
        if name == "max_pool1d" and not named.get("return_indices"):
            return _pooled(*arguments, **named)
        if function is nn.functional.embedding and named.get("max_norm") is not None:
            return _limited_embedding(*arguments, **named)
        if getattr(function, "__module__", "") == modules.__name__:
            cell, x, weights = arguments
            zeros = x.new_zeros(x.shape[0], weights[1].shape[1])
            return _recur(cell, x, weights, [zeros], None, False)[0]
        if function in _CELLS:
            return self._recurrence(_CELLS[function], *arguments)
        return self._with_packing(function, arguments, named)

    def _recurrence(self, cell: str, x: Tensor, *arguments: Any) -> Any:
        if isinstance(arguments[0], Tensor) and arguments[0] in self._lengths:
            batch_sizes, first, *settings = arguments
            results = _stack(cell, x, first, settings, self._lengths[batch_sizes])
            self._packed_data.add(results[0])
            return results
        first, *settings, batch_first = arguments
        y, *lasts = _stack(cell, x if batch_first else x.transpose(0, 1), first, settings, None)
        return y if batch_first else y.transpose(0, 1), *lasts

    def _with_packing(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        first, name = next(iter(arguments), None), getattr(function, "__name__", "")
        if function is torch._pack_padded_sequence:
            return self._packed(*arguments)
        if function is torch._pad_packed_sequence:
            return self._unpacked(*arguments)
        if isinstance(first, Tensor) and first in self._lengths and name in ("__getitem__", "size"):
            # A recurrent layer asks for the size of the batch, and unpacking for the longest.
            return self._lengths[first].shape[0] if name == "__getitem__" else 0
        last = arguments[-1] if arguments else None
        if (
            name in ("index_select", "__getitem__")
            and isinstance(last, Tensor)
            and last in self._orders
        ):
            return first
        y = function(*arguments, **named)
        if isinstance(y, Tensor) and any(x is it for x in self._packed_data for it in arguments):
            raise UnsupportedError(f"it calls {name} on a packed sequence's data: unpack it first")
        if name == "sort":
            self._sorted[y[0]] = arguments[0], y[1]
        elif name == "index_select" and isinstance(last, Tensor):
            self._selected[y] = arguments[0], last
        elif name in ("to", "cpu", "empty_like") and first in self._orders:
            self._orders.add(y)
        return y

    def _packed(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        if lengths in self._sorted and x in self._selected:
            lengths, (x, order) = self._sorted[lengths][0], self._selected[x]
            self._orders.add(order)
        self._lengths[batch_sizes := lengths.clone()] = lengths
        self._packed_data.add(data := x.clone() if batch_first else x.transpose(0, 1))
        return data, batch_sizes

    def _unpacked(
        self, x: Tensor, batch_sizes: Tensor, batch_first: bool, filling: float, steps: Any
    ) -> tuple[Tensor, Tensor]:
        if isinstance(steps, int) and steps == 0:
            raise UnsupportedError(
                "pad_packed_sequence pads to the longest of the batch: give it total_length"
            )
        lengths, x = self._lengths[batch_sizes], nn.functional.pad(x, (0, 0, 0, steps - x.shape[1]))
        is_real = torch.arange(steps, device=x.device) < lengths[:, None].to(x.device)
        x = torch.where(is_real[..., None], x, filling)
        return x if batch_first else x.transpose(0, 1), lengths


def _limited_embedding(
    indices: Tensor,
    table: Tensor,
    *,
    padding_idx: int | None,
    max_norm: float,
    norm_type: float,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Any:
    """PyTorch would scale the rows in place."""
    if norm_type != 2:
        raise UnsupportedError(f"norm_type must be 2, not {norm_type}")
    padding = -1 if padding_idx is None else padding_idx % table.shape[0]
    return _embedding(table, indices, padding, scale_grad_by_freq, sparse, max_norm)
