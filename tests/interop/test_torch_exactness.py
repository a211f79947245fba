"""A module that was altered after it was built is read exactly, or refused by name."""

import functools
import random

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_torch, to_torch
from tests.interop.samples import assert_agree

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from tests.interop.modules import Written, settled  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error")


def altered(module, **attributes):
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def weights(*shape, learns=True):
    return nn.Parameter(torch.rand(shape), requires_grad=learns)


def assert_refused(module, shape, reason):
    with pytest.raises(ValueError, match=rf"Sequential cannot be converted: .*{reason}"):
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
    (altered(nn.GRUCell(3, 2), bias_hh=weights(6, learns=False)), (3,)),
]
REFUSED = [
    (nn.MaxPool2d((2, 2, 2)), (2, 4, 4), r"module 1 \(MaxPool2d\).*kernel_size"),
    (altered(nn.Conv1d(2, 1, 3), weight=weights(1, 3, 2)), (2, 4), r"module 1 \(Conv1d\)"),
    (altered(nn.Linear(3, 2), weight=weights(3, 2)), 3, r"module 1 \(Linear\)"),
    (altered(nn.Linear(3, 2), bias=weights(2, 1)), 3, r"module 1 \(Linear\)"),
    (altered(nn.LayerNorm((2, 3)), weight=weights(3, 2)), (2, 3), r"module 1 \(LayerNorm\)"),
    (nn.Sequential(None), 3, r"module 1 \(Sequential\).*NoneType"),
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


@pytest.mark.parametrize("method", ["forward", "__call__", "_call_impl"])
def test_a_subclass_that_runs_otherwise_is_read_as_it_runs(method):
    kind = type("Own", (nn.Sequential,), {method: lambda self, x: -x})
    assert from_torch(kind(nn.ReLU()), 2)([1, -2]).tolist() == [-1, 2]


def test_a_subclass_that_only_builds_itself_is_a_sequential():
    class Own(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Tanh(), nn.Linear(3, 1))

    assert [*from_torch(Own(), 3).parameters] == ["1.weight", "1.bias"]


def test_a_patched_class_is_read_as_it_runs(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", functools.wraps(nn.ReLU.forward)(lambda self, x: -x))
    assert from_torch(nn.ReLU(), 2)([1, -2]).tolist() == [-1, 2]


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_are_refused(kind, monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    module = nn.Linear(3, 3)
    with getattr(module, f"register_{kind}_hook")(print):
        assert_refused(module, 3, r"module 1 \(Linear\) has .* hooks")
    everywhere = getattr(nn.modules.module, f"register_module_{kind}_hook")
    with everywhere(print), pytest.raises(ValueError, match=r"Linear .* global .* hooks"):
        from_torch(module, 3)
    from_torch(module, 3)


def test_a_hook_on_a_parameter_is_refused():
    module = nn.Linear(3, 3)
    module.weight.register_hook(torch.zeros_like)
    assert_refused(module, 3, "its 1.weight has hooks")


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


def gradients(module, shape, x):
    """Ours and PyTorch's, of the sum of the outputs in training."""
    net = from_torch(module, shape)
    tape, y = net.run_forwards(x)
    (expected := module.train()(x)).sum().backward()
    assert_agree(y, expected.detach().numpy())
    theirs = [torch.zeros_like(p) if p.grad is None else p.grad for p in module.parameters()]
    return net.run_gradient(tape, np.ones_like(y))[0].to_vector(), torch.cat(
        [*map(torch.ravel, theirs)]
    )


def without_gradient(x, trunk, head):
    with torch.no_grad():
        features = trunk(x)
    return head(features + x)


@pytest.mark.parametrize(
    "function",
    [
        without_gradient,
        lambda x, trunk, head: head(torch.inference_mode()(trunk)(x).clone()),
        lambda x, trunk, head: head(trunk(x).data),
        lambda x, trunk, head: head(x @ trunk.weight.detach()),
    ],
)
def test_what_gets_no_gradient_in_pytorch_gets_none(function):
    module = Written(function, nn.Linear(3, 3), nn.Linear(3, 2))
    ours, theirs = gradients(module, 3, torch.randn(4, 3))
    assert not ours[:12].any()
    assert_agree(ours, theirs.numpy())


def test_a_batch_norm_in_eval_stays_so_in_a_training_module():
    module = settled(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))).train()
    module[1].eval()
    x = torch.randn(4, 3)
    assert_agree(from_torch(module, 3).run_forwards(x)[1], module(x).detach().numpy())


def test_a_constant_may_depend_on_the_mode():
    class Scaled(nn.Module):
        def forward(self, x):
            return x * torch.tensor([2.0 if self.training else 3.0])

    net = from_torch(Scaled(), 1)
    assert (net.run_forwards([1])[1].item(), net([1]).item()) == (2, 3)


class Keeping(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change, self.calls, self.rng = change, 0, np.random.default_rng(0)
        self.counts = {"calls": 0}
        self.register_buffer("running_mean", torch.zeros(3))
        self.dense, self.last = nn.Linear(3, 3), torch.zeros(3)

    def forward(self, x):
        y = self.dense(x)
        self.change(self, y)
        return y - self.running_mean


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m, y: y.register_hook(torch.neg), "a hook on a tensor"),
        (lambda m, y: random.random(), "Python's random numbers"),
        (lambda m, y: np.random.rand(), "NumPy's random numbers"),  # noqa: NPY002
        (lambda m, y: m.rng.random(), "changes rng"),
        (lambda m, y: setattr(m, "calls", m.calls + 1), "changes calls"),
        (lambda m, y: m.running_mean.add_(1), "changes running_mean"),
        (lambda m, y: m.running_mean.data.add_(1), "changes running_mean"),
        (lambda m, y: setattr(m, "running_mean", m.running_mean + 1), "changes running_mean"),
        (lambda m, y: setattr(m, "last", y.add_(m.last).detach()), "changes last"),
        (lambda m, y: y.add_(np.random.default_rng().normal()), "two calls on the same input"),
        (lambda m, y: m.counts.update(calls=m.counts["calls"] + 1), "changes counts"),
        (lambda m, y: m.last.add_(1), "changes last"),
        (lambda m, y: m.dense.weight.data.clamp_(min=0), "changes dense.weight"),
        (lambda m, y: setattr(m.dense.weight, "data", torch.ones(3, 3)), "changes dense.weight"),
        (lambda m, y: torch.no_grad()(y.clamp_)(0), "clamp_ in place, under no_grad"),
    ],
)
def test_what_a_graph_would_lose_is_refused(change, reason):
    module = Keeping(change)
    weight = module.dense.weight.detach().clone()
    with pytest.raises(ValueError, match=reason):
        from_torch(module, 3)
    assert (module.calls, module.running_mean.any(), module.last.any()) == (0, False, False)
    assert module.counts == {"calls": 0}
    assert torch.equal(module.dense.weight, weight)


