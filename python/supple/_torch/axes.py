"""Which axes of the inputs vary, and examples at other sizes of those."""

import ast
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from supple._runtime import Error
from supple._torch import trees
from supple._torch.flat_model import Arguments, Input

Sizes = dict[str, int]
Range = tuple[int | None, int | None]
# An input's position, and one of its axes.
Place = tuple[int, int]

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


@dataclass
class Axes:
    inputs: Sequence[Input]
    # A symbol's name, or a formula such as "past + seq".
    names: dict[Place, str] = field(default_factory=dict)
    ranges: dict[str, Range] = field(default_factory=dict)
    # Symbols that are to vary only if the model lets them.
    optional: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        shapes = (", ".join(map(str, self.shape_of(i))) for i in range(len(self.inputs)))
        return ", ".join(f"{x.name}[{shape}]" for x, shape in zip(self.inputs, shapes, strict=True))

    def example_sizes(self) -> Sizes:
        """The size of each symbol. A formula whose symbols are not all axes counts as one."""
        first: dict[str, Place] = {}
        for place, name in self.names.items():
            first.setdefault(name, place)
        sizes = {name: self._example_size(place) for name, place in first.items()}
        plain = {name: size for name, size in sizes.items() if name.isidentifier()}
        sizes = {n: s for n, s in sizes.items() if n in plain or _evaluate(n, plain) is None}
        for place, name in self.names.items():
            if self._example_size(place) != size_of(name, sizes):
                raise Error(
                    f"{self.describe(place)} has the size {self._example_size(place)}, "
                    f'but "{name}" is {size_of(name, sizes)} elsewhere in the example'
                )
        return sizes

    def describe(self, place: Place) -> str:
        return f'axis {place[1]} of "{self.inputs[place[0]].name}"'

    def describe_symbol(self, symbol: str) -> str:
        place = next(place for place, name in self.names.items() if name == symbol)
        return f'{self.describe(place)} ("{symbol}")'

    def describe_sizes(self, sizes: Sizes) -> str:
        return " and ".join(f"{self.describe_symbol(name)} is {n}" for name, n in sizes.items())

    def of(self, position: int) -> list[int]:
        return [axis for owner, axis in self.names if owner == position]

    def allows(self, sizes: Sizes) -> bool:
        for name in set(self.names.values()):
            low, high = self.ranges.get(name, (None, None))
            size = size_of(name, sizes)
            if size < (low or 0) or (high is not None and size > high):
                return False
        return True

    def is_cache_length(self, symbol: str) -> bool:
        places = [place for place, name in self.names.items() if name == symbol]
        return all(self.inputs[i].is_cached and axis > 0 for i, axis in places)

    def shape_of(self, position: int) -> list[int | str]:
        shape = self.inputs[position].example.shape
        return [self.names.get((position, axis), size) for axis, size in enumerate(shape)]

    def resized(self, sizes: Sizes) -> list[torch.Tensor]:
        """The example at those sizes, with floats that differ from row to row."""
        generator = torch.Generator().manual_seed(0)
        tensors = []
        for position, each in enumerate(self.inputs):
            shape = [size_of(size, sizes) for size in self.shape_of(position)]
            tensors.append(_varied(_stretched(each.example, shape), generator))
        return tensors

    def _example_size(self, place: Place) -> int:
        return int(self.inputs[place[0]].example.shape[place[1]])


def size_of(size: int | str, sizes: Mapping[str, Any]) -> Any:
    """An integer, or an expression if the sizes are symbols."""
    if isinstance(size, int):
        return size
    value = sizes[size] if size in sizes else _evaluate(size, sizes)
    assert value is not None
    return value


def parse_dynamic_shapes(arguments: Arguments, shapes: object) -> Axes:
    """Takes the forms that torch.export does, names for Dims, and the names of nested inputs."""
    if isinstance(shapes, list | tuple):
        if len(shapes) > len(arguments.values):
            raise Error(
                f"dynamic_shapes has {len(shapes)} entries, "
                f"but the example has {len(arguments.values)} arguments"
            )
        shapes = dict(zip(arguments.values, shapes, strict=False))
    if not isinstance(shapes, Mapping) or not all(isinstance(key, str) for key in shapes):
        raise Error(f'dynamic_shapes takes a form such as {{"x": {{0: "batch"}}}}, not {shapes!r}')
    axes = Axes(arguments.inputs)
    for key, entry in shapes.items():
        for prefix, dims in _entries(key, entry, arguments.values.get(key)):
            matches = [
                position
                for position, each in enumerate(arguments.inputs)
                if f"{each.name}.".startswith(f"{prefix}.")
            ]
            if dims and not matches:
                known = ", ".join(each.name for each in arguments.inputs)
                raise Error(f'dynamic_shapes names "{prefix}", but the inputs are {known}')
            for position in matches:
                for axis, dim in dims.items():
                    _add_axis(axes, position, axis, dim)
    axes.names = dict(sorted(axes.names.items()))
    return axes


