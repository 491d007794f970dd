"""Norms, distances, losses and other reductions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from supple._torch.operators.pointwise import log_sigmoid, power, xlogy
from supple._torch.operators.values import Operand, Value, defines, promoted, where


def _axes(dim: int | Sequence[int] | None) -> Sequence[int]:
    return [dim] if isinstance(dim, int) else dim or []


@defines("linalg_vector_norm")
def norm(
    x: Value,
    ord: float = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Value:
    x = x.to(dtype or x.dtype)
    if name := {1.0: "L1", 2.0: "L2"}.get(ord):
        return x.reduce(name, _axes(dim), keepdim)
    if math.isinf(ord):
        return abs(x).reduce("Max" if ord > 0 else "Min", _axes(dim), keepdim)
    if ord == 0:
        return (x != 0).to(x.dtype).reduce("Sum", _axes(dim), keepdim)
    return power(power(abs(x), ord).reduce("Sum", _axes(dim), keepdim), 1 / ord)


@defines("mean.dim", exporter="export")
def mean(
    x: Value, dim: Sequence[int] | None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Value:
    """The exporter converts to `dtype` only afterwards."""
    x = x.to(dtype or x.dtype)
    return x if x.rank == 0 else x.reduce("Mean", _axes(dim), keepdim)


def _spread(
    finish: Callable[[Value, Value], Any],
    x: Value,
    dim: int | Sequence[int] | None = None,
    unbiased: float | None = None,
    keepdim: bool = False,
    correction: "Operand | None" = None,
) -> Any:
    """The exporters divide by a negative number where the correction exceeds the count."""
    if isinstance(dim, int):
        dim, unbiased = None, dim  # the overload without axes
    lost = next(each for each in (correction, unbiased, 1) if each is not None)
    axes = _axes(dim) if x.known_rank != 0 else []
    sizes = x.shape().apply("Gather", list(axes), axis=0) if axes else x.shape()
    count = sizes.reduce("Prod", []).to(x.dtype)
    deviations = x - x.reduce("Mean", axes, keep=True)
    squares = (deviations * deviations).reduce("Sum", axes, keepdim)
    return finish(squares / (count - lost).apply("Max", 0), x.reduce("Mean", axes, keepdim))


for _name, _finish in {
    "var": lambda var, _: var,
    "std": lambda var, _: var.apply("Sqrt"),
    "var_mean": lambda var, mean: (var, mean),
    "std_mean": lambda var, mean: (var.apply("Sqrt"), mean),
}.items():
    defines(_name, exporter="torchscript")(functools.partial(_spread, _finish))
    defines(f"{_name}.correction", exporter="export")(functools.partial(_spread, _finish))


@defines("cosine_similarity", exporter="torchscript")
def cosine_similarity(a: Value, b: Value, dim: int, eps: float) -> Value:
    x, y = promoted(a, b)
    x, y = x.apply("Expand", y.shape()), y.apply("Expand", x.shape())
    x, y = (each / norm(each, 2, dim, keepdim=True).apply("Max", eps) for each in (x, y))
    return (x * y).reduce("Sum", [dim])


@defines("pairwise_distance", exporter="torchscript")
def pairwise_distance(a: Value, b: Value, p: float, eps: float, keepdim: bool) -> Value:
    x, y = promoted(a, b)
    return norm(x - y + eps, p, -1, keepdim)


@defines("cdist", "_cdist_forward")
def cdist(a: Value, b: Value, p: float = 2, compute_mode: int | None = None) -> Value:
    return norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@defines("any", exporter="torchscript")
def is_any(x: Value, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Value:
    return (x.to(torch.bool).to(torch.int64).reduce("Max", _axes(dim), keepdim) > 0).to(
        x.dtype if x.dtype == torch.uint8 else torch.bool
    )


def _position(operator: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is not None and x.rank > 0:
        return x.apply(operator, axis=dim, keepdims=int(keepdim))
    return x.apply("Reshape", [-1]).apply(operator).reshape([1] * x.rank * keepdim)


defines("argmax", exporter="export")(functools.partial(_position, "ArgMax"))
defines("argmin", exporter="export")(functools.partial(_position, "ArgMin"))


@defines("cumsum")
def cumsum(x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    """Narrow integers are widened first."""
    x = x.to(dtype or (x.dtype if x.dtype.is_floating_point else torch.int64))
    return x if x.known_rank == 0 else x.apply("CumSum", x.graph.number(dim))


@defines("logcumsumexp")
def logcumsumexp(x: Value, dim: int) -> Value:
    return x if x.known_rank == 0 else x.apply("supple::LogCumSumExp", axis=dim)


@defines("logdet")
def logdet(x: Value) -> Value:
    """The determinant itself soon leaves the floats' range, so each row is scaled first."""
    wide = x.to(torch.float64)
    lengths = wide.reduce("L2", [-1], keep=True)
    scaled = where(lengths == 0, 0, wide / lengths)
    logarithm = scaled.apply("Det").apply("Log") + lengths.apply("Log").reduce("Sum", [-2, -1])
    return logarithm.to(x.dtype)


def _reduced(losses: Value, reduction: int) -> Value:
    return losses.reduce(("Mean", "Sum")[reduction - 1], []) if reduction else losses


@defines("binary_cross_entropy_with_logits", exporter="torchscript")
def binary_cross_entropy_with_logits(
    x: Value, target: Value, weight: Any, pos_weight: Any, reduction: int
) -> Value:
    x, target = promoted(x, target)
    likelihood = log_sigmoid(x)
    if pos_weight is not None:
        likelihood *= (x.like(pos_weight) - 1) * target + 1
    losses = (1 - target) * x - likelihood
    return _reduced(losses if weight is None else losses * x.like(weight), reduction)


@defines("kl_div", exporter="torchscript")
def kl_div(x: Value, target: Value, reduction: int, log_target: bool) -> Value:
    x, target = promoted(x, target)
    if log_target:
        return _reduced(target.apply("Exp") * (target - x), reduction)
    return _reduced(xlogy(target, target) - target * x, reduction)
