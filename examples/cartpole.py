"""Proximal policy optimization (Schulman et al., 2017) balances Gymnasium's CartPole.

It needs Gymnasium: pip install gymnasium
"""

import argparse
from typing import Any

import gymnasium
import numpy as np

import grenade as g
from grenade.data import sample

GAME, GAMES, HORIZON = "CartPole-v1", 16, 64
DISCOUNT, SMOOTHING, CLIP = 0.98, 0.9, 0.2


def stack(outputs: int) -> g.Layer:
    hidden = g.FullyConnected(4, 64), g.Tanh(), g.FullyConnected(64, 64), g.Tanh()
    return g.Sequential(*hidden, g.FullyConnected(64, outputs))


class Agent(g.Module):
    def __init__(self) -> None:
        self.actor, self.critic = stack(2), stack(1)

    def forward(self, seen: Any) -> dict[str, Any]:
        return {"policy": g.log_softmax(self.actor(seen)), "value": 10 * self.critic(seen)[0]}


@g.objective
def clipped(net: Any, seen: Any, past: Any) -> dict[str, Any]:
    answer, advantage = net(seen), past["advantage"]
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    chosen = np.take_along_axis(answer["policy"], past["action"][:, None], axis=1)[:, 0]
    ratio = np.exp(chosen - past["log_probability"])
    gain = np.minimum(ratio * advantage, np.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    return {
        "actor": -gain.mean(),
        "critic": 0.01 * np.mean((answer["value"] - past["return"]) ** 2),
    }


def play(net: Any, games: list[Any], seen: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """What the agent saw and did in the next steps of each game. It moves `seen` on."""
    steps: list[Any] = []
    for _ in range(HORIZON):
        before, answer = seen.copy(), net(seen)
        actions = np.asarray(sample(np.exp(answer["policy"]), rng=rng))
        results = (game.step(action)[:4] for game, action in zip(games, actions, strict=True))
        after, rewards, fell, timed_out = map(np.array, zip(*results, strict=True))
        errors = rewards + DISCOUNT * net(after)["value"] * ~fell - answer["value"]
        seen[:], is_over = after, fell | timed_out
        for index in np.flatnonzero(is_over):
            seen[index] = games[index].reset()[0]
        chosen = answer["policy"][np.arange(GAMES), actions]
        steps.append((before, actions, chosen, answer["value"], errors, is_over))

    before, actions, chosen, values, advantages, is_over = map(np.array, zip(*steps, strict=True))
    for step in reversed(range(HORIZON - 1)):
        advantages[step] += DISCOUNT * SMOOTHING * advantages[step + 1] * ~is_over[step]
    past = {"action": actions, "log_probability": chosen, "advantage": advantages}
    past["return"] = values + advantages
    return before.reshape(-1, 4), {name: array.ravel() for name, array in past.items()}


def mean_return(net: Any, episodes: int) -> float:
    """Of the likeliest actions, in new games."""
    game, total = gymnasium.make(GAME), 0.0
    for episode in range(episodes):
        seen, is_over = game.reset(seed=GAMES + episode)[0], False
        while not is_over:
            seen, reward, fell, timed_out, _ = game.step(net(seen)["policy"].argmax())
            total, is_over = total + float(reward), fell or timed_out
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    rounds, rng = parser.parse_args().rounds, np.random.default_rng(0)

    games = [gymnasium.make(GAME) for _ in range(GAMES)]
    seen = np.array([game.reset(seed=seed)[0] for seed, game in enumerate(games)])
    trainer = g.Trainer(g.Network(4, Agent(), seed=0), g.Adam(1e-3), clipped, clip_norm=0.5)
    for done in range(1, rounds + 1):
        trainer.fit(
            *play(trainer.network, games, seen, rng), epochs=10, batch_size=256, progress=False
        )
        if done % 10 == 0:
            print(
                f"{done * GAMES * HORIZON} steps: {mean_return(trainer.network, 5):.0f}", flush=True
            )
    print(f"mean return of 100 episodes: {mean_return(trainer.network, 100):.1f}; 475 solves it")


if __name__ == "__main__":
    main()
