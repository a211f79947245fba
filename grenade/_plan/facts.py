"""What the passes need to know of an operation, beyond what its C++ signature says."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from grenade._base.sizes import Extent

Arguments = Mapping[str, Any]


class Facts(NamedTuple):
    is_in_place: bool = False
    """Whether each element is read before it is written, so the output may replace an input."""
    activates: str = ""
    """The output to which it can apply an activation."""
    merges: bool = False
    """Calls on neighbouring stretches of memory can become one."""
    is_dense_update: bool = False
    multiplications: Callable[[Arguments], Extent] = lambda given: 0
    rows: str = ""
    """The argument that counts rows, if a call on only some of them gives those the same bits."""
    least_rows: int = 1
    """On fewer than these it may choose another method."""
    shared: tuple[str, ...] = ()
    """The arrays that are not in such rows, but serve them all."""


def _of_product(given: Arguments) -> Any:
    return given.get("count", 1) * given["rows"] * given["columns"] * given["depth"]


def _of_repeated(given: Arguments) -> Any:
    depth, columns, *_ = given["repeated"]
    return given["rows"] * columns * depth


def _of_convolution(given: Arguments) -> Any:
    positions = given["window"].out_rows * given["window"].out_columns
    return given["batch"] * positions * given["weights"].count


def _of_recurrence(given: Arguments) -> Any:
    batch, steps, _ = given["sequences"]
    return batch * steps * given["weights"].count


def _of_attention(products: int) -> Callable[[Arguments], Any]:
    def count(given: Arguments) -> Any:
        """As if it skipped nothing."""
        samples, _, queries, keys, heads, _, size, value_size = given["attention"][5:13]
        return products * samples * heads * queries * keys * (size + value_size)

    return count


def _of_bags(given: Arguments) -> Any:
    return given["values"].count * given["size"] if given["values"] else 0


_FACTS: dict[object, Facts] = {
    "activate": Facts(is_in_place=True, rows="batch"),
    "activate_backward": Facts(is_in_place=True, rows="batch"),
    "add": Facts(is_in_place=True, rows="batch"),
    "copy": Facts(rows="count"),
    "zero": Facts(rows="count"),
    "reframe": Facts(rows="batch"),
    "transpose": Facts(rows="batch"),
    "hold_rows": Facts(rows="rows"),
    "softmax": Facts(rows="rows"),
    "softmax_backward": Facts(rows="rows"),
    "layer_norm": Facts(rows="rows", shared=("weight", "bias")),
    "layer_norm_backward": Facts(rows="rows", shared=("weight",)),
    "dropout": Facts(is_in_place=True, rows="batch"),
    "draw": Facts(rows="batch"),
    "reduce": Facts(rows="outer"),
    "look_up": Facts(rows="entries", shared=("table",)),
    "attend": Facts(multiplications=_of_attention(1)),
    "attend_backward": Facts(multiplications=_of_attention(2)),
    "matmul": Facts(activates="c", multiplications=_of_product),
    "matmul_repeated": Facts(
        multiplications=_of_repeated, rows="rows", shared=("b", "packed", "bias")
    ),
    "matmul_stacks": Facts(multiplications=_of_product, rows="count", least_rows=8),
    "convolve": Facts(activates="y", multiplications=_of_convolution),
    "convolve_transposed": Facts(activates="x", multiplications=_of_convolution),
    "correlate": Facts(multiplications=_of_convolution),
    "recur": Facts(multiplications=_of_recurrence),
    "recur_backward": Facts(multiplications=_of_recurrence),
    "sum_bags": Facts(multiplications=_of_bags),
    "sum_by_row": Facts(multiplications=_of_bags),
    "check_update": Facts(merges=True),
    "check_gradient": Facts(merges=True),
    "update": Facts(merges=True, is_dense_update=True),
    "update_by_product": Facts(is_dense_update=True),
}
_NOTHING_KNOWN = Facts()


def facts_of(operation: object) -> Facts:
    return _FACTS.get(operation, _NOTHING_KNOWN)