def test_a_tensor_that_is_only_kept_to_be_looked_at_is_no_state():
    module, x = Keeping(lambda m, y: setattr(m, "last", y.detach())), torch.randn(2, 3)
    assert_agree(from_torch(module, 3)(x), module(x).detach().numpy())


@pytest.mark.parametrize(
    "is_other", [lambda n: n > 16, lambda n: n < 5, lambda n: n == 1, lambda n: n % 2 == 0]
)
def test_a_branch_on_the_number_of_steps_is_refused(is_other):
    module = Written(lambda x: x.clamp(-2, 2) if is_other(x.shape[1]) else x)
    with pytest.raises(ValueError, match="depends on a size"):
        from_torch(module, ("time", 3))
    x = torch.randn(2, 4, 3)
    assert_agree(from_torch(module, (4, 3))(x), module(x).numpy())


def test_a_limit_on_the_number_of_steps_is_no_branch():
    def forward(x, table):
        assert x.shape[1] <= 20
        return x + table.weight[: x.shape[1]]

    module, x = Written(forward, nn.Embedding(20, 3)), torch.randn(2, 20, 3)
    assert_agree(from_torch(module, ("time", 3))(x), module(x).detach().numpy())


@pytest.mark.parametrize("rate", [0, 0.5])
def test_a_branch_on_a_size_in_training_alone_is_refused(rate):
    class Branching(nn.Dropout):
        def forward(self, x):
            return super().forward(2 * x if self.training and x.shape[1] > 16 else x)

    with pytest.raises(ValueError, match="depends on a size"):
        from_torch(Branching(rate), ("time", 3))


def test_each_sample_drops_apart_what_does_not_depend_on_it():
    module = Written(lambda x, dropout: x + dropout(torch.ones_like(x)), nn.Dropout(0.5))
    y = from_torch(module, 40).run_forwards(np.zeros((16, 40)))[1]
    assert (len(np.unique(y, axis=0)), np.unique(y).tolist()) == (16, [0, 2])


def test_a_batch_norm_that_is_called_twice_or_after_len():
    norm = nn.BatchNorm1d(3)
    module = nn.Sequential(Written(lambda x: x.view(len(x), -1)), norm, nn.Linear(3, 3), norm)
    mean = norm.running_mean
    net, x = from_torch(module, 3), torch.randn(6, 3)
    assert norm.running_mean is mean
    tape, y = net.run_forwards(x)
    assert_agree(y, module(x).detach().numpy())
    net = net.apply_update(g.SGD(0), net.run_gradient(tape, y)[0])
    assert_agree(net(x), module.eval()(x).detach().numpy())


@pytest.mark.parametrize(
    "layer", [g.Pooling1D(2), g.AveragePooling1D(2), g.Convolution1D(3, 3, 4, stride=4)], ids=repr
)
def test_strided_windows_over_time_come_back(layer):
    net, x = g.Network(("time", 3), layer, g.FullyConnected(3, 2)), torch.randn(2, 9, 3)
    back = from_torch(to_torch(net), ("time", 3))
    assert_agree(back(x), net(x))
    assert_agree(back(x, lengths=[9, 5]), net(x, lengths=[9, 5]))


def test_a_maximum_over_all_steps_after_a_change_in_place():
    def forward(x, relu, convolution):
        y = convolution(relu(x).transpose(1, 2))
        return nn.functional.max_pool1d(y, y.size(2)).squeeze(2)

    module = Written(forward, nn.LeakyReLU(0.1, inplace=True), nn.Conv1d(3, 4, 3))
    net, x = from_torch(module, ("time", 3)), torch.randn(2, 7, 3)
    assert_agree(net(x), module(x.clone()).detach().numpy())
