"""Runs each page's shell and Python samples in turn. test_install.py builds those in C and C++."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import models
import samples
import supple
from command import BUILD
from samples import MANUAL, PAGES, ROOT, TUTORIALS
from simulator import SIMULATOR

DOWNLOADS = "docs/guides/pretrained-model.md"
WITH_SAMPLES = [
    pytest.param(page, marks=[pytest.mark.full] if page == DOWNLOADS else [])
    for page in PAGES
    if samples.blocks(page, "sh", "python")
]


@pytest.mark.parametrize("page", WITH_SAMPLES)
@pytest.mark.unsanitized
def test_the_samples_run(page, tmp_path):
    found = samples.blocks(page, "sh", "python")
    text = "".join(code for _, code in found)
    for package in {"torch", "transformers"} & set(re.findall(r"(?:import|from) (\w+)", text)):
        pytest.importorskip(package, reason=models.NEEDS_TORCH)
    if "cuda" in text and not SIMULATOR.is_dir():
        pytest.skip("the simulated GPU needs the CUDA toolkit")
    samples.write_files(tmp_path)
    environment = models.environment() | {
        "PATH": f"{BUILD / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(SIMULATOR) if "cuda" in text else "",
        "SUPPLE_CACHE_DIR": str(tmp_path / "cache"),
    }
    for language, program in [("sh", ["bash", "-e"]), ("python", [sys.executable])]:
        script = "\n".join(code for each, code in found if each == language)
        (tmp_path / "script").write_text(script.replace("--time 60", "--time 1"))
        subprocess.run([*program, "script"], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", [*PAGES, *TUTORIALS, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", prose):
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in MANUAL if f"]({page})" not in readme] == []


@pytest.mark.parametrize("page", TUTORIALS)
def test_a_tutorial_quotes_its_example(page):
    examples = [file.read_text() for file in ROOT.glob("examples/research/*.*")]
    quoted = [
        code
        for _, language, code in samples.BLOCK.findall((ROOT / page).read_text())
        if language in ("cpp", "python")
    ]
    assert quoted
    for code in quoted:
        assert any(code in example for example in examples), code


def test_the_references_ir_compiles(tmp_path):
    found = samples.blocks("docs/reference/ir.md", "sir")
    assert found
    for _, code in found:
        (tmp_path / "sample.sir").write_text(code)
        supple.compile(tmp_path / "sample.sir", verify_each=True, prove=True)


def test_the_reference_names_every_operator():
    headers = "".join(file.read_text() for file in ROOT.glob("ir/ops/*.h"))
    names = set(re.findall(r'static constexpr auto name = "(\w+)"', headers))
    assert len(names) > 80
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs/reference/ir.md").read_text())
    assert names - set(re.findall(r"\w+", " ".join(spans))) == set()
