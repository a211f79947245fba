"""Runs exported C on a Cortex-M4F under qemu, and as WebAssembly under node.

On Debian it needs gcc-arm-none-eabi, libnewlib-arm-none-eabi, qemu-system-arm, clang, lld,
wasi-libc, libclang-rt-dev-wasm32 and nodejs.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import grenade as g
from grenade.interop import to_c

STRICT = "-std=c99 -pedantic -Wall -Wextra -Werror -O2"
STEPS, FEATURES = 12, 3

MAIN = """
#include <stdio.h>
#include "model.h"
static const float x[][MODEL_INPUTS] = {%s};
static model_state state;
int main(void) {
    model_reset(&state);
    for (unsigned step = 0; step < sizeof x / sizeof *x; ++step) {
        float y[MODEL_OUTPUTS];
        if (model_run(&state, x[step], y)) return 1;
        for (int i = 0; i < MODEL_OUTPUTS; ++i) printf("%%.9g\\n", (double)y[i]);
    }
    return 0;
}
"""
# The processor reads its stack and its first instruction from address 0, with its FPU off.
RESET = """
extern void _start(void);
static void reset(void) {
    *(volatile unsigned *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb; isb");
    _start();
}
__attribute__((section(".vectors"), used)) static const struct {
    unsigned stack;
    void (*reset)(void);
} vectors = {0x20010000, reset};
"""
WASI = """
const wasi = new (require("node:wasi").WASI)({version: "preview1"});
const code = new WebAssembly.Module(require("node:fs").readFileSync("main.wasm"));
wasi.start(new WebAssembly.Instance(code, {wasi_snapshot_preview1: wasi.wasiImport}));
"""
TARGETS = {
    "Cortex-M4F": (
        f"arm-none-eabi-gcc {STRICT} -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
        " --specs=rdimon.specs -Wl,--section-start=.vectors=0 reset.c main.c model.c -lm -o main",
        "qemu-system-arm -M mps2-an386 -semihosting -nographic -kernel main",
    ),
    "WebAssembly": (
        f"clang --target=wasm32-wasi {STRICT} -msimd128 main.c model.c -o main.wasm",
        "node --no-warnings --experimental-wasi-unstable-preview1 wasi.js",
    ),
}


def main() -> None:
    net = g.Network(
        ("time", FEATURES),
        g.Convolution1D(FEATURES, 16, 3, padding="causal"), g.LSTM(16, 16),
        g.TransformerBlock(16, 2, causal=True, rotary=True, window=5),
        g.FullyConnected(16, 4), g.Softmax(),
        seed=0,
    )  # fmt: skip
    x = np.random.default_rng(0).normal(size=(STEPS, FEATURES)).astype(np.float32)
    rows = ", ".join("{" + ", ".join(f"{number:e}f" for number in row) + "}" for row in x)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"main.c": MAIN % rows, "reset.c": RESET, "wasi.js": WASI}.items():
            Path(folder, name).write_text(text)
        to_c(net, Path(folder, "model.c"))
        for target, (build, run) in TARGETS.items():
            subprocess.run(build.split(), cwd=folder, check=True)
            output = subprocess.check_output(
                run.split(), cwd=folder, stdin=subprocess.DEVNULL, timeout=60, text=True
            )
            error = np.abs(np.array(output.split(), float) - net(x).ravel()).max()
            print(f"{target}: within {error:.0e} of predict")
            if not error < 1e-4:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
