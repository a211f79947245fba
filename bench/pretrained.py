"""`python -m bench.pretrained`: three published models, imported, against ONNX Runtime.

It downloads them, and needs: pip install torch transformers onnx onnxscript onnxruntime
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoModelForImageClassification, AutoModelForSequenceClassification

import grenade as g
from grenade.interop import from_onnx, from_torch

_TOKENS, _TURNS = 32, 7
_IMAGE = 3, 224, 224
_Inputs = Callable[[int], dict[str, Any]]


def _seconds(run: Callable[[], Any]) -> float:
    """After a pause in which the other library's threads stop spinning."""
    time.sleep(0.3)
    run()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.3:
        count += bool(run() is not None)
    return elapsed / count


def _texts(batch: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    mask = np.arange(_TOKENS) < rng.integers(8, _TOKENS + 1, (batch, 1))
    tokens = rng.integers(1000, 20000, mask.shape)
    return {"input_ids": tokens, "attention_mask": mask * 1, "token_type_ids": mask * 0}


def _images(batch: int) -> dict[str, Any]:
    shape = batch, *_IMAGE
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def _compare(name: str, net: g.Network, path: Path, inputs: _Inputs) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = g.runtime_info()["threads"]
    session = onnxruntime.InferenceSession(path, options)
    for batch in 1, 16:
        given = inputs(batch)
        x = {each.name: given[each.name] for each in session.get_inputs()}
        runs = partial(net.predict, x), partial(session.run, None, x)
        error = np.abs(runs[0]() - runs[1]()[0]).max()
        turns = [[*map(_seconds, runs)] for _ in range(_TURNS)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        times = f"{ours * 1e3:.3g} ms | {theirs * 1e3:.3g} ms | {theirs / ours:.2f}×"
        print(f"| {name} | {batch} | {error:.0e} | {times} |", flush=True)


def _compare_in_int8(name: str, net: g.Network, path: Path, folder: Path) -> None:
    model = onnx.load(path)
    del model.graph.value_info[:]  # PyTorch's shapes there fail the quantizer's own inference
    quantize_dynamic(model, quantized := folder / "int8.onnx")
    _compare(f"{name}, both in int8", net.quantized(), quantized, _texts)


def _exported(module: Any, inputs: _Inputs, names: list[str], folder: Path) -> Path:
    path, given = folder / f"{type(module).__name__}.onnx", inputs(2)
    examples = {name: torch.from_numpy(given[name]) for name in names}
    axes = {0: "batch", 1: "time"} if inputs is _texts else {0: "batch"}
    free = dict.fromkeys(names, axes)
    torch.onnx.export(module, (), path, kwargs=examples, dynamic_shapes=free, verbose=False)
    return path


def _minilm(folder: Path) -> None:
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    _compare("all-MiniLM-L6-v2, from ONNX", net := from_onnx(path), path, _texts)
    _compare_in_int8("all-MiniLM-L6-v2", net, path, folder)


def _distilbert(folder: Path) -> None:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    module: Any = AutoModelForSequenceClassification.from_pretrained(name)
    inputs = dict.fromkeys(("input_ids", "attention_mask"), "time")
    path = _exported(module, _texts, [*inputs], folder)
    _compare("DistilBERT, from PyTorch", net := from_torch(module, inputs), path, _texts)
    _compare_in_int8("DistilBERT", net, path, folder)


def _resnet(folder: Path) -> None:
    module: Any = AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    path = _exported(module, _images, ["pixel_values"], folder)
    net = from_torch(module, {"pixel_values": _IMAGE})
    _compare("ResNet-18, from PyTorch", net, path, _images)


def main() -> None:
    print("| model | batch | difference | grenade | ONNX Runtime | speed-up |\n|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for compare in _minilm, _distilbert, _resnet:
            compare(Path(folder))


if __name__ == "__main__":
    main()
