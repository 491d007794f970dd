"""The operators that move, select and resample elements, against ONNX Runtime."""

import numpy as np
import pytest

import models
import supple
from operator_cases import (
    ANY_SIZES,
    CUBE,
    FILLED_SIZES,
    IMAGE_SIZES,
    MAX,
    MIN,
    X,
    assert_matches,
    build,
    case,
    each,
    random_inputs,
)

IMAGE = "float[2,2,n,m] x"
TRANSFORMATIONS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = np.float32([1, 1, 0.7, 2.3])


def run(model, **inputs):
    return supple.VM(supple.compile(model.SerializeToString())).run(inputs)


def resize(mode, transformation="half_pixel", more="", inputs="x, , scales"):
    attributes = f'mode="{mode}", coordinate_transformation_mode="{transformation}"{more}'
    return f"Resize<{attributes}>({inputs})"


# fmt: off
CASES = [
    case("selection by value", CUBE,
         "a = Relu(x) b = ReduceMax<axes=[0,1], keepdims=0>(x) c = Greater(b, limit) "
         + each("NonZero(a)", "Compress<axis=-1>(x, c)", "Compress(x, c)"),
         sizes=FILLED_SIZES, limit=np.float32(3)),
    case("what follows NonZero", X,
         "a = Relu(x) b = NonZero(a) c = Transpose(b) d = GatherND(x, c) e = Exp(d) "
         + each("ScatterND(x, c, e)", "Shape(e)")),
    case("unique", "int64[n,m] x",
         "y0, y1, y2, y3 = Unique(x)  y4, y5, y6, y7 = Unique<sorted=0>(x)", sizes=FILLED_SIZES),
    case("unique rows", "int8[n,m] x",
         "y0, y1, y2, y3 = Unique<axis=0>(x)  y4, y5, y6, y7 = Unique<axis=-1, sorted=0>(x)",
         sizes=[(1, 1), (30, 2), (2, 30)]),
    case("top k with ties", "int64[n,4,m] x",
         "y0, y1 = TopK<axis=1>(x, k)  y2, y3 = TopK<axis=-2, largest=0>(x, k)",
         sizes=FILLED_SIZES, k=[3]),
    case("top k by attribute", CUBE, "y0, y1 = TopK<axis=1, k=2>(x)", 9, sizes=FILLED_SIZES),
    case("running sums", X, each(*(f"CumSum<exclusive={e}, reverse={r}>(x, {axis})"
                                   for e in (0, 1) for r in (0, 1) for axis in ("first", "last"))),
         first=0, last=-1),
    case("elements", CUBE + ", float[n,4,m] z",
         "i = ArgMax<axis=1>(z) j = Sub(i, four) k = Concat<axis=1>(i, j) "
         "u = GatherElements<axis=1>(z, i) yv = GatherElements<axis=-2>(z, k) "
         + each("ScatterElements<axis=1>(x, j, u)",
                *(f'ScatterElements<axis=1, reduction="{r}">(x, k, yv)'
                  for r in ["add", "mul", "max", "min"])), 18, sizes=FILLED_SIZES, four=4),
    case("tuples", "float[2,4,m] x, float[3,m] u",
         each("GatherND(x, pairs)", "GatherND<batch_dims=1>(x, rows)",
              'ScatterND<reduction="add">(x, pairs, u)'),
         sizes=FILLED_SIZES, pairs=[[0, -1], [1, 2], [0, 3]], rows=[[[1], [-1]], [[0], [0]]]),
    case("a range up to a narrowed size", X,
         "a = Size(x) b = Cast<to=6>(a) y = Range(zero, b, two)",
         zero=np.int32(0), two=np.int32(2)),
    case("triangles", "float[2,n,m] x",
         each("Trilu(x)", "Trilu(x, up)", "Trilu<upper=0>(x, down)"), up=2, down=-1),
    case("identity matrices", X, each("EyeLike(x)", "EyeLike<k=-1, dtype=7>(x)")),
    case("one hot", "int64[n,m] x", each("OneHot(x, depth, v)", "OneHot<axis=0>(x, depth, v)"),
         sizes=FILLED_SIZES, depth=3, v=(2,)),
    case("padding modes", IMAGE,
         each(*(f'Pad<mode="{mode}">(x, {pads}, , axes)'
                for mode in ["reflect", "edge", "wrap"] for pads in ["grow", "mixed"])),
         19, sizes=IMAGE_SIZES, grow=[1, 4, 3, 0], mixed=[-1, 2, 2, -1], axes=[-1, 2]),
    case("centring", X, "y = CenterCropPad(x, size)", 18, sizes=IMAGE_SIZES, size=[7, 8]),
    case("blocks", "float[2,8,n,m] x",
         'y0 = DepthToSpace<blocksize=2>(x)  y1 = DepthToSpace<blocksize=2, mode="CRD">(x) '
         "y2 = SpaceToDepth<blocksize=2>(y1)", sizes=FILLED_SIZES),
    case("nearest pixels", IMAGE,
         each(*(resize("nearest", t, f', nearest_mode="{r}"')
                for t in TRANSFORMATIONS for r in ROUNDINGS)),
         sizes=[(2, 1), (10, 10), (9, 30)], scales=SCALES),
    case("interpolation", IMAGE,
         each(*(resize(mode, t) for mode in ["linear", "cubic"]
                for t in [*TRANSFORMATIONS, "half_pixel_symmetric"]),
              resize("cubic", more=", exclude_outside=1, cubic_coeff_a=-0.5")),
         19, sizes=[(2, 1), (10, 10), (9, 13)], scales=SCALES),
    case("resizing to sizes", IMAGE,
         each(*(resize(mode, more=f", axes=[2,3], {more}", inputs="x, , , size")
                for mode in ["linear", "cubic"]
                for more in ["antialias=1", 'keep_aspect_ratio_policy="not_larger"',
                             'keep_aspect_ratio_policy="not_smaller"'])),
         18, sizes=[(3, 2), (10, 10), (9, 23)], size=[4, 7]),
    case("cropping", IMAGE,
         each(*(resize(mode, "tf_crop_and_resize", ", extrapolation_value=9.0", "x, roi, , size")
                for mode in ["nearest", "linear"])),
         sizes=IMAGE_SIZES, size=[2, 2, 4, 3], roi=np.float32([0, 0, 0.21, 0.43, 1, 1, 1.3, 0.9])),
    case("old resizing", IMAGE, each("Resize(x, scales)", 'Resize<mode="linear">(x, scales)'),
         10, sizes=IMAGE_SIZES, scales=SCALES),
    case("upsampling", IMAGE,
         each(*(f'Upsample<mode="{mode}", scales=[1.0,1.0,3.0,1.5]>(x)'
                for mode in ["nearest", "linear"])), 7, sizes=IMAGE_SIZES),
    case("transposed convolution", "float[2,4,n,m] x",
         each("ConvTranspose(x, w)", "ConvTranspose<strides=[2,3], group=2>(x, w, b)",
              "ConvTranspose<strides=[4,1], dilations=[1,2], group=4>(x, w)",
              "ConvTranspose<strides=[2,3], dilations=[2,2], pads=[3,0,1,2], "
              "output_padding=[1,2]>(x, w)",
              'ConvTranspose<strides=[2,1], auto_pad="SAME_UPPER">(x, w)',
              'ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)'),
         sizes=FILLED_SIZES, w=(4, 3, 3, 2), b=(6,)),
    case("transposed convolution to a shape", "float[1,2,n] x",
         "y = ConvTranspose<strides=[3], output_shape=[13]>(x, w)",
         sizes=[(4, 0), (5, 0)], w=(2, 3, 4)),
    case("places of maxima", IMAGE,
         "r = Round(x) y0, y1 = MaxPool<kernel_shape=[2,3], strides=[2,2], pads=[1,1,0,1]>(r) "
         "y2, y3 = MaxPool<kernel_shape=[2,2], dilations=[2,1], storage_order=1>(r) "
         "a, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x) "
         "y4 = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(a, i, s)", sizes=IMAGE_SIZES),
    case("norms of windows", IMAGE,
         each("LpPool<kernel_shape=[2,3], pads=[1,0,1,2]>(x)", "GlobalLpPool<p=3>(x)",
              "LpPool<kernel_shape=[3,3], strides=[2,2], p=1, ceil_mode=1>(x)"),
         18, sizes=IMAGE_SIZES),
    case("columns", "float[n,12,9] x",
         "y = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,0,1]>(x, image, block)",
         18, sizes=FILLED_SIZES, image=[5, 6], block=[2, 3]),
    case("grids", IMAGE + ", float[2,3,5,2] grid",
         each(*(f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={a}>(x, grid)'
                for mode in ["nearest", "linear", "cubic"]
                for padding in ["zeros", "border", "reflection"] for a in (0, 1))),
         20, sizes=IMAGE_SIZES),
    case("affine grids", "float[2,2,3] theta, " + IMAGE,
         "s = Shape(x) " + each("AffineGrid(theta, s)", "AffineGrid<align_corners=1>(theta, s)"),
         20, sizes=IMAGE_SIZES),
    case("deformed convolution", "float[2,4,n,m] x, float[2,24,n,m] offset, float[2,12,n,m] mask",
         "y = DeformConv<group=2, offset_group=2, pads=[1,1,1,1], dilations=[1,2]>"
         "(x, w, offset, b, mask)", 19, sizes=FILLED_SIZES, w=(6, 2, 3, 2), b=(6,)),
    case("statistics of each element", "float[n,2,3] x",
         "y = BatchNormalization<spatial=0>(x, a, b, c, d)", 7, sizes=FILLED_SIZES,
         a=(2, 3), b=(2, 3), c=(2, 3), d=np.float32([[1, 2, 3], [4, 5, 6]])),
]
# fmt: on


