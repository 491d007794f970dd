"""Control flow, sequences, optionals and functions, against ONNX Runtime."""

import re

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import models
import supple

CONSTANTS = """
    zero = Constant<value_int=0>()  one = Constant<value_int=1>()  two = Constant<value_int=2>()
    back = Constant<value_int=-1>()  first = Constant<value_ints=[0]>()
    second = Constant<value_ints=[1]>()  flat = Constant<value_ints=[-1]>()
    half = Constant<value_float=0.5>()  yes = Constant<value=bool {1}>()
"""


def parse(signature, body, opset=18, functions=""):
    constants = CONSTANTS if opset >= 12 else ""
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": {opset}, "local": 1]>
            main {signature} {{ {constants} {body} }} {functions}"""
    )


def load(model, **options):
    return supple.VM(supple.compile(model.SerializeToString(), **options), threads=1)


def assert_same(got, expected):
    if expected is None:
        assert got is None
    elif isinstance(expected, list):
        assert isinstance(got, list)
        for element, wanted in zip(got, expected, strict=True):
            assert_same(element, wanted)
    else:
        models.assert_close(got, expected)


def check(model, feeds):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    vm = load(model)
    for feed in feeds:
        inputs = dict(zip([each.name for each in model.graph.input], feed, strict=True))
        assert_same(vm.run(inputs), session.run(None, inputs))


def refused(words):
    return pytest.raises(supple.Error, match=re.escape(words))


def x(*shape):
    return models.normal(*shape, seed=sum(shape))


def ints(*values):
    return np.array(values, np.int64)


i64 = np.array
YES, NO = np.array(True), np.array(False)
ROWS = [(x(n, 3),) for n in (1, 2, 5)]
RAGGED = [x(2, 3), x(0, 3), x(4, 3)]
SQUEEZE_IF_ONE = """
    dims = Shape(x)  rows = Gather(dims, zero)  single = Equal(rows, one)
    z = If(single) <then_branch = a () => (float[] r) { r = Squeeze(x, first) },
                    else_branch = b () => (float[] r) { r = Identity(x) }>
