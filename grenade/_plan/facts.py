"""What the passes need to know of an operation, beyond what its C++ signature says."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from grenade._base.sizes import Extent
from grenade._plan.operations import NO_ACTIVATION

Arguments = Mapping[str, Any]


class AttentionWords(NamedTuple):
    """The engine's `Attention`: see cpp/kernels/attention/attention.hpp."""

    q: Any
    k: Any
    v: Any
    query_lengths: Any
    key_lengths: Any
    samples: Extent
    repeats: Extent
    queries: Extent
    keys: Extent
    heads: int
    key_heads: int
    size: int
    value_size: int
    behind: int
    ahead: int
    scale: float
    mask: Any
    mask_axes: int
    """A bit for each of samples, heads, queries and keys that it varies along, from the lowest."""
    bias: Any
    bias_axes: int
    counters: Any
    layer: int
    rate: float


class RowWise(NamedTuple):
    """How a call keeps rows apart, so that it can be made on only some of them."""

    counts: tuple[str, ...]
    """The arguments that count the rows."""
    shared: tuple[str, ...] = ()
    """The arrays that are not in such rows, but serve them all."""
    summed: tuple[str, ...] = ()
    """The outputs that are sums over the rows."""
    is_exact: bool = True
    """Whether a row gets the same bits among any others."""
    least: int = 1
    """On fewer than these it may choose another method."""


class Facts(NamedTuple):
    is_in_place: bool = False
    """Whether each element is read before it is written, so the output may replace an input."""
    activates: str = ""
    """The output to which it can apply an activation."""
    merges: bool = False
    """Calls on neighbouring stretches of memory can become one."""
    is_dense_update: bool = False
    multiplications: Callable[[Arguments], Extent] = lambda given: 0
    rows: Callable[[Arguments], RowWise | None] = lambda given: None


def _in_rows(count: str, *shared: str, **more: Any) -> Callable[[Arguments], RowWise]:
    rows = RowWise((count,), shared, **more)
    return lambda given: rows


def _rows_of_elements(given: Arguments) -> RowWise:
    return RowWise(("size" if given["batch"] == 1 else "batch",))


def _rows_of_fill(given: Arguments) -> RowWise | None:
    """It may cover only the start of an array, such as the first state in a scan's stack."""
    arrays = (given[name] for name in ("x", "y") if name in given)
    return RowWise(("count",)) if all(each.count == given["count"] for each in arrays) else None


def _rows_of_product(given: Arguments) -> RowWise | None:
    if not given["transpose_a"]:
        return RowWise(("rows",), ("b", "bias"), is_exact=False)
    is_plain_sum = given["activation"] == NO_ACTIVATION and not (given["bias"] or given["addend"])
    return RowWise(("depth",), summed=("c",), is_exact=False) if is_plain_sum else None


def _rows_of_reduction(given: Arguments) -> RowWise:
    if given["outer"] == 1 and given["function"] == "sum" and not given["integers"]:
        return RowWise(("count",), summed=("y",), is_exact=False)
    return RowWise(("outer",))


def _rows_of_frames(given: Arguments) -> RowWise:
    is_one_matrix = (given["batch"], given["planes"], given["top"]) == (1, 1, 0)
    keeps_rows = is_one_matrix and given["rows"] == given["out_rows"]
    return RowWise(("rows", "out_rows") if keeps_rows else ("batch",))


def _rows_of_own(given: Arguments) -> RowWise:
    return RowWise(("samples",), ("indices",) if given["stride"] == 0 else ())


def _rows_of_loss(count: str) -> Callable[[Arguments], RowWise | None]:
    rows = RowWise((count,), ("class_weights", "total_weight"), ("mean",), is_exact=False)
    # The last axis of a single number's output is the batch.
    return lambda given: (
        None if given["class_weights"] and given["classes"] == given[count] else rows
    )


def _rows_of_systems(given: Arguments) -> RowWise:
    return RowWise(("count",), ("a",) if given["shared"] else ())


def _rows_of_triangles(given: Arguments) -> RowWise:
    return _rows_of_systems(given)._replace(is_exact=not given["shared"])


