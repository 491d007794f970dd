"""Integers computed from sizes and counters become expressions, but keep their exact values."""

import random

import numpy as np
import onnxruntime
import pytest

import models
import supple
from command import succeed
from models import normal

MOST, LEAST = 2**63 - 1, -(2**63)
MODULI = [2, 7, 1009, 1_000_003, 2**31 - 1]
NUMBERS = [1, -5, 300, 70001, 2654435761, 2**40, 6364136223846793005, MOST, LEAST]


class Formula:
    """Nodes on the int64 scalars n and i, in ONNX's text syntax."""

    def __init__(self):
        self.nodes = []
        self.constants = {}

    def __call__(self, op, *operands):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(f"v{len(self.nodes)} = {op}({', '.join(names)})")
        return f"v{len(self.nodes) - 1}"

    def constant(self, number):
        name = f"k{len(self.constants)}"
        self.constants[name] = np.array(number, np.int64)
        return name

    def check(self, results):
        """n is a size, and i counts up to it, or to 300."""
        rows = [self("Unsqueeze", self("Cast<to=7>", x), [0]) for x in results]
        row = self("Concat<axis=0>", *rows)
        content = models.parse(
            "(uint8[size,0] x) => (int64[trips,count] y)",
            f"""s = Shape(x)  n = Gather(s, zero)  limit = Min(n, most)
            y = Loop<body = body (int64 i, bool c) => (bool d, int64[count] {row}) {{
                d = Identity(c)  {" ".join(self.nodes)} }}>(limit, yes)""",
            zero=np.array(0),
            most=np.array(300),
            yes=np.array(True),
            **self.constants,
        )
        vm = supple.VM(supple.compile(content))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(content, options)
        for size in [1, 3, 300, 70001, 2**27 + 5]:
            inputs = {"x": np.zeros((size, 0), np.uint8)}
            np.testing.assert_array_equal(vm.run(inputs)[0], session.run(None, inputs)[0])


@pytest.mark.parametrize("x", ["n", "i"])
def test_remainders_keep_a_power_small(x):
    f = Formula()
    powers = [x]
    for _ in range(5):
        powers.append(f("Mod", f("Mul", powers[-1], powers[-1]), 1009))
    f.check(powers)


def test_sentinels_compare_as_they_are():
    f = Formula()
    highest, lowest = (f("Where", f("Greater", "n", 2), each, 1) for each in [MOST, LEAST])
    f.check([f("Less", f("Sub", "n", 5), highest), f("Greater", "n", lowest)])


@pytest.mark.parametrize("x", ["n", "i"])
def test_a_hash_wraps(x):
    f = Formula()
    product = f("Mul", x, 6364136223846793005)
    unsigned = f("Mul", f("Cast<to=13>", x), f("Cast<to=13>", 6364136223846793005))
    digit = f("Mod", unsigned, f("Cast<to=13>", 10))
    f.check([f("Mod", product, 1000), f("Less", product, 0), f("Mul", product, product), digit])


@pytest.mark.parametrize("seed", range(12))
def test_random_formulas(seed):
    choose = random.Random(seed).choice
    f = Formula()
    values = ["n", "i"]
    for _ in range(16):
        x, y = choose(values[-3:]), choose([choose(values), choose(NUMBERS)])
        op = choose(["Add", "Sub", "Mul", "Mul", "Mod", "Mod", "Div", "Where"])
        if op == "Where":
            values.append(f(op, f("Less", x, y), choose(values), choose(NUMBERS)))
        else:
            values.append(f(op, x, choose(MODULI) if op in ["Mod", "Div"] else y))
    f.check(values)


def chain(step, count, inputs="", **weights):
    """`step` leads from {x} to {y}, and may have names of its own that end in {k}."""
    body = " ".join(step.format(x=f"x{k}", y=f"x{k + 1}", k=k) for k in range(count))
    arrays = {name: np.array(value) for name, value in weights.items()}
    return models.parse(f"(float[n] x0{inputs}) => (float[m] x{count})", body, **arrays)


CUT = {"zero": [0], "one": [1], "two": [2], "end": [MOST]}


def test_a_roll_keeps_its_size():
    step = "a{k} = Slice({x}, one, end)  b{k} = Slice({x}, zero, one)"
    content = chain(step + " {y} = Concat<axis=0>(a{k}, b{k})", 40, **CUT)
    vm = supple.VM(supple.compile(content))
    for x in map(normal, [0, 1, 7]):
        np.testing.assert_array_equal(vm.run([x])[0], np.roll(x, -40))


