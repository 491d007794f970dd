"""Functions of single elements, whose translations overflow, cancel, or mistake NaN and signs."""

import functools
import math

import torch

from supple._torch.operators.values import Operand, Value, defines, promoted, where


def _floats(*operands: Operand) -> list[Value]:
    return [value.floating() for value in promoted(*operands)]


@defines("clamp", "clip")
def clamp(x: Value, min: "Operand | None" = None, max: "Operand | None" = None) -> Value:
    # Clip without a bound would make the infinities finite.
    bounds = {name: bound for name, bound in [("Max", min), ("Min", max)] if bound is not None}
    x, *limits = promoted(x, *bounds.values())
    for name, limit in zip(bounds, limits, strict=True):
        x = x.apply(name, limit)
    return x


@defines("hardtanh")
def hardtanh(x: Value, min_val: Operand = -1, max_val: Operand = 1) -> Value:
    return x.apply("Max", x.like(min_val)).apply("Min", x.like(max_val))


@defines("clamp_min")
def clamp_min(x: Value, min: Operand) -> Value:
    return clamp(x, min, None)


@defines("clamp_max")
def clamp_max(x: Value, max: Operand) -> Value:
    return clamp(x, None, max)


@defines("pow")
def power(base: Operand, exponent: Operand) -> Value:
    x, y = promoted(base, exponent)
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return x.apply("Sqrt") if exponent > 0 else 1 / x.apply("Sqrt")
    return x.apply("Pow", y)


@defines("hardshrink", exporter="torchscript")
def hardshrink(x: Value, bound: Operand) -> Value:
    return where(abs(x) <= x.like(bound), 0, x)


@defines("softshrink", exporter="torchscript")
def softshrink(x: Value, bound: Operand) -> Value:
    return x - clamp(x, -x.like(bound), bound)


@defines("log1p", "special_log1p")
def log1p(x: Value) -> Value:
    return x.floating().apply("supple::Log1p")


@defines("expm1", "special_expm1")
def expm1(x: Value) -> Value:
    return x.floating().apply("supple::Expm1")


@defines("log_sigmoid")
def log_sigmoid(x: Value) -> Value:
    return -(-x).apply("Softplus")


@defines("softplus")
def softplus(x: Value, beta: Operand = 1, threshold: Operand = 20) -> Value:
    scaled = x * x.like(beta)
    return where(scaled > x.like(threshold), x, scaled.apply("Softplus") / x.like(beta))


