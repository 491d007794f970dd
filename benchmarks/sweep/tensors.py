"""Cases without weights: elementwise functions, reductions, moving data, selection and signals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.case import Case, Input, Weights, below, between, flags
from sweep.layers import image

MATRIX = "m=500 n=1000"


def elementwise() -> Iterator[Case]:
    anywhere = "Relu Sigmoid Tanh Erf Exp Gelu Mish Softplus Elu HardSwish Round Sign"
    for op in [*anywhere.split(), "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh"]:
        yield Case(op, f"y = {op}(x)", x=MATRIX)
    for op in ("Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Atanh"):
        yield Case(op, f"y = {op}(x)", x=Input(MATRIX, between(0.01, 0.99)))
    positive = Input(MATRIX, between(1, 9))
    yield Case("Acosh", "y = Acosh(x)", x=positive)
    yield Case("Pow", "y = Pow(x, p)", x=positive, p=MATRIX)
    for power in (2.0, 3.0, 0.5, 2.2):
        yield Case(f"Pow to {power:g}", "y = Pow(x, p)", x=positive, p=power)
    yield Case("Mod", "y = Mod<fmod=1>(x, d)", x=MATRIX, d=0.3)
    yield Case("Mod of integers", "y = Mod(x, d)", x=Input(MATRIX, below(9999)), d=7)
    yield Case("Add of a column", "y = Add(x, c)", x=MATRIX, c="m=500 1")
    yield Case("Add along a short axis", "y = Add(x, c)", x="m=200000 3", c="3")
    yield Case("Add of rows and columns", "y = Add(r, c)", r="1 n=1000 2", c="m=300 1 2")
    yield Case("Where", "y = Where(c, x, z)", c=Input(MATRIX, flags), x=MATRIX, z=0.0)
    yield Case("Cast to int64", "y = Cast<to=7>(x)", x=MATRIX)
    yield Case("Cast from int64", "y = Cast<to=1>(x)", x=Input(MATRIX, below(9999)))


def reductions() -> Iterator[Case]:
    for op in ("ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"):
        for axis in (0, 1):
            yield Case(f"{op}, axis {axis}", f"y = {op}(x, a)", x=MATRIX, a=[axis])
    yield Case("ReduceSum of all", "y = ReduceSum(x)", x=Input(MATRIX, between(0, 1)))
    yield Case("ReduceSum, short rows", "y = ReduceSum(x, a)", x="m=200000 n=3", a=[1])
    yield Case("ReduceMean of channels", "y = ReduceMean(x, a)", x=image(64, 128, 128), a=[1])
    yield Case("ArgMax of logits", "y = ArgMax<axis=1>(x)", x="m=16 n=50000")
    yield Case("ArgMax of channels", "y = ArgMax<axis=1>(x)", x=image(21, 256, 256))
    yield Case("Softmax", "y = Softmax(x)", x=MATRIX)
    yield Case("Softmax, short rows", "y = Softmax(x)", x="m=100000 2")
    yield Case("Softmax of channels", "y = Softmax<axis=1>(x)", x=image(21, 128, 128))
    yield Case("LogSoftmax", "y = LogSoftmax(x)", x="m=16 n=32000")
    yield Case("Hardmax", "y = Hardmax(x)", x=MATRIX)
    for axis in (0, 1):
        yield Case(f"CumSum, axis {axis}", "y = CumSum(x, a)", x=MATRIX, a=axis)
    gains = {"g": Weights(768), "b": Weights(768)}
    yield Case("LayerNormalization", "y = LayerNormalization(x, g, b)", 20, x="m=512 768", **gains)
    maps = image(768, 32, 32)
    yield Case("InstanceNormalization", "y = InstanceNormalization(x, g, b)", 20, x=maps, **gains)
    grouped = "y = GroupNormalization<num_groups=32>(x, g, b)"
    yield Case("GroupNormalization", grouped, 21, x=maps, **gains)
    yield Case("LpNormalization of channels", "y = LpNormalization<axis=1>(x)", x=maps)


def moves() -> Iterator[Case]:
    for name, x, order in [
        ("a matrix", "m=1000 n=1000", [1, 0]),
        ("channels last", image(96, 112, 112), [0, 2, 3, 1]),
        ("channels first", "n=1 h=112 w=112 96", [0, 3, 1, 2]),
        ("3 channels first", "n=1 h=480 w=640 3", [0, 3, 1, 2]),
        ("3 channels last", image(3, 480, 640), [0, 2, 3, 1]),
        ("3 symbolic channels first", "n=1 h=480 w=640 c=3", [0, 3, 1, 2]),
        ("heads", "b=8 s=128 12 64", [0, 2, 1, 3]),
        ("keys", "b=8 s=128 12 64", [0, 2, 3, 1]),
    ]:
        yield Case(f"Transpose, {name}", f"y = Transpose<perm={order}>(x)", x=x)
    maps = image(64, 80, 80)
    yield Case("Concat of channels", "y = Concat<axis=1>(x, z)", x=maps, z=maps)
    yield Case("Concat of short rows", "y = Concat<axis=1>(x, z)", x="m=99999 2", z="m=99999 2")
    halves = {"s": [0, 0], "e": [9999, 9999], "a": [2, 3], "d": [2, 2]}
    yield Case("Slice with steps", "y = Slice(x, s, e, a, d)", 20, x=image(3, 640, 640), **halves)
    backwards = {"s": [-1], "e": [-9999], "a": [1], "d": [-1]}
    yield Case("Slice backwards", "y = Slice(x, s, e, a, d)", 20, x=MATRIX, **backwards)
    for mode in ("constant", "reflect", "edge"):
        yield Case(f"Pad, {mode}", f'y = Pad<mode="{mode}">(x, p)', x=maps, p=[0, 0, 3, 3] * 2)
    yield Case("Tile", "y = Tile(x, r)", x="m=100 n=300", r=[4, 4])
    yield Case("Tile of short rows", "y = Tile(x, r)", x="m=1000 n=10", r=[1, 100])
    yield Case("Expand", "y = Expand(x, s)", x="m=500 1", s=[1, 1000])
    yield Case("Trilu", "y = Trilu(x)", x=MATRIX)
    yield Case("DepthToSpace", 'y = DepthToSpace<blocksize=2,mode="CRD">(x)', x=maps)
    yield Case("SpaceToDepth", "y = SpaceToDepth<blocksize=2>(x)", x=maps)
    for mode, scale in [("nearest", 2.0), ("linear", 2.0), ("linear", 0.6), ("cubic", 2.0)]:
        resize = f'y = Resize<mode="{mode}">(x, , s)'
        yield Case(f"Resize, {mode} by {scale:g}", resize, x=maps, s=[1, 1, scale, scale])
    grid = Input("n=1 a=80 b=80 2", between(-1, 1))
    yield Case("GridSample", "y = GridSample(x, g)", x=maps, g=grid)
    rows = Input("k=2000", below(500))
    yield Case("Gather of rows", "y = Gather(x, i)", x=MATRIX, i=rows)
    yield Case("Gather of columns", "y = Gather<axis=1>(x, i)", x=MATRIX, i=rows)
    places = Input(MATRIX, below(1000))
    yield Case("GatherElements", "y = GatherElements<axis=1>(x, i)", x=MATRIX, i=places)
    yield Case("GatherND", "y = GatherND(x, i)", x=MATRIX, i=Input("k=100000 2", below(500)))
    added = 'y = ScatterElements<axis=1,reduction="add">(x, i, x)'
    yield Case("ScatterElements", added, x=MATRIX, i=places)
    yield Case(
        "ScatterND of rows",
        'y = ScatterND<reduction="add">(x, i, u)',
        x=MATRIX,
        i=Input("k=400 1", below(500)),
        u="k=400 n=1000",
    )
    labels = Input("k=2000", below(200))
    yield Case("OneHot", "y = OneHot(i, d, v)", i=labels, d=200, v=[0.0, 1.0])


def boxes(random: np.random.Generator, shape: list[int]) -> NDArray[Any]:
    corners = random.uniform(0, 500, [*shape[:-1], 2])
    sides = random.uniform(20, 120, corners.shape)
    return np.concatenate([corners, corners + sides], -1).astype(np.float32)


def selection() -> Iterator[Case]:
    for rows, length, k in [(2000, 1000, 1), (2000, 64, 8), (4, 50000, 40), (1, 90000, 3000)]:
        yield Case(f"TopK {k} of {length}", "y, i = TopK(x, k)", x=f"m={rows} n={length}", k=[k])
    yield Case("TopK, a full sort", "y, i = TopK(x, k)", x="m=100 1000", k=[1000])
    yield Case("NonZero", "y = NonZero(x)", x=Input(MATRIX, flags))
    yield Case("Compress", "y = Compress<axis=0>(x, c)", x=MATRIX, c=Input("m=500", flags))
    yield Case("Unique", "y = Unique(x)", x=Input("n=50000", below(5000)))
    for classes, count, most in [(1, 25000, 300), (80, 8400, 20), (1, 3000, 3000)]:
        yield Case(
            f"NonMaxSuppression, {classes} x {count}",
            "y = NonMaxSuppression(b, s, most, overlap, least)",
            b=Input(f"1 n={count} 4", boxes),
            s=f"1 {classes} n={count}",
            most=[most],
            overlap=[0.5],
            least=[0.0],
        )
    yield Case(
        "RoiAlign",
        "y = RoiAlign<output_height=7,output_width=7,sampling_ratio=2,spatial_scale=0.1>(x, r, i)",
        x=image(256, 64, 64),
        r=Input("k=100 4", boxes),
        i=Input("k=100", below(1)),
    )


def signals() -> Iterator[Case]:
    for length, hop in [(400, 160), (512, 128), (2048, 512)]:
        stft = "y = STFT(x, hop, w)"
        yield Case(f"STFT {length}", stft, x="n=1 t=48000 1", hop=hop, w=Weights(length))
    yield Case("DFT 1024", "y = DFT(x)", x="b=64 1024 2")
    yield Case("DFT 8192, symbolic", "y = DFT(x)", x="b=1 n=8192 1")
    yield Case("DFT 300, symbolic", "y = DFT(x)", x="b=40 n=300 1")
