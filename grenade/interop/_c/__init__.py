"""A network as a C source file and its header."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from grenade._base.checking import require_sizes
from grenade._base.errors import ShapeError
from grenade._base.naming import name_in
from grenade._base.shapes import fixed_size, has_time, show
from grenade._base.sizes import evaluate
from grenade._base.types import FLOAT32, INT64
from grenade._lowering.decompose import decomposing
from grenade._model.spec import ModelSpec
from grenade._program import Primitive, current
from grenade._program.primitives.attention import UNLIMITED
from grenade._program.simplify import simplify
from grenade._program.streaming import Streamed, streamed
from grenade._saving.atomic import destination, replacing
from grenade.interop._c import linalg
from grenade.interop._c.body import write_body
from grenade.interop._c.code import CodeWriter, comment
from grenade.interop._c.memory import C_TYPES, POOLS, CBuffer, CTensor, constant, whole
from grenade.interop._program import traced
from grenade.layers._layer import Layer

_IDENTIFIER = r"[A-Za-z][A-Za-z0-9_]*"
_KEYWORDS = (
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if"
    "|inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef"
    "|union|unsigned|void|volatile|while"
)
_MOST_BYTES = 2**31 - 1  # places are ints

_decompose = decomposing(whole={})  # loops over the basic primitives serve for all

_MARK = "a neural network, written by grenade"
_SINGULAR = (
    "\n   Returns 3 if a matrix is singular, or for a Cholesky factor not positive definite."
)
_HEADER = """\
{title}
#ifndef {NAME}_H_INCLUDED
#define {NAME}_H_INCLUDED

#include <stdint.h>

{macros}

#ifdef __cplusplus
extern "C" {{
#endif

/* All the memory that it uses. The caller owns it, and needs one for each thread or sequence. */
typedef struct {name}_state {{
{fields}
}} {name}_state;

/* Call this first{again}. */
void {name}_reset({name}_state *state);

/* {runs}.
   Returns 0, or else 1 if an index or an integer's exponent is out of range{or_full}.{or_singular}
   After a failure, the outputs and the sequence so far are as they were. */
int {name}_run({name}_state *state, {arguments});

#ifdef __cplusplus
}}
#endif

#endif
"""
_SOURCE = """\
{title}
#include "{header}"

#include <math.h>
#include <string.h>

{declarations}void {name}_reset({name}_state *s) {{
    memset(s, 0, sizeof *s);
}}

