"""Patterns, and passes that are written in Python."""

import subprocess
import sys
import time

import numpy as np
import pytest

import models
import supple
from built import assert_computes, function, k, m, n, operators_of
from models import normal
from supple import ir

x, y = ir.wildcard(), ir.wildcard()
weight = ir.is_constant()


def of_matrix(body):
    return function(lambda b, a: body(a), a=ir.f32(n, 4))


@ir.rewrite(ir.ops.relu(ir.ops.relu(x)))
def drop_double_relus(match):
    return ir.relu(match[x])


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (x * x, lambda a: a * a, lambda a: a * -a),
        (x * 0.1, lambda a: 0.1 * a, lambda a: a * 0.2),
        (x + 0, lambda a: a.astype("f16") + 0, lambda a: a.astype("f16") + 1e-8),
        (x * 1.0004, lambda a: a.astype("f16") * 1.0004, lambda a: a.astype("f16") * 1.0),
        (ir.where(x > 0, ir.exp(x), y), lambda a: ir.where(a > 0, ir.exp(a), 1), ir.exp),
        (ir.ops.relu | ir.ops.tanh, ir.tanh, ir.exp),
        (ir.softmax(x, 2), lambda a: ir.softmax(a[None]), lambda a: ir.softmax(a, 0)),
        (1 - x, lambda a: 1 - a, lambda a: a - 1),
        (ir.ops.exp(x) + x * y, lambda a: -a * a + ir.exp(a), lambda a: a * a + ir.exp(-a)),
        (x @ weight, lambda a: a @ a.builder.constant(normal(30, 4)).T, lambda a: a @ a.T),
        (ir.ops.softmax(x, axis=1), ir.softmax, lambda a: ir.softmax(a, 0)),
        (ir.ops.reduce_sum(x, axes=[-1, 0]), lambda a: a.sum(), lambda a: a.sum(0)),
        (ir.ops.transpose(x, order=[1, 0]), lambda a: a.T, lambda a: a[None].T),
        (-(ir.is_op("exp") | ir.ops.log), lambda a: -ir.log(a), lambda a: -ir.sin(a)),
        (-ir.ops.exp(x).used_once(), lambda a: -ir.exp(a), lambda a: [-(e := ir.exp(a)), e]),
        (ir.wildcard(shape=(k, k)), lambda a: a @ a.T, lambda a: a),
        (ir.wildcard("f32", (None, 4)), lambda a: a, lambda a: a.astype("f16")),
        (x.where(lambda value: value.ndim == 1), lambda a: a.sum(0), lambda a: a),
    ],
)
def test_what_a_pattern_matches(pattern, matching, other):
    assert pattern.match(of_matrix(matching).results[0])
    assert pattern.match(of_matrix(other).results[0]) is None


@pytest.mark.parametrize("make", [lambda: ir.gelu(x), lambda: x**2, lambda: ir.where(x == 0, x, y)])
def test_a_pattern_that_could_never_match_is_refused(make):
    with pytest.raises(supple.Error, match=r"not one operator|ir\.ops\.equal"):
        make()


def test_a_match_gives_values_and_sizes():
    model = of_matrix(lambda a: ir.exp(a))
    operand = ir.wildcard(shape=(k, m))
    logarithm = ir.ops.log(operand)
    match = (logarithm | ir.ops.exp(operand)).match(model.results[0])
    assert match.root is model.results[0] and match[operand] is model.parameters[0]
    assert (match[k], match[m]) == (n, 4) and logarithm not in match


def test_a_rule_applies_within_blocks_and_to_its_own_results():
    def body(b, a):
        looped = b.loop(n, a, lambda t, h: ir.concat([ir.relu(ir.relu(h - 1)), a]))
        return ir.relu(ir.relu(ir.relu(looped)))

    model = function(body, a=ir.f32(n, 4))
    after = drop_double_relus(model)
    assert operators_of(after) == ["loop", "subtract", "relu", "concat", "relu"]
    assert_computes(after, lambda a: ir.interpret(model, [a]), (normal(3, 4),), (normal(0, 4),))
    assert drop_double_relus(after) is after


def test_a_rule_sees_the_users_and_may_build_on_the_match():
    @ir.rewrite(ir.ops.exp, changes_results=True)
    def clamp_what_is_summed(match):
        if [user.op for user in match.root.users] == ["reduce_sum"]:
            return ir.minimum(match.root, 1)

    model = of_matrix(lambda a: [ir.exp(a).sum(), ir.exp(-a)])
    after = ir.optimize(model, [clamp_what_is_summed, "simplify-graph"], verify_each=True)
    assert_computes(after, lambda a: (np.minimum(np.exp(a), 1).sum(), np.exp(-a)), (normal(5, 4),))


def test_each_stored_weight_is_rewritten_once():
    stored = normal(30, 4)
    model = of_matrix(lambda a: a @ a.builder.constant(stored).T)
    after = ir.rewrite(weight, lambda match: match.root.numpy() * 2)(model)
    assert_computes(after, lambda a: a @ (2 * stored.T), (normal(3, 4),))


