"""What attention reads, and what it stores."""

import numpy as np
import onnx
import onnx.reference
import pytest

import models
import supple
from models import normal
from operator_cases import build
from simulator import on_simulator

HEADS = "float[b,4,q,16] Q, float[b,2,k,16] K, float[b,2,k,16] V"
PACKED = "float[b,q,64] Q, float[b,k,32] K, float[b,k,32] V"
COUNTS = "q_num_heads=4, kv_num_heads=2"
PAST = ", float[b,2,p,16] past_k, float[b,2,p,16] past_v"
USED = ", int64[b] used"


def compiled(model, **options):
    return supple.VM(supple.compile(model.SerializeToString(), **options))


def inputs_of(model, **sizes):
    inputs = {}
    for seed, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        x = normal(
            *(sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim), seed=seed
        )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        inputs[value.name] = x > -0.5 if dtype.kind == "b" else x.astype(dtype)
    return inputs


def check_unused_slots(inputs, body, all_lengths, target="cpu"):
    model = build(inputs, body, 24)
    vm = compiled(model, target=target)
    for lengths in all_lengths:
        feed = inputs_of(model, b=len(lengths), q=7, k=21) | {"used": np.int64(lengths)}
        expected = onnx.reference.ReferenceEvaluator(model).run(None, feed)
        for garbage in (np.nan, np.inf, -3e38):
            for row, length in enumerate(lengths):
                feed["K"][row, ..., length:, :] = feed["V"][row, ..., length:, :] = garbage
            for pair in zip(vm.run(feed), expected, strict=True):
                models.assert_close(*pair)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (HEADS + ", bool[q,k] M", 'y = Attention<softcap=2.0>(Q, K, V, M, "", "", used)'),
        (PACKED, f'y = Attention<is_causal=1, {COUNTS}>(Q, K, V, "", "", "", used)'),
        (
            HEADS + ", float[b,1,q,k] M",
            'y, "", "", yw = Attention<qk_matmul_output_mode=3>(Q, K, V, M, "", "", used)',
        ),
    ],
    ids=["mask and cap", "packed and causal", "weights as an output"],
)
def test_unused_slots_reach_no_result(inputs, body):
    check_unused_slots(inputs + USED, body, [[9], [0], [21, 0, 3, 17]])


def test_unused_slots_of_a_single_sequence():
    inputs = (HEADS + USED).replace("[b", "[1")
    check_unused_slots(inputs, 'y = Attention(Q, K, V, "", "", "", used)', [[0], [5], [21]])


@on_simulator
def test_unused_slots_on_a_gpu():
    body = 'y = Attention<is_causal=1>(Q, K, V, "", "", "", used)'
    check_unused_slots(HEADS + USED, body, [[12, 3]], "cuda")


def test_a_larger_cache_needs_no_more_memory():
    model = build(HEADS + USED, 'y = Attention(Q, K, V, "", "", "", used)', 24)
    vm = compiled(model)

    def needed(slots):
        vm.run(inputs_of(model, b=2, q=7, k=slots) | {"used": np.int64([40, 9])})
        return vm.memory_usage()["needed_bytes"]

    assert needed(64) == needed(4096)


LENGTH = 2048
SPELLED_OUT = """t = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, t)  size = Shape<start=2>(s)
    ones = ConstantOfShape<value=bool[1] {1}>(size)  seen = Trilu<upper=0>(ones)
    bias = Where(seen, zero, hidden)  z = Add(s, bias)  p = Softmax(z)  y = MatMul(p, x)"""


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (PACKED, f"y = Attention<is_causal=1, softmax_precision=11, {COUNTS}>(Q, K, V)"),
        (HEADS + ", bool[q,k] M", "y = Attention<is_causal=1, softcap=9.0>(Q, K, V, M)"),
        (
            HEADS + ", float[b,1,1,m] M" + PAST,
            "y = Attention<is_causal=1, left_window_size=99>(Q, K, V, M, past_k, past_v)",
        ),
        (HEADS + USED, 'y = Attention<is_causal=1>(Q, K, V, "", "", "", used)'),
        ("float[b,q,16] x", "y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w)"),
        ("float[b,2,q,16] x", SPELLED_OUT),
        (f"float[b,2,{LENGTH},16] x", SPELLED_OUT),
    ],
    ids=["packed", "mask", "past", "cache", "microsoft", "spelled out", "of a fixed length"],
)
def test_causal_attention_stores_neither_mask_nor_scores(inputs, body):
    constants = {"w": (16, 48), "zero": np.float32(0), "hidden": np.float32(-np.inf)}
    model = build(inputs, body, 25, **constants)
    model.opset_import.add(domain="com.microsoft", version=1)
    vm = supple.VM(supple.compile(model.SerializeToString()), threads=1)
    feed = inputs_of(model, b=1, q=LENGTH, k=LENGTH, p=5, m=LENGTH + 5)
    vm.run(feed | ({"used": np.int64([LENGTH])} if "used" in feed else {}))
    assert vm.memory_usage()["needed_bytes"] < LENGTH * LENGTH