int {name}_run({name}_state *s, {arguments}) {{
{body}
    return 0;
}}
"""


def _refuse_to_erase(header: Path) -> None:
    """The caller names only the source file, and may have a header of that name already."""
    existing = Path(destination(header))
    if existing.is_file() and _MARK.encode() not in existing.read_bytes().partition(b"\n")[0]:
        raise FileExistsError(
            f"to_c would overwrite {header}, which it did not write: move that, or choose another"
            " path"
        )


def write(net: Layer, path: Path, name: str | None, weights: str, capacity: int | None) -> None:
    name, header = path.stem if name is None else name, path.with_suffix(".h")
    if not re.fullmatch(_IDENTIFIER, name) or re.fullmatch(_KEYWORDS, name):
        raise ValueError(f"to_c: the name {name!r:.80} is no C identifier; pass one as name=")
    if header == path or not re.fullmatch(r"[\w .+-]+", header.name):
        raise ValueError(f"to_c: C cannot include a header for the file {path.name!r:.80}")
    _refuse_to_erase(header)
    spec = net._ready.spec
    program = _program(spec, capacity)
    known = {"batch": 1, "capacity": capacity or UNLIMITED}
    code = CodeWriter(known | {"time" + tag: 1 for tag in spec.inputs}, quantizes=weights == "int8")
    arguments, macros = _arguments(spec, code, name.upper())
    fields = _fields(program, code, counts_steps=capacity is not None)
    code.line(
        ", ".join(f"(void){each}" for each in ("s", *(x.buffer.name for x in arguments.values())))
        + ";"
    )
    if capacity is not None:
        code.line(f"if (s->steps[0] == {capacity}) return 2;")
    write_body(code, program.equations, {**arguments, **fields, **_weights(net)})
    if capacity is not None:
        code.line("++s->steps[0];")

    arrays = [
        (x.dtype, x.buffer.name[3:], x.size) for port, x in fields.items() if port[:4] != "next"
    ]
    arrays += [(np.dtype(kind), POOLS[kind], size) for kind, size in code.scratch.sizes.items()]
    arrays = sorted(arrays or [(FLOAT32, "unused", 1)], key=lambda each: -each[0].itemsize)
    widest = arrays[0][0].itemsize
    state_bytes = (
        -(-sum(dtype.itemsize * max(size, 1) for dtype, _, size in arrays) // widest) * widest
    )
    if max(state_bytes, code.constant_bytes) > _MOST_BYTES:
        raise ValueError(f"to_c: the state or the weights would take over {_MOST_BYTES:,} bytes")
    macros += [f"#define {name.upper()}_WEIGHT_BYTES {code.constant_bytes}"]
    macros += [f"#define {name.upper()}_STATE_BYTES {state_bytes}"]
    sizes = f"{code.constant_bytes} bytes of weights and {state_bytes} bytes of state"
    parts = {
        "title": comment(f"{name}: {_MARK}. It has {sizes}."),
        "name": name,
        "NAME": name.upper(),
        "header": header.name,
        "macros": "\n".join(macros),
        "fields": "\n".join(
            f"    {C_TYPES[t.name]} {field}[{max(n, 1)}];" for t, field, n in arrays
        ),
        "again": ", and again before each new sequence" if spec.has_time else "",
        "runs": "Takes the next step of the sequence" if spec.has_time else "Runs one sample",
        "or_full": f", or 2 after {capacity} steps" if capacity is not None else "",
        "or_singular": _SINGULAR if linalg.can_fail(code) else "",
        "arguments": ", ".join(
            f"{'const ' if port[0] == 'x' else ''}float *{x.buffer.name}"
            for port, x in arguments.items()
        ),
        "declarations": "".join(f"{each}\n\n" for each in (*code.declarations, *code.helpers)),
        "body": "\n".join(code.lines),
    }
    with replacing(header) as declared, replacing(path) as defined:
        declared.write(_HEADER.format(**parts).encode())
        defined.write(_SOURCE.format(**parts).encode())


def _in_loops(primitive: Primitive, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """A stream needs its own primitives whole, and does not rewrite the step of a scan."""
    return _decompose(primitive, inputs) if current().iteration else None


def _program(spec: ModelSpec, capacity: int | None) -> Streamed:
    require_sizes(spec.description, capacity=1 if capacity is None else capacity)
    floats = [FLOAT32] * len(spec.inputs)  # the arguments, whatever the network computes in
    if not spec.has_time:
        if capacity is not None:
            raise ValueError('to_c: capacity counts steps, and the input has no "time" axis')
        trace, _ = traced(spec, "C", _decompose, dtypes=floats)
        return Streamed(simplify(trace.equations), [], [], [], [])
    trace, _ = traced(spec, "C", _in_loops, dtypes=floats)
    program = streamed(trace, substitute=_decompose)
    for obstacle in program.obstacles:
        raise ShapeError(
            str(obstacle), fix='for C, give the input a fixed length in place of "time"'
        )
    if capacity is None and any(cache.window == UNLIMITED for cache in program.caches):
        raise ValueError("to_c: attention without a window needs capacity=, the most steps to hold")
    return program._replace(equations=simplify(program.equations))


def _arguments(
    spec: ModelSpec, code: CodeWriter, prefix: str
) -> tuple[dict[str, CTensor], list[str]]:
    """By port, with the macros that give their sizes."""
    arguments, macros = {}, []
    for port, noun, shapes in (
        ("x", "INPUTS", spec.inputs),
        ("y", "OUTPUTS", spec.outputs),
    ):
        if len({tag.upper() for tag in shapes}) < len(shapes):
            raise ValueError(f"to_c: the names of the {noun.lower()} differ only in case")
        for number, (tag, shape) in enumerate(shapes.items()):
            if tag and not re.fullmatch(_IDENTIFIER, name_in(tag)):
                raise ValueError(f"to_c: the name {name_in(tag)!r:.80} is no C identifier")
            suffix, sample = (f"_{name_in(tag)}" if tag else ""), shape[has_time(shape) :]
            size = fixed_size(sample)
            arguments[port + tag] = whole(CBuffer(port + suffix, FLOAT32), (size,))
            for each in dict.fromkeys(([""] if not number else []) + [suffix.upper()]):
                macros.append(f"#define {prefix}_{noun}{each} {size} {comment(show(sample))}")
    return arguments, macros


def _fields(program: Streamed, code: CodeWriter, *, counts_steps: bool) -> dict[str, CTensor]:
    """What a stream remembers, by port."""

    def field(name: str, type: Any) -> CTensor:
        buffer = CBuffer(f"s->{name}", type.dtype, is_state=True)
        return whole(buffer, (evaluate(type.elements, code.known),))

    fields = {"steps": whole(CBuffer("s->steps", INT64), (1,))} if counts_steps else {}
    for number, type in enumerate(program.memory):
        fields[f"past:{number}"] = fields[f"next:{number}"] = field(f"past{number}", type)
    caches = enumerate(program.caches)
    return fields | {f"cache:{n}": field(f"cache{n}", cache.type) for n, cache in caches}


def _weights(net: Layer) -> dict[Any, CTensor]:
    """By port and offset."""
    spec, arrays = net._ready.spec, net._stored()
    return {
        (port, entry.offset): constant(arrays[key], key)
        for port in ("parameters", "buffers")
        for key, entry in getattr(spec, port).entries.items()
    }
