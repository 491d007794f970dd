"""Stands in for the `onnxruntime` module in ordinary code.

>>> import supple.onnxruntime as ort
>>> outputs = ort.InferenceSession("model.onnx").run(None, {"ids": ids})

After `supple.onnxruntime.register()`, `import onnxruntime` gives this module too.
"""

import contextlib
import enum
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from supple import _cache, _fork
from supple._runtime import Error, Port
from supple._vm_pool import VMPool

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "register",
    "set_default_logger_severity",
]

# The release of ONNX Runtime whose interface this follows, for code that checks it.
__version__ = "1.24.0"

_CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """Supple always applies all its passes."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Supple always runs one kernel at a time, on all its threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` and fixed dimensions count. The rest is taken and has no effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _fixed_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps the entry, which has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Gives an entry that was added."""
        if key not in self._entries:
            raise Error(f'the options have no entry "{key}"')
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Compiles for this one size of a symbol, and refuses any other."""
        self._fixed_sizes[name] = int(size)


@dataclass(slots=True)
class RunOptions:
    """Taken, without effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` is such as "tensor(float)", and a size that varies is text."""

    name: str
    type: str
    shape: list[int | str]


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that is compiled once, or found in the cache, and then runs at any shape."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, object]]] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
        **ignored: object,
    ) -> None:
        names = [each if isinstance(each, str) else each[0] for each in providers or []]
        if others := [name for name in names if name != _CPU]:
            warnings.warn(f"{', '.join(others)}: not available, so the CPU runs", stacklevel=2)
        self._model = path_or_bytes
        self._options = sess_options or SessionOptions()
        self._executable = _cache.compile_or_load(path_or_bytes, self._options._fixed_sizes)
        self._inputs = {port.name: port for port in self._executable.inputs}
        self._positions = {port.name: i for i, port in enumerate(self._executable.outputs)}
        self._absent = {p.name: None for p in self._inputs.values() if "optional" in p.kind}
        self._vms = VMPool(self._executable, self._options.intra_op_num_threads)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives new arrays for the named outputs, or for all. Threads may call it at once."""
        positions = [self._position_of(name) for name in output_names or []]
        feed: dict[str, Any] = self._absent | dict(input_feed)
        for name, value in input_feed.items():
            if not isinstance(value, np.ndarray) and name in self._inputs:
                feed[name] = _as_input(value, self._inputs[name])
        outputs = self._vms.run(feed)
        return [outputs[i] for i in positions] if positions else outputs

    def get_inputs(self) -> list[NodeArg]:
        """The inputs, in the model's order."""
        return [_describe(port) for port in self._executable.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, with the shapes that Supple has inferred."""
        return [_describe(port) for port in self._executable.outputs]

    def get_providers(self) -> list[str]:
        """Always the CPU's."""
        return [_CPU]

    def set_providers(self, *providers: object, **options: object) -> None:
        """Does nothing: the CPU runs."""

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU has none."""
        return {_CPU: {}}

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider."""

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None can be fed."""
        return []

    def get_session_options(self) -> SessionOptions:
        """Those that it was made with."""
        return self._options

    def get_modelmeta(self) -> ModelMetadata:
        """Reads the model again, which needs the `onnx` package."""
        with _fork.importing:
            import onnx

        if isinstance(self._model, bytes):
            model = onnx.load_from_string(self._model)
        else:
            model = onnx.load(os.fspath(self._model), load_external_data=False)
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            graph_description=model.graph.doc_string,
            domain=model.domain,
            description=model.doc_string,
            version=model.model_version,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )

    def _position_of(self, name: str) -> int:
        if name not in self._positions:
            raise Error(f'the model has no output "{name}", only {", ".join(self._positions)}')
        return self._positions[name]


def get_available_providers() -> list[str]:
    """Always the CPU's. For a GPU, use `supple.compile(target="cuda")`."""
    return [_CPU]


def get_all_providers() -> list[str]:
    """Always the CPU's."""
    return [_CPU]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Does nothing: Supple keeps no log."""


def disable_telemetry_events() -> None:
    """Does nothing: Supple sends none."""


def register() -> None:
    """Makes later imports of `onnxruntime` give this module."""
    sys.modules["onnxruntime"] = sys.modules[__name__]


def _describe(port: Port) -> NodeArg:
    element = {"float32": "float", "float64": "double"}.get(port.dtype, port.dtype)
    text = f"tensor({element})"
    if port.kind.endswith("list"):
        text = f"seq({text})"
    if port.kind.startswith("optional"):
        text = f"optional({text})"
    return NodeArg(port.name, text, [] if "list" in port.kind else list(port.shape or []))


def _as_input(value: object, port: Port) -> object:
    """Python's numbers have no element type, so they take the model's, if that can hold them."""
    if port.kind.endswith("list") and isinstance(value, list | tuple):
        return [_as_tensor(element, port) for element in value]
    return _as_tensor(value, port)


def _as_tensor(value: object, port: Port) -> object:
    if not isinstance(value, list | tuple | int | float):
        return value
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        given = np.asarray(value)
        with np.errstate(invalid="ignore"):
            converted = given.astype(port.dtype)
        if given.dtype.kind in "biuf" and ("float" in port.dtype or (converted == given).all()):
            return converted
    raise Error(f'input "{port.name}" is not a regular array of values that {port.dtype} can hold')
