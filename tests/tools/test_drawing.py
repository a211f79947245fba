"""The wires of a network's picture are the data flow of its program. They are read from the SVG."""

import re
import sys
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest

import grenade as g
from tests.networks import random_case
from tests.tools.test_views import SVG, texts

FC = g.FullyConnected


class Wired(g.Module):
    def __init__(self, function, names="", **parts):
        self.function = function
        vars(self).update({name: FC(4, 4) for name in names} | parts)

    def forward(self, x, *more):
        return self.function(self, x, *more)


def placed(element, x=0.0, y=0.0):
    """Each shape, with its origin and the element after it."""
    for child, following in zip(element, [*element[1:], None], strict=False):
        if child.tag == f"{SVG}g":
            dx, dy = map(float, child.get("transform").removeprefix("translate(")[:-1].split())
            yield from placed(child, x + dx, y + dy)
        else:
            yield child, following, x, y


def short(title):
    """A layer's last key, or else the whole title less any shape."""
    return title.split()[0].removeprefix("0.") if title[0].isdigit() else title.split(" (")[0]


def edges(network):
    """Each "a > b" for which wires lead from the bottom of box a to the top of box b."""
    boxes, wires = [], []
    for shape, following, x, y in placed(ElementTree.fromstring(network._repr_html_())[0]):
        if shape.tag == f"{SVG}path":
            numbers = [*map(float, re.findall(r"-?[\d.]+", shape.get("d")))]
            wires.append(((x + numbers[0], y + numbers[1]), (x + numbers[-2], y + numbers[-1])))
        elif shape.tag == f"{SVG}rect" and shape.get("fill") != "none":
            boxes.append((short(following.text), (x, y), (x, y + float(shape.get("height")))))

    def meet(a, b):
        return abs(a[0] - b[0]) < 1 and abs(a[1] - b[1]) < 1

    def reached(point):
        found = {index for index, (_, top, _) in enumerate(boxes) if meet(top, point)}
        return found.union(*(reached(end) for start, end in wires if meet(start, point)))

    return sorted(f"{name} > {boxes[i][0]}" for name, _, bottom in boxes for i in reached(bottom))


def paths(*chains):
    """The edges along each "a > b > c"."""
    steps = (chain.split(" > ") for chain in chains)
    return sorted(f"{a} > {b}" for each in steps for a, b in pairwise(each))


def scanning(m, x):
    def step(state, row):
        state = np.tanh(m.a(row) + m.b(state))
        return state, m.c(state)

    return g.scan(step, np.zeros(4, int), m.d(x))[1]  # integers make it trace the step twice


def nested_scans(m, x):
    def outer(state, row):
        return g.scan(lambda inner, _: (m.b(inner), None), m.a(row) * state, None, length=2)

    return g.scan(outer, m.c(x[0]), x)[0]


