"""The modules that grenade's classes say they are from."""

from typing import Any


def publish(module: dict[str, Any]) -> None:
    """Tracebacks, signatures and pickles then say `grenade.Network`, and name no private module.

    The price is that `inspect.getsource` finds their methods, but not the classes themselves.
    """
    for name in module["__all__"]:
        if isinstance(value := module[name], type):
            value.__module__ = module["__name__"]


def is_ours(member: object) -> bool:
    """False for a class or a method that a user wrote."""
    return not callable(member) or str(member.__module__).partition(".")[0] == "grenade"
