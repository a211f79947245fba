"""A foreign model as a network of segments.

Each segment is a module that interprets its nodes on a batch of one, and the engine runs that for
every sample. Only its recording is kept, which holds nothing of the other library's.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import grenade as g
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import Inputs, has_time, restarted, spelled
from grenade._base.sizes import Size, substituted
from grenade._base.types import FLOAT64
from grenade._model.shape_inference import infer_shapes
from grenade._program import Array
from grenade._program.numpy.arguments import EXACT_IN_FLOATS
from grenade._program.operators import apply
from grenade._program.primitives.elementwise import Cast
from grenade._program.primitives.sources import Constant
from grenade._program.primitives.tables import Gather
from grenade._program.trace import present
from grenade._saving.recordings import RecordingDecoder, RecordingEncoder
from grenade.interop._importing.cuts import Cutting, Piece, cut
from grenade.interop._importing.formulas import filled
from grenade.interop._importing.graph import (
    ForeignGraph,
    ForeignModel,
    ForeignNode,
    Source,
    Survey,
    batch_of,
    first_sample,
    interpret,
    module_of,
    outputs_of,
    survey,
)
from grenade.interop._importing.samples import ANY_BATCH, SamplesApart
from grenade.layers._codeless import codeless
from grenade.layers._module import RESERVED


class Naming(NamedTuple):
    """What a format has to say of one segment."""

    source: Source
    key_of: Callable[[str], str] = str
    """Its own key for the source's weight or activation. An empty one leaves an activation out."""
    unused: Sequence[str] = ()
    """Weights that it holds though no node reads them."""
    notes: Callable[[Mapping[str, str]], Mapping[str, Any]] = lambda keys: {}
    """Further attributes, from its key for each of the source's."""


def prove_samples_apart(model: ForeignModel) -> list[SamplesApart]:
    """For each of its graphs, on the batch that it takes."""
    batch = model.batch or ANY_BATCH
    return [SamplesApart(survey(model, graph, batch), batch) for graph in model.graphs]


def source_of(spine: Sequence[ForeignNode], whole: Source) -> Source:
    """The innermost module that has all those nodes, or else a name from the first and the last."""
    if not spine:
        return whole
    columns = zip(*(node.sources for node in spine), strict=False)
    common = [column[0] for column in columns if len(set(column)) == 1]
    first, last = spine[0].sources[0], spine[-1].sources[0]
    return common[-1] if common else Source(f"{first.name} to {last.name}", whole.kind)


class Segments:
    def __init__(self, model: ForeignModel) -> None:
        self._model, self._copies = model, 1
        proofs = [] if model.batch == 1 else prove_samples_apart(model)
        self._cuttings = self._for_one_sample(proofs) or self._for_copies(proofs)
        self.pieces = cut(self._cuttings)
        """For each segment, its piece of each graph."""

    def _cutting(
        self, graph: ForeignGraph, found: Survey, is_batch: Callable[[Array], bool]
    ) -> Cutting:
        dependents = graph.dependents()
        is_double = any(n.is_double and not dependents.isdisjoint(n.writes) for n in graph.nodes)
        if is_double or _gives_large_integers(found):
            self._model = self._model._replace(dtype=FLOAT64)
        return Cutting(graph, found, is_batch)

    def _for_one_sample(self, proofs: list[SamplesApart]) -> list[Cutting] | None:
        model = self._model
        if proofs:
            model = model._replace(graphs=tuple(map(self._narrowed, model.graphs, proofs)))
        try:
            surveys = [survey(model, graph, 1) for graph in model.graphs]
        except ValueError:
            if (model.batch or 1) == 1:
                raise
            return None
        pairs = zip(model.graphs, surveys, strict=True)
        return [self._cutting(graph, found, lambda x: x.shape[0] == 1) for graph, found in pairs]

    def _narrowed(self, graph: ForeignGraph, apart: SamplesApart) -> ForeignGraph:
        """The graph, with the shapes that follow for a batch of one."""
        if not self._model.batch and not any(node.reshapes for node in graph.nodes):
            return graph
        arrays = {name: x for name, x in apart.survey.values.items() if isinstance(x, Array)}
        shapes = {name: apart.shape_of_one(x) for name, x in arrays.items()}
        return graph._replace(nodes=[_held_to(shapes, node) for node in graph.nodes])

    def _for_copies(self, proofs: list[SamplesApart]) -> list[Cutting]:
        """A graph that takes only a batch of several gets that many copies of the sample."""
        self._copies = self._model.batch or 1
        pairs = zip(self._model.graphs, proofs, strict=True)
        return [self._cutting(graph, apart.survey, apart.has_batch_first) for graph, apart in pairs]

    def network(self, namings: Sequence[Naming]) -> g.Network:
        model, modules, arrays = self._model, [], dict[str, Any]()
        for number, (pieces, naming) in enumerate(zip(self.pieces, namings, strict=True)):
            segment = _Segment(model, self._cuttings, pieces, self._copies, naming)
            modules.append(segment.recorded())
            arrays |= {f"{number}.{own}": model.weights[k].array for k, own in segment.keys.items()}
        net = g.Network(model.input_shape, *modules, dtype=model.dtype, seed=0)
        weights = net._ready
        weights.spec.parameters.scatter(arrays, weights.parameters)
        weights.spec.buffers.scatter(arrays, weights.buffers)
        return net


