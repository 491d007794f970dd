"""What a call should return, and how much arithmetic it holds, by ONNX Runtime."""

import json
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from harness.arrays import Arrays
from harness.cases import Case

Shapes = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Sample:
    label: str
    inputs: Arrays
    outputs: Arrays
    originals: Arrays | None = None  # the float32 model's outputs, if this one was made from it


class RefusedError(Exception):
    """The model does not run on these inputs."""


def quiet_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # A session stays open while engines are timed.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_quantized(model: Path) -> onnxruntime.InferenceSession:
    """With int8 kernels that can't saturate. Only an optimized session chooses them."""
    options = quiet_options()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def open_unoptimized(model: Path, profile: Path | None = None) -> onnxruntime.InferenceSession:
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # A profile leaves out the shapes of packed weights.
    options.add_session_config_entry("session.disable_prepacking", "1")
    if profile:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def run(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    feed = dict(zip((each.name for each in session.get_inputs()), inputs, strict=True))
    return [np.asarray(output) for output in session.run(None, feed)]


class Reference:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.session = (open_quantized if case.original else open_unoptimized)(case.model)
        self.original = open_unoptimized(case.original) if case.original else None

    def sample(self, inputs: Arrays, label: str = "") -> Sample:
        label = label or self.case.label(inputs)
        try:
            outputs = run(self.session, inputs)
            originals = run(self.original, inputs) if self.original else None
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise RefusedError(f"{self.case.name} does not run at {label}: {error}") from None
        return Sample(label, inputs, outputs, originals)

    def rows(self) -> list[Sample]:
        labels = self.case.labels or [""] * len(self.case.rows)
        return [self.sample(*row) for row in zip(self.case.rows, labels, strict=True)]


def multiply_adds(operator: str, inputs: Shapes, outputs: Shapes) -> int:
    """Of the direct algorithm. Only GEMMs and convolutions count."""
    match operator:
        case "MatMul":
            return math.prod(outputs[0]) * inputs[0][-1]
        case "Gemm":
            return math.prod(inputs[0]) * outputs[0][1]
        case "Conv":
            return math.prod(outputs[0]) * math.prod(inputs[1][1:])
        case "ConvTranspose":
            return math.prod(inputs[0]) * math.prod(inputs[1][1:])
        case "LSTM" | "GRU" | "RNN":
            return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    return 0


def count_operations(case: Case, inputs: Arrays) -> int:
    """Read from a profile, which has the shapes of every node that ran, even in a loop."""
    with tempfile.TemporaryDirectory() as folder:
        session = open_unoptimized(case.model, Path(folder, "profile"))
        run(session, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    total = 0
    for node in (event["args"] for event in events if "input_type_shape" in event.get("args", {})):
        operands, results = (
            [shape for typed in node[side] for shape in typed.values()]
            for side in ("input_type_shape", "output_type_shape")
        )
        total += 2 * multiply_adds(node["op_name"], operands, results)
    return total
