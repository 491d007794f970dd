"""Operators that pick or place elements."""

import math
from typing import Any

import torch

from supple._runtime import Error
from supple._torch.operators.values import Operand, Size, Value, defines, where


@defines("diagonal", "diagonal_copy")
def diagonal(x: Value, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Value:
    """The exporters multiply by a mask, which lets in a NaN from elsewhere."""
    pair = [dim1 % x.rank, dim2 % x.rank]
    x = x.apply("Transpose", perm=[axis for axis in range(x.rank) if axis not in pair] + pair)
    rows, columns = x.size(-2), x.size(-1)
    top, left = (-rows.like(offset)).apply("Max", 0), rows.like(offset).apply("Max", 0)
    steps = (rows - top).apply("Min", columns - left).positions()
    flat = x.reshape(x.shape(end=-2).apply("Concat", [rows * columns], axis=0))
    return flat.apply("Gather", (steps + top) * columns + steps + left, axis=-1)


@defines("narrow", "narrow_copy")
def narrow(x: Value, dim: int, start: Size, length: Size) -> Value:
    size = x.size(dim)
    first = where(size.like(start) < 0, size + size.like(start), size.like(start))
    return x.apply("Slice", [first], [first + size.like(length)], [dim])


@defines("roll")
def roll(x: Value, shifts: list[Size], dims: list[int] | None = None) -> Value:
    """TorchScript's exporter is wrong for a shift beyond the size."""
    if not dims:
        return roll(x.apply("Reshape", [-1]), shifts, [0]).reshape(x.shape())
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.size(dim)
        cut = -size.like(shift) % size.apply("Max", 1)
        front, back = x.apply("Slice", [0], [cut], [dim]), x.apply("Slice", [cut], [size], [dim])
        x = back.apply("Concat", front, axis=dim)
    return x


@defines("repeat_interleave.self_int", exporter="export")
def repeat_interleave(x: Value, repeats: Size, dim: int | None = None, **_: Any) -> Value:
    """The exporter repeats along the wrong axis if `repeats` is a size."""
    x, axis = (x.apply("Reshape", [-1]), 0) if dim is None else (x, dim % x.rank)
    after = [1] * (0 if dim is None else x.rank - 1 - axis)
    repeated = x.unsqueeze(axis + 1).apply("Expand", [repeats, *after])
    size = x.size(axis) * x.graph.number(repeats)
    return repeated.reshape(x.shape(0, axis).apply("Concat", [size], x.shape(axis + 1), axis=0))


@defines("copy", exporter="export")
def copy(x: Value, source: Operand, non_blocking: bool = False) -> Value:
    return x.like(source).apply("Expand", x.shape())


@defines("pad", exporter="torchscript")
def pad(x: Value, amounts: Any, mode: str, value: Any) -> Any:
    if mode != "circular" or not isinstance(amounts, list):
        return NotImplemented
    padding = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    return x.apply("Pad", padding[-2::-2] + padding[::-2], mode="wrap")


@defines("index_add", exporter="torchscript")
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: Operand = 1) -> Value:
    """The exporter adds only once where an index repeats."""
    places = index.unsqueeze(*range(dim % x.rank + 1 - x.rank, 0)).apply("Expand", source.shape())
    updates = source * source.like(alpha)
    return x.apply("ScatterElements", places, updates, axis=dim, reduction="add")


@defines("index_put", exporter="torchscript")
def index_put(x: Value, indices: Any, values: Value, accumulate: bool = False) -> Any:
    """Likewise."""
    if not accumulate:
        return NotImplemented
    if not isinstance(indices, list) or not all(
        isinstance(index, Value) and index.dtype == torch.int64 for index in indices
    ):
        raise Error("index_put accumulates only at integers that index the leading axes")
    shape = indices[0].apply("Max", *indices[1:]).shape()
    first, *rest = (index.apply("Expand", shape).unsqueeze(-1) for index in indices)
    updates = values.apply("Expand", shape.apply("Concat", x.shape(start=len(indices)), axis=0))
    return x.apply("ScatterND", first.apply("Concat", *rest, axis=-1), updates, reduction="add")


@defines("masked_fill")
def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    return where(mask.to(torch.bool), x.like(value), x)


@defines("scatter_reduce")
def scatter_reduce(
    x: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool = True
) -> Value:
    def scattered(base: Value, updates: Value, reduction: str) -> Value:
        return base.apply("ScatterElements", index, updates, axis=dim, reduction=reduction)

    def filled(number: float, like: Value) -> Value:
        return x.like(number).apply("Expand", like.shape())

    updates = src.apply("Slice", [0] * x.rank, index.shape())
    if not include_self:
        identities = {"sum": 0, "mean": 0, "prod": 1}
        x = scattered(x, filled(identities.get(reduce, _extreme(x, reduce)), index), "none")
    reduction = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduce]
    total = scattered(x, updates, reduction)
    if reduce != "mean":
        return total
    counts = scattered(filled(int(include_self), x), filled(1, index), "add").apply("Max", 1)
    return total / counts if x.dtype.is_floating_point else total // counts


def _extreme(x: Value, reduce: str) -> float:
    """What any element replaces."""
    if x.dtype.is_floating_point:
        return -math.inf if reduce == "amax" else math.inf
    return int(torch.iinfo(x.dtype).min if reduce == "amax" else torch.iinfo(x.dtype).max)
