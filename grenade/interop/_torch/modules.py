"""The layers that torch.nn lacks. Pickles of modules name these classes, so they must stay here."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import wrap_torch_function


class Concat(nn.Module):
    def __init__(self, *branches: nn.Module, dim: int) -> None:
        super().__init__()
        self.branches, self.dim = nn.ModuleList(branches), dim

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], self.dim)


class Merge(nn.Module):
    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        first, *others = [branch(x) for branch in self.branches]
        total: Tensor = sum(others, first)
        return total


class _Around(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.block(x)
        return y


class Residual(_Around):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Frozen(_Around):
    def __init__(self, block: nn.Module) -> None:
        super().__init__(block.requires_grad_(False).eval())

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class EachStep(_Around):
    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x.flatten(0, 1))
        return y.reshape(*x.shape[:2], *y.shape[1:])


class Outputs(_Around):
    """An nn.LSTM, nn.GRU or nn.RNN that returns its outputs without its final state."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


class Bidirectional(nn.Module):
    def __init__(self, ahead: nn.Module, behind: nn.Module, *, last: bool) -> None:
        super().__init__()
        self.ahead, self.behind, self.last = ahead, behind, last

    def forward(self, x: Tensor) -> Tensor:
        ahead, behind = self.ahead(x), self.behind(x.flip(1))
        halves = [ahead[:, -1], behind[:, -1]] if self.last else [ahead, behind.flip(1)]
        return torch.cat(halves, -1)


class LastStep(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, -1]


class Sinusoid(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin()


class Slice(nn.Module):
    def __init__(self, start: int, stop: int, *, dim: int) -> None:
        super().__init__()
        self.start, self.stop, self.dim = start, stop, dim

    def forward(self, x: Tensor) -> Tensor:
        return x.narrow(self.dim, self.start, self.stop - self.start)


class Embedding(nn.Embedding):
    """An embedding that also takes whole-valued floats."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.long())


class LastAxisBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).reshape(input.shape)


class Convolution1D(nn.Conv1d):
    """Over (batch, steps, channels), with `margins` of zeros before and after the steps."""

    margins = (0, 0)

    def forward(self, input: Tensor) -> Tensor:
        padded = nn.functional.pad(input.transpose(1, 2), self.margins)
        return super().forward(padded).transpose(1, 2)


class Pooling1D(nn.MaxPool1d):
    def forward(self, input: Tensor) -> Tensor:
        pooled: Tensor = super().forward(input.transpose(1, 2))
        return pooled.transpose(1, 2)


class AveragePooling1D(nn.AvgPool1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.transpose(1, 2)).transpose(1, 2)


class GlobalAveragePooling1D(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


class GlobalMaxPooling1D(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.max(1).values  # amax would share the gradient among ties


@wrap_torch_function(lambda cell, x, weights: (x,))
def _recur(cell: str, x: Tensor, weights: list[Any]) -> Tensor:
    """A cell that PyTorch lacks, over (batch, steps, inputs). `from_torch` sees it as one call."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    state, outputs = x.new_zeros(len(x), weight_hh.shape[1]), []
    for step in nn.functional.linear(x, weight_ih, bias_ih).unbind(1):
        back = nn.functional.linear(state, weight_hh, bias_hh)
        if cell == "linear":
            outputs.append(state := step + back)
        else:
            gates, candidate = step.tensor_split([back.shape[1]], 1)
            forget, admit, show = (gates + back).sigmoid().chunk(3, 1)
            state = forget * state + admit * candidate.tanh()
            outputs.append(show * state)
    return torch.stack(outputs, 1)


class LinearRecurrent(nn.RNNCell):
    """`BasicRecurrent` with no activation, over (batch, steps, inputs)."""

    def forward(self, x: Tensor) -> Any:  # type: ignore[override]
        return _recur("linear", x, [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh])


class PeepholeLSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self.weight_ih = nn.Parameter(torch.zeros(4 * hidden_size, input_size))
        self.weight_hh = nn.Parameter(torch.zeros(3 * hidden_size, hidden_size))
        self.bias_ih = nn.Parameter(torch.zeros(4 * hidden_size)) if bias else None

    def forward(self, x: Tensor) -> Any:
        return _recur("peephole", x, [self.weight_ih, self.weight_hh, self.bias_ih, None])
