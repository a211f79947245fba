"""A rule that is written in NumPy, as the recordings of its `init` and `update`."""

import hashlib
import inspect
import linecache
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from grenade._base.blame import blame
from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.publishing import is_ours
from grenade._base.sizes import Size, symbol
from grenade._base.types import BOOL, INT64, FloatType
from grenade._program import Array, Padded, Trace, Type, current
from grenade._program.captures import Captures
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.sources import load
from grenade._program.recording import RecordingCache, call_users
from grenade._program.trees import as_array

State: TypeAlias = dict[str, Array]

METHODS = "init", "update"
_ANOTHER_RULE = (
    "give that table another rule, as in g.ByParameter(optimizer, {{{!r}: g.AdamW(1e-3)}})"
)


class Updated(NamedTuple):
    """A parameter, as far as a rule can know it."""

    shape: tuple[int, ...]
    lazy_axis: int | None = None
    """Of a lazy table: the axis along which `update` sees only what a batch has touched."""


def touched_part(whole: Type, axis: int, most: Size, count: Array) -> Type:
    """The type of a table's touched rows: one sequence, of which `count` steps are real."""
    return whole.with_axis(axis, Padded(most, count))._replace(batch=(1,))


class RecordedRule:
    """What a rule does to some parameters. Two are equal if they do the same, and so share plans.

    Making one traces both methods for each parameter, which finds any mistake in them.
    """

    def __init__(self, rule: Any, parameters: Mapping[str, Updated], dtype: FloatType) -> None:
        """`rule` has the two methods, and a `_name`."""
        self._rule = rule
        self.caches = {method: RecordingCache() for method in METHODS}
        found: dict[Updated, dict[str, Type]] = {}
        for key, parameter in parameters.items():
            if parameter not in found:
                with Trace(dtype, infers_shapes=True):
                    found[parameter] = self._rehearse(key, parameter)
        self.state_types = {key: found[parameter] for key, parameter in parameters.items()}
        self.captures = Captures(
            vars(kind)[method].__get__(rule)
            for kind in type(rule).__mro__
            for method in METHODS
            if method in vars(kind)
        )
        self.digest = self._digest()
        """The same in any process. Empty if the recordings do not say all that it does."""
        if self.digest:  # every plan is then made of these, as it would be from a file
            self.caches = {name: RecordingCache(c.recordings) for name, c in self.caches.items()}

    def __eq__(self, other: object) -> bool:
        is_same = isinstance(other, RecordedRule) and self.digest == other.digest != ""
        return is_same or self is other

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple({slot: 0 for types in self.state_types.values() for slot in types})

    def init(self, key: str, weight: Array) -> State:
        with self._blaming("init", key):
            state = self._as_state("init", self._call("init", weight))
            for slot, array in state.items():
                if array.dtype == INT64:
                    raise TypeError(
                        f"{self._rule._name}.init gives integers as {slot!r}, but state holds"
                        " floats or booleans: write 0.0 for 0, or count by `step`"
                    )
            return {
                slot: x if x.dtype == BOOL else cast(x, weight.dtype) for slot, x in state.items()
            }

    def update(
        self, key: str, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        """Each result has the type of what it replaces."""
        name = f"{self._rule._name}.update"
        with self._blaming("update", key), current().scope.setting(batch=weight.type.batch):
            result = self._call("update", weight, gradient, state, rate, step)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(f"{name} must return (weight, state), not {result!r:.80}")
            new = self._as_state("update", result[1])
            if new.keys() != state.keys():
                raise ShapeError(
                    f"{name} gets a state with the keys {[*state]} for {key!r}, and returns one"
                    f" with {[*new]}",
                    fix="have init make every array, and update return them all",
                )
            new_weight = _in_place_of(weight, result[0], f"{name} turns the weight {key!r}")
            return new_weight, {
                slot: _in_place_of(old, new[slot], f"{name} turns the state {slot!r} of {key!r}")
                for slot, old in state.items()
            }

    def _rehearse(self, key: str, parameter: Updated) -> dict[str, Type]:
        """Returns the types of its state."""
        dtype = current().dtype
        seen = whole = Type(parameter.shape, dtype)
        types = {slot: x.type for slot, x in self.init(key, load("whole", whole)).items()}
        given = types
        if parameter.lazy_axis is not None:
            self._require_rows(key, whole, types)
            count = load("count", Type((), INT64, (1,)))
            seen = touched_part(whole, parameter.lazy_axis, symbol("touched"), count)
            given = {slot: seen.with_dtype(each.dtype) for slot, each in types.items()}
        state = {slot: load(f"slot:{slot}", each) for slot, each in given.items()}
        numbers = load("rate", Type((), dtype)), load("step", Type((), INT64))
        try:
            self.update(key, load("weight", seen), load("gradient", seen), state, *numbers)
        except FreeSizeError as error:
            error.problem = (
                f"{self._rule._name}.update needs to know how many rows it has, but {key!r} is a"
                " lazy table, of which it sees those that each batch touches"
            )
            error.fix = _ANOTHER_RULE.format(key)
            raise
        return types

    def _require_rows(self, key: str, table: Type, types: Mapping[str, Type]) -> None:
        with self._blaming("init", key):
            for slot, each in types.items():
                if each.shape != table.shape:
                    raise ShapeError(
                        f"{self._rule._name}.init gives the state {slot!r} of shape {each.shape},"
                        f" but {key!r} is a lazy table, whose state must have its shape,"
                        f" {table.shape}, to be updated row by row",
                        fix=_ANOTHER_RULE.format(key),
                    )

    def _call(self, method: str, *arguments: Any) -> Any:
        function = getattr(self._rule, method)
        return self.caches[method].call(
            lambda _, *given: call_users(function, *given), None, *arguments
        )

    def _as_state(self, method: str, state: object) -> State:
        name = f"{self._rule._name}.{method}"
        if not isinstance(state, Mapping):
            raise TypeError(
                f"{name} must give its state as a dict of arrays, or {{}} for none, not"
                f" {state!r:.80}"
            )
        for slot, array in state.items():
            if not (isinstance(slot, str) and slot.isidentifier()):
                raise TypeError(f"{name} must key its state by names like 'mean', not {slot!r:.80}")
            if array is None or isinstance(array, Mapping | tuple | list):
                raise TypeError(f"{name} must give one array as {slot!r}, not {array!r:.80}")
        return {slot: as_array(array) for slot, array in state.items()}

    @contextmanager
    def _blaming(self, method: str, key: str) -> Iterator[None]:
        """A mistake in what a method returns is at no line of it, and so names its first."""
        try:
            yield
        except Exception as error:
            if repr(key) not in str(error):
                error.add_note(f"while tracing {self._rule._name}.{method} for {key!r}")
            line = _users_definition(getattr(self._rule, method))
            if (
                line
                and isinstance(error, TypeError | ValueError)
                and "_is_blamed" not in vars(error)
            ):
                blame(error, line)
            raise

    def _digest(self) -> str:
        if any(cache.flaw for cache in self.caches.values()):
            return ""
        fingerprints = [cache.fingerprint for cache in self.caches.values()]
        return hashlib.sha256(repr(fingerprints).encode()).hexdigest()


def _users_definition(method: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is None or is_ours(method):
        return ""
    path, number = code.co_filename, code.co_firstlineno
    return f"at {path}:{number}: {linecache.getline(path, number).strip()}".removesuffix(": ")


def _in_place_of(old: Array, given: Any, change: str) -> Array:
    new = as_array(given)
    if new.shape != old.shape:
        raise ShapeError(f"{change} from shape {old.shape} into {new.shape}", fix="keep its shape")
    if old.dtype == BOOL != new.dtype:
        raise TypeError(f"{change} from booleans into numbers; have init give floats")
    return broadcast_to(cast(new, old.dtype), old.type)