def test_many_sizes_of_their_own_broadcast():
    inputs = "".join(f", float[n{k}] z{k}" for k in range(16))
    vm = supple.VM(supple.compile(chain("{y} = Add({x}, z{k})", 16, inputs)))
    for period in [1, 3, 16]:
        arrays = [normal(1 if k % period else 5, seed=k) for k in range(1, 18)]
        models.assert_close(vm.run(arrays)[0], sum(arrays))


def test_a_size_that_doubles_its_expression_is_refused():
    step = "a{k} = Slice({x}, one, end, zero, two)  b{k} = Slice({x}, zero, end, zero, two)"
    content = chain(step + " {y} = Concat<axis=0>(a{k}, b{k})", 40, **CUT)
    with pytest.raises(supple.Error, match=r"(?s)Concat.*10000 parts.*depends on n;"):
        supple.compile(content)


def sized(body, **constants):
    """A model of the int64 scalars n and m, which are sizes, and d, which is a size from data."""
    prelude = """s = Shape(x)  n = Gather(s, zero)  m = Gather(s, one)
        e = ConstantOfShape(given)  t = Shape(e)  d = Gather(t, zero)"""
    arrays = {name: np.array(value) for name, value in ({"zero": 0, "one": 1} | constants).items()}
    signature = "(uint8[rows,columns,0] x, int64[2] given) => (int64[] y)"
    return models.parse(signature, f"{prelude}  {body}", **arrays)


def at_sizes(n, m=1):
    return {"x": np.empty((n, m, 0), np.uint8), "given": np.array([n, 0])}


@pytest.mark.parametrize(
    ("body", "fitting", "large"),
    [
        ("a = Mul(n, n)  b = Mul(a, k)  y = Div(b, k)", 2**26, 2**27),
        ("a = Mul(d, d)  b = Mul(a, k)  y = Div(b, k)", 2**26, 2**27),
        ("b = Mul(n, k)  y = Div(b, k)", 2**53, 2**54),
        ("b = Mul(n, k)  y = Mod(b, k)", 2**53, 2**54),
        ("b = Mul(n, n)  c = Less(b, zero)  y = Cast<to=7>(c)", 3 * 10**9, 31 * 10**8),
        ("b = Add(n, n)  y = Max(b, n)", 2**62 - 1, 2**62),
        ("u = Cast<to=13>(n)  b = Mul(u, u)  q = Div(b, u)  y = Cast<to=7>(q)", 2**31, 2**32),
    ],
)
def test_a_step_that_is_simplified_away_still_refuses_its_overflow(body, fitting, large):
    content = sized(body, k=1000)
    vm = supple.VM(supple.compile(content))
    expected = onnxruntime.InferenceSession(content).run(None, at_sizes(fitting))[0]
    assert vm.run(at_sizes(fitting))[0] == expected
    with pytest.raises(supple.Error, match=r'node "b" \(...\): a size or index overflows'):
        vm.run(at_sizes(large))


@pytest.mark.parametrize(
    ("body", "large"),
    [
        ("w = Tile(x, r)  b = Shape(w)  g = Gather(b, zero)", 2**54),
        ("w = Concat<axis=0>(x, x, x, x)  b = Shape(w)  g = Gather(b, zero)", 2**61),
        (
            "v = Shape<end=1>(x)  to = Concat<axis=0>(v, v, r)  w = Expand(one, to)  b = Size(w)"
            "  g = Identity(b)",
            2**27,
        ),
    ],
)
def test_a_tensor_that_is_only_measured_refuses_its_overflow(body, large):
    content = sized(body + "  y = Div(g, k)", r=[1000, 1, 1], k=4)
    vm = supple.VM(supple.compile(content))
    assert vm.run(at_sizes(5))[0] == onnxruntime.InferenceSession(content).run(None, at_sizes(5))[0]
    with pytest.raises(supple.Error, match=r'node "b" \(\w+\): a size or index overflows'):
        vm.run(at_sizes(large))


@pytest.mark.parametrize(
    "body",
    [
        """c = Greater(m, zero)  y = If<
            then_branch = a () => (int64 p) { b = Mul(n, n)  p = Div(b, k) },
            else_branch = z () => (int64 q) { q = Identity(n) }>(c)""",
        """y = Loop<body = step (int64 i, bool c, int64 v) => (bool go, int64 q) {
            go = Identity(c)  b = Mul(n, n)  q = Div(b, k) }>(m, , n)""",
    ],
)
def test_only_a_step_that_runs_overflows(body):
    vm = supple.VM(supple.compile(sized(body, k=1000)))
    assert vm.run(at_sizes(2**40, 0))[0] == 2**40
    assert vm.run(at_sizes(2**20, 1))[0] == 2**40 // 1000
    with pytest.raises(supple.Error, match=r'node "b" \(Mul\).*overflows'):
        vm.run(at_sizes(2**40, 1))


