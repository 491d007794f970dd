"""Supple as an `onnx.backend` implementation, for ONNX's test suite and similar tools.

This module needs the onnx package. Its functions are the class methods of `Backend`.

>>> outputs = supple.backend.prepare(onnx.load("model.onnx")).run([ids])

Attributes:
    run_model: Inherited from ONNX. `run_model(model, inputs, device="CPU", **kwargs)` is the same
        as `prepare(model, device, **kwargs).run(inputs)`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend import base

import supple

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

# The position of the input that names axes, which the compiler must know.
_AXES_INPUT = {
    "CumProd": 1,
    "CumSum": 1,
    "DFT": 2,
    "Pad": 3,
    "Slice": 3,
    "Squeeze": 1,
    "Unsqueeze": 1,
}

# A compiled model takes and gives these types as one byte for each element.
_SUB_BYTE_STORAGE = {"int2": "int8", "int4": "int8", "uint2": "uint8", "uint4": "uint8"}


class BackendRep(base.BackendRep):
    """A prepared model, as `prepare` returns it. Its first `run` compiles it.

    It is compiled again only when an input that lists axes, such as that of a reduction, changes
    its value, or when an input with no declared shape changes its rank.

    Args:
        model: The ONNX model.
        threads: The number of threads, as for `supple.VM`.
    """

    def __init__(self, model: onnx.ModelProto, threads: int = 0) -> None:
        self._content = model.SerializeToString()
        self._threads = threads
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weights]
        self._names = [value.name for value in inputs]
        self._axes = sorted(set(self._names).intersection(_values_that_name_axes(model.graph)))
        self._unshaped = [value.name for value in inputs if not _declares_shape(value.type)]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in model.graph.output])
        self._output_types = [value.type.tensor_type.elem_type for value in model.graph.output]
        self._compiled: tuple[object, supple.VM] | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs the model, and compiles it first if necessary.

        Args:
            inputs: A dict of arrays by input name, a list in the model's order, or one array if the
                model has one input.
            kwargs: Ignored.

        Returns:
            A named tuple of the outputs, in the model's order.

        Raises:
            supple.Error: The model can't be compiled, or the inputs don't fit it.
        """
        feeds = {name: _as_stored(value) for name, value in self._by_name(inputs).items()}
        constants = {name: np.asarray(feeds.pop(name)) for name in self._axes if name in feeds}
        shape = {
            name: _free_shape(name, feeds.get(name)) for name in self._unshaped if name in feeds
        }
        key = (shape, {name: (value.dtype, value.tolist()) for name, value in constants.items()})
        compiled = self._compiled
        if compiled is None or compiled[0] != key:
            executable = supple.compile(self._content, shape=shape, constants=constants)
            compiled = self._compiled = (key, supple.VM(executable, self._threads))
        return self._outputs(*map(_as_declared, compiled[1].run(feeds), self._output_types))

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            return dict(inputs)
        values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
        if len(values) != len(self._names):
            raise supple.Error(f"the model takes {len(self._names)} inputs, but got {len(values)}")
        return dict(zip(self._names, values, strict=True))


class Backend(base.Backend):
    """Supple's implementation of `onnx.backend.base.Backend`. Its only device is "CPU"."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Returns whether `device` is "CPU", with or without an index as in "CPU:0"."""
        return device.split(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Returns whether `device` is supported. It does not examine `model`."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Prepares a model for repeated runs.

        Args:
            model: The ONNX model.
            device: Must be "CPU".
            kwargs: `threads` sets the number of threads, as for `supple.VM`. Others are ignored.

        Returns:
            The prepared model, which is compiled at its first run.

        Raises:
            supple.Error: The device is not supported.
        """
        if not cls.supports_device(device):
            raise supple.Error(f'unknown device "{device}": the only one is "CPU"')
        return BackendRep(model, kwargs.get("threads", 0))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Compiles and runs a single ONNX node.

        Args:
            node: The node.
            inputs: A dict of arrays by input name, or a list in the node's order.
            device: Must be "CPU".
            outputs_info: Ignored, since Supple infers the outputs' types.
            kwargs: `opset_version` selects the opset; by default the newest.

        Returns:
            A named tuple of the node's outputs.

        Raises:
            supple.Error: The node or the device is not supported, or the inputs don't fit the node.
        """
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_declaration(name, np.asarray(value)) for name, value in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        newest = 1 if node.domain in ("com.microsoft", "supple") else onnx.defs.onnx_opset_version()
        versions = {"": onnx.defs.onnx_opset_version()}
        versions[node.domain] = kwargs.get("opset_version", newest)
        opsets = [onnx.helper.make_opsetid(*entry) for entry in versions.items()]
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=opsets), inputs, device)


def _values_that_name_axes(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        position = 1 if node.op_type.startswith("Reduce") else _AXES_INPUT.get(node.op_type)
        if position is not None:
            yield from node.input[position : position + 1]
        for attribute in node.attribute:
            yield from _values_that_name_axes(attribute.g)


def _as_stored(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name in _SUB_BYTE_STORAGE:
        return value.astype(_SUB_BYTE_STORAGE[value.dtype.name])
    return value


def _as_declared(value: Any, element_type: int) -> Any:
    if onnx.TensorProto.DataType.Name(element_type).lower() in _SUB_BYTE_STORAGE:
        return value.astype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    return value


def _declares_shape(declared: onnx.TypeProto) -> bool:
    for container in ("sequence_type", "optional_type"):
        if declared.HasField(container):
            return _declares_shape(getattr(declared, container).elem_type)
    return bool(declared.tensor_type.HasField("shape"))


def _free_shape(name: str, value: Any) -> list[str]:
    """A symbol for each axis of an array, or of a list's elements."""
    while isinstance(value, list):
        value = value[0] if value else None
    return [f"{name}_{axis}" for axis in range(np.ndim(value))]


def _declaration(name: str, array: NDArray[Any]) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, element, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
