"""Runs a module beside its network, for what its trace cannot show."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

import grenade as g
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import Shape, has_time
from grenade.interop._torch import tracing
from grenade.interop._torch.exactness import UnsupportedError
from grenade.interop._torch.graph import array_of
from grenade.interop._torch.tracing import EXAMPLE_BATCH, EXAMPLE_STEPS

_LARGEST = 2**14  # samples or steps


class Sizes(NamedTuple):
    batch: int = EXAMPLE_BATCH
    steps: int = EXAMPLE_STEPS


class Trials:
    def __init__(self, module: nn.Module, inputs: Mapping[str, Shape], dtypes: Any) -> None:
        self._module, self._inputs, self._dtypes = module, inputs, dtypes
        self._has_time = any(map(has_time, inputs.values()))
        # A trace assumes that no free size is 1.
        self.sizes = {Sizes(batch=1), *([Sizes(steps=1)] if self._has_time else [])}
        """Those at which the module may do otherwise than it was traced to."""
        self._in_training: set[Sizes] = set()
        """Those of them that only its training asks about."""

    def require_repeatable(self) -> None:
        batches = self._batches(Sizes())
        for training in False, True:
            first, second = (self._theirs(batches, training=training) for _ in range(2))
            if not all(map(_agree, first, second)):
                raise UnsupportedError(
                    "two calls on the same input differ: keep no state in forward, and draw random"
                    " numbers with torch"
                )

    def add(self, conditions: list[Any], program: ExportedProgram, *, training: bool) -> None:
        """The conditions of inference come first."""
        found = {*_counterexamples(conditions, batch_symbols(program))} - self.sizes
        self._in_training |= {sizes for sizes in found if training and 1 not in sizes}
        self.sizes |= found

    def require_agreement(self, net: g.Network) -> None:
        spec = net._ready.spec
        for sizes in sorted(self.sizes):
            if spec.is_random_in_inference:
                agrees = True
            elif sizes.batch != EXAMPLE_BATCH:
                agrees = self._ignores_batch(sizes)
            else:
                agrees = self._agrees(net, sizes, training=False)
            if spec.is_random:  # and so the two cannot be compared
                agrees &= sizes not in self._in_training
            elif 1 not in sizes:
                agrees &= self._agrees(net, sizes, training=True)
            if not agrees:
                length = f" of {sizes.steps} steps" if self._has_time else ""
                raise UnsupportedError(
                    f"what it computes depends on a size: for a batch of {sizes.batch}{length} it"
                    " differs from its trace"
                )

    def _ignores_batch(self, sizes: Sizes) -> bool:
        """Whether a sample's result is what it is in a batch of the size that was traced."""
        batches = self._batches(sizes._replace(batch=max(sizes.batch, EXAMPLE_BATCH)))
        first, second = (
            self._theirs({tag: x[:count] for tag, x in batches.items()}, training=False)
            for count in (sizes.batch, EXAMPLE_BATCH)
        )
        pairs = zip(first, second, strict=False)
        return all(_agree(a.flatten()[: b[0].numel()], b[0].flatten()) for a, b in pairs)

    def _agrees(self, net: g.Network, sizes: Sizes, *, training: bool) -> bool:
        """Where either has no result, none is wrong."""
        if not (theirs := self._theirs(batches := self._batches(sizes), training=training)):
            return True
        x = untagged({tag: array_of(batch, tag) for tag, batch in batches.items()})
        try:
            ours = net.run_forwards(x)[1] if training else net.predict(x)
        except (ValueError, IndexError):
            return True
        return all(map(_agree, tagged(ours).values(), theirs))

    def _batches(self, sizes: Sizes) -> dict[str, Tensor]:
        """Floats are wide enough to meet any clipping."""
        batches = tracing.examples(self._module, self._inputs, self._dtypes, *sizes)
        generator = torch.Generator().manual_seed(0)
        for x in filter(Tensor.is_floating_point, batches.values()):
            x.copy_(4 * torch.randn(x.shape, generator=generator))
        return batches

    def _theirs(self, batches: dict[str, Tensor], *, training: bool) -> list[Tensor]:
        try:
            outputs = tracing.run(self._module, batches, training=training)
        except UnsupportedError:
            raise
        except Exception:
            return []
        return [y.detach() for y in pytree.tree_leaves(outputs) if isinstance(y, Tensor)]


def _agree(found: Any, tensor: Tensor) -> bool:
    found = array_of(found, "output") if isinstance(found, Tensor) else found
    expected = array_of(tensor, "output").astype(float)
    digits = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0
    is_finite = np.isfinite(expected)
    scale = np.abs(expected[is_finite]).max(initial=1e-2)
    return found.shape == expected.shape and np.allclose(
        found[is_finite], expected[is_finite], 0, max(1e-3, 50 * digits) * scale
    )


def batch_symbols(program: ExportedProgram) -> set[Any]:
    """None if the size of the batch has become a number."""
    sizes = [node.meta["val"].shape[0] for node in tracing.inputs_of(program)]
    symbols = [n.node.expr.free_symbols if isinstance(n, torch.SymInt) else () for n in sizes]
    return set().union(*symbols) if all(symbols) else set()


def _counterexamples(conditions: list[Any], batches: set[Any]) -> Iterator[Sizes]:
    """For each condition on the free sizes, sizes that break it."""
    for condition in conditions:
        numbers = {abs(int(n)) for n in condition.atoms() if n.is_Integer}
        near = {*range(2, 65), *(n + change for n in numbers for change in (-1, 0, 1))}
        counts = sorted(count for count in near if 1 < count <= _LARGEST)
        for sizes in *(Sizes(steps=n) for n in counts), *(Sizes(batch=n) for n in counts):
            known = {
                s: sizes.batch if s in batches else sizes.steps for s in condition.free_symbols
            }
            with contextlib.suppress(ZeroDivisionError):  # in a sequence that is too short
                if not condition.subs(known):
                    yield sizes
                    break
