"""A network as a picture of its data flow, with shapes and parameter counts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from grenade._base.shapes import show_all
from grenade._model.spec import ModelSpec
from grenade._model.tree import Node
from grenade._tools import figures
from grenade._tools.dataflow import Group, Member, Vertex, dataflow, walk
from grenade._tools.figures import Figure
from grenade._tools.summary import own_parameter_count
from grenade.layers._block import Block, brief
from grenade.layers._series import Sequential

_MOST_BOXES = 200
_MOST_IN_SERIES = 60
_KEPT_AT_EACH_END = 10
_MOST_BRANCHES = 6
_MOST_NAMES = 6
_LONGEST_PATTERN = 8
_FEWEST_REPEATS = 3


def draw(spec: ModelSpec) -> str:
    """SVG. Blocks are opened to the greatest depth at which the picture stays a sensible size."""
    flow = dataflow(spec)
    reads = Counter(
        source
        for member in (*walk(flow.network), *flow.outputs)
        if isinstance(member, Vertex)
        for source in member.sources
    )
    network = _Opened(flow.network, flow.calls, reads)
    body = network.inside(depth=0)
    for depth in range(1, network.nesting):
        deeper = network.inside(depth)
        if deeper.boxes > _MOST_BOXES:
            break
        body = deeper
    total = f"{_counted(spec.parameters.size, 'parameter')}, {spec.dtype}"
    inputs = [_end(vertex) for vertex in flow.inputs]
    outputs = [*map(_end, flow.outputs[:-1]), _end(flow.outputs[-1], total)]
    whole = figures.graph([*inputs, *([body] if body.boxes else []), *outputs], exits=())
    return figures.svg(whole, f"A network of {total}")


def _end(vertex: Vertex, note: str = "") -> Figure:
    title = " ".join(filter(None, [vertex.kind, *vertex.names, show_all(vertex.shapes)]))
    return figures.box([title, note], vertex.sources, [vertex], figures.PLAIN)


class _Item:
    """A box in the picture. A wire is named by the vertex that it comes from."""

    def __init__(
        self,
        lines: Sequence[str],
        entries: Iterable[Vertex] = (),
        exits: Iterable[Vertex] = (),
        nodes: Iterable[Node] = (),
        tint: str = figures.PLAIN,
    ) -> None:
        self.lines, self.entries, self.exits, self.tint = [*lines], [*entries], [*exits], tint
        self.nodes = [*nodes]
        """The outermost layers that it stands for."""
        self.nesting = 0
        self.look: object = object()
        """Equal for items that differ only in their weights."""

    def figure(self, depth: int) -> Figure:
        return figures.box(self.lines, self.entries, self.exits, self.tint)


def _item(member: Member, calls: Counter[Node], reads: Counter[Vertex]) -> _Item:
    if isinstance(member, Group):
        return _Opened(member, calls, reads)
    shapes, exits = show_all(member.shapes), [member] if reads[member] else []
    if node := member.node:
        lines = _described(node, shapes, calls[node])
        item = _Item(lines, member.sources, exits, [node], _tint(node))
        item.look = _kind_of(node), lines[1:]
    else:
        names = [*dict.fromkeys(member.names)]
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES - 2 : -1] = ["…"]
        item = _Item([", ".join(names), shapes], member.sources, exits, tint=figures.JOINING)
        item.look = member.names, shapes
    return item


class _Opened(_Item):
    """A group, which is drawn as its members where the depth allows, and otherwise as a box."""

    def __init__(self, group: Group, calls: Counter[Node], reads: Counter[Vertex]) -> None:
        self.node = node = group.node
        self.items = items = [_item(member, calls, reads) for member in group.members]
        inner = [member for member in walk(group) if isinstance(member, Vertex)]
        inner_reads = Counter(source for vertex in inner for source in vertex.sources)
        own = set(inner)
        entries = [source for source in inner_reads if source not in own]
        exits = [vertex for vertex in inner if reads[vertex] > inner_reads[vertex]]
        if node is None:
            nodes = [each for item in items for each in item.nodes]
            lines = ["each step of a scan", _counted(_parameters(nodes), "parameter")]
            super().__init__(lines, entries, exits, nodes)
        else:
            lines = _described(node, show_all(group.shapes), calls[node])
            super().__init__(lines, entries, exits, [node], _tint(node))
        self.nesting = 1 + max((item.nesting for item in items), default=0)
        leaving = set(exits)
        results = [[wire in leaving for wire in item.exits] for item in items]
        wiring = _wired_looks(items, entries), results
        self.look = node and _kind_of(node), lines[1:], wiring
        self.label = self._label(group)
        self.shown = self._shown([*_uncalled(node, calls)] if node else [])

    def _label(self, group: Group) -> str:
        """The label of a frame. A `Sequential` needs none, nor a block that only joins branches."""
        if self.node is None:
            return self.lines[0]
        if isinstance(self.node.layer, Sequential):
            return ""
        if not isinstance(self.node.layer, Block):
            return f"{self.lines[0]}: {self.lines[1]}"
        operations = [member for member in group.members if member.node is None]
        if operations and operations == group.members[-1:]:
            self.items[-1].lines[0] = self.lines[0]
            return ""
        return self.lines[0]

    def _shown(self, uncalled: list[_Item]) -> list[_Item]:
        """The items to draw, with whatever is repetitive or too long summed up."""
        items = _with_fewer_branches(self.items, self.exits)
        items = _without_middle([*_with_repeats_folded(items, self.entries, self.exits)])
        return items + _summed_up_beyond_most(uncalled, "more not called")

    def inside(self, depth: int) -> Figure:
        return figures.graph([item.figure(depth) for item in self.shown], self.exits)

    def figure(self, depth: int) -> Figure:
        if not depth:
            return super().figure(depth)
        inside = self.inside(depth - 1)
        return figures.frame(inside, self.label) if self.label else inside


class _Repeated(_Item):
    """A pattern that is repeated in series, and drawn once."""

    def __init__(self, items: list[_Item], period: int) -> None:
        self.pattern = items[:period]
        nodes = [node for item in items for node in item.nodes]
        label = f"× {len(items) // period:,}: {_span(nodes)}"
        super().__init__([label], _entries_of(self.pattern), items[-1].exits, nodes)

    def figure(self, depth: int) -> Figure:
        (given,), (wanted,) = self.pattern[-1].exits, self.exits
        once = figures.graph([item.figure(depth) for item in self.pattern], [given])
        return figures.frame(once._replace(exits={wanted: once.exits[given]}), self.lines[0])


def _kind_of(node: Node) -> object:
    """Parts with names of their own are never alike, as folding them would hide those names."""
    return node.layer._structure(), re.sub(r"\b\d+\b", "", node.position)


def _uncalled(parent: Node, calls: Counter[Node]) -> Iterator[_Item]:
    """A part that is not called itself may still have its own parts called."""
    for node in parent.children:
        if calls[node]:
            continue
        if any(calls[each] for each in node.walk()):
            yield from _uncalled(node, calls)
        else:
            fact = "called only in training" if node.inputs or node.outputs else "not called"
            yield _Item(_described(node, fact, 0), nodes=[node])


def _wired_looks(items: list[_Item], entries: list[Vertex]) -> list[object]:
    """The look of each item, with how far back the wires that it reads began."""
    origins = {wire: (-1, number) for number, wire in enumerate(entries)}
    looks: list[object] = []
    for index, item in enumerate(items):
        wires = [(index - origins[wire][0], origins[wire][1]) for wire in item.entries]
        looks.append((item.look, wires))
        origins |= {wire: (index, number) for number, wire in enumerate(item.exits)}
    return looks


def _with_repeats_folded(
    items: list[_Item], entries: list[Vertex], exits: list[Vertex]
) -> Iterator[_Item]:
    """A pattern counts only if each repeat reads the one before, and nothing passes it by.

    Its layers must also follow each other evenly, for "layers 2 to 9" to tell their order.
    """
    is_cut = _cuts(items, exits)
    looks = _wired_looks(items, entries)
    numbers = [(item.nodes[0].number or 0) if item.nodes else 0 for item in items]

    def is_even(index: int, period: int) -> bool:
        first, second, third = numbers[index - 2 * period : index + 1 : period]
        return third - second == second - first

    def repeats(start: int, period: int) -> int:
        count, pattern = 0, looks[start : start + period]
        while is_cut[start] and (end := start + (count + 1) * period) <= len(items):
            if not is_cut[end] or looks[end - period : end] != pattern:
                break
            if count >= 2 and not all(is_even(index, period) for index in range(end - period, end)):
                break
            count += 1
        return count

    start = 0
    while start < len(items):
        patterns = ((period, repeats(start, period)) for period in range(1, _LONGEST_PATTERN + 1))
        period, times = next((p for p in patterns if p[1] >= _FEWEST_REPEATS), (1, 1))
        run = items[start : start + period * times]
        yield _Repeated(run, period) if times > 1 else run[0]
        start += len(run)


def _cuts(items: list[_Item], exits: list[Vertex]) -> list[bool]:
    """Before each item and after the last: whether just one wire crosses, from the item before."""
    last_readers = {wire: index for index, item in enumerate(items) for wire in item.entries}
    givers = {wire: index for index, item in enumerate(items) for wire in item.exits}
    last_readers |= dict.fromkeys(exits, len(items))
    changes = [0] * (len(items) + 2)
    for wire, index in last_readers.items():
        changes[givers.get(wire, -1) + 1] += 1
        changes[index + 1] -= 1
    is_fed = [True, *(len(item.exits) == 1 for item in items)]
    return [count == 1 and fed for count, fed in zip(accumulate(changes), is_fed, strict=False)]


def _with_fewer_branches(items: list[_Item], exits: list[Vertex]) -> list[_Item]:
    """Branches are items that read the same wires, and that the same items read."""
    readers: dict[Vertex, list[object]] = {wire: ["outside"] for wire in exits}
    for item in items:
        for wire in item.entries:
            readers.setdefault(wire, []).append(item)
    siblings: dict[object, list[_Item]] = {}
    for item in items:
        read_by = frozenset(reader for wire in item.exits for reader in readers[wire])
        siblings.setdefault((frozenset(item.entries), read_by), []).append(item)
    shown: dict[_Item, _Item] = {}
    for branches in siblings.values():
        shown.update(zip(branches, _summed_up_beyond_most(branches, "more branches"), strict=False))
    return [shown[item] for item in items if item in shown]


def _summed_up_beyond_most(items: list[_Item], noun: str) -> list[_Item]:
    if len(items) <= _MOST_BRANCHES:
        return items
    kept, hidden = items[: _MOST_BRANCHES - 1], items[_MOST_BRANCHES - 1 :]
    count = _parameters([node for item in hidden for node in item.nodes])
    return [*kept, _summary([f"{len(hidden):,} {noun}", _counted(count, "parameter")], hidden)]


def _without_middle(items: list[_Item]) -> list[_Item]:
    sizes = (len(item.pattern) if isinstance(item, _Repeated) else 1 for item in items)
    if sum(sizes) <= _MOST_IN_SERIES:
        return items
    kept = min(_KEPT_AT_EACH_END, (len(items) - 1) // 2)
    hidden = items[kept:-kept]
    gap = _summary([f"⋮ {_span([node for item in hidden for node in item.nodes])}"], hidden)
    return [*items[:kept], gap, *items[-kept:]]


def _summary(lines: list[str], hidden: list[_Item]) -> _Item:
    exits = (wire for item in hidden for wire in item.exits)
    return _Item(lines, _entries_of(hidden), exits, (n for item in hidden for n in item.nodes))


def _entries_of(items: list[_Item]) -> list[Vertex]:
    given = {wire for item in items for wire in item.exits}
    return [*{wire: None for item in items for wire in item.entries if wire not in given}]


def _described(node: Node, output: str, calls: int) -> list[str]:
    facts = [output]
    if node.children:
        facts.append(_counted(sum(not each.children for each in node.walk()), "layer"))
    if parameters := _parameters([node]):
        facts.append(_counted(parameters, "parameter"))
    if calls > 1:
        facts.append(f"called {calls:,} times")
    return [f"{node.position} {brief(node.layer)}", " · ".join(filter(None, facts)), node.remark]


def _tint(node: Node) -> str:
    learns = any(own_parameter_count(each) and not each.frozen for each in node.walk())
    return figures.LEARNING if learns else figures.PLAIN


def _parameters(nodes: list[Node]) -> int:
    """A layer that is called several times counts once."""
    return sum(map(own_parameter_count, {each for node in set(nodes) for each in node.walk()}))


def _span(nodes: list[Node]) -> str:
    if not nodes:
        return "operations"
    first, last = nodes[0].position, nodes[-1].position
    layers = f"layer {first}" if len(set(nodes)) == 1 else f"layers {first} to {last}"
    return f"{layers}, {_counted(_parameters(nodes), 'parameter')}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
