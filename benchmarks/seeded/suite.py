"""The seeded models: their inputs, sizes and limits. networks.py defines what they compute."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.arrays import Arrays, Dims
from harness.cases import Sweep

VOCABULARY = 1000
DECODER_LAYERS = 4
DECODER_HEADS = 8
DECODER_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Entry:
    inputs: Mapping[str, Dims]
    rows: Sequence[Mapping[str, int]]
    most_compile_seconds: float = math.inf
    sweep: Sweep | None = None

    def make_inputs(self, sizes: Mapping[str, int]) -> Arrays:
        random = np.random.default_rng(0)
        arrays: Arrays = []
        for name, dims in self.inputs.items():
            shape = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            if name == "ids":
                arrays.append(random.integers(VOCABULARY, size=shape))
            elif name == "mask":  # each sentence is a token shorter than the one before
                batch, seq = shape
                arrays.append((np.arange(batch)[:, None] + np.arange(seq) < seq).astype(np.int64))
            else:
                arrays.append(random.standard_normal(shape, np.float32))
        return arrays


def rows(symbols: str, *sizes: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(symbols.split(), each, strict=True)) for each in sizes]


TOKENS = ("batch", "seq")
IMAGE = ("batch", 3, "height", "width")
CACHE = {
    f"{kind}_{layer}": ("batch", DECODER_HEADS, "past", DECODER_HEAD_WIDTH)
    for layer in range(DECODER_LAYERS)
    for kind in ("keys", "values")
}

SUITE = {
    "mlp": Entry(
        {"x": ("batch", 784)},
        rows("batch", (1,), (32,), (257,)),
        most_compile_seconds=1,
        sweep=Sweep("batch", ["batch"], [1, 3, 10, 30, 100, 300]),
    ),
    "lstm": Entry(
        {"ids": TOKENS}, rows("batch seq", (1, 30), (1, 128), (8, 50)), most_compile_seconds=3
    ),
    "bilstm": Entry(
        {"ids": TOKENS},
        rows("batch seq", (1, 20), (1, 200), (16, 37)),
        most_compile_seconds=3,
        sweep=Sweep("steps, at batch 1", ["seq"], [3, 10, 30, 100, 300]),
    ),
    "gru": Entry({"ids": TOKENS}, rows("batch seq", (1, 25), (1, 160), (10, 45))),
    "cell": Entry({"x": ("seq", "batch", 96)}, rows("batch seq", (1, 16), (1, 180), (7, 50))),
    "resnet18": Entry(
        {"image": IMAGE},
        rows("batch height width", (1, 97, 130), (1, 224, 224), (3, 161, 290)),
        most_compile_seconds=10,
    ),
    "mobilenet_v2": Entry(
        {"image": IMAGE},
        rows("batch height width", (1, 97, 130), (1, 224, 224), (3, 161, 290)),
        sweep=Sweep("height and width, at batch 1", ["height", "width"], [32, 60, 100, 180, 300]),
    ),
    "bert": Entry(
        {"ids": TOKENS, "mask": TOKENS},
        rows("batch seq", (1, 16), (1, 300), (6, 41)),
        most_compile_seconds=15,
        sweep=Sweep("tokens, at batch 1", ["seq"], [3, 10, 30, 100, 300]),
    ),
    "decoder": Entry(
        {"ids": TOKENS} | CACHE,
        rows("batch seq past", (1, 1, 60), (1, 1, 450), (4, 1, 100), (1, 60, 0)),
    ),
}
