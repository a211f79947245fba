"""What a trainer's file holds besides its network."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from grenade import _losses, _optim
from grenade._base.naming import name_in, tagged
from grenade._base.tensors import Tensors
from grenade._losses.augmentation import Augmentation
from grenade._losses.loss import Losses, Scaled
from grenade._losses.recordings import UsersFunction
from grenade._network import Network
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import Rules
from grenade._program.recording import RecordingCache
from grenade._running.weights import Average
from grenade._saving import augmentations, container, controls, functions, networks, optimizers
from grenade._saving.container import Arrays, FilePath
from grenade._saving.user_layers import UserLayers
from grenade._saving.values import NotPlainError, construct, count, decode, encode, field

_BUILT_IN: dict[str, type] = {
    name: getattr(package, name)
    for package in (_losses, _optim)
    for name in package.__all__
    if name not in ("Loss", "Optimizer")
}


RecordingCaches: TypeAlias = Mapping[UsersFunction, RecordingCache]


class Snapshot(NamedTuple):
    """A trainer's whole state, as files and pickles hold it."""

    network: Network
    optimizer: Optimizer
    loss: Losses
    clip_norm: float | None
    seed: int
    state: Tensors | None
    average: float | None = None
    averaged: Average | None = None
    rate_scale: float = 1.0
    plateaus: dict[str, tuple[float, int]] | None = None
    padding: dict[str, float | None] | None = None
    """What the training data was padded with, by input: see `Padding`."""
    weights_seen: dict[str, tuple[float, float]] | None = None
    """The total and the count of the weights in iterables so far, by loss: see `Weighting`."""
    augmentation: Augmentation | None = None


def save_trainer(
    snapshot: Snapshot,
    recording_caches: RecordingCaches,
    rules: Rules,
    path: FilePath,
    notes: Mapping[str, str],
) -> None:
    """`recording_caches` are those of its traced losses, and `rules` its optimizer's."""
    description, arrays = networks.take_apart(snapshot.network._ready)
    description["trainer"] = {
        "optimizer": _describe_optimizer(snapshot.optimizer, rules, arrays),
        "loss": _describe_loss(snapshot.loss, snapshot.network, recording_caches, arrays),
        "clip_norm": snapshot.clip_norm,
        "seed": snapshot.seed,
        **controls.describe(snapshot.average, snapshot.rate_scale, snapshot.plateaus),
        **controls.describe_data(snapshot.padding, snapshot.weights_seen),
        **augmentations.describe(snapshot.augmentation, recording_caches, snapshot.network, arrays),
    }
    arrays |= {f"state/{name}": array for name, array in (snapshot.state or {}).items()}
    if snapshot.averaged:
        arrays |= controls.arrays_of(snapshot.averaged, snapshot.network)
    container.write(path, description, arrays, notes)


def load_trainer(
    path: FilePath,
    optimizer: Optimizer | None,
    loss: Losses | None,
    layers: UserLayers,
    *,
    with_augment: bool = True,
) -> Snapshot:
    with container.reading(path) as contents:
        if "trainer" not in contents.description and (optimizer is None or loss is None):
            raise ValueError("it holds a network, not a trainer: pass optimizer= and loss=")
        network = networks.put_together(contents, layers)
        saved = field(contents.description, "trainer", dict, {"seed": network._seed})
        if optimizer is None:
            optimizer = _build_as(
                Optimizer, field(saved, "optimizer", dict), "optimizer", contents.arrays
            )
        elif not _has_schedule(saved.get("optimizer"), optimizer):
            if "trainer" in contents.description and _extends(saved.get("optimizer"), optimizer):
                optimizer._check_start(network.steps, is_new=False)
            else:
                network._ready.check_schedule(optimizer)
        if loss is None:
            loss = _build_loss(field(saved, "loss", dict), contents.arrays)
        clip_norm = saved.get("clip_norm")
        if clip_norm is not None and not 0 < field(saved, "clip_norm", float) < float("inf"):
            raise ValueError(f"its description has a clip_norm of {clip_norm}")
        state = _take_state(contents.arrays, network)
        seed, others = count(saved, "seed"), controls.build(saved, contents.arrays, network)
        if with_augment:
            others["augmentation"] = augmentations.build(saved, contents.arrays)
        return Snapshot(network, optimizer, loss, clip_norm, seed, state, **others)


def _extends(saved: object, optimizer: Optimizer) -> bool:
    """Whether it has the saved kind of schedule with other settings, as for a longer run."""
    match saved:
        case {"fields": {"rate": {"kind": kind}}}:
            return bool(kind == type(optimizer.rate).__name__)
    return False


