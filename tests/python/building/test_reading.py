"""A function as objects, as text, from ONNX, and in the interpreter."""

import numpy as np
import onnx
import pytest

import models
import supple
from built import assert_computes, function, n, operators_of
from models import normal
from supple import ir

TEXT = """
fn main(x: f32[n, 2]) {
  w = constant(value=f32[2, 2]{1, 2, 3, 4})
  a = matmul(x, w) @ "first"
  last = loop t in n (h = a) { sum = add(h, a)  next = softmax(sum, axis=0)  yield next }
  return last as y, a
}"""


def test_a_function_is_read_as_objects():
    model = ir.parse(TEXT)
    (x,) = model.parameters
    constant, product, loop = model.bindings
    assert (x.name, x.type, x.producer, model.symbols) == ("x", ir.f32(n, 2), None, (n,))
    assert product.op == ir.ops.matmul == "matmul" and product.origin == "first"
    assert product.args == (x, constant.results[0]) and product.args[0] is x
    np.testing.assert_array_equal(product.args[1].numpy(), [[1, 2], [3, 4]])
    a = product.results[0]
    assert a.producer == product != loop and a is model.results[1]
    assert sorted(each.op.name for each in a.users) == ["add", "loop"] and a.use_count == 3
    (body,) = loop.blocks
    assert loop.attributes["trips"] == n and body.bindings[1].attributes == {"axis": 0}
    assert body.parameters[0] in body.bindings[0].args and body.results[0].shape == (n, 2)
    assert operators_of(model) == ["matmul", "loop", "add", "softmax"]
    assert model.result_names[0] == "y"


def test_a_weight_can_be_read_through_a_transpose_but_not_written():
    model = ir.from_onnx(models.mlp())
    stored = onnx.numpy_helper.to_array(onnx.load_from_string(models.mlp()).graph.initializer[0])
    x, weight = next(each.args for each in model.bindings if each.op == "matmul")
    assert weight.is_constant and not x.is_constant
    np.testing.assert_array_equal(weight.numpy(), stored.T)
    view = weight.producer.args[0].numpy()
    del model, x, weight
    np.testing.assert_array_equal(view, stored)
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.setflags(write=True)


def test_bindings_can_be_emitted_again():
    content = models.conv_net()
    model = ir.optimize(ir.from_onnx(content), supple.Pipeline().until("expand-definitions"))
    assert "compute" in operators_of(model)
    b = ir.BlockBuilder()
    values = {each: b.parameter(each.name, each.type) for each in model.parameters}
    for binding in model.bindings:
        results = b.emit(binding.op, *map(values.get, binding.args), **binding.attributes)
        values.update(zip(binding.results, [results], strict=False))
    vm = supple.VM(supple.compile(b.finish(values[model.results[0]])))
    models.assert_matches_onnxruntime(vm, content, {"x": normal(2, 3, 9, 12)})


def test_text_round_trips(tmp_path):
    weight = normal(4, 100)
    built = function(lambda b, x: x @ weight, x=ir.f32(n, 4))
    assert len(str(built)) < 200 and repr(built) == "<Function main(x: f32[n, 4]) -> (f32[n, 100])>"
    built.save(tmp_path / "model.sir")
    for copy in (ir.parse(built.to_text()), ir.load(tmp_path / "model.sir")):
        assert_computes(copy, lambda x: x @ weight, (normal(3, 4),))
    with pytest.raises(supple.Error, match="line 1"):
        ir.parse("fn main(x: f32[n]) { return y }")
    with pytest.raises(supple.Error, match="left out"):
        ir.parse(str(built))


def test_onnx_in_every_form(tmp_path):
    content = models.mlp(batch=1)
    proto = onnx.load_from_string(content)
    onnx.save(proto, tmp_path / "model.onnx")
    shape = {"x": "batch,37"}
    for source in (content, proto, tmp_path / "model.onnx"):
        model = ir.from_onnx(source, shape=shape)
        assert model.results[0].shape == (ir.symbol("batch"), 10)
        for executable in (supple.compile(model), supple.compile(source, shape=shape)):
            expected = ir.interpret(model, {"x": normal(3, 37)})[0]
            models.assert_close(supple.VM(executable)(normal(3, 37)), expected)
    models.assert_matches_onnxruntime(supple.VM(executable), content, {"x": normal(1, 37)})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "0 inputs are given"),
        ({"z": normal(1, 2)}, 'input "x" is missing'),
        (normal(1, 2), "a dict of arrays by name, or a list"),
        ([np.zeros((1, 2))], "f64"),
        ([normal(1, 3)], r"f32\[1, 3\]"),
        ([normal(2)], r"f32\[2\]"),
    ],
)
def test_the_interpreter_refuses_bad_inputs(inputs, message):
    with pytest.raises(supple.Error, match=message):
        ir.interpret(ir.parse(TEXT), inputs)


def test_compile_refuses_what_is_no_model():
    with pytest.raises(supple.Error, match="the model must be a path"):
        supple.compile(ir.BlockBuilder())
    with pytest.raises(supple.Error, match="only to ONNX"):
        supple.compile(ir.parse(TEXT), shape={"x": "a,2"})
