"""Tells whether two exports compute the same, though they were made at different sizes.

Many conditions only choose between a view and a copy. An export where one fails then has the same
operators, arguments and shapes, apart from copies. That proves the condition irrelevant.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree

from supple._torch.variants import conditions
from supple._torch.variants.conditions import Expression, Recording

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NO_END = 2**63 - 1
_COPIES = {"alias", "clone", "contiguous", "detach", "lift_fresh_copy"}
# Their results' shapes say all, however the arguments spell those.
_BY_SHAPE = {"view": "reshape", "_unsafe_view": "reshape", "reshape": "reshape", "expand": "expand"}


def weights_of(program: torch.export.ExportedProgram) -> dict[str, Hashable]:
    """A key for each of its tensors, by name. Equal keys mean equal contents while it lives."""

    def key(tensor: torch.Tensor, content: Hashable) -> Hashable:
        return tensor.dtype, tuple(tensor.shape), tensor.stride(), content

    def digest(tensor: torch.Tensor) -> bytes:
        flat = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
        return hashlib.sha256(flat.numpy()).digest()

    # The model may make constants anew for each export.
    made = {name: key(x, digest(x)) for name, x in program.constants.items()}
    return {name: key(x, x.data_ptr()) for name, x in program.state_dict.items()} | made


def assertions_of(program: torch.export.ExportedProgram) -> dict[str, str]:
    """The conditions on sizes from data, by the names of the nodes that compute them."""
    unused = {node.name: node.meta.get("val") for node in program.graph.nodes if not node.users}
    return {
        name: str(value)
        for name, value in unused.items()
        if isinstance(value, torch.SymBool) and free_unbacked_symbols(value.node._expr)
    }


class Fingerprint:
    def __init__(self, program: torch.export.ExportedProgram, recording: Recording) -> None:
        self._program = program
        self._recording = recording

    def covers(self, other: "Fingerprint") -> bool:
        """Whether this graph is the other, at all the sizes that the other was made for."""
        equalities = conditions.equalities(other._recording.conditions())
        return self._words(equalities) == other._words(equalities)

    def _words(self, equalities: Mapping[Expression, Expression]) -> list[Any]:
        @functools.cache
        def normal(size: Expression) -> Expression:
            return sympy.expand(size.xreplace(equalities))

        weights = weights_of(self._program)
        inputs = {
            spec.arg.name: weights.get(spec.target, spec.arg.name)
            for spec in self._program.graph_signature.input_specs
        }
        module = self._program.graph_module
        words = _words_of(module, inputs, lambda size: normal(self._recording.named(size)))
        return [*words, *assertions_of(self._program).values()]


def _words_of(
    module: torch.fx.GraphModule, inputs: Mapping[str, Any], normal: Callable[[Any], Expression]
) -> Iterator[Any]:
    labels: dict[torch.fx.Node, Hashable] = {}
    numbers = itertools.count()

    def word(leaf: Any) -> Any:
        if isinstance(leaf, torch.fx.Node):
            return labels[leaf] if leaf in labels else word(leaf.meta["val"])
        if isinstance(leaf, torch.Tensor):
            return leaf.dtype, [normal(size) for size in leaf.shape]
        return normal(leaf) if isinstance(leaf, _NUMBERS) or type(leaf) is int else repr(leaf)

    for node in module.graph.nodes:
        result = node.meta.get("val")
        name = getattr(node.target, "__name__", node.op)
        family = name.partition(".")[0]
        if isinstance(result, (*_NUMBERS, int, float)) and family != "_local_scalar_dense":
            continue  # It shows as an expression, where it is used.
        if node.op == "placeholder" and node.name in inputs:
            labels[node] = ("input", inputs[node.name])
            if isinstance(result, torch.Tensor) and isinstance(inputs[node.name], str):
                yield word(result)  # It shows which axes this export has taken for one.
            continue
        if family in (*_COPIES, *_BY_SHAPE, "slice"):
            source = node.args[0]
            is_whole = family != "slice" or _takes_all(word, *node.args)
            if is_whole and word(result) == word(source.meta["val"]):
                labels[node] = labels[source]
                continue
        labels[node] = ("result", next(numbers))
        if node.op == "get_attr":
            yield from _words_of(getattr(module, node.target), {}, normal)
        arguments = node.args[:1] if family in _BY_SHAPE else (node.args, node.kwargs)
        leaves, structure = _pytree.tree_flatten(arguments)
        yield _BY_SHAPE.get(family, name), structure
        yield from map(word, leaves)
        if node.op != "output":
            yield from map(word, _pytree.tree_leaves(result))


def _takes_all(
    word: Callable[[Any], Any], x: Any, dim: int = 0, start: Any = 0, end: Any = None, step: Any = 1
) -> bool:
    """By a slice's bounds. Its shape won't do, since that may rest on its export's conditions."""
    size = word(x.meta["val"].shape[dim])
    first, last = word(start or 0), size if end is None else word(end)
    starts = first == 0 or (first + size).is_nonpositive
    return bool(word(step) == 1 and starts and (last == _NO_END or (last - size).is_nonnegative))
