"""Runs a module, and has `torch.export` trace it, with the module left as it was."""

import contextlib
import copy
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.nn.modules import transformer

from grenade._base.errors import ShapeError
from grenade._base.naming import name_in
from grenade._base.shapes import Shape, has_time
from grenade.interop._torch import operators, stand_ins
from grenade.interop._torch.exactness import ReadOnly, UnsupportedError, keeping_no_state, restoring

EXAMPLE_BATCH, EXAMPLE_STEPS = 2, 11
PREFIX = "module."
"""Begins each path in an exported program."""

_CELLS = {nn.LSTMCell: "lstm", nn.GRUCell: "gru", nn.RNNCell: "rnn_{0.nonlinearity}"}
_STACKS = nn.LSTM, nn.GRU, nn.RNN


def is_sequential(module: nn.Module) -> bool:
    """Whether it runs its members in turn, and does nothing else."""
    methods = "forward", "__call__", "_call_impl", "__iter__"
    return isinstance(module, nn.Sequential) and all(
        name not in vars(module) and getattr(type(module), name) is getattr(nn.Sequential, name)
        for name in methods
    )


class Subject(nn.Module):
    """The module, as it is imported. It takes a batch of each input, by tag."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, batches: dict[str, Tensor]) -> Any:
        is_traced = torch.compiler.is_exporting()
        with contextlib.ExitStack() as stack:
            if is_traced:
                mode = stand_ins.StandIns(self.module)
                stack.enter_context(keeping_no_state(self.module, mode.was_read))
                stack.enter_context(mode)
            if "" not in batches:
                return self.module(**{name_in(tag): x for tag, x in batches.items()})
            if not is_sequential(self.module):
                return _as_layer(self.module, batches[""], is_alone=True)
            x = batches[""]
            for member in self.module._modules.values():
                x = _as_layer(member, x)
                x = stand_ins.end_member(x) if is_traced and isinstance(x, Tensor) else x
            return x


def _as_layer(module: Any, x: Any, *, is_alone: bool = False) -> Any:
    """Alone or in a `Sequential`, a recurrent module gives each step's output."""
    if type(module) in _STACKS:
        if not (module.batch_first or is_alone):
            raise UnsupportedError(f"its {type(module).__name__} needs batch_first=True")
        return module(x)[0] if module.batch_first else module(x.transpose(0, 1))[0].transpose(0, 1)
    if type(module) in _CELLS and x.ndim == 3:
        zeros = x.new_zeros(1, x.shape[0], module.hidden_size)
        first = (zeros, zeros) if isinstance(module, nn.LSTMCell) else zeros
        run = getattr(torch, _CELLS[type(module)].format(module))
        return run(x, first, [*module.parameters()], module.bias, 1, 0, False, False, True)[0]
    if is_sequential(module) and any(type(it) in (*_STACKS, *_CELLS) for it in module.modules()):
        for member in module:
            x = _as_layer(member, x)
        return x
    return module(x)


