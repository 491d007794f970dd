"""Each ONNX operator against ONNX Runtime, compiled once and run at several sizes."""

import numpy as np
import pytest

import models
import supple
from operator_cases import (
    CUBE,
    FILLED_SIZES,
    IMAGE_SIZES,
    MAX,
    MIN,
    X,
    assert_matches,
    build,
    case,
    each,
    random_inputs,
)

IMAGE = "float[2,4,n,m] x"
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]

# fmt: off
CASES = [
    case("statistics of the batch", CUBE,
         "y, ya, yb = BatchNormalization<training_mode=1, momentum=0.6>(x, a, b, c, d)",
         sizes=FILLED_SIZES[1:], a=(4,), b=(4,), c=(4,), d=(4,)),
    case("arithmetic", "float[n,m] x, float[m] z",
         each(*(f"{op}(x, z)" for op in ["Add", "Sub", "Mul", "Div", "Mod<fmod=1>", "PRelu"]),
              *(f"{op}(x, z, x)" for op in ["Min", "Max", "Sum", "Mean"]))),
    case("integer arithmetic", "int64[n,m] x, int64[m] z",
         "a = Abs(z) " + each("Div(x, z)", "Mod(x, z)", "Mod<fmod=1>(x, z)", "Pow(x, a)",
                              "Sign(x)", "Neg(x)", "BitwiseAnd(x, z)", "BitwiseNot(x)"), 18),
    case("powers", X, "a = Abs(x) " + each("Pow(x, two)", "Pow(x, three)", "Pow(x, four)",
                                           "Pow(a, x)", "Sqrt(a)", "Log(a)", "Reciprocal(x)"),
         two=np.float32(2), three=np.float32(3), four=4),
    case("comparison and logic", "int32[n,m] x, int32[m] z",
         "a = Less(x, z) b = GreaterOrEqual(x, zero) "
         + each("Equal(x, z)", "Greater(x, z)", "LessOrEqual(x, z)", "And(a, b)", "Or(a, b)",
                "Xor(a, b)", "Not(a)", "Where(a, x, z)"), zero=np.int32(0)),
    case("special values", X,
         "a = Div(x, zero) b = Sqrt(a) "
         + each("IsNaN(b)", "IsInf(a)", "IsInf<detect_negative=0>(a)",
                "IsInf<detect_positive=0>(a)"),
         zero=np.float32(0)),
    case("functions", X, each(*(f"{op}(x)" for op in [
        "Exp", "Erf", "Sin", "Cos", "Floor", "Ceil", "Round", "Sign", "Identity"]))),
    case("activations", X, each(*(f"{op}(x)" for op in [
        "Relu", "Sigmoid", "Tanh", "LeakyRelu", "LeakyRelu<alpha=0.3>", "Elu<alpha=2.0>", "Selu",
        "Celu<alpha=2.0>", "HardSigmoid", "HardSigmoid<alpha=0.4, beta=0.3>", "HardSwish", "Mish",
        "Softplus", "Softsign", "ThresholdedRelu", "Gelu", 'Gelu<approximate="tanh">'])), 20),
    case("clip", X, each("Clip(x, low, high)", "Clip(x, , high)", "Clip(x, high, low)", "Clip(x)"),
         low=np.float32(-1), high=np.float32(0.5)),
    case("casts", X, each("Cast<to=6>(x)", "Cast<to=9>(x)", "Cast<to=10>(x)", "CastLike(x, like)"),
         like=0.5),
    case("dropout", X, "y0, y1 = Dropout(x, ratio, training)",
         ratio=np.float32(0.5), training=False),
    case("attributes of opset 9", "float[n,1,m] x",
         each("Pad<pads=[0,1,1,0,2,0], value=1.5>(x)", "Clip<min=-1.0, max=0.5>(x)",
              "Squeeze<axes=[1]>(x)", "Unsqueeze<axes=[4,0]>(x)", "Dropout<ratio=0.2>(x)",
              "Slice<starts=[1], ends=[-1], axes=[2]>(x)", "ReduceSum<axes=[1]>(x)")
         + " ya, yb = Split<axis=1, split=[1, 3]>(y0)", 9, FILLED_SIZES),
    case("shapes", CUBE,
         "s = Shape(x) " + each("Size(x)", "Shape<start=-2>(x)", "Shape<start=2, end=1>(x)",
                                "ConstantOfShape(s)", "ConstantOfShape<value=int32[1] {7}>(s)",
                                "Constant<value_floats=[1.0, 2.0]>()", "Constant<value_int=3>()")),
    case("reshapes", CUBE,
         each("Reshape(x, split)", "Reshape(x, flat)", "Flatten(x)", "Flatten<axis=0>(x)",
              "Flatten<axis=3>(x)", "Flatten<axis=-1>(x)", "Unsqueeze(x, axes)",
              "Squeeze(y6, axes)", "Transpose(x)", "Transpose<perm=[1,2,0]>(x)"),
         sizes=FILLED_SIZES, split=[0, 2, -1], flat=[-1], axes=[-1, 1]),
    case("computed shapes", CUBE,
         "s = Shape(x) r = Gather(s, order) t = Transpose(x) "
         + each("Reshape<allowzero=1>(x, r)", "Reshape(x, s)", "Reshape<allowzero=1>(t, s)"),
         order=[2, 1, 0]),
    case("concat and split", CUBE,
         "ya, yb = Split<axis=1>(x, parts) yc, yd, ye = Split<axis=-1, num_outputs=3>(x) "
         + each("Concat<axis=-1>(x, x)", "Concat<axis=1>(yb, x, ya)"), 18,
         [(0, 3), (1, 5), (2, 7)], parts=[1, 3]),
    case("gather", CUBE,
         each("Gather<axis=1>(x, table)", "Gather<axis=-1>(x, last)", "Gather(x, first)"),
         sizes=FILLED_SIZES, table=[[3, -4], [0, -1]], last=-1, first=np.int32(0)),
    case("expand and tile", "float[n,1,m] x",
         each("Expand(x, wider)", "Expand(x, one)", "Tile(x, repeats)"),
         wider=[2, 1, 3, 1], one=[1], repeats=[2, 3, 1]),
    case("pad", CUBE, each("Pad(x, pads)", "Pad(x, some, fill, axes)"), 18, FILLED_SIZES,
         pads=[1, -1, 0, 0, 2, 3], some=[1, 0, 2, -2], fill=np.float32(9), axes=[-1, 1]),
    case("range", X,
         "s = Shape(x) n = Gather(s, zero) m = Gather(s, one) f = Cast<to=1>(m) "
         + each("Range(zero, n, one)", "Range(n, m, two)", "Range(m, zero, back)",
                "Range(start, f, step)"),
         zero=0, one=1, two=2, back=-3, start=np.float32(0.5), step=np.float32(0.75)),
    case("reductions by attribute", CUBE,
         each(*(f"Reduce{op}<axes=[-1,0], keepdims=0>(x)" for op in REDUCTIONS), "ReduceMax(x)"),
         11, FILLED_SIZES),
    case("reductions by input", CUBE,
         "a = Abs(x) " + each(*(f"Reduce{op}(x, axes)" for op in REDUCTIONS),
                              "ReduceLogSum(a, axes)", "ReduceSum<noop_with_empty_axes=1>(x)"),
         18, axes=[1]),
    case("empty reductions", X, each("ReduceSum(x)", "ReduceProd(x)", "ReduceMax(x)"), 18),
    case("positions of extremes", "int32[n,m] x",
         each("ArgMax(x)", "ArgMin<axis=-1, keepdims=0>(x)",
              "ArgMax<axis=1, select_last_index=1>(x)"),
         sizes=FILLED_SIZES),
    *(case(f"softmax at opset {opset}", CUBE,
           each("Softmax(x)", "Softmax<axis=0>(x)", "LogSoftmax<axis=-2>(x)"), opset)
      for opset in [11, 13]),
    case("matmul", "float[n,m] x, float[m] v, float[2,1,m,3] b",
         each("MatMul(x, v)", "MatMul(v, b)", "MatMul(v, v)", "MatMul(x, b)"), sizes=FILLED_SIZES),
    case("gemm", "float[n,3] x, float[m,3] z",
         each("Gemm<transB=1>(x, z)", "Gemm<alpha=0.5, beta=2.0>(x, w, c)",
              "Gemm<transA=1, beta=0.0>(x, x, c)"), w=(3, 3), c=(3,)),
    case("conv", IMAGE,
         each("Conv<pads=[1,0,2,1], strides=[2,1], kernel_shape=[3,2]>(x, w, b)",
              "Conv<group=2, dilations=[2,1]>(x, halves)",
              'Conv<auto_pad="SAME_UPPER", strides=[2,3]>(x, w)',
              'Conv<auto_pad="SAME_LOWER", strides=[2,1]>(x, w)', 'Conv<auto_pad="VALID">(x, w)'),
         sizes=IMAGE_SIZES, w=(6, 4, 3, 2), b=(6,), halves=(6, 2, 3, 3)),
    case("conv of one axis", CUBE, each("Conv<pads=[1,1]>(x, w, b)"),
         sizes=[(0, 2), (1, 1), (3, 7)], w=(2, 4, 3), b=(2,)),
    case("pooling", IMAGE,
         "ya, unused = MaxPool<kernel_shape=[2,2], dilations=[2,1]>(x) "
         + each("MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
                'MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">(x)',
                'AveragePool<kernel_shape=[3,2], strides=[2,1], auto_pad="SAME_UPPER">(x)',
                "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,"
                " count_include_pad=1>(x)", "GlobalAveragePool(x)", "GlobalMaxPool(x)"),
         19, IMAGE_SIZES),
    case("normalization", "float[n,4,m,4] x",
         "ya, yb, yc = LayerNormalization<axis=-2>(x, a, b) "
         + each("LayerNormalization<epsilon=0.1>(x, a)", "InstanceNormalization(x, a, b)",
                "BatchNormalization<epsilon=0.1, momentum=0.5>(x, a, b, c, variance)"),
         sizes=FILLED_SIZES, a=(4,), b=(4,), c=(4,), variance=np.float32([1, 2, 3, 0.5])),
]
# fmt: on