def _of_elimination(given: Arguments) -> Any:
    """About right for any of the kernels on square matrices."""
    side = given["side"]
    return given["count"] * side * side * (side // 3 + given.get("columns", 0))


def _of_substitution(given: Arguments) -> Any:
    return given["count"] * given["columns"] * (given["side"] * given["side"] // 2)


def _of_product(given: Arguments) -> Any:
    return given.get("count", 1) * given["rows"] * given["columns"] * given["depth"]


def _of_int8(given: Arguments) -> Any:
    _, columns, depth = given["matrix"]
    return given["rows"] * columns * depth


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
        own: AttentionWords = given["attention"]
        pairs = own.samples * own.heads * own.queries * own.keys
        return products * pairs * (own.size + own.value_size)

    return count


def _of_bags(given: Arguments) -> Any:
    return given["values"].count * given["size"] if given["values"] else 0


_FACTS: dict[object, Facts] = {
    "activate": Facts(is_in_place=True, rows=_rows_of_elements),
    "activate_backward": Facts(is_in_place=True, rows=_rows_of_elements),
    "add": Facts(is_in_place=True, rows=_rows_of_elements),
    "copy": Facts(rows=_rows_of_fill),
    "zero": Facts(rows=_rows_of_fill),
    "reframe": Facts(rows=_rows_of_frames),
    "transpose": Facts(rows=_in_rows("batch")),
    "hold_rows": Facts(rows=_in_rows("rows")),
    "mask_steps": Facts(rows=_in_rows("batch")),
    "last_steps": Facts(rows=_in_rows("batch")),
    "last_step_backward": Facts(rows=_in_rows("batch")),
    "softmax": Facts(rows=_in_rows("rows")),
    "softmax_backward": Facts(rows=_in_rows("rows")),
    "layer_norm": Facts(rows=_in_rows("rows", "weight", "bias")),
    "layer_norm_backward": Facts(rows=_in_rows("rows", "weight")),
    "dropout": Facts(is_in_place=True, rows=_in_rows("batch", "counters")),
    "draw": Facts(rows=_in_rows("batch", "counters")),
    "reduce": Facts(rows=_rows_of_reduction),
    "sum_rows": Facts(rows=_in_rows("rows", summed=("total",), is_exact=False)),
    "look_up": Facts(rows=_in_rows("entries", "table")),
    "look_up_own": Facts(rows=_rows_of_own),
    "scatter_own": Facts(rows=_rows_of_own),
    "put_own": Facts(rows=_rows_of_own),
    "scatter_rows": Facts(rows=_in_rows("entries", summed=("y",), is_exact=False)),
    "elementwise_loss": Facts(rows=_rows_of_loss("runs")),
    "cross_entropy": Facts(rows=_rows_of_loss("rows")),
    "attend": Facts(multiplications=_of_attention(1)),
    "attend_backward": Facts(multiplications=_of_attention(2)),
    "matmul": Facts(activates="c", multiplications=_of_product, rows=_rows_of_product),
    "matmul_packed": Facts(
        activates="c",
        multiplications=_of_product,
        rows=_in_rows("rows", "b", "bias", is_exact=False),
    ),
    "matmul_int8": Facts(activates="c", multiplications=_of_int8, rows=_in_rows("rows", "bias")),
    "look_up_int8": Facts(rows=_in_rows("entries")),
    "matmul_repeated": Facts(
        multiplications=_of_repeated, rows=_in_rows("rows", "b", "packed", "bias")
    ),
    "matmul_stacks": Facts(multiplications=_of_product, rows=_in_rows("count", least=8)),
    "solve": Facts(multiplications=_of_elimination, rows=_rows_of_systems),
    "solve_triangular": Facts(multiplications=_of_substitution, rows=_rows_of_triangles),
    "cholesky": Facts(multiplications=_of_elimination, rows=_in_rows("count")),
    "determinant": Facts(multiplications=_of_elimination, rows=_in_rows("count")),
    "cofactors": Facts(multiplications=_of_elimination, rows=_in_rows("count")),
    "convolve": Facts(activates="y", multiplications=_of_convolution),
    "convolve_packed": Facts(activates="y", multiplications=_of_convolution),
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
