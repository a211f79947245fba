"""A PyTorch module as a network."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

import grenade as g
from grenade._base.naming import tagged
from grenade._base.shapes import Inputs, Shape, has_time
from grenade._base.types import FLOAT32, FLOAT64
from grenade._model.parameter import with_role
from grenade.interop._importing.graph import (
    ForeignInput,
    ForeignModel,
    Source,
    Weight,
    is_causal_table,
)
from grenade.interop._importing.segments import Naming, Segments, prove_samples_apart, source_of
from grenade.interop._torch import exactness, operators, tracing
from grenade.interop._torch.graph import array_of, graph_of
from grenade.interop._torch.tracing import EXAMPLE_BATCH, EXAMPLE_STEPS
from grenade.interop._torch.trials import Sizes, Trials, batch_symbols

_OTHER_BATCH = 33


def read(module: nn.Module, shape: Inputs) -> g.Network:
    if not isinstance(module, nn.Module):
        raise TypeError(f"from_torch: module must be a torch.nn.Module, not {module!r:.80}")
    try:
        exactness.require_no_hooks(module)
        exactness.require_running_statistics(module)
        exactness.require_whole_ties(module)
        with exactness.restoring_attributes(module):
            return _Reader(module, tagged(shape)).network()
    except ValueError as error:
        kind = g.ShapeError if isinstance(error, g.ShapeError) else ValueError
        raise kind(f"{type(module).__name__} cannot be converted: {error}") from None


class _Reader:
    def __init__(self, module: nn.Module, inputs: dict[str, Shape]) -> None:
        self._module, self._inputs = module, inputs
        self._state: dict[str, Tensor] = module.state_dict(keep_vars=True)
        self._arrays = {key: array_of(tensor, key) for key, tensor in self._state.items()}
        self._keys: dict[int, str] = {}
        """Each weight's first key, by the id of its tensor."""
        for key, tensor in self._state.items():
            is_mask = not isinstance(tensor, nn.Parameter) and is_causal_table(self._arrays[key])
            if tensor.is_floating_point() and tensor.numel() and not is_mask:
                self._keys.setdefault(id(tensor), key)
        floats = next((self._state[key].dtype for key in self._keys.values()), torch.float32)
        self._dtypes, outputs = tracing.input_dtypes(module, inputs, floats)
        exactness.require_own_gradients(outputs)
        self._trials = Trials(module, inputs, self._dtypes)

    def network(self) -> g.Network:
        model = self._model(EXAMPLE_BATCH)
        self._trials.require_repeatable()
        if model.batch:  # its Python has taken the size as a number
            prove_samples_apart(model)
            model = self._model(1)
            self._trials.sizes.add(Sizes(_OTHER_BATCH))
        segments = Segments(model)
        net = segments.network(self._namings(segments))
        self._trials.require_agreement(net)
        return net

    def _model(self, batch: int) -> ForeignModel:
        module, tags = self._module, [*self._inputs]
        batches = tracing.examples(module, self._inputs, self._dtypes, batch, EXAMPLE_STEPS)
        programs = []
        for training in False, True:
            program, conditions = tracing.exported(module, self._inputs, batches, training=training)
            programs.append(program)
            self._trials.add(conditions, program, training=training)
        graphs = [graph_of(program, module, tags, self._keys) for program in programs]
        if programs[0].graph_module.code == programs[1].graph_module.code:
            pairs = zip(*(graph.constants.values() for graph in graphs), strict=True)
            graphs = graphs[:1] if all(itertools.starmap(np.array_equal, pairs)) else graphs
        shapes = [node.meta["val"].shape for node in tracing.inputs_of(programs[0])]
        inputs, clocks = {}, dict[str, str]()
        for (tag, shape), dtype, sizes in zip(
            self._inputs.items(), self._dtypes, shapes, strict=True
        ):
            first = clocks.setdefault(str(sizes[1]), tag) if has_time(shape) else tag
            inputs[tag] = ForeignInput(
                shape, operators.kind_of(dtype), None if first == tag else first
            )
        is_fixed = not all(map(batch_symbols, programs))
        is_double = any(tensor.dtype == torch.float64 for tensor in self._state.values())
        uses = [*_uses(programs, graphs)]
        weights = {key: self._weight(key, uses) for key in self._keys.values()}
        floats, kind = FLOAT64 if is_double else FLOAT32, type(module).__name__
        return ForeignModel(kind, inputs, (*graphs,), weights, floats, batch if is_fixed else None)

    def _weight(self, key: str, uses: Sequence[tuple[str, str]]) -> Weight:
        tensor, roles = self._state[key], {role for used, role in uses if used == key}
        role = roles.pop() if len(roles) == 1 else "learned"
        role = "frozen" if not tensor.requires_grad else role
        role = role if isinstance(tensor, nn.Parameter) else "buffer"
        return Weight(with_role(g.Parameter(tuple(tensor.shape)), role), self._arrays[key])

    def _namings(self, segments: Segments) -> list[Naming]:
        module, count = self._module, len(segments.pieces)
        whole = Source("", type(module).__name__)
        if tracing.is_sequential(module) and len(module._modules) == count:
            members = module._modules.items()
            sources = [Source(name, type(member).__name__) for name, member in members]
            key_of: Any = partial(_numbered, module)
        else:
            spines = (pieces[0].spine for pieces in segments.pieces)
            sources, key_of = [source_of(it, whole) for it in spines] if count > 1 else [whole], str
        homes = self._homes(segments)
        namings = []
        for number, source in enumerate(sources):
            own = [key for key in self._state if homes[key] == number]
            shown = source._replace(name="") if source.name == str(number) else source
            weights = [key for key in own if key in self._keys.values()]
            namings.append(Naming(shown, key_of, weights, partial(self._notes, own)))
        return namings

    def _homes(self, segments: Segments) -> dict[str, int]:
        """The segment for each of the state's arrays. One that no node reads joins its module."""
        homes, by_module = {}, {"": len(segments.pieces) - 1}
        for number, pieces in enumerate(segments.pieces):
            for piece in pieces:
                homes.update(dict.fromkeys(piece.weights.values(), number))
                by_module |= {it.name: number for node in piece.spine for it in node.sources}
        for key, tensor in self._state.items():
            path = first = self._keys.get(id(tensor), key)
            while path not in by_module:
                path = path.rpartition(".")[0]
            homes[key] = homes.setdefault(first, by_module[path])
        return homes

    def _notes(self, held: list[str], own_keys: Mapping[str, str]) -> dict[str, Any]:
        """What `to_torch` needs to give the module's own state back."""
        places: dict[str, list[str]] = {own: [] for own in own_keys.values()}
        others = {}
        for key in held:
            if (first := self._keys.get(id(self._state[key]))) is None:
                others[key] = self._arrays[key].copy()
            else:
                places[own_keys[first]].append(key)
        return {"_state_keys": places, "_other_state": others} if held else {}


def _uses(programs: list[ExportedProgram], graphs: list[Any]) -> Iterator[tuple[str, str]]:
    """For each use of a weight, its key and the role that this use would give it."""
    for program, graph in zip(programs, graphs, strict=False):
        for node in (each for each in program.graph.nodes if each.name in graph.weights):
            for user in node.users:
                is_table = operators.name_of(user.target) == "embedding"
                is_sparse = is_table and [*user.args, False, False, False][4]
                role = "lazy table" if is_sparse else "table" if is_table else "learned"
                yield graph.weights[node.name], role


def _numbered(module: nn.Module, key: str) -> str:
    """A key within a member of a `Sequential`, whose own members go by their numbers too."""
    names, parts = key.split("."), []
    while names and tracing.is_sequential(module) and names[0] in module._modules:
        parts.append(str([*module._modules].index(names[0])))
        module = module.get_submodule(names.pop(0))
    is_named_member = len(parts) == 1 and not names and key != parts[0]
    return key if is_named_member else ".".join(parts[1:] + names)
