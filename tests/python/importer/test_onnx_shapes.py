"""Replacing the declared shapes of inputs, above all a batch that was fixed at export."""

import re
from contextlib import nullcontext

import numpy as np
import onnxruntime
import pytest

import models
import supple

# A warning that no test expects is a fault.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def model(inputs, body, outputs="float[] y", **weights):
    arrays = {name: w if isinstance(w, tuple) else np.array(w) for name, w in weights.items()}
    return models.parse(f"({inputs}) => ({outputs})", body, **arrays)


def assert_applies_to_each_row(content, shape, output_axes=(0,), exported=1, batches=(1, 3, 0)):
    """The oracle runs the original on one row at a time, repeated to fill the exported batch."""
    vm = supple.VM(supple.compile(content, shape=shape))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    axes = {name: dims.index("batch") for name, dims in shape.items()}
    inputs = {
        name: models.normal(*(max(batches) if dim == "batch" else dim for dim in dims), seed=seed)
        for seed, (name, dims) in enumerate(shape.items())
    }

    def pick(rows):
        return {name: x.take(np.array(rows, int), axes[name]) for name, x in inputs.items()}

    each = [session.run(None, pick([row] * exported)) for row in range(max(batches))]
    for batch in batches:
        for i, (got, axis) in enumerate(zip(vm.run(pick(range(batch))), output_axes, strict=True)):
            joined = np.concatenate([outputs[i].take([0], axis) for outputs in each], axis)
            models.assert_close(got, joined.take(np.arange(batch), axis))


def test_symbols_can_be_renamed_and_fixed():
    content = model("float[n,2] a, float[n,2] b", "y = Concat<axis=0>(a, b)")
    vm = supple.VM(supple.compile(content, shape={"a": [3, 2], "b": ["other", 2]}))
    assert vm.run({"a": models.normal(3, 2), "b": models.normal(1, 2)})[0].shape == (4, 2)
    with pytest.raises(supple.Error, match='"a"'):
        vm.run({"a": models.normal(1, 2), "b": models.normal(1, 2)})


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"z": ["n", 3]}, 'no such input; it has "x"'),
        ({"x": ["n"]}, "the input has rank 2, but the shape has rank 1"),
        ({"x": ["n", "3x"]}, '"3x" is neither a size nor a name'),
        ({"x": ["n", -3]}, '"-3" is neither'),
        ({"x": ["", 3]}, '"" is neither'),
        ({"x": ["batch", "batch"]}, "exported with the sizes 1 and 3"),
    ],
)
def test_bad_shapes(shape, words):
    with pytest.raises(supple.Error, match=re.escape(words)):
        supple.compile(model("float[1,3] x", "y = Relu(x)"), shape=shape)


def test_an_input_of_unknown_rank_needs_a_shape():
    content = model("float[] x", "y = Neg(x)")
    with pytest.raises(supple.Error, match="--shape x="):
        supple.compile(content)
    vm = supple.VM(supple.compile(content, shape={"x": ["n"]}))
    assert vm.run({"x": np.float32([1, 2])})[0].tolist() == [-1, -2]


@pytest.mark.parametrize("flatten", ["Flatten(c)", "Reshape(c, flat)"])
def test_a_convolutional_network(flatten):
    body = f"""a = Conv<pads=[1,1,1,1], group=2>(x, w, bias)  b = Relu(a)
               c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)  d = {flatten}
               e = MatMul(d, head)  y = Softmax(e)"""
    content = model("float[1,4,4,6] x", body, w=(6, 2, 3, 3), bias=(6,), flat=[1, -1], head=(36, 5))
    assert_applies_to_each_row(content, {"x": ["batch", 4, 4, 6]})


def test_a_folded_index_does_not_give_every_row_the_first_rows_mask():
    body = "first = Gather(mask, rows)  y = Mul(x, first)"
    content = model("float[1,4] x, float[1,4] mask", body, rows=[0])
    with pytest.warns(UserWarning, match=r'node "first" \(Gather\).*each row runs by itself'):
        assert_applies_to_each_row(content, {"x": ["batch", 4], "mask": ["batch", 4]})


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "mean = ReduceMean(x)  y = Sub(x, mean)",
        "size = Size(x)  count = Cast<to=1>(size)  y = Div(x, count)",
    ],
)
def test_rows_that_would_interact_run_by_themselves(body):
    with pytest.warns(UserWarning, match="each row runs by itself"):
        assert_applies_to_each_row(model("float[1,4] x", body), {"x": ["batch", 4]})


def test_each_row_draws_its_own_random_numbers():
    content = model("float[1,8] x", "r = RandomUniform<shape=[1,8]>()  y = Add(x, r)")
    vm = supple.VM(supple.compile(content, shape={"x": ["batch", 8]}))
    (y,) = vm.run([np.zeros((3, 8), np.float32)])
    assert len(np.unique(y, axis=0)) == 3


def test_an_output_that_was_folded_is_repeated():
    content = model("float[1,4] x", "y = Neg(x)  z = Identity(c)", "float[] y, float[] z", c=(1, 2))
    assert_applies_to_each_row(content, {"x": ["batch", 4]}, output_axes=(0, 0))


