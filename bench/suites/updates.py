"""MXNet's update operators, at the shapes of its opperf benchmark."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from bench import ceilings
from bench.case import (
    BANDWIDTH,
    GRENADE,
    Array,
    Case,
    Form,
    Timed,
    dimensions,
    no_evidence,
    probe,
    random_array,
)

# The last is beyond the caches of most processors.
_SHAPES = (1024, 1024), (10000, 1), (10000, 100), (4096, 4096)
_RATE, _DECAY, _MOMENTUM = 0.01, 0.01, 0.9
_GROUPS = 4  # the multi_* operators get the rows as this many tensors


@dataclass(frozen=True)
class _Operator:
    name: str
    states: int  # tensors after the weight and gradient, a master copy aside
    torch: str | None = None  # the optimizer with the same rule

    @property
    def mixed(self) -> bool:
        return "mp_" in self.name

    @property
    def has_momentum(self) -> bool:
        return "_mom_" in self.name or "signum" in self.name

    def bytes_per_element(self, dtype: str) -> tuple[int, int]:
        """Held, and read or written by one call."""
        if self.mixed:  # float16 weights are only written
            return 4 + 4 * (self.states + 1), 4 + 8 * (self.states + 1)
        size = np.dtype(dtype).itemsize
        return size * (self.states + 2), size * (2 * self.states + 3)


_OPERATORS = (
    _Operator("sgd_update", 0, "SGD"),
    _Operator("sgd_mom_update", 1, "SGD"),
    _Operator("mp_sgd_update", 0),
    _Operator("mp_sgd_mom_update", 1),
    _Operator("multi_sgd_update", 0, "SGD"),
    _Operator("multi_sgd_mom_update", 1, "SGD"),
    _Operator("multi_mp_sgd_update", 0),
    _Operator("multi_mp_sgd_mom_update", 1),
    _Operator("signsgd_update", 0),
    _Operator("signum_update", 1),
    _Operator("rmsprop_update", 1, "RMSprop"),
    _Operator("rmspropalex_update", 3, "RMSprop"),
    _Operator("ftml_update", 3),
    _Operator("ftrl_update", 2),
    _Operator("adam_update", 2, "Adam"),
)


def _groups(operator: _Operator, shape: tuple[int, int], dtype: str) -> list[list[Array]]:
    """The operator's tensors, for each weight. States start at zero, so none turns to NaN."""
    count = _GROUPS if operator.name.startswith("multi_") else 1
    shape = shape[0] // count, shape[1]
    narrow, wide = ("float16", "float32") if operator.mixed else (dtype, dtype)
    groups = []
    for index in range(count):
        weight, gradient = (random_array(shape, narrow, seed=2 * index + n) for n in (0, 1))
        states = [np.zeros(shape, wide) for _ in range(operator.states)]
        master = [weight.astype(wide)] if operator.mixed else []
        groups.append([weight, gradient, *states, *master])
    return groups


def _evidence(operator: _Operator, weight: Array) -> Any:
    """Only under SGD do both libraries have the same formula, to the last term."""
    return (lambda _: probe(weight)) if operator.torch == "SGD" else no_evidence


def _with_grenade(operator: _Operator, shape: tuple[int, int], dtype: str) -> Timed:
    from grenade import updates

    groups = _groups(operator, shape, dtype)
    keywords: dict[str, Any] = {"lr": _RATE, "wd": _DECAY}
    if len(groups) > 1:
        keywords = {"lrs": [_RATE] * _GROUPS, "wds": [_DECAY] * _GROUPS, "num_weights": _GROUPS}
    if operator.has_momentum:
        keywords["momentum"] = _MOMENTUM
    if operator.name == "ftml_update":
        keywords["t"] = 1
    tensors = [tensor for group in groups for tensor in group]
    run = partial(getattr(updates, operator.name), *tensors, **keywords)
    return Timed(run, evidence=_evidence(operator, tensors[0]))


def _with_torch(operator: _Operator, shape: tuple[int, int], dtype: str) -> Timed:
    import torch

    groups = _groups(operator, shape, dtype)
    parameters = [torch.from_numpy(group[0]) for group in groups]
    for parameter, group in zip(parameters, groups, strict=True):
        parameter.grad = torch.from_numpy(group[1])
    keywords: dict[str, Any] = {"fused": True}
    if operator.torch == "RMSprop":  # which has no fused form
        keywords = {"centered": True, "momentum": _MOMENTUM} if operator.states > 1 else {}
    if operator.has_momentum:
        keywords["momentum"] = _MOMENTUM
    optimizer = getattr(torch.optim, str(operator.torch))
    step = optimizer(parameters, lr=_RATE, weight_decay=_DECAY, **keywords).step
    return Timed(step, evidence=_evidence(operator, groups[0][0]))


def cases(dtype: str) -> Iterator[Case]:
    for shape in _SHAPES:
        for operator in _OPERATORS:
            held, moved = (prod(shape) * size for size in operator.bytes_per_element(dtype))
            forms = [
                Form(GRENADE, partial(_with_grenade, operator, shape, dtype)),
                Form(BANDWIDTH, partial(ceilings.bandwidth, held, moved)),
            ]
            if operator.torch:
                name = "plain" if operator.torch == "RMSprop" else "fused"
                forms.append(Form("torch", partial(_with_torch, operator, shape, dtype), name))
            name = f"{dimensions(shape)}/{operator.name}"
            yield Case(name, forms, quick=shape == (10000, 1), bytes_moved=moved)
