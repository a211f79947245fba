"""The copy of a network's matrices that is laid out as inference reads them."""

import threading

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.types import Floats
from grenade._model.matrices import Matrices
from grenade._model.spec import ModelSpec
from grenade._plan import Ports, operations
from grenade._program.primitives.packed import BYTES

_NOTHING = np.empty(0, BYTES)


class Packed:
    """What goes to the port "packed": a quantized network's matrices, or else nothing.

    It never makes a copy of floats, and so suits weights that change, as a trainer's do.
    """

    __slots__ = ("memory", "suits")

    def __init__(self, memory: NDArray[np.uint8] = _NOTHING) -> None:
        self.memory = memory
        self.suits: object = runtime.kernels
        """The instruction set for which `prepare` has nothing to do, if any."""

    @property
    def ports(self) -> Ports:
        memory = self.memory
        return {"packed": memory, "is_packed": int(memory.size > 0)}

    def note_missed(self) -> None:
        """Called when a plan has run that a copy would have made faster."""

    def prepare(self, spec: ModelSpec, parameters: Floats) -> None:
        """Called at the start of each inference call."""


NOT_PACKED = Packed()


class PackedOnReuse(Packed):
    """For weights that never change. A network that predicts only once never pays for a copy."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()

    def note_missed(self) -> None:
        if not self.memory.size:
            self.suits = None

    def prepare(self, spec: ModelSpec, parameters: Floats) -> None:
        # Other threads go on without the copy meanwhile, so that no forked child can wait for it.
        if self.suits is runtime.kernels or not self._lock.acquire(blocking=False):
            return
        try:
            is_wanted = self.suits is None or self.memory.size > 0
            if is_wanted and self.suits is not runtime.kernels:
                self.memory = _packed_copy(spec, parameters)
            self.suits = runtime.kernels
        finally:
            self._lock.release()


def _packed_copy(spec: ModelSpec, parameters: Floats) -> NDArray[np.uint8]:
    try:
        memory = memory_for(spec.packable)
    except MemoryError:  # the results are the same without it
        return _NOTHING
    for key, own in spec.packable.items():
        arrays = spec.parameters.view(parameters, key), memory[own.start : own.end].view(spec.dtype)
        if own.taps:
            sizes = own.outputs, own.depth // own.taps, own.taps
            operations.call("pack_filters", spec.dtype, *arrays, *sizes)
        else:
            sizes = own.outputs, own.depth, own.transposed
            operations.call("pack_weights", spec.dtype, *arrays, *sizes)
    return memory


def memory_for(matrices: Matrices) -> NDArray[np.uint8]:
    return runtime.native.empty(max((own.end for own in matrices.values()), default=0), BYTES)
