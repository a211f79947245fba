"""Imported decoders stream, however they spell their causal mask."""

import warnings

import numpy as np
import pytest

import grenade as g

torch = pytest.importorskip("torch")
nn = torch.nn

WIDTH, HEADS, LONGEST = 8, 2, 12
STEPS = np.random.default_rng(0).normal(size=(9, WIDTH)).astype(np.float32)


def assert_streams_as(net, module, x):
    expected = module(torch.tensor(x)[None])[0].detach().numpy()
    stream = net.stream()
    found = [*stream.feed(x[:3]), *map(stream.step, x[3:])]
    np.testing.assert_allclose(net(x), expected, atol=1e-5)
    np.testing.assert_allclose(found, expected, atol=1e-5)


class Masked(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 12, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        if "need_weights" in self.options:
            return self.encoder.layers[0].self_attn(x, x, x, attn_mask=mask, **self.options)[0]
        return self.encoder(x, mask, **self.options)


class WithTable(nn.Module):
    """Attention that is written out, with a corner of a buffer as its mask."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.register_buffer("seen", torch.ones(LONGEST, LONGEST).tril()[None, None])

    def forward(self, x):
        batch, steps, _ = x.shape
        parts = self.project(x).split(WIDTH, 2)
        q, k, v = (each.view(batch, steps, HEADS, -1).transpose(1, 2) for each in parts)
        scores = q @ k.transpose(-2, -1) * 0.5
        scores = scores.masked_fill(self.seen[:, :, :steps, :steps] == 0, -torch.inf)
        return (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, steps, WIDTH)


class Fused(WithTable):
    def forward(self, x):
        batch, steps, _ = x.shape
        parts = self.project(x).split(WIDTH, 2)
        q, k, v = (each.view(batch, steps, HEADS, -1).transpose(1, 2) for each in parts)
        at = torch.arange(steps)
        y = nn.functional.scaled_dot_product_attention(q, k, v, at <= at[:, None])
        return y.transpose(1, 2).reshape(batch, steps, WIDTH)


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids, use_cache=False).logits


@pytest.mark.parametrize(
    "options", [{}, {"is_causal": True}, {"need_weights": False}, {"need_weights": True}], ids=str
)
def test_pytorchs_layers_with_a_causal_mask(options):
    module = Masked(**options).eval()
    assert_streams_as(g.interop.from_torch(module, ("time", WIDTH)), module, STEPS)


def test_a_buffer_that_is_a_causal_mask():
    module = WithTable()
    net = g.interop.from_torch(module, ("time", WIDTH))
    assert_streams_as(net, module, STEPS)
    module.load_state_dict(g.interop.to_torch(net).state_dict())


@pytest.mark.parametrize("kind", [WithTable, Fused])
def test_onnx_files(kind, tmp_path):
    pytest.importorskip("onnx")
    module, path = kind(), tmp_path / "decoder.onnx"
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "time"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.tensor(STEPS)[None],), path, dynamo=False, **free)
    assert_streams_as(g.interop.from_onnx(path), module, STEPS)


@pytest.mark.parametrize(("family", "attention"), [("gpt2", "sdpa"), ("llama", "eager")])
def test_language_models(family, attention):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 30}
    if family == "llama":
        sizes |= {"num_key_value_heads": 2, "intermediate_size": 24}
    config = transformers.AutoConfig.for_model(family, **sizes, initializer_range=0.3)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    module = Logits(model).eval()
    assert_streams_as(g.interop.from_torch(module, "time"), module, np.arange(9) * 7 % 30)
