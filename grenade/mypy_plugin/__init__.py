"""Reports size errors before the program runs: `plugins = ["grenade.mypy_plugin"]`."""

from mypy.plugin import Plugin

from grenade.mypy_plugin._plugin import ShapePlugin

__all__ = ["plugin"]


def plugin(version: str) -> type[Plugin]:
    """The entry point that mypy calls, with its own version."""
    return ShapePlugin
