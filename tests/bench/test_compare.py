import subprocess

import pytest

from bench import compare, revisions
from bench.case import Case, Form, Suite, deferred
from bench.gate import Comparison
from bench.harness import Job

SUITE = Suite("toy", "", list, rounds=3, warmup=0, runs=1)
JOB = Job(SUITE, Case("only", [Form("grenade", deferred("grenade:build"))]), "float32")

# The package replaces its worker's clock, so the "times" are exact.
PACKAGE = """
import itertools, sys
from bench.case import Timed, no_evidence

def build():
    sys.modules["__main__"].perf_counter = itertools.count(0, {seconds}).__next__
    return Timed(int, evidence=no_evidence)
"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Two commits of a toy grenade, of which the second is a quarter slower."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = tmp_path / "repository"
    (root / "grenade").mkdir(parents=True)
    (root / "setup.py").write_text(f"open({str(tmp_path / 'builds')!r}, 'a').write('.')")
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    for seconds in (4, 5):
        (root / "grenade/__init__.py").write_text(PACKAGE.format(seconds=seconds))
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "--no-gpg-sign", "-qm", "Change"], check=True)
    return root


def test_each_side_runs_its_own_revision(repository):
    builds = revisions.build("HEAD^", repository), revisions.build("HEAD", repository)
    (comparison,) = compare.compare_builds([JOB], builds, threads=1, rounds=3)
    assert (comparison.base, comparison.new, comparison.verdict) == ([4] * 6, [5] * 6, "SLOWER")


def test_a_revision_is_built_once(repository, tmp_path):
    assert revisions.build("HEAD", repository) == revisions.build("HEAD~0", repository)
    assert (tmp_path / "builds").read_text() == "."


def test_an_unknown_revision_is_named(repository):
    with pytest.raises(ValueError, match="'v9' is neither a result file nor a git revision"):
        revisions.build("v9", repository)


def test_whatever_looks_slower_is_judged_on_fresh_rounds(monkeypatch):
    script = {
        "steady": [(1.0, "same")],
        "unlucky": [(1.2, "SLOWER"), (1.0, "same")],
        "hidden by noise": [(1.2, "same"), (1.2, "SLOWER")],
    }

    def alternate(jobs, builds, threads, rounds):
        outcomes = [script[job].pop(0) for job in jobs]
        return [Comparison("", verdict, [1] * rounds, [new] * rounds) for new, verdict in outcomes]

    monkeypatch.setattr(compare, "_alternate", alternate)
    comparisons = compare.compare_builds(list(script), None, threads=1, rounds=3)
    assert [each.fails for each in comparisons] == [False, False, True]
