"""What makes a module compute or train otherwise than its graph says."""

import contextlib
import itertools
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_INTERNAL = {*vars(nn.Module()), "_flat_weights"}
_WRITING_OPERATORS = "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"
_STATEFUL = int, float, random.Random, np.random.Generator, np.random.RandomState


class UnsupportedError(ValueError):
    """Why no network computes what a module does."""


def named(path: str, part: nn.Module) -> str:
    return f"module {path} ({type(part).__name__})" if path else "it"


def require_no_hooks(module: nn.Module) -> None:
    for hooks in _HOOKS:
        if getattr(nn.modules.module, f"_global{hooks}"):
            raise UnsupportedError(f"there are global {_described(hooks)}")
    for path, part in module.named_modules():
        for hooks in _HOOKS:
            if getattr(part, hooks):
                raise UnsupportedError(f"{named(path, part)} has {_described(hooks)}")
    for key, parameter in module.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise UnsupportedError(f"its {key} has hooks, which may change how it trains")


def _described(hooks: str) -> str:
    return f"{hooks.split('_')[1]} hooks, which may change what it computes"


def require_running_statistics(module: nn.Module) -> None:
    for path, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            if not part.track_running_stats:
                raise UnsupportedError(f"{named(path, part)}: track_running_stats must be True")
            if part.momentum is None:
                raise UnsupportedError(f"{named(path, part)}: momentum must be a number, not None")


def require_whole_ties(module: nn.Module) -> None:
    """Parameters that share memory must be one, unless both are frozen."""
    arrays = [pair for pair in module.named_parameters() if not pair[1].is_meta]
    arrays.sort(key=lambda pair: (str(pair[1].device), pair[1].data_ptr()))
    for (name, first), (other, second) in itertools.pairwise(arrays):
        end = first.data_ptr() + first.nbytes
        overlap = first.device == second.device and second.data_ptr() < end
        if overlap and (first.requires_grad or second.requires_grad):
            raise UnsupportedError(
                f"{name} and {other} are tied by their memory, and would train apart;"
                " make them one Parameter, or give one a copy of its own"
            )


def require_own_gradients(outputs: Any) -> None:
    waiting, seen = [getattr(y, "grad_fn", None) for y in pytree.tree_leaves(outputs)], set()
    while waiting:
        if isinstance(node := waiting.pop(), torch.autograd.function.BackwardCFunction):
            raise UnsupportedError(
                f"{type(node).__name__} is a gradient of its own, which would be lost"
            )
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]


def restoring_attributes(module: nn.Module) -> contextlib.AbstractContextManager[None]:
    """Also what the lists and dicts among them hold."""
    holders = [vars(part) for part in module.modules()]
    holders += [each for own in holders for each in own.values() if type(each) in (list, dict)]
    return restoring(holders)


@contextlib.contextmanager
def restoring(holders: list[Any]) -> Iterator[None]:
    """Puts back what each list or dict holds."""
    saved: list[tuple[Any, Any]] = [(holder, holder.copy()) for holder in holders]
    try:
        yield
    finally:
        for holder, contents in saved:
            holder.clear()
            (holder.extend if isinstance(holder, list) else holder.update)(contents)


class ReadOnly(TorchFunctionMode):
    """Refuses a change to any of a module's parameters or other tensors, before it is made."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        held = dict(module.named_parameters()) | _held_tensors(module)
        self._names = {_memory(x): name for name, x in held.items() if x.numel()}

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        if writes(function) and (name := self._names.get(_memory(arguments[0]))):
            raise UnsupportedError(
                f"its forward changes {name}; if only its first call does, call it once"
            )
        return function(*arguments, **named or {})


def writes(function: Any) -> bool:
    """Whether it changes its first argument."""
    name = getattr(function, "__name__", "")
    is_setter = function == Tensor.data.__set__  # type: ignore[attr-defined]
    is_method = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return is_setter or is_method or name in _WRITING_OPERATORS


def _memory(x: Any) -> int | None:
    is_dense = isinstance(x, Tensor) and x.layout == torch.strided
    return x.untyped_storage().data_ptr() if is_dense else None


@contextlib.contextmanager
def keeping_no_state(module: nn.Module, was_read: Callable[[Tensor], bool]) -> Iterator[None]:
    """Around a call. A graph would repeat one draw of Python's generators, or one count."""
    state, tensors = _python_state(module), _held_tensors(module)
    yield
    later_state, later_tensors = _python_state(module), _held_tensors(module)
    changed = [name for name, each in state.items() if later_state.get(name) != each]
    changed += [n for n, x in tensors.items() if later_tensors.get(n) is not x and was_read(x)]
    if changed:
        raise UnsupportedError(
            f"each call changes {changed[0]}, which a graph cannot: keep no state in forward, and"
            " draw random numbers with torch"
        )


def _held_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {
        f"{path}.{name}".lstrip("."): leaf
        for path, part in module.named_modules()
        for name, value in (vars(part) | part._buffers).items()
        if name not in _INTERNAL
        for leaf in pytree.tree_leaves(value)
        if isinstance(leaf, Tensor)
    }


def _python_state(module: nn.Module) -> dict[str, bytes]:
    state: dict[str, Any] = {
        "Python's random numbers": random.getstate(),
        "NumPy's random numbers": np.random.get_state(),  # noqa: NPY002
    }
    for path, part in module.named_modules():
        for name in vars(part).keys() - _INTERNAL:
            if own := [
                it for it in pytree.tree_leaves(vars(part)[name]) if isinstance(it, _STATEFUL)
            ]:
                state[f"{path}.{name}".lstrip(".")] = own
    return {name: pickle.dumps(value) for name, value in state.items()}
