"""Multi-head attention, and the transformer block that is built around it."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, spelled
from grenade._model import initializers
from grenade._model.built_in import built_in
from grenade._model.declarations import Declaration
from grenade._model.layer import Layer
from grenade._model.tree import Site
from grenade._program import Array, current
from grenade._program.attending import attend
from grenade._program.primitives.movement import Slice
from grenade._program.primitives.products import linear
from grenade._program.primitives.rotary import DEFAULT_BASE
from grenade._program.primitives.views import with_axes
from grenade._program.trees import as_array
from grenade.layers._activations import Gelu
from grenade.layers._dense import FullyConnected
from grenade.layers._dropout import dropped
from grenade.layers._normalization import LayerNorm
from grenade.layers._rules import require_features, require_sequence


@built_in
class _Attending(Layer):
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


@built_in
class MultiHeadAttention(_Attending):
    """Each step of (steps, width) attends to the real steps of the same sequence.

    Inside a module, `layer(x, memory)` attends to another. `causal` hides later steps. `window`
    counts the current step, and without `causal` reaches both ways. `rotary` turns queries and keys
    by their positions, at a `rotary_base` of 10,000 unless another is given. With `key_heads`,
    groups of heads share keys and values, and `in_proj_weight` is shorter. `dropout` falls on the
    attention weights.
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

    def _trace_forward(self, x: Array, site: Site, *more: Any, **named: Any) -> Array:
        if len(more) + len(named) > 1 or named.keys() - {"memory"}:
            raise self._mismatch(
                "takes x, and at most one other sequence for both keys and values",
                "for anything else, call g.attention",
            )
        memory = more[0] if more else named.get("memory")
        self._require_steps(site.shape)
        size, key_heads = self.width // self.heads, self.key_heads or self.heads
        if memory is None:
            q, k, v = self._projected(x, site, 0, self.heads, key_heads, key_heads)
        else:
            memory = as_array(memory, current().dtype)
            self._require_steps(spelled(memory.shape))
            (q,) = self._projected(x, site, 0, self.heads)
            k, v = self._projected(memory, site, self.heads * size, key_heads, key_heads)
        rate = self.dropout if site.training else 0.0
        base = (self.rotary_base or DEFAULT_BASE) if self.rotary else None
        y = attend(q, k, v, causal=self.causal, window=self.window, rotary_base=base, dropout=rate)
        y = with_axes(y, y.type.axes[0], self.width)
        return linear(y, site.parameter("out_proj.weight"), site.optional("out_proj.bias"))

    def _projected(self, x: Array, site: Site, first: int, *heads: int) -> list[Array]:
        """One product with the input weights from row `first` on, cut into so many heads each."""
        size = self.width // self.heads
        weight, bias = site.parameter("in_proj_weight"), site.optional("in_proj_bias")
        if (rows := Slice(0, first, sum(heads) * size)).count != weight.shape[0]:
            weight, bias = rows(weight), None if bias is None else rows(bias)
        y = with_axes(linear(x, weight, bias), x.type.axes[0], sum(heads), size)
        cuts = (Slice(1, sum(heads[:index]), count) for index, count in enumerate(heads))
        return [cut(y) for cut in cuts] if len(heads) > 1 else [y]


@built_in
class TransformerBlock(_Attending):
    """Self-attention and then two dense layers, each added to its input, on (steps, width).

    A `LayerNorm` comes before each, or without `norm_first` after each sum. `hidden` defaults to
    4 × width. The other settings are those of `MultiHeadAttention`; `dropout` also follows the
    attention, the activation and the second dense layer.
    """

    _: KW_ONLY
    hidden: int | None = None
    norm_first: bool = True
    activation: Layer = Gelu()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_sizes(self, hidden=1 if self.hidden is None else self.hidden)

    def _parts(self) -> dict[str, Layer]:
        hidden, bias = self.hidden or 4 * self.width, self.bias
        names = "causal", "window", "rotary", "rotary_base", "key_heads", "dropout", "bias"
        settings = {name: getattr(self, name) for name in names}
        norm = LayerNorm(self.width, bias=bias)
        return {
            "self_attn": MultiHeadAttention(self.width, self.heads, **settings),
            "linear1": FullyConnected(self.width, hidden, bias=bias),
            "linear2": FullyConnected(hidden, self.width, bias=bias),
            "norm1": norm,
            "norm2": norm,
            "activation": self.activation,
        }

    def _trace_forward(self, x: Array, site: Site) -> Array:
        self._require_steps(site.shape)
        attention, up, down, first_norm, second_norm, activation = range(6)

        def drop(y: Array) -> Array:
            return dropped(y, self.dropout, site)

        def feed_forward(y: Array) -> Any:
            return site.part(down, drop(site.part(activation, site.part(up, y))))

        for norm, branch in (
            (first_norm, partial(site.part, attention)),
            (second_norm, feed_forward),
        ):
            if self.norm_first:
                x = x + drop(branch(site.part(norm, x)))
            else:
                x = site.part(norm, x + drop(branch(x)))
        return x
