"""Modules with a forward of their own."""

import pickle

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_onnx, from_torch, to_torch
from tests.interop.samples import assert_agree

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as f  # noqa: E402

from tests.interop.modules import settled  # noqa: E402


class Own(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def tied():
    module = Own(
        lambda m, x: m.head(m.table(x).tanh()), table=nn.Embedding(7, 4, 0), head=nn.Linear(4, 7)
    )
    module.head.weight = module.table.weight
    module.head.bias.requires_grad_(False)
    return module


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def resnet(m, x):
    h = f.max_pool2d(f.relu(m.norm(m.conv(x)) + x), 3, 2, 1, ceil_mode=True)
    h = f.interpolate(
        m.up(h * torch.sigmoid(f.adaptive_avg_pool2d(h, 1))), scale_factor=2, mode="bilinear"
    )
    return f.avg_pool2d(m.group(h), 3, 2, 1, count_include_pad=False).flatten(1).log_softmax(1)


def recurrent(m, x):
    y, (_, cell) = m.lstm(x)
    return torch.cat([m.gru(y.transpose(0, 1))[0][-1], cell[-1]], 1)


def assigns(m, x):
    y = torch.zeros_like(x)
    y[:, 1:3] = x[:, :2].cumsum(1)
    y[:, 0] += x.max(1).values * x.std(1)
    return f.normalize(torch.where(x > 0, y, f.hardswish(x).clamp(-0.2))) * m.gain


MODULES = {
    "tied": (tied, ("time",)),
    "encoder": (encoder, ("time", 8)),
    "resnet": (
        lambda: Own(
            resnet,
            conv=nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
            norm=nn.BatchNorm2d(4),
            up=nn.ConvTranspose2d(4, 2, 3, 2),
            group=nn.GroupNorm(1, 2),
        ),
        (4, 6, 7),
    ),
    "recurrent": (
        lambda: Own(
            recurrent, lstm=nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), gru=nn.GRU(8, 2)
        ),
        (5, 3),
    ),
    "signal": (
        lambda: Own(lambda m, x: f.elu(m.conv(x.transpose(1, 2))).mean(2), conv=nn.Conv1d(3, 2, 3)),
        ("time", 3),
    ),
    "assigns": (lambda: Own(assigns, gain=nn.Parameter(torch.rand(5))), (5,)),
}


def example(name, dtype=torch.float64):
    torch.manual_seed(0)
    make, shape = MODULES[name]
    sizes = [6 if size == "time" else size for size in shape]
    x = torch.randint(7, (5, *sizes)) if name == "tied" else torch.randn(5, *sizes).to(dtype)
    return settled(make()).to(dtype), shape, x


@pytest.mark.parametrize("name", MODULES)
def test_it_trains_as_in_pytorch_and_takes_its_weights_home(name, tmp_path):
    module, shape, x = example(name)
    g.save(from_torch(module, shape), tmp_path / "model")
    network = pickle.loads(pickle.dumps(g.load(tmp_path / "model")))
    assert_agree(network(x), module(x).detach().numpy())
    target = torch.randn_like(module(x))
    network = network.train(g.SGD(0.5), x, target, g.MeanSquaredError())
    f.mse_loss(module.train()(x), target).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    home = example(name)[0]
    home.load_state_dict(to_torch(network).state_dict())
    for key, array in module.state_dict().items():
        if array.is_floating_point():
            assert_agree(home.state_dict()[key].numpy(), array.numpy(), key)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_both_of_pytorchs_exporters_are_read(name, dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    module, _, x = example(name, torch.float32)
    free = {"dynamic_shapes": [{0: "batch"}]} if dynamo else {"dynamic_axes": {"x": [0]}}
    torch.onnx.export(
        module, (x[:2],), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo, **free
    )
    assert_agree(from_onnx(tmp_path / "model.onnx")(x), module(x).detach().numpy())


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dropout = nn.Embedding(5, 3), nn.Dropout(0.5)

    def forward(self, tokens, mask):
        vectors = self.dropout(self.table(tokens)) * mask[..., None]
        return {"steps": vectors, "sum": vectors.sum(1)}


def test_several_inputs_and_outputs():
    network = from_torch(module := Several().eval(), {"tokens": "time", "mask": "time"})
    x = {"tokens": torch.randint(5, (3, 40)), "mask": torch.rand(3, 40)}
    assert_agree(network(x)["sum"], module(**x)["sum"].detach().numpy())
    assert np.mean(network.run_forwards(x)[1]["steps"] == 0) == pytest.approx(0.5, abs=0.1)
    assert not module.training
    with pytest.raises(ValueError, match="too short"):
        network(x | {"mask": x["mask"][:, :9]})
    with pytest.raises(g.ShapeError, match="knows nothing of lengths"):
        network(x, lengths={"tokens": [1, 2, 3]})


class Reversal(torch.autograd.Function):
    forward, backward = staticmethod(lambda _, x: x.clone()), staticmethod(lambda _, dy: -dy)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m, x: x - x.mean(0), "rest of its batch"),
        (lambda m, x: x if x.sum() > 0 else -x, "torch.export cannot trace it"),
        (lambda m, x: torch.fft.rfft(x).abs(), "the operation _fft_r2c"),
        (lambda m, x: Reversal.apply(m.dense(x)), "a gradient of its own"),
        (lambda m, x: x.T, "must have the batch first"),
    ],
)
def test_what_cannot_be_exact_is_refused(function, reason):
    with pytest.raises(ValueError, match=f"Own cannot be converted: .*{reason}"):
        from_torch(Own(function, dense=nn.Linear(4, 4)), 4)
