"""Readers for IDX and CSV files, and helpers for labels and text."""

from grenade._base.publishing import publish
from grenade.data._csv import read_csv
from grenade.data._idx import read_idx
from grenade.data._sampling import sample
from grenade.data._symbols import Vocabulary, one_hot

__all__ = ["Vocabulary", "one_hot", "read_csv", "read_idx", "sample"]

publish(globals())
