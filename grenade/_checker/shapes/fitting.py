"""Looks for a way in which layers could fit together. If there is none, says why not."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from grenade._base.errors import ShapeError
from grenade._base.naming import untagged
from grenade._base.shapes import MOST_AXES
from grenade._base.sizes import Size, symbols_in
from grenade._checker.machine import Machine
from grenade._checker.shapes.guesses import CannotKnow, Choices, Guess, explore
from grenade._checker.shapes.recipes import build, parts_of
from grenade._checker.values import GAP, Recipe, Stack, Unknown, Value, Values
from grenade._model.shape_inference import infer_shapes
from grenade._model.tree import Node
from grenade.layers._block import Block
from grenade.layers._layer import Layer
from grenade.layers._series import Frozen, Sequential

Form: TypeAlias = Any
"""A shape whose axes are ints, "time", sizes in the program's unknowns, or None for any size."""

_WORK_OF_A_LAYER = 25


class Misfit(NamedTuple):
    error: ShapeError
    blamed: Stack


class Stage(NamedTuple):
    layer: Value
    position: str | None
    """None after a gap."""


def forms(axes: Values) -> Iterator[Form]:
    """Each form that a shape with these axes may take. An unknown first axis may be "time"."""
    if gaps := [index for index, axis in enumerate(axes) if axis is GAP]:
        for count in (*range(1, MOST_AXES + 1), 0):
            middle = (Unknown() for _ in range(count))
            if len(found := (*axes[: gaps[0]], *middle, *axes[gaps[-1] + 1 :])) <= MOST_AXES:
                yield from forms(found)
        return
    form = tuple(axis if type(axis) in (int, str) else _size_of(axis) for axis in axes)
    yield form
    if axes and type(axes[0]) not in (int, str) and not getattr(axes[0], "is_int", False):
        yield "time", *form[1:]


def _size_of(value: Value) -> Any:
    return _kept(value.size) if type(value) is Unknown else None


def _kept(size: Any) -> Any:
    """Sizes that have no name mean nothing to the next layer."""
    return None if any(name[0] == "?" for name in symbols_in(size)) else size


ANY_SHAPE = [*forms((GAP,))]


def guessed(form: Form, path: Choices) -> Any:
    if isinstance(form, dict):
        return {name: guessed(each, path) for name, each in form.items()}
    return tuple(path.axis(each) if isinstance(each, Size | None) else each for each in form)


def form_of(shape: Any) -> Form:
    if isinstance(shape, dict):
        return {name: form_of(each) for name, each in shape.items()}
    if any(isinstance(axis, str) for axis in shape[1:]):
        raise CannotKnow
    return tuple(map(_axis_of_form, shape))


def _axis_of_form(axis: Any) -> Any:
    if type(axis) is Guess:
        return _kept(axis.path.settled(axis.size))
    return "time" if isinstance(axis, str) else axis


def inferred(m: Machine, layer: Layer, shape: Any, path: Choices, count: int) -> Node:
    """What a module's `forward` does to the memory is undone."""
    m.spend(_WORK_OF_A_LAYER * (1 + count))
    mark = m.memory.mark()
    try:
        with m.setting(path=path):
            return infer_shapes(layer, shape).root
    except IndexError:
        if shape:
            raise
        raise ShapeError("gets a lone number", kind=type(layer).__name__) from None
    finally:
        m.memory.roll_back(mark)


def culprit(recipe: Recipe, error: ShapeError) -> Misfit:
    for index in error._path:
        parts = parts_of(recipe) if isinstance(recipe.layer, Block) else []
        if index >= len(parts) or type(parts[index]) is not Recipe:
            break  # the block made this part itself, as Inception does
        recipe = parts[index]
    return Misfit(error, vars(error).get("_blamed", recipe.stack))


def steps_in(block: Recipe, position: str | None) -> Iterator[Stage]:
    for index, part in enumerate(parts_of(block)):
        key = block.layer._key(index) if isinstance(block.layer, Block) else str(index)
        position = None if part is GAP else position
        yield Stage(part, None if position is None else _joined(position, key))


def _joined(*keys: str) -> str:
    return ".".join(filter(None, keys))


def _flattened(steps: Iterable[Stage]) -> Iterator[Stage]:
    for step in steps:
        if type(step.layer) is Recipe and step.layer.kind in (Sequential, Frozen):
            yield from _flattened(steps_in(*step))
        else:
            yield step


def misfit(m: Machine, chain: Iterable[Stage], starts: Iterable[Form]) -> Misfit | None:
    """A search, depth first, through the shapes that each layer could give the next.

    Of the errors that it meets, the one to report is that of the layer that nothing got past.
    """
    steps = [*_flattened(chain)]
    errors: dict[int, Misfit] = {}
    unclear: dict[int, Stage] = {}

    def outputs(index: int, form: Form) -> Iterator[Form]:
        try:
            for found in _outcomes(m, steps[index], form):
                if isinstance(found, Misfit):
                    errors[index] = max(errors.get(index, found), found, key=_is_of_sizes)
                else:
                    yield found
        except CannotKnow:
            unclear[index] = steps[index]
            yield from ANY_SHAPE

    waiting, seen = [iter(starts)], set()
    while waiting:
        if (form := next(waiting[-1], None)) is None:
            waiting.pop()
        elif (index := len(waiting) - 1) == len(steps):
            return _inside(m, unclear.values())
        elif (index, repr(form)) not in seen:
            seen.add((index, repr(form)))
            waiting.append(outputs(index, form))
    return errors.get(max((index for index, _ in seen), default=0))


def _is_of_sizes(found: Misfit) -> bool:
    """Such an error is for an input with the right axes, which says more than one for any other."""
    return found.error.fix.startswith(f"did you mean {found.error.kind}(")


def _outcomes(m: Machine, step: Stage, form: Form) -> Iterator[Form | Misfit]:
    recipe, position = step
    if type(recipe) is not Recipe:
        raise CannotKnow

    def run(path: Choices) -> Form:
        root = inferred(m, build(recipe, path), guessed(form, path), path, recipe.count)
        return form_of(untagged(root.outputs))

    for found in explore(run):
        if isinstance(found, ShapeError):
            found.position = "" if position is None else _joined(position, found.position)
            yield culprit(recipe, found)
        else:
            yield found


def _inside(m: Machine, blocks: Iterable[Stage]) -> Misfit | None:
    """Whatever a block does with its parts, it gives each of them something."""
    for block, position in blocks:
        for step in steps_in(block, position) if type(block) is Recipe else ():
            if found := misfit(m, [step], ANY_SHAPE):
                return found
    return None


def first_fit(action: Callable[[Choices], Any]) -> Any:
    """The result of the first run that has one. If none has, raises the error of the first."""
    errors = []
    for found in explore(action):
        if not isinstance(found, ShapeError):
            return found
        errors.append(found)
    raise errors[0]
