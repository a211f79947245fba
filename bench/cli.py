"""The command line."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

from bench import convergence, harness, machine, registry, report, revisions, tabular, threads
from bench.case import CONTENDERS, GRENADE, Suite
from bench.process import ROOT
from bench.results import Results
from bench.suites import devices

_QUICK = {"rounds": 3, "warmup": 0, "runs": 3}
_GATE = {"rounds": 10, "warmup": None, "runs": None, "seconds": 0.05}
_GATE_SUITES = ("primitives", "training")
_THREADS_SUITES = ("training", "traced")


def _at_least(lowest: int, kind: type[float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not lowest <= kind(text) < inf:
            raise ArgumentTypeError(f"must be at least {lowest}, not {text}")
        return kind(text)

    return number


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _add_timing_options(parser: ArgumentParser, default_suites: str) -> None:
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"default: {default_suites}")
    add("--only", type=_names, default=[], metavar="CASE,...", help="names, groups or globs")
    add("--quick", action="store_true", help="a few small cases and runs: a check, not a figure")
    add("--dtype", choices=("float32", "float64"), help="default: the suite's own")
    add("--threads", type=_at_least(1), default=machine.usable_cores(), help="default: all cores")
    add("--rounds", type=_at_least(1), help="turns that each form gets")
    add("--warmup", type=_at_least(0), help="untimed runs before each turn")
    add("--runs", type=_at_least(1), help="timed runs, shared out among the rounds")
    add("--seconds", type=_at_least(0, float), help="the length of a turn, instead of --runs")


def _require_known(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} {name!r}; choose from {', '.join(known)}")


def _jobs(options: Namespace, contenders: Sequence[str], **defaults: object) -> list[harness.Job]:
    _require_known("suite", options.suites, list(registry.SUITES))
    _require_known("contender", contenders, CONTENDERS)
    given = {name: getattr(options, name) for name in ("rounds", "warmup", "runs", "seconds")}
    settings = defaults | (_QUICK if options.quick else {})
    settings |= {"runs": None} if options.seconds is not None else {}
    settings |= {name: value for name, value in given.items() if value is not None}
    suites: list[Suite] = [
        replace(registry.SUITES[name], **settings)  # type: ignore[arg-type]
        for name in dict.fromkeys(options.suites or registry.SUITES)
    ]
    if (device := getattr(options, "device", "cpu")) != "cpu":
        _require_known("suite on a device", [suite.name for suite in suites], [*devices.CASES])
        suites = [replace(each, cases=partial(devices.CASES[each.name], device)) for each in suites]
    return registry.select(
        suites, dtype=options.dtype, only=options.only, contenders=contenders, quick=options.quick
    )


def _print_results(results: Results, style: str) -> int:
    markdown = style == "markdown"
    print(results.to_json() if style == "json" else report.render(results, markdown=markdown))
    return int(any(case.faults() for case in results.cases))


def _run(arguments: Sequence[str]) -> int:
    parser = ArgumentParser(
        "python -m bench",
        description="Time grenade beside its peers.",
        epilog="See also `python -m bench compare --help`, and likewise `convergence`, `report`"
        " and `threads`.",
    )
    _add_timing_options(parser, "all")
    add = parser.add_argument
    add("--list", action="store_true", help="list the suites, or the cases of those named")
    add("--device", default="cpu", help="such as cuda, for the suites training and sparse")
    add("--contenders", type=_names, default=CONTENDERS, help=f"of {','.join(CONTENDERS)}")
    add("--format", choices=("table", "json", "markdown"), default="table")
    add("--output", type=Path, metavar="FILE", help="also keep the results, as JSON")
    options = parser.parse_intermixed_args(arguments)

    jobs = _jobs(options, options.contenders)
    if options.list:
        suites = [f"{suite.name:20}{suite.summary}" for suite in registry.SUITES.values()]
        cases = dict.fromkeys(f"{job.suite.name} {job.case.name}" for job in jobs)
        print(*(cases if options.suites or options.only else suites), sep="\n")
        return 0
    if options.output and (options.output.is_dir() or not options.output.parent.is_dir()):
        raise ValueError(f"--output needs a file in a directory that exists: {options.output}")

    results = Results(machine.conditions(options.threads), [])
    if options.device != "cpu":
        results.conditions["device"] = options.device
    for case in harness.run(jobs, options.threads):
        results.cases.append(case)
        cells = {name: report.contender_cell(case, name) for name in CONTENDERS}
        times = ", ".join(f"{name} {cell}" for name, cell in cells.items() if cell)
        print(f"[{len(results.cases)}/{len(jobs)}] {case.title}: {times}", file=sys.stderr)
        if options.output:  # after every case, so that an interrupted run keeps what it found
            options.output.write_text(results.to_json())
    return _print_results(results, options.format)


def _report(arguments: Sequence[str]) -> int:
    parser = ArgumentParser("python -m bench report", description="Show a result file again.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--format", choices=("table", "markdown"), default="table")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw a .svg or .png")
    options = parser.parse_args(arguments)
    results = Results.read(options.file)
    if options.chart:
        from bench.chart import draw

        draw(results, options.chart)
    return _print_results(results, options.format)


def _compare(arguments: Sequence[str]) -> int:
    from bench import gate
    from bench.compare import compare_builds

    parser = ArgumentParser(
        "python -m bench compare",
        description="Exit with 1 if a case is slower by 10% or more with p ≤ 0.05.",
    )
    parser.add_argument("base", help="a git revision or a result file")
    parser.add_argument("new", help="another of the same kind")
    _add_timing_options(parser, " ".join(_GATE_SUITES))
    parser.add_argument("--format", choices=("table", "markdown"), default="table")
    options = parser.parse_intermixed_args(arguments)

    paths = [Path(options.base), Path(options.new)]
    if any(path.is_file() for path in paths):
        base, new = map(Results.read, paths)
        if options.suites or options.only or options.dtype:
            chosen = {job.title for job in _jobs(options, [GRENADE])}
            for side in (base, new):
                side.cases = [case for case in side.cases if case.title in chosen]
        for name in ("processor", "instruction set", "threads"):
            if base.conditions.get(name) != new.conditions.get(name):
                print(f"warning: the two files differ in {name}", file=sys.stderr)
        conditions, comparisons = new.conditions, gate.judge_all(base.cases, new.cases)
    else:
        options.suites = options.suites or _GATE_SUITES
        jobs = _jobs(options, [GRENADE], **_GATE)
        rounds = jobs[0].suite.rounds
        if rounds < gate.FEWEST_ROUNDS:
            raise ValueError(f"a comparison needs --rounds {gate.FEWEST_ROUNDS} or more")
        builds = revisions.build(options.base, ROOT), revisions.build(options.new, ROOT)
        conditions = machine.conditions(options.threads, build=builds[1])
        comparisons = compare_builds(jobs, builds, options.threads, rounds)
    print(report.describe(conditions), end="\n\n")
    print(gate.render(comparisons, markdown=options.format == "markdown"))
    return int(any(comparison.fails for comparison in comparisons))


def _threads(arguments: Sequence[str]) -> int:
    parser = ArgumentParser(
        "python -m bench threads",
        description="Time grenade on 1, 2, 4, 8 and 16 threads, as far as --threads goes.",
    )
    _add_timing_options(parser, " ".join(_THREADS_SUITES))
    parser.add_argument("--format", choices=("table", "markdown"), default="table")
    options = parser.parse_intermixed_args(arguments)
    options.suites = options.suites or _THREADS_SUITES
    rows = [*threads.scaling(_jobs(options, [GRENADE]), options.threads)]
    if not rows:
        raise ValueError("start-up is not timed by the number of threads")
    print(report.describe(machine.conditions(options.threads)), end="\n\n")
    print(report.table(rows, markdown=options.format == "markdown"))
    return 0


def main(arguments: Sequence[str]) -> int:
    """The exit status: 1 for a fault or a regression, 2 for a request that cannot be met."""
    commands = {
        "compare": _compare,
        "convergence": convergence.main,
        "report": _report,
        "tabular": tabular.main,
        "threads": _threads,
    }
    command = commands.get(arguments[0]) if arguments else None
    try:
        return command(arguments[1:]) if command else _run(arguments)
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
