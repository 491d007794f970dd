"""Asking for only some of a model's results, with NumPy's indexing as the oracle."""

import numpy as np
import onnxruntime
import pytest

import models
import supple
from command import error_of, succeed
from models import assert_close, normal, parse

MODEL = models.renamed(
    parse(
        "(float[n,t,8] x) => (float[n,t,500] logits, float[n,t,8] k, float[n,t,8] v)",
        """k = MatMul(x, wk)  v = MatMul(x, wv)  keys = Transpose<perm=[0,2,1]>(k)
           scores = MatMul(x, keys)  p = Softmax(scores)  mixed = MatMul(p, v)
           wide = MatMul(mixed, head)  logits = LogSoftmax(wide)""",
        wk=(8, 8),
        wv=(8, 8),
        head=(8, 500),
    ),
    {"k": "present.key", "v": "present.value"},
)


def everything(x):
    return onnxruntime.InferenceSession(MODEL).run(None, {"x": x})


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("[:, -1]", np.s_[:, -1]),
        ("[0]", np.s_[0]),
        ("[:,-2:]", np.s_[:, -2:]),
        ("[..., 7]", np.s_[..., 7]),
        ("[-1, 1::2, :5]", np.s_[-1, 1::2, :5]),
        ("[:, ::-1]", np.s_[:, ::-1]),
        ("[:, 5:1:-2, 0]", np.s_[:, 5:1:-2, 0]),
        ("[:, 3:99999999999999999]", np.s_[:, 3:]),
        ("[0, 0, 0]", np.s_[0, 0, 0, ...]),
    ],
)
def test_an_index_means_what_it_does_in_numpy(text, index):
    vm = supple.VM(supple.compile(MODEL, output="logits" + text))
    for x in (normal(1, 1, 8), normal(2, 4, 8), normal(3, 9, 8)):
        (got,) = vm.run([x])
        assert_close(got, everything(x)[0][index])


def test_outputs_come_in_the_order_asked_for_and_keep_their_names():
    executable = supple.compile(MODEL, output=["present.*", "logits[:, -1]"])
    assert [(port.name, len(port.shape)) for port in executable.outputs] == [
        ("present.key", 3),
        ("present.value", 3),
        ("logits", 2),
    ]
    x = normal(2, 5, 8)
    logits, key, value = everything(x)
    for got, expected in zip(
        supple.VM(executable).run([x]), [key, value, logits[:, -1]], strict=True
    ):
        assert_close(got, expected)


def test_the_other_positions_are_not_computed():
    vm = supple.VM(supple.compile(MODEL, output="logits[:, -1]"))
    vm.run([normal(1, 2000, 8)])
    all_logits = 2000 * 500 * 4
    assert vm.memory_usage()["needed_bytes"] < all_logits / 10


def test_a_name_with_brackets_is_taken_whole():
    content = models.renamed(MODEL, {"logits": "out[0]"})
    for wanted, rank in [("out[0]", 3), ("out[0][:, 0]", 2)]:
        (port,) = supple.compile(content, output=wanted).outputs
        assert (port.name, len(port.shape)) == ("out[0]", rank)


def test_an_index_beyond_a_dynamic_axis_fails_the_call():
    vm = supple.VM(supple.compile(MODEL, output="logits[:, 5]"))
    with pytest.raises(supple.Error, match="index 5 is out of range for size 3"):
        vm.run([normal(1, 3, 8)])


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("logit", "no such output\nnote: the outputs are logits, present.key, present.value"),
        ("logits[:, x]", '"x" is no integer, slice or ellipsis'),
        ("logits[]", '"" is no integer'),
        ("logits[0, 0, 0, 0]", "too many indices"),
        ("logits[..., 0, ...]", "only one ellipsis"),
        ("logits[::0]", "can't be 0"),
        ("logits[..., 500]", "index 500 is out of range for size 500"),
        (["present.*", "present.key"], '"present.key" is asked for twice'),
        (3, "output takes a name or a list of names"),
    ],
)
def test_a_bad_request_is_refused(output, message):
    with pytest.raises(supple.Error, match=message):
        supple.compile(MODEL, output=output)


def test_the_command_line(tmp_path):
    model, x, out = (tmp_path / name for name in ("model.onnx", "x.npy", "out.npz"))
    model.write_bytes(MODEL)
    np.save(x, normal(2, 5, 8))
    succeed("run", "--output", "logits[:, -1]", model, "--input", f"x={x}", "-o", out)
    assert list(np.load(out)) == ["logits"]
    assert_close(np.load(out)["logits"], everything(np.load(x))[0][:, -1])
    assert "no such output" in error_of("compile", model, "--output", "y", "-o", out)
