"""A tree of layers, and the walk that traces it."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from grenade._base.caching import cached_property
from grenade._base.checking import LARGEST_SIZE
from grenade._base.errors import ShapeError
from grenade._base.naming import listed, tagged, untagged
from grenade._base.publishing import is_ours
from grenade._base.shapes import MOST_AXES, Shape, as_shape, fixed_size, spelled
from grenade._base.sizes import Size
from grenade._base.statistics import Tracked
from grenade._base.types import ArrayLike
from grenade._model.declarations import Declaration
from grenade._model.run import Run
from grenade._program import Array, Equation, Type, current
from grenade._program.primitives.movement import broadcast_to, zeros
from grenade._program.primitives.normalization import NormalizeBatch
from grenade._program.provenance import ancestry
from grenade._program.recording import Followable, Origin
from grenade._program.scope import Scope
from grenade._program.trees import as_array, tree_leaves
from grenade._program.types import Axis, sizes

MOST_NESTING = 64
MOST_LAYERS = 100_000
_SHALLOW, _FRAMES_PER_LEVEL = 16, 40
_LONGEST_PATH = 128

_FURTHEST_SIGNER = 100  # in equations, which keeps building linear however many layers ask


class Description(Followable):
    """A layer apart from any weights. A kind of layer defines `forward`, and as many of the hooks
    below as it needs."""

    _freezes: ClassVar[bool] = False
    """Whether its parts run in inference mode, and are not trained."""
    _takes_dicts: ClassVar[bool] = False
    """Whether x may be a dict of arrays."""
    _takes_more: ClassVar[bool] = False
    """Whether a module may pass it more than x, which `forward` then checks."""
    _binding: Any = None
    """In traced code: its `Binding`."""

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        """The layer's own parameters and buffers."""
        return {}

    def _draw(self, shape: Shape, rng: "np.random.Generator") -> Mapping[str, ArrayLike]:
        """The first value of each of those."""
        return {name: d.draw(d.shape, rng) for name, d in self._declare(shape).items()}

    def _map_children(self, function: Callable[[str, Any], Any]) -> Self:
        """A copy with `function(key, part)` in the place of each layer inside it."""
        return self._altered()

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What its constructor needs to make it again, less the keywords left at their default."""
        return (), {}

    def _trace(self, place: tuple["Node", Run], x: Any, /, *more: Any, **named: Any) -> Any:
        """The output for one sample. Users' code is not traced directly, and overrides this."""
        raise NotImplementedError

    # What all kinds share.

    def _parts(self) -> dict[str, Any]:
        """The layers inside it, by what each adds to its keys."""
        parts: dict[str, Any] = {}
        self._map_children(parts.setdefault)
        return parts

    def _extent(self, known: dict[int, tuple[int, int]], depth: int = 0) -> tuple[int, int]:
        """How deep the layers inside it nest, and how many they are.

        A part may be held many times over, so `known` keeps the answers so far.
        """
        if id(self) in known:
            return known[id(self)]
        if not (parts := self._parts()):
            return 0, 0
        if depth >= MOST_NESTING:
            raise ValueError(
                f"{type(self).__name__} is part of itself, or its parts nest more than"
                f" {MOST_NESTING} deep"
            )
        known[id(self)] = extent_around(part._extent(known, depth + 1) for part in parts.values())
        return known[id(self)]

    def __repr__(self) -> str:
        positional, keywords = self._arguments()
        shown = [*map(repr, positional), *(f"{key}={value!r}" for key, value in keywords.items())]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _mismatch(self, problem: str, fix: str = "") -> ShapeError:
        return ShapeError(problem, kind=type(self).__name__, fix=fix)

    def _altered(self, /, **attributes: object) -> Self:
        altered = object.__new__(type(self))
        altered.__dict__.update(self.__dict__, **attributes)
        return altered

    def _bound(self, binding: Any) -> Self:
        return self._altered(_binding=binding)

    def _recorded_origin(self) -> Origin | None:
        return self._binding.origin if self._binding else None

    def _with_recorded_origin(self, origin: Origin) -> Self:
        return self._binding._replace(origin=origin).layer if self._binding else self

    def _recorded_identity(self) -> str | None:
        return f"layer {self._binding.node.position}".strip() if self._binding else None

    def _portable(self) -> Self:
        """This description without any function given as `init`, for once it has been called."""
        portable = self._map_children(lambda _, part: part._portable())
        return portable._altered(init=None) if callable(vars(self).get("init")) else portable

    def _over(self, shape: Any) -> Self:
        """This description, for inputs of `shape`. Only a network fixes its own."""
        return self

    @property
    def _is_built_in(self) -> bool:
        """Whether its `_structure` says all that it does, but for what its parts do."""
        return False

    def _structure(self) -> tuple[Any, ...]:
        positional, keywords = self._arguments()
        keywords.pop("init", None)
        positional = tuple(tuple(a.items()) if isinstance(a, dict) else a for a in positional)
        parts = (a._structure() if isinstance(a, Description) else a for a in positional)
        return type(self), *parts, *keywords.items()


