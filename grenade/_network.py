"""Network: layers in series, checked against an input shape and given their weights."""

from collections.abc import Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, SupportsIndex, overload

import numpy as np

from grenade._base.arrays import as_float_type, as_numbers
from grenade._base.caching import cached_property
from grenade._base.checking import checked, require_sizes
from grenade._base.counters import STEPS
from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.publishing import is_ours
from grenade._base.shapes import (
    Inputs,
    InputsLike,
    Shape,
    as_inputs,
    has_time,
    show_all,
    spelled,
)
from grenade._base.tensors import Tensors
from grenade._base.types import ArrayLike, DTypeLike, Float, Floats, FloatType
from grenade._batch.feed import feed_inputs
from grenade._batch.reading import Arrays, Data, State, read_inputs
from grenade._losses.built_in import DIFFERENCE
from grenade._losses.loss import Losses
from grenade._optim.optimizer import Optimizer
from grenade._program import Array, current
from grenade._program import public_array as public
from grenade._program.trees import as_array, tree_map
from grenade._running import calls, inference
from grenade._running.calls import Tape
from grenade._running.packing import PackedOnReuse
from grenade._running.quantizing import quantize
from grenade._running.stream import Stream
from grenade._running.weights import Weights
from grenade._tools.profile import Profile, profile
from grenade._tools.summary import summarize
from grenade.layers._built_in import registered
from grenade.layers._layer import Layer, description_of, holding, refuse_seed
from grenade.layers._printing import written_out
from grenade.layers._series import Sequential, Series


