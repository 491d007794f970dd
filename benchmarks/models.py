"""Seeded models that are built without PyTorch, for the benchmarks and the GPU kit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """Collects the nodes of a model with one input, `x`."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def constant(self, value: np.ndarray) -> str:
        self.initializers.append(numpy_helper.from_array(value, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape: int, fan_in: int) -> str:
        return self.constant(self.random.normal(0, fan_in**-0.5, shape).astype(np.float32))

    def op(self, name: str, *inputs: str, **attributes: Any) -> str:  # noqa: ANN401
        self.nodes.append(helper.make_node(name, inputs, [f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weights(inputs, outputs, fan_in=inputs))
        return self.op("Add", product, self.weights(outputs, fan_in=inputs))

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        fan_in = inputs * size * size
        filters = self.weights(outputs, inputs, size, size, fan_in=fan_in)
        bias = self.weights(outputs, fan_in=fan_in)
        return self.op("Conv", x, filters, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def finish(self, shape: Sequence[int | str], result: str) -> bytes:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "model", [x], [y], self.initializers)
        opsets = [helper.make_opsetid("", 17)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return bytes(model.SerializeToString())


def mlp() -> bytes:
    g = Graph()
    x = g.op("Relu", g.linear("x", 784, 128))
    x = g.op("Relu", g.linear(x, 128, 64))
    return g.finish(["batch", 784], g.op("LogSoftmax", g.linear(x, 64, 10)))


def tagger(features: int, hidden: int, layers: int, directions: int) -> bytes:
    g = Graph()
    x, width = "x", features
    for _ in range(layers):
        steps = g.op(
            "LSTM",
            x,
            g.weights(directions, 4 * hidden, width, fan_in=width),
            g.weights(directions, 4 * hidden, hidden, fan_in=hidden),
            g.weights(directions, 8 * hidden, fan_in=hidden),
            hidden_size=hidden,
            direction="forward" if directions == 1 else "bidirectional",
        )
        width = directions * hidden
        steps = g.op("Transpose", steps, perm=[0, 2, 1, 3])
        x = g.op("Reshape", steps, g.constant(np.array([0, 0, width])))
    return g.finish(["seq", "batch", features], g.linear(x, width, 17))


def ragged_lstm(features: int, hidden: int) -> bytes:
    """Bidirectional, with a second input for the rows' lengths."""
    g = Graph()
    weights = [g.weights(2, 4 * hidden, width, fan_in=width) for width in (features, hidden)]
    bias = g.weights(2, 8 * hidden, fan_in=hidden)
    y = g.op("LSTM", "x", *weights, bias, "lengths", hidden_size=hidden, direction="bidirectional")
    model = onnx.load_from_string(g.finish(["seq", "batch", features], y))
    model.graph.input.append(helper.make_tensor_value_info("lengths", TensorProto.INT32, ["batch"]))
    return bytes(model.SerializeToString())


def resnet18() -> bytes:
    g = Graph()
    x = g.op("Relu", g.conv("x", 3, 64, 7, 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inputs = 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // inputs
        inner = g.conv(g.op("Relu", g.conv(x, inputs, width, 3, stride)), width, width, 3)
        shortcut = x if stride == 1 else g.conv(x, inputs, width, 1, stride)
        x, inputs = g.op("Relu", g.op("Add", inner, shortcut)), width
    pooled = g.op("Flatten", g.op("GlobalAveragePool", x))
    return g.finish(["batch", 3, "height", "width"], g.linear(pooled, 512, 1000))


def encoder(width: int, heads: int, layers: int) -> bytes:
    g = Graph()

    def split_heads(x: str, order: Sequence[int]) -> str:
        shape = g.constant(np.array([0, 0, heads, width // heads]))
        return g.op("Transpose", g.op("Reshape", g.linear(x, width, width), shape), perm=order)

    def add_and_norm(x: str, change: str) -> str:
        gain, shift = (g.weights(width, fan_in=1) for _ in range(2))
        return g.op("LayerNormalization", g.op("Add", x, change), gain, shift)

    x = "x"
    for _ in range(layers):
        scores = g.op("MatMul", split_heads(x, [0, 2, 1, 3]), split_heads(x, [0, 2, 3, 1]))
        scaled = g.op("Mul", scores, g.constant(np.array((width // heads) ** -0.5, np.float32)))
        mixed = g.op("MatMul", g.op("Softmax", scaled), split_heads(x, [0, 2, 1, 3]))
        mixed = g.op("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = g.op("Reshape", mixed, g.constant(np.array([0, 0, width])))
        x = add_and_norm(x, g.linear(joined, width, width))
        inner = g.op("Relu", g.linear(x, width, 4 * width))
        x = add_and_norm(x, g.linear(inner, 4 * width, width))
    return g.finish(["batch", "seq", width], x)


@dataclass(frozen=True)
class Benchmark:
    build: Callable[[], bytes]
    shapes: Sequence[tuple[int, ...]]


BENCHMARKS = {
    "mlp": Benchmark(mlp, [(1, 784), (32, 784), (257, 784)]),
    "lstm": Benchmark(lambda: tagger(300, 512, 2, 1), [(128, 1, 300), (50, 8, 300)]),
    "bilstm": Benchmark(lambda: tagger(100, 128, 1, 2), [(200, 1, 100), (37, 16, 100)]),
    "resnet18": Benchmark(resnet18, [(1, 3, 224, 224), (3, 3, 161, 290)]),
}

# These are measured for their memory alone.
MEMORY_BENCHMARKS = {
    "encoder": Benchmark(lambda: encoder(256, 4, 4), [(1, 16, 256), (8, 77, 256), (1, 512, 256)]),
}
