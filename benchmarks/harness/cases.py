"""A model with the inputs to time it on, from a suite or from a folder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from harness.arrays import Arrays, Dims, input_folders, read_inputs

RECURRENT_OPERATORS = {"LSTM", "GRU", "RNN", "Loop", "Scan"}


@dataclass(frozen=True)
class Sweep:
    """A panel of the chart: the first row's inputs, with `symbols` at each of `sizes`."""

    label: str
    symbols: Sequence[str]
    sizes: Sequence[int]


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    dims: Mapping[str, Dims]  # of each input
    rows: list[Arrays]
    is_recurrent: bool
    network: str | None = None  # its name in seeded/networks.py
    most_compile_seconds: float = math.inf
    sweep: Sweep | None = None
    precision: str = "any"  # the group whose mean it counts in
    original: Path | None = None  # the float32 model that a quantized or 16-bit one was made from
    labels: Sequence[str] = ()  # of the rows, where their sizes would say too little

    def sizes(self, inputs: Arrays) -> dict[str, int]:
        return {
            dim: size
            for dims, array in zip(self.dims.values(), inputs, strict=True)
            for dim, size in zip(dims, array.shape, strict=False)
            if isinstance(dim, str)
        }

    def label(self, inputs: Arrays) -> str:
        return ", ".join(f"{symbol} {size}" for symbol, size in self.sizes(inputs).items()) or "all"

    def resized(self, inputs: Arrays, sizes: Mapping[str, int]) -> Arrays:
        """`inputs`, cut short or repeated along the axes of the symbols in `sizes`."""
        result = []
        for dims, array in zip(self.dims.values(), inputs, strict=True):
            for axis, dim in enumerate(dims):
                if isinstance(dim, str) and dim in sizes:
                    array = np.take(array, np.arange(sizes[dim]), axis, mode="wrap")
            result.append(array)
        return result

    def unseen_below(self, inputs: Arrays, count: int) -> list[Arrays]:
        """Up to `count` inputs a little smaller than `inputs`, each of a shape that no row has."""
        sizes, seen = self.sizes(inputs), [self.sizes(row) for row in self.rows]
        if not sizes:
            return []
        symbol = max(sizes, key=lambda each: sizes[each])
        smaller = ({symbol: size} for size in range(sizes[symbol] - 1, sizes[symbol] // 2, -1))
        unseen = [change for change in smaller if sizes | change not in seen]
        return [self.resized(inputs, change) for change in unseen[:count]]


def declared_dims(value: onnx.ValueInfoProto) -> Dims:
    """A size without a name gets one of its own."""
    return [
        dim.dim_value if dim.dim_value > 0 else dim.dim_param or f"{value.name}[{axis}]"
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    ]


def read_model(model: Path) -> tuple[dict[str, Dims], bool]:
    """Its inputs' dimensions, and whether it is recurrent."""
    graph = onnx.load(model, load_external_data=False).graph
    weights = {each.name for each in graph.initializer}
    dims = {each.name: declared_dims(each) for each in graph.input if each.name not in weights}
    return dims, any(node.op_type in RECURRENT_OPERATORS for node in graph.node)


def from_folder(folder: Path) -> Case:
    folders, model = input_folders(folder), folder / "model.onnx"
    dims, is_recurrent = read_model(model)
    rows = [read_inputs(each) for each in folders]
    for each, inputs in zip(folders, rows, strict=True):
        if len(inputs) != len(dims):
            raise SystemExit(f"{each} has {len(inputs)} inputs, but the model takes {len(dims)}")
    return Case(folder.resolve().name, model, dims, rows, is_recurrent)