def _held_to(shapes: Mapping[str, Any], node: ForeignNode) -> ForeignNode:
    """The node, which must give those shapes. A reshape is told its own."""

    def evaluate(values: Any, keys: Any) -> Sequence[Any]:
        if node.reshapes and (shape := shapes.get(node.writes[0])):
            x = values[node.reads[0]]
            if isinstance(x, Array):
                free = [n for n in shape if not isinstance(n, int)]
                return [x.reshape([-1 if [n] == free else n for n in shape])]
        results = node.evaluate(values, keys)
        for name, y in zip(node.writes, results, strict=False):
            pairs = zip(shapes[name], np.shape(y), strict=True) if shapes.get(name) else ()
            if any(isinstance(wanted, int) and wanted != size for wanted, size in pairs):
                raise ValueError("it takes only its own size of batch")
        return results

    return node._replace(evaluate=evaluate)


def _gives_large_integers(found: Survey) -> bool:
    """Whether an output may hold integers that float32 cannot. Places and counts are small."""
    producers = {y: equation for equation in found.equations for y in present(equation.outputs)}
    waiting = [y for y in found.outputs if y.dtype.kind == "i"]
    seen, inputs_given = set(waiting), set(found.inputs)
    while waiting:
        primitive, inputs, *_ = producers[waiting.pop()]
        numbers = getattr(primitive, "contents" if isinstance(primitive, Constant) else "value", 0)
        if not isinstance(numbers, Size) and np.any(np.abs(numbers) > EXACT_IN_FLOATS):
            return True
        sources = present(inputs[:1] if isinstance(primitive, Gather) else inputs)
        if isinstance(primitive, Cast) and not inputs_given.isdisjoint(sources):
            return True
        # Integers are scattered as float64.
        waiting += {x for x in sources if x.dtype.kind == "i" or x.dtype == FLOAT64} - seen
        seen.update(sources)
    return False


