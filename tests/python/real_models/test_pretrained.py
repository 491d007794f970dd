"""Published models, each compiled once and compared with a reference at several shapes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import models
import supple
from models import download

pytestmark = pytest.mark.full


def test_sentence_embeddings():
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    vm = supple.VM(supple.compile(path))
    for batch, length in [(1, 1), (1, 23), (3, 70), (2, 512)]:
        ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
        mask = (np.arange(length) < length - 9 * np.arange(batch)[:, None]).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        models.assert_matches_onnxruntime(vm, path, inputs)


def export_with_cache(network, path):
    import torch
    from transformers import DynamicCache

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, ids, past):
            cache = DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.network(ids, past_key_values=cache, use_cache=True).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    past = [torch.zeros(2, 12, 5, 64) for _ in range(2 * network.config.n_layer)]
    torch.onnx.export(
        Step().eval(),
        (torch.zeros(2, 3, dtype=torch.int64), past),
        path,
        input_names=["ids", *(f"past_{i}" for i in range(len(past)))],
        dynamic_shapes=[{0: "batch", 1: "seq"}, [{0: "batch", 2: "past"}] * len(past)],
        dynamo=True,
    )
    return len(past)


def test_greedy_generation_with_a_cache(tmp_path):
    from transformers import AutoModelForCausalLM

    path = str(tmp_path / "m.onnx")
    caches = export_with_cache(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), path)
    vm = supple.VM(supple.compile(path))
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def generate(run, prompts, count):
        ids = np.array(prompts)
        past = [np.zeros((len(prompts), 12, 0, 64), np.float32)] * caches
        scores = []
        for _ in range(count):
            logits, *past = run({"ids": ids} | {f"past_{i}": x for i, x in enumerate(past)})
            scores.append(logits[:, -1])
            ids = scores[-1].argmax(-1)[:, None]
        return np.stack(scores)

    for prompts, count in [([[464, 3616, 286, 1204, 318]], 30), ([[15496, 11], [40, 1101]], 3)]:
        got = generate(vm.run, prompts, count)
        expected = generate(lambda inputs: session.run(None, inputs), prompts, count)
        np.testing.assert_array_equal(got.argmax(-1), expected.argmax(-1))
        models.assert_close(got, expected)


def in_float64(path):
    """ONNX's evaluator for a model of 1-d convolutions, with float64 in place of float32."""
    import torch
    from torch.nn import functional

    def on_arrays(function, *arrays, **options):
        tensors = (None if x is None else torch.from_numpy(x.copy()) for x in arrays)
        return (function(*tensors, **options).numpy(),)

    def convolve(function, x, w, b=None, *, strides, pads, dilations, group, **_):
        assert pads[0] == pads[1]
        options = {"stride": strides, "padding": pads[0], "dilation": dilations, "groups": group}
        return on_arrays(function, x, w, b, **options)

    # The evaluator's own convolutions take minutes, and its Erf rounds to float32.
    class Conv(OpRun):
        def _run(self, *arrays, **attributes):
            return convolve(functional.conv1d, *arrays, **attributes)

    class ConvTranspose(OpRun):
        def _run(self, *arrays, **attributes):
            return convolve(functional.conv_transpose1d, *arrays, **attributes)

    class Erf(OpRun):
        def _run(self, x):
            return on_arrays(torch.erf, x)

    model = onnx.load(path)
    attributes = [each for node in model.graph.node for each in node.attribute]
    for tensor in [*model.graph.initializer, *(each.t for each in attributes)]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            wide = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
    for each in attributes:
        if each.name in ("to", "dtype") and each.i == onnx.TensorProto.FLOAT:
            each.i = onnx.TensorProto.DOUBLE
    return ReferenceEvaluator(model, new_ops=[Conv, ConvTranspose, Erf])


def test_speech_without_noise():
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    vm = supple.VM(supple.compile(path))
    # The model amplifies rounding so much that ONNX Runtime's own result can be beyond the bound.
    reference = in_float64(path)
    for length, pace in [(5, 1.0), (23, 1.0), (60, 1.2)]:
        inputs = {
            "input": np.random.default_rng(length).integers(1, 130, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, pace, 0], np.float32),
        }
        (exact,) = reference.run(None, inputs | {"scales": inputs["scales"].astype(np.float64)})
        assert exact.dtype == np.float64
        models.assert_close(vm.run(inputs)[0], exact.astype(np.float32))
