"""A mistake raises supple.Error at its own line, and nothing crashes."""

import concurrent.futures
import contextlib
import itertools
import random

import numpy as np
import pytest

import supple
from built import assert_computes, function, k, m, n
from models import normal
from supple import ir, nn


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: x + np.ones(3, np.float32), "don't broadcast"),
        (lambda b, x: x @ np.eye(4), "f32 and f64"),
        (lambda b, x: x + "one", "must be a value, an array or a number, not 'one'"),
        (lambda b, x: x + None, "not None"),
        (lambda b, x: x.astype("i64") * 0.5, "i64 can't hold 0.5"),
        (lambda b, x: x.astype("i64") / 2, "use //"),
        (lambda b, x: x[0, 4], "4"),
        (lambda b, x: x[0, 0, 0], "the index has 3"),
        (lambda b, x: x.reshape(m, -1), "m has no value"),
        (lambda b, x: x.sum(2), "axis"),
        (lambda b, x: list(x), "can't iterate"),
        (lambda b, x: x if x.sum() > 0 else -x, "if_else"),
        (lambda b, x: np.asarray(x), "NumPy can't compute with a value"),
        (lambda b, x: x.numpy(), "not a constant"),
        (lambda b, x: x.users, "finished function"),
        (lambda b, x: x(x), "must be a function"),
        (lambda b, x: x.append(x), "takes an array"),
        (lambda b, x: ir.ops.softmax(x, 1), r"keywords, as in softmax\(\*operands, axis=-1\)"),
        (lambda b, x: ir.ops.softmax(x, dim=1), "no attribute dim"),
        (lambda b, x: ir.ops.softmax(x, axis="1"), "axis of softmax must be an integer"),
        (lambda b, x: ir.ops.view(x, shape=[n * 4 + 1]), "outside a tensor"),
        (lambda b, x: ir.ops.iota(count=n), "builder.emit"),
        (lambda b, x: b.parameter("x", ir.f32(n)), "two parameters"),
        (lambda b, x: b.parameter("y", (n, 4)), "must be a type"),
        (lambda b, x: b.check(n < 0), "does not hold"),
        (lambda b, x: b.match_shape(x, (k, 5)), "does not match"),
        (lambda b, x: b.if_else(n > 1, x, x), "branch must be a Python function"),
        (lambda b, x: b.if_else(n > 1, lambda: x, lambda: x[0]), "the branches give"),
        (lambda b, x: b.loop(n, x, lambda h: h), "called with 2 arguments"),
        (lambda b, x: b.loop(n, x, lambda t, h: None), "returns nothing"),
        (lambda b, x: b.loop(n, x, lambda t, h: h if t == 0 else -h), "not known until"),
        (lambda b, x: b.loop(n, x, lambda t, h: b.finish(h)), "inside a branch or a loop"),
        (lambda b, x: nn.Sequential(nn.Flatten(0), nn.Linear(4, 2), nn.Linear(3, 1))(x), "differ"),
        (lambda b, x: b.compute(n - 5, lambda i: x[i, 4]), "position 4"),
        (lambda b, x: x[9, 4], "4"),
        (lambda b, x: b.if_else(x > 0, lambda: x, lambda: x), "ir.where"),
        (lambda b, x: b.finish([x, x], ["a", "a"]), "two results"),
        (lambda b, x: b.finish(None), "not None"),
        (lambda b, x: b.finish([x], names=["a", "b"]), "2 names"),
    ],
)
def test_a_mistake_raises_at_its_line_and_leaves_the_builder_usable(mistake, message):
    b = ir.BlockBuilder()
    x = b.parameter("x", ir.f32(n, 4))
    with pytest.raises(supple.Error, match=message) as raised:
        mistake(b, x)
    own = [entry for entry in raised.traceback if "supple/nn/" not in str(entry.path)]
    assert own[-1].lineno + 1 == mistake.__code__.co_firstlineno
    np.testing.assert_array_equal(ir.interpret(b.finish(-x), [normal(2, 4)])[0], -normal(2, 4))


def test_an_unknown_operator_gets_advice():
    for name, advice in {"gelu": "ir.gelu", "reduce_summ": "reduce_sum"}.items():
        with pytest.raises(supple.Error, match=advice):
            getattr(ir.ops, name)


