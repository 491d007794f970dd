"""The GPU kit, whose script runs here against the simulated driver."""

import importlib.util
import json
import math
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).resolve().parents[3]
SIMULATOR = ROOT / "build/gpu_sim"

pytestmark = pytest.mark.unsanitized

SANITIZER = """#!/bin/sh
[ "$1 $3 $5" = "--tool --error-exitcode --print-limit" ] || exit 255
tool=$2 on_error=$4
shift 6
"$@" || exit
case $tool in
  {cases}
  racecheck) echo "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)" ;;
  *) echo "========= ERROR SUMMARY: 0 errors" ;;
esac
"""
TORCH = """
import sys, unittest.mock
torch = sys.modules["torch"] = unittest.mock.MagicMock(__version__="0.1")
def randn(shape):
    assert torch.backends.cuda.matmul.allow_tf32 is torch.backends.cudnn.allow_tf32 is False
    return unittest.mock.MagicMock()
torch.randn = randn
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    if not (SIMULATOR / "libcuda.so.1").exists():
        pytest.skip("the simulated driver is not built: it needs the CUDA toolkit's cuda.h")
    path = tmp_path_factory.mktemp("packed") / "kit.tar.gz"
    command = [sys.executable, ROOT / "tests/gpu_kit/pack.py", "--small", "-o", path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "benchmarks")}, check=True)
    return path


@pytest.fixture
def kit(archive, tmp_path):
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    return tmp_path / "supple-gpu-kit"


def add_sanitizer(kit, cases=""):
    path = kit.parent / "compute-sanitizer"
    path.write_text(SANITIZER.format(cases=cases))
    path.chmod(0o755)


def check(kit, *arguments, **variables):
    """The exit status and the report. The script finds only the stand-ins beside the kit."""
    names = ("PATH", "PYTHONPATH", "CUDA_HOME")
    environment = dict.fromkeys(names, kit.parent) | {"LD_LIBRARY_PATH": SIMULATOR} | variables
    command = [sys.executable, "-S", kit / "check.py", "--seconds", "0", *arguments]
    done = subprocess.run(
        command, cwd=kit.parent, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.stderr == ""
    assert (kit.parent / "report.md").read_text() == done.stdout
    return done.returncode, done.stdout


def last_case(kit, name):
    models = json.loads((kit / "models.json").read_text())
    return next(model for model in models if model["name"] == name)["cases"][-1]


def hide_library(kit, name):
    """Gives a search path on which no version of it loads."""
    for version in (9, 11, 12, 13):
        (kit.parent / f"lib{name}.so.{version}").touch()
    return f"{kit.parent}:{SIMULATOR}"


def test_passes_and_reports_missing_tools_as_skipped(kit):
    stand_ins = [name for name in ("cublas", "cudnn") if (SIMULATOR / f"lib{name}.so").exists()]
    status, report = check(kit)
    assert status == 0, report
    assert re.match(r"# Supple on .+ \(sm_\d+\), driver for CUDA \d+\.\d", report)
    assert "- skipped: compute-sanitizer" in report
    assert "- skipped: PyTorch" in report
    assert re.search(r"\| mlp_buckets \| \[1, 784\] \| [\d.]+ \| skipped \| skipped \|", report)
    assert report.endswith(f"{5 + len(stand_ins)} passed, 0 failed, {4 - len(stand_ins)} skipped\n")


def test_skips_a_model_whose_library_is_missing(kit):
    status, report = check(kit, "--only", "products", LD_LIBRARY_PATH=hide_library(kit, "cublas"))
    assert status == 0, report
    assert "- skipped: products: can't load libcublas.so.13" in report
    assert report.endswith("0 passed, 0 failed, 3 skipped\n")


def test_runs_each_sanitizer_and_times_beside_pytorch(kit):
    add_sanitizer(kit)
    (kit.parent / "torch.py").write_text(TORCH)
    status, report = check(kit, "--only", "mlp_buckets")
    assert status == 0, report
    for tool in ("memcheck", "racecheck", "initcheck", "synccheck"):
        assert f"- passed: mlp_buckets under {tool}" in report
    assert re.search(r"\| mlp_buckets \| \[1, 784\]( \| [\d.]+){3} \|", report)
    assert report.endswith("5 passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize("change", [1e-3, math.nan, math.inf])
def test_fails_on_a_wrong_result(kit, change):
    path = kit / last_case(kit, "math")["outputs"][0]
    content = path.read_bytes()
    path.write_bytes(content[:-4] + struct.pack("f", struct.unpack("f", content[-4:])[0] + change))
    status, report = check(kit, "--only", "math")
    assert status == 1
    for call in ("first", "repeated"):
        assert f"at [1031], {call} call: output 0 has 1 of 1031 elements wrong" in report


def test_fails_if_a_bad_index_is_not_refused(kit):
    models = json.loads((kit / "models.json").read_text())
    refused, *_, valid = next(model for model in models if model["name"] == "gather")["cases"]
    shutil.copy(kit / valid["inputs"][0], kit / refused["inputs"][0])
    status, report = check(kit, "--only", "gather")
    assert status == 1
    assert "but got none" in report


@pytest.mark.parametrize(
    "behaviour",
    [
        'echo "========= Invalid __shared__ read"; exit $on_error',
        'echo "========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"',
    ],
)
def test_fails_if_a_sanitizer_finds_something(kit, behaviour):
    add_sanitizer(kit, f"racecheck) {behaviour} ;;")
    status, report = check(kit, "--only", "gather")
    assert status == 1
    assert re.search(r"- FAILED: gather under racecheck: .*\n +=========", report)
    assert report.endswith("4 passed, 1 failed, 1 skipped\n")


def test_fails_without_a_working_driver(kit):
    (kit.parent / "libcuda.so.1").write_text("not a library")
    status, report = check(kit, LD_LIBRARY_PATH=kit.parent)
    assert status == 1
    assert "there is no CUDA driver" in report


def test_runner_needs_only_glibc(kit):
    listing = subprocess.check_output(["ldd", kit / "runner"], text=True)
    assert {"libc"} <= set(re.findall(r"(\S+)\.so\S* =>", listing)) <= {"libc", "libm"}


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.full
def test_pytorch_models_have_the_same_weight_counts_and_output_shapes(monkeypatch):
    import onnxruntime
    import torch

    monkeypatch.setitem(sys.modules, "models", load(ROOT / "benchmarks/models.py"))
    twins = load(ROOT / "tests/gpu_kit/check.py").Twins(torch)
    sizes = []
    watch = torch.nn.modules.module.register_module_parameter_registration_hook
    for row in [row for row in load(ROOT / "tests/gpu_kit/table.py").ROWS if row.timed]:
        sizes.clear()
        with watch(lambda module, name, weight: sizes.append(weight.numel())):
            forward = getattr(twins, row.build.func.__name__)(*row.build.args)
        content, x = row.build(), torch.randn(row.small[-1])
        weights = onnx.load_from_string(content).graph.initializer
        floats = [w.dims for w in weights if w.dims and w.data_type == onnx.TensorProto.FLOAT]
        assert sum(sizes) == sum(map(math.prod, floats)), row.name
        (expected,) = onnxruntime.InferenceSession(content).run(None, {"x": x.numpy()})
        assert forward(x).shape == expected.shape, row.name
