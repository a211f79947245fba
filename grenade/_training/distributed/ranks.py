"""Exchanges between MPI ranks, in which an error on one never leaves the others waiting.

Every exchange opens with a meeting, which has one size whatever it is for. So a rank that fails
anywhere can attend the next meeting, without knowing which that is, and say that it has failed.
"""

import contextlib
import pickle
import signal
import threading
import zlib
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from grenade._base.types import Floats
from grenade._training.distributed.team import Team

try:
    from mpi4py import MPI
except ImportError as error:
    raise ImportError("a communicator needs mpi4py: pip install mpi4py") from error

_Value = TypeVar("_Value")
_MOST_FIGURES = 4
_FAILED = -1
_PIECE_BYTES = 2**30  # MPI counts in 32-bit integers


class _Meeting:
    """One that has opened, and lasts until the end of a `with`."""

    def __init__(self, figures: Floats, ending: contextlib.ExitStack) -> None:
        self._figures, self._ending = figures, ending

    def __enter__(self) -> Floats:
        return self._figures

    def __exit__(self, *error: Any) -> None:
        self._ending.__exit__(*error)


class Ranks(Team):
    def __init__(self, communicator: object) -> None:
        if not isinstance(communicator, MPI.Intracomm) or communicator == MPI.COMM_NULL:
            raise TypeError(
                "communicator must be one of mpi4py's, such as MPI.COMM_WORLD,"
                f" not {communicator!r:.80}"
            )
        self._world = communicator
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
                    self._attend(_FAILED, ())
                    self._world.allgather(_packed(error))
            raise
        finally:
            self._depth -= 1
            self._known = self._known if self._depth else None

    def meeting(self, occasion: str, *figures: float) -> _Meeting:
        """Gives each figure by rank. What is done inside must fail on every rank or on none."""
        # Not a generator, which would turn another rank's StopIteration into a new error.
        with contextlib.ExitStack() as stack:
            stack.enter_context(_interrupts_deferred())
            stack.push(self._note_shared_error)
            table = self._attend(zlib.crc32(occasion.encode()), figures)
            if len(occasions := set(table[:, 0].tolist())) > 1:
                raise self._disagreement(occasion, _FAILED in occasions)
            return _Meeting(table.T[1 : 1 + len(figures)], stack.pop_all())

    def _note_shared_error(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._known = error

    def gather(self, occasion: str, value: _Value) -> list[_Value]:
        with self.meeting(occasion):
            return self.gather_in_meeting(value)

    def gather_in_meeting(self, value: _Value) -> list[_Value]:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        # MPI counts all the ranks' bytes together, so for a large value only its size goes first.
        parts = self._world.allgather(data if len(data) * self.size <= _PIECE_BYTES else len(data))
        for rank, part in enumerate(parts):
            if isinstance(part, int):
                parts[rank] = bytearray(data if rank == self.rank else part)
                self.broadcast_in_meeting(np.frombuffer(parts[rank], np.uint8), rank)
        return [pickle.loads(part) for part in parts]

    def sum_in_meeting(self, vector: Floats) -> None:
        for piece in _pieces(vector):
            self._world.Allreduce(MPI.IN_PLACE, piece)

    def broadcast_in_meeting(self, vector: NDArray[Any], root: int = 0) -> None:
        for piece in _pieces(vector):
            self._world.Bcast(piece, root)

    def _attend(self, occasion: int, figures: tuple[float, ...]) -> Floats:
        table = np.zeros((self.size, 1 + _MOST_FIGURES))
        table[self.rank, : 1 + len(figures)] = occasion, *figures
        self._world.Allgather(MPI.IN_PLACE, table)
        return table

    def _disagreement(self, occasion: str, has_failure: bool) -> BaseException:
        reports: list[Any] = self._world.allgather(None if has_failure else occasion)
        if has_failure:
            rank = next(rank for rank, report in enumerate(reports) if report)
            return _unpacked(rank, *reports[rank])
        places = "; ".join(f"rank {rank} is at {report}" for rank, report in enumerate(reports))
        return RuntimeError(f"the ranks must make the same calls on as many batches, but {places}")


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
