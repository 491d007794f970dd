"""Hands the definitions to the ONNX exporter of torch.export."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnxscript
import torch
from onnxscript import ir

from supple._torch.operators import half_floats
from supple._torch.operators.numbers import FUNCTIONS
from supple._torch.operators.values import DEFINITIONS, Definition, Graph, Value, called, onnx_type

_DTYPES = {
    onnx_type(dtype): dtype
    for dtype in (
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.uint16, torch.uint32, torch.uint64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    )
}


class NodeList(Graph):
    """Nodes of the onnx_ir package, which torch.export's exporter builds with."""

    def __init__(self, nodes: list[ir.Node]) -> None:
        self.nodes = nodes

    def add_node(
        self, operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> Sequence[Any]:
        domain, _, name = operator.rpartition("::")
        self.nodes.append(ir.node(name, inputs, attributes, domain=domain, num_outputs=outputs))
        return list(self.nodes[-1].outputs)

    def add_constant(self, tensor: torch.Tensor) -> Any:
        return self.add_node("Constant", [], {"value": ir.tensor(tensor)}, 1)[0]

    def value_of(self, handle: ir.Value) -> Value:
        if "number" in handle.meta:
            return Value(self, handle.meta["number"], torch.float64, 0, is_number=True)
        rank = None if handle.shape is None else len(handle.shape)
        return Value(self, handle, _DTYPES[handle.dtype], rank)


def translation_table() -> dict[Any, Callable[..., Any]]:
    table = {key: _translation(each, gives_number=True) for key, each in FUNCTIONS.items()}
    table[half_floats.narrowing] = _translation(half_floats.narrow, gives_number=False)
    for name, definition in DEFINITIONS["export"].items():
        family, _, only = name.partition(".")
        packet = getattr(torch.ops.aten, family)
        overloads = (getattr(packet, each) for each in ([only] if only else packet.overloads()))
        pure = (each for each in overloads if not each._schema.is_mutable)
        table |= dict.fromkeys(pure, _translation(definition, gives_number=False))
    return table


def _translation(definition: Definition, gives_number: bool) -> Callable[..., Any]:
    def translate(*arguments: Any, **keywords: Any) -> Any:
        graph = NodeList(onnxscript.evaluator.default().nodes)

        def given(argument: Any) -> Any:
            if isinstance(argument, list):
                return [given(each) for each in argument]
            return graph.value_of(argument) if isinstance(argument, ir.Value) else argument

        def returned(result: Value) -> ir.Value:
            # The exporter takes Python's floats for float32. Definitions get all the digits.
            is_float = gives_number and result.dtype == torch.float64
            rounded = result.to(torch.float32) if is_float else result
            # This gives the subclass that the exporter's own translations need.
            handle = onnxscript.opset18.Identity(rounded.handle)
            if is_float:
                handle.meta["number"] = result.handle
            return handle

        named = {k: _DTYPES.get(v) if k == "dtype" else given(v) for k, v in keywords.items()}
        results = called(definition, graph, given(list(arguments)), named)
        return returned(results) if isinstance(results, Value) else [*map(returned, results)]

    return translate
