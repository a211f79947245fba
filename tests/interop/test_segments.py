"""An imported model is a network of segments, which can be read, cut and run on ragged batches."""

from collections import OrderedDict

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_onnx, from_torch, to_torch
from tests.interop.samples import assert_agree

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence  # noqa: E402

from tests.interop.modules import Written, example, settled  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)

    def forward(self, x):
        return torch.relu(self.norm(self.conv(x)) + x)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = nn.Conv2d(2, 4, 3), nn.Sequential(Block(), Block())
        self.pool, self.unused, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(1, 1), nn.Linear(4, 3)

    def trunk(self, x):
        return torch.flatten(self.pool(self.blocks(self.stem(x))), 1)

    def forward(self, x):
        return self.fc(self.trunk(x))


def through_onnx(module, x, directory, *, dynamo=False, free=(0,)):
    axes = {"dynamic_axes": {"x": [*free]}} if free else {}
    axes = {"dynamic_shapes": [{n: f"axis{n}" for n in free}]} if dynamo and free else axes
    torch.onnx.export(module, (x,), directory / "m.onnx", input_names=["x"], dynamo=dynamo, **axes)
    return from_onnx(directory / "m.onnx")


@pytest.fixture(scope="module")
def resnet():
    module = settled(ResNet())
    return module, from_torch(module, (2, 6, 6)), torch.randn(3, 2, 6, 6)


def test_segments_are_named_after_their_modules(resnet):
    _, net, _ = resnet
    assert [(type(each).__name__, each.source) for each in net] == [
        *(("Conv2d", "stem"), ("Block", "blocks.0"), ("Relu", "blocks.0.relu")),
        *(("Block", "blocks.1"), ("Relu", "blocks.1.relu"), ("AdaptiveAvgPool2d", "pool")),
        *(("Flatten", "flatten"), ("Linear", "fc")),
    ]
    assert {"0.stem.weight", "3.blocks.1.norm.bias", "7.fc.bias"} <= net.parameters.keys()
    assert "1.blocks.0.conv " in net.summary()


def test_activations_and_inspect_name_what_is_inside_a_segment(resnet):
    module, net, x = resnet
    expected = module.blocks[0].conv(module.stem(x)).detach().numpy()
    assert_agree(net.activations(x)["1.blocks.0.conv"], expected)
    report = g.Trainer(net, g.Adam(1e-3), g.CrossEntropy()).inspect(x, [0, 1, 2])
    assert "1.blocks.0.conv" in str(report)


def test_the_head_comes_off_a_module(resnet):
    module, net, x = resnet
    assert_agree(net[:-1](x), module.trunk(x).detach().numpy())
    assert_agree(net[3:](net[:3](x)), module(x).detach().numpy())
    missing, unexpected = ResNet().load_state_dict(to_torch(net[:-1]).state_dict(), strict=False)
    assert ({key.split(".")[0] for key in missing}, unexpected) == ({"fc", "unused"}, [])


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("free", [(0,), ()])
def test_the_head_comes_off_a_file(resnet, dynamo, free, tmp_path):
    module, imported, x = resnet
    net = through_onnx(module, x[:2], tmp_path, dynamo=dynamo, free=free)
    assert_agree(net[:-1](x), module.trunk(x).detach().numpy())
    work = (each.profile(4).total.forward_flops for each in (net, imported))
    assert next(work) == next(work)


def test_a_transformer_is_cut_between_its_blocks():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2), torch.randn(3, 5, 8)

    def forward(x, encoder):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return encoder(x, mask)

    net = from_torch(module := settled(Written(forward, encoder)), ("time", 8))
    assert [each.source for each in net] == ["parts.0.layers.0"] * 2 + ["parts.0.layers.1"] * 2
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    assert_agree(net[:2](x), encoder.layers[0](x, mask).detach().numpy())
    assert_agree(net[2:](net[:2](x)), module(x).detach().numpy())


def test_tied_weights_and_shared_noise_prevent_a_cut():
    def forward(x, first, middle, last):
        noise = torch.randn(3)
        return last(first(middle(first(x))) + noise).tanh() - noise

    net = from_torch(Written(forward, *(nn.Linear(3, 3) for _ in range(3))), 3)
    assert [each.source for each in net] == ["parts.0 to parts.0", "add to sub"]
    assert "0.parts.1" in net.activations(np.ones(3))


def test_a_size_that_is_needed_later_prevents_a_cut():
    module = Written(lambda x, dense: dense(x.tanh().mean(1)) * x.shape[1], nn.Linear(3, 2))
    net, x = from_torch(module, ("time", 3)), torch.randn(2, 7, 3)
    assert len(net) == 2
    assert_agree(net[1:](net[:1](x)), module(x).detach().numpy())


