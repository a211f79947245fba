import numpy as np
import pytest
from scipy import stats

from bench import gate
from bench.cli import main
from bench.results import CaseResult, Results, Timing

STEADY = [1.0, 1.01, 0.99, 1.02, 0.98]


def case(samples, *, name="step", creation=(), error=None):
    median = float(np.median(samples)) if samples else None
    timing = Timing("grenade", error=error, p50=median, fastest_by_round=list(samples))
    timing.creation = list(creation)
    return CaseResult("suite", name, "float32", [timing])


def scaled(factor, samples=STEADY):
    return [factor * sample for sample in samples]


def test_p_value_is_students():
    base, new = np.random.default_rng(0).normal(1, 0.1, (2, 9)).tolist()
    expected = stats.ttest_ind(new[:6], base, alternative="greater").pvalue
    assert gate.p_value(base, new[:6]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        (STEADY, STEADY, "same"),
        (STEADY, scaled(1.09), "same"),  # beyond chance, but small
        (STEADY, scaled(1.101), "SLOWER"),
        (STEADY, scaled(0.8), "faster"),
        ([1.0, 0.6, 1.5], [1.2, 0.7, 1.7], "same"),  # large, but within chance
        ([0.9, 0.9, 1, 1, 1], [1.05] * 5, "SLOWER"),  # by the minimum alone
        ([1.0] * 3, [1.0] * 3, "same"),
        ([1.0] * 3, [1.1] * 3, "SLOWER"),
    ],
)
def test_verdicts(base, new, verdict):
    comparison = gate.judge(case(base), case(new))
    assert (comparison.verdict, comparison.fails) == (verdict, verdict == "SLOWER")


def test_three_percent_noise_passes_and_hides_no_slowdown_of_a_quarter():
    for base, new in np.random.default_rng(0).lognormal(0, 0.03, (300, 2, 10)).tolist():
        assert not gate.is_slower(base, new)
        assert gate.is_slower(base, scaled(1.25, new))


def test_slower_creation_only_warns():
    comparison = gate.judge(case(STEADY, creation=STEADY), case(STEADY, creation=scaled(2)))
    assert not comparison.fails
    assert comparison.warning == "creation went from 1 s to 2 s"


def test_a_lost_or_broken_case_fails_and_a_new_one_passes():
    base = [case(STEADY, name="lost"), case(STEADY, name="broken")]
    new = [case([], name="broken", error="KeyError"), case(STEADY, name="added")]
    outcomes = [(each.verdict, each.fails) for each in gate.judge_all(base, new)]
    assert outcomes == [("MISSING", True), ("FAILED", True), ("new", False)]


@pytest.mark.parametrize(
    ("new", "status", "message"),
    [
        ([case(STEADY)], 0, "the gate passes"),
        ([case(scaled(1.25))], 1, "+25.0%"),
        ([case([1.0])], 2, "--rounds 3 or more"),
        ([], 2, "new side has no timings"),
    ],
)
def test_comparing_result_files(tmp_path, capsys, new, status, message):
    paths = tmp_path / "base.json", tmp_path / "new.json"
    for path, cases in zip(paths, ([case(STEADY)], new), strict=True):
        path.write_text(Results({}, cases).to_json())
    assert main(["compare", *map(str, paths)]) == status
    assert message in "".join(capsys.readouterr())


def test_rounds_are_compared_only_with_those_on_cores_placed_alike():
    base, new = case([1.0] * 4 + [2.0]), case([1.0] * 3 + [1.6] * 9)
    base.timings[0].placement_by_round = ["near"] * 4 + ["far"]
    new.timings[0].placement_by_round = ["near"] * 3 + ["far"] * 8 + [None]
    comparison = gate.judge(base, new)
    assert (comparison.verdict, comparison.speedups) == ("same", {"near": 1, "far": 1.25})
    assert "geometric mean" in gate.render([comparison], markdown=False)
