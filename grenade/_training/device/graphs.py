"""A device, the way to and from it, and work on it that is captured once it repeats."""

import contextlib
import gc
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_MOST_OF_FREE_MEMORY = 0.5  # that data may take


class Device:
    def __init__(self, name: str) -> None:
        self.name = name
        try:
            place = name.removeprefix("torch:")
            self.place = torch.zeros(1, dtype=torch.float64, device=place).device  # as rates are
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"PyTorch cannot use the device {name!r}: {reason:.300}") from None
        self.is_cuda = self.place.type == "cuda"
        self.stream: Any = torch.cuda.Stream(self.place) if self.is_cuda else None  # type: ignore[no-untyped-call]
        """Of captures, and of the runs before them, as libraries set up each stream apart."""
        self.graphs = weakref.WeakSet[Any]()
        """They never run together and keep nothing between runs, so they share their memory."""

    def current(self) -> Any:
        return torch.cuda.device(self.place) if self.is_cuda else contextlib.nullcontext()

    @contextlib.contextmanager
    def on_own_stream(self) -> Iterator[None]:
        """In turn with the caller's stream. It comes back to that even if a capture fails."""
        if not self.is_cuda:
            yield
            return
        callers = torch.cuda.current_stream(self.place)
        self.stream.wait_stream(callers)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            callers.wait_stream(self.stream)

    def has_room_for(self, size: int) -> bool:
        free = torch.cuda.mem_get_info(self.place)[0] if self.is_cuda else 2**31
        return size <= _MOST_OF_FREE_MEMORY * free

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """A copy on the device."""
        return _as_tensor(array).to(self.place, copy=True)

    def write(self, target: Tensor, array: NDArray[Any]) -> None:
        """Without waiting. The array may then be changed at once."""
        source = _as_tensor(array).view(target.shape)
        target.copy_(source.pin_memory() if self.is_cuda else source, non_blocking=self.is_cuda)

    def read(self, x: Tensor, array: NDArray[Any]) -> None:
        """Waits, and fills the array. The device "meta" has no numbers to fill it with."""
        if not x.is_meta:
            torch.from_numpy(array).copy_(x.view(array.shape))


def _as_tensor(array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.require(array, None, ["C", "A", "W"]))


class Replay:
    """Work that reads and writes the same tensors each time. On CUDA it becomes one graph.

    The first run is an ordinary one, in which libraries choose and load their kernels.
    """

    def __init__(self, device: Device, *, may_wait: bool) -> None:
        self._device, self._can_capture = device, device.is_cuda and not may_wait
        self._has_run = False
        self.graph: Any = None

    def run(self, work: Callable[[], None]) -> None:
        if self.graph is None and self._has_run and self._can_capture:
            try:
                self.graph = self._captured(work)
            except RuntimeError as error:  # a capture runs nothing, so nothing has changed
                self._can_capture = False
                warnings.warn(
                    f"this step is slower, as CUDA cannot capture it: {error}", stacklevel=1
                )
        if self.graph is not None:
            self.graph.replay()
            return
        with self._in_own_modes(), self._device.on_own_stream():
            work()
        self._has_run = True

    @contextlib.contextmanager
    def _in_own_modes(self) -> Iterator[None]:
        """Whatever the caller has set for its own PyTorch."""
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield

    def _captured(self, work: Callable[[], None]) -> Any:
        graph, other = torch.cuda.CUDAGraph(), next(iter(self._device.graphs), None)
        pool = None if other is None else other.pool()
        capture = torch.cuda.graph(graph, pool, self._device.stream, "thread_local")
        was_collecting = gc.isenabled()
        gc.disable()  # to destroy another graph during a capture would spoil it
        try:
            with (
                self._in_own_modes(),
                self._device.on_own_stream(),
                capture,
            ):
                work()
        finally:
            if was_collecting:
                gc.enable()
        self._device.graphs.add(graph)
        return graph
