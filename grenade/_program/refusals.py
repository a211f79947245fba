"""What cannot be traced, each with its way out."""

import sys
from types import FrameType

import numpy as np

from grenade._base.errors import ShapeError

_WHY = "a traced array has no values yet"
_LIKE = "make a traced array with like=, as in np.zeros(3, like=x)"
_CUSTOM = "write it with other NumPy functions, or put it in a CustomLayer"
_PARTS = "z.real, z.imag or np.abs(z)"

_INSTEAD = {
    **dict.fromkeys(
        ["nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract", "trim_zeros"],
        "the size of its result depends on the values; keep every element, and choose between"
        " them with np.where(condition, x, 0)",
    ),
    "place": "the values decide how many it takes; write x[mask] = v",
    **dict.fromkeys(
        ["maximum.at", "minimum.at"], "write np.where(ids == places[:, None], x, -np.inf).max(1)"
    ),
    **dict.fromkeys(
        ["linalg.eig", "linalg.eigvals"],
        "the values decide whether its results are complex; use np.linalg.eigh or eigvalsh for a"
        " symmetric matrix, np.linalg.norm(a, 2) for a bound on the largest eigenvalue, or else a"
        " CustomLayer",
    ),
    "add.reduceat": "use g.segment_sum(values, ids, count)",
    "array_equiv": "write np.all(a == b)",
    "apply_over_axes": "use axis=, or np.apply_along_axis",
    "histogram": "use np.bincount(np.digitize(x, edges), minlength=len(edges) + 1)",
}

_OTHER_LIBRARIES = {
    "torch": "PyTorch's functions cannot be traced; use NumPy's, such as np.tanh for torch.tanh",
    "jax": "JAX's functions cannot be traced; use NumPy's, such as np.tanh for jnp.tanh",
    "scipy": "this function of SciPy's cannot be traced; grenade has g.softmax, g.log_softmax and"
    f" g.logsumexp, and for any other, {_CUSTOM}",
    "sklearn": f"scikit-learn's functions cannot be traced; {_CUSTOM}",
    "pandas": f"pandas cannot hold a traced array; {_CUSTOM}",
    "matplotlib": f"{_WHY}, so it cannot be plotted; plot the result of predict",
}

