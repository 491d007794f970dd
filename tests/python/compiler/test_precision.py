"""Compositions whose intermediate values must not overflow or cancel."""

import numpy as np
import onnx
import pytest

import models
import supple
from random_onnx.maker import Maker
from random_onnx.steps import STEPS


def run(signature, body, x):
    return supple.VM(supple.compile(models.parse(signature, body))).run([x])[0]


@pytest.mark.parametrize(
    ("body", "value", "expected"),
    [("y = Gemm<alpha=0.0078125>(x, x)", 256, 1024), ("y = Mean(x, x)", 40000, 40000)],
)
def test_float16_rounds_only_its_result(body, value, expected):
    y = run("(float16[2,2] x) => (float16[] y)", body, np.full((2, 2), value, np.float16))
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(x, x)  y = Sqrt(s)",
        "s = Pow(x, two)  m = ReduceMean(s)  e = Add(m, zero)  r = Sqrt(e)  y = Max(r, x)",
        "s = Mul(x, x)  c = Clip(s, two)  y = Sqrt(c)",
        "p = MatMul(x, x)  h = Div(p, two)  y = Sqrt(h)",
        "p = Gemm(x, x)  h = Div(p, two)  y = Sqrt(h)",
        'p = Einsum<equation="ij,ij->ij">(x, x)  r = LeakyRelu(p)  y = Sqrt(r)',
        "i = Unsqueeze(x, first)  k = Transpose<perm=[1,0,2]>(i)  w = Concat<axis=1>(k, k)"
        " c = Conv(i, w)  h = Div(c, four)  y = Sqrt(h)",
        "s = Mul(x, x)  l = SplitToSequence(s)  c = ConcatFromSequence<axis=0>(l)  y = Sqrt(c)",
        "s = Mul(x, x)  w = Cast<to=1>(s)  r = Sqrt(w)  y = Cast<to=10>(r)",
    ],
)
def test_float16_intermediates_do_not_overflow(body):
    constants = {"zero": np.float16(0), "two": np.float16(2), "four": np.float16(4)}
    content = models.parse(
        "(float16[n,n] x) => (float16[] y)", body, **constants, first=np.array([0])
    )
    (y,) = supple.VM(supple.compile(content)).run([np.full((2, 2), 300, np.float16)])
    np.testing.assert_array_equal(y, np.full(y.shape, 300, np.float16), strict=True)


@pytest.mark.parametrize("cast", ["Cast<to=10>(s)", "CastLike(s, x)"])
def test_an_explicit_cast_rounds(cast):
    body = f"s = Mul(x, x)  r = {cast}  y = Cast<to=1>(r)"
    x = np.float16([0.1, 300])
    np.testing.assert_array_equal(
        run("(float16[n] x) => (float[] y)", body, x), [x[0] * x[0], np.inf]
    )


def test_float16_keeps_an_epsilon_that_it_cannot_hold():
    content = models.parse(
        "(float16[n,2] x) => (float16[] y)",
        "y = LayerNormalization<epsilon=1e-12>(x, scale)",
        scale=np.ones(2, np.float16),
    )
    (y,) = supple.VM(supple.compile(content)).run([np.ones((1, 2), np.float16)])
    np.testing.assert_array_equal(y, [[0, 0]])


def test_a_freed_batch_keeps_float16_intermediates():
    content = models.parse(
        "(float16[1,2] x) => (float16[1,2] y)",
        "r = Reshape(x, column)  p = Gemm(r, x)  m = ReduceMax<axes=[0]>(p)  y = Sqrt(m)",
        column=np.array([2, 1]),
    )
    x = np.float16([[300, 300], [400, 400], [2, 2]])
    vm = supple.VM(supple.compile(content, shape={"x": "batch,2"}))
    np.testing.assert_array_equal(vm.run([x])[0], x)


def test_float16_sequences_of_the_caller_beside_others():
    content = models.parse(
        "(seq(float16[2]) given, float16[2] x) => (seq(float16[2]) longer, float16[2] y)",
        """s = Mul(x, x)  own = SequenceConstruct(s)  t = SequenceAt(own, first)  y = Sqrt(t)
           g = SequenceAt(given, first)  sum = Add(g, y)  longer = SequenceInsert(given, sum)""",
        first=np.array(0),
    )
    x = np.float16([300, 400])
    longer, y = supple.VM(supple.compile(content)).run([[x], x])
    np.testing.assert_array_equal(y, x, strict=True)
    np.testing.assert_array_equal(np.stack(longer), np.stack([x, 2 * x]), strict=True)


def round_constants(graph, dtype):
    """Gives the float32 constants values that float16 holds, and turns float32 into `dtype`."""
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            rounded = onnx.numpy_helper.to_array(tensor).astype(np.float16).astype(dtype)
            tensor.CopyFrom(onnx.numpy_helper.from_array(rounded, tensor.name))
    for value in [*graph.input, *graph.output]:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = number
    for attribute in attributes:
        if attribute.type == attribute.GRAPH:
            round_constants(attribute.g, dtype)
        elif attribute.name in ("to", "dtype") and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = number


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model_in_float16_rounds_the_results_of_float32(seed):
    results = []
    for dtype in (np.float32, np.float16):
        maker = Maker(seed, STEPS)
        model = maker.make()
        round_constants(model.graph, dtype)
        x = maker.input.arrays[-1].astype(np.float16).astype(dtype)
        results.append(supple.VM(supple.compile(model.SerializeToString())).run([x]))
    for expected, got in zip(*results, strict=True):
        scale = np.abs(expected.astype(float)).max(initial=1)
        np.testing.assert_allclose(got.astype(float), expected, rtol=2**-11, atol=1e-5 * scale)


def test_softplus_of_very_negative_numbers():
    x = np.array([-50, -20, -15, 0, 30], np.float32)
    y = run("(float[n] x) => (float[] y)", "y = Softplus(x)", x)
    np.testing.assert_allclose(y, np.logaddexp(x.astype(np.float64), 0), rtol=1e-6)
