"""What the traced functions of a loss did, for as long as the values that they capture last."""

from collections.abc import Hashable, Iterable

from grenade._losses.traced import UsersFunction
from grenade._program.captures import Captures
from grenade._program.scripts import Repertoire


class Recordings:
    """Its owner, such as a trainer, replaces it once it is stale, and so gets new plans."""

    def __init__(self, losses: Iterable[object]) -> None:
        self.repertoires = {f: Repertoire() for f in losses if isinstance(f, UsersFunction)}
        self.note_captures()

    def note_captures(self) -> None:
        """To be called after a trace too, as a function may itself change what it captures."""
        self.captures = Captures(self.repertoires)

    def current(self) -> "Recordings":
        """Itself, or a new one if anything has changed."""
        return Recordings(self.repertoires) if self.captures.have_changed() else self

    @property
    def fingerprint(self) -> Hashable:
        return tuple(each.fingerprint for each in self.repertoires.values())
