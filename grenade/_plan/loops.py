"""Passes over a loop: its weights are packed once, and its samples are shared among threads."""

from dataclasses import replace

from grenade._base.sizes import Extent, quotient, rounded_up
from grenade._plan.chains import outline, with_first_size
from grenade._plan.instructions import OWN_SAMPLES, Buffer, Cursor, Instruction, Loop, Value

# A deeper product is summed in pieces, which only the general kernel does.
_MOST_DEPTH = 4096
_WIDEST_VECTOR, _WIDEST_PANEL = 16, 64
# A thread with its own samples reads all the weights, which few samples repay only from its cache.
_CACHED_BYTES, _FEW_SAMPLES = 128 << 10, 4
_USUAL_LANES = 8


def prepared(step: Instruction, loop: Loop) -> list[Instruction]:
    """The instructions that take the place of a loop's, once its body has been optimized."""
    packing, loop = _with_weights_packed(step, loop)
    loop = _shared_out(loop) or replace(loop, samples=1)
    return [*packing, replace(step, operation=loop, arguments=loop.arguments)]


def _with_weights_packed(step: Instruction, loop: Loop) -> tuple[list[Instruction], Loop]:
    packing, body, cursors = [], [], dict(loop.cursors)
    packed: dict[object, Value] = {}
    for product in loop.body:
        given = product.arguments
        cursor = cursors.get(given["b"].buffer) if product.operation == "matmul" else None
        if not cursor or cursor.direction or given["transpose_a"] or not _is_packable(product):
            body.append(product)
            continue
        b, depth, columns = given["b"], given["depth"], given["columns"]
        repeated = depth, columns, given["transpose_b"], given["rows"], loop.iterations
        if (key := (b.address, repeated)) not in packed:
            count = rounded_up(depth, _WIDEST_VECTOR) * rounded_up(columns, _WIDEST_PANEL)
            memory, port = (Value(Buffer(count, b.dtype, p), (count,)) for p in (None, "packed"))
            packed[key], cursors[port.buffer] = port, Cursor(memory)
            matrix = cursor.stack.shifted(b.offset)
            pack = product.become("pack_repeated", b=matrix, packed=memory, repeated=repeated)
            packing.append(replace(pack, phase=step.phase))
        kept = {name: given[name] for name in ("a", "b", "bias", "c", "rows", "activation")}
        body.append(
            product.become("matmul_repeated", packed=packed[key], repeated=repeated, **kept)
        )
    return packing, replace(loop, body=body, cursors=cursors)


def _is_packable(product: Instruction) -> bool:
    depth, columns = product.arguments["depth"], product.arguments["columns"]
    return isinstance(depth, int) and isinstance(columns, int) and 0 < depth <= _MOST_DEPTH


def _shared_out(loop: Loop) -> Loop | None:
    """The loop on one thread's own samples, if no instruction mixes them.

    Each buffer must be cut into samples by every instruction that uses it, or else by none.
    """
    body, cut, whole = [], set[Buffer](), set[Buffer]()
    for step in loop.body:
        own, values = _on_own_samples(step, loop.samples) or (step, [])
        body.append(own)
        cut.update(value.buffer for value in values)
        whole.update(value.buffer for value in step.reads + step.writes if value not in values)
    written = {value.buffer for step in body for value in step.writes if value.buffer.port}
    per_sample = {buffer: quotient(buffer.count, loop.samples) for buffer in cut}
    if not cut or loop.samples == 1 or whole & (cut | written) or None in per_sample.values():
        return None
    cursors = {b: c._replace(per_sample=per_sample.get(b) or 0) for b, c in loop.cursors.items()}
    weights = sum(b.count * b.dtype.itemsize for b in whole if b.port == "packed")
    is_cached = isinstance(weights, int) and weights <= _CACHED_BYTES
    cycles = sum(quotient(_work(step), loop.samples) or 0 for step in loop.body)
    least_share = max(1 if is_cached else _FEW_SAMPLES, *(step.facts.least_rows for step in body))
    return Loop(
        loop.iterations, body, cursors, loop.samples, least_share, cycles // (2 * _USUAL_LANES)
    )


def _on_own_samples(step: Instruction, samples: Extent) -> tuple[Instruction, list[Value]] | None:
    """The same call on fewer rows, and the arrays that it cuts into rows."""
    given, facts = step.arguments, step.facts
    if step.operation == "chain":
        size, strides, _ = outline(given["code"])
        values = [value for value, stride in strides if stride != 0]
        fits = all(stride == 0 or stride * size == value.buffer.count for value, stride in strides)
        fits &= not any(stride == 0 and value in values for value, stride in strides)
        if not fits or not (rows := quotient(size, samples)):
            return None
        return step.with_arguments(code=with_first_size(given["code"], rows * OWN_SAMPLES)), values
    if not facts.rows or given.get("lanes", 1) != 1:
        return None
    values = [v for name, v in given.items() if isinstance(v, Value) and name not in facts.shared]
    fits = all(v.offset == 0 and v.count == v.buffer.count for v in values)
    fits &= not any(given[name] in values for name in facts.shared)
    if "counters" in given:  # each row needs its own, which says what sample it is
        fits &= given["counters"].batch == (given[facts.rows],)
    if not fits or not (rows := quotient(given[facts.rows], samples)):
        return None
    return step.with_arguments(**{facts.rows: rows * OWN_SAMPLES}), values


def _work(step: Instruction) -> Extent:
    """Roughly, in multiplications."""
    if step.operation == "chain":
        return 2 * outline(step.arguments["code"]).cycles
    return step.facts.multiplications(step.arguments) + sum(8 * v.count for v in step.writes)
