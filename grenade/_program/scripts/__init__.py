"""Scripts: what a user's function asked of NumPy and of grenade, in order, as data.

The function is recorded once, and later traces play its script. A file holds the same scripts, so a
saved module meets all the checks that its code would.
"""

from grenade._program.scripts.handles import Handle, Origin
from grenade._program.scripts.recording import Followable, call_users, record
from grenade._program.scripts.repertoire import Repertoire
from grenade._program.scripts.script import Inner, Step

__all__ = ["Followable", "Handle", "Inner", "Origin", "Repertoire", "Step", "call_users", "record"]
