"""ONNX's operators, on traced arrays.

A value is a traced array, or else a NumPy array that the graph fixes. Small ones of those, which
is to say shapes, are computed at once, and hold objects where a size is free.
"""

from grenade.interop._onnx.operators import classical, layers, recurrent  # noqa: F401
