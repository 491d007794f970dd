"""Tensors that are made from numbers alone."""

import math
from typing import Any

import torch

from supple._torch.operators.values import Graph, Operand, Value, defines, where


def _double(graph: Graph, number: Operand) -> Value:
    return graph.number(number).to(torch.float64)


@defines("arange")
def arange(graph: Graph, *numbers: Operand, dtype: torch.dtype | None = None, **_: Any) -> Value:
    """The length is a quotient in float64, which float32 may put beyond a whole number."""
    bounds = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    start, end, step = map(graph.number, bounds)
    if not any(each.dtype.is_floating_point for each in (start, end, step)):
        return start.apply("Range", end, step).to(dtype or torch.int64)
    start, end, step = (_double(graph, each) for each in bounds)
    steps = ((end - start) / step).apply("Ceil").to(torch.int64).positions()
    if dtype is not None and not dtype.is_floating_point:
        start, step = start.to(dtype), step.to(dtype)
    return (steps.to(step.dtype) * step + start).to(dtype or torch.get_default_dtype())


@defines("scalar_tensor", exporter="export")
def scalar_tensor(graph: Graph, number: Operand, dtype: Any = None, **_: Any) -> Value:
    """The exporter's own rounds each float to float32."""
    return graph.number(number).to(dtype or torch.get_default_dtype())


@defines("linspace", exporter="torchscript")
def linspace(
    graph: Graph, start: Operand, end: Operand, steps: Operand, *, dtype: torch.dtype | None
) -> Value:
    first, last, count = (_double(graph, each) for each in (start, end, steps))
    at = graph.number(steps).positions().to(torch.float64)
    line = at * (last - first) / (count - 1).apply("Max", 1) + first
    return line.to(dtype or torch.get_default_dtype())


def _window(
    graph: Graph, length: Operand, rest: Any, dtype: Any, alpha: float, beta: float
) -> Value:
    """A raised cosine. `rest` starts with `periodic`, if that is given."""
    periodic = rest[0] if rest else True
    count = _double(graph, length)
    at = graph.number(length).positions().to(torch.float64)
    angle = at * (2 * math.pi) / (count if periodic else count - 1)
    total = alpha - angle.apply("Cos") * beta
    return where(count == 1, 1, total).to(dtype or torch.get_default_dtype())


@defines("hann_window")
def hann(graph: Graph, length: Operand, *rest: Any, dtype: Any = None, **_: Any) -> Value:
    return _window(graph, length, rest, dtype, 0.5, 0.5)


@defines("hamming_window")
def hamming(graph: Graph, length: Operand, *rest: Any, dtype: Any = None, **_: Any) -> Value:
    """ONNX's has other weights."""
    return _window(graph, length, rest, dtype, *rest[1:], *(0.54, 0.46)[len(rest[1:]) :])