@defines("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return where(x > 0, x * scale, (x * input_scale).apply("Elu") * (alpha * scale))


def _log_of_sum(a: Operand, b: Operand, log_of_base: float) -> Value:
    x, y = _floats(a, b)
    rest = log1p((-abs(x - y) * log_of_base).apply("Exp")) / log_of_base
    return where((x == y) & (abs(x) == math.inf), x, x.apply("Max", y) + rest)


@defines("logaddexp")
def logaddexp(a: Operand, b: Operand) -> Value:
    return _log_of_sum(a, b, 1)


@defines("logaddexp2")
def logaddexp2(a: Operand, b: Operand) -> Value:
    return _log_of_sum(a, b, math.log(2))


@defines("logit", "special_logit")
def logit(x: Value, eps: float | None = None) -> Value:
    x = x.floating()
    if eps is not None:
        x = where(x < eps, eps, where(x > 1 - x.like(eps), 1 - x.like(eps), x))
    return (x / (1 - x)).apply("Log")


@defines("xlogy", "special_xlogy")
def xlogy(a: Operand, b: Operand) -> Value:
    x, y = _floats(a, b)
    return where((x == 0) & ~y.is_nan(), 0, x * y.apply("Log"))


# From here on, 1 - erf(x) has too few digits left, and the continued fraction needs few terms.
_TAIL = 3


def _scaled_tail(x: Value) -> Value:
    """exp(x * x) * erfc(x), by Laplace's continued fraction."""
    fraction = x
    for term in range(24, 0, -1):
        fraction = x + (term / 2) / fraction
    return 1 / (fraction * math.sqrt(math.pi))


@defines("erfc", "special_erfc")
def erfc(x: Value) -> Value:
    wide = x.to(torch.float64)
    tail = _scaled_tail(wide) * (-wide * wide).apply("Exp")
    return where(wide > _TAIL, tail, 1 - wide.apply("Erf")).to(x.floating().dtype)


@defines("special_erfcx")
def erfcx(x: Value) -> Value:
    wide = x.to(torch.float64)
    near = (1 - wide.apply("Erf")) * (wide * wide).apply("Exp")
    return where(wide > _TAIL, _scaled_tail(wide), near).to(x.floating().dtype)


@defines("signbit")
def signbit(x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x.to(torch.int64) < 0
    return (x < 0) | (1 / x < 0)


@defines("sign", "sgn")
def sign(x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@defines("copysign")
def copysign(magnitude: Operand, signed: Operand) -> Value:
    x, y = _floats(magnitude, signed)
    return where(signbit(y), -abs(x), abs(x))


@defines("fmax")
def fmax(a: Value, b: Value) -> Value:
    x, y = promoted(a, b)
    return where((x > y) | y.is_nan(), x, y)


@defines("fmin")
def fmin(a: Value, b: Value) -> Value:
    x, y = promoted(a, b)
    return where((x < y) | y.is_nan(), x, y)


@defines("heaviside")
def heaviside(x: Value, values: Value) -> Value:
    return where(x == 0, values, (x > 0).to(x.dtype))


@defines("atan2", "arctan2")
def atan2(rise: Operand, run: Operand) -> Value:
    y, x = _floats(rise, run)
    # The slope would be NaN where both are 0, or both infinite.
    slope = where(abs(y) == abs(x), (y != 0).to(y.dtype), abs(y) / abs(x))
    acute = slope.apply("Atan")
    return copysign(where(signbit(x), math.pi - acute, acute), y)


@defines("angle")
def angle(x: Value) -> Value:
    x = x.floating()
    return where(x.is_nan(), x, (x < 0).to(x.dtype) * math.pi)


@defines("hypot")
def hypot(a: Operand, b: Operand) -> Value:
    x, y = (abs(value) for value in _floats(a, b))
    high = x.apply("Max", y)
    ratio = where(high == 0, 0, x.apply("Min", y) / high)
    length = high * (ratio * ratio + 1).apply("Sqrt")
    return where((x == math.inf) | (y == math.inf), math.inf, length)


@defines("trunc", "fix")
def trunc(x: Value) -> Value:
    return where(x < 0, x.apply("Ceil"), x.apply("Floor")) if x.dtype.is_floating_point else x


@defines("frac")
def frac(x: Value) -> Value:
    return x - trunc(x)


@defines("div", "divide", "true_divide")
def divide(a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    x, y = promoted(a, b)
    if rounding_mode is None:
        return x.floating() / y.floating()
    return x // y if rounding_mode == "floor" else trunc(x.apply("Div", y))


@defines("floor_divide", "floordiv")
def floor_divide(a: Operand, b: Operand) -> Value:
    return divide(a, b, "floor")


@defines("remainder")
def remainder(a: Operand, b: Operand) -> Value:
    x, y = promoted(a, b)
    return x % y


def _shift(direction: str, a: Operand, b: Operand) -> Value:
    """The exporter makes unsigned bytes signed."""
    x, y = promoted(a, b)
    return x.apply("BitShift", y, direction=direction)


defines("bitwise_left_shift", "__lshift__", exporter="export")(functools.partial(_shift, "LEFT"))
defines("bitwise_right_shift", "__rshift__", exporter="export")(functools.partial(_shift, "RIGHT"))


@defines("isinf")
def isinf(x: Value) -> Value:
    return abs(x.floating()) == math.inf


@defines("isposinf")
def isposinf(x: Value) -> Value:
    return x.floating() == math.inf


@defines("isneginf")
def isneginf(x: Value) -> Value:
    return x.floating() == -math.inf


@defines("isclose")
def isclose(
    a: Value, b: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    x, y = _floats(a, b)
    distance = abs(x - y)
    is_close = (a == b) | ((distance < math.inf) & (distance <= abs(y * rtol) + atol))
    return is_close | (x.is_nan() & y.is_nan()) if equal_nan else is_close
