"""A small transformer learns to predict the next character of a text, and writes its own."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Int

import grenade as g
from grenade.data import Vocabulary, sample

WIDTH, CONTEXT, BATCH_SIZE = 128, 64, 12

Tokens = Int[np.ndarray, " length"]
Batch = Int[np.ndarray, "batch steps"]


def gpt(symbols: int) -> g.Network:
    """Positions are relative and each block has a window, so it can write at any length."""
    block = g.TransformerBlock(WIDTH, 4, causal=True, rotary=True, window=CONTEXT)
    return g.Network(
        "time",
        g.Embedding(symbols, WIDTH), *[block] * 4, g.LayerNorm(WIDTH),
        g.FullyConnected(WIDTH, symbols),
        seed=0,
    )  # fmt: skip


def excerpts(tokens: Tokens, starts: Tokens) -> tuple[Batch, Batch]:
    """Inputs and targets."""
    rows = tokens[starts[:, None] + np.arange(CONTEXT + 1)]
    return rows[:, :-1], rows[:, 1:]


def batches(tokens: Tokens, count: int, rng: np.random.Generator) -> Iterator[tuple[Batch, Batch]]:
    for _ in range(count):
        yield excerpts(tokens, rng.integers(len(tokens) - CONTEXT, size=BATCH_SIZE))


def write(net: g.Network, prompt: Tokens, length: int, rng: np.random.Generator) -> list[int]:
    stream, written = net.stream(), []
    logits = stream.feed(prompt)[-1]
    for _ in range(length):
        written.append(int(sample(logits, temperature=0.8, rng=rng, from_logits=True)))
        logits = stream.step(written[-1])
    return written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="any long text in UTF-8, such as tiny Shakespeare")
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    try:
        text = arguments.file.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    if len(text) <= 20 * CONTEXT:
        parser.error(f"the text is too short: it needs more than {20 * CONTEXT} characters")

    vocabulary, rng = Vocabulary(text), np.random.default_rng(0)
    training, held_out = np.split(vocabulary.encode(text), [len(text) * 9 // 10])
    validation = excerpts(held_out, np.arange(0, len(held_out) - CONTEXT, CONTEXT))
    rate = g.CosineDecay(2e-3, arguments.steps, warmup=arguments.steps // 20)
    trainer = g.Trainer(gpt(len(vocabulary)), g.AdamW(rate), g.CrossEntropy(), clip_norm=1)
    for _ in range(4):
        history = trainer.fit(batches(training, arguments.steps // 4, rng), validation=validation)
        loss = history["validation_loss"][0]
        print(f"step {trainer.steps}, held-out loss: {loss:.3f}", flush=True)
    print(vocabulary.decode(write(trainer.network, held_out[:CONTEXT], 400, rng)))


if __name__ == "__main__":
    main()
