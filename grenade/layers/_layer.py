"""Layer: an immutable description that may also hold weights."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self, SupportsIndex, cast

import numpy as np

from grenade._base.arrays import as_float_type, as_numbers
from grenade._base.checking import checked
from grenade._base.counters import SEED, STEPS, counters_from, new_draws
from grenade._base.errors import ShapeError
from grenade._base.naming import untagged
from grenade._base.publishing import is_ours
from grenade._base.runtime import native
from grenade._base.shapes import (
    Inputs,
    InputsLike,
    Shape,
    as_inputs,
    as_shape,
)
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT32, ArrayLike, DTypeLike, Float, Floats, FloatType
from grenade._batch.feed import feed_inputs
from grenade._batch.reading import Arrays, Data, State, read_inputs
from grenade._model import foreign, operations  # noqa: F401
from grenade._model.binding import Binding, made_on_the_spot
from grenade._model.run import Run
from grenade._model.shape_inference import infer_shapes
from grenade._model.spec import ModelSpec
from grenade._model.traced_tensors import TracedTensors
from grenade._model.tree import Description, Node, Site, require_within_limits
from grenade._optim.optimizer import Optimizer
from grenade._program import Array, current
from grenade._program import public_array as public
from grenade._program.operators import apply
from grenade._program.recording import RecordedCall
from grenade._program.trees import as_array, is_traced
from grenade._running import calls, inference, update, update_in_trace
from grenade._running.calls import Tape
from grenade._running.update_in_trace import COUNTERS, state_of
from grenade._running.weights import Weights
from grenade.layers._spellings import Spellings


class Layer(Description, Spellings):
    """A function with a shape rule and, once initialized, weights. Nothing ever mutates one.

    Built from sizes, a layer is only a description. A `Network` checks its shape and gives it
    weights; `initialized` does the same for a layer on its own. To write one, see `Module`.

    Examples:
        >>> layer = g.FullyConnected(3, 2).initialized(3, seed=0)
        >>> tape, y = layer.run_forwards(np.ones(3))
        >>> gradients, input_gradient = layer.run_backwards(tape, y)
        >>> layer = layer.apply_update(g.LearningParameters(0.01, 0.9, 0), gradients)
        >>> layer.momentum
        Tensors({'weight': (2, 3), 'bias': (2,)}, dtype=float32)
    """

    _weights: Weights | None = None
    _kind_name: ClassVar[str | None] = None
    """The name of the built-in layer that it is, or derives from."""

    def _trace(self, place: tuple[Node, Run], x: Any, /, *more: Any, **named: Any) -> Any:
        kind: Any = type(self)
        if not hasattr(kind, "forward") or not (self._kind_name or is_ours(kind.forward)):
            raise NotImplementedError(f"{kind.__name__} must derive from Module")
        forward = inspect.unwrap(kind.forward)
        return forward(self._bound(Binding(*place)), x, *more, **named)

    @property
    def _is_built_in(self) -> bool:
        return vars(type(self)).get("_kind_name") is not None

    @property
    def _site(self) -> Site:
        """In `forward`: this call of the layer."""
        site = current().scope
        assert isinstance(site, Site)
        return site

    def _array(self, name: str) -> Floats:
        """One of its own parameters or buffers, traced or real. None if it has no such one."""
        if self._binding:
            found = self._binding.array(name) if name in self._binding.node.declarations else None
        else:
            found = self.parameters.get(name, self.buffers.get(name))
        return cast(Floats, found)

    def _part(self, index: int) -> "Layer":
        """One of its parts: traced, or with its share of any weights."""
        if self._binding:
            return self._binding.part(index)  # type: ignore[no-any-return]
        if self._weights is None:
            return [*self._parts().values()][index]  # type: ignore[no-any-return]
        held: dict[int, Layer] = vars(self).setdefault("_held_parts", {})
        if index not in held:
            held[index] = holding(self._weights.part(index))
        return held[index]

    def output_shape(self, shape: Any) -> Shape:  # a ShapeLike, which a CustomLayer may narrow
        """The shape of the output for one sample of `shape`. Raises `ShapeError` if it is unfit."""
        # One shape may be another layer's output, whose time axis must not start again.
        inputs = as_inputs(shape) if isinstance(shape, Mapping) else as_shape(shape)
        require_within_limits(type(self).__name__, *self._extent({}))
        return untagged(infer_shapes(self._description(), inputs).root.outputs)  # type: ignore[no-any-return]

    def initialized(
        self, shape: InputsLike, *, seed: int | None = None, dtype: DTypeLike | None = None
    ) -> Self:
        """This layer, ready to run on samples of `shape`. It keeps any weights that it has.

        Args:
            shape: The shape of one sample, as for `Network`.
            seed: Decides the first weights. None draws fresh ones.
            dtype: float32 or float64. None is that of the weights that it has, or else float32.
        """
        own = self._weights and self._weights.spec
        chosen = as_float_type(dtype) if dtype is not None else own.dtype if own else FLOAT32
        precision = own.precision if own else "strict"
        return holding(self._new_weights(as_inputs(shape), seed, chosen, precision))  # type: ignore[return-value]

    def __call__(self, *inputs: Any, **named: Any) -> public.Array:
        """In traced code, its output. Anywhere else, that of a layer with weights in inference.

        There it also takes `seed=`, as `Network.predict` does.
        """
        if self._is_traced((inputs, named)):
            return apply("call", self._as_callee(), inputs, named)
        weights = self._ready
        seed = None if "[seed]" in weights.spec.inputs else named.pop("seed", None)
        if len(inputs) + bool(named) != 1:
            raise TypeError(f"outside traced code, {type(self).__name__} takes one x")
        x = inputs[0] if inputs else named
        return inference.predict(weights.for_call(x, False, seed), x, None, None)

    def run_sequence(
        self, x: Data, state: State | None = None, *, seed: int | None = None
    ) -> tuple[Mapping[str, public.Array], public.Array]:
        """In traced code: the last state and the output, from `state` or else afresh.

        A state is a dict, by the names that `initial_state` uses. Gradients flow through it.
        """
        if self._is_traced(x):
            refuse_seed(seed)
            return apply("run_sequence", self._as_callee(), x, state)  # type: ignore[no-any-return]
        tape, y = Layer.run_forwards(self, x, training=False, seed=seed, state=state)
        return tape.state, y

    def _is_traced(self, inputs: Any) -> bool:
        return bool(self._binding) or is_traced(inputs)

    def _as_callee(self) -> Any:
        """Itself, or for a layer that a recorded function makes on the spot: the step for it."""
        if self._binding or self._weights is not None or current().recorder is None:
            return self
        made_on_the_spot(self)  # which refuses one with weights
        return self._as_recorded() or self

    def _as_recorded(self) -> RecordedCall | None:
        if (traced := self._as_traced()) is not self:
            return traced._as_recorded()
        if self._kind_name is None:
            return None
        positional, keywords = self._arguments()
        parts = [each._as_callee() if isinstance(each, Layer) else each for each in positional]
        return RecordedCall("layer", (self._kind_name, *parts), keywords)

    def _traced_anyway(self) -> Binding:
        """Any weights of its own are constants."""
        if self._binding:
            return self._binding  # type: ignore[no-any-return]
        if self._weights is None:
            return made_on_the_spot(self)
        arrays = {key: as_array(array, current().dtype) for key, array in self._stored().items()}
        run = self._weights.spec.new_run(training=False).from_state(arrays)
        run.source = self._weights
        return Binding(self._weights.spec.root, run)

    def _as_arrays(self) -> tuple[dict[str, Array], Callable[[dict[str, Array]], Any]]:
        binding = self._traced_anyway()._replace(origin=None)
        own, state = binding.changing(), state_of(binding)
        slots = {(slot, key): x for slot, each in state.slots.items() for key, x in each.items()}

        def holding(arrays: dict[str, Array]) -> Any:
            new = {s: {k: arrays[f"{s} of {k}"] for k in each} for s, each in state.slots.items()}
            changed = binding.holding({key: arrays[key] for key in own})
            updating = state._replace(counters=arrays[COUNTERS], slots=new)
            return changed._replace(run=changed.run.but(updating=updating)).layer

        named = {f"{slot} of {key}": x for (slot, key), x in slots.items()}
        return own | named | {COUNTERS: state.counters}, holding

    def _promoted(self, other: Any) -> Any:
        binding = self._traced_anyway()
        if not isinstance(other, Layer) or other._structure() != self._structure():
            raise ShapeError("a network in the state of a loop must keep its layers")
        own, theirs = state_of(binding), state_of(other._traced_anyway())
        if own.outline == theirs.outline or not theirs.outline.optimizer:
            return self
        is_same = own.outline._replace(schedule=theirs.outline.schedule) == theirs.outline
        updating = own._replace(outline=theirs.outline) if is_same else own.blank_like(theirs)
        return binding._replace(run=binding.run.but(updating=updating)).layer

    def _stored(self) -> dict[str, Floats]:
        """The parameters and buffers, laid out as the engine reads them."""
        weights, spec = self._ready, self._ready.spec
        pairs = (spec.parameters, weights.parameters), (spec.buffers, weights.buffers)
        return {
            key: layout.view(flat, key).T if entry.transposed else layout.view(flat, key)
            for layout, flat in pairs
            for key, entry in layout.entries.items()
        }

    def run_forwards(
        self,
        x: Data,
        *,
        training: bool = True,
        seed: int | None = None,
        state: State | None = None,
        lengths: Arrays | None = None,
    ) -> "tuple[Tape, Float[Floats, '*batch_and_output']]":
        """The tape for `run_backwards`, and the output, of one sample or a batch.

        Args:
            x: One sample, or a batch with one more axis in front.
            training: False runs dropout and `BatchNorm` as in inference.
            seed: Fixes any random numbers. Without one, each call draws new ones.
            state: Starts the recurrent layers from an earlier `tape.state`.
            lengths: How many steps of each padded sequence are real, as (batch,).
        """
        training = bool(training)
        weights = (self._weights or self._ready).for_call(x, training, seed)
        if state is None and lengths is None:
            return calls.run_forwards(weights, x, training)
        feed = feed_inputs(read_inputs(weights.spec, x, lengths, state))
        return calls.forwards(weights, feed, training)

    def run_backwards(
        self, tape: Tape, output_gradient: Arrays, *, parameters: bool = True
    ) -> "tuple[Tensors, Float[Floats, '*batch_and_input']]":
        """The gradients of the parameters, summed over the batch, and the gradient of the input.

        They are taken at the weights that recorded the tape. A sparse input's gradient is an empty
        array.

        Args:
            tape: What `run_forwards` returned.
            output_gradient: The gradient of the loss by the output, in the output's shape.
            parameters: False computes only the input's gradient, and leaves the mapping empty.
        """
        spec = (self._weights or self._ready).spec
        if type(tape) is not Tape:
            raise TypeError(f"expected the tape from run_forwards, not {type(tape).__name__}")
        recorded = tape._weights.spec
        if recorded is not spec and recorded.structure != spec.structure:
            raise ShapeError(f"the tape is from another network, not this {type(self).__name__}")
        if not parameters:
            _, dx = calls.backwards(tape, tape._passes.backward_to_input, output_gradient)
            return calls.no_gradients(spec), dx
        return calls.run_backwards(tape, output_gradient)

    def apply_update(self, optimizer: Optimizer, gradients: Mapping[str, ArrayLike]) -> Self:
        """A new layer, one step on. Its running statistics and `steps` advance too.

        Args:
            optimizer: The rule. Its state is kept in the new layer, beside the weights.
            gradients: An array for each key of `parameters`, as `run_backwards` and `grad` give.
        """
        if self._is_traced(gradients):
            return update_in_trace.updated(self, optimizer, gradients)  # type: ignore[no-any-return]
        return self._holding(update.updated(self._weights or self._ready, optimizer, gradients))

    @checked
    def with_parameters(self, parameters: Mapping[str, object], *, strict: bool = True) -> Self:
        """A new layer with a copy of every parameter, and of any buffers that are given.

        It keeps the optimizer state. Parameters that were computed from gradients move the running
        statistics, as `apply_update` would.

        Args:
            parameters: Arrays by their keys. A PyTorch `state_dict` has the right names and
                layouts.
            strict: False lets parameters be left out, which then stay as they are.
        """
        if self._is_traced(parameters):
            return apply("with_parameters", self, parameters, strict)  # type: ignore[no-any-return]
        weights = self._ready.replaced(parameters, strict=strict)
        return self._holding(update.with_statistics_of(weights, parameters))

    @property
    def parameters(self) -> Tensors:
        """The learned arrays, by names such as "weight", "0.weight" and "3.1.bias"."""
        if self._binding:
            return TracedTensors(self._binding.arrays("parameter"))  # type: ignore[return-value]
        return Tensors(self._ready.spec.parameters, self._ready.parameters)

    @property
    def buffers(self) -> Tensors:
        """The running statistics."""
        if self._binding:
            return self._binding.arrays("buffer")  # type: ignore[no-any-return]
        return Tensors(self._ready.spec.buffers, self._ready.buffers)

    @property
    def optimizer_state(self) -> dict[str, Tensors]:
        """Each slot of the last optimizer's state, with the same keys as `parameters`."""
        if self._binding:
            slots = apply("update_state", self)[0].items()
            return {name: TracedTensors(slot) for name, slot in slots}  # type: ignore[misc]
        weights = self._ready
        return {name: Tensors(weights.layout_of(name), a) for name, a in weights.slots.items()}

    @property
    def momentum(self) -> Tensors:
        """The first slot of `optimizer_state`, or zeros until there is one."""
        first = next(iter(self.optimizer_state.values()), None)
        if first is None:
            return Tensors(self._ready.spec.parameters, np.zeros_like(self._ready.parameters))
        return first

    @property
    def steps(self) -> int:
        """How many updates it has had."""
        if self._binding:
            return apply("update_state", self)[1]  # type: ignore[no-any-return]
        return int(self._ready.counters[STEPS])

    @property
    def dtype(self) -> FloatType:
        """The dtype of its weights and results: float32 or float64."""
        return self._ready.spec.dtype

    def __eq__(self, other: object) -> bool:
        """Layers are equal if they were built alike and hold the same weights, if any."""
        if not isinstance(other, Layer) or type(other) is not type(self):
            return NotImplemented
        if self._weights is None or other._weights is None:
            return self._weights is other._weights and self._arguments() == other._arguments()
        return self._weights is other._weights or self._weights.equals(other._weights)

    def __hash__(self) -> int:
        return hash(self._structure())

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._weights is None:
            return super().__reduce_ex__(protocol)
        return holding, (self._weights,)

    @property
    def _ready(self) -> Weights:
        if self._weights is None:
            raise ValueError(
                f"{' '.join(repr(self).split()):.200} is only a description, with no weights yet:"
                " put it in a Network, or call its initialized(shape)"
            )
        return self._weights

    @property
    def _seed(self) -> int:
        return int(self._ready.counters[SEED])

    def _holding(self, weights: Weights) -> Self:
        layer = object.__new__(type(self))
        attributes = layer.__dict__
        attributes.update(weights.spec.description.__dict__)
        attributes["_weights"] = weights
        return layer

    def _description(self) -> Self:
        """This layer with no weights, in itself or in any part."""
        if self._weights:
            return description_of(self._weights)  # type: ignore[return-value]
        return self._map_children(lambda _, part: part._description())._as_traced()

    def _as_traced(self) -> Self:
        """This description as a network holds it. A user's subclass may need another form."""
        return self

    def _new_weights(
        self, shape: Inputs, seed: int | None, dtype: FloatType, precision: str
    ) -> Weights:
        require_within_limits(type(self).__name__, *self._extent({}))
        spec = ModelSpec(self._description()._over(shape), shape, dtype, precision, is_new=True)
        layouts = {"parameters": spec.parameters, "buffers": spec.buffers}
        flat = {role: _new_vector(layout.size, dtype, role) for role, layout in layouts.items()}
        counters = counters_from(seed)
        rng = np.random.default_rng(counters.item(SEED))
        for node, name, given in _first_arrays(self, spec.root, rng):
            key, array = node.key(name), as_numbers(given, f"the {name} of {node.place}")
            role = "buffers" if key in spec.buffers.entries else "parameters"
            target = layouts[role].view(flat[role], key)
            if array.shape != target.shape:
                raise ShapeError(
                    f"{node.place} needs a {name} of shape {target.shape}, and has {array.shape}"
                )
            target[...] = array
        return Weights(spec, flat["parameters"], flat["buffers"], counters, new_draws())


