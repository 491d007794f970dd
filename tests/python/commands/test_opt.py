"""`supple opt`, text files, and the pipeline from Python."""

import copy
import re
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import models
import supple
from command import call, error_of, succeed
from models import assert_matches_onnxruntime, normal

pytestmark = pytest.mark.usefixtures("in_empty_folder")

CASES = {
    "mlp": (models.mlp(), {"x": normal(5, 37)}),
    "conv": (models.conv_net(), {"x": normal(2, 3, 17, 12)}),
    "lstm": (
        models.lstm("bidirectional"),
        {"x": normal(6, 2, 5), "lengths": np.array([6, 3], np.int32)},
    ),
}


@pytest.fixture
def mlp():
    Path("mlp.onnx").write_bytes(models.mlp())
    return "mlp.onnx"


@pytest.mark.parametrize("level", [[], ["--until", "fuse"], ["--passes", "standard"]])
@pytest.mark.parametrize("case", CASES)
def test_text_round_trips_and_compiles(case, level):
    content, inputs = CASES[case]
    Path("model.onnx").write_bytes(content)
    assert succeed("opt", "model.onnx", *level, "-o", "a.sir") == ""
    assert succeed("opt", "a.sir") == Path("a.sir").read_text()
    succeed("opt", "a.sir", "-o", "b.sir")
    for suffix in ["sir", "sir.safetensors"]:
        assert Path(f"b.{suffix}").read_bytes() == Path(f"a.{suffix}").read_bytes()
    succeed("opt", "b.sir", "-o", "b.sir")
    assert_matches_onnxruntime(supple.VM(supple.compile("b.sir")), content, inputs)


def test_weights_are_a_safetensors_file(mlp):
    load_file = pytest.importorskip("safetensors.numpy", reason=models.NEEDS_TORCH).load_file
    succeed("opt", mlp, "-o", "a.sir")
    named = re.findall(r'f32\[([\d, ]+)\] weight "(\w+)"', Path("a.sir").read_text())
    shapes = {
        name: str(list(array.shape)) for name, array in load_file("a.sir.safetensors").items()
    }
    assert len(shapes) == 3
    assert shapes == {name: f"[{shape}]" for shape, name in named}


def test_missing_and_foreign_weights_are_named(mlp):
    succeed("opt", mlp, "-o", "a.sir")
    shutil.copy("a.sir", "b.sir")
    assert '"b.sir.safetensors", which is missing' in error_of("compile", "b.sir", "-o", "m")
    Path("other.onnx").write_bytes(models.conv_net())
    succeed("opt", "other.onnx", "-o", "other.sir")
    shutil.copy("other.sir.safetensors", "b.sir.safetensors")
    assert "belongs to another text" in error_of("compile", "b.sir", "-o", "m")
    Path("a.sir").write_text(Path("a.sir").read_text().replace("f32[70] weight", "f32[71] weight"))
    assert "is f32[70]" in error_of("opt", "a.sir")


def test_a_parse_error_has_a_caret_even_after_a_byte_order_mark():
    Path("a.sir").write_bytes(
        b"\xef\xbb\xbffn main(x: f32[n]) {\r\n  y = exp(z)\r\n  return y\r\n}"
    )
    head, line, caret = error_of("opt", "a.sir").splitlines()
    assert head == "error: a.sir: line 2, column 11: there is no value z"
    assert line[caret.index("^")] == "z"


def test_only_the_named_passes_run_and_reports_stay_out_of_the_result(mlp):
    passes = ["expand-definitions", "fuse", "eliminate-dead-code"]
    done = call("opt", mlp, "--passes", ",".join(passes), "--time-passes", "--dump-passes")
    assert re.findall(r" ms  (.+)", done.stderr) == passes
    assert re.findall(r"// after (.+)", done.stderr) == passes
    assert done.stdout.startswith("fn ")
    fused = done.stdout.count("compute(")
    flags = ["--passes", ",".join(passes), "--disable-pass", "fuse,eliminate-dead-code"]
    assert 0 < fused < succeed("opt", mlp, *flags).count("compute(")


def test_every_listed_pass_runs_alone(mlp):
    names = [line.split()[0] for line in succeed("opt", "--list-passes").splitlines()]
    assert names == list(supple.Pipeline())
    for name in set(names):
        done = call("opt", mlp, "--passes", name, "--verify-each")
        assert done.returncode == 0, done.stderr


