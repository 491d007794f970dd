"""What ONNX files hold besides operators, and the errors for those that can't be imported."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import models
import supple

X = models.normal(2, 3)
WEIGHTS = models.normal(3, seed=1)


def graph(body, inputs="float[n,3] x", **weights):
    return onnx.load_from_string(models.parse(f"({inputs}) => (float[n,3] y)", body, **weights))


def run(model, **inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return supple.VM(supple.compile(source)).run(inputs)


def refused(words):
    return pytest.raises(supple.Error, match=re.escape(words))


def test_every_encoding_of_a_tensor():
    dtypes = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
    model = graph("y = Identity(x)")
    expected = []
    for dtype in dtypes.split():
        array = np.array([[0, 1, -100]]).astype(dtype)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        raw = numpy_helper.from_array(array, f"raw {dtype}")
        listed = helper.make_tensor(f"listed {dtype}", kind, array.shape, array.ravel())
        model.graph.initializer.extend([raw, listed])
        model.graph.output.extend(onnx.ValueInfoProto(name=each.name) for each in [raw, listed])
        expected += [array, array]
    for name, indices in [("flat", [1, 2]), ("coordinates", [[0, 1], [1, 0]])]:
        values = numpy_helper.from_array(np.float32([5, 6]), name)
        sparse = helper.make_sparse_tensor(
            values, numpy_helper.from_array(np.array(indices)), [2, 2]
        )
        model.graph.sparse_initializer.append(sparse)
        model.graph.output.add().name = name
        expected.append(np.float32([[0, 5], [6, 0]]))
    for got, array in zip(run(model, x=X)[1:], expected, strict=True):
        np.testing.assert_array_equal(got, array, strict=True)


def test_an_initializer_that_is_listed_as_an_input_is_a_constant():
    model = graph("y = Add(x, w)", "float[3] w, float[n,3] x", w=WEIGHTS)
    np.testing.assert_array_equal(run(model, x=X)[0], X + WEIGHTS)


def with_dimension_names(names):
    inputs = ", ".join(f"float[1] x{i}" for i in range(len(names)))
    model = graph(f"y = Concat<axis=0>({inputs.replace('float[1] ', '')})", inputs)
    for value, name in zip(model.graph.input, names, strict=True):
        dim = value.type.tensor_type.shape.dim[0]
        setattr(dim, "dim_param" if isinstance(name, str) else "dim_value", name)
    return model


def test_unknown_and_odd_dimension_names_are_sizes_of_their_own():
    names = [-1, -1, "", "", "?", "?", "-1", "-1", "x0_0", "a + b", "a", "_i0", "dim_i0", "$0"]
    inputs = {f"x{i}": models.normal(i) for i in range(len(names))}
    (joined,) = run(with_dimension_names(names), **inputs)
    np.testing.assert_array_equal(joined, np.concatenate(list(inputs.values())))


@pytest.mark.parametrize("name", ["n", "_n", "a + b"])
def test_one_name_is_one_size(name):
    with refused("x1"):
        run(with_dimension_names([name, name]), x0=X[0], x1=X[0, :2])


def save_with_external_data(path, location, offset=0):
    model = graph("y = Add(x, w)", w=WEIGHTS)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
    model.graph.initializer[0].ClearField("raw_data")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_external_data(tmp_path, offset):
    (tmp_path / "w.bin").write_bytes(bytes(offset) + WEIGHTS.tobytes() + bytes(9))
    path = save_with_external_data(tmp_path / "m.onnx", "w.bin", offset)
    np.testing.assert_array_equal(run(path, x=X)[0], X + WEIGHTS)
    with refused("must be given by path"):
        supple.compile(path.read_bytes())


def test_a_model_and_its_data_may_both_link_into_a_cache(tmp_path):
    save_with_external_data(tmp_path / "blobs/1", "w.bin")
    (tmp_path / "blobs/2").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/w.bin").symlink_to("../blobs/2")
    np.testing.assert_array_equal(run(tmp_path / "snapshot/m.onnx", x=X)[0], X + WEIGHTS)


def test_external_data_that_is_missing_short_or_elsewhere(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to("../outside.bin")
    (folder / "short.bin").write_bytes(bytes(11))
    outside = "outside the model's folder"
    for location, words in [
        ("gone.bin", "gone.bin"),
        ("short.bin", '"short.bin" is truncated'),
        ("../outside.bin", outside),
        ("link.bin", outside),
        (str(tmp_path / "outside.bin"), outside),
    ]:
        with refused(words):
            supple.compile(save_with_external_data(folder / "m.onnx", location))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\x03\x04" + bytes(26), "PyTorch checkpoint"),
        (models.lookup()[:-40], "truncated"),
    ],
    ids=["empty", "pointer", "checkpoint", "cut off"],
)
def test_files_that_are_not_models(content, words):
    with refused(words):
        supple.compile(content)


def test_weights_must_fill_their_shape_and_have_a_known_type():
    model = graph("y = Add(x, w)", w=WEIGHTS)
    model.graph.initializer[0].dims[0] = 1 << 40
    with refused('initializer "w": its shape needs'):
        run(model)
    model.graph.initializer[0].data_type = TensorProto.STRING
    with refused('initializer "w": the element type string is not supported'):
        run(model)


def test_unsupported_operators_are_all_listed():
    model = graph(
        """a = Frobnicate(x)  b = Frobnicate(a)  c = my.domain.Relu(b)
           y = Nest<body = inner () => (float z) { z = Twiddle(c) }>()"""
    )
    with refused("unsupported operators: Frobnicate (2 nodes), Nest, Twiddle, my.domain.Relu"):
        run(model)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = MatMul(x, w)", 'node "y" (MatMul): inner dimensions differ'),
        ("y = Add(x, nowhere)", '"nowhere" is not defined'),
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Relu(x)  y = Relu(x)", '"y" is defined twice'),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Relu(x, w)", 'input 1 ("w") is not supported'),
        ("y = Relu<slope=2>(x)", 'attribute "slope" is not supported'),
        ("y = Softmax<axis=1.0>(x)", 'attribute "axis" has the wrong type'),
        ('y = Pad<mode="sideways">(x, pair)', 'mode = "sideways" is not supported'),
        ("y = Unsqueeze(x, pair)", "axis 1 is listed twice"),
        ("y = Squeeze(x)", 'the rank of output "y" depends on whether'),
        ("a, y = Relu(x)", 'output 1 ("y") of node "a" (Relu)'),
    ],
)
def test_nodes_that_are_refused(body, words):
    with refused(words):
        run(graph(body, w=(1, 4, 2), pair=np.array([1, 1])))


def test_a_check_at_run_time_names_its_node():
    with refused('node "y" (Squeeze): axis 0 has size 2, not 1'):
        run(graph("y = Squeeze(x, axes)", axes=np.array([0])), x=X)
