"""`BlockBuilder.compute`: tensors that are given element by element."""

import numpy as np
import pytest

import supple
from built import assert_computes, function, k, m, n
from models import normal
from supple import ir

VECTORS = [(normal(size),) for size in (0, 1, 2, 37)]


def of_vector(shape, element):
    return function(lambda b, x: b.compute(shape, lambda *at: element(x, *at)), x=ir.f32(n))


def test_a_matmul_needs_no_check_and_is_tiled():
    def body(b, x, w):
        return b.compute((n, m), lambda i, j: ir.relu(ir.sum(k, lambda p: x[i, p] * w[p, j])))

    built = function(body, x=ir.f32(n, k), w=ir.f32(k, m))
    assert "lookup" not in str(built) and "check" not in str(built)
    calls = [(normal(a, c), normal(c, b, seed=1)) for a, b, c in [(3, 5, 0), (0, 1, 2), (9, 17, 6)]]
    assert_computes(built, lambda x, w: np.maximum(x @ w, 0), *calls)
    assert not supple.compile(built, prove=True).proof.unknown


def test_elements_have_the_formulas_of_tensors():
    def element(x, i):
        whole = (x[i] * 5).astype(ir.i64)
        return (
            ir.ops.tan(x[i] / 4) + ir.sigmoid(x[i]) ** 2 + i * 0.5 + i / n,
            ir.ops.where(x[i] > 0, x[i] * i, -1),
            whole // 3 + whole % 3 + i,
            (i % 2 == 0) & (x[i] < 0),
            ir.where(i > 0, x[i - 1], 0.0),
            2,
        )

    def reference(x):
        i, whole = np.arange(len(x)), (x * 5).astype(np.int64)
        real = i.astype(np.float32)
        return (
            np.tan(x / 4) + (1 / (1 + np.exp(-x))) ** 2 + real * 0.5 + real / max(len(x), 1),
            np.where(x > 0, x * real, -1),
            whole // 3 + whole % 3 + i,
            (i % 2 == 0) & (x < 0),
            np.pad(x, (1, 0))[:-1],
            np.full(len(x), 2),
        )

    built = of_vector(n, element)
    assert "lookup" not in str(built)
    assert_computes(built, reference, *VECTORS)


def test_reductions():
    def better(a, b):
        first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return ir.where(first, a[0], b[0]), ir.where(first, a[1], b[1])

    def element(x):
        top, where = ir.reduce(better, n, lambda i: (x[i], i), identity=(-np.inf, 2**62))
        return (
            ir.reduce("max", n, lambda i: x[i]),
            ir.sum((n, 2), lambda i, j: abs(x[i]) * ir.sum(j + 1, lambda p: 1.0)),
            ir.reduce(lambda a, b: a * b, n, lambda i: ir.cos(x[i]), identity=1),
            top,
            where,
        )

    def reference(x):
        return x.max(), 3 * abs(x).sum(), np.cos(x).prod(), x.max(), x.argmax()

    assert_computes(of_vector((), element), reference, *VECTORS[1:])


def test_an_extent_may_depend_on_an_index():
    def element(x, i):
        return ir.sum(i + 1, lambda p: x[p]), ir.reduce("max", n - i, lambda p: x[i + p])

    def reference(x):
        return np.cumsum(x), np.maximum.accumulate(x[::-1])[::-1]

    built = of_vector(n, element)
    assert "lookup" not in str(built)
    assert_computes(built, reference, *VECTORS)


def test_sixteen_bit_elements_have_the_range_and_precision_of_f32():
    def body(b, x):
        return [
            b.compute(n, lambda i: x[i] / ir.sqrt(x[i] * x[i] + 1e-8)),
            b.compute(n, lambda i: ir.where(i > 0, x[i], 1e-8) * 1e8 / 1e4),
            b.compute((), lambda: ir.sum(n, lambda i: x[i]) / n),
            b.compute((), lambda: (x[1] + 1e-4).astype("f16") - x[1]),
        ]

    def reference(x):
        first = np.arange(len(x)) == 0
        return [np.float16(y) for y in (x != 0, np.where(first, 1e-4, 5000), 0.5, 0)]

    x = np.full(70_000, 0.5, np.float16)
    x[0] = 0
    assert_computes(function(body, x=ir.f16(n)), reference, (x,))


