"""The steps of a random model. Only exact floats meet a function that jumps."""

import numpy as np
from onnx import TensorProto

from random_onnx.maker import require

STEPS = []


def step(function):
    STEPS.append(function)
    return function


def tensor(m, least_rank=1):
    return m.pick(lambda x: x.rank >= least_rank)


def exact_numbers(m, least_rank=0):
    return m.pick(lambda x: x.exact and x.dtype != bool and x.rank >= least_rank)


def size_of(m, x, axis):
    """As a vector of one element."""
    return m.emit("Gather", m.emit("Shape", x), [axis])


def some_size(m):
    x = tensor(m)
    return size_of(m, x, m.axis(x))


def partner(m, x):
    """A value that broadcasts against `x`."""
    if m.coin(0.3):
        return m.pick(lambda y: y.dtype == x.dtype)
    if m.coin():
        return m.like(x)
    sizes = zip(*x.shapes, strict=True)
    shape = [each[0] if len(set(each)) == 1 and m.coin(0.7) else 1 for each in sizes]
    values = m.normal(shape[m.number(0, x.rank) :], 1 if x.dtype.kind == "f" else 5)
    return m.constant(
        values.astype(np.int64).astype(x.dtype) if x.dtype.kind != "f" else values.astype(x.dtype)
    )


def integers(m):
    x = m.pick(lambda x: x.exact)
    if x.dtype.kind == "f":
        x = m.emit("Mul", x, np.array(16, x.dtype))
    return m.emit("Cast", x, to=TensorProto.INT64)


@step
def activation(m):
    plain = ["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Erf", "Sin", "Atan", "Abs", "Neg"]
    if m.coin():
        return m.emit(m.choice(*plain, "HardSwish", "Mish", "Gelu", "Exp"), m.floats())
    op = m.choice("LeakyRelu", "Elu", "Selu", "HardSigmoid", "Celu")
    return m.emit(op, m.floats(), alpha=m.choice(0.1, 0.5, 2.0))


@step
def arithmetic(m):
    x = m.floats()
    op = m.choice("Add", "Sub", "Mul", "Min", "Max", "Sum", "PRelu")
    result = m.emit(op, x, partner(m, x), exact=op in ("Min", "Max"))
    require(op != "PRelu" or result.shapes == x.shapes)
    return result


@step
def integer_arithmetic(m):
    x = m.emit("Cast", integers(m), to=m.choice(TensorProto.INT32, TensorProto.INT64))
    if m.coin():
        return m.emit(m.choice("Add", "Sub", "Min", "Max"), x, partner(m, x))
    divisor = np.array(m.choice(-7, -2, 1, 3, 4), x.dtype)
    return m.emit("Div", x, divisor) if m.coin() else m.emit("Mod", x, divisor, fmod=m.number(0, 1))


@step
def clip(m):
    low, high = (np.array(m.choice(-1, 0, 0.5), np.float32) if m.coin(0.7) else None for _ in "lh")
    return m.emit("Clip", m.floats(), low, high, exact=True)


@step
def convert(m):
    if m.coin():
        return m.emit("Cast", m.pick(), to=TensorProto.FLOAT, exact=True)
    op = m.choice("Floor", "Ceil", "Round", "Sign")
    return m.emit(op, exact_numbers(m), exact=True)


def mask(m):
    x = exact_numbers(m)
    y = partner(m, x)
    require(y.exact)
    return m.emit(m.choice("Less", "Greater", "Equal", "LessOrEqual"), x, y)


@step
def where(m):
    x = m.pick()
    return m.emit("Where", mask(m), x, partner(m, x), exact=True)


@step
def slice_(m):
    x = tensor(m)
    axes = m.random.sample(range(x.rank), m.number(1, min(x.rank, 2)))
    bounds = [0, 0, 1, 2, 5, -1, -1, -2, -7, 2**31, -(2**63) + 1]
    starts, ends = ([m.choice(*bounds) for _ in axes] for _ in "se")
    if len(axes) == 1 and m.coin():
        size = m.emit(m.choice("Sub", "Div", "Add"), some_size(m), [m.choice(1, 2, -2)])
        starts, ends = (size, ends) if m.coin() else (starts, size)
    steps = [m.choice(1, 1, 1, 2, 3, -1, -2) for _ in axes]
    result = m.emit(
        "Slice", x, starts, ends, [a - m.choice(0, x.rank) for a in axes], steps, exact=True
    )
    require(m.coin(0.2) or any(array.size for array in result.arrays))
    return result