def _has_schedule(saved: object, optimizer: Optimizer) -> bool:
    match saved:
        case {"fields": {"rate": rate}}:
            return bool(rate == _describe(optimizer.rate))
        case {"kind": "ByParameter"}:
            return saved == _describe(optimizer)
    return False


def _describe_optimizer(optimizer: Optimizer, rules: Rules, arrays: Arrays) -> object:
    """A rule of the user's own is described by its recordings."""
    recorded = (rule.recorded for rule in rules.each)

    def described(member: Optimizer | None) -> object:
        rule = member and next(recorded)
        if member and rule and not _is_built_in(member):
            return optimizers.describe(member, _describe(member.rate), rule, arrays)
        return _describe(member)

    return (
        _by_parameter(optimizer, described)
        if type(optimizer) is _optim.ByParameter
        else described(optimizer)
    )


def _describe_loss(
    loss: Any, network: Network, recording_caches: RecordingCaches, arrays: Arrays
) -> Any:
    def described(each: Any, tag: str) -> Any:
        if type(each) is Scaled:
            return {"factor": each.factor, "loss": described(each.loss, tag)}
        if isinstance(each, UsersFunction):
            return functions.describe(
                each, recording_caches[each], network._ready.spec, tag, arrays
            )
        return _describe(each)

    if isinstance(loss, Mapping):
        return {"each": {name_in(tag): described(each, tag) for tag, each in tagged(loss).items()}}
    return described(loss, "")


def _build_loss(saved: Any, arrays: Arrays) -> Any:
    match saved:
        case {"each": dict(losses)}:
            return {key: _build_loss(each, arrays) for key, each in losses.items()}
        case {"factor": int(factor) | float(factor), "loss": loss}:
            return construct(Scaled, "the loss", factor, _build_loss(loss, arrays))
        case {"scripts": _}:
            return functions.build(saved, arrays)
    return _build_as(_losses.Loss, saved, "loss", arrays)


def _describe(value: Any) -> object:
    """An optimizer, loss or schedule by its fields; the user's own by its name alone."""
    name = type(value).__name__
    if type(value) is _optim.ByParameter:
        return _by_parameter(value, _describe)
    if _is_built_in(value):
        fields = [f.name for f in dataclasses.fields(value) if f.init]
        return {"kind": name, "fields": {key: _describe(getattr(value, key)) for key in fields}}
    try:
        return encode(value, {})
    except NotPlainError:
        return {"user": str(getattr(value, "__name__", name))}


def _is_built_in(value: object) -> bool:
    return dataclasses.is_dataclass(value) and _BUILT_IN.get(type(value).__name__) is type(value)


def _by_parameter(optimizer: _optim.ByParameter, describe: Callable[[Any], object]) -> object:
    """The members are described in the order of their rules."""
    default = describe(optimizer.default)
    patterns = {pattern: describe(each) for pattern, each in optimizer.patterns.items()}
    return {"kind": "ByParameter", "default": default, "patterns": patterns}


def _build_as(base: type, saved: dict[str, object], argument: str, arrays: Arrays) -> Any:
    value = _build(saved, argument, arrays)
    if not isinstance(value, base):
        raise ValueError(f"its description has {value!r:.80} as the {argument}")
    return value


def _build(saved: object, argument: str, arrays: Arrays) -> object:
    match saved:
        case {"user": name}:
            raise ValueError(
                f"its {argument} uses your own code, {name!s:.80}, which a file cannot hold:"
                f" pass {argument}= to Trainer.load"
            )
        case {"kind": "ByParameter", "default": default, "patterns": dict(patterns)}:
            built = {pattern: _build(each, argument, arrays) for pattern, each in patterns.items()}
            return construct(
                _optim.ByParameter, "ByParameter", _build(default, argument, arrays), built
            )
        case {"rule": _, "fields": {"rate": rate}}:
            return optimizers.build(saved, _build(rate, argument, arrays), arrays)
        case {"kind": str(name), "fields": dict(fields)}:
            if name not in _BUILT_IN:
                raise ValueError(f"it uses {name!r:.80}, which this grenade lacks; is it newer?")
            values = {key: _build(value, argument, arrays) for key, value in fields.items()}
            return construct(_BUILT_IN[name], name, **values)
    return decode(saved, {})


def _take_state(arrays: Arrays, network: Network) -> Tensors | None:
    spec = network._ready.spec
    name, entry = next(iter(spec.state.entries.items()), ("", None))
    if entry is None or (first := arrays.get(f"state/{name}")) is None:
        return None
    layout = spec.state_layout(len(first) if first.ndim > len(entry.shape) else None)
    return Tensors(layout, networks.take_flat(arrays, "state/", layout, spec.dtype))
