"""Attention, and products with a bias."""

import math

import torch

from supple._runtime import Error
from supple._torch.operators.values import Operand, Value, defines, where


@defines("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: "Operand | None" = None,
    enable_gqa: bool = False,
) -> Value:
    """The exporters mask with the least finite number, which a large score outweighs."""
    if dropout_p:
        raise Error("attention with dropout draws random numbers")
    last = key.rank - 1
    if enable_gqa:
        key, value = (_with_heads(each, query.size(-3)) for each in (key, value))
    if scale is None:
        scale = 1 / query.size(-1).to(torch.float64).apply("Sqrt")
    keys = key.apply("Transpose", perm=[*range(last - 1), last, last - 1])
    scores = (query * query.like(scale)).apply("MatMul", keys)
    if is_causal:
        rows, columns = query.size(-2).positions(), key.size(-2).positions()
        scores = where(columns <= rows.unsqueeze(1), scores, -math.inf)
    if attn_mask is None:
        return scores.apply("Softmax", axis=-1).apply("MatMul", value)
    is_bias = attn_mask.dtype != torch.bool
    bias = scores.like(attn_mask) if is_bias else where(attn_mask, scores.like(0), -math.inf)
    mixed = (scores + bias).apply("Softmax", axis=-1).apply("MatMul", value)
    # A query that may see no key gives zeros.
    return where(bias.reduce("Max", [-1], keep=True) == -math.inf, 0, mixed)


def _with_heads(x: Value, heads: Value) -> Value:
    """Each of its own heads stands for a group of neighbours."""
    outer, inner = x.shape(end=-3), x.shape(start=-2)
    group = heads.apply("Div", x.size(-3))
    repeated = x.unsqueeze(-3).apply("Expand", [group, 1, 1])
    return repeated.reshape(outer.apply("Concat", [heads], inner, axis=0))


def _added(x: Value, product: Value, beta: Operand, alpha: Operand) -> Value:
    """A `beta` of 0 ignores `x` even if it holds NaN, as what `torch.empty` gives may."""
    scaled = product * product.like(alpha)
    return scaled if not isinstance(beta, Value) and beta == 0 else scaled + x * x.like(beta)


@defines("baddbmm", "addmv")
def add_product(x: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    return _added(x, a.apply("MatMul", b), beta, alpha)


@defines("addbmm")
def add_products(x: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    return _added(x, a.apply("MatMul", b).reduce("Sum", [0]), beta, alpha)
