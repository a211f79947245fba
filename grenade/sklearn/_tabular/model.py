"""The classes that a pickle of release 0.1.0 names. New models are made of `networks`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import grenade as g


class Member(g.Module):
    def forward(self: Any, x: Any) -> Any:
        numbers = x[: self.count]
        ramps = np.clip((numbers - self.edges) * self.slopes, 0, 1) - 0.5 * (self.slopes > 0)
        parts = [numbers * self.number_scales, (ramps * self.number_scales).ravel()]
        if len(self.hot_codes):
            parts.append((x[self.hot_columns] == self.hot_codes) * self.code_scales)
        if len(self.embedded):
            parts.append(self.table(x[self.embedded].astype(int) + self.offsets).ravel())
        return self.body(np.concatenate(parts))


def _faint(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    return rng.normal(0, 0.1, shape)


class Bag(g.Module):
    def forward(self: Any, x: Any) -> Any:
        outputs = np.stack([member(x) for member in self.members])
        return np.mean(
            outputs if self.sharpness is None else g.softmax(outputs * self.sharpness), 0
        )
