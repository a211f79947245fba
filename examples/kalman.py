"""Fits a Kalman filter's noise by its likelihood, and runs it as a C program, a step a call."""

import argparse
import subprocess
from pathlib import Path

import numpy as np

import grenade as g
from grenade.interop import to_c

# A point drifts over a plane. Its state is its place and its velocity, and only its place is seen.
MOVE, SEE = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
PUSH = np.vstack([np.eye(2) / 2, np.eye(2)])
TRUE_PUSH, TRUE_BLUR = 0.05, 0.7

Belief = tuple[g.Array, g.Array]  # a mean and a covariance
Named = dict[str, g.Array]

PROGRAM = """\
#include <stdio.h>

#include "tracker.h"

int main(void) {
    static tracker_state state;
    float seen[2], place[2], surprise;
    tracker_reset(&state);
    while (scanf("%f %f", &seen[0], &seen[1]) == 2) {
        if (tracker_run(&state, seen, place, &surprise) != 0) return 1;
        printf("%f %f\\n", place[0], place[1]);
    }
    return 0;
}
"""


class Kalman(g.Module):
    """Gives each step's estimate of the place, and the negative log-likelihood of its reading."""

    def __init__(self) -> None:
        self.log_push, self.log_blur = g.Parameter(1), g.Parameter(1)

    def forward(self, readings: g.Array) -> Named:
        process = np.exp(2 * self.log_push) * (PUSH @ PUSH.T)
        sensor = np.exp(2 * self.log_blur) * np.eye(2)

        def step(state: Belief, reading: g.Array) -> tuple[Belief, Named]:
            mean, covariance = MOVE @ state[0], MOVE @ state[1] @ MOVE.T + process
            error, spread = reading - SEE @ mean, SEE @ covariance @ SEE.T + sensor
            gain = np.linalg.solve(spread, SEE @ covariance).T
            mean, covariance = mean + gain @ error, covariance - gain @ SEE @ covariance
            distance = error @ np.linalg.solve(spread, error)
            surprise = (distance + np.linalg.slogdet(2 * np.pi * spread).logabsdet) / 2
            return (mean, covariance), {"place": SEE @ mean, "surprise": surprise[None]}

        return g.scan(step, (np.zeros(4), np.eye(4)), readings)[1]


@g.objective
def surprise(net: g.Network, readings: g.Array) -> g.Array:
    return np.mean(net(readings)["surprise"])


def tracks(count: int, steps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """As they are seen, and as they are."""
    state, places = rng.normal(size=(count, 4)), []
    for _ in range(steps):
        state = state @ MOVE.T + rng.normal(0, TRUE_PUSH, (count, 2)) @ PUSH.T
        places.append(state @ SEE.T)
    true = np.stack(places, 1)
    return true + rng.normal(0, TRUE_BLUR, true.shape), true


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the C files and the program go")
    (folder := parser.parse_args().folder.resolve()).mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(0)
    trainer = g.Trainer(g.Network(("time", 2), Kalman()), g.Adam(0.1), surprise)
    trainer.fit(tracks(256, 100, rng)[0], epochs=25)
    push, blur = (np.exp(each.item()) for each in trainer.network.parameters.values())
    print(f"fitted push: {push:.3f} (truly {TRUE_PUSH})")
    print(f"fitted blur: {blur:.3f} (truly {TRUE_BLUR})")

    to_c(trainer.network, folder / "tracker.c")
    (folder / "main.c").write_text(PROGRAM)
    build = ["cc", "-O2", "main.c", "tracker.c", "-lm", "-o", "track"]
    subprocess.run(build, cwd=folder, check=True)

    seen, true = (each.ravel() for each in tracks(1, 1000, rng))
    output = subprocess.check_output([folder / "track"], input=" ".join(map(str, seen)), text=True)
    print(f"error of the readings: {np.std(seen - true):.2f}")
    print(f"error of the filter: {np.std(np.array(output.split(), float) - true):.2f}")


if __name__ == "__main__":
    main()
