"""`cmake --install`, and projects outside the tree that use it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import models
import samples
from samples import PAGES, ROOT, TUTORIALS

pytestmark = pytest.mark.unsanitized


def run(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, which must not matter."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first", "--strip")
    return (folder / "first").rename(folder / "moved")


def build(project, prefix):
    run("cmake", "-S", project, "-B", project, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project)


def as_program(code):
    """A sample without `main` has its statements after its last declaration."""
    if "int main(" in code:
        return code
    end = list(re.finditer(r"^(#include .*|using .*|};)\n", code, re.MULTILINE))[-1].end()
    return f"{code[:end]}int main() {{\n{code[end:]}}}\n"


def test_the_runtime_is_small_and_needs_no_compiler(prefix):
    (library,) = prefix.glob("lib*/libsupple_runtime.so")
    assert library.stat().st_size < 1_000_000
    assert not re.search("LLVM|z3|protobuf|onnx", run("ldd", library))


def test_the_manuals_samples_build_against_it(prefix, tmp_path):
    samples.write_files(tmp_path)
    run(prefix / "bin/supple", "compile", "model.onnx", "-o", "model.supple", cwd=tmp_path)
    ((_, lists),) = samples.blocks("docs/guides/deploying.md", "cmake")
    programs = []
    for page in PAGES:
        for language, code in samples.blocks(page, "c", "cpp"):
            name = f"sample_{len(programs)}"
            programs.append(name)
            source = f"{name}.{'c' if language == 'c' else 'cc'}"
            (tmp_path / source).write_text(as_program(code))
            library = "vm" if page == "docs/guides/deploying.md" else "compiler"
            lists += f"add_executable({name} {source})\n"
            lists += f"target_link_libraries({name} PRIVATE Supple::{library})\n"
    # The manual's own project builds this, which uses the rest of the public headers.
    (tmp_path / "app.cc").write_text((ROOT / "examples/custom_backend.cc").read_text())
    (tmp_path / "CMakeLists.txt").write_text(lists)
    build(tmp_path, prefix)
    assert len(programs) >= 3
    for name in ["app", *programs]:
        run(tmp_path / name, cwd=tmp_path)


@pytest.mark.parametrize("page", TUTORIALS)
def test_a_tutorial_runs_against_it(page, prefix, tmp_path):
    samples.write_files(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = models.environment() | {
        "PATH": f"{prefix / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CMAKE_PREFIX_PATH": str(prefix),
    }
    script = "".join(code for _, code in samples.blocks(page, "sh"))
    script = re.sub(r"ablation\.py .*", "ablation.py 3 40", script)
    run("bash", "-e", "-o", "pipefail", "-c", script, cwd=tmp_path, env=environment)
    if "ablation" in script:
        assert "no memory planning" in (tmp_path / "ablation.svg").read_text()


def test_a_project_in_plain_c(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(Stream C)
        find_package(Supple 0.1 REQUIRED COMPONENTS vm)
        add_executable(stream {ROOT}/examples/stream.c)
        target_compile_options(stream PRIVATE -std=c99 -Wall -Wextra -Wpedantic -Werror)
        target_link_libraries(stream PRIVATE Supple::vm)""")
    build(tmp_path, prefix)
    run(prefix / "bin/supple", "compile", ROOT / "examples/stream.sir", "-o", tmp_path / "m")
    assert run(tmp_path / "stream", tmp_path / "m") == "latched: 001 11 1000\n"


def test_a_source_build_names_the_packages_that_it_lacks(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("LLVM", "CLI11")]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *hidden]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "apt-get install llvm-19-dev liblld-19-dev libcli11-dev\n" in done.stderr
