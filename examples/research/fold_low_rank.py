"""A pass that folds low-rank updates (LoRA) into weights: x W + x A B s becomes x (W + A B s)."""

from supple import ir

x, bias, scale = ir.wildcard(), ir.is_constant(), ir.is_constant("f32", shape=())
w, a, b = (ir.is_constant("f32", shape=(None, None)) for _ in range(3))
update = x @ a @ b


@ir.rewrite((x @ w + bias | x @ w) + (update * scale | update))
def fold_low_rank(match: ir.Match) -> ir.Value:
    change = match[a].numpy() @ match[b].numpy()
    if scale in match:
        change *= match[scale].numpy()
    y = match[x] @ (match[w].numpy() + change)
    return y + match[bias] if bias in match else y
