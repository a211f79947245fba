"""Finds what is wrong with validation data before the first step, and not an epoch later.

Only the engine knows exactly what it accepts, and where padding lies. So a quick look at the
numbers picks out the doubtful samples, and those alone are run.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import are_indices
from grenade._base.sparse import Sparse
from grenade._base.warnings import warn
from grenade._losses.built_in import BinaryCrossEntropy, CrossEntropy
from grenade._losses.native import NativeLoss
from grenade._losses.objective import Objective
from grenade._losses.targets import unscaled
from grenade._losses.traced import UsersFunction
from grenade._running import execution
from grenade._running.masks import Arguments
from grenade._training.divergence import find_not_finite
from grenade._training.examples import Examples
from grenade._training.stepper import Stepper
from grenade.layers import Embedding


def screen(stepper: Stepper, examples: Examples) -> None:
    blueprint, has_warned = stepper.weights.blueprint, False
    # What a quick look cannot judge is all run: several inputs or outputs, or traced losses.
    is_plain = "" in blueprint.inputs.keys() & blueprint.outputs.keys()
    is_plain = is_plain and not isinstance(unscaled(stepper.loss).loss, UsersFunction)
    chunks, axis = [whole := slice(0, examples.count)], -1
    if not isinstance(stepper.loss, Objective):
        criterion: Any = stepper.read(**examples[:1])[1]
        chunks, axis = [*examples.chunks(whole)], criterion.terms[0].class_axis
    for chunk in chunks:
        part = examples[chunk]
        if is_plain and not (
            _doubts_inputs(stepper, part["x"]) or _doubts_targets(stepper, part, axis)
        ):
            continue
        batch, goal = stepper.read(**part)
        execution.evaluate(stepper.weights, batch, goal)
        if not (math.isfinite(batch.ports["loss"][0]) or has_warned):
            rows = np.arange(chunk.start, chunk.stop) if examples.is_aligned else None
            if culprit := find_not_finite(stepper, examples.given, rows):
                warn(f"the validation loss will not be finite: its {culprit}")
                has_warned = True


def _doubts_inputs(stepper: Stepper, x: NDArray[Any] | Sparse) -> bool:
    blueprint = stepper.weights.blueprint
    if isinstance(x, Sparse):
        x._checked_indices(int(blueprint.input_shape[0]))
        return not np.isfinite(x._values).all()
    counts = [node.layer.count for node in blueprint.nodes if isinstance(node.layer, Embedding)]
    if blueprint.takes_indices:
        return not counts or not are_indices(x, min(counts)).all()
    return x.dtype.kind == "f" and not np.isfinite(x).all()


def _doubts_targets(stepper: Stepper, part: Arguments, axis: int) -> bool:
    loss, y, shape = unscaled(stepper.loss).loss, part["y"], stepper.weights.blueprint.output_shape
    if isinstance(loss, CrossEntropy) and y.ndim <= len(shape):
        classes = size if isinstance(size := shape[axis], int) else 0
        return not (are_indices(y, classes) | (y == loss.ignore_index)).all()
    if isinstance(loss, CrossEntropy) and not np.allclose(y.sum(axis), 1):
        return True
    if isinstance(loss, CrossEntropy | BinaryCrossEntropy):
        return not ((y >= 0) & (y <= 1)).all()
    return isinstance(loss, NativeLoss) and not np.isfinite(y).all()
