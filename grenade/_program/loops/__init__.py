"""Loops and maps: as users call them, the primitive that they record, and that one's gradient."""

from grenade._program.loops.scanning import scan
from grenade._program.loops.while_loop import while_loop

__all__ = ["scan", "while_loop"]