def extent_around(parts: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """The extent of a layer whose parts have these."""
    extents = [*parts]
    return 1 + max((depth for depth, _ in extents), default=0), sum(n + 1 for _, n in extents)


def require_within_limits(kind: str, nesting: int, count: int) -> None:
    if nesting > MOST_NESTING or count > MOST_LAYERS:
        raise ValueError(
            f"{kind}: blocks nest at most {MOST_NESTING} deep and hold at most {MOST_LAYERS}"
            f" layers; this one nests {nesting} deep and holds {count}"
        )
    # Tracing a module takes many frames. Python's own limit is only ever raised, and only for this.
    if nesting > _SHALLOW:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_LEVEL * nesting))


class Node:
    """One layer in its place. The same description in two places is two nodes.

    Shape inference fills in what follows from the input's shape.
    """

    def __init__(self, layer: Description, position: str = "", frozen: bool = False) -> None:
        self.layer, self.position, self.frozen = layer, position, frozen
        kind = type(layer).__name__
        self.place = f"layer {position} ({kind})" if position else kind
        self.number: int | None = None
        """Among all the nodes of a network, if it is in one."""
        self.inputs: dict[str, Shape] = {}
        self.outputs: dict[str, Shape] = {}
        """The shapes by tag, from its first call. Inputs that no network could take are none."""
        self.remark = ""
        if position.count(".") > _LONGEST_PATH:
            raise ValueError(f"{kind} is part of itself, or its parts nest too deeply")
        parts = {} if layer._binding else layer._parts()
        frozen = frozen or layer._freezes
        self.children = [Node(part, self.key(key), frozen) for key, part in parts.items()]

    @property
    def shape(self) -> Shape:
        return self.inputs.get("", ())

    @property
    def output_shape(self) -> Shape:
        return self.outputs.get("", ())

    def array(self, name: str, run: Run) -> Array:
        """One of its parameters or buffers, as it is stored."""
        declared = self.declarations[name]
        shape = declared.shape[::-1] if declared.transposed else declared.shape
        return run.weight(declared.role + "s", self.key(name), shape)

    @cached_property
    def declarations(self) -> dict[str, Declaration]:
        return self.layer._declare(self.shape)

    def key(self, name: str) -> str:
        return f"{self.position}.{name}" if self.position and name else self.position or name

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the order of their parameters."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)


