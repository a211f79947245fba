"""Generated programs are run, and the checker's verdict is held against what happened.

GRENADE_PROGRAMS=2000 tries that many of each kind.
"""

import contextlib
import os
import random
import re
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

import grenade as g
from grenade._checker import Project, check
from tests.checker import drawn_programs
from tests.networks import random_case

many = settings(max_examples=int(os.environ.get("GRENADE_PROGRAMS", "30")))
HEADER = (
    "import numpy as np\nfrom grenade import *\nimport grenade as g\nhide = eval('lambda x: x')\n"
)


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")

    def found(files):
        for name, text in files.items():
            Path(folder, f"{name}.py").write_text(text, encoding="utf-8")
        project = Project([])
        return {name: check(project, folder / f"{name}.py") for name in files}

    return lambda files: [(name, each) for name, its in found(files).items() for each in its]


def run(files, **names):
    with mock.patch.dict(sys.modules), contextlib.suppress(KeyError):
        for name, text in files.items():
            sys.modules[name] = types.ModuleType(name)
            vars(sys.modules[name]).update(names)
            exec(compile(text, name, "exec"), vars(sys.modules[name]))


def fails(files):
    try:
        run(files)
    except g.ShapeError:
        return True
    return False


@many
@given(drawn_programs.programs(), st.randoms())
def test_python(verdict, files, rng):
    values = drawn_programs.observed(files, run)
    sound = drawn_programs.fitted(files, values)
    assert not fails(sound)
    assert not verdict(sound), "\n".join(sound.values())
    if values:
        name, line = place = rng.choice(sorted(values))
        found = verdict(spoilt := drawn_programs.fitted(files, values, place))
        event(f"the mistake is found: {bool(found)}")
        for where, each in found:
            assert (where, each.line) == place or f"{name}.py:{line}" in each.message, spoilt


def obscured(text, rng, share):
    """With some settings, and some whole layers, hidden. Equal numbers may be one unknown."""
    names = {}

    def setting(found):
        if rng.random() > share:
            return found[0]
        if found[0].isdigit() and rng.random() < 0.5:
            return names.setdefault(found[0], f"size_{found[0]}")
        return f"hide({found[0]})"

    text = re.sub(r"(?<![\w.])-?\d[\d.]*(e-\d+)?|True|False|None|'\w+'", setting, text)
    text = re.sub(
        r"\b([A-Z]\w+)\(", lambda it: f"hide({it[1]})(" if rng.random() < share / 3 else it[0], text
    )
    declared = (
        f"{name} = {rng.choice(['', 'int'])}(hide({size}))\n" for size, name in names.items()
    )
    return HEADER + "".join(declared) + text


@many
@given(st.integers(0, 2**32), st.sampled_from([0.05, 0.2, 0.6]))
def test_networks_with_unknown_parts(verdict, seed, share):
    text = repr(random_case(seed, batch=1).network._description())
    files = {"script": obscured(text, random.Random(seed), share)}
    assert not fails(files)
    assert not verdict(files), files["script"]


STEPS = [
    *(
        "self.first(x)",
        "self.second(x)",
        "self.norm(x)",
        "self.blocks[0](x)",
        "x * self.gain",
        "x.T",
    ),
    *(
        "np.tanh(x) + 1",
        "x + y",
        "hide(x)",
        "x[..., :2]",
        "np.concatenate([x, y], axis=-1)",
        "x @ y.T",
    ),
    *(
        "x.sum(axis=0, keepdims=True)",
        "np.split(x, 2, axis=-1)[1]",
        "x.reshape(-1, self.size)",
        "x[-1]",
    ),
    *("g.softmax(x)", "self.first(x) if hide(x.shape[-1] == self.size) else x", "g.Flatten()(x)"),
    *(
        "np.stack([x, y]).mean(0)",
        "x / np.sqrt(x.shape[-1])",
        "g.scan(lambda s, v: (s + v, s), x[0], x)[1]",
    ),
]
MODULE = """
from jaxtyping import Float
class Inner(g.Module):
    def forward(self, x: Float[g.Array, "*rest {0}"]) -> Float[g.Array, "*rest {0}"]:
        return hide(x)
class Drawn(g.Module):
    def __init__(self, size):
        self.size, self.gain, self.blocks = size, g.Parameter(({1},)), [Inner()]
        self.first, self.second = g.FullyConnected(size, {2}), g.FullyConnected({3}, {4})
        self.norm = g.LayerNorm({5})
    def forward(self, x{annotation}):
        y = x
{body}
        return x
g.Network({shape}, Drawn({6}), {last})
"""


@many
@given(st.randoms(), st.lists(st.sampled_from(STEPS), min_size=1, max_size=4))
def test_modules(verdict, rng, steps):
    def size():
        return rng.choice([4, 4, 4, 4, 2])

    first, width = rng.choice(["'time'", "4", "2"]), size()
    text = MODULE.format(
        size(),
        *(rng.choice(["{}", "{}", "hide({})", "int(hide({}))"]).format(size()) for _ in range(6)),
        annotation=rng.choice(["", ": Float[g.Array, 'steps width']", ": Float[g.Array, '... 4']"]),
        body="\n".join(f"        x = {step}" for step in steps),
        shape=rng.choice(["({}, {})", "(hide({}), {})", "({}, hide({}))"]).format(first, width),
        last=rng.choice(["g.Relu()", f"g.FullyConnected({size()}, 1)"]),
    )
    found = verdict(files := {"script": HEADER + text})
    try:
        has_failed = fails(files)
    except (TypeError, ValueError, IndexError):  # a mistake of another kind came first
        return
    event(f"it fails: {has_failed}; the checker says so: {bool(found)}")
    assert has_failed or not found, text
