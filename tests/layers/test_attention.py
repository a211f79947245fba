"""What the table of every layer leaves out: masks, cross-attention, padding and mistakes."""

import numpy as np
import pytest

import grenade as g
from tests import checks
from tests.engine import DTYPES, assert_close, bits
from tests.networks import Case, randomized

LENGTHS = np.array([130, 0, 1, 33, 97])


def padded_case(*layers, dtype="float64"):
    network = g.Network(("time", 12), *layers, seed=0, dtype=dtype)
    x = checks.noise((len(LENGTHS), LENGTHS.max(), 12)).astype(dtype)
    x[np.arange(x.shape[1]) >= LENGTHS[:, None]] = np.nan
    return Case(randomized(network, np.random.default_rng(0)), x, LENGTHS)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "rotary": True, "key_heads": 1},
        {"rotary": True, "rotary_base": 500_000},
        {"window": 35, "dropout": 0.25},
    ],
)
def test_padded_sequences_of_several_blocks(options, dtype):
    assert checks.check_against_oracle(
        padded_case(g.TransformerBlock(12, 2, **options), dtype=dtype)
    )


def test_more_padding_changes_no_bits():
    layer = g.MultiHeadAttention(12, 3, dropout=0.3)
    network, x, lengths, *_ = padded_case(layer, dtype="float32")
    wider = np.pad(x, [(0, 0), (0, 70), (0, 0)], constant_values=np.inf)
    y, y_wider = (network.run_forwards(each, lengths=lengths, seed=1)[1] for each in (x, wider))
    assert bits(y) == bits(y_wider[:, : x.shape[1]])


def test_layers_of_two_rotary_bases_keep_their_own(tmp_path):
    layers = (g.MultiHeadAttention(12, 2, rotary=True, rotary_base=base) for base in (7, 1e6))
    case = padded_case(*layers)
    assert checks.check_against_oracle(case)
    g.save(case.network, tmp_path / "saved")
    assert g.load(tmp_path / "saved") == case.network


def compare(torch, network, module, function, x, lengths):
    """`function` runs the module on a batch, given which of its steps are padding."""
    prefix = next(iter(network.parameters)).removesuffix(next(iter(module.state_dict())))
    for parameter in module.parameters():
        parameter.data += torch.tensor(checks.noise(parameter.shape)) / 10
    network = network.with_parameters({prefix + k: v for k, v in module.state_dict().items()})
    is_padding = torch.tensor(np.arange(x.shape[1]) >= np.array(lengths)[:, None])
    expected = function(given := torch.tensor(x, requires_grad=True), is_padding)
    dy = checks.noise(expected.shape, 1)
    expected.backward(torch.tensor(dy).double())
    tape, y = network.run_forwards(x, lengths=lengths)
    gradients, dx = network.run_backwards(tape, dy)
    assert_close(y, expected.detach())
    assert_close(dx, given.grad)
    assert_close(gradients, {prefix + k: p.grad.numpy() for k, p in module.named_parameters()})


def test_a_causal_padded_block_is_pytorchs():
    torch = pytest.importorskip("torch")
    module = torch.nn.TransformerEncoderLayer(12, 3, 48, 0, "gelu", 1e-5, True, True).double()
    later = torch.ones(40, 40, dtype=torch.bool).triu(1)
    network = g.Network(("time", 12), g.TransformerBlock(12, 3, causal=True), dtype="float64")

    def function(x, is_padding):
        return module(x, later, is_padding) * ~is_padding[..., None]

    compare(torch, network, module, function, checks.noise((3, 40, 12)).astype(float), [40, 1, 17])


class Summary(g.Module):
    """A few fixed queries attend to the sequence."""

    queries = checks.noise((3, 12), 5)

    def __init__(self, **options):
        self.attend = g.MultiHeadAttention(12, 2, **options)

    def forward(self, x):
        return self.attend(g.constant(self.queries), x)


