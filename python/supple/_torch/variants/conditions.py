"""What torch.export has assumed of the sizes, and sizes at which that is not so.

A condition is a SymPy expression. Its symbols have the names of the dynamic axes.
"""

import functools
import itertools
import math
import operator
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, free_unbacked_symbols
from torch.utils._sympy.printers import PythonPrinter

from supple._runtime import Error
from supple._torch.axes import Axes, Sizes, size_of
from supple._torch.operators.numbers import FUNCTIONS
from supple._torch.operators.values import Graph, Value

Expression = Any

# Each size up to here is tried, and beyond it those that a condition's constants suggest.
_LONGEST_SCAN = 1100


class Recording:
    """The sizes of one export. It is read afterwards, since exporting adds to it."""

    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        # Each dynamic axis, as PyTorch has it and as the user has named it.
        self._sizes: list[tuple[Any, Expression]] = []
        self._names: dict[Expression, Expression] = {}
        self._environment: Any = None

    def start(self, inputs: Sequence[torch.Tensor]) -> None:
        symbols = {name: symbol(name) for name in self._axes.example_sizes()}
        for (position, axis), name in self._axes.names.items():
            size = inputs[position].shape[axis]
            self._sizes.append((size, size_of(name, symbols)))
            if isinstance(size, torch.SymInt):
                self._names.setdefault(size.node._expr, size_of(name, symbols))
                self._environment = size.node.shape_env

    def named(self, size: Any) -> Expression:
        """One of PyTorch's symbolic numbers, or a plain one, in terms of the axes."""
        expression = size.node.expr if hasattr(size, "node") else sympy.sympify(size)
        return expression.xreplace(self._names)

    def conditions(self) -> list[Expression]:
        """All those on the inputs' sizes. Those on data are nodes of the program."""
        found = [sympy.Eq(name, self.named(size)) for size, name in self._sizes]
        if self._environment is not None:
            asserted = self._environment.deferred_runtime_asserts.values()
            for record in itertools.chain(self._environment.guards, *asserted):
                if not free_unbacked_symbols(record.expr):
                    found.append(record.expr.xreplace(self._names))
        return [each for each in dict.fromkeys(found) if each is not sympy.true]


def symbol(name: str) -> Expression:
    return sympy.Symbol(name, integer=True, nonnegative=True)


def equalities(conditions: Iterable[Expression]) -> dict[Expression, Expression]:
    """The axes that linear equations fix, or tie to others."""
    solved: dict[Expression, Expression] = {}
    for condition in conditions:
        if not isinstance(condition, sympy.Eq):
            continue
        difference = sympy.expand((condition.lhs - condition.rhs).xreplace(solved))
        for axis in sorted(difference.free_symbols, key=str):
            rest, term = difference.as_independent(axis, as_Add=True)
            factor = term / axis
            if factor.is_Integer and (value := -rest / factor).is_integer:
                solved = {x: y.xreplace({axis: value}) for x, y in solved.items()} | {axis: value}
                break
    return solved


@functools.lru_cache(maxsize=1024)
def _predicate(condition: Expression) -> Callable[[Sizes], Any]:
    lookups = {
        x: sympy.Symbol(f"sizes[{x.name!r}]", **x.assumptions0) for x in condition.free_symbols
    }
    code = PythonPrinter().doprint(condition.xreplace(lookups))
    function: Callable[[Sizes], Any] = eval(f"lambda sizes: {code}", {**SYMPY_INTERP, "math": math})
    return function


def hold(conditions: Iterable[Expression], sizes: Sizes) -> bool:
    try:
        return all(_predicate(condition)(sizes) for condition in conditions)
    except (ArithmeticError, ValueError):
        return False


def violations(condition: Expression, start: Sizes, axes: Axes) -> list[Sizes]:
    """Sizes at which it fails, from the least up. One of its axes moves from `start`, or all."""
    constants = {abs(int(atom)) for atom in condition.atoms(sympy.Number) if abs(atom) < 2**40}
    bounds = {bound for name in start for bound in axes.ranges.get(name, ()) if bound}
    tries = {*range(_LONGEST_SCAN), *(2**power for power in range(32)), *start.values(), *bounds}
    for constant in constants:
        tries |= {constant - 1, constant, *((constant // n + 1) * n for n in (1, 2, 8, 64))}
    own = sorted(each.name for each in condition.free_symbols)
    groups = [[name] for name in own] + ([own] if len(own) > 1 else [])
    # Empty inputs come last, since they are the least likely to stand for others.
    ordered = [*sorted(size for size in tries if size > 0), 0]
    settings = (start | dict.fromkeys(group, size) for size in ordered for group in groups)
    return [sizes for sizes in settings if not hold([condition], sizes) and axes.allows(sizes)]


def _folded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


_BY_SYMPY_NAME: dict[str, Any] = {
    name: function
    for names, function in {
        "And": _folded(operator.and_),
        "Or": _folded(operator.or_),
        "Not": operator.invert,
        "Equality": FUNCTIONS[operator.eq],
        "Unequality": FUNCTIONS[operator.ne],
        "StrictLessThan": FUNCTIONS[operator.lt],
        "LessThan": FUNCTIONS[operator.le],
        "StrictGreaterThan": FUNCTIONS[operator.gt],
        "GreaterThan": FUNCTIONS[operator.ge],
        "Add": _folded(FUNCTIONS[operator.add]),
        "Mul": _folded(FUNCTIONS[operator.mul]),
        "Max": _folded(FUNCTIONS[torch.sym_max]),
        "Min": _folded(FUNCTIONS[torch.sym_min]),
        "Abs": abs,
        "Pow PowByNatural FloatPow": FUNCTIONS[operator.pow],
        "FloorDiv CleanDiv": FUNCTIONS[operator.floordiv],
        "Mod PythonMod": FUNCTIONS[operator.mod],
        "IntTrueDiv FloatTrueDiv": FUNCTIONS[operator.truediv],
        "ToFloat": FUNCTIONS[torch.sym_float],
        "FloorToInt floor": FUNCTIONS[math.floor],
        "CeilToInt ceiling": FUNCTIONS[math.ceil],
        "TruncToInt": FUNCTIONS[math.trunc],
        "RoundToInt": FUNCTIONS[round],
        "Where": FUNCTIONS[torch.sym_ite],
        "OpaqueUnaryFn_sqrt": FUNCTIONS[torch._sym_sqrt],
        "BitwiseFn_bitwise_and": lambda a, b: a.apply("BitwiseAnd", b),
        "BitwiseFn_bitwise_or": lambda a, b: a.apply("BitwiseOr", b),
        "Identity": lambda x: x,
    }.items()
    for name in names.split()
}


def computed(expression: Expression, graph: Graph, symbols: Mapping[str, Value]) -> Value:
    """Adds the nodes that compute it at run time."""
    if expression.is_Symbol and expression.name in symbols:
        return symbols[expression.name]
    if expression in (sympy.true, sympy.false):
        return graph.number(bool(expression))
    if expression.is_Integer:
        return graph.number(int(expression))
    if expression.is_Number:
        return graph.number(float(expression))
    if type(expression).__name__ not in _BY_SYMPY_NAME:
        raise Error(f"it has a condition on {expression}, which can't be checked at run time")
    operands = (computed(operand, graph, symbols) for operand in expression.args)
    result: Value = _BY_SYMPY_NAME[type(expression).__name__](*operands)
    return result


def as_text(conditions: Sequence[Expression]) -> str:
    text = " and ".join(PythonPrinter().doprint(condition) for condition in conditions)
    return textwrap.shorten(text, 400, placeholder=" ...")
