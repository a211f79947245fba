"""Telling a file's decimal mark from its thousands separator."""

import re

from grenade.data._cells import quote, spell_plainly

_OTHER = {".": ",", ",": "."}
_MAYBE_THOUSANDS = re.compile(r"(?<![0-9.,])[1-9][0-9]{0,2}[.,][0-9]{3}(?![0-9eE])")
_ADVICE = "pass decimal='.' or decimal=',' to say which is the decimal mark"


class DecimalMark:
    """What a file has shown so far of its decimal mark, which must be the same throughout.

    `1,234` is read as a fraction at first; by the end, a number such as `0,5` must have `settled`
    that it is one. It is read as a thousand only beside a number such as `1,234.5`.
    """

    def __init__(self, given: str | None, delimiter: str) -> None:
        self.mark = given
        self.settled = self._has_thousands = given is not None
        self._delimiter = delimiter
        self._evidence = f"decimal={given!r}"

    def spell(self, cell: str, place: str) -> str:
        """A cell that is a number under some mark, as `float` reads it under this file's."""
        marks = [character for character in cell if character in _OTHER]
        if marks and self.mark is None:
            self.mark = _OTHER[marks[0]] if len(marks) > 1 else marks[0]
            self._evidence = f"{quote(cell)} in {place}"
            # Semicolons are the habit of countries where a point separates thousands.
            self.settled = self.mark == "." and self._delimiter != ";"
        if len(marks) > 1:
            self.settled = self._has_thousands = True
        plain = spell_plainly(cell, self.mark or ".")
        if plain is None:
            raise ValueError(
                f"{place}: {quote(cell)} and {self._evidence} have different decimal marks"
            )
        if marks and self.mark not in marks and not self._has_thousands:
            raise ValueError(
                f"{place}: {quote(cell)} and {self._evidence} have different marks; {_ADVICE}"
            )
        self.notice(cell)
        return plain

    def notice(self, text: str) -> None:
        """Settle the mark if some number in `text` has it where no thousands separator can be."""
        if self.mark and not self.settled:
            self.settled = self.mark in _MAYBE_THOUSANDS.sub("", text)

    def check_settled(self) -> None:
        if self.mark and not self.settled:
            raise ValueError(
                f"{self._evidence} could have a decimal mark or a thousands separator; {_ADVICE}"
            )
