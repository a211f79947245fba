"""Rules as users write them, and their meaning: the same methods on NumPy's own arrays."""

import numpy as np

import grenade as g


class Lion(g.Optimizer):
    decay: float = 0.99

    def init(self, weight):
        return {"mean": np.zeros_like(weight)}

    def update(self, weight, gradient, state, rate, step):
        direction = np.sign(0.9 * state["mean"] + 0.1 * gradient)
        mean = self.decay * state["mean"] + (1 - self.decay) * gradient
        return weight - rate * direction, {"mean": mean}


class Factored(g.Optimizer):
    """Its state has other shapes and keys for matrices, a number, and booleans."""

    def init(self, weight):
        shared = {"size": np.sqrt(np.mean(weight**2)) + 0.1, "is_kept": np.abs(weight) > 0.01}
        if weight.ndim < 2:
            return {"x": np.ones(weight.shape), **shared}
        return {"x": np.ones(weight.shape[0]), "columns": np.ones(weight.shape[1:]), **shared}

    def update(self, weight, gradient, state, rate, step):
        share = 1 / (step + 2)
        if weight.ndim < 2:
            state["x"] += share * (gradient**2 - state["x"])
            square = state["x"]
        else:
            squares = gradient**2
            state["x"] += share * (squares.reshape(len(weight), -1).mean(axis=1) - state["x"])
            state["columns"] += share * (squares.mean(axis=0) - state["columns"])
            square = state["x"].reshape(-1, *[1] * (weight.ndim - 1)) * state["columns"]
        weight -= rate * state["size"] * np.where(state["is_kept"], gradient / np.sqrt(square), 0)
        return weight, state


class Normalized(g.Optimizer):
    """It mixes the elements of a weight, and counts them, as a lazy table's padding must not."""

    def init(self, weight):
        return {"mean": np.ones_like(weight)}

    def update(self, weight, gradient, state, rate, step):
        mean = 0.5 * state["mean"] + gradient - np.mean(gradient + 1, axis=0)
        size = np.sqrt(np.sum((mean + 1) ** 2) / weight.size) + np.max(weight - 9) ** 2 / 81
        return weight - rate * mean / size, {"mean": mean}


class ByHand:
    """Trains with a rule's methods, called on real arrays."""

    def __init__(self, network, rule_for, lazy_axes=None):
        self.network, self.rule_for, self.lazy_axes = network, rule_for, lazy_axes or {}
        self.steps = 0
        self.state = {
            key: {name: np.array(array) for name, array in rule.init(weight.copy()).items()}
            for key, weight in network.parameters.items()
            if (rule := rule_for(key))
        }

    def step(self, x, y, clip_norm=np.inf):
        gradients = self.network.back_propagate(x, y, g.MeanSquaredError())
        norm = np.sqrt(sum(np.sum(gradients[key] ** 2) for key in self.state))
        scale = min(1, clip_norm / (norm + 1e-6))
        weights = {key: weight.copy() for key, weight in self.network.parameters.items()}
        for key, state in self.state.items():
            rule, part = self.rule_for(key), ...
            if key in self.lazy_axes:
                part = (slice(None),) * self.lazy_axes[key] + (gradients.touched_rows(key)[0],)
            rate = rule.rate(self.steps) if callable(rule.rate) else rule.rate
            seen = {name: array[part] for name, array in state.items()}
            weights[key][part], new = rule.update(
                weights[key][part], scale * gradients[key][part], seen, rate, self.steps
            )
            for name, array in new.items():
                state[name][part] = array
        self.network, self.steps = self.network.with_parameters(weights), self.steps + 1
