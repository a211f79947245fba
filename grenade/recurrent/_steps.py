"""Layers that rearrange the steps of a sequence."""

from typing import Any

from grenade._base.checking import checked
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, show
from grenade._model.built_in import built_in, registered
from grenade._model.layer import Layer
from grenade._model.tree import Description, Site
from grenade._program import Array
from grenade._program.primitives.padding import concatenate
from grenade._program.primitives.sequences import last_step, reverse
from grenade._program.primitives.views import with_batch
from grenade.layers._block import Block, Wrapper
from grenade.layers._rules import require_sequence

_AFTER_BIDIRECTIONAL = (
    "follows Bidirectional, whose backward half has seen only one step by the last",
    "did you mean Bidirectional(layer, last=True)?",
)


def _require_steps(layer: Layer, shape: Shape) -> None:
    if len(shape) < 2:
        raise layer._mismatch(f"expects a sequence (steps, ...), gets {show(shape)}")


@built_in
class LastStep(Layer):
    """Each sequence's last real step: (steps, ...) to (...). An empty sequence gives zeros."""

    def _trace_forward(self, x: Array, site: Site) -> Array:
        _require_steps(self, site.shape)
        signers = site.signers(x, step_by_step=True)
        if signers and all(isinstance(each, Bidirectional) for each in signers):
            site.refuse_to_build(*_AFTER_BIDIRECTIONAL)
        return last_step(x)

    def _why_not_after(self, previous: Description) -> ShapeError | None:
        while isinstance(previous, Block) and previous._ends_with_last_part and previous._members:
            previous = previous._members[-1]
        return (
            self._mismatch(*_AFTER_BIDIRECTIONAL) if isinstance(previous, Bidirectional) else None
        )


@registered
class EachStep(Wrapper):
    """`block` on every step as a sample of its own: (steps, *shape) to (steps, *block's output).

    Layers that work along the last axis do so on sequences as they are; images need this.
    """

    _ends_with_last_part = True

    def _trace_forward(self, x: Array, site: Site) -> Array:
        _require_steps(self, site.shape)
        depth = len(x.type.batch)
        return with_batch(self._apply(0, with_batch(x, depth + 1), site), depth)


@registered
class Bidirectional(Block):
    """Two independent copies of `layer`, the second run from each sequence's last real step back.

    Their outputs are joined: (steps, inputs) to (steps, 2 outputs). With `last`, only the final
    output of each direction is kept: (2 outputs,). The copies' keys begin "0." and "1.".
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

    def _trace_forward(self, x: Array, site: Site) -> Array:
        require_sequence(self, site.shape)
        ahead = self._apply(0, x, site)
        if ahead.ndim != 2 or ahead.shape[0] != x.shape[0]:
            raise self._mismatch(
                f"expects its layer to keep the steps of {x.shape}, gets {ahead.shape}"
            )
        behind = self._apply(1, reverse(x), site)
        if self.last:
            return concatenate([last_step(ahead), last_step(behind)], 0)
        return site.sign(concatenate([ahead, reverse(behind)], 1))
