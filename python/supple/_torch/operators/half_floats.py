"""Operators on 16-bit floats compute in float32, as PyTorch's kernels do.

The exporters would round a number, a size or a scalar tensor to the type of the tensor beside it:

    x / 1e5      Div(x, half(inf))      becomes      Narrow(Div(Cast(x), 1e5))

Narrow gives the result its 16-bit type without rounding it, as for any other intermediate.
Comparisons are the other way round: PyTorch rounds their numbers, and the exporters don't.
"""

import functools
import operator
from typing import Any

import torch

from supple._torch.operators.values import DEFINITIONS, Operand, Value, defines, onnx_type

TYPES = (torch.float16, torch.bfloat16)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_CAST = torch.ops.prims.convert_element_type.default


def narrow(x: Value, dtype: torch.dtype) -> Value:
    return x.apply("supple::Narrow", to=onnx_type(dtype)).typed(dtype)


@functools.cache
def may_take_numbers(name: str) -> bool:
    """One of ATen's operators. Others stay as they are, so a lookup leaves its table in 16 bits."""
    packet = getattr(torch.ops.aten, name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket) or name in (
        "clone",
        "as_strided",
        *COMPARISONS,
    ):
        return False
    kinds = {str(x.type) for schema in packet._schemas.values() for x in schema.arguments}
    numbers = {"number", "float", "Optional[number]", "Optional[float]"}
    overloads = (getattr(packet, each) for each in packet.overloads())
    return (
        any(name in each for each in DEFINITIONS.values())
        or not kinds.isdisjoint(numbers)
        or any(torch.Tag.pointwise in each.tags for each in overloads)
    )


def _compare(name: str, x: Value, other: Operand) -> Any:
    if x.dtype not in TYPES or isinstance(other, Value):
        return NotImplemented
    return getattr(operator, name)(x, other)


for _name in COMPARISONS:
    defines(_name, exporter="torchscript")(functools.partial(_compare, _name))


def widen(graph: torch.fx.Graph) -> None:
    """In a graph of torch.export, before the exporter spells out the promotion of types."""

    def is_half(node: torch.fx.Node) -> bool:
        return getattr(node.meta.get("val"), "dtype", None) in TYPES

    def widened(value: Any) -> Any:
        return value.float() if getattr(value, "dtype", None) in TYPES else value

    for node in list(graph.nodes):
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        is_tuple = isinstance(node.meta.get("val"), tuple | list)
        results = list(filter(is_half, node.users if is_tuple else [node]))
        operands = list(filter(is_half, node.all_input_nodes))
        names_type = any(isinstance(x, torch.dtype) for x in (*node.args, *node.kwargs.values()))
        name = node.target.overloadpacket.__name__
        if name in COMPARISONS and operands and isinstance(node.args[1], int | float):
            node.update_arg(1, torch.tensor(node.args[1]).to(operands[0].meta["val"].dtype).item())
        if names_type or not (results and operands and may_take_numbers(name)):
            continue
        for operand in operands:
            with graph.inserting_before(node):
                cast = graph.call_function(_CAST, (operand,), {"dtype": torch.float32})
            cast.meta = node.meta | {"val": widened(operand.meta["val"])}
            node.replace_input_with(operand, cast)
        for result in results:
            with graph.inserting_after(result):
                narrowed = graph.call_function(narrowing, (), {"dtype": result.meta["val"].dtype})
            result.replace_all_uses_with(narrowed, propagate_meta=True)
            # The program's signature names its outputs.
            result.name, narrowed.name = narrowed.name, result.name
            narrowed.args = (result,)
            result.meta["val"] = widened(result.meta["val"])
        if is_tuple:
            node.meta["val"] = tuple(map(widened, node.meta["val"]))


def narrowing(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Stands for `narrow` in such a graph."""
    return x.to(dtype)
