"""The memory that holds a network's matrices as inference reads them."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._model.matrices import Matrices
from grenade._model.spec import ModelSpec
from grenade._plan import Ports
from grenade._program.primitives.packed import BYTES

_NOTHING = np.empty(0, BYTES)


class Packed:
    """What goes to the port "packed": a quantized network's matrices, or else nothing.

    It has no room for copies of floats, and so suits weights that change, as a trainer's do.
    """

    __slots__ = ("counts_calls", "memory")

    def __init__(self, memory: NDArray[np.uint8] = _NOTHING) -> None:
        self.memory, self.counts_calls = memory, False

    @property
    def ports(self) -> Ports:
        memory = self.memory
        return {"packed": memory, "has_room": int(memory.size > 0)}

    def count_call(self, spec: ModelSpec) -> None:
        """Called before a prediction, at least while `counts_calls` is true."""


NOT_PACKED = Packed()


class PackedOnReuse(Packed):
    """For weights that never change: room for copies, from the second call on.

    The kernels fill the parts that they gain by. The rest is never touched, so takes no memory.
    """

    __slots__ = ("_was_called",)

    def __init__(self) -> None:
        super().__init__()
        self.counts_calls, self._was_called = True, False

    def count_call(self, spec: ModelSpec) -> None:
        if self._was_called and self.counts_calls:
            self.counts_calls = False
            with suppress(MemoryError):  # the results are the same without it
                memory = memory_for(spec.packable)
                memory[: len(spec.packable)] = 0  # the states
                self.memory = memory
        self._was_called = True


def memory_for(matrices: Matrices) -> NDArray[np.uint8]:
    return runtime.native.empty(max((own.end for own in matrices.values()), default=0), BYTES)
