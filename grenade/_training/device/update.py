"""The update on a device: each rule's `update`, lowered, and a commit that a fault holds back."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from grenade._base.counters import STEPS, UPDATES
from grenade._base.sizes import symbol
from grenade._base.statistics import Calls, size_of
from grenade._base.types import FLOAT64, INT64
from grenade._lowering.torch_program import DeviceProgram, SizedProgram
from grenade._lowering.torch_rules import spread_rows
from grenade._model.spec import ModelSpec
from grenade._optim.optimizer import Optimizer
from grenade._optim.recorded import RecordedRule, Updated, touched_part
from grenade._optim.rule import SETTINGS, UpdateSpec
from grenade._program import Array, Trace, Type
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.sources import Load, Place, load, store
from grenade._program.primitives.views import view
from grenade._running import update
from grenade._running.rules import SLOT, layouts_by_port, trained_by, turned
from grenade._running.traced_update import _UpdateScope
from grenade._running.weights import lazy_tables

Tensors = Mapping[Any, Tensor]

_Write = Callable[[], object]


class _Group(NamedTuple):
    """Parameters side by side that one call of a rule updates."""

    keys: list[str]
    spans: dict[str, slice]
    """Where they are in each port that the rule writes."""
    table: tuple[int, ...] | None
    """The shape of a lazy table."""
    program: DeviceProgram


class _Change(NamedTuple):
    group: _Group
    old: dict[str, Tensor]
    new: dict[str, Tensor]
    touched: Tensor | None


class DeviceUpdate:
    def __init__(
        self, spec: ModelSpec, optimizer: Optimizer, method: UpdateSpec, device: str
    ) -> None:
        self._spec, self._optimizer, self._method, self._device = spec, optimizer, method, device
        self._trained = trained_by(spec, method.rules)
        self._layouts = layouts_by_port(spec, method.rules)
        # A rule with a kernel takes each element alone, so it can take many parameters at once.
        by_kernels = update._by_kernels(spec, method.rules)
        alone = ([key] for key in self._trained if key not in by_kernels)
        self._groups = [*map(self._group, (*update._stretches(spec, by_kernels), *alone))]
        self.waits = any(group.program.waits for group in self._groups)

    def _group(self, keys: list[str]) -> _Group:
        spec, key = self._spec, keys[0]
        number, table = self._trained[key], lazy_tables(spec).get(key)
        entries = {port: layout.entries[key] for port, layout in self._layouts.items()}
        if (rule := self._method.rules.each[number].recorded) is None:
            shape = table or (sum(spec.parameters.entries[each].size for each in keys),)
            entry = entries["parameters"]._replace(shape=shape, transposed=False)
            entries = {port: entry._replace(offset=e.offset) for port, e in entries.items()}
            seen = Updated(shape, 0 if table else None)
            rule = RecordedRule(self._optimizer._members[number], {key: seen}, spec.dtype)

        def read(name: str, port: str) -> Array:
            entry = entries[port]
            if not table:
                return turned(load(name, Type(entry.stored_shape, spec.dtype)), entry)
            rows = load(name, Type((most := symbol("touched"), table[1]), spec.dtype))
            count = load("count", Type((), INT64, (1,)))
            return turned(view(rows, touched_part(rows.type, 0, most, count)), entry)

        with Trace(spec.dtype) as trace:
            trace.scope, trace.place = _UpdateScope(), f"the update of {key!r}"
            for _ in range([*self._trained].index(key)):  # so that each parameter draws afresh
                trace.scope.new_number()
            types = rule.state_types[key].items()
            state = {slot: cast(read(SLOT + slot, SLOT + slot), t.dtype) for slot, t in types}
            rate = Load(Place("settings", 0, SETTINGS * number), Type((), FLOAT64))()
            step = Load(Place("counters", 4, UPDATES), Type((), INT64))()
            given = read("parameters", "parameters"), read("gradient", "parameters")
            weight, state = rule.update(key, *given, state, cast(rate, spec.dtype), step)
            results = {"parameters": weight} | {SLOT + slot: x for slot, x in state.items()}
            for port, x in results.items():
                store(port, turned(cast(x, spec.dtype), entries[port]))
        starts = {port: entries[port].offset or 0 for port in results}
        spans = {port: slice(at, at + entries[port].size) for port, at in starts.items()}
        return _Group(keys, spans, table, DeviceProgram(spec, trace, self._device))

    def apply(
        self,
        held: Tensors,
        stored: Tensors,
        calls: Calls,
        faults: list[Tensor],
        programs: dict[int, SizedProgram],
        *,
        has_infinities: bool,
    ) -> Tensor:
        """Changes `held` by the gradients and statistics that a program has `stored`, unless there
        is any fault or anything is not finite. Returns whether it did.

        `programs` is the caller's to keep, for each size of batch.
        """
        gradients = [self._gradient(group, stored) for group in self._groups]
        checked = [stored["loss", 0], *gradients]
        if (most := self._method.clip_norm) is not None and gradients:
            norms = [torch.linalg.vector_norm(each, dtype=torch.float64) for each in gradients]
            scale = (most / (torch.linalg.vector_norm(torch.stack(norms)) + 1e-6)).clamp(max=1)
            gradients = [each * scale.to(each.dtype) for each in gradients]
        changes = []
        for number, (group, gradient) in enumerate(zip(self._groups, gradients, strict=True)):
            if not gradient.numel():
                continue
            if number not in programs:
                sizes = {"touched": len(gradient)}
                programs[number] = SizedProgram(group.program, gradient.device, sizes)
            changes.append(self._change(group, programs[number], held, stored, gradient, faults))
        for _, old, new, _ in changes:
            for port, x in new.items():
                # What the user put there, such as a bias of -∞ that masks a class, may stay.
                stays = has_infinities and (x == old[port]) | old[port].isnan()
                checked.append(x if stays is False else x.masked_fill(stays, 0))
        buffers = held["buffers"]
        if calls:
            buffers = buffers.clone()
            checked += self._track(buffers, stored, calls)
        largest = [_largest(x) for x in checked if x.numel()]
        is_sound = torch.stack([x.to(buffers.dtype) for x in largest]).max() < math.inf
        if faults:
            is_sound &= ~torch.stack(faults).any()
        # Whatever needs memory comes before the first write, as the device may run out of it.
        writes: list[_Write] = []
        for change in changes:
            writes += (self._row_writes if change.group.table else self._writes)(
                change, held, is_sound
            )
        if calls:
            writes.append(partial(commit, is_sound, buffers, held["buffers"]))
        if (decay := self._method.average) is not None and buffers.numel():
            average = held["average:buffers"]
            writes.append(partial(commit, is_sound, _towards(average, buffers, 1 - decay), average))
        for write in writes:
            write()
        held["counters"][STEPS : UPDATES + 1].add_(is_sound)
        return is_sound

    def _gradient(self, group: _Group, stored: Tensors) -> Tensor:
        def of(key: str) -> Tensor:
            entry = self._spec.gradients.entries[key]
            if key not in self._spec.tables:
                return stored["gradients", entry.offset]
            touched, sums = (stored[f"gradients:{part}:{key}", 0] for part in ("touched", "sums"))
            return sums if group.table else spread_rows(touched, sums, entry.stored_shape[0])

        if group.table:
            return of(group.keys[0])
        parts = [of(key).flatten() for key in group.keys]
        return torch.cat(parts) if parts[1:] else parts[0]

    def _change(
        self,
        group: _Group,
        program: SizedProgram,
        held: Tensors,
        stored: Tensors,
        gradient: Tensor,
        faults: list[Tensor],
    ) -> _Change:
        old = {port: held[port][span] for port, span in group.spans.items()}
        ports, touched = {**held, "gradient": gradient}, None
        if group.table:
            touched = stored[f"gradients:touched:{group.keys[0]}", 0]
            old = {p: x.view(group.table).index_select(0, touched[1:]) for p, x in old.items()}
            ports["count"] = touched[:1]
        made = program(ports | old, faults)
        new = {port: made[port, 0].reshape(x.shape) for port, x in old.items()}
        if touched is not None:
            # Spare places repeat the first row, so that all who write a row write the same.
            places = torch.arange(len(gradient), device=gradient.device)
            places = places.masked_fill_(places >= touched[0], 0)
            new = {port: x.index_select(0, places) for port, x in new.items()}
            touched = torch.cat([touched[:1], touched[1:].index_select(0, places)])
        elif self._method.rules.each[self._trained[group.keys[0]]].recorded:
            new = {port: x.clone() for port, x in new.items()}  # it may be a view of an old one
        return _Change(group, old, new, touched)

    def _writes(self, change: _Change, held: Tensors, is_sound: Tensor) -> Iterator[_Write]:
        for port, new in change.new.items():
            yield partial(commit, is_sound, new, change.old[port])
        if (decay := self._method.average) is not None:
            average = held["average:parameters"][change.group.spans["parameters"]]
            new = _towards(average, change.new["parameters"], 1 - decay)
            yield partial(commit, is_sound, new, average)

    def _row_writes(self, change: _Change, held: Tensors, is_sound: Tensor) -> Iterator[_Write]:
        (keys, spans, shape, _), touched = change.group, change.touched
        assert touched is not None
        assert shape is not None
        rows, is_sound = touched[1:], is_sound & (touched[0] > 0)
        tables = {port: held[port][span].view(shape) for port, span in spans.items()}
        writes = [(tables[port], new) for port, new in change.new.items()]
        if (decay := self._method.average) is not None:
            table = held["average:parameters"][spans["parameters"]].view(shape)
            steps, now = held[f"average:steps:{keys[0]}"], held["counters"][STEPS]
            missed = (now - steps.index_select(0, rows)).double()
            share = (1 - torch.full_like(missed, decay) ** missed).to(table.dtype)[:, None]
            average, before = (x.index_select(0, rows) for x in (table, tables["parameters"]))
            average = _towards(
                _towards(average, before, share), change.new["parameters"], 1 - decay
            )
            writes += (table, average), (steps, (now + 1).expand(len(rows)))
        for table, new in writes:
            chosen = torch.where(is_sound, new, table.index_select(0, rows))
            yield partial(table.index_copy_, 0, rows, chosen)

    def _track(self, buffers: Tensor, stored: Tensors, calls: Calls) -> Iterator[Tensor]:
        """Moves the running statistics. Gives those of the batch, which must be finite."""
        for number, tracked in enumerate(calls):
            count, mean, squares = stored["statistics", size_of(calls[:number])].reshape(-1, 3).T
            variance = squares / (count - 1).clamp(min=1)
            for key, least, seen in (tracked.mean, 0, mean), (tracked.variance, 1, variance):
                start = self._spec.buffers.entries[key].offset or 0
                own, seen = buffers[start : start + tracked.features], seen.to(buffers.dtype)
                commit(count > least, own.lerp(seen, tracked.momentum), own)
                yield seen


def commit(is_sound: Tensor, new: Tensor, old: Tensor) -> None:
    torch.where(is_sound, new, old, out=old)


def _largest(x: Tensor) -> Any:
    """Its largest magnitude, or NaN."""
    return torch.linalg.vector_norm(x, math.inf)


def _towards(average: Tensor, x: Tensor, share: Any) -> Tensor:
    """An infinity that both have stays."""
    return torch.where(average == x, x, average.lerp(x, share))
