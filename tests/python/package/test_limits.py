"""Programs and tensors of extreme size either work, or are refused for the right reason."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import models
import supple
from command import error_of, succeed
from models import normal

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def vector(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"])


def model_of(nodes, functions=()):
    """From x to y. It also takes a bool c and an integer k."""
    scalars = [("c", TensorProto.BOOL), ("k", TensorProto.INT64)]
    inputs = [vector("x"), *(helper.make_tensor_value_info(*each, []) for each in scalars)]
    graph = helper.make_graph(nodes, "main", inputs, [vector("y")])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


def nested_loops(depth):
    """Negates x in the innermost."""
    text = f"h{depth + 1} = negate(h{depth})  yield h{depth + 1}"
    for level in range(depth, 0, -1):
        loop = f"r{level} = loop t{level} in k (h{level} = h{level - 1}) {{ {text} }}"
        text = f"{loop}  {'yield' if level > 1 else 'return'} r{level}"
    Path("loops.sir").write_text(f"fn main(h0: f32[n], trips: f32[k]) {{ {text} }}")
    return "loops.sir"


def call_chain(depth, body):
    """A model whose function number i is `body` of a call of number i + 1."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]

    def call(number, x, y):
        if number == depth:
            return helper.make_node("Neg", [x], [y])
        return helper.make_node(f"f{number}", [x, "c"], [y], domain="own")

    functions = [
        helper.make_function(
            "own", f"f{i}", ["x", "c"], ["y"], body(lambda x, y, i=i: call(i + 1, x, y)), opsets
        )
        for i in range(depth)
    ]
    return model_of([call(0, "x", "y")], functions)


def in_a_branch(call):
    arms = {
        "then_branch": helper.make_graph([call("x", "a")], "then", [], [vector("a")]),
        "else_branch": helper.make_graph(
            [helper.make_node("Abs", ["x"], ["b"])], "else", [], [vector("b")]
        ),
    }
    return [helper.make_node("If", ["c"], ["y"], **arms)]


def test_loops_nest_as_deep_as_stated():
    x = normal(3)
    vm = supple.VM(supple.compile(nested_loops(64)))
    np.testing.assert_array_equal(vm.run([x, normal(1)])[0], -x)
    for depth in [65, 5000]:
        assert "nested" in error_of("compile", nested_loops(depth), "-o", "out")


def test_subgraphs_nest_as_deep_as_stated():
    x = normal(3)
    vm = supple.VM(supple.compile(call_chain(64, in_a_branch)))
    np.testing.assert_array_equal(vm.run([x, np.array(True), np.array(0)])[0], -x)
    with pytest.raises(supple.Error, match="nested over 64 deep"):
        supple.compile(call_chain(65, in_a_branch))


def test_functions_can_neither_nest_nor_multiply_without_end():
    supple.compile(call_chain(100, lambda call: [call("x", "y")]))
    with pytest.raises(supple.Error, match=r"^.{0,99}over 100 deep"):
        supple.compile(call_chain(101, lambda call: [call("x", "y")]))
    with pytest.raises(supple.Error, match="over 1000000 nodes"):
        supple.compile(call_chain(60, lambda call: [call("x", "t"), call("t", "y")]))


def test_ranks_go_as_high_as_stated():
    def reversal(rank):
        sizes = ",".join(["n", *["1"] * (rank - 3), "2", "m"])
        return models.parse(
            f"(float[{sizes}] x) => (float y)", "t = Transpose(x)  y = Softmax<axis=0>(t)"
        )

    x = normal(3, 2, 5)
    (y,) = supple.VM(supple.compile(reversal(64))).run([x.reshape(3, *[1] * 61, 2, 5)])
    models.assert_close(y.reshape(5, 2, 3), np.exp(x.T) / np.exp(x.T).sum(0))
    with pytest.raises(supple.Error, match="may have 64 axes, but one has 65"):
        supple.compile(reversal(65))
    shape = np.ones(100_000, np.int64)
    with pytest.raises(supple.Error, match="may have 64 axes, but one has 100000"):
        supple.compile(models.parse("(float[1] x) => (float y)", "y = Reshape(x, s)", s=shape))


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.full)])
def test_a_long_chain_compiles_on_a_small_stack(count):
    names = ["x", *(f"v{i}" for i in range(count - 1)), "y"]
    steps = [("Tanh", []), ("Add", ["x"]), ("Neg", [])]
    nodes = [
        helper.make_node(steps[i % 3][0], [names[i], *steps[i % 3][1]], [names[i + 1]])
        for i in range(count)
    ]
    Path("chain.onnx").write_bytes(model_of(nodes))
    succeed("compile", "chain.onnx", "-o", "chain.supple", preexec_fn=models.shrink_stack)
    y = x = normal(5)
    for i in range(count):
        y = [np.tanh(y), y + x, -y][i % 3]
    vm = supple.VM(supple.load("chain.supple"))
    models.assert_close(vm.run([x, np.array(True), np.array(0)])[0], y)


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape(s)",
        "y = Expand(x, s)",
        "y = Tile(x, s)",
        "p = Concat<axis=0>(s, s)  y = Pad(x, p)",
    ],
)
@pytest.mark.parametrize("size", [2**20, 2**31, 2**32, 2**62, 2**63 - 1])
def test_sizes_that_overflow_or_fit_no_memory_are_refused(body, size):
    x, sizes = normal(1, 1, 1), np.full(3, size)
    reason = "overflow|too large|out of memory"
    with pytest.raises(supple.Error, match=reason):
        content = models.parse("(float[1,1,1] x) => (float y)", body, s=sizes)
        supple.VM(supple.compile(content)).run([x])
    vm = supple.VM(supple.compile(models.parse("(float[1,1,1] x, int64[3] s) => (float y)", body)))
    with pytest.raises(supple.Error, match=reason):
        vm.run([x, sizes])
    assert vm.run([x, np.full(3, 2)])[0].size >= 8


@pytest.mark.unsanitized
def test_tensors_go_past_two_to_the_31_elements():
    # Pages that are only read take no memory.
    rows, width = 2**21 + 3, 1024
    x = np.zeros((rows, width), np.uint8)
    x[-1, -2], x[-2, 5] = 7, 3
    content = models.parse(
        "(uint8[n,1024] x, int64[k] at) => (uint8 sum, uint8 most, int64 place, uint8 picked)",
        """sum = Add(x, x)  most = ReduceMax<axes=[0], keepdims=0>(sum)
           flat = Reshape(x, all)  place = ArgMax<keepdims=0>(flat)  picked = Gather(flat, at)""",
        all=np.array([-1]),
    )
    last = rows * width - 2
    total, most, place, picked = supple.VM(supple.compile(content)).run(
        [x, np.array([last, -2, 0])]
    )
    np.testing.assert_array_equal(total[-3:], 2 * x[-3:])
    np.testing.assert_array_equal(most, 2 * x[-2:].max(0))
    assert (place, list(picked)) == (last, [7, 7, 0])


@pytest.mark.unsanitized
def test_a_product_goes_past_two_to_the_31_elements():
    x = np.zeros((2**21 + 3, 1024), np.float32)
    x[-5:] = normal(5, 1024)
    weights = normal(1024, 2)
    content = models.parse("(float[n,1024] x) => (float y)", "y = MatMul(x, w)", w=weights)
    (y,) = supple.VM(supple.compile(content)).run([x])
    models.assert_close(y[-5:], x[-5:] @ weights)
    assert not y[:-5].any()
