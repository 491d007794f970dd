"""Attention, normalization, quantized, signal and random operators, each compiled only once."""

import numpy as np
import onnx
import onnx.reference
import pytest

import models
import supple
from operator_cases import (
    ANY_SIZES,
    FILLED_SIZES,
    assert_matches,
    build,
    case,
    each,
    random_inputs,
)

X = "float[n,m] x"
HEADS = "float[n,4,m,6] q, float[n,2,m,6] k, float[n,2,m,6] v"
F32 = np.float32


def feeds(model, sizes):
    return [random_inputs(model, {"n": n, "m": m}) for n, m in sizes]


def compiled(model):
    return supple.VM(supple.compile(model.SerializeToString()))


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def einsums(*calls):
    return each(*(f'Einsum<equation="{equation}">({inputs})' for equation, inputs in calls))


# fmt: off
AS_ONNX_RUNTIME = [
    case("trigonometry", X, "t = Tanh(x) " + each(
        "Tan(t)", "Asin(t)", "Atan(x)", "Sinh(x)", "Asinh(x)", "Shrink<lambd=1.0, bias=0.5>(x)")),
    case("hardmax", "float[n,3,m] x", "r = Round(x) " + each("Hardmax(r)", "Hardmax<axis=1>(r)")),
    case("flat hardmax", "float[n,3,m] x", each("Hardmax(x)"), opset=11, sizes=FILLED_SIZES),
    case("normalization", "float[n,6,m,2] x", each(
        "LpNormalization<p=1, axis=1>(x)", "LpNormalization(x)", "LRN<size=3, alpha=0.1>(x)",
        "GroupNormalization<num_groups=2>(x, a, b)", "RMSNormalization(x, c)"),
        opset=23, sizes=FILLED_SIZES, a=(6,), b=(6,), c=(2,)),
    case("einsum", "float[n,m] a, float[m,n] b, float[2,n,n] c, float[1,m] d", einsums(
        ("ij,jk", "a, b"), ("ij,ji->", "a, b"), ("...ii->...i", "c"), ("bij,jk,kl->lbi", "c, a, b"),
        ("ij,kl->ikj", "a, b"), ("...j,...j->...", "a, d"), ("ij,ij->j", "a, d"), ("ji", "a")),
        sizes=FILLED_SIZES),
    case("determinant", "float[n,m,m] x", "h = Sigmoid(x) y = Det(h)", sizes=FILLED_SIZES),
    case("fourier", "float[n,m,1] a, float[n,m,2] b", each(
        "DFT(b)", "DFT<inverse=1>(b)", "DFT<onesided=1>(a)", "DFT(a, length)"),
        sizes=FILLED_SIZES, length=4),
    case("short-time fourier", "float[n,m,1] x",
         "w = HannWindow(length) y = STFT(x, step, w)", sizes=[(1, 8), (2, 21)], length=8, step=3),
    case("n-grams", "int64[n,m] x", each(*(
        f"""TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=2, max_skip_count=2,
            ngram_counts=[0,2], pool_int64s=[1,-1,1,-1,-1,2], ngram_indexes=[3,0,1,2],
            weights=[0.5,2.0,3.0,4.0]>(x)""" for mode in ["TF", "IDF", "TFIDF"])),
        sizes=[(1, 1), (3, 30)]),
    case("quantize", "float[n,3,m] x",
         "y = QuantizeLinear(x, s, z) ya = DequantizeLinear(y, s, z) yb = QuantizeLinear(x, t)",
         sizes=FILLED_SIZES, s=F32([0.01, 0.1, 1]), z=np.int8([-3, 0, 100]), t=F32(0.01)),
    case("quantized products", "float[n,5] x",
         """q, ys, yz = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, yz, z)
            ya = QLinearMatMul(q, ys, yz, w, s, z, t, o)""",
         sizes=FILLED_SIZES, w=codes(np.uint8, 5, 3), z=np.uint8([1, 128, 200]),
         s=F32([0.01, 0.02, 0.03]), t=F32(0.1), o=np.uint8(99)),
    case("quantized convolutions", "float[1,4,n,m] x",
         """q = QuantizeLinear(x, t, o)
            y = ConvInteger<pads=[1,1,1,1], group=2>(q, w, o, o)
            ya = QLinearConv<auto_pad="SAME_UPPER", strides=[2,1], group=2>
                (q, t, o, w, s, o, t, o, b)""",
         sizes=FILLED_SIZES, w=codes(np.uint8, 2, 2, 3, 3), s=F32([0.001, 0.002]), t=F32(0.1),
         o=np.uint8(99), b=np.int32([500, -70])),
]