def test_a_step_that_could_overflow_does_not_keep_a_dead_loop(tmp_path):
    body = """y = Neg(n)  dead = Loop<body = step (int64 i, bool c, int64 v) => (bool go, int64 q) {
        go = Identity(c)  a = Mul(i, n)  q = Max(v, a) }>(m, , n)"""
    (path := tmp_path / "m.onnx").write_bytes(sized(body))
    succeed("opt", path, "--passes", "standard", "-o", tmp_path / "m.sir")
    assert "loop " not in (tmp_path / "m.sir").read_text()


def test_a_kernel_does_not_overflow_where_only_the_simplified_formula_would():
    # The comparison becomes one of n + d with 5.
    vm = supple.VM(supple.compile(sized("a = Sub(k, d)  c = Less(a, n)  y = Cast<to=7>(c)", k=5)))
    assert vm.run(at_sizes(2**61))[0] == 1
    with pytest.raises(supple.Error, match=r'node "y" \(Cast\).*overflows'):
        vm.run(at_sizes(2**62 + 9))


def test_a_slice_bound_from_data_is_not_cut_short():
    body = "e = Slice(x, zero, given, zero)  y = Shape(e)"
    signature = "(uint8[n,0] x, int64[1] given) => (int64[] y)"
    vm = supple.VM(supple.compile(models.parse(signature, body, zero=np.array([0]))))
    assert vm.run([np.empty((2**39, 0), np.uint8), np.array([MOST])])[0][0] == 2**39
    with pytest.raises(supple.Error, match=r'node "e" \(Slice\).*overflows'):
        vm.run([np.empty((2**42, 0), np.uint8), np.array([2**41])])


def test_a_loop_counter_refuses_its_overflow():
    body = """y = Loop<body = step (int64 i, bool c) => (bool go, int64 q) {
        go = Identity(c)  a = Mul(i, n)  b = Mul(a, k)  q = Div(b, k) }>(m, )"""
    vm = supple.VM(supple.compile(sized(body, k=1000)))
    assert vm.run(at_sizes(2**51, 5))[0].tolist() == [i << 51 for i in range(5)]
    with pytest.raises(supple.Error, match=r'node "b" \(Mul\).*overflows'):
        vm.run(at_sizes(2**51, 6))


def test_text_keeps_the_steps_and_computes_its_own_sizes_exactly(tmp_path):
    (onnx := tmp_path / "m.onnx").write_bytes(sized("b = Mul(n, k)  y = Div(b, k)", k=1000))
    succeed("opt", onnx, "-o", tmp_path / "m.sir")
    (tmp_path / "cube.sir").write_text(
        "fn main(x: u8[n, m, 0], given: i64[2]) {"
        " y = shape_value(values=[n*n*n / 7], shape=[])  return y }"
    )
    for name, expected in [("m.sir", 2**20), ("cube.sir", 2**60 // 7)]:
        vm = supple.VM(supple.compile(tmp_path / name))
        assert vm.run(at_sizes(2**20))[0] == expected
        with pytest.raises(supple.Error, match="overflows"):
            vm.run(at_sizes(2**54))


def test_an_overflow_in_the_arena_names_the_node_that_is_too_large():
    body = """a = Softmax(x)  e = Expand(a, s)  large = CumSum(e, zero)
        r = ReduceMax(large)  y = Add(a, r)"""
    content = models.parse("(float[1] x, int64[3] s) => (float[] y)", body, zero=np.array(0))
    vm = supple.VM(supple.compile(content))
    with pytest.raises(supple.Error, match=r'node "(e|large)".*overflows'):
        vm.run([normal(1), np.full(3, 2**31)])


def test_an_endless_loop_that_stacks_is_refused_by_name():
    body = """y = Loop<body = step (int64 i, bool c) => (bool go, float[] row) {
        go = Identity(c)  row = Neg(x) }>(most, yes)"""
    content = models.parse(
        "(float[n] x) => (float[] y)", body, most=np.array(MOST), yes=np.array(True)
    )
    with pytest.raises(supple.Error, match=r'node "y" \(Loop\).*overflows'):
        supple.compile(content)
