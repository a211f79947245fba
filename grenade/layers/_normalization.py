from dataclasses import KW_ONLY

from jaxtyping import Float

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, feature_axis
from grenade._base.sizes import volume
from grenade._base.tensors import Tensors
from grenade._base.types import Floats
from grenade._model.built_in import Bias, Shadowed, bias_setting, built_in
from grenade._model.declarations import Declaration, ones, zeros
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._rules import require_features


@built_in
class BatchNorm(Layer):
    """y = weight (x - mean) / √(variance + eps) + bias, for each feature along the feature axis.

    In training, the mean and variance are the batch's, over all its real steps or pixels, and each
    update moves the buffers `running_mean` and `running_var` a share `momentum` towards them. In
    inference, those buffers are used. Without `affine` there is no weight or bias.
    """

    features: int
    _: KW_ONLY
    eps: float = 1e-5
    momentum: Shadowed[float, Tensors] = Shadowed(0.1, vars(Layer)["momentum"].fget)
    affine: bool = True

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features)
        require_positive(self, eps=self.eps)
        require_between(self, 0, 1, momentum=vars(self)["momentum"])

    @property
    def weight(self) -> Float[Floats, " features"] | None:
        """Of shape (features,), if it is affine."""
        return self.parameters.get("weight")

    @property
    def bias(self) -> Float[Floats, " features"] | None:
        """Of shape (features,), if it is affine."""
        return self.parameters.get("bias")

    def _output_shape(self, shape: Shape) -> Shape:
        require_features(self, shape, "features", feature_axis(shape))
        return shape

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        size = (self.features,)
        affine = {"weight": Declaration(size, ones), "bias": Declaration(size, zeros)}
        return (affine if self.affine else {}) | {
            "running_mean": Declaration(size, zeros, "buffer"),
            "running_var": Declaration(size, ones, "buffer"),
        }

    def _respects_padding(self, shape: Shape) -> bool:
        return feature_axis(shape) != 0

    @property
    def _tracked_features(self) -> int:
        return self.features

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        weight, dweight = graph.optional("weight")
        bias, dbias = graph.optional("bias")
        y, saved, axis = graph.like(x), graph.buffer(3 * self.features), feature_axis(x.shape)
        # Each step of a sequence counts as a sample.
        rows = volume(x.shape[:axis])
        padded = x if x.lengths else graph.folded or x
        # The rows for each step of the sequence whose lengths apply.
        repeats = volume(x.shape[1:axis]) if padded is x else rows * padded.step_size
        common = {
            "x": x,
            "weight": weight,
            "saved": saved,
            "lengths": padded.lengths,
            "batch": x.samples * rows,
            "steps": padded.steps,
            "repeats": repeats,
            "features": self.features,
            "inner": volume(x.shape[axis + 1 :]),
        }
        if graph.training:
            statistics = {"statistics": graph.batch_statistics()}
        else:
            statistics = {
                "mean": graph.running("running_mean"),
                "variance": graph.running("running_var"),
            }
        graph.emit("batch_norm", bias=bias, y=y, epsilon=self.eps, **statistics, **common)

        def backward(dy: Value) -> Value:
            dx = graph.like(x)
            results = {"dx": dx, "dweight": dweight, "dbias": dbias}
            graph.emit("batch_norm_backward", dy=dy, fixed=not graph.training, **results, **common)
            return dx

        return y, backward

    def _track(self, graph: Lowering, port: str) -> None:
        graph.emit(
            "track_statistics",
            statistics=graph.batch_statistics(),
            mean=graph.running("running_mean", port),
            variance=graph.running("running_var", port),
            features=self.features,
            momentum=vars(self)["momentum"],
        )


@built_in
class LayerNorm(Layer):
    """y = weight (x - mean) / √(variance + eps) + bias, with both taken along the last axis.

    Without `elementwise_affine` there is no weight or bias.
    """

    features: int
    _: KW_ONLY
    eps: float = 1e-5
    elementwise_affine: bool = True
    bias: Bias = bias_setting()

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features)
        require_positive(self, eps=self.eps)

    @property
    def weight(self) -> Float[Floats, " features"] | None:
        """Of shape (features,), if it is affine."""
        return self.parameters.get("weight")

    def _output_shape(self, shape: Shape) -> Shape:
        require_features(self, shape, "features")
        return shape

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        draws = {"weight": ones, "bias": zeros} if vars(self)["bias"] else {"weight": ones}
        declared = {name: Declaration((self.features,), draw) for name, draw in draws.items()}
        return declared if self.elementwise_affine else {}

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        weight, dweight = graph.optional("weight")
        bias, dbias = graph.optional("bias")
        y, normalized = graph.like(x), graph.like(x)
        common = {
            "weight": weight,
            "normalized": normalized,
            "scales": graph.buffer(x.rows),
            "rows": x.rows,
            "columns": x.columns,
        }
        graph.emit("layer_norm", x=x, bias=bias, y=y, epsilon=self.eps, **common)

        def backward(dy: Value) -> Value:
            dx = graph.like(x)
            graph.sum_rows(dy, dweight, factor=normalized)
            graph.sum_rows(dy, dbias)
            graph.emit("layer_norm_backward", dy=dy, dx=dx, **common)
            return dx

        return y, backward
