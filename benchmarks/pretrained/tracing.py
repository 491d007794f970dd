"""Exports a PyTorch module with the TorchScript exporter, which is the quicker of the two."""

# mypy: allow-subclassing-any
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch

from harness.accuracy import difference
from harness.arrays import Arrays
from harness.engines import as_arrays
from harness.reference import open_unoptimized, run

Axes = Mapping[str, Mapping[int, str]]  # for each input in order, the names of its dynamic axes

BATCH = {0: "batch"}
BATCH_AND_SEQ = {0: "batch", 1: "seq"}


class Traced(torch.nn.Module):
    """Gives `network` a signature of plain tensors: `call(network, *inputs)`."""

    def __init__(self, network: torch.nn.Module, call: Callable[..., object]) -> None:
        super().__init__()
        self.network, self.call = network, call
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.call(self.network, *inputs)

    def on_arrays(self, inputs: Arrays) -> Arrays:
        with torch.no_grad():
            return as_arrays(self(*map(torch.from_numpy, inputs)))

    def export(self, path: Path, axes: Axes, example: Arrays, rows: Iterable[Arrays]) -> None:
        """Tracing can turn a size into a constant, so the file is checked on each of `rows`."""
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self,
                tuple(map(torch.from_numpy, example)),
                path,
                input_names=list(axes),
                dynamic_axes=axes,
                opset_version=17,
                dynamo=False,
            )
        session = open_unoptimized(path)
        for inputs in rows:
            if fault := difference(run(session, inputs), self.on_arrays(inputs)):
                raise RuntimeError(f"the export disagrees with PyTorch: {fault}")