@registered
class Network(Series):
    """Layers in series, for samples of `shape`. A mismatch raises `ShapeError` here.

    Each layer without weights is given some. One that has weights keeps them, without its optimizer
    state. A network is immutable, and is itself a layer. `net[i]` is a layer with its weights, and
    `net[i:j]` a network.

    Args:
        shape: The shape of one sample, with no batch axis, such as `784`, `(3, 32, 32)` or
            `("time", 8)`. For several inputs, a dict of shapes.
        *layers: The layers in order.
        seed: Decides the first weights and the random numbers. None draws a fresh seed.
        dtype: float32 or float64, for the weights and all results.
        precision: "fast" lets matrix products round their operands to bfloat16, where that is
            faster.

    Examples:
        >>> net = g.Network(4, g.FullyConnected(4, 16), g.Relu(), g.FullyConnected(16, 3), seed=0)
        >>> net.predict(np.ones((100, 4))).shape
        (100, 3)
        >>> net.shapes
        ((4,), (16,), (16,), (3,))
    """

    _shape: Any

    def __init__(
        self,
        shape: InputsLike,
        *layers: Layer,
        seed: int | None = None,
        dtype: DTypeLike = np.float32,
        precision: Literal["strict", "fast"] = "strict",
    ) -> None:
        if isinstance(shape, Layer):
            raise TypeError(
                f"{type(self).__name__} takes the shape of one sample before its layers"
            )
        if precision not in ("strict", "fast"):
            raise ValueError(f'precision must be "strict" or "fast", not {precision!r}')
        self._assemble(*layers, _shape=self._input_shape(shape))
        weights = self._new_weights(self._shape, seed, as_float_type(dtype), precision)
        vars(self).update(vars(weights.spec.description), _weights=weights)

    @staticmethod
    def _input_shape(given: Any) -> Inputs:
        """The shape of one sample, from the constructor's first argument."""
        return as_inputs(given)

    @classmethod
    def _described(cls, shape: Inputs, *layers: Layer) -> Self:
        """A network with no weights, whose shapes have not been checked."""
        description = cls.__new__(cls)
        description._assemble(*layers, _shape=shape)
        return description

    @cached_property
    def _inferring(self) -> Weights:
        """Its weights as inference takes them. No other network shares their packed copy."""
        return self._ready._replace(packed=PackedOnReuse())

    @property
    def shapes(self) -> tuple[Any, ...]:
        """The shape of one sample at the input, and then after each layer. Some may be dicts."""
        root = self._binding.node if self._binding else self._inferring.spec.root
        return tuple(map(untagged, [*(node.inputs for node in root.children), root.outputs]))

    @property
    def precision(self) -> Literal["strict", "fast"]:
        """Whether its products are exact to its dtype, or may round to bfloat16."""
        return "fast" if self._ready.spec.precision == "fast" else "strict"

    @overload
    def __getitem__(self, index: int | str) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> "Network": ...
    def __getitem__(self, index: int | str | slice) -> "Layer | Network":
        """One layer, or a network of several, with their weights. A name is one of `summary`'s."""
        if isinstance(index, str):
            return self._named(index)
        if not isinstance(index, slice):
            return self._at(index)
        start, stop, stride = index.indices(len(self))
        if stride != 1:
            raise ValueError("a slice of a network takes neighbouring layers, with no step")
        layers = map(self._part, range(start, stop))
        if self._binding:
            return Sequential(*layers)
        settings: dict[str, Any] = {"dtype": self.dtype, "precision": self.precision}
        part = Network(self.shapes[start], *layers, seed=self._seed, **settings)
        # A slice that is taken again and again must not draw the same numbers each time.
        kept = {"x": start == 0, "y": stop == len(self)}
        columns = {name: names for name, names in self._ready.columns.items() if kept.get(name[:1])}
        return part._holding(part._ready._replace(draws=self._ready.draws, columns=columns))

    def _named(self, name: str) -> Layer:
        node = self._binding.node if self._binding else self._ready.spec.root
        position, path = node.key(name), list[int]()
        while node.position != position:
            inner = [
                n
                for n, c in enumerate(node.children)
                if f"{position}.".startswith(f"{c.position}.")
            ]
            if not inner:
                hint = "; arrays are in .parameters" if name in self.parameters else ""
                raise KeyError(f"there is no layer named {name!r:.80} in summary(){hint}")
            nearest = max(inner, key=lambda n: len(node.children[n].position))
            node, path = node.children[nearest], [*path, nearest]
        if self._binding:
            return reduce(lambda layer, index: layer._binding.part(index), path, self)
        return holding(reduce(Weights.part, path, self._ready))

    def activations(
        self, x: Data, *, lengths: Arrays | None = None, seed: int | None = None
    ) -> dict[str, Floats]:
        """The output of every layer and part in inference mode, by its name in `summary`.

        A part that is called twice gives its first. One in the step of a scan gives none.
        """
        return inference.activations(self._inferring.for_call(x, False, seed), x, lengths)

    def predict(
        self,
        x: Data,
        *,
        lengths: Arrays | None = None,
        state: State | None = None,
        seed: int | None = None,
    ) -> "Float[Floats, '*batch_and_output']":
        """The output in inference mode, for one sample or any number, in bounded memory.

        Calling the network does the same. The output is a dict if the last layer gives one.

        Args:
            x: One sample, or a batch with one more axis in front. For several inputs, a dict.
            lengths: How many steps of each padded sequence are real, as (batch,).
            state: Where the recurrent layers start. None is their initial state.
            seed: Fixes any random numbers. Without one, each call draws new ones.
        """
        is_plain = type(x) is np.ndarray and not self._binding
        if not is_plain and self._is_traced(x):
            if lengths is not None or state is not None:
                raise TypeError("traced arrays know their own lengths; for state, use run_sequence")
            refuse_seed(seed)
            return super().__call__(x)
        weights = self._inferring
        if not is_plain or seed is not None or weights.spec.is_random_in_inference:
            weights = weights.for_call(x, False, seed)  # which is a tenth of a small call
        return inference.predict(weights, x, lengths, state)  # type: ignore[no-any-return]

    if TYPE_CHECKING:  # an assignment would keep the type of Layer's

        @overload
        def __call__(self, x: Array | Mapping[str, Array]) -> public.Array: ...
        @overload
        def __call__(
            self,
            x: Data,
            *,
            lengths: Arrays | None = None,
            state: State | None = None,
            seed: int | None = None,
        ) -> "Float[Floats, '*batch_and_output']": ...
        def __call__(self, x: Data, **options: Any) -> public.Array: ...

    else:
        __call__ = predict

    def run_gradient(
        self, tape: Tape, output_gradient: Arrays, *, parameters: bool = True
    ) -> "tuple[Tensors, Float[Floats, '*batch_and_input']]":
        """`run_backwards`, under the name that Grenade's networks use."""
        return self.run_backwards(tape, output_gradient, parameters=parameters)

    def back_propagate(
        self,
        x: Data,
        target: Arrays | None,
        loss: Losses | None = None,
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
        seed: int | None = None,
    ) -> Tensors:
        """The gradients of `loss` in training mode, with its value as `.loss`.

        Args:
            x: One sample, or a batch with one more axis in front.
            target: What the loss compares the output with.
            loss: Any loss. With None, `output - target` is sent back, averaged over the batch.
            sample_weight: A weight for each sample, as (batch,), or for each step of each sequence.
            lengths: How many steps of each padded sequence are real, as (batch,).
            state: Where the recurrent layers start. None is their initial state.
            seed: Fixes any random numbers. Without one, each call draws new ones.
        """
        chosen = DIFFERENCE if loss is None else loss
        return calls.back_propagate(
            self._ready, seed, chosen, x, target, sample_weight, lengths, state
        )

    def train(
        self,
        optimizer: Optimizer,
        x: Data,
        target: Arrays | None,
        loss: Losses | None = None,
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
        seed: int | None = None,
    ) -> Self:
        """A new network after one step: `back_propagate`, then `apply_update`."""
        gradients = self.back_propagate(
            x, target, loss, sample_weight=sample_weight, lengths=lengths, state=state, seed=seed
        )
        return self.apply_update(optimizer, gradients)

    def jacobian(
        self, x: ArrayLike, *, lengths: ArrayLike | None = None, seed: int | None = None
    ) -> "Float[Floats, '*batch_output_and_input']":
        """∂output/∂input in inference mode: (*output, *input), for one sample or for each."""
        return calls.jacobian(self._ready.for_call(x, False, seed), x, lengths)

    def initial_state(self, batch: int | None = None) -> Tensors:
        """How every recurrent layer and scan starts, for one sequence or a `batch` of them."""
        if batch is not None:
            batch = batch.item() if isinstance(batch, np.integer) else batch
            require_sizes(self, least=0, batch=batch)
        return inference.initial_state(self._inferring, batch)

    def run_recurrent(
        self, state: State, x: ArrayLike, *, seed: int | None = None
    ) -> "tuple[Tensors, Float[Floats, '*output']]":
        """The next state and the output, in inference mode, for one step of one sequence or more.

        It agrees with running the whole sequence. A layer that cannot stream raises `ShapeError`.
        """
        spec = self._inferring.spec.over_time
        spec.check_steps_by_state()
        step, expected = as_numbers(x, "x"), spec.input_shape[1:]
        if expected not in (step.shape, step.shape[1:]):
            raise ShapeError(f"one step has shape {expected}, after any batch; x has {step.shape}")
        time = np.s_[None] if step.shape == expected else np.s_[:, None]
        feed = feed_inputs(read_inputs(spec, step[time], None, state))
        weights = self._inferring.for_call(x, False, seed)._replace(spec=spec)
        weights.packed.count_call(spec)
        y = inference.infer(weights, feed, with_state=True)
        if has_time(spec.output_shape):
            y = y.squeeze(0 if feed.single else 1)
        return feed.state_in(spec, "final_state"), y

    def stream(self, batch: int | None = None, *, capacity: int | None = None) -> Stream:
        """Takes one sequence, or a `batch` of them, a step or a few at a time, in inference mode.

        With a `capacity` it takes at most that many steps, and has all its memory from the start.
        A layer that looks ahead raises `ShapeError` here.
        """
        weights = self._inferring
        return Stream(weights._replace(spec=weights.spec.over_time), batch, capacity)

    def quantized(self) -> "Network":
        """A network in float32 whose dense products and tables are in int8, and that only infers.

        It needs no data: each row of a product's input is rounded over its own range.
        """
        if not is_ours(type(self).predict) or not is_ours(type(self).__call__):
            raise TypeError(
                f"a quantized network would lose {type(self).__name__}'s own way to predict:"
                " quantize its plain layers, net[:], and wrap the result"
            )
        return QuantizedNetwork._of(quantize(self._ready))

    def summary(self) -> str:
        """A table of each layer's output shape and parameters, and of what any window drops."""
        return summarize(self._inferring.spec)

    @checked
    def profile(self, batch_size: int = 32, *, steps: int = 32, x: Data | None = None) -> Profile:
        """The time and GFLOP/s of each layer, forwards and backwards, in training mode.

        It runs on the first `batch_size` samples of `x`, or on random ones with `steps` along any
        time axis. Only products, convolutions and recurrences count towards GFLOP/s.
        """
        require_sizes(self, batch_size=batch_size, steps=steps)
        return profile(self._ready, batch_size, steps, x)

    def __repr__(self) -> str:
        if self._weights is None:
            return written_out(self)
        settings = {"dtype": self.dtype.name, "precision": self.precision}
        unusual = {key: v for key, v in settings.items() if v not in ("float32", "strict")}
        return written_out(self, self._weights.spec.root, **unusual)

    def _repr_html_(self) -> str:
        """The network's graph, for a notebook. The class keeps MathJax away from users' text."""
        from grenade._tools.drawing import draw

        style = "max-height: 50em; overflow: auto"
        return f'<div class="tex2jax_ignore" style="{style}">{draw(self._inferring.spec)}</div>'

    def _as_traced(self) -> Self:
        if not is_ours(type(self).forward):
            raise TypeError(
                f"{type(self).__name__}.forward would never run: define it in a Module, and put"
                " that in a Network"
            )
        return self

    def forward(self, x: public.Array) -> public.Array:
        given, own = (
            {tag: spelled(each.shape) for tag, each in tagged(x).items()},
            tagged(self._shape),
        )
        if given.keys() != own.keys() or not all(_suits(given[tag], own[tag]) for tag in own):
            raise self._mismatch(f"expects {show_all(own)}, gets {show_all(given)}")
        return super().forward(tree_map(lambda each: as_array(each, current().dtype), x))

    def _over(self, shape: Inputs) -> Self:
        is_plain = isinstance(shape, tuple) and isinstance(self._shape, tuple)
        return self._altered(_shape=shape) if is_plain and _suits(self._shape, shape) else self  # type: ignore[arg-type]

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._shape, *self._members), {}


