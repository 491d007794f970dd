"""Descriptions of subgraphs, and the search for them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, overload

import numpy as np

from supple._compiler.ir import Binding, Dim, Operator, TensorType, Value, operators, to_operator
from supple._runtime import Error
from supple.ir._shape import Shape

Found: TypeAlias = "dict[Pattern | Dim, Value | Dim | int]"
# Gives each way to extend what was found so far, so that the value matches.
Search: TypeAlias = "Callable[[Value, Found], Iterator[Found]]"
Operand: TypeAlias = "Pattern | Operator | float"

COMMUTATIVE = {"add", "multiply", "minimum", "maximum", "equal", "and", "or", "xor"}


class Pattern:
    """Describes a value by how it is computed.

    Start from `wildcard` and `is_constant`, and combine them as values are combined: with `+`, `-`,
    `*`, `/`, `@`, `<` and the operators of `ir.ops`. A number matches a constant whose elements all
    have that value, and `a | b` matches either. A pattern that occurs twice matches one value both
    times. The operands of `+`, `*` and other commutative operators match in either order.
    """

    __array_ufunc__ = None

    def __init__(self, search: Search) -> None:
        self._search = search

    def match(self, value: Value) -> Match | None:
        """What the parts of the pattern stand for, if `value` matches it."""
        if not isinstance(value, Value):
            raise Error(f"a pattern matches a value, not {value!r}")
        found = next(self._matches(value, {}), None)
        return None if found is None else Match(value, found)

    def where(self, condition: Callable[[Value], object]) -> Pattern:
        """A pattern that matches only the values for which `condition` is true."""

        def search(value: Value, found: Found) -> Iterator[Found]:
            return (each for each in self._matches(value, found) if condition(value))

        return Pattern(search)

    def used_once(self) -> Pattern:
        """A pattern that matches only a value with no other use."""
        return self.where(lambda value: value.use_count == 1)

    def __or__(self, other: Operand) -> Pattern:
        choices = self, as_pattern(other)
        return Pattern(lambda v, found: (x for each in choices for x in each._matches(v, found)))

    def __neg__(self) -> Pattern:
        return is_op("negate", self)

    def __add__(self, other: Operand) -> Pattern:
        return is_op("add", self, other)

    def __radd__(self, other: Operand) -> Pattern:
        return is_op("add", other, self)

    def __sub__(self, other: Operand) -> Pattern:
        return is_op("subtract", self, other)

    def __rsub__(self, other: Operand) -> Pattern:
        return is_op("subtract", other, self)

    def __mul__(self, other: Operand) -> Pattern:
        return is_op("multiply", self, other)

    def __rmul__(self, other: Operand) -> Pattern:
        return is_op("multiply", other, self)

    def __truediv__(self, other: Operand) -> Pattern:
        return is_op("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Pattern:
        return is_op("divide", other, self)

    def __matmul__(self, other: Operand) -> Pattern:
        return is_op("matmul", self, other)

    def __pow__(self, other: Operand) -> Pattern:
        return self._of_call("**", (self, other), {})

    def __lt__(self, other: Operand) -> Pattern:
        return is_op("less", self, other)

    def __le__(self, other: Operand) -> Pattern:
        return is_op("less_equal", self, other)

    def __gt__(self, other: Operand) -> Pattern:
        return is_op("less", other, self)

    def __ge__(self, other: Operand) -> Pattern:
        return is_op("less_equal", other, self)

    @staticmethod
    def _of_call(
        op: Operator | str, operands: Sequence[Operand], attributes: Mapping[str, object]
    ) -> Pattern:
        """What calling an operator or a function gives, if an operand is a pattern."""
        if isinstance(op, str) and op not in operators():
            raise Error(f"{op} is not one operator, so a pattern must spell out what it builds")
        return is_op(op, *operands, **attributes)

    def _matches(self, value: Value, found: Found) -> Iterator[Found]:
        if self not in found:
            yield from self._search(value, {**found, self: value})
        elif found[self] is value:
            yield found


class Match:
    """What a pattern found.

    Indexing it with a part of the pattern gives that part's value, and with a symbol from a
    `wildcard`'s shape gives that size. `in` tells which side of a `|` matched.
    """

    def __init__(self, root: Value, found: Found) -> None:
        self._root = root
        self._found = found
        self._reasons: list[str] = []

    @property
    def root(self) -> Value:
        """The value that matched the whole pattern."""
        return self._root

    def decline(self, reason: str) -> None:
        """Says why a rule leaves the match alone, for `explain`. Return its result, None."""
        self._reasons.append(str(reason))

    @overload
    def __getitem__(self, part: Pattern) -> Value: ...
    @overload
    def __getitem__(self, part: Dim) -> Dim | int: ...
    def __getitem__(self, part: Pattern | Dim) -> Value | Dim | int:
        if part not in self:
            raise Error("that is no part of the pattern, or is in a side of | that did not match")
        return self._found[part]

    def __contains__(self, part: object) -> bool:
        return part in self._found


def wildcard(dtype: object = None, shape: Sequence[Dim | int | None] | None = None) -> Pattern:
    """A pattern that matches any value, or any tensor of that type and shape.

    Args:
        dtype: The element type.
        shape: For each axis: its size, None for any, or a symbol. A symbol matches any size, but
            the same one wherever it occurs in the pattern.
    """
    wanted = TensorType("f32" if dtype is None else dtype, () if shape is None else shape)
    if any(isinstance(size, Dim) and size.name is None for size in wanted.shape):
        raise Error(f"a pattern's sizes are integers, symbols or None, unlike in {wanted.shape}")

    def search(value: Value, found: Found) -> Iterator[Found]:
        if (dtype is not None or shape is not None) and not isinstance(value.type, TensorType):
            return
        if dtype is not None and value.dtype != wanted.dtype:
            return
        if shape is not None:
            if value.ndim != len(wanted.shape):
                return
            for size, actual in zip(wanted.shape, value.shape, strict=True):
                known = found.setdefault(size, actual) if isinstance(size, Dim) else size
                if known is not None and Shape([actual]) != (known,):
                    return
        yield found

    return Pattern(search)


def is_constant(dtype: object = None, shape: Sequence[Dim | int | None] | None = None) -> Pattern:
    """As `wildcard`, but it matches only constants, whose elements `Value.numpy` gives.

    As an operand it also matches what is computed from constants alone, such as a transposed
    weight. As the whole pattern it matches just the stored ones, so that none is rewritten twice.
    """
    typed = wildcard(dtype, shape)

    def search(value: Value, found: Found) -> Iterator[Found]:
        is_root = next(iter(found.values())) is value
        producer = value.producer
        if producer and (producer.op == "constant" or (not is_root and value.is_constant)):
            yield from typed._search(value, found)

    return Pattern(search)


def is_op(op: Operator | str, *operands: Operand, **attributes: object) -> Pattern:
    """A pattern that matches the first result of an operator.

    Args:
        op: The operator, or its name.
        operands: A pattern for each of its operands. Without any, it may have any operands.
        attributes: Values that its attributes must have; the others may have any. An axis matches
            whether it counts from the front or the end.
    """
    operator = to_operator(op)._with(**attributes)
    wanted = {name: operator.attributes[name] for name in attributes}
    parts = [as_pattern(each) for each in operands]

    def search(value: Value, found: Found) -> Iterator[Found]:
        binding = value.producer
        if binding is None or binding.op != operator or binding.results[0] is not value:
            return
        if not all(_has_attribute(binding, *each) for each in wanted.items()):
            return
        if not parts:
            yield found
        elif len(parts) == len(binding.args):
            yield from _match_all(parts, binding.args, found)
            if operator.name in COMMUTATIVE:
                yield from _match_all(parts, binding.args[::-1], found)

    return Pattern(search)


def as_pattern(operand: Operand) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if isinstance(operand, Operator):
        return is_op(operand)
    if isinstance(operand, bool):
        raise Error(f"a pattern has no {operand}\nnote: == compares patterns; use ir.ops.equal")
    if isinstance(operand, numbers.Real):
        # A number that 16 bits can't hold is an f32 constant, which is narrowed.
        constant = is_constant().where(lambda value: _is_filled_with(value, operand))
        return constant | is_op("narrow", constant)
    raise Error(f"a pattern is made of patterns, operators and numbers, not {operand!r}")


def _is_filled_with(value: Value, number: float) -> bool:
    elements = value.numpy()
    if value.dtype.is_float and value.dtype != "f64":
        elements, number = elements.astype(np.float32), float(np.float32(number))
    return elements.size > 0 and bool(np.all(elements == number))


def _has_attribute(binding: Binding, name: str, wanted: object) -> bool:
    sides = [np.asarray(each, object) for each in (binding.attributes[name], wanted)]
    if name in ("axis", "axes") and binding.args and (rank := binding.args[0].ndim):
        sides = [np.sort([x + rank * (x < 0) for x in each.flat]) for each in sides]
    return bool(sides[0].tolist() == sides[1].tolist())


def _match_all(parts: Sequence[Pattern], values: Sequence[Value], found: Found) -> Iterator[Found]:
    if not parts:
        yield found
        return
    for each in parts[0]._matches(values[0], found):
        yield from _match_all(parts[1:], values[1:], each)
