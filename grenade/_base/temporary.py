"""Attributes that are changed for the length of a `with`."""

import contextlib
from collections.abc import Iterator


class Adjustable:
    @contextlib.contextmanager
    def setting(self, **settings: object) -> Iterator[None]:
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(before)
