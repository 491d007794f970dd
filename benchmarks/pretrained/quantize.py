"""Converts a float32 model with ONNX Runtime's tools."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from harness.cases import Case


def float16(original: Case, path: Path) -> None:
    """Inputs and outputs stay float32."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each constant that it clamps
        model = convert_float_to_float16(onnx.load(original.model), keep_io_types=True)
    onnx.save(model, path)


def dynamic_int8(original: Case, path: Path) -> None:
    """Weights are int8, and activations are quantized at run time."""
    quantization.quantize_dynamic(onnx.load(original.model), path)


def static_int8(original: Case, path: Path) -> None:
    """The QDQ form, with a scale for each output channel, calibrated on the timed inputs."""
    feeds: Iterator[dict[str, Any]] = (
        dict(zip(original.dims, inputs, strict=True)) for inputs in original.rows
    )
    quantization.quantize_static(
        onnx.load(original.model),
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
