"""Reports size errors before the program runs: `plugins = ["grenade.mypy_plugin"]`."""

from mypy.plugin import Plugin

from grenade.mypy_plugin._plugin import ShapePlugin

__all__ = ["plugin"]


def plugin(version: str) -> type[Plugin]:
    """The entry point that mypy calls. Name it in mypy's settings: you never call it yourself.

    Args:
        version: mypy's own.

    Examples:
        >>> from grenade.mypy_plugin import plugin
        >>> plugin("2.5.0").__name__
        'ShapePlugin'
    """
    return ShapePlugin
