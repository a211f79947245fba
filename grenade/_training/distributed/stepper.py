"""The training step on several ranks, each with a shard of the batch."""

from dataclasses import replace

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_zeros
from grenade._base.errors import DivergenceError
from grenade._base.tensors import Rows, Tensors
from grenade._base.types import Floats
from grenade._losses import reports
from grenade._losses.criterion import Criterion, name_of
from grenade._losses.native import NativeLoss
from grenade._model.spec import ModelSpec
from grenade._plan import Ports
from grenade._running import applying, execution, programs
from grenade._running.average import Average
from grenade._running.batch import Batch, State
from grenade._running.programs import Goal
from grenade._running.samples import Arrays, Data
from grenade._running.weights import Weights
from grenade._training.distributed.ranks import Ranks
from grenade._training.stepper import Setup, Stepper
from grenade.layers import Embedding


class ShardStepper(Stepper):
    """Every rank applies the same summed gradient to the same weights, so they stay identical."""

    def __init__(
        self, ranks: Ranks, weights: Weights, setup: Setup, average: Average | None
    ) -> None:
        super().__init__(weights, setup, average)
        spec = weights.spec
        _refuse_what_cannot_be_sharded(spec)
        self._ranks = ranks
        self._gradients = aligned_zeros(spec.gradients.size, spec.dtype)
        self._start_from_rank_0()

    def _start_from_rank_0(self) -> None:
        weights, spec = self.weights, self.weights.spec
        self._ranks.require_same(
            "a new network",
            layers=[type(node.layer).__name__ for node in spec.nodes],
            shapes={name: entry.shape for name, entry in spec.parameters.entries.items()},
            buffers=spec.buffers.size,
            dtype=spec.dtype,
            optimizer=(self.optimizer._state, self.optimizer._fixed_settings.tolist()),
            patterns=self.method.rules.patterns,
            clip_norm=self.method.clip_norm,
            average=self.method.average,
            GRENADE_ISA=runtime.kernels.name,  # they round differently, and would drift apart
        )
        with self._ranks.meeting("rank 0's weights"):
            average = self.average.ports if self.average else {}
            for array in {**weights.ports, **weights.slots, **average}.values():
                self._ranks.broadcast_in_meeting(array)

    def step(
        self,
        x: Data,
        y: Arrays | None = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> float:
        ranks = self._ranks
        with ranks.together():
            batch, goal = self.read_step(x, y, sample_weight, lengths, state)
            self._prepare(batch)
            gradients, ports = self._own_gradients(batch, goal), dict(self._ports)
            own = batch.size, *batch.ports["loss"].tolist(), ports["settings"].item(0)
            with ranks.meeting("a step", *own) as figures:
                sizes, losses, weights, rates = figures.tolist()
                if not any(sizes):
                    raise ValueError("a step needs at least one sample, and no rank has any")
                total = sum(weights)
                shares = [weight / total if total else 0.0 for weight in weights]
                self.result[:] = sum(map(float.__mul__, losses, shares)), total
                ports["settings"][0] = rates[0]
                if len(self.method.rules.each) > 1:  # a meeting has room for one rate
                    ranks.broadcast_in_meeting(ports["settings"])
                self._commit(self._sum(gradients, shares[ranks.rank]), ports, losses)
        self.note_step(batch, goal)
        return float(self.result[0])

    def _own_gradients(self, batch: Batch, goal: Goal) -> Tensors:
        spec, ports = self.weights.spec, batch.ports
        if spec.is_random or not isinstance(self.loss, NativeLoss):
            # Random numbers depend on each sample's place in the whole batch.
            with self._ranks.meeting("a step's sizes", batch.size) as (sizes,):
                ports["counters"] = self.weights.starting_at(
                    sizes[: self._ranks.rank].sum()
                ).counters
        if isinstance(self.loss, dict) and isinstance(goal, Criterion):
            ports["shares"], goal = self._shares(batch, goal), goal._replace(has_shares=True)
        if batch.size:
            ports.update(gradients=self._gradients, reports=self.reports, scales=self.scales)
            return execution.loss_gradients(self.weights, batch, goal)
        self._gradients.fill(0)
        nothing = self._gradients[:0]
        ports["loss"] = np.zeros(2)
        rows = dict.fromkeys(spec.tables, Rows(np.zeros(1, np.int64), nothing))
        return Tensors(spec.gradients, self._gradients, rows)

    def _shares(self, batch: Batch, criterion: Criterion) -> Floats:
        """Ranks are weighed by their samples. These make up for terms that count something else."""
        trial, own = replace(batch, ports=batch.ports | {"reports": reports.new_port()}), {}
        if batch.size:
            execution.evaluate(self.weights, trial, criterion._replace(has_scales=False))
            own = reports.taken_from(trial.ports["reports"])
        weights = [own.get(name_of(term.tag), (0, 0))[1] for term in criterion.terms]
        table = np.array(self._ranks.gather("the weights of the losses", [batch.size, *weights]))
        with np.errstate(all="ignore"):
            shares = table[self._ranks.rank] / table.sum(axis=0)
            return np.nan_to_num(shares[1:] / shares[0])  # type: ignore[no-any-return]

    def _sum(self, own: Tensors, share: float) -> Tensors:
        """The whole batch's gradients, with its touched rows and its pooled statistics."""
        spec, flat = self.weights.spec, self._gradients
        with np.errstate(all="ignore"):  # the update reports what is not finite, on every rank
            flat *= share
            self._ranks.sum_in_meeting(flat)
            if not (spec.tables or spec.buffers.size):
                return own
            rest = Tensors(own._layout, flat[:0], own._rows, own._statistics) * share
            parts = self._ranks.gather_in_meeting((rest._rows, rest._statistics))
            first, *others = (Tensors(own._layout, flat[:0], *part) for part in parts)
            rest = sum(others, first)
        return Tensors(own._layout, flat, rest._rows, rest._statistics)

    def _commit(self, gradients: Tensors, ports: Ports, losses: list[float]) -> None:
        spec = self.weights.spec
        calls = applying.add_gradient_ports(spec, gradients, ports)
        key = self.method, calls
        plan = spec.cached(("shards", key, runtime.kernels), programs.step_from_gradients, *key)
        try:
            plan.run(ports)
        except DivergenceError as error:
            error.add_note(f"The losses, by rank, were {losses}.")
            raise


def _refuse_what_cannot_be_sharded(spec: ModelSpec) -> None:
    for node in spec.nodes:
        if isinstance(node.layer, Embedding) and node.layer.scale_by_frequency and not node.frozen:
            raise ValueError(
                f"{node.place} has scale_by_frequency, which needs the whole batch on one rank"
            )