class OutputOf(g.Module):
    """Called on a value inside a segment, so that `summary`, `activations` and `inspect` see it."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def forward(self, x: Any) -> Any:
        return x


def _without_code(module: g.Module, notes: Mapping[str, Any]) -> g.Module:
    """As it would be after saving and loading."""
    encoder = RecordingEncoder(arrays := dict[str, Any]())
    saved = {"scripts": encoder.recordings(module._recording_cache)}
    cache = RecordingDecoder(arrays).recording_cache(
        saved, "an import is for one shape: import the model again for this one"
    )
    parts = {key: _without_code(part, {}) for key, part in module._parts().items()}
    blank = object.__new__(codeless(type(module).__name__))
    vars(blank).update(module._attributes, **parts, **notes, _recording_cache=cache)
    return blank


class _Segment:
    def __init__(
        self,
        model: ForeignModel,
        cuttings: Sequence[Cutting],
        pieces: Sequence[Piece],
        copies: int,
        naming: Naming,
    ) -> None:
        self._model, self._copies, self._naming = model, copies, naming
        self._modes = [*zip(cuttings, pieces, strict=True)]
        used = {*naming.unused, *(key for piece in pieces for key in piece.weights.values())}
        self._taken = {"source"}
        self.keys = {key: self._new_key(key) for key in model.weights if key in used}
        """Its own key for each of the source's weights."""
        named = [{source for source, _ in self._activations(*mode)} for mode in self._modes]
        self._outputs = {
            source: self._new_key(source.name)
            for source, _ in self._activations(*self._modes[0])
            if all(source in each for each in named)
        }
        """The key of the `OutputOf` for each module or node inside it."""

    def _new_key(self, name: str) -> str:
        key = self._naming.key_of(name)
        while key in self._taken or key in (*RESERVED, "forward") or hasattr(g.Lambda, key):
            key += "_"
        self._taken.add(key)
        return key

    def _activations(self, cutting: Cutting, piece: Piece) -> Iterable[tuple[Source, str]]:
        for node in piece.spine:
            for value in node.writes:
                if cutting.is_batch_of_floats(value):
                    sources = cutting.graph.activations.get(value, ())
                    yield from ((it, value) for it in sources if self._naming.key_of(it.name))

    @property
    def _input_shape(self) -> Inputs:
        cutting, piece = self._modes[0]
        if piece.takes is None:
            return self._model.input_shape
        return restarted(spelled(cutting.values[piece.takes].shape[1:]))

    def recorded(self) -> g.Module:
        """It heeds lengths if all its operations can."""
        source = self._naming.source
        attributes: dict[str, Any] = {"source": source.name} if source.name else {}
        attributes |= {own: self._model.weights[key].parameter for key, own in self.keys.items()}
        attributes |= {own: OutputOf(it.kind) for it, own in self._outputs.items()}
        description = None
        share_steps = self._modes[0][1].takes is None and any(
            own.steps_of is not None for own in self._model.inputs.values()
        )
        if any(map(has_time, tagged(self._input_shape).values())) and not share_steps:
            with contextlib.suppress(ValueError):
                description = self._traced(attributes, heeds_lengths=True)
        description = description or self._traced(attributes, heeds_lengths=False)
        return _without_code(description, self._naming.notes(self.keys))

    def _traced(self, attributes: dict[str, Any], *, heeds_lengths: bool) -> g.Module:
        def forward(module: g.Module, inputs: Any, /) -> Any:
            samples = tagged(inputs)
            if not heeds_lengths:
                samples = {tag: apply("without_lengths", x) for tag, x in samples.items()}
            return self._forward(vars(module), samples)

        description = module_of(self._naming.source.kind, forward, attributes)._description()
        infer_shapes(description, self._input_shape, self._model.dtype)
        return description

    def _forward(self, parts: Mapping[str, Any], samples: dict[str, Any]) -> Any:
        cutting, piece = self._modes[len(self._modes) > 1 and g.training()]
        keys = {name: self.keys[key] for name, key in piece.weights.items()}
        needed = {name for node in piece.nodes for name in node.reads}
        needed.update(cutting.graph.outputs.values())
        values = {name: cutting.known[name] for name in needed if name in cutting.known}
        values |= {name: parts[key] for name, key in keys.items()}
        if piece.takes is None:
            batches = self._model.batches(samples, self._copies)
            values |= {cutting.graph.inputs[tag]: x for tag, x in batches.items()}
        else:
            values[piece.takes] = batch_of(samples[""], self._copies)
            steps = {cutting.values[piece.takes].shape[1]: samples[""].shape[0]}
            for name in piece.measured:
                surveyed = cutting.values[name]
                shape = [substituted(size, steps) for size in surveyed.shape]
                values[name] = filled(shape, surveyed.dtype.type(0))
        interpret(piece.nodes, values, keys)
        for source, value in self._activations(cutting, piece):
            if source in self._outputs:
                parts[self._outputs[source]](first_sample(values[value]))
        if piece.gives is not None:
            return first_sample(values[piece.gives])
        outputs = outputs_of(cutting.graph, values, self._copies)
        return untagged({tag: first_sample(y) for tag, y in outputs.items()})
