"""Values compose as NumPy's arrays do, and the operators come from the registry."""

import re

import numpy as np
import pytest

import supple
from built import assert_computes, function, m, n, operators_of
from models import normal
from samples import ROOT
from supple import ir

MATRICES = [(normal(rows, 4), normal(4, seed=1)) for rows in (1, 2, 7)]


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def assert_as_numpy(formula, calls, **types):
    assert_computes(function(lambda b, *values: formula(*values), **types), formula, *calls)


def test_float_arithmetic():
    def formula(x, y):
        weight = np.arange(8, dtype=np.float32).reshape(4, 2)
        return (
            *(x + y, 1 - x, x * np.float32(2), 3 / (y * y + 1), -abs(x), x**2, 2**y, x // 0.25),
            *(x % 0.75, x @ weight, weight.T @ y, weight[:, 0] * x, x / x.shape[0]),
            *(x < y, x >= 0, x == x, y != 0, (x > 0) & (y > 0), ~(x > 0) | (y > 0)),
        )

    assert_as_numpy(formula, MATRICES, x=ir.f32(n, 4), y=ir.f32(4))


def test_integer_arithmetic():
    def formula(x):
        return x // 3, x % 3, x // -2, 7 % (x * x + 1), x**2, x << 2, x >> 1, x ^ 5, x + 2**60 + 1

    assert_as_numpy(formula, [(np.arange(-7, 8),)], x=ir.i64(n))


def test_indexing():
    def formula(x, y):
        rows = x.shape[0]
        return (
            *(x[0], x[-1, 1], x[1:], x[:-1, ::2], x[::-1], x[..., None], x[rows // 2 :], x[:100]),
            *(x[:, [3, 0]], x[np.array([0, -1])], y[None, 1:3], *y),
        )

    assert_as_numpy(formula, MATRICES, x=ir.f32(n, 4), y=ir.f32(4))


def test_methods():
    def formula(x, y):
        return (
            *(x.T, x.reshape(-1, 2), x.reshape((2, 2, -1)).transpose(2, 0, 1), x.swapaxes(0, 1)),
            *(x.flatten(), x[None].squeeze(0), (x * 9).astype("int32"), x.sum(), x.prod(1)),
            *(x.mean(0, keepdims=True), x.max((0, 1)), x.min(axis=-1), x.argmax(1), x.argmin(0)),
        )

    assert_as_numpy(formula, MATRICES, x=ir.f32(n, 4), y=ir.f32(4))


def test_functions():
    def body(b, x, y):
        return [
            *(ir.softmax(x), ir.log_softmax(x, 0), ir.silu(x), ir.rsqrt(x * x + 1), ir.tril(x, 1)),
            *(ir.where(x > 0, x, 0), ir.where(n > 1, x, y), ir.clamp(x, -1, 0.5), ir.cumsum(x)),
            *(ir.maximum(x, y), ir.concat([x, y[None]]), ir.stack([x, x], 1), *ir.split(x, 2, 1)),
            *(x / ir.sqrt(n), x * (1 / n), b.arange(1, n), b.full((n, 2), 3), y.expand(n, 4)),
            *(b.constant([0.1], ir.f64), b.shape_value([n, 2]), b.causal_mask(1, n)),
        ]

    def reference(x, y):
        rows = len(x)
        return [
            *(softmax(x), np.log(softmax(x, 0)), x / (1 + np.exp(-x)), (x * x + 1) ** -0.5),
            *(np.tril(x, 1), np.where(x > 0, x, 0), np.where(rows > 1, x, y), np.clip(x, -1, 0.5)),
            *(np.cumsum(x, -1), np.maximum(x, y), np.vstack([x, y]), np.stack([x, x], 1)),
            *(*np.split(x, 2, 1), x / rows**0.5, x / rows, np.arange(1, rows)),
            *(np.full((rows, 2), 3), np.tile(y, (rows, 1)), np.array([0.1]), np.array([rows, 2])),
            np.zeros((1, rows), np.float32),
        ]

    assert_computes(function(body, x=ir.f32(n, 4), y=ir.f32(4)), reference, *MATRICES)


def test_operators_take_attributes_as_keywords():
    def body(b, x, y):
        return [
            ir.ops.pad(x, 7, before=[1, 0], after=(0, n)),
            ir.ops.reduce_max(x, axes=0, keep_axes=True),
            ir.ops.concat([x, x], axis=1),
            ir.ops.where(ir.ops.and_(x > 0, y > 0), 1, x),
            ir.ops.cast(ir.ops.subtract(2, x), to=ir.f64),
            b.emit(ir.ops.iota, count=n),
            b.emit("scan", y, combiner="max"),
        ]

    def reference(x, y):
        return [
            np.pad(x, [(1, 0), (0, len(x))], constant_values=7),
            x.max(0, keepdims=True),
            np.hstack([x, x]),
            np.where((x > 0) & (y > 0), 1, x),
            (2 - x).astype(np.float64),
            np.arange(len(x)),
            np.maximum.accumulate(y),
        ]

    assert_computes(function(body, x=ir.f32(n, 4), y=ir.f32(4)), reference, *MATRICES)


def test_every_operator_is_there():
    source = "".join(file.read_text() for file in ROOT.glob("ir/ops/*.h"))
    names = set(re.findall(r'static constexpr auto name = "(\w+)"', source))
    assert {getattr(ir.ops, name).name for name in dir(ir.ops)} >= names
    assert ir.ops.softmax.attributes == {"axis": -1}
    assert repr(ir.ops.take) == "<Operator take(*operands, axis=0, index=0)>"
    assert not hasattr(ir.ops, "missing")


def test_a_constant_is_a_copy_and_results_do_not_alias_it():
    weight = np.ones((3, 100), np.float32)
    built = function(lambda b: b.constant(weight[:, ::-1]))
    weight[:] = 2
    ir.interpret(built, [])[0][:] = 3
    assert_computes(built, lambda: np.ones((3, 100), np.float32), ())


def test_sizes_that_may_differ_are_checked_when_the_model_runs():
    def body(b, x, y):
        b.check(n <= 3, "there are {} rows", n)
        b.check(m != 2, "a {literal} brace")
        b.origin = "my product"
        return x @ y

    built = function(body, x=ir.f32(n), y=ir.f32(m))
    assert operators_of(built).count("check") == 3
    vm = supple.VM(supple.compile(built))
    for sizes, message in {(4, 4): "4 rows", (2, 2): "a {literal}", (1, 3): "my product"}.items():
        with pytest.raises(supple.Error, match=message):
            vm(*map(normal, sizes))
