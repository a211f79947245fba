"""Workloads in ONNX Runtime, whose speed depends on who wrote the graph."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import onnxruntime

from bench.case import Timed
from bench.models import spec


def _export_from_grenade(workload: spec.Workload, path: Path) -> None:
    from bench.models.with_grenade import network
    from grenade.interop import to_onnx

    to_onnx(network(workload), path)


def _export_from_torch(workload: spec.Workload, path: Path) -> None:
    import torch

    from bench.models.with_torch import network

    example = torch.from_numpy(workload.batches(1)[0][0])
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network(workload).eval(), (example,), path, dynamo=False)


def predict(workload: spec.Workload, steps: int, *, exporter: str, threads: int = 0) -> Timed:
    export = _export_from_torch if exporter == "torch" else _export_from_grenade
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or int(os.environ["OMP_NUM_THREADS"])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        export(workload, path)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feeds = [{session.get_inputs()[0].name: x} for x in workload.batches(steps)[0]]

    def run() -> Any:
        for feed in feeds:
            outputs = session.run(None, feed)
        return outputs[0]

    return Timed(run, steps)
