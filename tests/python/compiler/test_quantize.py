"""`--quantize`, for float models. The oracle is ONNX Runtime on the float model, or NumPy."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import models
import supple
from command import call, error_of, succeed
from models import normal
from simulator import on_simulator

pytestmark = pytest.mark.usefixtures("in_empty_folder")

# The relative RMS error that one product has with normal weights, from below and from above.
ERRORS = {"int8": (0.002, 0.02), "int4": (0.03, 0.15)}


def product(depth=64, width=80, weights=None):
    return models.parse(
        f"(float[n,{depth}] x) => (float[n,{width}] y)",
        "y = MatMul(x, w)",
        w=(depth, width) if weights is None else weights,
    )


def convolution(attributes="pads=[1,1,1,1]", weights=(32, 16, 3, 3), channels=16):
    return models.parse(
        f"(float[n,{channels},h,w] x) => (float[] y)", f"y = Conv<{attributes}>(x, k)", k=weights
    )


def tied(dtype=np.float32):
    return models.parse(
        f"(int64[n,t] ids) => ({'float' if dtype == np.float32 else 'float16'}[n,t,500] y)",
        "e = Gather(table, ids)  h = Tanh(e)  w = Transpose(table)  y = MatMul(h, w)",
        table=normal(500, 64, scale=0.3).astype(dtype),
    )


def deep(layers=8):
    """Deep and wide enough that some activation is rounded the other way by compiled code."""
    body = "".join(
        f"p{i} = MatMul(x{i}, w{i})  x{i + 1} = LayerNormalization(p{i}, ones)  "
        for i in range(layers)
    )
    return models.parse(
        "(float[n,64] x0) => (float[n,64] y, int64[n,1] label)",
        f"{body} y = Identity(x{layers})  label = ArgMax<axis=1>(y)",
        ones=np.ones(64, np.float32),
        **{f"w{i}": (64, 64) for i in range(layers)},
    )


IDS = np.array([[0, 499, -1], [7, 7, 250]])
CASES = {
    "product": (product(), normal(5, 64)),
    "blocks of 16": (product(48, 100), normal(5, 48)),
    "weights first": (
        models.parse("(float[b,64,n] x) => (float[b,70,n] y)", "y = MatMul(w, x)", w=(70, 64)),
        normal(2, 64, 5),
    ),
    "a stack of weights": (
        models.parse("(float[n,64] x) => (float[3,n,40] y)", "y = MatMul(x, w)", w=(3, 64, 40)),
        normal(5, 64),
    ),
    "siblings": (
        models.parse(
            "(float[n,64] x) => (float[n,40] y)",
            "q = MatMul(x, a)  k = Gemm<transB=1>(x, b)  y = Add(q, k)",
            a=(64, 40),
            b=(40, 64),
        ),
        normal(5, 64),
    ),
    "gru": (
        models.parse(
            "(float[t,n,4] x) => (float[] y)",
            "y = GRU<hidden_size=64, linear_before_reset=1>(x, w, r)",
            w=(1, 192, 4),
            r=normal(1, 192, 64, scale=0.2),
        ),
        normal(9, 3, 4),
    ),
    "tied": (tied(), IDS),
    "tied float16": (tied(np.float16), IDS),
}
# These get int8 in any case.
INT8_CASES = {
    "odd depth": (product(67), normal(5, 67)),
    "convolution": (convolution(), normal(2, 16, 5, 6)),
    "groups": (convolution("group=2, strides=[2,1]", channels=32), normal(2, 32, 5, 6)),
}


def run(content, x, **options):
    return supple.VM(supple.compile(content, **options)).run([x])[0]


def assert_quantized(content, x, error, **options):
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, {session.get_inputs()[0].name: x})
    got = run(content, x, **options)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    expected = expected.astype(np.float64)
    assert error[0] < np.linalg.norm(got - expected) / np.linalg.norm(expected) < error[1]


def remarks_of(content, **options):
    remarks = []
    supple.compile(content, explain=remarks.append, **options)
    return "\n".join(each for each in remarks if each.startswith("quantize-weights"))


def weight_bytes(content, *flags):
    Path("m.onnx").write_bytes(content)
    return json.loads(succeed("inspect", "m.onnx", "--json", *flags))["weight_bytes"]


@pytest.mark.parametrize("quantize", ERRORS)
@pytest.mark.parametrize("case", CASES)
def test_results_are_as_near_as_the_type_allows(case, quantize):
    assert_quantized(*CASES[case], ERRORS[quantize], quantize=quantize)


@pytest.mark.parametrize("case", INT8_CASES)
def test_int4_falls_back_on_int8(case):
    assert_quantized(*INT8_CASES[case], ERRORS["int8"], quantize="int4")
    assert "gets int8 in place of int4" in remarks_of(INT8_CASES[case][0], quantize="int4")


@on_simulator
def test_on_a_gpu():
    for case, quantize in [("gru", "int8"), ("tied", "int4")]:
        assert_quantized(*CASES[case], ERRORS[quantize], quantize=quantize, target="cuda")
    # cuDNN would take this one by default.
    assert_quantized(*INT8_CASES["convolution"], ERRORS["int8"], quantize="int8", target="cuda")


def test_int8_follows_its_formula():
    def rounded(values, axis):
        scale = np.abs(values).max(axis, keepdims=True) / np.float32(127)
        return np.round(values / scale) * scale

    x, w = normal(7, 64), normal(64, 80, seed=1) * np.geomspace(1e-3, 1, 80, dtype=np.float32)
    models.assert_close(run(product(weights=w), x, quantize="int8"), rounded(x, 1) @ rounded(w, 0))


@pytest.mark.parametrize(
    ("content", "shape", "quantize"),
    [(product(), (64,), "int8"), (product(), (64,), "int4"), (convolution(), (16, 4, 5), "int8")],
    ids=["int8", "int4", "convolution"],
)
def test_a_sample_does_not_depend_on_its_batch(content, shape, quantize):
    vm = supple.VM(supple.compile(content, quantize=quantize))
    x = normal(13, *shape)
    x[1] *= 1e6
    x[2] = 0
    x[3].flat[40] = np.nan
    (y,) = vm.run([x])
    for i in range(len(x)):
        np.testing.assert_array_equal(vm.run([x[i : i + 1]])[0][0], y[i])
    assert (y[2] == 0).all()
    assert np.isnan(y[3]).all()
    assert np.isfinite(np.delete(y, 3, 0)).all()
    assert vm.run([x[:0]])[0].shape == (0, *y.shape[1:])


def test_an_empty_image_gives_zeros():
    y = run(convolution("pads=[2,2,2,2]"), normal(2, 16, 0, 3), quantize="int8")
    np.testing.assert_array_equal(y, np.zeros((2, 32, 2, 5), np.float32), strict=True)


def test_weights_are_stored_narrow_and_once():
    wide = weight_bytes(product(256, 256))
    assert weight_bytes(product(256, 256), "--quantize", "int8", "--buckets", "n=1,4") < 0.3 * wide
    assert weight_bytes(product(256, 256), "--quantize", "int4") < 0.3 * wide
    assert weight_bytes(tied(), "--quantize", "int8") < 0.3 * weight_bytes(tied())


def test_a_tied_table_still_checks_its_indices():
    with pytest.raises(supple.Error, match=r'index 500 is out of range(?s:.*)node "e"'):
        run(tied(), np.array([[500]]), quantize="int4")


@pytest.mark.parametrize("quantize", ERRORS)
def test_padding_changes_nothing(quantize):
    x = normal(3, 64)
    padded = {"buckets": {"n": [8]}, "pad": True, "pad_value": {"x": 1e9}}
    np.testing.assert_array_equal(
        run(product(), x, quantize=quantize, **padded), run(product(), x, quantize=quantize)
    )


def with_one(value):
    weights = normal(64, 80)
    weights[63, 79] = value
    return product(weights=weights)


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        (product(32, 32), {}, "fewer than 4096 weights"),
        (product(16, 512), {}, "K is below 32"),
        (product(512, 8), {}, "N is below 16"),
        (with_one(np.nan), {}, "NaN or infinite"),
        (with_one(-np.inf), {}, "NaN or infinite"),
        (convolution(weights=(64, 3, 7, 7), channels=3), {}, "fewer than 16 input channels"),
        (convolution("group=512", (512, 1, 3, 3), 512), {}, "fewer than 16 input channels"),
        (convolution(), {"buckets": {"n": [4]}, "pad": True}, "depend on its padding"),
        (product(256, 256), {"offload": "onednn"}, "offloaded to a library"),
        (models.parse("(float[n,n] x) => (float[] y)", "y = MatMul(x, x)"), {}, "no constant"),
        (
            models.parse(
                "(double[n,64] x) => (double[] y)", "y = MatMul(x, w)", w=np.ones((64, 64))
            ),
            {},
            "it is f64",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_stays_float_says_why(content, options, reason):
    with pytest.warns(supple.PerformanceWarning, match="is not quantized: nor is any other node"):
        assert reason in remarks_of(content, quantize="int8", **options)


def test_text_is_quantized_once_or_refused():
    Path("m.onnx").write_bytes(product())
    succeed("opt", "m.onnx", "--quantize", "int4", "--until", "quantize-weights", "-o", "q.sir")
    done = call("opt", "q.sir", "--quantize", "int8", "--passes", "quantize-weights", "--explain")
    assert "the model has quantized it already" in done.stderr
    assert done.stdout.count("quantize_rows(") == 1
    for last in ["expand-definitions", "fuse-stages", "schedule", "plan-memory"]:
        succeed("opt", "m.onnx", "--until", last, "-o", "late.sir")
        message = error_of("compile", "late.sir", "--quantize", "int8", "-o", "m.supple")
        assert re.search("lowered too far for .*quantizing", message)
    done = call("opt", "m.onnx", "--quantize", "int8", "--until", "simplify-graph")
    assert "--quantize does nothing without the pass quantize-weights" in done.stderr


def test_an_unknown_type_is_refused():
    Path("m.onnx").write_bytes(product())
    assert "int8,int4" in error_of("compile", "m.onnx", "-o", "m", "--quantize", "fp8", status=2)
    for value in ["fp8", "", True]:
        with pytest.raises(supple.Error, match='quantize takes "int8", "int4" or None'):
            supple.compile(product(), quantize=value)


def test_verify_reports_the_distance_from_the_float_model():
    Path("m.onnx").write_bytes(deep())
    x = normal(400, 64)
    np.save("x.npy", x)
    report = succeed("verify", "m.onnx", "--quantize", "int8", "--input", "x0=x.npy")
    assert "within the noise of rounding activations" in report
    (y, label), (exact, exact_label) = (
        supple.VM(supple.compile(deep(), quantize=each)).run([x]) for each in ["int8", None]
    )
    found = re.search(r"y: relative RMS error (\S+), largest difference (\S+)\n", report)
    expected = np.linalg.norm(y - exact) / np.linalg.norm(exact), np.abs(y - exact).max()
    assert tuple(map(float, found.groups())) == pytest.approx(expected, rel=0.05)
    assert f"label: {(label != exact_label).sum()} of 400 elements differ" in report


@pytest.mark.parametrize(
    "rounding",
    [
        "q = QuantizeLinear(p, step)  y = DequantizeLinear(q, step)",
        "q, s, z = DynamicQuantizeLinear(p)  i = MatMulInteger(q, codes, z)  y = Cast<to=1>(i)",
    ],
    ids=["static", "dynamic"],
)
def test_verify_allows_for_the_roundings_of_a_quantized_file(rounding):
    # Two large terms cancel, so the order of the sum moves many values across a tie.
    x, w = normal(200, 512), normal(512, 80)
    x[:, 0], x[:, 301], w[301] = 1e4, -1e4, w[0]
    content = models.parse(
        "(float[n,512] x) => (float[n,80] y)",
        f"p = MatMul(x, w)  {rounding}",
        w=w,
        step=np.float32(0.25),
        codes=np.eye(80, dtype=np.int8),
    )
    Path("m.onnx").write_bytes(content)
    np.save("x.npy", x)
    report = succeed("verify", "m.onnx", "--input", "x=x.npy")
    assert "within the noise of rounding activations" in report


def test_verify_still_finds_the_node_that_differs():
    content = models.parse(
        "(float[n,64] x, float[n,64] z) => (float[n,80] y)",
        "p = MatMul(x, w)  c = ReduceSum(z, last)  y = Add(p, c)",
        w=(64, 80),
        last=np.array([1]),
    )
    Path("m.onnx").write_bytes(content)
    # The order of this sum changes it by less than int4 changes the product.
    z = np.full((8, 64), 0.01, np.float32)
    z[:, 0], z[:, 32] = 1e30, -1e30
    np.savez("in.npz", x=normal(8, 64), z=z)
    message = error_of("verify", "m.onnx", "--quantize", "int4", "--inputs", "in.npz")
    assert 'the first to differ is node "c" (ReduceSum)' in message


def test_verify_each_blames_only_a_pass_that_is_wrong():
    supple.compile(deep(3), quantize="int8", verify_each=True, dim={"n": 20})
    supple.compile(CASES["gru"][0], quantize="int4", verify_each=True, dim={"t": 3, "n": 2})
    supple.compile(convolution(), quantize="int8", verify_each=True, dim={"n": 2, "h": 3, "w": 4})
    pipeline = supple.Pipeline()
    pipeline.insert_after("quantize-weights", "swap", lambda text: text.replace("tanh(", "erf("))
    with pytest.raises(supple.Error, match=r'pass "swap" .* breaks the program'):
        supple.compile(tied(), quantize="int4", pipeline=pipeline, verify_each=True)
