"""The meaning of `g.attention`."""

import math
import numbers
from typing import Any

from grenade._base.types import BOOL
from grenade._program.attending import attend
from grenade._program.numpy.arguments import (
    as_array,
    as_flag,
    as_floats,
    as_int,
    as_operand,
    operation,
)
from grenade._program.numpy.steps import parts_from_lengths, shows_batch
from grenade._program.trace import Array, present


@operation("attention")
def _attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: Any = False,
    window: Any = None,
    mask: Any = None,
    bias: Any = None,
    scale: Any = None,
) -> Array:
    q, k, v = map(as_floats, (q, k, v))
    mask, bias = (None if x is None else as_array(x) for x in (mask, bias))
    if mask is not None and mask.dtype != BOOL:
        raise TypeError(
            "mask must be booleans, true where a key is seen: compare it with 0, or pass numbers"
            " that are added to the scores as bias="
        )
    if bias is not None and bias.dtype == BOOL:
        raise TypeError("bias is added to the scores; pass booleans as mask=")
    if any(map(shows_batch, present([q, k, v, mask, bias]))):
        raise parts_from_lengths("attention along the batch")
    if isinstance(scale, Array):
        if scale.ndim:
            raise ValueError(f"scale must be one number, not an array of shape {scale.shape}")
        q, scale = q * scale, 1.0
    elif scale is not None:
        number = as_operand(scale) if isinstance(scale, numbers.Real) else None
        if not isinstance(number, int | float) or not math.isfinite(number):
            raise ValueError(f"scale must be a finite number, not {scale!r:.80}")
        scale = float(number)
    window = None if window is None else as_int(window, "window", 1)
    causal = as_flag(causal, "causal")
    return attend(q, k, v, causal=causal, window=window, mask=mask, bias=bias, scale=scale)
