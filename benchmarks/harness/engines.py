"""How each engine compiles and calls a model. Each imports its library only when it is used."""

import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.arrays import Arrays

Call = Callable[[], Any]
# Puts inputs in the form that the engine takes, so that only the engine's own call is timed.
Bind = Callable[[Arrays], Call]


@dataclass(frozen=True)
class Job:
    model: Path
    threads: int
    network: str | None  # the model's name in seeded/networks.py
    command: Path  # `supple`
    flags: Sequence[str] = ()  # for `supple compile`


def load_supple(executable: Path, threads: int) -> Bind:
    import supple

    vm = supple.VM(supple.load(executable), threads=threads)
    return lambda inputs: partial(vm.run, inputs)


def load_onnxruntime(model: Path, threads: int) -> Bind:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: partial(session.run, None, dict(zip(names, inputs, strict=True)))


def compile_supple(job: Job) -> Bind:
    executable = Path("model.supple")
    command = [str(job.command), "compile", str(job.model), "-o", str(executable), *job.flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr or f"supple ended with status {done.returncode}")
    return load_supple(executable, job.threads)


def compile_openvino(job: Job) -> Bind:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the processor has it
        "INFERENCE_NUM_THREADS": job.threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(job.model, "CPU", settings).create_infer_request()
    return lambda inputs: partial(request.infer, inputs, share_inputs=True, share_outputs=True)


def compile_pytorch(job: Job) -> Bind:
    import torch

    from seeded import networks

    assert job.network
    torch.set_num_threads(job.threads)
    network = networks.build(job.network).to(memory_format=torch.channels_last)
    torch.set_grad_enabled(False)
    return lambda inputs: partial(network, *map(torch.from_numpy, inputs))


def compile_tvm(job: Job) -> Bind:
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    processor = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": processor, "num-cores": job.threads})
    module = relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(job.model)))
    executable = tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return lambda inputs: partial(main, *map(tvm.runtime.tensor, inputs))


def as_arrays(result: Any) -> Arrays:  # noqa: ANN401
    """Copies of the outputs, out of any engine's containers."""
    if hasattr(result, "numpy"):
        return [np.array(result.numpy())]
    if hasattr(result, "to_tuple"):
        result = result.to_tuple()
    return [np.array(each.numpy() if hasattr(each, "numpy") else each) for each in result]


@dataclass(frozen=True)
class Engine:
    title: str
    modules: Sequence[str]
    compile: Callable[[Job], Bind]
    hidden: Sequence[str] = ()  # optional modules that it must not find
    has_mean: bool = True  # whether a mean of its times over Supple's says anything

    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.modules[0]) is not None

    def start(self, threads: int) -> str:
        """Imports the library, which is no part of the compile time. Returns its version."""
        os.environ["TVM_NUM_THREADS"] = str(threads)
        for module in self.hidden:
            sys.modules[module] = None  # type: ignore[assignment]
        library, *_ = [importlib.import_module(module) for module in self.modules]
        return str(getattr(library, "__version__", "")).partition("-")[0].partition("+")[0]


SUPPLE = "supple"
BASELINE = "onnxruntime"
OPENVINO = "openvino"
PYTORCH = "pytorch"
ENGINES = {
    SUPPLE: Engine("Supple", ["supple"], compile_supple),
    BASELINE: Engine(
        "ONNX Runtime", ["onnxruntime"], lambda job: load_onnxruntime(job.model, job.threads)
    ),
    # Its converter sends usage statistics when it is imported.
    OPENVINO: Engine("OpenVINO", ["openvino"], compile_openvino, hidden=["openvino.tools.ovc"]),
    PYTORCH: Engine("PyTorch", ["torch"], compile_pytorch),
    # It would load PyTorch, which would then count as its memory. It runs untuned, which is far
    # from its best, so it has no mean.
    "tvm": Engine(
        "TVM", ["tvm", "tvm.relax.frontend.onnx"], compile_tvm, hidden=["torch"], has_mean=False
    ),
}
