"""Exports a pretrained ResNet-18 from PyTorch to ONNX, and compares grenade's logits with its own.

It needs `pip install torch onnx onnxscript huggingface_hub`, and downloads 47 MB of weights.
"""

import argparse
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from grenade.interop import from_onnx

WEIGHTS = "timm/resnet18.a1_in1k"


class Block(nn.Module):
    """Its parts have the names under which the weights were saved."""

    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        stride = filters // channels
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(filters)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(filters)
        shortcut = nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(y + self.downsample(x))


def pretrained() -> nn.Module:
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maximum=nn.MaxPool2d(3, 2, 1),
    )
    for stage, (channels, filters) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        parts[f"layer{stage}"] = nn.Sequential(Block(channels, filters), Block(filters, filters))
    parts.update(mean=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    module = nn.Sequential(parts)
    module.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    return module.eval()


def export(path: Path) -> None:
    """Writes a model for pictures of any size."""
    module, x = pretrained(), torch.randn(2, 3, 224, 224, generator=torch.manual_seed(0))
    free = dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)
    torch.onnx.export(module, (x,), path, dynamic_shapes=(free,), verbose=False)
    logits = from_onnx(path, shape=(3, 224, 224)).predict(x)
    difference = np.abs(logits - module(x).detach().numpy()).max()
    print(f"wrote {path}; grenade's logits are within {difference:.1e} of PyTorch's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, nargs="?", default=Path("resnet18.onnx"))
    export(parser.parse_args().output)
