"""The wheel, as a new user meets it: in a new environment, outside the checkout."""

import os
import subprocess
import sys
import sysconfig

import pytest

import samples
from samples import ROOT

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    subprocess.run([ROOT / "dev", "wheel", folder], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env/bin/pip", "install", *folder.glob("*.whl")], check=True)
    samples.write_files(folder)
    return folder


def run(home, program, *arguments, borrow=False):
    """With `borrow`, the packages that the new environment lacks come from this one."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if borrow:
        (packages,) = home.glob("env/lib/*/site-packages")
        environment["PYTHONPATH"] = f"{packages}:{sysconfig.get_path('purelib')}"
    command = [home / "env/bin" / program, *arguments]
    return subprocess.check_output(command, cwd=home, env=environment, text=True)


def test_the_command_and_the_package_need_only_numpy(home):
    assert "scores: f32[batch, 10]" in run(home, "supple", "compile", "model.onnx", "-o", "m")
    script = "import supple; print(supple.compile('model.onnx').outputs[0].name, supple.__file__)"
    assert run(home, "python", "-c", script).startswith(f"scores {home}")
    stubs = list(home.glob("env/lib/*/site-packages/supple/**/*.pyi"))
    assert len(stubs) == len(list(ROOT.glob("python/supple/**/*.pyi")))
    assert list(home.glob("env/lib/*/site-packages/supple/py.typed"))


def test_it_carries_its_native_libraries(home):
    (compiler,) = home.glob("env/lib/*/site-packages/supple/_compiler*.so")
    lines = subprocess.check_output(["ldd", compiler], text=True).splitlines()
    for name in ["libLLVM", "libz3", "libprotobuf", "libfmt"]:
        assert [str(home) in line for line in lines if name in line] == [True]


@pytest.mark.parametrize("page", ["building.md", "python-passes.md"])
def test_models_and_passes_are_written_with_only_numpy(home, page):
    script = "\n".join(code for _, code in samples.blocks(f"docs/guides/{page}", "python"))
    assert "ir.BlockBuilder()" in script
    run(home, "python", "-c", script)


def test_the_readme_converts_an_lstm(home):
    (_, code), *_ = samples.blocks("README.md", "python")
    assert run(home, "python", "-c", code, borrow=True) == "(1, 7, 64)\n(1, 300, 64)\n"