class Site(Scope):
    """One call of a layer, as that layer sees it.

    Its weights are the same at every site. Random numbers, statistics and state belong to one.
    """

    def __init__(self, node: Node, run: Run, x: Any, outer: Scope) -> None:
        self.node, self.run = node, run
        self.shape = spelled(x.shape) if isinstance(x, Array) else ()
        batches = (each.type.batch for each in tree_leaves(x) if isinstance(each, Array))
        self.batch = max([*batches, outer.batch], key=len)
        self.training = run.training and not node.frozen
        run.uses[node] += 1
        self._numbers = outer._numbers
        if node.number is not None:
            uses = current().uses  # of any network's layer in this place, so that all draw apart
            use, uses[node.number] = uses[node.number], uses[node.number] + 1
            self._numbers = itertools.count(node.number + (use << 20), 1 << 40)

    def stored(self, name: str) -> Array:
        """One of its parameters as it is stored, which for some is the transpose."""
        return self.node.array(name, self.run)

    def track(self, statistics: Array, mean: str, variance: str, momentum: float) -> None:
        """Has each update move those two buffers towards the batch's statistics."""
        features, key = self.node.declarations[mean].shape[0], self.node.key
        tracked = Tracked(self.node.place, key(mean), key(variance), features, momentum)
        self.run.statistics.append((tracked, statistics))

    def _state_key(self, name: str, type: Type) -> str | None:
        """Each use has its own. Steps that count as samples carry none from call to call."""
        key, kept = self.node.key(name), self.run.final_state
        keys = itertools.chain([key], (f"{key}.{use}" for use in itertools.count(1)))
        is_kept = len(type.batch) == 1 or not self.run.carries_state
        is_kept &= (
            self.run.iteration is current().iteration
        )  # in a step, each iteration would have its own
        return next(each for each in keys if each not in kept) if is_kept else None

    def is_time(self, axis: Axis) -> bool:
        (size,) = sizes([axis])
        return isinstance(size, Size) or (size,) == self.shape[:1]

    def carry(self, name: str, fresh: Array) -> tuple[Array, Callable[[Array], None]] | None:
        if not (key := self._state_key(name, fresh.type)):
            return None
        self.run.fresh_state[key] = self.run.final_state[key] = fresh
        return self.run.state(key, fresh.type, fresh), partial(
            self.run.final_state.__setitem__, key
        )

    def first_state(self, name: str, type: Type) -> Array:
        key = self._state_key(name, type)
        return self.run.state(key, type) if key else zeros(type)

    def keep_state(self, name: str, state: Array) -> None:
        if key := self._state_key(name, state.type):
            self.run.final_state[key] = state

    def remark(self, text: str) -> None:
        """What a summary should point out."""
        self.node.remark = text

    def refuse_to_build(self, problem: str, fix: str) -> None:
        """For a mistake that can still be run, so that a file which has it opens."""
        if current().is_new_network:
            raise ShapeError(problem, fix=fix)

    def moves_pixels(self, image: Array) -> Array:
        """Marks an image whose pixels this layer has moved at random."""
        self.run.moved_by[image] = self.node.place
        return image

    def sign(self, sequence: Array) -> Array:
        """Marks a sequence as this layer's, for `signers`."""
        self.run.made_by[sequence] = self.node.layer
        return sequence

    def signers(self, x: Array, *, step_by_step: bool = False) -> list[object]:
        """The layers that signed what x is made of, if its steps are still those.

        With `step_by_step`, there are none if anything since has mixed the steps.
        """
        made_by, asked = self.run.made_by, itertools.count()

        def passes(equation: Equation) -> bool:
            if next(asked) > _FURTHEST_SIGNER:
                return False
            y = equation.outputs[0]
            keeps_steps = y is not None and y.ndim > 1 and y.shape[0] == x.shape[0]
            return keeps_steps and y not in made_by and not equation.primitive.is_essential

        found = [*ancestry(x, passes)] if made_by and current().infers_shapes else []
        if step_by_step and any(
            _mixes_steps(e, x) for e, _ in found if e.outputs[0] not in made_by
        ):
            return []
        return [made_by[y] for e, _ in found if (y := e.outputs[0]) is not None and y in made_by]


def _mixes_steps(equation: Equation, sequence: Array) -> bool:
    primitive, inputs, *_ = equation
    steps, y = sequence.type.axes[0], equation.outputs[0]
    if not any(x is not None and x.type.batch for x in inputs) or isinstance(
        primitive, NormalizeBatch
    ):
        return False
    if y is not None and y.dtype.kind == "f" and y.shape[:1] != sequence.shape[:1]:
        return True  # it may sum them up
    return steps in primitive.mixed_axes(*inputs) and not primitive.only_moves