@pytest.mark.parametrize(("model", "sizes"), CASES)
def test_operators(model, sizes):
    assert_matches(model, [random_inputs(model, {"n": n, "m": m}) for n, m in sizes])


def test_what_the_newest_opsets_added():
    """Against NumPy, since ONNX Runtime lags behind."""
    body = each(
        "Gemm<transA=1>(x, w, v)", "Gemm(v, w)", "Mod(x, v)", "Range<stash_type=1>(a, b, a)"
    )
    v, w = np.float32([1.5, -2]), models.normal(2, 2)
    model = build("float[3,2,2] x", body, 29, v=v, w=w, a=np.float16(1), b=np.float16(4))
    x = models.normal(3, 2, 2)
    outputs = supple.VM(supple.compile(model.SerializeToString())).run({"x": x})
    references = [x.swapaxes(1, 2) @ w + v, v @ w, x % v, np.float16([1, 2, 3])]
    for got, expected in zip(outputs, references, strict=True):
        models.assert_close(got, expected)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_with_constant_bounds(step):
    far = MAX if step > 0 else MIN
    bounds = [(0, far), (-1, far), (2, -1), (-3, 4), (MIN, 3), (MAX, 1), (4, -5), (1, MIN + 1)]
    constants = {"axes": [-1], "steps": [step]}
    for i, (start, end) in enumerate(bounds):
        constants |= {f"start{i}": [start], f"end{i}": [end]}
    body = each(*(f"Slice(x, start{i}, end{i}, axes, steps)" for i in range(len(bounds))))
    model = build("float[2,m] x", body, **constants)
    assert_matches(model, [random_inputs(model, {"m": m}) for m in [0, 1, 2, 5, 9]])


