"""Layers that rearrange the steps of a sequence."""

from dataclasses import replace
from typing import Any

from grenade._base.checking import checked
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, same_shape, show
from grenade._model.built_in import built_in, registered
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._block import Block, Wrapper
from grenade.layers._parallel import join
from grenade.layers._rules import require_sequence


def _require_steps(layer: Layer, shape: Shape) -> None:
    if len(shape) < 2:
        raise layer._mismatch(f"expects a sequence (steps, ...), gets {show(shape)}")


def _last_step(graph: Lowering, x: Value) -> Lowered:
    y = replace(graph.like(x, x.shape[1:]), lengths=None)
    y = graph.move_steps("last_steps", x, y, count=1, lead=0)

    def backward(dy: Value) -> Value:
        dx = graph.like(x)
        sizes = {"batch": x.batch, "steps": x.steps, "size": x.step_size}
        graph.emit("last_step_backward", dy=dy, lengths=x.lengths, dx=dx, **sizes)
        return dx

    return y, backward


@built_in
class LastStep(Layer):
    """Each sequence's last real step: (steps, ...) to (...). An empty sequence gives zeros."""

    def _output_shape(self, shape: Shape) -> Shape:
        _require_steps(self, shape)
        return shape[1:]

    def _why_not_after(self, previous: Layer) -> ShapeError | None:
        while isinstance(previous, Block) and previous._ends_with_last_part and previous._members:
            previous = previous._members[-1]
        if not isinstance(previous, Bidirectional):
            return None
        return self._mismatch(
            "follows Bidirectional, whose backward half has seen only one step by the last",
            "did you mean Bidirectional(layer, last=True)?",
        )

    def _respects_padding(self, shape: Shape) -> bool:
        return True

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        return _last_step(graph, x)


@registered
class EachStep(Wrapper):
    """`block` on every step as a sample of its own: (steps, *shape) to (steps, *block's output).

    Layers that work along the last axis do so on sequences as they are; images need this.
    """

    _folds_steps = True
    _ends_with_last_part = True

    def _output_shape(self, shape: Shape) -> Shape:
        _require_steps(self, shape)
        return shape[0], *self._shape_after(0, shape[1:])

    def _parts(self, shape: Shape) -> list[tuple[str, Layer, Shape]]:
        return super()._parts(shape[1:])

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        def folded(value: Value) -> Value:
            exact = value.exact and folded(value.exact)
            batch = value.samples * value.steps
            return replace(value, shape=value.shape[1:], batch=batch, lengths=None, exact=exact)

        outer = graph.folded
        if x.lengths:
            graph.folded = replace(x, shape=x.shape[:1])
        elif outer:
            graph.folded = replace(outer, shape=(*outer.shape, x.shape[0]))
        y, backward = graph.part(0, folded(x))
        graph.folded = outer
        shape = (x.shape[0], *y.shape)
        return replace(y, shape=shape, batch=x.batch, lengths=x.lengths, exact=None), backward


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

    def _output_shape(self, shape: Shape) -> Shape:
        require_sequence(self, shape)
        found = self._shape_after(0, shape)
        if len(found) != 2 or not same_shape(found[:1], shape[:1]):
            problem = f"expects its layer to keep the steps of {show(shape)}, gets {show(found)}"
            raise self._mismatch(problem)
        return (2 * int(found[1]),) if self.last else (shape[0], 2 * int(found[1]))

    def _why_not_streaming(self) -> str | None:
        return "it needs the end of the sequence first"

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        def reverse(value: Value) -> Value:
            value = replace(value, lengths=x.lengths)
            return graph.move_steps("reverse_steps", value, graph.like(value))

        ahead, undo_ahead = graph.part(0, x)
        behind, undo_behind = graph.part(1, reverse(x))
        if not self.last:
            turned = reverse(behind), lambda dy: reverse(undo_behind(reverse(dy)))
            return join(graph, [(ahead, undo_ahead), turned])
        (ahead, spread_ahead), (behind, spread_behind) = (
            _last_step(graph, y) for y in (ahead, behind)
        )
        return join(
            graph,
            [
                (ahead, lambda dy: undo_ahead(spread_ahead(dy))),
                (behind, lambda dy: reverse(undo_behind(spread_behind(dy)))),
            ],
        )
