"""The exceptions that grenade raises, beyond Python's own."""

from typing import Self


class ShapeError(ValueError):
    """Layers that do not fit together, or data that does not fit a network.

    Attributes:
        problem: what was expected and what was found.
        kind: the name of the offending layer's class, if a layer is at fault.
        position: where that layer is, as in the keys of `parameters`: "4" or "3.1".
        fix: a change that would mend it, if one is known.

    Examples:
        >>> try:
        ...     g.Network(4, g.FullyConnected(5, 2))
        ... except g.ShapeError as error:
        ...     print(error.position, error.fix)
        0 did you mean FullyConnected(4, 2)?
    """

    problem: str
    kind: str
    position: str
    fix: str
    _line = ""  # of the user's traced code

    def __init__(self, problem: str, *, kind: str = "", fix: str = "") -> None:
        super().__init__(problem)
        self.problem, self.kind, self.fix = problem, kind, fix
        self.position = ""
        self._path: tuple[int, ...] = ()  # unlike `position`, it counts wrappers such as Frozen
        self._trail: list[str] = []
        self._is_placed = False

    def _at(self, position: str, kind: str) -> Self:
        """Records the layer at fault, unless one inside it has been."""
        if not self._is_placed:
            self.position, self.kind, self._is_placed = position, self.kind or kind, True
        return self

    def _within(self, index: int, trail: list[str]) -> Self:
        """Records that the fault is in part `index` of a block, after the shapes in `trail`."""
        self._path = (index, *self._path)
        self._trail = trail + [f"  {line}" for line in self._trail]
        return self

    @property
    def _headline(self) -> str:
        subject = f"layer {self.position} ({self.kind})" if self.position else self.kind
        return f"{subject} {self.problem}".lstrip()

    def __str__(self) -> str:
        first = f"{self._headline}; {self.fix}" if self.fix else self._headline
        return "\n  ".join([first, *filter(None, [self._line]), *self._trail])


class FreeSizeError(ShapeError):
    """Traced code needs the value of a size that is a symbol. An objective is then traced again."""

    def __init__(self, size: object, need: str = "this line") -> None:
        super().__init__(
            f"the size {size} is known only when the program runs, but {need} needs it now",
            fix="use x.shape[0] for len(x), g.positions(x) for np.arange, np.zeros_like(x) for"
            " np.zeros, np.sqrt for math.sqrt and g.scan for a loop, or fix the input's size",
        )


class RangeError(IndexError, ValueError):
    """An index or a label that is out of range. Negative ones never wrap around.

    Examples:
        >>> try:
        ...     g.Network("time", g.Embedding(10, 4))([3, 10])
        ... except g.RangeError:
        ...     print("the rows are 0 to 9")
        the rows are 0 to 9
    """


class DivergenceError(ArithmeticError):
    """A loss or gradient that is not finite. The trainer is as it was before the step.

    Examples:
        >>> trainer = g.Trainer(g.Network(1, g.FullyConnected(1, 1)), g.SGD(0.1), g.Huber())
        >>> try:
        ...     trainer.step([np.nan], [0])
        ... except g.DivergenceError:
        ...     print(trainer.steps)
        0
    """