def test_a_condition_on_data_spares_the_side_that_it_does_not_choose():
    def body(b, x, ids):
        return [
            b.compute(m, lambda i: ir.where(ids[i] != -100, x[ids[i]], 0.0)),
            b.compute(n, lambda i: ir.where((i + 1 >= n) | (x[i] < 0), 0.0, x[i + 1])),
        ]

    built = function(body, x=ir.f32(n), ids=ir.i64(m))
    x = np.array([1, -2, 3, 4], np.float32)
    expected = [np.array(each, np.float32) for each in ([4, 0, -2], [-2, 0, 4, 0])]
    assert_computes(built, lambda *_: expected, (x, np.array([3, -100, 1])))
    with pytest.raises(supple.Error, match="index 4 is out of range"):
        supple.VM(supple.compile(built))(x, np.array([4]))


def test_negative_positions_count_from_the_end():
    built = of_vector(n, lambda x, i: x[i - 1] + x[-1] * x[0] + x[-1 - i])
    assert_computes(built, lambda x: np.roll(x, 1) + x[-1:] * x[:1] + x[::-1], *VECTORS)


@pytest.mark.parametrize(
    ("element", "good", "bad"),
    [
        (lambda x, ids, i: x[ids[i]], [2, -1], [0, 3]),
        (lambda x, ids, i: x[i + 1], [0, 0], [0] * 3),
        (lambda x, ids, i: x[i * 1_000_000_000], [0], [0] * 64),
        (lambda x, ids, i: ir.sum(m, lambda p: x[p]), [0] * 3, [0] * 100_000),
    ],
)
def test_an_index_that_is_not_proved_is_checked(element, good, bad):
    def body(b, x, ids):
        return b.compute(m, lambda i: element(x, ids, i))

    built = function(body, x=ir.f32(n), ids=ir.i64(m))
    vm = supple.VM(supple.compile(built))
    np.testing.assert_allclose(vm(normal(3), good), ir.interpret(built, [normal(3), good])[0], 1e-6)
    with pytest.raises(supple.Error, match="range"):
        vm(normal(3), bad)
    assert not supple.compile(built, prove=True).proof.unknown


@pytest.mark.parametrize(
    ("shape", "element", "message"),
    [
        (n, lambda x, i: x[i + 1], r"reads position n of axis 0 of f32\[n\]"),
        (n, lambda x, i: x[i, 0], "one index for each axis"),
        (n, lambda x, i: x * i, "index of a compute is used with a whole tensor"),
        (n, lambda x, i: x[i] if i == 0 else 0.0, "not known until the model runs"),
        (n, lambda x, i: max(x[i], 0), "element has none until the model runs"),
        (n, lambda x, i: [1.0, 2.0][i], "BlockBuilder.constant"),
        (n, lambda x, i: x[x[i]], "indices are f32"),
        (n, lambda x, i: x[i] + x[i].astype("f64"), "differ in type"),
        (n, lambda x, i: x[i].astype("i8") < n, "a size may not fit an element of i8"),
        (n, lambda x, i: x[i].astype("f16") + x[i], "differ in type"),
        (n, lambda x, i: x[i] * m, "m has no value here"),
        (n, lambda x, i: None, "an element must be"),
        (n, lambda x, i: sum(x[i] * p for p in range(2, 2000)), "nested over 1000 deep"),
        (n, lambda x, i: ir.sum(i * i % 5 * i, lambda p: 1), "no fixed bound"),
        (n, lambda x, i: ir.reduce("subtract", n, lambda p: x[p]), "subtract can't reduce"),
        (-1, lambda x, i: 0, "size is -1"),
    ],
)
def test_a_mistake_in_an_element(shape, element, message):
    with pytest.raises(supple.Error, match=message):
        of_vector(shape, element)


def test_an_index_does_not_outlive_its_compute():
    b = ir.BlockBuilder()
    x = b.parameter("x", ir.f32(n))
    kept = []
    b.compute(n, lambda i: kept.append(x[i]) or 0)
    for use in (lambda: b.compute(n, lambda i: kept[0]), lambda: b.finish(kept)):
        with pytest.raises(supple.Error, match="outside"):
            use()
    with pytest.raises(supple.Error, match="outside"):
        b.compute(n, lambda i: b.compute(n, lambda j: x[i] * x[j])[i])
    with pytest.raises(supple.Error, match="called with 2 arguments"):
        b.compute((n, n), lambda i: x[i])


def test_a_size_that_may_be_negative_is_checked():
    vm = supple.VM(supple.compile(of_vector(n - 1, lambda x, i: x[i + 1] - x[i])))
    np.testing.assert_array_equal(vm(normal(5)), np.diff(normal(5)))
    with pytest.raises(supple.Error, match="size is -1"):
        vm(normal(0))
