"""An exported program as a graph of nodes on traced arrays."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

import grenade as g
from grenade._base.naming import tagged
from grenade._program.operators import apply
from grenade.interop._importing.graph import ForeignGraph, ForeignNode, Source, Values
from grenade.interop._torch import operators
from grenade.interop._torch.exactness import UnsupportedError
from grenade.interop._torch.tracing import PREFIX, is_sequential

_HALVES = torch.float16, torch.bfloat16


def array_of(tensor: Tensor, name: str) -> Any:
    if tensor.is_meta or tensor.is_complex() or tensor.layout != torch.strided:
        raise UnsupportedError(f"its {name} holds no real numbers")
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype in _HALVES else tensor).numpy()


def graph_of(
    program: ExportedProgram, module: nn.Module, tags: list[str], keys: Mapping[int, str]
) -> ForeignGraph:
    """`keys` has that of each weight, by the id of its tensor."""
    inputs, weights, constants = [], {}, {}
    for node, spec in zip(program.graph.nodes, program.graph_signature.input_specs, strict=False):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node.name)
            continue
        target = str(spec.target)
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            path, _, name = target.removeprefix(PREFIX).rpartition(".")
            tensor = getattr(module.get_submodule(path), name)
        else:
            tensor = program.constants[target]
        if id(tensor) in keys:
            weights[node.name] = keys[id(tensor)]
        elif node.users:
            constants[node.name] = array_of(tensor, target)
    outputs = _outputs(program)
    needed = set(outputs.values())
    for node in reversed(program.graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    calls = [node for node in program.graph.nodes if node in needed and node.op != "placeholder"]
    graph = ForeignGraph(
        [_foreign_node(node, module) for node in calls],
        dict(zip(tags, inputs, strict=True)),
        {tag: node.name for tag, node in outputs.items()},
        weights,
        constants,
        {},
    )
    dependents = graph.dependents()
    spine = [node for node in calls if node.name in dependents]
    joined = set(_joined(spine, module))
    graph.activations.update(_activations(spine))
    return graph._replace(nodes=[n._replace(joins=n.writes[0] in joined) for n in graph.nodes])


def _outputs(program: ExportedProgram) -> dict[str, Node]:
    """By tag. Those of a tuple are named by their places."""
    results, wanted = [*program.graph.nodes][-1].args[0], []
    for result, spec in zip(results, program.graph_signature.output_specs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            wanted.append(result)
        elif spec.kind != OutputKind.USER_INPUT_MUTATION:
            raise UnsupportedError(f"its forward changes {str(spec.target).removeprefix(PREFIX)}")
    tree = pytree.tree_unflatten(wanted, program.call_spec.out_spec)
    found = {
        "_".join(str(key).strip(".[']") for key in path): y
        for path, y in pytree.tree_flatten_with_path(tree)[0]
        if isinstance(y, Node)
    }
    if not found:
        raise UnsupportedError("it returns no tensor")
    return tagged(found if len(found) > 1 or type(tree) is dict else next(iter(found.values())))


def _modules_around(node: Node) -> dict[str, Source]:
    """Outermost first, by a key for each call of one. The imported module is not among them."""
    stack = node.meta.get("nn_module_stack") or {}
    return {
        call: Source(path.removeprefix(PREFIX), str(kind).rpartition(".")[2])
        for call, (path, kind) in stack.items()
        if path.startswith(PREFIX)
    }


def _is_leaf(module: nn.Module) -> bool:
    return isinstance(module, nn.MultiheadAttention) or not any(True for _ in module.children())


def _foreign_node(node: Node, module: nn.Module) -> ForeignNode:
    name, sources = operators.name_of(node.target), [*_modules_around(node).values()]
    place = f" in module {sources[-1].name} ({sources[-1].kind})" if sources else ""
    if not sources or not _is_leaf(module.get_submodule(sources[-1].name)):
        function = str(node.meta.get("torch_fn", ("", name))[1]).rpartition(".")[2].strip("_")
        path = f"{sources[-1].name}.{function}" if sources else function
        sources.append(Source(path, function.title().replace("_", "")))
    dtype = getattr(node.meta.get("val"), "dtype", None)
    if dtype in _HALVES and not any(each.dtype == dtype for each in module.parameters()):
        raise UnsupportedError(f"the operation {name}{place} rounds to {dtype}")
    return ForeignNode(
        f"the operation {name}{place}",
        tuple(sources),
        tuple(each.name for each in node.all_input_nodes),
        (node.name,),
        partial(_evaluate, node),
        measures=name in operators.OF_SHAPES,
        is_random=name in operators.RANDOM,
        is_double=dtype == torch.float64,
    )


def ends_member(node: Node) -> bool:
    return operators.name_of(node.target) == "end_member"


def _joined(spine: list[Node], module: nn.Module) -> Iterator[str]:
    """The nodes that are part of one call with the one before."""

    def call_of(node: Node) -> Any:
        for call, source in _modules_around(node).items():
            if _is_leaf(module.get_submodule(source.name)):
                return call
        return node.meta.get("torch_fn", node)

    is_one_layer = _is_leaf(module) and type(module).__module__.startswith("torch.")
    for before, node in itertools.pairwise(spine):
        if is_sequential(module):
            joins = not ends_member(before)
        else:
            joins = is_one_layer or call_of(before) == call_of(node)
        if joins:
            yield node.name


def _activations(spine: list[Node]) -> dict[str, list[Source]]:
    """A module's output is the first value that leaves its first call."""
    found: dict[str, list[Source]] = {}
    seen = set()
    for node in spine:
        readers = [user for user in node.users if operators.name_of(user.target) != "sym_size"]
        for call, source in reversed(_modules_around(node).items()):
            if source not in seen and any(call not in _modules_around(user) for user in readers):
                seen.add(source)
                found.setdefault(node.name, []).append(source)
    return found


def _evaluate(node: Node, values: Values, keys: Mapping[str, str]) -> list[Any]:
    name = operators.name_of(node.target)

    def value(each: Node) -> Any:
        """Constants stay NumPy's for as long as they may yet be a mask."""
        found = values[each.name]
        is_constant = isinstance(found, np.ndarray) and name not in operators.KEEP_CONSTANTS
        return g.constant(found) if is_constant else found

    arguments, named = torch.fx.node.map_arg((node.args, node.kwargs), value)
    if name == "batch_norm":
        x, weight, bias, _, _, momentum, eps = arguments
        statistics = [keys[str(each)] for each in node.args[3:5]]
        return [apply("batch_norm", x, weight, bias, statistics, momentum, eps)]
    if name == "squeeze":  # a free axis stays, though the batch here may be of one
        sizes, asked = node.all_input_nodes[0].meta["val"].shape, np.ravel(np.array(arguments[1]))
        arguments = arguments[0], [n for n in asked if sizes and isinstance(sizes[n], int)]
    dtype = example.dtype if isinstance(example := node.meta.get("val"), Tensor) else None
    return [operators.evaluate(name, arguments, named, dtype)]