@step
def pad(m):
    x = m.floats(1)
    mode = m.choice("constant", "constant", "edge", "reflect", "wrap")
    require(mode != "wrap" or m.opset >= 19)
    amounts = [m.choice(0, 0, 1, 2, -1 if mode == "constant" else 0) for _ in range(2 * x.rank)]
    # The standard leaves open what is cut from too short an axis, or mirrored beyond its length.
    needed = {"constant": 2 * (min(amounts) < 0), "reflect": max(amounts) + 1}.get(mode, 2)
    require(all(x.least(axis) >= needed for axis in range(x.rank)))
    fill = np.array(1.5, np.float32) if mode == "constant" and m.coin() else None
    return m.emit("Pad", x, amounts, fill, mode=mode, exact=True)


@step
def reshape(m):
    x = tensor(m)
    kept = m.number(0, x.rank - 1)
    if m.coin(0.2):
        return m.emit("Flatten", x, axis=m.choice(kept, kept - x.rank), exact=True)
    require(all(array.size for array in x.arrays))  # or -1 is ambiguous
    rest = m.choice([-1], [-1, 2], [2, -1], [1, -1], [-1, x.shapes[0][-1]])
    if m.coin():
        return m.emit("Reshape", x, [0] * kept + rest, exact=True)
    sizes = [size_of(m, x, axis) for axis in m.random.sample(range(x.rank), kept)]
    return m.emit("Reshape", x, m.emit("Concat", *sizes, rest, axis=0), exact=True)


@step
def squeeze(m):
    x = m.pick()
    if m.coin():
        return m.emit_with_axes("Unsqueeze", x, [m.number(-x.rank - 1, x.rank)], 13, exact=True)
    return m.emit_with_axes("Squeeze", x, [m.axis(x)], 13, exact=True)


@step
def transpose(m):
    x = tensor(m, 2)
    return m.emit("Transpose", x, perm=m.random.sample(range(x.rank), x.rank), exact=True)


@step
def concatenate(m):
    x = tensor(m)
    return m.emit(
        "Concat", x, *(m.like(x) for _ in range(m.number(1, 2))), axis=m.axis(x), exact=True
    )


@step
def split(m):
    x = tensor(m)
    count = m.number(2, 3)
    uneven = {"num_outputs": count} if m.opset >= 18 else {}
    return m.choice(*m.emit("Split", x, axis=m.axis(x), outputs=count, exact=True, **uneven))


@step
def repeat(m):
    x = tensor(m)
    if m.coin():
        return m.emit("Tile", x, [m.choice(1, 1, 2, 3) for _ in range(x.rank)], exact=True)
    shape = m.emit("Concat", some_size(m), [1] * m.number(0, x.rank), axis=0)
    return m.emit("Expand", x, shape, exact=True)


@step
def positions(m):
    size = m.emit("Reshape", some_size(m), np.zeros(0, np.int64))
    ends = [m.number(-2, 2), size]
    return (
        m.emit("Range", *ends, m.choice(1, 2, 3))
        if m.coin(0.7)
        else m.emit("Range", *ends[::-1], -2)
    )


def indices_into(m, x, axis, source):
    """Some count from the end."""
    require(x.least(axis) > 0)
    size = m.emit("Reshape", size_of(m, x, axis), np.zeros(0, np.int64))
    return m.emit("Mod", source, size, fmod=m.number(0, 1))


@step
def gather(m):
    x = tensor(m)
    axis = m.axis(x)
    if m.coin(0.3):
        return m.emit("Gather", x, m.choice(0, -1, [0, -1, 0]), axis=axis, exact=True)
    indices = indices_into(m, x, axis, integers(m))
    return m.emit(m.choice("Gather", "GatherElements"), x, indices, axis=axis, exact=True)


@step
def scatter(m):
    require(m.opset >= 18)
    x = m.floats(1)
    axis = m.axis(x)
    source = integers(m)
    require(source.shapes == x.shapes)
    reduction = m.choice("add", "max", "min")
    operands = x, indices_into(m, x, axis, source), m.like(x)
    return m.emit("ScatterElements", *operands, axis=axis, reduction=reduction)


