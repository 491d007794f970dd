"""An axis that is not named as a batch gives the same graph at another size, or a refusal."""

import numpy as np
import onnxruntime
import pytest

import models
import supple
from command import error_of, succeed

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

END = 2**63 - 1
# What each body may use. A tuple is the shape of random weights.
CONSTANTS = {"zero": [0], "one": [1], "two": [2], "end": [END], "back": [-1], "first": 0}


def model(dims, body, constants):
    arrays = {
        name: value if isinstance(value, tuple | np.ndarray) else np.array(value)
        for name, value in (CONSTANTS | constants).items()
    }
    return models.parse(f"(float[{dims}] x) => (float[] y)", body, **arrays)


def assert_same_graph(old, new, sizes, body, constants, **options):
    """The oracle is the same graph with no declared sizes."""
    vm = supple.VM(supple.compile(model(old, body, constants), shape={"x": new}, **options))
    session = onnxruntime.InferenceSession(model(",".join("?" * len(sizes)), body, constants))
    x = models.normal(*sizes)
    models.assert_close(vm.run([x])[0], session.run(None, {"x": x})[0])


LSTM = "y = LSTM<hidden_size=4>(x, w, r)", {"w": (1, 16, 4), "r": (1, 16, 4)}


@pytest.mark.parametrize("name", ["n", "b", "bs", "images", "t", "5"])
def test_a_time_axis_keeps_its_recurrence_by_any_name(name):
    assert_same_graph("1,1,4", f"{name},1,4", (5, 1, 4), *LSTM)


@pytest.mark.parametrize(
    "body", ["y = Softmax<axis=0>(x)", "y = CumSum(x, first)", "y = ReduceSum(x, zero)"]
)
@pytest.mark.parametrize("old", [1, 2])
def test_a_leading_axis_is_still_reduced(body, old):
    assert_same_graph(f"{old},4", "n,4", (5, 4), body, {})


def test_only_a_name_with_batch_in_it_runs_each_row_alone():
    content = model("1,4", "y = Softmax<axis=0>(x)", {})
    with pytest.warns(UserWarning, match="each row runs by itself"):
        executable = supple.compile(content, shape={"x": "MiniBatch,4"})
    assert (supple.VM(executable).run([models.normal(3, 4)])[0] == 1).all()


@pytest.mark.parametrize("rows", ["n", "3"])
@pytest.mark.parametrize("target", [[1, -1], [1, 8]])
def test_a_classifier_takes_any_name_for_its_rows(rows, target):
    body = "a = Relu(x)  f = Reshape(a, to)  d = Gemm(f, w)  y = Softmax(d)"
    content = model("1,2,4", body, {"to": target, "w": (8, 3)})
    x = models.normal(3, 2, 4)
    (y,) = supple.VM(supple.compile(content, shape={"x": f"{rows},2,4"})).run([x])
    session = onnxruntime.InferenceSession(content)
    models.assert_close(y, np.concatenate([session.run(None, {"x": row[None]})[0] for row in x]))


