"""A loop is unrolled while its values are known and it seems worth it. The rest is run in one."""

import ast
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import TypeAlias

from grenade._checker.machine import Machine, Region
from grenade._checker.memory import UNBOUND, Changes
from grenade._checker.python.operators import truth
from grenade._checker.sequences import held, items_ahead
from grenade._checker.values import GAP, SERIALS, Mutable, Namespace, Unknown, Value, are_same

Action: TypeAlias = Callable[[], object]

_MOST_IDLE_WORK = 1500
"""A loop that makes no layer in this much work is taken for a training loop."""


def for_each(
    m: Machine, iterable: Value, body: Callable[[Value], object], otherwise: Action
) -> None:
    def rounds() -> Iterator[Action | None]:
        reads: Changes = {}
        outer, m.memory.reads = m.memory.reads, reads
        try:
            items = items_ahead(m, iterable)
        finally:
            m.memory.reads = outer
        reads = {cell: m.memory.read(cell) for cell in reads}
        for item in (*items, UNBOUND):
            m.spend(len(reads) // 16)
            is_stale = any(m.memory.read(cell) is not value for cell, value in reads.items())
            if is_stale or item is GAP:
                yield None
            if item is not UNBOUND:
                yield functools.partial(body, item)

    def any_round() -> None:
        m.unknown(iterable if held(m, iterable) is None else held(m, iterable), sources)
        body(Unknown())

    sources = m.memory.read(iterable) if isinstance(iterable, Mutable) else None
    _loop(m, rounds(), any_round, otherwise)


def while_true(m: Machine, node: ast.While, scope: Namespace) -> None:
    def test() -> bool | None:
        return truth(m, m.evaluate(node.test, scope))

    def body() -> None:
        m.execute(node.body, scope)

    def rounds() -> Iterator[Action | None]:
        while (goes_on := test()) is not False:
            yield body if goes_on else None

    def any_round() -> None:
        m.gather(Region(ast.Continue), body)
        test()

    _loop(m, rounds(), any_round, lambda: m.execute(node.orelse, scope))


def _loop(
    m: Machine, rounds: Iterator[Action | None], any_round: Action, otherwise: Action
) -> None:
    """`rounds` gives None when it does not know what comes next."""
    region = Region(ast.Break, is_specific=True)

    def unrolled() -> None:
        start = m.memory.work
        for count, action in enumerate(rounds):
            is_idle = m.memory.work - max(start, m.last_layer_at) > _MOST_IDLE_WORK
            if action is None or is_idle or region.is_doubtful:
                region.is_specific = count > 0
                _repeat(m, any_round)
                break
            m.gather(Region(ast.Continue), action)
        region.exit, region.is_specific = None, False
        otherwise()

    doubted, mark, is_specific = m.doubted, m.memory.mark(), m.is_specific
    m.gather(region, unrolled)
    if m.doubted > doubted and not is_specific:  # what fails in every round is certain after all
        changes = m.memory.since(mark)
        m.memory.roll_back(mark)
        m.gather(Region(ast.Break), lambda: _repeat(m, any_round))
        m.memory.roll_back(mark)
        m.memory.merge([changes])


def _repeat(m: Machine, action: Action) -> None:
    """Any number of rounds: forgets what one changes, until one more changes nothing else."""
    forgotten: set[Hashable] = set()
    start, has_changed = next(SERIALS), True
    while has_changed:
        mark, failures = m.memory.mark(), len(m.failures)
        m.either(lambda: m.gather(Region(ast.Continue), action), lambda: None)
        has_changed = False
        for cell, old in m.memory.before(mark).items():
            is_local = old is UNBOUND and (not isinstance(cell, tuple) or cell[0].serial > start)
            if is_local or are_same(old, m.memory.cells[cell]):
                continue
            if cell not in forgotten or isinstance(cell, Mutable):
                m.unknown(cell if cell in forgotten else None)
                has_changed = True
            if old is not UNBOUND:
                forgotten.add(cell)
        if has_changed:
            del m.failures[failures:]