def test_a_rule_that_declines_leaves_nothing_but_its_reason():
    @ir.rewrite(ir.ops.exp(x))
    def try_rows(match):
        match.root.builder.check(n == 3)
        return match.decline("it is not worth it")

    @ir.rewrite(ir.ops.exp(x) | -x)
    def either(match):
        return 0 - match[x] if match.root.producer.op == "negate" else try_rows._rule(match)

    model = of_matrix(lambda a: -ir.exp(a))
    assert operators_of(either(model)) == ["exp", "subtract"]
    remarks = []
    ir.optimize(model, [try_rows], explain=remarks.append)
    assert remarks == ["try_rows: exp is left unchanged: it is not worth it"]


def test_passes_on_objects_and_on_text_share_a_pipeline():
    seen = []
    pipeline = supple.Pipeline().insert_before("simplify-graph", "drop", drop_double_relus)
    pipeline.insert_after("drop", "objects", ir.Pass(lambda f: seen.append(operators_of(f))))
    pipeline.insert_after("objects", "text", lambda text: seen.append(text.count("relu(")))
    model = of_matrix(lambda a: ir.relu(ir.relu(a)))
    vm = supple.VM(supple.compile(model, pipeline=pipeline, verify_each=True))
    assert seen == [["relu"], 1]
    np.testing.assert_array_equal(vm(normal(2, 4)), np.maximum(normal(2, 4), 0))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (ir.rewrite(ir.ops.exp(x), lambda match: match[x]), '"bad" .* breaks the program'),
        (ir.rewrite(ir.ops.exp(x), lambda match: match[x][:1]), r"line \d+\): it gives f32\[min"),
        (ir.rewrite(ir.ops.exp(x), lambda match: [match[x]] * 2), "the rule gives 2"),
        (ir.rewrite(ir.ops.exp(x), lambda match: match[y]), "no part of the pattern"),
        (ir.rewrite(x, lambda match: match.root.builder.finish([])), "can't call finish"),
        (ir.Pass(lambda model: "text"), "must give a function or None"),
        (ir.Pass(lambda model: of_matrix(lambda a: [a, a])), "breaks the program"),
    ],
)
def test_a_wrong_pass_is_named(bad, message):
    pipeline = supple.Pipeline().insert_before("simplify-graph", "bad", bad)
    with pytest.raises(supple.Error, match=message):
        supple.compile(of_matrix(ir.exp), pipeline=pipeline, verify_each=True)


def test_a_pass_that_only_looks_may_stand_anywhere():
    seen = set()
    look = ir.rewrite(x, lambda match: seen.add(repr(match.root.producer.attributes)))
    pipeline = supple.Pipeline()
    for place in ("simplify-graph", "fuse", "schedule", "plan-memory"):
        pipeline.insert_after(place, "look", look)
    content = models.lstm("forward")
    vm = supple.VM(supple.compile(content, pipeline=pipeline))
    inputs = {"x": normal(3, 2, 5), "lengths": np.array([3, 1], np.int32)}
    models.assert_matches_onnxruntime(vm, content, inputs)
    assert any("'values': [" in text for text in seen)


def test_a_rule_may_take_longer_than_the_compiler_waits_between_looks_for_signals():
    slow = ir.rewrite(ir.ops.exp(x) | -x, lambda match: time.sleep(0.1) or match.root + 0)
    after = ir.optimize(of_matrix(lambda a: -ir.exp(a)), [slow])
    assert_computes(after, lambda a: -np.exp(a), (normal(2, 4),))


CONVERTER = """
import numpy as np, onnx, pytest, supple
from supple import ir, onnxruntime

def model(node):
    return onnx.parser.parse_model(f'''<ir_version: 8, opset_import: ["": 17, "my": 1]>
        main (float[n] x) => (float[n] y) {{ y = {node} }}''').SerializeToString()

def run(node):
    return onnxruntime.InferenceSession(model(node)).run(None, {"x": np.ones(1, "f")})[0][0]

assert run("Neg(x)") == -1
ir.register_converter("Neg", lambda x: x * 3)
assert run("Neg(x)") == 3
ir.register_converter("Neg", lambda x: x * 4)
assert run("Neg(x)") == 4

ir.register_converter("my.Poly", lambda x, z=None, *, c, times=1: x * sum(c) * times)
assert run("my.Poly<c = [1.0, 2.0]>(x)") == 3 and run("my.Poly<c = [2], times = 5>(x, x)") == 10
for node, message in [("my.Poly(x)", "missing .* 'c'"), ("my.Poly<c = [1], d = 1>(x)", '"d"')]:
    with pytest.raises(supple.Error, match=message):
        ir.from_onnx(model(node))
"""


def test_a_converter_in_python(tmp_path):
    environment = models.environment() | {"SUPPLE_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", CONVERTER], env=environment, check=True)
