import os
import pickle

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_torch, to_torch
from tests.interop.samples import NOT_LAYER_BY_LAYER, assert_agree, plain_case

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from tests.interop.modules import SEQUENTIAL, Written, example, settled  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
NETWORKS = int(os.environ.get("GRENADE_NETWORKS", "150"))


def run(module, x):
    with torch.no_grad():
        return module(torch.as_tensor(x)).numpy()


def test_random_networks_become_sequentials():
    for seed in range(NETWORKS):
        net, x = plain_case(seed, np.float64, NOT_LAYER_BY_LAYER)
        module = to_torch(net)
        assert type(module) is nn.Sequential
        assert len(module) == len(net)
        assert_agree(run(module, x), net(x), (seed, net))


@pytest.mark.parametrize("seed", range(NETWORKS // 5))
def test_they_come_back_and_train_alike(seed):
    net, x = plain_case(seed, np.float64, (*NOT_LAYER_BY_LAYER, g.Dropout))
    back = from_torch(to_torch(net), net.shapes[0]).initialized(net.shapes[0], dtype=np.float64)
    assert_agree(back(x), net(x), net)
    target = np.ones_like(net(x))
    back, net = (each.train(g.SGD(0.1), x, target) for each in (back, net))
    assert_agree(back(x), net(x), net)


@pytest.mark.parametrize("name", SEQUENTIAL)
def test_sequential_modules_are_read(name):
    shape, module, x = example(name, batch=3)
    assert_agree(from_torch(module, shape)(x), run(module, x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_recurrent_stacks_are_read(kind, bidirectional):
    module = kind(3, 4, 2, batch_first=True, dropout=0.5, bidirectional=bidirectional).eval()
    net, x = from_torch(module, ("time", 3)), torch.randn(2, 5, 3)
    assert not np.allclose(net.run_forwards(x)[1], net(x))
    assert_agree(net(x), module(x)[0].detach().numpy())


@pytest.mark.parametrize(
    "module",
    [
        nn.LayerNorm((4, 6)),
        nn.AdaptiveAvgPool2d((2, None)),
        nn.AdaptiveMaxPool2d(2),
        nn.ConstantPad2d((2, -1, -1, 0), 0),
        nn.Flatten(2),
        nn.Unflatten(-1, (2, -1)),
        nn.Sequential(*[nn.Linear(6, 6)] * 2),
        nn.Sequential(),
        nn.Hardswish(),
        Written(torch.sin),
        nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        nn.AvgPool2d(3, ceil_mode=True),
        nn.AdaptiveAvgPool2d(3),
        nn.ConstantPad2d(1, 0.5),
        nn.Softmax(1),
    ],
    ids=lambda module: type(module).__name__,
)
def test_other_modules(module):
    x = torch.randn(3, 2, 4, 6)
    assert_agree(from_torch(settled(module), (2, 4, 6))(x), run(module, x))


def test_a_training_step_is_the_same_on_both_sides():
    shape, module, x = example("images", batch=4)
    net, target = from_torch(module.double(), shape), torch.randn(4, 2).double()
    net = net.train(g.SGD(0.1), x, target, g.MeanSquaredError())
    nn.functional.mse_loss(module.train()(x.double()), target).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    ours = to_torch(net).state_dict()
    assert list(ours) == list(module.state_dict())
    for name, array in {**net.parameters, **net.buffers}.items():
        assert_agree(ours[name].numpy(), array)
        assert_agree(module.state_dict()[name].numpy(), array)


def test_common_layers_need_only_torch():
    layers = g.Convolution(1, 2, 3), g.BatchNorm(2), g.Relu(), g.Pooling(2), g.Flatten()
    net = g.Network((1, 6, 6), *layers, g.Dropout(0.5), g.FullyConnected(8, 2))
    assert b"grenade" not in pickle.dumps(to_torch(net))


def test_weights_are_copied_and_the_random_state_is_left_alone():
    net, state = g.Network(2, g.FullyConnected(2, 2)), torch.get_rng_state()
    module = to_torch(net)
    back = from_torch(module, 2)
    module[0].weight.data.zero_()
    assert net[0].weight.all()
    assert back.parameters == net.parameters
    assert torch.equal(torch.get_rng_state(), state)


def test_frozen_layers_stay_frozen():
    module = to_torch(g.Network(2, g.Frozen(g.BatchNorm(2)), g.FullyConnected(2, 1))).train()
    assert not module[0].block.training
    assert [parameter.requires_grad for parameter in module.parameters()] == [0, 0, 1, 1]
    table = nn.Sequential(nn.Embedding.from_pretrained(torch.eye(2)))
    assert "4 frozen" in from_torch(table, 3).summary()


def test_half_precision_is_widened():
    module = nn.Linear(2, 2).bfloat16()
    assert_agree(from_torch(module, 2)[0].weight, module.weight.detach().float().numpy())


def hooked():
    module = nn.ReLU()
    module.register_forward_hook(lambda module, x, y: 2 * y)
    return module


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (hooked(), "forward hooks"),
        (nn.BatchNorm2d(2, momentum=None), "momentum must be a number"),
        (nn.BatchNorm2d(2, track_running_stats=False), "track_running_stats must be True"),
        (nn.LSTM(4, 3, proj_size=2, batch_first=True), "proj_size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_exact_is_refused_by_name(module, reason):
    shape = (4, 4) if isinstance(module, nn.LSTM) else (2, 4, 4)
    with pytest.raises(ValueError, match=rf"module 1.0 \({type(module).__name__}\).*{reason}"):
        from_torch(nn.Sequential(nn.ReLU(), nn.Sequential(module)), shape)


def test_a_module_without_values_or_a_batch_is_refused():
    with pytest.raises(ValueError, match="weight holds no real numbers"):
        from_torch(nn.Linear(4, 4, device="meta"), 4)
    with pytest.raises(ValueError, match="must have the batch first"):
        from_torch(nn.Flatten(0), (2, 4))


def test_a_shape_error_points_at_the_module():
    with pytest.raises(g.ShapeError, match=r"module 1.0 \(Linear\).*2x3 and 4x1"):
        from_torch(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.Linear(4, 1))), 2)


def test_a_custom_layer_is_refused():
    class Same(g.CustomLayer):
        def output_shape(self, shape):
            return shape

    with pytest.raises(ValueError, match=r"layer 0 \(Same\) cannot be written as PyTorch"):
        to_torch(g.Network(2, Same()))
