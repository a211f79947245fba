import re
from pathlib import Path

import pytest

from bench import report
from bench.cli import main
from bench.results import CaseResult, Results, Timing


@pytest.fixture
def results():
    def case(name, ours, target):
        timings = [
            Timing("grenade", p50=ours),
            Timing("torch", "eager", p50=9e-3),
            Timing("torch", "compile", p50=8e-3),
            Timing("jax", missing="jax"),
        ]
        return CaseResult("training", name, "float32", timings, target, flops=1e8)

    cases = [case("win", 1e-3, 2), case("short", 4e-3, 4), case("loss", 16e-3, 1)]
    return Results({"processor": "Abacus"}, cases)


def test_rows_name_the_fastest_form_and_losses_and_missing_peers(results):
    lines = report.render(results, markdown=True).splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "×" in line]
    assert lines[0] == "processor Abacus"
    assert rows == [
        ["win", "1 ms", "100.0", "(compile) 8 ms", "missing", "8.00×"],
        ["short", "4 ms", "25.0", "(compile) 8 ms", "missing", "2.00×"],
        ["loss", "16 ms", "6.2", "(compile) 8 ms", "missing", "0.50×"],
        ["geometric mean of 3", "", "", "", "", "2.00×"],
    ]


def test_a_terminal_also_gets_targets_and_verdicts(results):
    lines = report.render(results, markdown=False).splitlines()
    assert [line.split()[-3:] for line in lines if "×" in line] == [
        ["8.00×", "2×", "met"],
        ["2.00×", "4×", "missed"],
        ["0.50×", "1×", "SLOWER"],
        ["2.00×", "2×", "met"],
    ]


@pytest.mark.parametrize("name", ["performance.md", "training.svg"])
def test_the_published_figures_hold_no_plans(name):
    text = (Path(report.__file__).parents[1] / "docs" / name).read_text(encoding="utf-8")
    assert not re.findall(r"\b(?:targets?|verdicts?|met|missed|aim)\b", text, re.IGNORECASE)


@pytest.mark.parametrize(
    ("seconds", "text"), [(2.5e-7, "0.25 µs"), (9.996e-4, "1 ms"), (0.1234, "123 ms"), (2, "2 s")]
)
def test_durations(seconds, text):
    assert report.duration(seconds) == text


def test_a_result_file_round_trips_and_becomes_a_chart(results, tmp_path):
    pytest.importorskip("matplotlib")
    file, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    file.write_text(results.to_json())
    assert Results.read(file) == results
    assert main(["report", str(file), "--chart", str(chart)]) == 0
    for text in ("8.00×", "0.50×", "16 ms against 8 ms (torch compile)", "Abacus"):
        assert text in chart.read_text(encoding="utf-8")
    assert "target" not in chart.read_text(encoding="utf-8")


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"cases": [{}]}', b"\xff\x00\xfe"])
def test_another_kind_of_file_is_refused(tmp_path, capsys, content):
    (tmp_path / "file").write_bytes(content)
    assert main(["report", str(tmp_path / "file")]) == 2
    assert "is not a result file" in capsys.readouterr().err
