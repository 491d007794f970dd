"""Small ONNX models with seeded weights, and ONNX Runtime as the oracle."""

import os
import resource

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from command import BUILD

NEEDS_TORCH = "it needs PyTorch, which `./dev test --torch` installs"


def environment():
    """For another Python process that is to import this build's package."""
    return os.environ | {"PYTHONPATH": str(BUILD / "python")}


def shrink_stack():
    """For a child process: recursion along a graph then shows on a short one."""
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def parse(signature, body, opset=17, **weights):
    """The bytes of a model in ONNX's text syntax. A weight is an array, or the shape of one."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> main {signature} {{ {body} }}'
    )
    for seed, (name, weight) in enumerate(weights.items(), start=1):
        array = normal(*weight, seed=seed, scale=0.3) if isinstance(weight, tuple) else weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString()


def renamed(content, names):
    """The model with other names for some of its values."""
    model = onnx.load_from_string(content)
    for value in [*model.graph.input, *model.graph.output]:
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model.SerializeToString()


TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


def lookup():
    """sum = TABLE[ids] + pixels, and rows = TABLE[ids]."""
    return parse(
        "(float[n,3] pixels, int64[n] ids) => (float[n,3] sum, float[n,3] rows)",
        "rows = Gather(table, ids)  sum = Add(rows, pixels)",
        table=TABLE,
    )


def identity(onnx_type, shape="a,b,c"):
    return parse(f"({onnx_type}[{shape}] x) => ({onnx_type}[{shape}] y)", "y = Identity(x)")


def mlp(batch="n"):
    return parse(
        f"(float[{batch},37] x) => (float[{batch},10] y)",
        """a = Gemm<transB=1>(x, w1, b1)  b = Relu(a)
           c = MatMul(b, w2)  d = Add(c, b2)  y = LogSoftmax(d)""",
        w1=(70, 37),
        b1=(70,),
        w2=(70, 10),
        b2=(10,),
    )


def lstm(direction):
    sides = 2 if direction == "bidirectional" else 1
    return parse(
        f"""(float[t,n,5] x, int32[n] lengths)
            => (float[t,{sides},n,19] y, float[{sides},n,19] h, float[{sides},n,19] c)""",
        f'y, h, c = LSTM<hidden_size=19, direction="{direction}">(x, w, r, b, lengths)',
        w=(sides, 4 * 19, 5),
        r=(sides, 4 * 19, 19),
        b=(sides, 8 * 19),
    )


def conv_net():
    return parse(
        "(float[n,3,h,w] x) => (float[n,7] y)",
        """a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, stem)
           b = BatchNormalization(a, scale, shift, mean, variance)  c = Relu(b)
           d = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)
           e = Conv<group=20, pads=[1,1,1,1]>(d, depthwise)
           f = Conv(e, pointwise, bias)  g = Add(f, d)
           i = GlobalAveragePool(g)  j = Flatten(i)  y = MatMul(j, head)""",
        stem=(20, 3, 3, 3),
        scale=(20,),
        shift=(20,),
        mean=(20,),
        variance=np.linspace(0.5, 2, 20, dtype=np.float32),
        depthwise=(20, 1, 3, 3),
        pointwise=(20, 20, 1, 1),
        bias=(20,),
        head=(20, 7),
    )


def assert_close(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bound = 1e-4 * np.abs(expected).max(initial=0) + 1e-7
    np.testing.assert_allclose(got, expected, rtol=0, atol=bound)


def assert_matches_onnxruntime(vm, content, inputs):
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for got, expected in zip(vm.run(inputs), session.run(None, inputs), strict=True):
        assert_close(got, expected)


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)
