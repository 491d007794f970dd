"""`interpolate`, `grid_sample`, adaptive pooling and average pooling.

ONNX's Resize divides by a scale where PyTorch multiplies by a step, and takes the result's size
from a float32 product. Either can move a pixel, so this follows PyTorch's own arithmetic.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from supple._runtime import Error
from supple._torch.operators.values import Size, Value, defines, where

# Up to this height plus width, PyTorch has another kernel for the nearest pixel, which differs.
_SMALL = 128


def _per_axis(given: Any, count: int) -> list[Any]:
    if isinstance(given, Value) and given.rank == 1:
        return [given.apply("Gather", axis, axis=0) for axis in range(count)]
    listed = given if isinstance(given, list) else [given]
    return listed * count if len(listed) == 1 else listed


def _resize(
    count: int, x: Value, mode: str, sizes: Any, factors: Any, align_corners: bool, antialias: bool
) -> Value:
    """A factor sets the step between samples, and also the size if that is None."""
    if antialias and not x.dtype.is_floating_point:
        raise Error(f"PyTorch's fixed-point antialiasing of {x.dtype} can't be converted")
    axes, factors = range(-count, 0), _per_axis(factors, count)
    new_sizes = [
        _scaled(x.size(axis), factor) if size is None else x.graph.number(size).to(torch.int64)
        for axis, size, factor in zip(axes, _per_axis(sizes, count), factors, strict=True)
    ]
    for axis, new, factor in zip(axes, new_sizes, factors, strict=True):
        if not mode.startswith("nearest"):
            x = _blended(x, axis, new, factor, mode, align_corners, antialias)
        elif sizes is None and isinstance(factor, float) and factor in (1, 2, 4, 8, 16, 32):
            x = _repeated(x, axis, int(factor))
        else:
            is_small = new_sizes[0] + new_sizes[1] <= _SMALL if count == 2 else None
            x = _nearest(x, axis, new, factor, mode == "nearest-exact", is_small)
    return x


def _step(old: Value, new: Value, factor: "Value | float | None", dtype: torch.dtype) -> Value:
    if factor is None:
        return old.to(dtype) / new.to(dtype)
    return (1 / old.graph.number(factor).to(torch.float64)).to(dtype)


def _scaled(size: Value, factor: "Value | float") -> Value:
    if not isinstance(factor, Value) and float(factor).is_integer():
        return size * int(factor)
    wide = size.to(torch.float64)
    return (wide * wide.like(factor)).to(torch.int64)


def _repeated(x: Value, axis: int, times: int) -> Value:
    """Needs no table of positions. The step is exact, since `times` is a power of two."""
    scales = x.graph.constant([times], torch.float32)
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return x.apply("Resize", None, scales, axes=[axis], **rounding)


def _nearest(
    x: Value, axis: int, new: Value, factor: Any, is_exact: bool, is_small: Value | None
) -> Value:
    old = x.size(axis)
    step = _step(old, new, factor, torch.float32)
    at = new.positions().to(torch.float32)
    if is_exact:
        # The general kernel takes half a pixel off before it rounds the product.
        centres = ((at + 0.5).to(torch.float64) * step.to(torch.float64) - 0.5).to(torch.float32)
        sources = (centres + 0.5).to(torch.int64)
        if is_small is not None:
            sources = where(is_small, ((at + 0.5) * step).to(torch.int64), sources)
    else:
        if is_small is not None:
            step = where(is_small & (new == old), 1, where(is_small & (new == old * 2), 0.5, step))
        sources = (at * step).to(torch.int64)
    return x.apply("Gather", sources.apply("Min", old - 1), axis=axis)


def _blended(
    x: Value, axis: int, new: Value, factor: Any, mode: str, align_corners: bool, antialias: bool
) -> Value:
    old = x.size(axis)
    dtype = torch.promote_types(x.dtype, torch.float32)
    if align_corners:
        step = where(new > 1, _step(old - 1, new - 1, None, dtype), 0)
    else:
        step = _step(old, new, factor, dtype)
    if mode == "linear" or antialias:
        step = where(new == old, 1, step)
    at = new.positions().to(dtype)
    coordinates = at * step if align_corners and not antialias else (at + 0.5) * step - 0.5
    if antialias:
        method = {"mode": mode, "cubic_coeff_a": -0.5}
        return x.apply("supple::Interpolate", coordinates, 1 / step, axis=axis, **method)
    return x.apply("supple::Interpolate", coordinates, axis=axis, mode=mode)


def _upsample(count: int, mode: str, antialias: bool, x: Value, sizes: Any, *rest: Any) -> Value:
    """Overloads take the factors as one list, or one by one."""
    align_corners, *factors = (False, *rest) if mode.startswith("nearest") else rest
    factors = factors[0] if factors and isinstance(factors[0], list) else factors
    missing = [None] * (count - len(factors))
    return _resize(count, x, mode, sizes, factors + missing, align_corners, antialias)


for _name, _mode in {
    **{f"upsample_nearest{n}d": "nearest" for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": "nearest-exact" for n in (1, 2, 3)},
    **{f"upsample_{n}": "linear" for n in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": "cubic",
    "_upsample_bilinear2d_aa": "linear",
    "_upsample_bicubic2d_aa": "cubic",
}.items():
    _count = int(_name.removesuffix("_aa")[-2])
    defines(_name)(functools.partial(_upsample, _count, _mode, _name.endswith("_aa")))


@defines("__interpolate", exporter="torchscript")
def interpolate(
    x: Value,
    sizes: Any,
    factors: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Value:
    """The function as TorchScript has it."""
    count = x.rank - 2
    if sizes is None and (recompute_scale_factor or mode == "area"):
        sizes = [_scaled(x.size(2 + i), f) for i, f in enumerate(_per_axis(factors, count))]
        factors = None
    if mode == "area":
        return _adaptive_average(count, x, sizes)
    mode = mode.removeprefix("bi").removeprefix("tri")
    if mode not in ("nearest", "nearest-exact", "linear", "cubic"):
        raise Error(f'the mode "{mode}" of interpolate can\'t be converted')
    return _resize(count, x, mode, sizes, factors, bool(align_corners), antialias)


@defines("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Value, grid: Value, method: int, padding: int, align_corners: bool) -> Value:
    mode = ("bilinear", "nearest", "bicubic")[method]
    padding_mode = ("zeros", "border", "reflection")[padding]
    if (mode, padding_mode, align_corners) == ("nearest", "reflection", False):
        # ONNX rounds and then reflects, which breaks a tie the other way.
        sizes = x.shape().apply("Gather", list(range(x.rank - 1, 1, -1))).to(grid.dtype)
        phase = abs(((grid + 1) * sizes - 1) / 2 + 0.5) % (sizes * 2)
        pixels = (phase.apply("Min", sizes * 2 - phase) - 0.5).apply("Round")
        grid, padding_mode = (pixels * 2 + 1) / sizes - 1, "border"
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": int(align_corners)}
    return x.apply("GridSample", grid, **options)


@defines("affine_grid_generator")
def affine_grid(theta: Value, size: Any, align_corners: bool) -> Value:
    """ONNX's puts the only pixel of an axis at -1, and PyTorch at 0."""
    # TorchScript may have the sizes as one tensor. If they are not an image's, shapes will clash.
    _, _, *lengths = size if isinstance(size, list) else _per_axis(size, 4)
    matrices = theta.unsqueeze(*range(1, len(lengths) + 1))
    grid = matrices.apply("Gather", theta.graph.number(-1), axis=-1)
    for column, length in enumerate(map(theta.graph.number, reversed(lengths))):
        count = length.to(theta.dtype)
        span = (count - 1).apply("Max", 1) if align_corners else count
        line = (length.positions().to(theta.dtype) * 2 + 1 - count) / span
        factors = matrices.apply("Gather", theta.graph.number(column), axis=-1)
        grid += factors * line.unsqueeze(*range(1, column + 2))
    return grid


