"""ONNX Runtime's operators for dynamically quantized LSTMs and products."""

import numpy as np
import pytest
from quantized_cases import assert_agrees, compiled, integers, quantized_model, scales

import supple
from models import normal
from simulator import on_simulator

WIDTH, HIDDEN = 5, 6


def any_codes(dtype, *shape, seed=0):
    return integers(0, 256, *shape, seed=seed).view(dtype)


def lstm(direction, dtype, per_column, inputs="", arguments='"", "", "", ""', **replaced):
    directions = 2 if direction == "bidirectional" else 1
    shape = (directions, 4 * HIDDEN) if per_column else (directions,)
    weights = {"bias": (directions, 8 * HIDDEN)}
    for seed, (name, size) in enumerate([("w", WIDTH), ("r", HIDDEN)]):
        weights[name] = any_codes(dtype, directions, size, 4 * HIDDEN, seed=seed)
        weights[name + "s"] = scales(*shape, seed=seed)
        weights[name + "z"] = np.full(shape, 120 + seed if dtype == np.uint8 else 0, dtype)
    body = f"""y, yh, yc = com.microsoft.DynamicQuantizeLSTM
        <hidden_size={HIDDEN}, direction="{direction}">
        (x, w, r, bias, {arguments}, ws, wz, rs, rz)"""
    return quantized_model(f"float[t,b,{WIDTH}] x{inputs}", body, **weights | replaced)


SEQUENCES = [{"x": normal(t, b, WIDTH)} for t, b in [(1, 1), (7, 1), (4, 3)]]


@pytest.mark.parametrize(
    ("direction", "dtype", "per_column"),
    [("forward", np.uint8, False), ("reverse", np.uint8, True), ("bidirectional", np.int8, True)],
)
def test_lstm(direction, dtype, per_column):
    assert_agrees(lstm(direction, dtype, per_column), SEQUENCES)


@pytest.mark.parametrize(
    ("direction", "lengths"), [("forward", [2, 5, 0, 4]), ("reverse", [4]), ("reverse", [3, 3])]
)
def test_lstm_with_lengths_states_and_peepholes(direction, lengths):
    inputs = f", int32[b] n, float[1,b,{HIDDEN}] h, float[1,b,{HIDDEN}] c"
    model = lstm(direction, np.int8, False, inputs, "n, h, c, p", p=(1, 3 * HIDDEN))
    x = normal(6, len(lengths), WIDTH)
    x[max(lengths) :] = 100  # Steps that no row reaches must not widen the range.
    h, c = normal(2, 1, len(lengths), HIDDEN, seed=1)
    assert_agrees(model, [{"x": x, "n": np.array(lengths, np.int32), "h": h, "c": c}])


def test_lstm_refuses_scales_of_another_shape():
    with pytest.raises(supple.Error, match="a scale or zero point has shape"):
        compiled(lstm("forward", np.int8, True, ws=scales(1, HIDDEN)))


def check_products(dtype, shape, target="cpu"):
    body = """y0 = com.microsoft.DynamicQuantizeMatMul(x, w0, s, z0, c)
        y1 = com.microsoft.DynamicQuantizeMatMul(x, w1, s)
        q, qs, qz = DynamicQuantizeLinear(x)
        y2 = com.microsoft.MatMulIntegerToFloat(q, w2, qs, s, qz, z2, c)
        y3 = com.microsoft.MatMulIntegerToFloat(q, w3, s, qs)"""
    weights = {f"w{i}": any_codes(dtype, 19, 7, seed=i) for i in range(4)}
    weights |= {f"z{i}": integers(0, 100, *shape, dtype=dtype, seed=i) for i in (0, 2)}
    weights |= {"s": scales(*shape), "c": (7,)}
    feeds = [{"x": normal(b, m, 19)} for b, m in [(1, 1), (2, 5)]]
    assert_agrees(quantized_model("float[b,m,19] x", body, **weights), feeds, target)


@pytest.mark.parametrize(("dtype", "shape"), [(np.uint8, ()), (np.int8, (7,))])
def test_products(dtype, shape):
    check_products(dtype, shape)


@on_simulator
def test_on_a_gpu():
    assert_agrees(lstm("bidirectional", np.int8, True), SEQUENCES, "cuda")
    check_products(np.int8, (7,), "cuda")