def test_cross_attention_is_pytorchs():
    torch = pytest.importorskip("torch")
    module = torch.nn.MultiheadAttention(12, 2, batch_first=True).double()
    network = g.Network(("time", 12), Summary(), dtype="float64")

    def function(x, is_padding):
        queries = torch.tensor(Summary.queries).double().expand(len(x), -1, -1)
        return module(queries, x, x, is_padding)[0]

    compare(torch, network, module, function, checks.noise((3, 40, 12)).astype(float), [40, 1, 17])


class Calling(g.Module):
    def __init__(self, call, **options):
        self.attend, self.call = g.MultiHeadAttention(12, 2, **options), call

    def forward(self, x):
        return self.call(self.attend, x)


@pytest.mark.parametrize(
    "other", [lambda attend, x: attend(x, memory=x), lambda attend, x: g.jvp(attend, x, x)[0]]
)
def test_its_own_memory_and_its_expansion_are_the_same_function(other):
    options = {"causal": True, "window": 50, "rotary": True, "key_heads": 1, "dropout": 0.2}
    results = []
    for call in lambda attend, x: attend(x), other:
        network, x, lengths, *_ = padded_case(Calling(call, **options))
        tape, y = network.run_forwards(x, lengths=lengths)
        gradients, dx = network.run_backwards(tape, y)
        results.append({"y": y, "dx": dx, **gradients})
    assert_close(*results)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: g.MultiHeadAttention(12, 5), "cannot share a width of 12 among 5 heads"),
        (lambda: g.TransformerBlock(12, 4, key_heads=3), "cannot share 3 key_heads"),
        (lambda: g.TransformerBlock(12, 4, rotary=True), "must be even, not 3"),
        (lambda: g.TransformerBlock(12, 2, rotary_base=10_000), "no effect without rotary=True"),
        (lambda: g.MultiHeadAttention(12, 2, rotary_base=5e5), "no effect without rotary=True"),
        (lambda: g.TransformerBlock(12, 2, rotary=True, rotary_base=0), "rotary_base must be"),
        (lambda: g.TransformerBlock(12, 2, rotary=True, rotary_base=np.nan), "rotary_base must be"),
        (lambda: g.TransformerBlock(12, 4, window=0), "window must be"),
        (lambda: g.TransformerBlock(12, 4, hidden=0), "hidden must be"),
        (lambda: g.MultiHeadAttention(12, 4, dropout=2), "dropout must be"),
        (lambda: g.TransformerBlock(8, 2), r"did you mean TransformerBlock\(12, 2\)"),
        (lambda: g.GroupNorm(5, 12), "cannot split 12 features into 5 groups"),
        (lambda: Summary(causal=True), "one axis of steps"),
        (lambda: Calling(lambda attend, x: attend(x, x, x)), "at most one other sequence"),
        (lambda: Calling(lambda attend, x: attend(x, x[:, :5])), "expects 12 features, gets 5"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        g.Network(("time", 12), make())


def test_positions_run_out_at_the_real_steps_only():
    network, x, lengths, *_ = padded_case(g.PositionEmbedding(100, 12))
    with pytest.raises(g.RangeError, match="PositionEmbedding"):
        network(x, lengths=lengths)
    y = network(x[1:], lengths=lengths[1:])
    assert_close(y[-1, :97], x[-1, :97] + network[0].weight[:97])


def test_an_activation_keeps_its_weights_and_is_saved(tmp_path):
    activation = g.PRelu(init=0.5).initialized(3).with_parameters({"weight": [0.75]})
    network = g.Network((5, 4), g.TransformerBlock(4, 2, activation=activation))
    g.save(network, tmp_path / "block")
    assert g.load(tmp_path / "block") == network
    assert network.parameters["0.activation.weight"].tolist() == [0.75]


@pytest.mark.parametrize(
    "layer", [g.MultiHeadAttention(4, 2), g.TransformerBlock(4, 2, causal=True), g.GroupNorm(2, 4)]
)
def test_run_recurrent_refuses_what_it_would_get_wrong(layer):
    network = g.Network(("time", 4), g.GRU(4, 4), layer)
    with pytest.raises(g.ShapeError, match=r"layer 1.* cannot run a step at a time"):
        g.RecurrentNetwork(4, *network).run_recurrent(network.initial_state(), np.zeros(4))
