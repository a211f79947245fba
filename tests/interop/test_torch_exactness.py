"""A module that was altered after it was built is read exactly, or refused by name."""

import functools

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_torch, to_torch
from tests.interop.samples import assert_agree

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from tests.interop.modules import settled  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error")


def altered(module, **attributes):
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def weights(*shape, learns=True):
    return nn.Parameter(torch.rand(shape), requires_grad=learns)


def assert_refused(module, shape, reason):
    with pytest.raises(ValueError, match=rf"module 1 \({type(module).__name__}\).*{reason}"):
        from_torch(nn.Sequential(nn.Identity(), module), shape)


# fmt: off
EXACT = [
    (nn.MaxPool2d(2), (4, 4)),
    (nn.AvgPool2d(2), (4, 6)),
    (nn.AdaptiveAvgPool2d(1), (4, 4)),
    (nn.AdaptiveMaxPool2d(2), (4, 4)),
    (nn.ZeroPad2d((1, -1, 2, 0)), (4, 4)),
    (nn.Sequential(nn.MaxPool2d(2), nn.Flatten(2), nn.Linear(2, 3)), (4, 4)),
    (nn.MaxPool2d(2, stride=()), (2, 4, 4)),
    (nn.AvgPool2d((2, 3), stride=[]), (2, 4, 6)),
    (nn.MaxPool1d(3, stride=()), (2, 6)),
    (nn.ZeroPad2d((1, 2, 0, 1, 0, 0)), (2, 4, 4)),
    (nn.ZeroPad2d((1, 2)), (2, 4, 4)),
    (altered(nn.BatchNorm1d(3), bias=None), (3,)),
    (altered(nn.BatchNorm1d(3), bias=None), (3, 5)),
    (altered(nn.BatchNorm2d(3), bias=None), (3, 2, 2)),
    (altered(nn.BatchNorm1d(3, affine=False), weight=weights(3), bias=weights(3)), (3,)),
    (altered(nn.LayerNorm(3, elementwise_affine=False), weight=weights(3)), (3,)),
    (nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 2)), (3,)),
    (altered(nn.Linear(3, 2), weight=weights(2, 3, learns=False)), (3,)),
    (altered(nn.BatchNorm1d(3), bias=weights(3, learns=False)), (3,)),
    (nn.ZeroPad2d((1, 1, 1, 1, 1, 1)), (2, 4, 4)),
    (nn.ZeroPad1d((1, 1, 1, 0)), (2, 4)),
    (altered(nn.Conv2d(1, 1, (1, 3)), weight=weights(1, 1, 3, 1)), (1, 4, 4)),
    (altered(nn.ReLU(), forward=lambda x: x.sin()), (3,)),
    (altered(nn.Sequential(), forward=lambda x: 2 * x), (3,)),
]
REFUSED = [
    (altered(nn.GRUCell(3, 2), bias_hh=weights(6, learns=False)), (4, 3), "bias_hh is frozen"),
    (nn.MaxPool2d((2, 2, 2)), (2, 4, 4), "kernel_size=.* is not for 2d"),
    (altered(nn.Conv1d(2, 1, 3), weight=weights(1, 3, 2)), (2, 4), r"shape \(1, 3, 2\)"),
    (altered(nn.Linear(3, 2), weight=weights(3, 2)), 3, r"shape \(3, 2\)"),
    (altered(nn.Linear(3, 2), bias=weights(2, 1)), 3, r"bias has shape \(2, 1\)"),
    (altered(nn.LayerNorm((2, 3)), weight=weights(3, 2)), (2, 3), r"shape \(3, 2\)"),
    (nn.Sequential(None), 3, "part 0 is None"),
]
# fmt: on


@pytest.mark.parametrize(("module", "shape"), EXACT, ids=lambda value: type(value).__name__)
def test_it_predicts_and_trains_alike(module, shape):
    net = from_torch(settled(module).double(), shape).initialized(shape, dtype="float64")
    x = torch.randn(5, *shape).double()
    assert_agree(net(x), module(x).detach().numpy())
    if list(module.parameters()):
        target = torch.randn_like(module(x))
        net = net.train(g.SGD(0.5), x, target, g.MeanSquaredError())
        nn.functional.mse_loss(module.train()(x), target).backward()
        torch.optim.SGD(module.parameters(), 0.5).step()
        assert_agree(net(x), module.eval()(x).detach().numpy())


@pytest.mark.parametrize(("module", "shape", "reason"), REFUSED, ids=[case[2] for case in REFUSED])
def test_it_is_refused_by_name(module, shape, reason):
    assert_refused(module, shape, reason)


