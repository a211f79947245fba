"""Scripts: what a user's function asked of NumPy and of grenade, in order, as data.

The function runs once, and every later trace plays its script. A file holds the same scripts, so a
saved module meets all the checks that its code would.
"""

from grenade._program.scripts.recording import Followable, Origin
from grenade._program.scripts.repertoire import Repertoire
from grenade._program.scripts.script import Inner, Step

__all__ = ["Followable", "Inner", "Origin", "Repertoire", "Step"]
