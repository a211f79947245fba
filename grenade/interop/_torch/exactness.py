"""What makes a module compute or train otherwise than its graph says."""

import contextlib
import itertools
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_STATEFUL = int, float, random.Random, np.random.Generator, np.random.RandomState


class UnsupportedError(ValueError):
    """Why no network computes what a module does."""


def require_no_hooks(module: nn.Module) -> None:
    for hooks in _HOOKS:
        if getattr(nn.modules.module, f"_global{hooks}"):
            raise UnsupportedError(f"there are global {_described(hooks)}")
    for path, part in module.named_modules():
        subject = f"module {path} ({type(part).__name__})" if path else "it"
        for hooks in _HOOKS:
            if getattr(part, hooks):
                raise UnsupportedError(f"{subject} has {_described(hooks)}")
    for key, parameter in module.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise UnsupportedError(f"its {key} has hooks, which may change how it trains")


def _described(hooks: str) -> str:
    return f"{hooks.split('_')[1]} hooks, which may change what it computes"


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


@contextlib.contextmanager
def keeping_no_state(module: nn.Module) -> Iterator[None]:
    """Around a call. A graph would repeat one draw of Python's generators, or one count."""
    before = _python_state(module)
    yield
    after = _python_state(module)
    if changed := [name for name, state in before.items() if after.get(name) != state]:
        raise UnsupportedError(
            f"each call changes {changed[0]}, which a graph cannot: draw with torch.rand, and keep"
            " no count in forward"
        )


def _python_state(module: nn.Module) -> dict[str, bytes]:
    state: dict[str, Any] = {
        "Python's random numbers": random.getstate(),
        "NumPy's random numbers": np.random.get_state(),  # noqa: NPY002
    }
    for path, part in module.named_modules():
        own = ((name, value) for name, value in vars(part).items() if isinstance(value, _STATEFUL))
        state |= {f"{path}.{name}".lstrip("."): value for name, value in own}
    return {name: pickle.dumps(value) for name, value in state.items()}
