"""An LSTM learns the cycle 0 0 1 with `train_recurrent`, then carries it on from its own output."""

import argparse
import itertools

import numpy as np

import grenade as g

CYCLE = np.array([[0.0], [0.0], [1.0]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=2000)
    arguments = parser.parse_args()

    net = g.RecurrentNetwork(1, g.LSTM(1, 8), g.FullyConnected(8, 1), seed=0)
    rule = g.LearningParameters(0.01, 0.9, 0.0005)
    initial_state = net.initial_state()

    # What follows a 0 depends on what came before it, so the network needs its memory.
    examples = list(itertools.pairwise(np.tile(CYCLE, (5, 1))))
    for _ in range(arguments.sequences):
        net, initial_state = net.train_recurrent(rule, initial_state, examples)

    state, value = initial_state, CYCLE[0]
    generated = [value.item()]
    for _ in range(29):
        state, value = net.run_recurrent(state, value)
        generated.append(value.item())
    print(*map(round, generated))


if __name__ == "__main__":
    main()