def test_a_sequential_has_a_segment_for_each_member_and_goes_home():
    def build():
        inner = nn.Sequential(OrderedDict(dense=nn.Linear(8, 4), norm=nn.BatchNorm1d(4)))
        members = {"conv": nn.Conv1d(2, 2, 3), "same": nn.Identity(), "flat": nn.Flatten()}
        members |= {"inner": inner, "head": nn.Linear(4, 2).requires_grad_(False)}
        return nn.Sequential(OrderedDict(members))

    net, x = from_torch(build(), (2, 6)), torch.randn(5, 2, 6)
    assert len(net) == 5
    keys = "0.weight 0.bias 3.0.weight 3.0.bias 3.1.weight 3.1.bias 4.weight 4.bias"
    assert [*net.parameters] == keys.split()
    assert {"0.conv", "3.inner", "3.1"} <= net.activations(x).keys()
    net, home = net.train(g.SGD(0.1), x, [0, 1, 0, 1, 1], g.CrossEntropy()), build().eval()
    home.load_state_dict(to_torch(net).state_dict())
    assert_agree(net(x), home(x).detach().numpy())


@pytest.mark.parametrize("source", ["torch", "onnx"])
@pytest.mark.parametrize("name", ["lstm", "final state", "gru", "rnn", "conv1d"])
def test_recurrent_networks_take_lengths(name, source, tmp_path):
    shape, module, x = example(name, 3, steps=6)
    if source == "torch":
        net = from_torch(module, shape)
    else:
        net = through_onnx(module, x, tmp_path, free=(0, 1))
    found = net.predict(x, lengths=(lengths := [6, 2, 4]))
    for y, sequence, length in zip(found, x, lengths, strict=True):
        expected = module(sequence[None, :length])[0].detach().numpy()
        assert_agree(y[:length] if y.ndim == 2 else y, expected)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRUCell])
def test_a_recurrent_network_keeps_its_state_and_streams(kind):
    net, x = from_torch(kind(3, 4), ("time", 3)), np.random.default_rng(0).normal(size=(5, 3))
    state, stream = net.initial_state(), net.stream()
    for step, expected in zip(x, net(x), strict=True):
        state, y = net.run_recurrent(state, step)
        assert_agree(y, expected)
        assert_agree(stream.step(step), expected)


@pytest.mark.parametrize("source", ["torch", "onnx"])
def test_a_classifier_of_the_last_step_streams(source, tmp_path):
    parts = nn.GRU(3, 4, batch_first=True), nn.Linear(4, 2)
    module, x = Written(lambda x, gru, head: head(gru(x)[0][:, -1]), *parts), torch.randn(1, 4, 3)
    is_torch = source == "torch"
    net = (
        from_torch(module, ("time", 3))
        if is_torch
        else through_onnx(module, x, tmp_path, free=(0, 1))
    )
    stream = net.stream()
    for count, step in enumerate(x[0], 1):
        assert_agree(stream.step(step), module(x[:, :count])[0].detach().numpy())


class Packing(nn.Module):
    def __init__(self, *, is_sorted, total):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
        self.is_sorted, self.total = is_sorted, total

    def forward(self, x, counts):
        packed = pack_padded_sequence(x, counts.long().cpu(), True, self.is_sorted)
        y, (hidden, _) = self.lstm(packed)
        y, _ = pad_packed_sequence(y, True, -1.0, x.shape[1] if self.total else None)
        return {"last": hidden[-1], "steps": y}


@pytest.mark.parametrize("is_sorted", [False, True])
def test_packed_sequences(is_sorted):
    module = Packing(is_sorted=is_sorted, total=True).eval()
    counts = torch.tensor([5, 4, 2] if is_sorted else [2, 5, 4])
    x = {"x": torch.randn(3, 6, 3), "counts": counts}
    found = from_torch(module, {"x": ("time", 3), "counts": ()})(x)
    for name, expected in module(**x).items():
        assert_agree(found[name], expected.detach().numpy())


def test_unpacking_to_the_longest_of_the_batch_is_refused():
    with pytest.raises(ValueError, match="give it total_length"):
        from_torch(Packing(is_sorted=False, total=False), {"x": ("time", 3), "counts": ()})


def test_a_sparse_table_stays_lazy_and_a_limited_one_is_not_changed():
    table = nn.Embedding(5, 3, max_norm=0.5, sparse=True)
    before = table.weight.detach().clone()
    net = from_torch(table, 2)
    assert np.array_equal(net.parameters["0.weight"], before)
    assert torch.equal(table.weight, before)
    stepped = net.train(g.AdamW(0.1, weight_decay=1), [[0, 2]], np.ones((1, 2, 3)))
    assert (stepped.parameters["0.weight"] != before.numpy()).any(1).tolist() == [1, 0, 1, 0, 0]
    assert_agree(net([[0, 2]]), table(torch.tensor([[0, 2]])).detach().numpy())
