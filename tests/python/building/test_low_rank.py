"""The example pass that folds low-rank updates into a model's weights."""

import runpy

import numpy as np
import onnx
import pytest

import models
import supple
from built import operators_of
from samples import ROOT
from supple import ir

EXAMPLE = ROOT / "examples/research/fold_low_rank.py"


def with_adapters(model):
    """Adds a LoRA branch to each projection with a square weight, as an export of PEFT has."""
    weights = {each.name: each for each in model.graph.initializer}
    takers = {name: node for node in model.graph.node for name in node.input}
    nodes, after, count = [], {}, 0
    for node in model.graph.node:
        weight = weights.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is not None and weight.dims[0] == weight.dims[1]:
            taker = takers.get(node.output[0])
            is_biased = taker and taker.op_type == "Add" and set(taker.input) & set(weights)
            after[(taker if is_biased else node).output[0]] = node.input[0], weight.dims[0]
        nodes.append(node)
        if node.output[0] not in after:
            continue
        (x, width), y, count = after[node.output[0]], node.output[0], count + 1
        node.output[0] = f"{y}/base"
        adapter = {
            "A": models.normal(width, 4, seed=count, scale=0.1),
            "B": models.normal(4, width, seed=100 + count, scale=0.05),
            "s": np.array(2, np.float32),
        }
        for name, array in adapter.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{y}/{name}"))
        nodes += [
            onnx.helper.make_node("MatMul", [x, f"{y}/A"], [f"{y}/down"]),
            onnx.helper.make_node("MatMul", [f"{y}/down", f"{y}/B"], [f"{y}/up"]),
            onnx.helper.make_node("Mul", [f"{y}/up", f"{y}/s"], [f"{y}/scaled"]),
            onnx.helper.make_node("Add", [f"{y}/base", f"{y}/scaled"], [y]),
        ]
    graph = model.graph
    ordered = onnx.helper.make_graph(nodes, "lora", graph.input, graph.output, graph.initializer)
    model.graph.CopyFrom(ordered)
    return count


def assert_folds(model, adapters, inputs):
    products = operators_of(ir.from_onnx(model)).count("matmul")
    assert with_adapters(model) == adapters
    fold = runpy.run_path(str(EXAMPLE))["fold_low_rank"]
    assert operators_of(fold(ir.from_onnx(model))).count("matmul") == products
    pipeline = supple.Pipeline().insert_before("simplify-graph", "fold-low-rank", fold)
    vm = supple.VM(supple.compile(model, pipeline=pipeline, verify_each=True))
    models.assert_matches_onnxruntime(vm, model.SerializeToString(), inputs)


def test_a_small_model():
    content = models.parse(
        "(float[b,n,16] x) => (float[b,n,16] y)",
        "a = MatMul(x, w)  c = Add(bias, a)  d = Tanh(c)  e = MatMul(d, v)  y = Add(e, x)",
        w=(16, 16),
        bias=(16,),
        v=(16, 16),
    )
    assert_folds(onnx.load_from_string(content), 2, {"x": models.normal(2, 5, 16)})


@pytest.mark.full
def test_a_pretrained_model():
    model = onnx.load(models.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 19))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    assert_folds(model, 24, inputs)
