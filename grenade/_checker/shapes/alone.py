"""A module that is checked on its own, with whatever its `forward` could be given."""

from collections.abc import Callable
from typing import Any, Self

from grenade._base.errors import ShapeError
from grenade._checker.machine import Machine
from grenade._checker.shapes import fitting, hints, modules, recipes
from grenade._checker.shapes.guesses import CannotKnow, Choices
from grenade._checker.values import FunctionValue, Instance, Recipe, Unknown
from grenade._model.tree import call
from grenade.layers._layer import Layer


class _Caller(Layer):
    """Calls its one part as another module could: with more than x, and for any result."""

    def __init__(self, module: Layer, name: str | None, others: list[str]) -> None:
        self.module, self.name, self.others = module, name, others

    def _map_children(self, function: Callable[[str, Any], Any]) -> Self:
        return self._altered(module=function("", self.module))

    def forward(self, x: Any) -> Any:
        first, *rest = (x if name == self.name else Unknown(name) for name in self.others)
        call(self._site.node.children[0], self._site.run, first, *rest)
        return x


def check(m: Machine, module: Instance) -> None:
    recipe = modules.snapshot(m, module, of_modules=True)
    if not isinstance(recipe, Recipe):
        return
    forward: FunctionValue = module.kind.members["forward"]
    declared = forward.node.args
    names = [each.arg for each in (*declared.posonlyargs, *declared.args)][1:]
    contract = hints.contract_of(m, forward, m.memory.read(module) or {})
    name = next((name for name in names if name in contract), None)
    errors = []
    for form in fitting.forms(hints.axes_of(contract[name], are_ints=False) if name else (1,)):

        def run(path: Choices, form: fitting.Form = form) -> None:
            caller = _Caller(recipes.build(recipe, path), name, names)
            fitting.inferred(m, caller, fitting.guessed(form, path), path, recipe.count)

        try:
            return fitting.first_fit(run)  # type: ignore[no-any-return]
        except CannotKnow:
            return
        except ShapeError as error:
            errors.append(error)
    if errors:
        m.fail(*fitting.culprit(recipe, errors[0]))
