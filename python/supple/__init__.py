"""Compile a neural network once, and run it at every input shape.

>>> vm = supple.VM(supple.compile("model.onnx"))
>>> outputs = vm.run({"ids": ids})
"""

import operator
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import SupportsIndex

from numpy.typing import ArrayLike

from supple._runtime import VM, Error, Executable, load

__all__ = ["VM", "Error", "Executable", "compile", "load", "save"]


def compile(
    model: str | os.PathLike[str] | bytes,
    *,
    shape: Mapping[str, Sequence[int | str] | str] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    dim: Mapping[str, int | tuple[int | None, int | None]] | None = None,
    buckets: Mapping[str, Iterable[int]] | None = None,
    buckets_from: str | os.PathLike[str] | None = None,
    bucket_count: int | None = None,
    pad: bool = False,
    pad_value: Mapping[str, float] | None = None,
    trust_padding: bool = False,
    prove: bool = False,
    disable_pass: Iterable[str] | str = (),
    cpu: str | None = None,
    target: str = "cpu",
    arch: str | None = None,
    offload: str = "none",
) -> Executable:
    """Compiles a model for all values of the symbols in its inputs' shapes.

    Args:
        model: The path of an ONNX or text IR (.sir) file, or the content of an ONNX file.
        shape: Replaces the declared shapes of inputs, as in `{"image": ["batch", 3, "h", "w"]}`
            or `{"image": "batch,3,h,w"}`.
        constants: Fixes the values of inputs of an ONNX model, which are then no longer inputs.
        dim: The sizes that a symbol may have: `{"batch": (1, 64)}`, with `None` for an open end,
            or one size. A call with any other is refused.
        buckets: Sizes that get a variant of their own, as in `{"batch": [1, 4]}`.
        buckets_from: Chooses those sizes from this `shape_log` of a VM instead.
        bucket_count: How many it chooses for each symbol. The default is 4.
        pad: Pads inputs to the next bucket, and trims the outputs. The compile fails unless that
            provably leaves them unchanged.
        pad_value: What pads each input, as in `{"mask": 0}`. The default is 0.
        trust_padding: Pads without that proof, as for a model that masks the padding.
        prove: Proves memory safety for all sizes, and leaves the report in the result's `proof`.
        disable_pass: The names of optional passes to skip.
        cpu: LLVM's name for the processor, such as "x86-64-v3". The default is this machine's.
        target: What to compile for: "cpu" or "cuda".
        arch: For CUDA, the oldest GPU that the result is to run on. The default is "sm_80".
        offload: Which libraries compute in place of generated kernels: "none".

    Raises:
        Error: The model is damaged, inconsistent or unsupported.
    """
    if target not in ("cpu", "cuda"):
        raise Error(f'unknown target "{target}": the choices are "cpu" and "cuda"')
    if arch is not None and target != "cuda":
        raise Error('arch needs target="cuda"')
    if offload != "none":
        raise Error(f'unknown offload "{offload}": the only choice is "none"')
    if buckets and buckets_from is not None:
        raise Error("buckets and buckets_from exclude each other")
    if bucket_count is not None and buckets_from is None:
        raise Error("bucket_count needs buckets_from")
    if pad and not buckets and buckets_from is None:
        raise Error("pad needs buckets or buckets_from")
    if (pad_value or trust_padding) and not pad:
        raise Error("pad_value and trust_padding need pad=True")

    # Only here, since it loads LLVM, Z3 and protobuf, which running a model does not need.
    from supple._compiler import Job

    job = Job()
    job.set_target(target, arch)
    for name, dims in (shape or {}).items():
        job.set_shape(name, _dims_as_text(dims))
    for name, value in (constants or {}).items():
        job.set_constant(name, value)
    for name, sizes in (dim or {}).items():
        job.set_range(name, _as_range(name, sizes))
    job.set_buckets(
        {name: _as_sizes(name, sizes) for name, sizes in (buckets or {}).items()},
        bool(pad),
        {name: float(value) for name, value in (pad_value or {}).items()},
        bool(trust_padding),
    )
    if buckets_from is not None:
        job.shape_log = buckets_from
    if bucket_count is not None:
        job.bucket_count = bucket_count
    skipped = [disable_pass] if isinstance(disable_pass, str) else list(disable_pass)
    job.set_passes(cpu or "", bool(prove), skipped)
    source = bytes(model) if isinstance(model, bytes | bytearray) else os.fsdecode(model)
    try:
        return job.compile(source)
    finally:
        for message in job.warnings:
            warnings.warn(message, stacklevel=2)


def save(executable: Executable, path: str | os.PathLike[str]) -> None:
    """Writes `executable` as one file, whole or not at all."""
    executable.save(path)


def _as_range(name: str, sizes: object) -> tuple[int | None, int | None]:
    match sizes:
        case SupportsIndex():
            return operator.index(sizes), operator.index(sizes)
        case [SupportsIndex() | None as low, SupportsIndex() | None as high] if not isinstance(
            sizes, range
        ):
            return None if low is None else operator.index(
                low
            ), None if high is None else operator.index(high)
    raise Error(f'dim takes one size or (low, high) for "{name}", not {sizes!r}')


def _as_sizes(name: str, sizes: Iterable[int]) -> list[int]:
    try:
        return [operator.index(size) for size in sizes]
    except TypeError:
        raise Error(f'buckets takes a list of integers for "{name}", not {sizes!r}') from None


def _dims_as_text(dims: Sequence[int | str] | str) -> list[str]:
    if isinstance(dims, str):
        return dims.split(",") if dims else []
    return [str(dim) for dim in dims]
