from importlib.util import find_spec

import pytest

from bench.cli import main
from bench.models.catalog import WORKLOADS
from bench.registry import SUITES, select
from bench.results import Results


def test_every_suite_runs_in_its_quick_form_and_contenders_agree(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    file = tmp_path / "results.json"
    # One thread, as the peers' spinning pools crawl on a machine that is busy with other work.
    status = main(["--quick", "--rounds", "1", "--threads", "1", "--output", str(file)])
    results, printed = Results.read(file), capsys.readouterr().out

    assert [fault for case in results.cases for fault in case.faults()] == []
    assert status == 0
    assert {case.suite for case in results.cases} == SUITES.keys()
    assert all(f"{suite}, float32" in printed for suite in SUITES)
    assert results.conditions["instruction set"] != "unknown"
    for case in results.cases:
        for timing in case.timings:
            assert find_spec(timing.missing) is None if timing.missing else timing.runs, case.title


def test_the_view_by_threads_counts_barriers(capsys):
    assert main(["threads", "training", "--only", "mlp-128", "--quick", "--threads", "3"]) == 0
    header, _, row = capsys.readouterr().out.splitlines()[-3:]
    assert header.split()[-4:] == ["1", "thread", "2", "barriers"]
    assert int(row.split()[-1]) > 0


def test_lists_suites_and_their_cases(capsys):
    assert main(["--list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(SUITES)
    assert main(["updates", "--list"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 15 * 4


def test_cases_are_chosen_by_name_group_or_glob():
    jobs = select([SUITES["training"]], only=["vgg", "mlp-*", "start"], contenders=["grenade"])
    assert [job.case.name for job in jobs] == ["mlp-1", "mlp-128", "vgg", "start/lenet"]
    assert {form.contender for job in jobs for form in job.case.forms} == {"grenade"}


def test_flops_leave_out_the_gradient_of_the_data():
    first, rest = 2 * 784 * 256, 2 * (256 * 128 + 128 * 10)
    assert WORKLOADS["mlp-128"].training_flops() == 128 * (2 * first + 3 * rest)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trainig", "no suite 'trainig'; choose from training"),
        ("training --only lenet", "no case matches 'lenet'"),
        ("--contenders keras", "no contender 'keras'"),
        ("kernels --contenders jax", "none of these cases is run by jax"),
        ("kernels --output no/such/file.json", "a directory that exists"),
        ("compare HEAD HEAD --rounds 2", "--rounds 3 or more"),
    ],
)
def test_bad_requests_are_named(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
