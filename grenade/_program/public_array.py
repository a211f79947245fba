"""`g.Array`: the class of traced arrays at run time, and a wider type to a type checker.

NumPy's stubs cannot know that a traced array stays one. They call `np.log(x)` an ndarray,
`np.mean(x)` a float and `np.mean(x, axis=0)` anything, and each must pass for an `Array`. A union
with `Any` accepts them all, and still has every use of the array checked against its other member.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from grenade._program import trace

if TYPE_CHECKING:

    class TracedArray(trace.Array, np.ndarray[tuple[Any, ...], np.dtype[Any]]):  # type: ignore[misc]
        """A compiled function's result is real, so this goes wherever an ndarray does."""

        shape: tuple[Any, ...]  # type: ignore[override]

        @property
        def size(self) -> int: ...

    Array: TypeAlias = TracedArray | Any
else:
    Array = trace.Array
