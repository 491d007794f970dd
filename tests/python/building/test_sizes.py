"""Symbolic integers, conditions, types and the analyzer."""

import numpy as np
import pytest

import supple
from built import k, m, n
from supple import ir


def test_sizes_are_canonical():
    assert (n + 1) * 2 == 2 * n + 2
    assert str((n * 4 + 1) // 4) == "n"
    assert n**2 - n * n == 0 and type(n - n) is int
    assert {n: 1, n + 1: 2}[ir.symbol("n") + 1] == 2
    assert (n, 4) != (m, 4) and n != "n" and n not in (None, m)
    shape = ir.BlockBuilder().parameter("x", ir.f32(n, 2 * n, 4)).shape
    assert shape != (1, n, 4) and (n, m + 1) != shape[:2] and shape[1:] == (2 * n, 4) != shape
    assert {shape: 1}[n, 2 * n, 4] == 1 and ir.f32(n).shape[0] != 1
    assert (n * m + 1).symbols == (m, n) and n.name == "n" and (n + 1).name is None


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (a - 7) // (b + 1),
        lambda a, b: (a - 7) % (b + 2),
        lambda a, b: (3 - a) // -2 + 9 % (b + 1),
        lambda a, b: abs(a - b) * -a + np.int64(3) * b,
        lambda a, b: ir.maximum(a, 3) - ir.minimum(2 * b, a) + ir.where(a > b, a, 1),
    ],
)
def test_sizes_compute_as_python_does(formula):
    for a in range(9):
        for b in range(4):
            assert formula(n, m).substitute({n: a, "m": b}) == formula(a, b)


def test_the_analyzer_answers_from_its_facts():
    facts = ir.Analyzer()
    assert facts.decide(n <= 600) is None and facts.bounds(n + 1) == (1, None)
    facts.assume((n <= 512) & (n % 4 == 0))
    assert facts.proves((n < 600) & (n % 2 == 0)) and not facts.proves(n > 0)
    assert facts.decide(n > 600) is False and facts.decide(~(n > 600) | (m > 0)) is True
    assert facts.simplify(ir.minimum(n, 600)) == n and facts.simplify(n < 600)
    assert facts.bounds(2 * n) == (0, 1024)
    assert facts.example(n > 510) == {"n": 512} and facts.example(n > 512) is None


def test_a_builder_learns_from_checks_and_names_sizes():
    b = ir.BlockBuilder()
    x = b.parameter("x", ir.f32(n, m))
    count = b.parameter("count", ir.i64())
    b.check(m == 4)
    assert x.shape == (n, 4)
    part = b.match_shape(x[: b.read_part(count, n)], (k, 4))
    assert part.shape == (k, 4) and part.reshape(-1).shape == (4 * k,)
    assert b.facts.proves(k <= n) and not b.facts.proves(k == n)
    b.facts.assume(n == 1)
    assert not b.facts.proves(n == 1)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: bool(n > 1), "not known until the model runs"),
        (lambda: n == 1 or n == 2, "not known until the model runs"),
        (lambda: bool(n % 2 != m), "not known until the model runs"),
        (lambda: bool(ir.BlockBuilder().parameter("x", ir.f32(n)).shape[0] == 1), "not known"),
        (lambda: 0 < n < 5, "not known until the model runs"),
        (lambda: range(n), "n has no value until the model runs"),
        (lambda: float(n), "n has no value until the model runs"),
        (lambda: n // 0, "divided by 0"),
        (lambda: n + 2**70, "64 bits"),
        (lambda: ir.symbol("_s0"), "can't be empty or start with _"),
        (lambda: ir.symbol(3), "must be a string, not 3"),
        (lambda: ir.f32(-1, 4), "name one that varies with ir.symbol"),
        (lambda: ir.f32(2.5), "must be an integer or a Dim, not 2.5"),
        (lambda: ir.TensorType("complex64", ()), "unsupported element type complex64"),
        (lambda: n.substitute({n: m - 1}), "never negative"),
    ],
)
def test_what_has_no_answer_is_an_error(use, message):
    with pytest.raises(supple.Error, match=message):
        use()


def test_types():
    assert ir.f32(n, 4) == ir.f32(("n", 4)) == ir.TensorType(np.float32, [n, 4]) != ir.f64(n, 4)
    assert repr(ir.i64("2*n + 1")) == "i64[2*n + 1]" and ir.bool_().shape == ()
    assert ir.f16(1).dtype == ir.f16 == "float16" and ir.f16 == np.float16 != ir.f32
    assert np.zeros(1, ir.u8).dtype == np.uint8
    assert ir.ArrayType(ir.f32(None, 4)).element.shape == (None, 4)