def _windows(old: Value, size: Size) -> tuple[Value, Value]:
    """For each result, its window's positions, and its last one, which also fills short rows."""
    new = old.like(size)
    results = new.positions().unsqueeze(1)
    last = ((results + 1) * old - 1).apply("Div", new)
    longest = where(old % new == 0, old // new, old // new + 2)
    return (results * old).apply("Div", new) + longest.positions(), last


def _adaptive_average(count: int, x: Value, sizes: Any) -> Value:
    sizes = _per_axis(sizes, count)
    if all(isinstance(size, int) and size == 1 for size in sizes):
        return x.reduce("Mean", range(-count, 0), keep=True)
    for axis, size in zip(range(-count, 0), sizes, strict=True):
        positions, last = _windows(x.size(axis), size)
        is_within = (positions <= last).unsqueeze(*range(axis + 1, 0))
        terms = where(is_within, x.apply("Gather", positions.apply("Min", last), axis=axis), 0)
        x = terms.reduce("Sum", [axis]) / is_within.to(x.dtype).reduce("Sum", [axis])
    return x


def _adaptive_maximum(count: int, x: Value, sizes: Any) -> tuple[Value, Value]:
    plane = x.shape(start=-count)
    offsets = plane.reduce("Prod", []).positions().reshape(plane).apply("Expand", x.shape())
    # From the last axis on, so that the first of equal maxima wins.
    for axis, size in reversed(list(zip(range(-count, 0), _per_axis(sizes, count), strict=True))):
        positions, last = _windows(x.size(axis), size)
        positions = positions.apply("Min", last)
        x, offsets = (each.apply("Gather", positions, axis=axis) for each in (x, offsets))
        best = x.apply("ArgMax", axis=axis, keepdims=1)
        offsets = offsets.apply("GatherElements", best, axis=axis).apply("Squeeze", [axis])
        x = x.reduce("Max", [axis])
    return x, offsets


def _average_pool(
    count: int,
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] | int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    is_batch = x.known_rank != count + 1
    images = x if is_batch else x.unsqueeze(0)
    window = _per_axis(kernel_size, count)
    strides, pads = _per_axis(stride or kernel_size, count), _per_axis(padding, count)
    sliding = {"kernel_shape": window, "strides": strides}
    edges = {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
    y = images.apply("AveragePool", pads=pads * 2, **sliding, **edges)
    if divisor_override is not None:
        # With enough zeros around the image, each window has its full size.
        beyond = [pad + step - 1 for pad, step in zip(pads, strides, strict=True)]
        means = images.apply("Pad", [0, 0, *pads, 0, 0, *beyond]).apply("AveragePool", **sliding)
        y = means.apply("Slice", [0] * (count + 2), y.shape())
        y = y * (torch.Size(window).numel() / divisor_override)
    return y if is_batch else y.apply("Squeeze", [0])


for _count in (1, 2, 3):
    defines(f"avg_pool{_count}d")(functools.partial(_average_pool, _count))
    defines(f"adaptive_avg_pool{_count}d")(functools.partial(_adaptive_average, _count))
    defines(f"adaptive_max_pool{_count}d")(functools.partial(_adaptive_maximum, _count))
