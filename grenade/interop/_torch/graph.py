"""Any module that `torch.export` can trace, interpreted on traced arrays."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

import grenade as g
from grenade._base.naming import name_in, tagged
from grenade._base.shapes import Inputs, Shape, has_time
from grenade._base.types import FLOAT32, FLOAT64
from grenade._model.parameter import unlearned
from grenade._program.operators import apply
from grenade.interop._importing import ForeignGraph, network_of
from grenade.interop._torch import operators
from grenade.interop._torch.exactness import UnsupportedError, require_no_hooks, require_whole_ties

_EXAMPLE_BATCH, _EXAMPLE_STEPS = 2, 11


def read(module: nn.Module, shape: Inputs) -> g.Network:
    name = type(module).__name__
    try:
        for part in module.modules():
            require_no_hooks(part)
        require_whole_ties(module)
        return network_of(_graph(module, tagged(shape)))
    except (UnsupportedError, ValueError) as error:
        raise ValueError(f"{name} cannot be converted: {error}") from None


def _array(tensor: torch.Tensor) -> Any:
    if tensor.is_meta or tensor.is_complex() or tensor.layout != torch.strided:
        raise UnsupportedError("one of its arrays holds no real numbers")
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor).numpy()


def _graph(module: nn.Module, inputs: dict[str, Shape]) -> ForeignGraph:
    tensors = dict(itertools.chain(module.named_parameters(), module.named_buffers()))
    keys, parameters = {id(tensor): key for key, tensor in tensors.items()}, {}
    for key, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.numel():
            parameters[key] = g.Parameter(tuple(tensor.shape))
            if not isinstance(tensor, nn.Parameter) or not tensor.requires_grad:
                role = "frozen" if isinstance(tensor, nn.Parameter) else "buffer"
                parameters[key] = unlearned(parameters[key], role)
    arrays = {key: _array(tensors[key]) for key in parameters}
    state = module.state_dict(keep_vars=True)
    notes = {
        "_state_keys": {
            key: [k for k, it in state.items() if keys.get(id(it)) == key] for key in parameters
        },
        "_other_state": {
            k: _array(it).copy() for k, it in state.items() if keys.get(id(it)) not in parameters
        },
    }
    floats = [tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()]
    examples = _examples(module, inputs, floats[0] if floats else torch.float32)
    programs = {mode: _exported(module, inputs, examples, mode) for mode in (False, True)}
    is_one = programs[False].graph_module.code == programs[True].graph_module.code

    def run(weights: Mapping[str, Any], batches: dict[str, Any]) -> Any:
        given = [batches[tag].astype(operators.kind_of(x.dtype)) for tag, x in examples.items()]
        return _interpreted(programs[not is_one and g.training()], module, keys, weights, given)

    dtype = FLOAT64 if torch.float64 in floats else FLOAT32
    is_fixed = any(isinstance(n.meta["val"].shape[0], int) for n in _inputs_of(programs[False]))
    batch = _EXAMPLE_BATCH if is_fixed else 1
    alike: dict[str, list[str]] = {}
    for (tag, shape), node in zip(inputs.items(), _inputs_of(programs[False]), strict=True):
        if has_time(shape):
            alike.setdefault(str(node.meta["val"].shape[1]), []).append(tag)
    name = type(module).__name__
    return ForeignGraph(
        name, run, inputs, parameters, arrays, dtype, batch, notes, (*alike.values(),)
    )


def _inputs_of(program: ExportedProgram) -> list[Any]:
    names = program.graph_signature.user_inputs
    return [node for node in program.graph.nodes if node.name in names]


@contextlib.contextmanager
def _in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """In training, a module that is in training already keeps any parts that it holds in `eval`."""
    modes, is_fast = (
        {part: part.training for part in module.modules()},
        torch.backends.mha.get_fastpath_enabled(),
    )
    try:
        if not (training and module.training):
            module.train(training)
        torch.backends.mha.set_fastpath_enabled(False)
        with (
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(is_fast)
        for part, mode in modes.items():
            part.training = mode


def _arguments(examples: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (
        ((examples[""],), {})
        if "" in examples
        else ((), {name_in(t): x for t, x in examples.items()})
    )


def _examples(module: nn.Module, inputs: dict[str, Shape], floats: Any) -> dict[str, torch.Tensor]:
    """A shape does not say what an input holds, so this finds the first types that it runs on."""
    device, errors = next((each.device for each in module.parameters()), None), []
    choices = itertools.product([floats, torch.int64, torch.bool], repeat=len(inputs))
    for dtypes in itertools.islice(sorted(choices, key=lambda it: len(it) - it.count(floats)), 100):
        examples = {
            tag: torch.zeros(
                _EXAMPLE_BATCH,
                *(_EXAMPLE_STEPS if isinstance(n, str) else n for n in shape),
                dtype=dtype,
                device=device,
            )
            for (tag, shape), dtype in zip(inputs.items(), dtypes, strict=True)
        }
        positional, named = _arguments(examples)
        try:
            with _in_mode(module, False):
                outputs = module(*positional, **named)
        except Exception as error:
            errors.append(error)
            continue
        _require_own_gradients(outputs)
        return examples
    raise UnsupportedError(f"it does not run on samples of that shape: {errors[0]!s:.300}")


def _require_own_gradients(outputs: Any) -> None:
    waiting, seen = [getattr(y, "grad_fn", None) for y in pytree.tree_leaves(outputs)], set()
    while waiting:
        if isinstance(node := waiting.pop(), torch.autograd.function.BackwardCFunction):
            raise UnsupportedError(
                f"{type(node).__name__} is a gradient of its own, which would be lost"
            )
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]


def _exported(
    module: nn.Module, inputs: dict[str, Shape], examples: Any, training: bool
) -> ExportedProgram:
    free: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tag, shape in inputs.items():
        free[examples[tag]] = {0: Dim.AUTO} | ({1: Dim.DYNAMIC} if has_time(shape) else {})
    table = torch.export.default_decompositions()
    for each in [each for each in table if operators.name_of(each) in operators.KEPT_WHOLE]:
        del table[each]
    try:
        with _in_mode(module, training):
            program = torch.export.export(
                module, *_arguments(examples), dynamic_shapes=free, strict=False
            )
            return program.run_decompositions(table)  # type: ignore[no-any-return]
    except Exception as error:
        raise UnsupportedError(f"torch.export cannot trace it: {error!s:.400}") from None


def _interpreted(
    program: ExportedProgram, module: nn.Module, keys: Any, weights: Any, given: list[Any]
) -> Any:
    values: dict[Any, Any] = {}
    owners: dict[Any, str] = {}
    nodes, inputs = [*program.graph.nodes], iter(given)
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=False):
        if spec.kind == InputKind.USER_INPUT:
            values[node] = next(inputs)
            continue
        path, _, name = str(spec.target).rpartition(".")
        is_held = spec.kind in (InputKind.PARAMETER, InputKind.BUFFER)
        tensor: Any = (
            getattr(module.get_submodule(path), name)
            if is_held
            else program.constants[str(spec.target)]
        )
        key = owners[node] = keys.get(id(tensor), "")
        values[node] = weights[key] if key in weights else g.constant(_array(tensor))
    results: Any = nodes[-1].args[0]
    wanted = []
    for result, spec in zip(results, program.graph_signature.output_specs, strict=True):
        is_statistic = str(spec.target).endswith(
            ("running_mean", "running_var", "num_batches_tracked")
        )
        if spec.kind == OutputKind.USER_OUTPUT:
            wanted.append(result)
        elif spec.kind != OutputKind.USER_INPUT_MUTATION and not is_statistic:
            raise ValueError(f"its forward changes {spec.target}")
    needed = {each for each in wanted if isinstance(each, torch.fx.Node)}
    for node in reversed(nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    for node in (each for each in nodes if each in needed and each not in values):
        values[node] = _result(node, values, owners)
    return _as_outputs(
        pytree.tree_unflatten([values.get(y) for y in wanted], program.call_spec.out_spec)
    )


def _result(node: Any, values: dict[Any, Any], owners: dict[Any, str]) -> Any:
    arguments, named = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    name, stack = operators.name_of(node.target), node.meta.get("nn_module_stack") or {"": ("", "")}
    place = f" in {path}" if (path := [*stack.values()][-1][0]) else ""
    try:
        if name == "_native_batch_norm_legit_functional":
            x, weight, bias, _, _, _, momentum, eps = arguments
            statistics = [owners[each] for each in node.args[3:5]]
            return [apply("batch_norm", x, weight, bias, statistics, momentum, eps)]
        if name not in operators.OPERATORS:
            raise ValueError("there is no rule for it")
        y = operators.OPERATORS[name](
            *arguments, **{k: v for k, v in named.items() if k not in operators.IGNORED}
        )
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(f"the operation {name}{place}: {error}") from None
    example = node.meta.get("val")
    return y.astype(operators.kind_of(example.dtype)) if isinstance(example, torch.Tensor) else y


def _as_outputs(tree: Any) -> Any:
    """One array, or a dict by name. Those of a tuple are named by their places."""
    pairs = pytree.tree_flatten_with_path(tree)[0]
    names = (
        "_".join(
            str(getattr(key, "key", getattr(key, "idx", getattr(key, "name", "")))) for key in path
        )
        for path, _ in pairs
    )
    found = {name: y for name, (_, y) in zip(names, pairs, strict=True) if y is not None}
    if not found:
        raise ValueError("it returns no tensor")
    return found if len(found) > 1 or type(tree) is dict else next(iter(found.values()))