@step
def reduce(m):
    x = m.floats(1)
    axes = m.random.sample(range(x.rank), m.number(1, x.rank))
    kind = m.choice("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    # ONNX Runtime mistakes some reductions of nothing.
    require(kind == "Sum" or all(array.size for array in x.arrays))
    options = {"keepdims": m.number(0, 1), "exact": kind in ("Max", "Min")}
    return m.emit_with_axes(f"Reduce{kind}", x, axes, 13 if kind == "Sum" else 18, **options)


@step
def rank(m):
    x = exact_numbers(m, 1)
    axis = m.axis(x)
    require(all(array.size for array in x.arrays))
    if m.coin():
        last = {"select_last_index": m.number(0, 1)} if m.opset >= 12 else {}
        return m.emit(m.choice("ArgMax", "ArgMin"), x, axis=axis, keepdims=m.number(0, 1), **last)
    count = m.emit("Div", m.emit("Add", size_of(m, x, axis), [1]), [2]) if m.coin() else [1]
    return m.choice(
        *m.emit("TopK", x, count, axis=axis, largest=m.number(0, 1), outputs=2, exact=True)
    )


@step
def accumulate(m):
    x = m.floats(1)
    return m.emit("CumSum", x, m.axis(x), exclusive=m.number(0, 1), reverse=m.number(0, 1))


@step
def normalize(m):
    x = m.floats(1)
    if m.coin():
        return m.emit(m.choice("Softmax", "LogSoftmax"), x, axis=m.axis(x))
    if m.coin():
        scale, bias = (m.normal([x.fixed(-1)]) for _ in "sb")
        return m.emit("LayerNormalization", x, scale, bias, epsilon=0.1)
    require(x.rank > 2 and all(array.size for array in x.arrays))  # or ONNX Runtime crashes
    scale, bias = (m.normal([x.fixed(1)]) for _ in "sb")
    return m.emit("InstanceNormalization", x, scale, bias, epsilon=0.1)


@step
def triangle(m):
    return m.emit("Trilu", tensor(m, 2), m.number(-2, 2), upper=m.number(0, 1), exact=True)


@step
def select(m):
    if m.coin():
        return m.emit(
            "NonZero", m.emit("Reshape", mask(m), [-1]) if m.coin() else exact_numbers(m, 1)
        )
    x = tensor(m)
    return m.emit("Compress", x, m.emit("Reshape", mask(m), [-1]), axis=m.axis(x), exact=True)


@step
def product(m):
    x = m.floats(1)
    width = m.choice(1, 3, 8, 20)
    if x.rank == 2 and m.coin():
        flipped = m.number(0, 1)
        weights = m.normal([width, x.fixed(1 - flipped)], 0.3)
        bias = m.normal(m.choice([], [width], [1, width]))
        return m.emit("Gemm", x, weights, bias, transA=flipped, transB=1, alpha=0.5, beta=2.0)
    if m.coin():
        return m.emit("MatMul", x, m.normal([x.fixed(-1), width][: m.choice(1, 2, 2)], 0.3))
    require(all(array.size for array in x.arrays))
    equation = m.choice(
        "...ij,...kj->...ik", "...i,...i->...", "i...,i...->...", "...ij,...ij->...ji"
    )
    return m.emit("Einsum", x, m.emit("Tanh", m.like(x)), equation=equation)


def window(m, x):
    """Attributes of a window that fits at least once. ONNX Runtime's sizes are off elsewhere."""
    axes = range(2, x.rank)
    sizes = [m.choice(1, 2, 3, 3) for _ in axes]
    require(all(x.least(axis) >= size for axis, size in zip(axes, sizes, strict=True)))
    attributes = {"kernel_shape": sizes, "strides": [m.number(1, min(size, 2)) for size in sizes]}
    if m.coin(0.3):
        return attributes | {"auto_pad": m.choice("SAME_UPPER", "SAME_LOWER", "VALID")}
    return attributes | {"pads": [m.number(0, size - 1) for size in sizes * 2]}


@step
def convolve(m):
    x = m.floats(3)
    channels = x.fixed(1)
    group = m.choice(1, 1, channels)
    attributes = window(m, x)
    outputs = m.choice(1, 2, 8)
    if m.coin(0.3):
        weights = m.normal([channels, outputs, *attributes["kernel_shape"]], 0.3)
        return m.emit("ConvTranspose", x, weights, group=group, **attributes)
    weights = m.normal([group * outputs, channels // group, *attributes["kernel_shape"]], 0.3)
    bias = m.normal([group * outputs]) if m.coin() else None
    return m.emit("Conv", x, weights, bias, group=group, **attributes)


@step
def pool(m):
    x = m.floats(3)
    attributes = window(m, x)
    if "pads" in attributes:
        attributes["ceil_mode"] = m.number(0, 1)
    if m.coin(0.2):
        return m.emit(m.choice("GlobalAveragePool", "GlobalMaxPool"), x)
    if m.coin():
        return m.emit("MaxPool", x, exact=True, **attributes)
    return m.emit("AveragePool", x, count_include_pad=m.number(0, 1), **attributes)


@step
def resize(m):
    x = m.floats(4, 4)
    require(m.opset >= 13 and x.least(2) > 1 and x.least(3) > 1)
    # With these, no engine's rounding of a coordinate moves it to another pixel.
    scales = np.array([1, 1, m.choice(0.5, 2, 4), m.choice(0.5, 1, 2)], np.float32)
    mode = m.choice("nearest", "linear", "cubic")
    return m.emit(
        "Resize",
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode=m.choice("half_pixel", "asymmetric", "pytorch_half_pixel"),
        nearest_mode=m.choice("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )


@step
def rearrange(m):
    x = m.floats(4, 4)
    if m.coin():
        return m.emit("SpaceToDepth", x, blocksize=2, exact=True)
    return m.emit("DepthToSpace", x, blocksize=2, mode=m.choice("DCR", "CRD"), exact=True)


@step
def recur(m):
    x = m.floats(3, 3)
    require(all(array.size for array in x.arrays))
    op, gates = m.choice(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction = m.choice("forward", "reverse", "bidirectional")
    hidden = m.choice(1, 3, 8)
    front = [1 + (direction == "bidirectional"), gates * hidden]
    weights = [m.normal([*front, x.fixed(2)], 0.3), m.normal([*front, hidden], 0.3)]
    bias = m.normal([front[0], 2 * front[1]]) if m.coin() else None
    extra = {"linear_before_reset": m.number(0, 1)} if op == "GRU" else {}
    options = {"hidden_size": hidden, "direction": direction, "outputs": 2} | extra
    return m.choice(*m.emit(op, x, *weights, bias, **options))


@step
def branch(m):
    x = m.floats()
    if m.coin():
        condition = m.emit("Less", some_size(m), [m.number(2, 6)])
    else:
        count = m.emit("ReduceSum", m.emit("Cast", mask(m), to=TensorProto.INT64), keepdims=0)
        condition = m.emit("Equal", m.emit("Mod", count, 2), 0)
    arms = {}
    for name in ["then_branch", "else_branch"]:
        with m.subgraph() as finish:
            m.grow(m.number(0, 3))
            arms[name] = finish(m.floats(x.rank, x.rank))
    return m.emit("If", condition, **arms)


@step
def loop(m):
    x = m.floats()
    trips = m.emit("Min", m.emit("Add", some_size(m), [1]), [4]) if m.coin() else m.number(1, 3)
    index, going = (m.local([np.array(first)] * len(x.arrays), True) for first in [0, True])
    carried = m.local(x.arrays)
    with m.subgraph([index, going, carried]) as finish:
        m.grow(m.number(1, 3))
        following = m.floats(x.rank, x.rank) if m.coin(0.3) else m.like(carried)
        goes_on = m.emit("Less", index, 1) if m.coin(0.3) else going
        following, scanned = m.emit("Tanh", following), m.pick()
        if any(a.shape != b.shape for a, b in zip(following.arrays, carried.arrays, strict=True)):
            # ONNX forbids a scan output to change shape, but ONNX Runtime checks only its size.
            scanned = m.emit("Reshape", scanned, [-1])
        body = finish(goes_on, following, scanned)
    return m.choice(*m.emit("Loop", trips, np.array(True), x, body=body, outputs=2))