def axes_of_program(program: Any, arguments: Arguments) -> Axes:
    """The axes that were exported as symbols."""
    names = set(program.graph_signature.user_inputs)
    nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
    values = [node.meta.get("val") for node in nodes if node.name in names]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if len(tensors) != len(arguments.inputs):
        raise Error(
            f"the program takes {len(tensors)} tensors, but the example has {len(arguments.inputs)}"
        )
    axes = Axes(arguments.inputs)
    for position, tensor in enumerate(tensors):
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                axes.names[position, axis] = name = str(size.node.expr)
                if bounds := program.range_constraints.get(size.node.expr):
                    axes.ranges[name] = as_range(bounds.lower, bounds.upper)
    return axes


def as_range(low: Any, high: Any) -> Range:
    """PyTorch reasons as if a size were at least 2, so such a bound means nothing."""
    return (int(low) if low > 2 else None, int(high) if high < 2**62 else None)


def default_name(inputs: Sequence[Input], place: Place) -> str:
    return f"{inputs[place[0]].group.replace('.', '_')}_{place[1]}"


def _entries(name: str, entry: Any, example: Any) -> Iterator[tuple[str, dict[int, Any]]]:
    """Each tensor or group of tensors that `entry` describes, with its axes."""
    parts = trees.children(entry) if isinstance(entry, Mapping | list | tuple) else None
    if entry is not None and parts is None:
        raise Error(f'dynamic_shapes takes a form such as {{0: "batch"}} for "{name}": {entry!r}')
    parts = parts or {}
    if any(isinstance(part, Mapping | list | tuple) for part in parts.values()):
        within = trees.children(example) or {}
        keys = within if isinstance(entry, list | tuple) and len(within) == len(parts) else parts
        for key, part in zip(keys, parts.values(), strict=True):
            yield from _entries(f"{name}.{key}", part, within.get(key))
    elif all(key.lstrip("-").isdigit() for key in parts):
        yield name, {int(key): dim for key, dim in parts.items() if dim is not None}
    elif any(dim is not None for dim in parts.values()):
        raise Error(f'dynamic_shapes takes the numbers of axes for "{name}", not {entry!r}')


def _add_axis(axes: Axes, position: int, axis: int, dim: Any) -> None:
    each = axes.inputs[position]
    if not -each.example.ndim <= axis < each.example.ndim:
        raise Error(f'dynamic_shapes names axis {axis} of "{each.name}", which has no such axis')
    place = (position, axis % each.example.ndim)
    hint = getattr(getattr(dim, "type", None), "name", None)
    if isinstance(dim, int) or hint == "STATIC":
        return
    name = dim if isinstance(dim, str) else getattr(dim, "__name__", None)
    if hint in ("AUTO", "DYNAMIC"):
        name = default_name(axes.inputs, place)
    if not name:
        raise Error(f"dynamic_shapes takes a name or a Dim for {axes.describe(place)}: {dim!r}")
    axes.names[place] = name
    if hint == "AUTO":
        axes.optional.append(name)
    low, high = getattr(dim, "min", None) or 0, getattr(dim, "max", None) or 2**63
    if (declared := (int(low) or None, as_range(low, high)[1])) != (None, None):
        axes.ranges[name] = declared


def _evaluate(formula: str, sizes: Mapping[str, Any]) -> Any:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return sizes[name]
            case ast.Constant(int(number)):
                return number
            case ast.BinOp(left, operation, right):
                return _OPERATORS[type(operation)](value(left), value(right))
        raise KeyError(node)

    try:
        return value(ast.parse(formula, mode="eval").body)
    except (SyntaxError, KeyError):
        return None


def _stretched(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Repeats or drops neighbours, so that ids stay valid, and masks and lengths stay sorted."""
    if tensor.numel() == 0:
        return tensor.new_zeros(shape)
    for axis, size in enumerate(shape):
        positions = torch.arange(size, device=tensor.device) * tensor.shape[axis] // max(size, 1)
        tensor = tensor.index_select(axis, positions)
    return tensor.clone()


def _varied(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Keeps signs and zeros, unless all are zero, as examples often are."""
    if not tensor.is_floating_point() or tensor.ndim == 0:
        return tensor
    noise = torch.rand(tensor.shape, generator=generator).to(tensor)
    return tensor * (1 - noise / 2) if tensor.any() else noise
