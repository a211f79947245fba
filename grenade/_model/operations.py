"""What traced code asks of layers. As with NumPy's functions, the arguments may be a file's."""

from typing import Any

from grenade._model.binding import Binding
from grenade._model.tree import Description
from grenade._program import Array
from grenade._program.numpy.arguments import as_int, on_complex, operation


def binding_of(layer: Any) -> Binding:
    if not isinstance(layer, Description):
        raise TypeError(f"expected a layer, not {layer!r:.80}")
    return layer._traced_anyway()  # type: ignore[attr-defined, no-any-return]


@on_complex("call")
@operation("call")
def _call(layer: Any, inputs: Any, named: Any) -> Any:
    return binding_of(layer).call(*inputs, **named)


@operation("run_sequence")
def _run_sequence(layer: Any, x: Any, state: Any) -> Any:
    return binding_of(layer).run_sequence(x, state)


@operation("part")
def _part(layer: Any, index: Any) -> Any:
    node, run, _ = binding_of(layer)
    return Binding(node.children[as_int(index, "a part", 0, len(node.children) - 1)], run).token


@operation("weight")
def _weight(layer: Any, key: Any) -> Array:
    return binding_of(layer).array(key)
