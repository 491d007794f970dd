"""Builds ONNX nodes from expressions, in the graph of whichever exporter is at work."""

import abc
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import onnx
import torch

from supple._runtime import Error

Operand: TypeAlias = "Value | int | float"
Size: TypeAlias = "Value | int"


class Graph(abc.ABC):
    """A handle is the exporter's own kind of value. An input that is left out is None."""

    @abc.abstractmethod
    def add_node(
        self, operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> Sequence[Any]:
        """`operator` is a name such as "Add", or "supple::Check"."""

    @abc.abstractmethod
    def add_constant(self, tensor: torch.Tensor) -> Any: ...

    def constant(self, numbers: Any, dtype: torch.dtype) -> "Value":
        tensor = torch.tensor(numbers, dtype=dtype, device="cpu")
        return Value(self, self.add_constant(tensor), dtype, tensor.ndim)

    def number(self, number: Operand) -> "Value":
        """In the type that Python computes with."""
        if isinstance(number, Value):
            return number
        dtype = {bool: torch.bool, int: torch.int64, float: torch.float64}[type(number)]
        return replace(self.constant(number, dtype), is_number=True)

    def vector(self, sizes: Sequence[Size]) -> "Value":
        if not any(isinstance(size, Value) for size in sizes):
            return self.constant(list(sizes), torch.int64)
        first, *rest = (self.number(size).to(torch.int64).reshape([1]) for size in sizes)
        return first.apply("Concat", *rest, axis=0)


@dataclass(frozen=True, eq=False)
class Value:
    """The operators have Python's meaning. A number takes the type of the value beside it."""

    graph: Graph
    handle: Any
    dtype: torch.dtype
    # Only an operator's arguments are sure to have one.
    known_rank: int | None = None
    # It stands for one of Python's numbers, and so yields to a tensor's type.
    is_number: bool = False

    @property
    def rank(self) -> int:
        if self.known_rank is None:
            raise Error("the exporter does not know the rank of a tensor")
        return self.known_rank

    def apply_for(self, outputs: int, operator: str, *others: Any, **attributes: Any) -> list[Any]:
        """A list among `others` becomes a vector of integers. The results claim this one's type."""
        handles = [self.handle]
        for other in others:
            if isinstance(other, list):
                other = self.graph.vector(other)
            elif isinstance(other, int | float):
                other = self.like(other)
            handles.append(None if other is None else other.handle)
        results = self.graph.add_node(operator, handles, attributes, outputs)
        return [Value(self.graph, result, self.dtype) for result in results]

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        result: Value = self.apply_for(1, operator, *others, **attributes)[0]
        return result

    def typed(self, dtype: torch.dtype) -> "Value":
        """Corrects the type that a result claims."""
        return replace(self, dtype=dtype)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        cast = self.apply("Cast", to=onnx_type(dtype))
        return Value(self.graph, cast.handle, dtype, self.known_rank)

    def like(self, other: Operand) -> "Value":
        if isinstance(other, Value):
            return other.to(self.dtype)
        return self.graph.constant(other, self.dtype)

    def floating(self) -> "Value":
        return self if self.dtype.is_floating_point else self.to(torch.get_default_dtype())

    def shape(self, start: int = 0, end: int | None = None) -> "Value":
        # TorchScript's exporter folds Shape without regard to its bounds.
        sizes = self.apply("Shape").typed(torch.int64)
        if (start, end) == (0, None):
            return sizes
        return sizes.apply("Slice", [start], [2**31 if end is None else end])

    def size(self, axis: int) -> "Value":
        return self.shape().apply("Gather", axis, axis=0)

    def reshape(self, sizes: "Sequence[Size] | Value") -> "Value":
        return self.apply("Reshape", sizes, allowzero=1)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.apply("Unsqueeze", list(axes)) if axes else self

    def reduce(self, name: str, axes: Sequence[int], keep: bool = False) -> "Value":
        """Over all axes, if none is named."""
        return self.apply(f"Reduce{name}", *([list(axes)] if axes else []), keepdims=int(keep))

    def positions(self) -> "Value":
        """0, 1 and so on, below this integer."""
        return self.like(0).apply("Range", self, 1)

    def is_nan(self) -> "Value":
        return ~self._compare("Equal", self)

    def _compare(self, operator: str, other: Operand) -> "Value":
        return self.apply(operator, other).typed(torch.bool)

    def __eq__(self, other: Any) -> "Value":  # type: ignore[override]
        return self._compare("Equal", other)

    def __ne__(self, other: Any) -> "Value":  # type: ignore[override]
        return ~self._compare("Equal", other)

    def __lt__(self, other: Operand) -> "Value":
        return self._compare("Less", other)

    def __le__(self, other: Operand) -> "Value":
        return self._compare("LessOrEqual", other)

    def __gt__(self, other: Operand) -> "Value":
        return self._compare("Greater", other)

    def __ge__(self, other: Operand) -> "Value":
        return self._compare("GreaterOrEqual", other)

    def __bool__(self) -> bool:
        raise Error("an argument that must be a constant is computed")

    def __invert__(self) -> "Value":
        return self.apply("Not")

    def __and__(self, other: Operand) -> "Value":
        return self.apply("And", other)

    def __or__(self, other: Operand) -> "Value":
        return self.apply("Or", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __abs__(self) -> "Value":
        return self.apply("Abs")

    def __add__(self, other: Operand) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: Operand) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        """Of floats."""
        return self.apply("Div", other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.like(other) / self

    def __mod__(self, other: Operand) -> "Value":
        # Supple's Mod has the divisor's sign for floats too, as ONNX's newer ones do.
        return self.apply("Mod", other)

    def __floordiv__(self, other: Operand) -> "Value":
        divisor = self.like(other)
        if not self.dtype.is_floating_point:
            quotient = self.apply("Div", divisor)
            rest = self - quotient * divisor
            rounded_up = ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))
            return where(rounded_up, quotient - 1, quotient)
        # The rounded quotient may be a whole number where the true one is not, as for 1 // 0.1.
        rest = self.apply("Mod", divisor, fmod=1)
        quotient = (self - rest) / divisor
        quotient = where((rest != 0) & ((rest < 0) != (divisor < 0)), quotient - 1, quotient)
        return where(divisor == 0, self / divisor, quotient.apply("Round"))


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    typed = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(typed, Value)
    return condition.apply("Where", typed.like(if_true), typed.like(if_false)).typed(typed.dtype)


