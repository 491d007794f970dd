"""Hands the definitions to the ONNX exporter of TorchScript."""

import contextlib
import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import _type_utils, registration

from supple._torch.operators.numbers import FUNCTIONS
from supple._torch.operators.values import DEFINITIONS, Definition, Graph, Value, called

# TorchScript has one name for these on tensors and on Python's numbers.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "floor": math.floor,
    "ceil": math.ceil,
}
_RETYPED = {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max"}
_RETYPED |= {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


def _is_float64_scalar(value: torch.Value) -> bool:
    kind = value.type()
    return isinstance(kind, torch.TensorType) and (kind.dtype(), kind.dim()) == (torch.float64, 0)


class _ScriptGraph(Graph):
    def __init__(self, context: Any) -> None:
        self._context = context

    def add_node(
        self, operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> Sequence[Any]:
        suffixes = {int: "i", list: "i", float: "f", str: "s"}
        named = {f"{name}_{suffixes[type(value)]}": value for name, value in attributes.items()}
        handles = [self._absent() if handle is None else handle for handle in inputs]
        if operator in _RETYPED and all(map(_is_float64_scalar, handles)):
            # The exporter would take these for Python's numbers, and compute in float32.
            axes = self.add_constant(torch.tensor([0]))
            vectors = [self._context.op("Unsqueeze", handle, axes) for handle in handles]
            return [
                self._context.op("Squeeze", self._context.op(operator, *vectors, **named), axes)
            ]
        results = self._context.op(operator, *handles, outputs=outputs, **named)
        if "::" in operator:
            # The exporter infers types only for ONNX's own operators.
            kind = handles[0].type()
            results.setType(kind.with_sizes([None] * kind.dim()) if kind.dim() else kind)
        return [results] if outputs == 1 else list(results)

    def add_constant(self, tensor: torch.Tensor) -> Any:
        return self._context.op("Constant", value_t=tensor)

    def _absent(self) -> Any:
        absent = self._context.op("prim::Constant")
        absent.setType(torch.OptionalType.ofTensor())
        return absent

    def argument(self, original: torch.Value, takes_numbers: bool) -> Any:
        """From TorchScript's own graph, whose constants are not yet rounded."""
        node = original.node()
        if node.kind() == "onnx::Cast" and takes_numbers:
            return self.argument(node.input(), takes_numbers)  # put before a division of integers
        if node.kind() == "prim::ListConstruct":
            return [self.argument(each, takes_numbers=True) for each in node.inputs()]
        if node.kind() == "prim::Constant":
            constant = original.toIValue()
            if not isinstance(constant, torch.Tensor):
                return constant
            if constant.ndim == 0 and takes_numbers:
                return constant.item()
        handle = self._context.env[original]
        if takes_numbers and handle.node().kind() == "onnx::Constant":
            folded = handle.node().t("value")  # as `x.dtype` is
            if folded.ndim == 0 or isinstance(original.type(), torch.ListType):
                return folded.tolist()
        kind = handle.type()
        if not isinstance(kind, torch.TensorType):
            kind = torch.TensorType.get()
        # So does the exporter. Where that is wrong, types clash and Supple refuses the model.
        return Value(self, handle, kind.dtype() or torch.float32, kind.dim())


@contextlib.contextmanager
def registered(opset: int) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name in {*DEFINITIONS["torchscript"], *_ON_NUMBERS}:
            own = registration.registry.get_function_group(f"aten::{name}")
            symbolic = _symbolic(name, own.get(opset) if own else None)
            torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, opset)
            undo.callback(torch.onnx.unregister_custom_op_symbolic, f"aten::{name}", opset)
        yield


def _symbolic(name: str, own: Any) -> Callable[..., Any]:
    def symbolic(context: Any, *handles: Any) -> Any:
        graph, node = _ScriptGraph(context), context.original_node
        results: Any = NotImplemented
        if name in _ON_NUMBERS and _computes_with_floats(node):
            operands = [graph.number(graph.argument(each, True)) for each in node.inputs()]
            # A power of integers is a float too.
            results = FUNCTIONS[_ON_NUMBERS[name]](*(x.to(torch.float64) for x in operands))
        elif definition := DEFINITIONS["torchscript"].get(name):
            results = _apply(definition, graph, list(node.inputs()))
        if results is NotImplemented:
            return own(context, *handles)
        return results.handle if isinstance(results, Value) else [x.handle for x in results]

    return symbolic


def _computes_with_floats(node: torch.Node) -> bool:
    """By now, Python's floats are scalars of float64, and its integers are of int64."""
    if node.kind() in ("aten::floor", "aten::ceil"):
        return bool(node.output().type().scalarType() == "Long")
    return node.inputsSize() == 2 and _is_float64_scalar(node.output())


def _apply(definition: Definition, graph: _ScriptGraph, inputs: list[torch.Value]) -> Any:
    """TorchScript gives all arguments by position, and a type by its number."""

    def dtype_of(number: int | None) -> torch.dtype | None:
        return None if number is None else _type_utils.JitScalarType(number).dtype()

    parameters = dict(inspect.signature(definition).parameters)
    parameters.pop("graph", None)
    tensors = [i for i, each in enumerate(parameters.values()) if each.annotation is Value]
    arguments = [graph.argument(each, i not in tensors) for i, each in enumerate(inputs)]
    keywords = {}
    if "dtype" in parameters and parameters["dtype"].kind is inspect.Parameter.KEYWORD_ONLY:
        *arguments, dtype, _layout, _device, _pin_memory = arguments
        keywords["dtype"] = dtype_of(dtype)
    elif "dtype" in parameters:
        arguments[-1] = dtype_of(arguments[-1])
    return called(definition, graph, arguments, keywords)


def keep_truncations(module: torch.jit.ScriptModule) -> None:
    """The exporter takes `int(x)` for `x`. It becomes `min(max(floor(x), 0), ceil(x))`."""

    def truncations(within: torch.Graph) -> list[torch.Node]:
        casts = within.findAllNodes("aten::Int")
        return [node for node in casts if isinstance(node.input().type(), torch.FloatType)]

    if not truncations(module.inlined_graph):
        return
    graph = module.graph
    # It inlines all calls but those that the exporter knows as a whole.
    torch._C._jit_pass_onnx_function_substitution(graph)
    for node in truncations(graph):
        x = node.input()
        with graph.insert_point_guard(node):
            down, up = graph.insert("aten::floor", [x]), graph.insert("aten::ceil", [x])
            above = graph.insert("prim::max", [down, graph.insertConstant(0)])
            node.output().replaceAllUsesWith(graph.insert("prim::min", [above, up]))
