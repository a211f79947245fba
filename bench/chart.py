"""A result file as a chart: one bar for each case, growing left for a loss and right for a win."""

import textwrap
from math import ceil, floor, log2
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.case import GRENADE, PEERS
from bench.report import describe, duration
from bench.results import CaseResult, Results

_WIN, _LOSS, _FAINT = "#2a7ab9", "#d9541e", "#555555"


def _times(case: CaseResult) -> str:
    ours, theirs = case.fastest(GRENADE), case.fastest(*PEERS)
    assert ours is not None
    assert theirs is not None
    return f"{duration(ours.p50)} against {duration(theirs.p50)} ({theirs.label})"


def draw(results: Results, path: Path) -> None:
    """The suffix of `path` chooses the format."""
    cases = [case for case in results.cases if case.speedup]
    if not cases:
        raise ValueError("there is nothing to draw: no case was run by both grenade and a peer")
    speedups = [case.speedup or 1 for case in cases]
    rows = range(len(cases))

    figure = Figure(figsize=(9.5, 1.7 + 0.3 * len(cases)), layout="constrained")
    axes = figure.subplots()
    # On a logarithmic axis, twice as slow is as long a bar as twice as fast.
    colours = [_WIN if speedup >= 1 else _LOSS for speedup in speedups]
    axes.barh(rows, [log2(speedup) for speedup in speedups], height=0.66, color=colours)
    for row, speedup in zip(rows, speedups, strict=True):
        left, style = min(log2(speedup), 0) - 0.05, {"color": colours[row], "weight": "bold"}
        axes.text(left, row, f"{speedup:.2f}×", style, ha="right", va="center_baseline")

    reach = [log2(value) for value in (0.5, 2, 0.6 * min(speedups), *speedups)]
    powers = range(floor(min(reach)), ceil(max(reach)) + 1)
    axes.set_xticks(
        powers, [f"{2**power}×" if power >= 0 else f"1/{2**-power}" for power in powers]
    )
    axes.set(xlim=(powers[0], powers[-1]), ylim=(len(cases) - 0.4, -0.6), axisbelow=True)
    axes.axvline(0, color="black", linewidth=1)
    axes.grid(axis="x", color="#e3e3e3")
    axes.set_xlabel("grenade's speed over the fastest form of any peer (left of 1× is slower)")

    several = len({(case.suite, case.dtype) for case in cases}) > 1
    axes.set_yticks(rows, [case.title if several else case.name for case in cases])
    axes.set_title("" if several else f"{cases[0].suite}, {cases[0].dtype}", loc="left")
    right = axes.secondary_yaxis("right")
    right.set_yticks(rows, [_times(case) for case in cases], color=_FAINT, fontsize=9)
    for each in (axes, right):
        each.tick_params(length=0)
        each.spines[:].set_visible(False)
    figure.supxlabel(textwrap.fill(describe(results.conditions), 140), fontsize=8, color=_FAINT)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "grenade"}):
        figure.savefig(path, dpi=130)