def test_a_batch_norm_that_was_built_without_a_bias():
    module, x = settled(nn.BatchNorm1d(3, bias=False)), torch.randn(4, 3)
    net = from_torch(module, 3)
    assert_agree(net(x), module(x).detach().numpy())
    assert net.parameters.to_vector().tolist() == module.weight.tolist()


@pytest.mark.parametrize("method", ["forward", "__call__", "_call_impl", "__iter__"])
def test_a_subclass_that_runs_otherwise_is_no_sequential(method):
    kind = type("Own", (nn.Sequential,), {method: lambda self, *x: None})
    assert_refused(kind(nn.ReLU()), 3, f"its {method} method")


def test_a_subclass_that_only_builds_itself_is_read():
    class Own(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Tanh())

    assert repr(from_torch(Own(), 3)) == repr(g.Network(3, g.Tanh()))


def test_a_patched_class_is_read_as_it_runs(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", functools.wraps(nn.ReLU.forward)(lambda self, x: -x))
    assert from_torch(nn.ReLU(), 2)([1, -2]).tolist() == [-1, 2]


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_are_refused(kind, monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    module = nn.Linear(3, 3)
    with getattr(module, f"register_{kind}_hook")(print):
        assert_refused(module, 3, "it has .* hooks")
    everywhere = getattr(nn.modules.module, f"register_module_{kind}_hook")
    with everywhere(print), pytest.raises(ValueError, match=r"Linear .* global .* hooks"):
        from_torch(module, 3)
    from_torch(module, 3)


def test_a_hook_on_a_parameter_is_refused():
    module = nn.Linear(3, 3)
    module.weight.register_hook(torch.zeros_like)
    assert_refused(module, 3, "its weight has hooks")


@pytest.mark.parametrize(
    "tie",
    [
        lambda w: nn.Parameter(w),
        lambda w: nn.Parameter(w.T),
        lambda w: nn.Parameter(w[1:]),
    ],
)
def test_tied_weights_are_refused_unless_both_are_frozen(tie):
    table = nn.Embedding(3, 3)
    weight = tie(table.weight)
    module = nn.Sequential(table, altered(nn.Linear(3, len(weight), bias=False), weight=weight))
    with pytest.raises(
        ValueError, match=r"0\.weight and 1\.weight are tied|1\.weight and 0\.weight are tied"
    ):
        from_torch(module, 2)
    x = torch.tensor([[0, 2]])
    assert_agree(from_torch(module.requires_grad_(False), 2)(x), module(x).numpy())


def test_neighbours_in_one_block_of_memory_are_not_tied():
    first, second = map(nn.Parameter, torch.rand(2, 3, 3))
    from_torch(nn.Sequential(*(altered(nn.Linear(3, 3), weight=w) for w in (first, second))), 3)


def test_a_module_that_appears_twice_stays_one():
    module, x = nn.Sequential(*[nn.Linear(3, 3), nn.Tanh()] * 2), torch.randn(5, 3)
    net = from_torch(module, 3)
    module(x).sum().backward()
    gradients, _ = net.run_gradient(net.run_forwards(x)[0], np.ones((5, 3)))
    for found, expected in zip(gradients.values(), module.parameters(), strict=True):
        np.testing.assert_allclose(found, expected.grad, rtol=1e-4, atol=1e-6)


def test_a_batch_norm_with_fixed_weights_still_gathers_statistics():
    module, x = nn.Sequential(nn.BatchNorm1d(3)).requires_grad_(False), torch.randn(5, 3)
    net = from_torch(module, 3)
    np.testing.assert_allclose(net.run_forwards(x)[1], module(x), rtol=1e-4, atol=1e-5)
    stepped = net.train(g.SGD(0.1), x, x)
    assert stepped.parameters == net.parameters
    mean = next(array for key, array in stepped.buffers.items() if key.endswith("running_mean"))
    np.testing.assert_allclose(mean, module[0].running_mean, rtol=1e-4)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_frozen_recurrent_stack_drops_as_its_mode_says(training, bidirectional):
    module = nn.GRU(3, 4, 2, dropout=1.0, bidirectional=bidirectional, batch_first=True)
    module.requires_grad_(False).train(training)
    network, x = from_torch(module, ("time", 3)), torch.rand(2, 5, 3)
    tape, y = network.run_forwards(x)
    assert_agree(y, module(x)[0].numpy())
    assert_agree(network(x), module.eval()(x)[0].numpy())
    assert not network.run_backwards(tape, np.ones_like(y))[0].to_vector().any()


def test_a_frozen_block_that_was_thawed_learns():
    module = to_torch(g.Network(3, g.Frozen(g.FullyConnected(3, 3)))).requires_grad_()
    assert "frozen" not in from_torch(module, 3).summary()
