import pytest

import grenade as g
from bench.cli import main
from bench.convergence import race


@pytest.fixture(autouse=True)
def same_threads_afterwards():
    threads = g.runtime_info()["threads"]
    yield
    g.set_threads(threads)


def test_the_quick_form_has_a_row_for_each_optimizer(capsys):
    assert main(["convergence", "surrogate", "--quick", "--seeds", "1", "--threads", "1"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[2] for row in rows] == ["Adam", "Muon", "SOAP"]
    assert rows[0][-1] == "1.00×"


def test_the_search_finds_the_best_rate_and_the_shortest_schedule():
    class Known(race.Runs):
        def _run(self, seed, rate, rung):
            steps = 2.0**-rung
            return [race.Look(steps, steps, (rate / 0.03 + 0.03 / rate) / 2 / steps)]

    runs = Known(None, "Adam")
    assert runs.best_rate(0) == 0.03
    arrivals = runs.arrivals(0.03, [40, 3, 0.5], 4)
    assert [each.steps for each in arrivals] == [1 / 32, 1 / 2, race.NEVER.steps]
    assert Known(None, "Adam", patience=0.1).arrivals(0.03, [3], 4) == [race.NEVER]
