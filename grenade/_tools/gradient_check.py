"""Compares a layer's backward pass with finite differences of its forward pass."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from grenade._base.arrays import as_numbers
from grenade._base.checking import checked
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import InputsLike
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT64, ArrayLike, Floats
from grenade._tools.random_input import random_input
from grenade.layers._layer import Layer

_SAMPLES, _SPARE_STEPS = 3, 3
_MOST_ELEMENTS = 256  # of one array, tried one by one
_STEP_SIZES = 1e-5, 1e-7  # the second is for a first that crosses several kinks
_ROUNDING = 32 * float(np.finfo(np.float64).eps)


@checked
def check_gradients(
    layer: Layer,
    shape: InputsLike,
    *,
    x: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    training: bool = True,
    seed: int = 0,
    tolerance: float = 1e-5,
) -> None:
    """Raises `AssertionError` if a gradient of `layer` disagrees with finite differences.

    It runs a float64 copy, whose parameters are moved a little first, since ones and zeros hide
    mistakes. The gradients of the input and of every parameter are compared, element by element. A
    large array is compared at some elements and along random directions, which involve them all.

    Indices and frozen parameters have no gradient to check. `Embedding`'s `max_norm` and
    `scale_by_frequency` depart from the true gradient on purpose, and so fail.

    Args:
        layer: Any layer, usually a `CustomLayer`.
        shape: The shape of one sample.
        x: The input to check on. None is a random batch.
        lengths: How many steps of each padded sequence are real, as (batch,).
        training: Whether to check in training mode.
        seed: Decides the random batch, the weights and the directions.
        tolerance: The error that is allowed, as a share of the largest gradient in the array.

    Examples:
        >>> g.check_gradients(g.GRU(3, 4), ("time", 3))
    """
    if not 0 < tolerance < 1:
        raise ValueError(f"check_gradients: tolerance must be between 0 and 1, not {tolerance}")
    ready = layer.initialized(shape, seed=seed, dtype=FLOAT64)
    spec, check = ready._ready.spec, _Check(training, seed, tolerance)
    if not (fault := check.first_fault(ready, x, lengths)):
        return
    # One layer's mistake spoils the gradients of all before it, so look for it on its own.
    for node in reversed(spec.nodes[1:]):
        if not node.children and node.shape and isinstance(node.layer, Layer):
            alone = node.layer.initialized(node.shape, seed=seed, dtype=FLOAT64)
            try:
                own = check.first_fault(alone, None, None)
            except (ValueError, ArithmeticError):  # random inputs are not what it takes
                continue
            if own:
                raise AssertionError(f"{node.place}: {own}")
    raise AssertionError(f"{spec.root.place}: {fault}")


class _Check(NamedTuple):
    training: bool
    seed: int
    tolerance: float

    def first_fault(
        self, layer: Layer, given: ArrayLike | None, lengths: ArrayLike | None
    ) -> str | None:
        spec, rng = layer._ready.spec, np.random.default_rng(self.seed)
        if given is None:
            samples = _SAMPLES if lengths is None else int(np.size(lengths))
            longest = 0 if lengths is None else int(np.max(lengths, initial=0))
            steps = max(spec.fewest_steps.get("", 1) + _SPARE_STEPS, longest)
            given = random_input(spec, samples, steps, rng)
        xs = {tag: as_numbers(each, f"x{tag}") for tag, each in tagged(given).items()}
        own = Tensors(spec.parameters, layer._ready.parameters)
        parameters = {name: _nudged(array, rng) for name, array in own.items()}
        layer = layer.with_parameters(parameters)
        options = {"training": self.training, "seed": self.seed, "lengths": lengths}

        def run(layer: Layer, xs: dict[str, Any]) -> tuple[Any, Any]:
            return layer.run_forwards(untagged(xs), **options)  # type: ignore[arg-type]

        def output_with(name: str, array: Floats) -> Floats:
            return _joined(run(layer.with_parameters(parameters | {name: array}), xs)[1])

        def output_at(tag: str, x: Floats) -> Floats:
            return _joined(run(layer, xs | {tag: x})[1])

        tape, y = run(layer, xs)
        if not np.isfinite(_joined(y)).all():
            raise ValueError(
                f"check_gradients: {spec.root.place} gives outputs that are not finite;"
                " pass inputs that suit it as x="
            )
        dy = untagged({tag: rng.standard_normal(each.shape) for tag, each in tagged(y).items()})
        gradients, dx = layer.run_backwards(tape, dy)
        compare = partial(self._compare, y=_joined(y), dy=_joined(dy), rng=rng)
        for name in reversed(parameters):
            if name not in spec.frozen and (
                fault := compare(partial(output_with, name), parameters[name], gradients[name])
            ):
                return f"the gradient of {name!r} {fault}"
        for tag, slope in tagged({} if spec.takes_indices else dx).items():
            if fault := compare(partial(output_at, tag), xs[tag].astype(FLOAT64), slope):
                return f"the gradient of the input{tag} {fault}"
        return None

    def _compare(
        self,
        output: Callable[[Floats], Floats],
        point: Floats,
        gradient: Floats,
        *,
        y: Floats,
        dy: Floats,
        rng: "np.random.Generator",
    ) -> str | None:
        """How `gradient` differs from that of ⟨output, dy⟩ at `point`, if it does."""
        if not np.isfinite(gradient).all():
            return "is not finite"
        largest, noise = np.abs(gradient).max(initial=0), _ROUNDING * np.linalg.norm(y * dy)
        for where, direction in _directions(point.shape, rng):
            claimed = np.vdot(gradient, direction)
            scale = np.fmax(1, np.abs(point[direction != 0]).mean())  # padding may hold NaN
            found = []
            for step in np.multiply(_STEP_SIZES, scale if np.isfinite(scale) else 1):
                slopes = [np.vdot(output(point + h * direction) - y, dy) / h for h in (step, -step)]
                # At a kink, any slope between the two sides' is right.
                allowed = self.tolerance * max(largest, abs(claimed)) + noise / step
                if min(slopes) - allowed <= claimed <= max(slopes) + allowed:
                    break
                found.append(np.mean(slopes))
            else:
                return f"is {claimed:.7g} {where}, but finite differences give {found[0]:.7g}"
        return None


def _joined(outputs: Any) -> Floats:
    return np.concatenate([each.ravel() for each in tagged(outputs).values()])


def _nudged(array: Floats, rng: "np.random.Generator") -> Floats:
    """Each element keeps its sign, unless it is zero."""
    change = rng.uniform(-0.25, 0.25, array.shape)
    return np.where(array == 0, change, array * (1 + change))


def _directions(shape: tuple[int, ...], rng: "np.random.Generator") -> Iterator[tuple[str, Floats]]:
    size = int(np.prod(shape))
    for element in np.sort(rng.choice(size, min(size, _MOST_ELEMENTS), replace=False)):
        direction = np.zeros(shape)
        direction.flat[element] = 1
        yield f"at {list(map(int, np.unravel_index(element, shape)))}", direction
    for _ in range(2 if size > _MOST_ELEMENTS else 0):
        yield "along a random direction", rng.choice([-1.0, 1.0], shape)
