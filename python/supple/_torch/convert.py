"""Tries each route in turn, and keeps the first whose result agrees with PyTorch."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

import supple
from supple._runtime import Error, Executable
from supple._torch import progress, routes
from supple._torch.axes import Axes, Range, Sizes, axes_of_program, parse_dynamic_shapes
from supple._torch.callables import FunctionModule
from supple._torch.checking import check
from supple._torch.discovery import guesses_at_axes
from supple._torch.flat_model import Arguments, FlatModel, read_model
from supple._torch.probing import Prober, Sample
from supple._torch.quiet import quietly, summary
from supple._torch.variants.search import FixedAxisError, Search


@dataclass(frozen=True)
class Request:
    """The arguments of `from_torch` for one function."""

    source: object
    examples: object
    keywords: Mapping[str, Any] | None
    dynamic_shapes: object


@dataclass(frozen=True)
class Converted:
    """An ONNX file that agrees with PyTorch, and the executable that showed it."""

    file: Path
    axes: Axes
    hints: Sizes
    executable: Executable
    performance_warnings: list[str]
    warnings: list[str] = field(default_factory=list)


def convert(request: Request, dims: Mapping[str, Range], folder: Path, is_alone: bool) -> Converted:
    """Unless the function `is_alone`, `dims` may also name the axes of others."""
    model = read_model(request.source)
    examples, keywords, dynamic_shapes = request.examples, request.keywords, request.dynamic_shapes
    is_program = isinstance(model, torch.export.ExportedProgram)
    if examples is None and keywords is None and is_program and model.example_inputs:
        examples, keywords = model.example_inputs
    module = _guarded_module(model, examples, keywords) if is_program else model
    arguments = Arguments(module, () if examples is None else examples, keywords)
    flat = FlatModel(module, arguments)
    progress.set_activity("running the model in PyTorch")
    if isinstance(module, FunctionModule):
        with quietly():
            module.find_modules(lambda: flat.named_results([x.example for x in arguments.inputs]))
    with _for_inference(module, has_modes=not is_program), quietly():
        example = _run_example(flat)
        if dynamic_shapes is not None:
            guesses = [parse_dynamic_shapes(arguments, dynamic_shapes)]
        else:
            guesses = [axes_of_program(model, arguments)] if is_program else guesses_at_axes(flat)
        failures = []
        for axes in guesses:
            try:
                own = {n: x for n, x in dims.items() if is_alone or n in axes.names.values()}
                conversion = _Conversion(flat, axes, example, own)
                converted = conversion.best(routes.routes_for(model), folder)
                break
            except Error as error:
                failures.append(error)
        else:
            if dynamic_shapes is not None or is_program:
                raise failures[0]
            hint = f"the axes were taken to be {guesses[0]}; dynamic_shapes chooses others"
            raise Error(f"{failures[0]}\nnote: {hint}")
    if axes.names.keys() != guesses[0].names.keys() and failures:
        converted.warnings.append(f"only some axes vary, as {axes}. With all, {failures[0]}")
    return converted


def compile_quietly(
    model: Path | Mapping[str, Path], ranges: Mapping[str, Range], options: Mapping[str, Any]
) -> tuple[Executable, list[str]]:
    """Also gives the text of each PerformanceWarning."""
    progress.set_activity("compiling")
    with quietly() as caught:
        executable = supple.compile(model, dim=ranges, **options)
    return executable, [str(x.message) for x in caught if x.category is supple.PerformanceWarning]


class _Conversion:
    def __init__(
        self, model: FlatModel, axes: Axes, example: Sample, dims: Mapping[str, Range]
    ) -> None:
        self._model = model
        self._axes = axes
        self._prober = Prober(model, axes)
        self._prober.drop_optional_axes_that_are_fixed()
        sizes = axes.example_sizes()
        for name, bounds in dims.items():
            if name not in axes.names.values():
                raise Error(f'dim names "{name}", but the axes are {", ".join(sizes) or "fixed"}')
            axes.ranges[name] = bounds
        if not axes.allows(sizes):
            raise Error(f"the example's sizes are outside their ranges: {sizes}")
        # Any other name is a formula, or is not kept as a symbol. A size of 2 is mostly there
        # because torch.export would take 1 for a constant.
        self._hints = {
            n: size for n, size in sizes.items() if n.isidentifier() and n[0] != "_" and size > 2
        }
        example = replace(example, sizes=sizes)
        self._base = self._prober.run(self._prober.enlarge(sizes)) or example
        self._samples = [self._base, *self._prober.samples_around(self._base.sizes), example]

    def best(self, ways: dict[str, routes.Route], folder: Path) -> Converted:
        """The first route that works at all sizes, or else one that refuses some."""
        failures = []
        is_traceable = True
        partial = None
        search = Search(self._model, self._axes, self._prober, self._base)
        for name, route in ways.items():
            if route is routes.by_trace and not is_traceable:
                continue
            file = folder / f"{name}.onnx"
            job = routes.Job(self._model, self._axes, self._prober, self._base, file, search)
            progress.set_activity(f"converting through {name}")
            try:
                converted, gaps = self._follow(route, job)
            except Exception as error:
                is_traceable &= not isinstance(error, FixedAxisError)
                failures.append(f"note: through {name}: {summary(error)}")
                continue
            if not gaps:
                return converted
            converted.warnings.append(f"calls at some sizes will be refused, as when {gaps[0]}")
            partial, is_traceable = converted, False
        if partial is None:
            raise Error("\n".join(["the model can't be converted", *failures]))
        return partial

    def _follow(self, route: routes.Route, job: routes.Job) -> tuple[Converted, list[str]]:
        coverage = route(job)
        # What these show of one route holds for the next, so they stay.
        self._samples += coverage.samples
        routes.restore_signature(job)
        executable, slow = compile_quietly(job.file, self._axes.ranges, {"size_hint": self._hints})
        progress.set_activity("comparing with PyTorch")
        left_out = [each for each in self._samples if not coverage.includes(each.sizes)]
        check(executable, [x for x in self._samples if coverage.includes(x.sizes)], self._axes)
        gaps = coverage.gaps + [self._axes.describe_sizes(x.sizes) for x in left_out]
        return Converted(job.file, self._axes, self._hints, executable, slow), gaps


def _guarded_module(
    program: torch.export.ExportedProgram, examples: object, keywords: Mapping[str, Any] | None
) -> torch.nn.Module:
    """A module that asserts the program's conditions, so that the next export records them too."""
    if not program.example_inputs and (examples is not None or keywords):
        # PyTorch leaves the assertions out unless the program has an example.
        arguments = Arguments(program.module(), () if examples is None else examples, keywords)
        positional, named = arguments.fill([each.example for each in arguments.inputs])
        program = copy.copy(program)
        program.example_inputs = tuple(positional), named
    return program.module()


