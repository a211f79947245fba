"""Synchronous data-parallel training. mpi4py is imported only for a communicator.

An error on one rank never leaves the others waiting. Every collective opens with a header, which
has one size whatever it is for. So a rank that fails anywhere can join the next collective, without
knowing which that is, and say that it has failed.
"""

import contextlib
import pickle
import signal
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.errors import DivergenceError
from grenade._base.tensors import Tensors
from grenade._base.types import Floats, named
from grenade._batch.feed import Feed
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import Rules
from grenade._plan import Ports
from grenade._running.weights import Average, Weights
from grenade.layers import Embedding

if TYPE_CHECKING:
    from mpi4py import MPI

    Communicator: TypeAlias = MPI.Intracomm
else:
    Communicator = named("Intracomm", "mpi4py.MPI")

_Value = TypeVar("_Value")
_MOST_FIGURES = 4
_FAILED = -1
_PIECE_BYTES = 2**30  # MPI counts in 32-bit integers


class ProcessGroup:
    """The processes that train a network together, which all make the same calls in one order.

    This base class is a group of one.
    """

    rank = 0
    size = 1

    def share(self, count: int) -> slice:
        """This rank's part of `count` samples. The parts follow one another in order of rank."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def together(self) -> AbstractContextManager[None]:
        """An error raised inside is raised on the other ranks too, when they next wait for us."""
        return contextlib.nullcontext()

    def gather(self, purpose: str, value: _Value) -> list[_Value]:
        """Every rank's value."""
        return [value]

    def require_same(self, purpose: str, **values: object) -> None:
        first, *others = self.gather(purpose, values)
        for rank, theirs in enumerate(others, 1):
            for name, value in theirs.items():
                if value != first[name]:
                    raise ValueError(
                        f"every rank must have the same {name.replace('_', ' ')}: rank 0 has"
                        f" {first[name]!s:.300}, and rank {rank} has {value!s:.300}"
                    )


class _Collective:
    """A collective whose header has been exchanged, and which lasts until the end of a `with`."""

    def __init__(self, figures: Floats, ending: contextlib.ExitStack) -> None:
        self._figures, self._ending = figures, ending

    def __enter__(self) -> Floats:
        return self._figures

    def __exit__(self, *error: Any) -> None:
        self._ending.__exit__(*error)


