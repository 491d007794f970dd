"""Remarks, the warning of an untiled GEMM, and size hints, from the command and from Python."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import models
import supple
from command import call, error_of, succeed

pytestmark = pytest.mark.usefixtures("in_empty_folder")

UNFUSED = 'fuse: node "e" (Exp) is not fused into its consumer: the consumer would compute'
UNTILED = "runs as a plain loop nest"


def exp_then_gemm():
    return models.parse(
        "(float[n,64] x) => (float[n,64] y)", "e = Exp(x)  y = MatMul(e, w)", w=(64, 64)
    )


def integer_gemm():
    return models.parse(
        "(int64[n,64] x) => (int64[n,64] y)",
        "product = MatMul(x, w)  y = Identity(product)",
        w=np.ones((64, 64), np.int64),
    )


def deep_convolution():
    """For one image it takes Winograd's 4x4 transforms. For many it takes 6x6: a larger file."""
    return models.parse(
        "(float[n,256,8,8] x) => (float[n,256,8,8] y)",
        "y = Conv<pads=[1,1,1,1]>(x, w)",
        w=(256, 256, 3, 3),
    )


def transform_points(executable=None):
    """Of the executable, or else of m.supple. The original 3x3 weights are stored too."""
    if executable is not None:
        executable.save("m.supple")
    factors = Path("m.supple").stat().st_size / (256 * 256 * 4) - 3 * 3
    return round(factors**0.5)


def test_explain_prints_remarks_and_changes_nothing():
    Path("m.onnx").write_bytes(exp_then_gemm())
    assert UNFUSED in succeed("compile", "m.onnx", "-o", "explained.supple", "--explain")
    assert UNFUSED not in succeed("compile", "m.onnx", "-o", "plain.supple")
    assert Path("explained.supple").read_bytes() == Path("plain.supple").read_bytes()


def test_opt_keeps_remarks_out_of_its_text():
    Path("m.onnx").write_bytes(exp_then_gemm())
    done = call("opt", "m.onnx", "--until", "fuse", "--explain")
    assert UNFUSED in done.stderr
    assert done.stdout == succeed("opt", "m.onnx", "--until", "fuse")


def test_python_prints_remarks_or_hands_them_over(capsys):
    supple.compile(exp_then_gemm(), explain=True)
    assert UNFUSED in capsys.readouterr().out
    remarks = []
    supple.compile(exp_then_gemm(), explain=remarks.append)
    supple.compile(exp_then_gemm())
    assert [remark.startswith(UNFUSED) for remark in remarks] == [True]
    assert capsys.readouterr().out == ""


def test_an_untiled_gemm_is_a_warning_by_default():
    Path("m.onnx").write_bytes(integer_gemm())
    done = call("compile", "m.onnx", "-o", "m.supple")
    assert done.returncode == 0
    assert done.stderr.startswith('warning: node "product" (MatMul)')
    assert UNTILED in done.stderr
    assert done.stderr.count("\n") == 1
    with pytest.warns(supple.PerformanceWarning, match=f"{UNTILED}.*i64"):
        supple.compile("m.onnx")


def test_a_float_model_has_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for content in (models.mlp(), models.conv_net(), models.lstm("forward")):
            supple.compile(content)
    assert caught == []


def test_odd_bytes_in_a_name_are_escaped():
    Path("m.onnx").write_bytes(integer_gemm().replace(b"product", b"\x1b[2J\n\xff{"))
    done = call("compile", "m.onnx", "-o", "m.supple", "--explain")
    for text in (done.stdout, done.stderr):
        assert r'node "\x1b[2J\n\xff{"' in text
    with pytest.warns(supple.PerformanceWarning, match=r"\\xff"):
        supple.compile("m.onnx")


@pytest.mark.parametrize(
    ("flags", "points"),
    [
        ([], 4),
        (["--dim", "n=1..1000000"], 4),
        (["--dim", "n=64.."], 6),
        (["--size-hint", "n=64"], 6),
        (["--size-hints-from", "calls.log"], 6),
        (["--size-hints-from", "calls.log", "--size-hint", "n=1"], 4),
    ],
)
def test_each_flag_feeds_the_hints(flags, points):
    Path("m.onnx").write_bytes(deep_convolution())
    Path("calls.log").write_text("n=1\nn=64\nn=70\n")
    succeed("compile", "m.onnx", "-o", "m.supple", *flags)
    assert transform_points() == points


def test_python_takes_hints_and_logs():
    Path("calls.log").write_text("n=64\n")
    content = deep_convolution()
    assert transform_points(supple.compile(content, size_hints_from="calls.log")) == 6
    assert transform_points(supple.compile(content, size_hint={"n": [1, 1, 64]})) == 4
    executable = supple.compile(content, size_hint={"n": 64})
    assert transform_points(executable) == 6
    assert supple.VM(executable).run({"x": models.normal(1, 256, 8, 8)})[0].shape == (1, 256, 8, 8)


def test_opt_says_that_no_pass_runs():
    Path("m.onnx").write_bytes(exp_then_gemm())
    assert "--explain does nothing without" in call("opt", "m.onnx", "--explain").stderr


def test_bad_hints_are_refused():
    Path("m.onnx").write_bytes(exp_then_gemm())
    Path("empty.log").write_text("")
    compile_it = ("compile", "m.onnx", "-o", "m.supple")
    assert 'no input has the symbol "m"' in error_of(*compile_it, "--size-hint", "m=4")
    assert "--size-hint takes" in error_of(*compile_it, "--size-hint", "n=-4", status=2)
    assert "no calls" in error_of(*compile_it, "--size-hints-from", "empty.log")
    for hint in (-1, 1.5, "8", 2**70):
        with pytest.raises(supple.Error, match="size_hint takes"):
            supple.compile("m.onnx", size_hint={"n": hint})


@pytest.mark.unsanitized
def test_from_torch_takes_its_example_as_a_hint():
    torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)
    layer = torch.nn.Conv2d(256, 256, 3, padding=1)
    example = torch.randn(16, 256, 8, 8)
    assert transform_points(supple.from_torch(layer, example, [{0: "n"}])) == 6
    overridden = supple.from_torch(layer, example, [{0: "n"}], size_hint={"n": 1})
    assert transform_points(overridden) == 4
    deep = torch.nn.Conv2d(256, 256, 3, padding=1), torch.randn(2, 256, 7, 7), [{0: "n"}]
    assert transform_points(supple.from_torch(*deep, size_hint={"n": 2})) == 6
    assert transform_points(supple.from_torch(*deep)) == 4


@pytest.mark.unsanitized
def test_from_torch_explains_and_warns_once(capsys):
    torch = pytest.importorskip("torch", reason=models.NEEDS_TORCH)

    class Integers(torch.nn.Module):
        def forward(self, x, w):
            return x @ w

    example = (torch.ones(3, 64, dtype=torch.int64), torch.ones(64, 64, dtype=torch.int64))
    with pytest.warns(supple.PerformanceWarning, match=UNTILED) as caught:
        supple.from_torch(Integers(), example, {"x": {0: "n"}}, explain=True)
    assert [each.category for each in caught].count(supple.PerformanceWarning) == 1
    assert capsys.readouterr().out.count(UNTILED) == 1
