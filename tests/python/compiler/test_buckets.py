"""Buckets and padding on ONNX models, with ONNX Runtime as the oracle."""

import numpy as np
import pytest

import models
import supple
from models import assert_close, assert_matches_onnxruntime, normal, parse

NAN = float("nan")


def recurrent(cell, direction, outputs="y"):
    gates = 4 if cell == "LSTM" else 3
    sides = 2 if direction == "bidirectional" else 1
    types = {"y": f"float[t,{sides},n,7] y", "h": f"float[{sides},n,7] h"}
    return parse(
        f"(float[t,n,5] x, int32[n] lengths) => ({', '.join(types[name] for name in outputs)})",
        f'y, h = {cell}<hidden_size=7, direction="{direction}">(x, w, r, b, lengths)',
        w=(sides, gates * 7, 5),
        r=(sides, gates * 7, 7),
        b=(sides, 2 * gates * 7),
    )


def sequences(steps, rows):
    lengths = (steps - np.arange(rows) % steps).astype(np.int32)
    return {"x": normal(steps, rows, 5), "lengths": lengths}


def attention():
    """Two heads of self-attention, which are merged with the batch as PyTorch does it."""
    return parse(
        "(int64[n,t] ids, float[n,t] mask) => (float[n,t,8] y)",
        """words = Gather(table, ids)  steps = Transpose<perm=[1,0,2]>(words)
           merged = Reshape(steps, by_head)  q = Transpose<perm=[1,0,2]>(merged)
           k = Transpose<perm=[1,2,0]>(merged)  scores = MatMul(q, k)
           wide = Unsqueeze(mask, middle)  both = Concat<axis=1>(wide, wide)
           flat = Flatten<axis=2>(both)
           row = Unsqueeze(flat, middle)  bias = Log(row)  masked = Add(scores, bias)
           p = Softmax(masked)  mixed = MatMul(p, q)  back = Transpose<perm=[1,0,2]>(mixed)
           rows = Reshape(back, as_rows)  z = MatMul(rows, w)
           shape = Shape(steps)  split = Reshape(z, shape)  y = Transpose<perm=[1,0,2]>(split)""",
        table=(11, 8),
        w=(8, 8),
        by_head=np.array([0, -1, 4]),
        as_rows=np.array([-1, 8]),
        middle=np.array([1]),
    )


def tokens(rows, steps):
    ids = np.arange(rows * steps).reshape(rows, steps) % 11
    return {"ids": ids, "mask": np.ones((rows, steps), np.float32)}


def padded(content, buckets, **options):
    return supple.VM(supple.compile(content, buckets=buckets, pad=True, **options))


def test_a_convolutional_network_pads_its_batch_but_not_its_image():
    content = models.conv_net()
    vm = padded(content, {"n": [3]}, pad_value={"x": NAN})
    for rows in (1, 3, 4):
        assert_matches_onnxruntime(vm, content, {"x": normal(rows, 3, 9, 8)})
    with pytest.raises(supple.Error, match=r"(?s)pad h: .*\(Conv\) reads the padding.*--trust-pad"):
        padded(content, {"h": [32]})


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_a_recurrent_layer_pads_its_batch_with_any_length(cell):
    content = recurrent(cell, "bidirectional", "yh")
    vm = padded(content, {"n": [3]}, pad_value={"x": NAN, "lengths": 99})
    for rows in (1, 2, 3, 4):
        assert_matches_onnxruntime(vm, content, sequences(4, rows))


def test_a_forward_layer_pads_its_steps_and_still_checks_the_lengths():
    content = recurrent("LSTM", "forward")
    vm = padded(content, {"t": [6], "n": [2]}, pad_value={"x": NAN})
    for steps, rows in [(1, 1), (4, 2), (6, 1), (7, 2)]:
        assert_matches_onnxruntime(vm, content, sequences(steps, rows))
    with pytest.raises(supple.Error, match="length 5 is out of range: the input has 4 steps"):
        vm.run({"x": normal(4, 1, 5), "lengths": np.array([5], np.int32)})


@pytest.mark.parametrize(
    ("direction", "outputs", "reason"),
    [("reverse", "y", 'changes output "y"'), ("forward", "yh", 'final state .* output "h"')],
)
def test_steps_are_not_padded_where_that_would_show(direction, outputs, reason):
    with pytest.raises(supple.Error, match=rf"cannot pad t: .*\(LSTM\) .*{reason}"):
        padded(recurrent("LSTM", direction, outputs), {"t": [6]})


def test_attention_pads_its_batch_and_on_trust_its_masked_steps():
    content = attention()
    by_batch = padded(content, {"n": [4]}, pad_value={"ids": 99, "mask": NAN})
    with pytest.raises(supple.Error, match=r"cannot pad t: .*\(Softmax\) reduces over"):
        padded(content, {"t": [6]})
    by_both = padded(content, {"n": [4], "t": [6]}, trust_padding=True)
    for rows, steps in [(1, 1), (3, 4), (4, 6), (2, 7)]:
        assert_matches_onnxruntime(by_batch, content, tokens(rows, steps))
        assert_matches_onnxruntime(by_both, content, tokens(rows, steps))


@pytest.mark.parametrize("pad", [False, True])
def test_a_sequence_is_a_result_of_every_variant(pad):
    content = parse(
        "(float[n,3] x) => (seq(float[n,3]) y)", "z = Neg(x)  y = SequenceConstruct(x, z)"
    )
    vm = supple.VM(supple.compile(content, buckets={"n": [1, 3]}, pad=pad))
    for rows in range(5):
        x = normal(rows, 3)
        [[first, second]] = vm.run({"x": x})
        assert_close(first, x)
        assert_close(second, -x)


def test_sizes_from_data_work_in_a_variant_but_refuse_padding():
    content = parse("(float[n] x) => (int64[1,k] y)", "positive = Relu(x)  y = NonZero(positive)")
    vm = supple.VM(supple.compile(content, buckets={"n": [1, 6]}))
    for size in (1, 5, 6):
        assert_matches_onnxruntime(vm, content, {"x": normal(size)})
    with pytest.raises(supple.Error, match=r"cannot pad n: .*\(NonZero\)"):
        padded(content, {"n": [6]})
