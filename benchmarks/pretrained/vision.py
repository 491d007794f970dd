"""Image models, on crops of a photograph. Noise would give activations of the wrong range."""

# mypy: allow-subclassing-any
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from matplotlib import cbook, image
from safetensors.torch import load_file
from torch import Tensor, nn

from pretrained.sources import Rows, download
from pretrained.tracing import BATCH, Traced

SIDE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def crops(*batches: int) -> Rows:
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        photograph = image.imread(file)[::2, ::2] / 255
    planes = ((photograph - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)
    corners = [(9 * i, 4 * i) for i in range(max(batches))]
    images = np.array([planes[:, y : y + SIDE, x : x + SIDE] for y, x in corners], np.float32)
    return {f"{batch} x {SIDE} x {SIDE}": [images[:batch].copy()] for batch in batches}


def export(network: nn.Module, call: Callable[..., Tensor], rows: Rows, path: Path) -> Rows:
    (example,) = crops(2).values()
    Traced(network, call).export(path, {"image": BATCH}, example, rows.values())
    return rows


class BasicBlock(nn.Module):
    """Its parts have the names that timm's weights use."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity() if stride == 1 else nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        inner = torch.relu(self.bn1(self.conv1(x)))
        return torch.relu(self.bn2(self.conv2(inner)) + self.downsample(x))


def resnet18(path: Path) -> Rows:
    parts = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        pool=nn.MaxPool2d(3, 2, 1),
    )
    for number, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        parts[f"layer{number}"] = nn.Sequential(BasicBlock(inputs, width), BasicBlock(width, width))
    parts.update(mean=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    network = nn.Sequential(parts)
    network.load_state_dict(load_file(download("timm/resnet18.a1_in1k", "model.safetensors")))
    return export(network, lambda network, x: network(x), crops(1, 8), path)


def resnet50(path: Path) -> Rows:
    network = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(network, lambda network, x: network(x).logits, crops(1, 4), path)


def dinov2(path: Path) -> Rows:
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return export(network, lambda network, x: network(x).last_hidden_state, crops(1, 4), path)
