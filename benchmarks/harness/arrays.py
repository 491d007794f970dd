"""A model's inputs and outputs as lists of arrays, in the model's order."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
Dims = Sequence[int | str]

TOLERANCE = 2e-4  # of the largest finite magnitude in a tensor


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


def difference(outputs: Arrays, reference: Arrays) -> str | None:
    """What is wrong with `outputs`, if anything."""
    if len(outputs) != len(reference):
        return f"there are {len(outputs)} outputs, not {len(reference)}"
    for i, (got, expected) in enumerate(zip(outputs, reference, strict=True)):
        if (got.dtype, got.shape) != (expected.dtype, expected.shape):
            types = (f"{each.dtype}{list(each.shape)}" for each in (got, expected))
            return f"output {i} is {', not '.join(types)}"
        if expected.dtype.kind == "f":
            bound = TOLERANCE * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            wrong = ~np.isclose(got, expected, rtol=0, atol=bound, equal_nan=True)
        else:
            wrong = got != expected
        if wrong.any():
            return f"{wrong.sum()} of {wrong.size} values of output {i} differ"
    return None