def test_mistakes_and_idle_flags(mlp):
    assert "the passes are declare-ranges, " in error_of("opt", mlp, "--passes", "fusion")
    succeed("opt", mlp, "--until", "offload", "--offload", "onednn", "-o", "a.sir")
    assert "is for --target cpu" in error_of("compile", "a.sir", "--target", "cuda", "-o", "m")
    assert "MODEL" in error_of("opt", status=2)
    assert "--emit" in error_of("opt", mlp, "--emit", "c", status=2)
    assert "--buckets does nothing" in call("opt", mlp, "--buckets", "n=1").stderr
    assert "bind-threads does not apply" in call("opt", mlp, "--passes", "bind-threads").stderr


def test_llvm_ir_and_assembly_are_valid_files(mlp):
    succeed("opt", mlp, "--emit", "llvm", "-o", "a.ll")
    subprocess.run(["llvm-as-19", "a.ll"], check=True)
    succeed("opt", mlp, "--emit", "asm", "--cpu", "x86-64-v3", "-o", "a.s")
    subprocess.run(["llvm-mc-19", "-triple=x86_64", "-filetype=obj", "a.s", "-o", "o"], check=True)
    assert re.search(r"vfmadd\w+ps.*ymm", Path("a.s").read_text())
    assert ".visible .entry" in succeed("opt", mlp, "--emit", "asm", "--target", "cuda")


def test_bytecode_launches_what_the_passes_left(mlp):
    def launches(*flags):
        return len(
            re.findall(r"\d  launch kernel_", succeed("opt", mlp, "--emit", "bytecode", *flags))
        )

    assert launches() == 3
    assert launches("--passes", "simplify-graph") > 3


def test_python_edits_the_pipeline():
    seen = []
    standard = supple.Pipeline()
    pipeline = copy.copy(standard).remove("fuse").insert_before("schedule", "look", seen.append)
    pipeline.replace("plan-memory", "eliminate-dead-code")
    assert "fuse" in standard
    assert "fuse" not in pipeline
    assert list(pipeline)[-1] == "eliminate-dead-code"
    content, inputs = CASES["mlp"]
    vm = supple.VM(supple.compile(content, pipeline=pipeline, verify_each=True))
    assert_matches_onnxruntime(vm, content, inputs)
    assert vm.memory_usage()["arena_bytes"] == 0
    assert [text.count("compute(") > 3 for text in seen] == [True]


def test_a_python_pass_rewrites_text_and_keeps_the_weights():
    pipeline = supple.Pipeline()
    pipeline.insert_after("simplify-graph", "swap", lambda text: text.replace("relu(", "tanh("))
    content, inputs = CASES["mlp"]
    vm = supple.VM(supple.compile(content, pipeline=pipeline))
    assert_matches_onnxruntime(vm, content.replace(b"Relu", b"Tanh"), inputs)
    with pytest.raises(supple.Error, match=r'pass "swap" \(4 of \d+\) breaks the program: at n=2'):
        supple.compile(content, pipeline=pipeline, verify_each=True)


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda text: 1 / 0, ZeroDivisionError, "division"),
        (len, supple.Error, "must return text or None, not int"),
        (lambda text: text[:-9], supple.Error, 'the text from pass "mine": line'),
        (lambda text: text.replace(" as y", ""), supple.Error, "the outputs were"),
        (lambda text: supple.compile(models.mlp()), supple.Error, "can't use the compiler"),
    ],
)
def test_a_python_pass_that_fails(run, error, message):
    pipeline = supple.Pipeline().insert_after("fuse", "mine", run)
    with pytest.raises(error, match=message):
        supple.compile(models.mlp(), pipeline=pipeline)


def test_bad_edits_change_nothing():
    pipeline = supple.Pipeline()
    with pytest.raises(supple.Error, match='no pass "fusion"'):
        pipeline.insert_after("fusion", "mine", print)
    with pytest.raises(supple.Error, match="not a pass that can be disabled"):
        pipeline.remove("schedule")
    with pytest.raises(TypeError, match="a name and a function"):
        pipeline.insert_after("fuse", print)
    assert list(pipeline) == list(supple.Pipeline())


def test_a_failed_write_leaves_the_earlier_text_with_its_weights():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    for name, size, count in [("short", 65, 1), ("long", 66, 100)]:
        steps = " ".join(f"v{i + 1} = Add(v{i}, w)" for i in range(count))
        content = models.parse(f"(float[{size}] v0) => (float v{count})", steps, w=(size,))
        Path(f"{name}.onnx").write_bytes(content)
    succeed("opt", "short.onnx", "-o", "a.sir")
    assert '"a.sir"' in error_of("opt", "long.onnx", "-o", "a.sir", preexec_fn=limit_file_size)
    assert "f32[65]" in succeed("compile", "a.sir", "-o", "a.supple")
    succeed("opt", "long.onnx", "-o", "a.sir")
    assert b"[65]" not in Path("a.sir.safetensors").read_bytes()
