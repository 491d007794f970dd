"""Tries each route in turn, and keeps the first whose result agrees with PyTorch."""

import contextlib
import copy
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import supple
from supple._runtime import Error, Executable
from supple._torch import routes
from supple._torch.axes import Axes, axes_of_program, parse_dynamic_shapes
from supple._torch.checking import check
from supple._torch.discovery import guesses_at_axes
from supple._torch.flat_model import Arguments, FlatModel, read_model
from supple._torch.probing import Prober, Sample
from supple._torch.quiet import quietly, summary
from supple._torch.variants import FixedAxisError, Search


def convert(
    source: object,
    examples: object,
    keywords: Mapping[str, Any] | None,
    dynamic_shapes: object,
    options: dict[str, Any],
) -> Executable:
    """The caller holds `_fork.converting`, as PyTorch's exporters keep their state in globals."""
    model = read_model(source)
    is_program = isinstance(model, torch.export.ExportedProgram)
    if examples is None and keywords is None and is_program and model.example_inputs:
        examples, keywords = model.example_inputs
    module = _guarded_module(model, examples, keywords) if is_program else model
    arguments = Arguments(module, () if examples is None else examples, keywords)
    flat = FlatModel(module, arguments)
    with _for_inference(module, has_modes=not is_program), quietly():
        example = _run_example(flat)
        if dynamic_shapes is not None:
            guesses = [parse_dynamic_shapes(arguments, dynamic_shapes)]
        else:
            guesses = [axes_of_program(model, arguments)] if is_program else guesses_at_axes(flat)
        failures = []
        for axes in guesses:
            try:
                conversion = _Conversion(flat, axes, example, options)
                executable = conversion.try_each(routes.routes_for(model), flat)
                break
            except Error as error:
                failures.append(error)
        else:
            if dynamic_shapes is not None or is_program:
                raise failures[0]
            hint = f"the axes were taken to be {guesses[0]}; dynamic_shapes chooses others"
            raise Error(f"{failures[0]}\nnote: {hint}")
    if axes.names.keys() != guesses[0].names.keys() and failures:
        conversion.warnings.append(f"only some axes vary, as {axes}. With all, {failures[0]}")
    for message in conversion.warnings:
        warnings.warn(message, stacklevel=3)
    supple._report(conversion.remarks, options.get("explain", False))
    for message in conversion.performance_warnings:
        warnings.warn(message, supple.PerformanceWarning, stacklevel=3)
    return executable


class _Conversion:
    def __init__(
        self, model: FlatModel, axes: Axes, example: Sample, options: dict[str, Any]
    ) -> None:
        self.warnings: list[str] = []
        self.performance_warnings: list[str] = []
        self.remarks: list[str] = []
        # Those of the last compile of each file.
        self._performance_warnings_of: dict[Path, list[str]] = {}
        self._axes = axes
        self._options = dict(options)
        self._prober = Prober(model, axes)
        self._prober.drop_optional_axes_that_are_fixed()
        sizes = axes.example_sizes()
        for name, bounds in (self._options.pop("dim", None) or {}).items():
            if name not in axes.names.values():
                raise Error(f'dim names "{name}", but the axes are {", ".join(sizes) or "fixed"}')
            axes.ranges[name] = supple._as_range(name, bounds)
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

    def try_each(self, ways: dict[str, routes.Route], model: FlatModel) -> Executable:
        with tempfile.TemporaryDirectory(prefix="supple-") as folder:
            executable, file = self._best(ways, model, Path(folder))
            # The check runs on this CPU, whatever the result is for.
            if self._options:
                executable = self._compile(file, self._final_options())
            self.performance_warnings = self._performance_warnings_of[file]
            return executable

    def _final_options(self) -> dict[str, Any]:
        options = dict(self._options)
        # The example yields to what the user knows, and says nothing of a changed signature.
        overriding = ("size_hints_from", "buckets_from", "shape", "constants")
        if not any(options.get(keyword) for keyword in overriding):
            hints = {
                n: s for n, s in self._hints.items() if n not in (options.get("buckets") or {})
            }
            options["size_hint"] = {**hints, **(options.get("size_hint") or {})}
        if options.get("explain"):
            options["explain"] = self.remarks.append
        return options

    def _compile(self, file: Path, options: Mapping[str, Any]) -> Executable:
        with quietly() as caught:
            executable = supple.compile(file, dim=self._axes.ranges, **options)
        self._performance_warnings_of[file] = [
            str(each.message) for each in caught if each.category is supple.PerformanceWarning
        ]
        return executable

    def _best(
        self, ways: dict[str, routes.Route], model: FlatModel, folder: Path
    ) -> tuple[Executable, Path]:
        """The first route that works at all sizes, or else one that refuses some."""
        failures = []
        is_traceable = True
        partial = None
        search = Search(model, self._axes, self._prober, self._base)
        for name, route in ways.items():
            if route is routes.by_trace and not is_traceable:
                continue
            file = folder / f"{name}.onnx"
            job = routes.Job(model, self._axes, self._prober, self._base, file, search)
            try:
                executable, gaps = self._follow(route, job)
            except Exception as error:
                is_traceable &= not isinstance(error, FixedAxisError)
                failures.append(f"note: through {name}: {summary(error)}")
                continue
            if not gaps:
                return executable, job.file
            partial, is_traceable = (executable, job.file, gaps), False
        if partial is None:
            raise Error("\n".join(["the model can't be converted", *failures]))
        executable, file, gaps = partial
        self.warnings.append(f"calls at some sizes will be refused, as when {gaps[0]}")
        return executable, file

    def _follow(self, route: routes.Route, job: routes.Job) -> tuple[Executable, list[str]]:
        coverage = route(job)
        # What these show of one route holds for the next, so they stay.
        self._samples += coverage.samples
        routes.restore_signature(job)
        executable = self._compile(job.file, {"size_hint": self._hints})
        left_out = [each for each in self._samples if not coverage.includes(each.sizes)]
        check(executable, [x for x in self._samples if coverage.includes(x.sizes)], self._axes)
        return executable, coverage.gaps + [self._axes.describe_sizes(x.sizes) for x in left_out]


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
            f"the model changes its buffer {', '.join(changed)}, but an executable has no state\n"
            "note: take the state as an input, and return the next one"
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
