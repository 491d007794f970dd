"""The rules on which folder may include what."""

import collections
import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]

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

# The rooms of each layer, from the lowest up. A room may include only those before it.
ROOMS = {
    "support": "host builtins",
    "arith": "dim analyzer prover",
    "ir": "loops ops interpreter builder verifier text",
    "frontends": "values formulas nn onnx/model onnx/graph onnx/converters/formulas"
    " onnx/converters/windows onnx/converters onnx/converters/microsoft onnx/axes",
    "transforms": "analysis simplify loops modules padding masking buckets offload fusion"
    " memory proofs schedule checking",
    "lowering": "driver kernels cpu cpu/contraction cpu/few_rows"
    " cpu/stages cpu/winograd narrow gpu/launch gpu gpu/contraction gpu/attention gpu/persistent"
    " bytecode llvm backends tuning",
    "vm": "format host memory cuda state libraries machine",
    "tools": "tensor_files reports html commands",
}
MOST_FILES = 20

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


@functools.cache
def includes(file, opening='[<"]'):
    return re.findall(rf'^\s*#\s*include\s*{opening}([^>"]+)', file.read_text(), re.MULTILINE)


def reached(file):
    """The headers that `file` includes itself, or through the project's headers."""
    seen, pending = set(), list(includes(file))
    while pending:
        name = pending.pop()
        if name not in seen and (ROOT / name).is_file():
            pending += includes(ROOT / name)
        seen.add(name)
    return seen


def external_headers(file):
    return {name for name in reached(file) if not (ROOT / name).is_file()}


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


@pytest.mark.parametrize("layer", ROOMS)
def test_a_room_includes_only_those_before_it(layer):
    rooms = [ROOT / layer / room for room in ROOMS[layer].split()]
    tops = {ROOT / layer, ROOT / "frontends/onnx"}
    assert {file.parent for file in sources(layer)} - tops == set(rooms)
    wrong = [
        f"{file.relative_to(ROOT)} reaches {name}"
        for file in sources(layer)
        if file.parent in rooms
        for name in reached(file)
        if (ROOT / name).parent in rooms[rooms.index(file.parent) + 1 :]
    ]
    assert not wrong


def test_no_folder_is_crowded():
    """Installed headers don't count, since they stay where users include them."""
    listed = re.findall(r"[\w/]+\.h\b", (ROOT / "cmake/install.cmake").read_text())
    public = {ROOT / name for header in listed for name in {header, *reached(ROOT / header)}}
    counts = collections.Counter(
        str(file.parent.relative_to(ROOT))
        for folder in [*MAY_INCLUDE, "benchmarks", "examples", "tests"]
        for file in (ROOT / folder).rglob("*")
        if file.suffix in {".cc", ".h", ".py"} and file not in public
    )
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


@pytest.mark.parametrize("layer", ["transforms", "lowering"])
def test_each_source_of_the_passes_opens_by_saying_what_it_does(layer):
    files = (ROOT / layer).rglob("*.cc")
    assert [file for file in files if not file.read_text().startswith("// ")] == []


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
