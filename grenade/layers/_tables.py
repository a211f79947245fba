"""Layers that read a few rows of a large table."""

from dataclasses import KW_ONLY, replace

import numpy as np

from grenade._base.checking import require_positive, require_sizes
from grenade._base.shapes import Shape
from grenade._base.types import Float, Floats
from grenade._model import initializers
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer
from grenade._program.primitives.tables import CheckIndices, LookUp, sparse_product
from grenade._program.provenance import as_indices
from grenade._program.public_array import Array
from grenade.layers._built_in import Bias, Traced, bias_setting, built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import require_features, shape_of


@built_in
class Embedding(Layer):
    """y = weight[x]: indices of any shape to vectors (..., size). Whole-valued floats will do.

    The gradient holds only the rows that the batch touched. `LookupTable` is the same class.

    Args:
        count: The number of rows. An index is from 0 to count - 1.
        size: The length of each row.
        padding_index: A row that starts at zero and gets no gradient.
        max_norm: A longer row is scaled to this in the output, which the backward pass ignores.
        scale_by_frequency: Whether to divide a row's gradient by how often the batch uses it.
        sparse: Whether updates leave alone the untouched rows and their optimizer state.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> g.Network("time", g.Embedding(100, 8))([4, 8, 15]).shape
        (3, 8)
    """

    count: int
    size: int
    _: KW_ONLY
    padding_index: int | None = None
    max_norm: float | None = None
    scale_by_frequency: bool = False
    sparse: bool = False
    init: Initializer = None

    def __post_init__(self) -> None:
        require_sizes(self, count=self.count, size=self.size)
        if self.padding_index is not None:
            require_sizes(self, least=0, most=self.count - 1, padding_index=self.padding_index)
        if self.max_norm is not None:
            require_positive(self, max_norm=self.max_norm)

    @property
    def weight(self) -> "Float[Floats, 'count size']":
        """The table, of shape (count, size)."""
        return self._array("weight")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        declared = initializers.weight(
            self.init,
            (self.count, self.size),
            initializers.standard_normal,
        )

        def draw(size: tuple[int, ...], rng: "np.random.Generator") -> Floats:
            table = np.asarray(declared.draw(size, rng))
            if self.padding_index is not None and table.shape == size:
                table = table.copy() if self.init else table
                table[self.padding_index] = 0
            return table

        return {"weight": replace(declared, draw=draw, table="lazy" if self.sparse else "eager")}

    def forward(self: Traced, x: Array) -> Array:
        skipped = -1 if self.padding_index is None else self.padding_index
        look_up = LookUp(self.max_norm or 0.0, skipped, self.scale_by_frequency)
        y = look_up(self.weight, as_indices(x, CheckIndices(self.count)))
        return self._site.sign(y) if x.ndim == 1 else y


LookupTable = Embedding


@built_in
class SparseLinear(Layer):
    """y = weight @ x + bias, in time proportional to the entries of x that are not zero.

    As a network's first layer it takes SciPy sparse matrices and `Sparse`, besides arrays. Its
    updates are lazy: the columns of absent inputs, and their optimizer state, are left alone.

    Args:
        inputs: The size of the input's last axis.
        outputs: The size of the output's last axis.
        bias: Whether it learns a bias.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is uniform within ±1 / √inputs.

    Examples:
        >>> net = g.Network(100_000, g.SparseLinear(100_000, 2))
        >>> net(g.Sparse([5, 99_999], [1.0, 2.0])).shape
        (2,)
    """

    inputs: int
    outputs: int
    _: KW_ONLY
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_sizes(self, inputs=self.inputs, outputs=self.outputs)

    @property
    def weight(self) -> "Float[Floats, 'outputs inputs']":
        """The matrix, of shape (outputs, inputs)."""
        return self._array("weight")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        bound = self.inputs**-0.5

        def draw(size: tuple[int, ...], rng: "np.random.Generator") -> Floats:
            table = rng.random(size[::-1], np.float32)  # in place, as it may fill the memory
            table -= 0.5
            table *= 2 * bound
            return table.T

        weight = initializers.weight(self.init, (self.outputs, self.inputs), draw)
        declared = {"weight": replace(weight, table="lazy", transposed=True)}
        if vars(self)["bias"]:
            declared["bias"] = Declaration((self.outputs,), initializers.uniform(bound * 1e-6))
        return declared

    def forward(self: Traced, x: Array) -> Array:
        require_features(self, shape_of(x), "inputs")
        return sparse_product(x, self._site.stored("weight"), self.bias)