AS_THE_REFERENCE = [
    case("attention with a cache", HEADS + ", float[n,2,3,6] pk, float[n,2,3,6] pv",
         'y, yk, yv = Attention<is_causal=1, left_window_size=2>(q, k, v, "", pk, pv)',
         opset=25, sizes=FILLED_SIZES),
    case("attention with a short mask", HEADS + ", float[m,1] mask",
         "y = Attention<softcap=2.0>(q, k, v, mask)", opset=24, sizes=FILLED_SIZES),
    case("rotary embedding", "float[n,2,m,6] x, float[n,m,2] c, float[n,m,2] s", each(
        "RotaryEmbedding<rotary_embedding_dim=4>(x, c, s)",
        "RotaryEmbedding<rotary_embedding_dim=4, interleaved=1>(x, c, s)"), opset=23),
    case("linear attention", "float[n,m,8] q, float[n,m,4] k, float[n,m,6] v, float[n,m,2] g",
         """d = LogSoftmax(g)  b = Sigmoid(g)  u = Tanh(k)
            y, ya, yb = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, u, v, "", d, b)""",
         opset=29),
    case("causal convolution", "float[n,3,m] x", "y, ya = CausalConvWithState<dilation=2>(x, w)",
         opset=29, sizes=ANY_SIZES[1:], w=(3, 1, 3)),
    case("running log-sum-exp", X, each("LogCumSumExp(x)", "LogCumSumExp<axis=-1>(x)"), opset=29),
    case("bit cast", X, "t = Neg(x) b = BitCast<to=6>(t) " + each("Abs(b)", "BitCast<to=12>(x)"),
         opset=26),
    case("losses", "float[n,3,m] x, float[n,3,m] z", "t = ArgMax<axis=1, keepdims=0>(z) " + each(
        "SoftmaxCrossEntropyLoss(x, t, w)",
        'NegativeLogLikelihoodLoss<ignore_index=1, reduction="sum">(x, t)'),
        sizes=FILLED_SIZES, w=F32([1, 2, 3])),
]
# fmt: on


@pytest.mark.parametrize(("model", "sizes"), AS_ONNX_RUNTIME)
def test_matches_onnx_runtime(model, sizes):
    assert_matches(model, feeds(model, sizes))


@pytest.mark.parametrize(("model", "sizes"), AS_THE_REFERENCE)
def test_matches_the_reference(model, sizes):
    vm = compiled(model)
    for inputs in feeds(model, sizes):
        expected = onnx.reference.ReferenceEvaluator(model).run(None, inputs)
        for pair in zip(vm.run(inputs), expected, strict=True):
            models.assert_close(*pair)


