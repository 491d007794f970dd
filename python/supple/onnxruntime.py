"""A drop-in replacement for the commonly used part of the `onnxruntime` module.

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
_ZERO_MASKED = "supple.zero_masked"


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted for compatibility. Supple runs all its passes at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted for compatibility. Supple runs one kernel at a time, on all its threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """The options of an `InferenceSession`.

    Only `intra_op_num_threads`, `add_free_dimension_override_by_name` and one configuration entry
    have an effect. The other settings are accepted for compatibility.

    Attributes:
        intra_op_num_threads: The number of threads for one call. 0 means one per usable core.
    """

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
        """Stores `value` under `key`.

        With "1" under "supple.zero_masked", the outputs are zero at the positions that the model's
        mask hides, and their work is skipped. Other keys have no effect.
        """
        if key == _ZERO_MASKED and value not in ("0", "1"):
            raise Error(f'the entry "{key}" takes "0" or "1", not {value!r}')
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Returns the value stored under `key`, or raises `supple.Error` if there is none."""
        if key not in self._entries:
            raise Error(f'the options have no entry "{key}"')
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes a dynamic axis: the session compiles for one size, and refuses any other.

        Args:
            name: The axis's name in the model. A name that the model lacks is ignored.
            size: The size to compile for.
        """
        self._fixed_sizes[name] = int(size)


@dataclass(slots=True)
class RunOptions:
    """Options for one call. They are accepted for compatibility, and have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


@dataclass(frozen=True)
class NodeArg:
    """Describes one input or output of a session.

    Attributes:
        name: The name that the model gives it.
        type: ONNX Runtime's notation for its type, such as "tensor(float)" or "seq(tensor(int64))".
        shape: An int for each fixed axis, and a string for each dynamic one. Empty for a sequence.
    """

    name: str
    type: str
    shape: list[int | str]


@dataclass(frozen=True)
class ModelMetadata:
    """The metadata in an ONNX file, as `InferenceSession.get_modelmeta` returns it."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Compiles an ONNX model, or loads it from the on-disk cache, and runs it at any input shape.

    Args:
        path_or_bytes: The path of an ONNX file, or its bytes.
        sess_options: The thread count and any fixed dimensions.
        providers: Execution providers. The model always runs on the CPU, and naming any provider
            other than "CPUExecutionProvider" gives a warning.
        provider_options: Ignored.
        ignored: Other keyword arguments are ignored too.

    Raises:
        supple.Error: The model is damaged, inconsistent or unsupported.
    """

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
        zero_masked = self._options._entries.get(_ZERO_MASKED) == "1"
        settings = _cache.Settings(self._options._fixed_sizes, zero_masked)
        self._executable = _cache.compile_or_load(path_or_bytes, settings)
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
        """Runs the model. Several threads may call this concurrently.

        Args:
            output_names: The outputs to return. None or an empty list means all.
            input_feed: The inputs by name: NumPy arrays, objects with `__dlpack__`, or Python lists
                and numbers, which take the input's element type. Optional inputs may be left out.
            run_options: Ignored.

        Returns:
            New arrays, in the order of `output_names`, or else in the model's order.

        Raises:
            supple.Error: A name is unknown, an input doesn't fit, or a run-time check fails.
        """
        positions = [self._position_of(name) for name in output_names or []]
        feed: dict[str, Any] = self._absent | dict(input_feed)
        for name, value in input_feed.items():
            if not isinstance(value, np.ndarray) and name in self._inputs:
                feed[name] = _as_input(value, self._inputs[name])
        outputs = self._vms.run(feed)
        return [outputs[i] for i in positions] if positions else outputs

    def get_inputs(self) -> list[NodeArg]:
        """Returns the inputs, in the model's order."""
        return [_describe(port) for port in self._executable.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """Returns the outputs, with the shapes that Supple infers rather than the declared ones."""
        return [_describe(port) for port in self._executable.outputs]

    def get_providers(self) -> list[str]:
        """Returns `["CPUExecutionProvider"]`, the only provider."""
        return [_CPU]

    def set_providers(self, *providers: object, **options: object) -> None:
        """Does nothing: the model always runs on the CPU."""

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Returns the options of each provider. The CPU provider has none."""
        return {_CPU: {}}

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider."""

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Returns an empty list: initializers are compiled in, and can't be fed."""
        return []

    def get_session_options(self) -> SessionOptions:
        """Returns the options that the session was created with."""
        return self._options

    def get_modelmeta(self) -> ModelMetadata:
        """Returns the model's metadata. It reads the model again, and needs the onnx package."""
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
    """Returns `["CPUExecutionProvider"]`. For a GPU, use `supple.compile(target="cuda")`."""
    return [_CPU]


def get_all_providers() -> list[str]:
    """Returns `["CPUExecutionProvider"]`, the only provider."""
    return [_CPU]


def get_device() -> str:
    """Returns "CPU"."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Does nothing: Supple keeps no log."""


def disable_telemetry_events() -> None:
    """Does nothing: Supple sends no telemetry."""


def register() -> None:
    """Makes `import onnxruntime` give this module from now on, in every package of the process."""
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
