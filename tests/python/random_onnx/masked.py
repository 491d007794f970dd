"""Models of padded rows. Some ignore their padding, and some only nearly do."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 64
HEADS = 4
TOKENS = 50
LOWEST = float(np.finfo(np.float32).min)

FORMS = ["ints", "floats", "keep", "hide", "additive", "lengths", "zero_token"]
# With these, no result at a real position depends on the padding.
BLIND_LAYERS = ["attention", "mlp", "masked_conv", "positions", "running_sum", "lstm", "keras"]
SEEING_LAYERS = ["conv", "weak_attention", "centred", "flipped", "scaled_by_length", "mixed_rows"]
BLIND_HEADS = ["first", "masked_mean", "masked_max", "last_real", "masked_all"]
SEEING_HEADS = ["mean", "max", "last", "all", "middle"]


class MaskedMaker:
    """Each layer and head takes and gives names. States are f32[n, m, WIDTH]."""

    def __init__(self, seed, left_out=(), form=None):
        self.random = random.Random(seed)
        self.left_out = left_out
        self.steps = []
        self.nodes = []
        self.constants = []
        self.names = 0
        self.form = form or self.random.choice(FORMS)
        self.has_tokens = self.form == "zero_token" or self.random.random() < 0.6
        self.seed = seed

    def make(self):
        layers = ["attention", "mlp"]
        for _ in range(self.random.randint(0, 3)):
            kinds = SEEING_LAYERS if self.random.random() < 0.25 else BLIND_LAYERS
            layers.insert(self.random.randint(0, len(layers)), self.random.choice(kinds))
        heads = [
            self.random.choice(SEEING_HEADS if self.random.random() < 0.2 else BLIND_HEADS)
            for _ in range(self.random.choice([1, 1, 2]))
        ]
        return self.build(layers, heads)

    def build(self, layers, heads):
        """A layer is the name of a method, or that with its keyword arguments."""
        h = self.op("Gather", self.weights(TOKENS, WIDTH, scale=1), "x") if self.has_tokens else "x"
        for layer, key in [(layer, self.random.getrandbits(48)) for layer in layers]:
            if key in self.left_out:
                continue
            self.steps.append(key)
            self.random = random.Random(key)
            name, options = (layer, {}) if isinstance(layer, str) else layer
            h = getattr(self, name)(h, **options)
        outputs = [
            helper.make_tensor_value_info(getattr(self, head)(h), TensorProto.FLOAT, None)
            for head in heads
        ]
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                ["n", "m", WIDTH][: array.ndim],
            )
            for name, array in self.feed([[1]]).items()
        ]
        graph = helper.make_graph(self.nodes, "main", inputs, outputs, self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])

    # Inputs

    def feed(self, rows):
        """Each row has 1 for a real position, and 0 for padding."""
        mask = np.array(rows, np.int64)
        generator = np.random.default_rng([self.seed, *mask.shape])
        if self.has_tokens:
            x = generator.integers(1, TOKENS, mask.shape)
        else:
            x = generator.standard_normal((*mask.shape, WIDTH), np.float32)
        if self.form == "zero_token":
            return {"x": x * (mask != 0)}
        forms = {
            "ints": mask,
            "floats": mask.astype(np.float32),
            "keep": mask != 0,
            "hide": mask == 0,
            "additive": np.where(mask == 0, np.float32(-1e9), np.float32(0)),
            "lengths": (mask != 0).sum(axis=1),
        }
        return {"x": x, "mask": forms[self.form]}

    @property
    def feeds(self):
        def padded(lengths, full):
            return np.arange(full) < np.array(lengths)[:, None]

        generator = np.random.default_rng(self.seed)
        odd = [[0] * 5 + [1] * 15, [1, 1, 0] * 5 + [0] * 5, [0] * 20, [1] * 20, [1] + [0] * 19]
        all_rows = [
            [[1]],
            padded([3], 40),
            padded([7, 7], 7),
            padded([2, 70, 9, 1, 66, 3], 70),
            padded(generator.integers(1, 9, 40), 33),
            odd,
        ]
        feeds = [self.feed(rows) for rows in all_rows]
        if not self.has_tokens:
            feeds.append(self.feed(padded([30, 2, 4], 30)))
            feeds[-1]["x"][1, -1] = 30
        return feeds

    # Nodes

    def op(self, kind, *operands, outputs=1, **attributes):
        """An operand is a name, an array, a float, or integers."""
        names = [self.constant(x) if not isinstance(x, str) else x for x in operands]
        results = [self.name() for _ in range(outputs)]
        self.nodes.append(
            helper.make_node(kind, names, results, f"{kind}_{results[0]}", **attributes)
        )
        return results[0] if outputs == 1 else results

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def constant(self, value):
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return self.constants[-1].name

    def weights(self, *shape, scale=None):
        generator = np.random.default_rng(self.random.getrandbits(32))
        return (generator.standard_normal(shape) * (scale or WIDTH**-0.5)).astype(np.float32)

    def size(self, axis):
        return self.op("Gather", self.op("Shape", "x"), axis)

    def count(self):
        return self.op("Range", 0, self.size(1), 1)

    def real(self):
        """The mask as bool[n, m], derived anew, as exporters do."""
        match self.form:
            case "ints" | "floats" | "keep":
                return self.op("Cast", "mask", to=TensorProto.BOOL)
            case "hide":
                return self.op("Not", "mask")
            case "additive":
                return self.op("Greater", "mask", -1.0)
            case "lengths":
                return self.op("Less", self.count(), self.op("Unsqueeze", "mask", [1]))
        return self.op("Not", self.op("Equal", "x", 0))

    def factor(self, axes=(2,)):
        given = "mask" if self.form in ("ints", "floats") else self.real()
        return self.op("Cast", self.op("Unsqueeze", given, list(axes)), to=TensorProto.FLOAT)

    def lengths(self):
        flags = self.op("Cast", self.real(), to=TensorProto.INT64)
        return "mask" if self.form == "lengths" else self.op("ReduceSum", flags, [1], keepdims=0)

    def norm(self, h):
        return self.op("LayerNormalization", h, 1 + self.weights(WIDTH), self.weights(WIDTH))

    # Layers

    def attention(self, h, low=None, reach=None, gain=1.0):
        low = low or self.random.choice([-np.inf, LOWEST, -1e9, -1e4])
        reach = reach or self.random.choice(["all", "all", "causal", "window"])
        merges = self.random.random() < 0.3

        def heads(order, scale):
            product = self.op("MatMul", h, self.weights(WIDTH, WIDTH) * np.float32(scale))
            return self.op("Transpose", self.op("Reshape", product, [0, 0, HEADS, -1]), perm=order)

        scores = self.op("MatMul", heads([0, 2, 1, 3], gain / 4), heads([0, 2, 3, 1], 1))
        allowed = self.op("Unsqueeze", self.real(), [1, 2])
        if reach != "all":
            apart = self.op("Sub", self.op("Unsqueeze", self.count(), [1]), self.count())
            near = self.op("LessOrEqual", self.op("Abs", apart), 3)
            allowed = self.op(
                "And", allowed, near if reach == "window" else self.op("GreaterOrEqual", apart, 0)
            )
        # Added to -1e4, the scores of a row that is all masked keep too few digits to compare.
        if low == -1e4 or self.random.random() < 0.3:
            scores = self.op("Where", allowed, scores, low)
        elif reach == "all" and self.form == "additive" and low < -1e4:
            scores = self.op("Add", scores, self.op("Unsqueeze", "mask", [1, 2]))
        elif reach == "all" and low != -np.inf:
            hidden = self.op("Sub", 1.0, self.factor([1, 2]))
            scores = self.op("Add", scores, self.op("Mul", hidden, low))
        else:
            scores = self.op("Add", scores, self.op("Where", allowed, 0.0, low))
        if merges:
            shape = self.op("Shape", scores)
            flat = self.op("Softmax", self.op("Flatten", scores, axis=3))
            weights = self.op("Reshape", flat, shape)
        else:
            weights = self.op("Softmax", scores)
        if low == -np.inf:
            weights = self.op("Where", self.op("IsNaN", weights), 0.0, weights)
        mixed = self.op(
            "Transpose", self.op("MatMul", weights, heads([0, 2, 1, 3], 1)), perm=[0, 2, 1, 3]
        )
        return self.norm(self.op("Add", h, self.op("Reshape", mixed, [0, 0, WIDTH])))

    def weak_attention(self, h):
        return self.attention(h, low=self.random.choice([-10.0, -3.0]))

    def mlp(self, h):
        flattens = self.random.random() < 0.3
        rows = self.op("Reshape", h, [-1, WIDTH]) if flattens else h
        inner = self.op("Relu", self.op("MatMul", rows, self.weights(WIDTH, 6 * WIDTH)))
        rows = self.op("MatMul", inner, self.weights(6 * WIDTH, WIDTH, scale=0.05))
        return self.norm(self.op("Add", h, self.op("Reshape", rows, self.op("Shape", h))))

    def conv(self, h):
        channels = self.op("Transpose", h, perm=[0, 2, 1])
        image = self.op("Conv", channels, self.weights(WIDTH, WIDTH, 3), pads=[1, 1])
        return self.op("Transpose", image, perm=[0, 2, 1])

    def masked_conv(self, h):
        return self.conv(self.op("Mul", h, self.factor()))

    def positions(self, h):
        return self.op("Add", h, self.op("Gather", self.weights(4096, WIDTH), self.count()))

    def running_sum(self, h):
        return self.norm(self.op("CumSum", h, 1))

    def centred(self, h):
        return self.op("Sub", h, self.op("Mul", self.op("ReduceMean", h, axes=[1]), 0.5))

    def flipped(self, h):
        return self.op("Add", h, self.op("Slice", h, [-1], [-(2**40)], [1], [-1]))

    def scaled_by_length(self, h):
        length = self.op("Cast", self.size(1), to=TensorProto.FLOAT)
        return self.op("Add", h, self.op("Div", self.weights(WIDTH, scale=1), length))

    def mixed_rows(self, h):
        if self.random.random() < 0.5:
            return self.op("Add", h, self.op("ReduceMean", h, axes=[0]))
        return self.norm(self.op("CumSum", h, 0))

    def lstm(self, h):
        kind, gates = self.random.choice([("LSTM", 4), ("GRU", 3)])
        direction = self.random.choice(["forward", "reverse", "bidirectional"])
        count = 2 if direction == "bidirectional" else 1
        steps = self.op(
            kind,
            self.op("Transpose", h, perm=[1, 0, 2]),
            self.weights(count, gates * WIDTH, WIDTH),
            self.weights(count, gates * WIDTH, WIDTH),
            self.weights(count, 2 * gates * WIDTH),
            self.op("Cast", self.lengths(), to=TensorProto.INT32),
            hidden_size=WIDTH,
            direction=direction,
        )
        return self.op("Transpose", self.op("ReduceSum", steps, [1], keepdims=0), perm=[1, 0, 2])

    def keras(self, h):
        """A recurrent layer that repeats its state at the masked steps."""
        steps = self.op("Transpose", h, perm=[1, 0, 2])
        masks = self.op("Unsqueeze", self.op("Transpose", self.real(), perm=[1, 0]), [2])
        start = self.op("Mul", self.op("Gather", h, 0, axis=1), 0.0)
        outer, self.nodes = self.nodes, []
        time, going, state = self.name(), self.name(), self.name()
        own = self.op("MatMul", self.op("Gather", steps, time), self.weights(WIDTH, 2 * WIDTH))
        both = self.op("Add", own, self.op("MatMul", state, self.weights(WIDTH, 2 * WIDTH)))
        gate, fresh = self.op("Split", both, axis=1, outputs=2)
        new = self.op("Mul", self.op("Sigmoid", gate), self.op("Tanh", fresh))
        mask = self.op("Gather", masks, time)
        if self.random.random() < 0.5:
            mask = self.op("Tile", mask, [1, WIDTH])
        kept = self.op("Where", mask, new, state)
        results = [self.op("Identity", going), kept, self.op("Identity", kept)]
        types = [TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT, TensorProto.FLOAT]
        body = helper.make_graph(
            self.nodes,
            "step",
            list(map(helper.make_tensor_value_info, [time, going, state], types, [[], [], None])),
            list(map(helper.make_tensor_value_info, results, types[1:], [None] * 3)),
        )
        self.nodes = outer
        _, states = self.op("Loop", self.size(1), np.array(True), start, body=body, outputs=2)
        return self.op("Transpose", states, perm=[1, 0, 2])

    # Heads

    def first(self, h):
        return self.op("Gather", h, 0, axis=1)

    def last(self, h):
        return self.op("Gather", h, -1, axis=1)

    def middle(self, h):
        return self.op("Slice", h, [1], [-1], [1], [2])

    def last_real(self, h):
        index = self.op("Unsqueeze", self.op("Sub", self.lengths(), 1), [1])
        return self.op("GatherND", h, index, batch_dims=1)

    def masked_mean(self, h):
        total = self.op("ReduceSum", self.masked_all(h), [1], keepdims=0)
        count = self.op("ReduceSum", self.factor(), [1], keepdims=0)
        return self.op("Div", total, self.op("Clip", count, 1e-9))

    def masked_max(self, h):
        return self.max(self.op("Where", self.op("Unsqueeze", self.real(), [2]), h, -1e4))

    def masked_all(self, h):
        return self.op("Mul", h, self.factor())

    def mean(self, h):
        return self.op("ReduceMean", h, axes=[1], keepdims=0)

    def max(self, h):
        return self.op("ReduceMax", h, axes=[1], keepdims=0)

    def all(self, h):
        return self.op("Identity", h)
