"""Python's arithmetic on sizes. The exporter does it in float32, and rounds `//` towards zero."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from supple._runtime import Error
from supple._torch.operators.values import Operand, Value, graph_of, where


def _alike(*operands: Operand, least: torch.dtype = torch.bool) -> list[Value]:
    values = [graph_of(operands).number(operand) for operand in operands]
    dtype = functools.reduce(torch.promote_types, (value.dtype for value in values), least)
    return [value.to(dtype) for value in values]


def _binary(function: Callable[..., Any], least: torch.dtype) -> Callable[..., Any]:
    return lambda a, b: function(*_alike(a, b, least=least))


def _power(base: Operand, exponent: Operand) -> Value:
    is_reciprocal = not isinstance(exponent, Value) and exponent < 0
    a, b = _alike(base, exponent, least=torch.float64 if is_reciprocal else torch.int64)
    return a.apply("Pow", b)


def _choose(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return where(condition, *_alike(condition, if_true, if_false)[1:])


def _to_integer(rounding: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(rounding).to(torch.int64) if x.dtype.is_floating_point else x


def _round(x: Value, digits: int | None = None) -> Value:
    if digits is not None:
        raise Error("rounding a size to decimal digits can't be converted")
    return _to_integer("Round")(x)


def _item(x: Value) -> Value:
    if x.dtype == torch.bool:
        return x.reshape([])
    return x.reshape([]).to(torch.float64 if x.dtype.is_floating_point else torch.int64)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Value]] = {
    **{
        function: _binary(function, torch.int64)
        for function in (
            *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
            *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
        )
    },
    operator.truediv: _binary(operator.truediv, torch.float64),
    operator.pow: _power,
    operator.neg: lambda x: -x,
    operator.abs: lambda x: abs(x),
    math.floor: _to_integer("Floor"),
    math.ceil: _to_integer("Ceil"),
    math.trunc: _to_integer("Identity"),
    round: _round,
    torch.sym_int: _to_integer("Identity"),
    torch.sym_float: lambda x: x.to(torch.float64),
    torch.sym_max: _binary(lambda a, b: a.apply("Max", b), torch.int64),
    torch.sym_min: _binary(lambda a, b: a.apply("Min", b), torch.int64),
    torch.sym_ite: _choose,
    torch._sym_sqrt: lambda x: x.to(torch.float64).apply("Sqrt"),
    torch.ops.aten._local_scalar_dense.default: _item,
}