def test_slices_with_run_time_bounds():
    body = each("Slice(x, start, end)", "Slice(x, start, end, axes, steps)")
    model = build("float[5] x, int64[1] start, int64[1] end", body, axes=[0], steps=[-2])
    bounds = [np.array([bound]) for bound in [MIN, -6, -2, 0, 3, 5, MAX - 1]]
    x = models.normal(5)
    assert_matches(model, [{"x": x, "start": a, "end": b} for a in bounds for b in bounds])


def test_reshape_to_a_run_time_shape():
    model = build("float[n,6] x, int64[2] shape", "y = Reshape(x, shape)")
    shapes = [[3, 8], [-1, 2], [0, -1], [12, -1], [0, 0]]
    assert_matches(model, [{"x": models.normal(4, 6), "shape": np.array(s)} for s in shapes])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", 'direction="bidirectional", clip=0.8'),
        ("LSTM", 'input_forget=1, activations=["HardSigmoid", "Elu", "Softsign"]'),
        ("GRU", 'direction="reverse"'),
        ("GRU", 'direction="bidirectional", linear_before_reset=1'),
        (
            "GRU",
            'activations=["HardSigmoid", "ScaledTanh"],'
            " activation_alpha=[0.3, 0.7], activation_beta=[0.4, 1.5]",
        ),
        ("RNN", 'direction="bidirectional", activations=["LeakyRelu", "Tanh"], clip=1.0'),
    ],
)
def test_recurrent_layers(op, attributes):
    sides = 2 if "bidirectional" in attributes else 1
    width = 5 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    weights = {"w": (sides, width, 3), "r": (sides, width, 5), "b": (sides, 2 * width)}
    call = f"{op}<hidden_size=5, {attributes}>(x, w, r, b, lengths, h"
    body = f"y, yh = {call})"
    if op == "LSTM":
        body = f"y, yh, yc = {call}, c, p)"
        weights["p"] = (sides, 15)
    states = f"float[{sides},n,5] h, float[{sides},n,5] c"
    model = build(f"float[t,n,3] x, int32[n] lengths, {states}", body, **weights)
    feeds = [
        random_inputs(model, {"t": steps, "n": len(lengths)}) | {"lengths": np.int32(lengths)}
        for steps, lengths in [(1, [1]), (5, [5, 0, 2]), (3, [2, 1])]
    ]
    assert_matches(model, feeds)


@pytest.mark.parametrize(("steps", "rows"), [(4, 3), (0, 2), (2, 0)])
def test_batch_first_layout_is_the_transpose(steps, rows):
    """ONNX Runtime refuses layout=1."""
    lstm = 'LSTM<direction="bidirectional", layout={}>({}, w, r, , , {})'
    body = f"""y0, y1 = {lstm.format(1, "x", "h")}
               xt = Transpose<perm=[1,0,2]>(x)  ht = Transpose<perm=[1,0,2]>(h)
               all, last = {lstm.format(0, "xt", "ht")}
               y2 = Transpose<perm=[2,0,1,3]>(all)  y3 = Transpose<perm=[1,0,2]>(last)"""
    model = build(
        f"float[{rows},{steps},3] x, float[{rows},2,5] h", body, w=(2, 20, 3), r=(2, 20, 5)
    )
    outputs = supple.VM(supple.compile(model.SerializeToString())).run(random_inputs(model, {}))
    assert outputs[0].shape == (rows, steps, 2, 5)
    models.assert_close(outputs[0], outputs[2])
    models.assert_close(outputs[1], outputs[3])
