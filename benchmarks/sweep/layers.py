"""Cases with weights or windows: products, convolutions, pooling and recurrent layers."""

from collections.abc import Iterator

from sweep.case import Case, Weights


def image(channels: int, *sides: int, batch: int = 1) -> str:
    return f"n={batch} {channels} " + " ".join(f"s{i}={side}" for i, side in enumerate(sides))


def conv(name: str, x: str, attributes: str, *filters: int, op: str = "Conv") -> Case:
    return Case(name, f"y = {op}<{attributes}>(x, w)", x=x, w=Weights(*filters))


def same(taps: int, axes: int = 2) -> str:
    return f"pads={[taps // 2] * 2 * axes}"


def products() -> Iterator[Case]:
    product = "y = MatMul(x, w)"
    for rows, depth, columns in [
        (1, 768, 3072),
        (128, 768, 768),
        (2000, 384, 1536),
        (2000, 1536, 384),
        (512, 4096, 1000),
        (4096, 256, 2),
        (20000, 3, 64),
    ]:
        name = f"MatMul {rows} x {depth} x {columns}"
        yield Case(name, product, x=f"m={rows} {depth}", w=Weights(depth, columns))
    for rows, depth, columns in [
        (1, 3000, 3000),
        (4, 2048, 2048),
        (16, 2048, 2048),
        (1000, 1000, 1000),
        (3000, 3000, 1),
        (2000, 1000, 4),
    ]:
        name = f"MatMul of inputs {rows} x {depth} x {columns}"
        yield Case(name, product, x=f"m={rows} k={depth}", w=f"k={depth} n={columns}")
    gemm = "y = Gemm<{}=1>(x, w)"
    yield Case("Gemm transA", gemm.format("transA"), x="k=2000 m=500", w="k=2000 n=500")
    yield Case("Gemm transB", gemm.format("transB"), x="m=500 k=384", w="n=5000 k=384")
    yield Case("Gemm transB, one row", gemm.format("transB"), x="m=1 k=384", w="n=20000 k=384")
    yield Case("MatMul of small matrices", product, x="b=10000 4 4", w="b=10000 4 4")
    yield Case("MatMul of batches", product, x="b=96 m=49 32", w="b=96 32 m=49")
    yield Case(
        "Einsum",
        'y = Einsum<equation="bqc,bchw->bqhw">(x, w)',
        x="b=1 q=100 256",
        w="b=1 256 h=64 w=64",
    )
    yield Case(
        "MatMul with a low-rank update",
        "d = MatMul(a, b) v = Add(w, d) y = MatMul(x, v)",
        x="m=8 768",
        a=Weights(768, 16),
        b=Weights(16, 2304),
        w=Weights(768, 2304),
    )
    attention = "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)"
    long = "b=6 s=1500 64"
    yield Case("Attention, 1500 keys", attention, q=long, k="b=6 64 s=1500", v=long)
    yield Case(
        "Attention, constant keys",
        attention,
        q="b=8 s=2000 64",
        k=Weights(64, 1024),
        v=Weights(1024, 64),
    )


def convolutions() -> Iterator[Case]:
    yield conv("Conv 1x1", image(256, 56, 56), "group=1", 64, 256, 1, 1)
    yield conv("Conv 3x3", image(64, 56, 56), same(3), 64, 64, 3, 3)
    yield conv("Conv 3x3, dilated", image(128, 32, 32), "dilations=[2,2]", 128, 128, 3, 3)
    yield conv("Conv 7x7 from 3", image(3, 224, 224), f"{same(7)},strides=[2,2]", 64, 3, 7, 7)
    yield conv("Conv 16x16 patches", image(3, 224, 224), "strides=[16,16]", 384, 3, 16, 16)
    yield conv("Conv 3x3 to 3", image(64, 128, 128), same(3), 3, 64, 3, 3)
    yield conv("Conv 1x1 to 1", image(64, 256, 256), "group=1", 1, 64, 1, 1)
    yield conv("Conv 5x5, one channel", image(1, 512, 512), same(5), 1, 1, 5, 5)
    yield conv("Conv 3x3, 32 groups", image(128, 56, 56), f"{same(3)},group=32", 128, 4, 3, 3)
    yield conv("Conv 3x3, 8 groups", image(256, 28, 28), f"{same(3)},group=8", 256, 32, 3, 3)
    yield conv("Conv 3x3x3", image(32, 16, 32, 32), same(3, 3), 32, 32, 3, 3, 3)
    yield conv("Conv1d 10 from 1", image(1, 80000), "strides=[5]", 512, 1, 10)
    yield conv("Conv1d 7", image(128, 4000), same(7, 1), 128, 128, 7)
    yield conv("Conv1d 7 to 1", image(32, 50000), same(7, 1), 1, 32, 7)
    yield conv("Conv1d 128, 16 groups", image(768, 200), f"{same(128, 1)},group=16", 768, 48, 128)
    yield conv("Depthwise 31", image(256, 1000), f"{same(31, 1)},group=256", 256, 1, 31)
    for channels, side, taps, stride in [
        (32, 112, 3, 1),
        (96, 112, 3, 2),
        (240, 28, 5, 1),
        (192, 28, 7, 1),
        (960, 7, 3, 1),
    ]:
        name = f"Depthwise {taps}x{taps}, stride {stride}, {side} x {side}"
        attributes = f"{same(taps)},group={channels},strides={[stride] * 2}"
        yield conv(name, image(channels, side, side), attributes, channels, 1, taps, taps)
    yield Case(
        "Squeeze and excitation",
        "m = GlobalAveragePool(x) a = Conv(m, p) b = Relu(a) c = Conv(b, q) g = Sigmoid(c) "
        "y = Mul(x, g)",
        x=image(144, 56, 56),
        p=Weights(36, 144, 1, 1),
        q=Weights(144, 36, 1, 1),
    )
    for name, x, attributes, filters in [
        ("2x2", image(128, 48, 48), "strides=[2,2]", (128, 64, 2, 2)),
        ("4x4", image(128, 32, 32), "strides=[2,2],pads=[1,1,1,1]", (128, 64, 4, 4)),
        ("3x3", image(64, 64, 64), "strides=[2,2],pads=[1,1,1,1]", (64, 32, 3, 3)),
        ("3x3 to 3", image(32, 56, 56), "strides=[2,2],pads=[1,1,1,1]", (32, 3, 3, 3)),
        ("16, one axis", image(256, 500), "strides=[8],pads=[4,4]", (256, 128, 16)),
    ]:
        yield conv(f"ConvTranspose {name}", x, attributes, *filters, op="ConvTranspose")