@pytest.mark.parametrize("state", ["", ", , , h0"])
def test_an_lstm_whose_batch_is_its_second_axis(state):
    body = f'all, h = LSTM<hidden_size=5, direction="bidirectional">(x, w, r{state})'
    weights = {"w": (2, 20, 3), "r": (2, 20, 5), "h0": (2, 1, 5)}
    content = model("float[4,1,3] x", body, "float[] all, float[] h", **weights)
    assert_applies_to_each_row(content, {"x": [4, "batch", 3]}, output_axes=(2, 1))


@pytest.mark.parametrize(
    ("body", "output", "axis", "warning"),
    [
        ("a = Softmax<axis=0>(x)  y = Unsqueeze(a, zero)", "float[] y", 1, "by itself"),
        ("y = Reshape(x, to)", "float[1,rows,4] y", 1, None),
        ("a = Reshape(x, flat)  y = Unsqueeze(a, zero)", "float[1,1,4] y", 1, None),
        ("a = Reshape(x, flat)  y = ReduceSum(a, last)", "float[1,1] y", 0, None),
        ("y = Reshape(x, column)", "float[1,4,1] y", 0, None),
    ],
)
def test_an_output_with_several_axes_of_size_1(body, output, axis, warning):
    targets = {"to": [1, 1, 4], "flat": [1, -1], "column": [1, 4, 1]}
    content = model("float[1,4] x", body, output, zero=[0], last=[1], **targets)
    with pytest.warns(UserWarning, match=warning) if warning else nullcontext():
        assert_applies_to_each_row(content, {"x": ["batch", 4]}, output_axes=(axis,))


def test_an_output_whose_batch_axis_is_open_needs_a_shape():
    content = model("float[1,4] x", "y = Reshape(x, to)", to=[1, 1, 4])
    with pytest.raises(supple.Error, match=r"(?s)plainly the batch.*--shape y=batch,1,4"):
        supple.compile(content, shape={"x": "batch,4"})
    x = models.normal(3, 4)
    for axis, dims in enumerate(["batch,1,4", "1,batch,4"]):
        vm = supple.VM(supple.compile(content, shape={"x": "batch,4", "y": dims}))
        np.testing.assert_array_equal(vm.run([x])[0], np.expand_dims(x, 1 - axis), strict=True)
    for dims, words in [
        ("1,1,batch", "plainly the batch"),
        ("1,1,4", "to place the batch"),
        ("batch,4", "does not fit"),
        ("batch,1,7", "does not fit"),
    ]:
        with pytest.raises(supple.Error, match=words):
            supple.compile(content, shape={"x": "batch,4", "y": dims})
    with pytest.raises(supple.Error, match='axis 1 of output "y", but that has shape'):
        supple.compile(model("float[1,4] x", "y = Neg(x)"), shape={"x": "batch,4", "y": "1,batch"})


def test_a_final_state_keeps_its_direction_first():
    body = "all, h = GRU<hidden_size=5>(x, w, r, , , h0)"
    weights = {"w": (1, 15, 3), "r": (1, 15, 5), "h0": (1, 1, 5)}
    content = model("float[4,1,3] x", body, "float[] all, float[] h", **weights)
    assert_applies_to_each_row(content, {"x": [4, "batch", 3]}, output_axes=(2, 1))


def test_an_output_without_a_batch_axis_is_refused():
    content = model("float[1,4] x", "y = Reshape(x, to)", to=[2, 2])
    with pytest.raises(supple.Error, match=r'node "y" \(Reshape\).*no axis is plainly the batch'):
        supple.compile(content, shape={"x": ["batch", 4]})


@pytest.mark.parametrize("rows", ["images", 3])
def test_a_leading_axis_that_is_only_flattened_may_have_any_name_or_size(rows):
    content = model("float[1,2,2] x", "y = Reshape(x, to)", to=[1, 4])
    x = models.normal(3, 2, 2)
    (y,) = supple.VM(supple.compile(content, shape={"x": [rows, 2, 2]})).run({"x": x})
    np.testing.assert_array_equal(y, x.reshape(3, 4))


def test_a_larger_batch_is_freed_where_rows_are_independent():
    body = """t = Transpose<perm=[1,0,2]>(x)  all, h = GRU<hidden_size=5>(t, w, r)
              last = Gather(h, zero)  y = Softmax(last)"""
    content = model("float[2,4,3] x", body, w=(1, 15, 3), r=(1, 15, 5), zero=0)
    assert_applies_to_each_row(content, {"x": ["batch", 4, 3]}, exported=2)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "y = Add(x, c)",
        "y = Reshape(x, to)",
        "y = Gather(x, swap)",
        "y = Slice(x, last, first, zero, last)",
        "y = Concat<axis=0>(x, x)",
        "t = Transpose(x)  y = MatMul(x, t)",
        "s = Shape(x)  n = Gather(s, zero)  f = Cast<to=1>(n)  y = Mul(x, f)",
    ],
)
def test_a_larger_batch_is_refused_otherwise(body):
    constants = {"to": [2, -1], "swap": [1, 0], "last": [-1], "first": [-(2**63)], "zero": [0]}
    content = model("float[2,4] x", body, c=(2, 4), **constants)
    with pytest.raises(supple.Error, match=r'(?s)exported with size 2: node "\w".*dynamic batch'):
        supple.compile(content, shape={"x": ["batch", 4]})
