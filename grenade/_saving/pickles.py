"""Opens the pickles of fitted estimators that earlier releases wrote.

A pickle names classes and functions by their modules, some of which have since moved. It names its
estimator first, so `grenade.sklearn` imports this, and `import grenade` does not.
"""

import dataclasses
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from grenade._base.shapes import spelled
from grenade._base.sizes import TIME
from grenade._model.spec import ModelSpec
from grenade._program.trees import tree_leaves
from grenade.layers._layer import Layer

_MOVED = {
    "_layer": {"_layer_holding": "layers._layer:holding"},
    "_losses.loss": {"TracedLoss": "_losses.traced:TracedLoss"},
    "_losses.targets": {"Scaled": "_losses.loss:Scaled"},
    "_model.codeless": {name: f"layers._codeless:{name}" for name in ("Unsaved", "_blank")},
    "_model.layer": {"holding": "layers._layer:holding"},
    "_model.module": {"Lambda": "layers._module:Lambda"},
    "_optimizers": {name: f"_optim:{name}" for name in import_module("grenade._optim").__all__},
    "_schedules": {name: f"_optim:{name}" for name in import_module("grenade._optim").__all__},
    "_program.scripts.repertoire": {
        "Input": "_program.recording.cache:Input",
        "Occasion": "_program.recording.cache:CallSignature",
        "Repertoire": "_program.recording.cache:RecordingCache",
    },
    "_program.scripts.script": {
        "Script": "_program.recording.replay:Recording",
        "Step": "_program.recording.replay:RecordedCall",
        "Value": "_program.recording.replay:Reference",
    },
    "_running.updating": {"Rule": "_optim.rule:Rule"},
}
"""By old module and old name: where each is now."""


def upgrade_layers(value: Any) -> None:
    """Gives the layers in it, and their parts, the attributes that they have today."""
    for layer in (leaf for leaf in tree_leaves(value) if isinstance(leaf, Layer)):
        attributes = vars(layer)
        if "_repertoire" in attributes:
            attributes["_recording_cache"] = attributes.pop("_repertoire")
        if dataclasses.is_dataclass(layer) and layer._kind_name:
            for field in dataclasses.fields(layer):
                attributes.setdefault(field.name, field.default)
        upgrade_layers([*attributes.values()])


def _spec(description: Layer, *settings: Any) -> ModelSpec:
    upgrade_layers(description)
    return ModelSpec(description, *settings)


def _time(offset: int, stride: int) -> object:
    return spelled(((TIME + offset) // stride,))[0]


def _provide(module: str, name: str, value: object) -> None:
    full_name = f"grenade.{module}"
    setattr(sys.modules.setdefault(full_name, ModuleType(full_name)), name, value)


for old_module, names in _MOVED.items():
    for old_name, place in names.items():
        new_module, new_name = place.split(":")
        _provide(old_module, old_name, getattr(import_module(f"grenade.{new_module}"), new_name))
_provide("_model.blueprint", "Blueprint", _spec)
_provide("_running.blueprint", "Blueprint", _spec)
_provide("_shapes", "Time", _time)
