"""Small models of single operators, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import models
import supple

MAX = 2**63 - 1
MIN = -(2**63)
ANY_SIZES = [(0, 3), (1, 1), (2, 0), (3, 7), (5, 2)]
FILLED_SIZES = [(1, 1), (3, 7), (5, 2)]
IMAGE_SIZES = [(5, 5), (6, 11), (8, 7)]


def build(inputs, body, opset=17, **weights):
    """Each value whose name starts with "y" is an output. A list is a constant of integers."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> main ({inputs}) => () {{ {body} }}'
    )
    for node in model.graph.node:
        for name in node.output:
            if name.startswith("y"):
                model.graph.output.add().name = name
    for seed, (name, weight) in enumerate(weights.items(), start=1):
        array = models.normal(*weight, seed=seed) if isinstance(weight, tuple) else np.array(weight)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def random_inputs(model, sizes):
    """Integers are not 0, so that they can divide."""
    inputs = {}
    for seed, value in enumerate(model.graph.input, start=100):
        tensor = value.type.tensor_type
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = models.normal(*shape, seed=seed, scale=2)
        if dtype.kind == "i":
            numbers = np.ceil(np.abs(numbers)) * np.sign(numbers)
        inputs[value.name] = np.asarray(numbers, dtype)
    return inputs


def assert_matches(model, feeds):
    content = model.SerializeToString()
    vm = supple.VM(supple.compile(content))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for inputs in feeds:
        outputs = zip(model.graph.output, vm.run(inputs), session.run(None, inputs), strict=True)
        for output, got, expected in outputs:
            where = f"{output.name}, for shapes {[x.shape for x in inputs.values()]}"
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), where
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, err_msg=where)
            else:
                np.testing.assert_array_equal(got, expected, err_msg=where)


def each(*calls):
    """A body with one output for each call."""
    return " ".join(f"y{number} = {call}" for number, call in enumerate(calls))


def case(name, inputs, body, opset=17, sizes=ANY_SIZES, **weights):
    return pytest.param(build(inputs, body, opset, **weights), sizes, id=name)


X = "float[n,m] x"
CUBE = "float[n,4,m] x"
