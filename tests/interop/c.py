"""Compiles what `to_c` writes, and runs it."""

import shutil
import subprocess

import numpy as np
import pytest

from grenade.interop import to_c

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

# It reads samples until they end, and writes each status and output. A NaN first asks for a reset.
MAIN = """
#include <stdio.h>
#include <string.h>
#include "model.h"
static model_state state;
static float x[%(inputs)d + 1], y[%(outputs)d + 1];
typedef char is_as_stated[sizeof state == MODEL_STATE_BYTES ? 1 : -1];
int main(void) {
    while (fread(x, sizeof x, 1, stdin)) {
        if (x[0] != x[0]) {
            memset(&state, 0xFF, sizeof state);
            model_reset(&state);
        }
        y[0] = (float)model_run(&state, %(arguments)s);
        fwrite(y, sizeof y, 1, stdout);
    }
    return 0;
}
"""

needs_c = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def compiled(network, folder, flags=SANITIZED, **options):
    """A function from (sequences, steps, all the inputs) to the statuses and all the outputs."""
    to_c(network, folder / "model.c", **options)
    spec, arguments, totals = network._ready.spec, [], {}
    for name, shapes in ("x", spec.inputs), ("y", spec.outputs):
        sizes = [int(np.prod([n for n in s if isinstance(n, int)])) for s in shapes.values()]
        arguments += [f"{name} + {start}" for start in np.cumsum([1, *sizes])[:-1]]
        totals["inputs" if name == "x" else "outputs"] = sum(sizes)
    (folder / "main.c").write_text(MAIN % (totals | {"arguments": ", ".join(arguments)}))
    command = ["cc", "-std=c99", *STRICT, *flags, "main.c", "model.c", "-lm", "-o", "main"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    def run(x):
        rows = np.insert(np.reshape(x, (*np.shape(x)[:2], -1)).astype(np.float32), 0, 0, axis=2)
        rows[:, 0, 0] = np.nan
        result = subprocess.run([folder / "main"], input=rows.tobytes(), capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        y = np.frombuffer(result.stdout, np.float32).reshape(*rows.shape[:2], -1)
        return y[..., 0], y[..., 1:]

    return run


def check(network, x, folder, **options):
    """That C gives what `predict` does; or for sequences, after each step, what a stream does."""
    if network._ready.spec.has_time:
        stream = network.stream(len(x))
        expected = np.stack([stream.step(step) for step in x.swapaxes(0, 1)], 1)
    else:
        x, expected = x[:, None], network.predict(x)[:, None]
    statuses, y = compiled(network, folder, **options)(x)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    assert not statuses.any()
    np.testing.assert_allclose(y, expected.reshape(y.shape), 0, 1e-4 * scale, err_msg=str(network))
