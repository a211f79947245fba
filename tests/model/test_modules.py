import copy
import dataclasses
import pickle

import numpy as np
import pytest
from jaxtyping import Float

import grenade as g
from tests.checks import kernels_in, step_plan

RNG = np.random.default_rng(0)
X = RNG.normal(size=(9, 4))


class Gated(g.Module):
    def __init__(self, width):
        self.norm = g.LayerNorm(width)
        self.ups = [g.FullyConnected(width, 2 * width), {"spare": g.FullyConnected(2, 2)}]
        self.gain = g.Parameter((width,), init=1.5)

    def forward(self, x):
        a, b = np.split(self.ups[0](self.norm(x)), 2, axis=-1)
        return x + self.gain * np.tanh(a) * b


class Holder(g.Module):
    def __init__(self, init):
        self.p = g.Parameter((2, 3), init=init)

    def forward(self, x):
        return self.p


def built(*layers, shape=4):
    return g.Network(shape, *layers, seed=0, dtype=np.float64)


def test_keys_follow_the_attributes_and_parts_hold_their_weights():
    net = built(Gated(4))
    assert list(net.parameters) == [
        "0.gain",
        *(
            f"0.{part}.{name}"
            for part in ("norm", "ups.0", "ups.1.spare")
            for name in ("weight", "bias")
        ),
    ]
    module = net[0]
    np.testing.assert_array_equal(module.gain, 1.5)
    np.testing.assert_array_equal(
        module.ups[1]["spare"].weight, net.parameters["0.ups.1.spare.weight"]
    )
    np.testing.assert_allclose(net.predict(X), module.forward(X))
    np.testing.assert_allclose(module(X), module.forward(X))
    assert "not called" in net._repr_html_()
    g.check_gradients(Gated(4), 4)


def test_a_part_that_is_never_called_keeps_its_weights_and_runs_once_placed():
    net = built(Gated(4))
    spare = net.train(g.SGD(0.1), X, X)[0].ups[1]["spare"]
    assert pickle.loads(pickle.dumps(spare)).parameters == net[0].ups[1]["spare"].parameters
    with pytest.raises(g.ShapeError, match=r"initialized\(shape\)"):
        spare(X[:, :2])
    np.testing.assert_allclose(
        spare.initialized(2)(X[:, :2]), X[:, :2] @ spare.weight.T + spare.bias
    )


def test_it_loads_its_twin_s_state_dict_and_has_its_gradients():
    torch = pytest.importorskip("torch")
    twin = torch.nn.Module()
    twin.norm, twin.gain = torch.nn.LayerNorm(4), torch.nn.Parameter(torch.randn(4))
    spare = torch.nn.ModuleDict({"spare": torch.nn.Linear(2, 2)})
    twin.ups = torch.nn.ModuleList([torch.nn.Linear(4, 8), spare])
    module = Gated(4).initialized(4, dtype=np.float64).with_parameters(twin.double().state_dict())
    a, b = twin.ups[0](twin.norm(x := torch.tensor(X))).chunk(2, -1)
    (x + twin.gain * a.tanh() * b).sum().backward()
    gradients, _ = module.run_backwards(module.run_forwards(X)[0], np.ones_like(X))
    for name, parameter in twin.named_parameters():
        np.testing.assert_allclose(
            gradients[name], 0 if "spare" in name else parameter.grad, atol=1e-12
        )


def test_a_part_called_twice_shares_its_weights_and_two_attributes_do_not():
    class Twice(g.Module):
        def __init__(self):
            self.a = self.b = g.FullyConnected(4, 4)

        def forward(self, x):
            return self.b(self.a(np.tanh(self.a(x))))

    module = built(Twice())[0]
    assert not np.array_equal(module.a.weight, module.b.weight)
    g.check_gradients(Twice(), 4)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_head_tied_to_a_table_trains_every_row(sparse):
    class Tied(g.Module):
        def __init__(self):
            self.table = g.Embedding(6, 3, sparse=sparse)

        def forward(self, tokens):
            return self.table(tokens) @ self.table.weight.T

    g.check_gradients(Tied(), ("time",))
    net, tokens = built(Tied(), shape=("time",)), np.array([[0, 1, 1]])
    trainer = g.Trainer(net, g.SGD(0.1), g.CrossEntropy())
    trainer.step(tokens, tokens)
    expected = net.parameters - 0.1 * net.back_propagate(tokens, tokens, g.CrossEntropy())
    assert (trainer.network.parameters - expected).norm() < 1e-12
    assert (trainer.network[0].table.weight != net[0].table.weight).all()


def test_large_shared_weights_train_alike_on_one_sample():
    class Deep(g.Module):
        def __init__(self):
            self.layer = g.FullyConnected(300, 300)

        def forward(self, x):
            return self.layer(np.tanh(self.layer(x)))

    net, x = built(Deep(), shape=300), RNG.normal(size=300)
    trainer = g.Trainer(net, g.SGD(0.1), g.MeanSquaredError())
    trainer.step(x, x)
    expected = net.train(g.SGD(0.1), x, x, g.MeanSquaredError())
    assert (trainer.network.parameters - expected.parameters).norm() < 1e-12


