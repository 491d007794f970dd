"""Converts each function of a model on its own, and compiles them as one module."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import supple
from supple import _jobs
from supple._runtime import Error, Executable
from supple._torch import progress
from supple._torch.axes import Range
from supple._torch.convert import Converted, Request, compile_quietly, convert


def assemble(
    source: object, examples: object, keywords: object, shapes: object, options: dict[str, Any]
) -> Executable:
    """The caller holds `_fork.converting`, as PyTorch's exporters keep their state in globals."""
    options = dict(options)
    requests = _requests(source, examples, keywords, shapes)
    dims = {name: supple._as_range(name, x) for name, x in (options.pop("dim", None) or {}).items()}
    supple._as_state(options.get("state"))  # so that a slip does not cost a conversion
    remarks: list[str] = []
    with tempfile.TemporaryDirectory(prefix="supple-") as folder, progress.shown():
        functions: dict[str, Converted] = {}
        for name, request in requests.items():
            progress.set_subject(name)
            own = Path(folder, str(len(functions)))
            own.mkdir()
            try:
                functions[name] = convert(request, dims, own, is_alone=len(requests) == 1)
            except Error as error:
                if not name:
                    raise
                raise Error(f'function "{name}": {error}') from error.__cause__
            for message in functions[name].warnings:
                warnings.warn(f'function "{name}": {message}' if name else message, stacklevel=3)
        executable, slow = _compile_all(functions, dims, options, remarks)
    _jobs.report(remarks, options.get("explain", False))
    for message in slow:
        warnings.warn(message, supple.PerformanceWarning, stacklevel=3)
    return executable


def _requests(source: Any, examples: Any, keywords: Any, shapes: Any) -> dict[str, Request]:
    if not isinstance(source, Mapping):
        return {"": Request(source, examples, keywords, shapes)}
    _jobs.by_function(source)
    given = {"example_inputs": examples, "example_kwargs": keywords, "dynamic_shapes": shapes}
    for keyword, value in given.items():
        if value is not None and not (isinstance(value, Mapping) and value.keys() <= source.keys()):
            raise Error(f"{keyword} takes a dict by function, whose keys are among {list(source)}")
    return {
        name: Request(model, *((value or {}).get(name) for value in given.values()))
        for name, model in source.items()
    }


def _compile_all(
    functions: dict[str, Converted],
    dims: dict[str, Range],
    options: dict[str, Any],
    remarks: list[str],
) -> tuple[Executable, list[str]]:
    """The check ran on this CPU and without options, whatever the result is for."""
    if "" in functions and not options:
        return functions[""].executable, functions[""].performance_warnings
    progress.set_subject("")
    # The example yields to what the user knows, and says nothing of a changed signature.
    overriding = ("size_hints_from", "buckets_from", "shape", "constants")
    if not any(options.get(keyword) for keyword in overriding):
        hints: dict[str, list[int]] = {}
        for function in functions.values():
            for name, size in function.hints.items():
                if name not in (options.get("buckets") or {}):
                    hints.setdefault(name, []).append(size)
        options = options | {"size_hint": {**hints, **(options.get("size_hint") or {})}}
    if options.get("explain"):
        options = options | {"explain": remarks.append}
    files = {name: function.file for name, function in functions.items()}
    return compile_quietly(files.get("", files), dims | _common_ranges(functions), options)


def _common_ranges(functions: dict[str, Converted]) -> dict[str, Range]:
    """A range applies to every function that has its symbol."""
    owners: dict[str, str] = {}
    for name, function in functions.items():
        for symbol in function.axes.names.values():
            other = owners.setdefault(symbol, name)
            if function.axes.ranges.get(symbol) != functions[other].axes.ranges.get(symbol):
                raise Error(
                    f'"{symbol}" has one range in "{other}", and another in "{name}"\n'
                    "note: give the two axes different names"
                )
    return {symbol: x for each in functions.values() for symbol, x in each.axes.ranges.items()}