class MPIGroup(ProcessGroup):
    def __init__(self, communicator: object) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise ImportError("a communicator needs mpi4py: pip install mpi4py") from error
        if not isinstance(communicator, MPI.Intracomm) or communicator == MPI.COMM_NULL:
            raise TypeError(
                "communicator must be one of mpi4py's, such as MPI.COMM_WORLD,"
                f" not {communicator!r:.80}"
            )
        self._world, self._in_place = communicator, MPI.IN_PLACE
        self.rank, self.size = communicator.Get_rank(), communicator.Get_size()
        self._depth = 0
        self._known: BaseException | None = None  # an error that every rank is already raising

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        except BaseException as error:
            if error is not self._known:
                self._known = error
                with _interrupts_deferred():
                    self._exchange_headers(_FAILED, ())
                    self._world.allgather(_packed(error))
            raise
        finally:
            self._depth -= 1
            self._known = self._known if self._depth else None

    def collective(self, purpose: str, *figures: float) -> _Collective:
        """Gives each figure by rank. What is done inside must fail on every rank or on none."""
        # Not a generator, which would turn another rank's StopIteration into a new error.
        with contextlib.ExitStack() as stack:
            stack.enter_context(_interrupts_deferred())
            stack.push(self._note_shared_error)
            table = self._exchange_headers(zlib.crc32(purpose.encode()), figures)
            if len(purposes := set(table[:, 0].tolist())) > 1:
                raise self._disagreement(purpose, _FAILED in purposes)
            return _Collective(table.T[1 : 1 + len(figures)], stack.pop_all())

    def _note_shared_error(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._known = error

    def gather(self, purpose: str, value: _Value) -> list[_Value]:
        with self.collective(purpose):
            return self.all_gather(value)

    # These three are for inside a `collective`.

    def all_gather(self, value: _Value) -> list[_Value]:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        # MPI counts all the ranks' bytes together, so for a large value only its size goes first.
        parts = self._world.allgather(data if len(data) * self.size <= _PIECE_BYTES else len(data))
        for rank, part in enumerate(parts):
            if isinstance(part, int):
                parts[rank] = bytearray(data if rank == self.rank else part)
                self.broadcast(np.frombuffer(parts[rank], np.uint8), rank)
        return [pickle.loads(part) for part in parts]

    def all_reduce(self, vector: Floats) -> None:
        for piece in _pieces(vector):
            self._world.Allreduce(self._in_place, piece)

    def broadcast(self, vector: NDArray[Any], root: int = 0) -> None:
        for piece in _pieces(vector):
            self._world.Bcast(piece, root)

    def _exchange_headers(self, purpose: int, figures: tuple[float, ...]) -> Floats:
        table = np.zeros((self.size, 1 + _MOST_FIGURES))
        table[self.rank, : 1 + len(figures)] = purpose, *figures
        self._world.Allgather(self._in_place, table)
        return table

    def _disagreement(self, purpose: str, has_failure: bool) -> BaseException:
        reports: list[Any] = self._world.allgather(None if has_failure else purpose)
        if has_failure:
            rank = next(rank for rank, report in enumerate(reports) if report)
            return _unpacked(rank, *reports[rank])
        places = "; ".join(f"rank {rank} is at {report}" for rank, report in enumerate(reports))
        return RuntimeError(f"the ranks must make the same calls on as many batches, but {places}")


def group_for(communicator: Communicator | None) -> ProcessGroup:
    if communicator is None:
        return ProcessGroup()
    group = MPIGroup(communicator)
    return group if group.size > 1 else ProcessGroup()


class GradientReduction:
    """Adds up the gradients of the ranks' shards, so that all apply the same update."""

    def __init__(
        self,
        group: MPIGroup,
        weights: Weights,
        average: Average | None,
        optimizer: Optimizer,
        rules: Rules,
    ) -> None:
        """Overwrites the weights and their average with those of rank 0."""
        spec = weights.spec
        for node in spec.nodes:
            layer = node.layer
            if isinstance(layer, Embedding) and layer.scale_by_frequency and not node.frozen:
                raise ValueError(
                    f"{node.place} has scale_by_frequency, which needs the whole batch on one rank"
                )
        self._group, self._weights = group, weights
        self._has_several_rates = len(optimizer._members) > 1
        group.require_same(
            "a new network",
            layers=[type(node.layer).__name__ for node in spec.nodes],
            shapes={name: entry.shape for name, entry in spec.parameters.entries.items()},
            buffers=spec.buffers.size,
            dtype=spec.dtype,
            optimizer=((optimizer._state_name, rules.slots), optimizer._fixed_settings.tolist()),
            formulas_of_the_optimizer=[each.digest for each in rules.recorded],
            patterns=rules.patterns,
            GRENADE_ISA=runtime.kernels.name,  # they round differently, and would drift apart
        )
        with group.collective("rank 0's weights"):
            arrays = {**weights.ports, **weights.slot_ports, **(average.ports if average else {})}
            for array in arrays.values():
                group.broadcast(array)

    def run(
        self, feed: Feed, gradients: Tensors, ports: Ports, update: Callable[[Tensors], None]
    ) -> None:
        """Hands `update` the whole batch's gradients. Its loss and rank 0's rates go in `ports`."""
        group = self._group
        own = feed.count, *feed.ports["loss"].tolist(), ports["settings"].item(0)
        with group.collective("a step", *own) as figures:
            counts, losses, weights, rates = figures.tolist()
            if not any(counts):
                raise ValueError("a step needs at least one sample, and no rank has any")
            total = sum(weights)
            shares = [weight / total if total else 0.0 for weight in weights]
            ports["loss"][:] = sum(map(float.__mul__, losses, shares)), total
            ports["settings"][0] = rates[0]
            if self._has_several_rates:  # a header has room for one
                group.broadcast(ports["settings"])
            try:
                update(self._sum(gradients, shares[group.rank]))
            except DivergenceError as error:
                error.add_note(f"The losses, by rank, were {losses}.")
                raise

    def _sum(self, own: Tensors, share: float) -> Tensors:
        """The whole batch's gradients, with its touched rows and its pooled statistics."""
        spec, flat = self._weights.spec, own._flat
        with np.errstate(all="ignore"):  # the update reports what is not finite, on every rank
            flat *= share
            self._group.all_reduce(flat)
            if not (spec.tables or spec.buffers.size):
                return own
            rest = Tensors(own._layout, flat[:0], own._rows, own._statistics) * share
            parts = self._group.all_gather((rest._rows, rest._statistics))
            first, *others = (Tensors(own._layout, flat[:0], *part) for part in parts)
            rest = sum(others, first)
        return Tensors(own._layout, flat, rest._rows, rest._statistics)


def _pieces(vector: NDArray[Any]) -> Iterator[NDArray[Any]]:
    count = _PIECE_BYTES // vector.itemsize
    return (vector[start : start + count] for start in range(0, len(vector), count))


def _packed(error: BaseException) -> tuple[bytes, str]:
    data = b""
    with contextlib.suppress(Exception):
        data = pickle.dumps(error)
    return data, f"{type(error).__name__}: {error}"


def _unpacked(rank: int, data: bytes, text: str) -> BaseException:
    """The error itself where it can be copied, so that every rank takes the same `except`."""
    error: BaseException = RuntimeError(text)
    with contextlib.suppress(Exception):
        error = pickle.loads(data)
    error.add_note(f"Raised on rank {rank}.")
    return error


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Ctrl-C in the middle of an exchange would strand the other ranks there."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not callable(handler := signal.getsignal(signal.SIGINT)):
        yield
        return
    caught: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if caught:
        handler(*caught[0])