def test_each_call_of_a_batch_norm_moves_its_statistics_in_order():
    class Twice(g.Module):
        def __init__(self):
            self.norm = g.BatchNorm(4)

        def forward(self, x):
            return self.norm(x) + self.norm(3 * x + 1)

    still, alone = g.SGD(0.0), built(g.BatchNorm(4))
    expected = alone.train(still, X, X).train(still, 3 * X + 1, X)[0].buffers
    assert (built(Twice()).train(still, X, X)[0].norm.buffers - expected).norm() < 1e-12


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}])
def test_it_may_be_a_dataclass_with_attributes_of_any_name(options):
    @dataclasses.dataclass(**options)
    class Repeated(g.Module):
        steps: int
        momentum: float
        parameters: g.Layer
        dtype: str = "mine"

        def forward(self, x):
            for _ in range(self.steps):
                x = self.momentum * self.parameters(x)
            return x

    module = Repeated(2, 0.5, g.FullyConnected(4, 4))
    trainer = g.Trainer(built(module), g.SGD(0.1), g.MeanSquaredError())
    trainer.fit(X, X, epochs=3)
    net = trainer.network
    assert (net.steps, net[0].steps, net[0].momentum, net[0].dtype) == (3, 2, 0.5, "mine")
    np.testing.assert_allclose(net(X), 0.5 * net[0].parameters(0.5 * net[0].parameters(X)))
    assert (
        module
        == Repeated(2, 0.5, g.FullyConnected(4, 4))
        != Repeated(3, 0.5, g.FullyConnected(4, 4))
    )
    assert net[0] != built(module)[0] == built(module)[0]
    assert len({module, copy.copy(module)}) == 1
    g.check_gradients(module, 4)


def test_it_is_a_value():
    class Shifted(g.Module):
        def __init__(self, shift):
            self.shift = shift

        def forward(self, x):
            return x + self.shift

    module = Shifted(shift := np.ones(4))
    net = built(module)
    shift[:], module.shift = 5, 7
    np.testing.assert_array_equal(net.predict(X), X + 1)
    with pytest.raises(AttributeError, match="immutable"):
        net[0].shift = 2
    twin = pickle.loads(pickle.dumps(net := built(Gated(4))))
    assert twin == net != built(Gated(4)).train(g.SGD(0.1), X, -X)


def test_it_goes_wherever_a_layer_does():
    trained = built(Gated(4)).train(g.SGD(0.1), X, -X)[0]
    net = built(g.Frozen(trained), g.Residual(g.Lambda(np.sin)), g.EachStep(Gated(4)), shape=(3, 4))
    x = X.reshape(3, 3, 4)
    hidden = trained(X) + np.sin(trained(X))
    np.testing.assert_allclose(net(x), net[2].block(hidden).reshape(x.shape))
    after = net.train(g.SGD(0.1), x, -x)
    assert after[0].parameters == trained.parameters
    assert after[2].parameters != net[2].parameters


def test_a_dense_network_as_a_module_is_the_built_in_s_plan():
    class Dense(g.Module):
        def __init__(self):
            self.weight, self.bias = g.Parameter((5, 4), init="glorot"), g.Parameter(5)
            self.head = g.FullyConnected(5, 4)

        def forward(self, x):
            return self.head(np.tanh(self.weight @ x + self.bias))

    def operations(*layers):
        trainer = g.Trainer(built(*layers), g.Adam(0.1), g.MeanSquaredError())
        names = kernels_in(step_plan(trainer, X, X).instructions)
        return sorted(name.replace("activate_backward", "chain") for name in names)

    assert operations(Dense()) == operations(
        g.FullyConnected(4, 5), g.Tanh(), g.FullyConnected(5, 4)
    )


def test_state_flows_between_recurrent_parts():
    class Halves(g.Module):
        def __init__(self):
            self.lstm = g.LSTM(4, 3)

        def forward(self, x):
            state, first = self.lstm.run_sequence(x[:2])
            return np.concatenate([first, self.lstm.run_sequence(x[2:], state=state)[1]])

    net, x = built(Halves(), shape=(5, 4)), RNG.normal(size=(2, 5, 4))
    np.testing.assert_allclose(net(x), g.Network(("time", 4), net[0].lstm, dtype=np.float64)(x))
    g.check_gradients(Halves(), (5, 4))


def test_training_is_a_plain_bool():
    net = built(g.Lambda(lambda x: x + 1 if g.training() is True else x))
    np.testing.assert_array_equal([net(X), net.run_forwards(X)[1]], [X, X + 1])
    np.testing.assert_array_equal(built(g.Frozen(net[0])).run_forwards(X)[1], X)


