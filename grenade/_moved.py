"""A pickle names classes by their modules. These are the names in pickles of earlier releases."""

import sys
from importlib import import_module
from types import ModuleType

from grenade._base.shapes import spelled
from grenade._base.sizes import TIME
from grenade._model.layer import Layer, holding
from grenade._optim.rule import Rule

_MOVED = {
    "_errors": "_base.errors",
    "_runtime": "_base.runtime",
    "_sparse": "_base.sparse",
    "_tensors": "_base.tensors",
    "_descend": "_optim.descend",
    "_optimizer": "_optim.optimizer",
    "_optimizers": "_optim.optimizers",
    "_schedules": "_optim.schedules",
    "_running.blueprint": "_model.blueprint",
    "_trainer": "_training.trainer",
}
_CHANGED: dict[str, dict[str, object]] = {
    "_layer": {"Layer": Layer, "_layer_holding": holding},
    "_running.updating": {"Rule": Rule},
    "_shapes": {"Time": lambda offset, stride: spelled(((TIME + offset) // stride,))[0]},
}

for old, new in _MOVED.items():
    sys.modules[f"grenade.{old}"] = import_module(f"grenade.{new}")
for old, names in _CHANGED.items():
    vars(sys.modules.setdefault(f"grenade.{old}", ModuleType(f"grenade.{old}"))).update(names)