MODULES = {
    "series": (lambda m, x: m.b(np.tanh(m.a(x))), ["input > a > tanh > b > output"]),
    "another order": (lambda m, x: m.a(m.c(m.b(x))), ["input > b > c > a > output"]),
    "branches": (
        lambda m, x: m.a(x) * m.b(x),
        ["input > a > multiply > output", "input > b > multiply"],
    ),
    "skips that cross": (
        lambda m, x: m.c(m.b(y := m.a(x)) + x) * y,
        ["input > a > b > add > c > multiply > output", "input > add", "a > multiply"],
    ),
    "called twice": (lambda m, x: m.a(m.b(m.a(x))), ["input > a > b > a > output"]),
    "result unused": (
        lambda m, x: [np.exp(m.a(x)), m.b(x)][1],
        ["input > a", "input > b > output"],
    ),
    "none called": (lambda m, x: x, ["input > output"]),
    "made on the spot": (
        lambda m, x: g.Residual(g.Sequential(m.a, g.Relu(), m.b))(x),
        ["input > a > relu > b > add > output", "input > add"],
    ),
    "scan": (
        scanning,
        [
            "input > d > a > add, tanh > c > output",
            "state > b > add, tanh > next state",
        ],
    ),
    "nested scans": (
        nested_scans,
        [
            "input > slice > c > state > multiply > state > b > next state > next state > output",
            "input > a > multiply",
        ],
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_is_drawn_as_its_forward_joins_it(name, tmp_path):
    function, chains = MODULES[name]
    network = g.Network(("time", 4), Wired(function, "abcd"))
    assert edges(network) == paths(*chains)
    g.save(network, tmp_path / "saved")
    assert edges(g.load(tmp_path / "saved")) == paths(*chains)


def test_several_inputs_and_outputs():
    def swapping(m, x):
        first, second = m.inner(x["q"], x["p"])
        return {"u": m.c(first), "v": second, "w": x["r"]}

    inner = Wired(lambda m, x, y: (m.a(x), m.b(y)), "ab")
    network = g.Network({"p": 4, "q": 4, "r": 4}, Wired(swapping, "c", inner=inner))
    assert edges(network) == paths(
        "input q > inner.a > c > output u", "input p > inner.b > output v", "input r > output w"
    )


def test_a_second_argument_is_an_edge():
    module = Wired(lambda m, x: m.attend(m.a(x), m.b(x)), "ab", attend=g.MultiHeadAttention(4, 2))
    network = g.Network(("time", 4), module)
    assert edges(network) == paths("input > a > attend > output", "input > b > attend")


def test_a_part_that_is_handed_to_another_is_drawn_where_it_is_called():
    module = Wired(lambda m, x: m.apply(x, m.a), "a", apply=g.Lambda(lambda x, f: np.exp(f(x))))
    assert edges(g.Network(4, module)) == paths("input > a > exp > output")


def test_transformer_blocks():
    before, after = (
        g.Network(("time", 4), g.TransformerBlock(4, 2, norm_first=each)) for each in (True, False)
    )
    dense = "linear1 > activation > linear2"
    assert edges(before) == paths(
        f"input > norm1 > self_attn > add > norm2 > {dense} > add > output", "input > add > add"
    )
    assert edges(after) == paths(
        f"input > self_attn > add > norm1 > {dense} > add > norm2 > output",
        *("input > add", "norm1 > add"),
    )


def test_layers_that_change_nothing_or_repeat_each_other_keep_their_places():
    layers = g.Dropout(0.5), g.Concat(g.Relu(), g.Relu()), g.Reshape(2, 4), g.Flatten()
    assert edges(g.Network(4, *layers, g.Residual(g.Trivial()))) == paths(
        "input > 0 > 1.0 > 1 > 2 > 3 > 4 > 4 > output", "0 > 1.1 > 1", "3 > 4"
    )


def test_a_constant_from_a_part_is_still_known():
    size = g.Lambda(lambda x: g.constant(np.array([1, 0, 2, 3])))
    network = g.Network(4, Wired(lambda m, x: x[m.order(x)], order=size))
    assert "order > output" not in edges(network)
    assert any(edge.startswith("order > ") for edge in edges(network))


@pytest.mark.parametrize("function", [lambda m, x: m.b(np.tanh(m.a(x))), scanning, nested_scans])
def test_a_gradient_inside_a_module(function):
    module = Wired(lambda m, x: m.e(g.grad(lambda x: function(m, x).sum())(x)), "abcde")
    found = edges(g.Network((3, 4), module))
    assert "e > output" in found
    assert "input > e" not in found
    assert any(edge.endswith(" > e") for edge in found)


def test_parts_that_are_shared_or_not_called_say_so():
    def forward(m, x):
        x = m.block[1](m.a(m.a(x)))
        return m.b(x) if g.training() else x

    module = Wired(forward, "abc", block=g.Sequential(g.Relu(), g.Tanh()))
    shown = texts(g.Network(4, module))
    facts = {short(title): fact for title, fact in pairwise(shown)}
    assert facts["a"] == "(4,) · 20 parameters · called 2 times"
    assert facts["b"] == "called only in training · 20 parameters"
    assert facts["c"] == "not called · 20 parameters"
    assert (facts["block.0"], facts["block.1"]) == ("not called", "(4,)")


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_of_parts(seed):
    rng = np.random.default_rng(seed)
    sources = [rng.integers(index + 1, size=2).tolist() for index in range(12)]

    def forward(m, x):
        arrays = [x]
        for part, (first, second) in zip(m.parts, sources, strict=True):
            arrays.append(part(arrays[first], arrays[second]))
        return arrays[-1]

    parts = [g.Lambda(lambda x, y, scale=scale: scale * x + y) for scale in range(12)]
    names = ["input", *(f"parts.{index}" for index in range(12))]
    expected = [f"{names[i]} > {names[n + 1]}" for n, pair in enumerate(sources) for i in {*pair}]
    network = g.Network(4, Wired(forward, parts=parts))
    assert edges(network) == sorted([*expected, "parts.11 > output"])


def test_no_box_of_a_random_network_is_left_loose():
    for seed in range(40):
        pairs = [edge.split(" > ") for edge in edges(random_case(seed, batch=1).network)]
        sources, targets = map(set, zip(*pairs, strict=True))
        assert (sources - targets, targets - sources) == ({"input"}, {"output"}), seed


def residuals(m, x):
    for part in m.parts:
        x = x + part(x)
    return x


def gated_by_input(m, x):
    y = x
    for part in m.parts:
        y = part(y) * x
    return y


def side_by_side(m, x):
    return np.concatenate([np.tanh(part(x)) for part in m.parts])


def test_only_a_series_is_folded_as_a_repeat():
    def repeats(function):
        shown = texts(g.Network(4, Wired(function, parts=[FC(4, 4)] * 5)))
        return [text for text in shown if text.startswith("×")]

    assert repeats(residuals) == ["× 5: layers 0.parts.0 to 0.parts.4, 100 parameters"]
    assert repeats(gated_by_input) == repeats(side_by_side) == []
    assert repeats(lambda m, x: m.parts[1](m.parts[2](m.parts[0](x)))) == []
    shared = repeats(lambda m, x: m.parts[0](m.parts[0](m.parts[0](x))))
    assert shared == ["× 3: layer 0.parts.0, 20 parameters"]


def test_users_names_are_escaped():
    name = '</text><script>alert("&")</script>'
    module = Wired(lambda m, x: m.parts[name](x), parts={name: g.Relu()})
    network = g.Network(4, module)
    assert "<script" not in network._repr_html_()
    assert f"0.parts.{name} Relu()" in texts(network)


@pytest.mark.parametrize("function", [residuals, gated_by_input, side_by_side, lambda m, x: x])
def test_the_work_grows_with_the_layers_and_the_picture_does_not(function):
    def calls_to_draw(count):
        network, calls = g.Network(4, Wired(function, parts=[FC(4, 4)] * count)), []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            shown = texts(network)
        finally:
            sys.setprofile(None)
        assert len(shown) < 60
        return len(calls)

    assert calls_to_draw(1000) < 4.4 * calls_to_draw(250)
