"""Loops: `scan` as users call it, the primitive that it records, and that one's gradient."""

from grenade._program.loops.scanning import scan

__all__ = ["scan"]
