"""`as_strided` reads a tensor's memory, but the exporters read its elements in row-major order."""

import torch

from supple._runtime import Error
from supple._torch.operators.values import Size, Value, defines

REFUSAL = "as_strided can be converted only for a tensor that is known to fill its memory"


@defines("as_strided", exporter="export")
def as_strided(
    x: Value, sizes: list[Size], strides: list[Size], offset: "Size | None" = None
) -> Value:
    """Once the two orders are the same."""
    places = x.graph.number(0 if offset is None else offset)
    for size, stride in zip(sizes, strides, strict=True):
        places = places.unsqueeze(-1) + x.graph.number(size).positions() * stride
    return x.apply("Reshape", [-1]).apply("Gather", places, axis=0)


def put_in_memory_order(graph: torch.fx.Graph) -> None:
    """Transposes each operand of `as_strided`, so that the two orders are the same."""
    aten = torch.ops.aten
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        source, _, _, *offset = node.args
        x = source.meta["val"]
        strides = [each if isinstance(each, int) else each.node.hint or 0 for each in x.stride()]
        order = sorted(range(x.ndim), key=strides.__getitem__, reverse=True)
        # An offset counts from the start of the memory, if it is given.
        is_shifted = offset not in ([], [None]) and x.storage_offset() != 0
        if is_shifted or not x.permute(order).is_contiguous():
            raise Error(REFUSAL)
        with graph.inserting_before(node):
            transposed = graph.call_function(aten.permute.default, (source, order))
        transposed.meta = node.meta | {"val": x.permute(order)}
        node.update_arg(0, transposed)
