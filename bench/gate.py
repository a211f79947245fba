"""The regression gate's rule: is a case slower, and beyond chance?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import sqrt
from statistics import fmean, geometric_mean, median, variance
from typing import Literal

from scipy.special import stdtr

from bench.case import GRENADE
from bench.placement import PLACEMENTS, Placement, commonest
from bench.report import duration, table
from bench.results import CaseResult

SLOWDOWN = 1.1
SIGNIFICANCE = 0.05
FEWEST_ROUNDS = 3

Verdict = Literal["same", "faster", "SLOWER", "new", "MISSING", "FAILED"]


def p_value(base: Sequence[float], new: Sequence[float]) -> float:
    """Of Student's one-sided, unpaired t-test that `new` takes longer."""
    freedom = len(base) + len(new) - 2
    pooled = ((len(base) - 1) * variance(base) + (len(new) - 1) * variance(new)) / freedom
    error = sqrt(pooled * (1 / len(base) + 1 / len(new)))
    excess = fmean(new) - fmean(base)
    return float(stdtr(freedom, -excess / error)) if error else float(excess <= 0)


def looks_slower(base: Sequence[float], new: Sequence[float]) -> bool:
    """By 10% or more in the median or in the minimum, be it by chance or not."""
    if min(len(base), len(new)) < FEWEST_ROUNDS:
        return False
    pairs = (median(base), median(new)), (min(base), min(new))
    return any(before > 0 and after / before >= SLOWDOWN for before, after in pairs)


def is_slower(base: Sequence[float], new: Sequence[float]) -> bool:
    return looks_slower(base, new) and p_value(base, new) <= SIGNIFICANCE


@dataclass(frozen=True)
class Comparison:
    """One case. A sample is the fastest run of a round."""

    title: str
    verdict: Verdict
    base: Sequence[float] = ()
    new: Sequence[float] = ()
    warning: str = ""
    speedups: dict[Placement, float] = field(default_factory=dict)
    """The base's median over the new one's, for each placement of the cores that both met."""

    @property
    def fails(self) -> bool:
        return self.verdict in ("SLOWER", "MISSING", "FAILED")


def judge(base: CaseResult | None, new: CaseResult | None) -> Comparison:
    """Compare grenade's timings of a case that at least one side has."""
    if new is None:
        assert base is not None
        return Comparison(base.title, "MISSING")
    before, after = base.fastest(GRENADE) if base else None, new.fastest(GRENADE)
    if after is None:
        return Comparison(new.title, "FAILED", warning=" ".join(new.faults()))
    if before is None:
        faults = " ".join(f"on the base, {fault}" for fault in base.faults()) if base else ""
        return Comparison(new.title, "new", new=after.fastest_by_round, warning=faults)

    placement = commonest((before.placement_by_round, after.placement_by_round), FEWEST_ROUNDS)
    samples = before.fastest_in(placement), after.fastest_in(placement)
    if min(map(len, samples)) < FEWEST_ROUNDS:
        raise ValueError(f"{new.title}: a comparison needs --rounds {FEWEST_ROUNDS} or more")
    verdict: Verdict = (
        "SLOWER" if is_slower(*samples) else "faster" if is_slower(*samples[::-1]) else "same"
    )
    warning = ""
    if is_slower(before.creation, after.creation):
        times = duration(median(before.creation)), duration(median(after.creation))
        warning = "creation went from {} to {}".format(*times)
    speedups = {
        each: median(before.fastest_in(each)) / median(after.fastest_in(each))
        for each in PLACEMENTS
        if before.fastest_in(each) and after.fastest_in(each)
    }
    return Comparison(new.title, verdict, *samples, warning, speedups)


def judge_all(base: Iterable[CaseResult], new: Iterable[CaseResult]) -> list[Comparison]:
    before, after = (
        {case.title: case for case in side if any(t.contender == GRENADE for t in case.timings)}
        for side in (base, new)
    )
    if not before or not after:
        raise ValueError(f"the {'new' if before else 'base'} side has no timings of grenade")
    return [judge(before.get(title), after.get(title)) for title in before | after]


def _times(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}×"


def render(comparisons: Sequence[Comparison], *, markdown: bool) -> str:
    rows = []
    for each in comparisons:
        base, new = (median(side) if side else None for side in (each.base, each.new))
        rows.append(
            {
                "case": each.title,
                "base": duration(base),
                "new": duration(new),
                "change": f"{new / base - 1:+.1%}" if base and new else "",
                "p": f"{p_value(each.base, each.new):.3f}" if base and new else "",
                **{str(name): _times(each.speedups.get(name)) for name in PLACEMENTS},
                "verdict": each.verdict,
            }
        )
    known = {
        name: [c.speedups[name] for c in comparisons if name in c.speedups] for name in PLACEMENTS
    }
    if means := {
        str(name): _times(geometric_mean(found)) for name, found in known.items() if found
    }:
        rows.append({"case": "geometric mean", **means})
    warnings = [f"warning: {each.title}: {each.warning}" for each in comparisons if each.warning]
    failures = sum(each.fails for each in comparisons)
    outcome = (
        f"{failures} of {len(comparisons)} cases fail the gate" if failures else "the gate passes"
    )
    return "\n\n".join([table(rows, markdown=markdown), *warnings, outcome])