"""

CASES = {
    "if with captures and sizes that differ": (
        "(float[n,3] x, bool c) => (float[] y)",
        """y = If(c) <then_branch = a () => (float[] r) { r = Concat<axis=0>(x, x) },
                      else_branch = b () => (float[] r) <float[1,3] w = {1,2,3}> {
                        r = Add(x, w) }>""",
        [(x(2, 3), YES), (x(2, 3), NO), (x(0, 3), YES)],
    ),
    "if that chooses a shape and an axis": (
        "(float[n,3] x, bool c) => (float[] y)",
        """s, k = If(c) <
             then_branch = a () => (int64[] r, int64[] q) { r = Shape(x)  q = Identity(first) },
             else_branch = b () => (int64[] r, int64[] q) {
               r = Identity(flat)  q = Identity(second) }>
           t = Reshape(x, s)  u = Unsqueeze(t, k)  y = Flatten(u)""",
        [(x(2, 3), YES), (x(2, 3), NO)],
    ),
    "ranks that differ, far from where they agree": (
        "(float[n,3] x) => (float[] y, int64[] s)",
        SQUEEZE_IF_ONE
        + """a = Softmax<axis=0>(z)  b = Neg(a)  s = Shape(b)  other = Shape(x)  d = Exp(b)
             e = Flatten(d)  f = Reshape(e, s)  y = Reshape(f, other)""",
        ROWS,
    ),
    "an open rank that leaves a branch": (
        "(float[n,m] x, bool c) => (float[] y)",
        """z = If(c) <then_branch = a () => (float[] r) { r = Squeeze(x) },
                      else_branch = b () => (float[] r) { r = Neg(x) }>
           u = Unsqueeze(z, first)  v = Softmax(u)  y = Flatten(v)""",
        [(x(n, m), c) for n in (1, 2) for m in (1, 3) for c in (YES, NO)],
    ),
    "an open rank that depends on data": (
        "(float[n,3] x, bool c) => (float[] y)",
        """z = If(c) <then_branch = a () => (float[] r) { r = Unsqueeze(x, first) },
                      else_branch = b () => (float[] r) { r = Neg(x) }>
           u = Softmax<axis=1>(z)
           y = If(c) <then_branch = a () => (float[] r) { r = Squeeze(u, first) },
                      else_branch = b () => (float[] r) { r = Abs(u) }>""",
        [(x(2, 3), YES), (x(2, 3), NO)],
    ),
    "counted loop": (
        "(float[n,3] x, int64 m, bool go) => (float[] y, float[] all)",
        """y, k, all = Loop(m, go, x, first) <body = b (int64 i, bool c, float[] h, int64[] axes)
             => (bool d, float[] g, int64[] same, float[] row) {
               d = Identity(c)  same = Identity(axes)  f = Cast<to=1>(i)  g = Add(h, f)
               row = ReduceSum<keepdims=0>(g, axes) }>""",
        [(x(2, 3), i64(m), YES) for m in (1, 4)],
    ),
    "a condition that ends the loop at its limit": (
        "(float[t,8] x, float[8,8] w, float[8] h) => (float[] y)",
        """dims = Shape(x)  m = Gather(dims, zero)
           y = Loop(m, yes, h) <body = b (int64 i, bool c, float[] s) => (bool d, float[] g) {
             next = Add(i, one)  d = Less(next, m)  row = Gather(x, i)  p = MatMul(row, w)
             g = Sub(p, s) }>""",
        [(x(t, 8), x(8, 8), x(8)) for t in (0, 1, 4)],
    ),
    "a counter and a condition as tf2onnx writes them": (
        "(float[t,3] x, int64 most) => (int64 count, float[] all)",
        """dims = Shape(x)  m = Gather(dims, zero)  go = Less(zero, m)
           count, same, all = Loop(most, go, zero, m) <
             body = b (int64 i, bool c, int64 k, int64 end)
               => (bool d, int64 l, int64 e, float[] o) {
               l = Add(k, one)  e = Identity(end)  d = Less(l, end)  o = Gather(x, k) }>""",
        [(x(t, 3), i64(most)) for t in (1, 4) for most in (2, 2**63 - 1)],
    ),
    "zero trips": (
        "(float[n,3] x, int64 m, bool go) => (float[] y, float[] all)",
        """y, all = Loop(m, go, x) <body = b (int64 i, bool c, float[] h)
             => (bool d, float[] g, float[3] row) {
               d = Identity(c)  g = Neg(h)  row = ReduceSum<keepdims=0>(g, first) }>""",
        [(x(2, 3), i64(0), YES), (x(2, 3), i64(-2), YES), (x(2, 3), i64(3), NO)],
    ),
    "early exit on data": (
        "(float[n] x, int64 m) => (float[] y, float[] all)",
        """y, all = Loop(m, yes, x) <body = b (int64 i, bool c, float[] h)
             => (bool d, float[] g, float[] row) {
               g = Mul(h, half)  row = Abs(g)  top = ReduceMax<keepdims=0>(row)
               d = Greater(top, half) }>""",
        [(x(4) * 50, i64(m)) for m in (1, 2, 2**63 - 1)],
    ),
    "nested loops that grow a tensor": (
        "(float[n,3] x, int64 m) => (float[] y)",
        """none = Slice(x, first, first)
           y = Loop(m, "", none) <body = b (int64 i, bool c, float[] h) => (bool d, float[] g) {
             d = Identity(c)
             g = Loop(i, yes, h) <body = b (int64 j, bool e, float[] k) => (bool f, float[] l) {
               f = Identity(e)  scale = Cast<to=1>(j)  part = Mul(x, scale)
               l = Concat<axis=0>(k, part) }> }>""",
        [(x(2, 3), i64(m)) for m in (0, 1, 4)],
    ),
    "a sum that starts as a scalar": (
        "(float[n,3] x) => (float[] y)",
        """dims = Shape(x)  m = Gather(dims, zero)
           sum = Loop(m, yes, half) <body = b (int64 i, bool c, float[] h) => (bool d, float[] g) {
             d = Identity(c)  row = Gather(x, i)  g = Add(h, row) }>
           y = Reshape(sum, flat)""",
        [*ROWS, (x(0, 3),)],
    ),
    "a sum that an inner loop is the first to change": (
        "(float[n,3] x) => (float[] y)",
        """dims = Shape(x)  m = Gather(dims, zero)
           sum = Loop(m, yes, half) <body = b (int64 i, bool c, float[] h) => (bool d, float[] g) {
             d = Identity(c)
             g = Loop(i, yes, h) <body = b (int64 j, bool e, float[] k) => (bool f, float[] l) {
               f = Identity(e)  row = Gather(x, j)  l = Add(k, row) }> }>
           y = Reshape(sum, flat)""",
        [*ROWS, (x(0, 3),)],
    ),
    "a branch that reads what earlier iterations stored": (
        "(float[n,3] x, int64 m) => (seq(float[]) y)",
        """none = SequenceEmpty()
           y = Loop(m, yes, none) <body = b (int64 i, bool c, seq(float[]) s)
             => (bool d, seq(float[]) t) {
               d = Identity(c)  later = Greater(i, zero)
               e = If(later) <
                 then_branch = a () => (float[] r) { p = SequenceAt(s, back)  r = Add(p, x) },
                 else_branch = b () => (float[] r) { r = Neg(x) }>
               t = SequenceInsert(s, e) }>""",
        [(x(2, 3), i64(m)) for m in (0, 1, 3)],
    ),
    "a branch on data that reads what earlier iterations joined": (
        "(float[n,3] x) => (float[] y)",
        """none = Slice(x, first, first)  dims = Shape(x)  m = Gather(dims, zero)
           y = Loop(m, yes, none) <body = b (int64 i, bool c, float[] h) => (bool d, float[] g) {
             d = Identity(c)  row = Gather(x, i)  sum = ReduceSum<keepdims=0>(row)
             small = Less(sum, half)  later = Greater(i, zero)  both = And(small, later)
             e = If(both) <then_branch = a () => (float[] r) { r = Gather(h, back) },
                           else_branch = b () => (float[] r) { r = Neg(row) }>
             u = Unsqueeze(e, first)  g = Concat<axis=0>(h, u) }>""",
        [*ROWS, (x(0, 3),)],
    ),
    "scan with every attribute": (
        "(float[m] h, float[m,t] a, float[t,m] b) => (float[] last, float[] p, float[] q)",
        """last, p, q = Scan(h, a, b) <num_scan_inputs=2, scan_input_axes=[-1,0],
             scan_input_directions=[1,0], scan_output_axes=[-1,0], scan_output_directions=[0,1],
             body = b (float[m] s, float[m] u, float[m] v) => (float[m] n, float[m] o, float[m] r) {
               k = Mul(s, u)  n = Add(k, v)  o = Neg(n)  r = Mul(n, half) }>""",
        [(x(m), x(m, t), -x(t, m)) for m, t in [(1, 1), (3, 4)]],
    ),
    "positions at run time": (
        "(seq(float[k,3]) s, float[n,3] x, int64 p)"
        " => (seq(float[]) more, seq(float[]) fewer, seq(float[]) rest, float[] at, int64 count)",
        """more = SequenceInsert(s, x, p)  fewer = SequenceErase(s, p)  rest = SequenceErase(s)
           at = SequenceAt(more, p)  count = SequenceLength(fewer)""",
        [(RAGGED, x(1, 3), i64(p)) for p in (-3, -1, 0, 2)],
    ),
    "a sequence of mixed rank": (
        "(float[n,3] x) => (seq(float[]) s, float[] y)",
        """a = SequenceConstruct(x, half)  b = SequenceInsert(a, x, one)  s = SequenceErase(b, zero)
           y = SequenceAt(s, zero)""",
        ROWS,
    ),
    "split and concatenate": (
        "(float[n,m] x, int64 size, int64[k] sizes)"
        " => (seq(float[]) a, seq(float[]) b, float[] c, float[] d, float[] e, float[] f)",
        """a = SplitToSequence<axis=-1>(x, size)  b = SplitToSequence<axis=1>(x, sizes)
           rows = SplitToSequence<keepdims=0>(x)  c = ConcatFromSequence<axis=-1, new_axis=1>(rows)
           d = ConcatFromSequence<axis=0>(rows)  e = ConcatFromSequence<axis=1>(b)
           columns = SplitToSequence<axis=1>(x)  f = ConcatFromSequence<axis=0>(columns)""",
        [(x(2, 5), i64(2), ints(1, 0, 4)), (x(1, 3), i64(7), ints(3))],
    ),
    "unbind": (
        "(float[n,3] x) => (seq(float[]) y)",
        "y = SplitToSequence<keepdims=0>(x, one)",
        ROWS,
    ),
    "map": (
        "(seq(float[k,3]) s, float[3] w) => (seq(float[]) y, seq(int64[]) shapes)",
        """y, shapes = SequenceMap(s, w, s) <body = b (float[] a, float[] v, float[] c)
             => (float[] r, int64[] q) { p = Mul(a, v)  r = Add(p, c)  q = Shape(a) }>""",
        [(RAGGED, x(3)), ([x(1, 3)], x(3))],
    ),
    "optionals": (
        "(optional(float[n]) o, float[m] x) => (float[] y, optional(float[]) flipped)",
        """has = OptionalHasElement(o)
           y, flipped = If(has) <
             then_branch = a () => (float[] r, optional(float[]) q) {
               r = OptionalGetElement(o)  q = Optional<type=float[m]>() },
             else_branch = b () => (float[] r, optional(float[]) q) {
               r = Neg(x)  q = Optional(x) }>""",
        [(x(2), x(3)), (None, x(3))],
    ),
    "reshape to sizes from data": (
        "(float[n,6] x, int64[2] s, int64[1] k) => (float[] y, float[] z)",
        """r = Reshape(x, s)  y = Softmax(r)  pair = Constant<value_ints=[2]>()
           t = Concat<axis=0>(pair, k)  z = Reshape(x, t)""",
        [(x(2, 6), ints(*s), ints(k)) for s, k in [((0, -1), 0), ((-1, 4), -1), ((4, 3), 6)]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name):
    signature, body, feeds = CASES[name]
    check(parse(signature, body), feeds)


@pytest.mark.parametrize("direction", [0, 1])
def test_scan_with_a_batch(direction):
    model = parse(
        "(int64[n] lengths, float[n,2] h, float[n,t,2] x) => (float[n,2] last, float[n,t,2] all)",
        f"""last, all = Scan(lengths, h, x) <num_scan_inputs=1, directions=[{direction}],
              body = b (float[2] s, float[2] u) => (float[2] k, float[2] o) {{
                k = Sub(u, s)  o = Neg(k) }}>""",
        opset=8,
    )
    check(model, [(ints(4, 1, 2), x(3, 2), x(3, 4, 2))])


def test_functions_with_defaults_and_overloads():
    model = parse(
        "(float[n,3] x) => (float[] y)",
        """a = local.Twice(x)  b = local.Twice<slope=0.1>(a)  c = local.Leak:other(b)
           y = local.Leak(c)""",
        functions="""
          <domain: "local", opset_import: ["": 18]>
          Leak <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
          <domain: "local", overload: "other", opset_import: ["": 18]>
          Leak (x) => (y) { y = Sin(x) }
          <domain: "local", opset_import: ["": 18, "local": 1]>
          Twice <slope: float = 0.7> (x) => (y) {
            a = local.Leak<alpha: float = @slope>(x)  y = Add(a, a) }""",
    )
    check(model, ROWS)


def test_a_freed_batch_keeps_rows_apart_in_operators_that_scan():
    model = parse(
        "(float[1,3] x) => (float[1,3] y)",
        "a = CumSum(x, zero)  b = CumSum(a, one)  y, where = TopK(b, k)",
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(ints(3), "k"))
    with pytest.warns(UserWarning, match="each row runs by itself"):
        vm = load(model, shape={"x": ["batch", 3]})
    assert_same(vm.run({"x": x(4, 3)}), [-np.sort(-x(4, 3).cumsum(1))])


def test_a_function_that_calls_itself():
    functions = '<domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }'
    with refused('the function "local.F" calls itself'):
        load(parse("(float[n] x) => (float[] y)", "y = local.F(x)", functions=functions))


def test_nodes_in_any_order():
    signature, body, feeds = CASES["ranks that differ, far from where they agree"]
    model = parse(signature, body)
    model.graph.node.reverse()
    check(model, feeds)


@pytest.mark.parametrize("gap", [0, 1, 4])
def test_many_ranks_that_open_in_turn(gap):
    body = "sum0 = Identity(half)"
    for i in range(20):
        body += f" s{i}_0 = Squeeze(x{i})"
        body += "".join(f" s{i}_{j + 1} = Softmax<axis=0>(s{i}_{j})" for j in range(gap))
        body += f" r{i} = ReduceMax<keepdims=0>(s{i}_{gap})  sum{i + 1} = Add(r{i}, sum{i})"
    inputs = ", ".join(f"float[n{i},3] x{i}" for i in range(20))
    check(parse(f"({inputs}) => (float sum20)", body), [[x(1 + i % 3, 3) for i in range(20)]])


def test_a_case_without_a_type_is_ruled_out_at_run_time():
    vm = load(
        parse("(float[n,3] x) => (float[] y)", SQUEEZE_IF_ONE + "y = Transpose<perm=[1,0]>(z)")
    )
    assert_same(vm.run({"x": x(2, 3)}), [x(2, 3).T])
    with refused("the model works only if"):
        vm.run({"x": x(1, 3)})


def test_a_loop_that_must_run():
    signature, body, _ = CASES["a sum that starts as a scalar"]
    vm = load(parse(signature, body.replace("Reshape(sum, flat)", "Neg(sum)")))
    assert_same(vm.run({"x": x(2, 3)}), [-0.5 - x(2, 3).sum(0)])
    with refused("the loop must reach iteration 1"):
        vm.run({"x": x(0, 3)})


@pytest.mark.parametrize(
    ("signature", "body", "words"),
    [
        ("(float[n,3] x)", SQUEEZE_IF_ONE + "y = Neg(z)", 'the rank of output "y" depends on'),
        ("(float[a,b,c,d,e,f,g] x)", "z = Squeeze(x)  y = Size(z)", "more than 6 conditions"),
        ("(float[] x)", "y = Neg(x)", "--shape x="),
        ("(seq(float[]) x)", "y = SequenceAt(x, zero)", "--shape"),
        ("(seq(float[n]) x)", "y = Neg(x)", 'node "y" (Neg)'),
        ("(float[n] x)", "y = SequenceLength(x)", "expected a sequence"),
        (
            "(float[n] x, bool c)",
            """y = If(c) <then_branch = a () => (float[] r) { r = Neg<odd=1>(x) },
                          else_branch = b () => (float[] r) { r = Neg(x) }>""",
            'attribute "odd" is not supported',
        ),
    ],
)
def test_models_that_are_refused(signature, body, words):
    with refused(words):
        load(parse(f"{signature} => (float[] y)", body))


def test_shape_gives_the_elements_of_a_sequence():
    model = parse("(seq(float[]) s, int64 p) => (float[] y)", "y = SequenceAt(s, p)")
    vm = load(model, shape={"s": ["k", 3]})
    assert_same(vm.run({"s": RAGGED, "p": i64(-1)}), RAGGED[-1:])
    with refused("position 3 is out of range for a sequence of length 3"):
        vm.run({"s": RAGGED, "p": i64(3)})


def test_external_data_past_two_gigabytes(tmp_path):
    model = parse("(float[n,3] x) => (float[] y)", "y = Add(x, w)")
    offset = 2**32 + 4096
    with (tmp_path / "weights").open("wb") as file:
        file.seek(offset)
        file.write(x(3).tobytes())
    weights = model.graph.initializer.add(name="w", dims=[3], data_type=onnx.TensorProto.FLOAT)
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="weights")
    weights.external_data.add(key="offset", value=str(offset))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    vm = supple.VM(supple.compile(tmp_path / "model.onnx"))
    assert_same(vm.run({"x": x(2, 3)}), [x(2, 3) + x(3)])


def test_inputs_bound_to_constants():
    model = parse("(float[n,3] x, int64[1] axes) => (float[] y)", "y = Unsqueeze(x, axes)")
    assert_same(load(model, constants={"axes": ints(1)}).run({"x": x(2, 3)}), [x(2, 3)[:, None]])
    with refused("axis 0 of the input has size 1"):
        load(model, constants={"axes": ints(0, 1)})
    with refused("no such input"):
        load(model, constants={"axis": ints(0)})


def test_a_split_into_a_run_time_number_of_equal_parts_knows_their_size():
    body = """rows = Shape<end=1>(x)  ones = ConstantOfShape<value=int64[1] {1}>(rows)
        parts = SplitToSequence(x, ones)  part = SequenceAt(parts, back)  y = Squeeze(part)"""
    check(parse("(float[n,3] x) => (float[] y)", body), [[x(1, 3)], [x(4, 3)]])


def test_a_list_of_fixed_length_may_have_parts_of_any_length():
    body = """rows = Shape<end=1>(x)  odd = Mod(rows, two)  even = Sub(two, odd)
        small = Div(rows, two)  large = Add(small, one)
        a = Tile(large, odd)  b = Tile(small, even)  sizes = Concat<axis=0>(a, b)
        front, y = Split(x, sizes)"""
    check(parse("(float[n,3] x) => (float[] y)", body), [[x(5, 3)], [x(4, 3)]])


def test_a_result_may_start_as_an_empty_vector():
    body = """none = Constant<value=float[0] {}>()
        y = Loop(count, yes, none) <body = g (int64 i, bool c, float[] s) => (bool d, float[] t) {
            d = Identity(c)  t = Concat<axis=0>(s, x) }>"""
    vm = load(parse("(float[n,3] x, int64 count) => (float[] y)", body))
    np.testing.assert_array_equal(vm.run([x(2, 3), np.array(3)])[0], np.tile(x(2, 3), (3, 1)))


def test_a_scan_output_may_not_change_shape_even_with_as_many_elements():
    body = """last, y = Loop(two, yes, x) <body = step (int64 i, bool go, float[?,?] s)
                  => (bool again, float[?,?] turned, float[?,?] seen) {
              again = Identity(go)  turned = Transpose(s)  seen = Identity(s) }>"""
    model = parse("(float[n,m] x) => (float[?,?,?] y)", body)
    check(model, [[x(3, 3)]])
    with refused("the elements of a stacked array differ in size"):
        load(model).run({"x": x(2, 3)})