USES = [
    lambda value: value + 1,
    lambda value: value * 1,
    lambda value: value[:],
    lambda value: value.reshape(value.shape),
    lambda value: ir.concat([value]),
    lambda value: ir.ops.exp(value),
    lambda value: value.builder.compute((), lambda: value[0]),
    lambda value: value.builder.finish(value),
]


@pytest.mark.parametrize("use", USES)
def test_a_value_outside_its_block(use):
    b = ir.BlockBuilder()
    x = b.parameter("x", ir.f32(n))
    kept = []
    b.if_else(n > 1, lambda: kept.append(-x) or x, lambda: x)
    b.loop(n, x, lambda t, h: kept.append(h) or h)
    b.closure([x.type], [x.type], lambda self, y: kept.append(y) or y)
    for value in kept:
        with pytest.raises(supple.Error, match="another block"):
            use(value)


@pytest.mark.parametrize("use", USES)
def test_a_value_after_its_builder(use):
    kept = []
    model = function(lambda b, x: kept.append(x) or -x, x=ir.f32(n))
    ir.rewrite(ir.ops.negate, lambda match: kept.append(match.root))(model)
    for value, message in zip(
        [*kept, model.results[0]], ["is gone", "has ended", "finished function"], strict=True
    ):
        assert value.shape == (n,)
        with pytest.raises(supple.Error, match=message):
            use(value)


def test_two_builders_do_not_mix():
    first, second = ir.BlockBuilder(), ir.BlockBuilder()
    x, y = (each.parameter("x", ir.f32(n)) for each in (first, second))
    for mix in (
        lambda: x + y,
        lambda: first.finish(y),
        lambda: first.compute(n, lambda i: y[i]),
        lambda: first.compute(n, lambda i: x[i] + y[i]),
    ):
        with pytest.raises(supple.Error, match="builder"):
            mix()


def test_a_loops_index_ends_with_it():
    b = ir.BlockBuilder()
    x = b.parameter("x", ir.f32(n))
    kept = []
    b.loop(n, x, lambda t, h: kept.append(t) or h)
    with pytest.raises(supple.Error, match="no value here"):
        x[kept[0]]


def test_another_thread_waits_its_turn():
    def body(b, x):
        def branch():
            with pytest.raises(supple.Error, match="another thread"):
                pool.submit(ir.exp, x).result()
            return -x

        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(ir.exp, b.if_else(n > 1, branch, branch)).result()

    assert_computes(function(body, x=ir.f32(n)), lambda x: np.exp(-x), (normal(3),))


def test_arbitrary_calls_raise_only_errors_that_name_a_cause():
    """Each operator and method gets arguments of every kind. What it accepts must verify."""
    chance = random.Random(0)
    callables = [getattr(ir.ops, name) for name in dir(ir.ops)]
    callables += [
        getattr(ir, name) for name in ir.__all__ if type(getattr(ir, name)) is type(ir.exp)
    ]
    methods = [
        (owner, name)
        for owner in (ir.BlockBuilder, ir.Value)
        for name, member in vars(owner).items()
        if callable(member) and name not in ("__init__", "__new__", "__hash__")
    ]
    accepted = 0
    for target, _ in itertools.product([*callables, *methods], range(40)):
        b = ir.BlockBuilder()
        x = b.parameter("x", ir.f32(n, 4))
        values = [x, x, x, x[None], x.sum(), b.arange(n), b.arange(3)[0], x > 0, b.empty_array()]
        values += [values[-1].append(x), b.closure([], [], lambda self: [])]
        others = [0, 1, -1, 2, 70, 0.5, True, None, "add", "", n, n > 1, (), (1, 0), [n, -1]]
        others += [(-3, 0), normal(4), ir.i64, x.type, slice(1, None), lambda *_, x=x: x, 1 / n]
        arguments = chance.choices(values + others[: chance.choice([0, 99])], k=chance.randrange(4))
        keywords = {}
        if isinstance(target, ir.Operator):
            keywords = {
                a: chance.choice(others) for a in target.attributes if chance.random() < 0.3
            }
            target, arguments = b.emit, [target, *arguments]
        elif isinstance(target, tuple):
            target = getattr(
                b if target[0] is ir.BlockBuilder else chance.choice(values), target[1]
            )
        with contextlib.suppress(supple.Error, TypeError):
            target(*arguments, **keywords)
            accepted += 1
        ir.parse(b.finish([x]).to_text())
    assert accepted > 500
