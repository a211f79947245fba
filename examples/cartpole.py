"""Proximal policy optimization (Schulman et al., 2017) balances a pole, in a compiled game."""

import argparse

import numpy as np

import grenade as g

GAMES, HORIZON, LONGEST = 16, 64, 500
DISCOUNT, SMOOTHING, CLIP = 0.98, 0.9, 0.2

Named = dict[str, g.Array]
Game = tuple[g.Array, g.Array, g.Array]  # what is seen, whether the pole is up, and the steps


def moved(seen: g.Array, action: g.Array) -> tuple[g.Array, g.Array]:
    """The cart and pole of Barto, Sutton and Anderson, 20 ms on, and whether the pole is up."""
    _, speed, angle, spin = seen
    push = (20 * action - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
    seen = seen + 0.02 * np.array([speed, push - turn * np.cos(angle) / 22, spin, turn])
    return seen, (abs(seen[0]) < 2.4) & (abs(seen[2]) < 0.21)


def stack(outputs: int) -> g.Layer:
    hidden = g.FullyConnected(4, 64), g.Tanh(), g.FullyConnected(64, 64), g.Tanh()
    return g.Sequential(*hidden, g.FullyConnected(64, outputs))


class Agent(g.Module):
    def __init__(self) -> None:
        self.actor, self.critic = stack(2), stack(1)

    def forward(self, seen: g.Array) -> Named:
        return {"policy": g.log_softmax(self.actor(seen)), "value": 10 * self.critic(seen)[0]}


@g.objective
def clipped(net: g.Network, seen: g.Array, past: Named) -> Named:
    answer, advantage = net(seen), past["advantage"]
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    chosen = np.take_along_axis(answer["policy"], past["action"][:, None], axis=1)[:, 0]
    ratio = np.exp(chosen - past["log_probability"])
    gain = np.minimum(ratio * advantage, np.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    return {
        "actor": -gain.mean(),
        "critic": 0.01 * np.mean((answer["value"] - past["return"]) ** 2),
    }


def play(net: g.Network, seen: g.Array) -> tuple[g.Array, Named]:
    """Where one game has got to, and what the agent saw and did on the way."""

    def act(seen: g.Array, _: None) -> tuple[g.Array, Named]:
        answer = net(seen)
        action = (g.random_uniform() < np.exp(answer["policy"][1])).astype(int)
        after, is_up = moved(seen, action)
        error = 1 + DISCOUNT * net(after)["value"] * is_up - answer["value"]
        step = {"action": action, "log_probability": answer["policy"][action], "seen": seen}
        after = np.where(is_up, after, g.random_uniform(4) / 10 - 0.05)
        return after, step | {"value": answer["value"], "error": error, "is_up": is_up}

    def look_back(later: g.Array, now: Named) -> tuple[g.Array, g.Array]:
        advantage = now["error"] + DISCOUNT * SMOOTHING * later * now["is_up"]
        return advantage, advantage

    seen, past = g.scan(act, seen, None, length=HORIZON)
    _, advantages = g.scan(look_back, 0.0, past, reverse=True)
    return seen, past | {"advantage": advantages, "return": past["value"] + advantages}


def episode(net: g.Network, start: g.Array) -> g.Array:
    """How long the likeliest actions keep the pole up."""

    def act(state: Game) -> Game:
        return *moved(state[0], net(state[0])["policy"].argmax()), state[2] + 1

    first: Game = start, True, 0
    return g.while_loop(lambda s: s[1] & (s[2] < LONGEST), act, first, max_steps=LONGEST)[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    starts = np.random.default_rng(0).uniform(-0.05, 0.05, (100, 4))
    seen, play_all = starts[:GAMES], g.vmap(play, (None, 0))
    trainer = g.Trainer(g.Network(4, Agent(), seed=0), g.Adam(1e-3), clipped, clip_norm=0.5)
    for _ in range(parser.parse_args().rounds):
        seen, past = play_all(trainer.network, seen)
        past = {name: np.concatenate(games) for name, games in past.items()}
        trainer.fit(past.pop("seen"), past, epochs=10, batch_size=256, progress=False)
    lengths = g.vmap(episode, (None, 0))(trainer.network, starts)
    print(f"mean return of 100 episodes: {lengths.mean():.1f}; 475 solves it")


if __name__ == "__main__":
    main()
