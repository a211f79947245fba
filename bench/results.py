"""What a run found, and the JSON file that keeps it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.case import GRENADE, PEERS
from bench.placement import Placement


@dataclass
class Timing:
    """One form of one case. Times are seconds for one step, and None where it did not run."""

    contender: str
    form: str = ""
    missing: str | None = None  # a package that is not installed
    error: str | None = None
    runs: int = 0
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    fastest_by_round: list[float] = field(default_factory=list)
    placement_by_round: list[Placement | None] = field(default_factory=list)
    creation: list[float] = field(default_factory=list)  # first call less a warm one, by process
    peak_memory: int | None = None  # bytes

    @property
    def label(self) -> str:
        return f"{self.contender} {self.form}".strip()

    def fastest_in(self, placement: Placement | None) -> list[float]:
        """Of the rounds in which the cores were placed so. None stands for every round."""
        if placement is None:
            return self.fastest_by_round
        rounds = zip(self.fastest_by_round, self.placement_by_round, strict=False)
        return [seconds for seconds, own in rounds if own == placement]


@dataclass
class CaseResult:
    suite: str
    name: str
    dtype: str
    timings: list[Timing]
    target: float | None = None
    flops: float | None = None
    bytes_moved: float | None = None
    disagreements: list[str] = field(default_factory=list)
    placement: Placement | None = None  # of the rounds that the medians are from, if of one

    @property
    def group(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def title(self) -> str:
        return f"{self.suite} {self.name} ({self.dtype})"

    def fastest(self, *contenders: str) -> Timing | None:
        """Of these contenders' forms, the one with the lowest median."""
        ran = [each for each in self.timings if each.contender in contenders and each.p50]
        return min(ran, key=lambda timing: timing.p50 or 0, default=None)

    def speed_relative_to(self, *contenders: str) -> float | None:
        ours, theirs = self.fastest(GRENADE), self.fastest(*contenders)
        return theirs.p50 / ours.p50 if ours and theirs and ours.p50 and theirs.p50 else None

    @property
    def speedup(self) -> float | None:
        """Over the fastest form of any peer."""
        return self.speed_relative_to(*PEERS)

    def faults(self) -> list[str]:
        errors = [f"{each.label} failed: {each.error}" for each in self.timings if each.error]
        return [f"{self.title}: {fault}" for fault in errors + self.disagreements]


@dataclass
class Results:
    conditions: dict[str, str]
    cases: list[CaseResult]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @classmethod
    def read(cls, path: Path) -> "Results":
        try:
            document = json.loads(path.read_bytes())
            cases = [
                CaseResult(**case | {"timings": [Timing(**each) for each in case["timings"]]})
                for case in document["cases"]
            ]
            return cls(document["conditions"], cases)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a result file of `python -m bench`: {error}") from None


def by_group(cases: Iterable[CaseResult]) -> dict[tuple[str, str, str], list[CaseResult]]:
    """Keyed by suite, dtype and group, in order of first appearance."""
    groups: dict[tuple[str, str, str], list[CaseResult]] = {}
    for case in cases:
        groups.setdefault((case.suite, case.dtype, case.group), []).append(case)
    return groups
