"""Notices a setting that is assigned to an object which will never read it."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from grenade._base.keywords import meant_by
from grenade._base.warnings import warn


class GuardedSettings:
    """Any attribute may be added, but one that is named like a setting gets a warning."""

    _advice: ClassVar[Mapping[str, str]]
    """What to do instead, by the name of the setting."""

    if not TYPE_CHECKING:  # a type checker would take it as leave to assign anything

        def __setattr__(self, name, value):
            is_new = not (name.startswith("_") or hasattr(type(self), name) or hasattr(self, name))
            if is_new and (setting := meant_by(name, self._advice, likeness=0.85)):
                # A subclass's own methods know what they are doing.
                caller = sys._getframe(1)
                first = caller.f_code.co_varnames[:1]
                if not (first == ("self",) and caller.f_locals.get("self") is self):
                    owner = type(self).__name__
                    warn(f"{owner} never reads the attribute {name!r}: {self._advice[setting]}")
            super().__setattr__(name, value)
