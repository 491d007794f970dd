"""MatMulNBits and GatherBlockQuantized."""

import numpy as np
import pytest
from quantized_cases import assert_agrees, compiled, integers, quantized_model, scales

import supple
from models import normal
from simulator import on_simulator

N = 9


def nbits_weights(k, bits, block, zero_points=None, dtype=np.float32):
    blocks = -(-k // block)
    weights = {"w": integers(0, 256, N, blocks, block * bits // 8)}
    weights["s"] = scales(N, blocks, dtype=dtype)
    if zero_points == "packed":
        weights["z"] = integers(0, 256, N, -(-blocks * bits // 8), seed=1)
    if zero_points == "float":
        weights["z"] = (scales(N, blocks, seed=1) * 1000).astype(dtype)
    return weights


def nbits(k, bits, block, arguments, attributes=""):
    sizes = f"K={k}, N={N}, bits={bits}, block_size={block}{attributes}"
    return f"y = com.microsoft.MatMulNBits<{sizes}>(x, {arguments})"


def rows(k, dtype=np.float32):
    return [{"x": normal(b, m, k).astype(dtype)} for b, m in [(1, 1), (2, 5), (1, 0)]]


def check_product(k, bits, block, zero_points, accuracy, target="cpu"):
    weights = nbits_weights(k, bits, block, zero_points)
    arguments = 'w, s, z, "", c' if zero_points else 'w, s, "", "", c'
    body = nbits(k, bits, block, arguments, f", accuracy_level={accuracy}")
    model = quantized_model(f"float[b,m,{k}] x", body, c=(N,), **weights)
    assert_agrees(model, rows(k), target)


@pytest.mark.parametrize(
    ("k", "bits", "block", "zero_points", "accuracy"),
    [
        (64, 4, 32, None, 0),
        (75, 4, 16, "packed", 1),
        (70, 4, 32, "float", 4),
        (100, 2, 16, "packed", 0),
        (64, 2, 32, None, 0),
        (40, 8, 16, "packed", 0),
        (20, 8, 128, None, 0),
        (128, 4, 32, None, 4),
        (150, 4, 64, "packed", 4),
    ],
)
def test_products(k, bits, block, zero_points, accuracy):
    check_product(k, bits, block, zero_points, accuracy)


def test_float16_and_flat_parameters():
    weights = nbits_weights(48, 4, 16, "packed", np.float16)
    weights |= {name: weights[name].ravel() for name in "sz"}
    model = quantized_model("float16[b,m,48] x", nbits(48, 4, 16, "w, s, z"), **weights)
    assert_agrees(model, rows(48, np.float16), tolerance=2**-10)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_as_inputs(bits):
    weights = nbits_weights(40, bits, 16, "packed")
    inputs = "float[b,m,40] x, uint8[n,g,c] w, float[n,g] s, uint8[n,h] z"
    model = quantized_model(inputs, nbits(40, bits, 16, "w, s, z"))
    assert_agrees(model, [feed | weights for feed in rows(40)])


@pytest.mark.parametrize("shuffled", [False, True])
def test_g_idx_names_the_block_of_each_code(shuffled):
    k, weights = 48, nbits_weights(48, 4, 16, "packed")
    g = np.arange(k, dtype=np.int32) // 16
    g = np.random.default_rng(0).permutation(g) if shuffled else g
    model = quantized_model(f"float[b,m,{k}] x", nbits(k, 4, 16, "w, s, z, g"), g=g, **weights)
    codes, zeros = (np.stack([weights[n] & 15, weights[n] >> 4], -1).reshape(N, -1) for n in "wz")
    dense = (codes.astype(np.float32) - zeros[:, g]) * weights["s"][:, g]
    x = normal(2, 3, k)
    np.testing.assert_allclose(compiled(model).run([x])[0], x @ dense.T, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (nbits(64, 3, 32, "w, s"), "bits must be 2, 4 or 8"),
        (nbits(64, 4, 0, "w, s"), "block_size is 0"),
        (nbits(64, 4, 16, "w, s"), "B has shape"),
        (nbits(64, 4, 32, "w, w"), "scales has shape"),
        (nbits(64, 4, 32, "w, s, w"), "zero_points has shape"),
        (nbits(63, 4, 32, "w, s"), "63"),
        (nbits(64, 4, 32, "w, s", ", weight_prepacked=1"), "weight_prepacked is not supported"),
        (nbits(64, 4, 32, "w, s", ", accuracy_level=5"), "accuracy_level is 5"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(supple.Error, match=message):
        compiled(quantized_model("float[m,64] x", body, **nbits_weights(64, 4, 32)))


def check_gather(bits, with_zero_points, target="cpu"):
    weights = {"w": integers(0, 256, 7, 40 * bits // 8), "s": scales(7, 3)}
    if with_zero_points:
        weights["z"] = integers(0, 256, 7, -(-3 * bits // 8), seed=1)
    arguments = "w, i, s, z" if with_zero_points else "w, i, s"
    body = f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>({arguments})"
    feeds = [{"i": np.array(i, np.int64)} for i in ([[3]], [[0, 6, -1], [-7, 7, -8]], [[]])]
    assert_agrees(quantized_model("int64[b,m] i", body, **weights), feeds, target)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zero_points", [False, True])
def test_gather(bits, with_zero_points):
    check_gather(bits, with_zero_points)


def test_an_embedding_tied_to_a_product():
    body = f"""table = Reshape(w, shape)
        x = com.microsoft.GatherBlockQuantized<block_size=32>(table, i, s)
        {nbits(64, 4, 32, "w, s")}"""
    model = quantized_model("int32[m] i", body, shape=[N, 32], **nbits_weights(64, 4, 32))
    assert_agrees(model, [{"i": np.array([8, 0, 3], np.int32)}])


@on_simulator
def test_on_a_gpu():
    check_product(75, 4, 16, "packed", 0, "cuda")
    check_product(128, 4, 32, None, 4, "cuda")
    check_gather(4, True, "cuda")
