"""Plans: flat lists of kernel calls, and the passes that improve them. Nothing here knows layers.

A `Graph` records instructions. `optimize` prunes and fuses them and chooses layouts. A `Plan` gives
each buffer its place in memory and hands the result to the engine.
"""

from grenade._plan.assemble import Plan
from grenade._plan.compiled import Compiled
from grenade._plan.graph import Graph
from grenade._plan.instructions import Buffer, Callback, Instruction, Ports, Value
from grenade._plan.optimize import Regime, optimize, regime_for

__all__ = [
    "Buffer",
    "Callback",
    "Compiled",
    "Graph",
    "Instruction",
    "Plan",
    "Ports",
    "Regime",
    "Value",
    "optimize",
    "regime_for",
]
