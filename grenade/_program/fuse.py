"""Joins elementwise equations into chains, each of which passes over memory once."""

from collections import defaultdict
from itertools import groupby

from grenade._base.types import BOOL, FloatType
from grenade._plan.chains import QUICK
from grenade._program.chaining import Kind, OpenChain
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.memory import Access, Rearrangement, whole
from grenade._program.primitives.movement import Concatenate, StridedSlice
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.sources import Copy
from grenade._program.primitives.updates import UpdateRows, UpdateSlice
from grenade._program.strided_views import StridedView, StridedViews, domain_of, squeezed
from grenade._program.trace import Array, Equation, present

_MOST_REPEATED_STEPS = 3


def fuse(equations: list[Equation], dtype: FloatType) -> list[Equation]:
    """What a chain reads in place, such as a slice, is left behind for `dce` to drop."""
    return _Fuser(equations, dtype).fused


class _Fuser:
    """A chain stays open to equations of its kind until something else needs one of its values."""

    def __init__(self, equations: list[Equation], dtype: FloatType) -> None:
        self.dtype, self.strided_views = dtype, StridedViews(equations)
        self.products = {e.outputs[0] for e in equations if isinstance(e.primitive, MatMul)}
        self.kinds = {id(e): self._kind(e) for e in equations}
        self.readers: defaultdict[Array | None, list[Equation]] = defaultdict(list)
        """The readers of each array that is in memory, whatever views they see it through."""
        for equation in equations:
            if not self._is_passive(equation):
                for x in present(equation.inputs):
                    self.readers[self.strided_views.source(x)].append(equation)
        self.repeated: dict[Array | None, list[Equation]] = {}
        """Arrays that each chain computes for itself, with the equations that do so."""
        self._find_repeated(equations)

        self.fused: list[Equation] = []
        self.open: dict[Kind, OpenChain] = {}
        self.holder: dict[Array | None, Kind] = {}
        self.waiting: defaultdict[Kind, list[Equation]] = defaultdict(list)
        for _, phase in groupby(equations, lambda equation: equation.phase):
            for equation in phase:
                self._add(equation)
            for kind in [*self.open]:
                self._close(kind)

    def _is_passive(self, equation: Equation) -> bool:
        return equation.is_single and self.strided_views.is_indirect(equation.outputs[0])

    def _kind_of(self, x: Array, dtype: FloatType) -> Kind:
        return Kind(self.dtype if dtype == BOOL else dtype, domain_of(x.type))

    def _kind(self, equation: Equation) -> Kind | None:
        if not isinstance(equation.primitive, Elementwise | Cast):
            return None
        (y,) = present(equation.outputs)
        return self._kind_of(y, equation.primitive.computes_in(y, *present(equation.inputs)))

    def _operands(self, equation: Equation) -> list[StridedView]:
        (y,) = present(equation.outputs)
        return [self.strided_views.within(x, y.type) for x in present(equation.inputs)]

    def _find_repeated(self, equations: list[Equation]) -> None:
        """A few quick steps on one large array cost less than a pass that stores their result."""
        large: dict[Array | None, set[Array | None]] = {}
        for equation in equations:
            primitive, kind = equation.primitive, self.kinds[id(equation)]
            if not (kind and isinstance(primitive, Elementwise) and primitive.function in QUICK):
                continue
            y, steps, own = equation.outputs[0], self._steps_to(equation), set[Array | None]()
            for source, how in self._operands(equation):
                if source in large or (source is not None and 0 not in how.strides):
                    own |= large.get(source, {source})
            is_cheap = len(own) < 2 and len(steps) <= _MOST_REPEATED_STEPS
            if is_cheap and all(self._could_repeat(equation, each) for each in self.readers[y]):
                self.repeated[y], large[y] = steps, own

    def _could_repeat(self, equation: Equation, reader: Equation) -> bool:
        kind = self.kinds[id(equation)]
        if not kind or (self.kinds[id(reader)], reader.phase) != (kind, equation.phase):
            return False
        uses = (how for source, how in self._operands(reader) if source is equation.outputs[0])
        return all(how == kind.in_order for how in uses)

    def _steps_to(self, equation: Equation) -> list[Equation]:
        earlier = (self.repeated.get(self.strided_views.source(x), ()) for x in equation.inputs)
        return [*{id(each): each for steps in earlier for each in steps}.values(), equation]

    def _is_needed_beyond(self, y: Array, inside: set[int]) -> bool:
        return y not in self.repeated and self._is_read_beyond(y, inside)

    def _is_read_beyond(self, y: Array | None, inside: set[int]) -> bool:
        return any(
            self._is_read_beyond(reader.outputs[0], inside)
            if reader.is_single and reader.outputs[0] in self.repeated
            else id(reader) not in inside
            for reader in self.readers[y]
        )

    def _add(self, equation: Equation) -> None:
        primitive, inputs, outputs, *_ = equation
        kind = self.kinds[id(equation)]
        if self._is_passive(equation):
            self._add_passive(equation)
        elif kind and outputs[0] in self.repeated:
            pass
        elif kind and not self._stays_alone(equation):
            steps = [(each, self._operands(each)) for each in self._steps_to(equation)]
            chain = self._chain_for(kind, [r for _, own in steps for r in own], len(steps))
            for each, strided_views in steps:
                if each.outputs[0] not in chain.values:
                    chain.compute(each, strided_views)
            self.holder[outputs[0]] = kind
        elif isinstance(primitive, Concatenate) and self._is_worth_chaining(present(inputs)):
            self._add_parts(equation, primitive)
        elif isinstance(primitive, UpdateSlice):
            self._add_update(equation, primitive)
        else:
            self._add_unfused(equation)

    def _add_unfused(self, equation: Equation) -> None:
        if type(equation.primitive) in (Copy, UpdateRows):  # let the old array die
            source = self.strided_views.source(equation.inputs[0])
            for kind in [kind for kind, chain in self.open.items() if chain.reads(source)]:
                self._close(kind)
        for x in equation.inputs:
            if x in self.holder:
                self._close(self.holder[x])
        self.fused.append(equation)

    def _add_passive(self, equation: Equation) -> None:
        """Such an equation is likely to be dropped, so it waits, and closes no chain."""
        (y,), x = present(equation.outputs), next(iter(equation.inputs), None)
        if isinstance(equation.primitive, Rearrangement) and self.strided_views.is_strided(x):
            chain = OpenChain(kind := self._kind_of(y, y.dtype), self._is_needed_beyond)
            chain.copy(equation, self.strided_views.within(y, y.type), kind.in_order)
            equation = chain.closed()
        if x in self.holder:
            self.holder[y] = self.holder[x]
            self.waiting[self.holder[x]].append(equation)
        else:
            self.fused.append(equation)

    def _chain_for(self, kind: Kind, strided_views: list[StridedView], equations: int) -> OpenChain:
        if kind in self.open and not self.open[kind].has_room(equations):
            self._close(kind)
        for reading in strided_views:
            other = self.holder.get(reading.source)
            if other and not (other == kind and self.open[kind].holds(reading)):
                self._close(other)
        if kind not in self.open:
            self.open[kind] = OpenChain(kind, self._is_needed_beyond)
        return self.open[kind]

    def _is_worth_chaining(self, parts: list[Array]) -> bool:
        """Otherwise the parts are in memory, and may be interleaved."""
        return any(
            x in self.holder or self.strided_views.is_strided(x) or not x.type.batch for x in parts
        )

    def _add_parts(self, equation: Equation, primitive: Concatenate) -> None:
        """Each part is computed where it is to go."""
        (y,), parts = present(equation.outputs), present(equation.inputs)
        kinds = []
        for x, start in zip(parts, primitive.starts(parts), strict=False):
            place = StridedSlice(primitive.axis, start, x.shape[primitive.axis])
            kinds.append(self._place(equation, x, place.access(y.type, whole(y.type))))
        self._close_all(kinds)

    def _add_update(self, equation: Equation, primitive: UpdateSlice) -> None:
        """The new part is computed where it is to go, and the rest is copied or taken over."""
        (x, part), region = present(equation.inputs), primitive.region
        kinds = []
        if primitive.is_in_place(x, part):
            self._add_unfused(equation._replace(primitive=Copy(), inputs=(x,)))
        else:
            source, how = self.strided_views.own(x)
            for margin in region.margins(x.type):
                own = margin.type(x.type)
                read = how if source is None else squeezed(margin.access(x.type, how), own)
                reading = StridedView(source, read)
                kinds.append(kind := self._kind_of(Array(own), x.dtype))
                target = squeezed(margin.access(x.type, whole(x.type)), own)
                self._chain_for(kind, [reading], 1).copy(equation._replace(), reading, target)
        kind = self._place(equation, part, region.access(x.type, whole(x.type)))
        self._close_all([each for each in kinds if each != kind])
        self.holder[equation.outputs[0]] = kind

    def _place(self, equation: Equation, x: Array, target: Access) -> Kind:
        """Has a chain write one of the equation's inputs into its output."""
        kind, reading = self._kind_of(x, x.dtype), self.strided_views.within(x, x.type)
        # Each part is a reader of its own, since they may not all be in one chain.
        part, readers = equation._replace(inputs=(x,)), self.readers[reading.source]
        readers[[*map(id, readers)].index(id(equation))] = part
        self._chain_for(kind, [reading], 1).copy(part, reading, squeezed(target, x.type))
        return kind

    def _close_all(self, kinds: list[Kind]) -> None:
        for kind in dict.fromkeys(kinds):
            if kind in self.open:
                self._close(kind)

    def _stays_alone(self, equation: Equation) -> bool:
        """A kernel of its own can join a product, and can work on interleaved samples."""

        def has_kernel(each: Equation) -> bool:
            primitive = each.primitive
            return isinstance(primitive, Elementwise) and primitive.has_kernel(*each.inputs)

        def is_in_memory(x: Array | None) -> bool:
            is_pending = x in self.holder or self.strided_views.source(x) in self.repeated
            return not is_pending and not self.strided_views.is_strided(x)

        if not has_kernel(equation) or not all(map(is_in_memory, equation.inputs)):
            return False
        (y,), source = present(equation.outputs), self.strided_views.source(equation.inputs[-1])
        is_activation = equation.primitive.identity[1] != "add"
        if is_activation and source in self.products:
            return True
        is_batched = bool(y.type.batch)
        return all(
            (is_batched and has_kernel(r)) or not self.kinds.get(id(r)) for r in self.readers[y]
        )

    def _close(self, kind: Kind) -> None:
        chain, waiting = self.open.pop(kind), self.waiting.pop(kind, [])
        self.fused += [closed := chain.closed(), *waiting]
        for y in (*chain.values, *closed.outputs, *(equation.outputs[0] for equation in waiting)):
            if self.holder.get(y) == kind:
                del self.holder[y]