# Names that arrays have in other libraries.
_SPELLINGS = {
    "view": "x.reshape(shape)",
    "permute": "x.transpose(axes)",
    "unsqueeze": "np.expand_dims(x, axis)",
    "expand": "np.broadcast_to(x, shape)",
    "chunk": "np.split(x, count, axis)",
    "dim": "x.ndim",
    "numel": "x.size",
    "clamp": "np.clip(x, low, high)",
    "pow": "x ** power",
    "detach": "g.stop_gradient(x)",
    "float": "x.astype(float)",
    "long": "x.astype(int)",
    "relu": "np.maximum(x, 0)",
    "sigmoid": "g.Sigmoid()(x)",
    "softmax": "g.softmax(x)",
    "log_softmax": "g.log_softmax(x)",
    "masked_fill": "np.where(mask, value, x)",
    "gather": "np.take_along_axis(x, indices, axis)",
    "at": "x[i] = v, on a copy if x is to stay",
    "backward": "g.grad(f), or leave gradients to the Trainer",
    "flat": "x.ravel()",
    **{name: f"np.{name}(x)" for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")},
}


def escaped() -> TypeError:
    return TypeError(
        "this traced array was kept after the function that made it had been traced, and it holds"
        " no values; return it from that function, or as y from a scan's step, and do not store it"
    )


def unsupported(name: str) -> TypeError:
    prefix = "np." if hasattr(np, str(name).partition(".")[0]) else ""
    return TypeError(f"{prefix}{name!s:.80} cannot be traced: {_INSTEAD.get(name, _CUSTOM)}")


def written_to_numpy() -> TypeError:
    return TypeError(f"a NumPy array cannot hold a traced value; {_LIKE}")


def on_complex(name: str, where: str = "in traced code") -> TypeError:
    prefix = "np." if hasattr(np, name.partition(".")[0]) else ""
    return TypeError(f"{prefix}{name} cannot take complex numbers {where}; give it {_PARTS}")


def made_real(name: str) -> TypeError:
    what = f"np.{name}" if hasattr(np, name.partition(".")[0]) else "this write"
    return TypeError(
        f"{what} would make complex numbers real, and lose their imaginary parts; give it"
        f" {_PARTS}, or make the result complex"
    )


def not_real(line: str = "") -> TypeError:
    made = f"; it was made {line}" if line else ""
    return TypeError(
        "this array is complex, and outputs, losses, gradients and the inputs of built-in layers"
        f" are real; use {_PARTS}{made}"
    )


def written_to_shared(*, is_parameter: bool) -> TypeError:
    what = "a parameter" if is_parameter else "an array from outside this function"
    return TypeError(
        f"{what} cannot be changed in place, nor can a view of one; make a new array, as in"
        " `y = y + x` for `y += x`"
    )


def shared_with_numpy() -> TypeError:
    return TypeError(
        "this array cannot be changed, as a NumPy array holds it or is what it was made of; write"
        " to a copy, and make traced arrays with np.array(items, like=x)"
    )


def changed_if_a_view(line: str) -> TypeError:
    return TypeError(
        f"this array may share its memory with one that was changed in place ({line}): NumPy"
        " makes a view or a copy there as the layout in memory has it; use .copy() where they part"
    )


def not_repeatable() -> TypeError:
    return TypeError(
        "traced code must do the same each time that it runs, and this does not. NumPy's or"
        " Python's random numbers would be drawn once, and be constants from then on: use"
        " g.random_normal(shape) or g.random_uniform(shape), or draw a constant beforehand"
    )


def branched() -> TypeError:
    return TypeError(
        f"{_WHY}, so `if`, `while`, `and`, `or`, `not`, max() and min() cannot look at it; use"
        " np.where(condition, a, b), the operators & | ~, or np.maximum and np.minimum"
    )


def made_float() -> TypeError:
    return TypeError(
        f"{_WHY}, so it cannot become a Python number, as float(), .item(), the math module and"
        " `array[i] = x` need; keep it an array, use np.sin for math.sin, and to collect results,"
        f" {_LIKE}"
    )


def made_complex() -> TypeError:
    return TypeError(
        f"{_WHY}, so it cannot become a Python number, as complex(), the cmath module and"
        " `array[i] = z` need; write a + 1j * b for complex(a, b), and np.exp for cmath.exp"
    )


def made_int() -> TypeError:
    return TypeError(
        f"{_WHY}, so it cannot become a Python int, as int(), range(), a size or a list's index"
        " need; use x.astype(int), and index an array with it, as in np.stack(items)[i]"
    )


def made_array() -> TypeError:
    return TypeError(
        f"{_WHY}, so it cannot become a NumPy array or be written into one; write np.stack([a, b])"
        " for np.array([a, b]) or any such list, g.constant(table)[x] for table[x], and"
        f" g.random_normal for np.random, and leave out np.asarray(x). To write into one, {_LIKE}"
    )


def note_objects(error: Exception) -> None:
    note = (
        "To NumPy, traced numbers are objects, with which it can do little. Write"
        " np.array([a, b], like=a) for np.array([a, b]), and g.constant(table)[i] for table[i]."
    )
    if not isinstance(error, ShapeError) and note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def foreign_caller() -> str | None:
    """The library that is calling through NumPy, if it is one that cannot take traced arrays."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _library(frame) in ("grenade", "numpy"):
        frame = frame.f_back
    return _library(frame) if frame and _library(frame) in _OTHER_LIBRARIES else None


def _library(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def foreign(library: str) -> TypeError:
    return TypeError(_OTHER_LIBRARIES[library])


def no_attribute(name: str) -> AttributeError:
    if name in ("item", "tolist", "numpy"):
        return AttributeError(*made_float().args)
    instead = f"; write {_SPELLINGS[name]}" if name in _SPELLINGS else ""
    return AttributeError(f"a traced array has no attribute {name!r}{instead}")
