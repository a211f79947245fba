"""Two LSTM layers learn to predict the next character of a text, and write some of their own."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Int

import grenade as g
from grenade.data import Vocabulary, sample

BATCH_SIZE = 32
STEPS = 50

Tokens = Int[np.ndarray, " length"]
Batch = Int[np.ndarray, "batch steps"]


def windows(tokens: Tokens) -> Iterator[tuple[Batch, Batch]]:
    """Inputs and targets. Each row goes on where that row of the last batch ended."""
    rows = tokens[: len(tokens) // BATCH_SIZE * BATCH_SIZE].reshape(BATCH_SIZE, -1)
    for start in range(0, rows.shape[1] - 1, STEPS):
        window = rows[:, start : start + STEPS + 1]
        yield window[:, :-1], window[:, 1:]


def train(trainer: g.Trainer, tokens: Tokens) -> float:
    """One epoch. The state crosses from one window to the next; the gradient does not."""
    state, losses = None, []
    for x, y in windows(tokens):
        losses.append(trainer.step(x, y, state=state))
        state = trainer.state
    return float(np.mean(losses))


def held_out_loss(net: g.Network, tokens: Tokens) -> float:
    """In nats a character, reading the whole text as one sequence."""
    loss, _ = g.CrossEntropy()(net.predict(tokens[:-1]), tokens[1:])
    return float(loss)


def write(net: g.Network, token: int, length: int, rng: np.random.Generator) -> list[int]:
    stream, written = net.stream(), []
    for _ in range(length):
        logits = stream.step(token)
        token = int(sample(logits, temperature=0.8, rng=rng, from_logits=True))
        written.append(token)
    return written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="any long text, in UTF-8")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()

    try:
        text = arguments.file.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    if len(text) < BATCH_SIZE * STEPS:
        parser.error(f"the text is too short: one batch takes {BATCH_SIZE * STEPS} characters")
    vocabulary = Vocabulary(text)
    training, held_out = np.split(vocabulary.encode(text), [len(text) * 9 // 10])

    net = g.Network(
        ("time",),
        g.Embedding(len(vocabulary), 32),
        g.LSTM(32, 128), g.LSTM(128, 128),
        g.FullyConnected(128, len(vocabulary)),
        seed=0,
    )  # fmt: skip
    trainer = g.Trainer(net, g.Adam(4e-3), g.CrossEntropy(), clip_norm=5)
    rng = np.random.default_rng(0)

    for epoch in range(1, arguments.epochs + 1):
        loss = train(trainer, training)
        net = trainer.network
        print(f"epoch {epoch}: loss {loss:.3f}, held-out loss {held_out_loss(net, held_out):.3f}")
        print(vocabulary.decode(write(net, training[0], 300, rng)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