def _run_example(model: FlatModel) -> Sample:
    inputs = [each.example for each in model.arguments.inputs]
    before = {name: buffer.clone() for name, buffer in model.model.named_buffers()}
    try:
        sample = Sample({}, inputs, model.named_results(inputs))
    except Error:
        raise
    except Exception as error:
        raise Error(f"the model fails on the example, in PyTorch: {summary(error)}") from error
    changed = []
    for name, buffer in model.model.named_buffers():
        old = before.get(name)
        if old is None or old.shape != buffer.shape:
            continue  # a table that grows on demand
        if not ((old == buffer) | ((old != old) & (buffer != buffer))).all():
            buffer.copy_(old)
            changed.append(f'"{name}"')
    if changed:
        raise Error(
            f"the model changes its buffer {', '.join(changed)}, which an executable can't do\n"
            "note: take it as an input, return its next value, and pair the two with state="
        )
    return sample


@contextlib.contextmanager
def _for_inference(model: torch.nn.Module, has_modes: bool) -> Iterator[None]:
    """Leaves each module's mode as it was."""
    modes = {each: each.training for each in model.modules() if hasattr(each, "training")}
    # The fused kernels for attention are operators that no exporter knows.
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        if has_modes:
            model.eval()
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
        if has_modes and modes.get(model):
            model.train()
        for module, mode in modes.items():
            module.training = mode
