"""Results as tables, for a terminal or in Markdown."""

from collections.abc import Collection, Sequence
from statistics import geometric_mean, median

from bench.case import CEILINGS, GRENADE, PEERS
from bench.registry import SUITES
from bench.results import CaseResult, Results, by_group

Row = dict[str, str]

_PLANS = "target", "verdict"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def table(rows: Sequence[Row], *, markdown: bool) -> str:
    """Columns that are empty throughout are left out."""
    names = [name for name in rows[0] if any(row.get(name) for row in rows)]
    cells = [names, *([row.get(name, "") for name in names] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + "-:"[markdown] for width in widths[1:])]
    lines = [
        [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        for line in (cells[0], rule, *cells[1:])
    ]
    if markdown:
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def contender_cell(case: CaseResult, contender: str) -> str:
    """The median time of the contender's fastest form, or why there is none."""
    forms = [timing for timing in case.timings if timing.contender == contender]
    best = case.fastest(contender)
    if best is None:
        return "FAILED" if any(timing.error for timing in forms) else "missing" if forms else ""
    name = f"({best.form}) " if best.form else ""
    memory = f", {best.peak_memory / 2**20:.0f} MiB" if best.peak_memory else ""
    return f"{name}{duration(best.p50)}{memory}"


def _verdict(speedup: float | None, target: float | None) -> Row:
    if speedup is None:
        return {"speed-up": "", "target": "", "verdict": ""}
    verdict = "" if target is None else "met" if speedup >= target else "missed"
    return {
        "speed-up": f"{speedup:.2f}×",
        "target": "" if target is None else f"{target:.2g}×",
        "verdict": "SLOWER" if speedup < 1 else verdict,
    }


def _row(case: CaseResult, columns: Collection[str]) -> Row:
    ours = case.fastest(GRENADE)
    seconds = ours.p50 if ours else None
    row = {"case": case.name, GRENADE: contender_cell(case, GRENADE)}
    row["cores"] = case.placement or ""
    if "percentiles" in columns:
        row |= {name: duration(getattr(ours, name, None)) for name in ("mean", "p90", "p99")}
    if "creation" in columns:
        row["creation"] = duration(median(ours.creation)) if ours else ""
    for name, amount in (("GFLOP/s", case.flops), ("GB/s", case.bytes_moved)):
        if name in columns:
            row[name] = f"{amount / seconds / 1e9:.1f}" if amount and seconds else ""
    for ceiling in CEILINGS:
        share = case.speed_relative_to(ceiling)
        row[f"of {ceiling}"] = "" if share is None else f"{share:.0%}"
    row |= {peer: contender_cell(case, peer) for peer in PEERS}
    return row | _verdict(case.speedup, case.target)


def _mean_row(cases: Sequence[CaseResult]) -> list[Row]:
    compared = [case for case in cases if case.speedup]
    if len(compared) < 2:
        return []
    speedup = geometric_mean(case.speedup or 1 for case in compared)
    targets = [case.target for case in compared if case.target]
    target = geometric_mean(targets) if len(targets) == len(compared) else None
    return [{"case": f"geometric mean of {len(compared)}", **_verdict(speedup, target)}]


def describe(conditions: dict[str, str]) -> str:
    return "; ".join(f"{name} {value}" for name, value in conditions.items())


def render(results: Results, *, markdown: bool) -> str:
    """Markdown is for the docs, which state only what was measured."""
    tables: dict[str, list[Row]] = {}
    for (suite, dtype, _), cases in by_group(results.cases).items():
        columns = SUITES[suite].columns if suite in SUITES else ()
        rows = tables.setdefault(f"{suite}, {dtype}: median time of one step", [])
        rows += [_row(case, columns) for case in cases] + _mean_row(cases)
    parts = [describe(results.conditions)]
    for title, rows in tables.items():
        if markdown:
            rows = [{name: row[name] for name in row if name not in _PLANS} for row in rows]
        parts += [f"### {title}" if markdown else title, table(rows, markdown=markdown)]
    parts += [fault for case in results.cases for fault in case.faults()]
    return "\n\n".join(parts)
