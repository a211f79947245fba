"""Making layers and networks, and taking them apart."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from grenade._base.errors import ShapeError
from grenade._base.shapes import as_shape
from grenade._base.sizes import symbols_in
from grenade._checker.machine import Machine
from grenade._checker.shapes import fitting, recipes
from grenade._checker.shapes.fitting import Form, Stage
from grenade._checker.shapes.guesses import CannotKnow, Choices, explore
from grenade._checker.shapes.recipes import parts_of
from grenade._checker.values import GAP, Recipe, Unknown, Value, Values, has_gap, is_plain
from grenade._network import Network
from grenade.layers._series import Sequential


def network(m: Machine, kind: type[Network], shape: Value, layers: Values) -> Value:
    def make(shape: Any, *layers: Any) -> Network:
        return kind._described(kind._input_shape(shape), *layers)

    recipe = recipes.describe(m, kind, make, recipes.arguments_for(kind, (shape, *layers), {}))
    if not isinstance(recipe, Recipe):
        return recipe
    starts = _starts(_forms(shape, layers), kind._input_shape)
    if isinstance(recipe.layer, Network):
        starts = iter([recipe.layer._shape])
    return checked(
        m, recipe, getattr(recipe.layer, "_shape", None), fitting.steps_in(recipe, ""), starts
    )


def on_shape(m: Machine, recipe: Recipe, shape: Value) -> Value:
    """A copy of a layer, if it takes that shape."""
    exact = None
    if all(map(is_plain, recipes.leaves(shape))):
        try:
            exact = as_shape(shape)
        except ShapeError:
            return Unknown()
    starts = _starts(_forms(shape, (recipe,)), as_shape)
    return checked(m, Recipe(**vars(recipe)), exact, [Stage(recipe, "")], starts)


def checked(
    m: Machine, recipe: Recipe, shape: Any, steps: Iterable[Stage], starts: Iterable[Form]
) -> Value:
    """First as the constructor does, which goes as far as the first thing that is unknown."""

    def whole(path: Choices) -> None:
        root = fitting.inferred(m, recipe.layer, shape, path, recipe.count)
        recipe.shapes = root if recipe.is_exact and not path.has_guessed else None

    found = None
    try:
        if shape is not None:
            fitting.first_fit(whole)
    except ShapeError as error:
        found = fitting.culprit(recipe, error)
    except CannotKnow:
        pass
    if not found and recipe.shapes is None:
        found = fitting.misfit(m, steps, starts)
    m.unknown(recipe)  # its modules may be traced again at any time
    return m.fail(*found) if found else recipe


def _forms(shape: Value, layers: Values) -> Iterator[Form]:
    if type(shape) is dict:
        each = itertools.product(*(_forms(item, ()) for item in shape.values()))
        return (dict(zip(shape, forms, strict=True)) for forms in each)
    if type(shape) in (tuple, list):
        return fitting.forms(tuple(shape))
    if type(shape) is int or getattr(shape, "is_int", False) or _takes_as_size(layers, shape):
        return fitting.forms((Unknown(is_int=True, size=getattr(shape, "size", shape)),))
    return fitting.forms((GAP,))


def _takes_as_size(layers: Iterable[Value], unknown: Value) -> bool:
    """Then it is a number, or else the network is never made."""
    return type(unknown) is Unknown and any(
        (parameter.annotation is int and _is_made_of(value, unknown))
        or _takes_as_size([value], unknown)
        for layer in layers
        if type(layer) is Recipe
        for _, value, parameter in layer.arguments
    )


def _is_made_of(value: Value, unknown: Unknown) -> bool:
    return type(value) is Unknown and set() < symbols_in(unknown.size) <= symbols_in(value.size)


def _starts(forms: Iterable[Form], read: Callable[[Any], Any]) -> Iterator[Form]:
    def start(form: Form, path: Choices) -> Form:
        return fitting.form_of(read(fitting.guessed(form, path)))

    for form in forms:
        try:
            runs = [*explore(functools.partial(start, form))]
        except CannotKnow:
            runs = fitting.ANY_SHAPE
        yield from (each for each in runs if not isinstance(each, ShapeError))


def shapes_of(recipe: Recipe) -> Value:
    if not (root := recipe.shapes) or not recipes.is_network(recipe.kind):
        return Unknown()
    found = [*(node.inputs for node in root.children), root.outputs]
    return tuple(as_value(shapes) for shapes in found)


def as_value(shapes: dict[str, Any]) -> Value:
    with contextlib.suppress(CannotKnow, KeyError):
        return fitting.form_of(shapes[""])
    return Unknown()


def part_of(m: Machine, recipe: Recipe, index: Value) -> Value:
    """`recipe[index]`."""
    parts, is_network = parts_of(recipe), recipes.is_network(recipe.kind)
    if (is_network or recipe.kind is Sequential) and not has_gap(parts):
        with contextlib.suppress(IndexError, TypeError, ValueError):
            if type(index) is not slice:
                return parts[index]
            if not is_network:
                arguments = recipes.arguments_for(Sequential, tuple(parts[index]), {})
                return recipes.describe(m, Sequential, Sequential, arguments)
            if index.step is None and type(shapes := shapes_of(recipe)) is tuple:
                return network(
                    m, Network, shapes[index.indices(len(parts))[0]], tuple(parts[index])
                )
    return m.unknown(recipe)
