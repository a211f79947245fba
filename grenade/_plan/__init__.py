"""Plans: lists of kernel calls and loops, and the passes that improve them. None knows layers.

A `Graph` records instructions. `optimize` prunes and fuses them and chooses layouts, and
`make_plan` also slices the batch. A `Plan` gives each buffer its place in memory and hands the
result to the engine.
"""

from grenade._plan.assemble import Plan
from grenade._plan.compiled import Compiled
from grenade._plan.graph import Graph
from grenade._plan.instructions import Buffer, Callback, Cursor, Instruction, Ports, Value
from grenade._plan.optimize import PlanOptions, make_plan, optimize, plan_options_for

__all__ = [
    "Buffer",
    "Callback",
    "Compiled",
    "Cursor",
    "Graph",
    "Instruction",
    "Plan",
    "PlanOptions",
    "Ports",
    "Value",
    "make_plan",
    "optimize",
    "plan_options_for",
]
