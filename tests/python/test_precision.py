"""Compositions whose intermediate values must not overflow or cancel."""

import numpy as np
import pytest

import models
import supple


def run(signature, body, x):
    return supple.VM(supple.compile(models.parse(signature, body))).run([x])[0]


@pytest.mark.parametrize(
    ("body", "value", "expected"),
    [("y = Gemm<alpha=0.0078125>(x, x)", 256, 1024), ("y = Mean(x, x)", 40000, 40000)],
)
def test_float16_rounds_only_its_result(body, value, expected):
    y = run("(float16[2,2] x) => (float16[] y)", body, np.full((2, 2), value, np.float16))
    np.testing.assert_array_equal(y, expected)


def test_softplus_of_very_negative_numbers():
    x = np.array([-50, -20, -15, 0, 30], np.float32)
    y = run("(float[n] x) => (float[] y)", "y = Softplus(x)", x)
    np.testing.assert_allclose(y, np.logaddexp(x.astype(np.float64), 0), rtol=1e-6)