@contextlib.contextmanager
def _in_mode(module: nn.Module, *, training: bool) -> Iterator[None]:
    """In training, parts stay in `eval` if they are frozen, or if the module is in training."""
    modes = {part: part.training for part in module.modules()}
    is_fast = torch.backends.mha.get_fastpath_enabled()
    try:
        if not (training and module.training):
            module.train(training)
            for part in filter(_is_frozen, modes):
                part.training &= modes[part]
        torch.backends.mha.set_fastpath_enabled(False)
        with (
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
            mock.patch.object(transformer, "_detect_is_causal_mask", _stated_hint, create=True),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(is_fast)
        for part, mode in modes.items():
            part.training = mode


def _is_frozen(module: nn.Module) -> bool:
    own = [*module.parameters(recurse=False)]
    return bool(own) and not any(each.requires_grad for each in own)


def _stated_hint(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """A transformer would read its mask to find this hint, which `torch.export` cannot trace."""
    return is_causal is True


def run(module: nn.Module, batches: dict[str, Tensor], *, training: bool = False) -> Any:
    """On copies of the inputs, and of the arrays that a call may change."""
    tables = [table for part in module.modules() for table in (part._buffers, part._parameters)]
    with _in_mode(module, training=training), restoring(tables):
        guard = ReadOnly(module)
        for part in module.modules():
            part._buffers.update({k: x.clone() for k, x in part._buffers.items() if x is not None})
            if isinstance(part, nn.Embedding) and part.max_norm:  # it scales its rows in place
                part.weight = copy.deepcopy(part.weight)
        with guard:
            return Subject(module)({tag: x.clone() for tag, x in batches.items()})


def examples(
    module: nn.Module, inputs: Mapping[str, Shape], dtypes: Any, batch: int, steps: int
) -> dict[str, Tensor]:
    """Ones suit indices, masks and lengths alike."""
    device = next((each.device for each in module.parameters()), None)
    shapes = ((steps if isinstance(n, str) else n for n in shape) for shape in inputs.values())
    return {
        tag: torch.ones(batch, *shape, dtype=dtype, device=device)
        for tag, shape, dtype in zip(inputs, shapes, dtypes, strict=True)
    }


def input_dtypes(
    module: nn.Module, inputs: Mapping[str, Shape], floats: torch.dtype
) -> tuple[tuple[torch.dtype, ...], Any]:
    """A shape does not say what an input holds. These are the first dtypes that the module runs
    on, with its outputs then."""
    choices = itertools.product([floats, torch.int64, torch.bool], repeat=len(inputs))
    errors = []
    for dtypes in sorted(choices, key=lambda each: len(each) - each.count(floats))[:100]:
        batches = examples(module, inputs, dtypes, EXAMPLE_BATCH, EXAMPLE_STEPS)
        for each in batches, {tag: torch.zeros_like(x) for tag, x in batches.items()}:
            try:
                return dtypes, run(module, each)
            except UnsupportedError:
                raise
            except Exception as error:
                errors.append(error)
    raise ShapeError(
        f"it does not run on samples of that shape{_place_of(errors[0], module)}:"
        f" {errors[0]!s:.300}"
    )


def _place_of(error: Exception, module: nn.Module) -> str:
    """The innermost part whose code raised it."""
    paths, place, trace = (
        {id(part): path for path, part in module.named_modules()},
        "",
        error.__traceback__,
    )
    while trace:
        if path := paths.get(id(part := trace.tb_frame.f_locals.get("self"))):
            place = f", at module {path} ({type(part).__name__})"
        trace = trace.tb_next
    return place


def exported(
    module: nn.Module, inputs: Mapping[str, Shape], batches: dict[str, Tensor], *, training: bool
) -> tuple[ExportedProgram, list[Any]]:
    """In core operators, with the conditions on its free sizes that decided what it does."""
    free = {
        tag: {0: Dim.AUTO} | ({1: Dim.DYNAMIC} if has_time(shape) else {})
        for tag, shape in inputs.items()
    }
    table = torch.export.default_decompositions()
    for each in [each for each in table if operators.name_of(each) in operators.KEPT_WHOLE]:
        del table[each]
    try:
        with _in_mode(module, training=training):
            program = torch.export.export(
                Subject(module), (batches,), dynamic_shapes=(free,), strict=False
            )
            shapes = inputs_of(program)[0].meta["val"].fake_mode.shape_env
            conditions = [guard.expr for guard in shapes.guards]
            return program.run_decompositions(table), conditions
    except UnsupportedError as error:
        raise UnsupportedError(f"it cannot be traced{_place_of(error, module)}: {error}") from None
    except Exception as error:
        raise UnsupportedError(
            f"torch.export cannot trace it{_place_of(error, module)}: {error!s:.400}"
        ) from None


def inputs_of(program: ExportedProgram) -> list[Any]:
    names = program.graph_signature.user_inputs
    return [node for node in program.graph.nodes if node.name in names]
