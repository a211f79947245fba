"""Traces a function of any arrays once for all their sizes, unless its Python needs the numbers."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

from grenade._base.caching import Caching
from grenade._base.shapes import has_time
from grenade._base.sizes import Extent, Size, symbol
from grenade._model.spec import ModelSpec
from grenade._plan import Ports
from grenade._program.arguments import Argument

_Made = TypeVar("_Made")

Given: TypeAlias = tuple[Argument, ...]


class Alternatives(tuple[Given, ...]):
    """The same arrays with fewer and fewer symbols for their sizes. The last have none."""

    def compiled(self, cache: Caching, key: Hashable, make: Callable[[Any, Given], _Made]) -> _Made:
        def attempt(owner: Caching, given: Given) -> list[_Made]:
            try:
                return [make(owner, given)]
            except Exception:  # a true mistake is raised again below, with numbers in its message
                return []

        *free, fixed = self
        for given in free:
            if given != fixed and (found := cache.cached((key, given), attempt, given)):
                return found[0]
        return cache.cached((key, fixed), make, fixed)


def with_free_sizes(arguments: Given, ports: Ports, network: ModelSpec | None) -> Alternatives:
    """First axes are free, and so are the steps of what the network takes or gives as a sequence.

    Axes of one kind that are equally long share a symbol. Its value goes into `ports`.
    """
    known: dict[str, dict[Any, Size]] = {"batch": {}, "time": {}}

    def free(kind: str, size: Any) -> Extent:
        if size == 0 and not network:  # of which NumPy makes errors and NaN
            return 0
        if size not in known[kind]:
            ports[name := f"{kind}{len(known[kind]) or ''}"] = size
            known[kind][size] = symbol(name)
        return known[kind][size]

    sequences = {each.shape[:2] for each in arguments if network and is_sequence(each, network)}
    gives_steps = network and any(map(has_time, network.outputs.values()))

    def freed(argument: Argument) -> Argument:
        shape = argument.shape
        has_steps = argument.lengths or (network and is_sequence(argument, network))
        kinds = (
            ["batch", "time"]
            if has_steps or (gives_steps and shape[:2] in sequences)
            else ["batch"]
        )
        return argument._replace(shape=(*map(free, kinds, shape), *shape[len(kinds) :]))

    return Alternatives([tuple(map(freed, arguments)), arguments])


def with_all_sizes_free(alternatives: Alternatives, ports: Ports) -> Alternatives:
    """They then begin with one whose inner axes are free too, but for ones, which broadcast."""
    first, *_, fixed = alternatives
    known = {b.shape[0]: a.shape[0] for a, b in zip(first, fixed, strict=True) if a.shape}

    def free(size: Any) -> Extent:
        if size > 1 and size not in known:
            ports[name := f"size{len(known)}"] = size
            known[size] = symbol(name)
        return known[size] if size > 1 else size

    freest = (a._replace(shape=(*a.shape[:1], *map(free, a.shape[1:]))) for a in first)
    return Alternatives([tuple(freest), *alternatives])


def is_sequence(argument: Argument, network: ModelSpec) -> bool:
    """Whether it is shaped as a batch for one of the inputs that have a time axis."""
    steps = [shape[1:] for shape in network.inputs.values() if has_time(shape)]
    return len(argument.shape) > 1 and argument.shape[2:] in steps
