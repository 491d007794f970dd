"""Builds a model node by node. ONNX Runtime evaluates each at once, and so gives the shapes."""

import random
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper

MOST_ELEMENTS = 40_000


class Inapplicable(Exception):
    """The step does not suit the values that there are."""


@dataclass
class Value:
    name: str
    arrays: list  # one for each setting of the symbols
    exact: bool = False  # every engine gives the same bits, so it is safe to compare or round

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    def least(self, axis):
        return min(shape[axis] for shape in self.shapes)

    def fixed(self, axis):
        """The size of an axis that has the same one in every setting."""
        require(self.least(axis) == max(shape[axis] for shape in self.shapes) > 0)
        return self.least(axis)


def require(condition):
    if not condition:
        raise Inapplicable


def declare(value, shape=None):
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(value.name, element, shape)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_mem_reuse = False  # it mistakes sizes that it does not know for equal
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def names_used_by(nodes):
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_used_by(attribute.g.node)


class Maker:
    """A step makes the same choices whichever others are left out."""

    def __init__(self, seed, steps, left_out=()):
        self.random = random.Random(seed)
        self.opset = self.random.choice([11, 13, 17, 18, 21])
        self.repertoire = self.random.sample(steps, self.random.choice([4, 8, len(steps)]))
        self.left_out = left_out
        self.steps = []
        self.depth = 0
        self.nodes = []
        self.constants = {}
        self.named = {}
        self.offered = []
        sizes = [(1, 1, 1), (2, 3, 4), (5, 2, 7), (9, 8, 6)]
        if self.coin(0.3):
            sizes.append((0, 3, 5))
        self.settings = [dict(zip("nmk", each, strict=True)) for each in sizes[self.coin() :]]
        self.shape = [self.random.choice(["n", "n", "n", 1, 2])]
        for choices in [["m", 1, 2, 3, 4, 4, 8, 17], ["m", "m", "k", 4, 5], ["k", "k", 3, 8]]:
            self.shape += [self.random.choice(choices)] * self.coin(0.75)
        shapes = [[setting.get(size, size) for size in self.shape] for setting in self.settings]
        self.input = Value("x", [self.normal(shape) for shape in shapes], exact=True)
        self.named["x"] = self.input
        self.offered.append(self.input)

    @property
    def feeds(self):
        return [{"x": x} for x in self.input.arrays]

    def coin(self, chance=0.5):
        return self.random.random() < chance

    def choice(self, *choices):
        return self.random.choice(choices)

    def number(self, least, most):
        require(least <= most)
        return self.random.randint(least, most)

    def axis(self, x):
        return self.number(-x.rank, x.rank - 1)

    def normal(self, shape, scale=1.0):
        generator = np.random.default_rng(self.random.getrandbits(32))
        return np.asarray(generator.standard_normal(shape) * scale, np.float32)

    def pick(self, test=lambda x: True):
        """Mostly a recent value."""
        skipped = int(self.random.expovariate(1.2))
        fitting = [x for x in reversed(self.offered) if test(x)]
        require(fitting)
        return fitting[skipped % len(fitting)]

    def floats(self, least_rank=0, most_rank=9):
        return self.pick(lambda x: x.dtype == np.float32 and least_rank <= x.rank <= most_rank)

    def like(self, x):
        return self.pick(lambda y: (y.dtype, y.shapes) == (x.dtype, x.shapes))

    def local(self, arrays, exact=False):
        value = Value(f"v{len(self.named)}", arrays, exact)
        self.named[value.name] = value
        return value

    def constant(self, content, dtype=np.int64):
        array = content if isinstance(content, np.ndarray) else np.array(content, dtype)
        value = self.local([array] * len(self.settings), exact=True)
        self.constants[value.name] = onnx.numpy_helper.from_array(array, value.name)
        return value

    def model(self, nodes, inputs, outputs):
        used = sorted(self.constants.keys() & set(names_used_by(nodes)))
        graph = helper.make_graph(nodes, "main", inputs, outputs, [self.constants[n] for n in used])
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def emit(self, op, *operands, exact=False, outputs=1, **attributes):
        """An operand is a Value, None, an array, or integers. With `exact`, the results are as
        exact as the operands."""
        values = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        results = [self.local([]) for _ in range(outputs)]
        names = [x.name if x else "" for x in values]
        node = helper.make_node(op, names, [x.name for x in results], **attributes)
        used = dict.fromkeys(names_used_by([node]))
        given = [self.named[n] for n in used if n in self.visible() and n not in self.constants]
        unknown = [onnx.ValueInfoProto(name=x.name) for x in results]
        try:
            session = session_of(self.model([node], [declare(x) for x in given], unknown))
            for setting in range(len(self.settings)):
                arrays = session.run(None, {x.name: x.arrays[setting] for x in given})
                for result, array in zip(results, arrays, strict=True):
                    result.arrays.append(array)
        except Exception as refusal:  # its errors have no common base
            raise Inapplicable from refusal
        for result in results:
            is_float = result.dtype.kind == "f"
            result.exact = not is_float or (exact and all(x.exact for x in values if x))
            require(all(a.size <= MOST_ELEMENTS and a.ndim == result.rank for a in result.arrays))
            require(
                result.rank <= 5 and all((abs(a) < 100).all() for a in result.arrays if is_float)
            )
        self.nodes.append(node)
        return results[0] if outputs == 1 else results

    def visible(self):
        made = (name for node in self.nodes for name in node.output)
        return {*made, *(x.name for x in self.offered)}

    def emit_with_axes(self, op, x, axes, since, **options):
        """For an operator whose axes became an input in the opset `since`."""
        if self.opset >= since:
            return self.emit(op, x, axes, **options)
        return self.emit(op, x, axes=axes, **options)

    def grow(self, count):
        """Takes steps, each with its own source of choices."""
        outer = self.random
        for key in [outer.getrandbits(48) for _ in range(count)]:
            if key in self.left_out:
                continue
            self.steps.append(key)
            self.random = random.Random(key)
            for _ in range(6):
                kept = len(self.nodes)
                with suppress(Inapplicable):
                    self.offered.append(self.random.choice(self.repertoire)(self))
                    break
                del self.nodes[kept:]
        self.random = outer

    @contextmanager
    def subgraph(self, parameters=()):
        """Gives a function that makes the graph of the nodes emitted so far within it."""
        require(self.depth < 2)
        kept, offered = len(self.nodes), self.offered
        self.offered = [*offered, *parameters]
        self.depth += 1

        def finish(*results):
            outputs = [declare(self.emit("Identity", x)) for x in results]
            inputs = [declare(x, [None] * x.rank) for x in parameters]
            return helper.make_graph(self.nodes[kept:], "body", inputs, outputs)

        try:
            yield finish
        finally:
            del self.nodes[kept:]
            self.offered = offered
            self.depth -= 1

    def make(self):
        self.grow(self.number(2, 9))
        results = {x.name: x for x in [self.offered[-1], self.pick()]}
        outputs = [
            declare(self.emit("Identity", x)) if x is self.input else declare(x)
            for x in results.values()
        ]
        needed = {x.name for x in outputs}
        nodes = []
        for node in reversed(self.nodes):
            if needed & set(node.output):
                nodes.insert(0, node)
                needed.update(names_used_by([node]))
        return self.model(nodes, [declare(self.input, self.shape)], outputs)
