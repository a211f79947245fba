"""A network's repr, and its picture in a notebook."""

import textwrap
from xml.etree import ElementTree

import pytest

import grenade as g
from tests.networks import random_case

SVG = "{http://www.w3.org/2000/svg}"


class Labelled(g.CustomLayer):
    def __init__(self, label):
        self._label = label

    def __repr__(self):
        return self._label

    def output_shape(self, shape):
        return shape


def texts(network):
    return [text.text for text in ElementTree.fromstring(network._repr_html_()).iter(f"{SVG}text")]


def outlines(element, x=0.0, y=0.0):
    """The edges of each filled box: left, top, right and bottom."""
    for child in element:
        if child.tag == f"{SVG}g":
            dx, dy = map(float, child.get("transform").removeprefix("translate(")[:-1].split())
            yield from outlines(child, x + dx, y + dy)
        elif child.tag == f"{SVG}rect" and child.get("fill") != "none":
            left = x + float(child.get("x"))
            yield left, y, left + float(child.get("width")), y + float(child.get("height"))


def test_the_repr_of_a_network_shows_each_shape():
    block = g.Sequential(g.Convolution(4, 4, 3, padding="same"), g.BatchNorm(4), g.Relu())
    layers = g.Convolution(1, 4, 5), g.Residual(block), g.Frozen(g.Flatten())
    assert repr(g.Network((1, 8, 8), *layers, dtype="float64")) == textwrap.dedent("""\
        Network(
            (1, 8, 8),
            Convolution(1, 4, 5),                          # (4, 4, 4)
            Residual(
                Sequential(
                    Convolution(4, 4, 3, padding='same'),  # (4, 4, 4)
                    BatchNorm(4),                          # (4, 4, 4)
                    Relu(),                                # (4, 4, 4)
                ),                                         # (4, 4, 4)
            ),                                             # (4, 4, 4)
            Frozen(Flatten()),                             # (64,)
            dtype='float64',
        )""")


def test_a_short_block_stays_on_one_line():
    assert repr(g.Bidirectional(g.GRU(2, 3), last=True)) == "Bidirectional(GRU(2, 3), last=True)"


def test_a_custom_repr_of_several_lines_is_indented():
    assert repr(g.Sequential(Labelled("Two(\n)"))) == "Sequential(\n    Two(\n    ),\n)"


@pytest.mark.parametrize("seed", range(40))
def test_the_repr_builds_the_same_network(seed):
    network = random_case(seed, dtype=["float32", "float64"][seed % 2], batch=1).network
    again = eval(repr(network), dict(vars(g)))
    assert again._ready.spec.structure == network._ready.spec.structure


def test_the_picture_has_each_layer_with_its_shape_and_parameters():
    branches = g.Concat(g.FullyConnected(40, 30), g.Frozen(g.Relu()))
    assert texts(g.Network(40, branches)) == [
        "input (40,)",
        "0.0 FullyConnected(40, 30)",
        "(30,) · 1,230 parameters",
        "0.1 Frozen",
        "0.1 Relu()",
        "(40,)",
        "0 Concat",
        "(70,)",
        "output (70,)",
        "1,230 parameters, float32",
    ]


def test_boxes_lie_inside_the_picture_and_never_overlap():
    for seed in range(40):
        picture = ElementTree.fromstring(random_case(seed, batch=1).network._repr_html_())[0]
        boxes = list(outlines(picture))
        assert len(boxes) > 2
        for index, (left, top, right, bottom) in enumerate(boxes):
            assert 0 <= left < right <= float(picture.get("width"))
            assert 0 <= top < bottom <= float(picture.get("height"))
            for other in boxes[:index]:
                assert other[2] < left or right < other[0] or other[3] < top or bottom < other[1]


def test_users_text_is_escaped():
    label = '</text><script>alert("&")</script>'
    network = g.Network(2, Labelled(label + "\0"))
    assert "<script" not in network._repr_html_()
    assert f"0 {label} " in texts(network)


def test_repeats_are_drawn_once():
    shown = texts(g.Network(4, *[g.FullyConnected(4, 4), g.Relu()] * 500))
    assert "× 500: layers 0 to 999, 10,000 parameters" in shown
    assert len(shown) < 10


def test_a_long_series_loses_its_middle():
    shown = texts(g.Network(1, *(g.Dropout(n / 1000) for n in range(1000))))
    assert "⋮ layers 10 to 989, 0 parameters" in shown
    assert "999 Dropout(0.999)" in shown


def test_a_large_tree_is_opened_only_so_far():
    block = g.Relu()
    for _ in range(3):
        block = g.Merge(*[block] * 10)
    shown = texts(g.Network(1, block))
    assert "5 more branches" in shown
    assert len(shown) < 450


@pytest.mark.parametrize("wrap", [g.Residual, g.Frozen, g.Merge, g.Sequential])
def test_drawing_nested_blocks_asks_no_layer_for_its_shape_twice(wrap):
    asked = []

    class Counted(Labelled):
        def output_shape(self, shape):
            asked.append(self._label)
            return shape

    block = g.Sequential(*(Counted(str(n)) for n in range(100)))
    for _ in range(31):
        block = wrap(g.Sequential(block, g.Relu()))
    network = g.Network(2, block)
    asked.clear()
    assert "output (2,)" in texts(network)
    assert len(asked) == len(set(asked))


def test_a_network_of_no_layers():
    assert texts(g.Network(2)) == ["input (2,)", "output (2,)", "0 parameters, float32"]
