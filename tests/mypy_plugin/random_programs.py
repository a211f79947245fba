"""Random networks, some of them spoilt, written out as one program with a layer to a line."""

import random
import re

import grenade as g
from tests.networks import random_case


def _lines(layer, path=()):
    """Each line of its constructor call, with the path of the layer that begins there."""
    positional, keywords = layer._arguments()
    parts = [argument for argument in positional if isinstance(argument, g.Layer)]
    if not parts:
        return [(f"{layer!r},", path)]
    settings = "".join(f"{a!r}," for a in positional if not isinstance(a, g.Layer))
    lines = [(f"{type(layer).__name__}({settings}", path)]
    for index, part in enumerate(parts):
        lines += [(f" {text}", place) for text, place in _lines(part, (*path, index))]
    return [*lines, ("".join(f"{key}={value!r}," for key, value in keywords.items()) + "),", None)]


def _spoilt(lines, rng):
    """With one number changed."""
    numbers = [
        (row, found)
        for row, (text, _) in enumerate(lines)
        for found in re.finditer(r"(?<![\w.])\d+(?![\w.])", text)
    ]
    if not numbers:
        return lines
    row, found = rng.choice(numbers)
    text, path = lines[row]
    changed = f"{text[: found.start()]}{int(found[0]) + rng.randint(1, 3)}{text[found.end() :]}"
    return [*lines[:row], (changed, path), *lines[row + 1 :]]


def with_unknowns(source):
    """The same program, but with one constant in twelve hidden behind a call."""
    rng = random.Random(0)
    constant = r"(?<![\w.])-?\d[\d.]*|True|False|None|'\w+'"
    hidden = re.sub(constant, lambda m: f"hide({m[0]})" if rng.random() < 1 / 12 else m[0], source)
    return hidden.replace("\n", "; from hiding import hide\n", 1)


def _row_at_fault(lines, error):
    """Of the innermost network that is refused, from the frame that called its constructor."""
    traceback = error.__traceback__
    while traceback.tb_frame.f_code.co_filename != "<string>":
        traceback = traceback.tb_next
    path = (*lines[traceback.tb_lineno - 1][1], *error._path)
    rows = {place: row for row, (_, place) in enumerate(lines)}
    return next(rows[path[:depth]] for depth in range(len(path), -1, -1) if path[:depth] in rows)


def random_program(count):
    """The source, and what the constructors say when it is run: a headline by line number."""
    source, errors = ["from grenade import *"], {}
    for seed in range(count):
        lines = _lines(random_case(seed, batch=1).network)
        lines = _spoilt(lines, random.Random(seed)) if seed % 5 else lines
        texts = [text for text, _ in lines]
        texts[-1] = texts[-1].removesuffix(",")
        try:
            eval("\n".join(texts), dict(vars(g)))
        except g.ShapeError as error:
            errors[len(source) + 1 + _row_at_fault(lines, error)] = error._headline
        except ValueError:
            continue  # a layer refuses its own settings, which is no matter of shapes
        source += texts
    return "\n".join(source), errors
