"""A model's inputs and outputs as lists of arrays, in the model's order."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
Dims = Sequence[int | str]


def read_inputs(folder: Path) -> Arrays:
    """The files input_0.npy, input_1.npy and so on."""
    count = len(list(folder.glob("input_*.npy")))
    return [np.load(folder / f"input_{i}.npy") for i in range(count)]


def input_folders(folder: Path) -> list[Path]:
    """The sub-folders with inputs for `folder`'s model.onnx. Exits if either is missing."""
    found = sorted(path.parent for path in folder.glob("*/input_0.npy"))
    if not (folder / "model.onnx").exists() or not found:
        raise SystemExit(
            f"{folder} needs model.onnx, and sub-folders with input_0.npy, input_1.npy, ..."
        )
    return found


def write_inputs(folder: Path, inputs: Arrays) -> None:
    folder.mkdir()
    for i, array in enumerate(inputs):
        np.save(folder / f"input_{i}.npy", array)