@pytest.mark.parametrize(("model", "sizes"), CASES)
def test_operator(model, sizes):
    assert_matches(model, [random_inputs(model, {"n": n, "m": m}) for n, m in sizes])


def test_slices_whose_every_operand_is_data():
    model = build(
        "float[n,m] x, int64[k] starts, int64[k] ends, int64[k] axes, int64[k] steps",
        "y = Slice(x, starts, ends, axes, steps)",
    )
    operands = [
        ([1], [MAX], [-1], [2]),
        ([-1, 0], [MIN, -1], [1, 0], [-2, 1]),
        ([MAX], [0], [0], [MIN]),
        ([3], [1], [1], [MAX]),
    ]
    names = ["starts", "ends", "axes", "steps"]
    feeds = [
        {"x": models.normal(*sizes)} | dict(zip(names, map(np.int64, lists), strict=True))
        for sizes in ANY_SIZES
        for lists in operands
    ]
    assert_matches(model, feeds)


def test_amounts_and_axes_that_are_data():
    model = build(
        "float[n,m] x, int64[2] pads, int64[1] axes, int64[1] k, int32 axis, float[2] scales",
        'y0 = Pad<mode="edge">(x, pads, , axes)  y1, y2 = TopK(x, k)  y3 = CumSum(x, axis) '
        'y4 = Resize<mode="linear">(x, , scales)',
        18,
    )
    feeds = [
        {
            "x": models.normal(10, 5),
            "pads": np.int64(pads),
            "axes": np.int64([axis]),
            "k": np.int64([k]),
            "axis": np.array(axis, np.int32),
            "scales": np.float32(scales),
        }
        for pads, axis, k, scales in [([2, 1], 0, 0, [0.7, 1]), ([-1, 3], -1, 5, [1.1, 2.6])]
    ]
    assert_matches(model, feeds)


