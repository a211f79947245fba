"""What makes a module compute or train otherwise than its type and settings say."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import nn

from grenade.interop._torch import modules

OWN_CODE = "its {} method is its own"

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_METHODS = "forward", "_conv_forward", "__call__", "_call_impl", "__iter__"
_KNOWN_SOURCES = "torch.nn.", modules.__name__


class UnsupportedError(Exception):
    """Why no layer computes what a module does."""


def require_no_hooks(module: nn.Module) -> None:
    for hooks in _HOOKS:
        kind = f"{hooks.split('_')[1]} hooks, which may change what it computes"
        if getattr(module, hooks):
            raise UnsupportedError(f"it has {kind}")
        if getattr(nn.modules.module, f"_global{hooks}"):
            raise UnsupportedError(f"there are global {kind}")
    for name, parameter in module.named_parameters(recurse=False):
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise UnsupportedError(f"its {name} has hooks, which may change how it trains")


def require_unaltered(module: nn.Module) -> None:
    require_no_hooks(module)
    for name in _METHODS:
        if (method := getattr(module, name, None)) is not None:
            # functools.wraps copies a function's __module__, but not its globals.
            source = getattr(method, "__globals__", {}).get("__name__", "")
            is_own = getattr(method, "__self__", None) is module
            if not is_own or not source.startswith(_KNOWN_SOURCES):
                raise UnsupportedError(OWN_CODE.format(name))


def is_frozen(module: nn.Module) -> bool:
    """Whether it has parameters and none of them learns. A layer cannot be frozen in part."""
    learning = {parameter.requires_grad: name for name, parameter in module.named_parameters()}
    if len(learning) > 1:
        raise UnsupportedError(
            f"its {learning[False]} is frozen and its {learning[True]} is not;"
            " call requires_grad_() on the whole module"
        )
    return False in learning


class _Span(NamedTuple):
    """The memory of one parameter, in one place in the model."""

    device: str
    start: int
    stop: int
    name: str
    owner: int
    learns: bool


def _overlaps(arrays: Iterable[tuple[str, nn.Parameter, object]]) -> Iterator[tuple[_Span, _Span]]:
    """The pairs of named parameters that share memory, unless both are frozen."""
    spans = [
        _Span(
            str(a.device), a.data_ptr(), a.data_ptr() + a.nbytes, name, id(owner), a.requires_grad
        )
        for name, a, owner in arrays
    ]
    for first, second in itertools.pairwise(sorted(spans)):
        overlap = first.device == second.device and second.start < first.stop
        if overlap and (first.learns or second.learns) and first.device != "meta":
            yield first, second


def require_whole_ties(model: nn.Module) -> None:
    for first, second in _overlaps((name, a, a) for name, a in model.named_parameters()):
        raise UnsupportedError(
            f"{first.name} and {second.name} are tied by their memory, and would train apart;"
            " make them one Parameter, or give one a copy of its own"
        )


def check_sharing(model: nn.Module) -> None:
    """Each layer has weights of its own, so any that a model shares would train apart."""
    arrays = (
        (name, array, module)
        for place, module in model.named_modules(remove_duplicate=False)
        for name, array in module.named_parameters(place, recurse=False, remove_duplicate=False)
    )
    for first, second in _overlaps(arrays):
        raise ValueError(
            f"the module cannot be converted: {first.name} and {second.name} are tied, and would"
            " train apart; give one a copy of its own, or freeze both with requires_grad_(False)"
        )
