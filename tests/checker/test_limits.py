"""No program hangs the checker, fills the memory or gets its code run."""

import pytest

from grenade._checker import Project, check
from grenade._checker.interpreter import Interpreter

START = "import itertools, numpy as np, grenade as g\nfrom jaxtyping import Float\n"
MISTAKE = "\ng.Network(3, g.BatchNorm(4))\n"
ENDLESS = [
    "while True: x = [g.Relu()]",
    "for i in range(10**18): g.Relu()",
    "for a in range(999):\n for b in range(999):\n  for c in range(999): g.Relu()",
    "def f(n): return f(n + 1) + f(n + 2)\nf(0)",
    "def f():\n yield from f()\n yield from f()\n[*f()]",
    "x = 9 ** 9 ** 9, 1 << 10**12, 'a' * 10**12, [0] * 10**12,"
    " round(1, -10**9), '%99999999999d' % 1",
    "x = 3\nfor _ in range(99): x *= x",
    "x = 'ab'\nfor _ in range(99): x += x",
    "x = [g.Relu()]\nfor _ in range(99): x += x",
    "x = 1,\n" + "x = x, x\n" * 99 + "x == x, max(x), x in x, g.Reshape(x), {x: 1}",
    "x = y = 1,\n" + "x = x, x\ny = y, y\n" * 99 + "z = x if input() else y",
    "x = g.Relu()\n" + "x = g.Sequential(x, x)\n" * 60 + "g.Network(3, x)",
    "x = []\nx.append(x)\ng.Network(x, *x), x == x, max(x)",
    "n, m = input(), input()\n" + "n = (n + m + 1) * (n + 2)\n" * 40,
    "sum(range(10**18)), max(range(10**18)), 0.5 in range(10**18), sorted(range(10**18))",
    "x = " + "1 + " * 900 + "1",
    "[*itertools.chain.from_iterable([range(9999)] * 4000)]",
    "g.Network(input(), *[g.Residual(g.Convolution(3, 3, input()))] * 40, g.BatchNorm(5))",
    "g.Network(3, g.Lambda(lambda x: np.concatenate(np.split(np.tile(x, 10**9), 10**9))))",
    "g.Network(3, g.Lambda(lambda x: np.tril(np.broadcast_to(x[0], (10**6, 10**6)))))",
    "g.Network(3, g.Lambda(lambda x: [*np.tile(x, 10**9)][0]))",
    "def f(x: Float[np.ndarray, 'a b c d e f g h i j k l']): g.Network((2, 3, 4)).predict(x)",
]


def checked(tmp_path, text):
    (path := tmp_path / "program.py").write_text(START + text, encoding="utf-8")
    return [found.line for found in check(Project([]), path)]


@pytest.mark.parametrize("text", ENDLESS, ids=lambda text: text[:24])
def test_what_follows_is_still_checked(tmp_path, text):
    assert checked(tmp_path, text + MISTAKE)[-1] == (START + text + MISTAKE).count("\n")


def test_the_work_for_a_file_is_bounded(tmp_path):
    (path := tmp_path / "program.py").write_text(START + (ENDLESS[3] + "\n") * 50)
    interpreter = Interpreter(Project([]).source(path))
    interpreter.run(untyped_too=True)
    assert interpreter.memory.work < 1.1 * interpreter.budget


@pytest.mark.parametrize(
    ("axes", "body"),
    [
        ("{open('ran','w')}", "x"),
        ("open('ran','w')", "x"),
        ("{self.code}", "x"),
        (
            "n",
            "np.save('ran', x) or np.savetxt('ran', [x]) or g.save(self, 'ran') or x.tofile('ran')",
        ),
    ],
)
def test_a_module_gets_no_code_run(tmp_path, monkeypatch, axes, body):
    monkeypatch.chdir(tmp_path)
    module = f"""
class Sly(g.Module):
    def __init__(self): self.code = "open('ran','w')"
    def forward(self, x: Float[g.Array, {axes!r}]): return {body}
g.Network(3, Sly())"""
    assert len(checked(tmp_path, module + MISTAKE)) == 1
    assert not [*tmp_path.glob("ran*")]