def boxes(count, extent):
    corners = np.random.default_rng(count).uniform(-2, extent, (count, 2, 2))
    return np.float32(np.sort(corners, axis=1).reshape(count, 4))


def test_suppression():
    model = build(
        "float[1,n,4] boxes, float[1,2,n] scores, int64[1] most",
        each(
            "NonMaxSuppression(boxes, scores, most, overlap, least)",
            "NonMaxSuppression<center_point_box=1>(boxes, scores, all, overlap)",
            "NonMaxSuppression(boxes, scores)",
        ),
        all=[MAX],
        overlap=np.float32([0.3]),
        least=np.float32([0.1]),
    )
    feeds = [
        {"boxes": abs(boxes(n, 9))[None], "scores": models.normal(1, 2, n), "most": np.int64([k])}
        for n, k in [(0, 3), (1, MAX), (40, MAX), (40, 2), (5, -1)]
    ]
    assert_matches(model, feeds)


@pytest.mark.parametrize("opset", [10, 16])
def test_regions(opset):
    size = "output_height=2, output_width=3, spatial_scale=0.5"
    model = build(
        IMAGE + ", float[k,4] rois, int64[k] images, float[k,5] both",
        each(
            f"RoiAlign<{size}>(x, rois, images)",
            f"RoiAlign<{size}, sampling_ratio=2>(x, rois, images)",
            f'RoiAlign<{size}, mode="max">(x, rois, images)',
            "MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, both)",
        ),
        opset,
    )
    feeds = []
    for n, m, k in [(1, 1, 1), (9, 7, 6), (5, 12, 0)]:
        rois, images = boxes(k, 22), np.arange(k) % 2
        both = np.float32(np.column_stack([images, rois]))
        feeds.append({"x": models.normal(2, 2, n, m), "rois": rois, "images": images, "both": both})
    assert_matches(model, feeds)


