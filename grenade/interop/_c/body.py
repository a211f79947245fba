"""The body of the C function: each equation in turn, with its memory freed after its last use."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from grenade._program import Array, Equation
from grenade._program.loops.scan import Scan
from grenade._program.primitives.sources import Load, Store
from grenade._program.trace import present
from grenade.interop._c import rules
from grenade.interop._c.code import CodeWriter, comment
from grenade.interop._c.memory import CTensor

Values = dict[Array | None, Any]


def write_body(
    code: CodeWriter, equations: Sequence[Equation], ports: Mapping[Any, CTensor]
) -> None:
    """Results and state are written last, so that a call which fails has changed neither."""
    stores = [each for each in equations if isinstance(each.primitive, Store)]
    values: Values = {None: None}
    for own, _, (y,), *_ in (each for each in equations if isinstance(each.primitive, Load)):
        port = ports.get(own.place.port) or ports.get((own.place.port, own.place.offset))  # type: ignore[attr-defined]
        values[y] = None if port is None or y is None else code.reshaped(port, *code.shape_of(y))
    others = [each for each in equations if not isinstance(each.primitive, Load | Store)]
    _write(code, others, values, [each.inputs[0] for each in stores])
    code.line("\n" + comment("the results"))
    pairs = [(ports[each.primitive.place.port], values[each.inputs[0]]) for each in stores]  # type: ignore[attr-defined]
    _assign(code, pairs, lambda x: x.buffer.is_state)


def _assign(code: CodeWriter, pairs: Iterable[tuple[CTensor, CTensor]], is_target: Any) -> None:
    """All at once: a source that is also a target is set aside first."""
    safe = [(target, code.copied(x) if is_target(x) else x) for target, x in pairs]
    for target, x in safe:
        code.copy(target.reshaped(*x.shape), x)


def _write(
    code: CodeWriter, equations: Sequence[Equation], values: Values, results: Iterable[Array | None]
) -> None:
    last_uses = {x: number for number, each in enumerate(equations) for x in each.inputs}
    last_uses |= dict.fromkeys(results, len(equations))
    outer, own, place = [*code.scratch.in_use], list[Array](), ""
    for number, equation in enumerate(equations):
        inputs, first_line = [values[x] for x in equation.inputs], len(code.lines)
        try:
            if isinstance(equation.primitive, Scan):
                found = _scan(code, equation, inputs)
            else:
                found = [rules.apply(code, equation, inputs)]
        except rules.NoRule as reason:
            raise ValueError(f"{equation.place} cannot be written as C: it {reason}") from None
        if len(code.lines) > first_line and equation.place not in ("", place):
            code.line(("\n" if first_line else "") + comment(place := equation.place))
            code.lines.insert(first_line, code.lines.pop())
        values.update(
            (y, x) for y, x in zip(equation.outputs, found, strict=False) if y is not None
        )
        made = (y for y in present(equation.outputs) if y in values)
        own = [y for y in (*own, *made) if last_uses.get(y, -1) > number]
        needed = {*outer, *(values[y].buffer for y in own)}
        code.scratch.in_use = [buffer for buffer in code.scratch.in_use if buffer in needed]


def _scan(code: CodeWriter, equation: Equation, inputs: list[Any]) -> list[CTensor | None]:
    scan: Any = equation.primitive
    body, iterations = scan.body, code.size(scan.iterations)
    if body.limit is not None:
        raise rules.NoRule("has no fixed number of steps; use g.scan")
    equations, _ = body.needed([y is not None for y in equation.outputs])
    values: Values = {None: None, **dict(zip(body.variables, inputs, strict=True))}
    states = {x: code.copied(values[x]) for x in body.states if values[x] is not None}
    wanted = zip(body.stacked, equation.outputs[len(body.states) :], strict=True)
    stacks = {
        x: code.new(y).reshaped(iterations, *code.shape_of(x)) for x, y in wanted if y is not None
    }
    given = {
        x: code.reshaped(values[x], iterations, *code.shape_of(x)) for x in body.slices if values[x]
    }
    nexts = {x: after for x, after in zip(body.states, body.nexts, strict=True) if x in states}
    with code.loops(iterations) as (iteration,):
        iteration = f"{iterations - 1} - {iteration}" if scan.backwards else iteration
        values |= states | {x: stack.in_iteration(iteration) for x, stack in given.items()}
        _write(code, equations, values, [*nexts.values(), *stacks])
        pairs = [(stack.in_iteration(iteration), values[x]) for x, stack in stacks.items()]
        pairs += [(states[x], values[after]) for x, after in nexts.items()]
        _assign(code, pairs, lambda x: any(x.buffer is it.buffer for it in states.values()))
    found = zip(
        [*map(states.get, body.states), *map(stacks.get, body.stacked)],
        equation.outputs,
        strict=True,
    )
    return [(x and y is not None and x.reshaped(*code.shape_of(y))) or None for x, y in found]
