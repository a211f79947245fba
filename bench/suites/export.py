"""One sample through exported C, against ONNX Runtime: on one thread, and called from Python."""

import ctypes
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench.case import GRENADE, Array, Case, Form, Timed, deferred
from bench.ceilings import compiled
from bench.models import spec
from bench.models.catalog import LSTM_STEP, WORKLOADS

_SAMPLES = 100


def _in_c(workload: spec.Workload, *, streams: bool = False) -> Timed:
    import grenade as g
    from bench.models.with_grenade import network
    from grenade.interop import to_c

    net = network(workload)
    y = np.empty(net.shapes[-1], np.float32)
    net = g.Network(("time", *workload.shape[1:]), *net) if streams else net
    with tempfile.TemporaryDirectory() as folder:
        to_c(net, Path(folder, "model.c"))
        library = compiled(folder, "model.c", "-std=c99")
        size = Path(folder, "model.h").read_text().partition("STATE_BYTES")[2].split()[0]
    state, samples = ctypes.create_string_buffer(int(size)), workload.batches(_SAMPLES)[0]
    output, *inputs = (each.ctypes.data_as(ctypes.c_void_p) for each in (y, *samples))

    def run() -> Array:
        for x in inputs:
            if x is inputs[-1]:  # the peer has no state, so the last results agree from none
                library.model_reset(state)
            library.model_run(state, x, output)
        return y

    return Timed(run, _SAMPLES)


def cases(dtype: str) -> Iterator[Case]:
    for workload in *(WORKLOADS[name] for name in ("circles", "mlp-1", "lenet-1")), LSTM_STEP:
        single = replace(workload, batch=1)
        forms = [Form(GRENADE, partial(_in_c, single, streams=workload is LSTM_STEP))]
        for exporter in GRENADE, "torch":
            function = "bench.models.with_onnxruntime:predict"
            build = deferred(function, single, _SAMPLES, exporter=exporter, threads=1)
            needs = "onnx", exporter
            forms.append(Form("onnxruntime", build, f"from {exporter}", needs, exporter == GRENADE))
        yield Case(workload.name.removesuffix("-1"), forms, workload.name == "circles", target=1)