class QuantizedNetwork(Network):
    """What `Network.quantized` gives. All that reads `_weights` needs floats, and is refused."""

    @classmethod
    def _of(cls, weights: Weights) -> Self:
        network = object.__new__(cls)
        vars(network).update(vars(weights.spec.description), _inferring=weights)
        return network

    @property
    def _weights(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            "a quantized network can only predict, stream and be saved: train, cut, nest or export"
            " the network that it was made from, and call quantized() on the result"
        )

    @property
    def dtype(self) -> FloatType:
        return self._inferring.spec.dtype

    @property
    def steps(self) -> int:
        return int(self._inferring.counters[STEPS])

    @property
    def precision(self) -> Any:
        return "int8"

    def output_shape(self, shape: Any) -> Shape:
        return description_of(self._inferring).output_shape(shape)

    def quantized(self) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantizedNetwork) and self._inferring.equals(other._inferring)

    def __hash__(self) -> int:
        return hash(self._inferring.spec.structure)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return QuantizedNetwork._of, (self._inferring,)

    def __repr__(self) -> str:
        weights = self._inferring
        return f"{written_out(description_of(weights), weights.spec.root)}.quantized()"


def _suits(given: Shape, expected: Shape) -> bool:
    return given == expected or (
        has_time(expected) and len(given) > 0 and given[1:] == expected[1:]
    )
