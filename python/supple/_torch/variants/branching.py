"""Joins a model's variants into one ONNX model, which picks one by the sizes of its inputs.

    Check(case 1 or case 2 or case 3)
    If(case 1 or case 2) { variant 1 } else { variant 2 }

The variants share their weights.
"""

from collections.abc import Hashable, Sequence

import onnx
import sympy
import torch
from onnx_ir.passes import common as passes
from onnxscript import ir

from supple._torch.axes import Axes, size_of
from supple._torch.exporting import OPSET
from supple._torch.operators.for_export import NodeList
from supple._torch.operators.values import Value
from supple._torch.variants import conditions
from supple._torch.variants.fingerprint import assertions_of, weights_of
from supple._torch.variants.search import Variant


def join(variants: Sequence[Variant], axes: Axes) -> ir.Model:
    """Takes the variants' own models apart."""
    inputs = [ir.Value(name=each.name) for each in axes.inputs]
    graph = NodeList([])
    sizes = _sizes(graph, inputs, axes)
    _check_covered(variants, graph, sizes)
    choices = [conditions.computed(_region(each), graph, sizes) for each in variants[:-1]]

    weights: dict[Hashable, ir.Value] = {}
    bodies = [_body(each, f"variant{i}", inputs, weights) for i, each in enumerate(variants)]
    nodes, results = bodies.pop()
    for choice, body in reversed(list(zip(choices, bodies, strict=True))):
        branches = {"then_branch": _branch(*body), "else_branch": _branch(nodes, results)}
        nodes = [ir.node("If", [choice.handle], branches, num_outputs=len(results))]
        results = list(nodes[0].outputs)
    main = ir.Graph(
        inputs,
        results,
        nodes=graph.nodes + nodes,
        initializers=list(weights.values()),
        opset_imports={"": OPSET, "supple": 1},
        name="main",
    )
    model = ir.Model(main, ir_version=variants[0].model.ir_version)
    _name_values(main)
    return model


def restrict(model: onnx.ModelProto, variant: Variant, axes: Axes) -> None:
    """Has another exporter's model refuse the sizes that the variant is not for."""
    graph = NodeList([])
    inputs = [ir.Value(name=each.name) for each in axes.inputs]
    _check_covered([variant], graph, _sizes(graph, inputs, axes))
    checks = ir.Graph([], [], nodes=graph.nodes)
    _name_values(checks)
    for node in reversed(checks):
        model.graph.node.insert(0, ir.to_proto(node))
    if all(each.domain != "supple" for each in model.opset_import):
        model.opset_import.add(domain="supple", version=1)


def _region(variant: Variant) -> conditions.Expression:
    return sympy.Or(*(sympy.And(*case) for case in variant.cases))


def _check_covered(variants: Sequence[Variant], graph: NodeList, sizes: dict[str, Value]) -> None:
    if (covered := sympy.Or(*map(_region, variants))) is not sympy.true:
        assumed = conditions.as_text(variants[0].cases[0])
        message = f"torch.export assumed {assumed}, and has no other graph for {', '.join(sizes)} ="
        _check(conditions.computed(covered, graph, sizes), message, *sizes.values())


def _check(condition: Value, message: str, *shown: Value) -> None:
    condition.apply_for(0, "supple::Check", *shown, message=message)


def _sizes(graph: NodeList, inputs: list[ir.Value], axes: Axes) -> dict[str, Value]:
    """Each symbol's. An axis with a formula is checked against it, as conditions rely on that."""
    symbols = axes.example_sizes()
    found = {p: Value(graph, inputs[p[0]], torch.float32).size(p[1]) for p in axes.names}
    sizes = {name: found[place] for place, name in axes.names.items() if name in symbols}
    for place, name in axes.names.items():
        if name not in symbols:
            formula = size_of(name, {each: conditions.symbol(each) for each in symbols})
            wanted = conditions.computed(formula, graph, sizes)
            message = f"{axes.describe(place)} must have the size {name}, but these are"
            _check(found[place] == wanted, message, found[place], wanted)
    return sizes


def _body(
    variant: Variant, name: str, inputs: list[ir.Value], weights: dict[Hashable, ir.Value]
) -> tuple[list[ir.Node], list[ir.Value]]:
    graph = variant.model.graph
    keys = weights_of(variant.program)
    count = len(graph.outputs)
    values = {output.name: output for node in graph for output in node.outputs}
    # The exporter has dropped the assertions on sizes from data, but still computes their truth.
    asserted = assertions_of(variant.program)
    graph.outputs.extend(values[each] for each in asserted)
    passes.InlinePass()(variant.model)
    passes.RemoveUnusedNodesPass()(variant.model)
    ending = NodeList([ir.node("Identity", [result]) for result in graph.outputs[:count]])
    for truth, text in zip(graph.outputs[count:], asserted.values(), strict=True):
        _check(Value(ending, truth, torch.bool), f"torch.export assumed {text} of a size from data")
    graph.outputs.clear()
    for own, shared in zip(graph.inputs, inputs, strict=True):
        own.replace_all_uses_with(shared)
    for key, own in list(graph.initializers.items()):
        del graph.initializers[key]
        own.name = f"{name}.{key}"
        own.replace_all_uses_with(weights.setdefault(keys.get(key, (name, key)), own))
    nodes = list(graph)
    graph.remove(nodes)
    return nodes + ending.nodes, [copy.outputs[0] for copy in ending.nodes[:count]]


def _branch(nodes: list[ir.Node], results: list[ir.Value]) -> ir.Graph:
    return ir.Graph([], results, nodes=nodes, name="branch")


def _name_values(main: ir.Graph) -> None:
    """Names must differ across the variants, and from those that the inputs and results get."""
    values = list(main.initializers.values())
    for graph in [main, *main.subgraphs()]:
        values += [] if graph is main else [*graph.inputs, *graph.initializers.values()]
        values += [output for node in graph for output in node.outputs]
    for number, value in enumerate(values):
        value.name = f"{value.name}:{number}"