def promoted(*operands: Operand) -> list[Value]:
    """In the one type that PyTorch would compute with."""

    def stand_in(operand: Operand) -> Any:
        if not isinstance(operand, Value):
            return operand
        if operand.is_number:
            return torch.zeros((), dtype=operand.dtype).item()
        return torch.zeros(() if operand.known_rank == 0 else 1, dtype=operand.dtype)

    def combined(a: Any, b: Any) -> torch.Tensor:
        rank = max(getattr(each, "ndim", 0) for each in (a, b))
        return torch.zeros([1] * rank, dtype=torch.result_type(a, b))

    least = torch.tensor(False)
    dtype = functools.reduce(combined, map(stand_in, operands), least).dtype
    graph = graph_of(operands)
    return [x.to(dtype) if isinstance(x, Value) else graph.constant(x, dtype) for x in operands]


def graph_of(operands: Sequence[Any]) -> Graph:
    return next(operand.graph for operand in operands if isinstance(operand, Value))


def onnx_type(dtype: torch.dtype) -> int:
    name = str(dtype).removeprefix("torch.").upper()
    return int(getattr(onnx.TensorProto, {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}.get(name, name)))


Definition = Callable[..., Any]
_Defined = TypeVar("_Defined", bound=Definition)
# For each exporter, by the name of one of ATen's operators. All overloads, unless it names one.
DEFINITIONS: dict[str, dict[str, Definition]] = {"export": {}, "torchscript": {}}


def defines(*names: str, exporter: str | None = None) -> Callable[[_Defined], _Defined]:
    """The function takes the operator's arguments, by the positions and keywords of its schema.

    If its first parameter is `graph`, it gets that before them. For TorchScript it may return
    NotImplemented, where that exporter's own translation is right.
    """

    def register(definition: _Defined) -> _Defined:
        for each in [exporter] if exporter else DEFINITIONS:
            DEFINITIONS[each].update(dict.fromkeys(names, definition))
        return definition

    return register


def called(
    definition: Definition, graph: Graph, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    takes_graph = next(iter(inspect.signature(definition).parameters)) == "graph"
    return definition(*[graph] * takes_graph, *arguments, **keywords)
