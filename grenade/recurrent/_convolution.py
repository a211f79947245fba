from dataclasses import KW_ONLY, replace
from typing import Literal

from jaxtyping import Float

from grenade._base.shapes import Shape, slide
from grenade._base.types import INT64, Floats
from grenade._base.window import Slider, require_window
from grenade._model.built_in import Bias, bias_setting, built_in
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer, weight_and_bias
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._convolution import lower_convolution, require_groups
from grenade.layers._rules import require_features, require_sequence


@built_in
class Convolution1D(Layer):
    """(steps, channels) to (steps', filters): PyTorch's Conv1d, with time as the first axis.

    y[t, f] = bias[f] + Σ weight[f, c, i] x[t stride + i dilation - padding, c]. With "causal"
    padding an output sees no later input; at a stride of 1 the layer then keeps its latest inputs
    as the state "history", and so can run a step at a time.
    """

    channels: int
    filters: int
    kernel: int
    _: KW_ONLY
    stride: int = 1
    padding: int | Literal["same", "valid", "causal"] = 0
    dilation: int = 1
    groups: int = 1
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_groups(self, self.channels, self.filters, self.groups)
        require_window(self, self.kernel, self.stride, self.dilation, self.padding)

    @property
    def weight(self) -> Float[Floats, "filters channels_in_group kernel"]:
        """Of shape (filters, channels / groups, kernel)."""
        return self.parameters["weight"]

    @property
    def _slider(self) -> Slider:
        return Slider(self.kernel, self.stride, self.dilation).padded(self.padding)

    @property
    def _history(self) -> int:
        return self._slider.before if self.padding == "causal" and self.stride == 1 else 0

    def _output_shape(self, shape: Shape) -> Shape:
        require_sequence(self, shape)
        require_features(self, shape, "channels")
        if isinstance(shape[0], int) and not self._slider.fits(shape[0]):
            raise self._mismatch(
                f"expects a sequence that holds its window of {self._slider.span} steps,"
                f" gets {shape[0]}",
                "use a smaller kernel, or more padding",
            )
        return self._slider.outputs(shape[0]), self.filters

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        weight = (self.filters, self.channels // self.groups, self.kernel)
        declared = weight_and_bias(self.init, weight, self.filters if vars(self)["bias"] else None)
        if self._history:
            declared["history"] = Declaration((self._history, self.channels), role="state")
        return declared

    def _why_not_streaming(self) -> str | None:
        if self._history or self._slider == Slider(dilation=self.dilation):
            return None
        return 'it needs padding="causal" and a stride of 1'

    def _remark(self, shape: Shape) -> str:
        dropped = self._slider.dropped(shape[0]) if isinstance(shape[0], int) else 0
        return f"drops the last {dropped} of {shape[0]} steps" if dropped else ""

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        steps, slider, lead = self._output_shape(x.shape)[0], self._slider, self._history
        whole, lengths = graph.masked(x, x.lengths), x.lengths
        if lengths and (slider.offset, slider.stride) != (0, 1):
            lengths = graph.buffer(x.samples, INT64)
            sizes = {"batch": x.batch, "offset": slider.offset, "stride": slider.stride}
            graph.emit("slide_lengths", lengths=x.lengths, result=lengths, **sizes)
        if lead:
            whole, slider = self._after_history(graph, whole), slider._replace(before=0)
        # As an image of one row, it runs on the kernels of Convolution.
        columns = graph.transpose(whole)
        image = columns.reshaped((self.channels, 1, whole.shape[0]))
        shape, sliders = (self.filters, 1, steps), (Slider(), slider)
        result, undo = lower_convolution(graph, image, shape, sliders, self.groups)
        y = graph.transpose(result.reshaped((self.filters, steps)))

        def backward(dy: Value) -> Value:
            dx = graph.transpose(undo(graph.transpose(dy).reshaped(shape)).reshaped(columns.shape))
            if lead and (dhistory := graph.state_gradient("history")):
                graph.reframe(dx, dhistory, 0, 0)
            return graph.masked(
                graph.reframe(dx, graph.like(x), -lead, 0) if lead else dx, x.lengths
            )

        return replace(y, lengths=lengths), backward

    def _after_history(self, graph: Lowering, x: Value) -> Value:
        """x with the history before it. The latest steps of both become the next history."""
        lead = self._history
        whole = graph.like(x, (slide(x.shape[0], lead, 1), self.channels))
        graph.reframe(x, whole, lead, 0)
        graph.reframe(graph.initial_state("history", x), whole, 0, 0, keep=True)
        if final := graph.final_state("history"):
            graph.move_steps("last_steps", whole, final, steps=x.steps, count=lead, lead=lead)
        return whole