@pytest.mark.parametrize(
    ("init", "expected"),
    [(2, 2), (np.arange(3), [[0, 1, 2]] * 2), (lambda shape, rng: np.ones(shape), 1)],
)
def test_a_parameter_starts_as_its_init_says(init, expected):
    net = built(Holder(init))
    np.testing.assert_array_equal(net[0].p, expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net))(X), [net[0].p] * 9)


def test_annotations_are_enforced_while_tracing():
    class Pooled(g.Module):
        def __init__(self, axis):
            self.axis = axis

        def forward(self, x: Float[g.Array, "time width"]) -> Float[g.Array, " width"]:
            return x.mean(self.axis)

    assert built(Pooled(0), shape=("time", 4)).shapes[-1] == (4,)
    with pytest.raises(
        g.ShapeError, match=r'returns shape \(3,\), but its annotation says "width"'
    ):
        built(Pooled(1), shape=(3, 4))
    with pytest.raises(g.ShapeError, match=r"gets x of shape \(4,\)"):
        built(Pooled(0))


def test_a_size_error_points_at_the_user_s_line():
    with pytest.raises(g.ShapeError) as caught:
        built(g.FullyConnected(4, 5), Gated(4))
    assert caught.value.position == "1.norm"
    assert "test_modules.py:" in str(caught.value)
    assert "self.ups[0](self.norm(x))" in str(caught.value)
    assert "self.norm(x)" in str(caught.traceback[-1].statement)


class Adapted(g.FullyConnected):
    """It adds a part, and reads a setting and a weight of its own."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.extra, self.gain = g.FullyConnected(inputs, outputs, bias=False), 0.5

    def forward(self, x):
        return super().forward(x) + self.gain * self.extra(x) + self.bias / self.outputs

    def largest(self):
        return self.weight.max()


def test_a_subclass_of_a_built_in_layer_may_define_forward(tmp_path):
    net, x = g.Network(3, g.Sequential(Adapted(3, 2)), seed=0), np.eye(3)
    assert list(net.parameters) == ["0.0.weight", "0.0.bias", "0.0.extra.weight"]
    weight, bias, extra = net.parameters.values()
    expected = x @ (weight + 0.5 * extra).T + 1.5 * bias
    g.save(net, tmp_path / "net")
    alone = Adapted(3, 2).initialized(3).with_parameters(net[0][0].parameters)
    for each in net, g.load(tmp_path / "net"), pickle.loads(pickle.dumps(net)), alone:
        np.testing.assert_allclose(each(x), expected, atol=1e-6)
    np.testing.assert_array_equal(net[0][0].weight, weight)
    assert net[0][0].largest() == weight.max()
    assert repr(net[0][0]) == "Adapted(3, 2)"
    g.check_gradients(Adapted(3, 2), 3)


def test_a_layer_that_is_not_a_module_is_refused_at_once():
    class Doubled(g.Layer):
        def forward(self, x):
            return 2 * x

    with pytest.raises(NotImplementedError, match="Doubled must derive from Module"):
        g.Network(4, Doubled())


def test_so_may_one_of_a_block_or_of_a_layer_that_is_made_on_the_spot():
    class Twice(g.Sequential):
        def forward(self, x):
            return super().forward(super().forward(x)) + self[0](x)

    class Shifted(g.Relu):
        def forward(self, x):
            return super().forward(x - 1)

    assert g.Network(1, Twice(Shifted()))([5]) == 3 + 4
    twice = g.Network(1, Twice(g.Tanh(), g.Relu()))[0]
    assert (len(twice), [*map(repr, twice)], repr(twice[1])) == (2, ["Tanh()", "Relu()"], "Relu()")
    assert g.Network(1, g.Lambda(lambda x: Shifted()(x) + g.Relu().forward(x)))([5]) == 4 + 5


def test_a_transformer_block_has_pytorch_s_names():
    block = g.TransformerBlock(4, 2, activation=g.PRelu()).initialized(("time", 4), seed=0)
    found = {
        "linear1.weight": block.linear1.weight,
        "linear2.bias": block.linear2.bias,
        "norm1.weight": block.norm1.weight,
        "norm2.bias": block.norm2.bias,
        "self_attn.in_proj_weight": block.self_attn.in_proj_weight,
        "self_attn.out_proj.weight": block.self_attn.out_proj.weight,
        "activation.weight": block.activation.weight,
    }
    for key, array in found.items():
        np.testing.assert_array_equal(array, block.parameters[key])
    assert g.TransformerBlock(4, 2).linear1 == g.FullyConnected(4, 16)


def test_a_module_with_weights_gives_its_output_shape():
    class Scaled(g.Module):
        def __init__(self):
            self.gain = g.Parameter(3)

        def forward(self, x):
            return self.gain * x

    assert g.Sequential(Scaled().initialized(3)).output_shape((2, 3)) == (2, 3)
