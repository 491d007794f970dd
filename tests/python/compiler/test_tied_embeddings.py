"""A table that is both gathered from and multiplied by is stored once."""

import json
import tempfile

import numpy as np
import onnx
import onnxruntime
import pytest

import models
import supple
from command import succeed
from models import normal
from simulator import on_simulator

WORDS, WIDTH, BLOCK = 1019, 96, 32
IDS = np.array([0, WORDS - 1, 17, -2, 1010, 33, 8, 1, 2, 3])
TABLE = normal(WORDS, WIDTH)
EXACT_IN_BF16 = (TABLE.view(np.uint32) & 0xFFFF0000).view(np.float32)


def language_model(body, dtype="float", **weights):
    """`body` gives the embeddings `e` of `ids`, and the `scores` of their normalized form `h`."""
    gather, product = body
    model = onnx.load_from_string(
        models.parse(
            f"(int64[n] ids) => ({dtype}[n,{WIDTH}] h, {dtype}[n,{WORDS}] scores)",
            f"{gather}  h = Softmax(e)  {product}",
            opset=21,
            **weights,
        )
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString()


def float_model(table, head=None):
    return language_model(
        ("e = Gather(table, ids)", "scores = MatMul(h, head)"),
        "float16" if table.dtype == np.float16 else "float",
        table=table,
        head=np.ascontiguousarray((table if head is None else head).T),
    )


def block_model(bits, accuracy):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, (WORDS, WIDTH * bits // 8), np.uint8)
    sizes = f"bits={bits}, block_size={BLOCK}"
    return language_model(
        (
            f"e = com.microsoft.GatherBlockQuantized<{sizes}>(table, ids, scales)",
            f"""scores = com.microsoft.MatMulNBits<K={WIDTH}, N={WORDS}, {sizes},
                accuracy_level={accuracy}>(h, head, scales)""",
        ),
        table=codes,
        head=codes.reshape(WORDS, WIDTH // BLOCK, -1),
        scales=rng.uniform(0.002, 0.01, (WORDS, WIDTH // BLOCK)).astype(np.float32),
    )


def weight_bytes(executable):
    with tempfile.NamedTemporaryFile(suffix=".supple") as file:
        executable.save(file.name)
        return json.loads(succeed("inspect", file.name, "--json"))["weight_bytes"]


def check(content, bytes_per_weight, tolerance=1e-5, **options):
    """`h` shows the embeddings, which must be right even where the product rounds its operands."""
    executable = supple.compile(content, **options)
    assert weight_bytes(executable) / (WORDS * WIDTH) == pytest.approx(bytes_per_weight, rel=0.05)
    expected = onnxruntime.InferenceSession(content).run(None, {"ids": IDS})
    h, scores = supple.VM(executable).run([IDS])
    np.testing.assert_allclose(h, expected[0], rtol=2e-3 if h.dtype == np.float16 else 1e-5)
    bound = tolerance * np.abs(expected[1]).max()
    np.testing.assert_allclose(scores, expected[1], rtol=0, atol=bound)


@pytest.mark.parametrize(
    ("table", "size", "tolerance"),
    [(TABLE, 4, 1e-5), (EXACT_IN_BF16, 2, 1e-5), (TABLE.astype(np.float16), 2, 2e-3)],
)
def test_floats_are_stored_once(table, size, tolerance):
    check(float_model(table), size, tolerance)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("accuracy", [0, 4])
def test_codes_and_scales_are_stored_once(bits, accuracy):
    check(block_model(bits, accuracy), bits / 8 + 4 / BLOCK, 1e-2 if accuracy else 1e-5)


@pytest.mark.parametrize("position", [(0, 0), (17, 50), (-1, -1)])
def test_one_different_element_keeps_both_copies(position):
    head = TABLE.copy()
    head[position] += 1
    check(float_model(TABLE, head), 8)


def test_buckets_share_the_one_copy():
    check(float_model(EXACT_IN_BF16), 2, buckets={"n": [1, len(IDS)]})


def test_the_lookup_is_proved_and_checks_its_indices():
    executable = supple.compile(float_model(TABLE), prove=True)
    assert executable.proof.unknown == []
    # The last panel has padding there.
    with pytest.raises(supple.Error, match=str(WORDS)):
        supple.VM(executable).run([np.array([WORDS])])


@on_simulator
def test_on_a_gpu():
    check(float_model(TABLE), 4, target="cuda")
