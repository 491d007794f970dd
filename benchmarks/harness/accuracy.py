"""Judges an engine's outputs. Each check returns what is wrong, or None."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.arrays import Arrays

TOLERANCE = 2e-4  # of the largest finite magnitude in a tensor
# Limits on a quantized result's error, as multiples of the reference's.
MOST_DEVIATION = 1.3
# The error's mean is a single number, so chance decides it. It can also be most of the error: all
# the logits of one token move together.
MOST_ERROR_WITH_MEAN = 10


def type_difference(outputs: Arrays, reference: Arrays) -> str | None:
    if len(outputs) != len(reference):
        return f"there are {len(outputs)} outputs, not {len(reference)}"
    for i, (got, expected) in enumerate(zip(outputs, reference, strict=True)):
        if (got.dtype, got.shape) != (expected.dtype, expected.shape):
            types = (f"{each.dtype}{list(each.shape)}" for each in (got, expected))
            return f"output {i} is {', not '.join(types)}"
    return None


def count_wrong(got: NDArray[Any], expected: NDArray[Any]) -> int:
    if expected.dtype.kind != "f":
        return int((got != expected).sum())
    bound = TOLERANCE * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return int((~np.isclose(got, expected, rtol=0, atol=bound, equal_nan=True)).sum())


def difference(outputs: Arrays, reference: Arrays) -> str | None:
    if fault := type_difference(outputs, reference):
        return fault
    for i, (got, expected) in enumerate(zip(outputs, reference, strict=True)):
        if wrong := count_wrong(got, expected):
            return f"{wrong} of {got.size} values of output {i} differ"
    return None


def root_mean_square(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))


def standard_deviation(values: NDArray[Any]) -> float:
    return float(values.std(dtype=np.float64))


def relative_error(got: NDArray[Any], original: NDArray[Any]) -> float:
    return root_mean_square(got - original) / root_mean_square(original)


def excess_error(outputs: Arrays, reference: Arrays, originals: Arrays) -> str | None:
    """For a quantized or 16-bit model, whose float32 form gives `originals`.

    One value that rounds the other way changes all that follows it, so two right engines disagree.
    What must agree is how far each is from the float32 model.
    """
    for i, (got, expected, original) in enumerate(zip(outputs, reference, originals, strict=True)):
        if not count_wrong(got, expected):
            continue
        errors = got - original, expected - original
        for name, measure, most in (
            ("standard deviation", standard_deviation, MOST_DEVIATION),
            ("root mean square", root_mean_square, MOST_ERROR_WITH_MEAN),
        ):
            ours, theirs = map(measure, errors)
            if not ours <= most * theirs:  # a NaN fails
                return f"output {i}'s error has a {name} of {ours:.3g}, ONNX Runtime's {theirs:.3g}"
    return None
