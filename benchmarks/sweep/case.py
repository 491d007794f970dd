"""A small model in ONNX's text syntax, with seeded inputs and weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser

Fill = Callable[[np.random.Generator, list[int]], NDArray[Any]]


def normal(random: np.random.Generator, shape: list[int]) -> NDArray[Any]:
    return random.standard_normal(shape, np.float32)


def between(low: float, high: float) -> Fill:
    return lambda random, shape: random.uniform(low, high, shape).astype(np.float32)


def below(count: int) -> Fill:
    return lambda random, shape: random.integers(0, count, shape)


def flags(random: np.random.Generator, shape: list[int]) -> NDArray[Any]:
    return random.random(shape) < 0.5


@dataclass(frozen=True)
class Input:
    """Its `axes` are like "n=1 96 h=56": an axis with a name is symbolic in the model."""

    axes: str
    fill: Fill = normal

    def dims(self) -> list[int | str]:
        return [axis.split("=")[0] if "=" in axis else int(axis) for axis in self.axes.split()]

    def draw(self, random: np.random.Generator) -> NDArray[Any]:
        return self.fill(random, [int(axis.split("=")[-1]) for axis in self.axes.split()])


class Weights:
    """A constant, scaled so that sums of its products stay near 1."""

    def __init__(self, *shape: int) -> None:
        self.shape = list(shape)

    def draw(self, random: np.random.Generator) -> NDArray[Any]:
        return random.normal(0, max(self.shape) ** -0.5, self.shape).astype(np.float32)


class Case:
    """`nodes` compute `y`. A value that is a string is an Input; a number or a list, a constant."""

    def __init__(self, name: str, nodes: str, opset: int = 20, **values: object) -> None:
        self.name = name
        self.nodes = nodes
        self.opset = opset
        self.values = {k: Input(v) if isinstance(v, str) else v for k, v in values.items()}

    def build(self) -> tuple[bytes, dict[str, NDArray[Any]]]:
        """The model and its inputs."""
        random = np.random.default_rng(0)
        header = f'<ir_version: 10, opset_import: ["": {self.opset}]>'
        model = parser.parse_model(f"{header} g () => (y) {{ {self.nodes} }}")
        feed = {}
        for name, value in self.values.items():
            if isinstance(value, Input):
                feed[name] = value.draw(random)
                dtype = helper.np_dtype_to_tensor_dtype(feed[name].dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, dtype, value.dims()))
            else:
                array = value.draw(random) if isinstance(value, Weights) else np.asarray(value)
                array = array.astype(np.float32) if array.dtype == np.float64 else array
                model.graph.initializer.append(numpy_helper.from_array(array, name))
        return bytes(onnx.shape_inference.infer_shapes(model).SerializeToString()), feed
