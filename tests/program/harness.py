"""Runs a function of traced arrays on real ones, with its first and second derivatives."""

import numpy as np

from grenade._base.sizes import BATCH, TIME, evaluate
from grenade._base.types import INT64
from grenade._plan import Graph, Plan, optimize, plan_options_for
from grenade._plan.slices import sliced
from grenade._program import Padded, Trace, Type, emit, gradients
from grenade._program.primitives.memory import stored_as
from grenade._program.primitives.movement import broadcast_to, zeros
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import load, store
from grenade._program.trees import as_array
from grenade._program.types import sizes


class Batch:
    """An argument whose first axis is a batch. With `lengths`, its second is padded.

    The function sees one sample, unless the batch `is_shown`.
    """

    def __init__(self, array, lengths=None, *, is_shown=False, has_time=False):
        self.array, self.lengths, self.is_shown = np.asarray(array), lengths, is_shown
        self.has_time = has_time or lengths is not None

    def type(self):
        axes = [BATCH, *self.array.shape[1:]]
        if self.has_time:
            axes[1] = TIME
        if self.lengths is not None:
            axes[1] = Padded(TIME, load("lengths", Type((), INT64, (BATCH,))))
        hidden = 0 if self.is_shown else 1
        return Type(tuple(axes[hidden:]), self.array.dtype, tuple(axes[:hidden]))

    def ports(self):
        ports = {"batch": len(self.array)}
        if self.has_time:
            ports["time"] = self.array.shape[1]
        return ports if self.lengths is None else ports | {"lengths": np.array(self.lengths)}


class Program:
    def __init__(self, dtype=np.float64):
        self.trace, self.ports, self.outputs = Trace(np.dtype(dtype)), {}, {}

    def load(self, given, type=None):
        name = f"in{len(self.ports)}"
        if isinstance(given, Batch):
            self.ports |= given.ports()
            given, type = given.array, given.type()
            self.trace.scope.batch = type.batch
        given = np.asarray(given)
        self.ports[name] = np.array(given, stored_as(given.dtype), order="C")
        return masked(load(name, type or Type(given.shape, given.dtype)))

    def result(self, y):
        y = as_array(y)
        return broadcast_to(y, y.type._replace(batch=y.type.batch or self.trace.scope.batch))

    def shape(self, x):
        return tuple(evaluate(size, self.ports) for size in sizes(x.type.all_axes))

    def store(self, x):
        name = f"out{len(self.outputs)}"
        self.ports[name] = np.full(self.shape(x), 77, stored_as(x.dtype))
        self.outputs[name] = x.dtype
        store(name, masked(x))

    def instructions(self):
        emit(self.trace.equations, graph := Graph(self.trace.dtype))
        options = plan_options_for(self.ports.get("batch", 1), graph.dtype)
        return optimize(graph.instructions, options)

    def run(self):
        Plan(sliced(self.instructions())).run(self.ports)
        return [self.ports[name].astype(dtype) for name, dtype in self.outputs.items()]


def value(function, *arguments, dtype=np.float64):
    program = Program(dtype)
    with program.trace:
        program.store(program.result(function(*map(program.load, arguments))))
    return program.run()[0]


def derivatives(function, arguments, dy, directions=None):
    """The gradients of sum(y * dy) by the float arguments or, given directions, the gradients of
    the sum of each of those times its direction."""
    program = Program()
    with program.trace:
        program.trace.decomposes = directions is not None
        xs = [*map(program.load, arguments)]
        y, sources = program.result(function(*xs)), [x for x in xs if x.dtype.kind == "f"]
        found = gradients([(y, program.load(dy, y.type))], sources)
        if directions is not None:
            pairs = zip(found, directions, strict=True)
            seeds = [(dx, program.load(v, dx.type)) for dx, v in pairs if dx is not None]
            found = gradients(seeds, sources)
        for x, dx in zip(sources, found, strict=True):
            program.store(zeros(x.type) if dx is None else dx)
    return program.run()
