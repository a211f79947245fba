"""Networks and trainers as safetensors files. docs/format.md describes them."""

from grenade._saving.networks import load, read_metadata, save
from grenade._saving.trainers import Snapshot, load_trainer, save_trainer
from grenade._saving.user_layers import UserLayers

__all__ = [
    "Snapshot",
    "UserLayers",
    "load",
    "load_trainer",
    "read_metadata",
    "save",
    "save_trainer",
]
