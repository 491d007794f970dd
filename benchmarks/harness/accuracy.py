"""Judges an engine's outputs. Each check returns what is wrong, or None."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.arrays import Arrays

TOLERANCE = 2e-4  # of the largest finite magnitude in a tensor
MOST_ERROR_OVER_REFERENCE = 1.3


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


def relative_error(got: NDArray[Any], original: NDArray[Any]) -> float:
    """The root-mean-square distance, over the root mean square of `original`."""
    exact = original.astype(np.float64)
    return float(np.sqrt(np.square(got - exact).sum() / np.square(exact).sum()))


def excess_error(outputs: Arrays, reference: Arrays, originals: Arrays) -> str | None:
    """For a quantized or 16-bit model, whose float32 form gives `originals`.

    One value that rounds the other way changes all that follows it, so two right engines disagree.
    What must agree is how far each is from the float32 model.
    """
    for i, (got, expected, original) in enumerate(zip(outputs, reference, originals, strict=True)):
        if not count_wrong(got, expected):
            continue
        ours, theirs = relative_error(got, original), relative_error(expected, original)
        if not ours <= MOST_ERROR_OVER_REFERENCE * theirs:  # a NaN fails
            return f"output {i} is {ours:.3%} from float32, and ONNX Runtime's is {theirs:.3%}"
    return None
