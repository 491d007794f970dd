"""Branches, loops, tensor arrays, closures and modules."""

import numpy as np
import pytest

import supple
from built import assert_computes, function, k, m, n, operators_of
from models import normal
from supple import ir

VECTORS = [(normal(size),) for size in (0, 1, 2, 7)]


def test_branches():
    def body(b, x):
        half = b.if_else(n % 2 == 0, lambda: x[: n // 2], lambda: x * 2)
        sign, last = b.if_else(x.sum() > 0, lambda: (1, x[-1]), lambda: [-1, 0.0])
        return half, sign, last, b.if_else(n >= 0, lambda: x, lambda: 1 / 0)

    def reference(x):
        sign, last = (1, x[-1]) if x.sum() > 0 else (-1, np.float32(0))
        return x[: len(x) // 2] if len(x) % 2 == 0 else x * 2, sign, last, x

    assert_computes(function(body, x=ir.f32(n)), reference, *VECTORS, (-abs(normal(3)),))


def test_a_loop_carries_and_stacks():
    def body(b, x):
        last, steps = b.loop(n, 0.0, lambda t, h: [ir.tanh(h + x[t])] * 2)
        return last, steps, b.loop(3, x, lambda t, y: ir.concat([y, y[:1] * t]))

    def reference(x):
        h, steps = np.float32(0), []
        for value in x:
            steps.append(h := np.tanh(h + value))
        return h, np.array(steps, np.float32), np.concatenate([x, *(x[:1] * t for t in range(3))])

    assert_computes(function(body, x=ir.f32(n)), reference, *VECTORS)


def test_a_while_loop_fills_an_array():
    def body(b, start):
        def step(t, going, number, seen):
            number = ir.where(number % 2 == 0, number // 2, 3 * number + 1)
            return number != 1, number, seen.append(number)

        _, _, seen = b.loop_while([True, start, b.empty_array()], step, most_trips=6)
        return seen.stack(), seen.length, seen[-1]

    expected = {8: [4, 2, 1], 7: [22, 11, 34, 17, 52, 26]}
    assert_computes(
        function(body, start=ir.i64()),
        lambda start: (steps := expected[int(start)], len(steps), steps[-1]),
        *[(np.array(start),) for start in expected],
    )


def test_an_array_as_an_input():
    def body(b, parts):
        return b.loop(parts.length, 0.0, lambda t, total: total + parts[t].sum())

    built = function(body, parts=ir.ArrayType(ir.f32(None)))
    calls = [([],), ([normal(2), normal(5)],)]
    assert_computes(built, lambda parts: np.float32(sum(map(np.sum, parts))), *calls)


def test_a_closure_captures_and_recurses():
    def body(b, x, scale):
        def total(self, part):
            assert part.shape == (k,)
            return b.if_else(
                k <= 1,
                lambda: part.sum() * scale,
                lambda: self(part[: k // 2]) + self(part[k // 2 :]),
            )

        halves = b.closure([ir.f32(k)], [ir.f32()], total)
        callee = b.function_type([ir.f32(k)], [ir.f32()])
        twice = b.closure([callee], [ir.f32()], lambda _, f: f(x) * 2)
        return twice(halves)

    built = function(body, x=ir.f32(n), scale=ir.f32())
    calls = [(x, np.float32(3)) for (x,) in VECTORS]
    assert_computes(built, lambda x, scale: x.sum() * scale * 2, *calls)


def test_inlining_a_function():
    double = function(lambda b, x: ir.concat([x, x]), x=ir.f32(m))
    built = function(lambda b, x: b.inline(double, b.inline(double, x)), x=ir.f32(n))
    assert built.results[0].shape == (4 * n,)
    assert_computes(built, lambda x: np.tile(x, 4), *VECTORS)
    with pytest.raises(supple.Error, match=r'argument "x" is f32\[n, 2\]'):
        function(lambda b, x: b.inline(double, x), x=ir.f32(n, 2))


def test_a_transaction_undoes_what_failed():
    def body(b, x):
        with pytest.raises(ZeroDivisionError):
            b.transaction(lambda: [b.check(n == 3), ir.exp(x), 1 / 0])
        return b.transaction(lambda: -x)

    assert operators_of(function(body, x=ir.f32(n))) == ["negate"]


def test_a_module_with_state():
    note = function(lambda b, x, log: {"longer": ir.concat([log, x])}, x=ir.f32(n), log=ir.f32(m))
    total = function(lambda b, log: log.sum(), log=ir.f32(m))
    module = ir.Module({"note": note, "total": total}, state={"log": "longer"})
    assert list(module.functions) == ["note", "total"] and module.state == {"log": "longer"}
    assert module["total"].name == "total"
    for executable in (
        supple.compile(module),
        supple.compile(ir.parse(module.to_text())),
        supple.compile({"note": note, "total": total}, state={"log": "longer"}),
    ):
        vm = supple.VM(executable)
        state = vm.new_state()
        for size in (2, 3):
            vm["note"].run([np.ones(size, np.float32)], state=state)
        assert vm["total"].run([], state=state)[0] == 5
