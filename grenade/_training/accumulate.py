"""The gradient of one process's batch, taken in parts, for a step that is not a single plan."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grenade._base.arrays import aligned_zeros
from grenade._base.tensors import Rows, Tensors
from grenade._base.types import Floats
from grenade._batch.batch import Batch
from grenade._batch.dataset import Dataset
from grenade._batch.feed import Feed, feed_examples
from grenade._losses import reports
from grenade._losses.averaging import Mean
from grenade._losses.criterion import Criterion, name_of
from grenade._plan import Ports
from grenade._running import calls, parts, programs
from grenade._running.batch_sums import WHOLE_COUNT
from grenade._running.weights import Weights
from grenade._training.mpi import MPIGroup, ProcessGroup


class _Part(NamedTuple):
    rows: slice
    feed: Feed


class Accumulator:
    """Only one part's activations exist at a time, and the gradients of two."""

    def __init__(self, group: ProcessGroup, weights: Weights, count: int) -> None:
        """Each batch is taken in `count` parts, or in as many as it has samples."""
        self._group, self._weights, self.count = group, weights, count
        spec = weights.spec
        self._total = aligned_zeros(spec.gradients.size, spec.dtype)
        self._next = aligned_zeros(spec.gradients.size if count > 1 else 0, spec.dtype)

    def gradients(self, batch: Batch, whole: Feed, criterion: Criterion, fixed: Ports) -> Tensors:
        """The loss and any final state go to `whole`, which feeds the batch; reports to `fixed`."""
        own = self._parts_of(batch, whole, criterion)
        first = self._first_sample(whole.count, criterion)
        for rows, feed in own:
            given = self._weights.starting_at(first + rows.start).ports | feed.ports
            feed.ports = given | {"scales": fixed["scales"], WHOLE_COUNT: whole.count}
        make = programs.loss_gradients
        if self.count > 1 or criterion.is_by_output:
            found = [self._first_pass(feed, criterion) for _, feed in own]
            if criterion.objective:
                make = parts.objective_gradients
                _share_sums(own, found)
            elif criterion.is_by_output:
                self._share_weights(own, found, criterion)
                criterion = replace(criterion, has_shares=True)
        loss, spec = Mean(), self._weights.spec
        if not own:
            self._total.fill(0)
        rows_of_none = Rows(np.zeros(1, np.int64), self._total[:0])
        total = Tensors(spec.gradients, self._total, dict.fromkeys(spec.tables, rows_of_none))
        for number, (rows, feed) in enumerate(own):
            plan, tracked = programs.compiled(make, spec, feed.spec, criterion)
            room = {"gradients": self._next if number else self._total}
            plan.run(ports := feed.ports | room | {"reports": reports.new_port()})
            feed.ports["reports"], (mean, weight) = ports["reports"], ports["loss"].tolist()
            loss.add(mean, weight)
            gradients = calls.gradients_in(spec, ports, mean, tracked)
            total = _mixed(total, gradients, weight / (loss.weight or 1)) if number else gradients
            if feed is not whole and "final_state" in whole.ports:
                self._copy_state(replace(feed, ports=ports), whole, rows)
        reports.merge([feed.ports["reports"] for _, feed in own], fixed["reports"])
        whole.ports["loss"] = np.array([loss.value, loss.weight])
        return total

    def _parts_of(self, batch: Batch, whole: Feed, criterion: Criterion) -> list[_Part]:
        if self.count > 1 and criterion.objective:
            Dataset(batch, criterion).require_aligned("accumulate= cuts up all the arrays alike")
        count = min(self.count, whole.count)
        if count <= 1:
            return [_Part(slice(0, whole.count), whole)] if count else []
        bounds = pairwise(whole.count * number // count for number in range(count + 1))
        batch = replace(batch.padded(), model=self._weights.spec)
        return [
            _Part(rows := slice(*each), feed_examples(batch[rows], criterion)) for each in bounds
        ]

    def _first_sample(self, count: int, criterion: Criterion) -> int:
        """Random numbers depend on each sample's place among those of all the ranks."""
        draws = self._weights.spec.is_random or criterion.recordings or criterion.augmentation
        if not (draws and isinstance(self._group, MPIGroup)):
            return 0
        with self._group.collective("a step's sizes", count) as (counts,):
            return int(counts[: self._group.rank].sum())

    def _first_pass(self, feed: Feed, criterion: Criterion) -> Ports:
        found = programs.compiled(parts.first_pass, self._weights.spec, feed.spec, criterion)
        if found.obstacle and self.count > 1:
            raise ValueError(
                f"fit: accumulate={self.count} would change the gradient, as {found.obstacle}"
            )
        ports = feed.ports | {"reports": reports.new_port()}
        if found.plan:
            found.plan.run(ports)
        return ports

    def _share_weights(self, own: list[_Part], found: list[Ports], criterion: Criterion) -> None:
        """Parts are weighed by their samples. "shares" makes up for terms that count otherwise."""
        table = np.zeros((len(own), 1 + len(criterion.terms)))
        for row, (_, feed), ports in zip(table, own, found, strict=True):
            means = reports.taken_from(ports["reports"])
            row[:] = feed.count, *(means[name_of(term.tag)][1] for term in criterion.terms)
        totals = np.sum(self._group.gather("the weights of the losses", table.sum(0)), axis=0)
        with np.errstate(all="ignore"):
            for shares, (_, feed) in zip(table / totals, own, strict=True):
                feed.ports["shares"] = np.nan_to_num(shares[1:] / shares[0])

    def _copy_state(self, part: Feed, whole: Feed, rows: slice) -> None:
        spec = self._weights.spec
        layout = spec.state_layout(whole.count)
        for key, array in part.state_in(spec, "final_state").items():
            layout.view(whole.ports["final_state"], key)[rows] = array


def accumulator_for(group: ProcessGroup, weights: Weights, count: int) -> Accumulator | None:
    """None where a step is a single plan."""
    return Accumulator(group, weights, count) if count > 1 or group.size > 1 else None


def _share_sums(own: list[_Part], found: list[Ports]) -> None:
    for port in [name for ports in found[:1] for name in ports if name.startswith("sum:")]:
        with np.errstate(all="ignore"):
            total = np.sum([ports[port] for ports in found], axis=0)
        for _, feed in own:
            feed.ports[port] = total


def _mixed(mean: Tensors, other: Tensors, share: float) -> Tensors:
    """Moves a running mean that share of the way to the other. Both vectors are overwritten."""
    flat: Floats = mean._flat
    with np.errstate(all="ignore"):  # the update reports what is not finite
        flat *= 1 - share
        flat += np.multiply(other._flat, share, out=other._flat)
        ours, theirs = (Tensors(each._layout, flat[:0], each._rows) for each in (mean, other))
        return Tensors(mean._layout, flat, (ours * (1 - share) + theirs * share)._rows)
