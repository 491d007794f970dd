"""A pass: (x A) B becomes x (A B), where A and B are constants and that is less work."""

import numpy as np

import supple
from supple import ir

x = ir.wildcard()
first, second = ir.is_constant("f32", (None, None)), ir.is_constant("f32", (None, None))


@ir.rewrite(x @ first @ second)
def merge_products(match: ir.Match) -> ir.Value | None:
    a, b = match[first].numpy(), match[second].numpy()
    if a.shape[0] * b.shape[1] >= a.size + b.size:
        return match.decline("the merged matrix is no smaller")
    return match[x] @ (a @ b)


builder = ir.BlockBuilder()
rows = builder.parameter("x", ir.f32("n", 2))
widen, narrow = np.arange(8, dtype=np.float32).reshape(2, 4), np.ones((4, 2), np.float32)
model = builder.finish(rows @ widen @ narrow)
print(merge_products(model))

pipeline = supple.Pipeline().insert_after("simplify-graph", "merge-products", merge_products)
vm = supple.VM(supple.compile(model, pipeline=pipeline, verify_each=True))
data = np.ones((3, 2), np.float32)
np.testing.assert_allclose(vm(data), data @ widen @ narrow)
