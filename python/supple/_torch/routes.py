"""The ways from PyTorch to an ONNX file. None can be trusted before its result is checked."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
import torch
from onnxscript import ir

from supple._runtime import Error
from supple._torch import torchscript
from supple._torch.axes import Axes, Sizes
from supple._torch.callables import FunctionModule
from supple._torch.exporting import OPSET
from supple._torch.flat_model import FlatModel
from supple._torch.operators.values import onnx_type
from supple._torch.probing import Prober, Sample
from supple._torch.quiet import quietly
from supple._torch.variants import branching
from supple._torch.variants.search import Search


@dataclass(frozen=True)
class Job:
    model: FlatModel
    axes: Axes
    prober: Prober
    sample: Sample
    file: Path
    # The routes share it, since a trace is bound by what torch.export has found.
    search: Search

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.axes.inputs]


@dataclass(frozen=True)
class Coverage:
    """The sizes that a file is for. It refuses all others."""

    includes: Callable[[Sizes], bool] = lambda sizes: True
    # At sizes for which it may differ.
    samples: list[Sample] = field(default_factory=list)
    # Sizes that are left out, though PyTorch may take them.
    gaps: list[str] = field(default_factory=list)


# Each writes the file.
Route = Callable[[Job], Coverage]


def by_export(job: Job) -> Coverage:
    search = job.search
    search.run()
    model = branching.join(search.variants, job.axes)
    ir.save(model, job.file, external_data=f"{job.file.name}.data")
    return Coverage(search.covers, search.samples, search.gaps)


def by_script(job: Job) -> Coverage:
    """Keeps Python's loops and branches, in the models that TorchScript can read."""
    model, to_script = job.model.model, torchscript.function("script")
    is_function = isinstance(model, FunctionModule)
    script = FunctionModule(to_script(model.forward)) if is_function else to_script(model)
    return by_trace(replace(job, model=FlatModel(script, job.model.arguments)))


def by_trace(job: Job) -> Coverage:
    # Only here, since PyTorch is retiring what it imports.
    from supple._torch.operators import for_torchscript

    inputs = tuple(job.sample.inputs)
    module = job.model
    if is_script := _is_script(module.model):
        # The exporter's own trace can't enter a script.
        module = torchscript.function("trace")(module, inputs, check_trace=False)
        for_torchscript.keep_truncations(module)
    with quietly() as caught, for_torchscript.registered(OPSET):
        torch.onnx.export(
            module,
            inputs,
            str(job.file),
            input_names=job.input_names,
            output_names=list(job.sample.results),
            dynamic_axes={name: job.axes.of(i) for i, name in enumerate(job.input_names)},
            opset_version=OPSET,
            dynamo=False,
        )
    # Such a value may decide a branch, and no sample need take the other one.
    for warning in caught:
        is_models = not Path(warning.filename).is_relative_to(Path(torch.__file__).parent)
        if is_models and str(warning.message).startswith(("Converting a tensor", "Using len")):
            raise Error(
                f"{warning.filename}:{warning.lineno} turns a tensor or a size into a Python "
                "value, which a trace would keep fixed"
            )
    samples = job.prober.large_samples(job.sample.sizes)
    if is_script or not job.search.variants:
        return Coverage(samples=samples)
    # The trace has taken the same way through the model as the first export.
    traced, *others = job.search.variants
    model = onnx.load(job.file, load_external_data=False)
    branching.restrict(model, traced, job.axes)
    onnx.save(model, job.file)
    gaps = [f"{job.axes.describe_sizes(each.sizes)}: a trace has one branch" for each in others]
    return Coverage(traced.covers, samples + job.search.samples, job.search.gaps + gaps)


def _is_script(model: object) -> bool:
    if isinstance(model, FunctionModule):
        return model.is_script
    return isinstance(model, torch.jit.ScriptModule)


def routes_for(model: object) -> dict[str, Route]:
    if isinstance(model, torch.export.ExportedProgram):
        return {"torch.export": by_export}
    if _is_script(model):
        return {"TorchScript": by_trace}
    return {"torch.export": by_export, "torch.jit.script": by_script, "torch.jit.trace": by_trace}


def restore_signature(job: Job) -> None:
    """Exporters name axes as they like, drop unused inputs, and give equal results one name."""
    model = onnx.load(job.file, load_external_data=False)
    del model.graph.input[:]
    for position, each in enumerate(job.axes.inputs):
        element = onnx_type(each.example.dtype)
        shape = job.axes.shape_of(position)
        model.graph.input.append(onnx.helper.make_tensor_value_info(each.name, element, shape))
    for output, name in zip(model.graph.output, job.sample.results, strict=True):
        if output.name != name:
            model.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
            output.name = name
    onnx.save(model, job.file)
