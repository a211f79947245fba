from typing import Final

WIDTH: Final = 3
