"""Multi-head attention, and the transformer block that is built around it."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self, cast

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, spelled
from grenade._base.types import Floats
from grenade._model import initializers
from grenade._model.declarations import Declaration
from grenade._program import current
from grenade._program.attending import attend
from grenade._program.primitives.movement import StridedSlice
from grenade._program.primitives.products import linear
from grenade._program.primitives.rotary import DEFAULT_BASE
from grenade._program.primitives.views import with_axes
from grenade._program.public_array import Array
from grenade._program.trees import as_array
from grenade.layers._activations import Gelu
from grenade.layers._built_in import Shadowed, Traced, built_in
from grenade.layers._dense import FullyConnected
from grenade.layers._dropout import dropped
from grenade.layers._layer import Layer
from grenade.layers._normalization import LayerNorm
from grenade.layers._rules import require_features, require_sequence, shape_of


@built_in
class _AttentionLayer(Layer):
    width: int
    heads: int
    _: KW_ONLY
    causal: bool = False
    window: int | None = None
    rotary: bool = False
    rotary_base: float | None = None
    key_heads: int | None = None
    dropout: float = 0.0
    bias: bool = True

    def __post_init__(self) -> None:
        given = {name: getattr(self, name) for name in ("width", "heads", "window", "key_heads")}
        require_sizes(self, **{name: size for name, size in given.items() if size is not None})
        require_between(self, 0, 1, dropout=self.dropout)
        if self.width % self.heads:
            raise self._mismatch(f"cannot share a width of {self.width} among {self.heads} heads")
        if self.key_heads and self.heads % self.key_heads:
            raise self._mismatch(
                f"cannot share {self.key_heads} key_heads among {self.heads} heads"
            )
        if self.rotary and (size := self.width // self.heads) % 2:
            raise self._mismatch(f"rotary turns pairs, so width / heads must be even, not {size}")
        if self.rotary_base is not None:
            require_positive(self, rotary_base=self.rotary_base)
            if not self.rotary:
                raise self._mismatch(
                    "has a rotary_base, which has no effect without rotary=True",
                    "add rotary=True, or leave rotary_base out",
                )

    def _require_steps(self, shape: Shape) -> None:
        require_sequence(self, shape)
        require_features(self, shape, "width")


class Projection(NamedTuple):
    """The `out_proj` of a `MultiHeadAttention`."""

    weight: Floats
    bias: Floats | None


@built_in
class MultiHeadAttention(_AttentionLayer):
    """Each step of (steps, width) attends to the real steps of the same sequence.

    Inside a module, `layer(x, memory)` attends to another sequence. The parameters have the names
    of PyTorch's `MultiheadAttention`.

    Args:
        width: The number of features in each step, of the input and of the output.
        heads: The number of heads. It must divide `width`.
        causal: Whether to hide later steps.
        window: A step sees only those less than this far away. None sets no limit.
        rotary: Whether to rotate queries and keys by their positions (RoPE).
        rotary_base: The base of those rotations, also called `rope_theta`. None is 10,000.
        key_heads: The number of heads of keys and values, which groups of heads then share. None is
            `heads`.
        dropout: The share of the attention weights that training drops.
        bias: Whether its projections learn biases.

    Examples:
        >>> net = g.Network(("time", 16), g.MultiHeadAttention(16, 4, causal=True))
        >>> net(np.ones((9, 16))).shape
        (9, 16)
    """

    _takes_more = True

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        rows = self.width + 2 * (self.key_heads or self.heads) * (self.width // self.heads)
        declared = {
            "in_proj_weight": initializers.weight("glorot", (rows, self.width)),
            "in_proj_bias": Declaration((rows,)),
            "out_proj.weight": initializers.weight(None, (self.width, self.width)),
            "out_proj.bias": Declaration((self.width,)),
        }
        return {key: each for key, each in declared.items() if self.bias or "weight" in key}

    @property
    def in_proj_weight(self) -> Floats:
        """The weights of the queries, then the keys, then the values, of shape (rows, width)."""
        return self._array("in_proj_weight")

    @property
    def in_proj_bias(self) -> Floats | None:
        """One for each of those rows, if it has biases."""
        return self._array("in_proj_bias")

    @property
    def out_proj(self) -> Projection:
        """The `weight` and `bias` that are applied to the joined heads."""
        return Projection(self._array("out_proj.weight"), self._array("out_proj.bias"))

    def forward(
        self: Traced, x: Array, memory: Array | None = None, *more: Any, **named: Any
    ) -> Array:
        if more or named:
            raise self._mismatch(
                "takes x, and at most one other sequence for both keys and values",
                "for anything else, call g.attention",
            )
        self._require_steps(shape_of(x))
        size, key_heads = self.width // self.heads, self.key_heads or self.heads
        if memory is None:
            q, k, v = self._projected(x, 0, self.heads, key_heads, key_heads)
        else:
            memory = as_array(memory, current().dtype)
            self._require_steps(spelled(memory.shape))
            (q,) = self._projected(x, 0, self.heads)
            k, v = self._projected(memory, self.heads * size, key_heads, key_heads)
        rate = self.dropout if self._site.training else 0.0
        base = (self.rotary_base or DEFAULT_BASE) if self.rotary else None
        y = attend(q, k, v, causal=self.causal, window=self.window, rotary_base=base, dropout=rate)
        y = with_axes(y, y.type.axes[0], self.width)
        return linear(y, *self.out_proj)

    def _projected(self: Traced, x: Array, first: int, *heads: int) -> list[Array]:
        """One product with the input weights from row `first` on, cut into so many heads each."""
        size = self.width // self.heads
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if (rows := StridedSlice(0, first, sum(heads) * size)).count != weight.shape[0]:
            weight, bias = rows(weight), None if bias is None else rows(bias)
        y = with_axes(linear(x, weight, bias), x.type.axes[0], sum(heads), size)
        cuts = (StridedSlice(1, sum(heads[:index]), count) for index, count in enumerate(heads))
        return [cut(y) for cut in cuts] if len(heads) > 1 else [y]


_PARTS = "self_attn", "linear1", "linear2", "norm1", "norm2", "activation"


def _part_named(block: Layer, name: str) -> Layer:
    return block._part(_PARTS.index(name))


def _fixed_part(name: str, doc: str) -> Layer:
    return cast(Layer, property(lambda block: _part_named(block, name), doc=doc))


@built_in
class TransformerBlock(_AttentionLayer):
    """Self-attention and then two dense layers, each added to its input, on (steps, width).

    Its parts have the names of those of PyTorch's `TransformerEncoderLayer`.

    Args:
        width: The number of features in each step, of the input and of the output.
        heads: The number of heads. It must divide `width`.
        causal: Whether to hide later steps.
        window: A step sees only those less than this far away. None sets no limit.
        rotary: Whether to rotate queries and keys by their positions (RoPE).
        rotary_base: The base of those rotations, also called `rope_theta`. None is 10,000.
        key_heads: The number of heads of keys and values, which groups of heads then share. None is
            `heads`.
        dropout: The share that training drops of the attention weights, and after the attention,
            the activation and the second dense layer.
        bias: Whether its parts learn biases.
        hidden: The size between the two dense layers. None is 4 × width.
        norm_first: Whether each `LayerNorm` comes before its branch, or else after the sum.
        activation: The layer between the two dense layers.

    Examples:
        >>> block = g.TransformerBlock(32, 4, causal=True, rotary=True)
        >>> net = g.Network("time", g.Embedding(50, 32), *[block] * 2, g.FullyConnected(32, 50))
        >>> net([7, 3, 11]).shape
        (3, 50)
    """

    _: KW_ONLY
    hidden: int | None = None
    norm_first: bool = True
    activation: Shadowed[Layer, Layer] = Shadowed(
        Gelu(), lambda block: _part_named(block, "activation")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_sizes(self, hidden=1 if self.hidden is None else self.hidden)

    self_attn = _fixed_part("self_attn", "The `MultiHeadAttention`.")
    linear1 = _fixed_part("linear1", "The `FullyConnected` from `width` to `hidden`.")
    linear2 = _fixed_part("linear2", "The `FullyConnected` back to `width`.")
    norm1 = _fixed_part("norm1", "The `LayerNorm` of the attention.")
    norm2 = _fixed_part("norm2", "The `LayerNorm` of the dense layers.")

    def _map_children(self, function: Callable[[str, Any], Any]) -> Self:
        """All but the activation follow from its settings, so only that can be replaced."""
        hidden, bias = self.hidden or 4 * self.width, self.bias
        names = "causal", "window", "rotary", "rotary_base", "key_heads", "dropout", "bias"
        settings = {name: getattr(self, name) for name in names}
        parts = {
            "self_attn": MultiHeadAttention(self.width, self.heads, **settings),
            "linear1": FullyConnected(self.width, hidden, bias=bias),
            "linear2": FullyConnected(hidden, self.width, bias=bias),
            "norm1": LayerNorm(self.width, bias=bias),
            "norm2": LayerNorm(self.width, bias=bias),
            "activation": vars(self)["activation"],
        }
        mapped = {name: function(name, parts[name]) for name in _PARTS}
        return self._altered(activation=mapped["activation"])

    def forward(self, x: Array) -> Array:
        self._require_steps(shape_of(x))
        if self.norm_first:
            x = x + self._attend(self.norm1(x))
            return x + self._feed_forward(self.norm2(x))
        x = self.norm1(x + self._attend(x))
        return self.norm2(x + self._feed_forward(x))

    def _attend(self, x: Array) -> Array:
        return dropped(self, self.self_attn(x), self.dropout)

    def _feed_forward(self, x: Array) -> Array:
        hidden = dropped(self, self.activation(self.linear1(x)), self.dropout)
        return dropped(self, self.linear2(hidden), self.dropout)
