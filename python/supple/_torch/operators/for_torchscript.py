"""Hands the definitions to the ONNX exporter of TorchScript."""

import contextlib
import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import _type_utils, registration

from supple._runtime import Error
from supple._torch.operators import half_floats, strides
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


def _dtype_of(value: torch.Value) -> torch.dtype | None:
    kind = value.type()
    # A string passes for a tensor of an unknown type.
    is_typed = isinstance(kind, torch.TensorType) and kind.scalarType() != "UNKNOWN_SCALAR"
    return kind.dtype() if is_typed else None


def _is_float64_scalar(value: torch.Value) -> bool:
    return bool(_dtype_of(value) == torch.float64 and value.type().dim() == 0)


class _ScriptGraph(Graph):
    def __init__(self, context: Any) -> None:
        self._context = context
        # Operands in 16 bits, and what stands for them in float32.
        self._replaced: dict[torch.Value, torch.Value] = {}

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
            if operator == "supple::Narrow":
                to = _type_utils.JitScalarType.from_onnx_type(attributes["to"])
                results.setType(kind.with_dtype(to.dtype()))
            else:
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
        return self.value_of(self._replaced.get(handle, handle))

    def value_of(self, handle: torch.Value) -> Value:
        rank = handle.type().dim() if isinstance(handle.type(), torch.TensorType) else None
        # So does the exporter. Where that is wrong, types clash and Supple refuses the model.
        return Value(self, handle, _dtype_of(handle) or torch.float32, rank)

    def widen(self, handles: Sequence[torch.Value]) -> tuple[list[Any], torch.dtype | None]:
        """Also gives the 16-bit type that the operands are promoted to, if they are."""
        tensors = [self.value_of(x) for x in handles if _dtype_of(x) is not None]
        floats = [x for x in tensors if x.dtype.is_floating_point]
        # A constant may be one of Python's numbers.
        scalars = [x for x in floats if x.handle.node().kind() != "onnx::Constant"]
        types = {x.dtype for x in [x for x in floats if x.known_rank != 0] or scalars}
        if len(types) != 1 or (half := types.pop()) not in half_floats.TYPES:
            return list(handles), None
        self._replaced = {x.handle: x.to(torch.float32).handle for x in floats if x.dtype == half}
        return [self._replaced.get(x, x) for x in handles], half

    def narrowed(self, handle: torch.Value | None, half: torch.dtype | None) -> Any:
        if half is None or handle is None or (x := self.value_of(handle)).dtype != torch.float32:
            return handle
        return half_floats.narrow(x, half).handle


@contextlib.contextmanager
def registered(opset: int) -> Iterator[None]:
    known = registration.registry
    names = (
        x.removeprefix("aten::") for x in known.all_functions() if known.is_registered_op(x, opset)
    )
    with contextlib.ExitStack() as undo:
        for name in {
            *DEFINITIONS["torchscript"],
            *_ON_NUMBERS,
            *filter(_is_widened, names),
            "as_strided",
        }:
            own = known.get_function_group(f"aten::{name}")
            symbolic = _symbolic(name, own.get(opset) if own else None)
            torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, opset)
            undo.callback(torch.onnx.unregister_custom_op_symbolic, f"aten::{name}", opset)
        yield


def _is_widened(name: str) -> bool:
    """Not if an argument may choose the result's type."""
    if not half_floats.may_take_numbers(name):
        return False
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    return not any(each.name == "dtype" for schema in schemas for each in schema.arguments)


def _symbolic(name: str, own: Any) -> Callable[..., Any]:
    def symbolic(context: Any, *handles: Any, **attributes: Any) -> Any:
        graph, node = _ScriptGraph(context), context.original_node
        if name == "as_strided" and not _is_in_memory_order(node):
            raise Error(strides.REFUSAL)
        inputs, half = graph.widen(handles) if _is_widened(name) else (handles, None)
        results: Any = NotImplemented
        if name in _ON_NUMBERS and _computes_with_floats(node):
            operands = [graph.number(graph.argument(each, True)) for each in node.inputs()]
            # A power of integers is a float too.
            results = FUNCTIONS[_ON_NUMBERS[name]](*(x.to(torch.float64) for x in operands))
        elif definition := DEFINITIONS["torchscript"].get(name):
            results = _apply(definition, graph, list(node.inputs()))
        if results is NotImplemented:
            results = own(context, *inputs, **attributes)
        listed = results if isinstance(results, list | tuple) else [results]
        return [graph.narrowed(x.handle if isinstance(x, Value) else x, half) for x in listed]

    return symbolic


def _is_in_memory_order(as_strided: torch.Node) -> bool:
    """A trace knows its operand's strides, but not its offset."""
    x, _, _, offset = as_strided.inputs()
    kind = x.type()
    is_contiguous = kind.strides() is not None and kind.strides() == kind.contiguous().strides()
    return bool(is_contiguous and offset.node().mustBeNone())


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