def refuse_seed(seed: int | None) -> None:
    if seed is not None:
        raise TypeError("traced code draws what the call that runs it does: pass seed= to that")


def _new_vector(count: int, dtype: FloatType, what: str) -> Floats:
    if count * dtype.itemsize >= 2**63:
        raise MemoryError(f"the network has {count:,} {what}, which is more than any memory holds")
    return native.empty(count, dtype)


def _first_arrays(
    layer: Description, node: Node, rng: "np.random.Generator"
) -> Iterator[tuple[Node, str, ArrayLike]]:
    """For each layer of the tree as the user built it: the weights that it has, or new ones."""
    if isinstance(layer, Layer) and layer._weights is not None:
        own, spec = layer._weights, layer._weights.spec
        arrays = {
            **Tensors(spec.parameters, own.parameters),
            **Tensors(spec.buffers, own.buffers),
        }
        yield from ((node, *pair) for pair in arrays.items())
        return
    layer = layer._as_traced() if isinstance(layer, Layer) else layer
    yield from ((node, *pair) for pair in layer._draw(node.shape, rng).items())
    for part, child in zip(layer._parts().values(), node.children, strict=True):
        yield from _first_arrays(part, child, rng)


def description_of(weights: Weights) -> Layer:
    description = weights.spec.description
    assert isinstance(description, Layer)
    return description


def holding(weights: Weights) -> Layer:
    """The layer that has these weights."""
    return description_of(weights)._holding(weights)
