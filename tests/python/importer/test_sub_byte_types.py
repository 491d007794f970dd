"""int4, uint4, int2 and uint2."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from quantized_cases import assert_agrees, compiled, integers, quantized_model, scales

import supple
from models import normal
from simulator import on_simulator

RANGES = {"INT4": (-8, 8), "UINT4": (0, 16), "INT2": (-2, 2), "UINT2": (0, 4)}


def number(name):
    return getattr(TensorProto, name)


def narrow(name, *shape, seed=0):
    values = integers(*RANGES[name], *shape, dtype=np.int8, seed=seed)
    return values.astype(helper.tensor_dtype_to_np_dtype(number(name)))


@pytest.mark.parametrize("name", RANGES)
def test_every_way_to_store_a_tensor(name, tmp_path):
    values = narrow(name, 3, 7)
    body = " ".join(f"y{v} = Cast<to=6>({v})" for v in ("raw", "field", "file", "node", "empty"))
    model = quantized_model("", body, 25, raw=values, file=values, empty=values[:0])
    packed = model.graph.initializer[0].raw_data
    field = TensorProto(name="field", data_type=number(name), dims=[3, 7], int32_data=list(packed))
    model.graph.initializer.append(field)
    constant = helper.make_node("Constant", [], ["node"], value=numpy_helper.from_array(values))
    model.graph.node.insert(0, constant)
    (tmp_path / "weights").write_bytes(packed)
    onnx.external_data_helper.set_external_data(model.graph.initializer[1], "weights")
    model.graph.initializer[1].ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    *filled, empty = supple.VM(supple.compile(tmp_path / "model.onnx")).run([])
    for got in filled:
        np.testing.assert_array_equal(got, values.astype(np.int32), strict=True)
    assert empty.shape == (0, 7)


def test_a_tensor_that_is_cut_short():
    model = quantized_model("", "y = Cast<to=1>(w)", w=narrow("INT4", 5))
    model.graph.initializer[0].raw_data = b"ab"
    with pytest.raises(supple.Error, match="needs 3 bytes, but it has 2"):
        compiled(model)


def check_round_trip(name, target="cpu"):
    """Most values saturate, and the type reaches QuantizeLinear through other operators."""
    body = f"""turned = Transpose(z) zero = Reshape(turned, shape)
        q = QuantizeLinear<axis=1, block_size=4>(x, s, zero)
        y0 = DequantizeLinear<axis=1, block_size=4>(q, s, zero)
        p = QuantizeLinear<output_dtype={number(name)}>(x, one) y1 = Cast<to=6>(p)"""
    weights = {"z": narrow(name, 3, 2), "s": scales(2, 3) * 20, "one": np.float32(0.1)}
    model = quantized_model("float[2,10] x", body, 25, shape=[2, 3], **weights)
    x = normal(2, 10)
    expected = ReferenceEvaluator(model).run(None, {"x": x})
    for pair in zip(compiled(model, target).run([x]), expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-6)


@pytest.mark.parametrize("name", RANGES)
def test_quantizing_saturates_to_the_declared_type(name):
    check_round_trip(name)


def test_blocked_weights_of_a_product():
    body = "v = DequantizeLinear<axis=0, block_size=16>(w, s, z) y = MatMul(x, v)"
    weights = {"w": narrow("INT4", 40, 9), "s": scales(3, 9), "z": narrow("INT4", 3, 9, seed=1)}
    x = normal(5, 40)
    model = quantized_model("float[m,40] x", body, **weights)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(compiled(model).run([x])[0], expected, atol=1e-5)


def test_casts_round_and_keep_the_low_bits():
    body = """y0 = Cast<to=22>(x) y1 = CastLike(i, z) y2 = Cast<to=21>(y0)
        a = If(c) <then_branch = t () => (p) { p = Identity(z) },
                   else_branch = e () => (q) { q = Cast<to=21>(i) }> y3 = CastLike(i, a)"""
    model = quantized_model("float[n] x, int64[n] i, bool c", body, z=narrow("UINT4", 1))
    x, i = np.float32([-9, -1.6, 0.5, 1.5, 8]), np.int64([-1, 15, 16, 2**40 + 3, 0])
    got = [y.tolist() for y in compiled(model).run([x, i, np.array(True)])]
    assert got == [[7, -2, 0, 2, -8], [15, 15, 0, 3, 0], [7, 14, 0, 2, 8], [15, 15, 0, 3, 0]]


def test_inputs_and_outputs_have_a_byte_for_each_element():
    vm = compiled(quantized_model("int4[n] x", "y = Identity(x)"))
    (y,) = vm.run([np.int8([-8, 7, 15, 16])])
    np.testing.assert_array_equal(y, np.int8([-8, 7, -1, 0]), strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(w, w)",
        "v = Transpose(w) y = BitCast<to=2>(v)",
        "y = BitCast<to=22>(b)",
        "y = SequenceConstruct(w)",
        'y = Loop(n, "") <body = g (i, c) => (d, v) { d = Identity(c) v = Identity(w) }>',
    ],
)
def test_operators_that_would_use_all_8_bits_are_refused(body):
    with pytest.raises(supple.Error, match=r"the element type int4 .*is not supported here"):
        compiled(quantized_model("int64 n, int8[2] b", body, 26, w=narrow("INT4", 2)))


def test_output_dtype_must_be_the_zero_points_type():
    body = "y = QuantizeLinear<output_dtype=22>(x, s, z)"
    with pytest.raises(supple.Error, match="output_dtype is not the zero point's type"):
        compiled(quantized_model("float[n] x", body, s=np.float32(1), z=np.int8(0)))


def check_gather(name, gather_axis, quantize_axis, with_zero_points, target="cpu"):
    shape = [20, 3, 34]
    weights = {"w": narrow(name, *shape)}
    shape[quantize_axis] = -(-shape[quantize_axis] // 16)
    weights["s"] = scales(*shape)
    if with_zero_points:
        weights["z"] = narrow(name, *shape, seed=1)
    body = f"""y = com.microsoft.GatherBlockQuantized
        <gather_axis={gather_axis}, quantize_axis={quantize_axis}, block_size=16>
        (w, i, s{", z" if with_zero_points else ""})"""
    feeds = [{"i": np.array([[0, 2, -1], [17, -3, 40]])}]
    assert_agrees(quantized_model("int64[b,m] i", body, **weights), feeds, target)


@pytest.mark.parametrize(
    "case",
    [("INT4", 0, 2, False), ("UINT4", 1, 0, False), ("UINT4", 0, 0, True), ("INT4", -1, 0, True)],
)
def test_gather_block_quantized(case):
    check_gather(*case)


@pytest.mark.parametrize(
    "zero_points", [narrow("INT4", 3), narrow("UINT4", 3), np.int16([-9, 0, 9]), np.uint16([5] * 3)]
)
def test_microsoft_quantize_and_dequantize(zero_points):
    body = """q = com.microsoft.QuantizeLinear<axis=1>(x, s, z)
        y = com.microsoft.DequantizeLinear<axis=1>(q, s, z)"""
    model = quantized_model("float[n,3] x", body, s=np.float32([0.5, 1e-2, 1e-5]), z=zero_points)
    assert_agrees(model, [{"x": normal(9, 3)}], tolerance=1e-7)


@on_simulator
def test_on_a_gpu():
    check_round_trip("INT4", "cuda")
    check_gather("INT4", 0, 0, True, "cuda")
