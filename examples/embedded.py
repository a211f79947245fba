"""Trains a filter that takes the noise out of a tone, and runs it as a C program, a step a call."""

import argparse
import subprocess
from pathlib import Path

import numpy as np

import grenade as g
from grenade.interop import to_c

PROGRAM = """\
#include <stdio.h>

#include "denoiser.h"

int main(void) {
    static denoiser_state state;
    float noisy, clean;
    denoiser_reset(&state);
    while (scanf("%f", &noisy) == 1 && denoiser_run(&state, &noisy, &clean) == 0) {
        printf("%f\\n", clean);
    }
    return 0;
}
"""


def tones(count: int, steps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """With noise, and without."""
    pitch, phase = rng.uniform(0.1, 0.3, (count, 1, 1)), rng.uniform(0, 2 * np.pi, (count, 1, 1))
    clean = np.sin(pitch * np.arange(steps)[:, None] + phase)
    return clean + rng.normal(0, 0.4, clean.shape), clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the C files and the program go")
    (folder := parser.parse_args().folder.resolve()).mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(0)
    net = g.Network(("time", 1), g.GRU(1, 24), g.FullyConnected(24, 1), seed=0)
    trainer = g.Trainer(net, g.Adam(0.01), g.MeanSquaredError())
    trainer.fit(*tones(1024, 100, rng), epochs=10)

    to_c(trainer.network, folder / "denoiser.c", weights="int8")
    (folder / "main.c").write_text(PROGRAM)
    build = ["cc", "-O2", "main.c", "denoiser.c", "-lm", "-o", "denoise"]
    subprocess.run(build, cwd=folder, check=True)

    noisy, clean = (each.ravel() for each in tones(1, 1000, rng))
    output = subprocess.check_output(
        [folder / "denoise"], input=" ".join(map(str, noisy)), text=True
    )
    print(f"noise before: {np.std(noisy - clean):.2f}")
    print(f"noise after: {np.std(np.array(output.split(), float) - clean):.2f}")


if __name__ == "__main__":
    main()
