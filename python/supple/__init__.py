"""Compile a neural network once, and run it at every input shape.

>>> vm = supple.VM(supple.compile("model.onnx"))
>>> outputs = vm.run({"ids": ids})
"""

import os
import warnings
from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from supple import _native
from supple._native import VM, Error, Executable, load

__all__ = ["VM", "Error", "Executable", "compile", "load", "save"]


def compile(
    model: str | os.PathLike[str] | bytes,
    *,
    shape: Mapping[str, Sequence[int | str] | str] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    cpu: str | None = None,
    target: str = "cpu",
) -> Executable:
    """Compiles a model for all values of the symbols in its inputs' shapes.

    Args:
        model: The path of an ONNX or text IR (.sir) file, or the content of an ONNX file.
        shape: Replaces the declared shapes of inputs, as in `{"image": ["batch", 3, "h", "w"]}`
            or `{"image": "batch,3,h,w"}`.
        constants: Fixes the values of inputs of an ONNX model, which are then no longer inputs.
        cpu: LLVM's name for the processor, such as "x86-64-v3". The default is this machine's.
        target: What to compile for: "cpu".

    Raises:
        Error: The model is damaged, inconsistent or unsupported.
    """
    if target != "cpu":
        raise Error(f'unknown target "{target}": the only one is "cpu"')
    source = bytes(model) if isinstance(model, bytes | bytearray) else os.fsdecode(model)
    shapes = {name: _dims_as_text(dims) for name, dims in (shape or {}).items()}
    messages: list[str] = []
    try:
        return _native.compile(source, shapes, dict(constants or {}), cpu or "", messages)
    finally:
        for message in messages:
            warnings.warn(message, stacklevel=2)


def save(executable: Executable, path: str | os.PathLike[str]) -> None:
    """Writes `executable` as one file, whole or not at all."""
    executable.save(path)


def _dims_as_text(dims: Sequence[int | str] | str) -> list[str]:
    if isinstance(dims, str):
        return dims.split(",") if dims else []
    return [str(dim) for dim in dims]
