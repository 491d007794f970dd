"""The plugins of examples/research, in the command and in Python."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import models
from command import BUILD, error_of, succeed
from models import assert_close
from samples import ROOT

pytestmark = pytest.mark.usefixtures("in_empty_folder")

PLUGINS = BUILD / "examples/research"
SQUAREPLUS = ["--plugin", PLUGINS / "squareplus.so"]
SIMULATOR = BUILD / "gpu_sim"
ON_SIMULATOR = os.environ | {"LD_LIBRARY_PATH": str(SIMULATOR)}
TARGETS = [
    "cpu",
    pytest.param(
        "cuda",
        marks=pytest.mark.skipif(not SIMULATOR.is_dir(), reason="the simulator needs the toolkit"),
    ),
]


@pytest.fixture
def smooth():
    runpy.run_path(ROOT / "examples/research/squareplus_model.py")
    return "smooth.onnx"


def kernels_that_run_right(model, *flags):
    succeed("compile", model, *flags, "-o", "m.supple")
    succeed(
        "run", "m.supple", "--input", "x=x.npy", "-o", "y.npz", "--trace", "t", env=ON_SIMULATOR
    )
    assert_close(np.load("y.npz")["y"], np.load("expected.npy"))
    return json.loads(Path("t").read_text())["traceEvents"]


@pytest.mark.parametrize("name", ["squareplus", "merge_products"])
def test_the_tutorials_plugins_are_short(name):
    assert len((ROOT / f"examples/research/{name}.cc").read_text().splitlines()) < 40


@pytest.mark.parametrize("target", TARGETS)
def test_the_operator_runs_fused(smooth, target):
    (kernel,) = kernels_that_run_right(smooth, *SQUAREPLUS, "--target", target)
    assert "(MatMul)" in kernel["name"]
    assert "(com.example.Squareplus)" in kernel["name"]


@pytest.mark.parametrize("target", TARGETS)
def test_the_rule_schedules_it(smooth, target):
    flags = [*SQUAREPLUS, "--plugin", PLUGINS / "tile_rule.so", "--target", target, "--verify-each"]
    (kernel,) = kernels_that_run_right(smooth, *flags, "--prove")
    assert kernel["args"]["schedule"] == "tiles"


def test_its_text_needs_the_plugin(smooth):
    assert "unsupported operator: com.example.Squareplus" in error_of("opt", smooth)
    succeed("opt", smooth, *SQUAREPLUS, *SQUAREPLUS, "-o", "a.sir")
    assert "squareplus(v1, b=2)" in succeed("opt", "a.sir", *SQUAREPLUS)
    assert "there is no operator squareplus" in error_of("opt", "a.sir")
    assert "| com.example.Squareplus | 1 |" in succeed("operators", *SQUAREPLUS)


@pytest.mark.parametrize(
    ("name", "value", "message"), [("c", 1.0, '"c"'), ("b", "4", "wrong type")]
)
def test_an_attribute_that_it_lacks_is_refused(smooth, name, value, message):
    model = onnx.load(smooth)
    model.graph.node[1].attribute[0].CopyFrom(onnx.helper.make_attribute(name, value))
    onnx.save(model, smooth)
    assert message in error_of("opt", smooth, *SQUAREPLUS)


def test_what_is_no_plugin_is_named(smooth):
    assert "No such file" in error_of("opt", smooth, "--plugin", "absent.so")
    assert f'cannot load the plugin "{smooth}"' in error_of("opt", smooth, "--plugin", smooth)
    library = BUILD / "lib/libsupple_runtime.so"
    assert "no SUPPLE_PLUGIN block" in error_of("opt", smooth, "--plugin", library)


def test_one_for_another_version_is_refused(smooth):
    source = """const char* supple_plugin_version(void) { return "0.0.1"; }
                void supple_plugin_register(void) { __builtin_trap(); }"""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "old.so"], input=source.encode(), check=True
    )
    assert "built for Supple 0.0.1" in error_of("opt", smooth, "--plugin", "old.so")


def test_a_loaded_plugin_may_be_overwritten(smooth):
    script = f"""if True:
        import os, shutil, numpy as np, supple
        supple.load_plugin(shutil.copy("{PLUGINS}/squareplus.so", "live.so"))
        os.truncate("live.so", 0)
        np.save("y.npy", supple.VM(supple.compile("{smooth}")).run([np.load("x.npy")])[0])"""
    subprocess.run([sys.executable, "-c", script], env=models.environment(), check=True)
    assert_close(np.load("y.npy"), np.load("expected.npy"))


def test_python_loads_them(smooth, tmp_path):
    script = f"""if True:
        import numpy as np, supple, supple.onnxruntime
        vm = supple.VM(supple.compile("{smooth}", plugin="{PLUGINS}/squareplus.so"))
        np.save("y.npy", vm.run([np.load("x.npy")])[0])
        supple.load_plugin("{PLUGINS}/merge_products.so")
        assert "merge-products" in supple.Pipeline()
        supple.onnxruntime.InferenceSession("{smooth}")"""
    environment = models.environment() | {"SUPPLE_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert_close(np.load("y.npy"), np.load("expected.npy"))
    assert not (tmp_path / "cache").exists()
