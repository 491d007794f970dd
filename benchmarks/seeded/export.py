"""Exports the seeded models from PyTorch to ONNX, once, with their sizes left symbolic."""

import hashlib
import sys
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
from numpy.typing import NDArray

from harness.cases import Case, read_model
from seeded.suite import SUITE

# What the export depends on, besides PyTorch.
SOURCES = "cell.onnxtxt", "export.py", "networks.py", "suite.py"


def load(name: str, cache: Path) -> Case:
    entry, model = SUITE[name], exported(name, cache)
    dims, is_recurrent = read_model(model)
    rows = [entry.make_inputs(sizes) for sizes in entry.rows]
    limit = entry.most_compile_seconds
    return Case(name, model, dims, rows, is_recurrent, name, limit, entry.sweep, "float32")


def exported(name: str, cache: Path) -> Path:
    try:
        recipe = metadata.version("torch").encode()
    except metadata.PackageNotFoundError:
        sys.exit("the seeded models need PyTorch: install it, or name folders of ONNX models")
    recipe += b"".join(Path(__file__).with_name(source).read_bytes() for source in SOURCES)
    path = cache / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}.onnx"
    if not path.exists():
        print(f"exporting {name}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        for stale in cache.glob(f"{name}-{'?' * 12}.onnx"):
            stale.unlink()
        unfinished = path.with_suffix(".part")
        export(name, unfinished)
        unfinished.rename(path)
    return path


def write_cell(weights: Mapping[str, NDArray[Any]], path: Path) -> None:
    """Tracing would unroll its loop, and recent PyTorch has no `torch.jit.script`."""
    model = onnx.parser.parse_model(Path(__file__).with_name("cell.onnxtxt").read_text())
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name.replace(".", "_")))
    onnx.save(model, path, "protobuf")


def export(name: str, path: Path) -> None:
    import torch

    from seeded import networks

    entry, network = SUITE[name], networks.build(name)
    if name == "cell":
        write_cell({key: value.numpy() for key, value in network.state_dict().items()}, path)
        return
    # The exporters take sizes of 0 and 1 for constants.
    sizes = {symbol: max(size, 2 + i) for i, (symbol, size) in enumerate(entry.rows[0].items())}
    example = tuple(map(torch.from_numpy, entry.make_inputs(sizes)))
    axes = {
        input_name: {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, str)}
        for input_name, dims in entry.inputs.items()
    }
    # The two exporters write attention differently, so each gets one of the transformers.
    options: dict[str, object]
    if name == "bert":
        symbols = {symbol: torch.export.Dim(symbol) for symbol in sizes}
        shapes = [{axis: symbols[dim] for axis, dim in each.items()} for each in axes.values()]
        options = {"dynamo": True, "dynamic_shapes": shapes, "external_data": False}
    else:
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, example, path, input_names=list(axes), verbose=False, **options)
