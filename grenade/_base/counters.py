"""The engine's counters, which schedules and random numbers follow."""

import functools
import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from grenade._base.types import Integers

STEPS, UPDATES, SEED, FIRST_SAMPLE = range(4)  # as in the engine's Counters
FROM_SEED_0 = np.zeros(4, np.int64)
"""The counters of traced code that is given no network."""

# Odd, and far from any gap between two seeds that a user would choose.
_STRIDES = {True: 0x1E3779B97F4A7C15, False: 0x3F58476D1CE4E5B9}


Draws: TypeAlias = defaultdict[bool, Iterator[int]]
"""Counts the calls that have drawn random numbers with no seed, in training and in inference.

The two are apart, so that looking at a network does not change how it trains.
"""
new_draws: Callable[[], Draws] = functools.partial(defaultdict, itertools.count)


def next_counters(draws: Draws, counters: Integers, training: bool) -> Integers:
    """The first call draws from `counters` as they are, and each later one afresh."""
    call = next(draws[training])
    if call:
        counters = counters.copy()
        counters[SEED] = (counters.item(SEED) + call * _STRIDES[training]) % 2**63
    return counters


def counters_from(seed: object) -> Integers:
    """The counters of a network that has taken no steps."""
    return np.array([0, 0, as_seed(seed), 0], np.int64)


def as_seed(seed: object) -> int:
    """The seed as the engine holds it, or a random one for None."""
    if seed is None:
        return secrets.randbits(63)
    if not isinstance(seed, int | np.integer) or isinstance(seed, bool):
        raise TypeError(f"seed must be an int or None, not {seed!r}")
    if seed < 0:
        raise ValueError(f"seed must not be negative, and is {seed}")
    return int(seed) % 2**63
