"""Recordings: what a user's function asked of NumPy and of grenade, in order, as data.

The function is recorded once, and later traces replay that. A file holds the same recordings, so a
saved module meets all the checks that its code would.
"""

from grenade._program.recording.cache import RecordingCache
from grenade._program.recording.handles import Handle, Origin
from grenade._program.recording.recorder import Followable, call_users, record
from grenade._program.recording.replay import Inner, RecordedCall

__all__ = [
    "Followable",
    "Handle",
    "Inner",
    "Origin",
    "RecordedCall",
    "RecordingCache",
    "call_users",
    "record",
]
