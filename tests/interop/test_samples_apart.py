"""The batch axis may go anywhere, as long as no sample's result depends on the others."""

import pytest

from grenade.interop import from_onnx, from_torch
from tests.interop.samples import assert_agree

torch = pytest.importorskip("torch")

from tests.interop.modules import Written  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def siamese(x):
    both = torch.cat([x, x.sin()]).tanh()
    return both[: x.shape[0]] - both[x.shape[0] :]


def assigned(x):
    y = x.tanh()
    y[:, 0] = 0
    return y


APART = {
    "merged": lambda x: x.transpose(0, 1).reshape(-1, 4).softmax(1).reshape(3, -1, 4).sum(0),
    "last": lambda x: (x.permute(1, 2, 0) * 2).cumsum(1).permute(2, 0, 1),
    "own row": lambda x: x[torch.arange(x.shape[0]), x.sum(2).argmax(1)],
    "steps first": lambda x: x.transpose(0, 1).max(0).values,
    "len": lambda x: x.view(len(x), -1) + torch.ones(len(x), 12),
    "siamese": siamese,
    "chunks": lambda x: torch.sub(*torch.cat([x, x.flip(1)]).tanh().chunk(2)),
    "assigned": assigned,
    "squeezed": lambda x: x.mean(2, keepdim=True).squeeze().softmax(1),
}
MIXED = {
    "largest": (lambda x: x / x.abs().max().clamp(min=5), "rest of its batch"),
    "running sum": (lambda x: x.cumsum(0), "rest of its batch"),
    "flip": (lambda x: x.flip(0), "rest of its batch"),
    "scrambled": (lambda x: x.reshape(3, -1, 4).transpose(0, 1), "rest of its batch"),
    "first": (lambda x: x - x[:1], "rest of its batch"),
    "product": (lambda x: x[:, 0] @ x[:, 1].T @ x[:, 2], "rest of its batch"),
    "place": (lambda x: x + torch.arange(x.shape[0])[:, None, None], "place in the batch"),
    "next": (lambda x: torch.cat([x, x])[torch.arange(x.shape[0]) + 1], "batch"),
    "previous": (lambda x: x[torch.arange(-1, x.shape[0] - 1)], "batch"),
    "size": (lambda x: x / x.shape[0], "size of that"),
}


def through(source, module, directory):
    if source == "torch":
        return from_torch(module, (3, 4))
    axes = {"dynamic_axes": {"x": [0]}} if source == "free file" else {}
    path, x = directory / "m.onnx", torch.randn(2, 3, 4)
    torch.onnx.export(module, (x,), path, input_names=["x"], dynamo=False, **axes)
    return from_onnx(path)


@pytest.mark.parametrize("source", ["torch", "free file", "fixed file"])
@pytest.mark.parametrize("name", APART)
def test_samples_that_stay_apart_are_read(name, source, tmp_path):
    if (name, source) == ("len", "free file"):
        source = "fixed file"  # the exporter writes the number that len gave
    module, x = Written(APART[name]), torch.randn(5, 3, 4)
    assert_agree(through(source, module, tmp_path)(x), module(x).numpy())


@pytest.mark.parametrize("source", ["torch", "free file"])
@pytest.mark.parametrize("name", MIXED)
def test_samples_that_mix_are_refused(name, source, tmp_path):
    function, reason = MIXED[name]
    with pytest.raises(ValueError, match=f"(operation|node) .*{reason}"):
        through(source, Written(function), tmp_path)


@pytest.mark.parametrize("name", [name for name in MIXED if name != "size"])
def test_they_are_in_a_file_of_a_fixed_batch_too(name, tmp_path):
    with pytest.raises(ValueError, match="a sample's result depends on"):
        through("fixed file", Written(MIXED[name][0]), tmp_path)


def test_mixing_in_training_alone_is_refused():
    class Centred(torch.nn.Module):
        def forward(self, x):
            return x - x.mean(0) if self.training else x

    with pytest.raises(ValueError, match="rest of its batch"):
        from_torch(Centred().eval(), 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x if len(x) < 3 else -x,
        lambda x: -x if x.shape[0] == 1 else x,
    ],
)
def test_the_batch_as_a_python_number_is_refused(function):
    with pytest.raises(ValueError, match="depends on a size"):
        from_torch(Written(function), 3)