def test_sequences_of_several_lengths():
    model = build(
        "float[3,n,2] x, float[3,2,2] update, int64[3] lengths",
        each(
            "ReverseSequence<batch_axis=0, time_axis=1>(x, lengths)",
            'TensorScatter<mode="circular">(x, update, lengths)',
        ),
        24,
    )
    feeds = [random_inputs(model, {"n": n}) | {"lengths": np.int64([n, 1, n - 1])} for n in (2, 5)]
    assert_matches(model, feeds)


def test_a_mean_of_integers_rounds_down_and_does_not_overflow():
    model = build(
        "int64[3] x, int64[3] u", 'y = ScatterElements<reduction="mean">(x, i, u)', 29, i=[0, 0, 1]
    )
    (y,) = run(model, x=np.int64([MAX, -2, 5]), u=np.int64([MAX, MAX - 1, -1]))
    assert y.tolist() == [MAX - 1, -2, 5]


def test_unique_slices_of_nothing():
    model = build("float[n,m] x", "y0, y1, y2, y3 = Unique<axis=0>(x)")
    assert [y.tolist() for y in run(model, x=models.normal(0, 3))] == [[], [], [], []]
    assert [y.tolist() for y in run(model, x=models.normal(2, 0))] == [[[]], [0], [0, 0], [2]]


def test_running_products():
    model = build("int64[n] x", "y = CumProd<exclusive=1, reverse=1>(x, axis)", 26, axis=0)
    assert run(model, x=np.int64([2, 3, 5]))[0].tolist() == [15, 5, 1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = GatherElements(x, i)", "out of range"),
        ("y = ScatterElements(x, i, one)", "out of range"),
        ("j = Unsqueeze(i, zero)  y = ScatterND(x, j, one)", "out of range"),
        ("y, z = TopK(x, i)", "k is 4, but the axis has size 3"),
        ("y = CumSum(x, i)", "axis 4 is out of range"),
        ("s = Sub(i, i)  y = Slice(x, zero, i, zero, s)", "step must not be 0"),
    ],
)
def test_bad_data_is_refused_at_run_time(body, message):
    model = build("float[n] x, int64[1] i", body, one=(1,), zero=[0])
    with pytest.raises(supple.Error, match=message):
        run(model, x=models.normal(3), i=np.int64([4]))
