"""`python -m bench.pretrained`: two published models, imported, against their own references.

It downloads them, and needs: pip install torch transformers onnx onnxruntime
"""

import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForSequenceClassification

import grenade as g
from grenade.interop import from_onnx, from_torch

_TOKENS, _TURNS = 32, 7


def _seconds(run: Callable[[], Any]) -> float:
    """After a pause in which the other library's threads stop spinning."""
    time.sleep(0.3)
    run()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.3:
        count += bool(run() is not None)
    return elapsed / count


def _compare(name: str, net: g.Network, path: str | os.PathLike[str]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = g.runtime_info()["threads"]
    session, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    for batch in 1, 16:
        mask = np.arange(_TOKENS) < rng.integers(8, _TOKENS + 1, (batch, 1))
        given = {"input_ids": rng.integers(1000, 20000, mask.shape), "attention_mask": mask * 1}
        x = {each.name: given.get(each.name, mask * 0) for each in session.get_inputs()}
        runs = partial(net.predict, x), partial(session.run, None, x)
        error = np.abs(runs[0]() - runs[1]()[0]).max()
        turns = [[*map(_seconds, runs)] for _ in range(_TURNS)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        times = f"{ours * 1e3:.3g} ms | {theirs * 1e3:.3g} ms | {theirs / ours:.2f}×"
        print(f"| {name} | {batch} | {error:.0e} | {times} |", flush=True)


def main() -> None:
    print("| model | batch | difference | grenade | ONNX Runtime | speed-up |\n|---|" + "--:|" * 5)
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    _compare("all-MiniLM-L6-v2, from ONNX", from_onnx(path), path)

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    module: Any = AutoModelForSequenceClassification.from_pretrained(name)
    inputs = dict.fromkeys(("input_ids", "attention_mask"), "time")
    examples = {each: torch.ones(2, _TOKENS, dtype=torch.int64) for each in inputs}
    free = {each: {0: "batch", 1: "time"} for each in inputs}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        torch.onnx.export(module, (), path, kwargs=examples, dynamic_shapes=free, verbose=False)
        _compare("DistilBERT, from PyTorch", from_torch(module, inputs), path)


if __name__ == "__main__":
    main()
