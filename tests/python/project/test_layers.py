"""The rules on which folder may include what."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

IR = {"support", "arith", "ir"}
LIBRARIES = {*IR, "frontends", "transforms", "lowering", "vm"}
MAY_INCLUDE = {
    "support": {"support"},
    "arith": {"support", "arith"},
    "ir": IR,
    "frontends": {*IR, "frontends"},
    "transforms": {*IR, "transforms"},
    "lowering": {*IR, "transforms", "lowering", "vm"},
    "vm": {"support", "vm"},
    "tools": {*LIBRARIES, "tools"},
    "python": {*LIBRARIES, "tools", "python"},
}

# The headers of each heavy library, and the one folder that may see them.
CONFINED = {
    r"(llvm|llvm-c|lld)/": "lowering/llvm",
    r"z3": "arith",
    r"onnx/|google/protobuf/": "frontends/onnx",
}


def sources(folder):
    found = sorted(file for file in (ROOT / folder).rglob("*") if file.suffix in {".cc", ".h"})
    assert found
    return found


def includes(file, opening='[<"]'):
    return re.findall(rf'^\s*#\s*include\s*{opening}([^>"]+)', file.read_text(), re.MULTILINE)


def external_headers(file):
    """Those that `file` includes itself, or through the project's headers."""
    seen, pending = set(), includes(file)
    while pending:
        name = pending.pop()
        if name not in seen and (ROOT / name).is_file():
            pending += includes(ROOT / name)
        seen.add(name)
    return {name for name in seen if not (ROOT / name).is_file()}


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_a_layer_includes_only_those_below_it(layer):
    wrong = [
        f"{file.relative_to(ROOT)} includes {name}"
        for file in sources(layer)
        for name in includes(file)
        if (ROOT / name).is_file()
        and (name.split("/")[0] not in MAY_INCLUDE[layer] or ".." in name)
    ]
    assert not wrong


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_quoted_includes_start_at_the_root(layer):
    wrong = [
        f"{file.relative_to(ROOT)} includes {name}"
        for file in sources(layer)
        for name in includes(file, opening='"')
        if not (ROOT / name).is_file()
    ]
    assert not wrong


@pytest.mark.parametrize(("pattern", "home"), CONFINED.items())
def test_a_heavy_library_is_seen_in_one_folder_only(pattern, home):
    # Following includes also catches a public header of that folder that lets the library out.
    users = [
        file.relative_to(ROOT)
        for folder in [*MAY_INCLUDE, "examples"]
        for file in (ROOT / folder).rglob("*")
        if file.suffix in {".cc", ".h"}
        and any(re.match(pattern, name) for name in external_headers(file))
    ]
    assert users
    assert [file for file in users if not file.is_relative_to(home)] == []