ROWS = {
    "a gate": ("f = Reshape(x, a)  y = Softmax(f)", {"a": [1, 24]}),
    "a class token": ("y = Concat<axis=1>(a, x)", {"a": (1, 1, 8)}),
    "a table of positions": ("f = Reshape(x, a)  y = Add(f, b)", {"a": [1, 3, 8], "b": (1, 3, 8)}),
    "heads": (
        """h = Reshape(x, a)  q = Transpose<perm=[0,2,1,3]>(h)  m = Reshape(q, b)
        t = Transpose<perm=[0,2,1]>(m)  k = Reshape(t, c)  s = MatMul(q, k)  p = Softmax(s)
        f = Reshape(p, d)  y = MatMul(f, w)""",
        {"a": [1, 3, -1, 4], "b": [-1, 3, 4], "c": [1, 2, 4, 3], "d": [1, -1], "w": (18, 2)},
    ),
    "a state": (
        """t = Transpose<perm=[1,0,2]>(x)  all, h = GRU<hidden_size=2>(t, w, r, , , a)
        y = Reshape(h, b)""",
        {"w": (1, 6, 8), "r": (1, 6, 2), "a": (1, 1, 2), "b": [1, 2]},
    ),
    "a skip connection": (
        "u = Resize(x, , , a)  y = Concat<axis=2>(u, x)",
        {"a": [1, 3, 16]},
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_rows_that_are_kept_apart_take_any_name(name):
    content = model("1,3,8", *ROWS[name])
    x = models.normal(4, 3, 8)
    session = onnxruntime.InferenceSession(content)
    expected = np.concatenate([session.run(None, {"x": row[None]})[0] for row in x])
    for rows in ["n", "4"]:
        vm = supple.VM(supple.compile(content, shape={"x": f"{rows},3,8"}))
        models.assert_close(vm.run([x])[0], expected)


@pytest.mark.parametrize(
    "step", ["s = Softmax<axis=0>(m)", "s = CumSum(m, first)", "s = Gather(m, swap)"]
)
def test_rows_that_meet_while_merged_with_another_axis_are_refused(step):
    body = f"m = Reshape(x, merged)  {step}  y = Reshape(s, to)"
    content = model("1,2,4", body, {"merged": [-1, 4], "to": [1, 8], "swap": [1, 0]})
    with pytest.raises(supple.Error, match="cannot change axis 0"):
        supple.compile(content, shape={"x": "n,2,4"})


@pytest.mark.parametrize(
    "body",
    [
        "f = Reshape(x, to)  y = Softmax(f)",
        "y = Reshape(x, to)",
        "f = Reshape(x, to) d = MatMul(f, w) u = Unsqueeze(d, one) y = RNN<hidden_size=4>(u, r, r)",
    ],
)
def test_a_held_leading_axis_is_refused_where_the_readings_differ(body):
    content = model("1,2,4", body, {"to": [1, -1], "w": (8, 4), "r": (1, 4, 4)})
    with pytest.raises(supple.Error, match=r'(?s)\(Reshape\).*put "batch" in its.*--trust-shape'):
        supple.compile(content, shape={"x": "n,2,4"})


@pytest.mark.parametrize(("dims", "layout"), [("1,t,4", 0), ("t,1,4", 1)])
def test_a_reshape_that_may_swap_two_axes_of_1_is_not_followed(dims, layout):
    body = f"s = Reshape(x, to)  y = RNN<hidden_size=4, layout={layout}>(s, r, r)"
    content = model("1,1,4", body, {"to": [1, 1, 4], "r": (1, 4, 4)})
    with pytest.raises(supple.Error, match=r'node "s" \(Reshape\)'):
        supple.compile(content, shape={"x": dims})


LOOP = """y = Loop<body = step (int64 i, bool c) => (bool d, float[] row) {
    d = Identity(c)  row = Gather<axis=1>(x, i) }>(k, )"""
BRANCH = """s = ReduceSum<keepdims=0>(x)  c = Greater(s, s)  y = If<
    then_branch = a () => (float[] p) { p = Neg(x) },
    else_branch = b () => (float[] q) {
        to = Constant<value_ints=[-1, 16, 4]>()  q = Reshape(x, to) }>(c)"""
SEQUENCE = "1,16,4", "1,t,4", "1,32,4"
IMAGE = "1,3,16,16", "1,3,h,w", "1,3,32,8"
WHILE = """y = Loop<body = step (int64 i, bool c) => (bool d, float[] row) {
    d = Less(i, k)  row = Gather<axis=1>(x, i) }>(, yes)"""
# An integer that comes from data.
DATA = "m = ReduceMax<keepdims=0>(x)  c = Cast<to=7>(m)  n = Unsqueeze(c, zero)"
PEAK = "f = Flatten<axis=2>(x)  i = ArgMax<axis=1>(f)"
STEP = "1,1,4", "1,t,4", "1,3,4"
HALVED = "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
HALF = np.float32([1, 1, 0.5, 0.5])
HELD = {
    "a product": (IMAGE, "y = Reshape(x, k)", [-1, 3, 256], "y"),
    "all the elements": (IMAGE, "y = Reshape(x, k)", [-1, 768], "y"),
    "the same elements": (IMAGE, "y = Reshape(x, k)", [1, 3, 256], "y"),
    "a width": (IMAGE, "y = Reshape(x, k)", [1, 3, -1, 16], "y"),
    "a width after merging": (
        IMAGE,
        "f = Flatten<axis=2>(x)  y = Reshape(f, k)",
        [3, -1, 16],
        "y",
    ),
    "a pooled size": (IMAGE, f"{HALVED}  y = Reshape(p, k)", [1, -1, 64], "y"),
    "a scaled size": (IMAGE, "p = Resize(x, , half)  y = Reshape(p, k)", [1, -1, 64], "y"),
    "a number of frames": (SEQUENCE, "y = Reshape(x, k)", [1, 4, -1], "y"),
    "a size of 1": (("1,1,4", "1,t,4", "1,3,4"), "y = Reshape(x, k)", [1, 1, -1], "y"),
    "one of two sizes of 1": (("1,1,4", "n,t,4", "2,3,4"), "y = Reshape(x, k)", [1, -1, 4], "y"),
    "one of two factors": (
        ("1,4,4", "1,t,4", "1,8,4"),
        "f = Flatten(x)  y = Reshape(f, k)",
        [4, -1],
        "y",
    ),
    "half of the axis": (SEQUENCE, "y = Reshape(x, k)", [1, -1, 8, 4], "y"),
    "a condition": (SEQUENCE, "y = Compress<axis=1>(x, k)", [True, False] * 8, "y"),
    "a dense layer": (IMAGE, "f = Flatten(x)  y = MatMul(f, k)", (768, 2), "y"),
    "an end": (SEQUENCE, "y = Slice(x, zero, k, one)", [16], "y"),
    "an end less 1": (SEQUENCE, "y = Slice(x, zero, k, one)", [15], "y"),
    "a start at half": (SEQUENCE, "y = Slice(x, k, end, one)", [8], "y"),
    "a start from the end": (SEQUENCE, "y = Slice(x, k, end, one)", [-16], "y"),
    "the last index": (SEQUENCE, "y = Gather<axis=1>(x, k)", 15, "y"),
    "a permutation": (SEQUENCE, "y = Gather<axis=-2>(x, k)", list(range(16))[::-1], "y"),
    "computed indices": (
        ("1,100,4", "1,t,4", "1,200,4"),
        "i = Range(first, k, step)  y = Gather<axis=1>(x, i)",
        100,
        "y",
    ),
    "coordinates": (SEQUENCE, "y = GatherND(x, k)", [[0, 15]], "y"),
    "an extent of indices": (
        SEQUENCE,
        "y = GatherElements<axis=2>(x, k)",
        np.zeros((1, 16, 1), int),
        "y",
    ),
    "a loop's limit": (SEQUENCE, LOOP, 16, "row"),
    "a branch's constant": (SEQUENCE, BRANCH, 0, "q"),
    "an unbound element": (
        SEQUENCE,
        "s = SplitToSequence<axis=1>(x)  y = SequenceAt(s, k)",
        15,
        "y",
    ),
    "split sizes": (SEQUENCE, "y, z = Split<axis=1>(x, k)", [3, 13], "y"),
    "a table": (SEQUENCE, "y = Add(x, k)", (16, 4), "y"),
    "a table, broadcast": (("1,16,4", "1,t,4", "1,1,4"), "y = Add(x, k)", (16, 4), "y"),
    "a mask": (SEQUENCE, "m = ConstantOfShape(k)  y = Mul(x, m)", [16, 1], "y"),
    "a joined constant": (SEQUENCE, "y = Concat<axis=1>(x, k)", (1, 16, 4), "y"),
    "a constant output": (SEQUENCE, "y = ConstantOfShape(k)", [1, 16], "y"),
    "an expansion": (SEQUENCE, "m = ReduceSum(x, one)  y = Expand(m, k)", [1, 16, 4], "y"),
    "repeats": (SEQUENCE, "m = ReduceSum(x, one)  y = Tile(m, k)", [1, 16, 1], "y"),
    "a resize": (IMAGE, f"{HALVED}  y = Resize(p, , , k)", [1, 3, 16, 16], "y"),
    "a global window": (IMAGE, "y = AveragePool<kernel_shape=[16,16]>(x)", 0, "y"),
    "a sort": (SEQUENCE, "y, z = TopK<axis=1>(x, k)", [16], "y"),
    "a mean": (SEQUENCE, "s = ReduceSum(x, one)  y = Div(s, k)", np.array(16, np.float32), "y"),
    "a size across two axes": (SEQUENCE, "y = Reshape(x, k)", [-1, 16], "y"),
    "a third of the axis": (("1,30,4", "1,t,4"), "y = Reshape(x, k)", [-1, 10, 4], "y"),
    "the side of a grid": (("1,64,4", "1,t,4"), "y = Reshape(x, k)", [1, -1, 8, 4], "y"),
    "a target with data": (
        SEQUENCE,
        f"{DATA}  to = Concat<axis=0>(back, k, n)  y = Reshape(x, to)",
        [16],
        "y",
    ),
    "a rounded third": (("1,100,4", "1,t,4"), "y = Slice(x, zero, k, one)", [33], "y"),
    "a rounded resize": (("1,33,4", "1,t,4"), "y = Resize(x, , , k)", [1, 16, 4], "y"),
    "a resized row": (("1,3,4", "n,3,4"), "y = Resize(x, , , k)", [1, 3, 8], "y"),
    "a squeezed mean": (
        SEQUENCE,
        "s = ReduceSum(x, one)  q = Squeeze(s, one)  y = Div(q, k)",
        np.array(16, np.float32),
        "y",
    ),
    "a table for a sum": (SEQUENCE, "m = ReduceSum(x, one)  y = Mul(m, k)", (1, 16, 1), "y"),
    "a resized mean": (IMAGE, "m = GlobalMaxPool(x)  y = Resize(m, , , k)", [1, 3, 16, 16], "y"),
    "a table of one position": (STEP, "y = Add(x, k)", (1, 1, 4), "y"),
    "a table cut to one position": (
        ("1,1,4", "t,1,4"),
        "p = Slice(k, zero, one, zero)  y = Add(x, p)",
        (32, 1, 4),
        "y",
    ),
    "a limit on data": (SEQUENCE, f"{DATA}  e = Min(n, k)  y = Slice(x, zero, e, one)", [16], "y"),
    "an index less data": (SEQUENCE, f"{DATA}  e = Sub(k, n)  y = Gather<axis=1>(x, e)", 16, "y"),
    "an end after data": (
        SEQUENCE,
        f"{DATA}  a = Slice(x, n, end, one)  y = Slice(a, zero, k, one)",
        [16],
        "y",
    ),
    "a loop's condition": (SEQUENCE, WHILE, 15, "y"),
    "a position's row": (
        ("1,1,8,8", "1,1,h,w"),
        f"{PEAK}  q = Div(i, k)  y = Cast<to=1>(q)",
        8,
        "q",
    ),
    "lengths": (
        ("16,1,4", "t,1,4", "32,1,4"),
        "y = RNN<hidden_size=4>(x, r, r, , k)",
        np.int32([16]),
        "y",
    ),
}


@pytest.mark.parametrize("name", HELD)
def test_a_held_size_is_refused_and_its_node_named(name):
    (old, *new), body, k, node = HELD[name]
    content = model(old, body, {"k": k, "half": HALF, "step": 1, "yes": True, "r": (1, 4, 4)})
    for dims in new:
        with pytest.raises(supple.Error, match=rf'cannot change axis . of input "x".*"{node}" \('):
            supple.compile(content, shape={"x": dims})


SQUARE = "1,8,8", "1,t,8", (1, 13, 8)
FREE = {
    "heads": (SQUARE, "y = Reshape(x, k)", [1, -1, 2, 4]),
    "rows": (SQUARE, "y = Reshape(x, k)", [-1, 8]),
    "a copied size": (SQUARE, "y = Reshape(x, k)", [0, 0, 8, 1]),
    "a computed target": (
        SQUARE,
        "t = Shape<end=2>(x)  to = Concat<axis=0>(t, k)  y = Reshape(x, to)",
        [-1, 4],
    ),
    "a factor": (("1,3,5", "1,3,t", (1, 3, 7)), "f = Flatten(x)  y = Reshape(f, k)", [3, -1]),
    "frames": (("1,160", "1,t", (1, 50)), "y = Reshape(x, k)", [1, -1, 10]),
    "pixels": (("1,8,8,8", "1,8,h,w", (1, 8, 5, 11)), "y = Reshape(x, k)", [1, 8, -1]),
    "a size of 1": (("1,1,8", "1,t,8", (1, 3, 8)), "y = Reshape(x, k)", [1, -1, 2, 4]),
    "another axis's bound": (SQUARE, "y = Slice(x, zero, k, two)", [7]),
    "another axis's index": (SQUARE, "y = Gather<axis=2>(x, k)", 7),
    "shifts": (
        SQUARE,
        "a = Slice(x, one, end, one) b = Slice(x, zero, back, one) y = Sub(a, b)",
        0,
    ),
    "the ends": (
        SQUARE,
        "a = Gather<axis=1>(x, zero) b = Gather<axis=1>(x, back) y = Add(a, b)",
        0,
    ),
    "a truncation": (SQUARE, "y = Slice(x, zero, k, one)", [10]),
    "weights": (SQUARE, "a = MatMul(x, k)  y = Add(a, bias)", (8, 8)),
    "a longer table": (
        SQUARE,
        "t = Shape<start=1, end=2>(x) p = Slice(k, zero, t) y = Add(x, p)",
        (32, 8),
    ),
    "a border": (("1,224", "1,t", (1, 20)), "y = Slice(x, k, end, one)", [4]),
    "a bias at one position": (("1,1,8", "1,t,8", (1, 3, 8)), "y = Add(x, bias)", 0),
    "a width that equals the length": (SQUARE, "m = ReduceSum(x, two)  y = Mul(m, bias)", 0),
    "another axis's bound, beside a computed one": (
        SQUARE,
        """t = Shape<start=1, end=2>(x)  e = Concat<axis=0>(t, k)  s = Concat<axis=0>(zero, zero)
        a = Concat<axis=0>(one, two)  y = Slice(x, s, e, a)""",
        [7],
    ),
    "a class token": (SQUARE, "y = Concat<axis=1>(k, x)", (1, 1, 8)),
    "a scale": (
        SQUARE,
        "t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  a = Div(s, k)  y = MatMul(a, x)",
        np.array(8, np.float32),
    ),
    "a state": (("8,1,8", "t,1,8", (3, 1, 8)), "y = RNN<hidden_size=8>(x, r, r, , , k)", (1, 1, 8)),
    "a fixed resize": (("1,2,8,8", "1,2,h,w", (1, 2, 9, 14)), "y = Resize(x, , , k)", [1, 2, 5, 5]),
    "a skip connection": (
        ("1,2,8,8", "1,2,h,w", (1, 2, 6, 14)),
        f"{HALVED}  u = Resize(p, , k)  y = Concat<axis=1>(u, x)",
        np.float32([1, 1, 2, 2]),
    ),
}


@pytest.mark.parametrize("name", FREE)
def test_numbers_that_do_not_hold_the_size_are_no_obstacle(name):
    (old, new, sizes), body, k = FREE[name]
    assert_same_graph(old, new, sizes, body, {"k": k, "bias": (8,), "r": (1, 8, 8)})


def test_a_batch_and_an_image_size_are_freed_together():
    body = (
        "c = Conv<strides=[2,2]>(x, w)  p = GlobalAveragePool(c)  f = Reshape(p, to) y = Gemm(f, d)"
    )
    constants = {"w": (8, 3, 3, 3), "d": (8, 5)}
    content = model("1,3,8,8", body, constants | {"to": [1, 8]})
    session = onnxruntime.InferenceSession(model("?,3,?,?", body, constants | {"to": [-1, 8]}))
    x = models.normal(2, 3, 11, 6)
    for dims in ["batch,3,height,width", "n,3,h,w", "2,3,11,6"]:
        vm = supple.VM(supple.compile(content, shape={"x": dims}))
        models.assert_close(vm.run([x])[0], session.run(None, {"x": x})[0])


def test_a_free_axis_may_be_fixed_along_with_a_changed_one():
    signature = "(float[8] x, float[n] z) => (float[] y)"
    shape = {"x": [5], "z": [5]}
    x = models.normal(5)
    vm = supple.VM(supple.compile(models.parse(signature, "y = Add(x, z)"), shape=shape))
    np.testing.assert_array_equal(vm.run([x, x])[0], x + x)
    content = models.parse(signature, "a = Add(x, z)  y = Gather(a, k)", k=np.array(4))
    with pytest.raises(supple.Error, match=r"\(Gather\): its index 4"):
        supple.compile(content, shape=shape)


def test_a_sequence_that_was_exported_with_one_element():
    body = """e = SequenceEmpty()  n = Size(x)  s = Loop<body = step (
        int64 i, bool c, seq(float[]) old) => (bool d, seq(float[]) new) {
        d = Identity(c)  u = Unsqueeze(i, zero)  p = Slice(x, u, end)  new = SequenceInsert(old, p)
    }>(n, , e)  y = ConcatFromSequence<axis=0>(s)"""
    assert_same_graph("1", "t", (3,), body, {})


def test_a_flag_overrides_the_refusal(tmp_path):
    body, constants = "y = Slice(x, zero, k, one)", {"k": [8]}
    assert_same_graph("1,8", "1,t", (1, 11), body, constants, trust_shape=True)
    (path := tmp_path / "model.onnx").write_bytes(model("1,8", body, constants))
    words = ["compile", path, "-o", tmp_path / "model.supple", "--shape", "x=1,t"]
    assert "its bound 8" in error_of(*words)
    succeed(*words, "--trust-shape")
    with pytest.raises(supple.Error, match="trust_shape needs shape"):
        supple.compile(path, trust_shape=True)
