"""ONNX Runtime's fused, QLinear and withdrawn operators, and the files that its tools write.

Where uint8 meets int8, the weights have 7 bits, or ONNX Runtime would saturate without VNNI.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import supple
from models import assert_close, normal
from operator_cases import build, each
from simulator import on_simulator

IMAGE = "float[n,3,h,w] x"
SIZES = [{"n": 1, "h": 5, "w": 5}, {"n": 3, "h": 6, "w": 11}]


def model_of(inputs, body, opset=17, **weights):
    """`ms.X` is short for `com.microsoft.X`."""
    model = build(inputs, body.replace("ms.", "com.microsoft."), opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def random_codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def feed_of(model, sizes):
    feed = {}
    for seed, value in enumerate(model.graph.input, start=100):
        tensor = value.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind == "f":
            feed[value.name] = normal(*shape, seed=seed)
        elif dtype in (np.int8, np.uint8):
            feed[value.name] = random_codes(dtype, *shape, seed=seed)
        else:  # a mask, or the indices 0 and 1
            feed[value.name] = (normal(*shape, seed=seed) > -0.5).astype(dtype)
    return feed


def session_of(model, level="ORT_DISABLE_ALL", save_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(save_to)
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check(model, target="cpu"):
    vm = supple.VM(supple.compile(model.SerializeToString(), target=target))
    session = session_of(model)
    for sizes in SIZES:
        feed = feed_of(model, sizes)
        results = zip(model.graph.output, vm.run(feed), session.run(None, feed), strict=True)
        for output, got, expected in results:
            if expected.dtype.kind == "f":
                assert_close(got, expected)
            else:
                np.testing.assert_array_equal(got, expected, output.name, strict=True)


def fused_convolutions():
    def conv(activation, params="", inputs="x, k, b"):
        params = f", activation_params=[{params}]" if params else ""
        return f'ms.FusedConv<pads=[1,1,1,1], activation="{activation}"{params}>({inputs})'

    return model_of(
        IMAGE,
        each(
            *map(conv, ["Relu", "Sigmoid", "Tanh"]),
            conv("Clip", "-0.5, 2.0"),
            conv("HardSigmoid", "0.3, 0.4"),
            conv("LeakyRelu", "0.2", "x, k, b, x"),
            conv("Relu", "", 'x, k, "", x'),
            "ms.FusedConv<group=3, strides=[2,1]>(x, depthwise)",
        ),
        k=(3, 3, 3, 3),
        b=(3,),
        depthwise=(3, 1, 2, 2),
    )


def fused_gemms():
    both = ", activation_alpha=0.7, activation_beta=0.4"
    activations = {
        **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ""),
        **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ", activation_alpha=0.7"),
        **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], both),
        "Selu": ", activation_alpha=0.7, activation_gamma=1.3",
    }
    calls = [
        f'ms.FusedGemm<transB=1, alpha=0.5, beta=2.0, activation="{name}"{rest}>(x, k, b)'
        for name, rest in activations.items()
    ]
    return model_of("float[n,4] x", each(*calls), k=(5, 4), b=(5,))


def fused_matmuls():
    return model_of(
        "float[n,2,h,w] x, float[h,n,2,w] t, float[w,n,2,h] u, float[w] v",
        each(
            "ms.FusedMatMul<transA=1, alpha=0.5>(x, x)",
            "ms.FusedMatMul<transBatchA=1, transB=1>(t, x)",
            "ms.FusedMatMul<transBatchA=1, transA=1, transBatchB=1, transB=1>(u, t)",
            "ms.FusedMatMul<transB=1>(x, v)",
            "ms.TransposeMatMul<transB=1, alpha=-2.0>(x, x)",
        ),
    )


def withdrawn():
    return model_of(
        IMAGE,
        each(
            "Affine<alpha=2.0, beta=0.5>(x)",
            "Crop<border=[1,0,2,1]>(x)",
            "Crop<border=[2,1,0,0], scale=[4,2]>(x)",
            "DynamicSlice(x, starts, ends)",
            "DynamicSlice(x, starts, ends, axes)",
            "ImageScaler<scale=0.25, bias=[0.1,-0.2,0.3]>(x)",
            "MeanVarianceNormalization(x)",
            "MeanVarianceNormalization<across_channels=1>(x)",
            "MeanVarianceNormalization<normalize_variance=0>(x)",
            "ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
            "Scale<scale=3.0>(x)",
            "ScaledTanh<alpha=2.0, beta=0.5>(x)",
            "ThresholdedRelu<alpha=0.3>(x)",
        ),
        8,
        starts=[0, 1],
        ends=[9, -1],
        axes=[3, 2],
    )


def forerunners():
    return model_of(
        IMAGE + ", float[n,4,3,2] grid",
        each(
            "ms.GridSample(x, grid)",
            'ms.GridSample<mode="nearest", padding_mode="border">(x, grid)',
            'ms.GridSample<mode="bicubic", padding_mode="reflection", align_corners=1>(x, grid)',
            "ms.QuantizeLinear<axis=1>(x, scales, zeros)",
            "ms.DequantizeLinear<axis=1>(y3, scales, zeros)",
        ),
        11,
        scales=np.float32([0.011, 0.023, 0.037]),
        zeros=np.int16([-3, 0, 900]),
    )


def parameters(dtype):
    """No ratio of these scales is simple, so that no result lies halfway between two codes."""
    middle = 128 if dtype == "uint8" else 0
    scales = {"sa": 0.0213741, "sb": 0.0371933, "sy": 0.0493177, "fine": 0.0071293}
    zeros = {"za": middle - 9, "zb": middle + 20, "zy": middle + 3}
    return {name: np.float32(scale) for name, scale in scales.items()} | {
        name: np.array(zero, dtype) for name, zero in zeros.items()
    }


def qlinear_pointwise(dtype):
    return model_of(
        f"{dtype}[n,h,w] a, {dtype}[n,h,w] b, {dtype}[w] row, bool[h,1] c",
        each(
            "ms.QLinearAdd(a, sa, za, b, sb, zb, sy, zy)",
            'ms.QLinearSigmoid(a, sa, "", fine, "")',
            "ms.QLinearMul(a, sa, za, row, sb, zb, sy, zy)",
            "ms.QLinearLeakyRelu<alpha=0.3>(a, sa, za, fine, zy)",
            "ms.QLinearSigmoid(a, sa, za, fine, zy)",
            "ms.QLinearWhere(c, a, sa, za, b, sb, zb, sy, zy)",
            "ms.QLinearConcat<axis=-2>(sy, zy, a, sa, za, b, sb, zb, a, sy, zy)",
            "ms.QLinearSoftmax<opset=13, axis=1>(a, sb, za, share, least)",
            "ms.QLinearSoftmax<opset=11, axis=1>(a, sb, za, share, least)",
            "ms.QLinearSoftmax<opset=11>(a, sb, za, share, least)",
        ),
        share=np.float32(1 / 256),
        least=np.array(np.iinfo(dtype).min, dtype),
        **parameters(dtype),
    )


def qlinear_windows(dtype):
    window = "kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1]"
    conv = "sa, za, k, scales, zeros, sy, zy, bias"
    return model_of(
        f"{dtype}[n,3,h,w] first, {dtype}[n,h,w,3] last",
        each(
            f"ms.QLinearAveragePool<{window}, count_include_pad=1>(first, sa, za, fine, zy)",
            f"ms.QLinearAveragePool<{window}, channels_last=1>(last, sa, za, fine, zy)",
            "ms.QLinearGlobalAveragePool(first, sa, za, fine, zy)",
            "ms.QLinearGlobalAveragePool<channels_last=1>(last, sa, za, fine, zy)",
            f"ms.NhwcMaxPool<{window}>(last)",
            f"ms.QLinearConv<{window}>(first, {conv})",
            f"ms.QLinearConv<{window}, channels_last=1>(last, {conv})",
        ),
        k=random_codes(np.int8, 4, 3, 3, 2) // 2,
        scales=np.float32([0.0031, 0.0053, 0.0071, 0.0043]),
        zeros=np.zeros(4, np.int8),
        bias=np.int32([900, -4000, 0, 77]),
        **parameters(dtype),
    )


def qlinear_gemms(dtype):
    return model_of(
        f"{dtype}[n,6] a, {dtype}[6,n] t",
        each(
            "ms.QGemm(a, sa, za, k, fine, zb)",
            "ms.QGemm<transB=1, alpha=0.7>(a, sa, za, k, scales, zeros, c, sy, zy)",
            "ms.QGemm<transA=1, alpha=-1.5>(t, sa, za, k, scales, zeros, c)",
        ),
        k=random_codes(dtype, 6, 6),
        scales=np.float32([0.0031, 0.0053, 0.0071, 0.0043, 0.0019, 0.0067]),
        zeros=random_codes(dtype, 6, seed=1),
        c=np.int32([900, -4000, 0, 77, 12345, -1]),
        **parameters(dtype),
    )


def quantized_bert(dtype):
    embed = "ms.QEmbedLayerNormalization"
    return model_of(
        "int32[n,h] ids, int32[n,h] segments, int32[n,h] mask, uint8[n,h,8] x,"
        " float[2,n,2,w,4] past",
        f"""ye, ylengths = {embed}(ids, segments, words, places, kinds, g, b, mask,
                                   sa, sb, sy, fine, sa, za, zb, zy, zb, za)
            yd, yzeros = {embed}<epsilon=0.1>(ids, "", words, places, "", g, b, "",
                                              sa, sb, "", fine, sa, za, zb, "", zb, za)
            ya = ms.QAttention<num_heads=2>(x, k, bias, fine, fine, mask, zx, zb)
            yb, ypresent = ms.QAttention<num_heads=2, unidirectional=1>(
                x, k, bias, fine, scales, "", zx, zeros, past)""",
        words=random_codes(dtype, 2, 8, seed=1),
        places=random_codes(dtype, 9, 8, seed=2),
        kinds=random_codes(dtype, 2, 8, seed=3),
        g=random_codes(dtype, 8, seed=4),
        b=random_codes(dtype, 8, seed=5),
        k=random_codes(dtype, 8, 24) // 2,
        bias=(24,),
        scales=np.linspace(0.002, 0.009, 24, dtype=np.float32),
        zeros=random_codes(dtype, 24, seed=6) // 4,
        zx=np.uint8(120),
        **parameters(dtype),
    )


FLOAT_MODELS = [fused_convolutions, fused_gemms, fused_matmuls, withdrawn, forerunners]
QUANTIZED_MODELS = [qlinear_pointwise, qlinear_windows, qlinear_gemms, quantized_bert]


@pytest.mark.parametrize("make", FLOAT_MODELS)
def test_float_operators(make):
    check(make())


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("make", QUANTIZED_MODELS)
def test_quantized_operators(make, dtype):
    check(make(dtype))


@on_simulator
def test_on_a_gpu():
    for make in FLOAT_MODELS:
        check(make(), "cuda")
    for make, dtype in zip(QUANTIZED_MODELS, ["int8", "uint8"] * 2, strict=True):
        check(make(dtype), "cuda")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('y = ms.FusedConv<activation="Gelu">(x, k)', 'activation = "Gelu" is not supported'),
        ('y = ms.FusedConv<activation="Clip">(x, k)', '0 values, but "Clip" takes 2'),
        ('y = ms.FusedConv(x, k, "", k)', "Z"),
        ("y = ms.FusedConv<novel=1>(x, k)", 'attribute "novel" is not supported'),
        (
            'y = ms.FusedGemm<activation="Relu", activation_alpha=1.0>(m, m)',
            'attribute "activation_alpha" is not supported',
        ),
        ("y = Crop<border=[0,0,0]>(x)", '"border" has 3 values'),
        ("y = Crop<border=[3,0,3,0]>(x)", "does not fit an axis of size 5"),
        ("y = ImageScaler<bias=[1.0,2.0]>(x)", "bias"),
        ("y = ScaledTanh<alpha=1.0>(x)", '"beta" is missing'),
        ("y = ms.QLinearSigmoid(q, m, za, sy, zy)", "input 1"),
        ("y = ms.QLinearSigmoid(q, sa, signed, sy, zy)", "zero point of i8 for codes of u8"),
        ("y = ms.QLinearSoftmax(q, sa, za, sy, zy)", '"opset" is missing'),
        ("y = ms.QLinearAdd<axis=1>(q, sa, za, q, sa, za, sy, zy)", 'attribute "axis"'),
        ("y = ms.QLinearGlobalAveragePool(q, sa, za, sy, zy)", "no spatial axes"),
        ('y = ms.QGemm(q, sa, za, q, sa, za, "", sy)', "input 8 is missing"),
    ],
)
def test_refusals(body, message):
    inputs = "float[1,3,5,5] x, float[2,2] m, uint8[2,2] q"
    model = model_of(inputs, body, k=(2, 3, 1, 1), signed=np.int8(0), **parameters("uint8"))
    with pytest.raises(supple.Error, match=message):
        supple.compile(model.SerializeToString())


def network():
    """It has every operator that `quantize_static` has a QLinear form of."""
    model = build(
        IMAGE,
        """a = Conv<pads=[1,1,1,1]>(x, k, b)  r = Relu(a)
           c = Conv(r, pointwise)  l = LeakyRelu<alpha=0.1>(c)  g = Sigmoid(c)
           m = Mul(l, g)  s = Add(m, r)  e = Where(even, s, g)
           p = AveragePool<kernel_shape=[2,2]>(e)  q = MaxPool<kernel_shape=[2,2]>(s)
           j = Concat<axis=1>(p, q)  o = GlobalAveragePool(j)  f = Flatten(o)
           d = Gemm<transB=1>(f, dense, b)  t = Tanh(d)  u = MatMul(t, square)
           y = Softmax<axis=-1>(u)""",
        k=normal(4, 3, 3, 3, scale=0.3),
        b=(4,),
        pointwise=(4, 4, 1, 1),
        even=np.array([True, False] * 2).reshape(4, 1, 1),
        dense=normal(4, 8, scale=0.2),
        square=(4, 4),
    )
    return onnx.shape_inference.infer_shapes(model)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def optimized(model, folder):
    session_of(model, "ORT_ENABLE_EXTENDED", folder / "optimized.onnx")
    return onnx.load(folder / "optimized.onnx")


def operators_of(model):
    return {node.op_type for node in model.graph.node}


def test_a_file_from_the_optimizer(tmp_path):
    model = optimized(network(), tmp_path)
    assert {"FusedConv", "FusedGemm"} <= operators_of(model)
    check(model)


@pytest.mark.parametrize(
    ("form", "dtype", "optimize"),
    [("QOperator", "QUInt8", False), ("QOperator", "QInt8", False), ("QDQ", "QUInt8", True)],
)
def test_a_file_from_the_quantizer(form, dtype, optimize, tmp_path):
    original = network()
    feed = feed_of(original, {"n": 40, "h": 5, "w": 6})
    quantization.quantize_static(
        network(),
        tmp_path / "quantized.onnx",
        Calibration([feed]),
        quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType[dtype],
        reduce_range=True,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    quantized = onnx.load(tmp_path / "quantized.onnx")
    model = optimized(quantized, tmp_path) if optimize else quantized
    assert {"QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearSoftmax"} <= operators_of(model)

    # The quantizer shares scales, so results fall halfway between codes, and may tip either way.
    (got,) = supple.VM(supple.compile(model.SerializeToString())).run(feed)
    (expected,) = session_of(quantized).run(None, feed)
    (exact,) = session_of(original).run(None, feed)
    assert np.linalg.norm(got - expected) < 0.5 * np.linalg.norm(expected - exact)
