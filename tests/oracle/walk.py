"""Walks a layer, handing each part to its rule: `rule(layer, at, x) -> (y, backward)`.

Padding is zeroed after every rule and before every backward function, so no rule need care what it
writes there.
"""

from dataclasses import dataclass, field, replace

import numpy as np

RULES = {}


def rule(*kinds):
    def register(function):
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


@dataclass
class Result:
    arrays: dict
    first_state: dict
    seed: int
    steps: int
    epsilon: float
    """Of the network's dtype."""
    output: np.ndarray = None
    lengths: np.ndarray = None
    input_gradient: np.ndarray = None
    gradients: dict = field(default_factory=dict)
    state: dict = field(default_factory=dict)
    state_gradient: dict = field(default_factory=dict)
    buffers: dict = field(default_factory=dict)
    """As they will be after an update."""
    margin: float = np.inf
    """How near any value came to a kink, where rounding may pick the other slope."""
    gain: float = 1.0
    """How much normalization may have magnified rounding errors."""
    is_derivative: bool = True
    """False once a layer bends its gradient on purpose."""
    layers_seen: int = 0


@dataclass
class Place:
    """Where a layer is and what its input is like. A rule changes it to describe its output."""

    result: Result
    training: bool
    timed: bool
    lengths: np.ndarray | None
    prefix: str = ""
    frozen: bool = False
    samples: int = 1
    real: np.ndarray | None = None
    """Inside EachStep, which rows are real steps."""
    folded: bool = False
    number: int = 0

    def __getitem__(self, name):
        return self.result.arrays[self.prefix + name]

    def get(self, name, default):
        return self.result.arrays.get(self.prefix + name, default)

    def learn(self, name, gradient):
        if self.prefix + name in self.result.gradients and not self.frozen:
            self.result.gradients[self.prefix + name] = gradient

    def first_state(self, name, shape):
        given = self.result.first_state
        return np.zeros(shape) if self.folded or not given else given[self.prefix + name]

    def record(self, kind, name, array):
        if not self.folded:
            getattr(self.result, kind)[self.prefix + name] = array

    def near_kink(self, gaps):
        gaps = np.abs(gaps[np.isfinite(gaps) & (gaps != 0)])
        self.result.margin = min(self.result.margin, gaps.min(initial=np.inf))

    def feature_axis(self, x):
        return 1 if x.ndim == 4 and not self.timed else x.ndim - 1

    def inside(self, key=None, **changes):
        prefix = self.prefix if key is None else f"{self.prefix}{key}."
        return replace(self, prefix=prefix, **changes)

    def follow(self, other):
        self.lengths, self.timed = other.lengths, other.timed


def real_steps(x, lengths):
    """Broadcasts against x."""
    if lengths is None:
        return np.True_
    real = np.arange(x.shape[1]) < lengths[:, None]
    return real.reshape(real.shape + (1,) * (x.ndim - 2))


def masked(x, lengths):
    return np.where(real_steps(x, lengths), x, 0)


def apply(layer, at, x):
    at.number, before = at.result.layers_seen, at.lengths
    at.result.layers_seen += 1
    y, backward = RULES[type(layer)](layer, at, x)
    after = at.lengths
    return masked(y, after), lambda dy: masked(backward(masked(dy, after)), before)


def run(network, x, dy=None, *, training=True, lengths=None, state=None, seed=None):
    """Both passes over a batch. `dy` is an array, or a function of the result so far."""
    arrays = {k: v.astype(float) for k, v in {**network.parameters, **network.buffers}.items()}
    state = {name: np.asarray(array, float) for name, array in (state or {}).items()}
    counters = (network._seed, network.steps) if seed is None else (seed, 0)
    result = Result(arrays, state, *counters, float(np.finfo(network.dtype).eps))
    result.gradients = {name: np.zeros_like(arrays[name]) for name in network.parameters}
    result.buffers = {name: arrays[name] for name in network.buffers}
    lengths = None if lengths is None else np.asarray(lengths)
    at = Place(result, training, network.shapes[0][0] == "time", lengths, samples=len(x))
    result.output, backward = apply(network, at, masked(np.asarray(x, float), lengths))
    result.lengths = at.lengths
    if dy is not None:
        result.input_gradient = backward(np.asarray(dy(result) if callable(dy) else dy, float))
    return result
