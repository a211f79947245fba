"""Layers as traced code sees them: each bound to its place in a network, and to one run of that."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import has_time, is_image
from grenade._base.sizes import Extent, Size, alias, substituted
from grenade._base.warnings import warn
from grenade._model.run import Run
from grenade._model.tree import Description, Node, Site, call
from grenade._program import Array, current
from grenade._program.primitives.movement import broadcast_to, transpose
from grenade._program.primitives.padding import lengths_of, padded
from grenade._program.primitives.views import view, with_axes, with_batch
from grenade._program.recording import Handle, Origin
from grenade._program.trees import as_array, tree_leaves, tree_map


class Binding(NamedTuple):
    node: Node
    run: Run
    origin: Origin | None = None
    """If a user's function holds it while that is being recorded."""

    @property
    def layer(self) -> Any:
        """A copy of the node's description, whose parts and parameters are traced."""
        return self.node.layer._bound(self)

    @property
    def token(self) -> Any:
        """The same for operations alone, which never look inside it."""
        return self.node.layer._altered(_binding=self)

    def part(self, index: int) -> Any:
        origin = self.origin and self.origin.then("part", index)
        return Binding(self.node.children[index], self.run, origin).layer

    def arrays(self, role: str) -> dict[str, Array]:
        """The layer's parameters or buffers, under the keys and in the layouts that users see."""
        found = self._declared()
        return {
            k: self._array(k, n, name) for k, n, name in found if n.declarations[name].role == role
        }

    def array(self, key: str) -> Array:
        """One parameter or buffer, by its key."""
        if key in self.node.declarations:
            return self._array(key, self.node, key)
        for own, node, name in self._declared():
            if own == key:
                return self._array(key, node, name)
        raise ValueError(f"{self.node.place} has no array {key!r:.80}")

    def _declared(self) -> Iterator[tuple[str, Node, str]]:
        for node in self.node.walk():
            yield from ((self._own_key(node.key(name)), node, name) for name in node.declarations)

    def _array(self, key: str, node: Node, name: str) -> Array:
        array = node.array(name, self.run)
        array = transpose(array, 1, 0) if node.declarations[name].transposed else array
        return Handle(array, self.origin.then("weight", key)) if self.origin else array

    def with_parameters(self, given: Mapping[str, Any], *, strict: bool = True) -> "Binding":
        own = self.arrays("parameter")
        if not strict:
            warn_of_unknown(given, own)
            given = {key: given.get(key, array) for key, array in own.items()}
        shapes = {key: as_array(array).shape for key, array in given.items()}
        if shapes != {key: array.shape for key, array in own.items()}:
            raise ShapeError(f"the parameters do not fit: they must be like {own}")
        replaced = dict(self.run.replaced)
        for key, node, name in self._declared():
            if key in given:
                array, is_turned = (
                    as_array(given[key], current().dtype),
                    node.declarations[name].transposed,
                )
                replaced[node.key(name)] = transpose(array, 1, 0) if is_turned else array
        return self._replace(run=self.run.but(replaced=replaced))

    def changing(self) -> dict[str, Array]:
        """All that an update changes, as it is stored and under the network's own keys."""
        return {node.key(name): node.array(name, self.run) for _, node, name in self._declared()}

    def holding(self, arrays: Mapping[str, Array]) -> "Binding":
        """With others in the place of some that are `changing`."""
        return self._replace(run=self.run.but(replaced={**self.run.replaced, **arrays}))

    def for_gradient(self) -> "Binding":
        """In training mode. A trainer's network has the mode that the trainer gave it."""
        if self.run.source is None or self.run.training:
            return self
        return self._replace(run=self.run.but(training=True, statistics=[]))

    def frozen_keys(self) -> set[str]:
        return {key for key, node, _ in self._declared() if node.frozen}

    def _own_key(self, key: str) -> str:
        return key.removeprefix(f"{self.node.position}.") if self.node.position else key

    def call(self, *arguments: Any, **named: Any) -> Any:
        if not arguments:
            arguments, named = (named,), {}
        if current().scope.batch:
            return call(self.node, self.run, *arguments, **named)
        return self._call_on_batch(arguments, named)

    def _call_on_batch(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """From outside any layer, where a batch is an axis like any other."""
        x, *more = arguments
        x = tree_map(as_array, x) if isinstance(x, Mapping) else as_array(x)
        current().has_read_axes = True
        x, as_given = self._as_declared(x)
        return tree_map(as_given, self._call_on_declared(x, more, named))

    def _as_declared(self, x: Any) -> tuple[Any, Callable[[Any], Any]]:
        """Layers tell steps from channels by whether the size is free, so that must be as it was
        when they were built. With it comes the way back, for their outputs."""
        numbers: dict[Size, Extent] = {}

        def declared(tag: str, array: Array) -> Array:
            shape = self.node.inputs.get(tag, ())
            if not shape or (axis := array.ndim - len(shape)) not in (0, 1):
                return array
            size, steps = array.shape[axis], array.type.axes[axis]
            if has_time(shape) and isinstance(size, int):
                numbers[free := alias("time", size)] = size
                return view(array, array.type.with_axis(axis, padded(free, lengths_of(steps))))
            if is_image(shape) and isinstance(size, Size):
                raise FreeSizeError(size, "an image's channels")
            return array

        def as_given(y: Any) -> Any:
            if not (numbers and isinstance(y, Array)):
                return y
            fixed = (size if (n := substituted(size, numbers)) is None else n for size in y.shape)
            return with_axes(y, *map(padded, fixed, map(lengths_of, y.type.axes)))

        return untagged({tag: declared(tag, each) for tag, each in tagged(x).items()}), as_given

    def _call_on_declared(self, x: Any, more: list[Any], named: dict[str, Any]) -> Any:
        if self._is_one_sample(x):
            y = call(
                self.node, self.run, *tree_map(_as_batch, [x, *more]), **tree_map(_as_batch, named)
            )
            return tree_map(_only_sample, y)
        y = call(self.node, self.run, *tree_map(_hidden, [x, *more]), **tree_map(_hidden, named))
        batch = _hidden(tree_leaves(x)[0]).type.batch
        return tree_map(lambda each: _shown(each, batch), y)

    def _is_one_sample(self, x: Any) -> bool:
        tag, array = (
            (f"[{next(iter(x))}]", tree_leaves(x)[0]) if isinstance(x, Mapping) else ("", x)
        )
        return array.ndim in (0, len(self.node.inputs.get(tag, ("of unknown size",))))

    def run_sequence(self, x: Any, state: Mapping[str, Any] | None) -> tuple[dict[str, Array], Any]:
        if not isinstance(state, Mapping | None):
            raise TypeError(f"state must be a dict, as run_sequence returns, not {state!r:.80}")
        x, is_inside = as_array(x), bool(current().scope.batch)
        is_single = not is_inside and self._is_one_sample(x)
        hide = as_array if is_inside else _as_batch if is_single else _hidden
        first = state and {self.node.key(k): hide(as_array(v, x.dtype)) for k, v in state.items()}
        run = self.run.from_state(first)
        y = call(self.node, run, x := hide(x))
        last = {self._own_key(key): array for key, array in run.final_state.items()}
        if state is not None and state.keys() != last.keys():
            raise ShapeError(f"the state of {self.node.place} has {[*last]}, not {[*state]}")
        if is_inside:
            return last, y
        return tree_map(_only_sample if is_single else lambda a: _shown(a, x.type.batch), (last, y))  # type: ignore[no-any-return]


def warn_of_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    """PyTorch passes over these when it is not strict, but they may be misspelt."""
    if unknown := sorted(map(repr, {*given} - {*known})):
        shown = ", ".join(unknown[:8]) + (", ..." if len(unknown) > 8 else "")
        warn(f"with_parameters has ignored keys that the layer lacks: {shown}")


def _hidden(x: Any) -> Any:
    return with_batch(x, 1) if isinstance(x, Array) and x.ndim else x


def _shown(y: Any, batch: Any) -> Any:
    return (
        with_batch(broadcast_to(y, y.type._replace(batch=batch)), 0) if isinstance(y, Array) else y
    )


def _as_batch(x: Any) -> Any:
    return view(x, x.type._replace(batch=(1,))) if isinstance(x, Array) else x


def _only_sample(y: Any) -> Any:
    return view(y, y.type._replace(batch=())) if isinstance(y, Array) else y


def made_on_the_spot(layer: Description) -> Binding:
    """For a layer that is no part of the network, and so can have no weights."""
    scope = current().scope
    outer = scope.node if isinstance(scope, Site) else None
    root = Node(layer, outer.position if outer else "", frozen=bool(outer and outer.frozen))
    for node in root.walk():
        current().work += 1
        if node.layer._binding is None and node.layer._declare(()):
            raise TypeError(
                f"{node.layer!r:.80} has weights, so it must be a part of the module: assign it to"
                " an attribute in __init__, alone or in a list, tuple or dict"
            )
    run = scope.run if isinstance(scope, Site) else Run(None, training=scope.training)
    return Binding(root, run)