def between_convolutions() -> Iterator[Case]:
    """Layers as a network has them, where each engine has chosen its own layout."""

    def block(name: str, layer: str, channels: int = 128, **values: object) -> Case:
        nodes = f"a = Conv(x, p) b = HardSwish(a) c = {layer} d = HardSwish(c) y = Conv(d, q)"
        around = {"p": Weights(128, 16, 1, 1), "q": Weights(16, channels, 1, 1)}
        return Case(f"1x1, {name}, 1x1", nodes, 20, x=image(16, 56, 56), **around, **values)

    for taps in (3, 7, 13):
        depthwise = f"Conv<{same(taps)},group=128>(b, w)"
        yield block(f"depthwise {taps}x{taps}", depthwise, w=Weights(128, 1, taps, taps))
    for groups in (32, 16, 4):
        grouped = f"Conv<{same(3)},group={groups}>(b, w)"
        yield block(f"3x3 in {groups} groups", grouped, w=Weights(128, 128 // groups, 3, 3))
    for channels in (1, 3):
        thin = f"Conv<{same(3)}>(b, w)"
        yield block(f"3x3 to {channels}", thin, channels, w=Weights(channels, 128, 3, 3))
    for taps, pad in [(2, 0), (3, 1), (4, 1)]:
        layer = f"ConvTranspose<strides=[2,2],pads={[pad] * 4}>(b, w)"
        yield block(f"ConvTranspose {taps}x{taps}", layer, 32, w=Weights(128, 32, taps, taps))
    for op, taps in [("MaxPool", 3), ("MaxPool", 13), ("AveragePool", 3)]:
        yield block(f"{op} {taps}x{taps}", f"{op}<kernel_shape={[taps] * 2},{same(taps)}>(b)")
    yield block("DepthToSpace", 'DepthToSpace<blocksize=2,mode="CRD">(b)', 32)
    yield Case(
        "3x3, DepthToSpace",
        f'c = Conv<{same(3)}>(x, w) y = DepthToSpace<blocksize=2,mode="CRD">(c)',
        x=image(64, 48, 48),
        w=Weights(256, 64, 3, 3),
    )
    yield block("Resize", 'Resize<mode="linear">(b, , s)', s=[1, 1, 2.0, 2.0])
    yield block("Pad", 'Pad<mode="reflect">(b, s)', s=[0, 0, 1, 1] * 2)
    gains = {"g": Weights(128), "h": Weights(128)}
    yield block("InstanceNormalization", "InstanceNormalization(b, g, h)", 128, **gains)


def pooling() -> Iterator[Case]:
    for op, x, taps, stride, pad in [
        ("MaxPool", image(64, 112, 112), 3, 2, 1),
        ("MaxPool", image(64, 224, 224), 2, 2, 0),
        ("MaxPool", image(256, 20, 20), 5, 1, 2),
        ("MaxPool", image(1, 480, 640), 9, 1, 4),
        ("AveragePool", image(192, 35, 35), 3, 1, 1),
        ("AveragePool", image(128, 56, 56), 2, 2, 0),
        ("AveragePool", image(512, 60, 60), 10, 10, 0),
        ("AveragePool", image(16, 128, 128), 15, 1, 7),
        ("LpPool", image(64, 56, 56), 3, 2, 0),
    ]:
        window = f"kernel_shape={[taps] * 2},strides={[stride] * 2},pads={[pad] * 4}"
        yield Case(f"{op} {taps}x{taps}, stride {stride}", f"y = {op}<{window}>(x)", x=x)
    yield Case("GlobalAveragePool", "y = GlobalAveragePool(x)", x=image(2048, 7, 7, batch=8))
    yield Case("GlobalMaxPool", "y = GlobalMaxPool(x)", x=image(256, 56, 56))
    yield Case("LRN", "y = LRN<size=5>(x)", x=image(96, 55, 55))


def recurrent() -> Iterator[Case]:
    for op, gates, hidden, batch in [
        ("LSTM", 4, 256, 1),
        ("LSTM", 4, 100, 8),
        ("LSTM", 4, 200, 16),
        ("LSTM", 4, 650, 20),
        ("GRU", 3, 150, 12),
        ("GRU", 3, 300, 32),
        ("RNN", 1, 250, 16),
    ]:
        yield Case(
            f"{op} of {hidden}, batch {batch}",
            f"y = {op}<hidden_size={hidden}>(x, w, r)",
            x=f"t=40 b={batch} 64",
            w=Weights(1, gates * hidden, 64),
            r=Weights(1, gates * hidden, hidden),
        )
