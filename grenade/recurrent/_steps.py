"""Layers that rearrange the steps of a sequence."""

from typing import Any

from grenade._base.checking import checked
from grenade._base.shapes import Shape, show
from grenade._program.primitives.padding import concatenate
from grenade._program.primitives.sequences import last_step, reverse
from grenade._program.primitives.views import with_batch
from grenade._program.public_array import Array
from grenade.layers._block import Block, Wrapper
from grenade.layers._built_in import built_in, registered
from grenade.layers._layer import Layer
from grenade.layers._rules import require_sequence, shape_of

_AFTER_BIDIRECTIONAL = (
    "follows Bidirectional, whose backward half has seen only one step by the last",
    "did you mean Bidirectional(layer, last=True)?",
)


def _require_steps(layer: Layer, shape: Shape) -> None:
    if len(shape) < 2:
        raise layer._mismatch(f"expects a sequence (steps, ...), gets {show(shape)}")


@built_in
class LastStep(Layer):
    """Each sequence's last real step: (steps, ...) to (...). An empty sequence gives zeros.

    Examples:
        >>> g.Network(("time", 1), g.LastStep())([[[1], [3], [99]]], lengths=[2]).tolist()
        [[3.0]]
    """

    def forward(self, x: Array) -> Array:
        _require_steps(self, shape_of(x))
        signers = self._site.signers(x, step_by_step=True)
        if signers and all(isinstance(each, Bidirectional) for each in signers):
            self._site.refuse_to_build(*_AFTER_BIDIRECTIONAL)
        return last_step(x)


@registered
class EachStep(Wrapper):
    """`block` on every step as a sample of its own: (steps, *shape) to (steps, *block's output).

    Layers that work along the last axis do so on sequences as they are; images need this.

    Args:
        block: Any layer that takes the shape of one step.

    Examples:
        >>> g.EachStep(g.Convolution(3, 8, 3)).output_shape(("time", 3, 16, 16))
        ('time', 8, 14, 14)
    """

    def forward(self, x: Array) -> Array:
        _require_steps(self, shape_of(x))
        depth = len(x.type.batch)
        return with_batch(self._apply(0, with_batch(x, depth + 1)), depth)


@registered
class Bidirectional(Block):
    """Two independent copies of `layer`, the second run from each sequence's last real step back.

    Their outputs are joined: (steps, inputs) to (steps, 2 outputs). The copies' keys begin "0." and
    "1.".

    Args:
        layer: A layer that keeps the steps, such as an `LSTM`.
        last: Whether to keep only the final output of each direction, as (2 outputs,).

    Examples:
        >>> g.Bidirectional(g.GRU(3, 8), last=True).output_shape(("time", 3))
        (16,)
    """

    last: bool

    @checked
    def __init__(self, layer: Layer, *, last: bool = False) -> None:
        self._assemble(layer, layer, last=last)

    @property
    def directions(self) -> tuple[Layer, ...]:
        """The forward copy and the backward copy, each with its weights."""
        return self._all_parts()

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._members[:1], {"last": True} if self.last else {}

    def forward(self, x: Array) -> Array:
        require_sequence(self, shape_of(x))
        ahead = self._apply(0, x)
        if ahead.ndim != 2 or ahead.shape[0] != x.shape[0]:
            raise self._mismatch(
                f"expects its layer to keep the steps of {x.shape}, gets {ahead.shape}"
            )
        behind = self._apply(1, reverse(x))
        if self.last:
            return concatenate([last_step(ahead), last_step(behind)], 0)
        return self._site.sign(concatenate([ahead, reverse(behind)], 1))
