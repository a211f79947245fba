"""PyTorch modules as users write them, each with the shape of one sample."""

import torch
from torch import nn
from torch.nn import functional


class Written(nn.Module):
    """A module whose forward pass is `function(x, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def settled(module):
    """In inference mode, with no array left at zero or one."""
    with torch.no_grad():
        for array in module.state_dict().values():
            if array.is_floating_point():
                array += torch.rand(array.shape) / 5
    return module.eval()


def _residual(x, stem, block, fast_path, head):
    x = stem(x)
    x = functional.relu(block(x) + fast_path(x))
    return head(torch.flatten(functional.adaptive_avg_pool2d(x, 1), 1))


def _inception(x, left, stem, wide, tall):
    y = stem(x)
    return torch.cat([left(x), wide(y), tall(y), functional.avg_pool2d(x, 3, 1, 1)], 1).mean((2, 3))


def _frames(x, convolution, recurrent):
    batch, steps = x.shape[:2]
    features = convolution(x.reshape(batch * steps, 1, 4, 4)).reshape(batch, steps, 8)
    return recurrent(features)[0]


def _both_last(x, table, recurrent):
    hidden = recurrent(table(x))[1]
    return torch.cat([hidden[-2], hidden[-1]], 1)


def _normalized(x):
    return (x - torch.tensor([0.1, 0.2]).view(2, 1, 1)) / torch.tensor([2.0, 3.0]).view(2, 1, 1)


# fmt: off
SEQUENTIAL = {
    "dense": lambda: (5, nn.Sequential(
        nn.Linear(5, 6), nn.BatchNorm1d(6, momentum=0.3), nn.ReLU(), nn.Dropout(0.25),
        nn.Sequential(nn.Linear(6, 4, bias=False), nn.LayerNorm(4), nn.Identity()), nn.Softmax(1),
    )),
    "activations": lambda: ((3, 4), nn.Sequential(
        nn.Linear(4, 4), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.GELU(), nn.GELU("tanh"), nn.SiLU(),
        nn.Softplus(), nn.Tanh(), nn.Softplus(2.0), nn.Sigmoid(), nn.Softmax(-1),
    )),
    "images": lambda: ((2, 9, 8), nn.Sequential(
        nn.Conv2d(2, 4, (3, 2), padding="same", groups=2), nn.BatchNorm2d(4), nn.ReLU(),
        nn.MaxPool2d(2, ceil_mode=True), nn.ZeroPad2d((1, 2, 0, 1)),
        nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1),
        nn.Conv2d(3, 2, 2, stride=2, dilation=2, bias=False),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.Flatten(),
        nn.Unflatten(1, (3, 3, 2)), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2),
    )),
    "tokens": lambda: ((4,), nn.Sequential(
        nn.Embedding(7, 3, padding_idx=1), nn.Flatten(), nn.Linear(12, 2),
    )),
    "signals": lambda: ((2, 12), nn.Sequential(
        nn.Conv1d(2, 3, 3, padding=1), nn.BatchNorm1d(3), nn.ReLU(), nn.MaxPool1d(2),
        nn.ConvTranspose1d(3, 2, 2, stride=2), nn.AvgPool1d(3), nn.AdaptiveAvgPool1d(1),
    )),
}
WRITTEN = {
    "residual": lambda: ((2, 8, 8), Written(
        _residual,
        nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.MaxPool2d(3, 2, 1)),
        nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4)),
        nn.Conv2d(3, 4, 1, 2), nn.Linear(4, 3),
    )),
    "inception": lambda: ((2, 5, 5), Written(
        lambda x, *parts: _inception(_normalized(x), *parts),
        nn.Conv2d(2, 1, 1), nn.Conv2d(2, 3, 1),
        nn.Conv2d(3, 2, (1, 3), padding=(0, 1)), nn.Conv2d(3, 2, (3, 1), padding=(1, 0)),
    )),
    "view": lambda: ((2, 4, 4), Written(
        lambda x, head: head(x[:, 1:, :3].reshape(x.size(0), -1)), nn.Linear(12, 2),
    )),
    "lstm": lambda: (("time", 3), Written(
        lambda x, lstm, head: head(lstm(x)[0][:, -1]),
        nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), nn.Linear(8, 2),
    )),
    "final state": lambda: (("time", 3), Written(
        lambda x, lstm: lstm(x)[1][0][-1], nn.LSTM(3, 4, 2, batch_first=True),
    )),
    "gru": lambda: (("time",), Written(
        _both_last, nn.Embedding(7, 3), nn.GRU(3, 4, batch_first=True, bidirectional=True),
    )),
    "frames": lambda: (("time", 16), Written(
        _frames, nn.Conv2d(1, 2, 3), nn.LSTM(8, 3, batch_first=True, bias=False),
    )),
    "conv1d": lambda: (("time", 3), Written(
        lambda x, block: block(x.transpose(1, 2)).transpose(1, 2),
        nn.Sequential(nn.Conv1d(3, 4, 3, padding=1), nn.ReLU(), nn.BatchNorm1d(4)),
    )),
    "rnn": lambda: (("time", 3), Written(
        lambda x, rnn: rnn(x)[0], nn.RNN(3, 4, batch_first=True, nonlinearity="relu"),
    )),
}
# fmt: on


def example(name, batch, steps=5):
    """The shape of a sample, the module, and a batch for it."""
    torch.manual_seed(0)
    shape, module = (SEQUENTIAL | WRITTEN)[name]()
    shape = shape if isinstance(shape, tuple) else (shape,)
    size = (batch, *(steps if axis == "time" else axis for axis in shape))
    looks_up = any(isinstance(part, nn.Embedding) for part in module.modules())
    return shape, settled(module), torch.randint(7, size) if looks_up else torch.randn(size)