def microsoft(inputs, body, **weights):
    model = build(inputs, body, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def test_the_fused_layers_of_bert():
    model = microsoft(
        "int32[n,m] ids, int32[n,m] segments, int32[n,m] mask",
        """e, ylengths = com.microsoft.EmbedLayerNormalization(ids, segments, a, b, c, g, h, mask)
           t = com.microsoft.Attention<num_heads=2>(e, w, bias, ylengths)
           y, "", "", ysum = com.microsoft.SkipLayerNormalization(t, e, g, h, g)
           ya = com.microsoft.BiasGelu(y, h)  yb = com.microsoft.FastGelu(y, h)
           yc = com.microsoft.Gelu(y)  yd = com.microsoft.QuickGelu(y)""",
        **{"a": (11, 8), "b": (9, 8), "c": (2, 8), "g": (8,), "h": (8,)},
        w=(8, 24),
        bias=(24,),
    )

    def batch(n, m):
        ids = np.arange(n * m, dtype=np.int32).reshape(n, m) % 11
        mask = np.arange(m) <= np.arange(n)[:, None]
        return {"ids": ids, "segments": ids % 2, "mask": mask.astype(np.int32)}

    assert_matches(model, [batch(*sizes) for sizes in FILLED_SIZES])


@pytest.mark.parametrize(
    ("shape", "mask"),
    [
        ("k", [4, 2]),
        ("k", [5, 4, 1, 2]),
        ("n,k", [[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]]),
        ("n,m,k", np.arange(30).reshape(2, 3, 5) % 2),
    ],
)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_masks_of_fused_attention(shape, mask, unidirectional):
    model = microsoft(
        f"float[n,m,8] x, int32[{shape}] mask, float[2,n,2,p,4] past",
        f"""y, ya = com.microsoft.Attention<num_heads=2, unidirectional={unidirectional}>
                (x, w, bias, mask, past)""",
        w=models.normal(8, 24, scale=0.3),
        bias=(24,),
    )
    x, past = models.normal(2, 3, 8), models.normal(2, 2, 2, 2, 4)
    assert_matches(model, [{"x": x, "mask": np.int32(mask), "past": past}])


def test_integer_powers_are_exact():
    pairs = [(3, 39), (-7, 21), (0, 0), (0, 64), (-1, 1001), (-1, -3), (-1, -4), (1, -9), (5, -1)]
    (y,) = compiled(build("int64[n] a, int64[n] b", "y = Pow(a, b)")).run(list(np.array(pairs).T))
    assert y.tolist() == [int(a**b) for a, b in pairs]


def test_a_singular_matrix_has_determinant_zero():
    x = F32([[[0, 1], [0, 2]], [[1, 2], [2, 4]], [[0, 1], [1, 0]]])
    assert compiled(build("float[n,m,m] x", "y = Det(x)")).run([x])[0].tolist() == [0, 0, -1]


def test_log_softmax_keeps_a_small_loss():
    (y,) = compiled(build(X, "y = LogSoftmax(x)")).run([F32([[0, -30], [5, 5]])])
    np.testing.assert_allclose(y, [[-np.exp(-30), -30], [-np.log(2)] * 2], rtol=1e-5)


def test_unpack_undoes_pack():
    how = "<radix=3, group_size=7, axis=0"
    body = f"p = Pack{how}, output_type=12>(x) y = Unpack{how}>(p, count)"
    vm = compiled(build("uint8[n,m] x, int64 count", body, 29))
    for rows in [0, 1, 7, 50]:
        x = codes(np.uint8, rows, 2) % 3
        np.testing.assert_array_equal(vm.run([x, np.array(rows)])[0], x)


@pytest.mark.parametrize(
    ("layout", "size"),
    [("q4_0", 18), ("q4_1", 20), ("q5_0", 22), ("q5_1", 24), ("q8_0", 34), ("iq4_nl", 18)],
)
def test_packed_formats(layout, size):
    model = build(
        "uint8[n] x", f'y = DequantizePacked<format="gguf:{layout}", shape=[3,32]>(x)', 29
    )
    blocks = codes(np.uint8, 3, size)
    blocks[:, [1, 3]] &= 0xBF  # finite scales
    inputs = {"x": blocks.ravel()}
    (expected,) = onnx.reference.ReferenceEvaluator(model).run(None, inputs)
    models.assert_close(compiled(model).run(inputs)[0], expected)


DRAWS = 100_000


@pytest.mark.parametrize(
    ("call", "mean", "deviation"),
    [
        (f"RandomUniform<seed=1.0, low=-1.0, high=3.0, shape=[{DRAWS}]>()", 1, 4 / 12**0.5),
        ("RandomUniformLike<seed=2.0>(x)", 0.5, 1 / 12**0.5),
        (f"RandomNormal<seed=3.0, mean=2.0, scale=3.0, shape=[{DRAWS}]>()", 2, 3),
        ("RandomNormalLike<seed=4.0, dtype=11>(x)", 0, 1),
        ("Bernoulli<seed=5.0>(x)", 0.2, 0.4),
        (f"Multinomial<seed=6.0, sample_size={DRAWS}>(logits)", 1.6, 0.8),
        ("Dropout<seed=7>(x, ratio, training)", 0.2, 0.1),
    ],
)
def test_distributions(call, mean, deviation):
    logits = F32([[0, -np.inf, np.log(4)]])
    model = build("float[n] x", f"y = {call}", logits=logits, ratio=F32(0.2), training=True)
    x = np.full(DRAWS, 0.2, F32)
    vm = compiled(model)
    (y,) = vm.run([x])
    assert y.size == DRAWS
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=deviation / 50)
    assert not np.array_equal(vm.run([x])[0], y)
    np.testing.assert_array_equal(compiled(model).run([x])[0], y)


def test_like_nodes_draw_their_own_numbers():
    first, second = compiled(build(X, each(*["RandomNormalLike(x)"] * 2))).run(
        [models.normal(9, 9)]
    )
    assert not np.array_equal(first, second)


def test_dropout_follows_its_flag_at_run_time():
    vm = compiled(build("float[n] x, bool training", 'y, ymask = Dropout(x, "", training)'))
    x = models.normal(100)
    np.testing.assert_array_equal(vm.run([x, np.array(False)])[0], x)
    y, mask = vm.run([x, np.array(True)])
    assert 0 < mask.sum() < x.size
    np.testing.assert_array_equal(y, 2 * x * mask)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('Einsum<equation="ijk">(x)', "does not fit"),
        ('Einsum<equation="ij->k">(x)', "no input has"),
        ('Einsum<equation="ij,jk">(x)', "one term for each"),
        ("BitCast<to=7>(x)", "differ in width"),
        ("Det(x)", "not square"),
        ("GroupNormalization<num_groups=2>(x, x, x)", "3 channels don't divide into 2 groups"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(supple.Error, match=message):
        compiled(build("float[2,3] x", f"y = {call}", 26))
