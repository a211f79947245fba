"""Random Python that computes sizes in every way that the checker follows, and many that it cannot.

A program holds probes, `PROBE(expression)`. Running it shows what each is worth, and so which
network to put in its place: one that fits, or one that does not.
"""

import re
from collections import defaultdict

from hypothesis import strategies as st

LIBRARY = """
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import NamedTuple
import contextlib
import grenade as g

hide = eval("lambda x: x")
LIMIT = 3
SHARED = [2, 3]

class Pair(NamedTuple):
    low: int
    high: int = 5

@dataclass(frozen=True)
class Settings:
    width: int = 4
    sizes: list = field(default_factory=lambda: [1])

class Box:
    def __init__(self, size):
        self.size = size
    def grow(self, by=1):
        self.size += by
        return self.size
    @property
    def twice(self):
        return 2 * self.size

def push(sizes, size=2):
    sizes.append(size)

def doubled(sizes):
    for size in sizes:
        yield 2 * size
"""

START = "a, b, c, xs, ys, box, cfg = 1, 2, 3, [1, 2], [3], Box(2), Settings()"
NUMBERS = [
    *("a", "b", "c", "a", "b", "c", "1", "2", "4", "LIMIT", "box.size", "box.twice", "cfg.width"),
    *("(N + N) % 7", "N * 2 % 9", "N // 2", "(N - N) % 5", "hide(N)", "max(N, N)", "(N or N)"),
    *("(N if T else N)", "len(L)", "L[0]", "L[-1]", "sum(L) % 11", "Pair(N).high", "Pair(N, N)[0]"),
    *("{'k': N, 'l': N}['l']", "replace(cfg, width=N).width", "(lambda n=N: n + a)()"),
]
LISTS = [
    *("xs", "ys", "xs", "ys", "SHARED", "cfg.sizes", "[N, N]", "hide(L)", "(L + L)[:4]", "L[::-1]"),
    *("(L if T else L)", "[N for a in L[:3]]", "[1, *(N for b in L[:3] if T)]", "[*doubled(L)]"),
    *("[q for _, q in pairwise([1, *L])]", "[p + q for p, q in zip(L, L)]", "sorted(L)"),
    *("[i + q for i, q in enumerate(L)]", "list(chain(L, [N]))", "list(map(lambda n: n + b, L))"),
]
TESTS = ["N < N", "N == N", "hide(T)", "hide(T)", "not T", "(T and T)", "N in L", "True", "False"]
SIMPLE = [
    *("PROBE(N)",) * 8,
    *("a = N", "b = N", "c += N % 2", "a, b = N, N", "*_, c = L", "xs = L", "ys = L", "(a := N)"),
    *("xs += [N]", "L.append(N)", "L.extend([N, N])", "L[0] = N", "L.insert(0, N)", "L.reverse()"),
    *(
        "push(L, N)",
        "hide(push)(L)",
        "L.sort()",
        "box.grow(N % 2)",
        "box.size = N",
        "hide(box).grow()",
    ),
    *("box = Box(N)", "cfg = Settings(N, L)", "b = helper(N, L)", "hide(helper)(N, L)"),
    *("later = lambda: push(xs, c)", "later = hide(lambda: push(ys, b))", "later()"),
    *("if T: hide({})[0]", "if T: raise KeyError", "if T: return N"),
]
IN_LOOPS = ["if T: break", "if T: continue"]
COMPOUND = [
    *(["if T:"], ["if T:", "else:"], ["if T:", "elif T:", "else:"]),
    *(["for a in L[:3]:"], ["for b in range(N % 4):", "else:"], ["for _ in hide(range(3)):"]),
    *(
        ["for c in doubled(L[:2]):"],
        ["for b, c in zip(range(3), L):"],
        ["for c in (N for _ in 'ab'):"],
    ),
    *(
        ["while T and len(turns := hide(turns + [0])) < 5:"],
        ["while a < 3 and (a := a + 1) < 3 and T:"],
    ),
    *(["try:", "except KeyError:"], ["try:", "except KeyError:", "else:"], ["try:", "finally:"]),
    *(
        ["with contextlib.suppress(KeyError):"],
        ["match N:\n case 1 | 2:", " case c if T:", " case _:"],
    ),
]
_CHOICES = {"N": NUMBERS, "L": LISTS, "T": TESTS}


def _filled(draw, template, depth=2):
    def fill(found):
        choices = _CHOICES[found[0]]
        choices = (
            choices if depth else [each for each in choices if not re.search(r"\b[NLT]\b", each)]
        )
        return _filled(draw, draw(st.sampled_from(choices)), depth - 1)

    return re.sub(r"\b[NLT]\b", fill, template)


def _block(draw, depth, *, in_loop=False, may_call=True):
    lines = []
    for _ in range(draw(st.integers(1, 2 + 2 * depth))):
        if not depth or draw(st.integers(0, 2)):
            choices = [s for s in SIMPLE + IN_LOOPS * 2 * in_loop if may_call or "helper" not in s]
            lines.append(_filled(draw, draw(st.sampled_from(choices)), draw(st.integers(0, 2))))
            continue
        for header in draw(st.sampled_from(COMPOUND)):
            is_loop = in_loop or header.startswith(("for", "while"))
            body = _block(draw, depth - 1, in_loop=is_loop, may_call=may_call)
            lines += [*_filled(draw, header, 1).split("\n"), *(f"  {line}" for line in body)]
    return lines


@st.composite
def programs(draw):
    """The text of a library, with a helper at its end, and of a script that uses it."""

    def body(*start, may_call):
        lines = [
            START,
            "turns, later = [], lambda: None",
            *start,
            *_block(draw, 2, may_call=may_call),
        ]
        probes = [f"PROBE({each})" for each in ("a", "b", "c", "xs[-1]", "len(ys)", "box.size")]
        return "".join(f"    {line}\n" for line in (*lines, *probes, "return a"))

    library = f"{LIBRARY}\ndef helper(size, sizes):\n{body('a, xs = size, sizes', may_call=False)}"
    script = f"from library import *\n\ndef main():\n{body(may_call=True)}\nmain()\n"
    return {"library": library, "script": script}


def with_probes(files, replacement):
    """`replacement(place, expression)` is the statement for the probe at (file, line)."""

    def replaced(name, number, line):
        return re.sub(r"PROBE\((.*)\)", lambda found: replacement((name, number), found[1]), line)

    return {
        name: "\n".join(replaced(name, *pair) for pair in enumerate(text.split("\n"), start=1))
        for name, text in files.items()
    }


def observed(files, run):
    """The values of each probe that is reached."""
    values = defaultdict(list)
    watched = with_probes(files, lambda place, expression: f"SEEN[{place}].append({expression})")
    run(watched, SEEN=values)
    return {place: found for place, found in values.items() if found}


def fitted(files, values, spoilt=None):
    """With a network for each probe. Only the one at `spoilt` fails."""

    def network(place, expression):
        if place not in values:
            return "pass"
        size = values[place][-1]
        made = f"g.Network({size + 1 + (place == spoilt)}, g.BatchNorm(({expression}) + 1))"
        is_fixed = len(set(values[place])) == 1
        return made if is_fixed else f"if hide(({expression}) == {size}): {made}"

    return with_probes(files, network)
