"""Passes over a loop: it becomes one kernel, or has its weights packed and its samples shared."""

from dataclasses import replace

from grenade._base.sizes import Extent, rounded_up
from grenade._plan.chains import Words, flat_operands, outline
from grenade._plan.copies import with_states_in_place
from grenade._plan.cutting import cut, cycles_per_sample, per_sample
from grenade._plan.instructions import Buffer, Cursor, Instruction, Loop, Value
from grenade._plan.operations import formals

# A deeper product is summed in pieces, which only the general kernel does.
_MOST_DEPTH = 4096
_WIDEST_VECTOR, _WIDEST_PANEL = 16, 64
# A thread with its own samples reads all the weights, which few samples repay only from its cache.
_CACHED_BYTES, _FEW_SAMPLES = 128 << 10, 4


def prepared(step: Instruction, loop: Loop) -> list[Instruction]:
    """The instructions that take the place of a loop's, once its body has been optimized."""
    if iterated := _as_one_chain(step, loop):
        return [iterated]
    loop, settling = with_states_in_place(step, loop)
    packing, loop = _with_weights_packed(step, loop)
    loop = _shared_out(loop) or replace(loop, samples=1)
    return [*packing, replace(step, operation=loop, arguments=loop.arguments), *settling]


def _as_one_chain(step: Instruction, loop: Loop) -> Instruction | None:
    """A body that is one chain, in which no element meets another, runs inside that kernel."""
    if loop.limits or len(loop.body) != 1 or loop.body[0].operation != "chain":
        return None
    code = loop.body[0].arguments["code"]
    if (operands := flat_operands(code)) is None:
        return None
    size, written = outline(code).size, {value.buffer for value in loop.arguments["outputs"]}
    motions: Words = []
    for value in operands:
        cursor = value and loop.cursors[value.buffer]
        stride = cursor.direction * value.buffer.count if cursor else 0
        if stride != 0 and value.dtype.name != code[0][1]:
            return None
        if cursor and cursor.stack.buffer in written and not _is_whole(value, size, code):
            return None
        motions += [("i", stride), ("i", 1 if cursor and cursor.alternates else -1)]

    def at_first(value: Value) -> Value:
        cursor = loop.cursors[value.buffer]
        return cursor.stack.shifted(cursor.first * value.buffer.count + value.offset)

    code = [(kind, at_first(word) if kind in "rw" else word) for kind, word in code]
    sizes = {"iterations": loop.iterations, "operands": len(operands)}
    return step.become("iterate_chain", code=motions + code, **sizes)


def _is_whole(value: Value, size: Extent, code: Words) -> bool:
    """Whether the chain goes over all of a state in order, and so does not spread a part of it."""
    strides = [stride for array, stride in outline(code).strides if array is value]
    return value.buffer.count == size and (size == 1 or 0 not in strides)


def _with_weights_packed(step: Instruction, loop: Loop) -> tuple[list[Instruction], Loop]:
    packing, body, cursors = [], [], dict(loop.cursors)
    packed: dict[object, Value] = {}
    written = {value.buffer for value in loop.arguments["outputs"]}
    for product in loop.body:
        given = product.arguments
        cursor = cursors.get(given["b"].buffer) if product.operation == "matmul" else None
        is_fixed = cursor and not cursor.direction and cursor.stack.buffer not in written
        is_repeated = is_fixed and loop.iterations != 1 and not given["transpose_a"]
        if not (cursor and is_repeated and _is_packable(product)):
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
        kept = {name: given[name] for name in given.keys() & formals("matmul_repeated")}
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
    if loop.limits or any(step.callbacks for step in loop.body):
        return None
    body, in_rows, whole, least_share = [], set[Buffer](), set[Buffer](), 1
    for step in loop.body:
        own = cut(step, loop.samples)
        if own and own.is_exact:
            body += [*own.before, step.with_arguments(**own.changes)]
            values, least_share = own.in_rows, max(least_share, own.least_rows)
        else:
            body.append(step)
            values = []
        in_rows.update(value.buffer for value in values)
        whole.update(value.buffer for value in step.reads + step.writes if value not in values)
    written = {value.buffer for step in body for value in step.writes if value.buffer.port}
    if not in_rows or loop.samples == 1 or whole & (in_rows | written):
        return None
    cursors = dict(loop.cursors)
    for buffer in in_rows & cursors.keys():
        each = per_sample(buffer.count, loop.samples) or 0
        cursors[buffer] = cursors[buffer]._replace(per_sample=each)
    weights = sum(b.count * b.dtype.itemsize for b in whole if b.port == "packed")
    if not isinstance(weights, int) or weights > _CACHED_BYTES:
        least_share = max(least_share, _FEW_SAMPLES)
    cycles = cycles_per_sample(loop.body, loop.samples)
    return Loop(loop.iterations, body, cursors, loop.samples, least_share, cycles)
