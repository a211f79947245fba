"""A first trace of a layer, which never runs. It finds every shape, or the mistake."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from grenade._base.naming import tagged, untagged
from grenade._base.shapes import Inputs, Shape, has_time, sizes_of
from grenade._base.sizes import (
    BATCH,
    TIME,
    symbol,
)
from grenade._base.types import FLOAT32, INT64, FloatType
from grenade._losses.reports import Reports
from grenade._model.run import Run
from grenade._model.tree import Description, Node, as_output
from grenade._program import Array, Equation, Trace, Type
from grenade._program.primitives.padding import padded
from grenade._program.primitives.sources import load
from grenade._program.provenance import with_pixels_of


def input_type(shape: Shape, dtype: FloatType, tag: str, *, has_lengths: bool) -> Type:
    """Each input has steps and lengths of its own."""
    if not shape:
        return Type((), dtype, (BATCH,))
    steps, *rest = sizes_of(shape)
    steps = symbol("time" + tag) if steps == TIME else steps
    lengths = load("lengths" + tag, Type((), INT64, (BATCH,))) if has_lengths else None
    return Type((padded(steps, lengths), *rest), dtype, (BATCH,))


def traced_inputs(inputs: Mapping[str, Shape], dtype: FloatType, padded: Iterable[str]) -> Any:
    """One array or a dict, for a trace that is only looked at."""
    types = {tag: input_type(s, dtype, tag, has_lengths=tag in padded) for tag, s in inputs.items()}
    return untagged({tag: load("x" + tag, type) for tag, type in types.items()})


class InferredShapes(NamedTuple):
    root: Node
    run: Run
    equations: list[Equation]
    """Those of training."""
    inference_equations: list[Equation]
    reports: tuple[str, ...] = ()
    depends_on_mode: bool = False
    moved_outputs: Mapping[str, str] = MappingProxyType({})
    """For each output whose pixels training moves at random, the place of the layer that does."""


def infer_shapes(
    description: Description, shape: Inputs, dtype: FloatType = FLOAT32, *, is_new: bool = True
) -> InferredShapes:
    """Traces a layer to learn its shapes, or its mistakes. It allocates no weights."""
    root, run = Node(description), Run(None, training=True)
    for number, node in enumerate(root.walk()):
        node.number = number
    with Trace(dtype, infers_shapes=True) as trace, Reports().collecting() as reports:
        trace.is_new_network = is_new
        inputs: dict[str, Shape] = tagged(shape)
        padded = [tag for tag, each in inputs.items() if has_time(each)]
        outputs = tagged(as_output(root, run, traced_inputs(inputs, dtype, padded)))
    inference = trace
    if trace.depends_on_mode:
        with Trace(dtype, infers_shapes=True) as inference:
            as_output(root, Run(None, training=False), traced_inputs(inputs, dtype, padded))
    moved = _moved_outputs(run.moved_by, trace.equations, outputs) if run.moved_by else {}
    equations = trace.equations, inference.equations
    return InferredShapes(
        root, run, *equations, tuple(reports.numbers), trace.depends_on_mode, moved
    )


def _moved_outputs(
    images: dict[Array, str], equations: list[Equation], outputs: dict[str, Array]
) -> dict[str, str]:
    """The outputs that keep moved pixels all the way, or come back to their height and width."""
    by_size = {image.shape[-2:]: place for image, place in images.items()}
    by_flow = with_pixels_of(images, equations)
    places = {tag: by_flow.get(y) or by_size.get(y.shape[-2:]) for tag, y in outputs.items()}
    return {tag: place for tag, place in places.items() if place}


class Unplaced(NamedTuple):
    """In place of a shape, for a part that cannot run alone: what each of its nodes was given."""

    inputs: tuple[dict[str, Shape], ...]

    def infer_shapes(self, description: Description) -> InferredShapes:
        root = Node(description)
        for node, inputs in zip(root.walk(), self.inputs, strict=True):
            node.inputs = inputs
        return InferredShapes(root, Run(None, training=True), [], [])
