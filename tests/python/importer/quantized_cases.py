"""Small quantized models, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import supple
from operator_cases import build


def quantized_model(inputs, body, opset=21, **weights):
    """As `build`, with ONNX Runtime's domain."""
    model = build(inputs, body, opset, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def integers(low, high, *shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def scales(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).uniform(0.002, 0.01, shape).astype(dtype)


def compiled(model, target="cpu"):
    return supple.VM(supple.compile(model.SerializeToString(), target=target))


def exact_session(model):
    options = onnxruntime.SessionOptions()
    # Its AVX2 kernels saturate otherwise, and each thread of its LSTM has a scale of its own.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_agrees(model, feeds, target="cpu", tolerance=1e-5):
    """The tolerance is a fraction of the largest result."""
    vm, session = compiled(model, target), exact_session(model)
    for inputs in feeds:
        for got, expected in zip(vm.run(inputs), session.run(None, inputs), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            largest = np.abs(expected).max(initial=0)
            np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * largest)