def call(node: Node, run: Run, x: Any, /, *more: Any, **named: Any) -> Any:
    """Traces one layer. Only a module returns anything but an array."""
    trace, layer = current(), node.layer
    if layer._binding:  # a part, inside a block that was made on the spot
        return call(layer._binding.node, layer._binding.run, x, *more, **named)
    trace.work += 1
    outer, is_first = (trace.place, trace.scope), trace.infers_shapes and not run.uses[node]
    has_more = bool(more or named)
    try:
        x = x if layer._takes_dicts else _one_array(x, has_more and not layer._takes_more)
        site = Site(node, run, x, trace.scope)
        if is_first and (layer._takes_more or not has_more):
            node.inputs = _shapes(x)
        trace.place, trace.scope = node.place, site
        x, more, named = trace.enter_layer(node, (x, more, named))
        y = trace.leave_layer(node, layer._trace((node, run), x, *more, **named))
        if is_first:
            node.outputs = _shapes(y)
        if trace.watched is not None and node.number is not None and trace.iteration is None:
            trace.watched.append((node, x, y))
    except ShapeError as error:
        error._at(node.position, type(layer).__name__)
        raise
    finally:
        trace.place, trace.scope = outer
    return y


def _one_array(x: Any, has_more: bool) -> Array:
    if isinstance(x, Mapping):
        problem = f"expects one array, gets {listed(tagged(x))}"
        raise ShapeError(problem, fix="a Module or Lambda takes those by name, and can join them")
    if has_more:
        fix = "a recurrent layer takes a state in run_sequence(x, state=state)"
        raise ShapeError("takes one array, and nothing else", fix=fix)
    return as_array(x, current().dtype)


def _shapes(arrays: Any) -> dict[str, Shape]:
    found = tagged(arrays)
    if not all(isinstance(x, Array) for x in found.values()):
        return {}
    for x in found.values():
        if x.ndim > MOST_AXES or fixed_size(spelled(x.shape)) > LARGEST_SIZE:
            as_shape(spelled(x.shape))  # which says what is wrong with it
    return {tag: spelled(x.shape) for tag, x in found.items()}


def _refuse_overrides(node: Node) -> None:
    """Refuses a subclass that defines a method which a network would pass over."""
    kind = type(node.layer)
    for name in "__call__", *(("run_forwards", "run_backwards") if node.position else ()):
        if not is_ours(getattr(kind, name, None)):
            raise TypeError(f"{kind.__name__}.{name} would never run in a network: define forward")


def as_output(node: Node, run: Run, x: Any) -> Any:
    """Traces a layer whose output goes to the next, or to the caller: floats, for every sample."""
    trace = current()
    if trace.infers_shapes:
        _refuse_overrides(node)
    y = call(node, run, x)
    for each in tree_leaves(y):
        if isinstance(each, Array):
            trace.producer(each)  # which has none if it has escaped
    batch = max([*(each.type.batch for each in tree_leaves(x)), trace.scope.batch], key=len)
    if isinstance(y, Array) and y.dtype == trace.dtype and len(y.type.batch) == len(batch):
        return y
    arrays = tagged(y)
    if not arrays or not all(isinstance(each, Array | np.ndarray) for each in arrays.values()):
        error = ShapeError(
            f"returns {y!r:.80}, where a network needs an array or a dict of arrays",
            fix="is its return statement missing?"
            if y is None
            else "name several outputs in a dict",
        )
        raise error._at(node.position, type(node.layer).__name__)
    with trace.setting(place=node.place):
        arrays = {tag: as_array(each, trace.dtype) for tag, each in arrays.items()}
        arrays = {tag: broadcast_to(a, a.type._replace(batch=batch)) for tag, a in arrays.items()}
    if trace.infers_shapes and not node.outputs:
        node.outputs = {tag: spelled(each.shape) for tag, each in arrays.items()}
    return untagged(arrays)
