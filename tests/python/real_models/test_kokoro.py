"""Kokoro, a speech model, stage by stage.

Its whole waveform can't be compared between engines. The vocoder reads the phases of an STFT, which
jump by 2 pi where an imaginary part changes sign, so the last bit of the pitch changes the samples.
Each stage's reference therefore gets Supple's own inputs of that stage.
"""

import numpy as np
import onnx
import onnxruntime
import pytest

import supple
from models import assert_close, download, normal

pytestmark = pytest.mark.full

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
STATES = "/encoder/bert_encoder/Add_output_0"
DURATIONS = "/encoder/Div_output_0"
GENERATOR = "/decoder/decoder/generator/"
PITCH = "/decoder/decoder/Unsqueeze_output_0"
FEATURES = "/decoder/decoder/decode.3/Div_4_output_0"
PHASE = GENERATOR + "m_source/l_sin_gen/Transpose_3_output_0"
SOURCE = GENERATOR + "Squeeze_output_0"
SPECTRUM = GENERATOR + "STFT_output_0"
POLAR = GENERATOR + "Concat_3_output_0"
CUTS = [PITCH, FEATURES, PHASE, SOURCE, SPECTRUM, POLAR]
PHONEMES = [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 5]


def by_onnx_runtime(model, output, values):
    """Runs only the nodes between the other values and `output`."""
    given = {name: x for name, x in values.items() if name != output}
    needed, nodes = {output}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - given.keys():
            nodes.insert(0, node)
            needed.update(node.input)
    feed = {name: x for name, x in given.items() if name in needed}
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in feed.items()
    ]
    weights = [weight for weight in model.graph.initializer if weight.name in needed]
    graph = onnx.helper.make_graph(
        nodes, "stage", inputs, [onnx.ValueInfoProto(name=output)], weights
    )
    stage = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or int8 sums saturate
    return onnxruntime.InferenceSession(stage.SerializeToString(), options).run(None, feed)[0]


def utterance(length, speed):
    return {
        "input_ids": np.array([[0, *PHONEMES[:length], 0]]),
        "style": normal(1, 256, seed=length, scale=0.1),
        "speed": np.float32([speed]),
    }


def exact_spectrum(model, source):
    (node,) = (node for node in model.graph.node if node.op_type == "STFT")
    (window,) = (weight for weight in model.graph.initializer if weight.name == node.input[2])
    padded = np.pad(source[0].astype(np.float64), 10, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 20)[::5]
    bins = np.fft.rfft(frames * onnx.numpy_helper.to_array(window))
    return np.stack([bins.real, bins.imag], -1)[None].astype(np.float32)


def test_each_stage_is_right():
    model = onnx.load(download(REPOSITORY, "onnx/model.onnx"))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in CUTS)
    vm = supple.VM(supple.compile(model.SerializeToString()))
    for length, speed in [(6, 1.0), (14, 1.2)]:
        values = utterance(length, speed)
        values |= zip(["waveform", *CUTS], vm.run(values), strict=True)
        assert values[PITCH].max() > 100, "nothing is voiced"
        for name in [*CUTS, "waveform"]:
            assert_close(values[name], by_onnx_runtime(model, name, values))

        # The phase reaches thousands of radians, so its sine needs all its digits.
        expected = by_onnx_runtime(model, PHASE, values)
        np.testing.assert_allclose(values[PHASE], expected, rtol=1e-6, atol=1e-6)

        # ONNX Runtime's STFT leaves noise in bins that are real, so float64 judges the faint ones.
        exact = exact_spectrum(model, values[SOURCE])
        np.testing.assert_allclose(values[SPECTRUM], exact, rtol=2e-7, atol=1e-14)
        assert not values[SPECTRUM][:, :, [0, -1], 1].any()


def test_each_quantized_stage_is_right():
    """Roundings may tip either way, so a stage need only be about as near to the float model's."""
    original = onnx.load(download(REPOSITORY, "onnx/model.onnx"))
    model = onnx.load(download(REPOSITORY, "onnx/model_quantized.onnx"))
    cuts = [STATES, DURATIONS, *CUTS]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    vm = supple.VM(supple.compile(model.SerializeToString()))
    values = utterance(6, 1.0)
    values |= zip(["waveform", *cuts], vm.run(values), strict=True)
    for name in [PHASE, SOURCE, SPECTRUM, POLAR]:
        assert_close(values[name], by_onnx_runtime(model, name, values))
    for name in [STATES, DURATIONS, PITCH, FEATURES, "waveform"]:
        exact = by_onnx_runtime(original, name, values)
        theirs = np.linalg.norm(by_onnx_runtime(model, name, values) - exact)
        assert np.linalg.norm(values[name] - exact) <= 1.3 * theirs, name
